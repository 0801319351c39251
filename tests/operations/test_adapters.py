"""`deploy_adapter` on the simulated account, and what adapters ask of their base's updates."""

import pytest

from kfp_sagemaker.aws.resources.components import copy_counts
from kfp_sagemaker.core.errors import InputError, ServiceError
from support.components import (
    LMI,
    TO_ZERO,
    WITH_ADAPTERS,
    adapter_files,
    add_language_model,
    changes_in,
    deploy_adapter,
    deploy_base,
    language_world,
    put_adapter,
    scale_to,
)
from support.simulated import Behaviour, on_first
from support.steps import run

CONFIG, WEIGHTS = adapter_files()
ALARM = "kfp-sagemaker-wake/inference-component/task"


@pytest.fixture
def world():
    world = language_world()
    deploy_base(world, autoscaling=TO_ZERO)
    world.calls.clear()
    return world


def url(world):
    return world.component("task")["Specification"]["Container"]["ArtifactUrl"]


def test_an_adapter_is_created_adopted_and_updated(world):
    assert deploy_adapter(world) == {"name": "task", "endpoint_name": "chat"}
    assert world.component("task")["Specification"] == {
        "BaseInferenceComponentName": "base",
        "Container": {"ArtifactUrl": "s3://bucket/a.tar.gz"},
    }
    for key, expected in (("a.tar.gz", set()), ("b.tar.gz", {"UpdateInferenceComponent"})):
        world.calls.clear()
        deploy_adapter(world, key)
        assert changes_in(world) == expected and url(world) == f"s3://bucket/{key}"


@pytest.mark.parametrize("key", ["job/output/model", "job/output/model/"])
def test_a_folder_gets_its_slash(world, key):
    put_adapter(world, "job/output/model/")
    world.objects["bucket", "job/output/model.txt"] = b"another's"
    deploy_adapter(world, key)
    assert url(world) == "s3://bucket/job/output/model/"


@pytest.mark.parametrize("key", ["new.tar.gz", "new/"])
def test_weights_that_changed_in_place_are_loaded_again(world, key):
    put_adapter(world, key, weights="old")
    deploy_adapter(world, key, tags={"owner": "me"})
    before = world.component("task")["CreationTime"]
    put_adapter(world, key, weights="new")
    deploy_adapter(world, key)
    assert world.component("task")["CreationTime"] > before
    assert world.tags[world.component("task")["InferenceComponentArn"]]["owner"] == "me"


@pytest.mark.parametrize("key", ["bad.tar.gz", "bad/"])
@pytest.mark.parametrize(
    ("files", "words"),
    [
        (
            {f"checkpoint-9/{name}": content for name, content in adapter_files().items()},
            "one in .*checkpoint-9",
        ),
        ({"config.json": b"{}", "model.safetensors": b"w"}, "a whole model"),
        (adapter_files(weights=""), "or an empty one"),
        ({CONFIG: b'{"r": 8}'}, f"no {WEIGHTS}"),
        ({CONFIG: b"r: 8", WEIGHTS: b"w"}, "is no JSON"),
        ({CONFIG: b"[]", WEIGHTS: b"w"}, "no whole number"),
        (adapter_files(peft_type="IA3"), "only LORA"),
        (adapter_files(r=32), "up to rank 16, and 32 is needed"),
        (adapter_files(rank_pattern={"q_proj": 64}), "and 64 is needed"),
    ],
)
def test_files_that_the_engine_cannot_load_are_refused(world, key, files, words):
    put_adapter(world, key, files)
    with pytest.raises(InputError, match=words):
        deploy_adapter(world, key)
    assert not changes_in(world)


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"adapter_url": "s3://bucket/a"}, "no object, and no folder"),
        ({"adapter_url": "s3://bucket/v1/model.safetensors"}, "cannot unpack"),
        ({"adapter_url": "adapter.tar.gz"}, "not an S3 URI"),
        ({"name": "other", "base": "none"}, "there is no inference component none"),
        ({"name": "other", "base": "task"}, "is an adapter itself"),
        ({"name": "base"}, "its own base"),
        ({"name": "plain"}, "plain is a base"),
        ({"base": "plain"}, "is an adapter of base"),
        ({"name": "other", "base": "plain"}, "does not serve adapters"),
    ],
)
def test_a_wrong_name_base_or_url_is_refused(world, inputs, words):
    add_language_model(world, "plain", variables={})
    deploy_base(world, "plain", name="plain")
    deploy_adapter(world)
    world.calls.clear()
    with pytest.raises(InputError, match=words):
        deploy_adapter(world, **inputs)
    assert not changes_in(world)


