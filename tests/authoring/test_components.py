"""The manifests and the Python API, up to the compiled pipeline."""

import inspect
import json

import numpy as np
import pytest
from google.protobuf import json_format
from kfp import dsl
from kfp.components import load_component_from_file

from kfp_sagemaker import components
from kfp_sagemaker.authoring import long_job
from kfp_sagemaker.authoring.compiled.loading import load_spec
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.cli.dispatch import dispatch
from kfp_sagemaker.core.errors import InputError, ServiceError
from kfp_sagemaker.core.values import as_text
from kfp_sagemaker.operations import NAMES, load_operation
from kfp_sagemaker.step.execute import check
from kfp_sagemaker.step.resolve import resolve
from support.service import REPOSITORY
from support.steps import TRAIN, TUNE


def compiled_task(build):
    """The last task of a pipeline that has a text, a number and a map as parameters."""

    @dsl.pipeline
    def pipeline(text: str, number: int, mapping: dict):
        build(text, number, mapping)

    tasks = json_format.MessageToDict(pipeline.pipeline_spec)["root"]["dag"]["tasks"]
    task = tasks[max(tasks)]
    task["values"] = {
        name: given.get("componentInputParameter") or given["runtimeValue"]["constant"]
        for name, given in task["inputs"]["parameters"].items()
    }
    return task


@pytest.mark.slow
@pytest.mark.parametrize(
    ("format", "file"), [("v1", "component.yaml"), ("ir", "component.yaml"), ("v1", "component.kfp2.yaml")]
)
def test_every_manifest_loads_with_typed_inputs_that_are_optional_and_have_no_default(format, file, tmp_path):
    dispatch(["manifests", "--out", str(tmp_path), "--format", format, "--image", "mine/components:1"])
    for name in NAMES:
        spec = load_component_from_file(tmp_path / name / file).component_spec
        fields = load_operation(name).inputs.model_fields
        assert spec.implementation.container.image == "mine/components:1"
        inputs = {key: given for key, given in spec.inputs.items() if not key.startswith("artifact_")}
        assert {key: (given.optional, given.default) for key, given in inputs.items()} == {
            key: (not field.is_required(), None) for key, field in fields.items()
        }
        assert not any(given.type.startswith("system.") for given in inputs.values())


@pytest.mark.slow
def test_check_finds_a_stale_manifest_and_writes_nothing(tmp_path):
    dispatch(["manifests", "--out", str(tmp_path)])
    assert dispatch(["manifests", "--out", str(tmp_path), "--check"]) == 0
    (tmp_path / "gate" / "component.yaml").write_text("edited")
    with pytest.raises(ServiceError, match=r"gate/component\.yaml"):
        dispatch(["manifests", "--out", str(tmp_path), "--check"])
    assert (tmp_path / "gate" / "component.yaml").read_text() == "edited"


def test_only_what_is_given_is_passed_the_keys_are_filled_in_and_caching_is_off():
    task = compiled_task(lambda *_: components.train(**TRAIN))
    assert task["values"].keys() == {*TRAIN, "run_key", "step_key", "loop_key"}
    assert [task["values"][key] for key in ("run_key", "step_key", "loop_key")] == [
        "{{$.pipeline_job_uuid}}",
        "{{$.pipeline_task_name}}",
        "{{$.pipeline_task_uuid}}",
    ]
    assert not task["cachingOptions"].get("enableCache")


def test_the_text_that_old_pipelines_pass_is_accepted_and_files_are_inlined(tmp_path):
    (tmp_path / "tags.yaml").write_text("version: 1.10")
    old = {
        "network_isolation": "False",
        "instance_count": "2",
        "hyperparameters": '{"k": "10"}',
        "volume_size": "",
    }
    values = compiled_task(lambda *_: components.train(**TRAIN, **old, tags=f"file://{tmp_path}/tags.yaml"))[
        "values"
    ]
    assert [values.get(name) for name in (*old, "tags")] == [False, 2, {"k": "10"}, None, {"version": "1.10"}]


def test_references_inside_maps_and_text_become_whole_arguments():
    def build(text, number, mapping):
        many = {f"p{index}": f"{text}-{index}" for index in range(9)}
        components.train(
            **TRAIN | {"model_artifact_path": f"s3://{text}/{dsl.PIPELINE_JOB_ID_PLACEHOLDER}"},
            hyperparameters={"epochs": number, "all": mapping, "mine": "${value_1}"} | many,
            value_1="given",
            channels={"train": text},
            instance_count=text,
            environment=mapping,
        )

    values = compiled_task(build)["values"]
    slots = {
        f"${{{name}{form}}}": values[name] for name in values if "value_" in name for form in ("", ":json")
    }
    assert [slots[values["hyperparameters"][key]] for key in ("epochs", "all", "mine")] == [
        "number",
        "mapping",
        "given",
    ]
    assert slots[values["channels"][0]["DataSource"]["S3DataSource"]["S3Uri"]] == "text"
    assert (values["instance_count"], values["environment"]) == ("text", "mapping")
    assert "{{channel" not in json.dumps(list(values.values()))


def test_constants_are_checked_when_compiling_but_what_is_unknown_is_not():
    with pytest.raises(InputError) as refusal:
        compiled_task(
            lambda text, *_: components.train(**TRAIN | {"role": text}, job_name="a_b", spot_instnce=True)
        )
    assert [fault.split()[1] for fault in refusal.value.faults] == ["spot_instnce:", "job_name"]
    compiled_task(
        lambda text, number, _: components.train(
            **TRAIN | {"image": text},
            vpc_subnets=text,
            vpc_security_group_ids="sg-1",
            spot_instance=True,
            max_wait_time=60,
            max_run_time=number,
            hyperparameters="s3://bucket/read-in-the-pod.json",
        )
    )


