"""The inputs that many operations share."""

import re
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator

from kfp_sagemaker.aws.instance_choices import read_types
from kfp_sagemaker.aws.resources.names import Keys
from kfp_sagemaker.aws.validation.catalogue import read_skipped
from kfp_sagemaker.core.errors import InputError, quoted
from kfp_sagemaker.core.input_traits import Group, Role
from kfp_sagemaker.core.inputs import Inputs, option
from kfp_sagemaker.step.short_forms import (
    comma_list,
    definition_map,
    tag_map,
    text_map,
    with_text_keys,
    words,
)

Map = dict[str, Any]

DEFAULT_INSTANCE_TYPE = "ml.m5.xlarge"
INSTANCE_TYPES_HELP = "The instance type, or several with commas between, in order of preference."

TextMap = Annotated[dict[str, str], BeforeValidator(text_map)]
# Its values keep their types, since a script is to get the text "true" as text, and true as a boolean.
TypedMap = Annotated[Map, BeforeValidator(with_text_keys)]
Tags = Annotated[dict[str, str], BeforeValidator(tag_map)]
MetricDefinitions = Annotated[Map, BeforeValidator(definition_map)]
CommaList = Annotated[str, BeforeValidator(comma_list)]
Words = Annotated[list[str], BeforeValidator(words)]

# In the retired components 0 stood for these values.
AtLeastOne = Annotated[int, AfterValidator(lambda number: number or 1)]
RunTime = Annotated[int, AfterValidator(lambda seconds: seconds or 86400)]


