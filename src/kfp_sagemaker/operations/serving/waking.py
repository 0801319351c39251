"""Waits for an inference component that has no copy. Each call that fails for want of one asks for it."""

import logging
from contextlib import suppress

from kfp_sagemaker.aws.client.session import Aws, AwsError
from kfp_sagemaker.aws.resources.components import NAME, STATUS, Component, base_of, copy_counts
from kfp_sagemaker.aws.resources.copy_scaling import CopyScaler
from kfp_sagemaker.aws.resources.resource import Description
from kfp_sagemaker.core.errors import ServiceError

log = logging.getLogger(__name__)

_LOOK_EVERY_SECONDS = 15
_REMEDY = (
    "Run deploy_inference_component for it with copies=1 or, so that a call wakes it, with "
    "autoscaling={min: 0, max: 1}."
)


class Waking:
    """One step's wait for a base, or for an adapter's base.

    Attributes:
        state: A sentence on what was last seen of the base, with a leading space, or "".
    """

    def __init__(self, aws: Aws, endpoint_name: str, name: str, seconds: int) -> None:
        self._aws, self._endpoint_name, self._name, self._seconds = aws, endpoint_name, name, seconds
        self._next_look: float | None = None
        self._is_blind = False
        self.state = ""

    def after_refusal(self) -> None:
        """Raises ServiceError if it is certain that no copy will come."""
        is_first, now = self._next_look is None, self._aws.clock.now()
        if self._next_look is not None and (self._is_blind or now < self._next_look):
            return
        self._next_look, base = now + _LOOK_EVERY_SECONDS, self._name
        try:
            base = self._look()
        except AwsError as error:
            self._is_blind = True
            log.warning("Whether anything will wake %s cannot be told. %s", self._name, error)
        if is_first:
            sleeper = self._name if base == self._name else f"{base}, the base of {self._name},"
            log.info(
                "The inference component %s is asleep. Waking it, which takes minutes on AWS, and waiting "
                "for up to %d s.",
                *(sleeper, self._seconds),
            )

    def _look(self) -> str:
        """Returns the name of the base."""
        base = Component(self._aws, self._name).find()
        if base and (name := base_of(base)):
            base = Component(self._aws, name).find()
        if not base:
            return self._name  # The next call will say that it is gone.
        running, wanted = copy_counts(base)
        reason = f" {base['FailureReason']}" if base.get("FailureReason") else ""
        self.state = f" {base[NAME]} is {base[STATUS]}, with {running} of {wanted} copies.{reason}"
        if base[STATUS] in ("Failed", "Deleting"):
            raise ServiceError(f"No copy will answer.{self.state} Deploy it again.")
        if not running and not wanted and base[STATUS] == "InService":
            if base[NAME].lower() != self._name.lower():
                self._call_base(base)
            if obstacle := _WakeRules(Component(self._aws, base[NAME])).obstacle():
                raise ServiceError(
                    f"The inference component {base[NAME]} has no copy, and nothing will wake it: "
                    f"{obstacle}. {_REMEDY}"
                )
        return str(base[NAME])

    def _call_base(self, base: Description) -> None:
        """An alarm that someone else has set may count only the calls that name the base."""
        with suppress(AwsError):
            self._aws.attempt(
                "sagemaker-runtime",
                "InvokeEndpoint",
                EndpointName=self._endpoint_name,
                InferenceComponentName=base[NAME],
                ContentType="application/json",
                Body=b"{}",
            )


class _WakeRules(CopyScaler):
    """Reads what would start a base's first copy."""

    def obstacle(self) -> str:
        """Why its autoscaling will start none, or ""."""
        if not (targets := self._targets()):
            return "it has no autoscaling"
        target = targets[0]
        if target["MinCapacity"] or self._of(target, "ScheduledActions"):
            return ""
        if not target["MaxCapacity"]:
            return "its autoscaling allows no copy"
        if target.get("SuspendedState", {}).get("DynamicScalingOutSuspended"):
            return "its autoscaling is suspended"
        # A policy that tracks the load sees none while no copy runs.
        steps = [each for each in self._of(target, "ScalingPolicies") if each["PolicyType"] == "StepScaling"]
        if all(each.get("Alarms") == [] for each in steps):
            return "its autoscaling has no step policy with an alarm"
        return ""
