"""Works out a base's specification from what the step names, its model, and what is live."""

from collections.abc import Sequence

from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.instance_hardware import hardware_of
from kfp_sagemaker.aws.language_images import STARTUP_TIMEOUTS
from kfp_sagemaker.aws.resources.resource import Description
from kfp_sagemaker.core.problems import Problems
from kfp_sagemaker.operations.components.inputs import USUAL_MEMORY_MB
from kfp_sagemaker.operations.components.served_model import ServedModel
from kfp_sagemaker.operations.components.sizes import ACCELERATORS, MEMORY, RESOURCES
from kfp_sagemaker.step.defaults_format import value_at
from kfp_sagemaker.step.draft import RequestDraft
from kfp_sagemaker.step.plan import Planner

_RULE = "component-resources"
# A GPU instance with this much memory has refused to reserve a quarter of it.
_SMALL_MEMORY_MB = 16 * 1024


def merged(aws: Aws, specification: Description, changes: Description) -> Description:
    """The specification with the changes, in which null removes a field."""
    draft = RequestDraft(Planner(aws), "UpdateInferenceComponent")
    draft.put("Specification", specification)
    draft.merge({"Specification": changes}, "request_overrides")
    return dict(draft.request["Specification"])


def for_model(model: ServedModel, live: Description, types: Sequence[str]) -> Description:
    """The live specification, or {} for a new one, with this model in it and what that needs."""
    specification = {key: value for key, value in live.items() if key != "Container"}
    # The container's other fields are the old model's.
    if metrics := value_at(live, "Container.ContainerMetricsConfig"):
        specification["Container"] = {"ContainerMetricsConfig": metrics}
    resources = {MEMORY: USUAL_MEMORY_MB} | live.get(RESOURCES, {})
    if count := _accelerators_for(model, resources.get(ACCELERATORS), types):
        resources[ACCELERATORS] = count
    if model.server:
        specification["StartupParameters"] = STARTUP_TIMEOUTS | live.get("StartupParameters", {})
    return specification | {"ModelName": model.name, RESOURCES: resources}


def _accelerators_for(model: ServedModel, live: float | None, types: Sequence[str]) -> float:
    """What the model asks for. LMI takes all of an instance unless it is told, and other servers one."""
    counts = [hardware_of(each).accelerators for each in types]
    fewest = min(1 if count is None else count for count in counts)
    if not _needs_gpus(model):
        return live or min(fewest, 1)
    return _gpus_asked_by(model) or live or max(fewest, 1)


def _needs_gpus(model: ServedModel) -> bool:
    return model.server is not None and "-cpu-" not in model.server.image


def _gpus_asked_by(model: ServedModel) -> int | None:
    return model.server.gpus if model.server and _needs_gpus(model) else None


def check_fit(
    specification: Description, model: ServedModel | None, types: Sequence[str], problems: Problems
) -> None:
    """Notes where a specification disagrees with its model, or cannot be placed on one of the types."""
    count = value_at(specification, f"{RESOURCES}.{ACCELERATORS}") or 0
    memory = value_at(specification, f"{RESOURCES}.{MEMORY}") or 0
    asked = _gpus_asked_by(model) if model else None
    if model and asked not in (None, count) and model.has_only_variables:
        message = (
            f"it is {count:g}, and the variables of the model {model.name} ask for {asked}. "
            "Leave it out, or give `model` the same accelerators."
        )
        problems.refuse(message, "accelerators", rule=_RULE)
    for instance_type in types:
        hardware = hardware_of(instance_type)
        if hardware.accelerators is not None and count > hardware.accelerators:
            message = (
                f"{instance_type} has too few GPUs: {hardware.accelerators}, and a copy needs {count:g}. "
                "Choose a type with enough of them."
            )
            problems.refuse(message, "instance_type", "accelerators", rule=_RULE)
        if whole := hardware.memory_mb:
            is_small = hardware.accelerators and whole <= _SMALL_MEMORY_MB
            if memory >= (whole / 4 if is_small else whole):
                message = (
                    f"{instance_type} has {whole:,} MB, and AWS lets components reserve only a part of that. "
                    "Leave it out: a copy may use more than it reserves."
                )
                problems.refuse(message, "memory_mb", "instance_type", rule=_RULE)
