"""The SageMaker runtime API: InvokeEndpoint and InvokeEndpointAsync."""

import asyncio
import io
import time
import uuid

from aiohttp import web

from kfp_sagemaker.aws.client.s3 import join_uri
from kfp_sagemaker.local.errors import ApiError, Failure
from kfp_sagemaker.local.sagemaker.hosting import data_capture, routing
from kfp_sagemaker.local.sagemaker.hosting.containers import HEADER_PREFIX, Reply
from kfp_sagemaker.local.sagemaker.hosting.fleets import live
from kfp_sagemaker.local.sagemaker.hosting.routing import CUSTOM_ATTRIBUTES, INVOKED_VARIANT, Destination
from kfp_sagemaker.local.sagemaker.output_buckets import ensure_bucket
from kfp_sagemaker.local.service import Service
from kfp_sagemaker.local.storage import transfer
from kfp_sagemaker.local.storage.logs import LogStream

ANSWER_SECONDS = 60
_ASYNC_ANSWER_SECONDS = 900


async def invoke(service: Service, name: str, request: web.BaseRequest, body: bytes) -> web.Response:
    endpoint = routing.serving_endpoint(service, name, asynchronous=False)
    headers = routing.model_headers(request, {"Content-Type": "Content-Type", "Accept": "Accept"})
    with routing.routed(service, endpoint, request, body) as destination:
        reply = await _ask(destination, body, headers, service.settings.time_limit(ANSWER_SECONDS))
    if len(reply.body) > (limit := destination.most_bytes):
        reply = Reply(413, f"The response is over the limit of {limit} bytes.".encode(), {})
    log, variant = destination.replica.log, destination.variant
    if not reply.succeeded:
        raise routing.model_error(service, log, reply)
    if not destination.component and data_capture.is_sampled(endpoint):
        inference_id = request.headers.get(f"{HEADER_PREFIX}Inference-Id")
        uri, line = data_capture.event(endpoint, variant, Reply(200, body, headers), reply, inference_id)
        await _save(service, log, uri, line)
    passed = {key: reply.headers[key] for key in ("Content-Type", CUSTOM_ATTRIBUTES) if key in reply.headers}
    return web.Response(body=reply.body, headers={**passed, INVOKED_VARIANT: variant})


async def invoke_async(service: Service, name: str, request: web.BaseRequest, body: bytes) -> web.Response:
    endpoint = routing.serving_endpoint(service, name, asynchronous=True)
    source = request.headers.get(f"{HEADER_PREFIX}InputLocation", "")
    if bool(source) == bool(body):
        raise ApiError("ValidationError", "Give either an InputLocation or a Body.")
    names = {"Content-Type": f"{HEADER_PREFIX}Content-Type", "Accept": f"{HEADER_PREFIX}Accept"}
    headers = routing.model_headers(request, names)
    seconds = int(request.headers.get(f"{HEADER_PREFIX}InvocationTimeoutSeconds", _ASYNC_ANSWER_SECONDS))
    output, token = endpoint.body["AsyncInferenceConfig"]["OutputConfig"], str(uuid.uuid4())
    locations = {
        header: join_uri(output[field], token + suffix)
        for header, field, suffix in (
            ("Output", "S3OutputPath", ".out"),
            ("Failure", "S3FailurePath", "-error.out"),
        )
        if field in output
    }
    running = live(service, endpoint)

    async def answer() -> None:
        async with running.async_turn:
            with running.variant() as variant:
                destination = routing.to_variant(service, endpoint, variant)
                try:
                    payload = body or await asyncio.to_thread(transfer.read, service.objects, source)
                    reply = await _ask(destination, payload, _type_of(service, source) | headers, seconds)
                except ApiError as error:
                    reply = Reply(0, service.failure_reason(error).encode(), {})
                if not reply.succeeded:
                    variant.log.note(f"Inference {token} failed ({reply.status}): {reply.body[:500]!r}")
                if uri := locations.get("Output" if reply.succeeded else "Failure"):
                    await _save(service, variant.log, uri, reply.body, reply.headers.get("Content-Type", ""))

    service.spawn(answer())
    return web.json_response(
        {"InferenceId": request.headers.get(f"{HEADER_PREFIX}Inference-Id", token)},
        status=202,
        headers={f"{HEADER_PREFIX}{header}Location": uri for header, uri in locations.items()},
    )


def _type_of(service: Service, source: str) -> dict[str, str]:
    """SDK 2 gives the content type to the object alone."""
    stored = service.objects.require(*transfer.split_uri(source)).headers if source else {}
    return {"Content-Type": stored["content-type"]} if "content-type" in stored else {}


async def _ask(destination: Destination, body: bytes, headers: dict[str, str], seconds: float) -> Reply:
    """The model's reply, which is counted in the metrics."""
    try:
        model = await destination.model()
    except Failure as failure:
        reply, took = Reply(0, str(failure).encode(), {}), 0.0
    else:
        began = time.monotonic()
        reply = await model.invoke(body, headers | destination.headers, seconds, destination.hostname)
        took = time.monotonic() - began
    destination.count(reply.status, took)
    return reply


async def _save(service: Service, log: LogStream, uri: str, content: bytes, content_type: str = "") -> None:
    ensure_bucket(service, uri, log)
    headers = {"content-type": content_type} if content_type else {}
    await asyncio.to_thread(service.objects.put, *transfer.split_uri(uri), io.BytesIO(content), headers)
