"""Creates a SageMaker model from a trained artifact, and an image or your own serving script."""

import logging
from dataclasses import dataclass

from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources.kinds import MODEL
from kfp_sagemaker.aws.resources.resource import Resource
from kfp_sagemaker.aws.resources.served_models import tagged_model
from kfp_sagemaker.bootstrap import needs
from kfp_sagemaker.core.input_traits import Group, Role, Source
from kfp_sagemaker.core.inputs import option
from kfp_sagemaker.operations.serving.code_delivery import Delivery
from kfp_sagemaker.operations.serving.container import (
    VERSION_IS_LIVE,
    ContainerInputs,
    PlannedContainer,
    check_archives,
    fit_to_image,
    plan_container,
    put_container,
)
from kfp_sagemaker.operations.serving.container_checks import (
    check_downloads,
    check_language_server,
    check_serving_script,
    containers_of,
    install_without_index,
)
from kfp_sagemaker.operations.serving.engine_settings import ENGINE_SETTINGS, changed_from_default
from kfp_sagemaker.operations.serving.model_rights import container_rights, version_arns
from kfp_sagemaker.operations.serving.multi_model import check_multi_model
from kfp_sagemaker.operations.serving.weight_checks import check_weights
from kfp_sagemaker.step import examples
from kfp_sagemaker.step.creation import finish, put_vpc, refuse_unused
from kfp_sagemaker.step.definition import Operation, Outputs, Usage, output
from kfp_sagemaker.step.draft import RequestDraft
from kfp_sagemaker.step.inputs import CreateInputs, Map, VpcInputs
from kfp_sagemaker.step.plan import Plan, Planner
from kfp_sagemaker.step.rights import execution_role
from kfp_sagemaker.step.rights.grants import Grant, Grants
from kfp_sagemaker.step.rights.shared import name_pattern, pass_role
from kfp_sagemaker.step.rights.view import StepView
from kfp_sagemaker.step.script import Script, read_script

log = logging.getLogger(__name__)
_WAYS = ("image", "framework", "model_package", "secondary_containers")
_CONTAINER_FIELDS = {"PrimaryContainer", "Containers"}
_ONE_CONTAINER = (
    *("image", "framework", "model_package"),
    *("model_artifact_url", "environment", "container_host_name"),
)


class _ModelInputs(ContainerInputs, VpcInputs, CreateInputs):
    defaults_sections = ("Model",)

    role: str = option(
        "",
        "The ARN of the IAM role that the model acts as.",
        to="ExecutionRoleArn",
        needed=True,
        role=Role.EXECUTION_ROLE,
        group=Group.ACCOUNT,
    )
    model_name: str = option(
        "", "The model's name; a model of this name and request is adopted. Blank generates one."
    )
    multi_model: bool = option(
        False,
        "`model_artifact_url` is a folder of .tar.gz files. `invoke` names one of them as `target_model`.",
        group=Group.PROGRAM,
    )
    container_host_name: str = option("", "The container's name in logs and metrics.", group=Group.PROGRAM)
    model_package: str = option(
        "",
        "An approved version's ARN, or another model package, in place of an image and an artifact.",
        group=Group.PROGRAM,
        one_of="image",
    )
    secondary_containers: list[Map] = option(
        [],
        "The whole list of containers, in place of all the above.",
        role=Role.MODEL | Role.FOR_PROGRAM,
        group=Group.PROGRAM,
        one_of="image",
    )
    network_isolation: bool = option(
        True,
        "Cut the container off from the network. If you leave this out, a `multi_model` with a script on "
        "scikit-learn or XGBoost is not isolated, since it must download that.",
        to="EnableNetworkIsolation",
        group=Group.NETWORK,
    )


class _ModelOutputs(Outputs):
    model_name: str = output("The model's name.")


@dataclass(frozen=True)
class _PlannedModel:
    create: Call
    generated_name: bool
    container: PlannedContainer


def plan_model(inputs: _ModelInputs, planner: Planner) -> Plan[_PlannedModel]:
    draft = RequestDraft(planner, MODEL.create)
    draft.take(inputs)
    put_vpc(draft, "VpcConfig", inputs.vpc_security_group_ids, inputs.vpc_subnets)
    script = read_script(inputs.entry_point, inputs.source_dir, planner)
    container = _put_containers(inputs, script, draft)
    is_opened = _open_for_download(inputs, container, draft)
    generated = finish(inputs, draft, MODEL, "model_name")
    draft.request = tagged_model(draft.request, "model", inputs.run_key)
    primary = draft.request.get("PrimaryContainer")
    added = fit_to_image(container, primary, inputs.request_overrides)
    check_language_server(primary, planner)
    if added and not generated:
        _keep_variables_of_existing_model(draft, added)
    if container.is_multi_model and isinstance(primary, dict):
        check_multi_model(primary, planner)
    if container.repacking:
        draft.live_fields["PrimaryContainer"] = VERSION_IS_LIVE
    check_serving_script(containers_of(draft.request), script, planner)
    if is_opened or draft.request.get("EnableNetworkIsolation"):
        install_without_index(containers_of(draft.request))
    planned = _PlannedModel(draft.checked(), generated, container)
    check_downloads(planned.create.request, script, planner)
    return Plan(planned, {"model_name": draft.request[MODEL.name_field]})


