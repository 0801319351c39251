"""What autoscaling asks of an endpoint, here and on the local service, and the calls that set it up."""

import re
from dataclasses import dataclass
from typing import Any

from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.instance_choices import read_types, variant_types
from kfp_sagemaker.aws.resources.resource import Description

SERVICE = "application-autoscaling"
INSTANCES = "sagemaker:variant:DesiredInstanceCount"
COPIES = "sagemaker:inference-component:DesiredCopyCount"
OUR_POLICIES = "kfp-sagemaker-"
WAKE_POLICY = f"{OUR_POLICIES}wake"
TRACKING = "TargetTrackingScalingPolicyConfiguration"
# The requests that wait for, or are served by, each instance or copy, where no target is given.
_USUAL_LOAD = 5.0
_PER_COPY = {
    "invocations": "SageMakerInferenceComponentInvocationsPerCopy",
    "concurrency": "SageMakerInferenceComponentConcurrentRequestsPerCopyHighResolution",
}
_PER_INSTANCE = {
    "invocations": "SageMakerVariantInvocationsPerInstance",
    "concurrency": "SageMakerVariantConcurrentRequestsPerModelHighResolution",
}


@dataclass(frozen=True)
class Scaling:
    """The range of a variant's instances or of a component's copies, and the load on each to aim for.

    Attributes:
        invocations: Calls a minute, or 0.
        concurrency: Calls in flight, or 0. For an asynchronous endpoint, these are the queued requests.
        is_default: It comes from the team's defaults, and so is only for an endpoint's first config.
    """

    least: int
    most: int
    invocations: float
    concurrency: float
    scale_in_cooldown: int
    scale_out_cooldown: int
    is_default: bool = False

    @property
    def suits_only_async(self) -> bool:
        return not self.invocations and not (self.least and self.concurrency)

    def within(self, count: int) -> int:
        """The count in the range that is nearest to this one."""
        return min(max(count, self.least), self.most)


def scaling_faults(scaling: Scaling, config: Description) -> list[str]:
    """Why this autoscaling cannot work on an endpoint that has this config."""
    faults = []
    if "AsyncInferenceConfig" in config:
        if scaling.invocations:
            faults.append(
                "an asynchronous endpoint scales by its queue, and does not count invocations. "
                "Give concurrency_per_instance, the requests queued for each instance, in their place."
            )
    elif not scaling.least:
        faults.append("only an asynchronous endpoint scales to 0. Raise min, or give async_inference_config.")
    elif not (scaling.invocations or scaling.concurrency):
        faults.append("give either invocations_per_instance or concurrency_per_instance.")
    for variant in config.get("ProductionVariants", []):
        name, instance_type = variant["VariantName"], burstable_type(",".join(variant_types(variant)))
        if "ServerlessConfig" in variant:
            faults.append("a serverless endpoint scales by itself. Leave it out.")
        elif instance_type:
            faults.append(f"AWS does not scale the burstable {instance_type} of {name}. Choose another type.")
    return faults


def resource_id(endpoint: str, variant: str = "") -> str:
    return f"endpoint/{endpoint}/variant/{variant}"


def component_id(name: str) -> str:
    return f"inference-component/{name}"


def variant_of(target: Description) -> str:
    """The name of the variant, or of the component, that a target scales."""
    return str(target["ResourceId"].rpartition("/")[2])


def is_burstable(instance_type: str) -> bool:
    return bool(re.match(r"ml\.t\d", instance_type))


def burstable_type(types: str) -> str:
    """The first of these types, with commas between, that AWS does not scale, or ""."""
    return next(filter(is_burstable, read_types(types)), "")


def instance_types(config: Description) -> dict[str, str]:
    """Each production variant's instance types, with commas between. A serverless one has none."""
    variants = config.get("ProductionVariants", [])
    return {each["VariantName"]: ",".join(variant_types(each)) for each in variants}


def changed_variants(live: Description, new: Description) -> set[str]:
    """The variants that an update removes or gives another instance type. AWS refuses it if they scale."""
    return {name for name, _ in instance_types(live).items() - instance_types(new).items()}


def metric_of(policy: Description) -> Any:
    """The name of the metric that a policy tracks. A target may have only one policy for each."""
    tracking = policy.get(TRACKING, {})
    custom = tracking.get("CustomizedMetricSpecification", {})
    predefined = tracking.get("PredefinedMetricSpecification", {})
    return predefined.get("PredefinedMetricType") or custom.get("MetricName")


def wake_alarm_name(target: Description) -> str:
    return f"{WAKE_POLICY}/{target['ResourceId']}"


