"""Reads the usual images straight from the SageMaker SDK's tables.

Importing the SDK takes seconds and 140 MB. It keeps the special cases, and the messages for a wrong version.
"""

import functools
import importlib.util
import json
import re
from pathlib import Path
from typing import Any

from kfp_sagemaker.core.errors import InputError, quoted

LANGUAGE_FRAMEWORKS = ("vllm", "vllm-server", "huggingface-vllm", "djl-lmi")
_FRAMEWORKS = ("huggingface", "pytorch", "sklearn", "tensorflow", "xgboost")
# x86 and GPU families, but for p2 and p4d, which have rules of their own. A `g` after the number is Arm.
_PLAIN_INSTANCE = re.compile(r"ml\.(?!p2\.|p4d\.)([cgmprt])\d[a-fh-z-]*\.\w+")
_PLAIN_REGION = re.compile(r"[a-z]{2}(-gov)?-[a-z]+-\d")


def usual_image(name: str, version: str, python: str, instance_type: str, region: str, scope: str) -> str:
    """Returns the image that the SDK would give, or "" for a case that only the SDK can settle."""
    instance = _PLAIN_INSTANCE.fullmatch(instance_type)
    if name not in _FRAMEWORKS or not instance or not _PLAIN_REGION.fullmatch(region):
        return ""
    try:
        table = _tables(name)[scope]
        full_version = table.get("version_aliases", {}).get(version, version)
        entry = table["versions"][full_version]
        prefix = entry.get("tag_prefix", version)
        if name == "huggingface":
            base = newest_pytorch(entry)
            entry, prefix = entry[base], f"{base.removeprefix('pytorch')}-transformers{full_version}"
        processor = "gpu" if instance[1] in "gp" else "cpu"
        processors = table.get("processors") or entry.get("processors")
        pythons = entry.get("py_versions", [])
        if not pythons:
            python = ""
        elif not python and len(pythons) == 1:
            python = pythons[0]
        if (pythons and python not in pythons) or (processors and processor not in processors):
            return ""
        shown = processor if processors and entry.get("processor_in_tag", True) else ""
        build = entry["container_version"][processor] if "container_version" in entry else ""
        tag = "-".join(filter(None, (prefix, shown, python, build)))
        return _uri(entry, region, tag)
    except KeyError:
        return ""


def language_image(name: str, version: str, python: str, region: str) -> str:
    """Returns one of the LANGUAGE_FRAMEWORKS' images, or "" for a case that only the SDK can settle.

    Each has only a build for GPUs, so no instance type is needed. Raises InputError where there is none.
    """
    tables = _tables(name)
    if not tables or not _PLAIN_REGION.fullmatch(region):
        return ""
    table = tables.get("inference", tables)
    versions = table["versions"]
    if not (entry := versions.get(_full_version(table, version))):
        raise InputError(
            f"the SageMaker SDK has no {name} {quoted(version)}. It has {', '.join(_in_order(versions))}. "
            "Quote a version that ends in 0, as in '0.30'. For a newer one, give its image."
        )
    pythons = entry.get("py_versions", [])
    if python and pythons and python not in pythons:
        raise InputError(f"{name} {version} has {' and '.join(pythons)}. Leave out py_version.")
    if region not in entry["registries"]:
        raise InputError(f"AWS has no {name} {version} in {region}. Try another version, or give an image.")
    has_processor = (table.get("processors") or entry.get("processors")) and entry.get(
        "processor_in_tag", True
    )
    parts = [entry.get("tag_prefix", version), "gpu" if has_processor else ""]
    parts += [pythons and (python or pythons[-1]), entry.get("container_version", {}).get("gpu")]
    return _uri(entry, region, "-".join(filter(None, parts)))


def _full_version(table: dict[str, Any], version: str) -> str:
    """The table's name for a version. LMI also goes by a number of its own, which is in its tag."""
    versions = table["versions"]
    if (full := table.get("version_aliases", {}).get(version, version)) in versions:
        return str(full)
    own_number = re.sub(r"^(lmi|v)", "", version.lower())
    fitting = (
        each
        for each in reversed(_in_order(versions))
        if ("." in version and each.startswith(f"{version}."))
        or re.search(rf"-lmi{re.escape(own_number)}[.-]", versions[each].get("tag_prefix", ""))
    )
    return next(fitting, "")


def _in_order(versions: dict[str, Any]) -> list[str]:
    return sorted(versions, key=lambda each: [int(part) for part in re.findall(r"\d+", each)])


def _uri(entry: dict[str, Any], region: str, tag: str) -> str:
    host = f"{entry['registries'][region]}.dkr.ecr.{region}.amazonaws.com"
    if region.startswith("cn-"):
        host += ".cn"
    return f"{host}/{entry['repository']}:{tag}"


def newest_pytorch(bases: dict[str, Any]) -> str:
    """Picks the newest PyTorch among the bases of a Hugging Face image, which may also have TensorFlow."""
    return next((base for base in reversed(bases) if base.startswith("pytorch")), "")


@functools.cache
def registry_accounts(name: str) -> frozenset[str]:
    """The accounts from which AWS serves the images of a framework or algorithm, in any region."""
    tables = _tables(name)
    scopes = [tables, *(table for table in tables.values() if isinstance(table, dict))]
    versions = [entry for scope in scopes for entry in scope.get("versions", {}).values()]
    return frozenset(account for entry in versions for account in entry.get("registries", {}).values())


def _tables(name: str) -> dict[str, Any]:
    package = importlib.util.find_spec("sagemaker")
    for folder in (package and package.submodule_search_locations) or []:
        for path in (Path(folder, place, "image_uri_config", f"{name}.json") for place in ("core", "")):
            if path.is_file():
                return dict(json.loads(path.read_bytes()))
    return {}
