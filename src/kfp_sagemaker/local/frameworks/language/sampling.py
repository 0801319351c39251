"""Chooses the next token from a model's logits, by vLLM's rules and in its order."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kfp_sagemaker.local.frameworks.language.errors import RequestError

_GREEDY_BELOW = 1e-5
_LEAST_TEMPERATURE = 1e-2


@dataclass(frozen=True)
class Sampling:
    """How one request's tokens are chosen, and where they end. Values that vLLM refuses raise.

    Attributes:
        alternatives: How many of the likeliest tokens to report beside each chosen one.
    """

    max_tokens: int
    min_tokens: int = 0
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    allowed_token_ids: Sequence[int] = ()
    seed: int | None = None
    stop: Sequence[str] = ()
    stop_token_ids: Sequence[int] = ()
    ignore_eos: bool = False
    include_stop_str_in_output: bool = False
    skip_special_tokens: bool = True
    alternatives: int = 0

    def __post_init__(self) -> None:
        rules = {
            "presence_penalty": (-2 <= self.presence_penalty <= 2, "be in [-2, 2]"),
            "frequency_penalty": (-2 <= self.frequency_penalty <= 2, "be in [-2, 2]"),
            "repetition_penalty": (0 < self.repetition_penalty < math.inf, "be greater than zero"),
            "temperature": (0 <= self.temperature <= 2, "be in [0, 2]"),
            "top_p": (0 < self.top_p <= 1, "be in (0, 1]"),
            "top_k": (self.top_k >= -1, "be 0 (disable), or at least 1"),
            "min_p": (0 <= self.min_p <= 1, "be in [0, 1]"),
            "max_tokens": (self.max_tokens >= 1, "be at least 1"),
            "min_tokens": (0 <= self.min_tokens <= self.max_tokens, f"be in [0, {self.max_tokens}]"),
        }
        for name, (holds, rule) in rules.items():
            if not holds:
                raise RequestError(f"{name} must {rule}, got {getattr(self, name)}.", name)
        if "" in self.stop:
            raise RequestError("stop cannot contain an empty string.", "stop")

    @property
    def is_greedy(self) -> bool:
        return self.temperature < _GREEDY_BELOW


def log_probabilities(logits: NDArray[Any]) -> NDArray[Any]:
    shifted: NDArray[Any] = logits - logits.max()
    shifted -= np.log(np.exp(shifted).sum())
    return shifted


def choose(
    logits: NDArray[Any],
    sampling: Sampling,
    prompt: Sequence[int],
    generated: Sequence[int],
    ends: Collection[int],
    random: np.random.Generator,
) -> int:
    """`ends` are the tokens that would end the sequence, which `min_tokens` holds back."""
    scores = logits.astype(np.float64)
    if sampling.allowed_token_ids:
        scores[np.isin(np.arange(len(scores)), sampling.allowed_token_ids, invert=True)] = -np.inf
    for token, bias in sampling.logit_bias.items():
        scores[token] += bias
    if len(generated) < sampling.min_tokens:
        scores[list(ends)] = -np.inf
    if (penalty := sampling.repetition_penalty) != 1:
        seen = list({*prompt, *generated})
        scores[seen] *= np.where(scores[seen] > 0, 1 / penalty, penalty)
    if sampling.frequency_penalty or sampling.presence_penalty:
        for token, count in Counter(generated).items():
            scores[token] -= sampling.frequency_penalty * count + sampling.presence_penalty
    if sampling.is_greedy:
        return int(scores.argmax())
    weights = _likeliest(
        np.exp((scores - scores.max()) / max(sampling.temperature, _LEAST_TEMPERATURE)), sampling
    )
    return int(random.choice(len(weights), p=weights / weights.sum()))


def _likeliest(weights: NDArray[Any], sampling: Sampling) -> NDArray[Any]:
    """Zeroes what min_p, top_k and top_p rule out. The likeliest token has the weight 1."""
    weights[weights < sampling.min_p] = 0
    if 0 < sampling.top_k < len(weights):
        weights[weights < np.partition(weights, -sampling.top_k)[-sampling.top_k]] = 0
    if sampling.top_p < 1:
        rising = np.argsort(weights)[:-1]
        weights[rising[np.cumsum(weights[rising]) <= (1 - sampling.top_p) * weights.sum()]] = 0
    return weights
