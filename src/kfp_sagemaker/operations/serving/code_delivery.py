"""How a serving script reaches each of AWS's images, and which scripts an image would not run."""

import posixpath
import re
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
_VLLM_HOOKS = re.compile(r"custom_sagemaker_(invocation|ping)_handler|model_hosting_container_standards")
_VLLM_HOOK_VARIABLES = ("CUSTOM_FASTAPI_", "CUSTOM_PRE_PROCESS", "CUSTOM_POST_PROCESS")
_LMI_HOOKS = re.compile(r"\bhandle\b|djl_python")


class Delivery(StrEnum):
    """Where the code goes."""

    IN_ARCHIVE = "into a copy of the model's archive"
    BESIDE_FOLDER = "into a folder that SageMaker downloads beside the model's"
    IN_EACH_ARCHIVE = "into a copy of each of the archives"
    DOWNLOAD = "into an archive that the server downloads for all its models"


def delivery_for(image: str, model: str, is_multi_model: bool) -> Delivery:
    if is_multi_model:
        return Delivery.DOWNLOAD if _installs_its_script(image) else Delivery.IN_EACH_ARCHIVE
    return Delivery.BESIDE_FOLDER if model.endswith("/") else Delivery.IN_ARCHIVE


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
    match engine_of(image):
        case Engine.VLLM:
            return {"SAGEMAKER_MODEL_PATH": folder, "CUSTOM_SCRIPT_FILENAME": program}
        case Engine.LMI:  # It takes the code's folder for the model, and the weights from OPTION_MODEL_ID.
            return {"SERVING_LOAD_MODELS": folder}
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
    if engine := engine_of(image):
        _check_engine_script(engine, script, environment, planner)
    elif delivery is Delivery.IN_EACH_ARCHIVE and ScriptImage(image).serves_only_the_models_code:
        if _has_requirements(script):
            message = (
                f"with several models, this image installs no {REQUIREMENTS}. Take it out, and put those "
                "packages into source_dir, or into an image of your own."
            )
            planner.refuse(message, "source_dir", "multi_model", *_CAUSES, rule="requirements-file")
    elif imports_from_path(image, delivery):
        _check_beside_folder(ScriptImage(image), script, planner)


def _check_beside_folder(image: ScriptImage, script: Script, planner: Planner) -> None:
    remedy = (
        "a folder of weights is never copied. Put the code into that folder's code/ as inference.py, and "
        "leave out entry_point and source_dir. Or give the model as a .tar.gz."
    )
    if image.repository.startswith("tensorflow-inference"):
        planner.refuse(f"this image runs only code within the model, and {remedy}", "entry_point", *_CAUSES)
    elif not image.serves_only_the_models_code:
        planner.warn(
            f"beside a folder of weights, the code arrives in {CODE_BESIDE_MODEL}. Your image must find it "
            "through SAGEMAKER_SUBMIT_DIRECTORY or PYTHONPATH.",
            *("entry_point", *_CAUSES),
        )
    elif _has_requirements(script):
        message = f"this image installs a {REQUIREMENTS} only from within the model, and {remedy}"
        planner.refuse(message, "source_dir", *_CAUSES, rule="requirements-file")


def _check_engine_script(
    engine: Engine, script: Script, environment: Mapping[str, str], planner: Planner
) -> None:
    def refuse(message: str) -> None:
        planner.refuse(message, "entry_point", "environment", *_CAUSES, rule="entry-point")

    # The hooks may be defined in any file that the script imports.
    code = "\n".join(text for name, text in script.texts.items() if name.endswith(".py"))
    if engine is Engine.VLLM:
        is_named = any(name.startswith(_VLLM_HOOK_VARIABLES) for name in environment)
        if script.names and not (is_named or _VLLM_HOOKS.search(code)):
            refuse(
                "vLLM's image would ignore this script. It calls no model_fn, only a function "
                "custom_sagemaker_invocation_handler, or those with the decorators of "
                "model_hosting_container_standards. Write one, or leave out entry_point."
            )
    elif posixpath.normpath(script.entry_point) != "model.py":
        refuse("LMI's image runs only model.py, at the top of source_dir. Rename it.")
    elif script.names and not _LMI_HOOKS.search(code):
        refuse(
            "LMI's image would ignore this script. It calls no model_fn, only a function `handle`, or "
            "those with djl_python's decorators for formatters. Write one, or leave out entry_point."
        )
    elif "HF_MODEL_ID" in environment:
        refuse("LMI would load HF_MODEL_ID as a second model, without the script. Name it OPTION_MODEL_ID.")


def _installs_its_script(image: str) -> bool:
    """Whether the image installs the code that SAGEMAKER_SUBMIT_DIRECTORY names, wherever that is."""
    return ScriptImage(image).is_scikit_learn or ScriptImage(image).is_xgboost


def _has_requirements(script: Script) -> bool:
    lines = script.texts.get(REQUIREMENTS, "").splitlines()
    return any(line.partition("#")[0].strip() for line in lines)
