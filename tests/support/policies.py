"""Runs a pipeline, and holds every call of its steps to the policy that `policy` prints for it."""

import json
import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from support.service import ROLE, command

_SAGEMAKER = "arn:aws:sagemaker:us-east-1:123456789012:"
_IN_ECR = re.compile(r'"Image": "(\d{12})\.dkr\.ecr\.([a-z0-9-]+)\.[^/]+/([^:@"]+)')
_S3_ACTIONS = {
    "ListBucket": ("ListObjectsV2", "HeadBucket"),
    "GetObject": ("HeadObject",),
    "PutObject": (
        "CopyObject",
        "CreateMultipartUpload",
        "UploadPart",
        "UploadPartCopy",
        "CompleteMultipartUpload",
    ),
}
# What `run` supplies on the local service, and a cluster's defaults would.
LOCAL_DEFAULTS = json.dumps(
    {
        "CustomParameters": {"role": ROLE},
        "SageMaker": {"PythonSDK": {"Modules": {"Session": {"DefaultS3Bucket": "sagemaker-local"}}}},
    }
)


def rights_for(service, operation, request):
    """The actions and resources that AWS's authorization reference names for a call."""
    if service == "s3":
        action = next((name for name, calls in _S3_ACTIONS.items() if operation in calls), operation)
        yield (
            f"s3:{action}",
            "/".join([f"arn:aws:s3:::{request['Bucket']}", *filter(None, [request.get("Key")])]),
        )
        if source := request.get("CopySource"):
            yield "s3:GetObject", f"arn:aws:s3:::{source['Bucket']}/{source['Key']}"
        if key := request.get("SSEKMSKeyId"):
            yield "kms:GenerateDataKey", key
    elif service == "logs":
        stream = request.get("logStreamName", "")
        yield (
            f"logs:{operation}",
            f"arn:aws:logs:us-east-1:123456789012:log-group:{request['logGroupName']}:log-stream:{stream}",
        )
    elif service == "ecr":
        account = request.get("registryId", "123456789012")
        yield f"ecr:{operation}", f"arn:aws:ecr:us-east-1:{account}:repository/{request['repositoryName']}"
    elif service == "cloudwatch" and operation != "GetMetricStatistics":
        for name in request.get("AlarmNames") or [request["AlarmName"]]:
            yield f"cloudwatch:{operation}", f"arn:aws:cloudwatch:us-east-1:123456789012:alarm:{name}"
    elif service.startswith("sagemaker"):
        operation = operation.removesuffix("WithResponseStream")  # InvokeEndpoint authorises a stream too.
        for resource in _resources(operation, request):
            yield f"sagemaker:{operation}", resource
            if operation.startswith("Create") and request.get("Tags"):
                yield "sagemaker:AddTags", resource
        if operation == "CreateModelPackage":
            for account, region, name in _IN_ECR.findall(json.dumps(request, default=str)):
                for action in ("ecr:BatchGetImage", "ecr:DescribeImages"):
                    yield action, f"arn:aws:ecr:{region}:{account}:repository/{name}"
        for role in re.findall(r'RoleArn": "([^"]+)', json.dumps(request, default=str)):
            yield "iam:PassRole", role
    elif operation != "GetCallerIdentity":  # Which needs no right.
        yield f"{service}:{operation}", "any"


def _resources(operation, request):
    for field, name in request.items():
        kind = field.removesuffix("Name")
        is_own = kind in operation or (kind, operation[6:]) in (
            ("EndpointConfig", "Endpoint"),
            ("InferenceComponent", "Endpoint"),
            ("ModelPackageGroup", "ModelPackage"),
        )
        if field in ("ResourceArn", "ModelPackageArn") or (
            field == "ModelPackageName" and name.startswith("arn:")
        ):
            yield from {name, name.lower()}
        elif field.endswith("Name") and (is_own or operation == "ListModelPackages"):
            # AWS authorises some kinds by the name as it was given, and others in lower case.
            start = _SAGEMAKER + re.sub(r"\B(?=[A-Z])", "-", kind).lower()
            yield from {f"{start}/{name}", f"{start}/{name.lower()}"}
    if operation.startswith("List") and operation.endswith(
        ("Jobs", "Endpoints", "EndpointConfigs", "Models", "Groups", "InferenceComponents")
    ):
        yield "any"


def allows(policy, action, resource):
    return any(
        action in each["Action"] and any(fnmatchcase(resource, pattern) for pattern in each["Resource"])
        for each in policy["Statement"]
    )


def run_within_its_policy(pipeline, folder, arguments=None, defaults=LOCAL_DEFAULTS, exit_code=0, **flags):
    """Returns the finished `run`."""
    log, arguments = folder / "calls.jsonl", arguments or {}
    log.unlink(missing_ok=True)
    variables = {"CALL_LOG": str(log), "PYTHONPATH": str(Path(__file__).with_name("call_log"))}
    env = os.environ | {"KFP_SAGEMAKER_DEFAULTS": defaults}
    result = command("run", pipeline, cwd=folder, env=env | variables, arguments=arguments, **flags)
    assert result.returncode == exit_code, result.stderr
    printed = command("policy", pipeline, cwd=folder, env=env, arguments=arguments)
    assert printed.returncode == 0, printed.stderr
    # Only what a sample's own component has uploaded may lie anywhere, and so may a live model.
    wide = [line for line in printed.stderr.splitlines() if "allows any" in line]
    assert all(re.search("body_uri|input_config|baseline_artifact_url", line) for line in wide), wide
    policy, calls = json.loads(printed.stdout), [json.loads(line) for line in log.read_text().splitlines()]
    assert all(list(rights_for(*call)) for call in calls if call[1] != "GetCallerIdentity")
    rights = {right for call in calls for right in rights_for(*call)}
    assert rights
    lacking = [right for right in sorted(rights) if not allows(policy, *right)]
    assert not lacking, lacking
    return result
