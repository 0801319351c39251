"""The LMI image's settings, after deepjavalibrary/djl-serving: serving.properties, and then variables."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from kfp_sagemaker.local.frameworks.images import library_version_of
from kfp_sagemaker.local.frameworks.images.framework import warn_once
from kfp_sagemaker.local.frameworks.language.engine_settings import EngineSettings, flag_names, parse_flags
from kfp_sagemaker.local.frameworks.language.errors import not_here
from kfp_sagemaker.local.frameworks.language.java_properties import read_properties
from kfp_sagemaker.local.frameworks.language.weights import (
    MODEL_FOLDER,
    has_model_files,
    locate,
    on_this_host,
)

_FIRST_ASYNC_BY_DEFAULT = (0, 35)
_FOLDER_VARIABLE = "SERVING_LOAD_MODELS"
_OTHER_SPELLINGS = {
    "HF_MODEL_QUANTIZE": "quantize",
    "HF_MODEL_TRUST_REMOTE_CODE": "trust_remote_code",
    "HF_REVISION": "revision",
    "TENSOR_PARALLEL_DEGREE": "tensor_parallel_degree",
    "SM_NUM_GPUS": "tensor_parallel_degree",
}
_FLAGS = {
    "model_id": "model",
    "tensor_parallel_degree": "tensor_parallel_size",
    "chat_template": "chat_template",
}
_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_OWN_HANDLERS = ("djl_python.lmi_vllm.vllm_async_service", "djl_python.huggingface")
_BYTE_ORDER_MARK = "\ufeff".encode().decode("latin-1")


@dataclass(frozen=True)
class LmiSettings:
    """What LMI tells vLLM, and how it replies.

    Attributes:
        folder: The model's folder, in which `adapters/` is looked for.
        rolling_batch: It uses the older handler, whose `inputs` format differs.
        tgi_compat: That handler replies as Text Generation Inference does.
    """

    engine: EngineSettings
    folder: Path
    rolling_batch: bool = False
    tgi_compat: bool = False


def read_settings(image: str, variables: Mapping[str, str]) -> LmiSettings:
    named = variables.get("HF_MODEL_ID") or variables.get(_FOLDER_VARIABLE, "").rpartition("=")[2]
    named = named.removeprefix("file://")
    source = locate(named) if named.startswith(("/", "s3://")) else named
    folder = Path(source if source.startswith("/") else on_this_host(MODEL_FOLDER))
    options = _options(folder, variables)
    if "model_id" not in options:
        if not source and not has_model_files():
            raise ValueError(f"There is no model. Set HF_MODEL_ID, or put one into {MODEL_FOLDER}.")
        options["model_id"] = source or MODEL_FOLDER
    _refuse_other_work(folder, options)
    rolling_batch = _uses_rolling_batch(image, options)
    tgi_compat = _is_true(options.pop("tgi_compat", ""))
    if tgi_compat and not rolling_batch:
        warn_once("As on AWS, option.tgi_compat acts only with option.rolling_batch=vllm.")
    engine = parse_flags(_flags({"max_loras": "4", **options}), refuses_unknown=True)
    engine = replace(engine, served_model_name=engine.served_model_name or ["lmi"])
    return LmiSettings(engine, folder, rolling_batch, tgi_compat)


def _options(folder: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """Each option by its name without `option.`. Settings of the Java server are named in the log."""
    file = folder / "serving.properties"
    properties = read_properties(file) if file.is_file() else {}
    if any(name.startswith(_BYTE_ORDER_MARK) for name in properties):
        warn_once("serving.properties starts with a byte order mark. As on AWS, its first line is lost.")
    options = {
        name.removeprefix("option."): value
        for name, value in properties.items()
        if name.startswith("option.")
    }
    for name, value in variables.items():
        if name.startswith("OPTION_") and value and name != "OPTION_ENGINE":
            options.setdefault(
                "entryPoint" if name == "OPTION_ENTRYPOINT" else name.removeprefix("OPTION_").lower(), value
            )
    for name, option in _OTHER_SPELLINGS.items():
        if variables.get(name):
            options.setdefault(option, variables[name])
    idle = [
        name for name in properties if not name.startswith(("option.", _BYTE_ORDER_MARK)) and name != "engine"
    ]
    _name_idle(
        [*idle, *(name for name in variables if name.startswith("SERVING_") and name != _FOLDER_VARIABLE)]
    )
    return options


def _refuse_other_work(folder: Path, options: dict[str, str]) -> None:
    scripts = folder.rglob("*.py") if (folder / "model.py").is_file() else ()  # It may import its hooks.
    code = b"\n".join(script.read_bytes() for script in scripts)
    if (
        re.search(rb"\bhandle\b|put_formatter", code)
        or options.pop("entryPoint", _OWN_HANDLERS[0]) not in _OWN_HANDLERS
    ):
        raise not_here("a handler or a formatter of your own in the LMI image (model.py, option.entryPoint)")
    if options.pop("task", "auto") not in ("auto", "generate", "text-generation"):
        raise not_here("option.task for other work than generating text")
    for name in ("output_formatter", "bedrock_compat"):
        if options.pop(name, "false").lower() != "false":
            raise not_here(f"option.{name}")


def _uses_rolling_batch(image: str, options: dict[str, str]) -> bool:
    chosen, is_async = options.pop("rolling_batch", "auto"), _is_true(options.pop("async_mode", ""))
    if chosen == "auto":
        version = tuple(map(int, (library_version_of(image) or "1.0").split(".")))
        return version < _FIRST_ASYNC_BY_DEFAULT and not is_async
    if chosen in ("vllm", "lmi-dist") or (chosen == "disable" and is_async):
        return not is_async
    raise not_here(f"option.rolling_batch={chosen} without option.async_mode=true")


def _flags(options: Mapping[str, str]) -> list[str]:
    words, idle = [], []
    for option, value in options.items():
        flag = _FLAGS.get(option, option).replace("_", "-")
        if option not in _FLAGS and flag not in flag_names()[0]:
            idle.append(f"option.{option}")
        elif option == "enable_lora" and value.lower() not in ("true", "false"):
            warn_once(f"As on AWS, /adapters needs option.enable_lora to be just true, not {value!r:.40}.")
        elif value.lower() in ("true", "false"):
            words.append(f"--{flag}" if _is_true(value) else f"--no-{flag}")
        elif (option, value) != ("tensor_parallel_degree", "max"):
            words += [f"--{flag}", _DTYPES.get(value, value) if option == "dtype" else value]
    _name_idle(idle)
    return words


def _name_idle(names: list[str]) -> None:
    if names:
        warn_once(f"These settings have no effect here: {', '.join(names)}.")


def _is_true(value: str) -> bool:
    return value.lower() == "true"
