import json

import pytest
from botocore.eventstream import ChecksumMismatch, EventStream, EventStreamBuffer
from botocore.exceptions import EventStreamError
from botocore.parsers import EventStreamJSONParser
from hypothesis import given, settings
from hypothesis import strategies as st

from kfp_sagemaker.aws.client.api_models import service_model
from kfp_sagemaker.local.sagemaker.hosting import event_stream
from support.local import refused, serving, unique, until
from support.local_hosting import RUNS_PROGRAM, Host, set_fault, waiting_for
from support.service import ROLE

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=20)
OPERATION = "InvokeEndpointWithResponseStream"


class Wire:
    """A reply's body that arrives in pieces of one size."""

    def __init__(self, data, size):
        self.pieces = [data[start : start + size] for start in range(0, len(data), size)]

    def stream(self):
        return iter(self.pieces)


def parsed(data, size):
    shape = service_model("sagemaker-runtime").operation_model(OPERATION).get_event_stream_output()
    events = EventStream(Wire(data, size), shape, EventStreamJSONParser(), OPERATION)
    return (event["PayloadPart"]["Bytes"] for event in events)


@SEEDED
@given(st.lists(st.binary(min_size=1, max_size=300), max_size=5), st.integers(1, 500))
def test_botocore_reads_any_parts_however_the_network_cuts_them(parts, size):
    assert list(parsed(b"".join(map(event_stream.payload_part, parts)), size)) == parts


@SEEDED
@given(st.binary(min_size=1), st.text(), st.integers(1, 500))
def test_botocore_raises_an_error_frame_after_the_parts_before_it(part, message, size):
    events = parsed(event_stream.payload_part(part) + event_stream.model_stream_error("Code", message), size)
    assert next(events) == part
    with pytest.raises(EventStreamError) as caught:
        next(events)
    assert caught.value.response["Error"] == {"Code": "ModelStreamError", "Message": message}


@SEEDED
@given(st.binary(min_size=1), st.data())
def test_the_checksums_cover_every_byte_after_the_lengths(part, data):
    frame, buffer = bytearray(event_stream.payload_part(part)), EventStreamBuffer()
    frame[data.draw(st.integers(8, len(frame) - 1))] ^= data.draw(st.integers(1, 255))
    buffer.add_data(bytes(frame))
    with pytest.raises(ChecksumMismatch):
        next(buffer)


@pytest.fixture(scope="module")
def endpoint(cloud):
    return cloud.deploy(cloud.model(**RUNS_PROGRAM))


def stream(cloud, endpoint, code, **fields):
    return cloud.runtime.invoke_endpoint_with_response_stream(
        EndpointName=endpoint, Body=f"do {code}", **fields
    )


def parts(reply):
    return (event["PayloadPart"]["Bytes"] for event in reply["Body"])


def test_each_part_arrives_before_the_next_is_written(cloud, endpoint, tmp_path):
    code = f"send(self.headers['Accept'].encode())\n{waiting_for(tmp_path / 'go')}\nsend(b'\\xff\\x00')"
    reply = stream(cloud, endpoint, code, Accept="text/x-mine")
    assert (reply["ContentType"], reply["InvokedProductionVariant"]) == ("text/event-stream", "v0")
    events = parts(reply)
    assert next(events) == b"text/x-mine"
    (tmp_path / "go").touch()
    assert list(events) == [b"\xff\x00"]


def test_an_adapter_streams_and_a_whole_reply_is_a_stream_too(cloud):
    host = Host(cloud)
    name = host.adapter(host.base(), host.artifact("sql"))
    reply = cloud.runtime.invoke_endpoint_with_response_stream(
        EndpointName=host.name, InferenceComponentName=name, Body="x"
    )
    assert json.loads(b"".join(parts(reply)))["word"] == "sql"


