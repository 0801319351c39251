"""The frames of AWS's event-stream format, as InvokeEndpointWithResponseStream sends them.

botocore only reads this format, and AWS's library that writes it is a compiled extension.
"""

import json
import struct
import zlib

CONTENT_TYPE = "application/vnd.amazon.eventstream"
_TEXT = 7  # The type of a header's value.
_OVERHEAD_BYTES = 16  # Two lengths and two checksums.


def payload_part(data: bytes) -> bytes:
    headers = {":event-type": "PayloadPart", ":content-type": "application/octet-stream"}
    return _frame({**headers, ":message-type": "event"}, data)


def model_stream_error(code: str, message: str) -> bytes:
    """The frame that ends a stream whose model has failed."""
    headers = {":exception-type": "ModelStreamError", ":content-type": "application/json"}
    payload = json.dumps({"Message": message[:2048], "ErrorCode": code}).encode()
    return _frame({**headers, ":message-type": "exception"}, payload)


def _frame(headers: dict[str, str], payload: bytes) -> bytes:
    block = b"".join(
        struct.pack("!B", len(name)) + name.encode() + struct.pack("!BH", _TEXT, len(value)) + value.encode()
        for name, value in headers.items()
    )
    lengths = struct.pack("!II", _OVERHEAD_BYTES + len(block) + len(payload), len(block))
    return _with_checksum(_with_checksum(lengths) + block + payload)


def _with_checksum(data: bytes) -> bytes:
    return data + struct.pack("!I", zlib.crc32(data))
