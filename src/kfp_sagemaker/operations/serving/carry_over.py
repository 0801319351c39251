"""Makes an update's config from the live one, so that the update changes only what it names.

What is given beats what is live, and what is live beats any default. A setting that the live config lacks
stays absent. Defaults reach only the parts that the update adds, such as a new variant.
"""

import copy
import logging
from dataclasses import dataclass
from typing import Any

from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.client.unknown_fields import UNKNOWN_FIELDS
from kfp_sagemaker.aws.instance_choices import variant_types
from kfp_sagemaker.aws.resources import endpoint_configs, served_models
from kfp_sagemaker.aws.resources.fleet_sizes import FleetSizer
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG
from kfp_sagemaker.aws.resources.live_endpoint import Difference, LiveEndpoint, Revision, differences_between
from kfp_sagemaker.aws.resources.names import OUR_TAGS
from kfp_sagemaker.aws.resources.scaling_rules import Scaling
from kfp_sagemaker.aws.resources.served_models import VARIANT_LISTS, variants_of
from kfp_sagemaker.aws.validation.constraints import Violation, violations
from kfp_sagemaker.aws.validation.rules import request_violations
from kfp_sagemaker.aws.validation.wording import FieldSources
from kfp_sagemaker.core.errors import InputError
from kfp_sagemaker.operations.serving import image_needs, new_config, reserved, side_effects, variant_choice
from kfp_sagemaker.operations.serving.endpoint_inputs import EndpointInputs, Setting, VariantInputs
from kfp_sagemaker.operations.serving.new_config import ASYNC_OUTPUT, CAPTURE
from kfp_sagemaker.step.creation import tag_list
from kfp_sagemaker.step.defaults import Defaults
from kfp_sagemaker.step.defaults_format import value_at
from kfp_sagemaker.step.draft import RequestDraft, nulled_paths
from kfp_sagemaker.step.inputs import Map
from kfp_sagemaker.step.plan import Planner

log = logging.getLogger(__name__)

_CREATE, _NAME = ENDPOINT_CONFIG.create, ENDPOINT_CONFIG.name_field
_SERVING, _SHADOWS = VARIANT_LISTS
_COUNT = "InitialInstanceCount"
CONFIG_LIVE_FIELDS = {
    _NAME: "gets a suffix if another config has the name",
    "Tags": "get the time, the models' versions, and in an update the live config's tags",
}


@dataclass(frozen=True)
class NamedSettings:
    """What a step says of its endpoint's config. This is the `ConfigChange` of a deployment.

    Attributes:
        overrides: The request overrides for CreateEndpointConfig.
        planned: The request for a new endpoint. In an update it may have gaps, which the live config fills.
        gaps: The faults that the request has while there is no live config to fill them.
        training_plan: The input of that name, as the user wrote it.
        model_to_come: The containers of the first variant's model, where the step makes that model itself.
            It may not exist yet, and may name its image by a digest, which tells less than a tag.
    """

    inputs: EndpointInputs
    variants: tuple[VariantInputs, ...]
    overrides: Map
    scaling: Scaling | None
    defaults: Defaults
    endpoint_name: str
    planned: Map
    planned_sources: FieldSources
    gaps: tuple[str, ...]
    training_plan: str = ""
    model_to_come: Map | None = None

    @property
    def known_models(self) -> dict[str, Map]:
        return {self.variants[0].model: self.model_to_come} if self.model_to_come else {}

    def for_new_endpoint(self, aws: Aws) -> Call:
        if self.gaps:
            raise InputError(
                *self.gaps, f"The endpoint {self.endpoint_name} has no config to take the rest from."
            )
        request = copy.deepcopy(self.planned)
        named = new_config.overridden_fields(self.overrides, request)
        for variant in variants_of(request):
            image_needs.fit_variant(aws, variant, named[variant["VariantName"]], self.known_models)
        reserved.put_own_arn(aws, request, self.training_plan)
        reserved.check_plans(aws, request, {}, self.training_plan)
        request = endpoint_configs.tagged(request, self.endpoint_name, self.inputs.run_key)
        return Call(_CREATE, request, live_fields=CONFIG_LIVE_FIELDS, sources=self.planned_sources)

    def applied_to(self, aws: Aws, live: LiveEndpoint) -> Revision:
        return _Merger(self, aws, live).revision()


