"""The rights that every step needs which runs jobs."""

from kfp_sagemaker.aws.client.api_models import input_shape
from kfp_sagemaker.aws.image_digests import split_image
from kfp_sagemaker.aws.resources.kinds import JOB_KINDS, TRAINING, TRANSFORM, TUNING, ResourceKind
from kfp_sagemaker.aws.resources.output_folders import FOLDER_WRITERS
from kfp_sagemaker.core.input_traits import Role
from kfp_sagemaker.core.unknown import UNKNOWN
from kfp_sagemaker.step.rights.grants import Grant, Grants
from kfp_sagemaker.step.rights.shared import log_rights, name_pattern, pass_role
from kfp_sagemaker.step.rights.training_plans import job_plan_rights
from kfp_sagemaker.step.rights.view import WHOLE_REQUESTS, StepView

_MANIFESTS = ("ManifestFile", "AugmentedManifestFile")


def job_kinds(step: StepView) -> list[ResourceKind]:
    """The kinds of job that a step may run. Where its operation runs several, its request tells which."""
    kinds = [kind for kind in step.creates if kind in JOB_KINDS]
    if len(kinds) < 2:
        return kinds
    requests = (step.inputs.get(name) for name in step.names(Role.REQUEST))
    fields = {key for request in requests if isinstance(request, dict) for key in request}
    return [kind for kind in kinds if fields <= input_shape(kind.create).members.keys()] or kinds


def job_arn(step: StepView, kind: ResourceKind, prefix: str = "") -> str:
    """The pattern of the ARNs of the step's jobs. `prefix` starts the generated names of a series."""
    return step.sagemaker(kind.arn_type, name_pattern(step, kind, "job_name", prefix))


def run_jobs(step: StepView, prefix: str = "") -> Grants:
    """The rights to create, watch and stop the step's jobs, to upload their code, and to reuse them."""
    for kind in job_kinds(step):
        job = [job_arn(step, kind, prefix)]
        yield Grant(f"{kind.create} {kind.describe} {kind.stop} AddTags ListTags", job)
        yield log_rights(step, kind.log_group or TRAINING.log_group)
        if kind is not TRANSFORM:
            yield pass_role(step)
        if kind is TRAINING:
            yield from job_plan_rights(step, kind.create)
        if kind is TUNING:
            trials = step.sagemaker(TRAINING.arn_type, name_pattern(step, kind, "job_name", prefix))
            yield Grant("ListTrainingJobsForHyperParameterTuningJob", job)
            yield Grant("DescribeTrainingJob", [trials])
            # The step looks whether the best trial saved a model.
            yield from step.s3("ListBucket GetObject", step.uris(Role.OUTPUT_FOLDER | WHOLE_REQUESTS))
        if kind in (TRAINING, TUNING):  # The report of a job that failed goes beside its output.
            outputs = step.uris(Role.OUTPUT_FOLDER | WHOLE_REQUESTS)
            yield from step.s3("PutObject", outputs, "*/output/report.html")
    yield from _code(step)
    yield from _output_folders(step)
    if step.has("reuse"):
        yield from _reuse(step)


def _code(step: StepView) -> Grants:
    if step.text(Role.CODE).startswith(("s3://", UNKNOWN)):
        yield from step.s3("GetObject", step.uris(Role.CODE))
    if step.has(Role.SCRIPT) and not step.text(Role.CODE).startswith("s3://"):
        yield from step.s3("ListBucket GetObject PutObject", step.staging_folders(), "source/")


def _output_folders(step: StepView) -> Grants:
    """The rights to tell whether an output folder holds older files, or those of a job that ran meanwhile."""
    writers = [kind for kind in job_kinds(step) if kind in FOLDER_WRITERS]
    if not writers or "allow_other_files" not in step.model.model_fields:
        return
    named = step.uris(Role.OUTPUT_FOLDER | Role.NAMED_OUTPUTS | Role.REQUEST)
    is_staged = step.has(Role.NAMED_OUTPUTS) and (step.has(Role.STAGING_FOLDER) or not named)
    yield from step.s3("ListBucket", named + (step.staging_folders() if is_staged else []))
    if named:
        yield Grant(" ".join(kind.list for kind in writers), ["*"])


def _images(step: StepView) -> list[str]:
    """The repository of the step's image. That of a framework or a model may be in any account."""
    account, region, repository, _ = split_image(step.pattern("image"))
    _, partition, _, own_region, _ = step.arn("ecr", "").split(":", 4)
    if not account or step.has(WHOLE_REQUESTS):
        account, region, repository = "*", own_region, "*"
    return [f"arn:{partition}:ecr:{region}:{account}:repository/{repository}"]


def _reuse(step: StepView) -> Grants:
    yield Grant("ecr:BatchGetImage", _images(step))
    yield from step.s3("ListBucket GetObject PutObject", step.staging_folders(), "reuse/")
    yield from step.s3("ListBucket", step.uris(Role.DATA | Role.CODE) + step.written_folders())
    if any(kind in _MANIFESTS for kind in step.fields("S3DataType", Role.DATA | WHOLE_REQUESTS)):
        yield from step.s3("GetObject", step.uris(Role.DATA))
