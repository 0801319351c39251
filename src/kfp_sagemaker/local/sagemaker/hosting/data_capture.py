"""An endpoint's captured requests and replies, in the format that Model Monitor reads."""

import base64
import json
import random
import uuid
from datetime import UTC, datetime

from kfp_sagemaker.aws.client.s3 import join_uri
from kfp_sagemaker.local.sagemaker.hosting.containers import Reply
from kfp_sagemaker.local.storage.records import Document, Record


def is_sampled(endpoint: Record) -> bool:
    config = endpoint.body.get("DataCaptureConfig")
    return bool(
        config and config["EnableCapture"] and random.random() * 100 < config["CurrentSamplingPercentage"]
    )


def event(
    endpoint: Record, variant: str, asked: Reply, answered: Reply, inference_id: str | None
) -> tuple[str, bytes]:
    """Where one invocation is captured, and its JSON line."""
    config, now, event_id = endpoint.body["DataCaptureConfig"], datetime.now(UTC), str(uuid.uuid4())
    modes = {option["CaptureMode"] for option in config["CaptureOptions"]}
    captured = {
        f"endpoint{side}": _payload(config, side, message)
        for side, message in (("Input", asked), ("Output", answered))
        if modes & {side, "InputAndOutput"}
    }
    metadata = {"eventId": event_id, "inferenceTime": f"{now:%Y-%m-%dT%H:%M:%SZ}"}
    if inference_id:
        metadata["inferenceId"] = inference_id
    line = json.dumps({"captureData": captured, "eventMetadata": metadata, "eventVersion": "0"})
    name = f"{now:%Y/%m/%d/%H/%M-%S}-{now.microsecond // 1000:03}-{event_id}.jsonl"
    return join_uri(config["DestinationS3Uri"], endpoint.name, variant, name), f"{line}\n".encode()


def _payload(config: Document, side: str, message: Reply) -> Document:
    content_type = message.headers.get("Content-Type", "")
    as_text = config.get("CaptureContentTypeHeader", {})
    encoding, data = "BASE64", base64.b64encode(message.body).decode()
    for name in ("Csv", "Json"):
        if content_type.partition(";")[0] in as_text.get(f"{name}ContentTypes", []):
            encoding, data = name.upper(), message.body.decode(errors="replace")
    return {"observedContentType": content_type, "mode": side.upper(), "data": data, "encoding": encoding}
