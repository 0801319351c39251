"""Removes an endpoint, its inference components and autoscaling, and the config that a step made for it."""

from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources import endpoint_removal
from kfp_sagemaker.aws.resources.autoscaling import upkeep_calls
from kfp_sagemaker.aws.resources.components import REMOVAL_UPKEEP
from kfp_sagemaker.aws.resources.endpoints import Removal
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, INFERENCE_COMPONENT
from kfp_sagemaker.core.inputs import REQUIRED, option
from kfp_sagemaker.operations.serving.endpoint_rights import (
    OUR_NAMESPACE,
    alarm_arns,
    component_removal_rights,
    config_arn,
    deployments_of,
    endpoint_arns,
)
from kfp_sagemaker.step.definition import Operation, Outputs, Usage
from kfp_sagemaker.step.draft import RequestDraft
from kfp_sagemaker.step.inputs import AwsInputs, DryRunInputs
from kfp_sagemaker.step.plan import Plan, Planner
from kfp_sagemaker.step.rights.grants import Grant, Grants
from kfp_sagemaker.step.rights.view import StepView


class _DeleteEndpointInputs(DryRunInputs, AwsInputs):
    endpoint_name: str = option(
        REQUIRED, "The endpoint to remove. If it does not exist, the step succeeds.", to="EndpointName"
    )


def plan_deletion(inputs: _DeleteEndpointInputs, planner: Planner) -> Plan[Removal]:
    draft = RequestDraft(planner, "DeleteEndpoint")
    draft.take(inputs)
    config = Call("DeleteEndpointConfig", {}).when(
        "deploy made the config for this endpoint", EndpointConfigName="the endpoint's config"
    )
    scaling = upkeep_calls("the endpoint has autoscaling", "DeleteAlarms", "DeregisterScalableTarget")
    tag = Call("AddTags", {}).when(config.only_if, ResourceArn="the config's", Tags="mark it for a retry")
    return Plan(Removal(draft.checked().when("the endpoint exists"), config, scaling, tag, REMOVAL_UPKEEP))


def delete_endpoint(removal: Removal, aws: Aws) -> Outputs:
    endpoint_removal.delete_endpoint(aws, removal)
    return Outputs()


def _rights(step: StepView) -> Grants:
    any_config, deployments = step.sagemaker("endpoint-config", "*"), deployments_of(step)
    yield Grant("DescribeEndpoint DeleteEndpoint ListTags", endpoint_arns(step))
    yield Grant("DescribeEndpointConfig ListTags", [any_config])
    yield Grant("ListEndpointConfigs ListInferenceComponents", ["*"])
    yield Grant("AddTags DeleteEndpointConfig", [config_arn(each) for each in deployments] or [any_config])
    yield Grant("application-autoscaling:DescribeScalableTargets", ["*"])
    if not deployments or any(each.has("autoscaling") for each in deployments):
        yield Grant("application-autoscaling:DescribeScalingPolicies", ["*"])
        yield Grant("application-autoscaling:DeregisterScalableTarget", ["*"], OUR_NAMESPACE)
        yield Grant("cloudwatch:DeleteAlarms", alarm_arns(step))
    if not deployments or step.creators_of(INFERENCE_COMPONENT):
        yield from component_removal_rights(step, ["*"])  # Other pipelines may have put theirs there.


OPERATION = Operation(
    "SageMaker - Delete Endpoint",
    plan_deletion,
    delete_endpoint,
    Usage({"endpoint_name": "digits"}),
    rights=_rights,
    ends=(ENDPOINT, INFERENCE_COMPONENT),
)
