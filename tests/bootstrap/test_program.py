"""The command of a compiled step, run with nothing but Python, pip and an index."""

import contextlib
import copy
import os
import re
import shutil
import signal
import subprocess
import threading
from unittest import mock

import psutil
import pytest
from kfp import dsl

from kfp_sagemaker import components
from kfp_sagemaker.authoring.cluster.package_archive import package_archive
from kfp_sagemaker.authoring.cluster.preparation import prepare_for_cluster, rehearsed
from kfp_sagemaker.bootstrap import libraries, program
from kfp_sagemaker.operations import load_operation
from support import steps
from support.service import BUCKET, ROLE
from support.stock_pods import (
    Index,
    installed_as_wheels,
    pod_command,
    pod_environment,
    python_with_only_pip,
    serving,
)

IMAGES = steps.IMAGES
JOB = steps.TRAIN | {"model_artifact_path": f"s3://{BUCKET}/out", "metric_definitions": {"loss": "loss=(.*)"}}
DENIED = 403, b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"
SETTINGS = {"uri": "s3://bucket/out/kfp-sagemaker/1.zip", "region": "eu-west-1"}


@dsl.pipeline
def train_and_gate():
    fit = components.train(**JOB)
    components.gate(metrics=fit.outputs["metrics"], metric_name="loss", at_most=0.5)


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    return python_with_only_pip(tmp_path_factory.mktemp("stock"))


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    yield installed_as_wheels(folder := tmp_path_factory.mktemp("wheels"))
    shutil.rmtree(folder)


@pytest.fixture
def pod(python, tmp_path):
    """Starts a step, and yields its process."""

    @contextlib.contextmanager
    def start(spec, operation, index, variables=os.environ, **parameters):
        (temporary := tmp_path / "tmp").mkdir()
        line = pod_command(spec, operation, python, tmp_path, **parameters)
        with serving(index) as url:
            env = pod_environment(variables, url.replace("//", "//user:hunter2@"), temporary)
            with subprocess.Popen(line, env=env, cwd=temporary, stderr=subprocess.PIPE, text=True) as step:
                try:
                    yield step
                finally:
                    step.kill()
        shutil.rmtree(temporary)

    return start


@pytest.fixture
def uploaded(local_service):
    with mock.patch.dict(os.environ, local_service.env):
        prepare_for_cluster(spec := copy.deepcopy(train_and_gate.pipeline_spec), {}).send()
    return spec


def only_error(step):
    said = step.stderr.read()
    assert (step.wait(), "Traceback" in said, "hunter2" in said) == (1, False, False), said
    (message,) = re.findall("^error: .*", said, re.M)
    return message


@pytest.mark.slow
def test_train_runs_and_draws_its_report_with_its_own_libraries(
    pod, uploaded, wheels, local_service, tmp_path
):
    with pod(uploaded, "train", index := Index(wheels), local_service.env) as step:
        assert step.wait() == 0, step.stderr.read()
    assert "<svg" in (tmp_path / "report").read_text()
    assert sorted(index.asked) == sorted(
        [*libraries.BOTOCORE, *libraries.for_step(load_operation("train").libraries)]
    )


@pytest.mark.slow
def test_sigterm_reaches_the_step_which_stops_its_job(pod, uploaded, wheels, local_service):
    sleeping = {"job_name": "cancelled", "hyperparameters": {"sleep": 600}}
    with pod(uploaded, "train", Index(wheels), local_service.env, **sleeping) as step:
        assert any("started" in line for line in step.stderr)
        step.terminate()
        assert "Stopped the training job cancelled" in step.stderr.read()


@pytest.mark.slow
def test_the_sdks_libraries_are_installed_for_an_image_that_only_it_knows(
    pod, uploaded, wheels, local_service, tmp_path
):
    built_in = {"image": "", "algorithm_name": "kmeans", "metric_definitions": {}, "dry_run": True}
    built_in["channels"] = {"train": "s3://bucket/rows"}
    with pod(uploaded, "train", index := Index(wheels), local_service.env, **built_in) as step:
        assert step.wait() == 0, step.stderr.read()
    assert (tmp_path / "training_image").read_text().endswith("/kmeans:1")
    assert (index.asked.count("pandas"), index.asked.count("numpy")) == (1, 1)


@pytest.mark.slow
def test_sigterm_during_the_install_ends_the_step_and_pip(pod):
    asked, may_answer = threading.Event(), threading.Event()

    def never_answer(_):
        asked.set()
        may_answer.wait()
        return 404, b""

    with pod(rehearsed(train_and_gate.pipeline_spec, {}), "gate", never_answer) as step:
        assert asked.wait(60)
        pips = psutil.Process(step.pid).children()
        step.terminate()
        try:
            assert step.wait(30) == 128 + signal.SIGTERM
            running = psutil.wait_procs(pips, 5)[1]
            assert pips and all(each.status() == psutil.STATUS_ZOMBIE for each in running)
        finally:
            may_answer.set()


@pytest.mark.slow
def test_with_no_index_it_says_what_to_do(pod):
    with pod(rehearsed(train_and_gate.pipeline_spec, {}), "gate", lambda _: (503, b"")) as step:
        assert re.search("PIP_INDEX_URL.*KFP_SAGEMAKER_IMAGE.*botocore==", only_error(step))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (lambda _: DENIED, r"cannot read s3://.*\.zip as the pod: .*AccessDenied.*kfp-sagemaker policy"),
        (lambda _: (200, package_archive() + b"\0"), "has the wrong hash, so it was not run.*compile again"),
    ],
    ids=["no access", "a wrong hash"],
)
def test_a_package_that_is_denied_or_changed_is_not_run(pod, wheels, tmp_path, reply, message):
    spec = rehearsed(train_and_gate.pipeline_spec, {})
    with (
        serving(reply) as url,
        pod(spec, "gate", Index(wheels), os.environ | {"AWS_ENDPOINT_URL": url}, metrics={"loss": 0}) as step,
    ):
        assert re.search(message, only_error(step))
    assert not (tmp_path / "passed").exists()


@pytest.mark.parametrize(
    ("uploader", "given", "allowed", "tried"),
    [
        ("", "", "dummy", ["dummy"]),
        ("dev", "", "dev", ["dev"]),
        ("dev", "prod", "prod", ["prod"]),
        ("dev", "prod", "dev", ["prod", "dev"]),
        ("dev", "${value_1}", "dev", ["dev"]),
    ],
)
def test_the_package_is_read_as_the_steps_role_and_then_as_the_uploaders(
    monkeypatch, uploader, given, allowed, tried
):
    readers = []

    def aws(request):
        if role := re.search(r"role%2F(\w+)", request.body):
            keys = f"<AccessKeyId>{role[1]}</AccessKeyId><SecretAccessKey>s</SecretAccessKey>"
            result = f"<Credentials>{keys}<SessionToken>t</SessionToken></Credentials>"
            return 200, f"<R><AssumeRoleResult>{result}</AssumeRoleResult></R>".encode()
        readers.append(re.search(r"Credential=(\w+)/\d+/eu-west-1/s3", request.headers["Authorization"])[1])
        return (200, b"package") if readers[-1] == allowed else DENIED

    uploader, given = (name and ROLE.replace("local", name) for name in (uploader, given))
    words = [
        "train",
        "--executor_input",
        f'{{"inputs": {{"parameterValues": {{"assume_role": "{given}"}}}}}}',
    ]
    with serving(aws) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        assert program.fetch(SETTINGS | {"assume_role": uploader}, words) == b"package"
    assert readers == tried