class _Merger:
    """Applies the named settings to one state of the endpoint."""

    def __init__(self, named: NamedSettings, aws: Aws, live: LiveEndpoint) -> None:
        self._named, self._inputs, self._aws, self._live = named, named.inputs, aws, live
        self._before = live.settings()
        self._planner = Planner(aws)
        self._draft = RequestDraft(self._planner, _CREATE)
        self._draft.request = live.settings()
        self._draft.attribute_the_rest_to("request_overrides")  # Which is where a live setting is removed.
        # A default's range must not move a fleet that is live.
        self._scaling = None if named.scaling and named.scaling.is_default else named.scaling
        self._former_names: dict[str, str] = {}
        self._named_fields: dict[str, set[str]] = {}  # By the variant's new name.

    def revision(self) -> Revision:
        self._put_endpoint_settings()
        self._put_variants()
        self._put_overrides()
        self._fill_in([part for part in (CAPTURE, ASYNC_OUTPUT) if not value_at(self._before, part)])
        self._draft.request[_NAME] = self._named.planned[_NAME]
        if any(each.is_malformed for each in violations(_CREATE, self._draft.request)):
            self._checked()  # Raises, before anything below reads a value of the wrong type.
        del self._draft.request[_NAME]
        reserved.put_own_arn(self._aws, self._draft.request, self._named.training_plan)
        renewed = self._renewed_models(is_named=True)
        self._fit_to_images(renewed)

        sizer = FleetSizer(self._live, self._scaling, self._former_names)
        counted = [name for name, fields in self._named_fields.items() if _COUNT in fields]
        unseen = sizer.apply_given(self._draft.request, counted) + self._unseen_changes(renewed)
        if not (unseen or self._differences()):
            if self._has_failed:  # It is created again, although nothing changes.
                self._check_plans()
            return Revision(self._checked())

        self._protect_new_parts()
        if self._live.record.is_from_an_earlier_release:
            # The first release did not fill these in, so their absence from its configs was nobody's choice.
            parts = {CAPTURE: "data_capture_config", ASYNC_OUTPUT: "async_inference_config"}
            self._fill_in([part for part, name in parts.items() if self._inputs.was_given(name)])
        keeps_counts = sizer.finish(self._draft.request)
        changes = (*self._differences(), *unseen)
        self._refuse_what_would_be_lost()
        create = self._checked()
        self._check_plans()
        return Revision(create, changes, keeps_counts)

    @property
    def _has_failed(self) -> bool:
        return bool(self._live.endpoint[ENDPOINT.status_field] == "Failed")

    def _check_plans(self) -> None:
        serving = {} if self._has_failed else self._before
        reserved.check_plans(self._aws, self._draft.request, serving, self._named.training_plan)

    def _fit_to_images(self, renewed: list[str]) -> None:
        """Fits each variant that gets another model or other instances. One that serves as it is stays so."""
        before = {each["VariantName"]: each for each in variants_of(self._before)}
        for variant in variants_of(self._draft.request):
            name = variant["VariantName"]
            old = before.get(self._former_names.get(name, name), {})
            if self._has_failed or _hosted(variant) != _hosted(old) or variant.get("ModelName") in renewed:
                named = self._named_fields.get(name, ())
                image_needs.fit_variant(self._aws, variant, named, self._named.known_models)

    def _differences(self) -> list[Difference]:
        after = {key: value for key, value in self._draft.request.items() if key not in (_NAME, "Tags")}
        return differences_between(self._before, after)

    def _names(self, field: str) -> list[str]:
        return [variant["VariantName"] for variant in self._draft.request.get(field, [])]

    def _put_variants(self) -> None:
        request, overrides = self._draft.request, self._named.overrides
        for field in VARIANT_LISTS:
            removed = variant_choice.removed_names(overrides.get(field), self._names(field))
            request[field] = [each for each in request.get(field, []) if each["VariantName"] not in removed]
        if not request[_SHADOWS]:
            del request[_SHADOWS]
        if isinstance(overrides.get(_SERVING), list):
            return  # It replaces them all.
        serverless = self._inputs.serverless_config if self._inputs.was_given("serverless_config") else {}
        numbered = []
        for variant, name in variant_choice.matched(self._named.variants, *map(self._names, VARIANT_LISTS)):
            field = _SHADOWS if name in self._names(_SHADOWS) else _SERVING
            if name == variant_choice.NEW:
                index = len(request[_SERVING])
                new_config.put_new_variant(self._draft, index, variant, serverless, self._scaling)
            else:
                index = self._names(field).index(name)
                self._change_variant(field, index, variant, is_serverless=bool(serverless))
            new_name = self._names(field)[index]
            self._named_fields[new_name] = set(variant.given)
            if name not in (variant_choice.NEW, new_name):
                self._former_names[new_name] = name
            if field == _SERVING:
                numbered.append((variant.number, new_name))
        variant_choice.require_clear_positions(overrides.get(_SERVING), self._names(_SERVING), numbered)
        for index, each in enumerate(request[_SERVING] if serverless else []):
            if "ServerlessConfig" not in each:
                _drop(each, *new_config.INSTANCE_FIELDS, *new_config.POOL_FIELDS)
            merged = each.get("ServerlessConfig", {}) | serverless
            self._draft.put(f"{_SERVING}.{index}.ServerlessConfig", merged, "serverless_config")

    def _change_variant(self, field: str, index: int, variant: VariantInputs, is_serverless: bool) -> None:
        live, settings = self._draft.request[field][index], variant.given
        if is_serverless:
            _drop(settings, *new_config.INSTANCE_FIELDS)
        if "InstanceType" in settings:
            _drop(live, "ServerlessConfig")
            new_config.put_types(self._draft, f"{field}.{index}", settings.pop("InstanceType"))
            if not live.get(_COUNT):
                settings.setdefault(_COUNT, variant.settings[_COUNT])
        elif _COUNT in settings and "ServerlessConfig" in live:
            type_input = variant.settings["InstanceType"].input_name
            message = f"the endpoint is serverless. To move it to instances, give {type_input} too."
            raise InputError(f"{settings[_COUNT].input_name}: {message}")
        for name, setting in settings.items():
            if not _is_implied(name, setting, live):
                self._draft.put(f"{field}.{index}.{name}", setting.value, setting.input_name)

    def _put_endpoint_settings(self) -> None:
        inputs, draft = self._inputs, self._draft
        if inputs.was_given("resource_encryption_key"):
            draft.put("KmsKeyId", inputs.resource_encryption_key, "resource_encryption_key")
        if inputs.was_given("data_capture_config"):
            usual = {} if CAPTURE in self._before else new_config.CAPTURE_EVERYTHING
            if not self._before.get(CAPTURE, {}).get("EnableCapture", True):
                usual = {"EnableCapture": True}
            draft.merge({CAPTURE: usual | inputs.data_capture_config}, "data_capture_config")
        if inputs.was_given("async_inference_config"):
            draft.merge({"AsyncInferenceConfig": inputs.async_inference_config}, "async_inference_config")

    def _put_overrides(self) -> None:
        overrides, unmatched = new_config.with_variants_by_position(
            self._named.overrides, self._draft.request
        )
        if unmatched:
            names = ", ".join(name for field in VARIANT_LISTS for name in self._names(field))
            raise InputError(
                f"request_overrides: the endpoint has no variant {unmatched[0]!r}, only {names}."
            )
        _drop(overrides, _NAME, "Tags")
        for field in VARIANT_LISTS:
            changes = overrides.get(field)
            if isinstance(changes, dict):
                pairs = [(self._names(field)[int(index)], each) for index, each in changes.items()]
            else:
                pairs = [("", each) for each in changes] if isinstance(changes, list) else []
            for name, each in pairs:
                if isinstance(each, dict):
                    new_name = str(each.get("VariantName", name))
                    self._named_fields[new_name] = {*self._named_fields.get(name, ()), *each}
                    if name and new_name != name:
                        self._former_names[new_name] = self._former_names.get(name, name)
        self._draft.merge(overrides, "request_overrides")

    def _fill_in(self, parts: list[str]) -> None:
        """Fills our settings into these parts. A failure folder of ours follows the replies' folder."""
        old, new = value_at(self._before, ASYNC_OUTPUT), value_at(self._draft.request, ASYNC_OUTPUT)
        if old and isinstance(new, dict) and isinstance(folder := new.get("S3OutputPath"), str):
            ours = new_config.failure_folder(old.get("S3OutputPath", ""))
            asked = value_at(self._named.planned, f"{ASYNC_OUTPUT}.S3FailurePath")
            if new.get("S3FailurePath") == ours and asked != ours:
                new["S3FailurePath"] = new_config.failure_folder(folder)
        new_config.fill_in(self._draft.request, self._inputs, self._named.overrides, parts)

    def _protect_new_parts(self) -> None:
        """Gives the team's keys to the parts that the update adds. The live parts stay as they are."""
        defaults, request = self._named.defaults, self._draft.request
        protected = copy.deepcopy(request)
        overrides, _ = new_config.with_variants_by_position(self._named.overrides, request)
        paths = list(defaults.protect(_CREATE, protected, list(nulled_paths(overrides))))
        defaults.drop_unfit_volume_key(protected)
        had_instances = any("ServerlessConfig" not in each for each in variants_of(self._before))
        for path in paths:
            if key := _at(protected, path):
                part = path.rpartition(".")[0]
                if _at(self._before, part) if part else had_instances:
                    log.info("The live config has no %s, so that of the defaults is not used.", path)
                else:
                    self._draft.put(path, key, "defaults")

    def _unseen_changes(self, renewed: list[str]) -> list[Difference]:
        """What an update changes although the config stays: a model or a config that was created again."""
        config, changes = self._live.record.config, []
        if config["CreationTime"] > self._live.endpoint["LastModifiedTime"]:
            changes.append(Difference(f"the config {config[_NAME]}", "as it was deployed", "as it is now"))
        return changes + [
            Difference(f"the model {name}", "as it was deployed", "as it was created again")
            for name in renewed
        ]

    def _renewed_models(self, is_named: bool) -> list[str]:
        """Of the models that stay, and that the step names or not, those that were created again."""
        config, names = self._live.record.config, list[str]()
        for variant in variants_of(self._draft.request):
            if ("ModelName" in self._named_fields.get(variant["VariantName"], ())) == is_named:
                names += {variant.get("ModelName", "")}.intersection(served_models.model_names(config))
        models = served_models.described(self._aws, names)
        return [name for name, model in models.items() if endpoint_configs.is_newer(model, config)]

    def _refuse_what_would_be_lost(self) -> None:
        """Notes a fault for each thing that the update would change without having named it."""
        refuse = self._planner.refuse
        if unknown := self._live.record.config.get(UNKNOWN_FIELDS):
            message = (
                f"its config has {', '.join(unknown)}, which this version of botocore does not know, so the "
                "update would drop that. Use a newer kfp-sagemaker image or botocore."
            )
            refuse(message, "endpoint_name", rule="update-unknown-fields")
        for name in self._renewed_models(is_named=False):
            message = (
                f"its model {name} was created again since it was deployed, so any update would serve the "
                "new one. Name that model too."
            )
            refuse(message, "endpoint_name")
        configs = self._before, self._draft.request
        if not (self._inputs.was_given("resource_encryption_key") or "KmsKeyId" in self._named.overrides):
            for message in side_effects.unfit_key(*configs):
                refuse(message, "endpoint_name", rule="update-volume-key")
        with_new_pools = [name for name, fields in self._named_fields.items() if "InstancePools" in fields]
        for message in side_effects.outdated_pools(*configs, self._former_names, with_new_pools):
            refuse(message, "endpoint_name")
        scaled = () if self._scaling else self._live.minimums() or ()
        for message in side_effects.lost_autoscaling(*configs, self._former_names, scaled):
            refuse(message, "endpoint_name")

    def _tags(self) -> Any:
        """The team's tags, then the live config's, then the given ones. Overrides replace them all."""
        if "Tags" in self._named.overrides:
            return self._named.planned.get("Tags")
        planned = {tag["Key"]: tag["Value"] for tag in self._named.planned.get("Tags", [])}
        given = self._inputs.endpoint_config_tags if self._inputs.was_given("endpoint_config_tags") else {}
        tags = {**planned, **self._live.record.tags, **given}
        return tag_list({key: value for key, value in tags.items() if not key.startswith(("aws:", OUR_TAGS))})

    def _checked(self) -> Call:
        """Applies our rules to the whole request. What AWS has accepted in the live config is no fault."""
        named, draft = self._named, self._draft
        draft.put(_NAME, named.planned[_NAME], "endpoint_config_name")
        draft.put("Tags", self._tags(), "endpoint_config_tags")
        draft.request = endpoint_configs.tagged(draft.request, named.endpoint_name, self._inputs.run_key)
        draft.live_fields |= CONFIG_LIVE_FIELDS
        known = [*request_violations(_CREATE, self._before | {_NAME: named.planned[_NAME]})]
        known += [each for each in request_violations(_CREATE, named.planned) if each.is_warning]
        call = draft.checked(excused=lambda violation: _gist(violation) in map(_gist, known))
        self._planner.raise_faults()
        for warning in self._planner.warnings:
            log.warning("%s", warning.message)
        return call


def _hosted(variant: Map) -> tuple[list[str], list[str]]:
    """A variant's models and its instance types."""
    return served_models.model_names({_SERVING: [variant]}), variant_types(variant)


def _is_implied(field: str, setting: Setting, variant: Map) -> bool:
    """Whether a variant has this setting although its config does not say so."""
    return field == "InitialVariantWeight" and field not in variant and setting.value == 1


def _gist(violation: Violation) -> tuple[Any, ...]:
    """What two violations share if only a variant's position differs."""
    return [step for step in violation.path if isinstance(step, str)], violation.message, violation.value


def _at(holder: Any, path: str) -> Any:
    """The value at a dotted path that may hold positions, or None."""
    for step in path.split("."):
        holder = (
            dict(enumerate(holder)).get(int(step)) if isinstance(holder, list) else (holder or {}).get(step)
        )
    return holder


def _drop(holder: dict[str, Any], *fields: str) -> None:
    for field in fields:
        holder.pop(field, None)
