"""What the steps that run or stop jobs call."""

from kfp_sagemaker.authoring.compiled.known_inputs import UNKNOWN
from kfp_sagemaker.authoring.policy.grants import Grant, Grants
from kfp_sagemaker.authoring.policy.shared_rights import (
    DATA_INPUTS,
    JOB_OPERATIONS,
    UPLOAD,
    log_rights,
    name_pattern,
    pass_role,
)
from kfp_sagemaker.authoring.policy.step_view import WHOLE_REQUESTS, StepView, parent_of
from kfp_sagemaker.aws.client.api_models import input_shape
from kfp_sagemaker.aws.framework_images import built_in_name
from kfp_sagemaker.aws.resources.kinds import JOB_KINDS, PROCESSING, TRAINING, TRANSFORM, TUNING, ResourceKind
from kfp_sagemaker.step.short_forms import split_commas

_SEARCHES = ("search", "architecture_search")


def _job_kinds(step: StepView) -> list[ResourceKind]:
    if step.operation != "submit":
        return [
            {"hyperparameter_tuning": TUNING, "process": PROCESSING, "batch_transform": TRANSFORM}.get(
                step.operation, TRAINING
            )
        ]
    request = step.inputs.get("request")
    fields = request.keys() if isinstance(request, dict) else set()
    return [kind for kind in JOB_KINDS if fields <= input_shape(kind.create).members.keys()] or list(
        JOB_KINDS
    )


def run_jobs(step: StepView) -> Grants:
    outputs = step.uris("model_artifact_path", "output_location", *WHOLE_REQUESTS)
    is_series = step.operation in (*_SEARCHES, "benchmark")
    for kind in _job_kinds(step):
        name = name_pattern(step, kind, "job_name", step.operation.rpartition("_")[2] if is_series else "")
        job, trials = [step.sagemaker(kind.arn_type, name)], [step.sagemaker(TRAINING.arn_type, name)]
        yield Grant(f"{kind.create} {kind.describe} {kind.stop} AddTags ListTags", job)
        yield log_rights(step, kind.log_group or TRAINING.log_group)
        if kind is not TRANSFORM:
            yield pass_role(step)
        if kind is TUNING:
            yield Grant("ListTrainingJobsForHyperParameterTuningJob", job)
            yield Grant("DescribeTrainingJob", trials)
        if kind in (TRAINING, TUNING):  # The report of one that failed.
            yield from step.s3("PutObject", outputs, "*/output/report.html")
        if is_series and (
            step.has("keep_alive_period")
            or "keep_alive" in step.text("study")
            or "KeepAlive" in step.text("request_overrides")
        ):
            yield Grant("UpdateTrainingJob", job)
    if is_series:
        yield from step.s3(
            "ListBucket",
            outputs + step.uris("checkpoint_prefix", "checkpoint_config", "tensorboard_output_path"),
        )
    if step.operation in _SEARCHES:
        yield from step.s3(UPLOAD, outputs + step.uris("checkpoint_prefix", "checkpoint_config"))
    if "s3://" in step.text("warm_start"):  # A bare name lies under the step's own output path.
        folders = [uri for uri in split_commas(step.pattern("warm_start")) if uri.startswith("s3://")]
        yield from step.s3("ListBucket GetObject", folders, "journal/")
    if step.has("parent_hpo_jobs"):
        yield Grant(
            f"{TUNING.describe} {TRAINING.describe}",
            [step.sagemaker(kind.arn_type, "*") for kind in (TUNING, TRAINING)],
        )
    if step.has("algorithm_name") and not built_in_name(step.text("algorithm_name")):
        yield Grant("DescribeAlgorithm", [step.sagemaker("algorithm", step.pattern("algorithm_name"))])
    yield from _code(step)
    if (
        step.has("output_config")
        and "s3://" not in step.text("output_config")
        and not step.has("staging_path")
    ):
        yield from step.s3(
            "ListBucket", [step.default_folder]
        )  # Its outputs go there, so it checks the bucket.
    if step.has("reuse"):
        yield from _reuse(step)


def _code(step: StepView) -> Grants:
    if step.text("source_dir").startswith(("s3://", UNKNOWN)):
        yield from step.s3("GetObject", step.uris("source_dir"))
    if step.has("entry_point") and not step.text("source_dir").startswith("s3://"):
        yield from step.s3("ListBucket GetObject PutObject", step.staging_folders(), "source/")


def _reuse(step: StepView) -> Grants:
    folders = step.staging_folders()
    if step.operation == "batch_transform":
        folders += map(parent_of, list(folders))
        yield Grant("DescribeModel", [step.sagemaker("model", step.pattern("model_name"))])
        yield from step.s3(
            "ListBucket",
            [
                folder
                for other in step.others
                for folder in other.written_folders() + other.uris("model_artifact_url")
            ],
        )
    yield from step.s3("ListBucket GetObject PutObject", folders, "reuse/")
    yield from step.s3("ListBucket", step.uris(*DATA_INPUTS, "source_dir") + step.written_folders())
    if "ManifestFile" in str(step.inputs):
        yield from step.s3("GetObject", step.uris(*DATA_INPUTS))


def stop_jobs(step: StepView) -> Grants:
    jobs = [other for other in step.others if other.operation in JOB_OPERATIONS]
    yield Grant(" ".join(kind.list for kind in JOB_KINDS), ["*"])
    yield Grant("ListTags", [step.sagemaker(kind.arn_type, "*") for kind in JOB_KINDS])
    for kind in {kind for job in jobs for kind in _job_kinds(job)} or JOB_KINDS:
        yield Grant(kind.stop, [step.sagemaker(kind.arn_type, "*")])
        if kind in (TRAINING, TUNING):  # Their trials, and their warm pools.
            yield Grant(
                "StopTrainingJob DescribeTrainingJob UpdateTrainingJob",
                [step.sagemaker(TRAINING.arn_type, "*")],
            )
