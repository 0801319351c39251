"""Turns tokens into text as they come."""

from collections.abc import Sequence

from kfp_sagemaker.local.frameworks.language.model import Model
from kfp_sagemaker.local.frameworks.language.sampling import Sampling

_CONTEXT_TOKENS = 5  # Whether a token starts with a space can depend on those before it.
_HALF_A_CHARACTER = "\N{REPLACEMENT CHARACTER}"


class GrowingText:
    """Holds back half a character, and whatever may yet turn out to be the start of a stop string."""

    def __init__(self, model: Model, prompt: Sequence[int], sampling: Sampling) -> None:
        self._model = model
        self._sampling = sampling
        self._read = list(prompt[-_CONTEXT_TOKENS:])
        self._unread: list[int] = []
        self._text = ""
        self._sent = 0

    def add(self, token: int, may_stop: bool) -> str | None:
        """Returns the stop string that the token completes, if any. The text then ends there."""
        self._unread.append(token)
        before, after = self._decode(self._read), self._decode(self._read + self._unread)
        if len(after) <= len(before) or after.endswith(_HALF_A_CHARACTER):
            return None
        self._read, self._unread, old_length = self._unread, [], len(self._text)
        self._text += after[len(before) :]
        starts = {
            stop: self._text.find(stop, max(0, old_length - len(stop) + 1)) for stop in self._sampling.stop
        }
        ends = {stop: start + len(stop) for stop, start in starts.items() if start >= 0}
        if not ends or not may_stop:
            return None
        first = min(ends, key=ends.__getitem__)
        self._text = self._text[: (ends if self._sampling.include_stop_str_in_output else starts)[first]]
        return first

    def take(self, is_last: bool) -> str:
        """The text that is safe to send, and has not been taken yet."""
        keeps_stop = is_last or self._sampling.include_stop_str_in_output
        held = 0 if keeps_stop else max(map(len, self._sampling.stop), default=1) - 1
        start, self._sent = self._sent, max(self._sent, len(self._text) - held)
        return self._text[start : self._sent]

    def _decode(self, tokens: list[int]) -> str:
        return self._model.decode(tokens, self._sampling.skip_special_tokens)
