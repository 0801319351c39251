"""Generates text for many requests at once, each with its own adapter."""

import asyncio
import itertools
import weakref
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from kfp_sagemaker.local.frameworks.language.adapter_files import read_adapter
from kfp_sagemaker.local.frameworks.language.engine_settings import EngineSettings
from kfp_sagemaker.local.frameworks.language.growing_text import GrowingText
from kfp_sagemaker.local.frameworks.language.model import Model
from kfp_sagemaker.local.frameworks.language.sampling import Sampling, choose, log_probabilities
from kfp_sagemaker.local.frameworks.language.weights import on_this_host

_Result = TypeVar("_Result")
_DEFAULTS_OF_A_MODEL = ("repetition_penalty", "temperature", "top_k", "top_p", "min_p")


@dataclass(frozen=True)
class Adapter:
    """A loaded adapter. Its weights stay for as long as anything holds it, such as a running request."""

    name: str
    src: str
    key: str


@dataclass(frozen=True)
class Token:
    """One generated token.

    Attributes:
        text: What the reply gains with it. That may be nothing, or what earlier tokens held back.
        alternatives: The likeliest tokens with their log-probabilities, if the request asks for them.
        finish_reason: `stop` or `length`, on the last token.
        stop_reason: The stop string or stop token that ended the sequence.
    """

    id: int
    text: str
    logprob: float
    alternatives: dict[int, float]
    finish_reason: str | None
    stop_reason: str | int | None


class Engine:
    """Requests take turns on one thread, token by token. Settings that do not fit the model raise."""

    def __init__(self, model: Model, settings: EngineSettings) -> None:
        if (settings.max_model_len or 0) > model.context_length:
            raise ValueError(
                f"User-specified max_model_len ({settings.max_model_len}) is greater than the derived "
                f"max_model_len ({model.context_length} in model's config.json)."
            )
        if model.attention_heads % settings.tensor_parallel_size:
            raise ValueError(
                f"Total number of attention heads ({model.attention_heads}) must be divisible by tensor "
                f"parallel size ({settings.tensor_parallel_size})."
            )
        self.model = model
        self.settings = settings
        self.context_length = settings.max_model_len or model.context_length
        self.adapters: dict[str, Adapter] = {}
        own = {} if settings.generation_config == "vllm" else model.generation_config
        config = {**own, **settings.override_generation_config}
        self.default_sampling = {
            name: config[name] for name in _DEFAULTS_OF_A_MODEL if config.get(name) is not None
        }
        self.default_max_tokens: int | None = config.get("max_new_tokens")
        self._thread = ThreadPoolExecutor(1)
        self._random = np.random.default_rng(abs(settings.seed))
        self._keys = (f"adapter{number}" for number in itertools.count())

    async def load_adapter(self, name: str, src: str) -> None:
        """Raises what `read_adapter` does, and ValueError for weights that do not fit the model."""
        if not self.settings.enable_lora:
            raise ValueError("LoRA is not enabled. Use --enable-lora to enable LoRA.")
        weights, scale = read_adapter(Path(on_this_host(src)), self.settings.max_lora_rank)
        adapter = Adapter(name, src, next(self._keys))
        await self._on_thread(self.model.load_adapter, adapter.key, weights, scale)
        weakref.finalize(adapter, self._thread.submit, self.model.unload_adapter, adapter.key).atexit = False
        self.adapters[name] = adapter

    async def generate(
        self, prompt: Sequence[int], sampling: Sampling, adapter: Adapter | None, number: int = 0
    ) -> AsyncGenerator[Token, None]:
        """Computes a token only when it is asked for, so a client that leaves costs nothing more.

        Args:
            number: Which of a request's several samples this is.
        """
        next_logits = self.model.start(adapter.key if adapter else None)
        seed = sampling.seed
        random = self._random if seed is None else np.random.default_rng((seed + number) % 2**64)
        ends, text = self.ends(sampling), GrowingText(self.model, prompt, sampling)
        generated: list[int] = []
        finish_reason = None
        while not finish_reason:
            logits = await self._on_thread(next_logits, generated[-1:] or prompt)
            token = choose(logits, sampling, prompt, generated, ends, random)
            generated.append(token)
            stop_reason: str | int | None = None
            if token not in ends or sampling.include_stop_str_in_output:
                stop_reason = text.add(token, may_stop=len(generated) > sampling.min_tokens)
            if token in ends and token != self.model.end_token:
                stop_reason = token
            if token in ends or stop_reason is not None:
                finish_reason = "stop"
            elif len(generated) == sampling.max_tokens:
                finish_reason = "length"
            logprobs = log_probabilities(logits)
            likeliest = np.argsort(-logprobs)[: sampling.alternatives] if sampling.alternatives else ()
            alternatives = {int(other): float(logprobs[other]) for other in likeliest}
            new_text = text.take(is_last=bool(finish_reason))
            yield Token(token, new_text, float(logprobs[token]), alternatives, finish_reason, stop_reason)

    def ends(self, sampling: Sampling) -> set[int]:
        """The tokens that end a sequence."""
        configured = self.model.generation_config.get("eos_token_id")
        own = [self.model.end_token, *(configured if isinstance(configured, list) else [configured])]
        return {
            token
            for token in (*sampling.stop_token_ids, *([] if sampling.ignore_eos else own))
            if token is not None
        }

    async def _on_thread(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        return await asyncio.wrap_future(self._thread.submit(function, *arguments))
