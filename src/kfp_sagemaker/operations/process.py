"""Runs a processing job: your script or any program, with its inputs from S3 and its outputs to S3."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import BeforeValidator

from kfp_sagemaker.aws.client.s3 import join_uri
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources.jobs import PlannedJob
from kfp_sagemaker.aws.resources.kinds import PROCESSING
from kfp_sagemaker.bootstrap import needs
from kfp_sagemaker.core.input_traits import Group, Role
from kfp_sagemaker.core.inputs import option
from kfp_sagemaker.metrics.scan.definitions import expand
from kfp_sagemaker.operations.processing.inputs import CLUSTER, ProcessingJobInputs
from kfp_sagemaker.operations.processing.request import put_image, put_script
from kfp_sagemaker.operations.processing.results import ProcessOutputs, output_uris, run_processing, s3_places
from kfp_sagemaker.step import examples, short_forms
from kfp_sagemaker.step.budget import check_budget
from kfp_sagemaker.step.creation import finish_job, put_vpc
from kfp_sagemaker.step.definition import Operation, Usage
from kfp_sagemaker.step.draft import RequestDraft
from kfp_sagemaker.step.inputs import (
    AtLeastOne,
    Map,
    MetricDefinitions,
    OwnFolderInputs,
    ReuseInputs,
    Words,
)
from kfp_sagemaker.step.plan import Plan, Planner
from kfp_sagemaker.step.rights import execution_role
from kfp_sagemaker.step.rights.grants import Grants
from kfp_sagemaker.step.rights.jobs import run_jobs
from kfp_sagemaker.step.rights.view import StepView
from kfp_sagemaker.step.script import Script, read_script


class _ProcessInputs(ProcessingJobInputs, ReuseInputs, OwnFolderInputs):
    container_entrypoint: Words = option(
        [],
        "Replaces the image's entrypoint.",
        role=Role.FOR_PROGRAM,
        to="AppSpecification.ContainerEntrypoint",
        group=Group.PROGRAM,
    )
    container_arguments: Words = option(
        [],
        "The arguments of the script or the entrypoint.",
        role=Role.FOR_PROGRAM,
        to="AppSpecification.ContainerArguments",
        group=Group.PROGRAM,
    )
    input_config: Annotated[list[Map], BeforeValidator(short_forms.processing_inputs)] = option(
        [],
        "A map from NAME to an S3 URI that appears in /opt/ml/processing/input/NAME, or the API's list.",
        to="ProcessingInputs",
        role=Role.DATA,
    )
    output_config: Annotated[list[Map], BeforeValidator(short_forms.processing_outputs)] = option(
        [],
        "A map from NAME to the S3 folder that gets /opt/ml/processing/output/NAME; a list of names, "
        "which go to the job's own folder in `staging_path`; or the API's list.",
        to="ProcessingOutputConfig.Outputs",
        role=Role.NAMED_OUTPUTS | Role.STAGED,
    )
    metric_definitions: MetricDefinitions = option(
        {}, "A map from metric name to a regex whose first group is the value, or a preset.", group=Group.DATA
    )
    instance_count: AtLeastOne = option(
        1, "The number of instances.", to=f"{CLUSTER}.InstanceCount", role=Role.COST, group=Group.INSTANCES
    )
    traffic_encryption: bool = option(
        False,
        "Encrypt the traffic between instances.",
        to="NetworkConfig.EnableInterContainerTrafficEncryption",
        group=Group.NETWORK,
    )


@dataclass(frozen=True)
class _PlannedProcessing:
    job: PlannedJob
    metric_definitions: tuple[dict[str, str], ...]


def plan_processing(inputs: _ProcessInputs, planner: Planner) -> Plan[_PlannedProcessing]:
    draft = RequestDraft(planner, PROCESSING.create)
    draft.take(inputs)
    if not inputs.output_config and not inputs.was_given("output_encryption_key"):
        draft.request.pop("ProcessingOutputConfig", None)  # The API takes no key without an output.
    put_vpc(draft, "NetworkConfig.VpcConfig", inputs.vpc_security_group_ids, inputs.vpc_subnets)
    put_image(inputs, planner, draft)
    if script := read_script(inputs.entry_point, inputs.source_dir, planner):
        _put_script(script, inputs, planner, draft)
    elif inputs.framework and not inputs.image and not inputs.container_entrypoint:
        ways = ("entry_point", "container_entrypoint", "framework", "image")
        planner.refuse("a framework's image has no program of its own. Name the script to run.", *ways)
    definitions = []
    with planner.reading("metric_definitions"):
        definitions = expand(inputs.metric_definitions)
    name, policy = finish_job(inputs, draft, PROCESSING)
    for name_of_output, place in s3_places(draft.request).items():
        if "S3Uri" not in place:
            place["S3Uri"] = join_uri(planner.staging_folder(inputs), name, name_of_output, "")
    job = PlannedJob(PROCESSING, draft.checked(), policy)
    check_budget(inputs, planner, job.create.request)
    preview = {"job_name": name, "output_artifacts": output_uris(draft.request)}
    return Plan(_PlannedProcessing(job, tuple(definitions)), preview)


def _put_script(script: Script, inputs: _ProcessInputs, planner: Planner, draft: RequestDraft) -> None:
    if inputs.container_entrypoint:
        planner.refuse("entry_point names the program too. Keep one.", "container_entrypoint", "entry_point")
    if any(each.get("InputName") == "code" for each in inputs.input_config):
        planner.refuse("the input `code` brings source_dir. Rename yours.", "input_config", "entry_point")
    if code := put_script(script, inputs, draft):
        draft.put("ProcessingInputs", [*inputs.input_config, *code], "input_config", "source_dir")


def _run_planned(planned: _PlannedProcessing, aws: Aws) -> ProcessOutputs:
    return run_processing(planned.job, aws, planned.metric_definitions)


def _rights(step: StepView) -> Grants:
    yield from run_jobs(step)
    if step.has("output_config") and not step.uris("output_config") and not step.has("staging_path"):
        # Its outputs go to the default bucket, which the step looks for first.
        yield from step.s3("ListBucket", [step.default_folder])


OPERATION = Operation(
    "SageMaker - Processing Job",
    plan_processing,
    _run_planned,
    Usage(
        examples.JOB
        | {"container_arguments": ["prepare"]}
        | {"output_config": {name: f"{examples.BUCKET}/digits/{name}" for name in ("train", "validation")}},
        often=f"input_config {examples.CODE_INPUTS}",
    ),
    rights=_rights,
    execution_rights=execution_role.for_job,
    creates=(PROCESSING,),
    libraries=needs.SCRIPTS,
)
