"""Reading a stream, with seeded choices of its text, its form, its parts and where it breaks."""

import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kfp_sagemaker.aws.client.event_streams import BrokenStreamError
from kfp_sagemaker.operations.serving import stream_reader
from kfp_sagemaker.operations.serving.language_formats import Prompt, generated_texts
from kfp_sagemaker.operations.serving.stream_reader import StreamReader
from support.language_streams import (
    as_bare_events,
    as_events,
    as_lines,
    chat_chunks,
    completion_chunks,
    token_chunks,
)

seeded = settings(derandomize=True, max_examples=60, deadline=None)
AWKWARD = ["data: ", "[DONE]", '{"error": "x"}', "\n", "\r\n", "\u2028", "\x85", "é", "語", "🙂", '"', "\\"]
TOKENS = st.lists(st.sampled_from(AWKWARD) | st.text("ab ", max_size=4), min_size=1, max_size=8)
CHUNKS = st.sampled_from([chat_chunks, completion_chunks, token_chunks])
WRAPPING = st.sampled_from([as_events, as_lines, as_bare_events])
PART_SIZES = st.lists(st.integers(1, 200), min_size=1, max_size=5)
ERRORS = [
    {"error": {"message": "out of memory", "code": 500}},
    {"error": "out of memory", "code": 424},
    {"id": "c", "model": "m", "error": {"message": "out of memory"}},
    {"object": "error", "message": "out of memory"},
    {"choices": [{"index": 0, "delta": {}, "finish_reason": "abort"}]},
    {"token": {"text": ""}, "generated_text": "", "details": {"finish_reason": "error"}},
]
FOR_TEXT = Prompt(is_for_generation=True)
USAGE = {"choices": [], "usage": {"total_tokens": 9}}


def read(stream, sizes=(1,), prompt=FOR_TEXT):
    """What is shown, and the whole reply."""
    shown, place = [], 0
    reader = StreamReader(prompt, shown.append)
    for size in itertools.cycle(sizes):
        reader.feed(stream[place : place + size])
        if (place := place + size) >= len(stream):
            break
    whole = reader.finish()
    return "".join(shown), whole


@seeded
@given(TOKENS, CHUNKS, WRAPPING, st.booleans(), PART_SIZES)
def test_the_text_is_the_same_however_it_is_wrapped_and_split(tokens, chunks, wrap, ascii_only, sizes):
    shown, whole = read(wrap(chunks(tokens), ascii_only), sizes)
    assert [shown] == generated_texts(json.loads(whole)) == ["".join(tokens)]


@seeded
@given(TOKENS, CHUNKS, WRAPPING, PART_SIZES, st.data())
def test_a_stream_that_ends_before_its_last_chunk_does_fails(tokens, chunks, wrap, sizes, data):
    stream = wrap(chunks(tokens))
    end = data.draw(st.integers(0, stream.rindex(b"}")))
    with pytest.raises(BrokenStreamError, match=r"cut short|ended before"):
        read(stream[:end], sizes)


@seeded
@given(TOKENS, CHUNKS, WRAPPING, st.sampled_from(ERRORS), PART_SIZES, st.data())
def test_an_error_fails_the_stream_wherever_it_stands(tokens, chunks, wrap, error, sizes, data):
    records = chunks(tokens)
    records.insert(data.draw(st.integers(0, len(records))), error)
    with pytest.raises(BrokenStreamError, match=r"reports an error: .*(out of memory|finish reason)"):
        read(wrap(records), sizes)


@seeded
@given(st.lists(st.sampled_from([*AWKWARD[3:], "a", ":", "{}", "data: a\n"]), min_size=1), PART_SIZES)
def test_any_other_stream_is_passed_on_as_it_came(pieces, sizes):
    text = "".join(pieces)
    assert read(text.encode(), sizes, Prompt()) == (text, text.encode())


