"""The processes behind a base component."""

import asyncio
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from kfp_sagemaker.aws.language_images import LanguageServer
from kfp_sagemaker.aws.resources.components import copy_counts, log_group
from kfp_sagemaker.aws.resources.crashes import CONTAINER_EXITED
from kfp_sagemaker.core import clock
from kfp_sagemaker.local.errors import ApiError, Failure
from kfp_sagemaker.local.sagemaker.hosting import gpus, instances
from kfp_sagemaker.local.sagemaker.hosting.components import placement
from kfp_sagemaker.local.sagemaker.hosting.components.adapters import LoadedAdapters, load_everywhere
from kfp_sagemaker.local.sagemaker.hosting.components.records import (
    adapter_records,
    artifact_url,
    specification_on,
)
from kfp_sagemaker.local.sagemaker.hosting.fleets import TrafficSplit
from kfp_sagemaker.local.sagemaker.hosting.models import containers_of
from kfp_sagemaker.local.sagemaker.hosting.replicas import Replica, startup_seconds
from kfp_sagemaker.local.sagemaker.hosting.servers import Crash, HostedModel
from kfp_sagemaker.local.service import Service
from kfp_sagemaker.local.storage.records import Document, Record

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 30


class Copy(Replica):
    """One process of a base. Whenever it starts, it loads the base's adapters.

    Attributes:
        is_on_trial: It belongs to an update that may yet be rolled back, so it fails no adapter yet.
    """

    def __init__(self, service: Service, endpoint: Record, base: Record, deployment: Document) -> None:
        self._variant: str = base.body["VariantName"]
        log = service.log(log_group(base.name), f"{self._variant}/i-{secrets.token_hex(8)}")
        super().__init__(service, base.name, log)
        self._endpoint, self._base, self._deployment = endpoint, base, deployment
        self._refusals: dict[Record, str] = {}
        self.adapters: LoadedAdapters | None = None
        self.is_on_trial = False

    async def start_patiently(self, began: float) -> HostedModel:
        """Starts a server that exits again and again, as AWS does, until the health time-out from `began`."""
        time_outs = self._specification()[1].get("StartupParameters", {})
        deadline = began + self._service.settings.time_limit(startup_seconds(time_outs))
        pause = _FIRST_PAUSE_SECONDS
        while True:
            try:
                return await self.model()
            except Crash:
                if (left := deadline - clock.now()) <= 0:
                    raise
            self.log.note(f"{CONTAINER_EXITED} As on AWS it is started again, for {left:.0f} s more.")
            await asyncio.sleep(min(pause, left))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def fail_refused_adapters(self) -> None:
        for adapter, reason in self._refusals.items():
            if adapter.status == "InService":
                self._service.records.save(adapter, "Failed", FailureReason=reason)
        self._refusals = {}

    def _specification(self) -> tuple[str, Document]:
        """The instance type that the process stands for, and what the deployment says for that type."""
        placed = placement.copies_by_type(self._service, self._endpoint, self._base)
        state = instances.variant_states(self._endpoint)[self._variant]
        instance_type = next(iter(placed), instances.leading_type(state))
        return instance_type, specification_on(self._deployment, instance_type)

    async def _start(self) -> HostedModel:
        instance_type, specification = self._specification()
        state = instances.variant_states(self._endpoint)[self._variant]
        needs = specification["ComputeResourceRequirements"]
        gpus.require_driver(state, instance_type, specification["model"])
        gpus.require_gpus(specification["model"], needs.get("NumberOfAcceleratorDevicesRequired", 0))
        time_outs = specification.get("StartupParameters", {})
        model = await self._host(specification["model"], self._deployment["image_maps"], time_outs)
        self.adapters, self._refusals = LoadedAdapters(self._service, model.containers[0]), {}
        for adapter in adapter_records(self._service, self._base):
            if adapter.status in ("InService", "Updating"):
                try:
                    url = artifact_url(adapter.body["Deployment"])
                    await load_everywhere([self.adapters], adapter.name, url)
                except (Failure, ApiError) as error:
                    self._refusals[adapter] = self._service.failure_reason(error)
        if not self.is_on_trial:
            self.fail_refused_adapters()
        return model


class LiveBase:
    """A base's processes. During an update, `split` sends some of the traffic to the `incoming` ones.

    Attributes:
        leaving: Processes that get no more requests, and are being stopped.
        turn: Held by the one change at a time that may touch the processes: the base's or an adapter's.
        changes: The changes that are under way or wait for their turn.
    """

    def __init__(self, service: Service, endpoint: Record, base: Record) -> None:
        self.service, self.endpoint, self.record = service, endpoint, base
        deployment = base.body["Deployment"]
        wanted = self.processes_for(deployment, copy_counts(base.body)[0])
        # What ran before the service last ended starts again when it is needed.
        self.copies = [self.new_copy(deployment) for _ in range(wanted)]
        self.incoming: list[Copy] = []
        self.leaving: list[Copy] = []
        self.split = TrafficSplit()
        self.turn = asyncio.Lock()
        self.changes: set[asyncio.Task[None]] = set()

    @property
    def requests(self) -> int:
        return sum(each.requests for each in (*self.copies, *self.incoming))

    def new_copy(self, deployment: Document) -> Copy:
        return Copy(self.service, self.endpoint, self.record, deployment)

    def processes_for(self, deployment: Document, copies: int) -> int:
        """How many processes stand for so many copies. A language model's take too much memory for two."""
        models = [each["model"] for each in deployment["by_type"].values()]
        is_large = any(LanguageServer.of(each) for model in models for each in containers_of(model))
        runs_alone = is_large or deployment.get("has_fixed_port")
        return min(copies, 1 if runs_alone else self.service.settings.copies)

    @contextmanager
    def copy(self) -> Iterator[Copy]:
        """The process for one request: the least busy one, and of several such each in turn."""
        with self.split.request() as is_new:
            candidates = self.incoming if is_new and self.incoming else self.copies
            first = self.split.dealt % len(candidates)
            chosen = min([*candidates[first:], *candidates[:first]], key=lambda each: each.requests)
            with chosen.in_use():
                yield chosen

    async def retire(self, copies: list[Copy]) -> None:
        self.leaving += copies
        await asyncio.gather(*(each.retire() for each in copies))
        self.leaving = [each for each in self.leaving if each not in copies]

    async def close(self) -> None:
        for each in (*self.copies, *self.incoming, *self.leaving):
            await each.close()


def live_base(service: Service, endpoint: Record, base: Record) -> LiveBase:
    running = service.running(LiveBase)
    if base.arn not in running:
        running[base.arn] = LiveBase(service, endpoint, base)
    return running[base.arn]
