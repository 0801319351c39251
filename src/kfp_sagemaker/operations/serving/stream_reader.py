"""Reads a streamed reply, however its bytes are split: vLLM's events, LMI's lines, or anything else."""

import codecs
import re
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from kfp_sagemaker.aws.client.event_streams import BrokenStreamError
from kfp_sagemaker.core.errors import quoted
from kfp_sagemaker.operations.serving.generation import Generation, is_chunk
from kfp_sagemaker.operations.serving.language_formats import Prompt, error_in, parsed

MAX_REPLY_BYTES = 6 * 2**20
# An engine wraps each token in about 250 bytes.
MAX_STREAM_BYTES = 64 * 2**20
_DONE = b"[DONE]"
_DATA = b"data:"
_OTHER_FIELDS = (b":", b"event:", b"id:", b"retry:")
_ENGINE_STARTS = (b"{", _DATA, *_OTHER_FIELDS)
_ERROR_EVENT = re.compile(rb"event: ?error")


class _Format(Enum):
    UNKNOWN = auto()  # No line has told yet.
    ENGINE = auto()
    OTHER = auto()


class StreamReader:
    """Takes the parts of one stream. Its methods raise BrokenStreamError once it is known to have failed.

    `show` gets the text for people, piece by piece.
    """

    def __init__(self, prompt: Prompt, show: Callable[[str], None] = lambda _: None) -> None:
        self._prompt, self._show = prompt, show
        self._format = _Format.UNKNOWN
        self._generation = Generation()
        self._size = 0
        self._line = bytearray()
        self._bytes = bytearray()  # All of them, unless they are an engine's.
        self._decoded = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._is_done = False
        self._is_error_event = False

    @property
    def is_from_engine(self) -> bool:
        """Whether it has one of the engines' formats, which say when they are complete."""
        return self._format is _Format.ENGINE

    def feed(self, part: bytes) -> None:
        self._size += len(part)
        if not self.is_from_engine:
            self._bytes += part
        *ends, start = part.split(b"\n")
        try:
            for end in ends:
                line, self._line = bytes(self._line + end), bytearray()
                self._read(line)
            self._line += start
            if self._format is _Format.UNKNOWN and not _may_be_an_engines(self._line):
                self._format = _Format.OTHER
        finally:
            self._show_other_bytes()
        if self._size > (MAX_STREAM_BYTES if self.is_from_engine else MAX_REPLY_BYTES):
            raise _too_long(MAX_STREAM_BYTES if self.is_from_engine else MAX_REPLY_BYTES)

    def finish(self) -> bytes:
        """Returns the whole reply: an engine's as it would be without streaming, and any other as it came."""
        last = bytes(self._line).strip()
        if self._format is not _Format.OTHER and self._is_cut(last):
            raise BrokenStreamError("The stream was cut short in the middle of a line.")
        self._read(last)
        if self._is_error_event:
            raise _reported("an event named error")
        if self.is_from_engine and self._generation.has_begun:
            if not (self._is_done or self._generation.is_finished(self._prompt.choices)):
                raise BrokenStreamError(
                    "The stream was cut short: the model never said that it had finished."
                )
            if len(reply := self._generation.whole().encode()) > MAX_REPLY_BYTES:
                raise _too_long(MAX_REPLY_BYTES)
            return reply
        is_undecided = self._format is _Format.UNKNOWN and self._prompt.is_for_generation
        if not self._bytes or self.is_from_engine or is_undecided:
            raise BrokenStreamError("The stream ended before any of the reply had come.")
        self._format = _Format.OTHER
        self._show_other_bytes()
        return bytes(self._bytes)

    def _is_cut(self, last: bytes) -> bool:
        """Whether the last line, which has no line end, is only the start of one of an engine's."""
        content = last.removeprefix(_DATA).strip()
        if not last or last.startswith(_OTHER_FIELDS) or content == _DONE or parsed(content) is not None:
            return False
        is_event = last.startswith(_DATA) and content.startswith(b"{")
        is_start = content.startswith(b"{") or not content or _DATA.startswith(last)
        return self.is_from_engine or is_event or (is_start and self._prompt.is_for_generation)

    def _read(self, line: bytes) -> None:
        line = line.removeprefix(codecs.BOM_UTF8).strip()
        if not line or line.startswith(_OTHER_FIELDS):
            self._is_error_event |= bool(_ERROR_EVENT.fullmatch(line))
            return
        content = line.removeprefix(_DATA).strip()
        if self._is_error_event:
            raise _reported(quoted(content.decode(errors="replace"), 1000))
        if not content or content == _DONE:
            self._is_done |= bool(content)
            return
        record: Any = parsed(content) if content.startswith(b"{") else None
        if record == {} and self._prompt.is_for_generation:  # It only keeps the connection open.
            return
        if self._format is _Format.UNKNOWN:
            self._format = _Format.ENGINE if is_chunk(record) else _Format.OTHER
        if error := error_in(record, is_from_engine=True):
            raise _reported(error)
        if not self.is_from_engine:
            return
        if record is None:
            shown = quoted(line.decode(errors="replace"), 200)
            raise BrokenStreamError(
                f"The stream has a line that is no JSON, so some text may be lost: {shown}."
            )
        self._show(self._generation.add(record))

    def _show_other_bytes(self) -> None:
        if self._format is _Format.OTHER:
            self._show(self._decoder.decode(self._bytes[self._decoded :]))
            self._decoded = len(self._bytes)


def _may_be_an_engines(start: bytearray) -> bool:
    """Whether a line that starts so may be one of an engine's. Any other is shown at once."""
    if codecs.BOM_UTF8.startswith(start):
        return True
    text = bytes(start[:100].removeprefix(codecs.BOM_UTF8).lstrip())
    return any(text.startswith(each) or each.startswith(text) for each in (*_ENGINE_STARTS, _DONE))


def _reported(error: str) -> BrokenStreamError:
    return BrokenStreamError(f"The stream reports an error: {error}.")


def _too_long(limit: int) -> BrokenStreamError:
    return BrokenStreamError(f"The stream is longer than the {limit >> 20} MiB that a step takes.")
