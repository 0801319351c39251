"""What both images' servers do with HTTP."""

import json
from collections.abc import AsyncIterator
from contextlib import suppress

from aiohttp import web

ADAPTER_HEADER = "X-Amzn-SageMaker-Adapter-Identifier"
ALIAS_HEADER = "X-Amzn-SageMaker-Adapter-Alias"


def compact(document: object) -> str:
    """As pydantic writes it. Characters beyond ASCII stay as they are, so a part may end inside one."""
    return json.dumps(document, ensure_ascii=False, separators=(",", ":"))


def json_reply(text: str, status: int = 200) -> web.Response:
    return web.Response(status=status, body=text.encode(errors="replace"), content_type="application/json")


async def stream(request: web.Request, content_type: str, parts: AsyncIterator[str]) -> web.StreamResponse:
    """Sends each part as it comes, and asks for no more once the client has left."""
    response = web.StreamResponse(headers={"Content-Type": content_type})
    with suppress(ConnectionError):
        await response.prepare(request)
        async for part in parts:
            await response.write(part.encode(errors="replace"))
    return response


async def healthy(_: web.Request) -> web.Response:
    return web.Response()
