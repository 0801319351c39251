"""Works out, from the live endpoint, which model a release is to serve and what that changes."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources import endpoint_configs, served_models
from kfp_sagemaker.aws.resources.deployment import Deployer
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG, MODEL
from kfp_sagemaker.aws.resources.live_endpoint import LiveEndpoint, Revision
from kfp_sagemaker.aws.resources.live_model import is_multi_model
from kfp_sagemaker.aws.resources.names import digest
from kfp_sagemaker.aws.resources.resource import Description, find
from kfp_sagemaker.aws.resources.wanted_deployment import Deployment
from kfp_sagemaker.core.errors import InputError
from kfp_sagemaker.operations.releasing.questions import Question
from kfp_sagemaker.operations.releasing.versions import Version, settings_of
from kfp_sagemaker.operations.serving.carry_over import NamedSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Candidate:
    """A model, and the deployment that would serve it.

    Attributes:
        live: The endpoint as it was found. None for a first release.
        variant: The variant that has the model, in the new config.
        live_variant: That variant as it is now. It may have another name.
        create_model: The request for the model, if the release makes it.
        is_serving: The live variant has this model, or another of the same version.
        is_multi_model: The model is a folder of archives, of which each call names one.
    """

    model_name: str
    deployment: Deployment
    live: LiveEndpoint | None
    revision: Revision
    variant: Description
    live_variant: Description
    create_model: dict[str, Any] | None = None
    is_serving: bool = False
    is_multi_model: bool = False

    @property
    def is_live_already(self) -> bool:
        return self.live is not None and not self.revision.changes


def candidate_of_model(aws: Aws, deployment: Deployment, model_name: str) -> Candidate:
    """For the input model_name."""
    if not (model := find(aws, MODEL, model_name)):
        raise InputError(f"model_name: there is no model {model_name}. Create it with `model`.")
    return replace(_previewed(aws, deployment, model_name), is_multi_model=is_multi_model(model))


def candidate_of_version(aws: Aws, deployment: Deployment, version: Version) -> Candidate:
    """For the input model_package. A live model of that version is kept, if it has the wanted settings."""
    described = version.require_releasable(aws)
    name = version.create_model.request[MODEL.name_field]
    # The model does not exist yet, and its image decides the variant's driver and time-outs.
    named = replace(_named_settings(deployment), model_to_come=described["InferenceSpecification"])
    candidate = _previewed(aws, replace(deployment, change=named), name)
    live_name = candidate.live_variant.get("ModelName")
    live_model = find(aws, MODEL, live_name) if live_name else None
    if live_name and not live_model:
        log.warning("The live model %s was deleted, so its role, VPC and isolation are unknown.", live_name)
    request = version.model_request(described, live_model or _model_of_failed_endpoint(aws, candidate))
    is_serving = version.arn.lower() in map(str.lower, served_models.versions_of(aws, [live_model]))
    if live_model and is_serving and settings_of(live_model) == settings_of(request):
        return candidate if live_name == name else _renamed(aws, candidate, live_model[MODEL.name_field])
    if settings_of(request) != settings_of(version.create_model.request):
        log.info("The new model has the live one's role, VPC and isolation, where those are not given.")
    if (namesake := find(aws, MODEL, name)) and settings_of(namesake) != settings_of(request):
        candidate = _renamed(aws, candidate, f"{name}-{digest(settings_of(request))[:4]}")
    request[MODEL.name_field] = candidate.model_name
    return replace(candidate, create_model=request, is_serving=is_serving)


def require_callable(aws: Aws, candidate: Candidate, checks: Sequence[Question]) -> None:
    """Refuses a model that the checks, or the live endpoint's callers, could not call."""
    live_name = candidate.live_variant.get("ModelName")
    live_model = find(aws, MODEL, live_name) if live_name else None
    if live_model and is_multi_model(live_model) != candidate.is_multi_model:
        raise InputError(
            f"Only one of the new model and the live {live_name} is a folder of models, so every call that "
            "works now would be refused. Release it to another endpoint_name, or use deploy."
        )
    for number, check in enumerate(checks, 1):
        if candidate.is_multi_model and not check.target_model:
            raise InputError(
                f"checks: check {number} needs a target_model, since the model is a folder of them."
            )
        if check.target_model and not candidate.is_multi_model:
            raise InputError(
                f"checks: check {number} has a target_model, and there is one model only. Remove it."
            )


