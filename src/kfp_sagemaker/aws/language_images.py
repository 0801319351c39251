"""What AWS's vLLM and LMI images need, and what a container's variables ask of them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

from kfp_sagemaker.aws.image_tables import registry_accounts
from kfp_sagemaker.aws.script_images import ScriptImage

CUDA_12_AMI = "al2-ami-sagemaker-inference-gpu-3-1"
CUDA_13_AMI = "al2023-ami-sagemaker-inference-gpu-4-1"
# A variant and a component's StartupParameters spell these alike. AWS's defaults are too short for weights
# of many gigabytes. A server that crashes is billed for the whole of the second, so that is not the maximum.
STARTUP_TIMEOUTS = {
    "ModelDataDownloadTimeoutInSeconds": 3600,
    "ContainerStartupHealthCheckTimeoutInSeconds": 1800,
}
# The values that vLLM takes as the highest rank of an adapter. LMI passes its own setting on to vLLM.
ADAPTER_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
_ENGINES_OWN_RANK = 16
_USUAL_ACCOUNT = "763104351884"
_CUDA_IN_TAG = re.compile(r"(?:^|-)cu(1\d)\d(?:-|$)")


class Engine(StrEnum):
    """A server for language models. LMI is AWS's Large Model Inference image."""

    VLLM = "vllm"
    LMI = "lmi"

    @property
    def title_name(self) -> str:
        return "vLLM" if self is Engine.VLLM else "LMI"


@dataclass(frozen=True)
class VariableNames:
    """How one engine spells its settings. Where there are several spellings, the first that is set wins."""

    weights: tuple[str, ...]
    tensor_parallel: tuple[str, ...]
    pipeline_parallel: tuple[str, ...]
    data_parallel: tuple[str, ...]
    adapter_switches: tuple[str, ...]  # Adapters need all of these.
    max_rank: str
    adapters_on_gpu: str
    adapters_in_memory: str


VARIABLES = {
    Engine.VLLM: VariableNames(
        weights=("SM_VLLM_MODEL", "HF_MODEL_ID"),
        tensor_parallel=("SM_VLLM_TENSOR_PARALLEL_SIZE",),
        pipeline_parallel=("SM_VLLM_PIPELINE_PARALLEL_SIZE",),
        data_parallel=("SM_VLLM_DATA_PARALLEL_SIZE",),
        adapter_switches=("SM_VLLM_ENABLE_LORA", "VLLM_ALLOW_RUNTIME_LORA_UPDATING"),
        max_rank="SM_VLLM_MAX_LORA_RANK",
        adapters_on_gpu="SM_VLLM_MAX_LORAS",
        adapters_in_memory="SM_VLLM_MAX_CPU_LORAS",
    ),
    Engine.LMI: VariableNames(
        weights=("OPTION_MODEL_ID", "HF_MODEL_ID"),
        tensor_parallel=("OPTION_TENSOR_PARALLEL_DEGREE", "TENSOR_PARALLEL_DEGREE", "SM_NUM_GPUS"),
        pipeline_parallel=("OPTION_PIPELINE_PARALLEL_DEGREE", "PIPELINE_PARALLEL_DEGREE"),
        data_parallel=(),
        adapter_switches=("OPTION_ENABLE_LORA",),
        max_rank="OPTION_MAX_LORA_RANK",
        adapters_on_gpu="OPTION_MAX_LORAS",
        adapters_in_memory="OPTION_MAX_CPU_LORAS",
    ),
}

_CRASH = re.compile(
    # The vLLM image's supervisor, which also reports a stop that it was asked for, but as `stopped:`.
    r"\b(exited|gave up): app\b"
    r"|api_server\.py: error:"
    r"|Engine core initialization failed"
    r"|Dependency installation failed, aborting startup"
    # LMI's server, when it cannot load its model.
    r"|Failed register workflow"
    r"|Failed to initialize startup models"
    r"|ModelServer.{0,5} Invalid configuration"
)
_REMEDIES = (
    ("does not support LoRA", "The engine has no adapters for this model. Give `model` adapters=false."),
    ("greater than max_lora_rank", "Give the base's `model` a higher max_adapter_rank."),
    ("must be divisible by tensor parallel size", "Give `model` another number of accelerators."),
    ("out of memory|No available memory for the cache", "Choose larger GPUs, or more accelerators."),
    (
        "KV cache is needed|larger than the maximum number of tokens that can be stored",
        "Set SM_VLLM_MAX_MODEL_LEN, or LMI's OPTION_MAX_MODEL_LEN, to a shorter context.",
    ),
    ("gated repo", "Accept the model's terms on the hub, and set HF_TOKEN to ${env:HF_TOKEN}."),
)


