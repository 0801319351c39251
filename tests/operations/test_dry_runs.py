"""A dry run shows every change that the real run makes, and nothing can alter the plan between them."""

import contextlib
import dataclasses
import json
from functools import partial

import pytest

from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.core.errors import Cancelled, ServiceError
from kfp_sagemaker.core.values import as_text
from kfp_sagemaker.operations import NAMES, load_operation
from kfp_sagemaker.step.execute import execute
from support.components import BASE, TO_ZERO, language_world, scale_to
from support.endpoints import LIVE, hosting_world, released_world, scale
from support.mlperf_logs import whole_run
from support.scenarios import DRY_RUNS
from support.simulated import Behaviour, World, on_first
from support.steps import KEYS, TRAIN, checked

# Looking an image up imports the SageMaker SDK, which takes seconds.
CASES = {
    title: (name, inputs | ({"study": json.dumps(inputs["study"])} if "study" in inputs else {}))
    for title, (name, inputs) in DRY_RUNS.items()
    if inputs.get("image") != ""
}
# An operation that has no scenario is tried with its example.
EXAMPLES = {
    name: load_operation(name).usage.example
    for name in NAMES
    if "dry_run" in load_operation(name).input_fields
}
CASES |= {name: (name, EXAMPLES[name]) for name in EXAMPLES.keys() - {name for name, _ in CASES.values()}}
# These change something only where an endpoint has a history, and have a test of their own.
del CASES["rollback"], CASES["prune"]
# So have these, which need a language model and a base.
del CASES["deploy_inference_component"], CASES["deploy_adapter"], CASES["delete_inference_component"]
FINE = Behaviour(1, metrics={"loss": 1}, lines=["loss=1", "accuracy=1", *whole_run(1)])


def skip_without_image_tables(inputs):
    if "framework" in inputs:
        pytest.importorskip("sagemaker.core")


@pytest.fixture(autouse=True)
def plain_reports(monkeypatch):
    """Drawing a failed step's report takes a second, and has tests of its own."""
    monkeypatch.setattr("kfp_sagemaker.operations.searching.trials.with_report", lambda _, error, *__: error)


def changes_made(world, name, inputs, ends_with=()):
    """Runs a step, and holds each change that it asks of SageMaker to its dry run. Returns their names."""
    operation, aws, sent = load_operation(name), world.connect(), []
    attempt = aws.attempt

    def recording(service, call, /, **request):
        if service == "sagemaker" and not call.startswith(("Describe", "List")):
            sent.append((call, request))
        return attempt(service, call, **request)

    aws.attempt = recording
    shown = execute(operation, KEYS | inputs | {"dry_run": True}, aws).shown
    assert not sent
    with pytest.raises(ends_with) if ends_with else contextlib.nullcontext():
        execute(operation, KEYS | inputs, aws)
    planned = shown["calls"] + shown.get("recovery_calls", [])
    for call, request in sent:
        assert any(covers(each, call, request) for each in planned), (call, request, planned)
    for each in planned:
        assert "only_if" in each or any(covers(each, *one) for one in sent), each
    if sent and "only_if" not in planned[0]:
        assert sent[0][1] == planned[0]["request"]
    return [call for call, _ in sent]


def covers(planned, call, request):
    def fixed(fields):
        return {key: value for key, value in fields.items() if key not in planned.get("live_fields", {})}

    return planned["operation"] == call and fixed(planned["request"]) == fixed(request)


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_operations_example_passes_its_dry_run(name):
    skip_without_image_tables(EXAMPLES[name])
    given = {key: as_text(value) for key, value in EXAMPLES[name].items()}
    assert execute(load_operation(name), given | {"dry_run": True}).shown["calls"]


@pytest.mark.parametrize(("name", "inputs"), CASES.values(), ids=CASES)
def test_what_is_sent_is_what_the_dry_run_showed(name, inputs):
    skip_without_image_tables(inputs)
    world = hosting_world()
    world.behave = lambda _: FINE
    world.objects["data", "model/weights"] = b"w"
    call = world.connect().call
    for model in "ab":
        call("sagemaker", "CreateModel", ModelName=model)
    variant = {"VariantName": "v", "ModelName": "a", "InitialInstanceCount": 1}
    call("sagemaker", "CreateEndpointConfig", EndpointConfigName="c", ProductionVariants=[variant])
    call("sagemaker", "CreateEndpoint", EndpointName="e", EndpointConfigName="c")
    call("sagemaker", "CreateModelPackageGroup", ModelPackageGroupName="g")
    call(
        "sagemaker",
        "CreateModelPackage",
        ModelPackageGroupName="g",
        ModelApprovalStatus="Approved",
        ClientToken="t",
        CustomerMetadataProperties={},
    )
    # No simulated trial writes statistics, so a construction ends after its first.
    assert changes_made(world, name, inputs, ServiceError if name == "architecture_search" else ())


CREATE, UPDATE = (
    ["CreateEndpointConfig", "CreateEndpoint", "AddTags"],
    ["CreateEndpointConfig", "AddTags", "UpdateEndpoint", "AddTags"],
)


@pytest.mark.parametrize(
    ("before", "inputs", "expected"),
    [
        ([], {"tags": {"a": "b"}}, CREATE),
        (["one"], {}, UPDATE),
        (["one"], {"tags": {"a": "b"}, "initial_instance_count_1": 2}, [*UPDATE, "AddTags"]),
        (["two"], {}, []),
        (["crash"], {}, ["CreateEndpointConfig", "DeleteEndpoint", "CreateEndpoint", "AddTags"]),
    ],
    ids=["new", "update", "resize and tag", "unchanged", "failed"],
)
def test_deploy_shows_what_it_sends_in_each_state_of_the_endpoint(before, inputs, expected):
    assert changes_made(hosting_world(*before), "deploy", LIVE | {"model_name_1": "two"} | inputs) == expected


