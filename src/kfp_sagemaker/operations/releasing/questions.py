"""The requests with which a model is tested: the user's checks, and captured ones."""

import logging
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from kfp_sagemaker.aws.captured_traffic import CapturedCall, Payload, capture_folder, captured_calls
from kfp_sagemaker.aws.client.session import Aws, AwsError
from kfp_sagemaker.aws.resources.resource import Description
from kfp_sagemaker.aws.validation.constraints import violations
from kfp_sagemaker.core.errors import InputError, ServiceError, near_miss, quoted
from kfp_sagemaker.core.inputs import is_blank
from kfp_sagemaker.core.values import as_text, is_utf8
from kfp_sagemaker.step.plan import Planner

log = logging.getLogger(__name__)

_KEYS = ("body", "content_type", "accept", "expect", "target_model")
_LONGEST_HEADER = 1024
_ANY_CALL = {"EndpointName": "any", "Body": b""}
_MOST_REPLAYED_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Question:
    """A request to ask a model.

    Attributes:
        expect: Text that the reply must contain.
        target_model: The archive to ask, of a folder of models.
        captured_reply: What the endpoint answered when it captured the request.
        is_captured: It is a user's. Neither it nor any reply or error that it causes may be shown.
    """

    body: bytes = field(repr=False)
    content_type: str
    accept: str = ""
    expect: str = ""
    target_model: str = ""
    captured_reply: Payload | None = field(default=None, repr=False)
    is_captured: bool = False


def read_checks(checks: list[Any], planner: Planner) -> tuple[Question, ...]:
    """The input `checks`. Each faulty one is refused, so that no typo can count against a model."""
    questions = []
    for number, check in enumerate(checks, 1):
        try:
            questions.append(_check(check))
        except InputError as error:
            planner.refuse(f"check {number} {error}", "checks")
    return tuple(questions)


def _check(check: Any) -> Question:
    if not isinstance(check, dict):
        raise InputError('is no map. Write it as {"body": "1,2,3", "content_type": "text/csv"}.')
    given = {str(key).strip().lower().replace("-", "_"): value for key, value in check.items()}
    for key in given:
        if key not in _KEYS:
            remedy = near_miss(key, _KEYS) or f" It takes {', '.join(_KEYS)}."
            raise InputError(f"has the unknown key {quoted(key)}.{remedy}")
    texts = {key: as_text(value) for key, value in given.items() if not is_blank(value)}
    if "body" not in texts:
        raise InputError("has no body. Give the request to send.")
    if texts["body"].startswith("file://"):
        raise InputError("names a file as body, which is not read. Give the request's text itself.")
    if not all(map(is_utf8, texts.values())):
        raise InputError("is not UTF-8 text. Retype it.")
    if isinstance(given.get("expect"), dict | list):
        raise InputError("has a map or a list as expect. Give text that the reply must contain, in quotes.")
    for key in ("content_type", "accept"):
        if key in texts and not (isinstance(given[key], str) and _is_media_type(texts[key].strip())):
            raise InputError(f"has the {key} {quoted(given[key])}. Give a media type, such as text/csv.")
    target = texts.get("target_model", "").strip()
    if target and violations("InvokeEndpoint", _ANY_CALL | {"TargetModel": target}, "sagemaker-runtime"):
        raise InputError(f"has the target_model {quoted(target)}. Give an archive's path, such as a.tar.gz.")
    content_type = texts.get("content_type", "application/json").strip()
    if isinstance(given["body"], dict | list) and "json" not in content_type.lower():
        raise InputError(
            f"has a map or a list as body, which is sent as JSON. For {content_type}, give text."
        )
    accept = texts.get("accept", "").strip()
    return Question(texts["body"].encode(), content_type, accept, texts.get("expect", ""), target)


def _is_media_type(text: str) -> bool:
    return "/" in text and text.isascii() and text.isprintable() and len(text) <= _LONGEST_HEADER


def captured_questions(
    aws: Aws, endpoint: Description, variant: str, since: datetime | None, limit: int
) -> list[Question]:
    """The newest requests that the variant has captured, or the endpoint's if it has none."""
    for folder in (capture_folder(endpoint, variant), capture_folder(endpoint)):
        try:
            if folder and limit and (questions := _newest(aws, folder, since, limit)):
                return questions
        except AwsError as error:
            raise ServiceError(
                f"The captured requests in {folder} cannot be read. {error} "
                "Grant what `kfp-sagemaker policy` prints, or set replay_limit to 0."
            ) from None
    return []


def _newest(aws: Aws, folder: str, since: datetime | None, limit: int) -> list[Question]:
    questions, size, damaged = list[Question](), 0, 0
    for call in captured_calls(aws, folder, since):
        damaged += call is None
        if call and call.request:
            questions.append(_replayed(call, call.request))
            size += len(call.request.body) + (len(call.reply.body) if call.reply else 0)
            if len(questions) == limit or size >= _MOST_REPLAYED_BYTES:
                break
    if damaged:
        log.warning("%d damaged records in %s are left out of the replay.", damaged, folder)
    return questions


def _replayed(call: CapturedCall, request: Payload) -> Question:
    """Capture keeps no Accept header, so the type of the reply stands in for it."""
    accept = call.reply.content_type.partition(";")[0].strip() if call.reply else ""
    return Question(
        request.body,
        request.content_type if _is_media_type(request.content_type) else "",
        accept if _is_media_type(accept) else "",
        captured_reply=call.reply,
        is_captured=True,
    )
