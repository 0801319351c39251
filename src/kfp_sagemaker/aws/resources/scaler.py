"""The calls to Application Auto Scaling that variants and inference components share."""

import abc
import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from kfp_sagemaker.aws.client.api_models import input_shape
from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.polling import ticks
from kfp_sagemaker.aws.client.session import OUTAGE_SECONDS, Aws, AwsError
from kfp_sagemaker.aws.resources import scaling_rules as rules
from kfp_sagemaker.aws.resources.resource import VISIBLE_WITHIN_SECONDS, Description, Resource
from kfp_sagemaker.aws.resources.scaling_rules import SERVICE, Scaling
from kfp_sagemaker.core.errors import ServiceError

log = logging.getLogger(__name__)

# A cluster that has never needed this service may have no route to it.
_FIRST_LOOK_SECONDS = 20
_IDENTITY = ("ServiceNamespace", "ResourceId", "ScalableDimension")
# The service is eventually consistent. It gives these for a while after a change, and then takes the call.
_SETTLING = ("ConcurrentUpdateException", "FailedResourceAccessException")
_TARGET_NOT_VISIBLE = "ObjectNotFoundException"


class Scaler(abc.ABC):
    """Reads, sets and removes the scalable targets of one resource.

    Attributes:
        met_outage: The last block under `_unless_denied` went on without an answer, which may yet come.
    """

    def __init__(self, resource: Resource, wanted: Scaling | None = None) -> None:
        self._aws: Aws = resource.aws
        self._resource, self._wanted = resource, wanted
        self._is_in_use = False
        self.met_outage = False

    def require_access(self) -> None:
        """Fails a step that wants autoscaling and cannot reach the service, before it creates anything."""
        try:
            if self._wanted:
                self._targets()
        except AwsError as error:
            raise ServiceError(
                f"autoscaling: {error} `kfp-sagemaker policy` prints what the step needs."
            ) from None

    @abc.abstractmethod
    def _owns(self, resource_id: str) -> bool:
        """Whether the target of this id scales the resource, or a part of it."""

    def _set(self, register: Call, track: Call, *wake: Call) -> None:
        """Sends the calls of `scaling_calls`, and removes our policies that those replace."""
        target, metric = register.request, rules.metric_of(track.request)
        self._register(target)
        policies = self._of(target, "ScalingPolicies")
        same = (each["PolicyName"] for each in policies if rules.metric_of(each) == metric)
        name = next(same, track.request["PolicyName"])
        self._put(track.operation, track.filled(PolicyName=name))
        if wake:
            policy, alarm = wake
            alarm.send(self._aws, AlarmActions=[self._put(policy.operation, policy.request)["PolicyARN"]])
        kept = (name, rules.WAKE_POLICY if wake else "")
        stale = [
            each
            for each in policies
            if each["PolicyName"].startswith(rules.OUR_POLICIES) and each["PolicyName"] not in kept
        ]
        self._delete_wake_alarm(target, stale)
        for each in stale:
            with unless_gone():
                self._call("DeleteScalingPolicy", each)

    def _remove_targets(self) -> None:
        for target in self._targets():
            self._delete_wake_alarm(target, self._of(target, "ScalingPolicies"))
            self._deregister(target)
            log.info("Removed the autoscaling of %s.", rules.variant_of(target))

    def _targets(self) -> list[Description]:
        patience = OUTAGE_SECONDS if self._wanted else _FIRST_LOOK_SECONDS
        listed = self._aws.pages(
            SERVICE,
            "DescribeScalableTargets",
            "ScalableTargets",
            ServiceNamespace="sagemaker",
            patience=patience,
        )
        targets = [each for each in listed if self._owns(each["ResourceId"])]
        self._is_in_use |= bool(targets)
        return targets

    def _of(self, target: Description, what: str) -> list[Description]:
        return list(
            self._aws.pages(SERVICE, f"Describe{what}", what, **{key: target[key] for key in _IDENTITY})
        )

    def _register(self, target: Description) -> Description:
        """Registers a target once its resource is at rest. Registering another variant may rescale it."""
        while True:
            seen = self._resource.watch()
            try:
                return self._call("RegisterScalableTarget", target)
            except AwsError as error:
                if error.code != "ValidationException" or not self._resource.differs(
                    self._resource.find(), seen
                ):
                    raise

    def _deregister(self, target: Description) -> None:
        with unless_gone():
            self._call("DeregisterScalableTarget", target)

    def _delete_wake_alarm(self, target: Description, policies: list[Description]) -> None:
        if any(each["PolicyName"] == rules.WAKE_POLICY for each in policies):
            with unless_gone():
                self._aws.call("cloudwatch", "DeleteAlarms", AlarmNames=[rules.wake_alarm_name(target)])

    def _put(self, operation: str, described: Description) -> Description:
        """Adds a policy or a schedule to a target that has just been registered, and may not be visible."""
        return self._call(operation, described, (*_SETTLING, _TARGET_NOT_VISIBLE))

    def _call(
        self, operation: str, described: Description, passing: Collection[str] = _SETTLING
    ) -> Description:
        """Sends the fields of a description that the call takes, and outlasts these error codes."""
        for elapsed in ticks(self._aws.clock):
            try:
                reply = self._aws.call(SERVICE, operation, **as_request(operation, described))
                break
            except AwsError as error:
                if error.code not in passing or elapsed > VISIBLE_WITHIN_SECONDS:
                    raise
        return reply

    @contextmanager
    def _unless_denied(self, consequence: str) -> Iterator[None]:
        """Goes on without autoscaling, for which a pipeline that sets none up may have no right or route."""
        try:
            yield
        except AwsError as error:
            if self._wanted or (self._is_in_use and not error.denied):
                raise
            self.met_outage = error.passing
            log.warning("%s %s", consequence, error)


def as_request(operation: str, described: Description, service: str = SERVICE) -> dict[str, Any]:
    """The described fields that a call takes, less the role, which the service supplies itself."""
    fields = input_shape(operation, service).members.keys() - {"RoleARN"}
    return {key: value for key, value in described.items() if key in fields}


@contextmanager
def unless_gone() -> Iterator[None]:
    try:
        yield
    except AwsError as error:
        if error.code not in ("ObjectNotFoundException", "ResourceNotFound"):
            raise
