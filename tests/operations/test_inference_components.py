"""`deploy_inference_component` and `delete_inference_component` on the simulated account."""

import logging

import pytest

from kfp_sagemaker.aws.instance_hardware import Hardware, hardware_of
from kfp_sagemaker.aws.resources.components import copy_counts
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG, MODEL
from kfp_sagemaker.core.errors import Cancelled, InputError, ServiceError
from support.components import (
    BASE,
    CRASH,
    LMI,
    TO_ZERO,
    WITH_ADAPTERS,
    add_language_model,
    add_raw_base,
    changes_in,
    chat_config,
    deploy_adapter,
    deploy_base,
    instance_range,
    language_world,
    raw_endpoint_world,
    scale_to,
)
from support.endpoints import deploy
from support.service import ROLE
from support.simulated import Behaviour, Killed, on_first
from support.steps import run

TARGET = "inference-component/base"
VPC = {"SecurityGroupIds": ["sg-1"], "Subnets": ["subnet-1", "subnet-2"]}
FOUR_GPUS = WITH_ADAPTERS | {"SM_VLLM_TENSOR_PARALLEL_SIZE": "4"}


@pytest.fixture
def world():
    world = language_world()
    world.calls.clear()
    return world


def deployed(world, model="v1", **inputs):
    deploy_base(world, model, **inputs)
    world.clock.sleep(3600)
    world.calls.clear()


def specification(world, name="base"):
    return world.component(name)["Specification"]


def tags(world, name="base"):
    return world.tags[world.component(name)["InferenceComponentArn"]]


def refused(world, words, model="v1", **inputs):
    world.calls.clear()
    with pytest.raises(InputError, match=words):
        deploy_base(world, model, **inputs)
    assert not changes_in(world)


def test_a_new_endpoint_gets_what_the_model_needs_and_the_base_scales_to_zero(world):
    assert deploy_base(world, autoscaling=TO_ZERO) == {"name": "base", "endpoint_name": "chat"}
    config = chat_config(world)
    assert (config["ExecutionRoleArn"], config["EnableNetworkIsolation"]) == (ROLE, True)
    assert config["ProductionVariants"] == [
        {
            "VariantName": "AllTraffic",
            "InitialInstanceCount": 1,
            "InstanceType": "ml.g5.xlarge",
            "ManagedInstanceScaling": {"Status": "ENABLED", "MinInstanceCount": 0, "MaxInstanceCount": 5},
            "RoutingConfig": {"RoutingStrategy": "LEAST_OUTSTANDING_REQUESTS"},
            "InferenceAmiVersion": "al2023-ami-sagemaker-inference-gpu-4-1",
        }
    ]
    assert specification(world) == {
        "ModelName": "v1",
        "ComputeResourceRequirements": {
            "MinMemoryRequiredInMb": 1024,
            "NumberOfAcceleratorDevicesRequired": 1,
        },
        "StartupParameters": {
            "ModelDataDownloadTimeoutInSeconds": 3600,
            "ContainerStartupHealthCheckTimeoutInSeconds": 1800,
        },
    }
    target = world.targets[TARGET]
    assert (target["target"]["MinCapacity"], target["target"]["MaxCapacity"]) == (0, 4)
    assert sorted(target["policies"]) == ["kfp-sagemaker-concurrency", "kfp-sagemaker-wake"]
    (alarm,) = world.alarms.values()
    assert alarm["MetricName"] == "NoCapacityInvocationFailures"
    assert alarm["Dimensions"] == [{"Name": "InferenceComponentName", "Value": "base"}]
    assert alarm["AlarmActions"] == [target["policies"]["kfp-sagemaker-wake"]["PolicyARN"]]


def test_pools_are_sized_for_their_smallest_type(world):
    deploy_base(world, instance_type="ml.g5.12xlarge,ml.g5.xlarge", copies=2)
    pools = chat_config(world)["ProductionVariants"][0]["InstancePools"]
    assert [each["InstanceType"] for each in pools] == ["ml.g5.12xlarge", "ml.g5.xlarge"]
    assert instance_range(world) == (0, 3)


