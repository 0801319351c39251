"""Serves a LoRA adapter on a base component, under a name of its own, or replaces its weights.

It checks the adapter's files against the base first, and wakes a base that has scaled to zero.
"""

from kfp_sagemaker.aws.client import s3
from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources.component_changes import ComponentCalls
from kfp_sagemaker.aws.resources.components import NAME
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, INFERENCE_COMPONENT
from kfp_sagemaker.aws.resources.names import RUN_TAG, tag_value, with_tag
from kfp_sagemaker.aws.resources.scaling_rules import copy_wake_alarm
from kfp_sagemaker.bootstrap import needs
from kfp_sagemaker.core.input_traits import Group, Role
from kfp_sagemaker.core.inputs import REQUIRED, option
from kfp_sagemaker.core.unknown import FROM_OUR_STEP
from kfp_sagemaker.operations.components import rights
from kfp_sagemaker.operations.components.adapter_deployment import AdapterDeployer, WantedAdapter
from kfp_sagemaker.operations.serving.endpoint_rights import endpoint_arns
from kfp_sagemaker.step import examples
from kfp_sagemaker.step.creation import tag_list
from kfp_sagemaker.step.definition import Operation, Outputs, Usage, output
from kfp_sagemaker.step.draft import RequestDraft
from kfp_sagemaker.step.inputs import DryRunInputs, StagingInputs, Tags
from kfp_sagemaker.step.plan import Plan, Planner
from kfp_sagemaker.step.rights.grants import Grant, Grants
from kfp_sagemaker.step.rights.view import StepView


class _AdapterInputs(DryRunInputs, StagingInputs):
    defaults_sections = ("Endpoint",)

    name: str = option(
        REQUIRED, "The adapter's name, by which it is invoked. It must be unique in the region.", to=NAME
    )
    base: str = option(
        REQUIRED,
        "The inference component that is to load it.",
        to="Specification.BaseInferenceComponentName",
    )
    adapter_url: str = option(
        REQUIRED,
        "A .tar.gz or a folder in S3, with adapter_config.json and the weights at its root.",
        to="Specification.Container.ArtifactUrl",
        role=Role.MODEL,
    )
    tags: Tags = option({}, "Tags for the adapter, as a map.", role=Role.TAG, group=Group.NAMES)


class _AdapterOutputs(Outputs):
    name: str = output("The adapter's name.")
    endpoint_name: str = output("The endpoint that serves it.")


def plan_adapter(inputs: _AdapterInputs, planner: Planner) -> Plan[WantedAdapter]:
    if inputs.adapter_url:
        with planner.reading("adapter_url"):
            s3.split_uri(inputs.adapter_url)
    draft = RequestDraft(planner, INFERENCE_COMPONENT.create)
    draft.take(inputs)
    draft.put("Tags", tag_list(inputs.tags), "tags")
    list(planner.defaults.complete(ENDPOINT.create, draft.request))  # It takes the team's tags for endpoints.
    draft.request = with_tag(draft.request, RUN_TAG, tag_value(inputs.run_key))
    slash = {"Specification": "gets a slash after a folder's URI"}
    create = draft.checked(excused=lambda violation: violation.path == (ENDPOINT.name_field,))
    update = {NAME: inputs.name, "Specification": {"Container": {"ArtifactUrl": inputs.adapter_url}}}
    calls = ComponentCalls.around(
        create.when("it does not exist", **slash, EndpointName="the base's", Tags="get a hash of its files"),
        Call("UpdateInferenceComponent", update).when("it has another URL", **slash),
        resize_if="autoscaling has put the base to sleep",
        delete_if="it has failed, or its files were overwritten",
    )
    alarm = copy_wake_alarm(inputs.name)
    wanted = WantedAdapter(
        name=inputs.name,
        base=inputs.base,
        url=inputs.adapter_url,
        tags=tuple(inputs.tags.items() if inputs.was_given("tags") else ()),
        calls=calls,
        alarm=alarm.when("the base scales to zero", **alarm.live_fields),
    )
    return Plan(wanted, {"name": inputs.name})


def deploy_adapter(wanted: WantedAdapter, aws: Aws) -> _AdapterOutputs:
    return _AdapterOutputs(name=wanted.name, endpoint_name=AdapterDeployer(aws, wanted).run())


def _rights(step: StepView) -> Grants:
    yield from rights.change_rights(step, "base")
    is_own = step.text("base").startswith(FROM_OUR_STEP)
    hosts = [each for each in step.creators_of(INFERENCE_COMPONENT) if is_own and not each.has("base")]
    endpoints = [arn for each in hosts for arn in endpoint_arns(each)] or [step.sagemaker("endpoint", "*")]
    yield Grant("DescribeEndpoint CreateInferenceComponent", endpoints)
    yield from step.s3("ListBucket GetObject", step.uris(Role.MODEL))
    alarm = copy_wake_alarm(step.pattern("name")).request["AlarmName"]
    yield Grant("cloudwatch:PutMetricAlarm", [step.arn("cloudwatch", f"alarm:{alarm}")])


def _execution_rights(step: StepView) -> Grants:
    yield from step.s3("ListBucket GetObject", step.uris(Role.MODEL))


OPERATION = Operation(
    "SageMaker - Deploy Adapter",
    plan_adapter,
    deploy_adapter,
    Usage(
        {"name": "digits-tuned", "base": "digits-base", "adapter_url": examples.TRAINED_MODEL},
        after=("train", "model", "deploy_inference_component"),
    ),
    rights=_rights,
    execution_rights=_execution_rights,
    creates=(INFERENCE_COMPONENT,),
    converges=True,
    libraries=needs.JOBS,
)
