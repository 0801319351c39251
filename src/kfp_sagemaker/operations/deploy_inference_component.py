"""Serves a model as an inference component, whose copies share an endpoint's GPUs and can scale to zero.

It creates the endpoint if need be. An update changes only what it names, and an identical model is no update.
"""

from dataclasses import replace

from kfp_sagemaker.aws.client.api_models import input_shape
from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.instance_choices import read_types
from kfp_sagemaker.aws.resources.component_changes import ComponentCalls
from kfp_sagemaker.aws.resources.components import NAME
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG, INFERENCE_COMPONENT, MODEL
from kfp_sagemaker.aws.resources.names import RUN_TAG, tag_value, with_tag
from kfp_sagemaker.aws.resources.scaling_rules import Scaling, copy_scaling_calls
from kfp_sagemaker.aws.resources.wanted_deployment import MARK_CONFIG, Deployment, recovery_calls
from kfp_sagemaker.bootstrap import needs
from kfp_sagemaker.core.errors import near_miss
from kfp_sagemaker.core.input_traits import Source
from kfp_sagemaker.operations.components import rights
from kfp_sagemaker.operations.components.base_deployment import BaseDeployer, WantedBase
from kfp_sagemaker.operations.components.endpoint_config import VARIANT_NAME, draft_new_config
from kfp_sagemaker.operations.components.inputs import BaseInputs
from kfp_sagemaker.operations.components.sizes import (
    ACCELERATORS,
    MEMORY,
    RESOURCES,
    Demand,
    instances_for,
    spare_copies,
)
from kfp_sagemaker.operations.components.specification import check_fit
from kfp_sagemaker.operations.serving import endpoint_rights
from kfp_sagemaker.operations.serving.scaling_input import read_copy_scaling
from kfp_sagemaker.step.creation import name_for, tag_list
from kfp_sagemaker.step.definition import Operation, Outputs, Usage, output
from kfp_sagemaker.step.draft import RequestDraft
from kfp_sagemaker.step.inputs import Map
from kfp_sagemaker.step.plan import Plan, Planner
from kfp_sagemaker.step.rights import execution_role
from kfp_sagemaker.step.rights.grants import Grant, Grants
from kfp_sagemaker.step.rights.shared import pass_role
from kfp_sagemaker.step.rights.view import StepView

_CREATE, _CONFIG_NAME = INFERENCE_COMPONENT.create, ENDPOINT_CONFIG.name_field
_COMPLETED = "is completed from the model, and in an update from the live one"


class _ComponentOutputs(Outputs):
    name: str = output("The component's name.")
    endpoint_name: str = output("The endpoint's name.")


def plan_component(inputs: BaseInputs, planner: Planner) -> Plan[WantedBase] | None:
    config_overrides, overrides = _overrides(inputs, planner)
    scaling = read_copy_scaling(inputs.autoscaling, inputs.was_given("autoscaling"), planner)
    create = _create_call(inputs, overrides, scaling, planner)
    calls = ComponentCalls.around(
        create,
        _update_call(inputs, planner),
        resize_if="it has another number of copies, which autoscaling does not own",
        delete_if="it has failed, or has outlived its endpoint",
    )
    specification = {} if planner.faults else create.request["Specification"]
    if inputs.was_given("instance_type"):
        check_fit(specification, None, read_types(inputs.instance_type), planner)
    scaling_calls = copy_scaling_calls(inputs.name, scaling) if scaling else ()
    wanted = WantedBase(
        inputs=inputs,
        defaults=planner.defaults,
        config_overrides=config_overrides,
        endpoint=_endpoint(inputs, config_overrides, specification, scaling, planner),
        calls=calls,
        named=_named(inputs, overrides, Source.GIVEN),
        for_new=_named(inputs, overrides, Source.TEAM),
        scaling=scaling,
        scaling_calls=tuple(call.when("it is in service", **call.live_fields) for call in scaling_calls),
    )
    return Plan(wanted, {"name": inputs.name, "endpoint_name": inputs.endpoint_name})


