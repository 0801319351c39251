"""What the steps for whole endpoints do with one of inference components, on the simulated account."""

import copy
import itertools

import pytest

from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG, INFERENCE_COMPONENT, MODEL
from kfp_sagemaker.core.errors import Error, InputError, ServiceError
from support.chat_endpoint import call, chat_world
from support.components import add_raw_base, raw_endpoint_world
from support.endpoints import deploy, hosting_world, released_world
from support.service import ROLE
from support.simulated import Killed, World, at_call
from support.steps import run

CHANGES = ("Create", "Update", "Delete", "Deregister", "Register", "Put", "Add")


def delete(world, name="chat"):
    run("delete_endpoint", world.connect(), endpoint_name=name)


def remains(world):
    hosted = (world.hosted(kind) for kind in (INFERENCE_COMPONENT, ENDPOINT, ENDPOINT_CONFIG))
    return [*world.alarms, *world.targets, *itertools.chain(*hosted)]


def changes(world):
    return [operation for operation in world.calls if operation.startswith(CHANGES)]


def deny_components(operation):
    return "denied" if "InferenceComponent" in operation else None


def test_a_deletion_goes_in_the_order_that_aws_needs():
    world, sent = chat_world(), []
    world.fault = sent.append
    delete(world)
    removals = (each for each in sent if each.startswith(("Delete", "Deregister")))
    assert [each for each, _ in itertools.groupby(removals)] == [
        *("DeleteAlarms", "DeregisterScalableTarget", "DeleteInferenceComponent"),
        *("DeleteEndpoint", "DeleteEndpointConfig"),
    ]
    assert remains(world) == []


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["kill_after", "lost_reply"])
def test_a_deletion_is_finished_whichever_call_is_cut_short(fault):
    delete(whole := chat_world())
    for number in range(1, whole.calls.total() + 1):
        world = chat_world()
        world.fault = at_call(number, fault)
        try:
            delete(world)
        except Killed:
            delete(world)
        assert remains(world) == [], number


@pytest.mark.parametrize("is_created_again", [False, True])
def test_what_an_earlier_deletion_left_behind_is_removed(is_created_again):
    world = chat_world()
    call(world, "DeleteEndpoint", EndpointName="chat")
    call(world, "DeleteEndpointConfig", EndpointConfigName="theirs")
    if is_created_again:
        deploy(world, "one", endpoint_name="chat")
    delete(world)
    assert remains(world) == []


def test_a_component_that_is_added_meanwhile_is_removed_too():
    world = chat_world()

    def add_one(operation):
        if operation == "AddTags":
            world.fault = lambda _: None
            add_raw_base(world, "late")

    world.fault = add_one
    delete(world)
    assert remains(world) == []


def test_an_ordinary_endpoint_needs_no_right_to_components_and_spares_those_of_others(caplog):
    world = chat_world(hosting_world("one"))
    delete(world, "live")
    deploy(world, "one")
    world.fault = deny_components
    for _ in range(2):
        delete(world, "live")
    assert (list(world.hosted(ENDPOINT)), list(world.hosted(INFERENCE_COMPONENT))) == (
        ["chat"],
        ["base", "task"],
    )
    assert [each.message for each in caplog.records if each.levelname == "WARNING"] == []


def test_without_the_right_to_components_the_bill_ends_and_the_step_fails():
    world = chat_world()
    world.fault = deny_components
    with pytest.raises(ServiceError, match="is gone, but its inference components may remain"):
        delete(world)
    assert not world.hosted(ENDPOINT)
    world.fault = lambda _: None
    delete(world)
    assert remains(world) == []


@pytest.mark.parametrize("to", ["", "theirs", "larger"])
def test_a_rollback_is_refused_since_it_would_change_no_component(to):
    world = chat_world()
    variants = copy.deepcopy(world.hosted(ENDPOINT_CONFIG)["theirs"]["ProductionVariants"])
    config = {"ExecutionRoleArn": ROLE, "ProductionVariants": variants}
    call(world, "CreateEndpointConfig", EndpointConfigName="larger", **config)
    world.calls.clear()
    with pytest.raises(InputError, match="deploy_adapter with the earlier adapter_url"):
        run("rollback", world.connect(), endpoint_name="chat", to=to)
    assert changes(world) == []


def test_an_ordinary_endpoint_does_not_go_back_to_a_config_without_a_model():
    world = chat_world(hosting_world("one"))
    with pytest.raises(InputError, match="names no model"):
        run("rollback", world.connect(), endpoint_name="live", to="theirs")
    assert changes(world) == []


@pytest.mark.parametrize(
    ("name", "inputs"), [("get_model", {}), ("check_drift", {"baseline": "s3://b/train.csv"})]
)
def test_a_step_that_feeds_a_gate_fails(name, inputs):
    with pytest.raises(Error, match="serves inference components"):
        run(name, chat_world().connect(), endpoint_name="chat", **inputs)


def test_drift_is_not_checked_across_a_folder_of_models():
    world = hosting_world()
    container = {"Image": "i", "Mode": "MultiModel", "ModelDataUrl": "s3://b/models/"}
    call(world, "CreateModel", ModelName="many", PrimaryContainer=container)
    deploy(world, "many", data_capture_config="s3://b/captured")
    with pytest.raises(InputError, match="a folder of models"):
        run("check_drift", world.connect(), endpoint_name="live", baseline="s3://b/train.csv")


def test_drift_needs_no_more_rights_than_to_describe_the_endpoint():
    world = hosting_world("one")
    world.fault = lambda operation: None if operation == "DescribeEndpoint" else "denied"
    assert not run("check_drift", world.connect(), endpoint_name="live", baseline="s3://b/a.csv")["checked"]


def prune(world):
    run("prune", world.connect(), endpoint_name="live", keep=0)
    return sorted(name for name in world.hosted(MODEL) if name.startswith("v"))


@pytest.mark.parametrize(
    "loss",
    [
        {},
        {"DeleteEndpointConfig": {"EndpointConfigName": "theirs"}},
        {"DeleteEndpoint": {"EndpointName": "chat"}},
    ],
)
def test_pruning_leaves_a_model_that_a_component_serves(loss):
    world = released_world(1, 2, 3, world=raw_endpoint_world(World()))
    add_raw_base(world, "base", model="v1")
    for operation, request in loss.items():
        call(world, operation, **request)
    assert prune(world) == ["v1", "v3", "v4"]


def test_pruning_leaves_a_model_that_a_component_is_moving_to_for_a_later_run():
    world = released_world(1, 2, 3, world=raw_endpoint_world(World()))
    add_raw_base(world, "base")
    moved = world.component("base")["Specification"] | {"ModelName": "v1"}
    world.connect().call(
        "sagemaker", "UpdateInferenceComponent", InferenceComponentName="base", Specification=moved
    )
    assert prune(world) == ["v1", "v2", "v3", "v4"]
    world.clock.sleep(100)
    assert prune(world) == ["v1", "v3", "v4"]
