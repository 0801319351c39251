"""The requests and the whole replies of language models, in the forms that vLLM and LMI use."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from kfp_sagemaker.core.errors import quoted

_FAILED = ("error", "abort")
# What may stand beside an error, without being a result.
_ERROR_KEYS = {
    *("error", "error_type", "code", "message", "type", "param", "object", "status", "status_code", "detail"),
    *("id", "request_id", "created", "model", "usage"),
}


def parsed(text: bytes | str) -> Any:
    """The value of JSON text, or None."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None


def as_json(document: Any) -> str:
    """Compact JSON with legible text. Halves of a surrogate pair are joined, and a lone one is replaced."""
    text = json.dumps(document, ensure_ascii=False, separators=(",", ":"))
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


@dataclass(frozen=True)
class Prompt:
    """What a request's body tells of its reply.

    Attributes:
        is_for_generation: It has the form of a request for text: `messages`, `prompt` or `inputs`.
        asks_for_stream: It is one, and has `"stream": true`.
        choices: How many texts it asks for.
    """

    is_for_generation: bool = False
    asks_for_stream: bool = False
    choices: int = 1

    @classmethod
    def of(cls, body: bytes) -> Self:
        if not isinstance(request := parsed(body), dict):
            return cls()
        forms: dict[str, Any] = {"messages": list, "prompt": str | list, "inputs": str}
        if not any(isinstance(request.get(key), form) for key, form in forms.items()):
            return cls()
        count, prompts = request.get("n"), request.get("prompt")
        choices = count if isinstance(count, int) else 1
        if isinstance(prompts, list) and not any(isinstance(each, int) for each in prompts):  # Not token ids.
            choices *= len(prompts)
        return cls(True, request.get("stream") is True, choices)


def asking_for_stream(body: bytes) -> bytes:
    """A request for text with `"stream": true`, without which no engine streams. Any other stays as it is."""
    prompt = Prompt.of(body)
    if not prompt.is_for_generation or prompt.asks_for_stream:
        return body
    return as_json(parsed(body) | {"stream": True}).encode()


def choices_in(document: Any) -> list[dict[str, Any]]:
    choices = document.get("choices") if isinstance(document, dict) else None
    return [each for each in choices if isinstance(each, dict)] if isinstance(choices, list) else []


def error_in(document: Any, *, is_from_engine: bool) -> str:
    """The failure that a reply or a chunk reports under status 200, or "".

    Args:
        is_from_engine: Otherwise `error` may be one of the user's own results, and needs a status beside it.
    """
    if isinstance(document, list):  # LMI's reply in TGI's form, or one for each of several inputs.
        generations = (each for each in document if isinstance(each, dict) and "generated_text" in each)
        return next(filter(None, (error_in(each, is_from_engine=True) for each in generations)), "")
    if not isinstance(document, dict):
        return ""
    is_generation = bool(document.keys() & {"generated_text", "token", "choices"})
    error = document if document.get("object") == "error" else document.get("error")
    if error and isinstance(error, str | dict):
        code = (error if isinstance(error, dict) else {}).get("code") or document.get("code")
        is_only_error = document.keys() <= _ERROR_KEYS
        has_status = isinstance(code, int) and code >= 400
        if (is_from_engine and (is_generation or is_only_error)) or (has_status and is_only_error):
            return quoted(error.get("message") or error if isinstance(error, dict) else error, 1000)
    for each in (*choices_in(document), document.get("details")) if is_generation else ():
        if isinstance(each, dict) and each.get("finish_reason") in _FAILED:
            return f"its finish reason is {quoted(each['finish_reason'])}"
    return ""


def generated_texts(reply: Any) -> list[str] | None:
    """What the model wrote, apart from its reasoning. None if the reply is in no engine's form."""
    items = reply if isinstance(reply, list) else [reply]
    if items and all(isinstance(each, dict) and "generated_text" in each for each in items):
        return [text for each in items for text in _strings(each["generated_text"])]
    if not (choices := [each for each in choices_in(reply) if each.keys() & {"message", "text"}]):
        return None
    texts: list[str] = []
    for choice in choices:
        message = choice.get("message", {})
        if isinstance(message, dict):
            calls = message.get("tool_calls") if isinstance(message.get("tool_calls"), list) else []
            functions = [each.get("function") for each in calls or [] if isinstance(each, dict)]
            message = [message.get("content"), message.get("refusal"), functions]
        texts += _strings([choice.get("text"), message])
    return texts


def missed_expectation(reply: str, expected: str) -> str:
    """Why the reply does not say the expected text, or "".

    A language model's reply is judged by its text alone, so that neither JSON's escapes nor its keys count.
    """
    document = parsed(reply)
    if (texts := generated_texts(document)) is not None:
        if any(expected in text for text in texts):
            return ""
        return f"the generated text {quoted(' '.join(texts), 500)} does not contain {quoted(expected)}."
    if expected in reply or any(expected in text for text in _strings(document)):
        return ""
    return f"the reply {quoted(reply, 500)} does not contain {quoted(expected)}."


def _strings(value: Any) -> Iterator[str]:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict | list):
            pending += reversed(item.values() if isinstance(item, dict) else item)
