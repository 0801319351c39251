"""What `endpoints` shows of inference components and instance pools, on the simulated account."""

import contextlib
import json
import sys

import pytest

from kfp_sagemaker.aws.resources.kinds import ENDPOINT
from kfp_sagemaker.aws.resources.names import RUN_TAG
from kfp_sagemaker.cli import endpoints
from kfp_sagemaker.cli.dispatch import dispatch
from kfp_sagemaker.core.errors import InputError
from support.chat_endpoint import call, chat_world
from support.components import (
    add_raw_adapter,
    add_raw_base,
    deploy_base,
    language_world,
    raw_endpoint_world,
    scale_to,
)
from support.endpoints import hosting_world


@pytest.fixture
def shown(capsys, monkeypatch):
    def show(world, *words, piped=True):
        account = contextlib.nullcontext((world.connect(), False))
        monkeypatch.setattr(endpoints, "chosen_account", lambda *_: account)
        monkeypatch.setattr(sys.stdout, "isatty", lambda: not piped)
        assert dispatch(["endpoints", *words]) == 0
        text = capsys.readouterr().out
        return json.loads(text) if piped else [" ".join(line.split()) for line in text.splitlines()]

    return show


def test_each_base_is_followed_by_its_adapters_which_sleep_with_it(shown):
    world = chat_world(hosting_world("two"))
    add_raw_base(world, "busy", model="two")
    arn = world.component("task")["InferenceComponentArn"]
    call(world, "AddTags", ResourceArn=arn, Tags=[{"Key": RUN_TAG, "Value": "run-7"}])
    world.set_copies("base", 0)
    world.clock.sleep(100)
    chat, ordinary = shown(world)
    keys = ("name", "base", "model_name", "artifact_url", "copies", "asleep", "run_key")
    assert [[each[key] for key in keys] for each in chat["components"]] == [
        ["base", "", "one", "", 0, True, ""],
        ["task", "base", "", "s3://bucket/adapter.tar.gz", 0, True, "run-7"],
        ["busy", "", "two", "", 1, False, ""],
    ]
    assert (shown(world, "chat")["components"], ordinary["components"]) == (chat["components"], [])
    world.set_copies("base", 1)
    assert not any(each["asleep"] for each in shown(world, "chat")["components"])


def test_a_component_dates_from_its_last_deployment_and_not_from_its_scaling(shown):
    world, seen = language_world(), []
    for change in (
        lambda: deploy_base(world, run_key="first"),
        lambda: scale_to(world, 0),
        lambda: deploy_base(world, "v2", run_key="second"),
    ):
        change()
        seen += shown(world, "chat")["components"]
    assert [each["run_key"] for each in seen] == ["first", "first", "second"]
    assert seen[0]["since"] == seen[1]["since"] < seen[2]["since"]


@pytest.mark.slow  # The table imports kfp.
def test_a_terminal_gets_a_table_of_components_and_the_count_of_each_pool(shown):
    pools = [
        {"InstanceType": "ml.g5.xlarge", "Priority": 2},
        {"InstanceType": "ml.g6e.xlarge", "Priority": 1},
    ]
    world = raw_endpoint_world(InstanceType=None, InstancePools=pools)
    add_raw_base(world, "base")
    add_raw_adapter(world, "task", "base")
    (state,) = world.hosted(ENDPOINT)["chat"]["ProductionVariants"]
    state["InstancePools"] = [{"InstanceType": "ml.g5.xlarge", "CurrentInstanceCount": 1}]
    lines = shown(world, piped=False)
    assert lines[1].startswith("chat InService (components) 0 x ml.g6e.xlarge + 1 x ml.g5.xlarge 20")
    assert lines[4].startswith("chat base InService one 1 20")
    assert lines[5].startswith("chat task base InService s3://bucket/adapter.tar.gz 1 20")
    assert shown(world, "chat", piped=False)[-2:] == lines[-2:]


def test_a_further_adapter_costs_two_calls_and_the_components_are_listed_once(shown):
    shown(few := chat_world(hosting_world("two")))
    many = chat_world(hosting_world("two"))
    for number in range(12):
        add_raw_adapter(many, f"task-{number}", "base")
    many.calls.clear()
    shown(many)
    assert many.calls - few.calls == {"DescribeInferenceComponent": 12, "ListTags": 12}
    assert many.calls["ListInferenceComponents"] == 1


def test_components_that_outlived_their_endpoint_are_named_with_the_remedy(shown, caplog):
    world = chat_world()
    call(world, "DeleteEndpoint", EndpointName="chat")
    assert shown(world) == []
    assert "behind: base, task. To remove them: kfp-sagemaker delete_endpoint" in caplog.text
    with pytest.raises(InputError, match="behind: base, task"):
        shown(world, "chat")


def test_a_reader_who_may_not_list_components_still_sees_the_endpoints(shown):
    world = hosting_world("one")
    world.fault = lambda operation: "denied" if "InferenceComponent" in operation else None
    assert [each["endpoint_name"] for each in shown(world)] == ["live"]
