"""What a container would find of its GPUs on AWS. Here it has none, so it cannot notice a lack by itself."""

import re

from kfp_sagemaker.aws.language_images import CUDA_13_AMI, LanguageServer
from kfp_sagemaker.local.errors import Failure
from kfp_sagemaker.local.sagemaker.hosting.models import containers_of
from kfp_sagemaker.local.storage.records import Document

_HAS_OLD_DRIVER = re.compile(r"ml\.(gr?[4-6]|p[2-5])")
_CUDA_13_TAG = re.compile(r":[^/]*\bcu1[3-9]\d\b[^/]*$")
_OLD_AMIS = "al2-ami-sagemaker-inference-gpu-2"


def require_driver(state: Document, instance_type: str, model: Document) -> None:
    """Fails as AWS does, before any log exists, if an image needs a newer driver than the variant has."""
    ami = state.get("InferenceAmiVersion", _OLD_AMIS)
    if not _HAS_OLD_DRIVER.match(instance_type) or not ami.startswith(_OLD_AMIS):
        return
    if any(_CUDA_13_TAG.search(container.get("Image", "")) for container in containers_of(model)):
        raise Failure(
            "CannotStartContainerError. Please ensure the model container for variant "
            f"{state['VariantName']} starts correctly when invoked with 'docker run <image> serve'. "
            f"Note: the image needs CUDA 13, which the driver of {instance_type} lacks. "
            f"Set the variant's InferenceAmiVersion to {CUDA_13_AMI}."
        )


def require_gpus(model: Document, given: float) -> None:
    """Fails an engine that is set up for more GPUs than it is given. On AWS it would crash at every start."""
    for server in filter(None, map(LanguageServer.of, containers_of(model))):
        if server.gpus and 0 < given < server.gpus:
            raise Failure(
                "The container did not pass the ping health check. Note: its variables ask for "
                f"{server.gpus} GPUs, and it is given {given:g}. Lower the one, or raise the other."
            )