def _model_of_failed_endpoint(aws: Aws, candidate: Candidate) -> Description | None:
    """A failed endpoint's successor keeps its settings, and those of its model are among them."""
    if candidate.live or not (failed := find(aws, ENDPOINT, candidate.deployment.endpoint_name)):
        return None
    before = find(aws, ENDPOINT_CONFIG, failed[ENDPOINT_CONFIG.name_field]) or {}
    name = _live_variant(candidate.variant, candidate.revision.create.request, before).get("ModelName")
    return find(aws, MODEL, name) if name else None


def _previewed(aws: Aws, deployment: Deployment, model_name: str) -> Candidate:
    live, revision = Deployer(aws, deployment).preview()
    config = revision.create.request
    before = live.record.config if live else {}
    _require_clear_variant(before, config, _named_settings(deployment))
    variant = _variant_with(model_name, config, before, _named_settings(deployment))
    if others := set(served_models.model_names(config)) - {model_name, *served_models.model_names(before)}:
        raise InputError(
            f"The new config would also serve {', '.join(sorted(others))}, untested. "
            "Release one model at a time, or use deploy."
        )
    live_variant = _live_variant(variant, config, before)
    is_serving = live_variant.get("ModelName") == model_name and not (
        live and endpoint_configs.is_newer(find(aws, MODEL, model_name), before)
    )
    return Candidate(model_name, deployment, live, revision, variant, live_variant, is_serving=is_serving)


def _require_clear_variant(before: Description, config: Description, named: NamedSettings) -> None:
    """A variant that happens to have the default name is no more meant than the others."""
    names = [each["VariantName"] for each in config["ProductionVariants"]]
    had_several = len(before.get("ProductionVariants", [])) > 1
    if had_several and len(names) > 1 and "VariantName" not in named.variants[0].given:
        raise InputError(
            f"variant_name: it is unclear which of the endpoint's variants ({', '.join(names)}) is to get "
            "the model. Name it."
        )


def _variant_with(model: str, config: Description, before: Description, named: NamedSettings) -> Description:
    """The production variant that gets the model. Another may have it already."""
    having: list[Description] = [
        each for each in config["ProductionVariants"] if each.get("ModelName") == model
    ]
    wanted = named.variants[0].settings["VariantName"].value
    if not having or wanted in (each["VariantName"] for each in config.get("ShadowProductionVariants", [])):
        raise InputError(
            f"variant_name or request_overrides leave no production variant that serves {model}. A shadow "
            "variant answers no user, so change it with deploy."
        )
    return min(
        having, key=lambda each: (each["VariantName"] != wanted, each in before.get("ProductionVariants", []))
    )


def _live_variant(variant: Description, config: Description, before: Description) -> Description:
    """The live variant of that name, or else the one that the update renames."""
    staying = {each["VariantName"] for each in config["ProductionVariants"]}
    live = before.get("ProductionVariants", [])
    same = [each for each in live if each["VariantName"] == variant["VariantName"]]
    return next(iter(same or [each for each in live if each["VariantName"] not in staying]), {})


def _named_settings(deployment: Deployment) -> NamedSettings:
    assert isinstance(deployment.change, NamedSettings)
    return deployment.change


def _renamed(aws: Aws, candidate: Candidate, model_name: str) -> Candidate:
    """The same deployment, of another model than was planned."""
    named = _named_settings(candidate.deployment)
    (variant,) = named.variants
    variant = variant.with_setting("ModelName", replace(variant.settings["ModelName"], value=model_name))
    planned = copy.deepcopy(named.planned)
    for each in planned.get("ProductionVariants", []):
        if each.get("ModelName") == candidate.model_name:
            each["ModelName"] = model_name
    planned = endpoint_configs.tagged(planned, named.endpoint_name, named.inputs.run_key)
    change = replace(named, variants=(variant,), planned=planned)
    return _previewed(aws, replace(candidate.deployment, change=change), model_name)
