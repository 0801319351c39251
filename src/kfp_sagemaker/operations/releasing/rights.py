"""The rights of `release`, and those of its model's role."""

import re

from kfp_sagemaker.aws.resources.release_trials import NAME_PART
from kfp_sagemaker.operations.serving.endpoint_rights import (
    deployment_execution_rights,
    deployment_rights,
    deployments_of,
    endpoint_arns,
    rollback_rights,
)
from kfp_sagemaker.operations.serving.image_needs import image_rights
from kfp_sagemaker.operations.serving.model_rights import version_arns
from kfp_sagemaker.step.rights import execution_role
from kfp_sagemaker.step.rights.grants import Grant, Grants
from kfp_sagemaker.step.rights.shared import log_rights, pass_role
from kfp_sagemaker.step.rights.training_plans import endpoint_plan_rights
from kfp_sagemaker.step.rights.view import StepView

_LONGEST_STEM = 36


def name_stem(name_prefix: str, endpoint_name: str) -> str:
    """The start of a trial's name, which leaves room for its digest and a model's suffix."""
    stem = re.sub(r"[^a-zA-Z0-9-]", "", name_prefix or endpoint_name)[:_LONGEST_STEM]
    return stem.strip("-") or "endpoint"


def _trial_names(step: StepView) -> str:
    known, unknown, _ = (step.pattern("name_prefix") or step.pattern("endpoint_name")).partition("*")
    return f"{name_stem(known, '') if known else ''}{unknown}{NAME_PART}*"


def release_rights(step: StepView) -> Grants:
    yield from deployment_rights(step, models=[], makes_config=True, may_update=True)
    yield image_rights(step)
    yield from endpoint_plan_rights(step, may_update=True)
    yield from rollback_rights(step)
    yield from _trial_rights(step)
    if step.has("model_package"):
        model = [step.sagemaker("model", _trial_names(step))]
        yield Grant("CreateModel DeleteModel AddTags", model)
        yield Grant("DescribeModelPackage UpdateModelPackage", version_arns(step, "model_package"))
        yield pass_role(step)
    if step.has("canary_percent"):
        alarm = step.arn("cloudwatch", f"alarm:{_trial_names(step)}")
        yield Grant("cloudwatch:PutMetricAlarm DeleteAlarms DescribeAlarms", [alarm])
        yield Grant("cloudwatch:GetMetricStatistics", ["*"])
    if step.inputs.get("replay_limit") != 0:
        yield from step.s3("ListBucket GetObject", _capture_folders(step))
    yield from step.s3("ListBucket PutObject", step.staging_folders(), "*/output/report.html")


def _trial_rights(step: StepView) -> Grants:
    names = _trial_names(step)
    endpoint, config = [step.sagemaker("endpoint", names)], [step.sagemaker("endpoint-config", names)]
    yield Grant("CreateEndpoint AddTags ListTags", endpoint + config)
    yield Grant("DescribeEndpoint DeleteEndpoint", endpoint)
    yield Grant("CreateEndpointConfig DeleteEndpointConfig", config)
    yield log_rights(step, f"/aws/sagemaker/Endpoints/{names}")
    # An endpoint from elsewhere may be asynchronous. The docs list what that needs in S3.
    yield Grant("InvokeEndpoint InvokeEndpointAsync", endpoint + endpoint_arns(step))
    if replies := [uri for each in deployments_of(step) for uri in each.uris("async_inference_config")]:
        yield from step.s3("ListBucket GetObject", replies)
        yield from step.s3("PutObject", step.staging_folders(), "requests/")


def _capture_folders(step: StepView) -> list[str]:
    """Where the pipeline has the endpoint capture. Otherwise a live endpoint may capture anywhere."""
    if folders := [uri for each in deployments_of(step) for uri in each.uris("data_capture_config")]:
        return folders
    if step.has("serverless_config"):
        return []
    step.warn_unknown("the folder of the captured traffic")
    return ["s3://*"]


def release_execution_rights(step: StepView) -> Grants:
    yield from deployment_execution_rights(step)
    if step.has("model_package"):
        yield from execution_role.for_container(step)
    if step.has("canary_percent"):
        yield Grant("cloudwatch:DescribeAlarms", [step.arn("cloudwatch", "alarm:*")])
    if step.has("async_inference_config"):
        yield from step.s3("ListBucket GetObject", step.staging_folders(), "requests/")
