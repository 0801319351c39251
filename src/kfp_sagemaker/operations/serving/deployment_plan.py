"""Plans a deployment: the calls that create or update an endpoint, and what the endpoint's state decides."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kfp_sagemaker.aws.client.api_models import input_shape
from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.instance_choices import read_types, require_at_most
from kfp_sagemaker.aws.resources import endpoint_configs
from kfp_sagemaker.aws.resources.autoscaling import UPDATE_UPKEEP
from kfp_sagemaker.aws.resources.endpoint_updates import KEEPING_COUNTS, KEEPING_COUNTS_IS_LIVE
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG
from kfp_sagemaker.aws.resources.names import digest, name_start
from kfp_sagemaker.aws.resources.scaling_rules import Scaling, instance_types, scaling_calls
from kfp_sagemaker.aws.resources.wanted_deployment import MARK_CONFIG, Deployment, recovery_calls
from kfp_sagemaker.aws.validation.constraints import Violation
from kfp_sagemaker.aws.validation.endpoint_rules import rollout_warnings
from kfp_sagemaker.aws.validation.rules import request_violations
from kfp_sagemaker.aws.validation.wording import as_problem, in_force
from kfp_sagemaker.core.errors import near_miss
from kfp_sagemaker.core.secrets import without_secrets
from kfp_sagemaker.operations.serving import new_config
from kfp_sagemaker.operations.serving.carry_over import CONFIG_LIVE_FIELDS, NamedSettings
from kfp_sagemaker.operations.serving.endpoint_inputs import EndpointInputs, VariantInputs
from kfp_sagemaker.operations.serving.scaling_input import check_scaling, read_scaling
from kfp_sagemaker.step.creation import name_for, tag_list
from kfp_sagemaker.step.draft import RequestDraft
from kfp_sagemaker.step.inputs import Map
from kfp_sagemaker.step.plan import Planner

_CONFIG_NAME = ENDPOINT_CONFIG.name_field
_UPDATE = "UpdateEndpoint"
_CALLS = (ENDPOINT_CONFIG.create, ENDPOINT.create, _UPDATE)
# The inputs that only a new config can take, besides those of its variants.
CONFIG_INPUTS = (
    "serverless_config",
    "async_inference_config",
    "data_capture_config",
    "resource_encryption_key",
)
# The rules that a setting of the live config can satisfy.
_RULES_FOR_GAPS = ("variant-weights", "variant-instances", "variant-model")


@dataclass(frozen=True)
class Target:
    """What an operation's own inputs add to `EndpointInputs`.

    Attributes:
        endpoint_name: Blank generates one.
        variants: What the inputs say of each variant. None deploys the existing config `config_name`.
        may_update: An endpoint that exists may be changed.
        config_name: Blank generates one.
        more_tags: Tags for the endpoint, besides the input `tags`.
        training_plan: The plan that a variant's settings name, as the user wrote it.
    """

    endpoint_name: str
    variants: Sequence[VariantInputs] | None
    may_update: bool = True
    config_name: str = ""
    more_tags: dict[str, str] = field(default_factory=dict)
    training_plan: str = ""


def plan_deployment(inputs: EndpointInputs, target: Target, planner: Planner) -> Deployment:
    """Drafts and checks every call. It knows nothing of the account, so a dry run shows the same."""
    overrides = _overrides(inputs, planner)
    for_config = overrides[ENDPOINT_CONFIG.create]
    scaling = read_scaling(inputs, planner)
    draft, unmatched = None, list[str]()
    if target.variants is not None:
        _check_types(target.variants, planner)
        draft = RequestDraft(planner, ENDPOINT_CONFIG.create)
        unmatched = new_config.draft_new_config(draft, inputs, target.variants, for_config, scaling)

    # The names come before `fill_in`, since a retry must find what any release has named.
    content = draft.request if draft else target.config_name
    chosen_name = overrides[ENDPOINT.create].get(ENDPOINT.name_field) or target.endpoint_name
    name = chosen_name or name_for(inputs, ENDPOINT, content)
    chosen_config = for_config.get(_CONFIG_NAME) or target.config_name
    config_name = chosen_config or name_for(inputs, ENDPOINT_CONFIG, [name, content])
    stem = str(chosen_config or inputs.name_prefix or ENDPOINT_CONFIG.prefix)
    start = stem[:50].rstrip("-") if chosen_config else name_start(stem, ENDPOINT_CONFIG.name_limit)
    may_be_live = target.may_update and bool(chosen_name)

    config, change, successor_name = None, None, ""
    if draft and target.variants is not None:
        if may_be_live:
            named = [[each.number, {k: v.value for k, v in each.given.items()}] for each in target.variants]
            successor_name = f"{start}-{digest([name, content, named])}"
        draft.put(_CONFIG_NAME, config_name, "endpoint_config_name")
        new_config.fill_in(draft.request, inputs, for_config, [new_config.CAPTURE, new_config.ASYNC_OUTPUT])
        draft.request = endpoint_configs.tagged(draft.request, str(name), inputs.run_key)
        config, gaps = _checked_config(draft, unmatched, may_be_live)
        change = NamedSettings(
            inputs, tuple(target.variants), for_config, scaling, planner.defaults,
            str(name), config.request, config.sources, gaps, target.training_plan,
        )  # fmt: skip
        if may_be_live:
            planner.shown["an_update_changes"] = _named(inputs, target.variants, for_config)
    if scaling and not planner.faults:
        check_scaling(scaling, config.request if config else None, may_be_live, planner)

    names = {ENDPOINT.name_field: name, _CONFIG_NAME: config_name}
    create = _endpoint_call(ENDPOINT.create, inputs, target, names, overrides, config, planner)
    update = None
    if target.may_update:
        update = _endpoint_call(_UPDATE, inputs, target, names, overrides, config, planner)
    given_tags = {*target.more_tags, *(inputs.tags if inputs.was_given("tags") else ())}
    tags = [] if planner.faults else create.request.get("Tags", [])
    has_own_tags = "Tags" in overrides[ENDPOINT.create]
    tag_endpoint = Call("AddTags", {"Tags": tags}).when(
        "the endpoint exists", ResourceArn="the endpoint's", Tags="lack the defaults' that the endpoint has"
    )
    return Deployment(
        endpoint_name=name,
        config_name=config_name,
        change=change,
        config=config and _as_shown(config, may_be_live),
        successor_name=successor_name,
        may_rename=target.may_update or not chosen_config,
        create=create,
        update=update,
        tag_endpoint=tag_endpoint if update and tags else None,
        default_tag_keys=frozenset(() if has_own_tags else {tag["Key"] for tag in tags} - given_tags),
        config_tags=tuple(
            inputs.endpoint_config_tags.items() if inputs.was_given("endpoint_config_tags") else ()
        ),
        tag_config=MARK_CONFIG,
        undo=recovery_calls(name),
        quota_wait=inputs.quota_wait,
        on_cancel=inputs.on_cancel,
        scaling=scaling,
        scaling_calls=(*_scaling_calls(scaling, name, config, planner), *(UPDATE_UPKEEP if update else ())),
    )


def _check_types(variants: Sequence[VariantInputs], planner: Planner) -> None:
    for variant in variants:
        setting = variant.settings["InstanceType"]
        with planner.reading(setting.input_name):
            require_at_most(read_types(setting.value))


def _overrides(inputs: EndpointInputs, planner: Planner) -> dict[str, Map]:
    """The input request_overrides, with an entry for every call."""
    overrides: dict[str, Map] = {call: {} for call in _CALLS}
    for call, changes in inputs.request_overrides.items():
        if call in _CALLS and isinstance(changes, dict):
            overrides[call] = changes
        else:
            rule = f"deploy takes a map for each of {', '.join(_CALLS)}, not {call!r}."
            planner.refuse(rule + ("" if call in _CALLS else near_miss(call, _CALLS)), "request_overrides")
    return overrides


def _checked_config(
    draft: RequestDraft, unmatched: list[str], may_be_live: bool
) -> tuple[Call, tuple[str, ...]]:
    """The config for a new endpoint, and those of its faults that a live config may yet mend."""

    def is_gap(violation: Violation) -> bool:
        return may_be_live and (violation.kind == "required" or violation.rule in _RULES_FOR_GAPS)

    planner, call = draft.planner, draft.checked(excused=is_gap)
    no_variant = [
        f"there is no variant {key!r}. Write a variant's name, or its position." for key in unmatched
    ]
    if not may_be_live:
        for message in no_variant:
            planner.refuse(message, "request_overrides")
        return call, ()
    if "ProductionVariants" not in call.request:
        return call, ("model_name: a new endpoint needs a model. Give one, or check endpoint_name.",)
    found = filter(is_gap, in_force(request_violations(call.operation, call.request), planner.skipped))
    gaps = [str(as_problem(violation, call.sources)) for violation in found]
    return call, (*gaps, *(f"request_overrides: {message}" for message in no_variant))


def _as_shown(config: Call, may_be_live: bool) -> Call:
    """The new config for a dry run, which cannot know what the live config holds."""
    fields = input_shape(config.operation).members if may_be_live else ()
    carried = dict.fromkeys(fields, "in an update is the live config's, but for an_update_changes")
    fitted = {"ProductionVariants": "get the AMI and time-outs that an image needs, and a plan's own ARN"}
    return config.when("the endpoint lacks these settings", **fitted | carried | CONFIG_LIVE_FIELDS)


def _named(inputs: EndpointInputs, variants: Sequence[VariantInputs], overrides: Map) -> Map:
    """The inputs that would change a live config."""
    named = {each.input_name: each.value for variant in variants for each in variant.given.values()}
    named |= {name: getattr(inputs, name) for name in CONFIG_INPUTS if inputs.was_given(name)}
    return dict(without_secrets(named | ({"request_overrides": overrides} if overrides else {})))


def _endpoint_call(
    operation: str,
    inputs: EndpointInputs,
    target: Target,
    names: Map,
    overrides: dict[str, Map],
    config: Call | None,
    planner: Planner,
) -> Call:
    """CreateEndpoint or UpdateEndpoint."""
    draft = RequestDraft(planner, operation)
    draft.put(ENDPOINT.name_field, names[ENDPOINT.name_field], "endpoint_name")
    draft.put(_CONFIG_NAME, names[_CONFIG_NAME], "endpoint_config_name")
    draft.put("DeploymentConfig", inputs.deployment_config, "deployment_config")
    live_fields = {_CONFIG_NAME: CONFIG_LIVE_FIELDS[_CONFIG_NAME]} if config else {}
    if operation == _UPDATE:
        only_if = "the endpoint has other settings"
        if KEEPING_COUNTS.keys().isdisjoint(overrides[operation]):
            draft.merge(KEEPING_COUNTS, "update_endpoint")
            live_fields |= KEEPING_COUNTS_IS_LIVE
    else:
        only_if = "the endpoint does not exist, or has failed"
        draft.put("Tags", tag_list(target.more_tags | inputs.tags), "tags", "endpoint_tags")
    draft.complete(overrides[operation])
    # An update's steps are checked against the fleet that it meets.
    if config and not (target.may_update and target.endpoint_name):
        draft.note(rollout_warnings(draft.request, config.request))
    return draft.checked().when(only_if, **live_fields)


def _scaling_calls(scaling: Scaling | None, name: str, config: Call | None, planner: Planner) -> list[Call]:
    """For a dry run. Where the inputs do not say whether the endpoint is asynchronous, the target does."""
    if not scaling or planner.faults:
        return []
    request = config.request if config else {}
    is_async = "AsyncInferenceConfig" in request or scaling.suits_only_async
    variants = list(instance_types(request)) or ["EACH-VARIANT"]
    return [call for variant in variants for call in scaling_calls(name, variant, scaling, is_async)]