def test_the_teams_defaults_reach_a_new_endpoint_and_leave_a_live_one_alone(world):
    team = {"Model": {"VpcConfig": VPC}, "EndpointConfig": {"KmsKeyId": "key"}}
    team["Endpoint"] = {"Tags": [{"Key": "team", "Value": "ml"}]}
    add_language_model(world, "small", image="mine:1")
    defaults = {
        "SageMaker": team,
        "CustomParameters": {"autoscaling": {"max": 2}, "instance_type": "ml.m5.large"},
    }
    deployed(world, "small", defaults=str(defaults), instance_type="")
    assert (chat_config(world)["VpcConfig"], chat_config(world)["KmsKeyId"]) == (VPC, "key")
    assert (tags(world)["team"], world.targets[TARGET]["target"]["MaxCapacity"]) == ("ml", 2)
    defaults["CustomParameters"] = {
        "autoscaling": {"max": 9},
        "instance_type": "ml.c5.large",
        "memory_mb": 200,
    }
    deploy_base(world, "small", defaults=str(defaults), instance_type="")
    assert not changes_in(world) and world.targets[TARGET]["target"]["MaxCapacity"] == 2


def test_a_teams_key_and_autoscaling_that_are_meant_for_others_are_left_out(world):
    custom = {"autoscaling": {"max": 2, "invocations_per_instance": 5}, "resource_encryption_key": "key"}
    deploy_base(world, defaults=str({"CustomParameters": custom}))
    assert "KmsKeyId" not in chat_config(world) and not world.targets


def test_the_endpoint_takes_the_models_vpc_and_no_model_leaves_its_own(world):
    add_language_model(world, "private", VpcConfig=VPC)
    deployed(world, "private")
    assert chat_config(world)["VpcConfig"] == VPC
    add_language_model(world, "elsewhere", VpcConfig=VPC | {"Subnets": ["subnet-9"]})
    refused(world, "is not in the same", "elsewhere", name="other")


def test_an_isolated_model_goes_onto_an_open_endpoint_only_if_the_step_says_so(world):
    raw_endpoint_world(world)
    refused(world, "cut off from the network")
    deploy_base(world, network_isolation=False)
    assert not chat_config(world).get("EnableNetworkIsolation")


