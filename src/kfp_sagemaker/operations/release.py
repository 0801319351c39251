"""Tests a model where no user reaches it, makes it live, checks it once more, and approves its version.

It is the safe `deploy`. A release that fails leaves the endpoint as it was.
"""

from dataclasses import replace

from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, MODEL
from kfp_sagemaker.aws.resources.names import Keys, digest
from kfp_sagemaker.aws.resources.release_trials import NAME_PART, trial_calls
from kfp_sagemaker.aws.resources.rollbacks import Rollback, planned_rollback
from kfp_sagemaker.bootstrap import needs
from kfp_sagemaker.core.errors import ServiceError
from kfp_sagemaker.core.moments import read_moment
from kfp_sagemaker.operations.releasing.asking import INVOKE
from kfp_sagemaker.operations.releasing.canary import plan_canary, with_canary
from kfp_sagemaker.operations.releasing.inputs import ReleaseInputs
from kfp_sagemaker.operations.releasing.procedure import Releaser
from kfp_sagemaker.operations.releasing.questions import read_checks
from kfp_sagemaker.operations.releasing.rights import name_stem, release_execution_rights, release_rights
from kfp_sagemaker.operations.releasing.trial_endpoint import plan_trial_endpoint
from kfp_sagemaker.operations.releasing.versions import plan_version
from kfp_sagemaker.operations.releasing.work import Release
from kfp_sagemaker.operations.serving.deployment_plan import Target, plan_deployment
from kfp_sagemaker.operations.serving.endpoint_inputs import Setting, VariantInputs
from kfp_sagemaker.step.artifacts import Html, with_report
from kfp_sagemaker.step.creation import refuse_unused
from kfp_sagemaker.step.definition import Operation, Outputs, Usage, output
from kfp_sagemaker.step.plan import Plan, Planner

# A retry may change these, and still take up an earlier attempt's tests.
_BESIDE_THE_TESTS = ("on_cancel", "quota_wait", "defaults", "staging_path", "output_encryption_key")


class _ReleaseOutputs(Outputs):
    endpoint_name: str = output("The endpoint's name.")
    endpoint_config_name: str = output("The config that is live.")
    previous_endpoint_config_name: str = output("The config that it replaced, or blank.")
    report: Html = output("Both models' errors and latencies, and how far they agree.")


def plan_release(inputs: ReleaseInputs, planner: Planner) -> Plan[Release]:
    _check_model_inputs(inputs, planner)
    # It is the same with no run key too, so that a command which is run again finds its temporary endpoint.
    identity = [inputs.run_key, inputs.step_key, inputs.loop_key, inputs.endpoint_name]
    identity += [inputs.model_package, inputs.model_name]
    name = name_stem(inputs.name_prefix, inputs.endpoint_name) + NAME_PART + digest(identity)
    version = plan_version(inputs, name, planner) if inputs.model_package else None
    target = Target(inputs.endpoint_name, [_variant(inputs, name)], config_name=inputs.endpoint_config_name)
    deployment = plan_deployment(inputs, target, planner)
    if deployment.endpoint_name != inputs.endpoint_name and inputs.endpoint_name:
        planner.refuse(
            "only endpoint_name can name the endpoint. Take EndpointName out.", "request_overrides"
        )
    if canary := plan_canary(inputs, name, planner):
        deployment = with_canary(deployment, canary)
    since = None
    with planner.reading("replay_since"):
        since = read_moment(inputs.replay_since)
    folder = inputs.staging_path or planner.defaults.folder
    saves_report = "report" in planner.wanted and bool(folder or inputs.role)
    assert deployment.undo
    undo = deployment.undo
    release = Release(
        name=name,
        run_key=inputs.run_key,
        inputs_digest=digest(inputs.model_dump(exclude=set(_BESIDE_THE_TESTS), warnings=False)),
        model_name=inputs.model_name,
        version=version,
        trial_endpoint=plan_trial_endpoint(name, deployment, inputs.run_key),
        invoke=INVOKE,
        trial_calls=trial_calls(name),
        canary=canary,
        deployment=deployment,
        rollback=_way_back(deployment.endpoint_name, inputs.quota_wait),
        removal=replace(undo, endpoint=undo.endpoint.when("a first release fails after the switch")),
        checks=read_checks(inputs.checks, planner),
        replay_since=since,
        replay_limit=inputs.replay_limit,
        min_agreement=inputs.min_agreement,
        folder=folder,
        report_folder=planner.staging_folder(inputs) if saves_report else "",
        report_key=inputs.output_encryption_key,
    )
    names = {"endpoint_name": deployment.endpoint_name, "endpoint_config_name": deployment.config_name}
    return Plan(release, names)


def _check_model_inputs(inputs: ReleaseInputs, planner: Planner) -> None:
    if bool(inputs.model_package) == bool(inputs.model_name):
        planner.refuse("give either model_package or model_name.", "model_package", "model_name")
    elif inputs.model_name:
        network = ("vpc_subnets", "vpc_security_group_ids", "network_isolation")
        refuse_unused(inputs, planner, "model_name", *network)
        if inputs.was_given("role"):
            planner.notes.append(f"The model {inputs.model_name} acts as its own role, whatever role says.")


def _variant(inputs: ReleaseInputs, trial_name: str) -> VariantInputs:
    variant = VariantInputs.read(
        inputs,
        VariantName="variant_name",
        ModelName="model_name",
        InitialVariantWeight="initial_variant_weight",
        InitialInstanceCount="initial_instance_count",
        InstanceType="instance_type",
    )
    if inputs.model_name:
        return variant
    return variant.with_setting("ModelName", Setting(trial_name, "model_package", is_given=True))


def _way_back(endpoint_name: str, quota_wait: int) -> Rollback:
    """It has no keys, since the trial's notes are what tells a retry that it has gone back."""
    rollback = planned_rollback(endpoint_name, Keys(), reject=False, quota_wait=quota_wait)
    update = rollback.deployment.update
    assert update
    update = replace(update, only_if="the release fails after the switch", listed_under="recovery_calls")
    return replace(
        rollback,
        tag=replace(rollback.tag, only_if=update.only_if, listed_under=update.listed_under),
        deployment=replace(rollback.deployment, update=update, scaling_calls=(), shows_log=False),
    )


def release(planned: Release, aws: Aws) -> _ReleaseOutputs:
    releaser = Releaser(aws, planned)
    try:
        live, previous = releaser.run()
    except ServiceError as error:
        if not planned.report_folder:
            raise
        place = {"S3OutputPath": planned.report_folder, "KmsKeyId": planned.report_key}
        raise with_report(aws, error, place, planned.name, releaser.report(str(error))) from None
    return _ReleaseOutputs(
        endpoint_name=planned.deployment.endpoint_name,
        endpoint_config_name=live,
        previous_endpoint_config_name=previous,
        report=Html(releaser.report()),
    )


OPERATION = Operation(
    "SageMaker - Release Model",
    plan_release,
    release,
    Usage(
        {"endpoint_name": "digits-api", "model_name": "digits", "instance_type": "ml.m5.large"}
        | {"checks": [{"body": ",".join(["0,0,0,9,9,0,0,0"] * 8), "content_type": "text/csv"}]},
        often="model_package role replay_since min_agreement canary_percent",
        after=("train", "model"),
        own_title="Tests, scaling and traffic",
    ),
    rights=release_rights,
    execution_rights=release_execution_rights,
    creates=(ENDPOINT, MODEL),
    converges=True,
    libraries=(*needs.SCRIPTS, *needs.REPORTS, "numpy"),
)