def scaling_calls(endpoint: str, variant: str, scaling: Scaling, is_async: bool) -> tuple[Call, ...]:
    """The calls that set up a variant's scaling.

    They register the target and its tracking policy. A variant that may scale to 0 also gets a policy and an
    alarm that start its first instance.
    """
    target = _target(resource_id(endpoint, variant), INSTANCES)
    metric = {
        "Namespace": "AWS/SageMaker",
        "Dimensions": [{"Name": "EndpointName", "Value": endpoint}],
        "Statistic": "Average",
    }
    if is_async:
        backlog = metric | {"MetricName": "ApproximateBacklogSizePerInstance"}
        calls = _tracking_calls(target, scaling, "backlog", {"CustomizedMetricSpecification": backlog})
    else:
        calls = _tracking_calls(target, scaling, *_predefined(scaling, _PER_INSTANCE))
    if scaling.least:
        return calls
    alarm = _wake_alarm(target, metric | {"MetricName": "HasBacklogWithoutCapacity", "Period": 60})
    return (*calls, _wake_policy(target, "Average", scaling.scale_out_cooldown), alarm)


def copy_scaling_calls(component: str, scaling: Scaling) -> tuple[Call, ...]:
    """As `scaling_calls`, for the copies of an inference component."""
    target = _target(component_id(component), COPIES)
    calls = _tracking_calls(target, scaling, *_predefined(scaling, _PER_COPY))
    if scaling.least:
        return calls
    return (*calls, _wake_policy(target, "Maximum", scaling.scale_out_cooldown), copy_wake_alarm(component))


def copy_wake_alarm(component: str) -> Call:
    """The alarm that a call to this component, a base or an adapter, sets off while no copy runs."""
    metric = {
        "Namespace": "AWS/SageMaker",
        "Dimensions": [{"Name": "InferenceComponentName", "Value": component}],
        "Statistic": "Maximum",
        "MetricName": "NoCapacityInvocationFailures",
        "Period": 30,
        # The metric has no value once a copy runs. An alarm that kept its state would go on adding copies.
        "TreatMissingData": "notBreaching",
    }
    return _wake_alarm(_target(component_id(component), COPIES), metric)


def _target(resource: str, dimension: str) -> Description:
    return {"ServiceNamespace": "sagemaker", "ResourceId": resource, "ScalableDimension": dimension}


def _predefined(scaling: Scaling, metrics: dict[str, str]) -> tuple[str, Description]:
    """The word for the load that is tracked, and its metric."""
    load = "invocations" if scaling.invocations else "concurrency"
    return load, {"PredefinedMetricSpecification": {"PredefinedMetricType": metrics[load]}}


def _tracking_calls(
    target: Description, scaling: Scaling, load: str, metric: Description
) -> tuple[Call, ...]:
    tracking = {
        "TargetValue": scaling.invocations or scaling.concurrency or _USUAL_LOAD,
        "ScaleInCooldown": scaling.scale_in_cooldown,
        "ScaleOutCooldown": scaling.scale_out_cooldown,
        **metric,
    }
    policy = {"PolicyName": OUR_POLICIES + load, "PolicyType": "TargetTrackingScaling", TRACKING: tracking}
    limits = {"MinCapacity": scaling.least, "MaxCapacity": scaling.most}
    return (
        Call("RegisterScalableTarget", target | limits, SERVICE),
        Call("PutScalingPolicy", target | policy, SERVICE).when(
            "", PolicyName="is that of a policy that tracks this metric already"
        ),
    )


def _wake_policy(target: Description, aggregation: str, cooldown: int) -> Call:
    """Adds one instance or copy. Tracking alone would ignore a lone request, since it is below the target."""
    step = {
        "AdjustmentType": "ChangeInCapacity",
        "MetricAggregationType": aggregation,
        "Cooldown": cooldown,
        "StepAdjustments": [{"MetricIntervalLowerBound": 0, "ScalingAdjustment": 1}],
    }
    wake = {"PolicyName": WAKE_POLICY, "PolicyType": "StepScaling", "StepScalingPolicyConfiguration": step}
    return Call("PutScalingPolicy", target | wake, SERVICE)


def _wake_alarm(target: Description, metric: Description) -> Call:
    alarm = {
        "AlarmName": wake_alarm_name(target),
        "ComparisonOperator": "GreaterThanOrEqualToThreshold",
        "Threshold": 1,
        "EvaluationPeriods": 1,
        "TreatMissingData": "missing",
        **metric,
    }
    return Call("PutMetricAlarm", alarm, "cloudwatch").when(
        "", AlarmActions="is the ARN of the policy that wakes it"
    )
