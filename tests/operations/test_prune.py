"""prune on the simulated account."""

import pytest

from kfp_sagemaker.aws.resources.kinds import ENDPOINT_CONFIG, MODEL
from kfp_sagemaker.core.errors import InputError
from support.endpoints import deploy, released_world, roll_back, served
from support.service import ROLE
from support.simulated import Killed, at_call, on_first
from support.steps import run


def prune(world, keep):
    return run("prune", world.connect(), endpoint_name="live", keep=keep)["deleted"]


def call(world, operation, **request):
    return world.connect().call("sagemaker", operation, **request)


def configured(world):
    """The model of each config that is left."""
    return sorted(
        each["ProductionVariants"][0]["ModelName"] for each in world.hosted(ENDPOINT_CONFIG).values()
    )


def our_models(world):
    return sorted(name for name in world.hosted(MODEL) if name.startswith("v"))


def add_config(world, name, model):
    variant = {"VariantName": "v", "ModelName": model, "InitialInstanceCount": 1}
    call(world, "CreateEndpointConfig", EndpointConfigName=name, ProductionVariants=[variant])


def test_it_keeps_as_many_releases_as_a_rollback_may_go_back():
    world = released_world(1, 2, 3, 4)
    first = next(iter(world.hosted(ENDPOINT_CONFIG)))
    assert (prune(world, 2), prune(world, 2)) == (["v1", first], [])
    roll_back(world)
    prune(world, 1)
    assert configured(world) == our_models(world) == ["v2", "v3"]
    roll_back(world)
    with pytest.raises(InputError, match="has been deleted"):
        roll_back(world)
    assert served(world) == "v2"


def test_it_leaves_what_others_made_or_use():
    world = released_world()
    add_config(world, "theirs", "v1")
    deploy(world, "", endpoint_config_name="theirs")
    configs = {
        model: deploy(world, model)["endpoint_config_name"] for model in ("one", "v1", "v2", "v3", "v4")
    }
    call(world, "CreateEndpoint", EndpointName="by-hand", EndpointConfigName=configs["v2"])
    deploy(world, "", endpoint_name="other", endpoint_config_name=configs["v3"])
    deploy(world, "two", endpoint_name="other")
    assert prune(world, 0) == [configs["one"], configs["v1"]]


def test_it_leaves_a_model_that_an_endpoint_without_a_config_may_serve():
    world = released_world(1, 2)
    lost = deploy(world, "v1", endpoint_name="other")["endpoint_config_name"]
    call(world, "DeleteEndpointConfig", EndpointConfigName=lost)
    prune(world, 0)
    assert "v1" in our_models(world)


def test_it_leaves_a_model_that_was_created_again_for_the_next_deployment():
    world = released_world(1, 2)
    call(world, "DeleteModel", ModelName="v1")
    run("model", world.connect(), model_name="v1", image="my-image:1", role=ROLE)
    prune(world, 0)
    assert (configured(world), "v1" in our_models(world)) == (["v2"], True)


@pytest.mark.parametrize("step", ["a new config", "an old model", "an old config", "a rollback"])
def test_it_leaves_what_a_running_step_is_about_to_use(step):
    world = released_world(1, 2)
    old = next(iter(world.hosted(ENDPOINT_CONFIG)))
    work, expected = {
        "a new config": (lambda: deploy(world, "v3"), "v3"),
        "an old model": (lambda: deploy(world, "v1"), "v1"),
        "an old config": (lambda: deploy(world, "", endpoint_config_name=old), "v1"),
        "a rollback": (lambda: roll_back(world), "v1"),
    }[step]

    def prune_before_the_update(operation):
        if operation == "UpdateEndpoint":
            world.fault = lambda _: None
            prune(world, 0)

    world.fault = prune_before_the_update
    work()
    assert (served(world), expected in our_models(world)) == (expected, True)


def test_an_abandoned_deployment_goes_after_a_day():
    (world := released_world(1)).fault = on_first("UpdateEndpoint", "kill_before")
    with pytest.raises(Killed):
        deploy(world, "v2")
    assert prune(world, 5) == []
    world.clock.sleep(25 * 3600)
    prune(world, 5)
    assert configured(world) == ["v1"]


def test_with_the_endpoint_gone_the_latest_releases_stay():
    world = released_world(1, 2, 3)
    run("delete_endpoint", world.connect(), endpoint_name="live")
    prune(world, 1)
    assert configured(world) == ["v2"]


@pytest.mark.slow
def test_killed_at_any_call_its_retry_leaves_the_same():
    prune(calm := released_world(1, 2, 3, 4), 1)
    for number in range(1, calm.calls.total() + 1):
        (world := released_world(1, 2, 3, 4)).fault = at_call(number, "kill_after")
        with pytest.raises(Killed):
            prune(world, 1)
        prune(world, 1)
        assert configured(world) == our_models(world) == ["v3", "v4"]
