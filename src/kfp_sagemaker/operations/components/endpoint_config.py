"""The config of an endpoint for components: it has a role and a network, and no model."""

import copy
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass

from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.client.unknown_fields import UNKNOWN_FIELDS
from kfp_sagemaker.aws.instance_choices import (
    MIXED_FLEET_ROUTING,
    variant_types,
)
from kfp_sagemaker.aws.resources import endpoint_configs
from kfp_sagemaker.aws.resources.component_changes import live_specification
from kfp_sagemaker.aws.resources.components import (
    NAME,
    STATUS,
    Component,
    base_of,
    components_of,
    copy_counts,
)
from kfp_sagemaker.aws.resources.copy_scaling import CopyScaler
from kfp_sagemaker.aws.resources.fleet_sizes import running_counts
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG
from kfp_sagemaker.aws.resources.live_endpoint import Difference, LiveEndpoint, Revision, differences_between
from kfp_sagemaker.aws.resources.names import OUR_TAGS
from kfp_sagemaker.aws.resources.resource import Description
from kfp_sagemaker.operations.components.inputs import BaseInputs
from kfp_sagemaker.operations.components.served_model import ServedModel
from kfp_sagemaker.operations.components.sizes import Demand, instances_for, spare_copies
from kfp_sagemaker.operations.components.specification import check_fit
from kfp_sagemaker.operations.serving.carry_over import CONFIG_LIVE_FIELDS
from kfp_sagemaker.operations.serving.endpoint_inputs import Setting
from kfp_sagemaker.operations.serving.image_needs import fit_variant
from kfp_sagemaker.operations.serving.new_config import (
    overridden_fields,
    put_types,
    with_variants_by_position,
)
from kfp_sagemaker.step.creation import put_vpc, tag_list
from kfp_sagemaker.step.defaults import Defaults
from kfp_sagemaker.step.draft import RequestDraft
from kfp_sagemaker.step.inputs import Map
from kfp_sagemaker.step.plan import Planner

log = logging.getLogger(__name__)

VARIANT_NAME = "AllTraffic"
_CREATE, _NAME = ENDPOINT_CONFIG.create, ENDPOINT_CONFIG.name_field
_VARIANT, _SCALING = "ProductionVariants.0", "ManagedInstanceScaling"
_AMI, _ISOLATION = "InferenceAmiVersion", "EnableNetworkIsolation"
_VPC_INPUTS = ("vpc_security_group_ids", "vpc_subnets")
# What would move, or change the rights of, every component on the endpoint.
_SHARED = re.compile(rf"ExecutionRoleArn|VpcConfig|{_ISOLATION}|.*\.(InstanceType|InstancePools)$")


def draft_new_config(
    draft: RequestDraft, inputs: BaseInputs, overrides: Map, model: ServedModel | None, most_instances: int
) -> None:
    """Fills the draft for a new endpoint. A component gets its network from here, not from its model."""
    own = model.settings if model else {}
    draft.put("ExecutionRoleArn", inputs.role or own.get("ExecutionRoleArn"), "role")
    if own.get("VpcConfig") and not any(map(inputs.was_given, _VPC_INPUTS)):
        draft.put("VpcConfig", own["VpcConfig"], "model_name")
    else:
        put_vpc(draft, "VpcConfig", inputs.vpc_security_group_ids, inputs.vpc_subnets)
    is_chosen = inputs.was_given("network_isolation") or not model
    draft.put(_ISOLATION, inputs.network_isolation if is_chosen else _ISOLATION in own, "network_isolation")
    draft.put("KmsKeyId", inputs.resource_encryption_key, "resource_encryption_key")
    draft.put(f"{_VARIANT}.VariantName", VARIANT_NAME)
    draft.put(f"{_VARIANT}.InitialInstanceCount", 1)
    _put_types(draft, inputs)
    # With a minimum of 0, SageMaker releases every instance that holds no copy.
    scaling = {"Status": "ENABLED", "MinInstanceCount": 0, "MaxInstanceCount": most_instances}
    draft.put(f"{_VARIANT}.{_SCALING}", scaling, "autoscaling", "copies")
    draft.put(f"{_VARIANT}.RoutingConfig", MIXED_FLEET_ROUTING)
    draft.complete(_by_position(draft, overrides))


def _put_types(draft: RequestDraft, inputs: BaseInputs) -> None:
    put_types(draft, _VARIANT, Setting(inputs.instance_type, "instance_type", is_given=True))


def _by_position(draft: RequestDraft, overrides: Map) -> Map:
    variants = overrides.get("ProductionVariants")
    for each in variants.values() if isinstance(variants, dict) else ():
        if each is None or (isinstance(each, dict) and each.get("ModelName")):
            message = "an endpoint for components needs its variant, and without a model. Leave that out."
            draft.planner.refuse(message, "request_overrides")
    overrides, unmatched = with_variants_by_position(overrides, draft.request)
    for key in unmatched:
        draft.planner.refuse(f"there is no variant {key!r}. Write its position, 0.", "request_overrides")
    return overrides


