"""The streams that vLLM and LMI would send for given tokens."""

import json

CHAT = json.dumps({"messages": [{"role": "user", "content": "Hello?"}]})


def chat_chunks(tokens):
    deltas = [{"role": "assistant", "content": ""}, *({"content": token} for token in tokens)]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": "stop"})
    return [{"id": "c", "object": "chat.completion.chunk", "choices": [each]} for each in choices]


def completion_chunks(tokens):
    choices = [{"index": 0, "text": token, "finish_reason": None} for token in tokens]
    choices.append({"index": 0, "text": "", "finish_reason": "length"})
    return [{"object": "text_completion", "choices": [each]} for each in choices]


def token_chunks(tokens):
    chunks = [{"token": {"id": 1, "text": each}, "generated_text": None, "details": None} for each in tokens]
    return [*chunks, {"token": {"id": 2, "text": ""}, "generated_text": "".join(tokens), "details": None}]


def as_events(chunks, ascii_only=False):
    """As vLLM sends them."""
    events = (f"data: {json.dumps(each, ensure_ascii=ascii_only)}\n\n" for each in chunks)
    return f"{''.join(events)}data: [DONE]\n\n".encode()


def as_lines(chunks, ascii_only=False):
    """As LMI sends them."""
    lines = (f"{json.dumps(each, ensure_ascii=ascii_only)}\n" for each in chunks)
    return f"{''.join(lines)}\n".encode()


def as_bare_events(chunks, ascii_only=False):
    """With the liberties that the standard for server-sent events allows, and no [DONE]."""
    events = (
        f": ping\r\nid: 1\r\ndata:{json.dumps(each, ensure_ascii=ascii_only)}\r\n\r\n" for each in chunks
    )
    return "".join(events).encode()
