"""Runs a managed tuning job, and outputs the best trial's hyperparameters and model."""

import logging
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.session import Aws, or_warn
from kfp_sagemaker.aws.instance_choices import chosen_type, job_types
from kfp_sagemaker.aws.resources.failures import JobFailedError, list_trials
from kfp_sagemaker.aws.resources.jobs import PlannedJob, run_job
from kfp_sagemaker.aws.resources.kinds import TRAINING, TUNING
from kfp_sagemaker.aws.resources.resource import Description, find
from kfp_sagemaker.aws.resources.results import model_artifact_url
from kfp_sagemaker.aws.resources.trial_models import NoUsableTrialError
from kfp_sagemaker.aws.script_arguments import as_given, as_given_text
from kfp_sagemaker.aws.validation.range_rules import OBJECTIVE_PARAMETER
from kfp_sagemaker.aws.validation.warm_start_rules import parent_names, warm_start_violations
from kfp_sagemaker.aws.validation.wording import enforce
from kfp_sagemaker.bootstrap import needs
from kfp_sagemaker.core.errors import ServiceError
from kfp_sagemaker.core.input_traits import Group, Role
from kfp_sagemaker.core.inputs import REQUIRED, option
from kfp_sagemaker.core.values import as_text
from kfp_sagemaker.operations.training.inputs import TrainingSettings
from kfp_sagemaker.operations.training.regex_check import RegexCheck
from kfp_sagemaker.operations.training.request import (
    TRIALS,
    check_script,
    draft_job,
    fit_to_image,
    training_image,
    warn_of_spot_without_checkpoints,
)
from kfp_sagemaker.operations.training.rights import training_rights
from kfp_sagemaker.report.tuning import TuningReport
from kfp_sagemaker.step import examples, short_forms
from kfp_sagemaker.step.artifacts import Html, ModelPointer, Scores, with_report
from kfp_sagemaker.step.budget import check_budget
from kfp_sagemaker.step.creation import finish_job
from kfp_sagemaker.step.definition import Operation, Outputs, Usage, output
from kfp_sagemaker.step.draft import RequestDraft
from kfp_sagemaker.step.inputs import CommaList, Map, ReuseInputs, TypedMap
from kfp_sagemaker.step.plan import Plan, Planner
from kfp_sagemaker.step.rights import execution_role
from kfp_sagemaker.step.rights.grants import Grant, Grants
from kfp_sagemaker.step.rights.view import StepView

log = logging.getLogger(__name__)
NumericRanges = Annotated[list[Map], BeforeValidator(short_forms.numeric_ranges)]
_CONFIG = ".HyperParameterTuningJobConfig"
_OBJECTIVE = f"{_CONFIG}.HyperParameterTuningJobObjective"
_HYPERBAND = f"{_CONFIG}.StrategyConfig.HyperbandStrategyConfig"


