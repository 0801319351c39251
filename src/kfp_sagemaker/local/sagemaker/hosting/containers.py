"""One running container, and the HTTP calls that it answers."""

import io
import json
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from kfp_sagemaker.local.runtime.process import Process
from kfp_sagemaker.local.runtime.program import OPT_ML, Host
from kfp_sagemaker.local.storage.records import Document

HEADER_PREFIX = "X-Amzn-SageMaker-"


@dataclass(frozen=True)
class Reply:
    """A container's answer. Status 0 means that it gave none, and the body says why."""

    status: int
    body: bytes
    headers: Mapping[str, str]

    @classmethod
    def missing(cls, error: TimeoutError | aiohttp.ClientError) -> "Reply":
        if isinstance(error, TimeoutError):
            return cls(0, b"Your invocation timed out while waiting for a response from the container.", {})
        return cls(0, f"Could not get a response from the container: {error}".encode(), {})

    @property
    def succeeded(self) -> bool:
        return 200 <= self.status < 300

    @property
    def text(self) -> str:
        """The start of the body, for a message."""
        return self.body[:2048].decode(errors="replace")


@dataclass
class Container:
    """A model server that listens on a port of this machine."""

    http: aiohttp.ClientSession
    hostname: str
    host: Host
    process: Process
    port: int

    def seen(self, path: Path) -> str:
        """What the server calls a path of its host."""
        return str(self.host.seen(path, OPT_ML) if self.process.wrapper else path)

    def open(
        self, method: str, path: str, body: bytes | None, headers: Mapping[str, str], seconds: float | None
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """A call whose reply is yet to be read. Leaving the context closes the connection."""
        return self.http.request(
            method,
            f"http://127.0.0.1:{self.port}{path}",
            data=body and io.BytesIO(body),
            headers=headers,
            timeout=aiohttp.ClientTimeout(total=seconds),
            allow_redirects=False,
        )

    async def call(
        self,
        method: str,
        path: str,
        seconds: float,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Reply:
        try:
            async with self.open(method, path, body, headers or {}, seconds) as reply:
                return Reply(reply.status, await reply.read(), reply.headers)
        except (TimeoutError, aiohttp.ClientError) as error:
            return Reply.missing(error)

    async def post_json(
        self, path: str, seconds: float, document: Document, headers: Mapping[str, str]
    ) -> Reply:
        headers = {**headers, "Content-Type": "application/json"}
        return await self.call("POST", path, seconds, json.dumps(document).encode(), headers)


async def pass_through(
    containers: Sequence[Container], body: bytes, headers: Mapping[str, str], seconds: float
) -> Reply:
    """Gives each container the answer of the one before. Returns the last answer, or the first failure."""
    reply = Reply(200, body, headers)
    for container in containers:
        reply = await container.call("POST", "/invocations", seconds, reply.body, passed_on(headers, reply))
        if not reply.succeeded:
            break
    return reply


def passed_on(headers: Mapping[str, str], reply: Reply) -> dict[str, str]:
    """A request's headers, for the container that gets `reply` as its body."""
    others = {name: value for name, value in headers.items() if name != "Content-Type"}
    content_type = reply.headers.get("Content-Type")
    return others if content_type is None else {**others, "Content-Type": content_type}
