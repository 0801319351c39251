"""Checks that a training plan, which is capacity reserved in advance, suits a job or an endpoint.

A plan is paid for when it is bought, and cannot be cancelled. No step ever buys or extends one.
"""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from kfp_sagemaker.aws.client.session import Aws, unless_missing
from kfp_sagemaker.aws.instance_choices import in_words, job_types, variant_types
from kfp_sagemaker.aws.resources.resource import Description
from kfp_sagemaker.core.errors import InputError
from kfp_sagemaker.core.problems import Problems

log = logging.getLogger(__name__)

RESERVATION = "CapacityReservationConfig"
RULE = "training-plan"
_INPUT = "training_plan"
_RECLAIMED_SECONDS = 1800  # AWS takes the instances back this long before a block of the plan ends.
# The least that a plan must have left for a new endpoint, and for one that serves already.
_NEW_ENDPOINT_HOURS, _LIVE_ENDPOINT_HOURS = 1, 24


def plan_arn(name_or_arn: str, region: str, role: str = "") -> str:
    """The plan's ARN as far as it is known without a call. A name is taken to be in the role's account."""
    if name_or_arn.startswith("arn:"):
        return name_or_arn
    parts = role.split(":")
    partition, account = (parts[1], parts[4]) if len(parts) > 4 else ("aws", "0" * 12)
    return f"arn:{partition}:sagemaker:{region}:{account}:training-plan/{name_or_arn}"


def described_plan(aws: Aws, name_or_arn: str) -> Description:
    """Raises InputError if this account has no such plan in this region."""
    with unless_missing():
        plan = aws.call("sagemaker", "DescribeTrainingPlan", TrainingPlanName=name_or_arn.rpartition("/")[2])
        if not name_or_arn.startswith("arn:") or plan["TrainingPlanArn"].lower() == name_or_arn.lower():
            return plan
    raise InputError(
        f"{_INPUT}: this account has no training plan {name_or_arn} in {aws.region}. "
        "`aws sagemaker list-training-plans` shows those that it has."
    )


def plan_type(plan: Description) -> str:
    """The instance type that a plan reserves, or "" if it does not say."""
    return next((each["InstanceType"] for each in plan.get("ReservedCapacitySummaries", [])), "")


def with_plan(resources: dict[str, Any], arn: str, instance_type: str) -> dict[str, Any]:
    """A job's ResourceConfig that names the plan: in the preference of this type if it has a list."""
    resources = {key: value for key, value in resources.items() if key != "TrainingPlanArn"}
    if not (preferences := resources.get("InstancePreferences")):
        return resources | {"TrainingPlanArn": arn}
    placed = []
    for each in preferences:
        others = {key: value for key, value in each.items() if key != "TrainingPlanArns"}
        placed.append(
            others | {"TrainingPlanArns": [arn]} if each.get("InstanceType") == instance_type else others
        )
    return resources | {"InstancePreferences": placed}


def reservation(arn: str) -> dict[str, str]:
    """A variant's CapacityReservationConfig."""
    return {"CapacityReservationPreference": "capacity-reservations-only", "MlReservationArn": arn}


