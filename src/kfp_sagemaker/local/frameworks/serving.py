"""What a framework image does to start its model server."""

from dataclasses import replace
from pathlib import Path

from kfp_sagemaker.aws.language_images import engine_of
from kfp_sagemaker.local.errors import Failure, cannot_run
from kfp_sagemaker.local.frameworks import model_server, user_code
from kfp_sagemaker.local.frameworks.images import (
    GENERIC,
    MULTI_MODEL_VARIABLE,
    framework_of,
    scikit_learn,
    tensorflow,
    xgboost,
)
from kfp_sagemaker.local.frameworks.images.framework import Framework
from kfp_sagemaker.local.frameworks.language.launching import language_command
from kfp_sagemaker.local.runtime.program import OPT_ML, Host, Launch, Program
from kfp_sagemaker.local.storage.objects import Objects

_MODEL_CODE = f"{OPT_ML}/model/code"
_BUILT_IN_XGBOOST = "kfp_sagemaker.local.algorithms.xgboost.multi_model"


def serves_handlers(image: str, environment: dict[str, str]) -> bool:
    """With no script, the XGBoost image is the built-in algorithm, and an unknown one may be anything."""
    framework = framework_of(image)
    named = environment.get("SAGEMAKER_PROGRAM") or framework.serving.default_program
    if framework is xgboost.FRAMEWORK and _is_multi_model(environment):
        return True
    return bool(named or engine_of(image)) or framework is scikit_learn.FRAMEWORK


def serving_command(objects: Objects, program: Program, host: Host, base: str) -> Launch:
    if engine := engine_of(program.image):
        return language_command(engine, program, host)
    framework, named = framework_of(program.image), program.environment.get("SAGEMAKER_PROGRAM")
    rules = framework.serving
    if framework is tensorflow.FRAMEWORK:
        raise cannot_run("TensorFlow Serving. Map the image to a command with --images, or pull it")
    if framework is xgboost.FRAMEWORK and not named:
        return _server(program, host, host.root, "", _BUILT_IN_XGBOOST, {})
    if not (script := named or rules.default_program):
        raise Failure(
            f"AlgorithmError: The {framework.name} image serves only through a script with a model_fn, and "
            "SAGEMAKER_PROGRAM names none. Give the model an entry_point."
        )
    if program.isolated and rules.hub_variable in program.environment and not named:
        raise Failure(
            f"ClientError: Under network isolation a model cannot download its {rules.hub_variable}. "
            "Set network_isolation to false, or put the model into the archive."
        )
    if "/" in script:
        raise Failure(
            f"AlgorithmError: The image imports its script as a module, and so cannot find {script}. "
            "Move it to the top of the code, or give the model source_dir and entry_point."
        )
    if _is_multi_model(program.environment) and not _shares_its_script(program, framework, host):
        return _server(program, host, host.root, "", script.removesuffix(".py"), {})
    location = _location(program, framework, script, host)
    code = user_code.fetch_code(objects, location, program, host, base)
    module = _module_in(code, script)
    if not module and not rules.default_program:
        raise user_code.missing_entry_point(script, location)
    if not module and named:
        host.warn(f"{script!r} is not in {location}, so as on AWS the default handlers serve the model.")
    if rules.installs_package:
        user_code.require_build_tools(code, program)
    folder = _working_folder(framework, code, host, base)
    return replace(
        _server(program, host, folder, str(host.seen(code, base)), module, {"SM_MODEL_DIR": f"{base}/model"}),
        requirements=_requirements(framework, code, host),
        package=user_code.package_in(code, host) if rules.installs_package else None,
    )


def _server(
    program: Program, host: Host, folder: Path, code: str, module: str, variables: dict[str, str]
) -> Launch:
    words = ["python", "-P", "-m", model_server.__name__, code, module]
    return user_code.as_in_image(Launch(words, folder, variables), program, host)


def _is_multi_model(environment: dict[str, str]) -> bool:
    return environment.get(MULTI_MODEL_VARIABLE) == "true"


def _shares_its_script(program: Program, framework: Framework, host: Host) -> bool:
    """Whether one script serves all models. Otherwise each archive brings its own, in `code/`."""
    location = program.environment.get("SAGEMAKER_SUBMIT_DIRECTORY", "")
    if framework.multi_model and not location.startswith("s3://"):
        raise Failure(
            f"AlgorithmError: For many models the {framework.name} image downloads one script as it starts, "
            "and looks into no archive. Give the model source_dir and entry_point, or set "
            "SAGEMAKER_SUBMIT_DIRECTORY to an archive of code in S3."
        )
    if framework.serving.default_program and location.startswith("s3://"):
        host.warn(
            f"As on AWS, the {framework.name} image takes each archive's code/, and ignores {location}."
        )
    return location.startswith("s3://") and not framework.serving.default_program


def _requirements(framework: Framework, code: Path, host: Host) -> Path | None:
    """An image that has a default script installs only what the model's own `code/` lists."""
    if not framework.serving.default_program:
        return user_code.requirements_in(code)
    if code != host.path(_MODEL_CODE) and user_code.requirements_in(code):
        host.warn(
            f"As on AWS, the {framework.name} image installs no requirements.txt but that in {_MODEL_CODE}."
        )
    return user_code.requirements_in(host.path(_MODEL_CODE))


def _location(program: Program, framework: Framework, script: str, host: Host) -> str:
    """Where the image takes its code from."""
    location = program.environment.get("SAGEMAKER_SUBMIT_DIRECTORY", "").rstrip("/")
    if not framework.serving.default_program:
        if not location and framework is not GENERIC:
            raise Failure(
                f"AlgorithmError: The {framework.name} image finds {script} only through "
                f"SAGEMAKER_SUBMIT_DIRECTORY. Set that, as to {_MODEL_CODE}, or give the model entry_point."
            )
        return location or _MODEL_CODE
    if not _module_in(host.path(_MODEL_CODE), script):
        for entry in program.environment.get("PYTHONPATH", "").split(":"):
            if entry.startswith(f"{OPT_ML}/") and ".." not in entry and _module_in(host.path(entry), script):
                return entry
    if location in ("", _MODEL_CODE):
        return _MODEL_CODE
    if program.environment.get("SAGEMAKER_PROGRAM") and not _module_in(host.path(_MODEL_CODE), script):
        raise Failure(
            f"AlgorithmError: The {framework.name} image looks for {script} only in {_MODEL_CODE}, not in "
            f"{location}. Give the model source_dir and entry_point, which put it there."
        )
    host.warn(f"As on AWS, the {framework.name} image takes code from {_MODEL_CODE}, and ignores {location}.")
    return _MODEL_CODE


def _module_in(code: Path, script: str) -> str:
    """The script's name as a module, or "" if it is not there."""
    module = script.removesuffix(".py")
    path = module.replace(".", "/")
    return module if (code / f"{path}.py").is_file() or (code / path / "__init__.py").is_file() else ""


def _working_folder(framework: Framework, code: Path, host: Host, base: str) -> Path:
    """None of AWS's servers works in the code's folder, so a relative path does not find a file there."""
    if framework.serving.default_program:
        return host.root / "model"
    return code if framework is GENERIC else user_code.root_folder(host, base)