class _TuningInputs(TrainingSettings, ReuseInputs):
    metric_name: str = option(
        REQUIRED, "The objective. A trial scores its last value.", to=f"{_OBJECTIVE}.MetricName"
    )
    metric_type: Literal["Maximize", "Minimize"] = option(REQUIRED, "Its direction.", to=f"{_OBJECTIVE}.Type")
    output_location: str = option(
        "",
        "The S3 folder under which the trials put their models.",
        to="OutputDataConfig.S3OutputPath",
        needed=True,
        role=Role.OUTPUT_FOLDER,
    )
    model_artifact_path: str = option(
        "", "`output_location`, by its name in `train`.", same_as="output_location", group=Group.DATA
    )
    max_parallel_jobs: int = option(
        REQUIRED,
        "How many trials run at once.",
        to=f"{_CONFIG}.ResourceLimits.MaxParallelTrainingJobs",
        role=Role.COST,
    )
    max_num_jobs: int = option(
        0,
        "The number of trials. Only Grid may leave it at 0.",
        to=f"{_CONFIG}.ResourceLimits.MaxNumberOfTrainingJobs",
        role=Role.COST,
    )
    strategy: Literal["Bayesian", "Random", "Grid", "Hyperband"] = option(
        "Bayesian", "How trials are chosen.", to=f"{_CONFIG}.Strategy", role=Role.COST
    )
    static_parameters: TypedMap = option(
        {}, "The hyperparameters that every trial shares, as a map.", role=Role.FOR_PROGRAM
    )
    hyperparameters: TypedMap = option(
        {},
        "`static_parameters`, by its name in `train`.",
        role=Role.FOR_PROGRAM,
        same_as="static_parameters",
        group=Group.PROGRAM,
    )
    integer_parameters: NumericRanges = option(
        [],
        'Integer ranges: `{"layers": [1, 4]}`, or the API\'s list.',
        to=f"{_CONFIG}.ParameterRanges.IntegerParameterRanges",
    )
    continuous_parameters: NumericRanges = option(
        [],
        'Continuous ranges: `{"lr": [0.0001, 0.1, "Logarithmic"]}`, or the API\'s list.',
        to=f"{_CONFIG}.ParameterRanges.ContinuousParameterRanges",
    )
    categorical_parameters: Annotated[list[Map], BeforeValidator(short_forms.categorical_ranges)] = option(
        [],
        'Choices: `{"optimizer": ["adam", "sgd"]}`, or the API\'s list.',
        to=f"{_CONFIG}.ParameterRanges.CategoricalParameterRanges",
        role=Role.COST | Role.FOR_PROGRAM,
    )
    early_stopping_type: Literal["Off", "Auto"] = option(
        "Off",
        "Auto stops trials that do worse than the median.",
        to=f"{_CONFIG}.TrainingJobEarlyStoppingType",
    )
    min_resource: int = option(
        0, "For Hyperband: the epochs that every trial gets. 0 is unset.", to=f"{_HYPERBAND}.MinResource"
    )
    max_resource: int = option(
        0,
        "For Hyperband: the most epochs of a trial. 0 takes the static `epochs`.",
        to=f"{_HYPERBAND}.MaxResource",
    )
    random_seed: int = option(-1, "Makes runs more alike. -1 is unset.", to=f"{_CONFIG}.RandomSeed")
    completion_criteria: Map = option(
        {},
        'Ends tuning early, in the API\'s form: `{"TargetObjectiveMetricValue": 0.99}`.',
        to=f"{_CONFIG}.TuningJobCompletionCriteria",
    )
    max_tuning_time: int = option(
        0,
        "Seconds after which no more trials run. 0 is unset.",
        to=f"{_CONFIG}.ResourceLimits.MaxRuntimeInSeconds",
        role=Role.COST,
        group=Group.LIMITS,
    )
    warm_start_type: Literal["", "IdenticalDataAndAlgorithm", "TransferLearning"] = option(
        "", "How to learn from `parent_hpo_jobs`."
    )
    parent_hpo_jobs: CommaList = option("", "Earlier tuning jobs to learn from, separated by commas.")


class _TuningOutputs(Outputs):
    hpo_job_name: str = output("The tuning job's name.")
    best_job_name: str = output(
        "The training job of the best usable trial. Under IdenticalDataAndAlgorithm it may be a parent's."
    )
    best_hyperparameters: dict[str, Any] = output("Its hyperparameters, static and tuned, ready for `train`.")
    best_value: float = output("Its objective.")
    model_artifact_url: str = output("The S3 URI of its model.")
    training_image: str = output("The image that it ran.")
    report: Html = output("The best value over time, each parameter's effect, and the trials.")
    model: ModelPointer = output("The best model as an artifact, which points to its S3 URI.")
    scores: Scores = output("Its metrics as an artifact, by which KFP compares runs.")
    overall_best_job_name: str = output(
        "`best_job_name`, unless an IdenticalDataAndAlgorithm warm start has a parent that did better on "
        "data or an image of another name. Then that parent's trial."
    )
    overall_best_hyperparameters: dict[str, Any] = output("That trial's hyperparameters.")
    overall_best_value: float = output("That trial's objective.")
    overall_best_model_artifact_url: str = output("The S3 URI of that trial's model.")


