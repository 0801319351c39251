"""A causal language model on the CPU, through Transformers and PEFT."""

import json
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import jinja2
from numpy.typing import NDArray

from kfp_sagemaker.local.frameworks.language.engine_settings import EngineSettings
from kfp_sagemaker.local.frameworks.language.model import NextLogits
from kfp_sagemaker.local.frameworks.language.weights import locate, on_this_host

# By name, so that the types are checked alike with and without the extra.
torch, transformers, peft = map(import_module, ("torch", "transformers", "peft"))

_LORA_TENSOR = re.compile(r".+\.lora_(?:embedding_)?[AB](?:\.weight)?")
_LENGTH_WITHOUT_A_CONFIG = 2048


class TransformersModel:
    """The `Model` that the settings name. It is loaded in float32, since most CPUs are slow in less."""

    def __init__(self, settings: EngineSettings) -> None:
        transformers.utils.logging.disable_progress_bar()
        warnings.filterwarnings("ignore", "Already found a `peft_config`")  # Several adapters are the point.
        source = locate(settings.model)
        if Path(source).is_dir() and not Path(source, "config.json").is_file():
            raise ValueError(
                f"{settings.model} has no config.json at its top. Give the folder of a whole model. "
                "An adapter is served on top of its base, with deploy_adapter."
            )
        options = {
            "revision": settings.revision,
            "trust_remote_code": settings.trust_remote_code,
            # False keeps out a token that is saved on this machine, which the image would not have.
            "token": settings.hf_token or os.environ.get("HF_TOKEN") or False,
        }
        tokenizer = locate(settings.tokenizer) if settings.tokenizer else source
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer, **options)
        if len(self._tokenizer) <= len(self._tokenizer.get_added_vocab()):
            raise ValueError(f"{settings.model} has no tokenizer. Save its files beside the weights.")
        self._network, loading = transformers.AutoModelForCausalLM.from_pretrained(
            source, dtype=torch.float32, output_loading_info=True, **options
        )
        if missing := sorted(loading["missing_keys"]):  # Transformers would fill them in at random.
            raise ValueError(f"Following weights were not initialized from checkpoint: {missing[:5]}")
        self._chat_template = _template_in(settings.chat_template)
        self._active: str | None = None
        config = self._network.config.get_text_config()
        self.context_length: int = getattr(config, "max_position_embeddings", _LENGTH_WITHOUT_A_CONFIG)
        self.attention_heads: int = getattr(config, "num_attention_heads", 0)
        self.vocabulary_size: int = config.vocab_size
        self.end_token: int | None = self._tokenizer.eos_token_id
        self.generation_config: Mapping[str, Any] = self._network.generation_config.to_diff_dict()
        if settings.generation_config not in ("auto", "vllm"):
            file = Path(on_this_host(settings.generation_config), "generation_config.json")
            self.generation_config = json.loads(file.read_text())

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens, verbose=False))

    def decode(self, tokens: Sequence[int], skip_special_tokens: bool) -> str:
        options = {"skip_special_tokens": skip_special_tokens, "clean_up_tokenization_spaces": False}
        return str(self._tokenizer.decode(list(tokens), **options))

    def chat_text(self, messages: list[dict[str, Any]], options: Mapping[str, Any]) -> str:
        if not self._chat_template and not self._tokenizer.chat_template:
            raise ValueError(
                "As of transformers v4.44, default chat template is no longer allowed, so you must provide a "
                "chat template if the tokenizer does not define one."
            )
        options = {**options, "chat_template": self._chat_template, "tokenize": False}
        try:
            return str(self._tokenizer.apply_chat_template(messages, **options))
        except (jinja2.TemplateError, TypeError, IndexError) as error:
            raise ValueError(str(error)) from error

    def start(self, adapter: str | None) -> NextLogits:
        cache = None

        def next_logits(tokens: Sequence[int]) -> NDArray[Any]:
            nonlocal cache
            self._activate(adapter)  # At every step, since another request may have had the last one.
            with torch.no_grad():
                result = self._network(
                    torch.tensor([list(tokens)]), cache=cache, use_cache=True, logits_to_keep=1
                )
            cache = result.cache
            logits: NDArray[Any] = result.logits[0, -1].numpy()
            return logits

        return next_logits

    def load_adapter(self, key: str, weights: Path, scale: float) -> None:
        """Like vLLM, it goes by the tensors. Some settings of a saved config make PEFT change the base."""
        tensors, ranks = _lora_tensors(weights), {}
        modules = dict(self._network.named_modules())
        for name, tensor in tensors.items():
            module = name.rpartition(".lora_")[0]
            if module not in modules:
                raise ValueError(f"The adapter was trained on another model: this one has no {module}.")
            ranks[module] = min(tensor.shape)
        config = peft.LoraConfig(
            target_modules=list(ranks),
            rank_pattern=ranks,
            alpha_pattern={module: scale * rank for module, rank in ranks.items()},
        )
        try:
            peft.inject_adapter_in_model(config, self._network, key)
            peft.set_peft_model_state_dict(self._network, tensors, key)
        except (RuntimeError, ValueError) as error:
            self.unload_adapter(key)
            cause = str(error).strip().splitlines()[-1].strip()
            raise ValueError(f"The adapter does not fit this model: {cause}") from error
        finally:
            self._network.eval()
            self._set_adapter(None)

    def unload_adapter(self, key: str) -> None:
        self._set_adapter(None)
        for layer in self._adapted_layers():
            layer.delete_adapter(key)
        getattr(self._network, "peft_config", {}).pop(key, None)

    def _activate(self, adapter: str | None) -> None:
        if adapter != self._active:
            self._set_adapter(adapter)

    def _set_adapter(self, adapter: str | None) -> None:
        for layer in self._adapted_layers():
            layer.set_adapter([adapter] if adapter else [], inference_mode=True)
        self._active = adapter

    def _adapted_layers(self) -> list[Any]:
        return [layer for layer in self._network.modules() if isinstance(layer, peft.tuners.lora.LoraLayer)]


def _template_in(setting: str | None) -> str | None:
    """The setting is a file's path, or the template itself."""
    if not setting:
        return None
    with suppress(OSError):
        return Path(on_this_host(setting)).read_text()
    if not re.search(r"[{}\n]", setting):
        raise ValueError(
            f"The supplied chat template string ({setting}) appears path-like, but doesn't exist!"
        )
    return setting


def _lora_tensors(weights: Path) -> dict[str, Any]:
    """The adapter's matrices, named as in the base model. vLLM passes over saved weights of the base."""
    if weights.suffix == ".safetensors":
        saved = import_module("safetensors.torch").load_file(weights)
    else:
        saved = torch.load(weights, map_location="cpu", weights_only=True)
    own = {name: tensor for name, tensor in saved.items() if ".base_layer." not in name}
    if odd := [name for name in own if not _LORA_TENSOR.fullmatch(name)]:
        raise ValueError(f"{odd[0]} is unsupported LoRA weight")
    if not own:
        raise ValueError(f"{weights.parent} doesn't contain tensors")
    return {name.removeprefix("base_model.model."): tensor for name, tensor in own.items()}
