"""Deletes an endpoint's old configs and their models, and keeps what `rollback` needs.

It deletes only what our steps created for this endpoint, and nothing that is in use.
"""

from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources import pruning
from kfp_sagemaker.core.inputs import REQUIRED, option
from kfp_sagemaker.operations.serving.endpoint_rights import component_reading_rights
from kfp_sagemaker.step.definition import Operation, Outputs, Usage, output
from kfp_sagemaker.step.draft import RequestDraft
from kfp_sagemaker.step.inputs import AwsInputs, DryRunInputs
from kfp_sagemaker.step.plan import Plan, Planner
from kfp_sagemaker.step.rights.grants import Grant, Grants
from kfp_sagemaker.step.rights.view import StepView


class _PruneInputs(DryRunInputs, AwsInputs):
    endpoint_name: str = option(
        REQUIRED,
        "The endpoint whose leftovers to delete. It may have been deleted itself.",
        to="EndpointName",
    )
    keep: int = option(
        3, "How many earlier configs stay, with their models, for `rollback` to go back to.", ge=0
    )


class _PruneOutputs(Outputs):
    deleted: list[str] = output("The names of the configs and models that were deleted.")


def plan_pruning(inputs: _PruneInputs, planner: Planner) -> Plan[pruning.Pruning]:
    draft = RequestDraft(planner, "DescribeEndpoint")
    draft.take(inputs)
    draft.checked()
    return Plan(
        pruning.Pruning(
            inputs.endpoint_name,
            inputs.keep,
            tag=Call("AddTags", {}).when(
                "a config stays whose model was rolled back", ResourceArn="that config's", Tags="say so"
            ),
            delete_model=Call("DeleteModel", {}).when(
                "our step made the model, and only a config that is deleted names it",
                ModelName="that model's",
            ),
            delete_config=Call("DeleteEndpointConfig", {}).when(
                f"our step made the config for {inputs.endpoint_name}, nothing uses it, and it is not among "
                f"the {inputs.keep} that stay",
                EndpointConfigName="that config's",
            ),
        )
    )


def prune(planned: pruning.Pruning, aws: Aws) -> _PruneOutputs:
    return _PruneOutputs(deleted=pruning.prune(aws, planned))


def _rights(step: StepView) -> Grants:
    """It must see all of the account's endpoints, configs and components, to know what they use."""
    yield Grant("ListEndpoints ListEndpointConfigs", ["*"])
    yield Grant("DescribeEndpoint", [step.sagemaker("endpoint", "*")])
    yield from component_reading_rights(step)
    configs, models = [step.sagemaker("endpoint-config", "*")], [step.sagemaker("model", "*")]
    yield Grant("DescribeEndpointConfig ListTags AddTags DeleteEndpointConfig", configs)
    yield Grant("DescribeModel ListTags DeleteModel", models)


OPERATION = Operation(
    "SageMaker - Prune Endpoint History",
    plan_pruning,
    prune,
    Usage({"endpoint_name": "digits", "keep": 3}, after=("train", "model", "deploy")),
    rights=_rights,
    converges=True,
)