def _overrides(inputs: BaseInputs, planner: Planner) -> tuple[Map, Map]:
    """The overrides of the endpoint's config, and those of the component's specification."""
    calls, found = (ENDPOINT_CONFIG.create, _CREATE), {}
    for call, changes in inputs.request_overrides.items():
        if call in calls and isinstance(changes, dict):
            found[call] = changes
        else:
            remedy = "" if call in calls else near_miss(call, calls)
            message = f"it takes a map for {' and for '.join(calls)}, not {call!r}.{remedy}"
            planner.refuse(message, "request_overrides")
    specification = found.get(_CREATE, {}).get("Specification", {})
    if found.get(_CREATE, {}).keys() - {"Specification"} or not isinstance(specification, dict):
        planner.refuse(f"of {_CREATE} it takes only the map Specification.", "request_overrides")
        specification = {}
    if specification.keys() & {"ModelName", "BaseInferenceComponentName"}:
        planner.refuse("name a model with model_name, and a base with deploy_adapter.", "request_overrides")
    return found.get(ENDPOINT_CONFIG.create, {}), specification


def _named(inputs: BaseInputs, overrides: Map, lowest: Source) -> Map:
    """The fields of the specification that come from this source, or from a higher one."""
    values = {ACCELERATORS: "accelerators", MEMORY: "memory_mb"}
    chosen = {key: getattr(inputs, name) for key, name in values.items() if inputs.source_of(name) >= lowest}
    overrides = overrides if inputs.source_of("request_overrides") >= lowest else {}
    own = overrides.get(RESOURCES)
    resources = {key: value for key, value in chosen.items() if value} | (
        own if isinstance(own, dict) else {}
    )
    return overrides | ({RESOURCES: resources} if resources else {})


def _create_call(inputs: BaseInputs, overrides: Map, scaling: Scaling | None, planner: Planner) -> Call:
    draft = RequestDraft(planner, _CREATE)
    draft.put(NAME, inputs.name, "name")
    draft.put(ENDPOINT.name_field, inputs.endpoint_name, "endpoint_name")
    draft.put("VariantName", VARIANT_NAME)
    draft.put("Specification.ModelName", inputs.model_name or "THE-LIVE-ONE", "model_name")
    draft.put(f"Specification.{RESOURCES}.{MEMORY}", inputs.memory_mb, "memory_mb")
    draft.put(f"Specification.{RESOURCES}.{ACCELERATORS}", inputs.accelerators or None, "accelerators")
    copies = scaling.within(inputs.copies) if scaling else inputs.copies
    draft.put("RuntimeConfig.CopyCount", max(copies, 1), "copies")
    draft.put("Tags", tag_list(inputs.tags), "tags")
    list(planner.defaults.complete(ENDPOINT.create, draft.request))  # It takes the team's tags for endpoints.
    draft.merge({"Specification": overrides}, "request_overrides")
    draft.request = with_tag(draft.request, RUN_TAG, tag_value(inputs.run_key))
    return draft.checked().when(
        "the component does not exist, or has failed",
        VariantName="is the endpoint's",
        Specification=_COMPLETED,
        RuntimeConfig="is within the range of any autoscaling that the name has",
        Tags="get a hash of the model's files",
    )


def _update_call(inputs: BaseInputs, planner: Planner) -> Call:
    draft = RequestDraft(planner, "UpdateInferenceComponent")
    draft.put(NAME, inputs.name, "name")
    draft.put("DeploymentConfig", inputs.deployment_config, "deployment_config")
    draft.attribute_the_rest_to("request_overrides")
    return draft.checked().when(
        "the component has other settings, or another model that is not identical",
        Specification=_COMPLETED,
        RuntimeConfig="starts one copy of a component that autoscaling has put to sleep",
        DeploymentConfig="unless given, replaces several copies in turn",
    )


