"""Sees to it that a model's containers can find their weights, and find and install their code."""

import posixpath
import re
from typing import Any

from kfp_sagemaker.aws.language_images import Engine, LanguageServer
from kfp_sagemaker.aws.script_images import BUILD_WITHOUT_INDEX, ScriptImage
from kfp_sagemaker.core.values import as_text
from kfp_sagemaker.step.inputs import Map
from kfp_sagemaker.step.plan import Planner
from kfp_sagemaker.step.script import Script
from kfp_sagemaker.step.script_checks import check_requirements, is_in_s3, refuse_code_in_s3

_DOWNLOADS_FROM_THE_HUB = re.compile(r"huggingface-.*|djl-inference|tei(-cpu)?")


def containers_of(holder: Any) -> list[Map]:
    """Those of a model, or of a version's InferenceSpecification, that have variables."""
    if not isinstance(holder, dict):
        return []
    listed = holder.get("Containers")
    containers = listed if isinstance(listed, list) else [holder.get("PrimaryContainer")]
    return [
        each for each in containers if isinstance(each, dict) and isinstance(each.get("Environment"), dict)
    ]


def install_without_index(containers: list[Map]) -> None:
    """XGBoost's and scikit-learn's servers run pip on any script. Keeps it from downloading setuptools."""
    for container in containers:
        image = _image_of(container)
        if (image.is_xgboost or image.is_scikit_learn) and "SAGEMAKER_PROGRAM" in container["Environment"]:
            container["Environment"] = BUILD_WITHOUT_INDEX | container["Environment"]


def check_serving_script(containers: list[Map], script: Script | None, planner: Planner) -> None:
    is_tensorflow = any(_image_of(each).repository.startswith("tensorflow-inference") for each in containers)
    if script and is_tensorflow and posixpath.normpath(script.entry_point) != "inference.py":
        planner.refuse(
            "TensorFlow's serving image runs only inference.py, at the top of source_dir. Rename it.",
            *("entry_point", "image", "framework"),
            rule="entry-point",
        )


def check_downloads(request: Map, script: Script | None, planner: Planner) -> None:
    """Checks what the containers of a CreateModel request are told to download."""
    isolated = request.get("EnableNetworkIsolation")
    source = "secondary_containers" if request.get("Containers") else "environment"
    for container in containers_of(request):
        image, variables = _image_of(container), container["Environment"]
        if is_in_s3(variables.get("SAGEMAKER_SUBMIT_DIRECTORY")):
            if image.serves_only_the_models_code:
                planner.warn(
                    "this image ignores SAGEMAKER_SUBMIT_DIRECTORY. Unless the model has the code in its "
                    "folder code/, give it as source_dir and entry_point.",
                    source,
                )
            elif isolated and script and container.get("Mode") == "MultiModel":
                planner.refuse(
                    "with several models, this image downloads its script from S3, which an isolated "
                    "container cannot. Set network_isolation=false. A VPC can still confine it.",
                    *("network_isolation", "multi_model", "entry_point", "image", "framework"),
                    rule="code-isolation",
                )
            elif isolated:
                refuse_code_in_s3(source, planner)
        if server := LanguageServer.of(container):
            if isolated and (message := _download_fault(server)):
                causes = ("network_isolation", source, "model_artifact_url")
                planner.refuse(message, *causes, rule="code-isolation")
        elif isolated:
            _check_hub_model(image, as_text(variables.get("HF_MODEL_ID", "")), source, planner)
        if script:
            check_requirements(script, variables, planner, isolated=bool(isolated), image=image.uri)


def check_language_server(container: Any, planner: Planner, *, is_version: bool = False) -> None:
    """Refuses a vLLM or LMI container that has no weights. Only a version's isolation is not known."""
    if not (server := LanguageServer.of(container)) or container.get("Mode") == "MultiModel":
        return
    causes = ("model_artifact_url", "environment", "image", "framework")
    # vLLM would serve a small model of its own choice.
    if not server.setting(*server.names.weights, "SM_VLLM_CONFIG", "SERVING_LOAD_MODELS"):
        message = (
            f"{server.engine.title_name} needs weights. Give their folder in S3, or name a model on the hub "
            "as HF_MODEL_ID in environment, with network_isolation=false."
        )
        planner.refuse(message, *causes, rule="model-data")
    elif is_version and (message := _download_fault(server)):
        planner.warn(f"{message} That is an input of `release` and `model`.", "environment", *causes)


def _download_fault(server: LanguageServer) -> str:
    """Why the server would fail under isolation, or "". vLLM reads only the first of its variables."""
    named = [name for name in server.names.weights if server.setting(name)]
    read = named[:1] if server.engine is Engine.VLLM else named
    if not (remote := [name for name in read if not server.setting(name).startswith(("/", "${"))]):
        return ""
    name = "HF_MODEL_ID" if server.setting("HF_MODEL_ID") == server.setting(remote[0]) else remote[0]
    return _cannot_download(name)


def _cannot_download(variable: str) -> str:
    return (
        f"an isolated container cannot download {variable}. "
        "Give the model's files as model_artifact_url, or set network_isolation=false."
    )


def _check_hub_model(image: ScriptImage, model_id: str, source: str, planner: Planner) -> None:
    if not model_id or model_id.startswith("/"):
        return
    message = _cannot_download("HF_MODEL_ID")
    if _DOWNLOADS_FROM_THE_HUB.fullmatch(image.repository):
        planner.refuse(message, "network_isolation", source, rule="code-isolation")
    else:
        planner.warn(message, "network_isolation", source)  # Another image may hold that model already.


def _image_of(container: Map) -> ScriptImage:
    return ScriptImage(as_text(container.get("Image", "")))
