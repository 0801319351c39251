"""InvokeEndpointWithResponseStream: passes a container's reply on as it comes.

The next bytes are read only once the last are on their way. So a slow client slows the container down, and
the service holds no more of a stream than its buffers take.
"""

import asyncio
import time
import uuid
from collections.abc import Iterator

import aiohttp
from aiohttp import web

from kfp_sagemaker.local.errors import Failure
from kfp_sagemaker.local.faults import Fault
from kfp_sagemaker.local.sagemaker.hosting import event_stream, routing
from kfp_sagemaker.local.sagemaker.hosting.containers import HEADER_PREFIX, Reply, pass_through, passed_on
from kfp_sagemaker.local.sagemaker.hosting.invocations import ANSWER_SECONDS
from kfp_sagemaker.local.sagemaker.hosting.multi_model import missing_target
from kfp_sagemaker.local.sagemaker.hosting.routing import CUSTOM_ATTRIBUTES, INVOKED_VARIANT, Destination
from kfp_sagemaker.local.sagemaker.hosting.servers import HostedModel
from kfp_sagemaker.local.service import Service

_STREAM_SECONDS = 480
_LOOK_SECONDS = 0.1
_EXIT_SECONDS = 0.5
_ERROR_BYTES = 2048
_PART_BYTES = 1 << 16
_FAULTS = ("broken_stream", "cut_stream", "split_stream")
_BROKEN, _TOO_SLOW = "StreamBroken", "ModelInvocationTimeExceeded"
_REPLY_HEADERS = {"Content-Type": f"{HEADER_PREFIX}Content-Type", CUSTOM_ATTRIBUTES: CUSTOM_ATTRIBUTES}


async def invoke_with_stream(
    service: Service, name: str, request: web.BaseRequest, body: bytes
) -> web.StreamResponse:
    endpoint = routing.serving_endpoint(service, name, asynchronous=False)
    headers = routing.model_headers(
        request, {"Content-Type": "Content-Type", "Accept": f"{HEADER_PREFIX}Accept"}
    )
    with routing.routed(service, endpoint, request, body) as destination:
        relay = _Relay(service, request, destination)
        failure = await relay.run(body, headers | destination.headers)
    if failure:
        raise routing.model_error(service, destination.replica.log, failure)
    await relay.finish()
    return relay.response


