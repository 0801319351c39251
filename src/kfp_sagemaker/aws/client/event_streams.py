"""The parts of a streamed reply, with every way in which the stream can break as one error."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from botocore.eventstream import EventStream, ParserError
from botocore.exceptions import BotoCoreError, EventStreamError
from urllib3.exceptions import HTTPError, ReadTimeoutError

from kfp_sagemaker.core.errors import ServiceError, quoted

_LENGTH_BYTES = 4


class BrokenStreamError(ServiceError):
    """A stream has failed after its status 200. The message is a sentence about "the stream"."""


def payload_parts(events: Any) -> Iterator[bytes]:
    """Yields the bytes of each part of InvokeEndpointWithResponseStream's `Body`, and then closes it."""
    frames = _watch_frames(events)
    try:
        with closing(events):
            for event in events:
                yield event.get("PayloadPart", {}).get("Bytes", b"")
    except EventStreamError as error:
        code, detail = (error.response["Error"].get(key) or "" for key in ("Code", "Message"))
        raise BrokenStreamError(f"SageMaker ended the stream with {code}: {quoted(detail, 1000)}.") from None
    except ParserError as error:
        raise BrokenStreamError(f"The stream was damaged on its way: {error}.") from None
    except ReadTimeoutError:
        raise BrokenStreamError("The stream fell silent for over a minute.") from None
    except (BotoCoreError, HTTPError, OSError) as error:
        raise BrokenStreamError(f"The stream was cut short: {quoted(error, 200)}.") from None
    if frames and frames.is_within_a_frame:
        raise BrokenStreamError("The stream was cut short in the middle of a part.")


class _Frames:
    """An HTTP body that knows whether it has ended inside a frame, which botocore takes for a clean end."""

    def __init__(self, body: Any) -> None:
        self._body = body
        self._length = b""  # As much of the next frame's first field as has come.
        self._left = 0

    @property
    def is_within_a_frame(self) -> bool:
        return bool(self._length or self._left)

    def stream(self) -> Iterator[bytes]:
        for chunk in self._body.stream():
            self._count(chunk)
            yield chunk

    def close(self) -> None:
        self._body.close()

    def _count(self, chunk: bytes) -> None:
        place = 0
        while place < len(chunk):
            if self._left:
                taken = min(self._left, len(chunk) - place)
                self._left -= taken
            else:
                taken = _LENGTH_BYTES - len(self._length)
                self._length += chunk[place : place + taken]
                if len(self._length) == _LENGTH_BYTES:
                    self._left, self._length = max(int.from_bytes(self._length) - _LENGTH_BYTES, 0), b""
            place += taken


def _watch_frames(events: Any) -> _Frames | None:
    if not isinstance(events, EventStream):
        return None
    # botocore has no public way to the bytes of an event stream.
    fields = vars(events)
    fields["_raw_stream"] = frames = _Frames(fields["_raw_stream"])
    return frames