def engine_of(image: str) -> Engine | None:
    """The engine in one of AWS's images, or in a copy that keeps its repository's name and its tag."""
    repository, tag = ScriptImage(image).repository, _tag_of(image)
    if repository == "djl-inference":
        return Engine.LMI if re.search(r"(^|-)lmi", tag) else None
    if repository == "huggingface-vllm":
        return Engine.VLLM
    # The same repository has images for EC2, and for sound and pictures.
    if repository != "vllm" or re.search(r"-ec2\b|^omni|^server-cuda", tag):
        return None
    account = image.partition(".")[0]
    is_aws_tag = "sagemaker" in tag or "-gpu-py3" in tag
    is_known = is_aws_tag or account == _USUAL_ACCOUNT or account in registry_accounts("vllm")
    return Engine.VLLM if is_known else None


def inference_ami(image: str) -> str:
    """The InferenceAmiVersion whose driver the image needs on a GPU, or "" if the default will do.

    On too old a driver the container does not start, and leaves no log.
    """
    is_vllm = engine_of(image) is Engine.VLLM
    if not (cuda := _CUDA_IN_TAG.search(_tag_of(image))):
        # A newer driver also runs an older CUDA.
        return CUDA_13_AMI if is_vllm or _engine_behind_digest(image) else ""
    if int(cuda[1]) >= 13:
        return CUDA_13_AMI
    # LMI brings libraries that let CUDA 12 run on the default driver.
    return CUDA_12_AMI if is_vllm else ""


def is_crash(line: str) -> bool:
    """Whether a line of the log says that either engine's server has died, or could not start."""
    return bool(_CRASH.search(line))


def crash_remedy(log: str) -> str:
    """What to do about a well-known cause in the log of a crash, or ""."""
    return next((remedy for words, remedy in _REMEDIES if re.search(words, log)), "")


def _engine_behind_digest(image: str) -> Engine | None:
    """The engine that an image may hold, if a digest stands in place of its tag, as after `release`."""
    repositories = {"vllm": Engine.VLLM, "djl-inference": Engine.LMI}
    return repositories.get(ScriptImage(image).repository) if "@" in image and not _tag_of(image) else None


def _tag_of(image: str) -> str:
    return image.rpartition("/")[2].partition("@")[0].partition(":")[2]


@dataclass(frozen=True)
class LanguageServer:
    """A container that runs one of the engines.

    Its answers come from its variables. See `may_have_settings_file` for when they can be overruled.
    """

    engine: Engine
    image: str
    variables: Mapping[str, Any]

    @classmethod
    def of(cls, container: Any) -> Self | None:
        """Reads a container of a model, a version or a component, from a request or a description."""
        if not isinstance(container, Mapping):
            return None
        image = container.get("Image") or (container.get("DeployedImage") or {}).get("SpecifiedImage")
        if not isinstance(image, str):
            return None
        variables = given if isinstance(given := container.get("Environment"), Mapping) else {}
        if engine := engine_of(image):
            return cls(engine, image, variables)
        # `model` always sets this switch, one way or the other.
        if (engine := _engine_behind_digest(image)) and VARIABLES[engine].adapter_switches[0] in variables:
            return cls(engine, image, variables)
        return None

    @classmethod
    def of_model(cls, model: Mapping[str, Any]) -> Self | None:
        """The first such container of a model, or of a version's InferenceSpecification."""
        containers = [model.get("PrimaryContainer"), *(model.get("Containers") or [])]
        return next(filter(None, map(cls.of, containers)), None)

    @property
    def names(self) -> VariableNames:
        return VARIABLES[self.engine]

    @property
    def ami(self) -> str:
        return inference_ami(self.image)

    @property
    def may_have_settings_file(self) -> bool:
        """Whether a file among the model's may hold settings too: serving.properties, or vLLM's config."""
        return self.engine is Engine.LMI or bool(self.setting("SM_VLLM_CONFIG"))

    @property
    def gpus(self) -> int | None:
        """How many GPUs it will use. None if it takes all that it is given, or its variables do not tell."""
        names = self.names
        sizes = [
            self.setting(*names.tensor_parallel) or ("1" if self.engine is Engine.VLLM else "max"),
            self.setting(*names.pipeline_parallel) or "1",
            self.setting(*names.data_parallel) or "1",
        ]
        tensor, pipeline, data = map(whole_number, sizes)
        return tensor * pipeline * data if tensor and pipeline and data else None

    @property
    def adapter_switches_off(self) -> list[str]:
        """The variables that adapters need, and that are not true."""
        return [name for name in self.names.adapter_switches if not self._is_on(name)]

    @property
    def serves_adapters(self) -> bool:
        return not self.adapter_switches_off

    @property
    def max_adapter_rank(self) -> int | None:
        """The highest rank that an adapter may have, or None if its variable is no number."""
        return whole_number(self.setting(self.names.max_rank) or str(_ENGINES_OWN_RANK))

    def setting(self, *names: str) -> str:
        """The value of the first of these variables that is set, or ""."""
        return next(filter(None, (str(self.variables.get(name) or "").strip() for name in names)), "")

    def _is_on(self, name: str) -> bool:
        # vLLM reads its own variables, which may be 1. The others become flags, and must be the word.
        return self.setting(name).lower() in (("true", "1") if name.startswith("VLLM_") else ("true",))


def whole_number(text: str) -> int | None:
    """A variable's value as a number, or None for a word, or a reference to a secret."""
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else None
