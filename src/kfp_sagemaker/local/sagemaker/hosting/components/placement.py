"""Fits copies onto a variant's instances, and adds and releases those under managed instance scaling.

A base's record says in `Held` what it has reserved: groups of equal copies. The last group is the newest.
"""

import asyncio
from collections import Counter
from dataclasses import astuple, dataclass, field

from kfp_sagemaker.aws.instance_choices import variant_types
from kfp_sagemaker.aws.resources.components import copy_counts
from kfp_sagemaker.core import clock
from kfp_sagemaker.local.errors import Failure, invalid
from kfp_sagemaker.local.sagemaker.hosting import gpus, instances
from kfp_sagemaker.local.sagemaker.hosting.components.records import components_on, specification_on
from kfp_sagemaker.local.sagemaker.hosting.fleets import holds_components
from kfp_sagemaker.local.sagemaker.hosting.hardware import Hardware
from kfp_sagemaker.local.service import Service
from kfp_sagemaker.local.storage.records import Document, Record

_MOST_INSTANCES = 200  # Of one type in one variant. More are not used, so that packing stays quick.
_NO_ROOM = (
    "There is not enough hardware resources on the instances for this endpoint to create a copy of the "
    "inference component."
)


def group_of(deployment: Document, count: int) -> Document:
    """So many copies of a deployment, with what each needs on each type. The type "" stands for any."""
    needs = {name: each["ComputeResourceRequirements"] for name, each in deployment["by_type"].items()}
    return {"needs": needs, "count": count}


@dataclass
class _Packing:
    """Where the copies of some groups go.

    Attributes:
        types: For each group, its copies by instance type.
        used: The instances that hold a copy, by type.
        left_over: The groups of which a copy has no place.
    """

    types: list[Counter[str]]
    used: Counter[str] = field(default_factory=Counter)
    left_over: list[Document] = field(default_factory=list)


def _need(group: Document, instance_type: str) -> Hardware | None:
    requirements = group["needs"].get(instance_type) or group["needs"].get("")
    return Hardware.of_requirements(requirements) if requirements else None


def _room(group: Document, instance_type: str, free: Hardware) -> float:
    need = _need(group, instance_type)
    return free.room_for(need) if need else 0


def _pack(fleet: Counter[str], groups: list[Document]) -> _Packing:
    """Puts the largest copies first, each on the first instance that has room."""
    types = [each for each, count in fleet.items() for _ in range(min(count, _MOST_INSTANCES))]
    free, used = [Hardware.of_type(each) for each in types], set()
    packing = _Packing([Counter() for _ in groups])

    def size(number: int) -> tuple[float, ...]:
        return max(astuple(Hardware.of_requirements(each)) for each in groups[number]["needs"].values())

    for number in sorted(range(len(groups)), key=size, reverse=True):
        group = groups[number]
        left = group["count"]
        for place, instance_type in enumerate(types):
            need = _need(group, instance_type)
            if need and (count := int(min(left, free[place].room_for(need)))):
                free[place], left = free[place].less(need, count), left - count
                packing.types[number][instance_type] += count
                used.add(place)
        if left:
            packing.left_over.append(group)
    packing.used.update(types[place] for place in used)
    return packing


def _groups_on(service: Service, endpoint: Record, variant: str, but: Record | None = None) -> list[Document]:
    return [
        group
        for component in components_on(service, endpoint)
        if component.body["VariantName"] == variant and component is not but
        for group in component.body.get("Held", [])
    ]


def _managed_range(state: Document) -> tuple[int, int] | None:
    scaling = state.get("ManagedInstanceScaling")
    if not scaling or scaling.get("Status") == "DISABLED":
        return None
    initial = state.get("InitialInstanceCount", 1)
    return scaling.get("MinInstanceCount", initial), scaling.get("MaxInstanceCount", initial)


