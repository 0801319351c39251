"""Runs a model over files in S3, and writes its predictions to S3."""

from typing import Literal

from kfp_sagemaker.aws.client.s3 import join_uri
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources.jobs import PlannedJob, run_job
from kfp_sagemaker.aws.resources.kinds import TRANSFORM
from kfp_sagemaker.aws.resources.output_folders import unambiguous
from kfp_sagemaker.aws.resources.transform_models import check_transform_model
from kfp_sagemaker.bootstrap import needs
from kfp_sagemaker.core.input_traits import Group, Role
from kfp_sagemaker.core.inputs import REQUIRED, option
from kfp_sagemaker.step import examples
from kfp_sagemaker.step.budget import check_budget
from kfp_sagemaker.step.creation import finish_job
from kfp_sagemaker.step.defaults_format import value_at
from kfp_sagemaker.step.definition import Operation, Outputs, Usage, output
from kfp_sagemaker.step.draft import RequestDraft
from kfp_sagemaker.step.inputs import (
    DEFAULT_INSTANCE_TYPE,
    INSTANCE_TYPES_HELP,
    AtLeastOne,
    InstanceTypes,
    JobInputs,
    OwnFolderInputs,
    ReuseInputs,
    TextMap,
)
from kfp_sagemaker.step.plan import Plan, Planner
from kfp_sagemaker.step.rights import execution_role
from kfp_sagemaker.step.rights.grants import Grant, Grants
from kfp_sagemaker.step.rights.jobs import run_jobs
from kfp_sagemaker.step.rights.view import StepView

_OUTPUT = "TransformOutput.S3OutputPath"
_SOURCE = "TransformInput.DataSource.S3DataSource"


class _TransformInputs(JobInputs, ReuseInputs, OwnFolderInputs):
    defaults_sections = ("TransformJob",)

    model_name: str = option(REQUIRED, "The model that makes the predictions.", to="ModelName")
    input_location: str = option(
        REQUIRED, "The S3 prefix, or manifest, of the input.", to=f"{_SOURCE}.S3Uri", role=Role.DATA
    )
    output_location: str = option(
        "",
        "The S3 folder that gets one NAME.out per input file. If it comes from the team's defaults, each job "
        "gets a subfolder.",
        to=_OUTPUT,
        needed=True,
        role=Role.OUTPUT_FOLDER,
    )
    data_type: Literal["S3Prefix", "ManifestFile", "AugmentedManifestFile"] = option(
        "S3Prefix",
        "Whether `input_location` is a prefix, or a manifest that lists the files.",
        to=f"{_SOURCE}.S3DataType",
    )
    content_type: str = option("", "The input's media type.", to="TransformInput.ContentType")
    split_type: Literal["None", "Line", "RecordIO", "TFRecord"] = option(
        "None", "How a file is split into records. None sends it whole.", to="TransformInput.SplitType"
    )
    compression_type: Literal["None", "Gzip"] = option(
        "None", "How the input is compressed.", to="TransformInput.CompressionType"
    )
    batch_strategy: Literal["", "MultiRecord", "SingleRecord"] = option(
        "",
        "Whether a request holds many records or one. Blank lets the container choose.",
        to="BatchStrategy",
    )
    max_payload: int = option(
        6, "The largest request, in MB. 0 streams the data, with no limit.", to="MaxPayloadInMB"
    )
    max_concurrent: int = option(
        0, "Requests at once to each instance. 0 lets the container choose.", to="MaxConcurrentTransforms"
    )
    accept: str = option("", "The media type wanted in reply.", to="TransformOutput.Accept")
    assemble_with: Literal["", "None", "Line"] = option(
        "", "Line puts each reply on a line of its own.", to="TransformOutput.AssembleWith"
    )
    input_filter: str = option(
        "", "A JSONPath for the part of a record to send.", to="DataProcessing.InputFilter"
    )
    join_source: Literal["None", "Input"] = option(
        "None", "Input joins each prediction to its record.", to="DataProcessing.JoinSource"
    )
    output_filter: str = option(
        "", "A JSONPath for the part of a result to keep.", to="DataProcessing.OutputFilter"
    )
    environment: TextMap = option(
        {}, "Environment variables, 16 at most.", role=Role.FOR_PROGRAM, to="Environment", group=Group.PROGRAM
    )
    instance_type: InstanceTypes = option(
        DEFAULT_INSTANCE_TYPE,
        INSTANCE_TYPES_HELP,
        to="TransformResources.InstanceType",
        group=Group.INSTANCES,
    )
    instance_count: AtLeastOne = option(
        1,
        "The number of instances.",
        to="TransformResources.InstanceCount",
        role=Role.COST,
        group=Group.INSTANCES,
    )
    resource_encryption_key: str = option(
        "",
        "The KMS key for the disks.",
        to="TransformResources.VolumeKmsKeyId",
        role=Role.VOLUME_KEY,
        group=Group.NETWORK,
    )
    output_encryption_key: str = option(
        "",
        "The KMS key for the output in S3.",
        to="TransformOutput.KmsKeyId",
        role=Role.OUTPUT_KEY,
        group=Group.NETWORK,
    )


