"""The steps for inference components against the local service, which really runs the servers."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from kfp_sagemaker.core.errors import ServiceError
from support.local import archive, serving
from support.local_hosting import RUNS_PROGRAM
from support.service import ROLE
from support.steps import checked, run

pytestmark = pytest.mark.slow

BASE = {"endpoint_name": "chat", "name": "base", "instance_type": "ml.g5.xlarge"}


@pytest.fixture
def cloud(tmp_path):
    with serving(tmp_path) as cloud, mock.patch.dict(os.environ, cloud.env):
        yield cloud


def model(**variables):
    return run("model", role=ROLE, image="probe", environment=RUNS_PROGRAM | variables)["model_name"]


def ask(name):
    return json.loads(run("invoke", endpoint_name="chat", inference_component=name, body="?")["response"])


def test_two_tasks_share_one_base_which_sleeps_is_updated_and_is_deleted(cloud):
    def adapt(task, word, version="1"):
        scaling = {"min": 0, "max": 2}
        base = run(
            "deploy_inference_component", **BASE, model_name=model(VERSION=version), autoscaling=scaling
        )
        url = cloud.upload({"a.tar.gz": archive({"w": word})}) + "/a.tar.gz"
        return ask(run("deploy_adapter", name=task, base=base["name"], adapter_url=url)["name"])

    # A first plan imports modules and builds pydantic's models, which two threads must not do at once.
    for operation, inputs in (
        ("deploy_inference_component", BASE | {"model_name": model(), "autoscaling": {"max": 1}}),
        ("deploy_adapter", {"name": "a", "base": "b", "adapter_url": "s3://b/a"}),
        ("invoke", {"endpoint_name": "chat", "body": "?"}),
    ):
        checked(operation, inputs, None)
    with ThreadPoolExecutor() as pool:
        one, two = pool.map(adapt, ("one", "two"), ("uno", "dos"))
    assert (one["word"], two["word"], one["pid"]) == ("uno", "dos", two["pid"])
    assert len(cloud.sagemaker.list_endpoint_configs()["EndpointConfigs"]) == 1

    asleep = {"InferenceComponentName": "base", "DesiredRuntimeConfig": {"CopyCount": 0}}
    cloud.sagemaker.update_inference_component_runtime_config(**asleep)
    assert adapt("one", "eins")["word"] == "eins"
    updated = adapt("one", "un", version="2")
    assert (updated["version"], updated["held"]) == ("2", ["dos", "un"])
    with pytest.raises(ServiceError, match=r"rolled back.*max_lora_rank"):
        adapt("two", "bad", version="2")
    assert ask("two")["word"] == "dos"

    run("deploy_inference_component", **BASE | {"name": "other"}, model_name=model(VERSION="3"), copies=2)
    assert (ask("other")["version"], ask("one")["word"]) == ("3", "un")
    run("delete_inference_component", name="base")
    left = cloud.sagemaker.list_inference_components()["InferenceComponents"]
    assert [each["InferenceComponentName"] for each in left] == ["other"]


def test_a_server_that_keeps_crashing_fails_the_step_and_a_mended_one_takes_its_name(cloud):
    crashing = model(CODE="raise ValueError('no weights')")
    with pytest.raises(
        ServiceError, match=r"(?s)keeps crashing.*no weights.*Log: [^\n]* base\nDeleted the endpoint"
    ):
        run("deploy_inference_component", **BASE, model_name=crashing)
    harmless = "import traceback\nfor _ in range(5):\n try: 1 / 0\n except Exception: traceback.print_exc()"
    slow = model(VERSION="1", FIRST=f"{harmless}\ntime.sleep(2)")
    run("deploy_inference_component", **BASE, model_name=slow)
    assert ask("base")["version"] == "1"
