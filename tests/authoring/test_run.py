"""`run`, with real steps."""

import json
import os
import tarfile
from pathlib import Path
from typing import NamedTuple, Optional
from unittest import mock

import pytest
from kfp import compiler, dsl
from kfp.components import load_component_from_file

from kfp_sagemaker import components
from kfp_sagemaker.authoring import run_pipeline, upload_source
from kfp_sagemaker.core.errors import InputError, ServiceError
from support import steps
from support.service import BUCKET, REPOSITORY, command

IMAGES = steps.IMAGES
TRAIN = steps.TRAIN | {"model_artifact_path": f"s3://{BUCKET}/out"}
TUNE = steps.TUNE | {"output_location": f"s3://{BUCKET}/out"}


@dsl.component(base_image="python:3.11")
def produce() -> NamedTuple("Produced", [("words", list), ("prefix", str)]):
    return ["a", "b"], "python3-"


@dsl.component(base_image="python:3.11")
def join(first: str, second: str) -> str:
    return first + second


@dsl.container_component
def fail_once(marker: str, keys: str, key: str):
    script = 'echo "$2" >> "$1"; test -e "$0" || { touch "$0"; exit 3; }'
    return dsl.ContainerSpec("busybox", ["sh", "-c", script], [marker, keys, key])


def from_yaml(name):
    return load_component_from_file(REPOSITORY / "components" / name / "component.yaml")


@pytest.fixture
def run(local_service):
    images = local_service.folder.parent / "images.yaml"
    return lambda pipeline, **arguments: run_pipeline(
        pipeline, arguments, dir=local_service.folder, images=images
    )


@pytest.mark.slow
def test_a_loop_over_a_named_output_sees_an_earlier_steps_output(run):
    @dsl.pipeline
    def pipeline() -> list[str]:
        produced = produce()
        with dsl.ParallelFor(produced.outputs["words"]) as word:
            joined = join(first=produced.outputs["prefix"], second=word)
        return dsl.Collected(joined.output)

    assert run(pipeline).outputs == {"Output": ["python3-a", "python3-b"]}


@pytest.mark.parametrize(("least", "taken"), [(0.5, "yes"), (2.0, "no")])
def test_a_condition_on_a_named_output(run, least, taken):
    @dsl.pipeline
    def pipeline(least: float) -> str:
        gate = from_yaml("gate")(metrics={"python3": 1}, metric_name="python3", at_least=least)
        with dsl.If(gate.outputs["passed"] == True):  # noqa: E712
            yes = join(first="yes", second="")
        with dsl.Else():
            no = join(first="no", second="")
        return dsl.OneOf(yes.output, no.output)

    assert run(pipeline, least=least).outputs == {"Output": taken}


def test_a_retry_keeps_the_task_id(run, tmp_path):
    @dsl.pipeline
    def pipeline():
        paths = {"marker": str(tmp_path / "marker"), "keys": str(tmp_path / "keys")}
        fail_once(**paths, key=dsl.PIPELINE_TASK_ID_PLACEHOLDER).set_retry(1)

    run(pipeline)
    first, second = (tmp_path / "keys").read_text().split()
    assert first == second


@pytest.mark.slow
def test_identical_siblings_iterations_and_runs_each_get_their_own_name(run):
    @dsl.pipeline
    def pipeline():
        components.train(**TRAIN, dry_run=True)
        components.train(**TRAIN, dry_run=True)
        with dsl.ParallelFor([{"x": 1}, {"x": 1}]) as item:
            components.train(**TRAIN, dry_run=True, hyperparameters={"text": f"x is {item.x}"})

    names = [outputs["job_name"] for _ in range(2) for outputs in run(pipeline).steps.values()]
    assert len(set(names)) == len(names) == 8


