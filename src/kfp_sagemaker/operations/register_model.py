"""Adds a model to the registry as its group's next version, with its metrics and where it came from."""

import hashlib
import logging
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from kfp_sagemaker.aws.client import s3, s3_files
from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.session import Aws, AwsError, or_warn, unless_missing
from kfp_sagemaker.aws.resources import registry
from kfp_sagemaker.aws.resources.kinds import MODEL_GROUP, MODEL_VERSION, STEP_KEY, TRAINING
from kfp_sagemaker.aws.resources.model_files import files_of
from kfp_sagemaker.aws.resources.names import OUR_TAGS, generated_name, tag_value
from kfp_sagemaker.aws.resources.registry import CODE_KEY, JOB_KEY, METADATA, RUN_KEY
from kfp_sagemaker.aws.resources.resource import find
from kfp_sagemaker.aws.script_arguments import code_uri
from kfp_sagemaker.bootstrap import needs
from kfp_sagemaker.core.errors import InputError, ServiceError, quoted
from kfp_sagemaker.core.input_traits import Group, Role
from kfp_sagemaker.core.inputs import REQUIRED, option
from kfp_sagemaker.metrics.stored import statistics_file
from kfp_sagemaker.operations.serving.container import (
    VERSION_IS_LIVE,
    ContainerInputs,
    check_archives,
    fit_to_image,
    plan_container,
    put_container,
)
from kfp_sagemaker.operations.serving.container_checks import (
    check_language_server,
    check_serving_script,
    containers_of,
    install_without_index,
)
from kfp_sagemaker.operations.serving.model_rights import (
    beside_the_model,
    container_rights,
    group_arn,
    versions_of_group,
)
from kfp_sagemaker.operations.serving.repacking import Repacking
from kfp_sagemaker.operations.serving.weight_checks import check_weights
from kfp_sagemaker.step import examples
from kfp_sagemaker.step.creation import tag_list
from kfp_sagemaker.step.defaults_format import value_at
from kfp_sagemaker.step.definition import Operation, Outputs, Usage, output
from kfp_sagemaker.step.draft import RequestDraft
from kfp_sagemaker.step.executor_input import is_in_pod
from kfp_sagemaker.step.inputs import (
    CommaList,
    DryRunInputs,
    Map,
    StagingInputs,
    Tags,
    TextMap,
)
from kfp_sagemaker.step.plan import Plan, Planner
from kfp_sagemaker.step.rights import execution_role
from kfp_sagemaker.step.rights.grants import Grant, Grants
from kfp_sagemaker.step.rights.view import StepView
from kfp_sagemaker.step.script import Script, read_script
from kfp_sagemaker.step.short_forms import split_commas, without_blanks

log = logging.getLogger(__name__)

_SERVING = "InferenceSpecification"
_JOB_IN_URI = re.compile(r"/([a-zA-Z0-9-]{1,63})/output/model(\.tar\.gz|/?)$")
_HASH_IN_URI = re.compile(r"/source/([0-9a-f]{16})/")


class _RegisterInputs(ContainerInputs, DryRunInputs, StagingInputs):
    defaults_sections = ("Model", "ModelPackage")

    group: str = option(
        REQUIRED, "The model group, which is created if need be, or its ARN.", to="ModelPackageGroupName"
    )
    metrics: Annotated[Map, BeforeValidator(without_blanks)] = option(
        {}, "A map from name to value, such as the output of `train`.", role=Role.STAGED
    )
    approval_status: Literal["PendingManualApproval", "Approved", "Rejected"] = option(
        "PendingManualApproval", "Only an approved version can be served.", to="ModelApprovalStatus"
    )
    metadata: Annotated[TextMap, BeforeValidator(without_blanks)] = option(
        {}, "A map of your own. A value may hold letters, digits, spaces and `_.:/=+-@`."
    )
    description: str = option(
        "",
        "What is new in this version. The step adds a mark, by which a retry finds it.",
        to="ModelPackageDescription",
    )
    training_job: str = option("", "The job that made the model. Blank takes it from `model_artifact_url`.")
    content_types: CommaList = option("", "The media types that it takes, separated by commas.")
    response_types: CommaList = option("", "The media types of its replies, separated by commas.")
    tags: Tags = option({}, "Tags for a new group, as a map. A version takes none.", group=Group.NAMES)
    request_overrides: Map = option(
        {},
        "Merged into the CreateModelPackage request last. Null removes a field.",
        role=Role.REQUEST,
        group=Group.SPECIAL,
    )


class _RegisterOutputs(Outputs):
    model_package_arn: str = output("The version's ARN, for `model` and `set_approval`.")
    version: int = output("Its number in the group.")


@dataclass(frozen=True)
class _Registration:
    group: Call | None
    version: Call
    repacking: Repacking | None
    statistics: tuple[str, bytes] | None
    model: str
    kms_key: str
    may_be_a_retry: bool