@dataclass(frozen=True, kw_only=True)
class HostConfig:
    """What one base needs of its endpoint's config. This is the `ConfigChange` of its deployment.

    Attributes:
        overrides: The request overrides for CreateEndpointConfig.
        new_model: The model that the base is about to load, or None if it keeps its own.
        demand: Gives what the base asks of an endpoint with these instance types, and raises InputError if
            it cannot run on them.
        is_updated: The base is about to replace its copies.
        may_sleep: The step lets it scale to zero.
    """

    inputs: BaseInputs
    overrides: Map
    defaults: Defaults
    config_name: str
    new_model: ServedModel | None
    demand: Callable[[list[str]], Demand]
    is_updated: bool
    may_sleep: bool

    def for_new_endpoint(self, aws: Aws) -> Call:
        draft = RequestDraft(Planner(aws, defaults=self.defaults), _CREATE)
        draft_new_config(draft, self.inputs, self.overrides, self.new_model, 1)
        self._fit_ami(aws, draft)
        types = variant_types(draft.request["ProductionVariants"][0])
        self._put_range(draft, instances_for([self.demand(types)], types))
        self._check_network(draft)
        return self._checked(draft)

    def applied_to(self, aws: Aws, live: LiveEndpoint) -> Revision:
        draft = RequestDraft(Planner(aws), _CREATE)
        before, draft.request = live.settings(), live.settings()
        draft.attribute_the_rest_to("request_overrides")
        has_failed = live.endpoint[ENDPOINT.status_field] == "Failed"
        hosted = [] if has_failed else components_of(aws, self.inputs.endpoint_name)
        bases = [each for each in hosted if not base_of(each) and each[STATUS] != "Failed"]
        others = [each for each in bases if each[NAME].lower() != self.inputs.name.lower()]
        self._put_named(draft)
        self._fit_ami(aws, draft)
        variant = draft.request["ProductionVariants"][0]
        running = running_counts(live.endpoint).get(variant["VariantName"], 0)
        self._make_room(aws, draft, others, running, keeps_spare=live.record.is_ours)
        self._check_network(draft)
        if changes := differences_between(before, draft.request):
            self._check_changes(draft, live, changes, bases, others)
            if running > 0:  # The new fleet must hold the copies that run.
                draft.put(f"{_VARIANT}.InitialInstanceCount", running)
            kept = {
                key: text for key, text in live.record.tags.items() if not key.startswith(("aws:", OUR_TAGS))
            }
            draft.put("Tags", tag_list(kept))
            return Revision(self._checked(draft), tuple(changes))
        draft.planner.raise_faults()
        return Revision(Call(_CREATE, self._named_and_tagged(draft), live_fields=CONFIG_LIVE_FIELDS))

    def _put_named(self, draft: RequestDraft) -> None:
        inputs = self.inputs
        if inputs.was_given("instance_type"):
            _put_types(draft, inputs)
        if inputs.was_given("role"):
            draft.put("ExecutionRoleArn", inputs.role, "role")
        if inputs.was_given("resource_encryption_key"):
            draft.put("KmsKeyId", inputs.resource_encryption_key, "resource_encryption_key")
        if any(map(inputs.was_given, _VPC_INPUTS)):
            live_vpc = copy.deepcopy(draft.request.get("VpcConfig", {}))
            put_vpc(draft, "VpcConfig", inputs.vpc_security_group_ids, inputs.vpc_subnets)
            if _as_sets(live_vpc) == _as_sets(draft.request.get("VpcConfig", {})):
                draft.put("VpcConfig", live_vpc)
        if inputs.was_given("network_isolation"):
            draft.put(_ISOLATION, inputs.network_isolation, "network_isolation")
        draft.merge(_by_position(draft, self.overrides), "request_overrides")
        # The live settings leave out what is false or empty.
        draft.request = {key: value for key, value in draft.request.items() if value and key != "Tags"}

    def _fit_ami(self, aws: Aws, draft: RequestDraft) -> None:
        """Gives the variant the AMI that the new model needs. The time-outs belong to the component."""
        variant, model = draft.request["ProductionVariants"][0], self.new_model
        named = overridden_fields(self.overrides, draft.request).get(variant["VariantName"], set())
        as_if_served = variant | ({"ModelName": model.name} if model else {})
        fit_variant(aws, as_if_served, named, {model.name: model.description} if model else {})
        variant.pop(_AMI, None)
        draft.put(
            f"{_VARIANT}.{_AMI}",
            as_if_served.get(_AMI),
            "request_overrides" if _AMI in named else "model_name",
        )

    def _make_room(
        self, aws: Aws, draft: RequestDraft, others: list[Description], running: int, keeps_spare: bool
    ) -> None:
        """Widens the range of instances, if need be. One that is not ours gets spare room only to update."""
        variant = draft.request["ProductionVariants"][0]
        own = self.demand(types := variant_types(variant))
        if not (keeps_spare or self.is_updated):
            own = Demand(own.specification, own.most, 0)
        demands = [own]
        for each in others:
            limits = CopyScaler(Component(aws, each[NAME])).limits() or ()
            most = max([copy_counts(each)[1], *limits])
            demands.append(Demand(live_specification(each), most, spare_copies(most, {}) * keeps_spare))
        needed, scaling = instances_for(demands, types), variant.get(_SCALING, {})
        if scaling.get("Status") != "ENABLED":
            if needed <= running and not self.may_sleep:
                return
            scaling = {"Status": "ENABLED", "MinInstanceCount": running, "MaxInstanceCount": running}
        if self.may_sleep:
            scaling = scaling | {"MinInstanceCount": 0}
        draft.put(f"{_VARIANT}.{_SCALING}", scaling, "autoscaling", "copies")
        self._put_range(draft, max(needed, scaling.get("MaxInstanceCount", running)), needed)

    def _put_range(self, draft: RequestDraft, most: int, needed: int = 0) -> None:
        """Sets the most instances. Overrides win, but are refused where they would break a promise."""
        variant = draft.request["ProductionVariants"][0]
        if _SCALING in variant:
            variant[_SCALING]["MaxInstanceCount"] = most
        draft.merge(_by_position(draft, self.overrides), "request_overrides")
        variant = draft.request["ProductionVariants"][0]
        scaling = variant.get(_SCALING, {})
        if scaling.get("Status") != "ENABLED":
            scaling = dict.fromkeys(("MinInstanceCount", "MaxInstanceCount"), variant["InitialInstanceCount"])
        if scaling.get("MaxInstanceCount", most) < (needed or most):
            message = (
                f"they allow {scaling['MaxInstanceCount']} instances, and the copies may need "
                f"{needed or most}, with room for an update. Allow more, or ask for fewer copies."
            )
            draft.planner.refuse(message, "request_overrides", rule="component-resources")
        if self.may_sleep and scaling.get("MinInstanceCount"):
            message = (
                "they keep an instance running, which is billed at zero copies too. Raise autoscaling's min."
            )
            draft.planner.refuse(message, "request_overrides", rule="component-resources")

    def _check_network(self, draft: RequestDraft) -> None:
        """Refuses to take a model out of its VPC or its isolation, unless the step says so."""
        if not (model := self.new_model):
            return
        inputs, config, refuse = self.inputs, draft.request, draft.planner.refuse
        whose = f"the endpoint {inputs.endpoint_name}, whose settings hold for its components,"
        vpc = model.settings.get("VpcConfig")
        is_named = any(map(inputs.was_given, _VPC_INPUTS)) or "VpcConfig" in self.overrides
        if vpc and not is_named and _as_sets(vpc) != _as_sets(config.get("VpcConfig", {})):
            message = (
                f"the model is in a VPC, and {whose} is not in the same. Choose another endpoint_name, or "
                "give vpc_subnets and vpc_security_group_ids to say where the endpoint is to be."
            )
            refuse(message, "model_name")
        if inputs.was_given("network_isolation") or _ISOLATION in self.overrides:
            return
        remedy = "Choose another endpoint_name, or give network_isolation to say how the endpoint is to be."
        if _ISOLATION in model.settings and not config.get(_ISOLATION):
            refuse(f"the model is cut off from the network, and {whose} is not. {remedy}", "model_name")
        elif _ISOLATION not in model.settings and config.get(_ISOLATION) and not model.uris:
            refuse(
                f"the model has to download its weights, and {whose} has no network. {remedy}", "model_name"
            )

    def _check_changes(
        self,
        draft: RequestDraft,
        live: LiveEndpoint,
        changes: list[Difference],
        bases: list[Description],
        others: list[Description],
    ) -> None:
        refuse = draft.planner.refuse
        if unknown := live.record.config.get(UNKNOWN_FIELDS):
            message = (
                f"its config has {', '.join(unknown)}, which this version of botocore does not know, so the "
                "update would drop that. Use a newer kfp-sagemaker image or botocore."
            )
            refuse(message, "endpoint_name", rule="update-unknown-fields")
        shared = [each.shown("{old} there, {new} here") for each in changes if _SHARED.match(each.what)]
        if shared and others:
            message = (
                f"it also runs {', '.join(sorted(each[NAME] for each in others))}, which this step would "
                f"change too: {'; '.join(shared)}. Leave that input out, or choose another endpoint_name."
            )
            refuse(message, "endpoint_name")
        elif shared and bases:  # The copies that run now move first.
            types = variant_types(draft.request["ProductionVariants"][0])
            check_fit(live_specification(bases[0]), None, types, draft.planner)

    def _named_and_tagged(self, draft: RequestDraft) -> Map:
        draft.put(_NAME, self.config_name, "name_prefix")
        return endpoint_configs.tagged(draft.request, self.inputs.endpoint_name, self.inputs.run_key)

    def _checked(self, draft: RequestDraft) -> Call:
        draft.planner.defaults.drop_unfit_volume_key(draft.request)
        draft.request = self._named_and_tagged(draft)
        draft.live_fields |= CONFIG_LIVE_FIELDS
        call = draft.checked()
        draft.planner.raise_faults()
        return call


def _as_sets(vpc: Description) -> dict[str, set[str]]:
    return {key: set(ids) for key, ids in vpc.items()}
