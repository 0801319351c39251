"""model, deploy, invoke and delete_endpoint against the local service."""

import os
from unittest import mock

import pytest

from kfp_sagemaker.core.errors import InputError, ServiceError
from support import steps
from support.service import BUCKET, ROLE
from support.steps import KEYS, run

IMAGES = steps.IMAGES


@pytest.fixture(scope="module", autouse=True)
def models(local_service):
    with mock.patch.dict(os.environ, local_service.env):
        for reply in ("one", "two", "crash"):
            run("model", model_name=reply, role=ROLE, image="my-image:1", environment={"REPLY": reply})
        yield


@pytest.fixture
def sagemaker(local_service):
    return local_service.client("sagemaker")


@pytest.fixture
def name(request):
    endpoint_name = f"endpoint-{abs(hash(request.node.name))}"
    yield endpoint_name
    run("delete_endpoint", endpoint_name=endpoint_name)


def configs(sagemaker):
    listed = sagemaker.list_endpoint_configs(MaxResults=100)["EndpointConfigs"]
    return {config["EndpointConfigName"] for config in listed}


def answer(name):
    return run("invoke", endpoint_name=name, body="hi", content_type="text/csv")["response"]


def test_a_model_is_adopted_only_for_the_same_request():
    inputs = {"model_name": "one", "role": ROLE, "image": "my-image:1", "environment": {"REPLY": "one"}}
    assert run("model", **inputs) == {"model_name": "one"}
    with pytest.raises(InputError, match=r"PrimaryContainer\.Image: 'my-image:1' there, 'my-image:2' here"):
        run("model", **inputs | {"image": "my-image:2"})
    generated = [run("model", **inputs | KEYS | {"model_name": "", "run_key": key}) for key in "aab"]
    assert generated[0] == generated[1] != generated[2]


def test_deploy_invoke_and_delete(local_service, sagemaker, name):
    before = configs(sagemaker)
    first = run("deploy", endpoint_name=name, model_name_1="one")
    assert run("deploy", endpoint_name=name, model_name_1="one") == first
    with pytest.raises(InputError, match=r"'one' there, 'two' here\nSet update_endpoint"):
        run("deploy", endpoint_name=name, model_name_1="two")
    assert configs(sagemaker) == before | {first["endpoint_config_name"]}
    local_service.client("s3").put_object(Bucket=BUCKET, Key="body", Body="é".encode())
    assert run("invoke", endpoint_name=name, body_uri=f"s3://{BUCKET}/body") == {
        "response": "one application/json é"
    }
    with pytest.raises(ServiceError, match="that is no image"):
        run("invoke", endpoint_name=name, body="bad")
    run("delete_endpoint", endpoint_name=name)
    assert configs(sagemaker) == before
    with pytest.raises(ServiceError, match="not found"):
        answer(name)


@pytest.mark.slow
def test_the_previous_config_is_kept_and_can_be_deployed_again(sagemaker, name):
    inputs = {"endpoint_name": name, "endpoint_config_name": name, "update_endpoint": True}
    run("deploy", **inputs, model_name_1="one")
    assert (
        run("deploy", **inputs, model_name_1="two", tags={"a": "b"})["previous_endpoint_config_name"] == name
    )
    arn = sagemaker.describe_endpoint(EndpointName=name)["EndpointArn"]
    assert sagemaker.list_tags(ResourceArn=arn)["Tags"] == [{"Key": "a", "Value": "b"}]
    assert answer(name) == "two text/csv hi"
    run("deploy", **inputs)
    assert answer(name) == "one text/csv hi"


@pytest.mark.slow
def test_a_failed_creation_and_a_rollback_are_failures_with_the_log(name):
    inputs = {"endpoint_name": name, "update_endpoint": True}
    with pytest.raises(ServiceError, match=r"(?s)is Failed.*the model cannot be loaded"):
        run("deploy", **inputs, model_name_1="crash")
    live = run("deploy", **inputs, model_name_1="one")["endpoint_config_name"]
    with pytest.raises(ServiceError, match=f"rolled back, and still serves {live}"):
        run("deploy", **inputs, model_name_1="crash")
    assert answer(name).startswith("one")


def test_a_config_that_deploy_did_not_make_outlives_the_endpoint(sagemaker, name):
    variant = {
        "VariantName": "a",
        "ModelName": "one",
        "InstanceType": "ml.m5.large",
        "InitialInstanceCount": 1,
    }
    sagemaker.create_endpoint_config(EndpointConfigName=name, ProductionVariants=[variant])
    run("deploy", endpoint_name=name, endpoint_config_name=name)
    run("delete_endpoint", endpoint_name=name)
    assert name in configs(sagemaker)
