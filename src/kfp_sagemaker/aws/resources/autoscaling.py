"""Sets an endpoint's autoscaling up, carries it across an update, and removes it."""

import json
import logging
from collections.abc import Iterator
from contextlib import suppress

from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.session import AwsError
from kfp_sagemaker.aws.resources import scaling_rules as rules
from kfp_sagemaker.aws.resources.resource import Description, Resource
from kfp_sagemaker.aws.resources.saved_scaling import SAVED_TAGS, SavedScaling, SavedTargets
from kfp_sagemaker.aws.resources.scaler import Scaler, as_request
from kfp_sagemaker.aws.resources.scaling_rules import Scaling
from kfp_sagemaker.core.errors import InputError, ServiceError

log = logging.getLogger(__name__)


def upkeep_calls(only_if: str, *operations: str) -> tuple[Call, ...]:
    """Calls for a dry run to list by name only, since what they send is read from the account."""
    return tuple(Call(operation, {}, listed_under="upkeep_calls").when(only_if) for operation in operations)


UPDATE_UPKEEP = upkeep_calls(
    "a variant that has autoscaling changes its instance type, or is removed",
    *("AddTags", "DeregisterScalableTarget", "RegisterScalableTarget", "PutScalingPolicy"),
    *("PutScheduledAction", "PutMetricAlarm", "DeleteTags"),
)


