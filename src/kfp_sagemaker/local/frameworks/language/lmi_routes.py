"""The routes of AWS's LMI image, after the vLLM handlers of deepjavalibrary/djl-serving."""

import json
import traceback
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from kfp_sagemaker.local.frameworks.language import http_replies, openai_replies
from kfp_sagemaker.local.frameworks.language.engine import Engine
from kfp_sagemaker.local.frameworks.language.errors import RequestError, faults_in, not_here
from kfp_sagemaker.local.frameworks.language.generation import AnyRequest, Generation
from kfp_sagemaker.local.frameworks.language.http_replies import ADAPTER_HEADER, compact, json_reply
from kfp_sagemaker.local.frameworks.language.lmi_adapters import AdapterRoutes, ServerError
from kfp_sagemaker.local.frameworks.language.lmi_schema import InputsRequest
from kfp_sagemaker.local.frameworks.language.lmi_settings import LmiSettings
from kfp_sagemaker.local.frameworks.language.openai_requests import ChatRequest, CompletionRequest

_JSON_LINES = "application/jsonlines"
# By vLLM's status. LMI does not find the code in vLLM's reply for an unknown model, and falls back to 500.
_STATUSES = {404: 500, 501: 501}
_FAILED_DEPENDENCY = 424


async def application(engine: Engine, settings: LmiSettings) -> web.Application:
    adapters = AdapterRoutes(engine)
    await adapters.register_folders_of(settings.folder)
    invoke = _Invocations(engine, settings).answer
    app = web.Application(client_max_size=0, middlewares=[_errors])  # The service has limited the size.
    app.add_routes([web.get("/ping", http_replies.healthy), *adapters.routes()])
    app.add_routes([web.post(path, invoke) for path in ("/invocations", "/v1/chat/completions")])
    return app


@web.middleware
async def _errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPException as error:
        return ServerError(error.status, error.reason, "ResourceNotFoundException").reply
    except ServerError as error:
        return error.reply
    except RequestError as error:
        status, cause = _STATUSES.get(error.status, _FAILED_DEPENDENCY), error.message
    except Exception as error:
        traceback.print_exc()
        status, cause = _FAILED_DEPENDENCY, str(error)
    return json_reply(compact({"code": status, "error": cause}), status)


class _Invocations:
    def __init__(self, engine: Engine, settings: LmiSettings) -> None:
        self._engine = engine
        self._settings = settings

    async def answer(self, request: web.Request) -> web.StreamResponse:
        try:
            asked = self._read(await _body(request), request.headers.get(ADAPTER_HEADER))
        except ValidationError as error:
            raise RequestError(f"Input parsing failed: {faults_in(error)}") from None
        except (ValueError, RecursionError) as error:
            raise RequestError(f"Input parsing failed: {error}") from None
        if not isinstance(asked, InputsRequest):
            generation = Generation.of(self._engine, asked)
            if asked.stream:
                return await http_replies.stream(request, _JSON_LINES, _lines(generation))
            return json_reply(f"{compact(await openai_replies.whole_reply(generation))}\n")
        generation = Generation.of(self._engine, asked.completion)
        if asked.completion.stream:
            content_type = "text/event-stream" if asked.is_like_tgi else _JSON_LINES
            return await http_replies.stream(request, content_type, asked.lines(generation))
        return json_reply(f"{json.dumps(await asked.whole_reply(generation), ensure_ascii=False)}\n")

    def _read(self, body: dict[str, Any], in_header: str | None) -> AnyRequest | InputsRequest:
        in_body, is_rolling = body.pop("adapters", None), self._settings.rolling_batch
        if is_rolling:
            body.pop("model", None)
            in_body = in_body[0] if isinstance(in_body, list) and in_body else in_body
        if adapter := in_header or in_body:
            if not isinstance(adapter, str) or adapter not in self._engine.adapters:
                known = list(self._engine.adapters)
                raise ValueError(f"LoRA adapter {adapter} not found in registry. Available adapters: {known}")
            body["model"] = adapter
        if "prompt" in body and not is_rolling:
            return CompletionRequest.model_validate(body)
        if "inputs" in body:
            return InputsRequest.of(body, self._settings)
        if "messages" in body:
            return ChatRequest.model_validate(body)
        if "requestType" in body:
            raise not_here("stateful sessions")
        raise ValueError(
            f"invalid payload. must contain {'' if is_rolling else 'prompt, '}inputs, or messages"
        )


async def _lines(generation: Generation) -> AsyncIterator[str]:
    async for chunk in openai_replies.chunks(generation):
        yield f"{compact(chunk)}\n"
    yield "\n"  # All that is left of vLLM's [DONE].


async def _body(request: web.Request) -> dict[str, Any]:
    content_type, content = request.headers.get("Content-Type", ""), await request.read()
    if "text/plain" in content_type:
        return {"inputs": [content.decode()]}
    if "text/csv" in content_type:
        raise not_here("CSV for the LMI image")
    if content_type and "application/json" not in content_type:
        raise ValueError(f"the content type {content_type} holds no prompt. Send application/json.")
    if not isinstance(body := json.loads(content), dict):
        raise ValueError("the body must be a JSON object.")
    return body
