"""Looks into an adapter's archive or folder, to refuse what vLLM and LMI could not load."""

import json
import logging
import posixpath
import tarfile
from dataclasses import dataclass
from typing import Any

from botocore.exceptions import BotoCoreError

from kfp_sagemaker.aws.client import s3, s3_files
from kfp_sagemaker.aws.client.session import Aws, AwsError
from kfp_sagemaker.aws.validation.model_archives import check_archive
from kfp_sagemaker.core.archives import DAMAGED
from kfp_sagemaker.core.errors import InputError, quoted

log = logging.getLogger(__name__)

_CONFIG = "adapter_config.json"
_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin", "adapter_model.pt")
_CONFIG_BYTES = 4 << 20
_SAVE = (
    "Save the adapter there, as PEFT's save_pretrained(os.environ['SM_MODEL_DIR']) does in a training job."
)


@dataclass(frozen=True)
class _Files:
    """The sizes of the files by their paths, and the content of the config at the root."""

    sizes: dict[str, int]
    config: bytes


def located(aws: Aws, url: str) -> str:
    """The URL of an archive that exists, or of a folder, which then ends in a slash."""
    try:
        found = s3_files.objects_under(aws, url)
    except AwsError as error:
        if not error.denied:
            raise
        return url
    is_bucket = not s3.split_uri(url)[1]
    if "" in found and not url.endswith("/"):
        check_archive(aws, url, "adapter_url")
        return url
    if any(is_bucket or url.endswith("/") or name.startswith("/") for name in found):
        return s3.join_uri(url, "")
    raise InputError(f"adapter_url: {url} is no object, and no folder that holds one. Check the URI.")


def checked_rank(aws: Aws, url: str) -> int | None:
    """The rank of a LoRA adapter whose files are in order, or None if the step may not read them."""
    try:
        files = _folder(aws, url) if url.endswith("/") else s3.read_stream(aws, url, _archive)
    except AwsError as error:
        if not error.denied:
            raise
        log.warning("The adapter's files cannot be checked before it is loaded. %s", error)
        return None
    sizes = files.sizes if files else {}
    if not files or _CONFIG not in sizes:
        raise InputError(f"adapter_url: {url} has no {_CONFIG} at its root. {_remedy(url, sizes)}")
    if not any(map(sizes.get, _WEIGHTS)):
        raise InputError(f"adapter_url: {url} has no {_WEIGHTS[0]} at its root, or an empty one. {_SAVE}")
    return _rank(files.config)


def _folder(aws: Aws, url: str) -> _Files:
    sizes = {name: item["Size"] for name, item in s3_files.objects_under(aws, url).items()}
    return _Files(sizes, s3.read_object(aws, url + _CONFIG, _CONFIG_BYTES) if _CONFIG in sizes else b"")


def _archive(reply: dict[str, Any]) -> _Files:
    sizes, config = {}, b""
    try:
        with tarfile.open(fileobj=reply["Body"], mode="r|gz") as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                sizes[name := posixpath.normpath(member.name).lstrip("/")] = member.size
                if name == _CONFIG and (content := archive.extractfile(member)):
                    config = content.read(_CONFIG_BYTES)
    except BotoCoreError:
        raise  # The download broke off, and starts again.
    except DAMAGED as error:
        raise InputError(
            f"adapter_url: it is no sound .tar.gz ({error}). Pack and upload it again."
        ) from None
    return _Files(sizes, config)


def _remedy(url: str, sizes: dict[str, int]) -> str:
    if deeper := sorted((name for name in sizes if name.endswith(f"/{_CONFIG}")), key=len):
        folder = deeper[0].removesuffix(_CONFIG)
        if url.endswith("/"):
            return f"There is one in {url}{folder}, so give that folder."
        return f"There is one in {quoted(folder)}. Pack that folder with: tar -czf adapter.tar.gz -C FOLDER ."
    if "config.json" in sizes:
        return "It holds a whole model. Serve that with `model` and deploy_inference_component."
    if archives := [name for name in sizes if name.endswith(".tar.gz") and url.endswith("/")]:
        return f"If you mean the archive in it, give {url}{archives[0]}."
    return _SAVE


def _rank(content: bytes) -> int:
    try:
        config = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"adapter_url: its {_CONFIG} is no JSON ({error}). {_SAVE}") from None
    config = config if isinstance(config, dict) else {}
    if str(kind := config.get("peft_type") or "LORA").upper() != "LORA":
        raise InputError(f"adapter_url: its peft_type is {quoted(kind)}, and the engines load only LORA.")
    by_layer = config.get("rank_pattern")
    ranks: list[Any] = [config.get("r"), *(by_layer.values() if isinstance(by_layer, dict) else ())]
    if not all(type(rank) is int and rank > 0 for rank in ranks):
        raise InputError(f"adapter_url: its {_CONFIG} gives no whole number as the rank `r`. {_SAVE}")
    return int(max(ranks))
