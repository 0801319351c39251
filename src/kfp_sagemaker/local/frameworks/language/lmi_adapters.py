"""The LMI image's /adapters. Its Java server answers these, and reads the query but never a body."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from aiohttp import web

from kfp_sagemaker.local.frameworks.language.engine import Engine
from kfp_sagemaker.local.frameworks.language.errors import not_here
from kfp_sagemaker.local.frameworks.language.http_replies import ALIAS_HEADER, json_reply
from kfp_sagemaker.local.frameworks.language.weights import on_this_host


class ServerError(Exception):
    """A refusal by the Java server."""

    def __init__(self, status: int, message: str, kind: str = "BadRequestException") -> None:
        super().__init__(message)
        self.reply = java_reply({"code": status, "type": kind, "message": message}, status)


def java_reply(document: object, status: int = 200) -> web.Response:
    return json_reply(f"{json.dumps(document, indent=2)}\n", status)


@dataclass(frozen=True)
class _Registration:
    name: str
    src: str
    preload: bool = True
    pin: bool = False


class AdapterRoutes:
    """An adapter that is registered without `preload` cannot be invoked until an update loads it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._registered: dict[str, _Registration] = {}

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/adapters", self._list),
            web.post("/adapters", self._register),
            web.get("/adapters/{name}", self._describe),
            web.post("/adapters/{name}/update", self._update),
            web.delete("/adapters/{name}", self._unregister),
        ]

    async def register_folders_of(self, model: Path) -> None:
        for folder in sorted(model.glob("adapters/*/")):
            await self._apply(_Registration(folder.name, str(folder)))

    async def _list(self, _: web.Request) -> web.Response:
        self._require_lora()
        return java_reply({"adapters": [asdict(each) for each in self._registered.values()]})

    async def _describe(self, request: web.Request) -> web.Response:
        return java_reply(asdict(self._named(request)))

    async def _register(self, request: web.Request) -> web.Response:
        self._require_lora()
        for name in ("name", "src"):
            if not request.query.get(name):
                raise ServerError(400, f"The parameter {name} is required")
        adapter = _with_switches(_Registration(request.query["name"], request.query["src"]), request)
        if adapter.name in self._registered:
            message = f"The adapter {_alias(request, adapter.name)} already exists."
            raise ServerError(409, message, "IllegalArgumentException")
        await self._apply(adapter)
        return _done(request, adapter, "registered")

    async def _update(self, request: web.Request) -> web.Response:
        old = self._named(request)
        new = _with_switches(old, request)
        if request.query.get("src", old.src) != old.src:
            raise ServerError(424, "Updating adapter path is not supported.")
        if old.pin and not new.pin:
            raise ServerError(424, "Unpinning adapter is not supported.")
        await self._apply(new)
        return _done(request, new, "updated")

    async def _unregister(self, request: web.Request) -> web.Response:
        adapter = self._registered.pop(self._named(request).name)
        self._engine.adapters.pop(adapter.name, None)
        return _done(request, adapter, "unregistered")

    async def _apply(self, adapter: _Registration) -> None:
        if not (folder := Path(on_this_host(adapter.src))).exists():
            raise ServerError(424, f"Only local LoRA models are supported. {adapter.src} is not a valid path")
        if (folder / "model.py").is_file():
            raise not_here("an adapter's own model.py")
        if adapter.pin and not adapter.preload:
            raise ServerError(424, "Can not set preload to false and pin to true")
        pinned = {each.name for each in (*self._registered.values(), adapter) if each.pin}
        if len(pinned) > self._engine.settings.max_loras:
            raise ServerError(507, "No free lora slots")
        if not adapter.preload:
            self._engine.adapters.pop(adapter.name, None)
        elif adapter.name not in self._engine.adapters:
            try:
                await self._engine.load_adapter(adapter.name, adapter.src)
            except Exception as error:
                raise ServerError(424, f"Call to add_lora method failed: {error}") from None
        self._registered[adapter.name] = adapter

    def _named(self, request: web.Request) -> _Registration:
        self._require_lora()
        if (name := request.match_info["name"]) not in self._registered:
            raise ServerError(404, f"The adapter {_alias(request, name)} was not found")
        return self._registered[name]

    def _require_lora(self) -> None:
        if not self._engine.settings.enable_lora:
            raise ServerError(400, "LoRA is not enabled.")


def _with_switches(adapter: _Registration, request: web.Request) -> _Registration:
    preload, pin = (
        request.query.get(name, str(getattr(adapter, name))).lower() == "true" for name in ("preload", "pin")
    )
    return replace(adapter, preload=preload, pin=pin)


def _alias(request: web.Request, name: str) -> str:
    return request.headers.get(ALIAS_HEADER) or name


def _done(request: web.Request, adapter: _Registration, what: str) -> web.Response:
    print(message := f"Adapter {_alias(request, adapter.name)} {what}")
    return java_reply({"status": message})