def plan_registration(inputs: _RegisterInputs, planner: Planner) -> Plan[_Registration]:
    draft = RequestDraft(planner, MODEL_VERSION.create)
    script = read_script(inputs.entry_point, inputs.source_dir, planner)
    draft.take(inputs)
    if not (inputs.image or inputs.framework or _SERVING in inputs.request_overrides):
        planner.refuse("give an image or a framework.", "image", "framework")
    container = plan_container(inputs, script, planner, "image")
    put_container(inputs, container, draft, f"{_SERVING}.Containers.0")
    draft.put(f"{_SERVING}.SupportedContentTypes", split_commas(inputs.content_types), "content_types")
    draft.put(f"{_SERVING}.SupportedResponseMIMETypes", split_commas(inputs.response_types), "response_types")
    statistics = _put_metrics(inputs, draft)
    draft.put(METADATA, inputs.metadata | _origin(inputs, script, planner), "metadata")
    draft.complete(inputs.request_overrides)
    if isinstance(metadata := draft.request.setdefault(METADATA, {}), dict):
        metadata[STEP_KEY] = generated_name("step", 63, inputs.keys, draft.request)
        if inputs.run_key:
            draft.request = registry.with_step_mark(draft.request)
    first = _first_container(draft.request)
    fit_to_image(container, first, inputs.request_overrides)
    check_language_server(first, planner, is_version=True)
    containers = containers_of(draft.request.get(_SERVING))
    check_serving_script(containers, script, planner)
    install_without_index(containers)  # A model of this version is isolated unless it says otherwise.
    if "Tags" in draft.request or MODEL_VERSION.name_field in draft.request:
        planner.refuse("a version has neither tags nor a name. Take them out.", "request_overrides")
    if is_in_pod() and not inputs.run_key and not inputs.dry_run:
        planner.warn("this step has none, so a retry would register a second version.", "run_key")
    draft.live_fields = {MODEL_VERSION.token_field: "is made from the step's key in the metadata"}
    if container.repacking:
        draft.live_fields[_SERVING] = VERSION_IS_LIVE
    elif JOB_KEY in metadata:
        draft.live_fields[METADATA] = "gets the hash of the training job's code, if it had any"
    version = draft.checked()
    return Plan(
        _Registration(
            _group(inputs, planner),
            version,
            container.repacking,
            statistics,
            container.model,
            inputs.output_encryption_key,
            may_be_a_retry=bool(inputs.run_key),
        )
    )


def _first_container(request: Map) -> Any:
    """The one that the step drafts, or None. Overrides may have left anything in its place."""
    containers = value_at(request, f"{_SERVING}.Containers")
    return containers[0] if isinstance(containers, list) and containers else None


def _group(inputs: _RegisterInputs, planner: Planner) -> Call | None:
    if inputs.group.startswith("arn:") or planner.faults:
        return None
    draft = RequestDraft(planner, MODEL_GROUP.create)
    draft.put(MODEL_GROUP.name_field, inputs.group, "group")
    draft.put("Tags", tag_list(inputs.tags), "tags")
    draft.complete({})
    return draft.checked().when("the group does not exist")


def _put_metrics(inputs: _RegisterInputs, draft: RequestDraft) -> tuple[str, bytes] | None:
    """Drafts the metrics. Returns the URI and the content of the file that holds them."""
    values = {name: _number(value) for name, value in inputs.metrics.items()}
    for name in (name for name in values if not math.isfinite(values[name])):
        message = (
            f"{quoted(name)} is {quoted(inputs.metrics[name])}, and no finite number. Put it into metadata."
        )
        draft.planner.refuse(message, "metrics")
    if not values:
        return None
    content, folder = statistics_file(values), draft.planner.staging_folder(inputs)
    uri = s3.join_uri(folder, "metrics", hashlib.sha256(content).hexdigest()[:16], "statistics.json")
    source = {"ContentType": "application/json", "S3Uri": uri}
    draft.put("ModelMetrics.ModelQuality.Statistics", source, "staging_path", "model_artifact_url", "metrics")
    return uri, content