def test_the_last_container_of_a_pipeline_streams(cloud):
    name, first = unique("model"), {"ANSWER": "f'do send({body.encode()!r} * 2)'"}
    containers = [{"Image": "probe", "Environment": each} for each in (first, RUNS_PROGRAM)]
    cloud.sagemaker.create_model(ModelName=name, ExecutionRoleArn=ROLE, Containers=containers)
    assert list(parts(stream(cloud, cloud.deploy(name), "x"))) == [b"do xdo x"]


def test_a_failure_before_the_first_byte_is_an_ordinary_model_error(cloud, endpoint):
    with refused("ModelError", 'Received client error (422) from primary with message "no prompt"'):
        stream(cloud, endpoint, "self.reply(422, 'no prompt')")
    with refused("ValidationError", "not found"):
        stream(cloud, "none", "")


@pytest.mark.parametrize(
    "begin",
    ["send(b'a')", "self.wfile.write(b'HTTP/1.0 200 OK\\r\\n\\r\\na')"],
    ids=["chunked", "until-closed"],
)
def test_a_container_that_dies_midway_ends_the_stream_with_an_error(cloud, tmp_path, begin):
    endpoint = cloud.deploy(cloud.model(**RUNS_PROGRAM))
    events = parts(stream(cloud, endpoint, f"{begin}\n{waiting_for(tmp_path / 'go')}\nos._exit(3)"))
    assert next(events) == b"a"
    (tmp_path / "go").touch()
    with pytest.raises(EventStreamError, match=r"\(ModelStreamError\).*StreamBroken"):
        next(events)


def test_a_silent_container_is_let_go_of_when_the_client_leaves(cloud, endpoint, tmp_path):
    reply = stream(
        cloud, endpoint, f"send(b'a'); self.rfile.read(); Path({str(tmp_path / 'closed')!r}).touch()"
    )
    assert next(iter(reply["Body"])) == {"PayloadPart": {"Bytes": b"a"}}
    assert not (tmp_path / "closed").exists()
    reply["Body"].close()
    assert until((tmp_path / "closed").exists)


def test_a_client_that_does_not_read_holds_the_container_back(cloud, endpoint, tmp_path):
    code = f"""
self.connection.settimeout(0.3)
try:
    for megabytes in range(400):
        send(bytes(2**20))
finally:
    Path({str(tmp_path / "sent")!r}).write_text(str(megabytes))
"""
    reply = stream(cloud, endpoint, code)
    sent = until(lambda: (tmp_path / "sent").exists() and (tmp_path / "sent").read_text())
    reply["Body"].close()
    assert int(sent) < 100


def test_faults_split_cut_and_break_a_stream(cloud, endpoint):
    code = "send('aé'.encode()); send(b'bc')"
    set_fault(cloud, "split_stream", endpoint)
    assert list(parts(stream(cloud, endpoint, code))) == [b"a", b"\xc3", b"\xa9", b"b", b"c"]
    set_fault(cloud, "cut_stream", endpoint, limit=4)
    assert b"".join(parts(stream(cloud, endpoint, code))) == "aéb".encode()
    set_fault(cloud, "broken_stream", endpoint)
    events = parts(stream(cloud, endpoint, code))
    assert next(events) == "aé".encode()
    with pytest.raises(EventStreamError, match="broken_stream"):
        next(events)
    assert b"".join(parts(stream(cloud, endpoint, code))) == "aébc".encode()


@pytest.mark.slow
def test_a_stream_ends_at_the_time_limit_even_if_it_keeps_flowing(tmp_path):
    with serving(tmp_path, KFP_SAGEMAKER_TIMEOUT_SECONDS="5") as cloud:
        endpoint = cloud.deploy(cloud.model(**RUNS_PROGRAM))
        with pytest.raises(EventStreamError, match="ModelInvocationTimeExceeded"):
            list(parts(stream(cloud, endpoint, "while True: send(b'a'); time.sleep(0.1)")))
        with refused("ModelError", "timed out"):
            stream(cloud, endpoint, "time.sleep(600)")
