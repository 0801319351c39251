"""What the rights of the steps that deploy, call, watch or delete an endpoint are made of."""

from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG
from kfp_sagemaker.aws.resources.scaling_rules import WAKE_POLICY, component_id, resource_id
from kfp_sagemaker.core.input_traits import Role
from kfp_sagemaker.core.unknown import ANY_MARK, FROM_OUR_STEP, UNKNOWN
from kfp_sagemaker.step.rights import execution_role
from kfp_sagemaker.step.rights.grants import Grant, Grants
from kfp_sagemaker.step.rights.shared import log_rights, name_pattern
from kfp_sagemaker.step.rights.view import StepView

OUR_NAMESPACE = {"StringEquals": {"application-autoscaling:service-namespace": "sagemaker"}}


def endpoint_names(step: StepView) -> list[str]:
    """The patterns of the step's endpoint. One that another step names is one that the pipeline deploys."""
    if step.text("endpoint_name").startswith(FROM_OUR_STEP) and ENDPOINT not in step.creates:
        return [name for other in step.creators_of(ENDPOINT) for name in endpoint_names(other)] or ["*"]
    return [name_pattern(step, ENDPOINT, "endpoint_name")]


def endpoint_arns(step: StepView) -> list[str]:
    return [step.sagemaker("endpoint", name) for name in endpoint_names(step)]


def deployments_of(step: StepView) -> list[StepView]:
    """The pipeline's steps that deploy this step's endpoint."""
    own = {arn.lower() for arn in endpoint_arns(step)}
    return [
        other
        for other in step.creators_of(ENDPOINT)
        if own.intersection(map(str.lower, endpoint_arns(other)))
    ]


def config_arn(deployment: StepView) -> str:
    """The pattern of the endpoint configs that a step creates."""
    name = name_pattern(deployment, ENDPOINT_CONFIG, "endpoint_config_name")
    return deployment.sagemaker("endpoint-config", name)


def deployment_rights(step: StepView, *, models: list[str], makes_config: bool, may_update: bool) -> Grants:
    """The rights to carry out a `Deployment`.

    Args:
        models: The patterns of the models that the step names.
    """
    endpoint, config = endpoint_arns(step), [config_arn(step)]
    yield Grant("CreateEndpoint AddTags", endpoint + config)
    yield Grant("DescribeEndpoint DeleteEndpoint ListTags", endpoint)
    # The live config may be anyone's, and so may the models that carry over from it.
    yield Grant("DescribeEndpointConfig ListTags", [step.sagemaker("endpoint-config", "*")])
    patterns = ["*"] if may_update or not models else models
    yield Grant("DescribeModel ListTags", [step.sagemaker("model", pattern) for pattern in patterns])
    if makes_config:
        yield Grant("CreateEndpointConfig DeleteEndpointConfig", config)
    yield from endpoint_log_rights(step)
    if may_update:
        yield Grant("UpdateEndpoint", endpoint + config)
    if may_update or step.has("autoscaling"):
        yield Grant("application-autoscaling:DescribeScalableTargets", ["*"])
    if step.has("autoscaling"):
        yield from autoscaling_rights(step)


def deployment_execution_rights(step: StepView) -> Grants:
    """What SageMaker does as the model's role for an endpoint's settings."""
    yield from step.s3("ListBucket GetObject", step.uris(Role.REQUEST))
    yield from execution_role.for_writing(step, step.uris(Role.SIDE_OUTPUT))
    overridden = step.fields("S3OutputPath", Role.REQUEST) + step.fields("S3FailurePath", Role.REQUEST)
    captured = step.fields("DestinationS3Uri", Role.REQUEST)
    yield from step.s3("PutObject AbortMultipartUpload", _patterns(overridden + captured, "s3://"))
    if step.has("async_inference_config"):
        yield from step.s3("ListBucket PutObject", step.uris("async_inference_config"))
    holders = ("async_inference_config", Role.REQUEST)
    if topics := step.fields("SuccessTopic", *holders) + step.fields("ErrorTopic", *holders):
        yield Grant("sns:Publish", _patterns(topics, "arn:") or [step.arn("sns", "*")])
    has_alarms = step.fields("AutoRollbackConfiguration", "deployment_config", Role.REQUEST)
    if has_alarms or step.text("deployment_config").startswith(UNKNOWN):
        yield Grant("cloudwatch:DescribeAlarms", [step.arn("cloudwatch", "alarm:*")])


