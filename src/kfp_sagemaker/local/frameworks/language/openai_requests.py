"""The OpenAI requests that vLLM takes, with its additions."""

from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from kfp_sagemaker.local.frameworks.images.framework import warn_once
from kfp_sagemaker.local.frameworks.language.errors import RequestError, not_here

# vLLM acts on these, and a reply without them would mislead.
_NOT_HERE = (
    *("bad_words", "documents", "guided_choice", "guided_grammar", "guided_json", "guided_regex"),
    *("logprob_token_ids", "prompt_embeds", "prompt_logprobs", "reasoning_effort", "repetition_detection"),
    *("response_format", "return_token_ids", "structured_outputs", "thinking_token_budget", "tools"),
    "use_beam_search",
)
_PLAIN_TEXT = {"type": "text"}


class StreamOptions(BaseModel):
    """Which chunks of a stream count its tokens."""

    include_usage: bool | None = False
    continuous_usage_stats: bool | None = False


class Request(BaseModel):
    """What a chat and a completion share. None leaves a setting to the model's own default."""

    model_config = ConfigDict(extra="allow")
    refused_by_vllm: ClassVar[dict[str, str]] = {}

    model: str | None = None
    n: int | None = 1
    max_tokens: int | None = None
    min_tokens: int = 0
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    logit_bias: dict[int, float] | None = None
    allowed_token_ids: list[int] | None = None
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop: str | list[str] | None = None
    stop_token_ids: list[int] | None = None
    ignore_eos: bool = False
    include_stop_str_in_output: bool = False
    skip_special_tokens: bool = True
    truncate_prompt_tokens: int | None = Field(None, ge=-1)
    echo: bool | None = False
    stream: bool | None = False
    stream_options: StreamOptions | None = None
    user: str | None = None

    @model_validator(mode="after")
    def _check_other_fields(self) -> Self:
        if self.stream_options and not self.stream:
            raise RequestError("Stream options can only be defined when `stream=True`.", "stream_options")
        for name, value in (self.model_extra or {}).items():
            if value is None or value == _PLAIN_TEXT:
                continue
            if value and name in self.refused_by_vllm:
                raise RequestError(self.refused_by_vllm[name], name)
            if value and name in _NOT_HERE:
                raise not_here(f"{name} in a request")
            warn_once(f"The field {name!r:.80} of a request has no effect here.")
        return self


class CompletionRequest(Request):
    """A text, or several, to go on from."""

    refused_by_vllm = {"suffix": "suffix is not currently supported"}

    prompt: str | list[int] | list[str] | list[list[int]] = Field(min_length=1)
    max_tokens: int | None = 16
    logprobs: int | None = Field(None, ge=0)
    add_special_tokens: bool = True


class TextPart(BaseModel):
    """A part of a message. vLLM refuses other kinds for a model that reads only text."""

    type: Literal["text"]
    text: str


class Message(BaseModel):
    """One turn of a conversation."""

    model_config = ConfigDict(extra="allow")

    role: str
    content: str | list[TextPart] | None = None

    @property
    def text(self) -> str:
        return (
            "\n".join(part.text for part in self.content)
            if isinstance(self.content, list)
            else self.content or ""
        )


class ChatRequest(Request):
    """A conversation to answer."""

    refused_by_vllm = {
        "chat_template": "Chat template is passed with request, but --trust-request-chat-template is not set."
    }

    messages: list[Message]
    max_completion_tokens: int | None = None
    logprobs: bool | None = False
    top_logprobs: int | None = Field(0, ge=0)
    add_special_tokens: bool = False
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    chat_template_kwargs: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _check_chat_fields(self) -> Self:
        if self.top_logprobs and not self.logprobs:
            raise RequestError("when using `top_logprobs`, `logprobs` must be set to true.", "top_logprobs")
        if self.continue_final_message and self.add_generation_prompt:
            raise RequestError(
                "Cannot set both `continue_final_message` and `add_generation_prompt` to True."
            )
        return self