def test_lmis_settings_file_may_switch_adapters_on(world):
    add_language_model(world, "lmi", "lmi", variables={}, image=LMI)
    deploy_base(world, "lmi", name="lmi")
    with pytest.raises(InputError, match="OPTION_ENABLE_LORA"):
        deploy_adapter(world, base="lmi")
    world.objects["bucket", "lmi/serving.properties"] = b"option.enable_lora=true"
    assert deploy_adapter(world, base="lmi")["name"] == "task"


def test_a_sleeping_base_is_woken_for_a_change_and_not_otherwise(world):
    for key, copies in (("a.tar.gz", 1), ("a.tar.gz", 0), ("b.tar.gz", 1)):
        scale_to(world, 0)
        deploy_adapter(world, key)
        assert copy_counts(world.component("base"))[0] == copies and url(world).endswith(key)


def test_a_base_that_goes_back_to_sleep_is_woken_again(world):
    once = on_first("CreateInferenceComponent", "yes")
    world.fault = lambda call: once(call) and world.set_copies("base", 0) and None
    deploy_adapter(world)
    assert world.calls["UpdateInferenceComponentRuntimeConfig"] == 1


def test_a_base_that_nothing_would_put_back_to_sleep_is_not_woken(world):
    deploy_base(world, name="fixed", copies=0)
    with pytest.raises(ServiceError, match="copies or autoscaling"):
        deploy_adapter(world, base="fixed")
    assert copy_counts(world.component("fixed")) == (0, 0)


def test_an_adapter_that_does_not_load_fails_the_step_and_leaves_what_was_there(world):
    world.load = lambda url: Behaviour(5, failure="doesn't contain tensors" * url.endswith("b.tar.gz"))
    with pytest.raises(ServiceError, match="is Failed: doesn't contain tensors"):
        deploy_adapter(world, "b.tar.gz")
    assert not world.component("task")
    deploy_adapter(world)
    with pytest.raises(ServiceError, match="rolled back"):
        deploy_adapter(world, "b.tar.gz")
    assert url(world).endswith("a.tar.gz")


def test_an_adapters_alarm_follows_its_bases_autoscaling_and_goes_with_it(world):
    deploy_adapter(world)
    assert world.alarms[ALARM]["AlarmActions"] == world.alarms[ALARM.replace("task", "base")]["AlarmActions"]
    deploy_base(world, autoscaling={"min": 1, "max": 4})
    assert not world.alarms
    deploy_base(world, autoscaling=TO_ZERO)
    assert ALARM in world.alarms
    run("delete_inference_component", world.connect(), name="task")
    assert len(world.alarms) == 1 and ALARM not in world.alarms and world.component("base")


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ({"variables": {}}, "does not serve adapters"),
        ({"variables": WITH_ADAPTERS | {"SM_VLLM_MAX_LORA_RANK": "1"}}, "8 is needed"),
        ({"image": "mine:1"}, "neither vLLM nor LMI"),
    ],
)
def test_a_base_keeps_a_model_that_can_load_its_adapters(world, model, words):
    deploy_adapter(world)
    add_language_model(world, "unfit", **model)
    with pytest.raises(InputError, match=f"{words}.*task"):
        deploy_base(world, "unfit")
    add_language_model(world, "fit", "v2", WITH_ADAPTERS | {"SM_VLLM_MAX_LORA_RANK": "8"})
    deploy_base(world, "fit")
    assert world.component("task")["InferenceComponentStatus"] == "InService"
