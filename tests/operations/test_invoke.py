"""`invoke` on the simulated account: streams, expectations, sleeping components and models that load."""

import json
import logging
import struct
import zlib

import pytest
from botocore.eventstream import EventStream
from botocore.parsers import EventStreamJSONParser
from urllib3.exceptions import ProtocolError

from kfp_sagemaker.aws.client.api_models import service_model
from kfp_sagemaker.aws.client.event_streams import BrokenStreamError, payload_parts
from kfp_sagemaker.core.errors import InputError, ServiceError
from support.endpoints import hosting_world
from support.language_streams import CHAT, as_events, as_lines, chat_chunks
from support.simulated.replies import error
from support.simulated.world import on_first
from support.sleeping import sleeping_world
from support.steps import run

TOKENS = ['Say "ca', 'fé"', " twice"]
TEXT = "".join(TOKENS)
STREAM = as_events(chat_chunks(TOKENS))
STREAMING_CHAT = json.dumps(json.loads(CHAT) | {"stream": True})


def invoke(answer, world=None, **inputs):
    world = world or hosting_world("one")
    world.answer = answer if callable(answer) else lambda model, request: answer
    return run("invoke", world.connect(), **{"endpoint_name": "live", "body": CHAT} | inputs)["response"]


def test_a_stream_is_shown_before_it_ends_and_joined(capsys):
    def parts(model, request):
        assert json.loads(request["Body"])["stream"] is True
        yield STREAM[:-60]
        assert capsys.readouterr() == ("", '| Say "café" ')
        yield STREAM[-60:]

    assert json.loads(invoke(parts, stream=True, expect=TEXT))["choices"][0]["message"]["content"] == TEXT


def test_a_body_that_asks_for_a_stream_gives_the_same_reply_without_one(capsys):
    plain = invoke(STREAM, body=STREAMING_CHAT, expect=TEXT)
    assert "Say" not in capsys.readouterr().err
    assert plain == invoke([STREAM], body=STREAMING_CHAT, stream=True)
    with pytest.raises(ServiceError, match="cut short"):
        invoke(STREAM[:300], body=STREAMING_CHAT)


@pytest.mark.parametrize(
    ("body", "sent"),
    [
        ('{"prompt": "é", "stream": false}', '{"prompt":"é","stream":true}'),
        ('\ufeff{"inputs": "a"}', '{"inputs":"a","stream":true}'),
        ('{"inputs": [[1, 2]]}', None),
        ("1,2,3", None),
        (STREAMING_CHAT, None),
    ],
)
def test_only_a_request_for_text_is_told_to_stream(body, sent):
    world = hosting_world("one")
    world.objects["b", "body"] = body.encode()
    invoke([b"ok"], world, body=body, stream=True)
    invoke([b"ok"], world, body="", body_uri="s3://b/body", stream=True)
    assert [each.request["Body"].decode() for each in world.invocations] == [sent or body] * 2


def test_a_refused_call_is_sent_again_but_a_broken_stream_is_not(capsys):
    world = hosting_world("one")
    world.fault = on_first("InvokeEndpointWithResponseStream", "throttle")
    with pytest.raises(ServiceError, match=r"live gave no result\. The stream was cut short"):
        invoke([STREAM[:-60]], world, stream=True)
    assert (world.calls["InvokeEndpointWithResponseStream"], capsys.readouterr().err.count("Say")) == (2, 1)


def test_an_own_stream_is_not_said_to_be_whole(caplog):
    caplog.set_level(logging.INFO)
    assert invoke([b"caf\xc3", b"\xa9"], stream=True, expect="café") == "café"
    assert "only `expect` can tell that it is whole" in caplog.text
    with pytest.raises(ServiceError, match="not UTF-8"):
        invoke([b"caf\xc3"], stream=True)


@pytest.mark.parametrize(
    ("reply", "holds", "lacks"),
    [
        ({"choices": [{"message": {"role": "assistant", "content": TEXT}}]}, TEXT, "assistant"),
        ({"choices": [{"message": {"reasoning": "No", "content": "Yes"}}]}, "Yes", "No"),
        ({"choices": [{"text": TEXT, "finish_reason": "stop"}]}, TEXT, "stop"),
        ([{"generated_text": TEXT}], TEXT, "text"),
        ({"label": "café"}, "café", "tea"),
        ({"label": 1}, '"label": 1', "2"),
    ],
)
def test_expect_looks_at_what_the_model_says(reply, holds, lacks):
    assert json.loads(invoke(json.dumps(reply).encode(), expect=holds)) == reply
    with pytest.raises(ServiceError, match=f"^expect: .* does not contain '{lacks}'"):
        invoke(json.dumps(reply).encode(), expect=lacks)


@pytest.mark.parametrize(
    ("reply", "body", "fails"),
    [
        ({"error": "too long", "code": 424}, "1,2", True),
        ({"error": "too long"}, CHAT, True),
        ({"generated_text": "", "details": {"finish_reason": "error"}}, CHAT, True),
        ([{"generated_text": "", "details": {"finish_reason": "error"}}], CHAT, True),
        ({"generated_text": "error", "error": None}, CHAT, False),
        ({"error": 0.03}, CHAT, False),
        ({"error": "spelling", "word": "teh"}, CHAT, False),
        ({"error": "spelling"}, "teh", False),
    ],
)
def test_an_engines_error_under_200_is_told_from_a_result(reply, body, fails):
    if fails:
        with pytest.raises(ServiceError, match="reports an error"):
            invoke(as_lines([reply]), body=body)
    else:
        assert json.loads(invoke(as_lines([reply]), body=body)) == reply


