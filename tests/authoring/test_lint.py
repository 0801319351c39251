"""Each rule of `lint`, on a pipeline that breaks it and on the one that its remedy gives."""

from typing import Optional

import pytest
from kfp import compiler, dsl

from kfp_sagemaker import components
from kfp_sagemaker.authoring.compiled.loading import load_spec
from kfp_sagemaker.authoring.compiled.tasks import task_tree
from kfp_sagemaker.authoring.lint import NEWEST, Severity, lint
from kfp_sagemaker.cli.dispatch import dispatch
from kfp_sagemaker.core.errors import InputError
from support.pipelines import MODEL, manifest
from support.service import REPOSITORY, command
from support.steps import TRAIN

OLD = (2, 5)
RUN = dsl.PIPELINE_JOB_ID_PLACEHOLDER


@dsl.component(base_image="python:3.11")
def say(text: str = "") -> str:
    return text


@dsl.component(base_image="python:3.11")
def count(items: list):
    pass


@dsl.component(base_image="python:3.11")
def report(status: dsl.PipelineTaskFinalStatus):
    pass


@dsl.container_component
def shell(word: str = "a"):
    return dsl.ContainerSpec("busybox", ["echo", word])


@dsl.container_component
def same_shell(word: int):
    return dsl.ContainerSpec("busybox", ["echo", word])


@dsl.container_component
def joining(word: str):
    return dsl.ContainerSpec("busybox", ["echo", dsl.ConcatPlaceholder(["a", word])])


@dsl.container_component
def choosing(word: Optional[str] = None):  # noqa: UP045
    return dsl.ContainerSpec("busybox", ["echo", dsl.IfPresentPlaceholder("word", [word])])


@dsl.container_component
def naming_its_run():
    return dsl.ContainerSpec("busybox", ["echo", RUN])


@dsl.pipeline
def work(text: str = ""):
    say(text=say(text=text).output).set_retry(1)


@dsl.pipeline
def plain_work(text: str):
    say(text=say(text=text).output)


def clean_up(*after):
    return say(text="clean").after(*after).ignore_upstream_failure()


def looped(items, body=lambda item: say(text="x")):
    with dsl.ParallelFor(items) as item:
        return body(item)


def collecting_some(text):
    with dsl.ParallelFor(["a"]) as item, dsl.If(item == text):
        said = say(text=item)
    count(items=dsl.Collected(said.output))


def in_a_condition(test, body):
    with dsl.If(test):
        body()


def with_final_status():
    with dsl.ExitHandler(report()):
        say()


def findings(build, backend=NEWEST, **arguments):
    @dsl.pipeline
    def pipeline(text: str = "a", items: list = [], unset: Optional[str] = None):  # noqa: B006, UP045
        build(type("Parameters", (), {"text": text, "items": items, "unset": unset}))

    return lint(task_tree(pipeline.pipeline_spec), backend, arguments)


ERRORS = {
    "retryPolicy.policy": lambda p: say().set_retry(1, policy="Always"),
    "only as the whole value": lambda p: say(text=f"run-{RUN}"),
    "resolves only as the whole": lambda p: count(items=[RUN]),
    "never resolves": lambda p: say(text=dsl.PIPELINE_ROOT_PLACEHOLDER),
    "command line has a placeholder": lambda p: naming_its_run(),
    "for containers only": lambda p: work(text=f"a-{p.text}"),
    "same container": lambda p: (shell(word="a"), same_shell(word=1)),
    "has word, which the call leaves out": lambda p: shell(),
    "runs only if say-2 has started": lambda p: clean_up(say(text=say().output)),
    "once after each": lambda p: clean_up(say(), say()),
    "comes after no task": lambda p: (say(), clean_up()),
    "has several": lambda p: (clean_up(first := say()), clean_up(first)),
    "Let nothing depend": lambda p: say().after(clean_up(say())),
    "after an importer": lambda p: clean_up(dsl.importer("s3://b/k", dsl.Dataset)),
    "cannot take a step's output": lambda p: dsl.importer(say().output, dsl.Dataset),
    "waits for no other step": lambda p: dsl.importer("s3://b/k", dsl.Dataset).after(say()),
    "never expands": lambda p: joining(word="a"),
    "a pod takes 128 KiB": lambda p: say(text="x" * 130_000),
    "of its steps together": lambda p: (say(text="x" * 70_000), say(text="y" * 70_000)),
    "say: its inputs take": lambda p: say(text='"' * 20_000),
    "text has a $": lambda p: say(text="pa$$word"),
    "list of items has a $": lambda p: looped(["5 $€"]),
    "no items. Give it": lambda p: count(items=dsl.Collected(looped(p.items).output)),
    "hides a list": lambda p: looped(p.items, lambda item: count(items=p.items)),
    "a field of an outer loop's item": lambda p: looped(
        p.items, lambda item: looped(item.more, lambda each: say(text=each))
    ),
    "dsl.If skips": lambda p: collecting_some(p.text),
    "unset is unset": lambda p: in_a_condition(p.text == "a", lambda: say(text=p.unset)),
    "to its input word": lambda p: shell(word=p.unset),
    "gets other values too": lambda p: looped([1, "a"], lambda item: same_shell(word=item)),
    "has no field 'b'": lambda p: looped([{"a": "1", "b": "2"}, {"a": "3"}], lambda item: say(text=item.b)),
    "compares text with": lambda p: looped(
        [{"n": 1, "net": "a"}], lambda item: in_a_condition(item.net == "a", say)
    ),
}
ERRORS_WHEN_OLD = {
    "only by chance": lambda p: say(text=f"a-{p.text}"),
    "create_time_utc}} needs KFP 2.16": lambda p: say(text=dsl.PIPELINE_JOB_CREATE_TIME_UTC_PLACEHOLDER),
    "dsl.Collected needs KFP 2.14": lambda p: count(items=dsl.Collected(looped([1]).output)),
    "FinalStatus needs KFP 2.14": lambda p: with_final_status(),
    "IfPresentPlaceholder needs KFP 2.17": lambda p: choosing(),
}
CLEAN = {
    "a clean-up after a nested pipeline": lambda p: clean_up(plain_work(text=say().output)),
    "a clean-up after a first step": lambda p: clean_up(say()),
    "a whole placeholder": lambda p: say(text=RUN),
    "a lone dollar": lambda p: say(text="$HOME costs 5$"),
    "an unset parameter at the top": lambda p: components.model(**MODEL, model_name=p.unset),
    "the manifest for kfp 2": lambda p: manifest("model")(**MODEL, run_key=RUN),
    "the Python API": lambda p: (
        components.model(**MODEL, environment={"a": "$$", "run": f"{RUN}-{p.text}"}),
        components.model(**MODEL, environment={"a": p.items}),
        looped([1, "a"], lambda item: components.model(**MODEL, environment={"a": item})),
    ),
}


