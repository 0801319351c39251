"""The printed policies of a pipeline that serves adapters, held to the calls that its steps make."""

import pytest
from kfp import dsl

from kfp_sagemaker import components
from kfp_sagemaker.authoring.compiled.tasks import task_tree
from kfp_sagemaker.authoring.policy import execution_policy, step_policies
from kfp_sagemaker.core.errors import ServiceError
from support.components import BASE, TO_ZERO, VLLM, language_world, put_adapter, scale_to
from support.policies import allows, rights_for
from support.service import ROLE
from support.steps import run

COMPONENTS = "arn:aws:sagemaker:us-east-1:123456789012:inference-component/"
HERE = {"region": "us-east-1"}


@pytest.fixture(scope="module")
def root():
    @dsl.pipeline
    def adapt():
        fit = components.train(**HERE, role=ROLE, image="i", model_artifact_path="s3://bucket/trained")
        for weights in ("crash", "v1", "v2"):
            model = components.model(
                **HERE, role=ROLE, image=VLLM, model_artifact_url=f"s3://bucket/{weights}/"
            )
        base = components.deploy_inference_component(
            **HERE, **BASE, model_name=model.output, autoscaling=TO_ZERO
        )
        components.deploy_adapter(
            **HERE, name="task", base=base.outputs["name"], adapter_url=fit.outputs["model"]
        )

    return task_tree(adapt.pipeline_spec)


def lacking(policy, world, operation, fails=False, **inputs):
    aws, needed = world.connect(), set()
    attempt = aws.attempt

    def recording(service, call, /, **request):
        needed.update(rights_for(service, call, request))
        return attempt(service, call, **request)

    aws.attempt = recording
    if fails:
        with pytest.raises(ServiceError):
            run(operation, aws, **inputs)
    else:
        run(operation, aws, **inputs)
    assert needed
    return [right for right in needed if not allows(policy, *right)]


def test_the_steps_are_granted_every_call_that_they_make(root):
    world, policy = language_world(), step_policies(root, {})[""]
    for model in ("crash", "v1", "v2"):
        inputs = BASE | {"model_name": model, "autoscaling": TO_ZERO}
        assert lacking(policy, world, "deploy_inference_component", model == "crash", **inputs) == []
    for key in ("trained/1/model.tar.gz", "trained/2/model/"):
        put_adapter(world, key)
        scale_to(world, 0)
        inputs = {"name": "task", "base": "base", "adapter_url": f"s3://bucket/{key}"}
        assert lacking(policy, world, "deploy_adapter", **inputs) == []

    @dsl.pipeline
    def clean_up():
        components.delete_inference_component(**HERE, name="base")

    policy = step_policies(task_tree(clean_up.pipeline_spec), {})[""]
    assert lacking(policy, world, "delete_inference_component", name="base") == []


def test_they_may_change_no_other_component_and_pass_no_other_role(root):
    policy = step_policies(root, {})[""]
    for verb in ("Create", "Update", "Delete"):
        assert not allows(policy, f"sagemaker:{verb}InferenceComponent", f"{COMPONENTS}theirs")
    assert not allows(policy, "iam:PassRole", f"{ROLE}-admin")


def test_the_execution_role_reads_the_weights_and_the_adapter(root):
    policy = execution_policy(root, {})
    keys = ("v1/model.safetensors", "trained/1/model.tar.gz", "private/a")
    assert [allows(policy, "s3:GetObject", f"arn:aws:s3:::bucket/{key}") for key in keys] == [
        True,
        True,
        False,
    ]
