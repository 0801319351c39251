"""Tells a lack of capacity from other failures, and decides which instance type a job tries next.

AWS takes no list of types for a spot job or a transform job. There the step starts one attempt after another.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from kfp_sagemaker.aws.instance_choices import chosen_type, in_words, job_resources, job_types
from kfp_sagemaker.aws.resources.resource import Description, Resource

log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 15, 600
_BEFORE_INSTANCES = ("Pending", "Starting", "LaunchingMLInstances")
_ENDINGS = ("Stopping", "Stopped", "MaxWaitTimeExceeded")


@dataclass(frozen=True)
class Fallback:
    """The types that the step itself tries in turn. It has none if there is one type, or AWS has the list.

    Attributes:
        field_name: The part of the request that holds the instances.
        volume_keys: Each type, in order, with the key of its volume. One with local disks may have none.
        wait_seconds: How long a spot job may wait for one type while there is another to try.
    """

    field_name: str = ""
    volume_keys: Mapping[str, str | None] = field(default_factory=dict)
    wait_seconds: float = 0

    @property
    def types(self) -> list[str]:
        return list(self.volume_keys)

    def on_type(self, instance_type: str, request: dict[str, Any]) -> dict[str, Any]:
        """The request of an attempt on this type. For a type that is not in the list, it is unchanged."""
        if instance_type not in self.volume_keys:
            return request
        own = {"InstanceType": instance_type, "VolumeKmsKeyId": self.volume_keys[instance_type]}
        resources = {
            key: value for key, value in (request[self.field_name] | own).items() if value is not None
        }
        return request | {self.field_name: resources}

    def only(self, instance_type: str) -> Self:
        """With one type left, there is no other to go on to."""
        kept = {each: key for each, key in self.volume_keys.items() if each == instance_type}
        return replace(self, volume_keys=kept, wait_seconds=0)


class CapacityTurns:
    """The attempts of one job to get instances: each type in turn, and then `retries` more rounds."""

    def __init__(self, fallback: Fallback, retries: int) -> None:
        self._fallback, self._types, self._retries = fallback, fallback.types or [""], retries
        self._place = self._rounds = 0
        self._given_up = self._announced = ""  # The names of attempts.

    def request(self, request: dict[str, Any]) -> dict[str, Any]:
        """The request on the type whose turn it is."""
        return self._fallback.on_type(self._types[self._place], request)

    def observe(self, job: Resource, description: Description) -> None:
        """Goes by the type that an attempt really has, and logs the choice once it has instances."""
        chosen = chosen_type(description)
        if chosen in self._types:
            self._place = self._types.index(chosen)
        types = self._fallback.types or job_types(description)
        if len(types) > 1 and has_instances(description) and chosen and self._announced != job.name:
            self._announced = job.name
            log.info("The %s got %s, out of %s.", job, chosen, ", ".join(types))

    def gives_up_on(self, job: Resource, description: Description) -> bool:
        """Whether a spot job has waited long enough for its type. If so, the caller has to stop it."""
        patience = self._fallback.wait_seconds
        if not patience or self._is_last_turn:
            return False
        if description.get("TrainingJobStatus") != "InProgress" or not only_waited(description):
            return False
        if job.aws.clock.now() - description["CreationTime"].timestamp() < patience:
            return False
        if self._given_up != job.name:
            self._given_up = job.name
            log.info("The %s has waited %.0f s for %s. Stopping it.", job, patience, chosen_type(description))
        return True

    def lacked_capacity(self, ended: Description) -> bool:
        """Whether an attempt ended for want of instances. One that somebody stopped early did not."""
        if ended.get("FailureReason", "").startswith("CapacityError"):
            return True
        if ended.get("TrainingJobStatus") != "Stopped":
            return False
        if ended["TrainingJobName"] == self._given_up:
            return True
        if not only_waited(ended):
            return False
        limits = (
            self._fallback.wait_seconds,
            ended.get("StoppingCondition", {}).get("MaxPendingTimeInSeconds"),
        )
        end = ended.get("TrainingEndTime") or ended.get("LastModifiedTime") or ended["CreationTime"]
        waited = (end - ended["CreationTime"]).total_seconds()
        is_overdue = any(limit and waited >= limit for limit in limits)
        return is_overdue or ended.get("SecondaryStatus") == "MaxWaitTimeExceeded"

    def pass_over(self, ended: Description) -> None:
        """Takes in an attempt of an earlier try of the step. Only a lack of capacity moves the list on."""
        if self.lacked_capacity(ended) and (chosen := chosen_type(ended)) in self._types:
            self._place = (self._types.index(chosen) + 1) % len(self._types)
        else:
            self._place = 0

    def next_turn(self, job: Resource, ended: Description) -> int | None:
        """Moves on after an attempt without a result. Returns the seconds to pause, or None to give up."""
        if not self.lacked_capacity(ended) or self._is_last_turn:
            return None
        self._place = (self._place + 1) % len(self._types)
        if self._place:
            log.warning("No %s for the %s. Trying %s.", chosen_type(ended), job, self._types[self._place])
            return 0
        pause: int = min(_FIRST_PAUSE_SECONDS * 2**self._rounds, _LONGEST_PAUSE_SECONDS)
        self._rounds += 1
        log.warning("No capacity for the %s. Trying again in %d s.", job, pause)
        return pause

    def shortage(self, ended: Description) -> str:
        """Says which types a failed job did not get, where its own reason does not. Otherwise ""."""
        types = self._fallback.types or job_types(ended)
        if self.lacked_capacity(ended) and (len(types) > 1 or not ended.get("FailureReason")):
            return f"AWS had no capacity for {in_words(types)}. Add types to instance_type, or try later."
        if ended.get("TrainingJobStatus") == "Stopped" and only_waited(ended):
            return f"The job never started: it was still waiting for {in_words(job_types(ended))}."
        return ""

    @property
    def _is_last_turn(self) -> bool:
        return self._place == len(self._types) - 1 and self._rounds == self._retries


def has_instances(job: Description) -> bool:
    """Whether a job has, or has had, its instances."""
    starts = ("TrainingStartTime", "TransformStartTime", "ProcessingStartTime")
    return any(field in job for field in starts) or "SelectedInstanceType" in job_resources(job)


def only_waited(job: Description) -> bool:
    """Whether a training job has done nothing but wait for instances."""
    steps = [each for each in job.get("SecondaryStatusTransitions", []) if each["Status"] not in _ENDINGS]
    if (
        "TrainingStartTime" in job
        or not steps
        or any(each["Status"] not in _BEFORE_INSTANCES for each in steps)
    ):
        return False
    # The status is Starting both while it waits and while the instances that it has got are set up.
    return not steps[-1].get("StatusMessage", "").startswith("Preparing")
