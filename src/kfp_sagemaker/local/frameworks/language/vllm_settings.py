"""How AWS's vLLM image makes flags of its variables, after aws/deep-learning-containers."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import yaml

from kfp_sagemaker.local.frameworks.images import library_version_of
from kfp_sagemaker.local.frameworks.language.engine_settings import FLAGS_VERSION, EngineSettings, parse_flags
from kfp_sagemaker.local.frameworks.language.errors import not_here
from kfp_sagemaker.local.frameworks.language.weights import MODEL_FOLDER, has_model_files, on_this_host

_PREFIX = "SM_VLLM_"
_HANDLER_PREFIX = "CUSTOM_FASTAPI_"


def read_settings(image: str, variables: Mapping[str, str]) -> EngineSettings:
    _refuse_handlers(variables)
    values: dict[str, object] = {"model": MODEL_FOLDER if has_model_files() else variables.get("HF_MODEL_ID")}
    values |= {
        name.removeprefix(_PREFIX).lower(): _value_of(text)
        for name, text in sorted(variables.items())
        if name.startswith(_PREFIX) and (text or name != f"{_PREFIX}MODEL")
    }
    in_file = _config_in(str(values.pop("config"))) if "config" in values else {}
    words = [
        word for each in (in_file, values) for name, value in each.items() for word in _words(name, value)
    ]
    settings = parse_flags(words, refuses_unknown=library_version_of(image) == FLAGS_VERSION)
    if not settings.model:
        raise ValueError(
            f"No model specified. Set SM_VLLM_MODEL, HF_MODEL_ID, or mount a model to {MODEL_FOLDER}."
        )
    if settings.port != EngineSettings.port:
        raise ValueError(f"SageMaker calls only the port {EngineSettings.port}. Leave SM_VLLM_PORT out.")
    return replace(settings, served_model_name=settings.served_model_name or [settings.model])


def static_adapters(settings: EngineSettings) -> dict[str, str]:
    """The folders of --lora-modules by name. Each is written as NAME=PATH, or as JSON."""
    adapters = {}
    for text in settings.lora_modules:
        try:
            fields = (
                json.loads(text)
                if text.startswith("{")
                else dict(zip(("name", "path"), text.split("="), strict=True))
            )
            adapters[fields["name"]] = fields["path"]
        except (ValueError, KeyError):
            raise ValueError(f"Invalid value for --lora-modules: {text}. Write NAME=PATH.") from None
    return adapters


def _value_of(text: str) -> object:
    if text.strip().lower() in ("true", "false"):
        return text.strip().lower() == "true"
    with suppress(ValueError):
        if isinstance(items := json.loads(text), list):
            return items
    return text or True


def _words(name: str, value: object) -> list[str]:
    if value is None or value is False or value == []:
        return []
    items = [] if value is True else value if isinstance(value, list) else [value]
    flag = f"--{name.replace('_', '-')}"
    return [flag, *(item if isinstance(item, str) else json.dumps(item) for item in items)]


def _config_in(path: str) -> dict[str, object]:
    if not path.endswith((".yaml", ".yml")):
        raise ValueError(f"Config file must be of a yaml/yml type. {path} is none.")
    try:
        config = yaml.safe_load(Path(on_this_host(path)).read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not YAML: {' '.join(str(error).split())}") from None
    if not isinstance(config, dict):
        raise ValueError(f"{path} must be a map from flags to their values.")
    return {str(name): value for name, value in config.items()}


def _refuse_handlers(variables: Mapping[str, str]) -> None:
    """The image lets a script replace its routes, and replies without that script would mislead."""
    folder = on_this_host(variables.get("SAGEMAKER_MODEL_PATH", MODEL_FOLDER))
    script = Path(folder, variables.get("CUSTOM_SCRIPT_FILENAME", "model.py"))
    code = script.read_bytes() if script.is_file() else b""
    # A model may bring a model.py of its own. A script that is named may only import the handlers.
    is_named = bool(code) and "CUSTOM_SCRIPT_FILENAME" in variables
    if is_named or b"custom_sagemaker_" in code or b"model_hosting_container_standards" in code:
        raise not_here(f"the vLLM image's own handlers, as in {script.name}")
    for name in variables:
        if name.startswith(_HANDLER_PREFIX):
            raise not_here(f"the vLLM image's own handlers, as in {name}")