def _matching(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{quoted(text)} is not {expected}.")
        return text

    return AfterValidator(check)


def _url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not re.fullmatch(r"[a-z0-9.:-]+", parts.hostname or ""):
        raise ValueError("expected a URL, such as https://api.sagemaker.us-east-1.amazonaws.com.")
    parts.port  # noqa: B018  Reading it checks it.
    return text


def _rule_names(text: str) -> str:
    """The names in their one spelling, with commas between them."""
    try:
        return ",".join(sorted(read_skipped(text)))
    except InputError as error:
        raise ValueError(" ".join(error.faults)) from None


def _instance_types(text: str) -> str:
    """The types in their one spelling, so that spaces and repeats change no generated name."""
    types = read_types(text)
    if text and not types:
        raise ValueError(f"{quoted(text)} names no type. Give one, or several with commas between.")
    return ",".join(types)


# One type, or several in order of preference. `aws/instance_choices.py` turns them into a request's fields.
InstanceTypes = Annotated[CommaList, AfterValidator(_instance_types)]
Region = Annotated[str, _matching(r"[a-z]{2,4}(-[a-z]+){1,2}-\d{1,2}", "a region, such as us-east-1")]
RoleArn = Annotated[str, _matching(r"arn:aws[a-z-]*:iam::\d{12}:role/[!-~]+", "a role's ARN")]
TrainingPlan = Annotated[
    str,
    _matching(
        r"(arn:aws[a-z-]*:sagemaker:[a-z0-9-]+:\d{12}:training-plan/)?[a-zA-Z0-9][a-zA-Z0-9-]{0,63}",
        "the name or the ARN of a training plan",
    ),
]
NamePrefix = Annotated[
    str, _matching(r"[a-zA-Z0-9][a-zA-Z0-9-]*", "made of letters, digits and inner hyphens")
]


def _slot(number: int) -> Any:
    return option(
        "",
        f"Replaces ${{value_{number}}} in any other input, also inside a map or a list.",
        group=Group.SPECIAL,
        per_step=True,
    )


class Connection(Inputs):
    """Where and as whom to call AWS."""

    region: Region = option("", "The AWS region. Blank takes it from the environment.", group=Group.ACCOUNT)
    endpoint_url: Annotated[str, AfterValidator(_url)] = option(
        "", "Another address for the SageMaker API, such as a VPC endpoint.", group=Group.ACCOUNT
    )
    assume_role: RoleArn = option(
        "", "A role for this step to assume. Its credentials renew themselves.", group=Group.ACCOUNT
    )


class AwsInputs(Connection):
    """The inputs of every operation that calls AWS."""

    # The parts of the defaults that its requests take.
    defaults_sections: ClassVar[tuple[str, ...]] = ()

    defaults: str = option(
        "",
        "Your team's role, bucket, VPC, keys and tags, in the format of the SageMaker SDK's config.yaml: the "
        "text, `file://PATH`, or `sdk` for the SDK's own files. Blank reads KFP_SAGEMAKER_DEFAULTS.",
        document=True,
        group=Group.ACCOUNT,
        per_step=True,
    )
    run_key: str = option(
        "",
        "The pipeline run, so that a retry adopts its job: `dsl.PIPELINE_JOB_ID_PLACEHOLDER`.",
        role=Role.TAG,
        group=Group.RETRIES,
        per_step=True,
    )
    step_key: str = option(
        "",
        "The step within the run: `dsl.PIPELINE_TASK_NAME_PLACEHOLDER`.",
        group=Group.RETRIES,
        per_step=True,
    )
    loop_key: str = option(
        "",
        "The loop iteration within the run: `dsl.PIPELINE_TASK_ID_PLACEHOLDER`.",
        group=Group.RETRIES,
        per_step=True,
    )
    value_1: str = _slot(1)
    value_2: str = _slot(2)
    value_3: str = _slot(3)
    value_4: str = _slot(4)

    @property
    def keys(self) -> Keys:
        return Keys(self.run_key, self.step_key, self.loop_key)


class CheckedInputs(Inputs):
    """The inputs of every operation that checks a request before it sends it."""

    skip_checks: Annotated[CommaList, AfterValidator(_rule_names)] = option(
        "",
        "Our rules to leave out, separated by commas, or `all`. A refusal names its rule. "
        "Use it for a request that you know AWS accepts.",
        group=Group.SPECIAL,
    )


class DryRunInputs(CheckedInputs):
    """The inputs of every operation that changes something."""

    dry_run: bool = option(
        False, "Check the inputs and print the requests, but send nothing.", group=Group.SPECIAL
    )


class StagingInputs(AwsInputs):
    """The inputs of every operation that takes S3 URIs."""

    staging_path: Annotated[str, _matching(r"s3://[^/]+.*", "an S3 URI, such as s3://BUCKET/PATH")] = option(
        "",
        "The S3 folder for what the step uploads, such as code and copies of artifacts. "
        "Blank is the step's output path, or else the bucket of `defaults` or sagemaker-REGION-ACCOUNT.",
        role=Role.STAGING_FOLDER,
        group=Group.DATA,
    )


class CreateInputs(DryRunInputs, StagingInputs):
    """The inputs of every operation that creates a resource."""

    tags: Tags = option({}, "Tags for the resource, as a map.", role=Role.TAG, group=Group.NAMES)
    name_prefix: NamePrefix = option("", "The start of a generated name.", group=Group.NAMES)
    on_cancel: Literal["auto", "stop", "detach"] = option(
        "auto",
        "What becomes of the work on SIGTERM or SIGINT. `detach` leaves it running for a retry to adopt. "
        "`auto` does so if the pod is evicted and a retry will come, and otherwise stops it.",
        group=Group.RETRIES,
    )
    request_overrides: Map = option(
        {},
        "Merged into the API request last, which puts every field in reach. Null removes a field.",
        role=Role.REQUEST,
        group=Group.SPECIAL,
    )


class WaitsForQuota(CreateInputs):
    """The inputs of every operation that takes instances."""

    quota_wait: int = option(
        3600, "Seconds to wait for a quota that is in use. 0 fails at once.", ge=0, group=Group.RETRIES
    )


class JobInputs(WaitsForQuota):
    """The inputs of every operation that runs a job."""

    job_name: str = option(
        "",
        "The job's name; a job of this name and request is adopted. Blank generates a name.",
        group=Group.NAMES,
        per_step=True,
    )
    capacity_retries: int = option(
        0, "How often to start again when AWS has no capacity.", ge=0, le=100, group=Group.RETRIES
    )
    max_instance_hours: float = option(
        0.0,
        "Refuses the step if its worst case takes more instance-hours. 0 is no limit.",
        ge=0,
        group=Group.LIMITS,
    )


class SpotWaitInputs(Inputs):
    """The input of an operation that may try several types for a spot job."""

    capacity_wait: int = option(
        600,
        "For spot with several types: seconds to wait for one type before the step tries the next.",
        ge=1,
        group=Group.SPOT,
    )


class ReuseInputs(Inputs):
    """The input of an operation whose one job a later run can take over."""

    reuse: bool = option(
        False,
        "Take over a completed job of any run that had the same request, image, code and input objects.",
        group=Group.RETRIES,
    )


class OwnFolderInputs(Inputs):
    """The input of an operation whose job writes into a folder that may hold other files."""

    allow_other_files: bool = option(
        False,
        "Go on if an output folder also holds files that this job did not write, such as an earlier run's.",
        group=Group.DATA,
    )


class VpcInputs(Inputs):
    """The inputs of whatever can run in a VPC."""

    vpc_security_group_ids: CommaList = option(
        "", "Security group ids, separated by commas.", group=Group.NETWORK
    )
    vpc_subnets: CommaList = option("", "Subnet ids, separated by commas.", group=Group.NETWORK)
