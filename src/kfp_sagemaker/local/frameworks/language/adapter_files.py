"""Reads a LoRA adapter's folder as vLLM does, which takes less than PEFT."""

import json
import math
from pathlib import Path

from pydantic import BaseModel, ValidationError

_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin", "adapter_model.pt")


class _AdapterConfig(BaseModel):
    r: int
    lora_alpha: float
    target_modules: object
    rank_pattern: dict[str, int] | None = None
    bias: str = "none"
    modules_to_save: list[str] | None = None
    use_rslora: bool = False
    use_dora: bool = False


def read_adapter(folder: Path, max_rank: int) -> tuple[Path, float]:
    """The file of its weights, and the one scale that vLLM gives them all.

    Raises:
        FileNotFoundError: There is no adapter_config.json.
        ValueError: vLLM would refuse it. The words are its own.
    """
    try:
        config = _AdapterConfig.model_validate(json.loads((folder / "adapter_config.json").read_bytes()))
    except ValidationError as error:
        names = {str(name) for each in error.errors() for name in each["loc"][:1]}
        raise ValueError(f"Missing required configuration fields, or wrong ones: {sorted(names)}") from None
    except ValueError as error:
        raise ValueError(f"adapter_config.json is not JSON: {error}") from None
    # vLLM reads no rank_pattern, but a matrix over the limit does not fit its buffers.
    rank = max([config.r, *(config.rank_pattern or {}).values()])
    faults = {
        f"LoRA rank `r` must be a positive integer, got {config.r}.": config.r <= 0,
        "vLLM only supports modules_to_save being None.": config.modules_to_save,
        "vLLM does not yet support DoRA.": config.use_dora,
        f"LoRA rank {rank} is greater than max_lora_rank {max_rank}.": rank > max_rank,
        "Adapter bias is not supported.": config.bias != "none",
    }
    if found := [message for message, applies in faults.items() if applies]:
        raise ValueError(" ".join(found))
    if not (weights := next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None)):
        raise ValueError(f"{folder} doesn't contain tensors")
    return weights, config.lora_alpha / (math.sqrt(config.r) if config.use_rslora else config.r)
