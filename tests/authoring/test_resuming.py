"""What a resumed run keeps, what it runs again, and what it says of that."""

import json
from dataclasses import replace

import pytest
from kfp import dsl

from kfp_sagemaker import components
from kfp_sagemaker.core.errors import InputError
from kfp_sagemaker.operations import load_operation
from support.resuming import FIT, Project, forget_hashes
from support.service import ROLE

TRAINING = "sagemaker-training-job"


@pytest.fixture
def project(local_service, tmp_path):
    return Project(local_service, tmp_path)


def training_pipeline(project, **inputs):
    project.put("data/a", 1)

    @dsl.pipeline(name=project.name)
    def pipeline(x: int = 1):
        channels = {"train": project.uri("data/")}
        project.last_step(components.train(**FIT, channels=channels, hyperparameters={"x": x}, **inputs))

    return pipeline


def loss(run):
    return run.steps[TRAINING]["metrics"]["loss"]


@pytest.mark.slow
def test_a_job_runs_again_for_other_data_or_an_edited_program_and_is_found_again(project, capfd):
    pipeline = training_pipeline(project)
    project.run(pipeline)
    project.put("data/b", 2)
    assert loss(project.resume(pipeline)) == 3
    assert f"{TRAINING} runs again: {project.uri('data/')} has changed." in capfd.readouterr().err
    project.write_program(10)
    assert loss(project.resume(pipeline)) == 30
    assert "runs again: the image fit:1 has changed." in capfd.readouterr().err

    project.write_program(1)
    project.delete(project.uri("data/b"))
    as_at_first = project.resume(pipeline)
    assert (loss(as_at_first), as_at_first.states[TRAINING], project.job_count) == (1, "kept", 3)


@pytest.mark.slow
def test_a_stale_job_under_the_users_own_name_is_not_adopted(project):
    pipeline = training_pipeline(project, job_name=project.name)
    project.run(pipeline)
    project.put("data/a", 2)
    for _ in range(2):
        error = project.resume(pipeline).record.error
        assert f"data/ has changed, but the training job {project.name} exists. Choose another name" in error
    project.put("data/a", 1)
    assert project.resume(pipeline).states[TRAINING] == "kept"


@pytest.mark.slow
def test_a_step_that_was_ended_adopts_its_job_only_while_the_model_is_there(project):
    def as_if_killed(run):
        path = run.record.folder / "run.json"
        document = json.loads(path.read_text())
        document["steps"][json.dumps([TRAINING])] |= {"state": "running", "products": None, "outputs": {}}
        path.write_text(json.dumps(document))

    pipeline = training_pipeline(project)
    as_if_killed(project.run(pipeline))
    as_if_killed(adopted := project.resume(pipeline))
    assert (loss(adopted), project.job_count) == (1, 1)
    project.delete(adopted.steps[TRAINING]["model_artifact_url"])
    assert (loss(project.resume(pipeline)), project.job_count) == (1, 2)


@pytest.mark.slow
def test_a_job_is_kept_after_live_steps_and_where_an_edit_has_moved_it(project):
    @dsl.pipeline(name=project.name)
    def pipeline(xs: list):
        live = components.get_model(group=project.name)
        with dsl.ParallelFor(xs) as x:
            project.last_step(components.train(**FIT, hyperparameters={"x": x}).after(live))

    project.run(pipeline, {"xs": [2, 3]})
    resumed = project.resume(pipeline, {"xs": [3]})
    assert resumed.steps[f"{TRAINING}[0]"]["metrics"] == {"loss": 3}
    assert (resumed.states["sagemaker-get-model"], project.job_count) == ("succeeded", 2)


@pytest.mark.slow
def test_a_version_is_kept_until_it_is_rejected_or_overtaken(project, capfd):
    @dsl.pipeline(name=project.name)
    def pipeline():
        project.last_step(
            components.register_model(group=project.name, image="none", approval_status="Approved")
        )

    def version(run):
        return run.steps["sagemaker-register-model"]["version"]

    arn = project.run(pipeline).steps["sagemaker-register-model"]["model_package_arn"]
    assert version(project.resume(pipeline)) == 1
    project.sagemaker.update_model_package(ModelPackageArn=arn, ModelApprovalStatus="Rejected")
    assert version(project.resume(pipeline)) == 2
    assert f"its version {arn} is now Rejected" in capfd.readouterr().err
    project.service.succeed("register_model", group=project.name, image="none", approval_status="Approved")
    assert version(project.resume(pipeline)) == 4