@pytest.mark.slow
def test_a_compiled_pipeline_of_yaml_components_chains_and_maps_its_own_program(local_service, tmp_path):
    @dsl.pipeline
    def pipeline(epochs: int) -> float:
        tuning = from_yaml("hyperparameter_tuning")(
            **TUNE | {"continuous_parameters": [{"Name": "x", "MinValue": "2", "MaxValue": "3"}]},
            static_parameters={"epochs": 10},
        )
        training = from_yaml("train")(
            **TRAIN,
            hyperparameters=tuning.outputs["best_hyperparameters"],
            metric_definitions={"loss": "loss=(.*)"},
        )
        from_yaml("model")(
            role=TRAIN["role"], image="my-image:1", model_artifact_url=training.outputs["model_artifact_url"]
        )
        return from_yaml("gate")(
            metrics=training.outputs["metrics"], metric_name="loss", at_most=9.0
        ).outputs["value"]

    compiler.Compiler().compile(pipeline, str(tmp_path / "pipeline.yaml"))
    (tmp_path / "images.yaml").write_text(json.dumps(IMAGES))
    result = command("run", "pipeline.yaml", cwd=tmp_path, images="images.yaml", arguments="{epochs: 1}")
    assert 4 <= json.loads(result.stdout)["Output"] <= 9
    assert "('epochs', '10')" in result.stderr
    assert len(list(tmp_path.glob(".kfp-sagemaker/runs/*/*/report.html"))) == 2


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (
            {"hyperparameters": {"a": "b"}, "sample_log": "file://log.txt"},
            "sample_log: a pod has none of your files",
        ),
        ({"source_dir": ".", "entry_point": "train.py"}, "source_dir: a pod has none"),
        ({"sample_log": "x" * 140_000}, "128 KiB"),
    ],
    ids=["file", "folder", "size"],
)
def test_run_refuses_what_a_pod_would(run, inputs, message):
    @dsl.pipeline
    def pipeline():
        from_yaml("train")(**TRAIN, **inputs)

    with pytest.raises(InputError, match=message):
        run(pipeline)


def test_what_only_argo_finds_too_large_is_refused(run):
    @dsl.pipeline
    def pipeline():
        components.train(
            **TRAIN, dry_run=True, metric_definitions={"a": "a=(.*)"}, sample_log='"\n' * 60_000 + "a=1"
        )

    with pytest.raises(InputError, match="as Argo writes them"):
        run(pipeline)


def test_a_placeholder_inside_text_is_resolved_with_a_warning(run, caplog):
    @dsl.pipeline
    def pipeline(name: str) -> str:
        return join(first=f"a-{name}", second="").output

    assert run(pipeline, name="b").outputs == {"Output": "a-b"}
    assert "join: first has a placeholder inside longer text" in caplog.text


def test_a_parameter_that_defaults_to_none_leaves_inputs_unset(run):
    @dsl.pipeline
    def pipeline(prefix: Optional[str] = None) -> str:  # noqa: UP045  kfp reads only this spelling.
        return components.train(**TRAIN, name_prefix=prefix, dry_run=True).outputs["job_name"]

    assert run(pipeline).outputs["Output"].startswith("train-")


def test_a_clean_up_that_the_backend_would_skip_is_skipped(run, tmp_path, caplog):
    def step(name, marker):
        return fail_once(marker=str(tmp_path / marker), keys=str(tmp_path / "ran"), key=name)

    @dsl.pipeline
    def pipeline():
        skipped = step("skipped", ".").after(step("fails", "marker"))
        step("clean-up", ".").after(skipped).ignore_upstream_failure()

    with pytest.raises(ServiceError, match="The step fail-once-2 failed"):
        run(pipeline)
    assert (tmp_path / "ran").read_text().split() == ["fails"]
    assert "is skipped, as on a cluster" in caplog.text
    run(pipeline)
    assert (tmp_path / "ran").read_text().split() == ["fails", "fails", "skipped", "clean-up"]


@dsl.container_component
def writes(text: str, words: dsl.OutputPath(list[int])):
    return dsl.ContainerSpec("busybox", ["sh", "-c", '[ -z "$0" ] || echo "$0" > "$1"', text, words])


@dsl.container_component
def takes_number(number: int):
    return dsl.ContainerSpec("busybox", ["true"])


@dsl.container_component
def takes_list(items: list):
    return dsl.ContainerSpec("busybox", ["true"], ["list"])


@dsl.component(base_image="python:3.11")
def points_elsewhere(model: dsl.Output[dsl.Model]):
    model.uri = "s3://elsewhere/model"


@pytest.mark.slow
def test_a_step_fails_for_an_output_that_the_backend_would_not_take(run):
    @dsl.pipeline
    def unwritten():
        writes(text="")

    @dsl.pipeline
    def moved():
        points_elsewhere()

    for pipeline, cause in ((unwritten, "wrote no output words"), (moved, "sets the URI of its output")):
        with pytest.raises(ServiceError, match=cause):
            run(pipeline)


