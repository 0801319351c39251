"""The rules for what any request names in the account: tags, subnets, images and keys."""

import re
from collections.abc import Collection, Iterator

from kfp_sagemaker.aws.validation.constraints import REGION, Violation
from kfp_sagemaker.aws.validation.parts import RequestPart, repeated

_IMAGES = ("TrainingImage", "ImageUri", "Image", "RuleEvaluatorImage")
# The user chooses the keys of these maps, so a key such as `Image` means nothing to AWS.
_USERS_OWN_MAPS = (
    *("Environment", "HyperParameters", "StaticHyperParameters", "RuleParameters"),
    *("HookParameters", "CollectionParameters", "ProfilingParameters"),
)
# Any account will do, so that a request with a redacted one can run locally on a mapped image.
_ECR = re.compile(r"\w+\.dkr[.-]ecr(?:-fips)?\.([a-z0-9-]+)\.")
_REGION_IN_ARN = re.compile(r"arn:[\w-]+:[\w-]+:([a-z0-9-]+):")
# A name with no registry stands for a program of the local image map.
_REGISTRY = re.compile(r"(?!127\.)[\w-]+(\.[\w-]+)+(:\d+)?/")


def regions(request: RequestPart, region: str) -> Iterator[Violation]:
    """Finds the images, volume keys, packages and plans of another region. A blank `region` is not known."""
    if not region:
        return
    step_region = RequestPart(region, REGION)
    for image in _fields(request, _IMAGES):
        if (found := _ECR.match(image.value)) and found[1] != region:
            message = (
                f"it is in {found[1]}, and AWS takes it only from {region}. "
                f"Push the image to ECR in {region}, or set region."
            )
            yield image.refusal(message, step_region, rule="image-region")
    plans = [plan for listed in _fields(request, ["TrainingPlanArns"]) for plan in listed]
    for plan in (*_fields(request, ("TrainingPlanArn", "MlReservationArn")), *plans):
        if (found := _REGION_IN_ARN.match(plan.value)) and found[1] != region:
            message = f"its instances are in {found[1]}, and the step runs in {region}. Set region."
            yield plan.refusal(message, step_region, rule="training-plan")
    for arn in _fields(request, ("VolumeKmsKeyId", "ModelPackageName")):
        if (found := _REGION_IN_ARN.match(arn.value)) and found[1] != region:
            message = f"it is in {found[1]}, and AWS may need one in {region}. Name one there, or set region."
            yield arn.warning(message, step_region, rule="resource-region")


def registry(image: RequestPart, access_mode: RequestPart, vpc: RequestPart) -> Iterator[Violation]:
    """Checks that AWS can pull the image. `access_mode` is the field that allows a private registry."""
    if access_mode.value != "Vpc":
        yield from ecr_only(image, access_mode)
    elif not vpc:
        message = "AWS reaches a private registry only from a VPC. Give one."
        yield access_mode.refusal(message, vpc, rule="registry-needs-vpc")


def ecr_only(image: RequestPart, *related: RequestPart) -> Iterator[Violation]:
    if image and _REGISTRY.match(image.value) and not _ECR.match(image.value):
        message = "AWS refuses an image outside a private ECR repository. Push it to one."
        yield image.refusal(message, *related, rule="image-registry")


def isolation(image: RequestPart, isolated: RequestPart) -> Iterator[Violation]:
    if isolated and re.search(r"/sagemaker-(chainer|rl-)", image.otherwise("")):
        message = "AWS's Chainer and RL images need S3, so they cannot be isolated. Turn it off."
        yield isolated.refusal(message, image, rule="image-isolation")


def _tags(request: RequestPart) -> Iterator[Violation]:
    keys = [tag["Key"] for tag in request["Tags"]]
    for key in repeated(keys):
        yield key.refusal("Duplicate tag keys found. Give each key once.", rule="duplicate-name")
    for key in keys:
        if key.value.lower().startswith("aws:"):
            message = "AWS keeps the keys that start with aws: for itself. Rename it."
            yield key.refusal(message, rule="reserved-tag")


def _network(request: RequestPart) -> Iterator[Violation]:
    for vpc in _fields(request, ["VpcConfig"]):
        for key, start in (("SecurityGroupIds", "sg-"), ("Subnets", "subnet-")):
            for item in vpc[key]:
                if not item.value.startswith(start):
                    message = f"AWS needs an id here. Give the one that starts with {start}."
                    yield item.refusal(message, rule="vpc-ids")


def _fields(part: RequestPart, names: Collection[str]) -> Iterator[RequestPart]:
    """The API's fields of these names, at any depth."""
    for inner in part.members():
        if inner.path[-1] in names:
            yield inner
        elif inner.path[-1] not in _USERS_OWN_MAPS:
            yield from _fields(inner, names)


RULES = (_tags, _network)
