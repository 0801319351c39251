"""Generated sequences of edits, failures and resumes. Each must end as a fresh run then does."""

import json
import shutil
from pathlib import Path
from random import Random

import pytest
from kfp import dsl

from kfp_sagemaker import components
from support.resuming import FIT, Project, unless_exists


@dsl.container_component
def join(source: dsl.Input[dsl.Artifact], word: str, script: str, joined: dsl.Output[dsl.Artifact]):
    return dsl.ContainerSpec("shell", ["sh", script], [source.path, word, joined.path])


@dsl.container_component
def copy(source: dsl.Input[dsl.Artifact], target: str):
    return dsl.ContainerSpec(
        "shell", ["sh", "-c", 'cat "$0"/* > "$1" 2> /dev/null || cp "$0" "$1"'], [source.path, target]
    )


@dsl.container_component
def read(first: str, second: dsl.Input[dsl.Artifact], text: dsl.OutputPath(str)):
    return dsl.ContainerSpec("shell", ["sh", "-c", 'cat "$0" "$1" > "$2"'], [first, second.path, text])


@dsl.container_component
def load(path: str, loaded: dsl.Output[dsl.Artifact]):
    return dsl.ContainerSpec("shell", ["cp"], [path, loaded.path])


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 6))])
def test_ordinary_steps(local_service, tmp_path, seed):
    project, random = Project(local_service, tmp_path), Random(seed)
    imported, script, handed_on, early = (
        tmp_path / name for name in ("in.txt", "join.sh", "handed", "early")
    )

    @dsl.pipeline(name=project.name)
    def pipeline(word: str) -> str:
        local = load(path=str(imported)).output
        remote = dsl.importer(project.uri("in.txt"), dsl.Artifact).output
        joined = join(source=local, word=word, script=str(script))
        copied = copy(source=joined.output, target=str(handed_on))
        result = read(first=str(handed_on), second=remote).after(unless_exists(path=str(early)).after(copied))
        project.last_step(result)
        return result.output

    def spoil_artifact(number):
        if path := run.steps.get("join", {}).get("joined"):
            Path(path).unlink(missing_ok=True) if number == 1 else Path(path).write_text("spoilt")

    arguments = {}
    edits = [
        lambda number: imported.write_text(f"local {number} "),
        lambda number: project.put("in.txt", f"remote {number}"),
        lambda number: script.write_text(f'(cat "$1"; echo "$2 {number}") > "$3"'),
        lambda number: arguments.update(word=f"word {number}"),
    ]
    for edit in edits:
        edit(1)
    run = project.run(pipeline, arguments)
    for _ in range(5):
        for edit in random.sample([*edits, spoil_artifact], random.randint(0, 2)):
            edit(random.randint(1, 2))
        shutil.rmtree(early, ignore_errors=True)
        if random.random() < 0.4:
            early.mkdir()
        run = project.resume(pipeline, arguments)
        assert run.record.state == "failed"
    shutil.rmtree(early, ignore_errors=True)
    project.resume(pipeline)
    project.obstacle.rmdir()
    resumed = project.resume(pipeline)
    assert [resumed.states[name] for name in ("join", "copy", "read")] == ["kept"] * 3
    assert resumed.outputs == project.run(pipeline, arguments).outputs


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0])
def test_jobs(local_service, tmp_path, seed):
    """Each resume is held to the loss that its inputs give, and pays for no job if nothing was edited."""
    project, random = Project(local_service, tmp_path), Random(seed)
    early, defaults = tmp_path / "early", tmp_path / "defaults.yaml"
    folder = "$SAGEMAKER_BASE_DIR/processing"
    scale = f"echo $(($(cat {folder}/input/raw/n) * SCALE)) > {folder}/output/scaled/n"
    state = dict.fromkeys(("raw", "factor", "x", "program", "team"), 1)

    def apply():
        project.put("raw/n", state["raw"])
        project.write_program(state["program"])
        role = f"arn:aws:iam::123456789012:role/team-{state['team']}"
        defaults.write_text(
            json.dumps({"SchemaVersion": "1.0", "SageMaker": {"TrainingJob": {"RoleArn": role}}})
        )
        return {"factor": str(state["factor"]), "x": state["x"]}

    apply()

    @dsl.pipeline(name=project.name)
    def pipeline(factor: str, x: int):
        data = components.process(
            image="none",
            container_entrypoint=["sh", "-c", scale],
            environment={"SCALE": factor},
            input_config={"raw": project.uri("raw/")},
            output_config={"scaled": project.uri("scaled/")},
        )
        fit = components.train(
            **FIT,
            channels=data.outputs["output_artifacts"],
            hyperparameters={"x": x},
            defaults=f"file://{defaults}",
        ).after(unless_exists(path=str(early)).after(data))
        project.last_step(fit)

    def result(run):
        fit = run.steps["sagemaker-training-job"]
        job = project.sagemaker.describe_training_job(TrainingJobName=fit["job_name"])
        bucket, _, key = fit["model_artifact_url"].removeprefix("s3://").partition("/")
        has_model = project.s3.list_objects_v2(Bucket=bucket, Prefix=key)["KeyCount"] == 1
        return fit["metrics"]["loss"], job["RoleArn"][-1], has_model

    def expected():
        return state["raw"] * state["factor"] * state["x"] * state["program"], str(state["team"]), True

    model = project.run(pipeline, apply()).steps["sagemaker-training-job"]["model_artifact_url"]
    edits = [*state, "model", "scaled"]
    random.shuffle(edits)
    for pair in (edits[:2], edits[2:4], [random.choice(edits[:4]), edits[4]], edits[5:]):
        for edit in pair:
            if edit == "model":
                project.delete(model)
            elif edit == "scaled":
                project.put("scaled/n", 99)
            else:
                state[edit] = 3 - state[edit]
        if random.random() < 0.4:
            early.mkdir()
            assert "sagemaker-training-job" not in project.resume(pipeline, apply()).steps
            early.rmdir()
        run = project.resume(pipeline, apply())
        assert result(run) == expected(), pair
        model = run.steps["sagemaker-training-job"]["model_artifact_url"]
    paid = project.job_count
    project.obstacle.rmdir()
    resumed = project.resume(pipeline)
    assert (resumed.record.state, project.job_count) == ("succeeded", paid)
    assert result(resumed) == result(project.run(pipeline, apply())) == expected()
