"""Gives a vLLM or LMI container the variables that it needs, and never changes one that the user has set."""

from typing import Any

from kfp_sagemaker.aws.instance_choices import read_types
from kfp_sagemaker.aws.instance_gpus import gpus_of
from kfp_sagemaker.aws.language_images import ADAPTER_RANKS, Engine, LanguageServer, whole_number
from kfp_sagemaker.core.input_traits import Group
from kfp_sagemaker.core.inputs import Inputs, option
from kfp_sagemaker.operations.serving.code_delivery import MODEL_FOLDER
from kfp_sagemaker.step.inputs import DEFAULT_INSTANCE_TYPE, InstanceTypes
from kfp_sagemaker.step.plan import Planner

ENGINE_SETTINGS = ("accelerators", "adapters", "max_adapter_rank")
_USUAL_RANK = 64
# Each adapter on the GPU takes its memory from the start, and vLLM loads the others again when called.
_ADAPTERS_ON_GPU, _ADAPTERS_IN_MEMORY = 4, 8
_IMAGE_INPUTS = ("image", "framework", "framework_version")


class EngineInputs(Inputs):
    """The inputs that say on what a container runs, and what a language model's server is to do."""

    instance_type: InstanceTypes = option(
        DEFAULT_INSTANCE_TYPE,
        "Chooses between the CPU and GPU image of `framework`. vLLM is told to use all of this type's GPUs.",
        group=Group.INSTANCES,
    )
    accelerators: int = option(
        0,
        "For vLLM and LMI: over how many GPUs the model is split. With 0, LMI takes all that it is given, "
        "and vLLM those of `instance_type`, or else one.",
        ge=0,
        group=Group.INSTANCES,
    )
    adapters: bool = option(
        True,
        "For vLLM and LMI: be ready to load LoRA adapters, which takes some of the GPU's memory.",
        group=Group.PROGRAM,
    )
    max_adapter_rank: int = option(
        _USUAL_RANK,
        "For vLLM and LMI: the highest rank that an adapter may have.",
        ge=1,
        le=ADAPTER_RANKS[-1],
        group=Group.PROGRAM,
    )


def changed_from_default(inputs: Inputs, *names: str) -> list[str]:
    return [name for name in names if getattr(inputs, name) != type(inputs).model_fields[name].default]


def chosen_variables(inputs: EngineInputs, container: dict[str, Any], planner: Planner) -> dict[str, str]:
    """The variables for the inputs that are not at their default. A generated name depends on these."""
    chosen = changed_from_default(inputs, *ENGINE_SETTINGS)
    if not (server := LanguageServer.of(container)):
        for name in chosen if container.get("Image") else ():
            planner.refuse("only AWS's vLLM and LMI images take it. Leave it out.", name, *_IMAGE_INPUTS)
        return {}

    variables = _gpu_variables(inputs, server, planner)
    wanted = {}
    if not inputs.adapters:
        wanted["adapters"] = server.names.adapter_switches[0], "false"
        if "max_adapter_rank" in chosen:
            planner.refuse("adapters is false. Give one of the two.", "max_adapter_rank", "adapters")
    elif "max_adapter_rank" in chosen:
        rank = next(rank for rank in ADAPTER_RANKS if rank >= inputs.max_adapter_rank)
        wanted["max_adapter_rank"] = server.names.max_rank, str(rank)
    for name, (variable, value) in wanted.items():
        if server.setting(variable).lower() not in ("", value):
            planner.refuse(f"environment sets {variable} to something else. Give one.", name, "environment")
        variables[variable] = value
    return variables


def _gpu_variables(inputs: EngineInputs, server: LanguageServer, planner: Planner) -> dict[str, str]:
    types = read_types(inputs.instance_type) if inputs.was_given("instance_type") else []
    available = min((count for count in map(gpus_of, types) if count is not None), default=None)
    is_vllm, names = server.engine is Engine.VLLM, server.names
    asked = max(inputs.accelerators, server.gpus or 0)
    if available is not None and available < asked:
        message = f"the model needs {asked} GPU{'s' if asked > 1 else ''}, and this type has {available}."
        remedy = "Name the type that will serve it, or leave it out."
        planner.refuse(f"{message} {remedy}", "instance_type", "accelerators", "environment", *_IMAGE_INPUTS)
    if server.setting(*names.tensor_parallel, *names.pipeline_parallel, *names.data_parallel):
        if inputs.accelerators and server.gpus != inputs.accelerators:
            message = "environment splits the model in another way. Give one of the two."
            planner.refuse(message, "accelerators", "environment")
        return {}
    if inputs.accelerators:
        return {names.tensor_parallel[0]: str(inputs.accelerators)}
    is_known = None not in map(gpus_of, types)
    if is_vllm and is_known and available and available > 1:
        return {names.tensor_parallel[0]: str(available)}
    return {}


def usual_variables(server: LanguageServer, *, has_weights: bool) -> dict[str, str]:
    """The variables that the engine needs whatever the inputs say, where the container lacks them."""
    variables = _weight_variables(server, has_weights) | _adapter_variables(server)
    return {name: value for name, value in variables.items() if name not in server.variables}


def _weight_variables(server: LanguageServer, has_weights: bool) -> dict[str, str]:
    if server.engine is Engine.LMI:
        is_named = server.setting(*server.names.weights, "SERVING_LOAD_MODELS")
        return {"HF_MODEL_ID": MODEL_FOLDER} if has_weights and not is_named else {}
    # Left to itself, vLLM's image ignores HF_MODEL_ID once the model's folder holds anything, even code.
    named = server.setting("HF_MODEL_ID")
    if named and (named.startswith("/") or not has_weights):
        return {"SM_VLLM_MODEL": named}
    return {"SM_VLLM_MODEL": MODEL_FOLDER} if has_weights else {}


def _adapter_variables(server: LanguageServer) -> dict[str, str]:
    names = server.names
    switch = names.adapter_switches[0]
    if switch in server.variables and switch in server.adapter_switches_off:
        return {}
    # vLLM refuses to keep fewer in memory than on the GPU.
    in_memory = whole_number(server.setting(names.adapters_in_memory)) or _ADAPTERS_IN_MEMORY
    on_gpu = whole_number(server.setting(names.adapters_on_gpu)) or min(_ADAPTERS_ON_GPU, in_memory)
    return dict.fromkeys(names.adapter_switches, "true") | {
        names.max_rank: str(_USUAL_RANK),
        names.adapters_on_gpu: str(on_gpu),
        names.adapters_in_memory: str(max(in_memory, on_gpu)),
    }
