"""vLLM's flags, as both images pass them to it."""

import argparse
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from kfp_sagemaker.aws.language_images import ADAPTER_RANKS
from kfp_sagemaker.local.frameworks.images.framework import warn_once
from kfp_sagemaker.local.frameworks.language.errors import FlagError, not_here

FLAGS_VERSION = "0.30"  # of vllm_flags.txt
_DTYPES = ("auto", "bfloat16", "float", "float16", "float32", "half")
# The one value of each with which the engine generates text, or the engine's own choice.
_ONLY_GENERATES = {"runner": ("auto", "generate"), "convert": ("auto", "none")}


@dataclass(frozen=True)
class EngineSettings:
    """The flags that the stand-in honours, under their own names and with vLLM's defaults."""

    model: str = ""
    tokenizer: str | None = None
    revision: str | None = None
    hf_token: str | None = None
    trust_remote_code: bool = False
    served_model_name: Sequence[str] = ()
    max_model_len: int | None = None
    max_logprobs: int = 20
    seed: int = 0
    chat_template: str | None = None
    default_chat_template_kwargs: dict[str, Any] = field(default_factory=dict)
    generation_config: str = "auto"
    override_generation_config: dict[str, Any] = field(default_factory=dict)
    tensor_parallel_size: int = 1
    enable_lora: bool = False
    max_lora_rank: int = 16
    max_loras: int = 1
    max_cpu_loras: int | None = None
    lora_modules: Sequence[str] = ()
    port: int = 8080


@cache
def flag_names() -> tuple[list[str], list[str]]:
    """The names of the engine's flags, and of the server's."""
    text = Path(__file__).with_name("vllm_flags.txt").read_text().partition("\n")[2]
    engine, server = text.split("\n\n")
    return engine.split(), server.split()


def parse_flags(words: Sequence[str], *, refuses_unknown: bool) -> EngineSettings:
    """Names in the log each flag that has no effect here.

    Args:
        refuses_unknown: The image has the very version whose flags are known.
    """
    parsed, others = _parser().parse_known_args(words)
    given = {name: value for name, value in vars(parsed).items() if name != "model_tag"}
    # A value may be a secret, so only names are shown.
    if unknown := " ".join(word for word in others if word.startswith("--")):
        if refuses_unknown:
            raise FlagError(f"unrecognized arguments: {unknown}")
        warn_once(
            f"vLLM {FLAGS_VERSION} refuses {unknown}. If this image's version does too, it fails on AWS."
        )
    elif others:
        raise FlagError(
            "unrecognized arguments: a flag that takes no value has one. Set it to true or false."
        )
    for name, usual in _ONLY_GENERATES.items():
        if given.pop(name, "auto") not in usual:
            raise not_here(f"--{name} for other work than generating text")
    honoured = {each.name for each in fields(EngineSettings)}
    if idle := [f"--{name.replace('_', '-')}" for name in given if name not in honoured]:
        warn_once(f"The model runs in float32 on the CPU. These have no effect here: {', '.join(idle)}.")
    settings = EngineSettings(**{name: value for name, value in given.items() if name in honoured})
    if settings.enable_lora and (settings.max_cpu_loras or settings.max_loras) < settings.max_loras:
        raise ValueError(
            f"max_cpu_loras ({settings.max_cpu_loras}) must be >= max_loras ({settings.max_loras})."
        )
    return settings


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise FlagError(message)


def _parser() -> _Parser:
    """Like vLLM's, it takes the start of a flag's name for the whole, and one word that follows no flag."""
    switch = {"action": argparse.BooleanOptionalAction}
    read: dict[str, dict[str, Any]] = {
        **{name: {} for name in ("model", "tokenizer", "revision", "chat-template", "generation-config")},
        **{name: {} for name in _ONLY_GENERATES},
        **{name: {"type": int} for name in ("max-logprobs", "seed", "port")},
        **{name: {"type": positive} for name in ("tensor-parallel-size", "max-loras", "max-cpu-loras")},
        **{name: {"nargs": "+"} for name in ("served-model-name", "lora-modules")},
        "hf-token": {"nargs": "?"},
        "trust-remote-code": switch,
        "enable-lora": switch,
        "max-model-len": {"type": token_count},
        "max-lora-rank": {"type": int, "choices": ADAPTER_RANKS},
        "default-chat-template-kwargs": {"type": json_object},
        "override-generation-config": {"type": json_object},
        "dtype": {"choices": _DTYPES},
        "gpu-memory-utilization": {"type": fraction},
    }
    parser = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    parser.add_argument("model_tag", nargs="?")
    engine, server = flag_names()
    for name in (*engine, *server):
        if name in read:
            parser.add_argument(f"--{name}", **read[name])
        else:
            parser.add_argument(f"--{name}", f"--no-{name}", nargs="*")
    return parser


# argparse puts these functions' names into its messages.


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def fraction(text: str) -> float:
    if not 0 < float(text) <= 1:
        raise ValueError
    return float(text)


def token_count(text: str) -> int | None:
    """`8k` is 8,000, and `8K` is 8,192. None stands for as many as fit."""
    if text.lower() in ("auto", "-1"):
        return None
    if short := re.fullmatch(r"(\d+(?:\.\d+)?)([km])|(\d+)([KM])", text):
        units = {"k": 10**3, "m": 10**6, "K": 2**10, "M": 2**20}
        return int(float(short[1] or short[3]) * units[short[2] or short[4]])
    return positive(text)


def json_object(text: str) -> dict[str, Any]:
    if not isinstance(found := json.loads(text), dict):
        raise ValueError
    return found
