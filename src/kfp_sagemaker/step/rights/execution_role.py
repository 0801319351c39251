"""What SageMaker does as the execution role, for a step's jobs and models. The program may need more."""

import re

from kfp_sagemaker.core.input_traits import Role
from kfp_sagemaker.core.unknown import ANY_MARK
from kfp_sagemaker.step.rights.grants import Grant, Grants
from kfp_sagemaker.step.rights.shared import FOR_AWS, output_keys, volume_keys
from kfp_sagemaker.step.rights.view import WHOLE_REQUESTS, StepView

_IMAGE = re.compile(r"(\d{12})\.dkr\.ecr\.([a-z0-9-]+)\.[^/]+/([^:@]+)")
_NETWORK = (
    "ec2:CreateNetworkInterface CreateNetworkInterfacePermission DeleteNetworkInterface "
    "DeleteNetworkInterfacePermission DescribeNetworkInterfaces DescribeVpcs DescribeDhcpOptions "
    "DescribeSubnets DescribeSecurityGroups"
)


def for_job(step: StepView) -> Grants:
    """The rights to run a job's container, and to write its results."""
    yield from for_container(step)
    yield from for_writing(step, step.written_folders())
    yield from step.kms("kms:DescribeKey CreateGrant", volume_keys(step), FOR_AWS)


def for_container(step: StepView) -> Grants:
    """The rights to start a container: to pull its image, fetch its files, join its VPC and keep its log."""
    read = step.uris(Role.DATA | Role.CODE | Role.MODEL | WHOLE_REQUESTS)
    yield from step.s3("ListBucket GetObject", read + step.written_folders())
    yield from for_writing(step, [])
    yield Grant(
        "logs:CreateLogGroup CreateLogStream DescribeLogStreams PutLogEvents",
        [step.arn("logs", "log-group:/aws/sagemaker/*")],
    )
    yield Grant("cloudwatch:PutMetricData ecr:GetAuthorizationToken", ["*"])
    yield Grant("ecr:BatchCheckLayerAvailability BatchGetImage GetDownloadUrlForLayer", repositories(step))
    yield from for_network(step)


def for_network(step: StepView) -> Grants:
    """The rights to join the step's VPC, if it has one."""
    from_team = any(path.endswith("Subnets") for path, _ in step.team_defaults())
    if step.has("vpc_subnets") or step.fields("Subnets", WHOLE_REQUESTS) or from_team:
        yield Grant(_NETWORK, ["*"])


def for_writing(step: StepView, folders: list[str]) -> Grants:
    """The rights to write to these folders, and to use the step's output keys."""
    yield from step.s3("PutObject AbortMultipartUpload", folders)
    yield from step.kms("kms:Encrypt Decrypt ReEncrypt* GenerateDataKey* DescribeKey", output_keys(step))


def repositories(step: StepView) -> list[str]:
    """The repositories of the step's images, or any: AWS's own lie in accounts that differ by region."""
    partition = step.arn("ecr", "").split(":")[1]
    in_overrides = (image for image in step.fields("Image", Role.REQUEST) if isinstance(image, str))
    images = [step.pattern("image"), *(ANY_MARK.sub("*", image) for image in in_overrides)]
    return [
        f"arn:{partition}:ecr:{found[2]}:{found[1]}:repository/{found[3]}"
        if (found := _IMAGE.match(image))
        else f"arn:{partition}:ecr:{step.pattern('region') or '*'}:*:repository/*"
        for image in images
    ]
