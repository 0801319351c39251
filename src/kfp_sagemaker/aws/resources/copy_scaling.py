"""The autoscaling of an inference component's copies, and the alarms that wake it from zero."""

import logging
from collections.abc import Iterable

from kfp_sagemaker.aws.resources import scaling_rules as rules
from kfp_sagemaker.aws.resources.resource import Description
from kfp_sagemaker.aws.resources.scaler import Scaler, unless_gone

log = logging.getLogger(__name__)


class CopyScaler(Scaler):
    """One step's dealings with the autoscaling of a base component.

    AWS does not say under whose name it counts a call to an adapter that finds no copy. So each adapter
    gets an alarm of its own, which acts on its base's policy.
    """

    def limits(self) -> tuple[int, int] | None:
        """The least and the most copies that its autoscaling allows now, or None if it has none."""
        return next(((each["MinCapacity"], each["MaxCapacity"]) for each in self._targets()), None)

    def apply(self, adapters: Iterable[str]) -> None:
        """Sets the wanted range and policies, and lets calls to these adapters wake it too."""
        assert self._wanted
        if self._wanted.least and self._wake_policy():
            self._delete_alarms(adapters)
        self._set(*rules.copy_scaling_calls(self._resource.name, self._wanted))
        if not self._wanted.least:
            self.wake_for(adapters)
        log.info(
            "%s scales from %d to %d copies.", self._resource.name, self._wanted.least, self._wanted.most
        )

    def wake_for(self, adapters: Iterable[str]) -> None:
        """Gives these adapters their alarms, if we have set the base up to wake from zero."""
        if policy := self._wake_policy():
            for name in adapters:
                rules.copy_wake_alarm(name).send(self._aws, AlarmActions=[policy["PolicyARN"]])

    def forget(self, adapter: str) -> None:
        """Removes an adapter's alarm."""
        with self._unless_denied(f"If the adapter {adapter} has an alarm, that is left behind."):
            if self._wake_policy():
                self._delete_alarms([adapter])

    def remove(self) -> None:
        """Removes the target, its policies and our alarms, even if the component is gone already."""
        with self._unless_denied(f"If the {self._resource} has autoscaling, that is left behind."):
            alarms = [each["AlarmName"] for each in self._wake_policy().get("Alarms", [])]
            ours = rules.wake_alarm_name({"ResourceId": rules.component_id("")})
            self._delete_alarms(name.removeprefix(ours) for name in alarms if name.startswith(ours))
            self._remove_targets()

    def _owns(self, resource_id: str) -> bool:
        return resource_id.lower() == rules.component_id(self._resource.name).lower()

    def _wake_policy(self) -> Description:
        policies = (each for target in self._targets() for each in self._of(target, "ScalingPolicies"))
        return next((each for each in policies if each["PolicyName"] == rules.WAKE_POLICY), {})

    def _delete_alarms(self, components: Iterable[str]) -> None:
        # One at a time, because CloudWatch may delete none of a list in which one is missing.
        for name in components:
            alarm = rules.copy_wake_alarm(name).request["AlarmName"]
            with unless_gone():
                self._aws.call("cloudwatch", "DeleteAlarms", AlarmNames=[alarm])
