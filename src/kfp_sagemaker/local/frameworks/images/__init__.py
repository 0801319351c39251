"""One module for each of AWS's framework images, and what an image's name tells of it."""

import re

from kfp_sagemaker.local.frameworks.images import (
    generic,
    hugging_face,
    pytorch,
    scikit_learn,
    tensorflow,
    xgboost,
)
from kfp_sagemaker.local.frameworks.images.framework import Framework

FRAMEWORKS = tuple(module.FRAMEWORK for module in (scikit_learn, xgboost, pytorch, hugging_face, tensorflow))
GENERIC = generic.FRAMEWORK

IMAGE_VARIABLE = "KFP_SAGEMAKER_IMAGE"  # tells a job's process which image it stands in for
PORT_VARIABLE = "KFP_SAGEMAKER_MASTER_PORT"
MULTI_MODEL_VARIABLE = "SAGEMAKER_MULTI_MODEL"

_AMAZON_LINUX = "-amzn2023"


def framework_of(image: str) -> Framework:
    """By the repository's name, so that a copy in another registry is known too."""
    repository = _repository_of(image)
    if repository == "pytorch" and _AMAZON_LINUX in image:  # Other makers' images have that name too.
        return pytorch.FRAMEWORK
    return next((known for known in FRAMEWORKS if re.fullmatch(known.repositories, repository)), GENERIC)


def library_version_of(image: str) -> str:
    """The first two numbers of the version in the tag. Hugging Face's tags name PyTorch's first."""
    versions = re.findall(r"(?::|-transformers)(\d+\.\d+)", image.rpartition("/")[2])
    return str(versions[-1]) if versions else ""


def toolkits_of(image: str) -> tuple[str, ...]:
    """Which of the packages that `toolkits/` stands in for the image has."""
    framework = framework_of(image)
    if framework is pytorch.FRAMEWORK and _is_older(image, (1, 5)):
        return (*framework.toolkits, "sagemaker_containers")
    return () if "-inference" in _repository_of(image) else framework.toolkits


def strips_last_argument(image: str) -> bool:
    """Whether the image has sagemaker-training 4.1.1 or later. An unknown image is taken to be recent."""
    framework = framework_of(image)
    if framework is scikit_learn.FRAMEWORK:
        return not _is_older(image, (1, 0))
    return framework is not xgboost.FRAMEWORK


def pip_downloads_setuptools(image: str) -> bool:
    """Whether the image is known to have pip 25.3 or later, which downloads setuptools for any setup.py."""
    framework, is_versioned = framework_of(image), bool(library_version_of(image))
    if framework is xgboost.FRAMEWORK:
        return is_versioned and not _is_older(image, (3, 2))
    if framework is scikit_learn.FRAMEWORK:
        return (is_versioned and not _is_older(image, (1, 9))) or ":1.4-2-py312" in image
    return framework is pytorch.FRAMEWORK and _AMAZON_LINUX in image


def has_dash(image: str) -> bool:
    """Whether the image is known to be built on Ubuntu, whose `sh` is dash. Amazon Linux has bash there."""
    framework = framework_of(image)
    if framework is scikit_learn.FRAMEWORK:
        return _is_older(image, (1, 9))
    return framework is not GENERIC and _AMAZON_LINUX not in image


def _repository_of(image: str) -> str:
    return re.split("[:@]", image.rpartition("/")[2])[0]


def _is_older(image: str, version: tuple[int, int]) -> bool:
    own = library_version_of(image)
    return bool(own) and tuple(map(int, own.split("."))) < version
