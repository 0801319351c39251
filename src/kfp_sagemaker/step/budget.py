"""The most instance-hours that a step's jobs can be billed for, and the user's limit on them."""

import math
from typing import Any

from kfp_sagemaker.aws.instance_choices import in_words, job_resources, job_types
from kfp_sagemaker.core.input_traits import Role
from kfp_sagemaker.step.defaults_format import value_at
from kfp_sagemaker.step.inputs import JobInputs, Map
from kfp_sagemaker.step.instance_lists import TYPES_SHOWN
from kfp_sagemaker.step.plan import Planner

# SageMaker's limit for a job that sets none.
_USUAL_SECONDS = 86400


def check_budget(
    inputs: JobInputs, planner: Planner, request: Map, jobs: int = 1, cap: float = math.inf
) -> None:
    """States the worst case of `jobs` like `request`, and refuses one above max_instance_hours.

    Args:
        cap: The instance-seconds at which something else ends the series.
    """
    if planner.faults:
        return
    listed = planner.shown.get(TYPES_SHOWN, [])
    if "TransformResources" in request:
        planner.shown["worst_case_instance_hours"] = None
        where = f" on {in_words(listed)}" if listed else ""
        planner.worst_case = f"A transform job{where} has no time limit, and so no worst case."
        # A team's default is meant for every step, and holds those that have a time limit.
        if inputs.was_given("max_instance_hours") and inputs.max_instance_hours:
            planner.refuse(
                "a transform job has no time limit, so nothing would hold it to this. Leave it out.",
                "max_instance_hours",
            )
        return
    if "HyperParameterTuningJobConfig" in request:
        request, jobs, cap = _trials(request)
    count, seconds = instances_of(request), _billed_seconds(request)
    hours = min(jobs * count * seconds, cap) / 3600
    planner.shown["worst_case_instance_hours"] = round(hours, 3)
    noun = "jobs" if jobs > 1 else "job"
    how = (
        f"{jobs:,} {noun} on {count:,} x {in_words(listed) or _types_of(request)} for {seconds / 3600:.4g} h"
    )
    if cap < jobs * count * seconds:
        how += ", cut short by the step's other limits"
    worst = f"{round(hours, 3):,.12g} instance-hours: {how}"
    planner.worst_case = f"At worst {worst}."
    if inputs.max_instance_hours and round(hours, 9) > inputs.max_instance_hours:
        planner.refuse(
            f"it is {inputs.max_instance_hours:g}, and the worst case is {worst}. "
            "Lower max_run_time, the instances or the trials, or raise it.",
            "max_instance_hours",
            *inputs.names_with(Role.COST | Role.REQUEST | Role.STUDY),
        )


def instances_of(job: Map) -> int:
    """The number of instances of a job or a trial. Where it lists alternatives, this is the largest."""
    resources = job_resources(job)
    groups = sum(each.get("InstanceCount", 0) for each in resources.get("InstanceGroups", []))
    choices = (*resources.get("InstancePreferences", []), *resources.get("InstanceConfigs", []), resources)
    return int(max(groups, 1, *(each.get("InstanceCount", 0) for each in choices)))


def _types_of(job: Map) -> str:
    types = job_types(job)
    if "InstanceGroups" in job_resources(job) or not types:
        return "instances of several types"
    return in_words(types)


def _billed_seconds(job: Map) -> int:
    """The most seconds that one instance is billed for: the time limit, and then the warm pool.

    The time limit covers SageMaker's own restarts too.
    """
    limit = value_at(job, "StoppingCondition.MaxRuntimeInSeconds") or _USUAL_SECONDS
    return int(limit + job_resources(job).get("KeepAlivePeriodInSeconds", 0))


def _trials(tuning: Map) -> tuple[Map, int, float]:
    """Returns a tuning job's costliest definition, its number of trials, and its cap in instance-seconds."""
    config: Any = tuning["HyperParameterTuningJobConfig"]
    definitions = tuning.get("TrainingJobDefinitions") or [tuning.get("TrainingJobDefinition", {})]
    dearest = max(definitions, key=lambda each: instances_of(each) * _billed_seconds(each))
    limits, choices = config["ResourceLimits"], value_at(config, "ParameterRanges.CategoricalParameterRanges")
    trials = limits.get("MaxNumberOfTrainingJobs") or math.prod(len(each["Values"]) for each in choices or [])
    # A trial that starts just before the limit may run to its own.
    span = limits.get("MaxRuntimeInSeconds", math.inf) + _billed_seconds(dearest)
    return dearest, trials, limits["MaxParallelTrainingJobs"] * instances_of(dearest) * span
