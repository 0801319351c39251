"""Several instance types in order of preference, and how each kind of request spells them.

One type is always a plain `InstanceType`, so that its request and its generated name stay as they were.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from kfp_sagemaker.core.errors import InputError

MOST_TYPES = 5
MOST_TUNING_TYPES = 6
# SageMaker's default is RANDOM, which gives the smallest type of a mixed fleet as many calls as the largest.
MIXED_FLEET_ROUTING = {"RoutingStrategy": "LEAST_OUTSTANDING_REQUESTS"}
_JOB_LISTS = ("InstancePreferences", "InstanceConfigs", "InstanceGroups")


def read_types(text: str) -> list[str]:
    """The types in a text such as "a, b", in order. Blanks and repeats are dropped."""
    return list(dict.fromkeys(filter(None, (each.strip() for each in text.split(",")))))


def require_at_most(types: Sequence[str], most: int = MOST_TYPES) -> None:
    """Raises InputError for a list that is longer than AWS takes."""
    if len(types) > most:
        raise InputError(f"it names {len(types)} types, and the limit is {most}. Drop the last ones.")


def in_words(types: Sequence[str]) -> str:
    """The types for a message: "a", "a or b", "a, b or c"."""
    return f"{', '.join(types[:-1])} or {types[-1]}" if len(types) > 1 else "".join(types)


def is_accelerated(instance_type: str) -> bool:
    """Whether the type has GPUs or AWS's own accelerators."""
    return bool(re.match(r"ml\.(gr?|p|trn|inf|dl)\d", instance_type))


def has_gpu(instance_type: str) -> bool:
    return bool(re.match(r"ml\.[gp]r?\d", instance_type))


def variant_fields(types: Sequence[str]) -> dict[str, Any]:
    """A variant's `InstanceType` or `InstancePools`. Raises InputError for too many types."""
    require_at_most(types)
    if len(types) <= 1:
        return {"InstanceType": types[0]} if types else {}
    pools = [{"InstanceType": each, "Priority": place} for place, each in enumerate(types, start=1)]
    return {"InstancePools": pools}


def variant_types(variant: Mapping[str, Any]) -> list[str]:
    """The types of a variant of a config, the preferred one first. A serverless variant has none."""
    pools = sorted(variant.get("InstancePools") or [], key=lambda pool: pool.get("Priority", 0))
    return [each["InstanceType"] for each in pools or [variant] if each.get("InstanceType")]


def pools_in_use(state: Mapping[str, Any]) -> dict[str, int]:
    """The instances in each pool that has any, from a variant in an endpoint's description."""
    pools = state.get("InstancePools", [])
    return {
        each["InstanceType"]: each["CurrentInstanceCount"]
        for each in pools
        if each.get("CurrentInstanceCount")
    }


def job_resources(job: Mapping[str, Any]) -> dict[str, Any]:
    """The part that holds the instances, of a job's request or description, or of a trial's definition."""
    cluster = job.get("ProcessingResources", {}).get("ClusterConfig")
    flexible = job.get("HyperParameterTuningResourceConfig")
    return cluster or flexible or job.get("TransformResources") or job.get("ResourceConfig") or {}


def job_types(job: Mapping[str, Any]) -> list[str]:
    """Every type that a job's request or description names, in order. Instance groups use theirs together."""
    resources = job_resources(job)
    entries = next(filter(None, map(resources.get, _JOB_LISTS)), [resources])
    return list(dict.fromkeys(each["InstanceType"] for each in entries if each.get("InstanceType")))


def chosen_type(job: Mapping[str, Any]) -> str:
    """The type on which a job runs. It is blank for instance groups, and until AWS has chosen from a list."""
    resources = job_resources(job)
    return str(resources.get("SelectedInstanceType") or resources.get("InstanceType") or "")
