"""Scoring a new model and a baseline: on the local service, and under faults on the simulated account."""

import contextlib
import os
from unittest import mock

import pytest
from kfp import dsl

from kfp_sagemaker import components
from kfp_sagemaker.authoring.compiled.tasks import task_tree
from kfp_sagemaker.authoring.policy import execution_policy
from kfp_sagemaker.core.errors import Cancelled, InputError, ServiceError
from kfp_sagemaker.operations import load_operation
from kfp_sagemaker.step.execute import execute
from support.local import archive, serving, unique
from support.policies import allows
from support.service import ROLE
from support.simulated import Behaviour, Killed, World, at_call, on_first
from support.steps import KEYS, TRAIN, run

SCRIPT = """
import os
from pathlib import Path

model = Path(os.environ["SM_MODEL_DIR"])
assert not Path("was-here").exists()
Path("was-here").touch()
weight = float((model / "weight").read_text())
folders = [Path(value) for name, value in os.environ.items() if name.startswith("SM_CHANNEL_")]
print(f"score={weight * sum(float(file.read_text()) for each in folders for file in each.iterdir())}")
print(f"files={sum(each.is_file() for each in model.rglob('*'))}")
if weight > 2:
    print("bonus=1")
"""
DEFINITIONS = dict.fromkeys(("score", "files", "bonus"), "name=value")
SIMULATED = {
    "role": ROLE,
    "image": "my-image:1",
    "container_entrypoint": "score",
    "model_artifact_url": "s3://b/new/model.tar.gz",
    "baseline_artifact_url": "s3://b/old/model.tar.gz",
    "data": "s3://b/data",
    "metric_definitions": {"auc": "name=value"},
}


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("evaluate")) as cloud, mock.patch.dict(os.environ, cloud.env):
        yield cloud


@pytest.fixture
def job(cloud, tmp_path):
    (tmp_path / "score.py").write_text(SCRIPT)
    code = {"role": ROLE, "image": "my-own:1", "entry_point": "score.py", "source_dir": str(tmp_path)}
    return code | {"metric_definitions": DEFINITIONS, "data": cloud.upload({"rows": "10"})}


def packed(cloud, files, name="model.tar.gz"):
    return f"{cloud.upload({name: archive(files)})}/{name}"


@pytest.mark.slow
def test_an_archive_and_a_folder_are_scored_on_the_same_channels(cloud, job):
    folders = cloud.upload({"model/weight": "1", "model-2/weight": "7"})
    data = {"model": job["data"], "held-out": {"S3Uri": cloud.upload({"rows": "1"})}, "unset": " "}
    models = {
        "model_artifact_url": packed(cloud, {"weight": "2"}, "it's $(an) archive"),
        "baseline_artifact_url": f"{folders}/model",
    }
    result = execute(load_operation("evaluate"), job | models | {"data": data})
    assert result.parameters["metrics"] == {"score": 22, "files": 1}
    assert result.parameters["baseline_metrics"] == {"score": 11, "files": 1}
    assert result.artifacts["report"].report.page().sections[0].blocks[0].rows[0] == ("score", 22, 11, 11)
    assert models["baseline_artifact_url"] in result.artifacts["report"].text()


def test_a_blank_baseline_is_none_and_a_lone_file_is_a_model(cloud, job):
    model = cloud.upload({"weight": "2"}) + "/weight"
    found = run("evaluate", **job, model_artifact_url=model, baseline_artifact_url=" ")
    assert (found["metrics"]["score"], found["baseline_metrics"], found["baseline_job_name"]) == (20, {}, "")