def as_the_step_reads_it(operation, build, **parameters):
    """The inputs of the compiled task, given the pipeline's parameters as a cluster delivers them."""
    values = compiled_task(build)["values"]
    flags = {
        name: parameters.get(str(value), as_text(value))
        for name, value in values.items()
        if "_key" not in name
    }
    resolved = resolve(load_operation(operation), flags, Aws())
    assert check(load_operation(operation), resolved)[1].faults == {}
    return resolved.inputs


def test_a_parameter_inside_a_body_or_a_hyperparameter_keeps_its_type_and_its_quotes():
    parameters = {"text": 'say "hi"\nnow', "number": "64", "mapping": '{"a": [1.0]}'}
    expected = {"prompt": 'Q: say "hi"\nnow', "n": 64, "more": {"a": [1]}}

    def document(text, number, mapping):
        return {"prompt": f"Q: {text}", "n": number, "more": mapping}

    call = as_the_step_reads_it(
        "invoke", lambda *p: components.invoke(endpoint_name="e", body=document(*p)), **parameters
    )
    job = as_the_step_reads_it(
        "train", lambda *p: components.train(**TRAIN, hyperparameters={"all": document(*p)}), **parameters
    )
    assert json.loads(call.body) == job.hyperparameters["all"] == expected


def test_references_in_json_text_and_in_place_of_a_list_and_nulls():
    def build(text, number, mapping):
        components.hyperparameter_tuning(
            **TUNE,
            static_parameters=f'{{"epochs": {number}, "name": "{text}"}}',
            categorical_parameters={"optimizer": mapping},
            request_overrides={"Tags": None},
        )

    inputs = as_the_step_reads_it("hyperparameter_tuning", build, text="x", number="3", mapping='["a", "b"]')
    assert inputs.static_parameters == {"epochs": 3, "name": "x"}
    assert inputs.categorical_parameters == [{"Name": "optimizer", "Values": ["a", "b"]}]
    assert inputs.request_overrides == {"Tags": None}


def test_loop_fields_collected_outputs_and_lists_compile():
    @dsl.pipeline
    def pipeline(subnets: list):
        with dsl.ParallelFor([{"rate": 0.1, "machine": "ml.m5.large"}]) as item:
            first = components.train(
                **TRAIN, instance_type=item.machine, vpc_subnets=subnets, vpc_security_group_ids="sg-1"
            )
        components.train(
            **TRAIN, hyperparameters={"models": dsl.Collected(first.outputs["model_artifact_url"])}
        )

    assert "${value_1:json}" in str(pipeline.pipeline_spec.root)


def test_numpy_values_are_plain_values_and_other_objects_are_refused():
    given = {"layers": np.int64(2), "sizes": np.array([1, 2])}
    values = compiled_task(lambda *_: components.train(**TRAIN, hyperparameters=given))["values"]
    assert values["hyperparameters"] == {"layers": "2", "sizes": [1, 2]}
    with pytest.raises(InputError, match="is a step"):
        compiled_task(lambda *_: components.train(**TRAIN, hyperparameters={"a": components.train(**TRAIN)}))


def test_inputs_too_large_for_a_pod_are_refused():
    with pytest.raises(InputError, match="128 KiB"):
        compiled_task(
            lambda *_: components.train(**TRAIN, hyperparameters={f"p{n}": "x" * 2000 for n in range(90)})
        )


def test_the_image_comes_from_a_setting(monkeypatch):
    monkeypatch.setenv("KFP_SAGEMAKER_IMAGE", "mine/components:2")

    @dsl.pipeline
    def pipeline():
        components.train(**TRAIN)

    assert "mine/components:2" in str(pipeline.pipeline_spec.deployment_spec)


def test_the_preset_for_long_jobs():
    task = compiled_task(
        lambda *_: long_job(components.train, retries=1, **TRAIN, max_run_time=7 * 86400, quota_wait=0)
    )
    assert task["values"]["checkpoint_prefix"] == "s3://bucket/out/checkpoints"
    assert "on_cancel" not in task["values"]
    assert (task["retryPolicy"]["maxRetryCount"], task["retryPolicy"]["backoffMaxDuration"]) == (
        1,
        f"{14 * 86400}s",
    )


def test_a_component_has_a_signature_and_a_docstring():
    parameters = inspect.signature(components.train).parameters
    assert (parameters["role"].default, parameters["volume_size"].default) == ("", 30)
    assert inspect.signature(components.gate).parameters["metrics"].default is inspect.Parameter.empty
    assert "model_artifact_url: The S3 URI" in inspect.getdoc(components.train)


def test_the_demo_compiles_for_a_cluster_with_no_placeholder_inside_a_value():
    spec = json_format.MessageToDict(load_spec(REPOSITORY / "pipelines" / "tune_train_deploy.py"))
    assert spec["root"]["inputDefinitions"]["parameters"].keys() == {"role", "bucket", "region", "image"}
    tasks = spec["root"]["dag"]["tasks"].values()
    constants = [
        given.get("runtimeValue", {}).get("constant")
        for task in tasks
        for given in task["inputs"]["parameters"].values()
    ]
    with_placeholder = {
        json.dumps(constant) for constant in constants if "{{" in json.dumps(constant).replace('{"', "")
    }
    assert with_placeholder == {
        f'"{{{{$.pipeline_{name}}}}}"' for name in ("job_uuid", "task_name", "task_uuid")
    }