class Autoscaler(Scaler):
    """One step's dealings with an endpoint's autoscaling. Unless some is `wanted`, it needs no permission."""

    def __init__(self, endpoint: Resource, wanted: Scaling | None = None) -> None:
        super().__init__(endpoint, wanted)
        self._endpoint = endpoint
        self._saved: SavedTargets = {}

    def minimums(self) -> dict[str, int] | None:
        """The least number of instances of each variant that scales, or None if the step cannot find out.

        It includes the variants whose autoscaling a step has taken down, and not yet put back.
        """
        try:
            targets = self._targets()
            if seen := self._endpoint.find():
                saved = SavedScaling(self._aws, seen["EndpointArn"]).read()
                targets = [*(each["target"] for each in saved.values()), *targets]
        except AwsError as error:
            if self._wanted or (self._is_in_use and not error.denied):
                raise
            log.info(
                "Its autoscaling cannot be read, so the fleet's size stands in for the minimum. %s", error
            )
            return None
        for_instances = (each for each in targets if each["ScalableDimension"] == rules.INSTANCES)
        return {rules.variant_of(each): each.get("MinCapacity", 0) for each in for_instances}

    def take_down(self, seen: Description, live: Description, new: Description) -> None:
        """Deregisters the variants that an update from `live` to `new` changes, once they are saved."""
        self.met_outage = False
        if not (changed := rules.changed_variants(live, new)):
            return
        with self._unless_denied("If the endpoint has autoscaling, AWS will refuse this update."):
            targets = [each for each in self._targets() if rules.variant_of(each) in changed]
            for name in map(rules.variant_of, targets):
                if new_type := rules.burstable_type(rules.instance_types(new).get(name, "")):
                    raise InputError(
                        f"{name} has autoscaling, which the burstable {new_type} cannot. Choose another type."
                    )
            if not targets:
                return
            tags = SavedScaling(self._aws, seen["EndpointArn"])
            saved = {
                f"{each['ResourceId']} {each['ScalableDimension']}": self._whole(each) for each in targets
            }
            for target in targets:  # Changes nothing, and proves that the step may register it again.
                self._call("RegisterScalableTarget", target)
            # What an earlier attempt saved is whole, and what it had put back may not be.
            tags.write(saved := saved | self._saved | tags.read())
            self._saved = saved
            for target in targets:
                log.info("Taking the autoscaling of %s down for the update.", rules.variant_of(target))
                self._deregister(target)

    def put_back(self) -> None:
        """Restores what this step or an earlier one took down, whether or not the update succeeded."""
        if not (seen := self._endpoint.find()) or seen["EndpointStatus"] in ("Failed", "Deleting"):
            return
        tags = SavedScaling(self._aws, seen["EndpointArn"])
        try:
            saved = tags.read() | self._saved
        except AwsError as error:
            if not error.denied or self._saved:
                raise
            return  # Then no such step can have saved any.
        if not saved or not (seen := self._endpoint.watch()):
            return
        self._is_in_use = True
        variants = {each["VariantName"] for each in seen.get("ProductionVariants", [])}
        unrestored: SavedTargets = {}
        refusals: list[str] = []
        try:
            for key, each in saved.items():
                if (name := rules.variant_of(each["target"])) not in variants:
                    log.info("The variant %s is removed, and its autoscaling with it.", name)
                    self._delete_wake_alarm(each["target"], each["policies"])
                elif refused := list(self._restore(each)):
                    unrestored[key] = each
                    refusals += refused
                else:
                    log.info("Put the autoscaling of %s back.", name)
        except AwsError as error:
            if error.passing:
                raise
            raise ServiceError(
                f"The autoscaling of the {self._endpoint} is down. {error} "
                "It stays saved in the endpoint's tags, and the next deploy or rollback puts it back."
            ) from None
        self._saved = {}
        if not unrestored:
            tags.clear()
            return
        tags.write(unrestored)
        remedy = (
            "It stays saved, and every deploy tries again. If that cannot help, set it up by hand, and "
            f"remove the endpoint's tags {SAVED_TAGS}*."
        )
        raise ServiceError(
            "\n".join(["AWS refused to restore a part of the autoscaling:", *refusals, remedy])
        )

    def apply(self, config: Description, is_first_config: bool) -> None:
        """Gives every variant the wanted range and policy. Others' policies for other metrics stay.

        Args:
            config: The config that is live, which decides the metric.
            is_first_config: It has replaced no other, so the team's default may apply.
        """
        if not self._wanted or (self._wanted.is_default and not is_first_config):
            return
        left_alone = set(map(rules.variant_of, self._targets())) if self._wanted.is_default else set()
        for variant in (self._endpoint.watch() or {}).get("ProductionVariants", []):
            register, track, *wake = rules.scaling_calls(
                self._endpoint.name, variant["VariantName"], self._wanted, "AsyncInferenceConfig" in config
            )
            if variant["VariantName"] in left_alone and self._of(register.request, "ScalingPolicies"):
                continue
            self._set(register, track, *wake)
            log.info(
                "%s scales from %d to %d instances.",
                variant["VariantName"],
                self._wanted.least,
                self._wanted.most,
            )

    def remove(self) -> None:
        """Removes the targets, their policies and our alarm, even if the endpoint is gone already."""
        with self._unless_denied("If the endpoint has autoscaling, that is left behind."):
            self._remove_targets()
            if seen := self._endpoint.find():
                with suppress(ServiceError):  # An update that was cut short may have left an alarm.
                    for each in SavedScaling(self._aws, seen["EndpointArn"]).read().values():
                        self._delete_wake_alarm(each["target"], each["policies"])

    def _owns(self, resource_id: str) -> bool:
        return resource_id.lower().startswith(rules.resource_id(self._endpoint.name).lower())

    def _whole(self, target: Description) -> Description:
        """A target with its policies and schedules, in the form in which they are saved."""
        policies = self._of(target, "ScalingPolicies")
        for policy in policies:
            policy.pop("CreationTime", None)
            if policy["PolicyType"] != "StepScaling":  # The service makes any other's alarms itself.
                del policy["PolicyARN"]
                policy.pop("Alarms", None)
        actions = [as_request("PutScheduledAction", each) for each in self._of(target, "ScheduledActions")]
        return {
            "target": as_request("RegisterScalableTarget", target),
            "policies": policies,
            "actions": actions,
        }

    def _restore(self, saved: Description) -> Iterator[str]:
        """Puts a saved target back. Yields what AWS refuses, so that one part does not cost the others."""
        parts = [("RegisterScalableTarget", saved["target"])]
        parts += [("PutScalingPolicy", each) for each in saved["policies"]]
        parts += [("PutScheduledAction", each) for each in saved["actions"]]
        for operation, part in parts:
            try:
                reply = self._register(part) if part is saved["target"] else self._put(operation, part)
                if part.get("Alarms"):
                    self._point_alarms_at(reply["PolicyARN"], part)
            except AwsError as error:
                if error.code != "ValidationException":
                    raise
                yield f"{error} The request was {json.dumps(as_request(operation, part), default=str)}"

    def _point_alarms_at(self, arn: str, policy: Description) -> None:
        """Points a step policy's alarms at its new ARN, which shares only its end with the old one."""
        names, end = (
            [each["AlarmName"] for each in policy["Alarms"]],
            policy["PolicyARN"].partition(":resource/")[2],
        )
        for alarm in self._aws.pages("cloudwatch", "DescribeAlarms", "MetricAlarms", AlarmNames=names):
            request = as_request("PutMetricAlarm", alarm, "cloudwatch")
            for field in request.keys() & {"AlarmActions", "OKActions", "InsufficientDataActions"}:
                request[field] = [
                    arn if each.endswith(f":resource/{end}") else each for each in request[field]
                ]
            self._aws.call(
                "cloudwatch",
                "PutMetricAlarm",
                **{key: value for key, value in request.items() if value != []},
            )
