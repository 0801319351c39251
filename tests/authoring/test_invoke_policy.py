"""The printed policies of `invoke` and `model`, held to the calls for components, streams and folders."""

import pytest
from kfp import dsl

from kfp_sagemaker import components
from kfp_sagemaker.authoring.compiled.tasks import task_tree
from kfp_sagemaker.authoring.policy import execution_policy, step_policies
from support.local import archive
from support.policies import allows, rights_for
from support.service import ROLE
from support.simulated import World
from support.sleeping import sleeping_world
from support.steps import run

COMPONENT = "arn:aws:sagemaker:us-east-1:123456789012:inference-component/"


def granted(world, name, **inputs):
    """Runs the step, and checks its policy against its calls. Returns its tree and the rights it used."""

    @dsl.pipeline
    def pipeline():
        getattr(components, name)(region="us-east-1", **inputs)

    aws, needed = world.connect(), set()
    attempt = aws.attempt

    def recording(service, call, /, **request):
        # Both calls need the same right, on the endpoint and on the component.
        needed.update(rights_for(service, call.removesuffix("WithResponseStream"), request))
        if service == "sagemaker-runtime":
            needed.add(("sagemaker:InvokeEndpoint", COMPONENT + request["InferenceComponentName"]))
        return attempt(service, call, **request)

    aws.attempt = recording
    run(name, aws, **inputs)
    root = task_tree(pipeline.pipeline_spec)
    policy = step_policies(root, {})[""]
    assert [right for right in needed if not allows(policy, *right)] == []
    return root, needed


def test_invoke_may_stream_from_an_adapter_and_wake_its_base():
    world = sleeping_world(wakes_for=[])
    world.answer = lambda model, request: [b"ok"]
    _, needed = granted(
        world, "invoke", endpoint_name="chat", inference_component="poet", body="1", stream=True
    )
    assert ("sagemaker:InvokeEndpoint", f"{COMPONENT}base") in needed
    assert ("application-autoscaling:DescribeScalingPolicies", "any") in needed


@pytest.mark.parametrize("multi_model", [False, True])
def test_model_may_write_the_code_and_its_role_may_read_it(multi_model):
    world = World()
    world.objects["b", "models/a.tar.gz"] = world.objects["b", "code.tar.gz"] = archive({"serve.py": ""})
    world.objects["b", "models/weights"] = b"w"
    inputs = {"role": ROLE, "image": "mine", "source_dir": "s3://b/code.tar.gz", "entry_point": "serve.py"}
    root, needed = granted(
        world, "model", model_artifact_url="s3://b/models", multi_model=multi_model, **inputs
    )
    (written,) = [arn for action, arn in needed if action == "s3:PutObject"]
    assert allows(execution_policy(root, {}), "s3:GetObject", written)


def test_invoke_may_list_the_components_that_its_pipeline_deploys():
    @dsl.pipeline
    def pipeline():
        deployed = components.deploy_inference_component(
            endpoint_name="chat", name="base", model_name="m", instance_type="ml.g5.xlarge"
        )
        components.invoke(endpoint_name=deployed.outputs["endpoint_name"], body="1", assume_role=ROLE)

    policy = step_policies(task_tree(pipeline.pipeline_spec), {})[ROLE]
    assert allows(policy, "sagemaker:ListInferenceComponents", "any")
    assert not allows(policy, "sagemaker:InvokeEndpoint", f"{COMPONENT}base")
