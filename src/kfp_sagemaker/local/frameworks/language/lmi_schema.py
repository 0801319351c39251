"""LMI's own format: `inputs` with `parameters` in, `generated_text` out. Its two handlers differ in it."""

import json
import traceback
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from kfp_sagemaker.local.frameworks.language.engine import Token
from kfp_sagemaker.local.frameworks.language.errors import RequestError, internal, not_here
from kfp_sagemaker.local.frameworks.language.generation import Generation
from kfp_sagemaker.local.frameworks.language.lmi_settings import LmiSettings
from kfp_sagemaker.local.frameworks.language.openai_requests import CompletionRequest

Document = dict[str, Any]

_DEFAULT_TOKENS = 30
_RENAMED = {"max_new_tokens": "max_tokens", "return_full_text": "echo", "ignore_eos_token": "ignore_eos"}
_RENAMED_IF_ASYNC = {"truncate": "truncate_prompt_tokens"}
_RENAMED_IF_ROLLING = {"stop_sequences": "stop"}
_NOT_HERE = ("decoder_input_details", "top_n_tokens", "num_beams", "best_of")
_ROLLING_REASONS = {"stop": "eos_token", "length": "length"}


@dataclass(frozen=True)
class InputsRequest:
    """A request in LMI's format, and the completion that it comes to."""

    settings: LmiSettings
    completion: CompletionRequest
    has_details: bool

    @classmethod
    def of(cls, body: Document, settings: LmiSettings) -> Self:
        if not isinstance(parameters := body.get("parameters", {}), dict):
            raise RequestError("parameters must be a JSON object.")
        if settings.rolling_batch and not isinstance(body["inputs"], str):
            raise RequestError("Invalid request payload. The 'inputs' field must be a string.")
        for name in _NOT_HERE:
            if parameters.get(name):
                raise not_here(f"the parameter {name}")
        names = _RENAMED | (_RENAMED_IF_ROLLING if settings.rolling_batch else _RENAMED_IF_ASYNC)
        fields = {"model": body.get("model"), "prompt": body["inputs"], "stream": body.get("stream", False)}
        fields |= {"max_tokens": _DEFAULT_TOKENS} | {
            names.get(name) or name: value for name, value in parameters.items()
        }
        samples = fields.pop("do_sample", None)
        # Only the older handler is greedy unless it is told otherwise.
        is_unset = samples is None and fields.get("temperature") is None
        if (samples is not None and not samples) or (is_unset and settings.rolling_batch):
            fields["temperature"] = 0
        has_details = bool(fields.pop("details", settings.rolling_batch and settings.tgi_compat))
        return cls(settings, CompletionRequest.model_validate(fields), has_details)

    @property
    def is_like_tgi(self) -> bool:
        return self.settings.rolling_batch and self.settings.tgi_compat

    async def whole_reply(self, generation: Generation) -> Document | list[Document]:
        """Of several inputs, only the first is answered, as on AWS."""
        choice = generation.choices[0]
        tokens = [token async for token in generation.tokens(choice)]
        reply: Document = {"generated_text": choice.echo + "".join(token.text for token in tokens)}
        if self.has_details:
            listed = [self._token(token, generation.spelling(token.id)) for token in tokens]
            reply["details"] = self._details(generation, tokens) | {"tokens": listed}
        return [reply] if self.is_like_tgi else reply

    async def lines(self, generation: Generation) -> AsyncIterator[str]:
        async for chunk in self._chunks(generation):
            line = f"{json.dumps(chunk, ensure_ascii=False)}\n"
            yield f"data: {line}\n" if self.is_like_tgi else line
        if not self.settings.rolling_batch:
            yield "\n\n"  # All that is left of vLLM's chunk of usage, and of its [DONE].

    async def _chunks(self, generation: Generation) -> AsyncIterator[Document]:
        choice, tokens = generation.choices[0], []
        try:
            async for token in generation.tokens(choice):
                tokens.append(token)
                chunk: Document = {"token": self._token(token, token.text)}
                if not self.settings.rolling_batch:
                    chunk = {"index": 0, **chunk, "generated_text": None, "details": None}
                if token.finish_reason:
                    chunk["generated_text"] = choice.echo + "".join(each.text for each in tokens)
                    if self.has_details:
                        chunk["details"] = self._details(generation, tokens)
                yield chunk
        except Exception as error:
            traceback.print_exc()
            yield self._failure(error, "".join(each.text for each in tokens))

    def _failure(self, error: Exception, text: str) -> Document:
        if not self.settings.rolling_batch:
            return internal(error).document()
        token = {"id": -1, "text": "", "log_prob": -1, "special_token": True, "error_msg": str(error)}
        return {"token": token, "generated_text": text, "details": {"finish_reason": "error"}}

    def _token(self, token: Token, text: str) -> Document:
        name = "log_prob" if self.settings.rolling_batch and not self.is_like_tgi else "logprob"
        return {"id": token.id, "text": text, name: token.logprob}

    def _details(self, generation: Generation, tokens: Sequence[Token]) -> Document:
        last, request = tokens[-1], self.completion
        if self.settings.rolling_batch:
            reason = _ROLLING_REASONS[last.finish_reason or "length"]
            return {"finish_reason": reason, "generated_tokens": len(tokens), "inputs": request.prompt}
        # The image really counts one token too many in a stream, and elsewhere gives only a stop string.
        if request.stream:
            counts = {"generated_tokens": len(tokens) + 1, "input_length": len(generation.choices[0].prompt)}
            return {"finish_reason": last.finish_reason, "seed": request.seed, **counts}
        return {
            "finish_reason": last.stop_reason,
            "generated_tokens": len(tokens),
            "seed": request.seed,
            "prefill": [],
        }
