"""Carries out a change to an inference component, after its call has been answered."""

import asyncio
import math

from kfp_sagemaker.aws.resources.components import base_of, copy_counts, log_group
from kfp_sagemaker.aws.resources.kinds import INFERENCE_COMPONENT
from kfp_sagemaker.core import clock
from kfp_sagemaker.local.sagemaker.hosting.components import adapters, placement
from kfp_sagemaker.local.sagemaker.hosting.components.copies import LiveBase, live_base
from kfp_sagemaker.local.sagemaker.hosting.components.records import (
    CREATE,
    DELETE,
    RESCALE,
    adopt,
    artifact_url,
    base_record,
    components_on,
    endpoint_of,
)
from kfp_sagemaker.local.sagemaker.hosting.fleets import TrafficSplit
from kfp_sagemaker.local.sagemaker.hosting.traffic_shifts import TrafficStep, take_steps
from kfp_sagemaker.local.service import Service
from kfp_sagemaker.local.storage.records import Document, Record

_STATUSES = {CREATE: "Creating", DELETE: "Deleting"}
# No change is over at once, so that a client that does not wait for one is refused here too.
_SHORTEST_SECONDS = 0.1
_ENDPOINT_GONE = "The endpoint was deleted before the change was complete."


def begin(service: Service, component: Record, change: str, **fields: object) -> None:
    """Saves the component as busy, with further fields of its record, and starts the change."""
    component.body.pop("FailureReason", None)
    status = _STATUSES.get(change, "Updating")
    service.records.save(component, status, Change=change, ChangeBegan=clock.now(), **fields)
    _spawn(service, component)


def rescale(service: Service, base: Record, copies: int) -> None:
    begin(service, base, RESCALE, RuntimeConfig=base.body["RuntimeConfig"] | {"DesiredCopyCount": copies})


def resume(service: Service) -> None:
    """Takes up the changes that the last service's end caught under way."""
    for component in service.records.select(INFERENCE_COMPONENT.api, "status NOT IN ('InService', 'Failed')"):
        _spawn(service, component)


async def leave_behind(service: Service, endpoint: Record) -> None:
    """Stops the processes of an endpoint that is being deleted. As on AWS, its components stay."""
    # They are taken out at once, since a name may be in use again before its old processes have stopped.
    running = service.running(LiveBase)
    bases = [running.pop(each.arn) for each in components_on(service, endpoint) if each.arn in running]
    changes = [change for base in bases for change in base.changes]
    for change in changes:
        change.cancel()
    await asyncio.gather(*changes, return_exceptions=True)
    for component in components_on(service, endpoint):
        if component.status in INFERENCE_COMPONENT.busy:
            _conclude(service, component, _ENDPOINT_GONE)
    await asyncio.gather(*(base.retire([*base.copies, *base.incoming, *base.leaving]) for base in bases))


def _spawn(service: Service, component: Record) -> None:
    endpoint = endpoint_of(service, component)
    if endpoint is None or endpoint.status == "Deleting":
        _conclude(service, component, _ENDPOINT_GONE)
        return
    base = live_base(service, endpoint, base_record(service, component))
    task = service.spawn(_carry_out(base, component))
    base.changes.add(task)
    task.add_done_callback(base.changes.discard)


async def _carry_out(base: LiveBase, component: Record) -> None:
    shortest, reason = clock.now() + _SHORTEST_SECONDS, ""
    async with base.turn:
        try:
            if base_of(component.body):
                await _change_adapter(base, component)
            elif component.body["Change"] == DELETE:
                await _scale(base, 0)
            elif deployment := component.body.get("IncomingDeployment"):
                await _replace(base, deployment)
            else:
                await _scale(base, copy_counts(component.body)[1])
        except Exception as error:
            reason = base.service.failure_reason(error)
        if not base_of(component.body):
            await _settle(base)
        await asyncio.sleep(shortest - clock.now())
        _conclude(base.service, component, reason)


def _conclude(service: Service, component: Record, reason: str) -> None:
    """Only a creation ends as Failed. After any other change that fails, the component is as it was."""
    change = component.body["Change"]
    if change == DELETE:
        service.running(LiveBase).pop(component.arn, None)
        service.records.delete(component)
        return
    has_failed = bool(reason) and change == CREATE
    if reason:
        component.body["FailureReason"] = reason
        if not has_failed and (counts := component.body.get("RuntimeConfig")):
            counts["DesiredCopyCount"] = counts["CurrentCopyCount"]
    service.records.save(component, "Failed" if has_failed else "InService", IncomingDeployment=None)


