"""Runs a SageMaker training job, shows its log, and outputs the model's location."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kfp_sagemaker.aws.client.s3 import join_uri
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources.failures import JobFailedError
from kfp_sagemaker.aws.resources.jobs import REUSED, PlannedJob, run_job
from kfp_sagemaker.aws.resources.kinds import TRAINING
from kfp_sagemaker.aws.resources.resource import Description, Resource
from kfp_sagemaker.aws.resources.results import billable_seconds, final_metrics, model_artifact_url
from kfp_sagemaker.bootstrap import needs
from kfp_sagemaker.core.input_traits import Group
from kfp_sagemaker.core.inputs import option
from kfp_sagemaker.operations.training import reserved
from kfp_sagemaker.operations.training.inputs import TrainInputs
from kfp_sagemaker.operations.training.request import (
    check_script,
    draft_training,
    fit_to_image,
    training_image,
    warn_of_spot_without_checkpoints,
    with_one_checkpoint_folder,
)
from kfp_sagemaker.operations.training.rights import training_rights
from kfp_sagemaker.report.page import Report
from kfp_sagemaker.step import examples
from kfp_sagemaker.step.artifacts import Html, ModelPointer, Scores, with_report
from kfp_sagemaker.step.budget import check_budget
from kfp_sagemaker.step.creation import finish_job
from kfp_sagemaker.step.definition import Operation, Outputs, Usage, output
from kfp_sagemaker.step.inputs import ReuseInputs, TrainingPlan
from kfp_sagemaker.step.plan import Plan, Planner
from kfp_sagemaker.step.rights import execution_role

log = logging.getLogger(__name__)


class _TrainInputs(TrainInputs, ReuseInputs):
    """The inputs of `train`."""

    training_plan: TrainingPlan = option(
        "",
        "The name or ARN of a training plan that you have bought, whose instances the job is to use.",
        group=Group.INSTANCES,
    )


class _TrainOutputs(Outputs):
    model_artifact_url: str = output("The S3 URI of the model.")
    job_name: str = output("The training job's name.")
    training_image: str = output("The image that the job ran.")
    metrics: dict[str, float] = output(
        "The last value of each metric. One that ended at nan or inf, or that its regex misread, is left out."
    )
    billable_seconds: int = output("The seconds billed, summed over the instances. 0 if it was reused.")
    report: Html = output("Metric curves and the time per phase.")
    model: ModelPointer = output("The model as an artifact, which points to its S3 URI.")
    scores: Scores = output("The metrics as an artifact, by which KFP compares runs.")


@dataclass(frozen=True)
class _PlannedTraining:
    job: PlannedJob
    training_plan: str


def plan_training(inputs: _TrainInputs, planner: Planner) -> Plan[_PlannedTraining]:
    inputs = with_one_checkpoint_folder(inputs, planner)
    draft, script_mode = draft_training(inputs, planner)
    if inputs.training_plan:
        reserved.put_plan(draft, inputs.training_plan, inputs.role)
    name, policy = finish_job(inputs, draft, TRAINING)
    training_plan = inputs.training_plan if reserved.place_plan(draft) else ""
    if inputs.checkpoint_prefix:
        checkpoints = draft.request.setdefault("CheckpointConfig", {})
        if not isinstance(checkpoints, dict) or "S3Uri" in checkpoints:
            planner.refuse(
                "checkpoint_config names a folder too. Keep one.", "checkpoint_prefix", "checkpoint_config"
            )
        else:
            folder = join_uri(inputs.checkpoint_root, name)
            draft.put("CheckpointConfig.S3Uri", folder, "checkpoint_prefix", "model_artifact_path")
    warn_of_spot_without_checkpoints(draft)
    check_script(inputs, draft, script_mode)
    fit_to_image(draft, script_mode)
    algorithm = draft.request.get("AlgorithmSpecification")
    preview = {
        "job_name": name,
        "model_artifact_url": join_uri(inputs.model_artifact_path, name, "output", "model.tar.gz"),
        "training_image": algorithm.get("TrainingImage", "") if isinstance(algorithm, dict) else "",
    }
    create = draft.checked()
    check_budget(inputs, planner, create.request)
    return Plan(_PlannedTraining(PlannedJob(TRAINING, create, policy), training_plan), preview)


def _run_planned(planned: _PlannedTraining, aws: Aws) -> _TrainOutputs:
    if not planned.training_plan:
        return run_training(planned.job, aws)
    job, check = reserved.on_plan(aws, planned.job, planned.training_plan)
    return run_training(job, aws, check)


def run_training(
    planned: PlannedJob, aws: Aws, on_attempt: Callable[[Resource], None] = lambda _: None
) -> _TrainOutputs:
    request = planned.create.request
    watcher = _MetricWatcher(request.get("AlgorithmSpecification", {}).get("MetricDefinitions", []))

    try:
        job = run_job(aws, planned, [watcher.feed], watcher.observe, on_attempt)
    except JobFailedError as failure:
        failed, place = failure.description, request["OutputDataConfig"]
        report = watcher.report(failed, list(failure.last_lines))
        raise with_report(aws, failure, place, failed[TRAINING.name_field], report) from None
    metrics = watcher.finish(aws, job)
    return _TrainOutputs(
        model_artifact_url=model_artifact_url(job),
        job_name=job[TRAINING.name_field],
        training_image=training_image(aws, job),
        metrics=metrics,
        billable_seconds=billable_seconds(job),
        model=ModelPointer(model_artifact_url(job)),
        scores=Scores(metrics),
        report=Html(watcher.report(job, [])),
    )


class _MetricWatcher:
    """Reads the metrics from the log while the job runs, to warn early and to draw their curves."""

    def __init__(self, definitions: list[dict[str, str]]) -> None:
        self._definitions = definitions
        self._are_the_users = bool(definitions)
        self._faults: list[Any] = []

    def observe(self, job: Description) -> None:
        """Takes a built-in algorithm's definitions from the job. They get no warnings, being AWS's own."""
        self._definitions = self._definitions or job.get("AlgorithmSpecification", {}).get(
            "MetricDefinitions", []
        )

    @cached_property
    def _monitor(self) -> Any:
        from kfp_sagemaker.metrics.diagnose.monitor import Monitor  # Late, or it delays the Create call.

        return Monitor(self._definitions)

    def feed(self, _: str, events: list[dict[str, Any]]) -> None:
        lines, times = [event["message"] for event in events], [event["timestamp"] / 1000 for event in events]
        self._warn(self._monitor.feed(lines, times))

    def finish(self, aws: Aws, job: Description) -> dict[str, float]:
        """The metrics to output. Those of a reused job are checked against its log too."""
        if not self._definitions:
            return final_metrics(job)
        from kfp_sagemaker.aws.resources.job_metrics import training_metrics

        checked = training_metrics(aws, job)
        self._faults = checked.faults
        if REUSED not in job:
            # A line that came late is missing here, though SageMaker has recorded its value.
            self._warn(self._monitor.finish(recorded=checked.recorded))
        return checked.output

    def _warn(self, warnings: list[Any]) -> None:
        for warning in warnings if self._are_the_users else []:
            log.warning("%s", warning)

    def report(self, job: Description, last_lines: list[str]) -> Report:
        from kfp_sagemaker.report.training import TrainingReport

        if REUSED in job:
            return TrainingReport(job, {}, faults=self._faults)
        warnings = self._monitor.warnings if self._are_the_users else []
        return TrainingReport(job, self._monitor.series(), warnings, last_lines, faults=self._faults)


OPERATION = Operation(
    "SageMaker - Training Job",
    plan_training,
    _run_planned,
    Usage(
        examples.JOB
        | {"job_name": "digits", "hyperparameters": {"epochs": 10}}
        | examples.ACCURACY
        | {"model_artifact_path": examples.MODELS},
        often=f"{examples.CODE_INPUTS} channels",
    ),
    rights=training_rights,
    execution_rights=execution_role.for_job,
    creates=(TRAINING,),
    launcher="train.py",
    libraries=(*needs.SCRIPTS, *needs.REPORTS),
)
