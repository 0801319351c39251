"""How a serving script reaches each of AWS's images, and which scripts an image would not run."""

import ast
from collections.abc import Mapping
from enum import StrEnum

from kfp_sagemaker.aws.language_images import Engine, engine_of
from kfp_sagemaker.aws.script_images import ScriptImage
from kfp_sagemaker.step.plan import Planner
from kfp_sagemaker.step.script import REQUIREMENTS, Script

MODEL_FOLDER = "/opt/ml/model"
CODE_IN_MODEL = f"{MODEL_FOLDER}/code"
CODE_CHANNEL = "code"
CODE_BESIDE_MODEL = f"/opt/ml/additional-model-data-sources/{CODE_CHANNEL}"
_CAUSES = ("image", "framework", "model_artifact_url", "source_dir")
# The functions that vLLM's image looks for in a script, and the decorators that register others.
_VLLM_HOOKS = {
    *("custom_sagemaker_invocation_handler", "custom_sagemaker_ping_handler"),
    *("custom_invocation_handler", "custom_ping_handler"),
    *("custom_middleware", "input_formatter", "output_formatter"),
}
_VLLM_HOOK_VARIABLES = ("CUSTOM_FASTAPI_", "CUSTOM_PRE_PROCESS", "CUSTOM_POST_PROCESS")


class Delivery(StrEnum):
    """Where the code goes."""

    IN_COPY = "into a copy of the model"
    BESIDE_FOLDER = "into a folder that SageMaker downloads beside the model's"
    IN_EACH_ARCHIVE = "into a copy of each of the archives"
    DOWNLOAD = "into an archive that the server downloads for all its models"


def delivery_for(image: str, model: str, script: Script, is_multi_model: bool) -> Delivery:
    if is_multi_model:
        return Delivery.DOWNLOAD if _installs_its_script(image) else Delivery.IN_EACH_ARCHIVE
    if model.endswith("/") and not _needs_code_in_model(ScriptImage(image), script):
        return Delivery.BESIDE_FOLDER
    return Delivery.IN_COPY


def _needs_code_in_model(image: ScriptImage, script: Script) -> bool:
    """TensorFlow's image runs no other code. PyTorch's and Hugging Face's install no other requirements."""
    if image.repository.startswith("tensorflow-inference"):
        return True
    return image.serves_only_the_models_code and _has_requirements(script)


def needs_forwarder(image: str, delivery: Delivery, script: Script) -> bool:
    """Whether the image must start from a stand-in, which puts the script's own folder first in sys.path."""
    if engine_of(image) is Engine.VLLM:  # It loads the one file, which could not import its neighbours.
        return not script.names or sum(name.endswith(".py") for name in script.names) > 1
    # These look in the model's own `code` folder first, where training may have left a script of that name.
    return delivery is Delivery.BESIDE_FOLDER and ScriptImage(image).serves_only_the_models_code


def script_variables(image: str, delivery: Delivery, program: str, code_uri: str) -> dict[str, str]:
    """The variables by which the image finds `program`."""
    if delivery is Delivery.DOWNLOAD:
        return toolkit_variables(program, code_uri)
    if delivery is Delivery.IN_EACH_ARCHIVE:
        return {"SAGEMAKER_PROGRAM": program}
    folder = CODE_BESIDE_MODEL if delivery is Delivery.BESIDE_FOLDER else CODE_IN_MODEL
    if engine_of(image) is Engine.VLLM:
        return {"SAGEMAKER_MODEL_PATH": folder, "CUSTOM_SCRIPT_FILENAME": program}
    return toolkit_variables(program, folder)


def toolkit_variables(program: str, location: str) -> dict[str, str]:
    return {"SAGEMAKER_PROGRAM": program, "SAGEMAKER_SUBMIT_DIRECTORY": location}


def imports_from_path(image: str, delivery: Delivery) -> bool:
    """Whether only PYTHONPATH leads the image to the code. SageMaker's inference toolkit reads no other."""
    return delivery is Delivery.BESIDE_FOLDER and not (engine_of(image) or _installs_its_script(image))


def check_delivery(
    image: str, delivery: Delivery, script: Script, environment: Mapping[str, str], planner: Planner
) -> None:
    """Refuses a script that this image would silently leave out, or start without its requirements."""
    if (engine := engine_of(image)) is Engine.LMI:
        message = (
            "LMI's image runs only a model.py that lies beside the weights. Save the script there under "
            "that name, and leave out entry_point and source_dir."
        )
        planner.refuse(message, "entry_point", *_CAUSES)
    elif engine is Engine.VLLM and ":server" in image:
        message = (
            "AWS's vLLM build on Amazon Linux has come with a FastAPI under which a script's handlers are "
            "ignored. Use framework=vllm, or leave out entry_point."
        )
        planner.refuse(message, "entry_point", *_CAUSES, rule="entry-point")
    elif engine is Engine.VLLM:
        _check_vllm_script(script, environment, planner)
    elif delivery is Delivery.IN_EACH_ARCHIVE and ScriptImage(image).serves_only_the_models_code:
        if _has_requirements(script):
            message = (
                f"with several models, this image installs no {REQUIREMENTS}. Take it out, and put those "
                "packages into source_dir, or into an image of your own."
            )
            planner.refuse(message, "source_dir", "multi_model", *_CAUSES, rule="requirements-file")
    elif imports_from_path(image, delivery) and not ScriptImage(image).serves_only_the_models_code:
        planner.warn(
            f"beside a folder of weights, the code arrives in {CODE_BESIDE_MODEL}. Your image must find it "
            "through SAGEMAKER_SUBMIT_DIRECTORY or PYTHONPATH.",
            *("entry_point", *_CAUSES),
        )


def _check_vllm_script(script: Script, environment: Mapping[str, str], planner: Planner) -> None:
    is_named = any(name.startswith(_VLLM_HOOK_VARIABLES) for name in environment)
    if script.names and not (is_named or _has_vllm_hook(script.text)):
        message = (
            "vLLM's image would ignore this script. It calls no model_fn. This file must define or import "
            "custom_sagemaker_invocation_handler by name, or use a decorator of "
            "model_hosting_container_standards. Add one, or leave out entry_point."
        )
        planner.refuse(message, "entry_point", "environment", *_CAUSES, rule="entry-point")


def _has_vllm_hook(code: str) -> bool:
    """Whether the file itself gives the image something to call. The image looks into no other."""
    try:
        nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError):  # The image may have a newer Python than the step.
        return any(name in code for name in _VLLM_HOOKS)
    names = {getattr(node, field, None) for node in nodes for field in ("name", "asname", "id", "attr")}
    return not names.isdisjoint(_VLLM_HOOKS)


def _installs_its_script(image: str) -> bool:
    """Whether the image installs the code that SAGEMAKER_SUBMIT_DIRECTORY names, wherever that is."""
    return ScriptImage(image).is_scikit_learn or ScriptImage(image).is_xgboost


def _has_requirements(script: Script) -> bool:
    lines = script.texts.get(REQUIREMENTS, "").splitlines()
    return any(line.partition("#")[0].strip() for line in lines)
