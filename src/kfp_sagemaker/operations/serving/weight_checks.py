"""Refuses a model's files that its server could not load, before an instance is paid for."""

import json
import logging
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.language_images import Engine, LanguageServer, whole_number
from kfp_sagemaker.aws.resources.model_contents import (
    POINTER_BYTES,
    ModelContents,
    archive_contents,
    folder_contents,
)
from kfp_sagemaker.aws.resources.model_files import ARCHIVE_ENDINGS, files_of
from kfp_sagemaker.core.documents import decode_leniently
from kfp_sagemaker.core.errors import quoted
from kfp_sagemaker.core.problems import Problems
from kfp_sagemaker.operations.serving.code_delivery import MODEL_FOLDER
from kfp_sagemaker.operations.serving.repacking import Repacking
from kfp_sagemaker.step.inputs import Map
from kfp_sagemaker.step.script import REQUIREMENTS, Script
from kfp_sagemaker.step.script_checks import requirements_to_download
from kfp_sagemaker.step.source_files import listed

log = logging.getLogger(__name__)

_INPUT = "model_artifact_url"
_CONFIGS = ("config.json", "params.json")
_WEIGHTS = re.compile(r"(?!adapter_model\.|training_args\.)[^/]*\.(safetensors|bin|pt|pth|gguf|tensors)")
_TOKENIZER = re.compile(r"[^/]*(token|vocab|spiece|sentencepiece|tekken)[^/]*")
_LMI_SETTINGS = "serving.properties"
# With one of these, LMI does not need a language model's files.
_LMI_OWN_WAY = re.compile(r"serving\.properties|model\.py|model_index\.json|[^/]*\.onnx")
_MODEL_ID_SETTING = re.compile(r"(?:^|\r)[ \t]*option\.model_id[ \t]*[=:][ \t]*([^\s/$]\S*)", re.MULTILINE)
_VLLM_OWN_WAY = ("SM_VLLM_CONFIG", "SM_VLLM_HF_CONFIG_PATH", "SM_VLLM_LOAD_FORMAT")


def check_weights(aws: Aws, container: Map, repacking: Repacking | None, *, is_isolated: bool) -> None:
    """Raises InputError for files that would fail this container. Those that the step cannot read pass."""
    uri = repacking.model if repacking else files_of(container)
    server = LanguageServer.of(container)
    if not uri.startswith("s3://") or not (server or uri.endswith("/")):
        return
    if not (contents := folder_contents(aws, uri) if uri.endswith("/") else archive_contents(aws, uri)):
        return
    problems = Problems(aws.skipped_checks)
    if container.get("Mode") == "MultiModel":
        fault = _fault_of_archives(contents)
    else:
        fault = _fault_of_folder(contents) if uri.endswith("/") else ""
        if not (fault or (repacking and repacking.copies_folder)):  # A copy leaves the markers out.
            fault = _fault_of_markers(contents)
        if server and not fault:
            fault = next(_faults_for_engine(contents, server), "")
            if is_isolated:
                _check_downloads(contents, server, problems)
    if fault:
        problems.refuse(fault, _INPUT, rule="model-data")
    problems.raise_faults()


def _fault_of_archives(folder: ModelContents) -> str:
    if any(name.endswith(ARCHIVE_ENDINGS) for name in folder.files):
        return ""
    return f"{folder.uri} holds no .tar.gz. Check the bucket and the path, and put one model there first."


def _fault_of_folder(folder: ModelContents) -> str:
    uri, files = folder.uri, folder.files
    if not files:
        return f"{uri} does not exist, or holds nothing. Check the bucket and the path."
    # What steps leave beside a model does not make its folder one of weights.
    own = [name for name in files if not name.startswith(("repacked/", "metrics/", "source/"))]
    if own and all(name.endswith(ARCHIVE_ENDINGS) for name in own):
        archive = next((name for name in own if posixpath.basename(name) == "model.tar.gz"), own[0])
        several = " To serve them all, give `model` multi_model=true." if len(own) > 1 else ""
        return f"{uri} holds only archives, and AWS unpacks none in a folder. Give {uri}{archive}.{several}"
    return ""


def _fault_of_markers(folder: ModelContents) -> str:
    markers = [folder.uri + name for name in folder.sizes if not name or name.endswith("/")]
    if not markers:
        return ""
    return (
        "AWS cannot download a folder that has an object whose key ends in a slash, such as S3's console "
        f"makes. Remove {listed(markers)} with `aws s3api delete-object`, which keeps the files."
    )


def _faults_for_engine(contents: ModelContents, server: LanguageServer) -> Iterator[str]:
    """Yields why the engine could not load the weights. The first fault is the cause of any others."""
    if (root := _root(contents, server)) is None:
        return
    names = _within(contents, root)
    place = contents.uri + root if contents.uri.endswith("/") else contents.uri + (root and f" ({root})")
    if not (config := next((name for name in _CONFIGS if name in names), "")):
        if contents.is_whole:
            yield f"{place} has no config.json at its top, where the engine looks. {_remedy(place, names)}"
        return
    weights = list(filter(_WEIGHTS.fullmatch, names))
    if contents.is_whole:
        if not weights:
            yield f"{place} has no weights at its top, such as model.safetensors. {_remedy(place, names)}"
        if missing := _missing_shards(contents, root):
            yield f"{place} lacks {quoted(missing[0])}, which its index names. Upload all of the weights."
    for name in (name for name in weights if contents.sizes[root + name] < POINTER_BYTES):
        if (contents.read(root + name) or b"").startswith(b"version https://git-lfs"):
            yield f"{quoted(name)} is only a pointer of Git LFS. Run `git lfs pull`, and upload it again."
    if (text := contents.read(root + config)) is not None:
        yield from _faults_of_config(config, text, server)
    has_tokenizer = any(map(_TOKENIZER.fullmatch, names)) or server.setting("SM_VLLM_TOKENIZER")
    if contents.is_whole and not has_tokenizer:
        log.warning(
            "%s: no file in %s looks like a tokenizer's, and the engine needs one. Save it beside the "
            "weights, with tokenizer.save_pretrained.",
            *(_INPUT, place),
        )


