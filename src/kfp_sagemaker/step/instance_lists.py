"""Spells out a job's `InstanceType` of "a,b" as the list that its kind of request takes.

This comes after the overrides, which may make it a spot job, and after the name, which so hashes the order.
"""

from functools import partial
from typing import Any

from kfp_sagemaker.aws.instance_choices import MOST_TUNING_TYPES, MOST_TYPES, read_types, require_at_most
from kfp_sagemaker.aws.resources.capacity import Fallback
from kfp_sagemaker.aws.resources.kinds import PROCESSING, TRAINING, TRANSFORM, TUNING, ResourceKind
from kfp_sagemaker.step.defaults_format import fields_at, value_at
from kfp_sagemaker.step.draft import RequestDraft
from kfp_sagemaker.step.inputs import Map

# Under this key a dry run lists the types, of which a spot or transform request shows only the first.
TYPES_SHOWN = "instance_types"
_FLEXIBLE = "HyperParameterTuningResourceConfig"
_PLACES = {
    TRAINING: ["ResourceConfig"],
    PROCESSING: ["ProcessingResources.ClusterConfig"],
    TRANSFORM: ["TransformResources"],
    TUNING: [
        f"{definition}.{part}"
        for definition in ("TrainingJobDefinition", "TrainingJobDefinitions.*")
        for part in ("ResourceConfig", _FLEXIBLE)
    ],
}
_OTHER_CHOICES = ("InstanceGroups", "InstancePreferences", "InstanceConfigs")
_OF_EACH_CONFIG = ("InstanceCount", "VolumeSizeInGB")


def spell_out_types(draft: RequestDraft, kind: ResourceKind, spot_wait: float) -> Fallback:
    """Rewrites the request. Returns the types that the step must try itself, where AWS takes no list.

    Args:
        spot_wait: The most seconds that a spot job is to wait for one type.
    """
    fallback = Fallback()
    for path, resources in [found for place in _PLACES[kind] for found in fields_at(draft.request, place)]:
        if not (types := _several_types(draft, kind, path, resources)):
            continue
        draft.planner.shown[TYPES_SHOWN] = types
        if kind is TUNING:
            _put_instance_configs(draft, path, resources, types)
        elif kind is TRANSFORM or draft.request.get("EnableManagedSpotTraining"):
            fallback = _fallback(draft, path, resources, types, 0 if kind is TRANSFORM else spot_wait)
        else:
            _put_preferences(draft, path, resources, types)
    return fallback


def _several_types(draft: RequestDraft, kind: ResourceKind, path: str, resources: Any) -> list[str]:
    """Leaves the first type in the request, and returns all of them if there is a list to make."""
    text = resources.get("InstanceType") if isinstance(resources, dict) else None
    if not isinstance(text, str) or "," not in text or not (types := read_types(text)):
        return []
    resources["InstanceType"] = types[0]
    with draft.planner.reading(*draft.sources_of(f"{path}.InstanceType")):
        require_at_most(types, MOST_TUNING_TYPES if kind is TUNING else MOST_TYPES)
        # Beside another list, the rules refuse the one type that is left.
        has_list = any(isinstance(resources.get(field), list) for field in _OTHER_CHOICES)
        return types if len(types) > 1 and not has_list else []
    return []


def _put_preferences(draft: RequestDraft, path: str, resources: Map, types: list[str]) -> None:
    """Overrides that change the list's entries by their position can be applied only now."""
    del resources["InstanceType"]
    field, changes = f"{path}.InstancePreferences", resources.get("InstancePreferences")
    draft.put(field, [{"InstanceType": each} for each in types], *draft.sources_of(f"{path}.InstanceType"))
    if changes:
        for key in reversed(field.split(".")):
            changes = {key: changes}
        draft.merge(changes, "request_overrides")


def _put_instance_configs(draft: RequestDraft, path: str, resources: Map, types: list[str]) -> None:
    """A tuning job has its list in a part of its own, where each type has its count and its volume."""
    definition, _, part = path.rpartition(".")
    holder = draft.part(definition)
    del holder[part]
    flexible = f"{definition}.{_FLEXIBLE}"
    if not isinstance(holder.setdefault(_FLEXIBLE, {}), dict):
        return  # The checks report it.
    for index, instance_type in enumerate(types):
        for field, value in (resources | {"InstanceType": instance_type}).items():
            is_own = field in ("InstanceType", *_OF_EACH_CONFIG)
            place = f"{flexible}.InstanceConfigs.{index}" if is_own else flexible
            draft.put(f"{place}.{field}", value, *draft.sources_of(f"{path}.{field}"))
    holder[_FLEXIBLE].setdefault("AllocationStrategy", "Prioritized")


def _fallback(draft: RequestDraft, path: str, resources: Map, types: list[str], wait: float) -> Fallback:
    attempts = [resources | {"InstanceType": each} for each in types]
    for attempt in attempts:
        draft.planner.defaults.drop_unfit_volume_key(attempt)
    if isinstance(whole := value_at(draft.request, "StoppingCondition.MaxWaitTimeInSeconds"), int):
        wait = min(wait, whole / len(types))
    fallback = Fallback(path, {each["InstanceType"]: each.get("VolumeKmsKeyId") for each in attempts}, wait)
    draft.variations = [partial(fallback.on_type, each) for each in types[1:]]
    draft.live_fields[path] = f"has the next of {', '.join(types)} after a lack of capacity"
    return fallback