def errors(*arguments, **options):
    return [str(each) for each in findings(*arguments, **options) if each.severity > Severity.WARNING]


@pytest.mark.parametrize("cause", ERRORS)
def test_what_the_backend_refuses_or_leaves_out(cause):
    assert any(cause in each for each in errors(ERRORS[cause]))


@pytest.mark.parametrize("cause", ERRORS_WHEN_OLD)
def test_what_only_an_old_backend_lacks(cause):
    (found,) = errors(ERRORS_WHEN_OLD[cause], OLD)
    assert cause in found
    assert errors(ERRORS_WHEN_OLD[cause]) == []


@pytest.mark.parametrize("case", CLEAN)
def test_what_works(case):
    assert findings(CLEAN[case]) == []


def test_arguments_replace_the_defaults():
    assert errors(ERRORS["no items. Give it"], items=[1]) == errors(ERRORS["unset is unset"], unset="") == []
    (found,) = errors(lambda p: say(text=p.text), text="secret$(X)")
    assert "secret" not in found


def test_limits_on_retries_are_warnings():
    (found,) = findings(lambda p: work(), OLD)
    assert (found.severity, "only the top level" in found.message) == (Severity.WARNING, True)
    (found,) = findings(lambda p: work())
    assert (found.severity, "not a program that fails" in found.message) == (Severity.WARNING, True)


def test_a_job_that_detaches_needs_stop_jobs():
    def detach(_):
        return components.train(**TRAIN, on_cancel="detach")

    (found,) = findings(detach)
    assert "Add stop_jobs" in found.message
    assert findings(lambda p: components.stop_jobs().after(detach(p)).ignore_upstream_failure()) == []


def test_a_clean_up_that_a_failed_adapter_would_skip_is_refused():
    def late(_):
        adapter = components.deploy_adapter(name="a", base="b", adapter_url="s3://bucket/a.tar.gz")
        asked = components.invoke(endpoint_name="e", inference_component=adapter.outputs["name"], body="1")
        components.delete_inference_component(name="a").after(asked).ignore_upstream_failure()

    (found,) = findings(late)
    assert "not after an earlier step fails" in found.message


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted((REPOSITORY / "pipelines").glob("*.py")), ids=lambda path: path.stem)
def test_no_sample_has_an_error(path):
    assert [each for each in lint(task_tree(load_spec(path))) if each.severity > Severity.WARNING] == []


@pytest.mark.slow
def test_the_command_on_the_starter_and_on_a_compiled_file(tmp_path):
    @dsl.pipeline
    def late_clean_up():
        clean_up(say(text=say().output))

    starter = command("lint", REPOSITORY / "pipelines" / "starter" / "pipeline.py")
    assert (starter.returncode, "No cluster can pull registry.invalid" in starter.stderr) == (0, False)
    compiler.Compiler().compile(late_clean_up, str(tmp_path / "compiled.yaml"))
    with pytest.raises(InputError, match="runs only if say-2 has started"):
        dispatch(["lint", str(tmp_path / "compiled.yaml")])


@pytest.mark.parametrize(
    ("backend", "message"), [("2.4.1", r"lowest backend .* is 2\.5"), ("new", "such as 2.17")]
)
def test_a_backend_that_is_too_old_or_no_version(backend, message):
    with pytest.raises(InputError, match=message):
        dispatch(["lint", "pipeline.py", "--backend", backend])


def test_compiling_with_the_unbuilt_image_warns(tmp_path):
    @dsl.pipeline
    def pipeline():
        components.model(**MODEL)

    with pytest.warns(UserWarning, match="`kfp-sagemaker compile`, which needs none.*KFP_SAGEMAKER_IMAGE"):
        compiler.Compiler().compile(pipeline, str(tmp_path / "pipeline.yaml"))


@pytest.mark.filterwarnings("ignore:.*KFP_SAGEMAKER_IMAGE")
def test_kfps_compiler_shows_the_errors_of_lint(tmp_path):
    @dsl.pipeline
    def odd_default(name: str = "a$$b"):
        components.model(**MODEL, environment={"NAME": name})

    with pytest.warns(UserWarning, match="Kubernetes rewrites"):
        compiler.Compiler().compile(odd_default, str(tmp_path / "pipeline.yaml"))