async def _scale(base: LiveBase, count: int) -> None:
    record, deployment = base.record, base.record.body["Deployment"]
    if count > copy_counts(record.body)[0]:
        await placement.hold(base.service, base.endpoint, record, [placement.group_of(deployment, count)])
        await _start_incoming(base, deployment, count, beside=len(base.copies))
        base.copies, base.incoming = [*base.copies, *base.incoming], []
    kept = base.processes_for(deployment, count)
    base.copies, spare = base.copies[:kept], base.copies[kept:]
    record.body["RuntimeConfig"]["CurrentCopyCount"] = count
    await base.retire(spare)


async def _replace(base: LiveBase, deployment: Document) -> None:
    """Starts the new copies beside the old, moves the traffic over, and only then retires the old."""
    service, record = base.service, base.record
    (current, count), policy = copy_counts(record.body), record.body.get("LastDeploymentConfig", {})
    batch = _batch(policy, max(count, current))
    # The most is held either as the first batch starts, or as the last one does.
    for old, new in ((current, min(batch, count)), (min(batch, current), count)):
        groups = [placement.group_of(record.body["Deployment"], old), placement.group_of(deployment, new)]
        await placement.hold(service, base.endpoint, record, groups)
    await _start_incoming(base, deployment, count, is_trial=True)

    def begin_step(_: TrafficStep, split: TrafficSplit) -> None:
        base.split = split

    log = service.log(log_group(record.name), "local-service/updates")
    await take_steps(service, record.name, policy, count, log, begin_step)
    old_copies, base.copies, base.incoming = base.copies, base.incoming, []
    adopt(record, deployment)
    record.body["RuntimeConfig"]["CurrentCopyCount"] = count
    for copy in base.copies:
        copy.is_on_trial = False
        copy.fail_refused_adapters()
    await base.retire(old_copies)


def _batch(policy: Document, copies: int) -> int:
    """How many copies an update starts at a time."""
    size = policy.get("RollingUpdatePolicy", {}).get("MaximumBatchSize")
    if not size:
        return copies
    return int(size["Value"] if size["Type"] == "COPY_COUNT" else math.ceil(size["Value"] * copies / 100))


async def _start_incoming(
    base: LiveBase, deployment: Document, count: int, *, beside: int = 0, is_trial: bool = False
) -> None:
    """Starts the processes that `count` copies need, beyond the `beside` that run already."""
    while beside + len(base.incoming) < base.processes_for(deployment, count):
        copy = base.new_copy(deployment)
        copy.is_on_trial = is_trial
        base.incoming.append(copy)
        model = await copy.start_patiently(base.record.body["ChangeBegan"])
        deployment["has_fixed_port"] = model.has_fixed_port


async def _settle(base: LiveBase) -> None:
    """Stops what a failed change has started, and gives back the room that is no longer needed."""
    failed, base.incoming, base.split = base.incoming, [], TrafficSplit()
    await base.retire(failed)
    body = base.record.body
    body["Held"] = [placement.group_of(body["Deployment"], copy_counts(body)[0])]


async def _change_adapter(base: LiveBase, adapter: Record) -> None:
    if adapter.body["Change"] == DELETE:
        for loaded in [copy.adapters for copy in base.copies if copy.adapters and copy.is_running]:
            await loaded.switch(adapter.name, None)
            await loaded.tidy()
        return
    deployment = adapter.body.get("IncomingDeployment") or adapter.body["Deployment"]
    if not base.copies:
        await adapters.check_files(base.service, artifact_url(deployment))
    loaded_by = await _running_adapters(base)
    await adapters.load_everywhere(loaded_by, adapter.name, artifact_url(deployment))
    # A process that has crashed and started again meanwhile has missed the change.
    restarted = [each for each in await _running_adapters(base) if each not in loaded_by]
    await adapters.load_everywhere(restarted, adapter.name, artifact_url(deployment))
    adopt(adapter, deployment)


async def _running_adapters(base: LiveBase) -> list[adapters.LoadedAdapters]:
    for copy in base.copies:
        await copy.model()
    return [copy.adapters for copy in base.copies if copy.adapters]
