"""What the steps rely on of inference components, asked of the simulated account and of the local service."""

import os
from unittest import mock

import pytest

from kfp_sagemaker.aws.client.session import Aws, AwsError
from kfp_sagemaker.aws.resources.components import NAME, STATUS, Component, components_of, copy_counts
from kfp_sagemaker.aws.resources.endpoints import Endpoint
from kfp_sagemaker.aws.resources.kinds import INFERENCE_COMPONENT
from support.local import archive, serving, unique
from support.local_hosting import ONE_GPU, RUNS_PROGRAM, managed
from support.service import ROLE
from support.simulated import Behaviour, World

pytestmark = pytest.mark.slow

SERVES, HANGS = RUNS_PROGRAM["CODE"], "time.sleep(600)"


@pytest.fixture(scope="module", params=["simulated", "local"])
def aws(request, tmp_path_factory):
    """It also has `adapter_url(word)`. An adapter whose word is `bad` does not load."""
    if request.param == "simulated":
        world = World()
        world.serve = lambda model: Behaviour(600 if HANGS in str(model) else 5)
        world.load = lambda url: Behaviour(1, failure="max_lora_rank" * url.endswith("bad"))
        aws = world.connect()
        aws.adapter_url = "s3://bucket/{}".format
        yield aws
        return
    with serving(tmp_path_factory.mktemp("contract")) as cloud, mock.patch.dict(os.environ, cloud.env):
        aws = Aws()
        aws.adapter_url = lambda word: cloud.upload({"a.tar.gz": archive({"w": word})}) + "/a.tar.gz"
        yield aws


def call(aws, operation, **request):
    return aws.attempt("sagemaker", operation, **request)


def refusal(aws, operation, **request):
    with pytest.raises(AwsError) as caught:
        call(aws, operation, **request)
    assert caught.value.code == "ValidationException"
    return caught.value


def specification(aws, code=SERVES):
    container = {"Image": "probe", "Environment": {"CODE": code}}
    call(
        aws,
        "CreateModel",
        ModelName=(name := unique("model")),
        ExecutionRoleArn=ROLE,
        PrimaryContainer=container,
    )
    return {"ModelName": name, "ComputeResourceRequirements": ONE_GPU}


def host(aws, most):
    name = unique("host")
    variant = {"VariantName": "v", "InstanceType": "ml.g5.xlarge", "InitialInstanceCount": 1} | managed(
        1, most
    )
    call(
        aws,
        "CreateEndpointConfig",
        EndpointConfigName=name,
        ExecutionRoleArn=ROLE,
        ProductionVariants=[variant],
    )
    call(aws, "CreateEndpoint", EndpointName=name, EndpointConfigName=name)
    Endpoint(aws, name).watch()
    return name


def base_request(aws, endpoint, code=SERVES):
    request = {NAME: unique("base"), "EndpointName": endpoint, "VariantName": "v"}
    return request | {"Specification": specification(aws, code), "RuntimeConfig": {"CopyCount": 1}}


def settled(aws, operation, request):
    """The component once a change to it, and to its endpoint, is over."""
    component = Component(aws, request[NAME])
    before = component.find() or {}
    call(aws, operation, **request)
    if found := component.at_rest(since=before):
        Endpoint(aws, found["EndpointName"]).watch()
    return found


def test_a_missing_name_has_its_kinds_message(aws):
    for operation in (INFERENCE_COMPONENT.describe, "DeleteInferenceComponent"):
        error = refusal(aws, operation, **{NAME: "absent"})
        assert error.not_found and error.detail == INFERENCE_COMPONENT.missing[1].format(name="absent")


def test_one_that_starts_holds_its_name_takes_no_change_and_outlives_its_endpoint(aws):
    request = base_request(aws, endpoint := host(aws, 1), HANGS)
    call(aws, INFERENCE_COMPONENT.create, **request)
    assert refusal(aws, INFERENCE_COMPONENT.create, **request).already_exists
    name = {NAME: request[NAME]}
    for operation, more in (
        ("DeleteInferenceComponent", {}),
        ("UpdateInferenceComponentRuntimeConfig", {"DesiredRuntimeConfig": {"CopyCount": 0}}),
    ):
        assert "CREATE_IN_PROGRESS" in refusal(aws, operation, **name, **more).detail
    call(aws, "DeleteEndpoint", EndpointName=endpoint)
    assert Endpoint(aws, endpoint).watch() is None
    assert [each[NAME] for each in components_of(aws, endpoint)] == [request[NAME]]


def test_without_room_a_creation_fails_and_an_update_is_rolled_back(aws):
    first = base_request(aws, endpoint := host(aws, 1))
    assert copy_counts(settled(aws, INFERENCE_COMPONENT.create, first)) == (1, 1)
    second = settled(aws, INFERENCE_COMPONENT.create, base_request(aws, endpoint))
    assert second[STATUS] == "Failed" and "not enough hardware resources" in second["FailureReason"]
    assert settled(aws, "DeleteInferenceComponent", {NAME: second[NAME]}) is None
    found = settled(aws, "UpdateInferenceComponent", {NAME: first[NAME], "Specification": specification(aws)})
    assert (found[STATUS], found["Specification"]["ModelName"]) == (
        "InService",
        first["Specification"]["ModelName"],
    )
    assert "not enough hardware resources" in found["FailureReason"]
    call(aws, "DeleteEndpoint", EndpointName=endpoint)


def test_an_adapter_keeps_its_weights_if_new_ones_fail_and_keeps_its_base_from_being_deleted(aws):
    base = settled(aws, INFERENCE_COMPONENT.create, base_request(aws, endpoint := host(aws, 1)))[NAME]
    name, good = {NAME: unique("adapter")}, {"ArtifactUrl": aws.adapter_url("good")}
    wanted = {"BaseInferenceComponentName": base, "Container": good}
    settled(aws, INFERENCE_COMPONENT.create, name | {"EndpointName": endpoint, "Specification": wanted})
    update = name | {"Specification": {"Container": {"ArtifactUrl": aws.adapter_url("bad")}}}
    found = settled(aws, "UpdateInferenceComponent", update)
    assert (found[STATUS], found["Specification"]) == ("InService", wanted)
    assert "max_lora_rank" in found["FailureReason"]
    assert [each[NAME] for each in components_of(aws, endpoint)] == [name[NAME], base]
    assert "adapter" in refusal(aws, "DeleteInferenceComponent", **{NAME: base}).detail
    call(aws, "DeleteEndpoint", EndpointName=endpoint)
