"""The inputs of `release`."""

from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator

from kfp_sagemaker.core.input_traits import Group, Role
from kfp_sagemaker.core.inputs import REQUIRED, option
from kfp_sagemaker.operations.serving.endpoint_inputs import EndpointInputs
from kfp_sagemaker.step.inputs import DEFAULT_INSTANCE_TYPE, AtLeastOne, InstanceTypes, VpcInputs


def _as_list(checks: Any) -> Any:
    return [checks] if isinstance(checks, dict) and checks else checks


class ReleaseInputs(VpcInputs, EndpointInputs):
    """`deploy`'s settings for one variant, a model's for a version, and the tests."""

    defaults_sections: ClassVar[tuple[str, ...]] = ("Model", *EndpointInputs.defaults_sections)

    endpoint_name: str = option(REQUIRED, "The endpoint, which is created if there is none.")
    model_package: str = option(
        "",
        "The ARN of the version to release. It need not be approved, and is once the release has succeeded.",
        one_of="model",
    )
    model_name: str = option("", "A model to release, in place of a version.", one_of="model")
    role: str = option(
        "",
        "The ARN of the IAM role that the version's model acts as. The live model's beats a team default.",
        role=Role.EXECUTION_ROLE,
        group=Group.ACCOUNT,
    )
    checks: Annotated[list[Any], BeforeValidator(_as_list)] = option(
        [],
        "Requests that the new model must answer. Each has a `body`, and may have a `content_type`, an "
        "`accept`, and text to `expect` in the reply. For a folder of models, each names a `target_model`.",
        role=Role.FOR_PROGRAM,
    )
    replay_since: str = option(
        "",
        "Replays only requests captured since then: a span such as `24h`, or a time in ISO 8601. "
        "Blank takes the newest, however old.",
    )
    replay_limit: int = option(200, "The most captured requests to replay. 0 replays none.", ge=0, le=100_000)
    min_agreement: float = option(
        0.0,
        "The least share of replies that must agree with the live model's. Numbers agree within 1%.",
        ge=0,
        le=1,
    )
    canary_percent: int = option(
        0,
        "The share of the fleet that gets traffic first, under an alarm that undoes the update on errors. "
        "0 switches all at once, with no alarm.",
        ge=0,
        le=100,
    )
    canary_wait: int = option(600, "Seconds for which the alarm watches the canary.", ge=60, le=3600)
    variant_name: str = option(
        "variant-name-1",
        "The variant that gets the model. It is needed if the endpoint has several.",
        group=Group.INSTANCES,
    )
    instance_type: InstanceTypes = option(
        DEFAULT_INSTANCE_TYPE,
        "The instance type. Several, with commas between, are pools in order of preference. "
        "Blank keeps the live one.",
        group=Group.INSTANCES,
    )
    initial_instance_count: AtLeastOne = option(
        1, "The number of instances. Blank keeps the live one.", group=Group.INSTANCES
    )
    initial_variant_weight: float = option(
        1.0, "The variant's share of the traffic. Blank keeps the live one.", group=Group.INSTANCES
    )
    endpoint_config_name: str = option("", "The new config's name. Blank generates one.", group=Group.NAMES)
    network_isolation: bool = option(
        True,
        "Cut the version's container off from the network. Blank keeps the live model's setting, and is "
        "false for a serverless endpoint.",
        group=Group.NETWORK,
    )
    output_encryption_key: str = option(
        "",
        "The KMS key for the report that a failed release saves in S3.",
        role=Role.OUTPUT_KEY,
        group=Group.NETWORK,
    )