def test_deploy_shows_that_a_config_may_be_renamed_and_a_fleet_kept():
    world, named = hosting_world(), LIVE | {"endpoint_config_name": "mine"}
    changes_made(world, "deploy", named | {"model_name_1": "one"})
    scale(world, 3)
    assert changes_made(world, "deploy", named | {"model_name_1": "two"}) == UPDATE


def test_deploy_shows_how_it_recovers():
    inputs, refused, cancelled = LIVE | {"model_name_1": "two"}, hosting_world("one"), hosting_world()
    refused.fault = on_first("UpdateEndpoint", "denied")
    assert changes_made(refused, "deploy", inputs, ServiceError) == [*UPDATE[:-1], "DeleteEndpointConfig"]
    cancel = on_first("DescribeEndpoint", "cancel_before")
    cancelled.fault = lambda call: cancelled.calls["CreateEndpoint"] and cancel(call)
    assert changes_made(cancelled, "deploy", inputs, Cancelled) == [*CREATE[:-1], "DeleteEndpoint"]


def test_delete_endpoint_shows_that_it_deletes_the_config():
    sent = changes_made(hosting_world("one"), "delete_endpoint", {"endpoint_name": "live"})
    assert sent == ["AddTags", "DeleteEndpoint", "DeleteEndpointConfig"]


def test_the_steps_for_components_show_what_they_send():
    world, base = language_world(), partial(dict, BASE, autoscaling=TO_ZERO)
    sent = changes_made(world, "deploy_inference_component", base(model_name="crash"), ServiceError)
    assert sent == [*CREATE, "CreateInferenceComponent", "DeleteEndpoint", "DeleteEndpointConfig"]
    sent = changes_made(world, "deploy_inference_component", base(model_name="v1"))
    assert sent == ["DeleteInferenceComponent", *CREATE, "CreateInferenceComponent"]
    sent = changes_made(
        world, "deploy_inference_component", base(model_name="v2", autoscaling={"min": 2, "max": 6})
    )
    updated = ["AddTags", "UpdateInferenceComponent", "DeleteTags", "AddTags"]
    assert sent == [*UPDATE, *updated, "UpdateInferenceComponentRuntimeConfig"]
    scale_to(world, 0)
    adapter = {"name": "task", "base": "base", "adapter_url": "s3://bucket/a.tar.gz"}
    sent = changes_made(world, "deploy_adapter", adapter)
    assert sent == ["UpdateInferenceComponentRuntimeConfig", "CreateInferenceComponent"]
    assert changes_made(world, "deploy_adapter", adapter | {"adapter_url": "s3://bucket/b.tar.gz"}) == updated
    assert changes_made(world, "delete_inference_component", {"name": "task"}) == ["DeleteInferenceComponent"]


def test_rollback_and_prune_show_what_they_send():
    world, name = released_world(1, 2, 3), {"endpoint_name": "live"}
    sent = changes_made(world, "rollback", name)
    assert sent == ["AddTags", "UpdateEndpoint", "AddTags", "UpdateModelPackage", "AddTags"]
    assert changes_made(world, "prune", name | {"keep": 0}) == ["DeleteModel", "DeleteEndpointConfig"] * 2


@pytest.mark.parametrize("naming", [{}, {"job_name": "mine"}])
def test_a_job_shows_that_a_further_attempt_has_another_name(naming):
    attempts = [FINE, Behaviour(1, failure="CapacityError: none")]
    sent = changes_made(World(lambda _: attempts.pop()), "train", TRAIN | naming | {"capacity_retries": 1})
    assert sent == ["CreateTrainingJob"] * 2


def test_a_dry_run_names_the_uploads_and_makes_none(tmp_path):
    (tmp_path / "train.py").write_text("pass")
    world, inputs = World(), TRAIN | KEYS | {"source_dir": str(tmp_path), "entry_point": "train.py"}
    (call,) = execute(load_operation("train"), inputs | {"dry_run": True}, world.connect()).shown["calls"]
    assert not world.calls
    changes_made(world, "train", inputs)
    assert [f"s3://{bucket}/{key}" for bucket, key in world.objects] == call["uploads"] != []


@pytest.mark.parametrize(("name", "inputs"), CASES.values(), ids=CASES)
def test_a_plan_is_frozen(name, inputs):
    plan, _ = checked(name, inputs, World().connect())
    for holder in (plan, plan.work, *plan.calls):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(holder, dataclasses.fields(holder)[0].name, None)
    before = repr(plan.calls)
    for call in plan.calls:
        for request in (call.request, call.filled()):
            for part in (*request.values(), request):
                if isinstance(part, dict | list):
                    part.clear()
    plan.calls.clear()
    assert repr(plan.calls) == before


def test_a_call_lets_only_its_live_fields_differ():
    call = Call("AddTags", {"Tags": [], "ResourceArn": "a"}).when("always", ResourceArn="the endpoint's")
    assert call.filled(ResourceArn="b") == {"Tags": [], "ResourceArn": "b"}
    with pytest.raises(AssertionError, match="a dry run must show"):
        call.filled(Tags=[{"Key": "a"}])
