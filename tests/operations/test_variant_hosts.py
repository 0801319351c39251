"""The hosts that `deploy` asks for: instance pools, and what a language model's image needs."""

import pytest

from kfp_sagemaker.aws.language_images import CUDA_12_AMI, CUDA_13_AMI, STARTUP_TIMEOUTS
from kfp_sagemaker.aws.resources.fleet_sizes import instances_by_type
from kfp_sagemaker.core.errors import InputError
from support.endpoints import LIVE, deploy, hosting_world, live_config
from support.steps import run

A, B, CPU = "ml.g6e.xlarge", "ml.g5.xlarge", "ml.m5.large"
AMI, HEALTH = "InferenceAmiVersion", "ContainerStartupHealthCheckTimeoutInSeconds"
_REGISTRY = "763104351884.dkr.ecr.us-east-1.amazonaws.com"
IMAGES = {
    "older": f"{_REGISTRY}/vllm:0.11.0-gpu-py312-cu128-ubuntu22.04-sagemaker",
    "newer": f"{_REGISTRY}/vllm:0.30.0-gpu-py312-cu130-ubuntu22.04-sagemaker",
}


@pytest.fixture
def world():
    world = hosting_world()
    for name, image in IMAGES.items():
        world.connect().call("sagemaker", "CreateModel", ModelName=name, PrimaryContainer={"Image": image})
    return world


def variant(world):
    return live_config(world)["ProductionVariants"][0]


def pools(*types):
    return [{"InstanceType": each, "Priority": place} for place, each in enumerate(types, start=1)]


def setting(**fields):
    return {"request_overrides": {"CreateEndpointConfig": {"ProductionVariants": {"0": fields}}}}


def test_updates_to_and_from_pools_change_only_the_types(world):
    deploy(world, "one", instance_type=A, initial_instance_count_1=3)
    plain = variant(world)
    rest = {key: value for key, value in plain.items() if key != "InstanceType"}
    routing = {"RoutingConfig": {"RoutingStrategy": "LEAST_OUTSTANDING_REQUESTS"}}
    for types, fields in (
        ([A, B], {"InstancePools": pools(A, B)}),
        ([B, A], {"InstancePools": pools(B, A)}),
        (A, plain),
    ):
        run("deploy", world.connect(), **LIVE, instance_type=types)
        assert variant(world) == rest | routing | fields


def test_pools_carry_over_and_the_same_list_is_no_update(world):
    own = [{"InstanceType": B, "Priority": 5, "ModelNameOverride": "two"}, {"InstanceType": A, "Priority": 2}]
    deploy(
        world,
        "one",
        **setting(InstanceType=None, InstancePools=own, VariantInstanceProvisionTimeoutInSeconds=900),
    )
    before = variant(world)
    deploy(world, "one", instance_type=f"{A}, {B}")
    assert not world.calls["UpdateEndpoint"]
    deploy(world, "one", instance_type=[B, "ml.g6.xlarge"])
    expected = [own[0] | {"Priority": 1}, {"InstanceType": "ml.g6.xlarge", "Priority": 2}]
    assert variant(world) == before | {"InstancePools": expected}


def test_too_many_pools_are_refused_in_an_update_too(world):
    with pytest.raises(InputError, match="names 6 types"):
        run(
            "deploy",
            world.connect(),
            **LIVE,
            instance_type=[f"ml.g5.{n}xlarge" for n in (2, 4, 8, 12, 16, 24)],
        )


def test_a_quota_counts_the_pools_that_an_endpoint_really_holds():
    config = {
        "ProductionVariants": [{"VariantName": "v", "InstancePools": pools(A, B), "InitialInstanceCount": 2}]
    }
    state = {"VariantName": "v", "InstancePools": [{"InstanceType": B, "CurrentInstanceCount": 2}]}
    assert instances_by_type(config) == {A: 2, B: 2}
    assert instances_by_type(config, {"ProductionVariants": [state]}) == {B: 2}


def test_a_new_endpoint_gets_what_its_image_needs_and_a_second_run_changes_nothing(world):
    for _ in range(2):
        deploy(world, "newer", instance_type=[A, B])
    assert variant(world).items() >= (STARTUP_TIMEOUTS | {AMI: CUDA_13_AMI}).items()
    assert world.calls["CreateEndpointConfig"] == 1


@pytest.mark.parametrize("is_update", [False, True])
def test_an_image_that_needs_a_driver_is_refused_a_pool_without_gpus(world, is_update):
    if is_update:
        deploy(world, "newer", instance_type=A)
    with pytest.raises(InputError, match=f"{CPU} has none"):
        deploy(world, "newer", instance_type=[A, CPU])
    assert world.calls["CreateEndpointConfig"] == is_update


def test_a_released_model_is_known_although_a_digest_has_replaced_its_tag(world):
    container = {"Image": f"{_REGISTRY}/djl-inference@sha256:{'0' * 64}"}
    container["Environment"] = {"OPTION_ENABLE_LORA": "true"}
    world.connect().call("sagemaker", "CreateModel", ModelName="pinned", PrimaryContainer=container)
    deploy(world, "pinned", instance_type=A)
    assert variant(world).items() >= (STARTUP_TIMEOUTS | {AMI: CUDA_13_AMI}).items()


@pytest.mark.parametrize("is_update", [False, True])
def test_what_the_user_names_stays(world, is_update):
    if is_update:
        deploy(world, "one", instance_type=A)
    deploy(world, "newer", instance_type=A, **setting(**{AMI: None, HEALTH: 120}))
    deploy(world, "newer", initial_instance_count_1=2)
    assert (variant(world).get(AMI), variant(world)[HEALTH]) == (None, 120)


def test_the_ami_follows_the_model_and_the_instances(world):
    course = [
        ("one", A, None),
        ("older", A, CUDA_12_AMI),
        ("newer", A, CUDA_13_AMI),
        ("older", A, CUDA_13_AMI),
    ]
    for model, instance_type, ami in [*course, ("older", CPU, None)]:
        deploy(world, model, instance_type=instance_type)
        assert (variant(world).get(AMI), HEALTH in variant(world)) == (ami, model != "one")


def add_model_of_version(world):
    call = world.connect().call
    call("sagemaker", "CreateModelPackageGroup", ModelPackageGroupName="g")
    version = {"ModelPackageGroupName": "g", "ModelApprovalStatus": "Approved", "ClientToken": "1"}
    version["InferenceSpecification"] = {"Containers": [{"Image": IMAGES["newer"]}]}
    arn = call("sagemaker", "CreateModelPackage", **version)["ModelPackageArn"]
    call("sagemaker", "CreateModel", ModelName="v1", PrimaryContainer={"ModelPackageName": arn})


def test_a_versions_image_counts(world):
    add_model_of_version(world)
    deploy(world, "v1", instance_type=A)
    assert variant(world)[AMI] == CUDA_13_AMI


@pytest.mark.parametrize("denied", ["DescribeModel", "DescribeModelPackage"])
@pytest.mark.parametrize("way_out", [{"instance_type": CPU}, {"instance_type": A} | setting(**{AMI: None})])
def test_no_gpu_is_started_for_an_image_that_cannot_be_read(world, denied, way_out):
    add_model_of_version(world)
    world.fault = lambda operation: operation == denied and "denied"
    with pytest.raises(InputError, match="decides its GPU driver"):
        deploy(world, "v1", instance_type=A)
    assert not world.calls["CreateEndpointConfig"]
    deploy(world, "v1", **way_out)
    assert AMI not in variant(world)
