"""A simulated endpoint `chat` whose base has no copy."""

from kfp_sagemaker.aws.resources.components import Component
from kfp_sagemaker.aws.resources.copy_scaling import CopyScaler
from kfp_sagemaker.aws.resources.scaling_rules import Scaling
from support.components import add_raw_adapter, add_raw_base, raw_endpoint_world


def sleeping_world(wakes_for=None):
    """`base` has no copy. With `wakes_for`, it has autoscaling, and alarms for these adapters too."""
    world = raw_endpoint_world()
    add_raw_base(world, "base")
    add_raw_adapter(world, "poet", "base")
    if wakes_for is not None:
        CopyScaler(Component(world.connect(), "base"), Scaling(0, 2, 0, 5, 300, 300)).apply(wakes_for)
    world.set_copies("base", 0)
    world.clock.sleep(100)
    return world
