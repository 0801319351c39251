"""A multi-model container's archives, each loaded when a request first names it."""

import asyncio
import hashlib
import uuid
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from kfp_sagemaker.local.errors import ApiError, Failure
from kfp_sagemaker.local.folder import remove_tree
from kfp_sagemaker.local.sagemaker.hosting.containers import (
    HEADER_PREFIX,
    Container,
    Reply,
    pass_through,
    passed_on,
)
from kfp_sagemaker.local.sagemaker.hosting.model_data import unpack_model
from kfp_sagemaker.local.service import Service
from kfp_sagemaker.local.storage import transfer
from kfp_sagemaker.local.storage.records import Document

TARGET_MODEL = f"{HEADER_PREFIX}Target-Model"
_READY_SECONDS = 60
_LOAD_SECONDS = 360
_MAX_TARGET_LENGTH = 1024
_NOT_LOADED, _ALREADY_LOADED, _OUT_OF_MEMORY = 404, 409, 507


class ModelFolder:
    """The archives below a prefix in S3, and which of them the container has loaded."""

    def __init__(self, service: Service, definition: Document, container: Container) -> None:
        self._service = service
        self._container = container
        self._prefix: str = definition.get("ModelDataUrl", "")
        self._caches = definition.get("MultiModelConfig", {}).get("ModelCacheSetting") != "Disabled"
        self._loaded: dict[str, None] = {}  # The targets, from the least recently used on.
        self._loads: dict[str, asyncio.Task[Reply]] = {}
        self._requests = Counter[str]()
        self._changing = asyncio.Lock()

    async def invoke(
        self, chain: list[Container], body: bytes, headers: Mapping[str, str], seconds: float
    ) -> Reply:
        """Passes a request through a pipeline, in which the multi-model container has its own route."""
        if self._container not in chain:
            return await pass_through(chain, body, headers, seconds)
        place = chain.index(self._container)
        reply = await pass_through(chain[:place], body, headers, seconds)
        if reply.succeeded:
            reply = await self._invoke_target(reply.body, passed_on(headers, reply), seconds)
        if reply.succeeded and chain[place + 1 :]:
            reply = await pass_through(chain[place + 1 :], reply.body, passed_on(headers, reply), seconds)
        return reply

    async def close(self) -> None:
        loads = list(self._loads.values())
        for load in loads:
            load.cancel()
        await asyncio.gather(*loads, return_exceptions=True)

    async def _invoke_target(self, body: bytes, headers: dict[str, str], seconds: float) -> Reply:
        if not (target := headers.get(TARGET_MODEL)):
            raise missing_target()
        self._require_below_prefix(target)
        self._requests[target] += 1
        try:
            reply = await self._load_and_ask(target, body, headers, seconds)
            if reply.status == _NOT_LOADED and await self._was_dropped(target):
                reply = await self._load_and_ask(target, body, headers, seconds)
        finally:
            self._requests -= Counter([target])
        if not self._caches:
            async with self._changing:
                if target in self._loaded and not self._requests[target]:
                    await self._unload(target)
        return reply

    def _require_below_prefix(self, target: str) -> None:
        """AWS appends the target to the prefix as it is, so one of the two must have the slash between."""
        is_well_formed = target.isascii() and target.isprintable() and len(target) <= _MAX_TARGET_LENGTH
        has_slash = self._prefix.endswith("/") or target.startswith("/")
        if not is_well_formed or not has_slash or ".." in target.split("/"):
            raise ApiError(
                "ValidationError",
                f"TargetModel {target[:200]!a} is not the path of an archive below {self._prefix}. "
                "It is appended to that as it is.",
            )

    async def _load_and_ask(self, target: str, body: bytes, headers: dict[str, str], seconds: float) -> Reply:
        if target not in self._loaded and not (reply := await self._await_load(target)).succeeded:
            return reply
        self._loaded[target] = self._loaded.pop(target, None)
        return await self._container.call("POST", f"/models/{_name(target)}/invoke", seconds, body, headers)

    async def _was_dropped(self, target: str) -> bool:
        """Whether the container has unloaded it by itself. A 404 may also be the model's own answer."""
        reply = await self._container.call("GET", f"/models/{_name(target)}", _READY_SECONDS)
        if reply.status == _NOT_LOADED:
            self._loaded.pop(target, None)
        return reply.status == _NOT_LOADED

    async def _await_load(self, target: str) -> Reply:
        """Requests for one target share one load, which goes on when they give up."""
        if target not in self._loads:
            self._loads[target] = asyncio.create_task(self._load(target))
            self._loads[target].add_done_callback(lambda load: self._forget(target, load))
        load = self._loads[target]
        await asyncio.wait([load], timeout=self._service.settings.time_limit(_READY_SECONDS))
        if not load.done() or load.cancelled():
            raise ApiError("ModelNotReadyException", f"Model {target} is not ready for inference yet.", 429)
        return load.result()

    def _forget(self, target: str, load: asyncio.Task[Reply]) -> None:
        del self._loads[target]
        if not load.cancelled():
            load.exception()  # Else asyncio logs the error of a load that nobody waits for any more.

    async def _load(self, target: str) -> Reply:
        async with self._changing:
            try:
                await asyncio.to_thread(self._fetch, target)
                reply = await self._register(target)
                if reply.succeeded or reply.status == _ALREADY_LOADED:
                    self._loaded[target] = None
                    return Reply(200, b"", {})
                return reply
            finally:
                if target not in self._loaded:
                    await asyncio.to_thread(remove_tree, self._directory(target))

    def _fetch(self, target: str) -> None:
        uri = self._prefix + target
        bucket, key = transfer.split_uri(uri)
        if not self._service.objects.find(bucket, key):
            raise ApiError(
                "ValidationError",
                f"Failed to download model data(bucket: {bucket}, key: {key}). "
                "Please ensure that there is an object located at the URL.",
            )
        remove_tree(self._directory(target))
        try:
            unpack_model(self._service.objects, uri, self._directory(target) / "model")
        except Failure as failure:
            raise ApiError("ValidationError", str(failure).removeprefix("ClientError: ")) from None

    async def _register(self, target: str) -> Reply:
        """While the container is short of memory, unloads the idle model that was used longest ago."""
        url = self._container.seen(self._directory(target) / "model")
        request = {"model_name": _name(target), "url": url}
        while True:
            reply = await self._container.post_json("/models", _LOAD_SECONDS, request, {TARGET_MODEL: target})
            if reply.status != _OUT_OF_MEMORY or not self._loaded:
                return reply
            while self._loaded and all(self._requests[each] for each in self._loaded):
                await asyncio.sleep(0.02)
            if idle := next((each for each in self._loaded if not self._requests[each]), None):
                await self._unload(idle)

    async def _unload(self, target: str) -> None:
        del self._loaded[target]
        await self._container.call("DELETE", f"/models/{_name(target)}", _READY_SECONDS)
        await asyncio.to_thread(remove_tree, self._directory(target))

    def _directory(self, target: str) -> Path:
        return self._container.host.root / "models" / _name(target)


def missing_target() -> ApiError:
    return ApiError(
        "ValidationError",
        f"Request {uuid.uuid4()} is missing a target model header, "
        "which is required to invoke a multi-model endpoint.",
    )


def _name(target: str) -> str:
    """The name that the container knows a model by. So no text of a user's gets into a path or a URL."""
    return hashlib.sha256(target.encode()).hexdigest()[:32]
