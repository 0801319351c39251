"""Searches hyperparameters with training jobs: Bayesian optimisation, population based training and more.

It takes Ray Tune and Katib files as they are, and resumes after losing its pod.
"""

import logging
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources.kinds import TRAINING
from kfp_sagemaker.aws.resources.resource import find
from kfp_sagemaker.aws.script_arguments import as_given
from kfp_sagemaker.bootstrap import needs
from kfp_sagemaker.core.input_traits import Role
from kfp_sagemaker.operations.searching.inputs import SearchInputs
from kfp_sagemaker.operations.searching.script_values import check_script_values
from kfp_sagemaker.operations.searching.study_inputs import (
    apply_study,
    check_values,
    warm_start_folders,
    with_objective,
)
from kfp_sagemaker.operations.searching.trials import PlannedSearch, plan_trials, run_trials
from kfp_sagemaker.operations.searching.xgboost_space import check_xgboost_space
from kfp_sagemaker.operations.training.request import training_image
from kfp_sagemaker.operations.training.rights import search_rights
from kfp_sagemaker.report.search import SearchReport
from kfp_sagemaker.search.checkpoint_watch import CheckpointWatch
from kfp_sagemaker.search.earlier_searches import as_begun, comparable_trials, warm_start_trials
from kfp_sagemaker.search.identity import study_identity
from kfp_sagemaker.search.limits import Limits
from kfp_sagemaker.search.requests import TrialRequests
from kfp_sagemaker.search.strategies import make_strategy
from kfp_sagemaker.search.strategies.population import replay_of
from kfp_sagemaker.search.study import Study
from kfp_sagemaker.search.trial import Trial, best_trial
from kfp_sagemaker.step import examples
from kfp_sagemaker.step.artifacts import Html, JsonRows, ModelPointer, Scores
from kfp_sagemaker.step.budget import check_budget, instances_of
from kfp_sagemaker.step.definition import Operation, Outputs, Usage, output
from kfp_sagemaker.step.plan import Plan, Planner
from kfp_sagemaker.step.rights import execution_role
from kfp_sagemaker.step.rights.grants import Grants
from kfp_sagemaker.step.rights.view import StepView
from kfp_sagemaker.step.short_forms import split_commas

log = logging.getLogger(__name__)
_STOPPING_SECONDS = 150  # The driver's longest pause between looks, and SageMaker's 2 minutes of grace.


class _SearchOutputs(Outputs):
    best_job_name: str = output("The training job of the best usable trial.")
    best_hyperparameters: dict[str, Any] = output(
        "All of its hyperparameters, ready for `train`. In script mode, two of them name the code."
    )
    best_value: float = output("Its value of the objective.")
    model_artifact_url: str = output("The S3 URI of its model.")
    training_image: str = output("The image that it ran.")
    job_name: str = output("The search's name.")
    schedule: dict[str, Any] = output(
        "A study that trains the winner again: for PBT, through its whole schedule."
    )
    billable_seconds: int = output("The seconds billed, summed over all trials and instances.")
    trials: JsonRows = output("Every trial, as a JSON list.")
    report: Html = output("Progress, each parameter's effect, and PBT's family tree and schedules.")
    model: ModelPointer = output("The best model as an artifact, which points to its S3 URI.")
    scores: Scores = output("Its metrics as an artifact, by which KFP compares runs.")


@dataclass(frozen=True)
class _PlannedStudy:
    study: Study
    trials: PlannedSearch
    warm_start: list[str]


def plan_search(inputs: SearchInputs, planner: Planner) -> Plan[_PlannedStudy] | None:
    if (study := inputs.parsed_study) is None:
        return None
    job = with_objective(inputs, study, planner)
    earlier = warm_start_folders(job, study, planner)
    if earlier:
        planner.shown["warm_start"] = {"folders": earlier, "note": "A dry run does not look into them."}
    with planner.reading("study", "strategy"):
        if planned := plan_trials(
            job,
            planner,
            make_strategy(study),
            study_identity(study) | ({"warm_start": earlier} if earlier else {}),
            inherits=study.traits.inherits,
            objective=study.objective,
            parallel=study.trials_at_once,
            early_stopping=study.early_stopping,
            limits=Limits(study.max_failures, study.max_seconds, study.max_billable_seconds),
            planned_trials=study.planned_trials,
        ):
            check_values(study, planned.search.requests, planned.first_trial.request, planner)
            check_script_values(study, planned, planner)
            check_xgboost_space(study, planned.first_trial.request, planner)
            _check_budget(job, planner, study, planned.first_trial.request)
            return Plan(_PlannedStudy(study, planned, earlier), planned.preview)
    return None


