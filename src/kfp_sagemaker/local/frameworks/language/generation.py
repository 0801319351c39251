"""Checks a request against the engine, before its first byte is answered."""

from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self, cast

from kfp_sagemaker.local.frameworks.language.engine import Adapter, Engine, Token
from kfp_sagemaker.local.frameworks.language.errors import RequestError, not_found, not_here
from kfp_sagemaker.local.frameworks.language.openai_requests import ChatRequest, CompletionRequest
from kfp_sagemaker.local.frameworks.language.sampling import Sampling

AnyRequest = ChatRequest | CompletionRequest
_MOST_SAMPLES = 16384
_MOST_BIAS = 100.0


@dataclass(frozen=True)
class Choice:
    """One sequence of a reply. `echo` is the text that its reply starts with."""

    prompt: list[int]
    sampling: Sampling
    number: int
    echo: str


@dataclass(frozen=True)
class Generation:
    """A request that the engine has accepted."""

    engine: Engine
    request: AnyRequest
    adapter: Adapter | None
    choices: list[Choice]

    @classmethod
    def of(cls, engine: Engine, request: AnyRequest) -> Self:
        """Raises RequestError where vLLM would refuse the request."""
        adapter = engine.adapters.get(request.model or "")
        if request.model and not adapter and request.model not in engine.settings.served_model_name:
            raise not_found(f"The model `{request.model}` does not exist.", "model")
        samples = 1 if request.n is None else request.n
        if not 1 <= samples <= _MOST_SAMPLES:
            raise RequestError(f"n must be in [1, {_MOST_SAMPLES}], got {samples}.", "n")
        choices = []
        for tokens, text in _prompts(engine, request):
            prompt = _fitted(engine, request, tokens)
            sampling = _sampling(engine, request, len(prompt))
            if samples > 1 and sampling.is_greedy:
                raise RequestError(f"n must be 1 when using greedy sampling, got {samples}.", "n")
            choices += [
                Choice(prompt, sampling, number, text if request.echo else "") for number in range(samples)
            ]
        return cls(engine, request, adapter, choices)

    @property
    def model_name(self) -> str:
        return self.adapter.name if self.adapter else self.engine.settings.served_model_name[0]

    @property
    def prompt_tokens(self) -> int:
        return sum(len(choice.prompt) for choice in self.choices if not choice.number)

    def tokens(self, choice: Choice) -> AsyncGenerator[Token, None]:
        return self.engine.generate(choice.prompt, choice.sampling, self.adapter, choice.number)

    def spelling(self, token: int) -> str:
        return self.engine.model.decode([token], skip_special_tokens=False)


def _prompts(engine: Engine, request: AnyRequest) -> list[tuple[list[int], str]]:
    """The tokens of each prompt, and the text that `echo` repeats."""
    if isinstance(request, ChatRequest):
        messages = [{**each.model_dump(), "content": each.text} for each in request.messages]
        options = {
            **engine.settings.default_chat_template_kwargs,
            **(request.chat_template_kwargs or {}),
            **request.model_dump(include={"add_generation_prompt", "continue_final_message"}),
        }
        try:
            text = engine.model.chat_text(messages, options)
        except ValueError as error:
            raise RequestError(str(error), "messages") from None
        goes_on = messages and messages[-1]["role"] == "assistant"
        return [(_encoded(engine, request, text), messages[-1]["content"] if goes_on else "")]
    if request.echo and request.logprobs is not None:
        raise not_here("the log-probabilities of a prompt")
    is_one = isinstance(request.prompt, str) or isinstance(request.prompt[0], int)
    prompts = []
    for prompt in cast(list[str | list[int]], [request.prompt] if is_one else request.prompt):
        if isinstance(prompt, str):
            prompts.append((_encoded(engine, request, prompt), prompt))
        else:
            _require_known(engine, prompt, "prompt")
            prompts.append((prompt, engine.model.decode(prompt, skip_special_tokens=False)))
    return prompts


def _encoded(engine: Engine, request: AnyRequest, text: str) -> list[int]:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise RequestError("The prompt holds half of a surrogate pair, which is no character.") from None
    return engine.model.encode(text, request.add_special_tokens)


def _fitted(engine: Engine, request: AnyRequest, tokens: list[int]) -> list[int]:
    """The prompt, cut if the request says so. It must leave room for the reply."""
    reply = _asked_tokens(request) or 0
    room = engine.context_length - max(reply, 1)
    if (limit := request.truncate_prompt_tokens) is not None:
        kept = room if limit == -1 else limit
        tokens = tokens[-kept:] if kept > 0 else []
    if not tokens:
        raise RequestError("The decoder prompt cannot be empty", "prompt")
    if len(tokens) > room:
        raise RequestError(
            f"This model's maximum context length is {engine.context_length} tokens. However, you requested "
            f"{reply} output tokens and your prompt contains {len(tokens)} input tokens, for a total of "
            f"{reply + len(tokens)} tokens. Please reduce the length of the input prompt or the number of "
            "requested output tokens.",
            "input_tokens",
        )
    return tokens


def _asked_tokens(request: AnyRequest) -> int | None:
    if isinstance(request, ChatRequest) and request.max_completion_tokens is not None:
        return request.max_completion_tokens
    return request.max_tokens


def _sampling(engine: Engine, request: AnyRequest, prompt_length: int) -> Sampling:
    room, asked = engine.context_length - prompt_length, _asked_tokens(request)
    alternatives = (request.top_logprobs if isinstance(request, ChatRequest) else request.logprobs) or 0
    if 0 <= engine.settings.max_logprobs < alternatives:
        raise RequestError(
            f"Requested sample logprobs of {alternatives}, which is greater than max allowed: "
            f"{engine.settings.max_logprobs}",
            "logprobs",
        )
    if request.allowed_token_ids == []:
        raise RequestError("allowed_token_ids is not None and empty!", "allowed_token_ids")
    for name in ("logit_bias", "allowed_token_ids", "stop_token_ids"):
        _require_known(engine, list(getattr(request, name) or ()), name)
    given: dict[str, Any] = request.model_dump(
        include={each.name for each in fields(Sampling)}, exclude_none=True
    ) | {
        "max_tokens": min(room, engine.default_max_tokens or room) if asked is None else asked,
        "stop": [request.stop] if isinstance(request.stop, str) else request.stop or [],
        "seed": None if request.seed == -1 else request.seed,
        "logit_bias": {
            token: min(_MOST_BIAS, max(-_MOST_BIAS, bias))
            for token, bias in (request.logit_bias or {}).items()
        },
        "alternatives": alternatives,
    }
    sampling = Sampling(**engine.default_sampling | given)
    allowed = set(sampling.allowed_token_ids)
    if sampling.min_tokens and allowed and allowed <= engine.ends(sampling):
        raise RequestError(
            "allowed_token_ids has only tokens that min_tokens rules out.", "allowed_token_ids"
        )
    return sampling


def _require_known(engine: Engine, tokens: Sequence[int], field: str) -> None:
    if unknown := [token for token in tokens if not 0 <= token < engine.model.vocabulary_size]:
        raise RequestError(f"Token id {unknown[0]} is out of vocabulary", field)
