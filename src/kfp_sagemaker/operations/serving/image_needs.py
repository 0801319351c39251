"""Gives a variant what its model's image needs of the host: a driver that is new enough, and time to start.

On too old a driver a container does not start, and leaves no log.
"""

import logging
from collections.abc import Collection, Iterator, Mapping

from kfp_sagemaker.aws.client.session import Aws, AwsError
from kfp_sagemaker.aws.instance_choices import has_gpu, variant_types
from kfp_sagemaker.aws.language_images import (
    CUDA_12_AMI,
    CUDA_13_AMI,
    STARTUP_TIMEOUTS,
    engine_of,
    inference_ami,
)
from kfp_sagemaker.aws.resources import served_models
from kfp_sagemaker.aws.resources.kinds import MODEL, MODEL_VERSION, ResourceKind
from kfp_sagemaker.aws.resources.resource import Description, find
from kfp_sagemaker.core.errors import InputError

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
    types = variant_types(variant)
    on_gpus = any(map(has_gpu, types))
    if _AMI not in named and variant.get(_AMI) in _GPU_AMIS and not on_gpus:
        del variant[_AMI]  # It has carried over from instances that had GPUs.
    if not types:
        return
    images = list(_images(aws, variant, known, warns=on_gpus))
    needs: Description = {}
    if any(map(engine_of, images)):
        needs |= {field: seconds for field, seconds in STARTUP_TIMEOUTS.items() if field not in variant}
    if on_gpus and (present := variant.get(_AMI, "")) in _GPU_AMIS:
        newest = max([present, *map(inference_ami, images)], key=_GPU_AMIS.index)
        needs |= {_AMI: newest} if newest != present else {}
    variant |= {field: value for field, value in needs.items() if field not in named}
    if _AMI in needs and _AMI not in named and (others := [each for each in types if not has_gpu(each)]):
        raise InputError(
            f"instance_type: the model's image needs the AMI {needs[_AMI]}, which is for GPUs, and "
            f"{others[0]} has none. All of a variant's pools share one AMI, so list only types with GPUs."
        )


def _images(aws: Aws, variant: Description, known: Mapping[str, Description], warns: bool) -> Iterator[str]:
    for name in served_models.model_names({"ProductionVariants": [variant]}):
        for container in _containers(known.get(name) or _readable(aws, MODEL, name, warns) or {}):
            containers = [container]
            if "Image" not in container and (package := container.get(MODEL_VERSION.name_field)):
                version = _readable(aws, MODEL_VERSION, package, warns) or {}
                containers = _containers(version.get("InferenceSpecification", {}))
            yield from (each["Image"] for each in containers if "Image" in each)


def _containers(model: Description) -> list[Description]:
    return list(filter(None, [model.get("PrimaryContainer"), *model.get("Containers", [])]))


def _readable(aws: Aws, kind: ResourceKind, name: str, warns: bool) -> Description | None:
    """None also for a step that may not describe it, or a package that is another account's."""
    try:
        return find(aws, kind, name)
    except AwsError as error:
        if error.passing:
            raise
        if warns:
            log.warning(
                "The image of the %s %s is unknown, so no AMI or time-outs are set for it. If it is vLLM or "
                "LMI, allow sagemaker:%s, or set them in request_overrides. %s",
                *(kind.noun, name, kind.describe, error),
            )
        return None