def _number(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (OverflowError, TypeError, ValueError):
        return math.nan


def _origin(inputs: _RegisterInputs, script: Script | None, planner: Planner) -> dict[str, str]:
    for key in (key for key in inputs.metadata if key.startswith(OUR_TAGS)):
        planner.refuse(f"{quoted(key)} is a key that the step writes itself. Choose another.", "metadata")
    job = _JOB_IN_URI.search(inputs.model_artifact_url)
    origin = {JOB_KEY: inputs.training_job or (job[1] if job else ""), RUN_KEY: tag_value(inputs.run_key)}
    if script and script.archive:
        origin[CODE_KEY] = hashlib.sha256(script.archive).hexdigest()[:16]
    elif script:
        origin[CODE_KEY] = _hash_in(script.uri)
    return {key: value for key, value in origin.items() if value}


def _hash_in(uri: str) -> str:
    """The hash in the URI of code that one of our steps uploaded, or ""."""
    return found[1] if (found := _HASH_IN_URI.search(uri)) else ""


def register_model(planned: _Registration, aws: Aws) -> _RegisterOutputs:
    version = registry.own_version(aws, planned.version.request)
    found = None
    if planned.may_be_a_retry:
        with unless_missing():
            found = version.find()
    if found:
        log.info("Adopted the version that an earlier attempt of this step registered.")
    else:
        version.request = _with_its_files(planned, aws)
        if planned.group:
            registry.ensure_group(aws, planned.group)
        version.create()
    found = version.watch(since=None if found else {})
    if not found or found[MODEL_VERSION.status_field] != "Completed":
        details = (
            found and f"is {found[MODEL_VERSION.status_field]}: {found.get('ModelPackageStatusDetails')}"
        )
        raise ServiceError(f"The version {details or 'was registered, but cannot be found. Was it deleted?'}")
    arn = found[MODEL_VERSION.arn_field]
    log.info("The version %s is %s.", arn, found.get("ModelApprovalStatus", "registered"))
    return _RegisterOutputs(model_package_arn=arn, version=found["ModelPackageVersion"])


def _with_its_files(planned: _Registration, aws: Aws) -> Map:
    """Writes what the version points to, and returns its request."""
    request, live = planned.version.request, dict[str, Any]()
    first, repacking = _first_container(request) or {}, planned.repacking
    check_weights(aws, first, repacking, is_isolated=False)
    if repacking:
        repacking.ensure(aws, uri := repacking.current_uri(aws))
        live[_SERVING] = repacking.located(request.get(_SERVING), uri)
    else:
        containers = request.get(_SERVING, {}).get("Containers", [])
        _require_models(aws, containers)
        check_archives(aws, containers, "model_artifact_url")
        if METADATA in planned.version.live_fields:
            with or_warn("The version lacks the hash of its training code."):
                job = find(aws, TRAINING, request[METADATA][JOB_KEY]) or {}
                if code := _hash_in(code_uri(job)):
                    live[METADATA] = request[METADATA] | {CODE_KEY: code}
    if planned.statistics:
        key = s3.encryption(planned.kms_key or _key_of(aws, planned.model))
        s3.write_object(aws, *planned.statistics, ContentType="application/json", **key)
    return planned.version.filled(**live)


def _key_of(aws: Aws, model: str) -> str:
    """The model's KMS key, or "". A bucket that demands it of the model demands it of our files too."""
    with suppress(AwsError, InputError):
        is_object = s3.split_uri(model)[1] and not model.endswith("/")
        return str((s3.head(aws, model) or {}).get("SSEKMSKeyId", "")) if is_object else ""
    return ""


def _require_models(aws: Aws, containers: list[Map]) -> None:
    """Refuses a model whose files do not exist. A later run would take that version for its baseline."""
    for container in containers:
        if not (uri := files_of(container)).startswith("s3://"):
            continue
        try:
            if "ModelDataUrl" in container:
                exists = bool(s3.split_uri(uri)[1] and s3.head(aws, uri))
            else:
                exists = bool(s3_files.objects_under(aws, uri))
        except AwsError:
            continue  # Only the model's role has to be able to read it.
        if not exists:
            raise InputError(f"model_artifact_url: {uri} does not exist. Check the bucket and the path.")


def _rights(step: StepView) -> Grants:
    group, versions = group_arn(step), versions_of_group(step)
    yield Grant("CreateModelPackageGroup DescribeModelPackageGroup", [group])
    if step.has("tags") or step.defaults.get("Model", "Tags"):
        yield Grant("AddTags", [group])
    yield Grant("CreateModelPackage ListModelPackages", [group, versions])
    yield Grant("DescribeModelPackage", [versions])
    # CreateModelPackage takes no role, and checks the image as its caller.
    yield Grant("ecr:BatchGetImage DescribeImages", execution_role.repositories(step))
    yield from container_rights(step)
    if not step.has("entry_point"):
        yield Grant("DescribeTrainingJob", [step.sagemaker("training-job", step.pattern("training_job"))])
    if step.has("metrics"):
        yield from step.s3("ListBucket PutObject", step.staging_folders(), beside_the_model(step, "metrics/"))


OPERATION = Operation(
    "SageMaker - Register Model",
    plan_registration,
    register_model,
    Usage(
        {"group": "digits", "image": examples.PROGRAM["image"], "model_artifact_url": examples.TRAINED_MODEL}
        | {"metrics": {"accuracy": 0.97}},
        often=f"approval_status {examples.CODE_INPUTS}",
        after=("train",),
        own_title="The version",
    ),
    rights=_rights,
    execution_rights=execution_role.for_container,
    creates=(MODEL_VERSION,),
    libraries=needs.SCRIPTS,
)
