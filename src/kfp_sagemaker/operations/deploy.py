"""Creates or updates an endpoint, and succeeds only once the new config is live.

An update changes only what it names. Every other setting carries over from the live endpoint.
"""

from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources.deployment import Deployer
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG
from kfp_sagemaker.aws.resources.training_plans import RESERVATION, plan_arn, reservation
from kfp_sagemaker.aws.resources.wanted_deployment import Deployment
from kfp_sagemaker.bootstrap import needs
from kfp_sagemaker.core.input_traits import Group
from kfp_sagemaker.core.inputs import option
from kfp_sagemaker.operations.serving.deployment_plan import CONFIG_INPUTS, Target, plan_deployment
from kfp_sagemaker.operations.serving.endpoint_inputs import EndpointInputs, Setting, VariantInputs
from kfp_sagemaker.operations.serving.endpoint_rights import deployment_execution_rights, deployment_rights
from kfp_sagemaker.operations.serving.image_needs import image_rights
from kfp_sagemaker.step.definition import Operation, Outputs, Usage, output
from kfp_sagemaker.step.draft import known_region
from kfp_sagemaker.step.inputs import DEFAULT_INSTANCE_TYPE, AtLeastOne, InstanceTypes, Tags, TrainingPlan
from kfp_sagemaker.step.plan import Plan, Planner
from kfp_sagemaker.step.rights.grants import Grants
from kfp_sagemaker.step.rights.training_plans import endpoint_plan_rights
from kfp_sagemaker.step.rights.view import StepView

# Each field of a variant, with the name of its inputs less their number.
_VARIANT_FIELDS = {
    "VariantName": "variant_name",
    "ModelName": "model_name",
    "InitialVariantWeight": "initial_variant_weight",
    "InitialInstanceCount": "initial_instance_count",
    "InstanceType": "instance_type",
    "AcceleratorType": "accelerator_type",
}
_NUMBERS = (1, 2, 3)
_MODELS = tuple(f"model_name_{number}" for number in _NUMBERS)
_VARIANT_INPUTS = (
    *(f"{stem}_{number}" for number in _NUMBERS for stem in _VARIANT_FIELDS.values()),
    "training_plan",
)
# What an update can change without a new config.
_OTHER_CHANGES = ("autoscaling", "tags", "endpoint_tags", "endpoint_config_tags", "request_overrides")


class _DeployInputs(EndpointInputs):
    endpoint_name: str = option("", "The endpoint's name. Blank generates one.")
    model_name: str = option(
        "", "The model to serve. Another name for `model_name_1`.", same_as="model_name_1"
    )
    instance_type: InstanceTypes = option(
        "",
        "The instance type, or several with commas between. Another name for `instance_type_1`.",
        same_as="instance_type_1",
        group=Group.INSTANCES,
    )
    training_plan: TrainingPlan = option(
        "",
        "The name or ARN of a training plan that you have bought, whose instances variant 1 is to use. "
        "The endpoint stops serving when the plan ends.",
        group=Group.INSTANCES,
    )
    update_endpoint: bool = option(
        False,
        "Update the endpoint if it exists with other settings. Only the inputs that you give change it.",
    )
    endpoint_config_name: str = option(
        "",
        "The new config's name. Blank generates one. With no model, this existing config is deployed.",
        group=Group.NAMES,
    )
    model_name_1: str = option(
        "",
        "The model of variant 1. In an update, blank keeps the live one.",
        group=Group.VARIANTS,
    )
    variant_name_1: str = option(
        "variant-name-1",
        "The name of variant 1. In an update it chooses the variant, if there are several.",
        group=Group.VARIANTS,
    )
    instance_type_1: InstanceTypes = option(
        DEFAULT_INSTANCE_TYPE,
        "The instance type of variant 1. Several, with commas between, are pools in order of preference.",
        group=Group.VARIANTS,
    )
    initial_instance_count_1: AtLeastOne = option(
        1, "The number of instances of variant 1.", group=Group.VARIANTS
    )
    initial_variant_weight_1: float = option(
        1.0, "The share of traffic of variant 1. 0 sends it none.", group=Group.VARIANTS
    )
    accelerator_type_1: str = option(
        "", "Elastic Inference for variant 1, which AWS has retired.", group=Group.LEGACY
    )
    model_name_2: str = option(
        "", "The model of variant 2. Blank adds no such variant.", group=Group.VARIANTS
    )
    variant_name_2: str = option("variant-name-2", "The name of variant 2.", group=Group.VARIANTS)
    instance_type_2: InstanceTypes = option(
        DEFAULT_INSTANCE_TYPE, "The instance type of variant 2.", group=Group.VARIANTS
    )
    initial_instance_count_2: AtLeastOne = option(
        1, "The number of instances of variant 2.", group=Group.VARIANTS
    )
    initial_variant_weight_2: float = option(
        1.0, "The share of traffic of variant 2. 0 sends it none.", group=Group.VARIANTS
    )
    accelerator_type_2: str = option(
        "", "Elastic Inference for variant 2, which AWS has retired.", group=Group.LEGACY
    )
    model_name_3: str = option(
        "", "The model of variant 3. Blank adds no such variant.", group=Group.VARIANTS
    )
    variant_name_3: str = option("variant-name-3", "The name of variant 3.", group=Group.VARIANTS)
    instance_type_3: InstanceTypes = option(
        DEFAULT_INSTANCE_TYPE, "The instance type of variant 3.", group=Group.VARIANTS
    )
    initial_instance_count_3: AtLeastOne = option(
        1, "The number of instances of variant 3.", group=Group.VARIANTS
    )
    initial_variant_weight_3: float = option(
        1.0, "The share of traffic of variant 3. 0 sends it none.", group=Group.VARIANTS
    )
    accelerator_type_3: str = option(
        "", "Elastic Inference for variant 3, which AWS has retired.", group=Group.LEGACY
    )
    endpoint_tags: Tags = option({}, "The older name of `tags`.", group=Group.LEGACY)


