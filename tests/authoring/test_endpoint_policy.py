"""The printed policies of the steps that change an endpoint, held to the calls that they make."""

import pytest
from kfp import dsl

from kfp_sagemaker import components
from kfp_sagemaker.authoring.compiled.tasks import task_tree
from kfp_sagemaker.authoring.policy import execution_policy, step_policies
from support.chat_endpoint import chat_world
from support.components import BASE, deploy_adapter, deploy_base, language_world
from support.endpoints import deploy, released_world
from support.policies import allows, rights_for
from support.service import ROLE
from support.steps import run

SCALING = {"min": 1, "max": 4, "invocations_per_instance": 100}
ALARMS = "arn:aws:cloudwatch:us-east-1:123456789012:alarm:"


def tree(**steps):
    @dsl.pipeline
    def pipeline():
        for name, inputs in steps.items():
            getattr(components, name)(region="us-east-1", **inputs)

    return task_tree(pipeline.pipeline_spec)


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("deploy", {"update_endpoint": True, "instance_type": "ml.r5.large", "autoscaling": SCALING}),
        ("rollback", {}),
        ("prune", {"keep": 0}),
        ("delete_endpoint", {}),
    ],
)
def test_a_step_is_granted_every_call_that_it_makes(name, inputs):
    world, inputs = released_world(1, autoscaling=SCALING), inputs | {"endpoint_name": "live"}
    deploy(world, "v2", instance_type="ml.c5.large")
    assert ungranted(world, name, inputs) == []


def test_deleting_an_endpoint_is_granted_the_removal_of_its_components():
    assert ungranted(chat_world(), "delete_endpoint", {"endpoint_name": "chat"}) == []


def test_a_pipeline_of_ordinary_endpoints_may_delete_no_component():
    named = {"endpoint_name": "live"}
    policy = step_policies(tree(deploy=named | {"model_name": "m"}, delete_endpoint=named), {})[""]
    arn = "arn:aws:sagemaker:us-east-1:123456789012:inference-component/base"
    assert not allows(policy, "sagemaker:DeleteInferenceComponent", arn)


def test_a_clean_up_is_granted_the_removal_of_its_pipelines_components_and_of_others():
    world = language_world()
    deploy_base(world, autoscaling={"min": 0, "max": 2})
    deploy_adapter(world, name="another-teams")
    work = {"deploy_inference_component": BASE | {"model_name": "v1"}}
    assert ungranted(world, "delete_endpoint", {"endpoint_name": "chat"}, **work) == []


PLAN = "arn:aws:sagemaker:us-east-1:123456789012:training-plan/ours"


@pytest.mark.parametrize("name", ["deploy", "release"])
def test_an_update_may_read_a_versions_image_and_keep_the_pipelines_plan(name):
    update = {"endpoint_name": "live", "model_name": "m"} | (
        {"update_endpoint": True} if name == "deploy" else {}
    )
    policy = step_policies(tree(**{name: update}), {})[""]
    assert allows(policy, "sagemaker:DescribeModelPackage", PLAN.replace("training-plan", "model-package"))
    assert not allows(policy, "sagemaker:UpdateEndpoint", PLAN)
    steps = {"release": update} if name == "release" else {}
    first = {"model_name": "m", "training_plan": "ours", "update_endpoint": name == "deploy"}
    policy = step_policies(tree(deploy=first, **steps), {})[""]
    assert allows(policy, "sagemaker:UpdateEndpoint", PLAN)


def test_a_plan_that_a_request_names_is_granted():
    inputs = {"role": ROLE, "image": "i", "model_artifact_path": "s3://bucket/models"}
    inputs["request_overrides"] = {"ResourceConfig": {"TrainingPlanArn": PLAN}}
    assert allows(step_policies(tree(benchmark=inputs), {})[""], "sagemaker:CreateTrainingJob", PLAN)


def ungranted(world, name, inputs, **other_steps):
    """Runs a step, and returns the rights that it used and its printed policy lacks."""
    aws, needed = world.connect(), set()
    attempt = aws.attempt

    def recording(service, call, /, **request):
        needed.update(rights_for(service, call, request))
        return attempt(service, call, **request)

    aws.attempt = recording
    run(name, aws, **inputs)
    policy = step_policies(tree(**other_steps, **{name: inputs}), {})[""]
    assert needed
    return [right for right in needed if not allows(policy, *right)]


def test_autoscaling_may_try_the_alarm_calls_with_no_name():
    policy = step_policies(tree(deploy={"model_name": "m", "autoscaling": SCALING}), {})[""]
    assert all(allows(policy, f"cloudwatch:{call}", ALARMS) for call in ("PutMetricAlarm", "DeleteAlarms"))


@pytest.mark.parametrize("is_used", [True, False])
def test_the_execution_role_gets_what_replies_topics_and_alarms_need(is_used):
    topic = "arn:aws:sns:us-east-1:123456789012:done"
    output = {"S3OutputPath": "s3://replies/out", "NotificationConfig": {"SuccessTopic": topic}}
    rollout = {"AutoRollbackConfiguration": {"Alarms": [{"AlarmName": "errors"}]}}
    settings = {"async_inference_config": {"OutputConfig": output}, "deployment_config": rollout}
    root = tree(
        model={"image": "i", "role": ROLE}, deploy={"model_name": "m"} | (settings if is_used else {})
    )
    rights = [
        ("sns:Publish", topic),
        ("cloudwatch:DescribeAlarms", f"{ALARMS}errors"),
        ("s3:ListBucket", "arn:aws:s3:::replies"),
    ]
    assert [allows(execution_policy(root, {}), *right) for right in rights] == [is_used] * 3
