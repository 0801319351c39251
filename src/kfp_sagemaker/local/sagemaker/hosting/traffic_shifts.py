"""Moves the traffic of an endpoint or a component to a new fleet in steps, and lets each step bake.

AWS bakes for minutes. Here a step is measured in requests, so that a rehearsal is quick and its result does
not depend on the machine's speed. docs/reference/local-differences.md has the rules.
"""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass

from kfp_sagemaker.core import clock
from kfp_sagemaker.local.errors import Failure
from kfp_sagemaker.local.sagemaker.hosting.fleets import LiveEndpoint, TrafficSplit, endpoint_log
from kfp_sagemaker.local.sagemaker.hosting.rollback_alarms import AlarmWatch
from kfp_sagemaker.local.service import Service
from kfp_sagemaker.local.storage.logs import LogStream
from kfp_sagemaker.local.storage.records import Document, Record

_ENOUGH_REQUESTS = 20
_SHORT_STEP_SECONDS = 0.5
_UNSEEN_SECONDS = 60
_LONGEST_STEP_IN_PAUSES = 4
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class TrafficStep:
    """The new fleet's share of the requests, and the seconds for which AWS would keep it at that."""

    share: float
    wait: int


def deployment_config(update: Document, endpoint: Document) -> Document:
    """The DeploymentConfig that an UpdateEndpoint request gives or retains. Empty if there is none."""
    retained = endpoint.get("LastDeploymentConfig", {}) if update.get("RetainDeploymentConfig") else {}
    return dict(update.get("DeploymentConfig", retained))


def traffic_steps(policy: Document, instances: int) -> list[TrafficStep]:
    """The steps of a DeploymentConfig, for a new fleet of so many instances."""
    blue_green = policy.get("BlueGreenUpdatePolicy", {})
    routing = policy.get("RollingUpdatePolicy") or blue_green.get("TrafficRoutingConfiguration", {})
    kind, wait = routing.get("Type", "ROLLING"), routing.get("WaitIntervalInSeconds", 0)
    field = {"CANARY": "CanarySize", "LINEAR": "LinearStepSize", "ROLLING": "MaximumBatchSize"}.get(kind)
    shares = []
    if size := routing.get(field):
        whole = 100 if size["Type"] == "CAPACITY_PERCENT" else instances
        shares = [part / whole for part in range(size["Value"], whole, size["Value"])]
    partial_steps = [TrafficStep(share, wait) for share in (shares[:1] if kind == "CANARY" else shares)]
    return [*partial_steps, TrafficStep(1, wait + blue_green.get("TerminationWaitInSeconds", 0))]


def pending_summary(deployment: Document, status: str, share: float, began: float) -> Document:
    """The PendingDeploymentSummary of a new fleet that has this share of the traffic."""
    message = f"The new fleet has {share:.0%} of the traffic."
    stage = {"VariantStatus": [{"Status": status, "StatusMessage": message, "StartTime": clock.now()}]}
    variants = [state | stage for state in deployment["variants"]]
    for variant in variants:
        if "DesiredInstanceCount" in variant:
            variant["CurrentInstanceCount"] = math.ceil(round(share * variant["DesiredInstanceCount"], 6))
    name = deployment["config"]["EndpointConfigName"]
    return {"EndpointConfigName": name, "ProductionVariants": variants, "StartTime": began}


async def shift_traffic(service: Service, endpoint: Record, running: LiveEndpoint, new: Document) -> None:
    """Returns when the deployment `new` has all the traffic. Raises Failure if it must be rolled back."""
    policy = endpoint.body.get("LastDeploymentConfig", {})
    began = endpoint.body["PendingDeploymentSummary"].get("StartTime", clock.now())

    def begin(step: TrafficStep, split: TrafficSplit) -> None:
        running.split = split
        summary = pending_summary(new, "Baking" if step.wait else "ActivatingTraffic", step.share, began)
        service.records.save(endpoint, PendingDeploymentSummary=summary)

    instances = sum(state.get("DesiredInstanceCount", 1) for state in new["variants"])
    log = endpoint_log(service, endpoint, "local-service/updates")
    await take_steps(service, endpoint.name, policy, instances, log, begin)


async def take_steps(
    service: Service,
    name: str,
    policy: Document,
    size: int,
    log: LogStream,
    begin: Callable[[TrafficStep, TrafficSplit], None],
) -> None:
    """Takes the steps of a DeploymentConfig. Raises Failure if the update must be rolled back.

    Args:
        name: The endpoint's or the inference component's.
        size: The instances or the copies of the new fleet.
        begin: Puts a step's split of the traffic in force.
    """
    watch = AlarmWatch(service, policy)
    for alarm in watch.without_data():
        log.note(f"warning: no request can set off the alarm {alarm}: its metric has no data here.")
    expects_requests = bool(watch.alarms())
    for number, step in enumerate(traffic_steps(policy, size)):
        watch.begin_step(step.wait)
        split = TrafficSplit(step.share)
        begin(step, split)
        if expects_requests:
            await _bake(split, step, watch, service.settings.bake_seconds, awaits_a_look=number == 0)
            expects_requests = split.dealt > 0 or not step.wait
        else:
            await asyncio.sleep(min(step.wait, _SHORT_STEP_SECONDS))
        await _await_answers(split, watch)
        watch.check(has_all_data=True)
        if service.faults.take(name, "rollback"):
            raise Failure("The update was rolled back by a `rollback` fault, as if an alarm had gone off.")


async def _bake(
    split: TrafficSplit, step: TrafficStep, watch: AlarmWatch, pause: float, *, awaits_a_look: bool
) -> None:
    """Returns once the new fleet has been tried enough, or no request has come for `pause` seconds.

    With `awaits_a_look`, the pause counts only once a client has described or invoked the endpoint. So a
    client that polls for Baking before it sends requests is in time, however slowly it polls.
    """
    began = clock.now()
    while (now := clock.now()) < began + step.wait:
        has_enough = split.answered >= _ENOUGH_REQUESTS or (
            split.answered > 0 and now > split.first_answer + _LONGEST_STEP_IN_PAUSES * pause
        )
        watch.check(has_all_data=has_enough)
        if has_enough and not watch.is_counting_errors():
            return
        unseen_until = began + (_UNSEEN_SECONDS if awaits_a_look else 0)
        quiet_since = split.last_answer or min(split.first_look or math.inf, unseen_until)
        if not split.under_way and now > quiet_since + pause:
            return
        await asyncio.sleep(_POLL_SECONDS)


async def _await_answers(split: TrafficSplit, watch: AlarmWatch) -> None:
    """Waits for the requests that are under way now, since a slow failure must count too."""
    unanswered = set(split.under_way) if watch.alarms() else set()
    while unanswered & split.under_way:
        watch.check(has_all_data=False)
        await asyncio.sleep(_POLL_SECONDS)
