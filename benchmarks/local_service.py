"""The local service's own costs: starting, a trial, a large object, and an invocation."""

import hashlib
import http.client
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import boto3
import psutil
from measure import Figure, report

from kfp_sagemaker.local import attach

ROLE = "arn:aws:iam::123456789012:role/local"
BUCKET = "sagemaker-local"
TRIVIAL = ["sh", "-c", "echo loss=$$"]
ECHO = f"""\
import sys
sys.path.insert(0, {str(Path(__file__).resolve().parents[1] / "containers" / "common")!r})
import contract
contract.serve(lambda body, content_type: (body, "text/plain"))
"""


@contextmanager
def service(**images: list[str]) -> Iterator[tuple[Callable[[str], Any], psutil.Process, Path]]:
    """A new service with further mapped images: a maker of clients, its process, and a scratch folder."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        images |= {"trivial": TRIVIAL, "echo": ["python", "-c", ECHO]}
        (folder / "images.yaml").write_text(json.dumps(images))
        with attach(folder, folder / "images.yaml") as env:
            session = boto3.Session(
                env["AWS_ACCESS_KEY_ID"], env["AWS_SECRET_ACCESS_KEY"], None, env["AWS_REGION"]
            )
            [process] = psutil.Process().children()
            yield lambda api: session.client(api, endpoint_url=env["AWS_ENDPOINT_URL"]), process, folder


def median_seconds(action: Callable[[], object], times: int) -> float:
    durations = []
    for _ in range(times):
        started = time.perf_counter()
        action()
        durations.append(time.perf_counter() - started)
    return statistics.median(durations)


def start_up() -> Figure:
    def start_and_end() -> None:
        with tempfile.TemporaryDirectory() as folder:
            line = [sys.executable, "-m", "kfp_sagemaker", "local", "exec", "--dir", folder, "--", "true"]
            subprocess.run(line, check=True)

    seconds = median_seconds(start_and_end, 5)
    return Figure("`local exec -- true`: start and end", f"{seconds:.2f} s", "under 1.5 s", seconds < 1.5)


def trials(strategy: str, count: int) -> list[Figure]:
    """One trial at a time, so that no cost hides behind another trial's."""
    with service() as (client, _, _):
        sagemaker, name = client("sagemaker"), {"HyperParameterTuningJobName": "benchmark"}
        sagemaker.create_hyper_parameter_tuning_job(**name, **tuning_request(strategy, count))
        while (job := sagemaker.describe_hyper_parameter_tuning_job(**name)).get(
            "HyperParameterTuningEndTime"
        ) is None:
            time.sleep(0.5)
        if job["ObjectiveStatusCounters"]["Succeeded"] != count:
            sys.exit(f"The tuning job did not run its trials: {job}")
        pages = sagemaker.get_paginator("list_training_jobs_for_hyper_parameter_tuning_job").paginate(**name)
        ends = [job["CreationTime"], *sorted(pages.search("TrainingJobSummaries[].TrainingEndTime"))]
    bare = median_seconds(lambda: subprocess.run(TRIVIAL, capture_output=True, check=True), 50)
    figures = []
    for first, last in ((0, 128), (count - 128, count)):
        added = (ends[last] - ends[first]).total_seconds() / 128 - bare
        label = f"added per trial, {strategy}, trials {first + 1:,} to {last:,}"
        figures.append(Figure(label, f"{added * 1000:.0f} ms", "under 100 ms", added < 0.1))
    return figures


def tuning_request(strategy: str, count: int) -> dict[str, Any]:
    ranges = [{"Name": name, "MinValue": "1", "MaxValue": "48"} for name in "abcdef"]
    return {
        "HyperParameterTuningJobConfig": {
            "Strategy": strategy,
            "HyperParameterTuningJobObjective": {"Type": "Minimize", "MetricName": "loss"},
            "ResourceLimits": {"MaxNumberOfTrainingJobs": count, "MaxParallelTrainingJobs": 1},
            "ParameterRanges": {"IntegerParameterRanges": ranges},
        },
        "TrainingJobDefinition": {
            "AlgorithmSpecification": {
                "TrainingImage": "trivial",
                "TrainingInputMode": "File",
                "MetricDefinitions": [{"Name": "loss", "Regex": r"loss=(\d+)"}],
            },
            "RoleArn": ROLE,
            "OutputDataConfig": {"S3OutputPath": f"s3://{BUCKET}/trials"},
            "ResourceConfig": {"InstanceType": "ml.m5.large", "InstanceCount": 1, "VolumeSizeInGB": 1},
            "StoppingCondition": {"MaxRuntimeInSeconds": 60},
        },
    }


def large_object() -> list[Figure]:
    with service() as (client, process, folder):
        s3, source, copy = client("s3"), folder / "source", folder / "copy"
        with source.open("wb") as file:
            for number in range(1024):
                file.write(hashlib.sha256(b"%d" % number).digest() * 2**15)
        up = median_seconds(lambda: s3.upload_file(source, BUCKET, "parts"), 1)
        down = median_seconds(lambda: s3.download_file(BUCKET, "parts", copy), 1)
        with source.open("rb") as file:
            s3.put_object(Bucket=BUCKET, Key="whole", Body=file)
        streams = (source.open("rb"), copy.open("rb"), s3.get_object(Bucket=BUCKET, Key="whole")["Body"])
        if any(len({stream.read(2**20) for stream in streams}) != 1 for _ in range(1025)):
            sys.exit("The object came back changed.")
        status = Path(f"/proc/{process.pid}/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return [
        Figure(
            "peak memory, 1 GiB up and down, in parts and whole", f"{peak:.0f} MB", "under 200 MB", peak < 200
        ),
        Figure("1 GiB up, and down, in parts", f"{up:.1f} s, {down:.1f} s"),
    ]


def invocation() -> Figure:
    with service() as (client, process, _):
        sagemaker, runtime = client("sagemaker"), client("sagemaker-runtime")
        sagemaker.create_model(ModelName="m", ExecutionRoleArn=ROLE, PrimaryContainer={"Image": "echo"})
        variant = {
            "VariantName": "v",
            "ModelName": "m",
            "InstanceType": "ml.m5.large",
            "InitialInstanceCount": 1,
        }
        sagemaker.create_endpoint_config(EndpointConfigName="c", ProductionVariants=[variant])
        sagemaker.create_endpoint(EndpointName="e", EndpointConfigName="c")
        sagemaker.get_waiter("endpoint_in_service").wait(EndpointName="e", WaiterConfig={"Delay": 1})
        [port] = {child.environ().get("SAGEMAKER_BIND_TO_PORT") for child in process.children()} - {None}

        def call_directly() -> None:
            connection = http.client.HTTPConnection("127.0.0.1", int(port))
            connection.request("POST", "/invocations", b"1,2,3")
            connection.getresponse().read()

        direct = median_seconds(call_directly, 1000)
        through = median_seconds(
            lambda: runtime.invoke_endpoint(EndpointName="e", Body=b"1,2,3")["Body"].read(), 1000
        )
    added = (through - direct) * 1000
    return Figure(
        "added per invocation, boto3's own time included", f"{added:.1f} ms", "under 5 ms", added < 5
    )


if __name__ == "__main__":
    figures = [start_up(), *trials("Random", 1280), *trials("Bayesian", 1280), *large_object(), invocation()]
    report("The local service", figures)