class _TransformOutputs(Outputs):
    output_location: str = output("The S3 folder of the predictions.")
    job_name: str = output("The transform job's name.")


def plan_transform(inputs: _TransformInputs, planner: Planner) -> Plan[PlannedJob]:
    draft = RequestDraft(planner, TRANSFORM.create)
    draft.take(inputs)
    name, policy = finish_job(inputs, draft, TRANSFORM)
    folder = inputs.output_location
    if not inputs.was_given("output_location") and value_at(draft.request, _OUTPUT) == folder:
        folder = join_uri(folder, name)
        draft.put(_OUTPUT, folder, "output_location")
    create = draft.checked()
    check_budget(inputs, planner, create.request)
    return Plan(PlannedJob(TRANSFORM, create, policy), {"job_name": name, "output_location": folder})


def run_transform(planned: PlannedJob, aws: Aws) -> _TransformOutputs:
    check_transform_model(aws, planned.create)
    job = run_job(aws, planned)
    folder = unambiguous(aws, job["TransformOutput"]["S3OutputPath"])
    return _TransformOutputs(output_location=folder, job_name=job[TRANSFORM.name_field])


def _rights(step: StepView) -> Grants:
    yield from run_jobs(step)
    # What the step uploads lies beside the predictions.
    parents = [uri.rstrip("/").rpartition("/")[0] for uri in step.staging_folders()]
    parents = [uri for uri in parents if uri.startswith("s3://")]
    if step.takes_artifact:
        yield from step.s3("ListBucket PutObject AbortMultipartUpload", parents, "artifacts/")
    if step.has("reuse"):
        yield from step.s3("ListBucket GetObject PutObject", parents, "reuse/")
        # A job counts as the same only with the same model files.
        yield Grant("DescribeModel", [step.sagemaker("model", step.pattern("model_name"))])
        yield Grant("DescribeModelPackage", [step.sagemaker("model-package", "*")])
        for other in step.others:
            yield from step.s3("ListBucket", other.written_folders() + other.uris(Role.MODEL))
        if step.text("data_type") not in ("", "S3Prefix"):
            yield from step.s3("GetObject", step.uris("input_location"))


OPERATION = Operation(
    "SageMaker - Batch Transformation",
    plan_transform,
    run_transform,
    Usage(
        {
            "model_name": "digits",
            "instance_type": "ml.m5.large",
            "input_location": f"{examples.BUCKET}/digits/validation/",
            "content_type": "text/csv",
            "split_type": "Line",
            "input_filter": "$[1:]",
            "output_location": f"{examples.BUCKET}/predictions",
        },
        after=("train", "model", "process"),
        own_title="Records and replies",
    ),
    rights=_rights,
    execution_rights=execution_role.for_job,
    creates=(TRANSFORM,),
    launcher="batch_transform.py",
    libraries=needs.JOBS,
)
