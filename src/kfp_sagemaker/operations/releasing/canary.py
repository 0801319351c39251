"""Shifts traffic by SageMaker's deployment guardrails, under an alarm on the new fleet's errors."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources.fleet_sizes import running_counts
from kfp_sagemaker.aws.resources.live_endpoint import LiveEndpoint, Revision
from kfp_sagemaker.aws.resources.resource import Description
from kfp_sagemaker.aws.resources.wanted_deployment import Deployment
from kfp_sagemaker.core.problems import Problems
from kfp_sagemaker.operations.releasing.inputs import ReleaseInputs
from kfp_sagemaker.step.draft import RequestDraft
from kfp_sagemaker.step.plan import Planner

log = logging.getLogger(__name__)

_NAMESPACE, _PERIOD_SECONDS = "AWS/SageMaker", 60
# Users send some bad requests to any model, and one of those must not reject a version.
_TOLERATED_RATE = 0.01
_USUAL_RATE_OVER = timedelta(hours=1)
_LONGEST_QUERY = timedelta(hours=23)  # CloudWatch returns at most 1,440 points.


@dataclass(frozen=True)
class Canary:
    """A planned canary, whose alarm has the trial's name."""

    alarm_name: str
    percent: int
    wait: int
    put_alarm: Call

    def rollout(self, in_steps: bool = True) -> dict[str, Any]:
        """The DeploymentConfig."""
        routing: dict[str, Any] = {"Type": "ALL_AT_ONCE", "WaitIntervalInSeconds": self.wait}
        if in_steps:
            routing |= {"Type": "CANARY", "CanarySize": {"Type": "CAPACITY_PERCENT", "Value": self.percent}}
        return {
            "BlueGreenUpdatePolicy": {"TrafficRoutingConfiguration": routing},
            "AutoRollbackConfiguration": {"Alarms": [{"AlarmName": self.alarm_name}]},
        }


def plan_canary(inputs: ReleaseInputs, name: str, planner: Planner) -> Canary | None:
    if not inputs.canary_percent:
        if inputs.was_given("canary_wait"):
            planner.refuse(
                "there is no canary to watch. Give canary_percent too.", "canary_wait", "canary_percent"
            )
        return None
    overridden = inputs.request_overrides.get("UpdateEndpoint")
    if inputs.was_given("deployment_config") or (
        isinstance(overridden, dict) and "DeploymentConfig" in overridden
    ):
        message = "a DeploymentConfig is given too, and each says how traffic shifts. Give one."
        planner.refuse(message, "canary_percent", "deployment_config", "request_overrides")
    if inputs.was_given("serverless_config"):
        _refuse_serverless(planner)
    alarm = {
        "AlarmName": name,
        "AlarmDescription": f"Undoes a release to the endpoint {inputs.endpoint_name}, which removes it.",
        "Namespace": _NAMESPACE,
        "Statistic": "Average",
        "Period": _PERIOD_SECONDS,
        "EvaluationPeriods": 1,
        "ComparisonOperator": "GreaterThanThreshold",
        "TreatMissingData": "notBreaching",
    }
    put_alarm = Call("PutMetricAlarm", alarm, "cloudwatch").when(
        "a live endpoint is updated",
        MetricName="InvocationModelErrors, or Invocation5XXErrors for an asynchronous endpoint",
        Dimensions="the endpoint, the variant and the new config",
        Threshold="twice the live model's error rate, and at least 1%",
    )
    canary = Canary(name, inputs.canary_percent, inputs.canary_wait, put_alarm)
    draft = RequestDraft(planner, "UpdateEndpoint")
    draft.put("EndpointName", name)
    draft.put("EndpointConfigName", name)
    draft.put("DeploymentConfig", canary.rollout(), "canary_percent")
    draft.checked()
    return canary


def with_canary(deployment: Deployment, canary: Canary) -> Deployment:
    """The deployment as a dry run shows it."""
    update = deployment.with_rollout(canary.rollout()).update
    assert update
    live_fields = {**update.live_fields, "DeploymentConfig": "is ALL_AT_ONCE for a variant of one instance"}
    sources = {**update.sources, ("DeploymentConfig",): ("canary_percent",)}
    return replace(deployment, update=replace(update, live_fields=live_fields, sources=sources))


def require_instances(aws: Aws, variant: Description) -> None:
    problems = Problems(aws.skipped_checks)
    if "ServerlessConfig" in variant:
        _refuse_serverless(problems)
    problems.raise_faults()


def _refuse_serverless(problems: Problems) -> None:
    message = "a canary is a share of the instances, and a serverless endpoint has none. Leave it out."
    problems.refuse(message, "canary_percent", "serverless_config", rule="canary-serverless")


def can_be_split(live: LiveEndpoint, revision: Revision, variant: Description) -> bool:
    """Whether the new fleet has enough instances for a part of it to be the canary."""
    running = running_counts(live.endpoint).get(variant["VariantName"], 0)
    return (running if revision.keeps_counts else variant.get("InitialInstanceCount", 0)) > 1


@dataclass(frozen=True)
class ErrorAlarm:
    """The alarm of one canary, on one variant of an endpoint."""

    aws: Aws
    canary: Canary
    endpoint: Description
    variant: str

    def threshold(self) -> float:
        """An error rate that is clearly worse than the live model's."""
        points = self._points({}, self._now() - _USUAL_RATE_OVER)
        requests = sum(point["SampleCount"] for point in points)
        usual = sum(point["Sum"] for point in points) / requests if requests else 0
        return round(min(max(2 * usual, _TOLERATED_RATE), (1 + usual) / 2), 4)

    def put(self, config_name: str, threshold: float) -> None:
        metric = self._metric({"EndpointConfigName": config_name})
        self.canary.put_alarm.send(self.aws, Threshold=threshold, **metric)
        log.info(
            "The alarm %s undoes the update above %.1f%% errors.", self.canary.alarm_name, 100 * threshold
        )

    def has_fired(self, config_name: str, threshold: float, since: datetime) -> bool:
        """Its state lasts only a minute, so the metric is read too."""
        found = self.aws.call("cloudwatch", "DescribeAlarms", AlarmNames=[self.canary.alarm_name])
        if any(alarm.get("StateValue") == "ALARM" for alarm in found.get("MetricAlarms", [])):
            return True
        points = self._points({"EndpointConfigName": config_name}, since)
        return any(point["Sum"] > threshold * point["SampleCount"] for point in points)

    def _metric(self, more: Mapping[str, str]) -> dict[str, Any]:
        """AWS counts time-outs and crashes only in InvocationModelErrors, which is for real-time calls."""
        is_asynchronous = "AsyncInferenceConfig" in self.endpoint
        dimensions = {"EndpointName": self.endpoint["EndpointName"], "VariantName": self.variant, **more}
        return {
            "MetricName": "Invocation5XXErrors" if is_asynchronous else "InvocationModelErrors",
            "Dimensions": [{"Name": name, "Value": value} for name, value in dimensions.items()],
        }

    def _points(self, more: Mapping[str, str], since: datetime) -> list[Description]:
        minute = timedelta(seconds=_PERIOD_SECONDS)
        reply = self.aws.call(
            "cloudwatch",
            "GetMetricStatistics",
            Namespace=_NAMESPACE,
            StartTime=since - minute,
            EndTime=min(self._now() + minute, since + _LONGEST_QUERY),
            Period=_PERIOD_SECONDS,
            Statistics=["Sum", "SampleCount"],
            **self._metric(more),
        )
        return list(reply.get("Datapoints", []))

    def _now(self) -> datetime:
        return datetime.fromtimestamp(self.aws.clock.now(), UTC)