def plan_tuning(inputs: _TuningInputs, planner: Planner) -> Plan[PlannedJob]:
    draft, script_mode = draft_job(
        inputs, planner, TRIALS, inputs.static_parameters, inputs.output_location, inputs.metric_name
    )
    choices = _put_choices(inputs.categorical_parameters, draft)
    script_mode = replace(script_mode, given_choices=choices)
    parents = [{TUNING.name_field: name} for name in short_forms.split_commas(inputs.parent_hpo_jobs)]
    if parents and inputs.warm_start_type:
        draft.put("WarmStartConfig.ParentHyperParameterTuningJobs", parents, "parent_hpo_jobs")
        draft.put("WarmStartConfig.WarmStartType", inputs.warm_start_type, "warm_start_type")
    elif parents or inputs.warm_start_type:
        given = "parent_hpo_jobs" if parents else "warm_start_type"
        missing = "warm_start_type" if parents else "parent_hpo_jobs"
        planner.refuse(f"{given} needs it. Give both, or neither.", missing, given)
    name, policy = finish_job(inputs, draft, TUNING)
    warn_of_spot_without_checkpoints(draft)
    check_script(inputs, draft, script_mode, _inputs_of_ranges(inputs))
    fit_to_image(draft, script_mode)
    create = draft.checked()
    check_budget(inputs, planner, create.request)
    return Plan(PlannedJob(TUNING, create, policy), {"hpo_job_name": name, "training_image": inputs.image})


def _put_choices(ranges: list[Map], draft: RequestDraft) -> dict[str, list[Any]]:
    """Puts the categorical ranges with their values as text. Returns the values as they were given."""
    choices, written = {}, []
    for each in ranges:
        if isinstance(values := each.get("Values"), list):
            choices[as_text(each.get("Name"))] = values
            written.append(each | {"Values": [as_text(value) for value in values]})
        else:
            written.append(each)
    draft.put(f"{_CONFIG[1:]}.ParameterRanges.CategoricalParameterRanges", written, "categorical_parameters")
    return choices


def _inputs_of_ranges(inputs: _TuningInputs) -> dict[str, str]:
    """The input that gave each range, by the range's name."""
    kinds = {
        "integer_parameters": inputs.integer_parameters,
        "continuous_parameters": inputs.continuous_parameters,
        "categorical_parameters": inputs.categorical_parameters,
    }
    return {as_text(each.get("Name")): name for name, ranges in kinds.items() for each in ranges}


