"""The rules for a job's instances and their disks."""

import re
from collections.abc import Iterable, Iterator

from kfp_sagemaker.aws.validation.constraints import Violation
from kfp_sagemaker.aws.validation.parts import RequestPart, repeated

_LOCAL_DISKS = re.compile(r"ml\.([a-z]+\d[a-z]*d[a-z]*|[gp][5-9][\w-]*|trn\d\w*)\.")
# The size of the local disks, for the types that have less than 1 TB, as EC2 describes them.
_G5_AND_G6 = {"xlarge": 250, "2xlarge": 450, "4xlarge": 600, "8xlarge": 900}
_LOCAL_GB = {
    "g4dn": {"xlarge": 125, "2xlarge": 225, "4xlarge": 225, "8xlarge": 900, "12xlarge": 900, "16xlarge": 900},
    **dict.fromkeys(("g5", "g6", "g6e"), _G5_AND_G6),
    "g7": {"2xlarge": 440, "4xlarge": 875, "8xlarge": 930},
    "r5d": {"large": 75, "xlarge": 150, "2xlarge": 300, "4xlarge": 600},
    "trn1": {"2xlarge": 474},
}
_PROCESSORS = {"Neuron": r"ml\.(inf|trn)\d", "Arm": r"ml\.([a-z]+\d+g|p6e-gb)"}
_LISTS = ("InstanceGroups", "InstancePreferences", "InstanceConfigs")
# For each list of instances, the fields that may not stand beside it.
_EXCLUDED_BY = {
    "InstanceGroups": ("InstanceType", "InstanceCount", "KeepAlivePeriodInSeconds"),
    "InstancePreferences": ("InstanceType", "InstanceGroups", "InstancePlacementConfig"),
    "InstanceConfigs": ("InstanceType", "InstanceCount", "VolumeSizeInGB"),
}


def has_local_disks(instance_type: RequestPart) -> bool:
    """Whether the type comes with disks of its own, which SageMaker uses in place of an EBS volume."""
    return bool(_LOCAL_DISKS.match(instance_type.otherwise("")))


def alternatives(job: RequestPart, field: str) -> list[RequestPart]:
    """Each InstanceType or InstanceCount on which AWS may run a training job or a trial.

    Instance groups are not among them, since they run together.
    """
    holders = [job["ResourceConfig"], job["HyperParameterTuningResourceConfig"]]
    holders += [*holders[0]["InstancePreferences"], *holders[1]["InstanceConfigs"]]
    return [holder[field] for holder in holders if holder[field]]


def mixed_processors(choices: Iterable[RequestPart]) -> Iterator[Violation]:
    """Warns of types that share an image, but not the kind of processor. It shows only in a shortage."""
    first_of_kind: dict[str, RequestPart] = {}
    for instance_type in filter(None, (each["InstanceType"] for each in choices)):
        kinds = (kind for kind, pattern in _PROCESSORS.items() if re.match(pattern, instance_type.value))
        first_of_kind.setdefault(next(kinds, "x86"), instance_type)
    if len(first_of_kind) > 1:
        (kind, first), (other_kind, other), *_ = first_of_kind.items()
        message = (
            f"it needs an image for {other_kind}, and {first.value} one for {kind}. "
            "Unless yours runs on both, list only types of one kind."
        )
        yield other.warning(message, first, rule="mixed-processors")


def cluster(resources: RequestPart) -> Iterator[Violation]:
    """Checks the part of a job, of any kind, that holds InstanceType, InstanceCount and the volume."""
    yield from _choice(resources)
    yield from _preferences(resources)
    yield from mixed_processors([*resources["InstancePreferences"], *resources["InstanceConfigs"]])
    yield from _training_plans(resources)
    yield from disks(resources)


def disks(resources: RequestPart) -> Iterator[Violation]:
    for holder in [resources, *(item for key in _LISTS for item in resources[key])]:
        if has_local_disks(instance_type := holder["InstanceType"]):
            size = holder["VolumeSizeInGB"] or resources["VolumeSizeInGB"]
            yield from _local_disks(instance_type, size, resources["VolumeKmsKeyId"])


def _choice(resources: RequestPart) -> Iterator[Violation]:
    """Checks that the instances are chosen in exactly one way."""
    lists = [resources[key] for key in _LISTS]
    for needed in (resources["InstanceType"], resources["InstanceCount"]):
        if not needed and not any(lists):
            message = "a job needs an InstanceType and an InstanceCount of at least 1."
            yield needed.refusal(message, *lists, rule="instances-required")
    for count in (each["InstanceCount"] for each in resources["InstanceConfigs"]):
        if count.value == 0:
            yield count.refusal("a job needs an InstanceCount of at least 1.", rule="instances-required")
    for key, excluded in _EXCLUDED_BY.items():
        for name in excluded:
            if resources[key] and resources[name]:
                message = f"AWS refuses {name} beside {key}. Remove it, as null does in request_overrides."
                yield resources[name].refusal(message, resources[key], rule="instance-fields")
    for group in repeated(group["InstanceGroupName"] for group in resources["InstanceGroups"]):
        yield group.refusal("another instance group has this name. Rename one.", rule="duplicate-name")
    for key in ("SelectedInstanceType", "SelectedInstanceCount"):
        if resources[key]:
            message = "AWS reports this field, and refuses it in a request. Remove it."
            yield resources[key].refusal(message, rule="instance-fields")


def _preferences(resources: RequestPart) -> Iterator[Violation]:
    preferences, count = resources["InstancePreferences"], resources["InstanceCount"]
    for instance_type in repeated(each["InstanceType"] for each in preferences):
        yield instance_type.refusal("AWS takes each type once. Remove one.", rule="instance-preferences")
    if any(bool(each["InstanceCount"]) == bool(count) for each in preferences):
        message = (
            "AWS needs an InstanceCount in every preference or one for the job. Give it in one way only."
        )
        yield preferences.refusal(message, count, rule="instance-preferences")


def _training_plans(resources: RequestPart) -> Iterator[Violation]:
    plans = [each["TrainingPlanArns"] for each in resources["InstancePreferences"]]
    if (plan := resources["TrainingPlanArn"]) and any(plans):
        message = "AWS takes a training plan for the job or in its preferences, not both. Remove one."
        yield plan.refusal(message, *plans, rule="training-plan")


def _local_disks(instance_type: RequestPart, size: RequestPart, key: RequestPart) -> Iterator[Violation]:
    if key:
        message = (
            f"AWS refuses a volume key for {instance_type.value}, whose local disks encrypt themselves. "
            "Remove it, or choose a type without local disks."
        )
        yield key.refusal(message, instance_type, rule="volume-key")
    family, _, model = instance_type.value.removeprefix("ml.").partition(".")
    if (most := _LOCAL_GB.get(family, {}).get(model)) and size.otherwise(0) > most:
        message = (
            f"{instance_type.value} has a fixed disk of {most} GB, and AWS refuses more. "
            "Lower it, or choose a larger type."
        )
        yield size.refusal(message, instance_type, rule="volume-size")
