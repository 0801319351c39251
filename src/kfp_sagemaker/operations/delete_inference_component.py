"""Removes an inference component or an adapter, with its autoscaling. A base takes its adapters along.

It waits while the component starts or scales. The endpoint stays.
"""

import logging
from dataclasses import dataclass

from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.session import Aws, or_warn
from kfp_sagemaker.aws.resources import components
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, INFERENCE_COMPONENT
from kfp_sagemaker.aws.resources.resource import find
from kfp_sagemaker.core.inputs import REQUIRED, option
from kfp_sagemaker.operations.serving.endpoint_rights import component_removal_rights
from kfp_sagemaker.step.definition import Operation, Outputs, Usage
from kfp_sagemaker.step.draft import RequestDraft
from kfp_sagemaker.step.inputs import AwsInputs, DryRunInputs
from kfp_sagemaker.step.plan import Plan, Planner
from kfp_sagemaker.step.rights.grants import Grant, Grants
from kfp_sagemaker.step.rights.view import StepView

log = logging.getLogger(__name__)


class _DeleteComponentInputs(DryRunInputs, AwsInputs):
    name: str = option(
        REQUIRED,
        "The component or adapter to remove. If it does not exist, the step succeeds.",
        to=components.NAME,
    )


@dataclass(frozen=True)
class _Removal:
    delete: Call
    upkeep: tuple[Call, ...] = components.REMOVAL_UPKEEP


def plan_deletion(inputs: _DeleteComponentInputs, planner: Planner) -> Plan[_Removal]:
    draft = RequestDraft(planner, components.DELETE)
    draft.take(inputs)
    return Plan(_Removal(draft.checked().when("the component exists")))


def delete_component(removal: _Removal, aws: Aws) -> Outputs:
    name = removal.delete.request[components.NAME]
    if not (removed := components.remove_component(aws, name)):
        log.info("There is no inference component %s.", name)
        return Outputs()
    endpoint = removed[ENDPOINT.name_field]
    with or_warn(f"The endpoint {endpoint} may have nothing left to serve."):
        if not components.components_of(aws, endpoint) and find(aws, ENDPOINT, endpoint):
            log.info(
                "The endpoint %s is empty now. Its instances are billed until delete_endpoint "
                "removes it, or SageMaker releases them.",
                endpoint,
            )
    return Outputs()


def _rights(step: StepView) -> Grants:
    # A base's adapters may be any pipeline's, so only a known adapter narrows the right.
    adapters = [each.pattern("name") for each in step.creators_of(INFERENCE_COMPONENT) if each.has("base")]
    name = step.pattern("name")
    yield from component_removal_rights(step, [name if name in adapters else "*"])
    yield Grant("DescribeEndpoint", [step.sagemaker("endpoint", "*")])


OPERATION = Operation(
    "SageMaker - Delete Inference Component",
    plan_deletion,
    delete_component,
    Usage({"name": "digits-base"}),
    rights=_rights,
    ends=(INFERENCE_COMPONENT,),
    short_name="delete-component",
)
