"""Scales an idle inference component in, and wakes one that has no copy, as its autoscaling says.

Nothing here scales by the load: a component keeps its copies until it has had no request for a while.
"""

import asyncio
import math

from kfp_sagemaker.aws.resources.components import copy_counts
from kfp_sagemaker.aws.resources.kinds import ENDPOINT
from kfp_sagemaker.aws.resources.scaling_rules import TRACKING
from kfp_sagemaker.core import clock
from kfp_sagemaker.local.cloudwatch import alarm_states, metrics
from kfp_sagemaker.local.cloudwatch.alarms import all_alarms
from kfp_sagemaker.local.sagemaker.hosting.autoscaling import copies_target
from kfp_sagemaker.local.sagemaker.hosting.components import changes, placement
from kfp_sagemaker.local.sagemaker.hosting.components.copies import LiveBase
from kfp_sagemaker.local.sagemaker.hosting.components.records import components_on
from kfp_sagemaker.local.sagemaker.hosting.fleets import holds_components
from kfp_sagemaker.local.service import Service
from kfp_sagemaker.local.storage.records import Document, Record

_LOOKS_PER_IDLE_TIME = 5
_LONGEST_PAUSE_SECONDS = 10
# However short the idle time is set, whoever has woken a component gets this long to call again.
_AWAKE_SECONDS = 120
_STEPS = "StepScalingPolicyConfiguration"


async def watch_for_idleness(service: Service) -> None:
    """Runs as long as the service does. The time in which no service ran counts as idle too."""
    while True:
        for view in service.everywhere():
            for endpoint in view.records.select(ENDPOINT.api, "status = 'InService'"):
                if holds_components(endpoint.body["Deployment"]):
                    for component in components_on(view, endpoint):
                        _scale_in_if_idle(view, component)
                    placement.release_idle(view, endpoint)
        await asyncio.sleep(min(service.settings.idle_seconds / _LOOKS_PER_IDLE_TIME, _LONGEST_PAUSE_SECONDS))


def _scale_in_if_idle(service: Service, base: Record) -> None:
    target = copies_target(service, base.name)
    if not target or base.status != "InService" or copy_counts(base.body)[1] <= target.body["MinCapacity"]:
        return
    if target.body.get("SuspendedState", {}).get("DynamicScalingInSuspended"):
        return
    policies = target.body.get("ScalingPolicies", {}).values()
    if not any(TRACKING in each and not each[TRACKING].get("DisableScaleIn") for each in policies):
        return
    running = service.running(LiveBase).get(base.arn)
    if running and (running.requests or running.changes):
        return
    invoked, woken = metrics.last_invoked(service, base.name), base.body.get("WokenAt", 0)
    if woken > invoked and clock.now() < base.body["LastModifiedTime"] + _AWAKE_SECONDS:
        return
    active = max(invoked, base.body["LastModifiedTime"], target.body["LastModifiedTime"])
    if clock.now() >= active + service.settings.idle_seconds:
        changes.rescale(service, base, target.body["MinCapacity"])


def wake(service: Service, base: Record) -> None:
    """Starts copies of a base that has none, if an alarm that is now in ALARM has its step policy to run."""
    target = copies_target(service, base.name)
    if not target or base.status != "InService":
        return
    if target.body.get("SuspendedState", {}).get("DynamicScalingOutSuspended"):
        return
    policies = {each["PolicyARN"]: each for each in target.body.get("ScalingPolicies", {}).values()}
    wanted = [
        _copies_from_zero(policies[action][_STEPS], _excess(service, alarm.body))
        for alarm in all_alarms(service)
        for action in alarm.body["AlarmActions"]
        if _STEPS in policies.get(action, {})
        and alarm.body["ActionsEnabled"]
        and alarm_states.current_state(service, alarm) == alarm_states.ALARM
    ]
    if max(wanted, default=0) > 0 and target.body["MaxCapacity"] > 0:
        count = min(max(*wanted, target.body["MinCapacity"]), target.body["MaxCapacity"])
        base.body["WokenAt"] = clock.now()
        changes.rescale(service, base, count)


def _excess(service: Service, alarm: Document) -> float:
    """By how much the alarm's metric is above its threshold, which picks a policy's step."""
    if not alarm_states.is_evaluated(alarm):
        return 0
    values = [value for _, value in metrics.points(service, alarm, clock.now() - alarm["Period"])]
    if not values:
        return 0
    return float(metrics.statistic(alarm_states.statistic_of(alarm), values) - alarm["Threshold"])


def _copies_from_zero(policy: Document, excess: float) -> int:
    for step in policy.get("StepAdjustments", []):
        lower, upper = (
            step.get("MetricIntervalLowerBound", -math.inf),
            step.get("MetricIntervalUpperBound", math.inf),
        )
        if not lower <= excess < upper:
            continue
        if policy.get("AdjustmentType") == "PercentChangeInCapacity":  # Any share of no copies is none.
            return int(policy.get("MinAdjustmentMagnitude", 0)) if step["ScalingAdjustment"] > 0 else 0
        return int(step["ScalingAdjustment"])
    return 0