class _Relay:
    """One streamed invocation."""

    def __init__(self, service: Service, request: web.BaseRequest, destination: Destination) -> None:
        self._service = service
        self._request = request
        self._destination = destination
        self._last_frame = b""
        self._status = 0  # For the metrics. 0 is an answer that was not whole.
        self.response = web.StreamResponse(
            headers={
                "Content-Type": event_stream.CONTENT_TYPE,
                "x-amzn-RequestId": str(uuid.uuid4()),
                INVOKED_VARIANT: destination.variant,
            }
        )

    async def run(self, body: bytes, headers: dict[str, str]) -> Reply | None:
        """Returns once the container is let go of: with its failure, if that came before the stream began."""
        try:
            model = await self._destination.model()
        except Failure as failure:
            self._destination.count(0, 0)
            return Reply(0, str(failure).encode(), {})
        began, work = time.monotonic(), asyncio.create_task(self._within_time(model, body, headers))
        try:
            # A write would show that the client has left, but the container may be silent for minutes.
            while not work.done() and self._is_connected():
                await asyncio.wait([work], timeout=_LOOK_SECONDS)
        finally:
            work.cancel()
            await asyncio.wait([work])
        has_left = work.cancelled() or isinstance(work.exception(), ConnectionError)
        reply = None if has_left else work.result()
        self._destination.count(200 if has_left else self._status, time.monotonic() - began)
        if has_left:
            raise ConnectionResetError
        return reply

    async def finish(self) -> None:
        """Ends the stream. A client that does not read even the end loses its connection."""
        try:
            async with asyncio.timeout(self._service.settings.time_limit(ANSWER_SECONDS)):
                await self.response.write_eof(self._last_frame)
        except TimeoutError:
            if self._request.transport:
                self._request.transport.abort()
            raise ConnectionResetError from None

    def _is_connected(self) -> bool:
        return self._request.transport is not None and not self._request.transport.is_closing()

    async def _within_time(self, model: HostedModel, body: bytes, headers: dict[str, str]) -> Reply | None:
        seconds = self._service.settings.time_limit(_STREAM_SECONDS)
        try:
            async with asyncio.timeout(seconds):
                return await self._ask(model, body, headers, seconds)
        except (TimeoutError, aiohttp.ClientError) as error:
            if not self._is_connected():
                raise ConnectionResetError from None
            if not self.response.prepared:
                return Reply.missing(error)
            if isinstance(error, TimeoutError):
                self._fail(_TOO_SLOW, f"The model did not finish its response within {seconds:g} seconds.")
            else:
                self._break(await model.cause_of_crash(_EXIT_SECONDS))
            return None

    async def _ask(
        self, model: HostedModel, body: bytes, headers: dict[str, str], seconds: float
    ) -> Reply | None:
        """Of a pipeline of containers, only the last one streams."""
        if model.folder:
            raise missing_target()
        *earlier, last = model.chain(self._destination.hostname)
        reply = await pass_through(earlier, body, headers, seconds)
        if reply.succeeded:
            async with last.open(
                "POST", "/invocations", reply.body, passed_on(headers, reply), None
            ) as answer:
                if 200 <= answer.status < 300:
                    await self._pass_on(model, answer)
                    return None
                reply = Reply(answer.status, await _start_of(answer), answer.headers)
        self._status = reply.status
        return reply

    async def _pass_on(self, model: HostedModel, answer: aiohttp.ClientResponse) -> None:
        for theirs, ours in _REPLY_HEADERS.items():
            if theirs in answer.headers:
                self.response.headers[ours] = answer.headers[theirs]
        faults, destination = self._service.faults, self._destination
        names = filter(None, (destination.component, destination.endpoint))
        fault = next(filter(None, (faults.take(name, *_FAULTS) for name in names)), None)
        await self.response.prepare(self._request)
        if fault and fault.kind != "split_stream":
            await self._end_early(answer, fault)
            return
        size = (fault.limit or 1) if fault else _PART_BYTES
        async for data in answer.content.iter_any():
            for part in _pieces(data, size):
                await self.response.write(event_stream.payload_part(part))
        # Where only the closed connection marks a reply's end, a server that has died looks like that too.
        marks_its_end = "Content-Length" in answer.headers or "Transfer-Encoding" in answer.headers
        if not marks_its_end and (cause := await model.cause_of_crash(_EXIT_SECONDS)):
            self._break(cause)
        else:
            self._status = answer.status

    async def _end_early(self, answer: aiohttp.ClientResponse, fault: Fault) -> None:
        """Passes on the fault's `limit` of bytes, or else the first part, and ends as the fault says."""
        sent = 0
        while sent < (fault.limit or 1):
            data, _ = await answer.content.readchunk()
            if not data and answer.content.at_eof():
                break
            if part := data[: fault.limit - sent] if fault.limit else data:
                await self.response.write(event_stream.payload_part(part))
                sent += len(part)
        if fault.kind == "broken_stream":
            self._fail(_BROKEN, "The stream was broken by a `broken_stream` fault.")

    def _break(self, cause: str) -> None:
        exited = f" The container exited: {cause}" if cause else ""
        self._fail(
            _BROKEN, f"The connection to the model was closed before its response was complete.{exited}"
        )

    def _fail(self, code: str, message: str) -> None:
        """botocore drops the frame's ErrorCode, so the message has it too."""
        log = self._destination.replica.log
        text = f"{code}: {message} See the log group {log.group} for more information."
        self._last_frame = event_stream.model_stream_error(code, text)


async def _start_of(answer: aiohttp.ClientResponse) -> bytes:
    try:
        return await answer.content.readexactly(_ERROR_BYTES)
    except asyncio.IncompleteReadError as shorter:
        return shorter.partial


def _pieces(data: bytes, size: int) -> Iterator[bytes]:
    return (data[start : start + size] for start in range(0, len(data), size))