class _DeployOutputs(Outputs):
    endpoint_name: str = output("The endpoint's name.")
    endpoint_config_name: str = output("The config that is live.")
    previous_endpoint_config_name: str = output("The config that an update replaced and kept, or blank.")


def plan_deploy(inputs: _DeployInputs, planner: Planner) -> Plan[Deployment]:
    variants = [
        VariantInputs.read(
            inputs, number, **{key: f"{stem}_{number}" for key, stem in _VARIANT_FIELDS.items()}
        )
        for number in _NUMBERS
    ]
    if inputs.training_plan:
        planned = reservation(plan_arn(inputs.training_plan, known_region(planner)))
        setting = Setting(planned, "training_plan", inputs.was_given("training_plan"))
        variants[0] = variants[0].with_setting(RESERVATION, setting)
    target = Target(
        inputs.endpoint_name,
        variants if _makes_a_config(inputs, planner) else None,
        may_update=inputs.update_endpoint,
        config_name=inputs.endpoint_config_name,
        more_tags=inputs.endpoint_tags,
        training_plan=inputs.training_plan,
    )
    deployment = plan_deployment(inputs, target, planner)
    names = {"endpoint_name": deployment.endpoint_name, "endpoint_config_name": deployment.config_name}
    return Plan(deployment, names)


def _makes_a_config(inputs: _DeployInputs, planner: Planner) -> bool:
    """Whether the step drafts a config, or else deploys one that exists. Refuses if it can do neither."""
    if inputs.model_name_1:
        return True
    settings = list(filter(inputs.was_given, [*_VARIANT_INPUTS, *CONFIG_INPUTS]))
    is_update = inputs.update_endpoint and bool(inputs.endpoint_name)
    if inputs.endpoint_config_name:
        settings += ["request_overrides"] if inputs.request_overrides.get(ENDPOINT_CONFIG.create) else []
        if settings:
            remedy = f"Name a model, or drop either endpoint_config_name or {', '.join(settings)}."
            planner.refuse(
                f"it is blank, which deploys an existing config as it is. {remedy}", "model_name_1"
            )
        return False
    if is_update and (settings or any(map(inputs.was_given, _OTHER_CHANGES))):
        return True
    message = (
        "name the model to serve, or give the endpoint_config_name of a config that exists. "
        "To change only a setting, give it with endpoint_name and update_endpoint."
    )
    deciding = ("endpoint_config_name", "endpoint_name", "update_endpoint")
    changing = (*_VARIANT_INPUTS, *CONFIG_INPUTS, *_OTHER_CHANGES) if is_update else ()
    planner.refuse(message, "model_name_1", *deciding, *changing)
    return False


def deploy(wanted: Deployment, aws: Aws) -> _DeployOutputs:
    live, previous = Deployer(aws, wanted).run()
    return _DeployOutputs(
        endpoint_name=wanted.endpoint_name, endpoint_config_name=live, previous_endpoint_config_name=previous
    )


def _rights(step: StepView) -> Grants:
    yield from deployment_rights(
        step,
        models=[step.pattern(name) for name in _MODELS if step.has(name)],
        makes_config=step.has("model_name_1") or not step.has("endpoint_config_name"),
        may_update=step.has("update_endpoint"),
    )
    yield image_rights(step)
    yield from endpoint_plan_rights(step, may_update=step.has("update_endpoint"))


OPERATION = Operation(
    "SageMaker - Deploy Model",
    plan_deploy,
    deploy,
    Usage(
        {"endpoint_name": "digits", "model_name": "digits", "instance_type": "ml.m5.large"},
        often="update_endpoint",
        after=("train", "model"),
        own_title="Scaling and traffic",
    ),
    rights=_rights,
    execution_rights=deployment_execution_rights,
    creates=(ENDPOINT,),
    launcher="deploy.py",
    converges=True,
    libraries=needs.JOBS,
)
