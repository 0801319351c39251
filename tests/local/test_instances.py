import json
import os
from contextlib import nullcontext

import pytest

from kfp_sagemaker.aws.language_images import CUDA_12_AMI, CUDA_13_AMI
from kfp_sagemaker.local.folder import ServiceFolder
from kfp_sagemaker.local.inventory import opened
from kfp_sagemaker.local.scope import Scope
from kfp_sagemaker.local.storage.records import Records
from support.local import HAS_SANDBOX, PROBE, refused, serving, unique
from support.local_hosting import ONE_GPU, Host, config_of, managed, pools, set_fault, specification
from support.service import ROLE

TYPES = ("ml.g6e.xlarge", "ml.g5.xlarge", "ml.g4dn.xlarge")
P5, RESERVATION = "ml.p5.48xlarge", "CapacityReservationConfig"
VLLM = "763104351884.dkr.ecr.us-east-1.amazonaws.com/vllm:0.27.1-gpu-py312-cu130-ubuntu22.04-sagemaker"


def deploy(cloud, variant, name=None):
    name = name or unique("endpoint")
    cloud.sagemaker.create_endpoint(EndpointName=name, EndpointConfigName=config_of(cloud, variant))
    return cloud.settled(name, "Endpoint")


def counts(endpoint):
    return [pool["CurrentInstanceCount"] for pool in endpoint["ProductionVariants"][0]["InstancePools"]]


@pytest.mark.slow
def test_an_endpoint_falls_through_its_pools_and_serves_that_pools_model(cloud):
    name, variant = unique("endpoint"), {"ModelName": cloud.model(ANSWER="'large'"), **pools(*TYPES)}
    variant["InstancePools"][1]["ModelNameOverride"] = cloud.model(ANSWER="'small'")
    set_fault(cloud, "capacity", name)
    found = deploy(cloud, variant | {"InitialInstanceCount": 2}, name)
    assert found["ProductionVariants"][0]["InstancePools"][1] == {
        "InstanceType": TYPES[1],
        "CurrentInstanceCount": 2,
    }
    assert (counts(found), cloud.invoke(name)) == ([0, 2, 0], "small")
    for count, expected in ((3, [1, 2, 0]), (2, [1, 1, 0])):
        cloud.sagemaker.update_endpoint_weights_and_capacities(
            EndpointName=name,
            DesiredWeightsAndCapacities=[{"VariantName": "v0", "DesiredInstanceCount": count}],
        )
        assert counts(cloud.settled(name, "Endpoint")) == expected


def test_an_endpoint_fails_when_no_pool_has_capacity(cloud):
    name = unique("endpoint")
    set_fault(cloud, "capacity", name, times=len(TYPES))
    found = deploy(cloud, {"ModelName": cloud.model(), **pools(*TYPES)}, name)
    assert (found["EndpointStatus"], counts(found)) == ("Failed", [0, 0, 0])
    assert "InsufficientInstanceCapacity" in found["FailureReason"]


def test_an_endpoints_name_is_taken_in_any_case_but_invoked_only_in_its_own(cloud):
    name = Host(cloud).name
    with refused("ValidationException", "already existing endpoint"):
        Host(cloud, name.upper())
    with refused("ValidationError", "not found"):
        cloud.invoke(name.upper())


def test_every_pool_needs_the_quota(cloud):
    name, taken = unique("endpoint"), {"ModelName": cloud.model(), "InstanceType": "ml.c5.9xlarge"}
    deploy(cloud, taken)
    set_fault(cloud, "quota", name, times=0, limit=1)
    with refused("ResourceLimitExceeded", "ml.c5.9xlarge for endpoint usage"):
        deploy(cloud, {"ModelName": taken["ModelName"], **pools("ml.c5.18xlarge", "ml.c5.9xlarge")}, name)


def on_a_new_plan(cloud, count, targets=("endpoint",)):
    """The fields of a variant that runs on a plan of so many instances."""
    terms = {
        "InstanceType": P5,
        "InstanceCount": count,
        "DurationHours": 48,
        "TargetResources": list(targets),
    }
    (offering,) = cloud.sagemaker.search_training_plan_offerings(**terms)["TrainingPlanOfferings"]
    plan = cloud.sagemaker.create_training_plan(
        TrainingPlanName=unique("plan"), TrainingPlanOfferingId=offering["TrainingPlanOfferingId"]
    )
    preference = {"CapacityReservationPreference": "capacity-reservations-only"}
    return {"InstanceType": P5, RESERVATION: {"MlReservationArn": plan["TrainingPlanArn"], **preference}}


def test_a_plan_gives_an_endpoint_its_instances_and_no_more(cloud):
    name, variant = unique("endpoint"), {"ModelName": cloud.model(), **on_a_new_plan(cloud, 3)}
    set_fault(cloud, "capacity", name)
    variant["InitialInstanceCount"] = 2
    reservation = deploy(cloud, variant, name)["ProductionVariants"][0][RESERVATION]
    expected = {"TotalInstanceCount": 3, "AvailableInstanceCount": 1, "UsedByCurrentEndpoint": 2}
    assert reservation == variant[RESERVATION] | expected
    assert "InsufficientInstanceCapacity" in deploy(cloud, variant)["FailureReason"]
    for count, fits in ((2, False), (1, True)):
        config = config_of(cloud, variant | {"InitialInstanceCount": count})
        cloud.sagemaker.update_endpoint(EndpointName=name, EndpointConfigName=config)
        assert (cloud.settled(name, "Endpoint")["EndpointConfigName"] == config) == fits