def frame(payload, message_type="event", name="PayloadPart"):
    headers = {":message-type": message_type, f":{message_type}-type": name}
    packed = b"".join(
        struct.pack(f">B{len(key)}sBH", len(key), key.encode(), 7, len(value)) + value.encode()
        for key, value in headers.items()
    )
    start = struct.pack(">II", 16 + len(packed) + len(payload), len(packed))
    message = start + struct.pack(">I", zlib.crc32(start)) + packed + payload
    return message + struct.pack(">I", zlib.crc32(message))


class Wire:
    """An HTTP body that comes three bytes at a time."""

    def __init__(self, content, failure=None):
        self.content, self.failure, self.is_closed = content, failure, False

    def stream(self):
        yield from (self.content[place : place + 3] for place in range(0, len(self.content), 3))
        if self.failure:
            raise self.failure

    def close(self):
        self.is_closed = True

    def parts(self):
        name = "InvokeEndpointWithResponseStream"
        shape = service_model("sagemaker-runtime").operation_model(name).get_event_stream_output()
        return list(payload_parts(EventStream(self, shape, EventStreamJSONParser(), name)))


def test_botocore_gives_the_parts_of_whole_frames():
    wire = Wire(frame(b"one") + frame(b"two"))
    assert (wire.parts(), wire.is_closed) == ([b"one", b"two"], True)


@pytest.mark.parametrize(
    ("wire", "message"),
    [
        (Wire(frame(b"one") + frame(b"two")[:2]), "cut short in the middle of a part"),
        (Wire(frame(b"one") + frame(b"two")[:-1]), "cut short in the middle of a part"),
        (Wire(frame(b"one").replace(b"one", b"own")), "damaged on its way: Checksum mismatch"),
        (Wire(frame(b"one"), ProtocolError("Response ended prematurely")), "cut short"),
        (
            Wire(frame(b'{"Message": "late"}', "exception", name="ModelStreamError")),
            "ModelStreamError: 'late'",
        ),
    ],
)
def test_a_broken_wire_is_one_error(wire, message):
    with pytest.raises(BrokenStreamError, match=message):
        wire.parts()
    assert wire.is_closed


@pytest.mark.parametrize(("name", "wakes_for"), [("base", []), ("poet", ["poet"]), ("poet", [])])
def test_a_sleeping_component_is_woken(name, wakes_for, caplog):
    caplog.set_level(logging.INFO)
    world = sleeping_world(wakes_for)
    assert invoke([STREAM], world, endpoint_name="chat", inference_component=name, stream=True, expect=TEXT)
    assert [each.request["InferenceComponentName"] for each in world.invocations] == [name]
    assert caplog.text.count("is asleep. Waking it") == 1


@pytest.mark.parametrize("wakes_for", [None, []], ids=["no autoscaling", "no alarm"])
def test_a_component_that_nothing_wakes_fails_at_once(wakes_for):
    world = sleeping_world(wakes_for)
    world.alarms.clear()
    began = world.clock.now()
    with pytest.raises(ServiceError, match=r"base has no copy, and nothing will wake it: .* copies=1"):
        invoke(b"", world, endpoint_name="chat", inference_component="poet")
    assert world.clock.now() == began


def test_a_step_that_may_not_look_waits_for_max_wait_time(caplog):
    world = sleeping_world()
    world.fault = lambda operation: "denied" if operation.startswith("Describe") else None
    began = world.clock.now()
    with pytest.raises(ServiceError, match="base was not ready in the 90 s of max_wait_time"):
        invoke(b"", world, endpoint_name="chat", inference_component="base", max_wait_time=90)
    assert world.clock.now() - began == pytest.approx(90)
    assert caplog.text.count("cannot be told") == 1


@pytest.mark.parametrize(("name", "hint"), [("", ""), ("peot", " Did you mean 'poet'?")])
def test_an_endpoint_of_components_lists_them(name, hint):
    with pytest.raises(ServiceError) as caught:
        invoke(b"", sleeping_world(), endpoint_name="chat", inference_component=name)
    assert str(caught.value).endswith(f"as inference_component: base, poet.{hint}")


@pytest.mark.parametrize("max_wait_time", [60, 3600])
def test_a_model_that_loads_is_waited_for(max_wait_time):
    world = hosting_world("one")
    ready = world.clock.now() + 700

    def answer(model, request):
        if world.clock.now() < ready:
            raise error("ModelNotReadyException", "It is loading.", 429)
        return request["TargetModel"].encode()

    inputs = {"target_model": "eu/a.tar.gz", "max_wait_time": max_wait_time}
    if max_wait_time > 700:
        assert invoke(answer, world, **inputs) == "eu/a.tar.gz"
    else:
        with pytest.raises(ServiceError, match=r"a\.tar\.gz was not ready in the 60 s"):
            invoke(answer, world, **inputs)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"stream": True}, "^stream: AWS does not stream"),
        ({"inference_component": "base"}, "^target_model: an inference component has one model"),
        ({"target_model": "s3://b/models/a.tar.gz"}, "^target_model: give only its path"),
    ],
)
def test_what_does_not_go_with_a_target_model(inputs, message):
    with pytest.raises(InputError, match=message):
        invoke(b"", **{"target_model": "a.tar.gz"} | inputs)