@pytest.mark.parametrize(
    ("model", "inputs", "words"),
    [
        ("nothing", {}, "no such model"),
        ("", {}, "needs a model"),
        ("four", {}, "ml.g5.xlarge has too few GPUs: 1, and a copy needs 4"),
        ("four", {"instance_type": "ml.g5.12xlarge,ml.g6e.xlarge"}, "ml.g6e.xlarge has too few"),
        ("four", {"instance_type": "ml.g5.12xlarge", "accelerators": 2}, "ask for 4"),
        ("v1", {"instance_type": ""}, "ml.m5.xlarge has too few GPUs: 0"),
        ("v1", {"memory_mb": 4096}, "reserve only a part"),
        ("v1", {"autoscaling": {"max": 2, "invocations_per_instance": 1}}, "invocations_per_copy"),
        ("v1", {"autoscaling": {"min": 3, "max": 2}}, "above max"),
        ("v1", {"name": "my_base"}, "name 'my_base'"),
        ("v1", {"request_overrides": {"Specification": {}}}, "takes a map for"),
        ("v1", {"deployment_config": {"RollingUpdatePolicy": {}}}, "deployment_config"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_created(world, model, inputs, words):
    add_language_model(world, "four", variables=FOUR_GPUS)
    refused(world, words, model, **inputs)


@pytest.mark.parametrize(
    ("scaling", "words"),
    [({"MaxInstanceCount": 2}, "allow 2 instances"), ({"MinInstanceCount": 1}, "billed")],
)
def test_overrides_may_not_leave_copies_without_room_or_an_idle_instance(world, scaling, words):
    config = {"ProductionVariants": {"0": {"ManagedInstanceScaling": scaling}}}
    refused(world, words, autoscaling=TO_ZERO, request_overrides={"CreateEndpointConfig": config})


@pytest.mark.parametrize(("image", "variables"), [(None, FOUR_GPUS), (LMI, {})])
def test_accelerators_follow_the_model(world, image, variables):
    add_language_model(world, "large", variables=variables, **{"image": image} if image else {})
    deploy_base(world, "large", instance_type="ml.g5.12xlarge")
    assert specification(world)["ComputeResourceRequirements"]["NumberOfAcceleratorDevicesRequired"] == 4


@pytest.mark.parametrize(
    ("instance_type", "expected"),
    [
        ("ml.g6e.12xlarge", Hardware(4, 48, 384 * 1024)),
        ("ml.g5.16xlarge", Hardware(1, 64, 256 * 1024)),
        ("ml.m5.large", Hardware(0, 2, 8 * 1024)),
        ("ml.g7.12xlarge", Hardware(2, 48, 192 * 1024)),
        ("ml.inf1.6xlarge", Hardware(4, 24, 48 * 1024)),
        ("ml.g9.xlarge", Hardware(None, 4, None)),
    ],
)
def test_the_hardware_of_a_type(instance_type, expected):
    assert hardware_of(instance_type) == expected


@pytest.mark.parametrize(
    ("instance_type", "gpus", "gib"),
    [("ml.g7e.12xlarge", 2, 512), ("ml.p6-b300.48xlarge", 8, 4096), ("ml.p6e-gb200.36xlarge", 4, 960)],
)
def test_the_memory_of_a_type_is_rounded_up(instance_type, gpus, gib):
    hardware = hardware_of(instance_type)
    assert hardware.accelerators == gpus and gib <= hardware.memory_mb / 1024 < 1.1 * gib


def test_a_type_of_unknown_size_is_not_refused(world):
    add_language_model(world, "own", image="own:1")
    world.fault = on_first("CreateInferenceComponent", "kill_after")  # Only AWS knows whether it fits.
    with pytest.raises(Killed):
        deploy_base(world, "own", instance_type="ml.dl1.24xlarge", accelerators=8, memory_mb=100_000)
    assert specification(world)["ComputeResourceRequirements"]["NumberOfAcceleratorDevicesRequired"] == 8


def test_the_log_names_the_endpoint_only_when_it_changes(world, caplog):
    with caplog.at_level(logging.INFO):
        deploy_base(world)
        deploy_base(world, "v2")
    assert caplog.text.count("The endpoint chat is in service") == 1
    assert "Adopted the endpoint" not in caplog.text


def test_the_two_kinds_of_endpoint_refuse_each_other(world):
    deployed(world)
    for inputs in ({"model_name_1": "one"}, {"model_name_1": "", "instance_type": "ml.m5.large"}):
        with pytest.raises(InputError, match="deploy_inference_component"):
            deploy(world, "one", endpoint_name="chat", **inputs)
    assert not changes_in(world)
    deploy(world, "one")
    refused(world, "serves a model of its own", endpoint_name="live", name="other")


def test_a_name_that_is_taken_is_refused(world):
    deployed(world)
    deploy_adapter(world)
    refused(world, "belongs to the endpoint chat", endpoint_name="other")
    refused(world, "is an adapter of base", name="task")


def test_a_second_base_and_a_higher_max_get_room(world):
    deployed(world, autoscaling=TO_ZERO)
    scale_to(world, 4)
    deploy_base(world, "v2", name="other", copies=2)
    assert instance_range(world) == (0, 7) and copy_counts(world.component("other")) == (2, 2)
    assert chat_config(world)["ProductionVariants"][0]["InitialInstanceCount"] == 4
    deploy_base(world, "", autoscaling={"min": 5, "max": 6})
    assert instance_range(world) == (0, 9) and copy_counts(world.component("base")) == (5, 5)
    assert not world.alarms


def test_anothers_endpoint_changes_only_as_far_as_the_copies_need(world):
    raw_endpoint_world(world, InstanceType="ml.g5.12xlarge", ManagedInstanceScaling=None)
    add_language_model(world, "open", image="mine:1", EnableNetworkIsolation=False)
    add_raw_base(world, "theirs", "open")
    deploy_base(world, "open", copies=3, instance_type="")
    assert chat_config(world)["EndpointConfigName"] == "theirs"
    deploy_base(world, "open", autoscaling=TO_ZERO, instance_type="")
    assert instance_range(world) == (0, 2)


def test_the_instance_type_changes_only_under_the_steps_own_base(world):
    deployed(world)
    deploy_base(world, instance_type="ml.g6e.xlarge")
    assert chat_config(world)["ProductionVariants"][0]["InstanceType"] == "ml.g6e.xlarge"
    refused(world, "it also runs base", name="other")


def test_an_identical_model_under_a_new_name_is_no_update(world):
    deployed(world, autoscaling=TO_ZERO)
    scale_to(world, 0)
    deploy_base(world, "v1-again", autoscaling=TO_ZERO, copies=2)
    assert not changes_in(world) and specification(world)["ModelName"] == "v1"


@pytest.mark.parametrize("change", ["weights", "a deleted file", "variables", "image", "a deleted model"])
def test_a_model_that_differs_in_any_way_is_an_update(world, change):
    world.objects["bucket", "v1/extra.json"] = b"{}"
    deployed(world)
    if change == "weights":
        world.objects["bucket", "v1/model.safetensors"] = b"v3"
    elif change == "a deleted file":
        del world.objects["bucket", "v1/extra.json"]
    elif change == "image":
        world.image_builds["vllm"] += 1
    elif change == "a deleted model":
        world.connect().call("sagemaker", "DeleteModel", ModelName="v1")
    add_language_model(world, "new", variables=WITH_ADAPTERS | ({"A": "b"} if change == "variables" else {}))
    deploy_base(world, "new", run_key="second")
    assert specification(world)["ModelName"] == "new" and tags(world)["kfp-sagemaker:run"] == "second"
    assert sum("loaded" in key for key in tags(world)) == 1


def test_weights_that_changed_under_the_live_models_name_are_refused(world):
    deployed(world)
    world.image_builds["vllm"] += 1
    deploy_base(world)
    world.objects["bucket", "v1/model.safetensors"] = b"v3"
    deploy_base(world, "", memory_mb=512)
    refused(world, "the files of the model v1 have changed")


def test_a_model_that_was_created_again_counts_by_its_settings(world):
    deployed(world)
    del world.hosted(MODEL)["v1"]
    add_language_model(world, "v1")
    deploy_base(world)
    del world.hosted(MODEL)["v1"]
    add_language_model(world, "v1", variables={})
    refused(world, "the settings of the model v1 have changed")


def test_an_update_changes_only_what_it_names_and_rolls_through_scaled_copies(world):
    extra = {"CreateInferenceComponent": {"Specification": {"DataCacheConfig": {"EnableCaching": False}}}}
    deployed(world, memory_mb=512, autoscaling=TO_ZERO, request_overrides=extra)
    scale_to(world, 4)
    before, policies = specification(world), dict(world.targets[TARGET]["policies"])
    deploy_base(world, "v2", copies=1, instance_type="")
    assert specification(world) == before | {"ModelName": "v2"}
    assert copy_counts(world.component("base")) == (4, 4) and world.targets[TARGET]["policies"] == policies
    assert changes_in(world) == {"UpdateInferenceComponent"}


def test_copies_change_if_they_are_named(world):
    deployed(world, copies=3)
    for inputs, expected in (({}, 3), ({"copies": 1}, 1), ({"copies": 0}, 0)):
        deploy_base(world, **inputs)
        assert copy_counts(world.component("base")) == (expected, expected)


def test_copies_that_do_not_start_fail_the_step_and_its_retry(world):
    deployed(world)
    world.serve = lambda _: Behaviour(failure="InsufficientInstanceCapacity")
    for _ in range(2):
        with pytest.raises(ServiceError, match="runs 1 of 2 copies: Insufficient"):
            deploy_base(world, copies=2)


def test_a_rollback_fails_the_step_and_its_stale_reason_fails_no_other(world):
    deployed(world)
    world.serve = lambda model: Behaviour(failure="an alarm fired" * (model["ModelName"] == "v2"))
    with pytest.raises(ServiceError, match=r"was rolled back.*an alarm fired"):
        deploy_base(world, "v2")
    deploy_base(world, memory_mb=512, copies=2)
    assert world.component("base")["FailureReason"] and copy_counts(world.component("base")) == (2, 2)


@pytest.mark.parametrize("copies", [0, 3])
def test_copies_that_the_live_autoscaling_rules_out_are_refused(world, copies):
    deployed(world, autoscaling={"min": 1, "max": 2})
    with pytest.raises(InputError, match="between 1 and 2 copies"):
        deploy_base(world, "v2", copies=copies)
    assert specification(world)["ModelName"] == "v1"
    deploy_base(world, autoscaling={"min": 3, "max": 3})
    assert copy_counts(world.component("base")) == (3, 3)


def test_an_update_at_zero_copies_starts_one_to_try_the_model(world):
    deployed(world, autoscaling=TO_ZERO)
    scale_to(world, 0)
    began = world.clock.now()
    with pytest.raises(ServiceError, match="keeps crashing"):
        deploy_base(world, "crash")
    assert world.clock.now() - began < 60
    deploy_base(world, "v2")  # The lines of that crash are still in the log.
    assert specification(world)["ModelName"] == "v2"


def test_a_first_creation_that_crashes_fails_soon_with_the_cause_and_takes_its_endpoint_back(world):
    began = world.clock.now()
    with pytest.raises(ServiceError, match=r"(?s)CUDA out of memory.*larger GPUs.*Deleted the endpoint chat"):
        deploy_base(world, "crash")
    world.clock.sleep(10)
    assert world.clock.now() - began < 90 and not world.hosted(ENDPOINT) and not world.hosted(ENDPOINT_CONFIG)
    deploy_base(world)
    assert world.component("base")["InferenceComponentStatus"] == "InService"


def test_a_retry_after_a_kill_sees_the_crash_and_takes_the_endpoint_back(world):
    world.fault = on_first("CreateInferenceComponent", "kill_after")
    with pytest.raises(Killed):
        deploy_base(world, "crash", run_key="tonight")
    with pytest.raises(ServiceError, match=r"(?s)keeps crashing.*Deleted the endpoint"):
        deploy_base(world, "crash", run_key="tonight")


def test_deleting_an_endpoint_ends_the_running_bases_before_it_waits_for_a_crashing_one(world, caplog):
    deployed(world)
    with pytest.raises(ServiceError, match="keeps crashing"):
        deploy_base(world, "crash", name="other")
    with caplog.at_level(logging.INFO):
        run("delete_endpoint", world.connect(), endpoint_name="chat")
    deleted = [line for line in caplog.messages if line.startswith("Deleted the inference component")]
    assert deleted == [f"Deleted the inference component {name}." for name in ("base", "other")]


def test_a_failed_base_on_a_shared_endpoint_leaves_that_and_says_what_is_billed(world):
    deployed(world)
    with pytest.raises(ServiceError, match="its instance is billed"):
        deploy_base(world, "crash", name="other")
    world.serve = lambda _: Behaviour(failure="no image")
    with pytest.raises(ServiceError, match=r"(?s)is Failed: no image.*stays"):
        deploy_base(world, "v2", name="other")
    assert world.component("base") and not world.component("other")


@pytest.mark.parametrize(
    ("lines", "fails"), [([*CRASH.lines[:2], "Loading"], False), (CRASH.lines[:2], True)]
)
def test_one_crash_fails_the_step_only_if_nothing_follows_it(world, lines, fails):
    def serve(_):
        group = world.container_logs.setdefault("/aws/sagemaker/InferenceComponents/base", {})
        group["new"] = {"created": (now := world.clock.now()), "events": [(now + 1, line) for line in lines]}
        return Behaviour(600)

    world.serve = serve
    if fails:
        with pytest.raises(ServiceError, match="keeps crashing"):
            deploy_base(world)
    else:
        assert deploy_base(world)["name"] == "base"


def test_the_crashes_of_the_copies_that_an_update_replaces_do_not_fail_it(world):
    deployed(world)
    events = [(world.clock.now() + 2, line) for line in CRASH.lines]
    world.container_logs["/aws/sagemaker/InferenceComponents/base"] = {
        "old": {"created": 1, "events": events}
    }
    deploy_base(world, "v2")
    assert specification(world)["ModelName"] == "v2"


@pytest.mark.parametrize(("on_cancel", "stays"), [("stop", False), ("detach", True)])
def test_a_cancelled_first_creation(world, caplog, on_cancel, stays):
    cancel = on_first("DescribeLogStreams", "cancel_before")
    world.serve, world.fault = (
        lambda _: Behaviour(600),
        lambda call: world.clock.now() > began + 60 and cancel(call),
    )
    began = world.clock.now()
    with pytest.raises(Cancelled), caplog.at_level(logging.WARNING):
        deploy_base(world, on_cancel=on_cancel)
    world.clock.sleep(10)
    assert bool(world.hosted(ENDPOINT)) == stays == ("may go on creating" in caplog.text)


def test_a_cancelled_update_deletes_nothing(world):
    deployed(world, run_key="tonight")
    world.fault = on_first("DescribeLogStreams", "cancel_before")
    with pytest.raises(Cancelled):
        deploy_base(world, "v2", on_cancel="stop", run_key="tonight")
    assert changes_in(world) == {"UpdateInferenceComponent"}


def test_deleting_a_base_takes_its_adapters_and_scaling_and_leaves_the_rest(world):
    deployed(world, autoscaling=TO_ZERO)
    deploy_base(world, "v2", name="base-2", autoscaling=TO_ZERO)
    deploy_adapter(world)
    world.set_copies("base", 2)
    for _ in range(2):
        run("delete_inference_component", world.connect(), name=BASE["name"])
    assert not world.component("base") and not world.component("task") and world.component("base-2")
    assert list(world.targets) == [f"{TARGET}-2"] and list(world.alarms) == [f"kfp-sagemaker-wake/{TARGET}-2"]


def test_a_new_image_raises_the_endpoints_driver_and_an_older_one_does_not_lower_it(world):
    add_language_model(world, "old", image="mine:1")
    amis = []
    for model in ("old", "v1", "old"):
        deploy_base(world, model)
        amis.append(chat_config(world)["ProductionVariants"][0].get("InferenceAmiVersion"))
    assert amis == [None, *["al2023-ami-sagemaker-inference-gpu-4-1"] * 2]


@pytest.mark.parametrize(
    "config",
    [
        {"ProductionVariants": None},
        {"ProductionVariants": []},
        {"ProductionVariants": {"0": None}},
        {"ProductionVariants": {"other": {"VolumeSizeInGB": 1}}},
        {"ProductionVariants": {"0": {"ManagedInstanceScaling": "on"}}},
        {"ProductionVariants": {"0": {"ModelName": "v1", "ManagedInstanceScaling": None}}},
    ],
)
def test_overrides_that_leave_no_variant_for_components_are_refused(world, config):
    refused(world, "request_overrides", request_overrides={"CreateEndpointConfig": config})


@pytest.mark.parametrize("is_live", [False, True])
def test_files_that_may_not_be_listed_are_refused_and_not_taken_for_unchanged(world, is_live):
    if is_live:
        deploy_base(world)
        deploy_adapter(world)
    before = changes_in(world)
    world.fault = lambda call: "denied" if call == "ListObjectsV2" else None
    with pytest.raises(InputError, match="s3:ListBucket"):
        deploy_base(world, "v1-again")
    if is_live:
        with pytest.raises(InputError, match="s3:ListBucket"):
            deploy_adapter(world)
    assert changes_in(world) == before
