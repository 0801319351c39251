"""The one door: every request is screened, authenticated, exposed to faults, and routed from here."""

import hashlib
import re
import uuid
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import unquote

from aiohttp import web

from kfp_sagemaker.aws.client.session import SKIP_CHECK_PREFIX
from kfp_sagemaker.local import ecr, iam, sts
from kfp_sagemaker.local.address import ServiceAddress
from kfp_sagemaker.local.cloudwatch import alarms, logs, metrics
from kfp_sagemaker.local.credentials import Caller
from kfp_sagemaker.local.errors import ApiError, unsupported
from kfp_sagemaker.local.faults import CALL_FAULTS
from kfp_sagemaker.local.s3 import routes
from kfp_sagemaker.local.s3.request import S3Request
from kfp_sagemaker.local.sagemaker import life_cycle, registry, resources, search, training_plans
from kfp_sagemaker.local.sagemaker.hosting import autoscaling, endpoints, invocations, models, streaming
from kfp_sagemaker.local.sagemaker.hosting.components import api as components
from kfp_sagemaker.local.sagemaker.jobs import processing, training, transform
from kfp_sagemaker.local.sagemaker.tuning import api as tuning
from kfp_sagemaker.local.service import Service
from kfp_sagemaker.local.wire import json_api, signatures
from kfp_sagemaker.local.wire.replies import error_reply, json_reply

Action = Callable[[], Awaitable[web.StreamResponse]]

MAX_REQUEST_BYTES = 16 << 20  # for all but S3, which streams

_MODULES = (
    resources,
    life_cycle,
    training,
    tuning,
    transform,
    processing,
    models,
    endpoints,
    components,
    registry,
    search,
    training_plans,
)
_JSON_APIS = {
    "sagemaker": {name: operation for module in _MODULES for name, operation in module.OPERATIONS.items()},
    "logs": logs.OPERATIONS,
    "ecr": ecr.OPERATIONS,
    "application-autoscaling": autoscaling.OPERATIONS,
    "cloudwatch": alarms.OPERATIONS | metrics.OPERATIONS,
}
_RUNTIME_PATH = re.compile(r"/endpoints/([^/]+)/([\w-]+)")
_STREAM = "InvokeEndpointWithResponseStream"
_RUNTIME: dict[str, tuple[str, Callable[..., Awaitable[web.StreamResponse]]]] = {
    "invocations": ("InvokeEndpoint", invocations.invoke),
    "invocations-response-stream": (_STREAM, streaming.invoke_with_stream),
    "async-invocations": ("InvokeEndpointAsync", invocations.invoke_async),
}


async def handle(service: Service, address: ServiceAddress, request: web.BaseRequest) -> web.StreamResponse:
    protocol = "json" if "X-Amz-Target" in request.headers else "s3"
    try:
        _refuse_web_pages(address, request)
        claim = signatures.read_signature(request)
        if protocol != "json" and claim.service != "s3":
            protocol = "query" if request.content_type == "application/x-www-form-urlencoded" else "json"
            protocol = "json" if claim.service == "sagemaker" else protocol
        operation, action = await _authenticate_and_route(service, request, claim)
        reply = await _with_faults(service, request, operation, action, protocol)
    except ApiError as error:
        reply = error_reply(error, protocol)
    except ConnectionError:
        return web.Response(status=400)  # nobody is left to read it
    except Exception as error:
        # Not 500, which a step retries for an hour: here the same call would fail the same way.
        reply = error_reply(ApiError("LocalServiceError", service.failure_reason(error)), protocol)
    if reply.status >= 400 and not request.content.at_eof():
        reply.force_close()
    if not reply.prepared:
        reply.headers["x-amz-request-id" if protocol == "s3" else "x-amzn-RequestId"] = str(uuid.uuid4())
    return reply


def _refuse_web_pages(address: ServiceAddress, request: web.BaseRequest) -> None:
    """A page can make a browser call loopback, directly or through a host name that it controls."""
    from_page = "Origin" in request.headers or request.headers.get("Sec-Fetch-Site", "none") != "none"
    if from_page:
        raise ApiError("AccessDenied", "The local service answers programs, and no web page.", 403)
    host, (arrived_at, *_) = request.headers.get("Host", ""), request.get_extra_info("sockname", ("",))
    if not address.accepts(host, arrived_at):
        raise ApiError(
            "AccessDenied",
            f"The local service does not answer to {host[:300]!r}, which a web page could have chosen. "
            "If that name is yours, list it in `local serve --allowed_hosts`.",
            403,
        )


