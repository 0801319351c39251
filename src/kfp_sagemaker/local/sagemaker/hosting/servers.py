"""A model's containers as running servers, for an endpoint, an inference component or a transform job."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kfp_sagemaker.aws.resources.kinds import MODEL
from kfp_sagemaker.local.errors import Failure
from kfp_sagemaker.local.folder import remove_tree
from kfp_sagemaker.local.frameworks.serving import serves_handlers, serving_command
from kfp_sagemaker.local.runtime.program import Host, Program, free_port
from kfp_sagemaker.local.sagemaker.cluster import cause_of_exit
from kfp_sagemaker.local.sagemaker.hosting.containers import Container, Reply, pass_through
from kfp_sagemaker.local.sagemaker.hosting.model_data import download_model
from kfp_sagemaker.local.sagemaker.hosting.models import containers_of, is_multi_model
from kfp_sagemaker.local.sagemaker.hosting.multi_model import ModelFolder
from kfp_sagemaker.local.service import Service
from kfp_sagemaker.local.storage.logs import LogStream
from kfp_sagemaker.local.storage.records import Document

STARTUP_SECONDS = 240
_SHUTDOWN_SECONDS = 30
_PING_SECONDS = 2
_STANDARD_PORT = 8080
_UNHEALTHY = "The primary container did not pass the ping health check."


class Crash(Failure):
    """A container has exited before it was healthy."""


@dataclass(frozen=True)
class Hosting:
    """What a model is served with."""

    model: Document
    image_maps: list[str]
    directory: Path
    log: LogStream
    environment: dict[str, str]
    startup_seconds: float = STARTUP_SECONDS
    download_seconds: float = math.inf


class HostedModel:
    """A model's running containers.

    Attributes:
        hostnames: The containers that a request must choose from. Empty if it passes through them all.
        folder: The archives of its multi-model container, if it has one.
    """

    def __init__(self, service: Service, model: Document, containers: list[Container]) -> None:
        self._service = service
        self.containers = containers
        is_direct = model.get("InferenceExecutionConfig", {}).get("Mode") == "Direct"
        self.hostnames = [container.hostname for container in containers] if is_direct else []
        self.folder: ModelFolder | None = None
        for definition, container in zip(containers_of(model), containers, strict=True):
            if is_multi_model(definition):
                self.folder = ModelFolder(service, definition, container)

    @property
    def is_alive(self) -> bool:
        return not any(container.process.ended.done() for container in self.containers)

    @property
    def has_fixed_port(self) -> bool:
        """Whether it ignores SAGEMAKER_BIND_TO_PORT, so that no second one can run beside it."""
        return any(container.port == _STANDARD_PORT for container in self.containers)

    async def cause_of_crash(self, seconds: float = _PING_SECONDS) -> str:
        """Why a container has exited, or "" if none has. A broken connection is seen before the exit."""
        ends = [container.process.ended for container in self.containers]
        await asyncio.wait(ends, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        exited = (each for each in self.containers if each.process.ended.done())
        return next((cause_of_exit(each.host, each.process) for each in exited), "")

    def chain(self, hostname: str) -> list[Container]:
        """The containers that a request passes through, in turn."""
        return [each for each in self.containers if not self.hostnames or each.hostname == hostname]

    async def get(self, path: str) -> Reply:
        return await self.containers[0].call("GET", path, _PING_SECONDS)

    async def invoke(self, body: bytes, headers: dict[str, str], seconds: float, hostname: str = "") -> Reply:
        """Pass a request through the containers in turn, or to the one named."""
        chain = self.chain(hostname)
        if self.folder:
            return await self.folder.invoke(chain, body, headers, seconds)
        return await pass_through(chain, body, headers, seconds)

    async def stop(self) -> None:
        seconds = min(_SHUTDOWN_SECONDS, self._service.settings.stop_seconds)
        await asyncio.gather(*(container.process.stop(seconds) for container in self.containers))


@asynccontextmanager
async def hosted(service: Service, hosting: Hosting) -> AsyncIterator[HostedModel]:
    """Yields once every container answers /ping."""
    async with AsyncExitStack() as stack:
        stack.push_async_callback(asyncio.to_thread, remove_tree, hosting.directory)
        containers = []
        for number, definition in enumerate(containers_of(hosting.model), 1):
            host = Host(f"container-{number}", hosting.directory / f"container-{number}", hosting.log)
            await _download(service, definition, host, hosting.download_seconds)
            program = _program(service, hosting, definition)
            process = await stack.enter_async_context(service.launcher.run(program, host, host.log.write))
            hostname = definition.get("ContainerHostname", host.name)
            container = Container(service.http, hostname, host, process, program.port)
            await _await_health(container, service.settings.time_limit(hosting.startup_seconds))
            if is_multi_model(definition):
                await _require_models_api(container)
            containers.append(container)
        model = HostedModel(service, hosting.model, containers)
        if model.folder:
            stack.push_async_callback(model.folder.close)
        yield model


async def _download(service: Service, definition: Document, host: Host, seconds: float) -> None:
    began = time.monotonic()
    await asyncio.to_thread(download_model, service.objects, definition, host, service.launcher.has_sandbox)
    if time.monotonic() - began > seconds:
        raise Failure(
            f"Failed to download the model data in {seconds:g} s. Raise ModelDataDownloadTimeoutInSeconds."
        )


def _program(service: Service, hosting: Hosting, definition: Document) -> Program:
    environment = {**definition.get("Environment", {}), **hosting.environment}
    if is_multi_model(definition):
        environment["SAGEMAKER_MULTI_MODEL"] = "true"
    model = service.records.get(MODEL.api, hosting.model.get(MODEL.name_field, ""))
    stand_in = partial(serving_command, service.objects)
    return Program(
        image=definition["Image"],
        image_maps=hosting.image_maps,
        role_arn=service.scope.role(hosting.model.get("ExecutionRoleArn", "local")),
        region=service.scope.region,
        environment=environment,
        isolated=hosting.model["EnableNetworkIsolation"],
        skipped_checks=model.skipped_checks if model else (),
        verb="serve",
        stand_in=stand_in if serves_handlers(definition["Image"], environment) else None,
        port=free_port(),
    )


async def _await_health(container: Container, seconds: float) -> None:
    loop, process = asyncio.get_running_loop(), container.process
    started = loop.time()
    while not (reply := await container.call("GET", "/ping", _PING_SECONDS)).succeeded:
        waited = loop.time() - started
        if process.ended.done():
            raise Crash(f"{_UNHEALTHY} It exited: {cause_of_exit(container.host, process)}")
        if waited > seconds:
            answer = f"status {reply.status}" if reply.status else reply.text
            raise Failure(
                f"{_UNHEALTHY} After {seconds:g} s, /ping on SAGEMAKER_BIND_TO_PORT gives: {answer}"
            )
        # A program may ignore the variable, as AWS allows. Then only one such can run at a time.
        if waited > 1 and not reply.status and process.listens_on(_STANDARD_PORT):
            container.port = _STANDARD_PORT
        await asyncio.wait([process.ended], timeout=min(0.01 + waited / 20, 0.5))


async def _require_models_api(container: Container) -> None:
    """AWS lists a multi-model container's models as part of its health check."""
    reply = await container.call("GET", "/models", 5 * _PING_SECONDS)
    if not reply.succeeded:
        answer = f"status {reply.status}" if reply.status else reply.text
        raise Failure(f"{_UNHEALTHY} Its Mode is MultiModel, but GET /models gives: {answer}")
