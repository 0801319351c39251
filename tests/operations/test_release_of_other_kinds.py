"""`release` with a folder of models, instance pools, language models and inference components."""

import contextlib
import json

import pytest

from kfp_sagemaker.aws.language_images import CUDA_13_AMI, STARTUP_TIMEOUTS
from kfp_sagemaker.core.errors import InputError, ServiceError
from support.chat_endpoint import call, chat_world
from support.endpoints import add_models
from support.releases import CAPTURE, CHECKS, ReleaseWorld, live_world

LMI = "763104351884.dkr.ecr.us-east-1.amazonaws.com/djl-inference:0.36.0-lmi28.0.0-cu130"
CHAT = {"messages": [{"role": "user", "content": "Hello"}]}
TARGETED = [CHECKS[0] | {"target_model": "a.tar.gz"}]


def add_folder(world, name, image="good"):
    container = {"Image": image, "Mode": "MultiModel", "ModelDataUrl": "s3://data/models/"}
    call(world, "CreateModel", ModelName=name, PrimaryContainer=container)
    world.requests.clear()


def created(world):
    return [operation for operation, _ in world.requests if operation.startswith(("Create", "Update"))]


def test_a_folder_of_models_is_tested_by_its_checks_alone():
    world = ReleaseWorld()
    add_folder(world, "first")
    world.release(model_name="first", checks=TARGETED, **CAPTURE)
    world.send(b"for some archive")
    add_folder(world, "second", image="other")
    world.release(model_name="second", checks=TARGETED)
    assert world.serving() == "other"
    assert [each.get("TargetModel") for each in world.sent("InvokeEndpoint")] == ["a.tar.gz"] * 3


def test_a_check_must_name_an_archive_of_a_folder_and_of_nothing_else():
    world = ReleaseWorld()
    add_folder(world, "many")
    with pytest.raises(InputError, match="check 2 needs a target_model"):
        world.release(model_name="many", checks=TARGETED + CHECKS)
    with pytest.raises(InputError, match="check 1 has a target_model"):
        world.release(world.register("good"), checks=TARGETED)
    with pytest.raises(InputError, match="Give an archive's path"):
        world.release(model_name="many", checks=[CHECKS[0] | {"target_model": "a\nb"}])
    assert created(world) == []


def test_a_folder_does_not_replace_one_model_under_its_callers():
    world = live_world()
    add_folder(world, "many")
    with pytest.raises(InputError, match="every call that works now would be refused"):
        world.release(model_name="many", checks=TARGETED)
    assert created(world) == []


def test_an_endpoint_of_components_is_refused_before_anything_is_made():
    world = chat_world(add_models(ReleaseWorld()))
    arn = world.register("good", status="Approved")
    world.requests.clear()
    with pytest.raises(InputError, match="deploy_inference_component"):
        world.release(arn, endpoint_name="chat")
    assert (created(world), world.status(arn)) == ([], "Approved")


def test_pools_are_tested_on_one_instance_and_get_a_canary():
    types = ["ml.c5.large", "ml.m5.large"]
    world = live_world(instance_type=",".join(types), initial_instance_count=4)
    world.release(world.register("other"), canary_percent=25)
    trial, live = (each["ProductionVariants"][0] for each in world.sent("CreateEndpointConfig"))
    assert [pool["InstanceType"] for pool in live["InstancePools"]] == types
    assert (trial["InstancePools"], trial["InitialInstanceCount"]) == (live["InstancePools"], 1)
    (update,) = world.sent("UpdateEndpoint")
    assert (
        update["DeploymentConfig"]["BlueGreenUpdatePolicy"]["TrafficRoutingConfiguration"]["Type"] == "CANARY"
    )
    assert (world.serving(), live["InitialInstanceCount"]) == ("other", 4)


@pytest.mark.parametrize("is_first", [True, False])
def test_a_language_models_version_gets_its_driver_and_time_outs_on_trial_too(is_first):
    world = ReleaseWorld() if is_first else live_world()
    arn = world.register(LMI, ImageDigest=f"sha256:{'0' * 64}", ModelDataUrl="s3://data/model.tar.gz")
    for expected_configs in (2, 0):
        world.release(arn, instance_type="ml.g6e.xlarge,ml.g5.xlarge")
        variants = [each["ProductionVariants"][0] for each in world.sent("CreateEndpointConfig")]
        needs = STARTUP_TIMEOUTS | {"InferenceAmiVersion": CUDA_13_AMI}
        assert [{key: each.get(key) for key in needs} for each in variants] == [needs] * expected_configs
        world.requests.clear()


def reply(content, finish_reason, part="message"):
    return json.dumps({"choices": [{"index": 0, part: {"content": content}, "finish_reason": finish_reason}]})


@pytest.mark.parametrize(
    ("stream", "answer", "status"),
    [
        (False, reply("Grüß dich", "stop"), "Approved"),
        (False, reply("Grüß dich", "error"), "Rejected"),
        (False, reply("Hello", "stop"), "Rejected"),
        (True, f"{reply('Gr', None, 'delta')}\n{reply('üß dich', 'stop', 'delta')}\n", "Approved"),
        (True, f"{reply('Grüß', None, 'delta')}\n", "Rejected"),
    ],
)
def test_a_language_model_is_judged_by_its_text_and_by_how_that_ends(stream, answer, status):
    world = ReleaseWorld()
    world.answer, arn = lambda *_: answer.encode(), world.register("good")
    with contextlib.suppress(ServiceError):
        world.release(arn, checks=[{"body": CHAT | {"stream": stream}, "expect": "Grüß"}])
    assert world.status(arn) == status
