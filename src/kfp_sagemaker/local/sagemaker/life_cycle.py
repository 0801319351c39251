"""The life of a job of any kind: accepted, queued, run, stopped, concluded."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar

from kfp_sagemaker.aws.instance_choices import is_accelerated, job_types
from kfp_sagemaker.aws.resources.kinds import JOB_KINDS, PROCESSING, TRAINING, TUNING, ResourceKind
from kfp_sagemaker.core import clock
from kfp_sagemaker.local.errors import ApiError, Failure, invalid
from kfp_sagemaker.local.folder import remove_tree
from kfp_sagemaker.local.runtime.program import Host
from kfp_sagemaker.local.sagemaker import instance_choice
from kfp_sagemaker.local.sagemaker.output_buckets import ensure_bucket
from kfp_sagemaker.local.sagemaker.resources import named_by, words
from kfp_sagemaker.local.service import ApiCall, ApiHandler, Service
from kfp_sagemaker.local.storage import transfer
from kfp_sagemaker.local.storage.logs import LogStream
from kfp_sagemaker.local.storage.records import Document, Record

T = TypeVar("T")

INTERRUPTED = "InternalServerError: The job was interrupted, because the local service ended while it ran."
INTERNAL_ERROR = "InternalServerError: We encountered an internal error. Please try again."
_NO_CAPACITY = (
    "CapacityError: Unable to provision requested ML compute capacity. "
    "Please retry using a different ML instance type."
)
_PLAN_LOOK_SECONDS = 0.5


class Stopped(Exception):
    """The job was told to stop while it waited."""


class Job:
    """A job that has not ended."""

    def __init__(self, service: Service, kind: ResourceKind, record: Record, instances: int) -> None:
        self.service = service
        self.kind = kind
        self.record = record
        self.instances = instances
        self.directory = service.folder.work / f"{record.name}-{secrets.token_hex(3)}"
        self.stop_requested = asyncio.Event()
        self._stop_reason = "Stopped"
        late = service.faults.take(record.name, "late_logs") if instances else None
        self._log_delay = late.seconds if late else 0
        # For the start of its log. A tuning job has no log, so its first trial takes them over.
        parents = (job for job in _running(service, TUNING) if job.record.name == record.parent)
        self.notes: list[str] = next((parent.notes for parent in parents), [])
        # Set just after its creation, if the request breaks a rule for which AWS fails a job.
        self.certain_failure = ""

    def start(self, work: Callable[["Job"], Awaitable[None]]) -> asyncio.Task[None]:
        self.service.records.save(self.record, "InProgress")
        self.service.running(Job)[self.record.arn] = self
        return self.service.spawn(self._live(work))

    async def _live(self, work: Callable[["Job"], Awaitable[None]]) -> None:
        """If the service ends first, `server` concludes the job, as it does after a crash."""
        status, reason = "Completed", ""
        try:
            if self.certain_failure:
                raise Failure(self.certain_failure)
            await work(self)
        except Stopped:
            pass
        except Exception as error:
            status, reason = "Failed", self.service.failure_reason(error)
        if self.stop_requested.is_set() and not reason:
            status = "Stopped"
        del self.service.running(Job)[self.record.arn]
        detail = self._stop_reason if status == "Stopped" else status
        conclude(self.service, self.kind, self.record, status, reason, detail)
        # A failed job's files stay, for whoever wants to see what the program saw.
        if status != "Failed" and self.directory.exists():
            self.service.spawn(asyncio.to_thread(remove_tree, self.directory))

    def stop(self, reason: str = "Stopped") -> None:
        if self.record.status == "InProgress":
            self._stop_reason = reason
            self.stop_requested.set()
            self.service.records.save(self.record, "Stopping")
            self.enter("Stopping", "Stopping the training job")

    def enter(self, secondary_status: str, message: str) -> None:
        """Report progress, for the one kind of job that has a secondary status."""
        if self.kind is TRAINING and (secondary_status == "Stopping" or not self.stop_requested.is_set()):
            transition(self.record, secondary_status, message)
            self.service.records.save(self.record)

    async def unless_stopped(self, work: Awaitable[T]) -> T:
        task, stop = asyncio.ensure_future(work), asyncio.create_task(self.stop_requested.wait())
        tasks: list[asyncio.Future[Any]] = [task, stop]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for unfinished in tasks:
                unfinished.cancel()
            await asyncio.wait(tasks)
        if task.cancelled():
            raise Stopped
        return task.result()

    @asynccontextmanager
    async def provisioned(self, max_seconds: float | None = None, hosts: int = 0) -> AsyncIterator[None]:
        """Wait for room on the machine, and hold it. The job and its time limit start after the wait.

        Args:
            hosts: How many programs it runs, if not one for each instance.
        """
        await self._get_instances()
        hosts = hosts or self.instances
        ticket, timer = self.service.capacity.request(hosts), None
        try:
            if not ticket.is_set():
                self.enter("Pending", "Waiting for other jobs on this machine to finish")
                await self.unless_stopped(ticket.wait())
            if max_seconds:
                timer = asyncio.get_running_loop().call_later(max_seconds, self.stop, "MaxRuntimeExceeded")
            self.record.body[f"{self.kind.api.removesuffix('Job')}StartTime"] = clock.now()
            # A training job takes this fault anew at each of its attempts.
            if self.kind is not TRAINING and self.service.faults.take(self.record.name, "internal_error"):
                raise Failure(INTERNAL_ERROR)
            yield
        finally:
            self.service.capacity.release(hosts, ticket)
            if timer:
                timer.cancel()

    async def _get_instances(self) -> None:
        while not (outcome := instance_choice.choose(self.service, self.record)):
            if self.record.body.get("SecondaryStatus") != "Pending":
                self.enter("Pending", "Waiting for the training plan's instances")
            await self.unless_stopped(asyncio.sleep(_PLAN_LOOK_SECONDS))
        if isinstance(outcome, instance_choice.Choice):
            self.instances = outcome.count
            self.service.records.save(self.record)
            return
        if outcome.seconds:
            await self._wait_in_vain(outcome.seconds)
        raise Failure(_NO_CAPACITY)

    async def _wait_in_vain(self, seconds: float) -> None:
        """A spot job, and one on accelerators, ends Stopped when it has waited too long. Others fail."""
        body = self.record.body
        is_spot = body.get("EnableManagedSpotTraining")
        if is_spot:
            self.enter(
                "Starting", "Insufficient capacity error from EC2 while launching instances, retrying!"
            )
            seconds = min(seconds, body["StoppingCondition"].get("MaxWaitTimeInSeconds", seconds))
        else:
            self.enter("Pending", "Training job waiting for capacity")
        await self.unless_stopped(asyncio.sleep(seconds))
        if self.kind is TRAINING and (is_spot or any(map(is_accelerated, job_types(body)))):
            self.stop("MaxWaitTimeExceeded" if is_spot else "Stopped")
            raise Stopped

    def log(self, stream: str, suffix: str = "") -> LogStream:
        name = f"{self.record.name}/{stream}-{int(clock.now())}{suffix}"
        log = self.service.log(self.kind.log_group, name, self._log_delay)
        while self.notes:
            log.note(self.notes.pop(0))
        return log

    def new_hosts(self) -> list[Host]:
        remove_tree(self.directory)
        names = tuple(f"algo-{number}" for number in range(1, self.instances + 1))
        return [Host(name, self.directory / name, self.log(name), names) for name in names]

    def ensure_bucket(self, uri: str, log: LogStream) -> None:
        ensure_bucket(self.service, uri, log)


def _running(service: Service, kind: ResourceKind) -> list[Job]:
    """The unfinished jobs of one kind in this account and region."""
    return [job for job in service.running(Job).values() if job.kind is kind and job.service is service]


def require_data(service: Service, uri: str) -> None:
    if not transfer.has_objects(service.objects, uri):
        raise invalid(
            f'No S3 objects found under S3 URL "{uri}" given in input data source. '
            "Upload the data to the local service's S3 first."
        )


def check_instances(
    service: Service, kind: ResourceKind, name: str, resources: Document, at_once: int = 1
) -> None:
    """Refuse more instances than the quota has left for `at_once` such jobs, on any of their choices."""
    instance_choice.require_plans(service, resources)
    in_use = sum(job.instances for job in _running(service, kind))
    for choice in instance_choice.choices(service, resources):
        usage = f"{', '.join(choice.types)} for {words(kind)} usage"
        check_quota(service, name, usage, in_use, at_once * choice.count)


def check_quota(service: Service, name: str, usage: str, in_use: int, requested: int) -> None:
    """Refuse instances beyond a `quota` fault for this name. `usage` is what AWS calls the quota."""
    fault = service.faults.take(name, "quota")
    if fault and in_use + requested > fault.limit:
        raise ApiError(
            "ResourceLimitExceeded",
            f"The account-level service limit '{usage}' is {fault.limit} "
            f"Instances, with current utilization of {in_use} Instances and a request delta of {requested} "
            "Instances. Please use AWS Service Quotas to request an increase for this quota.",
        )


def transition(record: Record, secondary_status: str, message: str) -> None:
    now, history = clock.now(), record.body.setdefault("SecondaryStatusTransitions", [])
    if history:
        history[-1]["EndTime"] = now
    history.append({"Status": secondary_status, "StartTime": now, "StatusMessage": message})
    record.body["SecondaryStatus"] = secondary_status


def conclude(
    service: Service, kind: ResourceKind, record: Record, status: str, reason: str, detail: str
) -> None:
    now = clock.now()
    record.body[kind.end_field] = now
    if reason:
        record.body["FailureReason"] = reason
    if kind is TRAINING:
        transition(record, detail, f"Training job {status.lower()}")
        record.body["SecondaryStatusTransitions"][-1]["EndTime"] = now
        if started := record.body.get("TrainingStartTime"):
            seconds = max(1, round(now - started))
            record.body.update(TrainingTimeInSeconds=seconds, BillableTimeInSeconds=seconds)
    service.records.save(record, status)


def _stop(kind: ResourceKind, call: ApiCall) -> None:
    record = named_by(call, kind)
    if record.arn not in call.service.running(Job):
        raise invalid(f"The request was rejected because the {words(kind)} is in status {record.status}.")
    call.service.running(Job)[record.arn].stop()


def delete(kind: ResourceKind, call: ApiCall) -> None:
    record = named_by(call, kind)
    if record.arn in call.service.running(Job):
        raise ApiError("ResourceInUse", f"The {words(kind)} is in status {record.status}. Stop it first.")
    call.service.records.delete(record)


OPERATIONS: dict[str, ApiHandler] = {
    **{kind.stop: partial(_stop, kind) for kind in JOB_KINDS},
    **{f"Delete{kind.api}": partial(delete, kind) for kind in (TRAINING, PROCESSING)},
}
