"""A deletion waits only briefly for Application Auto Scaling, to which a cluster may have no route."""

import pytest

from support.components import TO_ZERO, deploy_base, language_world
from support.steps import run


def with_a_base():
    world = language_world()
    deploy_base(world, autoscaling=TO_ZERO)
    return world, "delete_inference_component", {"name": "base"}


def with_a_variant():
    world = language_world()
    scaling = {"min": 1, "max": 2, "invocations_per_instance": 10}
    inputs = {"endpoint_name": "plain", "model_name": "v1", "instance_type": "ml.g5.xlarge"}
    run("deploy", world.connect(), **inputs, autoscaling=scaling)
    return world, "delete_endpoint", {"endpoint_name": "plain"}


@pytest.mark.parametrize("scene", [with_a_base, with_a_variant])
def test_autoscaling_that_an_outage_hid_is_removed_afterwards(scene):
    world, operation, inputs = scene()
    assert world.targets
    world.calls.clear()

    def is_out(call):
        has_deleted = world.calls["DeleteEndpoint"] or world.calls["DeleteInferenceComponent"]
        return call == "DescribeScalableTargets" and not has_deleted

    world.fault = lambda call: "outage" if is_out(call) else None
    run(operation, world.connect(), **inputs)
    assert not world.targets and not world.alarms
