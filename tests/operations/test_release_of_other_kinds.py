"""`release` with a folder of models, instance pools, language models and inference components."""

import pytest

from kfp_sagemaker.core.errors import InputError
from support.chat_endpoint import call
from support.releases import CAPTURE, CHECKS, ReleaseWorld, live_world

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
