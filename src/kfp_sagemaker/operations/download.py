"""Gives an ordinary component the real files of a model or of anything else in S3."""

from dataclasses import dataclass

from kfp_sagemaker.aws.client import s3
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.core.inputs import REQUIRED, option
from kfp_sagemaker.step import examples
from kfp_sagemaker.step.artifacts import S3Files
from kfp_sagemaker.step.definition import Operation, Outputs, Usage, output
from kfp_sagemaker.step.inputs import StagingInputs
from kfp_sagemaker.step.plan import Plan, Planner
from kfp_sagemaker.step.rights.grants import Grants
from kfp_sagemaker.step.rights.view import StepView


class _DownloadInputs(StagingInputs):
    uri: str = option(REQUIRED, "The S3 URI of an object or a folder.")
    max_unpacked_mb: int = option(
        0, "The most that a .tar.gz may unpack to, in MiB. 0 is 100 times its size, and at least 256.", ge=0
    )


@dataclass(frozen=True)
class _PlannedDownload:
    uri: str
    max_unpacked_mb: int


class _DownloadOutputs(Outputs):
    data: S3Files = output("The object as a file, or the folder. A .tar.gz is unpacked into a folder.")


def plan_download(inputs: _DownloadInputs, planner: Planner) -> Plan[_PlannedDownload]:
    with planner.reading("uri"):
        s3.split_uri(inputs.uri)
    if "data" not in planner.wanted:
        planner.refuse("say where the files are to go.", "data_output_path")
    return Plan(_PlannedDownload(inputs.uri, inputs.max_unpacked_mb))


def download(planned: _PlannedDownload, aws: Aws) -> _DownloadOutputs:
    return _DownloadOutputs(data=S3Files(aws, planned.uri, planned.max_unpacked_mb))


def _rights(step: StepView) -> Grants:
    return step.s3("ListBucket GetObject", step.uris("uri"))


OPERATION = Operation(
    "SageMaker - Download",
    plan_download,
    download,
    Usage({"uri": examples.TRAINED_MODEL}, after=("train",)),
    rights=_rights,
    only_reads=True,
    libraries=(),
)