@pytest.mark.slow
@pytest.mark.parametrize(("own_code", "files"), [({}, 1), ({"code/net.py": ""}, 3)])
def test_a_repacked_baseline_has_its_code_only_if_the_new_model_has_some(
    cloud, job, tmp_path_factory, own_code, files
):
    (old_code := tmp_path_factory.mktemp("old")).joinpath("score.py").write_text("print('score=999')")
    (old_code / "serve.py").write_text("def model_fn(folder): pass")
    served = {"image": "my-own:1", "source_dir": str(old_code), "entry_point": "serve.py"}
    served |= {"model_artifact_url": packed(cloud, {"weight": "1"}), "approval_status": "Approved"}
    run("register_model", group=(group := unique("group")), **served)
    live = run("get_model", group=group)["model_artifact_url"]
    new = packed(cloud, {"weight": "2"} | own_code)
    found = run("evaluate", **job, model_artifact_url=new, baseline_artifact_url=live)
    assert found["baseline_metrics"] == {"score": 10, "files": files}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("baseline", "expected"),
    [
        (archive({"weight": "other format"}), "The baseline .* could not be scored"),
        (b"no archive", "The baseline .* could not be scored"),
        (None, "The baseline .* could not be scored"),
        (archive({"weight": "1"}), "gave bonus for the new model, but not for the baseline"),
    ],
    ids=["unreadable", "damaged", "gone", "lacks a metric"],
)
def test_a_baseline_that_cannot_be_compared_fails_the_step(cloud, job, baseline, expected):
    old = cloud.upload({"model.tar.gz": baseline} if baseline else {}) + "/model.tar.gz"
    with pytest.raises(ServiceError, match=expected):
        run("evaluate", **job, model_artifact_url=packed(cloud, {"weight": "3"}), baseline_artifact_url=old)


@pytest.mark.slow
def test_a_retry_does_not_compare_scores_of_different_data(cloud, job):
    model = packed(cloud, {"weight": "1"})
    first_attempt = job | KEYS | {"model_artifact_url": model}
    run("evaluate", **first_attempt)
    bucket, _, folder = job["data"].removeprefix("s3://").partition("/")
    cloud.s3.put_object(Bucket=bucket, Key=f"{folder}/rows", Body="11")
    with pytest.raises(ServiceError, match="The data changed between the jobs"):
        run("evaluate", **first_attempt, baseline_artifact_url=model)


def scoring_world():
    def behave(request):
        is_new = "/new/" in request["ProcessingInputs"][0]["S3Input"]["S3Uri"]
        return Behaviour(3, lines=[f"auc={0.8 if is_new else 0.3}"])

    return World(behave)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "naming"),
    [("kill_before", {}), ("lost_reply", {"name_prefix": "p" * 60}), ("kill_after", {"job_name": "n" * 63})],
)
def test_a_retry_adopts_both_jobs_and_keeps_them_apart(fault, naming):
    inputs, calm = SIMULATED | KEYS | naming, scoring_world()
    run("evaluate", calm.connect(), **inputs)
    for number in range(1, calm.calls.total() + 1):
        world = scoring_world()
        world.fault = at_call(number, fault)
        with contextlib.suppress(Killed):
            run("evaluate", world.connect(), **inputs)
        found = run("evaluate", world.connect(), **inputs)
        assert (found["metrics"], found["baseline_metrics"], len(world.jobs)) == (
            {"auc": 0.8},
            {"auc": 0.3},
            2,
        )


def test_a_cancelled_retry_stops_the_baselines_job_of_an_earlier_attempt():
    world, kill = scoring_world(), on_first("CreateProcessingJob", "kill_after")
    inputs = SIMULATED | KEYS | {"on_cancel": "stop"}
    world.fault = lambda call: world.jobs and kill(call)
    with pytest.raises(Killed):
        run("evaluate", world.connect(), **inputs)
    assert len(world.running()) == 1
    world.fault = on_first("GetLogEvents", "cancel_before")
    with pytest.raises(Cancelled):
        run("evaluate", world.connect(), **inputs)
    assert [job.stopped is not None for job in world.jobs.values()] == [False, True]


@pytest.mark.parametrize("lines", [["done"], ["auc=0.9", "auc=nan"]])
def test_a_script_that_gives_no_metric_fails_before_the_second_job(lines):
    world = World(lambda _: Behaviour(1, lines=lines))
    with pytest.raises(ServiceError, match="no usable value"):
        run("evaluate", world.connect(), **SIMULATED)
    assert len(world.jobs) == 1


