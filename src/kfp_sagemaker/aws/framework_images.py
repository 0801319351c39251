"""Finds AWS's own images through the SageMaker Python SDK."""

import contextlib
import functools
import importlib
import logging
import re
import sys
from typing import Any

from kfp_sagemaker.aws.image_tables import LANGUAGE_FRAMEWORKS, language_image, newest_pytorch, usual_image
from kfp_sagemaker.core.errors import InputError

_BUILT_IN = {
    *("blazingtext", "forecasting-deepar", "factorization-machines", "image-classification", "ipinsights"),
    *("kmeans", "knn", "lda", "linear-learner", "ntm", "object2vec", "object-detection", "pca"),
    *("randomcutforest", "semantic-segmentation", "seq2seq", "xgboost"),
}
_ALIASES = {
    "deeparforecasting": "forecasting-deepar",
    "knearestneighbors": "knn",
    "neuraltopicmodel": "ntm",
    "sequencetosequence": "seq2seq",
    "seq2seqmodeling": "seq2seq",
} | {name.replace("-", ""): name for name in _BUILT_IN}
_FRAMEWORK_ALIASES = {"scikit-learn": "sklearn", "torch": "pytorch", "lmi": "djl-lmi"}
_A_GPU_TYPE = "ml.g5.xlarge"


def built_in_name(algorithm_name: str) -> str:
    """The repository of a built-in algorithm, however it is spelt, or ""."""
    return _ALIASES.get(re.sub(r"[\s_-]", "", algorithm_name.lower()), "")


def built_in_algorithm(image: str) -> str:
    """Which of SageMaker's own algorithms an image holds, or "". Both XGBoost repositories give `xgboost`."""
    found = re.match(r"\d{12}\.dkr\.ecr[^/]*/([\w-]+)(?:[:@]|$)", image)
    repository = found[1].replace("sagemaker-xgboost", "xgboost") if found else ""
    return repository if repository in _BUILT_IN else ""


def is_built_in(image: str) -> bool:
    """Whether it is one of SageMaker's own algorithms, which come with their metric definitions."""
    return bool(built_in_algorithm(image))


def is_legacy_xgboost(image: str) -> bool:
    """Whether it is the retired XGBoost 0.72 image, which the SDK takes for `latest` and for no version."""
    return built_in_algorithm(image) == "xgboost" and "/sagemaker-xgboost" not in image


def find_image(name: str, version: str, python: str, instance_type: str, region: str, scope: str) -> str:
    """The image of a framework or a built-in algorithm. `scope` is training or inference."""
    name = _FRAMEWORK_ALIASES.get(name.lower(), name.lower())
    message = "the SageMaker SDK knows no such framework. Try pytorch, tensorflow, sklearn or xgboost."
    if scope == "inference":
        message += " For a language model, try vllm or lmi."
    if not re.fullmatch(r"[a-z0-9_-]{1,100}", name):
        raise InputError(message)  # The SDK makes a path of it.
    if name.replace("_", "-") in LANGUAGE_FRAMEWORKS:
        name, instance_type = name.replace("_", "-"), _A_GPU_TYPE
        if scope != "inference":
            raise InputError(f"{name} only serves models. To train or score one, try huggingface or pytorch.")
        if image := language_image(name, version, python, region):
            return image
    elif image := usual_image(name, version, python, instance_type, region, scope):
        return image
    options = {"version": version or None, "py_version": python or None, "instance_type": instance_type}
    # The SDK prints to standard output, which belongs to the step's outputs.
    with contextlib.redirect_stdout(sys.stderr), contextlib.suppress(FileNotFoundError):
        try:
            if name == "huggingface":
                options["base_framework_version"] = _base_framework(scope, version)
            return str(_image_uris().retrieve(name, region, image_scope=scope, **options))
        except (ValueError, KeyError) as error:
            message = re.sub(r"You may need to upgrade.*?\. (?=Supported)", "", str(error))
            message = message.replace("Unsupported Python version: None", "this version needs a py_version")
    if name == "pytorch" and _is_on_amazon_linux(version):
        message = (
            f"the SageMaker SDK has PyTorch {version} under another name, and only for training. "
            "Give framework=pytorch-amzn2023, or an image."
        )
    raise InputError(message)


def _is_on_amazon_linux(version: str) -> bool:
    """Whether it is one of the PyTorch versions, from 2.11 on, that the SDK lists as pytorch-amzn2023."""
    with contextlib.redirect_stdout(sys.stderr), contextlib.suppress(FileNotFoundError, KeyError):
        versions = _image_uris().config_for_framework("pytorch-amzn2023")["training"]["versions"]
        return ".".join(version.split(".")[:2]) in versions
    return False


def _base_framework(scope: str, version: str) -> str | None:
    config = _image_uris().config_for_framework("huggingface")[scope]
    bases = config["versions"].get(config.get("version_aliases", {}).get(version, version), {})
    return newest_pytorch(bases) or None


@functools.cache
def _image_uris() -> Any:
    from kfp_sagemaker.bootstrap import libraries

    libraries.install_on_stock_image(libraries.SDK)
    # Importing the SDK configures logging and reports on its config files.
    logging.disable(logging.INFO)
    try:
        for module in ("sagemaker.core.image_uris", "sagemaker.image_uris"):
            try:
                return importlib.import_module(module)
            except ModuleNotFoundError as error:
                if not str(error.name).startswith("sagemaker"):
                    raise InputError(f"the SageMaker SDK needs {error.name}. Install it with pip.") from None
    finally:
        logging.disable(logging.NOTSET)
    raise InputError("looking up an image needs the SageMaker SDK. Run: pip install --upgrade sagemaker-core")
