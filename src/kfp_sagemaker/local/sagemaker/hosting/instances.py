"""A variant's instances: which types it gets, and whether the account may have them.

A variant's state is its part of the config, together with its part of the endpoint's description.
"""

import asyncio
from collections import Counter

from kfp_sagemaker.aws.instance_choices import variant_types
from kfp_sagemaker.aws.resources.kinds import ENDPOINT
from kfp_sagemaker.local.errors import Failure
from kfp_sagemaker.local.sagemaker.hosting import reservations
from kfp_sagemaker.local.sagemaker.life_cycle import check_quota
from kfp_sagemaker.local.service import Service
from kfp_sagemaker.local.storage.records import Document, Record

_RESCALING_SECONDS = 0.5
_NO_CAPACITY = (
    "Unable to provision requested ML compute capacity due to InsufficientInstanceCapacity error. "
    "Please retry using a different ML instance type or after some time."
)


def instances_of(state: Document) -> Counter[str]:
    """A variant's instances by type, the preferred type first."""
    counts = Counter(dict.fromkeys(variant_types(state), 0))
    for pool in state.get("InstancePools") or [state]:
        if "InstanceType" in pool:
            counts[pool["InstanceType"]] += pool.get("CurrentInstanceCount", 0)
    return +counts


def set_instances(state: Document, instances: Counter[str]) -> None:
    state["CurrentInstanceCount"] = state["DesiredInstanceCount"] = instances.total()
    if "InstancePools" in state:
        state["InstancePools"] = [
            pool | {"CurrentInstanceCount": instances[pool["InstanceType"]]}
            for pool in state["InstancePools"]
        ]


def leading_type(state: Document) -> str:
    """The type that a variant's one process stands for. It is blank for a serverless variant."""
    return next(iter([*instances_of(state), *variant_types(state)]), "")


def type_with_capacity(
    service: Service, endpoint: Record, state: Document, types: list[str], count: int
) -> str:
    """The first of these types of which a variant can have `count` more. Raises Failure if there is none.

    A training plan's instances are there whatever the `capacity` fault says, but only they are.
    """
    if arn := reservations.plan_arn(state):
        if count > (free := reservations.free_instances(service, arn)):
            raise Failure(
                f"{_NO_CAPACITY} Note: {count} more are needed, and the plan {arn} has {free} free."
            )
        return next(iter(types), "")
    found = service.faults.first_with_capacity(endpoint.name, types or [""])
    if found is None:
        raise Failure(_NO_CAPACITY)
    return found


def provision(service: Service, endpoint: Record, deployment: Document) -> None:
    """Gives each variant of a new fleet its instances."""
    for state in deployment["variants"]:
        if "CurrentInstanceCount" in state:
            state["CurrentInstanceCount"] = 0
    for state in deployment["variants"]:
        count = state.get("DesiredInstanceCount", 0)
        if instance_type := type_with_capacity(service, endpoint, state, variant_types(state), count):
            set_instances(state, Counter({instance_type: count}))


def resize(service: Service, endpoint: Record, state: Document, count: int) -> None:
    """Grows a variant from its first pool with capacity, or shrinks it from its last pool on."""
    instances = instances_of(state)
    if (more := count - instances.total()) > 0:
        instances[type_with_capacity(service, endpoint, state, variant_types(state), more)] += more
    for instance_type in reversed(variant_types(state)):
        instances[instance_type] -= min(instances[instance_type], instances.total() - count)
    set_instances(state, instances)


def variant_states(endpoint: Record) -> dict[str, Document]:
    """The states of the fleet that serves, by name. The endpoint's description shows a change to one."""
    states = endpoint.body["ProductionVariants"] = endpoint.body["Deployment"]["variants"]
    return {state["VariantName"]: state for state in states}


def show_rescaling(service: Service, endpoint: Record) -> None:
    """Saves the endpoint as Updating for a moment, as AWS shows a change of weights or counts."""

    async def finish() -> None:
        await asyncio.sleep(_RESCALING_SECONDS)
        service.records.save(endpoint, "InService")

    service.records.save(endpoint, "Updating")
    service.spawn(finish())


def check_fleet_quota(service: Service, endpoint: Record, deployment: Document) -> None:
    """Any of a variant's pools may have to hold all its instances, so each needs the quota for that."""
    wanted = Counter[str]()
    for state in deployment["variants"]:
        for instance_type in variant_types(state):
            wanted[instance_type] += state["DesiredInstanceCount"]
    check_instance_quota(service, endpoint, wanted)


def check_instance_quota(service: Service, endpoint: Record, wanted: Counter[str]) -> None:
    """New instances need room beside every fleet that runs, the one that they replace included."""
    in_use = sum(map(instances_of, running_variants(service)), Counter[str]())
    for instance_type, count in wanted.items():
        usage = f"{instance_type} for endpoint usage"
        check_quota(service, endpoint.name, usage, in_use[instance_type], count)


def running_variants(service: Service) -> list[Document]:
    return [
        state
        for endpoint in service.records.select(ENDPOINT.api, "status != 'Failed'")
        for deployment in (endpoint.body["Deployment"], endpoint.body.get("IncomingDeployment"))
        if deployment
        for state in deployment["variants"]
    ]
