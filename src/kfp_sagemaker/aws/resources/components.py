"""Inference components: reading them, listing an endpoint's, and removing them in the order that AWS needs.

A base runs copies of a model on an endpoint's instances. An adapter is loaded by every copy of its base.
"""

import logging
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from kfp_sagemaker.aws.client.session import Aws, AwsError, unless_missing
from kfp_sagemaker.aws.resources.autoscaling import upkeep_calls
from kfp_sagemaker.aws.resources.copy_scaling import CopyScaler
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, INFERENCE_COMPONENT
from kfp_sagemaker.aws.resources.names import OUR_TAGS
from kfp_sagemaker.aws.resources.resource import Description, Resource, find
from kfp_sagemaker.core.errors import ServiceError

log = logging.getLogger(__name__)

NAME, STATUS = INFERENCE_COMPONENT.name_field, INFERENCE_COMPONENT.status_field
# When a step last updated it. Scaling moves LastModifiedTime too.
UPDATED_TAG = f"{OUR_TAGS}updated"
DELETE = "DeleteInferenceComponent"
# A start may take an hour to download and an hour to become healthy, after the search for an instance.
LONGEST_START_SECONDS = 3 * 3600
_IS_BUSY = re.compile("_IN_PROGRESS|in-progress")

REMOVAL_UPKEEP = (
    *upkeep_calls("an inference component has autoscaling", "DeleteAlarms", "DeregisterScalableTarget"),
    *upkeep_calls("there are adapters or other inference components to remove first", DELETE),
)


def hosts_components(config: Description) -> bool:
    """Whether an endpoint config is one for inference components: it has a role, and names no model."""
    variants = config.get("ProductionVariants") or []
    return bool(config.get("ExecutionRoleArn")) and not any("ModelName" in each for each in variants)


def specifications(component: Description) -> list[Description]:
    """Its one specification, or that for each instance type."""
    return list(component.get("Specifications") or [component.get("Specification", {})])


def base_of(component: Description) -> str:
    """The name of an adapter's base, or "" for a base."""
    return str(specifications(component)[0].get("BaseInferenceComponentName", ""))


def copy_counts(component: Description) -> tuple[int, int]:
    """The copies that run, and those that should."""
    counts = component.get("RuntimeConfig", {})
    return counts.get("CurrentCopyCount", 0), counts.get("DesiredCopyCount", 0)


def log_group(name: str) -> str:
    """Where a base logs, for its adapters too."""
    return f"{INFERENCE_COMPONENT.log_group}/{name}"


def components_of(aws: Aws, endpoint_name: str) -> list[Description]:
    """Describes an endpoint's bases and adapters, the newest first. They may outlive the endpoint."""
    kind = INFERENCE_COMPONENT
    with unless_missing():
        listed = aws.pages(
            kind.service, kind.list, kind.list_key, EndpointNameEquals=endpoint_name, MaxResults=100
        )
        return list(filter(None, (find(aws, kind, each[NAME]) for each in listed)))
    return []


def adapters_of(aws: Aws, base: Description) -> list[Description]:
    """Describes a base's adapters. AWS has no filter for them."""
    neighbours = components_of(aws, base[ENDPOINT.name_field])
    return [each for each in neighbours if base_of(each).lower() == base[NAME].lower()]


class Component(Resource):
    """The inference component of a name, whether or not there is one."""

    def __init__(self, aws: Aws, name: str) -> None:
        super().__init__(aws, INFERENCE_COMPONENT, {NAME: name})

    def patience_with(self, refusal: AwsError, request: dict[str, Any]) -> float:
        """AWS refuses a change while the component, its base or its endpoint is busy, which passes."""
        if refusal.code != "ValidationException":
            return 0
        is_busy = _IS_BUSY.search(refusal.detail) or self._has_busy_host(self.find() or request)
        return LONGEST_START_SECONDS if is_busy else 0

    def _has_busy_host(self, component: Description) -> bool:
        hosts = ((ENDPOINT, component.get(ENDPOINT.name_field)), (INFERENCE_COMPONENT, base_of(component)))
        return any(
            (find(self.aws, kind, name) or {}).get(kind.status_field) in kind.busy
            for kind, name in hosts
            if name
        )

    def at_rest(
        self, since: Description | None = None, meanwhile: Callable[[Description], None] = lambda _: None
    ) -> Description | None:
        """As `watch`, but a component that is stuck fails the step."""
        deadline = self.aws.clock.now() + LONGEST_START_SECONDS

        def check_time(found: Description) -> None:
            meanwhile(found)
            # A rolling update takes as long as its copies make it, and has a time limit of its own.
            if found[STATUS] != "Updating" and self.aws.clock.now() > deadline:
                raise ServiceError(
                    f"The {self} is still {found[STATUS]} after {LONGEST_START_SECONDS // 3600} hours, and "
                    "AWS lets nobody change or delete it meanwhile. Its instances are billed. Run the step "
                    "again, and ask AWS Support if that does not help."
                )

        return self.watch(since, meanwhile=check_time)

    def delete(self, seen: Description) -> bool:
        """Deletes the component alone, and waits. Returns False if something else changed it first."""
        with unless_missing():
            if not self.change(seen, DELETE, {NAME: self.name}):
                return bool((self.at_rest() or {}).get("CreationTime") != seen["CreationTime"])
        survivor = self.at_rest(since=seen)
        if survivor and survivor["CreationTime"] == seen["CreationTime"]:
            reason = survivor.get("FailureReason", "SageMaker gives no reason.")
            raise ServiceError(f"The {self} could not be deleted: {reason}")
        return True


def remove_component(aws: Aws, name: str) -> Description | None:
    """Removes a component with its autoscaling and alarms, and a base's adapters before it.

    The autoscaling goes first, or it could keep the component busy. Returns what it was, if anything.
    """
    component = Component(aws, name)
    first = component.find()
    base = base_of(first) if first else ""
    scaler = CopyScaler(Component(aws, base or name))
    remove_scaling = partial(scaler.forget, name) if base else scaler.remove
    remove_scaling()
    while seen := component.at_rest():
        if adapters := [] if base_of(seen) else adapters_of(aws, seen):
            for adapter in adapters:
                remove_component(aws, adapter[NAME])
        elif component.delete(seen):
            break
    if scaler.met_outage:  # SageMaker has answered since, so the outage may be over.
        remove_scaling()
    if first:
        log.info("Deleted the %s.", component)
    return first


def remove_components(aws: Aws, endpoint_name: str) -> list[str]:
    """Removes all of an endpoint's components, even if it is gone already. Returns their names."""
    removed: list[str] = []
    while found := components_of(aws, endpoint_name):
        # A base takes its adapters along. One that is starting has to be waited for, so it comes last.
        for each in sorted(found, key=lambda each: (bool(base_of(each)), each[STATUS] != "InService")):
            remove_component(aws, each[NAME])
            removed.append(each[NAME])
    return removed