@pytest.mark.parametrize(
    ("items", "cause"),
    [("[1, 2]", ""), ("[]", "over a loop with no items"), ("[1, 0]", "dsl.If skipped"), ('["a"]', "type")],
)
def test_a_loop_fails_where_the_backend_would(run, items, cause):
    @dsl.pipeline
    def body(number: int) -> list[int]:
        return writes(text="[]").after(takes_number(number=number)).output

    @dsl.pipeline
    def pipeline():
        with dsl.ParallelFor(writes(text=items).output) as item:
            if cause == "dsl.If skipped":
                with dsl.If(item != 0):
                    made = body(number=item)
            else:
                made = body(number=item)
        takes_list(items=dsl.Collected(made.output))

    if cause:
        with pytest.raises(ServiceError, match=f"cannot start: .*{cause}"):
            run(pipeline)
    else:
        assert "takes-list" in run(pipeline).steps


def test_each_call_of_a_nested_pipeline_has_its_own_job(run):
    @dsl.pipeline
    def inner():
        components.train(**TRAIN, dry_run=True)

    @dsl.pipeline
    def pipeline():
        inner()
        inner()

    assert len({outputs["job_name"] for outputs in run(pipeline).steps.values()}) == 2


def test_a_condition_that_nothing_can_evaluate_is_refused_before_any_step(run, tmp_path):
    @dsl.pipeline
    def pipeline():
        fail_once(marker=".", keys=str(tmp_path / "ran"), key="first")
        with dsl.ParallelFor([{"n": 1, "net": "a"}]) as item, dsl.If(item.net == "a"):
            join(first="a", second="b")

    with pytest.raises(InputError, match="Compare like with like"):
        run(pipeline)
    assert not (tmp_path / "ran").exists()


def test_a_loop_field_that_kfp_cannot_compile_is_explained(run, tmp_path):
    (tmp_path / "pipeline.py").write_text(
        "from kfp import dsl\n@dsl.container_component\ndef say(text: str):\n"
        "    return dsl.ContainerSpec('busybox', ['echo', text])\n@dsl.pipeline\ndef pipeline():\n"
        "    with dsl.ParallelFor([{'a': 'x'}]) as item, dsl.If(item.a == 'x'):\n        say(text=item.a)\n"
    )
    with pytest.raises(InputError, match=r"inside dsl\.If.*Give the step the whole item"):
        run(tmp_path / "pipeline.py")


@pytest.mark.slow
def test_a_failed_jobs_report_is_fetched(run):
    @dsl.pipeline
    def pipeline():
        components.train(**TRAIN, max_run_time=1, hyperparameters={"sleep": 60})

    with pytest.raises(ServiceError, match=r"sagemaker-training-job failed\. The training job") as raised:
        run(pipeline)
    (step,) = raised.value.run.record.steps.values()
    assert "<html" in Path(step.report).read_text()


def test_wrong_arguments_and_a_failed_step(run):
    @dsl.pipeline
    def pipeline(name: str, least: float = 0):
        components.gate(metrics={"a": 1}, metric_name=name, at_least=least)

    with pytest.raises(InputError, match=r"(?s)needs name.*Did you mean 'name'.*least must be a number"):
        run(pipeline, nmae="a", least="high")
    with pytest.raises(
        ServiceError, match=r"The step sagemaker-metric-gate failed\. The metrics have no value for 'b'"
    ):
        run(pipeline, name="b")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("empty.py", "", "defines no pipeline"),
        ("broken.py", "\n1 / 0", "line 2: ZeroDivisionError"),
        ("argo.yaml", "kind: Workflow", "not a pipeline compiled by kfp 2"),
        ("notes.txt", "", r"a \.py file"),
    ],
)
def test_a_file_that_is_no_pipeline(run, tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        run(tmp_path / name)


def test_upload_source(local_service, tmp_path):
    (tmp_path / "train.py").write_text("pass")
    with mock.patch.dict(os.environ, local_service.env):
        uri = upload_source(tmp_path, f"s3://{BUCKET}/code")
    body = local_service.client("s3").get_object(Bucket=BUCKET, Key=uri.split("/", 3)[3])["Body"]
    with tarfile.open(fileobj=body, mode="r|gz") as archive:
        assert archive.getnames() == ["train.py"]
