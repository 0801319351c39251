"""vLLM's replies to a chat or a completion, whole or in chunks. LMI passes them on as they are."""

import secrets
import time
import traceback
from collections.abc import AsyncIterator, Sequence
from typing import Any

from kfp_sagemaker.local.frameworks.language.engine import Token
from kfp_sagemaker.local.frameworks.language.errors import internal
from kfp_sagemaker.local.frameworks.language.generation import Generation
from kfp_sagemaker.local.frameworks.language.openai_requests import ChatRequest, StreamOptions

Document = dict[str, Any]


async def whole_reply(generation: Generation) -> Document:
    choices, count = [], 0
    for index, choice in enumerate(generation.choices):
        tokens = [token async for token in generation.tokens(choice)]
        text = choice.echo + "".join(token.text for token in tokens)
        message = {"role": "assistant", "content": text, "refusal": None, "reasoning": None}
        content = {"message": message} if _is_chat(generation) else {"text": text}
        choices.append({"index": index, **content, **_about(generation, tokens, 0)})
        count += len(tokens)
    return _head(generation, "chat.completion") | {"choices": choices, "usage": _usage(generation, count)}


async def chunks(generation: Generation) -> AsyncIterator[Document]:
    """A failure becomes the last chunk, since the status 200 has been sent by then."""
    head, count = _head(generation, "chat.completion.chunk"), 0
    options = generation.request.stream_options or StreamOptions()

    def chunk(choice: Document) -> Document:
        counts = options.include_usage and options.continuous_usage_stats
        return head | {"choices": [choice]} | ({"usage": _usage(generation, count)} if counts else {})

    try:
        for index, choice in enumerate(generation.choices):
            if _is_chat(generation):
                delta = {"role": "assistant", "content": ""}
                yield chunk({"index": index, "delta": delta, "logprobs": None, "finish_reason": None})
            echo, offset = choice.echo, 0
            async for token in generation.tokens(choice):
                text, echo, count = echo + token.text, "", count + 1
                content = {"delta": {"content": text}} if _is_chat(generation) else {"text": text}
                yield chunk({"index": index, **content, **_about(generation, [token], offset)})
                offset += len(text)
        if options.include_usage:
            yield head | {"choices": [], "usage": _usage(generation, count)}
    except Exception as error:
        traceback.print_exc()
        yield internal(error).document()


def _is_chat(generation: Generation) -> bool:
    return isinstance(generation.request, ChatRequest)


def _head(generation: Generation, chat_object: str) -> Document:
    prefix, kind = ("chatcmpl", chat_object) if _is_chat(generation) else ("cmpl", "text_completion")
    name = f"{prefix}-{secrets.token_hex(8)}"
    return {"id": name, "object": kind, "created": int(time.time()), "model": generation.model_name}


def _usage(generation: Generation, generated: int) -> Document:
    prompt = generation.prompt_tokens
    return {"prompt_tokens": prompt, "total_tokens": prompt + generated, "completion_tokens": generated}


def _about(generation: Generation, tokens: Sequence[Token], offset: int) -> Document:
    """The fields of a choice besides its text. `offset` is where the tokens start in that."""
    request, logprobs = generation.request, None
    if isinstance(request, ChatRequest):
        logprobs = _chat_logprobs(generation, tokens) if request.logprobs else None
    elif request.logprobs is not None:
        logprobs = _completion_logprobs(generation, tokens, offset)
    return {
        "logprobs": logprobs,
        "finish_reason": tokens[-1].finish_reason,
        "stop_reason": tokens[-1].stop_reason,
    }


def _chat_logprobs(generation: Generation, tokens: Sequence[Token]) -> Document:
    def entry(token: int, logprob: float) -> Document:
        text = generation.spelling(token)
        return {"token": text, "logprob": logprob, "bytes": list(text.encode())}

    return {
        "content": [
            entry(token.id, token.logprob)
            | {"top_logprobs": [entry(*each) for each in token.alternatives.items()]}
            for token in tokens
        ]
    }


def _completion_logprobs(generation: Generation, tokens: Sequence[Token], offset: int) -> Document:
    texts, offsets = [generation.spelling(token.id) for token in tokens], []
    for text in texts:
        offsets.append(offset)
        offset += len(text)
    likeliest = ({token.id: token.logprob, **token.alternatives} for token in tokens)
    return {
        "text_offset": offsets,
        "token_logprobs": [token.logprob for token in tokens],
        "tokens": texts,
        "top_logprobs": [
            {generation.spelling(other): value for other, value in each.items()} for each in likeliest
        ],
    }
