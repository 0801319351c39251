"""What the rights of the steps for inference components are made of."""

from kfp_sagemaker.aws.resources.components import log_group
from kfp_sagemaker.aws.resources.kinds import INFERENCE_COMPONENT, MODEL, MODEL_VERSION
from kfp_sagemaker.core.input_traits import Role
from kfp_sagemaker.core.unknown import FROM_OUR_STEP
from kfp_sagemaker.operations.serving.endpoint_rights import component_reading_rights
from kfp_sagemaker.step.rights.grants import Grant, Grants
from kfp_sagemaker.step.rights.shared import log_rights
from kfp_sagemaker.step.rights.view import StepView


def component_names(step: StepView, name_input: str) -> list[str]:
    """The patterns of a component. One that another step names is one that the pipeline deploys."""
    if step.text(name_input).startswith(FROM_OUR_STEP):
        makers = [other for other in step.creators_of(INFERENCE_COMPONENT) if other is not step]
        bases = [other for other in makers if name_input != "base" or not other.has("base")]
        return [other.pattern("name") for other in bases] or ["*"]
    return [step.pattern(name_input)]


def component_arns(step: StepView, name_input: str) -> list[str]:
    return [step.sagemaker(INFERENCE_COMPONENT.arn_type, name) for name in component_names(step, name_input)]


def change_rights(step: StepView, base_input: str) -> Grants:
    """The rights to create, update and replace the step's component, and to scale and follow its base."""
    yield from component_reading_rights(step)
    changes = "CreateInferenceComponent UpdateInferenceComponent DeleteInferenceComponent AddTags DeleteTags"
    yield Grant(changes, component_arns(step, "name"))
    yield Grant("ListTags", [step.sagemaker(INFERENCE_COMPONENT.arn_type, "*")])
    yield Grant("UpdateInferenceComponentRuntimeConfig", component_arns(step, base_input))
    yield from (log_rights(step, log_group(name)) for name in component_names(step, base_input))
    # The live model may be anyone's.
    yield Grant("DescribeModel", [step.sagemaker(MODEL.arn_type, "*")])
    yield Grant("DescribeModelPackage", [step.sagemaker(MODEL_VERSION.arn_type, "*")])
    yield Grant("application-autoscaling:DescribeScalableTargets DescribeScalingPolicies", ["*"])
    yield from _weights_rights(step)


def _weights_rights(step: StepView) -> Grants:
    """The rights to list the files of the pipeline's models, and to look for a settings file among them."""
    for maker in step.creators_of(MODEL):
        places = maker.uris(Role.MODEL) + (maker.staging_folders() if maker.has(Role.SCRIPT) else [])
        yield from step.s3("ListBucket GetObject", places)
