"""Runs a whole Create request of any of the four job kinds, as it is written."""

from collections.abc import Callable
from typing import Any

from kfp_sagemaker.aws.client.api_models import input_shape
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.controller_manifests import is_manifest, read_manifest
from kfp_sagemaker.aws.resources.jobs import PlannedJob
from kfp_sagemaker.aws.resources.kinds import JOB_KINDS, PROCESSING, TRAINING, TRANSFORM, TUNING, ResourceKind
from kfp_sagemaker.bootstrap import needs
from kfp_sagemaker.core.errors import InputError, quoted
from kfp_sagemaker.core.input_traits import Group, Role
from kfp_sagemaker.core.inputs import REQUIRED, option
from kfp_sagemaker.operations.batch_transform import run_transform
from kfp_sagemaker.operations.hyperparameter_tuning import run_tuning
from kfp_sagemaker.operations.processing.results import run_processing
from kfp_sagemaker.operations.train import run_training
from kfp_sagemaker.step import examples
from kfp_sagemaker.step.artifacts import Artifact
from kfp_sagemaker.step.budget import check_budget
from kfp_sagemaker.step.creation import finish_job
from kfp_sagemaker.step.definition import Operation, Outputs, Usage, output
from kfp_sagemaker.step.draft import RequestDraft
from kfp_sagemaker.step.inputs import JobInputs, Map, OwnFolderInputs, SpotWaitInputs
from kfp_sagemaker.step.plan import Plan, Planner
from kfp_sagemaker.step.rights import execution_role
from kfp_sagemaker.step.rights.jobs import run_jobs

_RUNNERS: dict[str, Callable[[PlannedJob, Aws], Outputs]] = {
    TRAINING.create: run_training,
    TUNING.create: run_tuning,
    TRANSFORM.create: run_transform,
    PROCESSING.create: run_processing,
}


class _SubmitInputs(JobInputs, OwnFolderInputs, SpotWaitInputs):
    defaults_sections = ("TrainingJob", "ProcessingJob", "TransformJob")

    request: Map = option(
        REQUIRED,
        "The Create request of a training, tuning, transform or processing job, or its manifest for AWS's "
        "Kubernetes controller (ACK). The team's defaults fill in what it leaves out. Its InstanceType may "
        "name several types, with commas between.",
        role=Role.REQUEST,
    )
    job_name: str = option(
        "",
        "Replaces the request's name. If neither has one, a name is generated.",
        group=Group.NAMES,
        per_step=True,
    )


class _SubmitOutputs(Outputs):
    job_name: str = output("The job's name.")
    result: dict[str, Any] = output(
        "What this kind of job's own operation outputs, such as `train`, without the artifacts."
    )


def plan_submission(inputs: _SubmitInputs, planner: Planner) -> Plan[PlannedJob] | None:
    request, kind = inputs.request, _kind_of(inputs.request)
    if is_manifest(request):
        try:
            kind, request, region = read_manifest(request)
        except InputError as error:
            planner.refuse(str(error), "request")
            return None
        here = planner.region if planner.online else inputs.region  # A dry run needs no region.
        if region and here and region != here:
            planner.refuse(
                f"the manifest's annotation puts the job in {quoted(region)}, and the step is in "
                f"{here}. Set region, or remove the annotation.",
                "request",
                "region",
            )
    if kind is None:
        fields = ", ".join(kind.name_field for kind in JOB_KINDS)
        planner.refuse(f"this is not the Create request of a job. It should have one of {fields}.", "request")
        return None
    draft = RequestDraft(planner, kind.create)
    draft.attribute_the_rest_to("request")
    draft.merge(request, "request")
    name, policy = finish_job(inputs, draft, kind)
    create = draft.checked()
    check_budget(inputs, planner, create.request)
    return Plan(PlannedJob(kind, create, policy), {"job_name": name})


def _kind_of(request: Map) -> ResourceKind | None:
    """Tells a request's kind of job: by its name field, or else by which API knows most of its fields."""
    known = {kind: len(request.keys() & input_shape(kind.create).members) for kind in JOB_KINDS}
    best = [kind for kind in JOB_KINDS if known[kind] == max(known.values())]
    named = [kind for kind in JOB_KINDS if kind.name_field in request]
    if len(named) == 1:
        return named[0]
    return best[0] if len(best) == 1 else None


def submit(planned: PlannedJob, aws: Aws) -> _SubmitOutputs:
    outputs = _RUNNERS[planned.kind.create](planned, aws)
    result = {name: value for name, value in outputs if not isinstance(value, Artifact)}
    return _SubmitOutputs(job_name=result.get("job_name") or result["hpo_job_name"], result=result)


OPERATION = Operation(
    "SageMaker - Submit Request",
    plan_submission,
    submit,
    Usage(
        {
            "request": {
                "AlgorithmSpecification": {
                    "TrainingImage": examples.PROGRAM["image"],
                    "TrainingInputMode": "File",
                },
                "RoleArn": examples.PROGRAM["role"],
                "OutputDataConfig": {"S3OutputPath": examples.MODELS},
                "ResourceConfig": {"InstanceType": "ml.m5.large", "InstanceCount": 1, "VolumeSizeInGB": 10},
                "StoppingCondition": {"MaxRuntimeInSeconds": 600},
            }
        }
    ),
    rights=run_jobs,
    execution_rights=execution_role.for_job,
    creates=JOB_KINDS,
    libraries=(*needs.SCRIPTS, *needs.REPORTS),
)