@pytest.mark.slow
def test_managed_scaling_stays_within_the_plan(cloud):
    host = Host(cloud, **on_a_new_plan(cloud, 2), **managed(1, 4))
    name = host.base(specification(ONE_GPU), copies=16)
    assert host.variant()["CurrentInstanceCount"] == 2
    assert "has 0 free" in host.scale(name, 17)["FailureReason"]


def test_a_plan_must_suit_the_endpoint(cloud):
    model = {"ModelName": cloud.model()}
    with refused("ValidationException", f"reserves {P5}"):
        deploy(cloud, model | on_a_new_plan(cloud, 1) | {"InstanceType": "ml.p4d.24xlarge"})
    with refused("ValidationException", "target resource endpoint"):
        deploy(cloud, model | on_a_new_plan(cloud, 1, ["training-job"]))


@pytest.mark.slow
def test_an_endpoint_stops_serving_when_its_plan_has_expired(tmp_path):
    with serving(tmp_path) as cloud:
        name = deploy(cloud, {"ModelName": cloud.model(), **on_a_new_plan(cloud, 1)})["EndpointName"]
        assert cloud.invoke(name) == "x"
    with opened(ServiceFolder(cloud.folder)) as database:
        records = Records(database, Scope())
        (plan,) = records.select("TrainingPlan", "1")
        records.save(plan, EndTime=plan.body["StartTime"])
    with serving(tmp_path) as cloud, refused("ValidationError", "has expired"):
        cloud.invoke(name)


@pytest.fixture(scope="module")
def with_vllm(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("vllm"), {"vllm": PROBE}) as cloud:
        yield cloud


@pytest.mark.parametrize(
    ("variant", "starts"),
    [
        ({"InstanceType": "ml.g5.xlarge"}, False),
        (
            {"InstanceType": "ml.g5.xlarge", "InferenceAmiVersion": "al2-ami-sagemaker-inference-gpu-2-1"},
            False,
        ),
        ({"InstanceType": "ml.g5.xlarge", "InferenceAmiVersion": CUDA_12_AMI}, True),
        ({"InstanceType": "ml.m5.large"}, True),
    ],
)
@pytest.mark.slow
def test_an_image_for_cuda_13_needs_a_newer_driver_than_a_gpu_has_by_default(with_vllm, variant, starts):
    model = with_vllm.model({"Image": VLLM}, CODE="print('started')")
    found = deploy(with_vllm, {"ModelName": model, **variant})
    groups = with_vllm.logs.describe_log_groups(logGroupNamePattern=found["EndpointName"])["logGroups"]
    streams = [
        stream["logStreamName"]
        for group in groups
        for stream in with_vllm.logs.describe_log_streams(logGroupName=group["logGroupName"])["logStreams"]
    ]
    assert any(stream.startswith("v0/") for stream in streams) == starts
    assert found.get("FailureReason", "").startswith("CannotStartContainerError") != starts


@pytest.mark.slow
def test_a_component_needs_the_driver_too_and_a_language_models_copies_share_a_process(with_vllm):
    host = Host(with_vllm, InstanceType="ml.g5.xlarge")
    assert "CannotStartContainerError" in host.describe(host.base(specification(image=VLLM)))["FailureReason"]
    host = Host(with_vllm, InstanceType="ml.g5.xlarge", InferenceAmiVersion=CUDA_13_AMI)
    name = host.base(specification(image=VLLM), copies=2)
    assert len({host.ask(name)["pid"] for _ in range(3)}) == 1
    old_driver = config_of(with_vllm, {"InstanceType": "ml.g6.xlarge"}, ExecutionRoleArn=ROLE)
    with_vllm.sagemaker.update_endpoint(EndpointName=host.name, EndpointConfigName=old_driver)
    assert "CannotStartContainerError" in with_vllm.settled(host.name, "Endpoint")["FailureReason"]


@pytest.mark.slow
def test_an_engine_fails_with_fewer_gpus_than_its_variables_ask_for(with_vllm):
    two, size = {"SM_VLLM_TENSOR_PARALLEL_SIZE": "2"}, {"InferenceAmiVersion": CUDA_13_AMI}
    variant = {"ModelName": with_vllm.model({"Image": VLLM}, **two), "InstanceType": "ml.g5.xlarge", **size}
    assert "ask for 2 GPUs, and it is given 1" in deploy(with_vllm, variant)["FailureReason"]
    host = Host(with_vllm, InstanceType="ml.g5.12xlarge", **size)
    name = host.base(specification(ONE_GPU, VLLM, **two))
    assert "ask for 2 GPUs, and it is given 1" in host.describe(name)["FailureReason"]


@pytest.mark.parametrize("sandbox", ["bwrap", "none"])
@pytest.mark.slow
def test_large_weights_are_not_copied_and_the_server_cannot_change_the_stored_ones(tmp_path, sandbox):
    weights, path = os.urandom(16 << 20), "(base / 'model/weights')"
    with serving(tmp_path, KFP_SAGEMAKER_SANDBOX=sandbox) as cloud:
        folder = cloud.upload({"weights": weights, "config.json": "{}"})
        source = {"S3Uri": f"{folder}/", "S3DataType": "S3Prefix", "CompressionType": "None"}
        name = cloud.deploy(cloud.model({"ModelDataSource": {"S3DataSource": source}}, ANSWER="eval(body)"))
        can_protect = os.geteuid() != 0 or (HAS_SANDBOX and sandbox == "bwrap")
        assert json.loads(cloud.invoke(name, f"{path}.stat().st_nlink")) == (2 if can_protect else 1)
        with refused("ModelError") if can_protect else nullcontext():
            cloud.invoke(name, f"{path}.write_text('lost')")
        assert cloud.read(f"{folder}/weights") == weights
