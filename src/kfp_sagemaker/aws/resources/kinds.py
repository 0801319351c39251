"""The kinds of resource, and how the API spells each. The steps and the local service both read this."""

import os
import re
from dataclasses import dataclass
from typing import Any

RUNNING = ("InProgress", "Stopping")
LOG_COMMAND_SETTING = "KFP_SAGEMAKER_LOG_COMMAND"


@dataclass(frozen=True, kw_only=True)
class ResourceKind:
    """A kind of resource.

    Attributes:
        api: Its name in the API, such as TrainingJob.
        describe: The call that describes one. Blank where the items of `list` are all that there is.
        identity: For a kind with no name, the fields by which a Create request's resource is found again.
            A dot reaches into a map.
        scope: The fields of that request which `list` takes too.
        token_field: The field that makes a repeated Create call harmless, where no name does.
        busy: The statuses in which it is still changing.
        prefix: The start of a generated name.
        missing: AWS's error code and message where there is none of a name. Clients match on both.
    """

    api: str
    noun: str
    service: str = "sagemaker"
    create: str
    describe: str = ""
    list: str
    list_key: str
    stop: str = ""
    identity: tuple[str, ...] = ()
    scope: tuple[str, ...] = ()
    token_field: str = ""
    busy: tuple[str, ...] = ()
    prefix: str = ""
    name_limit: int = 63
    console_page: str = ""
    log_group: str = ""
    end_field: str = ""
    missing: tuple[str, str] = ("", "")

    @property
    def name_field(self) -> str:
        return f"{self.api}Name"

    @property
    def status_field(self) -> str:
        return f"{self.api}Status"

    @property
    def arn_field(self) -> str:
        return f"{self.api}Arn"

    @property
    def arn_type(self) -> str:
        return re.sub(r"\B(?=[A-Z])", "-", self.api).lower()

    def console_link(self, region: str, name: str) -> str:
        """Returns the resource's page in AWS's console. On the local service, its log's command."""
        if command := os.environ.get(LOG_COMMAND_SETTING):
            return f"{command} {name}"
        host = f"{region}.console.aws.amazon.com"
        if region.startswith(("cn-", "us-gov-")):
            host = "console.amazonaws.cn" if region.startswith("cn-") else "console.amazonaws-us-gov.com"
        return f"https://{host}/sagemaker/home?region={region}#/{self.console_page}/{name}"


def link_line(link: str) -> str:
    """Labels a result of `console_link` for the end of a message."""
    return f"{'Console' if link.startswith('https:') else 'Log'}: {link}"


def _named(api: str, noun: str, prefix: str, page: str, missing: str, **own: Any) -> ResourceKind:
    usual: dict[str, Any] = {"create": f"Create{api}", "describe": f"Describe{api}", "list": f"List{api}s"}
    usual |= {"list_key": f"{api}s", "missing": (own.pop("code", "ValidationException"), missing)}
    return ResourceKind(api=api, noun=noun, prefix=prefix, console_page=page, **usual | own)


def _job(api: str, *words: str, **own: Any) -> ResourceKind:
    usual = {"stop": f"Stop{api}", "list_key": f"{api}Summaries", "log_group": f"/aws/sagemaker/{api}s"}
    return _named(api, *words, busy=RUNNING, end_field=f"{api.removesuffix('Job')}EndTime", **usual | own)


_NO_JOB = "Could not find requested job with name {name}"
TRAINING = _job("TrainingJob", "training job", "train", "jobs", "Requested resource not found.")
TUNING = _job(
    *("HyperParameterTuningJob", "tuning job", "tune", "hyper-tuning-jobs"),
    "Amazon SageMaker can't find a tuning job called {name}.",
    code="ResourceNotFound",
    name_limit=32,
    log_group="",
)
TRANSFORM = _job("TransformJob", "transform job", "transform", "transform-jobs", _NO_JOB)
PROCESSING = _job("ProcessingJob", "processing job", "process", "processing-jobs", _NO_JOB)
MODEL = _named("Model", "model", "model", "models", 'Could not find model "{name}".')
ENDPOINT_CONFIG = _named(
    *("EndpointConfig", "endpoint config", "config", "endpointConfig"),
    'Could not find endpoint configuration "{name}".',
)
ENDPOINT = _named(
    *("Endpoint", "endpoint", "endpoint", "endpoints", 'Could not find endpoint "{name}".'),
    busy=("Creating", "Updating", "SystemUpdating", "RollingBack", "Deleting"),
)
INFERENCE_COMPONENT = _named(
    *("InferenceComponent", "inference component", "", "endpoints"),
    'Could not find inference component "{name}".',
    busy=("Creating", "Updating", "Deleting"),
    log_group="/aws/sagemaker/InferenceComponents",  # Each has its own group below this.
)
MODEL_GROUP = _named(
    *("ModelPackageGroup", "model group", "", "", "ModelPackageGroup {name} does not exist."),
    list_key="ModelPackageGroupSummaryList",
    busy=("Pending", "InProgress"),
)
# A version's number is SageMaker's choice, so a step finds its own by what it wrote into the metadata.
STEP_KEY = "kfp-sagemaker:step"
MODEL_VERSION = _named(
    *("ModelPackage", "model version", "", "", "ModelPackage {name} does not exist."),
    list_key="ModelPackageSummaryList",
    identity=("ModelPackageGroupName", f"CustomerMetadataProperties.{STEP_KEY}"),
    scope=("ModelPackageGroupName",),
    token_field="ClientToken",
    busy=("Pending", "InProgress"),
)

# The kinds that `stop_jobs` looks through, in this order.
# Tuning comes first: stopping its trials before it would only make it start new ones.
JOB_KINDS = (TUNING, TRAINING, TRANSFORM, PROCESSING)
