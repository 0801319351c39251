"""What the engine needs of a language model."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

# Takes the tokens that one sequence has gained, and returns the logits of its next token.
NextLogits = Callable[[Sequence[int]], NDArray[Any]]


class Model(Protocol):
    """A model with its tokenizer. Whatever touches the weights is called from one thread.

    Attributes:
        generation_config: What the model's generation_config.json holds.
        end_token: The tokenizer's end of a sequence.
    """

    context_length: int
    attention_heads: int
    vocabulary_size: int
    generation_config: Mapping[str, Any]
    end_token: int | None

    def encode(self, text: str, add_special_tokens: bool) -> list[int]: ...

    def decode(self, tokens: Sequence[int], skip_special_tokens: bool) -> str: ...

    def chat_text(self, messages: list[dict[str, Any]], options: Mapping[str, Any]) -> str:
        """The prompt for a conversation. Raises ValueError if the template refuses it."""

    def start(self, adapter: str | None) -> NextLogits:
        """Begins a sequence. Its steps may alternate with those of others, whatever their adapters."""

    def load_adapter(self, key: str, weights: Path, scale: float) -> None:
        """Adds a LoRA adapter, whose product is multiplied by `scale`."""

    def unload_adapter(self, key: str) -> None: ...
