"""The inputs of `deploy_inference_component`."""

from typing import ClassVar

from kfp_sagemaker.core.input_traits import Group, Role
from kfp_sagemaker.core.inputs import REQUIRED, option
from kfp_sagemaker.step.inputs import DEFAULT_INSTANCE_TYPE, InstanceTypes, Map, VpcInputs, WaitsForQuota

# Components may reserve only a small part of an instance's memory, and the reservation does not cap its use.
USUAL_MEMORY_MB = 1024


class BaseInputs(VpcInputs, WaitsForQuota):
    """The settings of a base, and of the endpoint that it runs on."""

    defaults_sections: ClassVar[tuple[str, ...]] = ("Model", "EndpointConfig", "Endpoint")

    endpoint_name: str = option(REQUIRED, "The endpoint to run on. It is created if it does not exist.")
    name: str = option(REQUIRED, "The component's name, which must be unique in the region.")
    model_name: str = option("", "The model to serve. In an update, blank keeps the live one.")
    role: str = option(
        "",
        "The ARN of the IAM role that the endpoint acts as. Blank is the model's.",
        role=Role.EXECUTION_ROLE,
        group=Group.ACCOUNT,
    )
    instance_type: InstanceTypes = option(
        DEFAULT_INSTANCE_TYPE,
        "The endpoint's instance type. Several, with commas between, are pools in order of preference.",
        group=Group.INSTANCES,
    )
    accelerators: int = option(
        0,
        "The GPUs of each copy. 0 takes as many as the model's variables ask for, or else one.",
        ge=0,
        le=1024,
        group=Group.INSTANCES,
    )
    memory_mb: int = option(
        USUAL_MEMORY_MB,
        "The memory that each copy reserves. It may use more, so this only decides where it fits.",
        group=Group.INSTANCES,
    )
    copies: int = option(
        1,
        "How many copies of the model run. With autoscaling, it is only how many start.",
        ge=0,
        le=10**6,
        group=Group.INSTANCES,
    )
    autoscaling: Map = option(
        {},
        'Scales the copies with their load, also to zero and back: `{"min": 0, "max": 4}`. It aims at 5 '
        "calls in flight on each, or at `concurrency_per_copy` or `invocations_per_copy`, per minute. "
        "Blank keeps the autoscaling that the component has.",
    )
    deployment_config: Map = option(
        {},
        "The API's map of how this update replaces copies, and of the alarms that undo it. "
        "Blank replaces them one at a time.",
    )
    network_isolation: bool = option(
        True,
        "Cut the endpoint's containers off from the network. Unless it is given, the model decides.",
        group=Group.NETWORK,
    )
    resource_encryption_key: str = option(
        "", "The KMS key for the instances' disks.", role=Role.VOLUME_KEY, group=Group.NETWORK
    )
    request_overrides: Map = option(
        {},
        "Merged into the requests last, keyed by CreateEndpointConfig, or by CreateInferenceComponent for "
        "the Specification, in an update too. Null removes a setting.",
        role=Role.REQUEST,
        group=Group.SPECIAL,
    )