async def _authenticate_and_route(
    service: Service, request: web.BaseRequest, claim: signatures.Signature
) -> tuple[str, Action]:
    if claim.service == "s3":
        payload_hash = request.headers.get("x-amz-content-sha256", signatures.UNSIGNED)
        caller = signatures.verify(request, claim, payload_hash, service.master)
        s3_request = S3Request.parse(request, service.objects, caller.region)
        operation, handler = routes.route(s3_request)
        _ask_for_body(request)
        return operation, partial(handler, s3_request)
    _ask_for_body(request)
    body = bytearray()
    async for data in request.content.iter_any():
        body += data
        if len(body) > MAX_REQUEST_BYTES:
            raise ApiError("ValidationError", f"The request is larger than {MAX_REQUEST_BYTES} bytes.", 413)
    caller = signatures.verify(request, claim, hashlib.sha256(body).hexdigest(), service.master)
    return _route(service.within(caller.scope), request, caller, claim.service, bytes(body))


def _ask_for_body(request: web.BaseRequest) -> None:
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


def _route(
    service: Service, request: web.BaseRequest, caller: Caller, api: str, body: bytes
) -> tuple[str, Action]:
    target = request.headers.get("X-Amz-Target", "").rpartition(".")[2]
    api = "cloudwatch" if api == "monitoring" else api  # Its name in a signature.
    if target and api in _JSON_APIS:
        skipped = _skipped_checks(request.headers.get("User-Agent", ""))

        async def call_json() -> web.Response:
            reply = json_api.call(service, caller, api, _JSON_APIS[api], target, body, skipped)
            return json_reply(await ecr.with_digests(service, caller, reply) if api == "ecr" else reply)

        return target, call_json
    if api == "cloudwatch":
        raise unsupported("the protocol in which botocore before 1.42.10 speaks to CloudWatch")
    if api in ("sts", "iam"):
        form = sts.parse(body)

        async def call_query() -> web.Response:
            return (
                iam.answer(service.scope, form) if api == "iam" else sts.answer(service.master, caller, form)
            )

        return form.get("Action", ""), call_query
    path = _RUNTIME_PATH.fullmatch(request.raw_path)
    if api == "sagemaker" and path and path[2] in _RUNTIME:
        operation, invoke = _RUNTIME[path[2]]
        return operation, partial(invoke, service, unquote(path[1]), request, body)
    raise unsupported(
        f"{request.method} {request.path}" if api == "sagemaker" else f"the AWS service {api!r}"
    )


def _skipped_checks(user_agent: str) -> set[str]:
    """The rules that a client asks to leave out, each as a word such as `skip-check/volume-size`."""
    words = user_agent.lower().split()
    return {word.removeprefix(SKIP_CHECK_PREFIX) for word in words if word.startswith(SKIP_CHECK_PREFIX)}


async def _with_faults(
    service: Service, request: web.BaseRequest, operation: str, action: Action, protocol: str
) -> web.StreamResponse:
    fault, s3 = service.faults.take(operation, *CALL_FAULTS), protocol == "s3"
    if fault is None:
        return await action()
    if fault.kind == "throttle":
        raise (
            ApiError("SlowDown", "Reduce your request rate.", 503)
            if s3
            else ApiError("ThrottlingException", "Rate exceeded")
        )
    if fault.kind == "server_error":
        raise ApiError("InternalError" if s3 else "InternalFailure", "An internal error occurred.", 500)
    if fault.kind == "denied":
        message = f"User is not authorized to perform: {operation}"
        raise ApiError("AccessDenied", message, 403) if s3 else ApiError("AccessDeniedException", message)
    try:
        if fault.kind == "lost_reply" and operation != _STREAM:  # A stream would send its own reply.
            await action()
    finally:
        if request.transport:
            request.transport.abort()
    raise ConnectionResetError