def check_for_job(aws: Aws, plan: Description, request: dict[str, Any]) -> None:
    """Raises InputError unless the training job can run to its time limit on the plan."""
    resources = request["ResourceConfig"]
    preferences = resources.get("InstancePreferences", [])
    own: Description = next((each for each in preferences if each["InstanceType"] == plan_type(plan)), {})
    count = own.get("InstanceCount") or resources.get("InstanceCount", 1)
    faults = list(_faults(plan, ("Scheduled", "Active"), "training-job", job_types(request), count))
    limit = request.get("StoppingCondition", {}).get("MaxRuntimeInSeconds", 86400)
    if not faults and (left := _seconds_left(plan, aws.clock.now())) < limit:
        remedy = f"Set max_run_time to less than {left:.0f}" if left else "Leave the plan out"
        faults.append(
            f"ends at {_end(plan)}, and AWS takes its instances back 30 minutes earlier. That leaves "
            f"{left:.0f} s, and the job may run for {limit} s. {remedy}, or use a plan that lasts longer."
        )
    _refuse(aws, plan, faults)
    if plan["Status"] != "Active" or plan.get("AvailableInstanceCount", count) < count:
        outcome = "AWS may start the job on demand, at the usual price" if preferences else "the job waits"
        log.warning(
            "The training plan %s has too few instances free now, so %s.", plan["TrainingPlanName"], outcome
        )
    else:
        log.info(
            "The training plan %s has %s until %s.", plan["TrainingPlanName"], plan_type(plan), _end(plan)
        )


def check_for_variant(aws: Aws, plan: Description, variant: Description, moves_live_traffic: bool) -> None:
    """Raises InputError unless the variant can serve from the plan.

    Args:
        moves_live_traffic: The endpoint is in service, and does not depend on this plan yet.
    """
    count = variant.get("InitialInstanceCount", 1)
    faults = list(_faults(plan, ("Active",), "endpoint", variant_types(variant), count))
    hours = _LIVE_ENDPOINT_HOURS if moves_live_traffic else _NEW_ENDPOINT_HOURS
    if not faults and _seconds_left(plan, aws.clock.now()) < hours * 3600:
        faults.append(
            f"ends at {_end(plan)}, so the endpoint would stop serving within {hours} h. "
            "Use a plan that lasts longer, or none."
        )
    _refuse(aws, plan, faults)
    name = plan["TrainingPlanName"]
    log.warning("The endpoint stops serving when the training plan %s ends, at %s.", name, _end(plan))
    if (free := plan.get("AvailableInstanceCount", count)) < count:
        log.warning(
            "The plan has %d instances free, and a new fleet needs %d, so it may not start.", free, count
        )


def _faults(
    plan: Description, statuses: Sequence[str], target: str, types: Sequence[str], count: int
) -> Iterator[str]:
    if plan["Status"] not in statuses:
        is_over = plan["Status"] in ("Expired", "Failed")
        remedy = "Name another, or none." if is_over else "Run the step again once it is."
        yield f"is {plan['Status']}, and must be {in_words(statuses)}. {remedy}"
        return
    if target not in (targets := plan.get("TargetResources", [target])):
        yield f"is for {in_words(targets)}, not for {target}. Name another, or use UpdateTrainingPlan."
    if plan_type(plan) and plan_type(plan) not in types:
        asked = in_words(types)
        yield f"reserves {plan_type(plan)}, and the step asks for {asked}. Give its type as instance_type."
    if count > plan.get("TotalInstanceCount", count):
        yield f"has {plan['TotalInstanceCount']} instances, and the step asks for {count}. Ask for fewer."


def _seconds_left(plan: Description, now: float) -> float:
    """How long the plan's instances can still be used. A plan may have gaps between its blocks."""
    blocks = [each for each in plan.get("ReservedCapacitySummaries", []) if "EndTime" in each] or [plan]
    if "EndTime" not in blocks[0]:
        return float("inf")
    seconds = 0.0
    for block in blocks:
        start = max(now, block["StartTime"].timestamp()) if "StartTime" in block else now
        seconds += max(block["EndTime"].timestamp() - _RECLAIMED_SECONDS - start, 0)
    return seconds


def _end(plan: Description) -> str:
    return str(plan["EndTime"].isoformat(" ", "minutes")) if "EndTime" in plan else "an unknown time"


def _refuse(aws: Aws, plan: Description, faults: Sequence[str]) -> None:
    problems = Problems(aws.skipped_checks)
    for fault in faults:
        problems.refuse(f"the plan {plan['TrainingPlanName']} {fault}", _INPUT, rule=RULE)
    problems.raise_faults()
