"""A model's process as an endpoint keeps it: started on demand, started again after a crash, and retired."""

import asyncio
import math
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager

from kfp_sagemaker.local.errors import Failure
from kfp_sagemaker.local.sagemaker.hosting.servers import STARTUP_SECONDS, HostedModel, Hosting, hosted
from kfp_sagemaker.local.service import Service
from kfp_sagemaker.local.storage.logs import LogStream
from kfp_sagemaker.local.storage.records import Document


class Replica(ABC):
    """What serves a variant, or a copy of an inference component."""

    def __init__(self, service: Service, owner: str, log: LogStream) -> None:
        self.log = log
        self.requests = 0
        self._service = service
        self._owner = owner
        self._model: HostedModel | None = None
        self._resources = AsyncExitStack()
        self._starting = asyncio.Lock()
        self._retired = False

    @property
    def is_running(self) -> bool:
        return self._model is not None and self._model.is_alive

    async def model(self) -> HostedModel:
        """The running model. It starts again after a crash, its own or the service's."""
        async with self._starting:
            if self._retired:
                raise Failure(f"{self._owner} was deleted.")
            if self._model is None or not self._model.is_alive:
                await self.close()
                self._model = await self._start()
            return self._model

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Counts a request, and keeps the replica from retiring under it."""
        self.requests += 1
        try:
            yield
        finally:
            self.requests -= 1

    async def retire(self) -> None:
        """Let the requests under way finish, then stop."""
        try:
            while self.requests:
                await asyncio.sleep(0.02)
            self._retired = True
            if self._model:
                await self._model.stop()
        finally:
            await self.close()

    async def close(self) -> None:
        """Stop at once."""
        await self._resources.aclose()

    @abstractmethod
    async def _start(self) -> HostedModel:
        """Starts the model, through `_host`."""

    async def _host(self, model: Document, image_maps: list[str], time_outs: Document) -> HostedModel:
        """`time_outs` is a variant, or a component's StartupParameters, which spell them alike."""
        hosting = Hosting(
            model=model,
            image_maps=image_maps,
            directory=self._service.folder.work / f"{self._owner}-{secrets.token_hex(3)}",
            log=self.log,
            environment={},
            startup_seconds=startup_seconds(time_outs),
            download_seconds=time_outs.get("ModelDataDownloadTimeoutInSeconds", math.inf),
        )
        return await self._resources.enter_async_context(hosted(self._service, hosting))


def startup_seconds(time_outs: Document) -> int:
    return int(time_outs.get("ContainerStartupHealthCheckTimeoutInSeconds", STARTUP_SECONDS))
