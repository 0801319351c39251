"""A simulated endpoint with a base, an adapter and autoscaling, for the steps that meet such a one."""

from kfp_sagemaker.aws.resources.components import Component
from kfp_sagemaker.aws.resources.copy_scaling import CopyScaler
from kfp_sagemaker.aws.resources.endpoint_history import MADE_FOR_TAG
from kfp_sagemaker.aws.resources.kinds import ENDPOINT_CONFIG
from kfp_sagemaker.aws.resources.scaling_rules import Scaling
from support.components import add_raw_adapter, add_raw_base, raw_endpoint_world


def call(world, operation, **request):
    reply = world.connect().call("sagemaker", operation, **request)
    world.clock.sleep(100)
    return reply


def chat_world(world=None):
    """The endpoint `chat`, whose config is ours. Its base scales to zero, and has the adapter `task`."""
    world = raw_endpoint_world(world)
    arn = world.hosted(ENDPOINT_CONFIG)["theirs"]["EndpointConfigArn"]
    call(world, "AddTags", ResourceArn=arn, Tags=[{"Key": MADE_FOR_TAG, "Value": "chat"}])
    add_raw_base(world, "base")
    add_raw_adapter(world, "task", "base")
    CopyScaler(Component(world.connect(), "base"), Scaling(0, 2, 0, 0, 60, 60)).apply(["task"])
    world.calls.clear()
    return world