def test_a_baseline_whose_metric_ends_as_nan_fails_the_step():
    behaviours = [Behaviour(1, lines=["auc=0.1", "auc=nan"]), Behaviour(1, lines=["auc=0.2"])]
    with pytest.raises(ServiceError, match="but not for the baseline"):
        run("evaluate", World(lambda _: behaviours.pop()).connect(), **SIMULATED)


def test_both_jobs_get_the_teams_defaults_and_count_for_the_budget():
    network = {"VpcConfig": {"SecurityGroupIds": ["sg-0123abcd"], "Subnets": ["subnet-0123abcd"]}}
    team = {"NetworkConfig": network, "ProcessingOutputConfig": {"KmsKeyId": "alias/ours"}}
    inputs = SIMULATED | {"defaults": {"SageMaker": {"ProcessingJob": team}}, "max_run_time": 3600}
    shown = execute(load_operation("evaluate"), inputs | {"dry_run": True}).shown
    assert shown["worst_case_instance_hours"] == 2
    for call in shown["calls"]:
        assert call["request"]["NetworkConfig"] == network | {"EnableNetworkIsolation": True}
        assert call["request"]["Environment"]["SM_CHANNEL_DATA"] == "/opt/ml/processing/input/data/data"


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ({"model_artifact_url": ""}, "model_artifact_url is required"),
        ({"baseline_artifact_url": "no-artifact"}, "there is a model, but it cannot be scored"),
        ({"baseline_artifact_url": "None"}, "is no S3 URI"),
        ({"container_entrypoint": ""}, "entry_point: name the script"),
        ({"metric_definitions": {"auc": ""}}, "name at least one metric"),
        ({"data": {"a-b": "s3://b/1", "A_b": "s3://b/2"}}, "would both be SM_CHANNEL_A_B"),
        ({"data": {"../model": "s3://b/1"}}, "no name for a channel"),
        ({"data": {"test": "test.csv"}}, "data"),
        ({"environment": {"SM_MODEL_DIR": "/x"}}, "environment: the step sets SM_MODEL_DIR"),
        ({"request_overrides": {"ProcessingInputs": []}}, "the step sets ProcessingInputs"),
        ({"request_overrides": {"AppSpecification": 1}}, "request_overrides"),
        ({"max_instance_hours": 47}, "48 instance-hours"),
    ],
)
def test_bad_input_starts_no_job(inputs, expected):
    world = World()
    with pytest.raises(InputError, match=expected):
        run("evaluate", world.connect(), **SIMULATED | inputs)
    assert not world.jobs


def test_the_jobs_role_may_read_both_models_and_the_data():
    @dsl.pipeline
    def pipeline():
        components.evaluate(**SIMULATED)

    policy = execution_policy(task_tree(pipeline.pipeline_spec), {})
    for key in ("new/model.tar.gz", "old/model.tar.gz", "data/a.csv"):
        assert allows(policy, "s3:GetObject", f"arn:aws:s3:::b/{key}")
    assert not allows(policy, "s3:PutObject", "arn:aws:s3:::b/old/model.tar.gz")


def test_a_live_model_is_read_from_the_pipelines_own_folders_only():
    @dsl.pipeline
    def pipeline():
        live = components.get_model(endpoint_name="churn").outputs["model_artifact_url"]
        fit = components.train(**TRAIN)
        models = {"model_artifact_url": fit.outputs["model"], "baseline_artifact_url": live}
        components.evaluate(**SIMULATED | models)
        components.register_model(group="churn", image="i", model_artifact_url=fit.outputs["model"])

    policy = execution_policy(task_tree(pipeline.pipeline_spec), {})
    assert allows(policy, "s3:GetObject", "arn:aws:s3:::bucket/out/train-1/output/repacked/a/model.tar.gz")
    assert not allows(policy, "s3:GetObject", "arn:aws:s3:::payroll/a.csv")
