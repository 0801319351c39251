"""Steps as real processes, against the local service."""

import json
import os
import pty
import signal
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import pytest

from kfp_sagemaker.aws.account_checks import check_account
from kfp_sagemaker.aws.client.session import Aws
from support import steps
from support.local import until
from support.service import BUCKET, COMMAND, REPOSITORY, ROLE, as_flags

IMAGES = steps.IMAGES
TRAIN = steps.TRAIN | {"model_artifact_path": f"s3://{BUCKET}/out"}
TUNE = steps.TUNE | {"output_location": f"s3://{BUCKET}/out"}


def start_training(service, name, **inputs):
    line = [
        *COMMAND,
        "train",
        *as_flags(**TRAIN | {"job_name": name, "hyperparameters": {"sleep": 600}} | inputs),
    ]
    step = subprocess.Popen(line, env=service.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert any("started" in line for line in step.stderr)
    return step


def status(service, name):
    return service.client("sagemaker").describe_training_job(TrainingJobName=name)["TrainingJobStatus"]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_stops_the_job_even_with_the_log_pipe_gone(local_service, number, tmp_path):
    with start_training(local_service, f"cancelled-{number}", job_name_output_path=tmp_path / "name") as step:
        step.stderr.close()
        step.send_signal(number)
        assert step.wait() == 128 + number
    assert status(local_service, f"cancelled-{number}") in ("Stopping", "Stopped")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_killed_steps_job_is_swept_up_by_its_run_key(local_service):
    with start_training(local_service, "orphan", run_key="run #1") as step:
        step.kill()
    assert local_service.succeed("stop_jobs", run_key="run #2") == {"stopped": []}
    assert local_service.succeed("stop_jobs", run_key="run #1") == {"stopped": ["orphan"]}
    until(lambda: status(local_service, "orphan") == "Stopped")


@pytest.mark.slow
@pytest.mark.parametrize("operation", ["train", "hyperparameter_tuning", "process"])
def test_a_finished_job_is_adopted_by_its_name(local_service, operation):
    inputs = {"train": TRAIN, "hyperparameter_tuning": TUNE, "process": steps.PROCESS | {"image": "none"}}[
        operation
    ]
    inputs = inputs | {"job_name": operation[:5], "run_key": "tonight"}
    if operation == "process":
        inputs["output_config"] = {"clean": f"s3://{BUCKET}/adopted"}
        inputs["container_entrypoint"] = ["python3", "-c", "print()"]
    first = local_service.succeed(operation, **inputs)
    again = local_service.attempt(operation, **inputs)
    assert "Adopted" in again.stderr
    assert json.loads(again.stdout) == first


@pytest.mark.slow
@pytest.mark.parametrize(
    ("operation", "inputs", "expected"),
    [
        ("train", TRAIN | {"hyperparameters": {"crash": "bad weights"}}, "RuntimeError: bad weights"),
        ("train", TRAIN | {"hyperparameters": {"sleep": 600}, "max_run_time": 5}, "max_run_time of 5 s"),
        (
            "hyperparameter_tuning",
            TUNE | {"static_parameters": {"crash": "bad weights at X"}},  # Each trial quotes its own value.
            "4 of 4 trials failed",
        ),
        ("hyperparameter_tuning", TUNE | {"static_parameters": {"silent": 1}}, "never printed the objective"),
        ("hyperparameter_tuning", TUNE | {"static_parameters": {"silent": 1}}, r"loss=(\S+)"),
    ],
)
def test_a_failure_gives_its_reason_and_last_lines(local_service, operation, inputs, expected):
    result = local_service.attempt(operation, **inputs)
    message = result.stderr.partition("error: ")[2]
    assert (result.returncode, result.stdout) == (1, "")
    assert expected in message
    assert "started [" in message.partition("Last log lines")[2]


@pytest.mark.slow
def test_a_terminal_gets_a_live_line(local_service):
    reader, terminal = pty.openpty()
    line = [*COMMAND, "train", *as_flags(**TRAIN, hyperparameters={"sleep": 2})]
    with subprocess.Popen(
        line, env=local_service.env | {"TERM": "xterm"}, stdout=subprocess.PIPE, stderr=terminal
    ) as step:
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError, match="Input/output"):
            while True:
                shown += os.read(reader, 4096)
        assert json.loads(step.stdout.read())["job_name"]
    assert b"\x1b[2K" in shown
    assert b"[algo-1] started" in shown


def test_the_2019_command_line_writes_to_the_given_path_or_its_fixed_one():
    launcher = [
        sys.executable,
        REPOSITORY / "components" / "batch_transform" / "batch_transform.py",
        "--dry_run",
    ]
    name = f"job-{time.time_ns()}"
    line = [
        *launcher,
        *as_flags(**steps.TRANSFORM, job_name=name, max_payload="", output_location_file="/dev/stderr"),
    ]
    assert subprocess.run(line, capture_output=True, text=True, check=True).stderr.endswith("s3://bucket/out")
    assert Path("/tmp/job_name.txt").read_text() == name


def test_an_assumed_role_is_used_and_renewed(local_service):
    with mock.patch.dict(os.environ, local_service.env):
        aws = Aws(assume_role=ROLE)
        assert "assumed-role/local" in aws.call("sts", "GetCallerIdentity")["Arn"]
        credentials = aws.client("sagemaker")._get_credentials()
        first = credentials.get_frozen_credentials()
        later = datetime.now(UTC) + timedelta(minutes=55)
        with (
            mock.patch.object(credentials, "_time_fetcher", lambda: later),
            mock.patch("botocore.credentials._local_now", lambda: later),
        ):
            assert credentials.get_frozen_credentials() != first
        assert "TrainingJobSummaries" in aws.call("sagemaker", "ListTrainingJobs")


def test_a_loopback_endpoint_url_serves_every_client(local_service):
    env = {
        name: value for name, value in local_service.env.items() if not name.startswith("AWS_ENDPOINT_URL")
    }
    with mock.patch.dict(os.environ, env, clear=True):
        url = local_service.env["AWS_ENDPOINT_URL"]
        assert {
            Aws(endpoint_url=url).client(name).meta.endpoint_url for name in ("sagemaker", "logs", "s3")
        } == {url}
    private = Aws(endpoint_url="https://vpce.api.sagemaker.example")
    assert [private.client(name).meta.endpoint_url for name in ("sagemaker", "logs")] == [
        "https://vpce.api.sagemaker.example",
        os.environ["AWS_ENDPOINT_URL"],
    ]


def test_doctor(local_service):
    findings = local_service.succeed("doctor", role=ROLE, bucket=f"s3://{BUCKET}/data")
    assert [findings[name]["status"] for name in ("credentials", "region", "bucket")] == ["ok"] * 3
    result = local_service.attempt("doctor", role=ROLE.replace("1234", "4321"), bucket="absent")
    findings = json.loads(result.stdout)
    assert (result.returncode, findings["role"]["status"], findings["bucket"]["status"]) == (
        1,
        "failed",
        "failed",
    )


@pytest.mark.parametrize(
    ("service", "status"), [("sagemaker.amazonaws.com", "ok"), ("ec2.amazonaws.com", "failed")]
)
def test_doctor_reads_a_roles_trust_policy(service, status):
    class Account(Aws):
        def attempt(self, _, operation, /, **request):
            policy = {"Statement": [{"Effect": "Allow", "Principal": {"Service": service}}]}
            return {
                "Arn": ROLE,
                "Account": "123456789012",
                "Role": {"Arn": ROLE, "AssumeRolePolicyDocument": policy},
            }

    assert check_account(Account(), ROLE, "")["role"].status == status