def _root(contents: ModelContents, server: LanguageServer) -> str | None:
    """The folder within the model from which the engine loads, or None if that is not for us to judge."""
    location = server.setting(*server.names.weights)
    if not f"{location}/".startswith(f"{MODEL_FOLDER}/") or server.setting(*_VLLM_OWN_WAY):
        return None
    path = location.removeprefix(MODEL_FOLDER).strip("/")
    if path in contents.files:  # One file, such as a .gguf.
        return None
    root = f"{path}/" if path else ""
    if server.engine is Engine.LMI and not server.setting("OPTION_MODEL_ID"):
        shown = (name for name in _within(contents, root) if not name.startswith("."))
        tops = {"".join(name.partition("/")[:2]) for name in shown}
        if len(tops) == 1 and (only := tops.pop()).endswith("/"):  # LMI enters a lone folder.
            root += only
        if any(map(_LMI_OWN_WAY.fullmatch, _within(contents, root))):
            return None
    return root


def _remedy(place: str, names: list[str]) -> str:
    if "adapter_config.json" in names:
        return "It is a LoRA adapter. Give `model` its base's weights, and this to deploy_adapter."
    if nested := sorted((name for name in names if name.endswith("/config.json")), key=len):
        folder = nested[0].removesuffix("config.json")
        if place.endswith("/"):
            return f"Give {place}{folder}."
        return f"Pack it again from within {quoted(folder)}, with: tar -czf model.tar.gz -C FOLDER ."
    return "Give what save_pretrained wrote, or the files of the model's page on the hub."


def _missing_shards(contents: ModelContents, root: str) -> list[str]:
    """Some models come in two formats, each with an index. One whole set of shards is enough."""
    missing = []
    for name in ("model.safetensors", "pytorch_model.bin"):
        shards = _json_object(contents.read(f"{root}{name}.index.json")).get("weight_map")
        if isinstance(shards, dict):
            missing.append(sorted(set(map(str, shards.values())).difference(_within(contents, root))))
    return min(missing, key=len, default=[])


def _within(contents: ModelContents, root: str) -> list[str]:
    return [name.removeprefix(root) for name in contents.files if name.startswith(root)]


def _faults_of_config(name: str, text: bytes, server: LanguageServer) -> Iterator[str]:
    try:
        json.loads(text.decode())  # As the engines read it, so a byte order mark is a fault.
    except (ValueError, RecursionError):
        yield f"its {name} is not JSON in plain UTF-8, so the engine cannot read it. Upload the original."
    config = _json_object(text)
    heads = config.get("num_attention_heads")
    gpus = whole_number(server.setting(*server.names.tensor_parallel))
    if gpus and isinstance(heads, int) and heads % gpus:
        fitting = max(count for count in range(1, min(gpus, 64) + 1) if heads % count == 0)
        yield (
            f"the model's {heads} attention heads cannot be split evenly over {gpus} GPUs. "
            f"Set accelerators to a number that divides them, such as {fitting}."
        )


def _json_object(text: bytes | None) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(text or b""), dict):
            return document
    return {}


def _check_downloads(contents: ModelContents, server: LanguageServer, problems: Problems) -> None:
    """Refuses files among the weights that send an isolated server to the network."""

    def text_of(name: str) -> str:
        return decode_leniently(contents.read(name) or b"")

    if server.setting("SAGEMAKER_MODEL_PATH", "SERVING_LOAD_MODELS"):  # It reads them from there.
        return
    if server.engine is Engine.LMI and (named := _MODEL_ID_SETTING.search(text_of(_LMI_SETTINGS))):
        problems.refuse(
            f"an isolated container cannot download {quoted(named[1])}, which {_LMI_SETTINGS} names. Put "
            "the weights beside that file and remove the line, or set network_isolation=false.",
            *("network_isolation", _INPUT),
            rule="code-isolation",
        )
    remedy = "Remove that file, or set network_isolation=false."
    if server.engine is Engine.VLLM:
        is_off = server.setting("STANDARD_AUTO_INSTALL_REQ").lower() in ("false", "0")
        if is_off or server.setting("STANDARD_PIP_ARGS"):
            return
        remedy = f"{remedy} STANDARD_AUTO_INSTALL_REQ=false in environment makes the server ignore it."
    if REQUIREMENTS in contents.sizes:
        files = Script("", names=frozenset(contents.files), texts={REQUIREMENTS: text_of(REQUIREMENTS)})
        if missing := requirements_to_download(files, server.variables, server.image):
            problems.refuse(
                f"the server installs the {REQUIREMENTS} in {contents.uri}, and an isolated container cannot "
                f"download {', '.join(missing[:5])}. {remedy}",
                *("network_isolation", _INPUT),
                rule="requirements-isolation",
            )
