"""Starts the new model on a temporary endpoint, which no user knows."""

import copy
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass

from kfp_sagemaker.aws.client import s3
from kfp_sagemaker.aws.client.api_models import input_shape
from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.instance_choices import pools_in_use, variant_types
from kfp_sagemaker.aws.resources import endpoint_configs
from kfp_sagemaker.aws.resources.deployment import Deployer, UpdateFailedError
from kfp_sagemaker.aws.resources.endpoints import Removal
from kfp_sagemaker.aws.resources.fleet_sizes import instances_by_type
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG
from kfp_sagemaker.aws.resources.live_endpoint import LiveEndpoint
from kfp_sagemaker.aws.resources.names import OUR_TAGS, RUN_TAG, tag_value
from kfp_sagemaker.aws.resources.release_trials import TRIAL_TAG, Note, Trial, trial_calls
from kfp_sagemaker.aws.resources.resource import Description, Resource, tags_of
from kfp_sagemaker.aws.resources.wanted_deployment import Deployment
from kfp_sagemaker.core.errors import ServiceError
from kfp_sagemaker.operations.releasing.examination import ModelFaultError
from kfp_sagemaker.operations.serving.new_config import failure_folder
from kfp_sagemaker.step.creation import tag_list

log = logging.getLogger(__name__)

_NAME = ENDPOINT_CONFIG.name_field
# The settings through which users, or their tools, would notice the temporary endpoint.
_LEFT_OUT = ("DataCaptureConfig", "ShadowProductionVariants", "CrossRegionTrafficConfig")
# SageMaker's words for a container that did not come up. Any other reason does not count against a model.
_DID_NOT_START = re.compile(
    r"\bping\b|AlgorithmError|CannotStartContainerError|process exited|Failed to extract model data"
)


@dataclass(frozen=True)
class TrialEndpoint:
    """The calls that make a temporary endpoint."""

    config: Call
    create: Call
    run_key: str
    quota_wait: float


def plan_trial_endpoint(name: str, deployment: Deployment, run_key: str) -> TrialEndpoint:
    only_if = "the model is not live already"
    fields = dict.fromkeys(
        input_shape(ENDPOINT_CONFIG.create).members, "as in the live endpoint's new config"
    )
    fields = {field: words for field, words in fields.items() if field not in (_NAME, *_LEFT_OUT)}
    fields["ProductionVariants"] = "only the released variant, with one instance"
    return TrialEndpoint(
        Call(ENDPOINT_CONFIG.create, {_NAME: name}).when(only_if, **fields),
        Call(ENDPOINT.create, {ENDPOINT.name_field: name, _NAME: name}).when(
            only_if, Tags="the live endpoint's, and the run's"
        ),
        run_key,
        deployment.quota_wait,
    )


def create_config(
    aws: Aws,
    planned: TrialEndpoint,
    trial: Trial,
    config: Description,
    variant: Description,
    notes: Mapping[Note, str],
) -> None:
    """Makes the trial's config out of the request for the config that is to go live."""
    request: Description = copy.deepcopy(config | {"ProductionVariants": [variant], _NAME: trial.name})
    request = {field: value for field, value in request.items() if field not in _LEFT_OUT}
    _make_smallest(request["ProductionVariants"][0])
    if output := request.get("AsyncInferenceConfig", {}).get("OutputConfig"):
        output.pop("NotificationConfig", None)
        if folder := output.get("S3OutputPath"):
            output["S3OutputPath"] = s3.join_uri(folder, trial.name)
            output["S3FailurePath"] = failure_folder(output["S3OutputPath"])
    own = {TRIAL_TAG: trial.label, **{str(note): value for note, value in notes.items() if value}}
    request["Tags"] = tag_list(_users_tags(_as_map(config)) | own)
    request = planned.config.filled(**endpoint_configs.tagged(request, trial.name, planned.run_key))
    resource = Resource(aws, ENDPOINT_CONFIG, request, ours=True)
    resource.ensure()
    if not (found := resource.watch(since={})):
        raise ServiceError(f"The {resource} was created, but cannot be found. Was it deleted?")
    trial.read(found)


def _make_smallest(variant: Description) -> None:
    for field in ("InitialVariantWeight", "ManagedInstanceScaling"):
        variant.pop(field, None)
    if "ServerlessConfig" in variant:
        variant["ServerlessConfig"].pop("ProvisionedConcurrency", None)
    else:
        variant["InitialInstanceCount"] = 1


def start(aws: Aws, planned: TrialEndpoint, trial: Trial, live: LiveEndpoint | None, create: Call) -> None:
    """Returns once the temporary endpoint is in service. `create` would create the real one."""
    tags = _as_map(create.request) | (tags_of(aws, live.endpoint[ENDPOINT.arn_field]) if live else {})
    tags = _users_tags(tags) | {TRIAL_TAG: trial.label}
    if planned.run_key:
        tags[RUN_TAG] = tag_value(planned.run_key)
    calls = trial_calls(trial.name)
    deployment = Deployment(
        endpoint_name=trial.name,
        config_name=trial.name,
        create=Call(ENDPOINT.create, planned.create.filled(Tags=tag_list(tags))),
        undo=Removal(calls.delete_endpoint, calls.delete_config),
        quota_wait=planned.quota_wait,
        beside=instances_by_type(live.record.config, live.endpoint) if live else {},
    )
    try:
        Deployer(aws, deployment).run()
    except UpdateFailedError as error:
        if did_not_start(trial.endpoint.find()):
            raise ModelFaultError(f"The new model did not start. {error}") from None
        raise ServiceError(f"The new model could not be tested. {error}") from None


def pool_in_use(trial: Trial, variant: Description) -> str | None:
    """The type that the temporary endpoint got of a variant's several, or None if there was no choice."""
    if len(variant_types(variant)) < 2:
        return None
    states = (trial.endpoint.find() or {}).get("ProductionVariants", [])
    if used := next((each for state in states for each in pools_in_use(state)), None):
        log.info("The model is tested on %s, and not on the other types.", used)
    return used


def did_not_start(endpoint: Description | None) -> bool:
    """Whether an endpoint's deployment failed for its container, and not for capacity or a right."""
    return bool(_DID_NOT_START.search((endpoint or {}).get("FailureReason", "")))


def _as_map(request: Description) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in request.get("Tags") or []}


def _users_tags(tags: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in tags.items() if not key.startswith(("aws:", OUR_TAGS))}