@pytest.mark.slow
def test_a_deploy_keeps_its_endpoint_and_makes_one_again_that_was_deleted(project):
    (script := project.folder / "serve.py").write_text("def model_fn(folder):\n    return None\n")

    @dsl.pipeline(name=project.name)
    def pipeline():
        model = components.model(framework="sklearn", framework_version="1.2-1", entry_point=str(script))
        project.last_step(components.deploy(model_name=model.output, instance_type="ml.m5.large"))

    def endpoints():
        return [each["EndpointName"] for each in project.sagemaker.list_endpoints()["Endpoints"]]

    project.run(pipeline)
    (first,) = endpoints()
    assert project.resume(pipeline).states["sagemaker-create-model"] == "kept"
    assert endpoints() == [first]
    project.service.succeed("delete_endpoint", endpoint_name=first)
    assert [project.resume(pipeline).steps["sagemaker-deploy-model"]["endpoint_name"]] == endpoints()


@pytest.mark.slow
@pytest.mark.parametrize("deploys", [False, True])
def test_a_rollback_goes_back_again_only_after_a_step_has_deployed_again(project, deploys):
    (script := project.folder / "serve.py").write_text("def model_fn(folder):\n    return None\n")
    name, code = project.name, {"framework": "sklearn", "framework_version": "1.2-1"}
    project.service.succeed("model", model_name=name, role=ROLE, entry_point=str(script), **code)
    update = {"endpoint_name": name, "model_name": name, "update_endpoint": True}
    last = {"instance_type": "ml.r5.large"}
    configs = [
        project.service.succeed("deploy", **update, **settings)["endpoint_config_name"]
        for settings in (
            {"instance_type": "ml.m5.large"},
            {"instance_type": "ml.c5.large"} if deploys else last,
        )
    ]

    @dsl.pipeline(name=project.name)
    def pipeline():
        before = [components.deploy(**update, **last)] if deploys else []
        project.last_step(components.rollback(endpoint_name=name).after(*before))

    for start in (project.run, project.resume):
        resumed = start(pipeline)
        live = project.sagemaker.describe_endpoint(EndpointName=name)["EndpointConfigName"]
        assert live == configs[deploys]
    assert resumed.steps["sagemaker-roll-back-endpoint"] == {"endpoint_config_name": live}


def test_an_operation_that_declares_nothing_counts_as_live():
    train = load_operation("train")
    assert train.has_lasting_result
    assert not replace(train, creates=()).has_lasting_result
    assert not replace(train, creates=(*train.creates, *load_operation("deploy").creates)).has_lasting_result


@pytest.mark.slow
def test_a_live_step_gets_a_new_key_each_time(project, capfd):
    @dsl.pipeline(name=project.name)
    def pipeline():
        project.last_step(components.stop_jobs())

    runs = [project.run(pipeline), project.resume(pipeline), project.resume(pipeline)]
    assert len({step.key for run in runs for step in run.record.steps.values() if step.operation}) == 3
    assert "runs again: it reads or sets live state." in capfd.readouterr().err


def test_another_files_run_is_never_resumed(project):
    text = f"""
from kfp import dsl

@dsl.container_component
def fail(word: str):
    return dsl.ContainerSpec("shell", ["false"], [word])

@dsl.pipeline(name="{project.name}")
def pipeline(word: str = "default"):
    fail(word=word)
"""
    for name in ("one.py", "other.py"):
        (project.folder / name).write_text(text)
    one = project.run(project.folder / "one.py", {"word": "mine"})
    with pytest.raises(InputError, match=r"from this file, only from .*one\.py\. Leave it out"):
        project.resume(project.folder / "other.py")
    project.run(project.folder / "other.py")
    resumed = project.resume(project.folder / "one.py")
    assert (resumed.id, resumed.record.arguments) == (one.id, {"word": "mine"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "wanted", "jobs"),
    [
        pytest.param(lambda project: None, 1, 1, marks=pytest.mark.slow),
        (lambda project: project.put("data/a", 2), 2, 2),
        pytest.param(lambda project: project.write_program(3), 3, 2, marks=pytest.mark.slow),
    ],
)
def test_a_record_without_hashes_adopts_a_job_only_if_nothing_is_newer(project, edit, wanted, jobs):
    pipeline = training_pipeline(project)
    forget_hashes(project.run(pipeline))
    edit(project)
    assert loss(project.resume(pipeline)) == wanted
    assert (project.resume(pipeline).states[TRAINING], project.job_count) == ("kept", jobs)


def test_the_cache_passes_over_a_step_whose_data_has_changed(project, capfd):
    @dsl.container_component
    def read(data: dsl.Input[dsl.Artifact], text: dsl.OutputPath(str)):
        return dsl.ContainerSpec("shell", ["cp"], [data.path, text])

    @dsl.pipeline(name=project.name)
    def pipeline() -> str:
        return read(data=dsl.importer(project.uri("data"), dsl.Artifact).output).output

    results = []
    for text in ("old", "old", "new"):
        project.put("data", text)
        run = project.run(pipeline, cache=True)
        results.append((run.outputs["Output"], run.states["read"]))
    assert results == [("old", "succeeded"), ("old", "cached"), ("new", "succeeded")]
    assert "data has changed. A cluster would take it from its cache" in capfd.readouterr().err