JSON = st.recursive(
    st.none() | st.integers(0, 2) | st.sampled_from(["", "a"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(
                ["choices", "delta", "index", "text", "token", "tool_calls", "function", "details"]
            ),
            inner,
            max_size=3,
        )
    ),
    max_leaves=6,
)


@seeded
@given(st.lists(st.dictionaries(st.sampled_from(["choices", "token", "details"]), JSON), max_size=3))
def test_chunks_of_any_shape_give_json_or_a_message(records):
    try:
        _, whole = read(as_events([*chat_chunks(["a"]), *records]), [1000])
    except BrokenStreamError as error:
        assert str(error).startswith("The stream")
    else:
        assert isinstance(json.loads(whole), dict)


def test_a_chat_is_joined_into_the_reply_of_a_plain_call():
    def chunk(index, finish_reason=None, **delta):
        choice = {"index": index, "delta": delta, "finish_reason": finish_reason}
        return {"id": "c", "object": "chat.completion.chunk", "choices": [choice]}

    records = [
        chunk(
            1, role="assistant", tool_calls=[{"index": 0, "function": {"name": "add", "arguments": "[1,"}}]
        ),
        chunk(0, role="assistant", reasoning="Hm. "),
        chunk(1, "tool_calls", tool_calls=[{"index": 0, "function": {"arguments": "2]"}}]),
        chunk(0, content="\ud83d"),
        chunk(0, "stop", content="\ude42"),
        {"id": "c", "choices": [], "usage": {"total_tokens": 9}},
    ]
    call = {"index": 0, "function": {"name": "add", "arguments": "[1,2]"}}
    messages = [{"reasoning": "Hm. ", "content": "🙂"}, {"tool_calls": [call]}]
    assert json.loads(read(as_lines(records, ascii_only=True))[1]) == {
        "id": "c",
        "object": "chat.completion",
        "choices": [
            {"index": index, "finish_reason": reason, "message": {"role": "assistant", **messages[index]}}
            for index, reason in enumerate(["stop", "tool_calls"])
        ],
        "usage": {"total_tokens": 9},
    }


@pytest.mark.parametrize(
    ("stream", "prompt", "message"),
    [
        (as_lines(completion_chunks(["a"])), Prompt(True, choices=2), "never said that it had finished"),
        (as_lines(chat_chunks(["a"])).replace(b'"a"', b"a"), FOR_TEXT, "a line that is no JSON"),
        (b"data: one\n\nevent: error\ndata: no room\n\n", Prompt(), "reports an error: 'no room'"),
        (b"", Prompt(), "ended before any"),
        (as_events([USAGE]), FOR_TEXT, "ended before any"),
        (as_lines([{}, USAGE, *chat_chunks(["a"])[:-1]]), FOR_TEXT, "never said"),
        (as_lines([{"token": {"text": "a"}, "generated_text": ""}]), FOR_TEXT, "never said"),
        (as_lines([{"token": {"text": "a"}, "details": {"finish_reason": None}}]), FOR_TEXT, "never said"),
        (as_lines(completion_chunks(["a"])), Prompt.of(b'{"prompt": ["a", "b"]}'), "never said"),
    ],
    ids=[
        *("a choice is missing", "a damaged line", "an own server's error", "nothing", "only the usage"),
        *("cut after chunks without text", "a blank whole text", "a null reason", "a prompt is unanswered"),
    ],
)
def test_streams_that_fail(stream, prompt, message):
    with pytest.raises(BrokenStreamError, match=message):
        read(stream, prompt=prompt)


def test_text_without_line_ends_is_shown_at_once():
    shown = []
    StreamReader(Prompt(), shown.append).feed(b"Once upon")
    assert shown == ["Once upon"]


@pytest.mark.parametrize("stream", [b"a" * 2000, as_lines(token_chunks(["a" * 50] * 30))], ids=["own", "lmi"])
def test_a_reply_has_a_limit(stream, monkeypatch):
    monkeypatch.setattr(stream_reader, "MAX_REPLY_BYTES", 1000)
    with pytest.raises(BrokenStreamError, match="longer than"):
        read(stream, [100])
