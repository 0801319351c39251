"""Looks into an adapter's archive or folder, to refuse what vLLM and LMI could not load."""

import json
import logging
from collections.abc import Mapping
from typing import Any

from kfp_sagemaker.aws.client import s3, s3_files
from kfp_sagemaker.aws.client.session import Aws, AwsError
from kfp_sagemaker.aws.resources.model_contents import archive_contents, folder_contents
from kfp_sagemaker.aws.validation.model_archives import check_archive
from kfp_sagemaker.core.errors import InputError, quoted

log = logging.getLogger(__name__)

_CONFIG = "adapter_config.json"
_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin", "adapter_model.pt")
_SAVE = (
    "Save the adapter there, as PEFT's save_pretrained(os.environ['SM_MODEL_DIR']) does in a training job."
)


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
    """The rank of a LoRA adapter whose files are in order, or None if the step cannot read them."""
    contents = folder_contents(aws, url) if url.endswith("/") else archive_contents(aws, url)
    sizes = contents.sizes if contents else {}
    if contents and contents.is_whole:
        if _CONFIG not in sizes:
            raise InputError(f"adapter_url: {url} has no {_CONFIG} at its root. {_remedy(url, sizes)}")
        if not any(map(sizes.get, _WEIGHTS)):
            raise InputError(f"adapter_url: {url} has no {_WEIGHTS[0]} at its root, or an empty one. {_SAVE}")
    if not contents or (config := contents.read(_CONFIG)) is None:
        log.warning(
            "This step cannot read %s in %s, so only loading the adapter will check it.", _CONFIG, url
        )
        return None
    return _rank(config)


def _remedy(url: str, sizes: Mapping[str, int]) -> str:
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
