"""Gives a variant what its model's image needs of the host: a driver that is new enough, and time to start.

On too old a driver a container does not start, and leaves no log.
"""

import logging
from collections.abc import Collection, Mapping

from kfp_sagemaker.aws.client.session import Aws, AwsError
from kfp_sagemaker.aws.image_digests import images_in
from kfp_sagemaker.aws.instance_choices import has_gpu, variant_types
from kfp_sagemaker.aws.language_images import (
    CUDA_12_AMI,
    CUDA_13_AMI,
    STARTUP_TIMEOUTS,
    LanguageServer,
    inference_ami,
)
from kfp_sagemaker.aws.resources import served_models
from kfp_sagemaker.aws.resources.kinds import MODEL, MODEL_VERSION
from kfp_sagemaker.aws.resources.model_containers import resolved_containers
from kfp_sagemaker.aws.resources.resource import Description, find
from kfp_sagemaker.core.errors import InputError
from kfp_sagemaker.step.rights.grants import Grant
from kfp_sagemaker.step.rights.view import StepView

log = logging.getLogger(__name__)

_AMI = "InferenceAmiVersion"
# From the oldest driver to the newest. A newer driver also runs an older CUDA.
_GPU_AMIS = (
    "",
    "al2-ami-sagemaker-inference-gpu-2",
    "al2-ami-sagemaker-inference-gpu-2-1",
    CUDA_12_AMI,
    CUDA_13_AMI,
)


def fit_variant(
    aws: Aws, variant: Description, named: Collection[str], known: Mapping[str, Description]
) -> None:
    """Changes the variant of a request. A time-out that it has stays, and so does an AMI that will do.

    Args:
        named: The variant's fields that the user sets or removes, which are left alone.
        known: By name, the containers of the models that the step has yet to make.
    """
    types, present = variant_types(variant), variant.get(_AMI, "")
    chooses_ami = _AMI not in named and present in _GPU_AMIS
    if chooses_ami and not any(map(has_gpu, types)):
        variant.pop(_AMI, None)  # It has carried over from instances that had GPUs.
        chooses_ami = False
    if not types:
        return
    try:
        containers = _containers(aws, variant, known)
    except AwsError as error:
        if error.passing:
            raise
        if chooses_ami and present != _GPU_AMIS[-1]:
            raise _unknown_driver(variant["VariantName"], error) from None
        log.info("The model's image cannot be read, so no time-outs are set for it. %s", error)
        containers = []
    if LanguageServer.of_model({"Containers": containers}):
        for field, seconds in STARTUP_TIMEOUTS.items():
            if field not in named:
                variant.setdefault(field, seconds)
    amis = [present, *map(inference_ami, images_in(containers))]
    if not chooses_ami or not (ami := max(amis, key=_GPU_AMIS.index)):
        return
    if others := [each for each in types if not has_gpu(each)]:
        raise InputError(
            f"instance_type: the variant's AMI, {ami}, is for GPUs, and {others[0]} has none. "
            "All of a variant's pools share one AMI, so list only types with GPUs."
        )
    variant[_AMI] = ami


def image_rights(step: StepView) -> Grant:
    """A model that is made from a version does not show its image. The version may be of any group."""
    return Grant(MODEL_VERSION.describe, [step.sagemaker(MODEL_VERSION.arn_type, "*")])


def _containers(aws: Aws, variant: Description, known: Mapping[str, Description]) -> list[Description]:
    names = served_models.model_names({"ProductionVariants": [variant]})
    models = (known.get(name) or find(aws, MODEL, name) or {} for name in names)
    return [container for model in models for container in resolved_containers(aws, model)]


def _unknown_driver(variant_name: str, error: AwsError) -> InputError:
    removal = f"{{CreateEndpointConfig: {{ProductionVariants: {{{variant_name}: {{{_AMI}: null}}}}}}}}"
    return InputError(
        f"The image of the variant {variant_name} decides its GPU driver, and cannot be read. {error}\n"
        f"Allow sagemaker:DescribeModel and sagemaker:{MODEL_VERSION.describe}, or set its {_AMI} yourself. "
        f"For AWS's default driver, give request_overrides={removal}."
    )