def run_tuning(planned: PlannedJob, aws: Aws) -> _TuningOutputs:
    _check_parents(aws, planned.create)
    try:
        tuning = run_job(aws, planned, observe=RegexCheck(aws).observe)
    except JobFailedError as failure:
        report = TuningReport(failure.description, _trials(aws, failure.description))
        raise _with_report(aws, failure, planned, report) from None
    # Imported late, or the regex engines would delay the Create call.
    from kfp_sagemaker.aws.resources.job_metrics import training_metrics
    from kfp_sagemaker.operations.searching.tuned_trials import TunedTrials

    trials = TunedTrials(aws, tuning)
    summaries = [trial.for_report() for trial in trials.own]
    try:
        best, overall = trials.winners()
    except NoUsableTrialError as error:
        message = f"The tuning job {tuning[TUNING.name_field]} has no usable trial. {error}"
        failed = {key: item for key, item in tuning.items() if key != "BestTrainingJob"}
        report = TuningReport(failed | {"FailureReason": message}, summaries)
        raise _with_report(aws, message, planned, report) from None
    assert best.job and overall.job and best.value is not None and overall.value is not None
    metric, tuned = best.objective["MetricName"], best.summary["TunedHyperParameters"]
    log.info("Best %s: %.6g, with %s", metric, best.value, as_given_text(tuned, best.job))
    if len(types := job_types(tuning.get("TrainingJobDefinition", {}))) > 1 and chosen_type(best.job):
        log.info("That trial got %s, out of %s.", chosen_type(best.job), ", ".join(types))
    winners = {"BestTrainingJob": best.for_report()}
    if "OverallBestTrainingJob" in tuning:
        winners["OverallBestTrainingJob"] = overall.for_report()
    return _TuningOutputs(
        hpo_job_name=tuning[TUNING.name_field],
        best_job_name=best.name,
        best_hyperparameters=_hyperparameters(best.job),
        best_value=best.value,
        model_artifact_url=model_artifact_url(best.job),
        training_image=training_image(aws, best.job),
        model=ModelPointer(model_artifact_url(best.job)),
        scores=Scores(training_metrics(aws, best.job, but=metric).values | {metric: best.value}),
        report=Html(TuningReport(tuning | winners, summaries)),
        overall_best_job_name=overall.name,
        overall_best_hyperparameters=_hyperparameters(overall.job),
        overall_best_value=overall.value,
        overall_best_model_artifact_url=model_artifact_url(overall.job),
    )


def _with_report(aws: Aws, failure: object, planned: PlannedJob, report: TuningReport) -> ServiceError:
    request = planned.create.request
    definition = request.get("TrainingJobDefinition") or request["TrainingJobDefinitions"][0]
    return with_report(aws, failure, definition["OutputDataConfig"], report.job[TUNING.name_field], report)


def _check_parents(aws: Aws, create: Call) -> None:
    """Checks a new warm start against its parents. AWS checks those that the step may not describe."""
    request = create.request
    if not parent_names(request):
        return
    with or_warn("The warm start could not be checked against its parents."):
        if not find(aws, TUNING, request[TUNING.name_field]):
            parents = {name: find(aws, TUNING, name) for name in parent_names(request)}
            enforce(warm_start_violations(request, parents), create.sources, aws.skipped_checks)


def _hyperparameters(trial: Description) -> dict[str, Any]:
    """A trial's hyperparameters, in the form in which `train` gives its script the same values."""
    sent = {key: text for key, text in trial.get("HyperParameters", {}).items() if key != OBJECTIVE_PARAMETER}
    return as_given(sent, trial.get("AlgorithmSpecification", {}).get("TrainingImage", ""))


def _trials(aws: Aws, tuning: Description) -> list[Description]:
    with or_warn("The report lacks the trials."):
        return list_trials(aws, tuning[TUNING.name_field])
    return []


def _rights(step: StepView) -> Grants:
    yield from training_rights(step)
    if step.has("parent_hpo_jobs"):
        parents = [step.sagemaker(kind.arn_type, "*") for kind in (TUNING, TRAINING)]
        yield Grant(f"{TUNING.describe} {TRAINING.describe}", parents)
        yield Grant("ListTrainingJobsForHyperParameterTuningJob", parents[:1])


OPERATION = Operation(
    "SageMaker - Hyperparameter Tuning",
    plan_tuning,
    run_tuning,
    Usage(
        examples.JOB
        | examples.ACCURACY
        | {"metric_name": "accuracy", "metric_type": "Maximize", "integer_parameters": {"epochs": [2, 10]}}
        | {"max_num_jobs": 2, "max_parallel_jobs": 2, "output_location": examples.MODELS},
        often="continuous_parameters categorical_parameters static_parameters "
        f"{examples.CODE_INPUTS} channels",
        own_title="The tuner",
    ),
    rights=_rights,
    execution_rights=execution_role.for_job,
    creates=(TUNING,),
    launcher="hyperparameter_tuning.py",
    short_name="tuning",
    libraries=(*needs.SCRIPTS, *needs.REPORTS),
)