def _patterns(values: list[object], start: str) -> list[str]:
    """Those of the values that are texts with this start, with a `*` for each part that is not known."""
    return [ANY_MARK.sub("*", each) for each in values if isinstance(each, str) and each.startswith(start)]


def rollback_rights(step: StepView) -> Grants:
    """The rights to go back to an earlier config, which may be anyone's, and to keep the autoscaling."""
    endpoint, configs = endpoint_arns(step), [step.sagemaker("endpoint-config", "*")]
    yield Grant("UpdateEndpoint AddTags ListTags", endpoint + configs)
    yield Grant("DescribeEndpoint", endpoint)
    yield Grant("DescribeEndpointConfig", configs)
    yield Grant("DescribeModel ListTags", [step.sagemaker("model", "*")])
    yield from endpoint_log_rights(step)
    yield Grant("application-autoscaling:DescribeScalableTargets", ["*"])
    yield from autoscaling_rights(step)


def endpoint_log_rights(step: StepView) -> Grants:
    """The right to read the endpoint's log, whose end a failure shows."""
    yield from (log_rights(step, f"/aws/sagemaker/Endpoints/{name}") for name in endpoint_names(step))


def autoscaling_rights(step: StepView) -> Grants:
    """The rights to set autoscaling. The service checks that whoever sets a policy may do what it will."""
    yield Grant("application-autoscaling:DescribeScalingPolicies DescribeScheduledActions", ["*"])
    changes = "RegisterScalableTarget DeregisterScalableTarget PutScheduledAction"
    yield Grant(
        f"application-autoscaling:{changes} PutScalingPolicy DeleteScalingPolicy", ["*"], OUR_NAMESPACE
    )
    yield Grant("UpdateEndpointWeightsAndCapacities DeleteTags", endpoint_arns(step))
    # The service tries these with no alarm's name, which only `*` allows.
    yield Grant("cloudwatch:PutMetricAlarm DeleteAlarms DescribeAlarms", ["*"])
    service = "sagemaker.application-autoscaling.amazonaws.com"
    role = step.arn("iam", f"role/aws-service-role/{service}/*")
    yield Grant("iam:CreateServiceLinkedRole", [role], {"StringEquals": {"iam:AWSServiceName": service}})


def alarm_arns(step: StepView) -> list[str]:
    """The patterns of the alarms that scale the step's endpoint."""
    return [
        step.arn("cloudwatch", f"alarm:{start}{resource_id(name)}*")
        for start in ("TargetTracking-", f"{WAKE_POLICY}/")
        for name in endpoint_names(step)
    ]


def component_reading_rights(step: StepView) -> Grants:
    """The rights to list an endpoint's inference components. Other pipelines may have put theirs there."""
    yield Grant("ListInferenceComponents", ["*"])
    yield Grant("DescribeInferenceComponent", [step.sagemaker("inference-component", "*")])


def component_removal_rights(step: StepView, names: list[str]) -> Grants:
    """The rights to remove the components of these patterns, with their autoscaling and alarms."""
    yield from component_reading_rights(step)
    yield Grant("DeleteInferenceComponent", [step.sagemaker("inference-component", name) for name in names])
    yield Grant("application-autoscaling:DescribeScalableTargets DescribeScalingPolicies", ["*"])
    yield Grant("application-autoscaling:DeregisterScalableTarget", ["*"], OUR_NAMESPACE)
    starts = ("TargetTracking-", f"{WAKE_POLICY}/")
    alarms = [f"alarm:{start}{component_id(name.rstrip('*'))}*" for start in starts for name in names]
    yield Grant("cloudwatch:DeleteAlarms", [step.arn("cloudwatch", alarm) for alarm in alarms])
