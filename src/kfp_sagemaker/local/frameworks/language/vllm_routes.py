"""The routes of AWS's vLLM image, after vLLM 0.30 and aws/model-hosting-container-standards."""

import json
import re
import time
import traceback
from collections.abc import AsyncIterator, Mapping
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, Field, ValidationError

from kfp_sagemaker.local.frameworks.language import http_replies, openai_replies
from kfp_sagemaker.local.frameworks.language.engine import Engine
from kfp_sagemaker.local.frameworks.language.errors import (
    RequestError,
    by_status,
    faults_in,
    internal,
    not_found,
    not_here,
)
from kfp_sagemaker.local.frameworks.language.generation import AnyRequest, Generation
from kfp_sagemaker.local.frameworks.language.http_replies import (
    ADAPTER_HEADER,
    ALIAS_HEADER,
    compact,
    json_reply,
)
from kfp_sagemaker.local.frameworks.language.openai_requests import ChatRequest, CompletionRequest
from kfp_sagemaker.local.frameworks.language.vllm_settings import static_adapters

_REQUESTS: dict[str, type[AnyRequest]] = {
    "/v1/chat/completions": ChatRequest,
    "/v1/completions": CompletionRequest,
}
_ROUTE_ATTRIBUTE = re.compile(r"route=(/[^\s,]+)")


class _Registration(BaseModel):
    name: str = Field(min_length=1)
    src: str = Field(min_length=1)
    preload: bool = True  # The image takes these two, and does not pass them on.
    pin: bool = False


async def application(engine: Engine, image: str, variables: Mapping[str, str]) -> web.Application:
    routes = _Routes(engine, reroutes="server-sagemaker" in image)
    for name, src in static_adapters(engine.settings).items():
        await routes.load(name, src)
    app = web.Application(client_max_size=0, middlewares=[_errors])  # The service has limited the size.
    app.add_routes([web.get(path, http_replies.healthy) for path in ("/ping", "/health")])
    app.add_routes([web.post("/ping", http_replies.healthy), web.get("/v1/models", routes.models)])
    app.add_routes(
        [web.post("/invocations", routes.invocations), *(web.post(path, routes.openai) for path in _REQUESTS)]
    )
    if variables.get("VLLM_ALLOW_RUNTIME_LORA_UPDATING", "").strip().lower() in ("1", "true"):
        app.add_routes(
            [web.post("/adapters", routes.register), web.delete("/adapters/{name}", routes.unregister)]
        )
    else:
        app.router.add_route("*", "/adapters{rest:.*}", _no_adapter_routes)
    return app


@web.middleware
async def _errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPException as error:
        fault = by_status(error.status)
    except RequestError as error:
        fault = error
    except Exception as error:
        traceback.print_exc()
        fault = internal(error)
    return json_reply(compact(fault.document()), fault.status)


async def _no_adapter_routes(_: web.Request) -> web.Response:
    print("[local service] As on AWS, /adapters exists only with VLLM_ALLOW_RUNTIME_LORA_UPDATING=true.")
    raise by_status(404)


class _Routes:
    def __init__(self, engine: Engine, reroutes: bool) -> None:
        self._engine = engine
        self._reroutes = reroutes

    async def invocations(self, request: web.Request) -> web.StreamResponse:
        attributes = request.headers.get("X-Amzn-SageMaker-Custom-Attributes", "")
        if self._reroutes and (route := _ROUTE_ATTRIBUTE.search(attributes)):
            return await self._by_route(request, route[1])
        # The header replaces the body's model even where it is absent. So a body cannot pick an adapter.
        body = await _body(request) | {"model": request.headers.get(ADAPTER_HEADER)}
        kind = ChatRequest if "messages" in body else CompletionRequest
        try:
            return await self._answer(request, kind.model_validate(body))
        except ValidationError as error:
            print(f"[local service] The request is no {kind.__name__}: {faults_in(error)}")
            raise RequestError(
                "Cannot find suitable handler for request. Expected one of: "
                "['ChatCompletionRequest', 'CompletionRequest']"
            ) from None

    async def openai(self, request: web.Request) -> web.StreamResponse:
        return await self._by_route(request, request.path)

    async def models(self, _: web.Request) -> web.Response:
        settings, card = (
            self._engine.settings,
            {"object": "model", "created": int(time.time()), "owned_by": "vllm"},
        )
        base = {"root": settings.model, "parent": None, "max_model_len": self._engine.context_length}
        cards = [{"id": name, **card, **base} for name in settings.served_model_name]
        cards += [
            {"id": adapter.name, **card, "root": adapter.src, "parent": settings.served_model_name[0]}
            for adapter in self._engine.adapters.values()
        ]
        return json_reply(compact({"object": "list", "data": cards}))

    async def register(self, request: web.Request) -> web.Response:
        try:
            fields = json.loads(await request.read())
        except ValueError:
            fields = dict(request.query)
        try:
            adapter = _Registration.model_validate(fields)
        except ValidationError as error:
            raise by_status(400, faults_in(error)) from None
        await self.load(adapter.name, adapter.src)
        return web.Response(text=f"Adapter {request.headers.get(ALIAS_HEADER) or adapter.name} registered")

    async def unregister(self, request: web.Request) -> web.Response:
        if not self._engine.adapters.pop(name := request.match_info["name"], None):
            raise not_found(f"The lora adapter '{name}' cannot be found.")
        print(f"INFO Removed LoRA adapter: name '{name}'")
        return web.Response(text=f"Adapter {request.headers.get(ALIAS_HEADER) or name} unregistered")

    async def load(self, name: str, src: str) -> None:
        if name in self._engine.adapters:
            raise RequestError(f"The lora adapter '{name}' has already been loaded.", kind="InvalidUserInput")
        try:
            await self._engine.load_adapter(name, src)
        except (FileNotFoundError, NotADirectoryError):
            raise not_found(f"Loading lora {name} failed: No adapter found for {src}") from None
        except Exception as error:
            print(f"ERROR {type(error).__name__}: {error}")
            raise internal(f"Call to add_lora method failed: {error}") from None
        print(f"INFO Loaded new LoRA adapter: name '{name}', path '{src}'")

    async def _by_route(self, request: web.Request, path: str) -> web.StreamResponse:
        if path not in _REQUESTS:
            raise not_here(f"the route {path}")
        try:
            return await self._answer(request, _REQUESTS[path].model_validate(await _body(request)))
        except ValidationError as error:
            raise by_status(400, faults_in(error)) from None

    async def _answer(self, request: web.Request, asked: AnyRequest) -> web.StreamResponse:
        generation = Generation.of(self._engine, asked)
        if asked.stream:
            return await http_replies.stream(request, "text/event-stream; charset=utf-8", _events(generation))
        return json_reply(compact(await openai_replies.whole_reply(generation)))


async def _events(generation: Generation) -> AsyncIterator[str]:
    async for chunk in openai_replies.chunks(generation):
        yield f"data: {compact(chunk)}\n\n"
    yield "data: [DONE]\n\n"


async def _body(request: web.Request) -> dict[str, Any]:
    if request.content_type != "application/json":
        raise by_status(
            400, "1 validation error:\n  Unsupported Media Type: Only 'application/json' is allowed"
        )
    try:
        body = json.loads(await request.read())
    except (ValueError, RecursionError) as error:
        raise by_status(400, f"JSON decode error: {error}") from None
    if not isinstance(body, dict):
        raise RequestError("The body must be a JSON object.")
    return body
