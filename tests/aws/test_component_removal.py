import pytest

from kfp_sagemaker.aws.resources.components import Component, components_of, remove_components
from kfp_sagemaker.aws.resources.copy_scaling import CopyScaler
from kfp_sagemaker.aws.resources.scaling_rules import Scaling
from kfp_sagemaker.core.errors import ServiceError
from support.components import add_raw_adapter, add_raw_base, raw_endpoint_world
from support.simulated import Behaviour


def names(world):
    return [each["InferenceComponentName"] for each in components_of(world.connect(), "chat")]


def test_an_endpoints_components_go_with_their_autoscaling_although_one_is_scaling():
    world = raw_endpoint_world()
    add_raw_base(world, "base")
    add_raw_adapter(world, "task", "base")
    add_raw_base(world, "other")
    CopyScaler(Component(world.connect(), "base"), Scaling(0, 2, 0, 0, 60, 60)).apply(["task"])
    assert (names(world), len(world.alarms)) == (["other", "task", "base"], 2)
    world.set_copies("base", 2)
    assert sorted(remove_components(world.connect(), "chat")) == ["base", "other", "task"]
    assert (names(world), world.targets, world.alarms) == ([], {}, {})


def test_components_that_outlived_their_endpoint_are_removed():
    world = raw_endpoint_world()
    add_raw_base(world, "base")
    world.connect().call("sagemaker", "DeleteEndpoint", EndpointName="chat")
    world.clock.sleep(60)
    assert remove_components(world.connect(), "chat") == ["base"]


def test_a_component_that_is_stuck_fails_the_removal():
    world = raw_endpoint_world()
    world.serve = lambda _: Behaviour(2 * 86400)
    add_raw_base(world, "base")
    with pytest.raises(ServiceError, match="still Creating after 3 hours"):
        remove_components(world.connect(), "chat")