def _fleet_for(service: Service, endpoint: Record, state: Document, groups: list[Document]) -> Counter[str]:
    """The variant's instances, with those that it must add for these groups. Raises Failure if it cannot."""
    fleet, managed = instances.instances_of(state), _managed_range(state)
    while left_over := _pack(fleet, groups).left_over:
        types = variant_types(state)
        large_enough = [each for each in types if _room(left_over[0], each, Hardware.of_type(each))]
        if not large_enough:
            offers = "; ".join(f"{each} has {Hardware.of_type(each)}" for each in types)
            raise Failure(f"{_NO_ROOM} Note: a copy asks for more than one instance offers ({offers}).")
        if not managed or fleet.total() >= min(managed[1], _MOST_INSTANCES):
            raise Failure(
                f"{_NO_ROOM} Note: the variant may have no more instances than {fleet.total()}, and an "
                "update needs room for new copies beside the old. Raise MaxInstanceCount in its "
                "ManagedInstanceScaling."
            )
        more = fleet.total() + 1 - state["CurrentInstanceCount"]
        fleet[instances.type_with_capacity(service, endpoint, state, large_enough, more)] += 1
    return Counter({each: fleet[each] for each in variant_types(state)})


async def hold(service: Service, endpoint: Record, base: Record, groups: list[Document]) -> None:
    """Makes these groups what the base has reserved. Raises if they do not fit, even on more instances."""
    while endpoint.status != "InService":
        await asyncio.sleep(0.02)
    name = base.body["VariantName"]
    state = instances.variant_states(endpoint)[name]
    fleet = _fleet_for(service, endpoint, state, [*_groups_on(service, endpoint, name, base), *groups])
    if added := fleet - instances.instances_of(state):
        instances.check_instance_quota(service, endpoint, added)
        instances.set_instances(state, fleet)
        instances.show_rescaling(service, endpoint)
    service.records.save(base, Held=groups)


def copies_by_type(service: Service, endpoint: Record, base: Record) -> Counter[str]:
    """The instance types that the base's newest group is on."""
    name = base.body["VariantName"]
    groups = [*_groups_on(service, endpoint, name, base), *base.body.get("Held", [])]
    packing = _pack(instances.instances_of(instances.variant_states(endpoint)[name]), groups)
    return packing.types[-1] if base.body.get("Held") else Counter()


def release_idle(service: Service, endpoint: Record) -> None:
    """Gives up the instances that hold no copy, once nothing on the endpoint has changed for a while."""
    changed = max(each.body["LastModifiedTime"] for each in (endpoint, *components_on(service, endpoint)))
    if clock.now() < changed + service.settings.idle_seconds:
        return
    for name, state in instances.variant_states(endpoint).items():
        if not (managed := _managed_range(state)):
            continue
        fleet = instances.instances_of(state)
        kept, used = fleet.copy(), _pack(fleet, _groups_on(service, endpoint, name)).used
        for each in reversed(fleet):
            kept[each] -= max(0, min(fleet[each] - used[each], kept.total() - managed[0]))
        if kept.total() < fleet.total():
            instances.set_instances(state, kept)
            instances.show_rescaling(service, endpoint)


def refuse_stranding(service: Service, endpoint: Record, deployment: Document) -> None:
    """Refuses an update of the endpoint that would leave a component without its variant."""
    names = {state["VariantName"] for state in deployment["variants"] if holds_components(deployment)}
    for component in components_on(service, endpoint):
        if component.body["VariantName"] not in names:
            raise invalid(
                f'Cannot update endpoint "{endpoint.arn}": the inference component {component.name} needs '
                f"the variant {component.body['VariantName']}, without a model. Delete the component first."
            )


def carry_over(service: Service, endpoint: Record, deployment: Document) -> None:
    """Makes room for the endpoint's copies in its new fleet. Raises Failure if they cannot run there."""
    states = {state["VariantName"]: state for state in deployment["variants"]}
    for name, state in states.items():
        if groups := _groups_on(service, endpoint, name):
            instances.set_instances(state, _fleet_for(service, endpoint, state, groups))
    for component in components_on(service, endpoint):
        if copy_counts(component.body)[0]:  # Its processes go on here. On AWS they would start anew.
            state = states[component.body["VariantName"]]
            instance_type = instances.leading_type(state)
            specification = specification_on(component.body["Deployment"], instance_type)
            gpus.require_driver(state, instance_type, specification["model"])
