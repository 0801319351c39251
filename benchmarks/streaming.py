"""What the local service adds to a stream: the wait for the first token, and its own memory."""

import http.client
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
from local_service import ROLE, service
from measure import Figure, report

# It runs the Python in a request's body, in which `send` streams a chunk.
SERVER = Path(__file__).resolve().parents[1] / "tests" / "support" / "hosted_program.py"
TOKEN = b'data: {"choices": [{"delta": {"content": "token"}}]}\n\n'
CALLS = 500
SHORT_TOKENS, LONG_TOKENS = 2_000, 2_000_000
SLOW_MEGABYTES, SLOW_PAUSE_SECONDS = 256, 0.02
MOST_ADDED_MS, MOST_GROWTH_MB = 10, 10


def deploy(sagemaker: Any) -> dict[str, dict[str, str]]:
    """Serves the program in both ways, and returns the fields that invoke each."""
    sagemaker.create_model(ModelName="m", ExecutionRoleArn=ROLE, PrimaryContainer={"Image": "streamer"})
    variant = {"VariantName": "v", "InstanceType": "ml.m5.large", "InitialInstanceCount": 1}
    configs = {
        "plain": {"ProductionVariants": [variant | {"ModelName": "m"}]},
        "shared": {"ProductionVariants": [variant], "ExecutionRoleArn": ROLE},
    }
    for name, config in configs.items():
        sagemaker.create_endpoint_config(EndpointConfigName=name, **config)
        sagemaker.create_endpoint(EndpointName=name, EndpointConfigName=name)
        sagemaker.get_waiter("endpoint_in_service").wait(EndpointName=name, WaiterConfig={"Delay": 1})
    component = {"InferenceComponentName": "c"}
    sagemaker.create_inference_component(
        **component,
        EndpointName="shared",
        VariantName="v",
        Specification={"ModelName": "m", "ComputeResourceRequirements": {"MinMemoryRequiredInMb": 128}},
        RuntimeConfig={"CopyCount": 1},
    )
    while sagemaker.describe_inference_component(**component)["InferenceComponentStatus"] == "Creating":
        time.sleep(0.2)
    return {"an endpoint": {"EndpointName": "plain"}, "a component": {"EndpointName": "shared", **component}}


def first_token(runtime: Any, port: int, name: str, target: dict[str, str]) -> Figure:
    """The two ways take turns, so that a busy moment of the machine's strikes both."""
    body = f"do send({TOKEN!r}); time.sleep(0.02); send({TOKEN!r})".encode()

    def directly() -> Callable[[], object]:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("POST", "/invocations", body)
        reply = connection.getresponse()
        require(reply.read(len(TOKEN)) == TOKEN)
        return reply.read

    def through_the_service() -> Callable[[], object]:
        events = iter(runtime.invoke_endpoint_with_response_stream(Body=body, **target)["Body"])
        require(next(events)["PayloadPart"]["Bytes"].startswith(TOKEN))
        return lambda: list(events)

    seconds: dict[Callable[[], Callable[[], object]], list[float]] = {directly: [], through_the_service: []}
    for _ in range(CALLS):
        for way, durations in seconds.items():
            started = time.perf_counter()
            read_the_rest = way()
            durations.append(time.perf_counter() - started)
            read_the_rest()
    added = 1000 * (statistics.median(seconds[through_the_service]) - statistics.median(seconds[directly]))
    label = f"added to the first token of {name}, boto3's own time included"
    return Figure(label, f"{added:.1f} ms", f"under {MOST_ADDED_MS} ms", added < MOST_ADDED_MS)


def memory(runtime: Any, process: psutil.Process, target: dict[str, str]) -> list[Figure]:
    def peak_mb(chunk: str, size: int, chunks: int, pause: float = 0) -> float:
        """The most that the service holds while so many chunks pass. `pause` follows each MB that is read."""
        body = f"do for _ in range({chunks}): send({chunk})"
        received, peak = 0, process.memory_info().rss
        for event in runtime.invoke_endpoint_with_response_stream(Body=body, **target)["Body"]:
            before, received = received, received + len(event["PayloadPart"]["Bytes"])
            if received >> 20 != before >> 20:
                time.sleep(pause)
                peak = max(peak, process.memory_info().rss)
        require(received == size * chunks)
        return max(peak, process.memory_info().rss) / 1e6

    short = peak_mb(repr(TOKEN), len(TOKEN), SHORT_TOKENS)
    peaks = {
        f"{LONG_TOKENS:,} tokens": peak_mb(repr(TOKEN), len(TOKEN), LONG_TOKENS),
        f"{SLOW_MEGABYTES} MiB to a slow reader": peak_mb(
            "bytes(2**20)", 2**20, SLOW_MEGABYTES, SLOW_PAUSE_SECONDS
        ),
    }
    limit = f"under {MOST_GROWTH_MB} MB"
    return [
        Figure(f"the service's memory over a stream of {SHORT_TOKENS:,} tokens", f"{short:.0f} MB"),
        *(
            Figure(f"its growth over {name}", f"{peak - short:.1f} MB", limit, peak - short < MOST_GROWTH_MB)
            for name, peak in peaks.items()
        ),
    ]


def require(is_whole: bool) -> None:
    if not is_whole:
        sys.exit("A stream came back changed.")


def measure() -> list[Figure]:
    with service(streamer=["python", str(SERVER)]) as (client, process, _):
        targets, runtime = deploy(client("sagemaker")), client("sagemaker-runtime")
        port = next(
            filter(None, (each.environ().get("SAGEMAKER_BIND_TO_PORT") for each in process.children()))
        )
        waits = [first_token(runtime, int(port), name, target) for name, target in targets.items()]
        return [*waits, *memory(runtime, process, targets["a component"])]


if __name__ == "__main__":
    report("Streaming", measure())
