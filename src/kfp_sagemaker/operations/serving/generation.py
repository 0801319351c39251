"""Joins a language model's chunks into the reply that it would have given without streaming."""

from typing import Any

from kfp_sagemaker.operations.serving.language_formats import as_json, choices_in

# A chunk brings the next piece of these, and the whole of any other text.
_SHOWN = ("reasoning", "reasoning_content", "content", "refusal", "text")
_GROWING = {*_SHOWN, "arguments"}
_DEEPEST = 10


def is_chunk(record: Any) -> bool:
    """Whether it is a piece of a chat, of a completion, or of LMI's reply to `inputs`."""
    if not isinstance(record, dict):
        return False
    if isinstance(token := record.get("token"), dict):
        return "text" in token
    if record.get("choices") == []:
        return bool(record.keys() & {"object", "id", "usage"})
    return any(each.keys() & {"delta", "text"} for each in choices_in(record))


class _Pieces(list[str]):
    """A text that is still growing."""


class _Numbered(dict[int, dict[str, Any]]):
    """A list whose items grow, each under its `index`."""


class Generation:
    """The chunks so far."""

    def __init__(self) -> None:
        self._reply: dict[str, Any] = {}
        self._tokens: list[str] = []

    def add(self, chunk: dict[str, Any]) -> str:
        """Returns the new text to show. Of several choices, that is the first one's."""
        if isinstance(token := chunk.get("token"), dict) or "generated_text" in chunk:
            self._reply |= {
                key: chunk[key] for key in ("generated_text", "details") if chunk.get(key) is not None
            }
            text = token.get("text") if isinstance(token, dict) and not token.get("special") else ""
            self._tokens.append(text if isinstance(text, str) else "")
            return self._tokens[-1]
        choices = [{"index": 0, **each} for each in choices_in(chunk)]
        _merge(self._reply, chunk | {"choices": choices}, _DEEPEST)
        return "".join(_new_text(each) for each in choices if not each["index"])

    @property
    def has_begun(self) -> bool:
        """Whether any chunk had a token or a choice, and not only such things as the usage."""
        return bool(self._tokens or self._reply.get("choices"))

    def is_finished(self, choices: int) -> bool:
        """Whether the model has said so, for at least as many choices as were asked for."""
        if self._tokens:
            details, text = self._reply.get("details"), self._reply.get("generated_text")
            has_reason = isinstance(details, dict) and bool(details.get("finish_reason"))
            # Some servers fill in a blank `generated_text` before the end.
            return has_reason or bool(text) or (text == "" and not any(self._tokens))
        found = choices_in(_plain({"choices": self._reply.get("choices")}))
        return len(found) >= max(choices, 1) and all(each.get("finish_reason") for each in found)

    def whole(self) -> str:
        reply = _plain(self._reply)
        if self._tokens:
            return as_json(reply | {"generated_text": reply.get("generated_text") or "".join(self._tokens)})
        if reply.get("object") == "chat.completion.chunk":
            reply["object"] = "chat.completion"
        for choice in choices_in(reply):
            if "delta" in choice:
                choice["message"] = choice.pop("delta")
        return as_json(reply)


def _new_text(choice: dict[str, Any]) -> str:
    fields = delta if isinstance(delta := choice.get("delta"), dict) else choice
    texts = [fields.get(key) for key in _SHOWN]
    if fields.get("reasoning"):  # vLLM has sent the same text under both names.
        texts[1] = None
    calls = fields.get("tool_calls")
    for call in calls if isinstance(calls, list) else ():
        if isinstance(call, dict) and isinstance(function := call.get("function"), dict):
            texts += [function.get("name"), function.get("arguments")]
    return "".join(text for text in texts if isinstance(text, str))


def _merge(whole: dict[str, Any], chunk: dict[str, Any], depth: int) -> None:
    for key, value in chunk.items():
        if value is None or value == []:
            whole.setdefault(key, None if value is None else [])
        elif isinstance(value, str) and key in _GROWING:
            _part(whole, key, _Pieces).append(value)
        elif isinstance(value, dict) and depth:
            _merge(_part(whole, key, dict), value, depth - 1)
        elif isinstance(value, list) and key in ("choices", "tool_calls") and depth:
            items = _part(whole, key, _Numbered)
            for item in (each for each in value if isinstance(each, dict)):
                index = item.get("index")
                _merge(items.setdefault(index if isinstance(index, int) else 0, {}), item, depth - 1)
        elif isinstance(value, list):  # Such as the probabilities of the tokens.
            _part(whole, key, list).extend(value)
        elif value != "" or key not in whole:
            whole[key] = value


def _part(whole: dict[str, Any], key: str, kind: type) -> Any:
    if type(whole.get(key)) is not kind:
        whole[key] = kind()
    return whole[key]


def _plain(value: Any) -> Any:
    if isinstance(value, _Pieces):
        return "".join(value)
    if isinstance(value, _Numbered):
        return [_plain(value[index]) for index in sorted(value)]
    return {key: _plain(item) for key, item in value.items()} if isinstance(value, dict) else value