def _check_budget(inputs: SearchInputs, planner: Planner, study: Study, trial: dict[str, Any]) -> None:
    """Checks the worst case. A limit caps it, plus the time that the running trials take to stop."""
    at_once = study.trials_at_once * instances_of(trial)
    cap = min((study.max_seconds or math.inf) * at_once, study.max_billable_seconds or math.inf)
    check_budget(inputs, planner, trial, study.planned_trials, cap + at_once * _STOPPING_SECONDS)


def run_search(planned: _PlannedStudy, aws: Aws) -> _SearchOutputs:
    search, requests = planned.trials.search, planned.trials.search.requests
    study = as_begun(planned.study, aws, requests.folder_uri)
    prior = warm_start_trials(study, aws, planned.warm_start)
    identity = {**search.identity, "strategy": study.strategy}
    uploads = planned.trials.first_trial.uploads
    earlier = comparable_trials(study, aws, planned.warm_start, requests.template, uploads)
    search = replace(search, strategy=make_strategy(study, prior), identity=identity, earlier_trials=earlier)
    trials = replace(planned.trials, search=search)
    count = f"{study.planned_trials} trial{'s' * (study.planned_trials > 1)}"
    log.info("Up to %s by %s, %d at a time.", count, study.strategy, study.trials_at_once)

    watch = CheckpointWatch(study) if study.traits.has_population else None
    best, driver = run_trials(trials, aws, partial(SearchReport, requests.name, study), watch)
    ending = driver.ending.why if driver.ending else ""
    assert best.value is not None
    if any(best is trial for trial in earlier):
        log.info("No trial beat the earlier search's %s, so the outputs describe that one.", best.job_name)
    else:
        log.info("The best trial is number %d, the training job %s.", best.number, best.job_name)
    others = [trial for trial in prior if trial.job_name not in {each.job_name for each in earlier}]
    if (better := best_trial([best, *others], study.objective)) and better is not best:
        log.warning(
            "The earlier trial %s did better, with %.6g. It is not the result, since its code, data or "
            "objective may differ.",
            *(better.job_name, better.value),
        )
    return _SearchOutputs(
        best_job_name=best.job_name,
        best_hyperparameters=_hyperparameters(driver.requests, best),
        best_value=best.value,
        model_artifact_url=best.model_artifact_url,
        training_image=training_image(aws, find(aws, TRAINING, best.job_name) or requests.template),
        job_name=requests.name,
        schedule=replay_of(study, best, driver.trials),
        billable_seconds=sum(trial.billable_seconds for trial in driver.trials),
        trials=JsonRows([trial.summary() for trial in driver.trials]),
        model=ModelPointer(best.model_artifact_url),
        scores=Scores({**best.metrics, str(study.objective.metric): best.value}),
        report=Html(SearchReport(requests.name, study, driver.trials, best=best, ending=ending)),
    )


def _hyperparameters(requests: TrialRequests, trial: Trial) -> dict[str, Any]:
    """A trial's hyperparameters, in the form in which `train` gives its script the same values."""
    request, own = requests.request(trial), requests.hyperparameters(trial)
    sent = {
        name: text
        for name, text in request["HyperParameters"].items()
        if name in own or name not in requests.hints
    }
    return as_given(sent, request["AlgorithmSpecification"].get("TrainingImage", ""))


def _rights(step: StepView) -> Grants:
    yield from search_rights(step)
    # A search that is named by its job_name lies under the step's own output path.
    folders = [each for each in split_commas(step.pattern("warm_start")) if each.startswith("s3://")]
    yield from step.s3("ListBucket GetObject", folders, "journal/")
    if step.has("warm_start"):  # An earlier trial can win only if the data has not changed since.
        yield from step.s3("ListBucket", step.uris(Role.DATA | Role.CODE))


OPERATION = Operation(
    "SageMaker - Search",
    plan_search,
    run_search,
    Usage(
        examples.JOB
        | {"study": {"space": {"epochs": {"type": "int", "low": 2, "high": 10}}}}
        | {"metric_name": "accuracy", "metric_type": "Maximize", "max_trials": 2}
        | {"model_artifact_path": examples.MODELS},
        often=f"parallel {examples.CODE_INPUTS} channels",
        own_title="The search",
    ),
    rights=_rights,
    execution_rights=execution_role.for_job,
    creates=(TRAINING,),
    many_jobs=True,
    apply_study=apply_study,
    libraries=(*needs.SCRIPTS, *needs.REPORTS, *needs.STRATEGIES),
)