def _endpoint(
    inputs: BaseInputs, overrides: Map, specification: Map, scaling: Scaling | None, planner: Planner
) -> Deployment:
    """The endpoint's calls. Its config is shown as it would be for a new one, before the model is known."""
    most = scaling.most if scaling else max(inputs.copies, 1)
    demand = Demand(
        specification, most, spare_copies(most, {} if planner.faults else inputs.deployment_config)
    )
    draft = RequestDraft(planner, ENDPOINT_CONFIG.create)
    draft_new_config(
        draft, inputs, overrides, None, instances_for([demand], read_types(inputs.instance_type))
    )
    config_name = name_for(inputs, ENDPOINT_CONFIG, [inputs.endpoint_name, draft.request])
    draft.put(_CONFIG_NAME, config_name, "name_prefix")
    if not inputs.role:
        draft.postponed_rules = ("variant-model", "instance-scaling")  # The model will bring its role.
    fields = dict.fromkeys(input_shape(draft.operation).members, _COMPLETED)
    config = draft.checked().when("the endpoint does not exist, or lacks room or these settings", **fields)

    creation = RequestDraft(planner, ENDPOINT.create)
    creation.put(ENDPOINT.name_field, inputs.endpoint_name, "endpoint_name")
    creation.put(_CONFIG_NAME, config_name, "name_prefix")
    update = Call("UpdateEndpoint", dict(creation.request))
    creation.put("Tags", tag_list(inputs.tags), "tags")
    creation.complete({})
    renamed = {_CONFIG_NAME: "gets a suffix if another config has the name"}
    undo = recovery_calls(inputs.endpoint_name)
    only_if = "the endpoint failed earlier, or was created for a component that does not get into service"
    return Deployment(
        endpoint_name=inputs.endpoint_name,
        config_name=config_name,
        config=config,
        may_rename=True,
        create=creation.checked().when("the endpoint does not exist, or has failed", **renamed),
        update=update.when("the endpoint lacks room or these settings", **renamed),
        tag_config=MARK_CONFIG,
        undo=replace(undo, endpoint=undo.endpoint.when(only_if)),
        quota_wait=inputs.quota_wait,
        on_cancel=inputs.on_cancel,
        for_components=True,
    )


def deploy_component(wanted: WantedBase, aws: Aws) -> _ComponentOutputs:
    BaseDeployer(aws, wanted).run()
    return _ComponentOutputs(name=wanted.inputs.name, endpoint_name=wanted.inputs.endpoint_name)


def _rights(step: StepView) -> Grants:
    yield from endpoint_rights.deployment_rights(step, models=[], makes_config=True, may_update=True)
    yield from rights.change_rights(step, "name")
    # AWS holds a new component to the rights on its endpoint too.
    yield Grant("CreateInferenceComponent", endpoint_rights.endpoint_arns(step))
    # A component that has outlived its endpoint goes with its adapters and its autoscaling.
    names = [each.pattern("name") for each in step.creators_of(INFERENCE_COMPONENT)]
    yield from endpoint_rights.component_removal_rights(step, names)
    makers = step.creators_of(MODEL)
    yield from map(pass_role, [step] if step.roles() or not makers else makers)
    images = [each for maker in makers or [step] for each in execution_role.repositories(maker)]
    yield Grant("ecr:BatchGetImage", images)


def _execution_rights(step: StepView) -> Grants:
    """The endpoint's role starts the containers, of the pipeline's models too."""
    for each in step.creators_of(MODEL) or [step]:
        yield from execution_role.for_container(each)
    yield from execution_role.for_network(step)
    yield from endpoint_rights.deployment_execution_rights(step)


OPERATION = Operation(
    "SageMaker - Deploy Inference Component",
    plan_component,
    deploy_component,
    Usage(
        {
            "endpoint_name": "shared",
            "name": "digits-base",
            "model_name": "digits",
            "instance_type": "ml.m5.large",
            "autoscaling": {"min": 0, "max": 2},
        },
        often="role accelerators copies",
        after=("train", "model"),
        own_title="Updates",
    ),
    rights=_rights,
    execution_rights=_execution_rights,
    creates=(ENDPOINT, INFERENCE_COMPONENT),
    converges=True,
    libraries=needs.JOBS,
    short_name="deploy-component",
)