def _put_containers(inputs: _ModelInputs, script: Script | None, draft: RequestDraft) -> PlannedContainer:
    planner = draft.planner
    for name in ("model_package", "secondary_containers"):
        if getattr(inputs, name):
            if script:
                planner.refuse(f"{name} brings its own code. Give one of the two.", "entry_point", name)
            for setting in changed_from_default(inputs, "multi_model", *ENGINE_SETTINGS):
                planner.refuse(f"{name} brings its own container. Give one of the two.", setting, name)
    if inputs.secondary_containers:
        draft.put("Containers", inputs.secondary_containers, "secondary_containers")
        refuse_unused(inputs, planner, "secondary_containers", *_ONE_CONTAINER)
        return PlannedContainer()
    draft.put("PrimaryContainer.ContainerHostname", inputs.container_host_name, "container_host_name")
    if inputs.model_package:
        draft.put("PrimaryContainer.Environment", inputs.environment, "environment")
        draft.put("PrimaryContainer.ModelPackageName", inputs.model_package, "model_package")
        refuse_unused(inputs, planner, "model_package", "image", "framework", "model_artifact_url")
        return PlannedContainer()
    if not (inputs.image or inputs.framework or inputs.request_overrides.keys() & _CONTAINER_FIELDS):
        planner.refuse("give an image, a framework, a model_package or secondary_containers.", *_WAYS)
    if inputs.multi_model and inputs.model_compression == "None":
        message = "with multi_model, each model must be a .tar.gz. Pack them, and leave this out."
        planner.refuse(message, "model_compression", "multi_model")
    container = plan_container(inputs, script, planner, *_WAYS, is_multi_model=inputs.multi_model)
    put_container(inputs, container, draft, "PrimaryContainer")
    return container


def _open_for_download(inputs: _ModelInputs, container: PlannedContainer, draft: RequestDraft) -> bool:
    """Lifts the isolation of a server that must download its script, unless the user or the team chose it."""
    downloads = container.repacking and container.repacking.delivery is Delivery.DOWNLOAD
    if not downloads or inputs.source_of("network_isolation") is not Source.BUILT_IN:
        return False
    draft.put("EnableNetworkIsolation", False, "network_isolation")
    draft.planner.notes.append(
        "The model is not isolated, since with multi_model this image downloads its script from S3. "
        "A VPC can still confine it."
    )
    return True


def _keep_variables_of_existing_model(draft: RequestDraft, added: list[str]) -> None:
    """A model of a given name is adopted only for the same request, which our additions must not spoil."""
    name, container = draft.request[MODEL.name_field], draft.request["PrimaryContainer"]
    draft.planner.secrets.request_to_send(draft.request)  # So that the reply has our references too.
    found = draft.planner.existing(MODEL, name) if isinstance(name, str) and name else None
    variables = {key: value for key, value in container["Environment"].items() if key not in added}
    if found and found.get("PrimaryContainer", {}).get("Environment", {}) == variables:
        container["Environment"] = variables
        draft.planner.notes.append(
            f"The model {name} exists, and lacks {', '.join(added)}. Choose another name to get those."
        )


def create_model(planned: _PlannedModel, aws: Aws) -> _ModelOutputs:
    request = planned.create.request
    model = Resource(aws, MODEL, request, ours=planned.generated_name)
    primary, is_isolated = request.get("PrimaryContainer", {}), bool(request.get("EnableNetworkIsolation"))
    repacking = planned.container.repacking
    check_weights(aws, primary, repacking, is_isolated=is_isolated)
    if repacking:
        uri = repacking.current_uri(aws)
        model.request = planned.create.filled(PrimaryContainer=repacking.located(primary or None, uri))
        if found := model.find():
            model.adopt(found)  # A name that is taken is refused before the copy is made.
        repacking.ensure(aws, uri)
    check_archives(aws, [model.request.get("PrimaryContainer", {})], "model_artifact_url")
    check_archives(aws, model.request.get("Containers", []), "secondary_containers")
    log.info("%s the %s.", "Created" if model.ensure() else "Adopted", model)
    if repacking and repacking.delivery is Delivery.IN_EACH_ARCHIVE:
        log.info("It serves the copies. For an archive that you add later, run this step again.")
    return _ModelOutputs(model_name=model.name)


def _rights(step: StepView) -> Grants:
    model = [step.sagemaker("model", name_pattern(step, MODEL, "model_name"))]
    yield Grant("CreateModel DescribeModel AddTags", model)
    if step.has("model_package"):
        yield Grant("CreateModel DescribeModelPackage", version_arns(step, "model_package"))
    yield pass_role(step)
    yield from container_rights(step)


OPERATION = Operation(
    "SageMaker - Create Model",
    plan_model,
    create_model,
    Usage(
        examples.PROGRAM | {"model_artifact_url": examples.TRAINED_MODEL, "model_name": "digits"},
        often=examples.CODE_INPUTS,
        after=("train",),
    ),
    rights=_rights,
    execution_rights=execution_role.for_container,
    creates=(MODEL,),
    launcher="create_model.py",
    libraries=needs.SCRIPTS,
)
