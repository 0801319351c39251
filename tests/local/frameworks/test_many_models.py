"""The framework images on a multi-model endpoint."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from types import SimpleNamespace

import pytest

from kfp_sagemaker.local.frameworks import model_server
from kfp_sagemaker.local.frameworks.model_server import many_models
from kfp_sagemaker.local.frameworks.model_server.worker import Script
from kfp_sagemaker.local.runtime.program import free_port
from support.frameworks import PYTORCH, SKLEARN, XGBOOST
from support.language_models import Client
from support.local import archive, refused, until

SAYS = """
import os, helper
def model_fn(folder): return helper.WORD
def transform_fn(word, body, kind, accept): return os._exit(9) if body == "die" else word
"""
SHARED = """
class Scaler:
    def __init__(self, factor): self.factor = factor
    def predict(self, rows): return rows.sum(axis=1) * self.factor
def model_fn(folder): return Scaler(int(open(folder + "/factor").read()))
"""


def deploy(cloud, image, archives, **environment):
    folder = cloud.upload({name: archive(files) for name, files in archives.items()})
    return cloud.deploy(
        cloud.model({"Image": image, "Mode": "MultiModel", "ModelDataUrl": f"{folder}/"}, **environment)
    )


def test_each_model_has_its_own_code_and_its_own_faults(tmp_path):
    for name, helper in {"a": "WORD = 'ay'", "b": "WORD = 'bee'", "broken": "1 / 0"}.items():
        (code := tmp_path / name / "code").mkdir(parents=True)
        (code / "inference.py").write_text(SAYS)
        (code / "helper.py").write_text(helper)
    client = Client(free_port())
    variables = {
        "KFP_SAGEMAKER_IMAGE": PYTORCH,
        "SAGEMAKER_MULTI_MODEL": "true",
        "SAGEMAKER_BIND_TO_PORT": str(client.port),
    }

    def answers():
        with suppress(ConnectionError):
            return client.call("GET", "/ping")

    def load(name):
        return client.call("POST", "/models", {"model_name": name, "url": str(tmp_path / name)})

    def ask(name, body="x"):
        reply = client.call("POST", f"/models/{name}/invoke", body, Accept="text/plain")
        return reply.text if reply.status == 200 else reply.status

    words = [sys.executable, "-m", model_server.__name__, "", "inference"]
    with subprocess.Popen(words, env=os.environ | variables) as server:
        try:
            until(answers)
            assert [load(name).status for name in ("a", "b", "a", "missing")] == [200, 200, 409, 404]
            assert "ZeroDivisionError" in load("broken").json["message"]
            assert [ask("a"), ask("b"), ask("broken")] == ["ay", "bee", 404]
            assert [each["modelName"] for each in client.call("GET", "/models").json["models"]] == ["a", "b"]
            assert [ask("a", "die"), ask("a"), ask("b")] == [500, 404, "bee"]
            assert [client.call(method, "/models/b").status for method in ("GET", "DELETE", "GET")] == [
                200,
                200,
                404,
            ]
            assert (load("a").status, ask("a")) == (200, "ay")
        finally:
            server.terminate()


def test_short_of_memory_it_asks_for_a_model_to_be_unloaded(tmp_path, monkeypatch):
    monkeypatch.setattr(many_models, "Worker", lambda script, folder: SimpleNamespace(stop=lambda: None))
    monkeypatch.setattr(many_models.psutil, "virtual_memory", lambda: SimpleNamespace(available=0))
    models = many_models.ManyModels(Script(PYTORCH, "", "inference"))

    def load(name):
        return models.routes("POST", f"/models?model_name={name}&url={tmp_path}", b"", {}).status

    assert (load("a"), load("b")) == (200, 507)
    models.routes("DELETE", "/models/a", b"", {})
    assert load("b") == 200


def test_scikit_learn_does_not_look_for_its_script_in_an_archive(cloud):
    variables = {"SAGEMAKER_PROGRAM": "s.py", "SAGEMAKER_SUBMIT_DIRECTORY": "/opt/ml/model/code"}
    name = deploy(cloud, SKLEARN, {"a.tar.gz": {"code/s.py": SHARED}}, **variables)
    assert "downloads one script as it starts" in cloud.describe("Endpoint", name)["FailureReason"]


@pytest.mark.slow
def test_scikit_learn_serves_all_models_with_one_script_and_reads_a_flat_list_as_a_row(cloud):
    code = cloud.upload({"source.tar.gz": archive({"s.py": SHARED})})
    archives = {f"{factor}.tar.gz": {"factor": str(factor), "code/s.py": "1 / 0"} for factor in (2, 3)}
    name = deploy(
        cloud, SKLEARN, archives, SAGEMAKER_PROGRAM="s.py", SAGEMAKER_SUBMIT_DIRECTORY=f"{code}/source.tar.gz"
    )
    replies = [cloud.invoke(name, "1,4", ContentType="text/csv", TargetModel=target) for target in archives]
    assert list(map(json.loads, replies)) == [[10], [15]]


@pytest.mark.slow
def test_built_in_xgboost_replies_on_one_line(cloud):
    xgboost = pytest.importorskip("xgboost", reason="needs the xgboost extra")

    def constant(value):
        booster = xgboost.train({"base_score": value}, xgboost.DMatrix([[0.0]], label=[value]), 1)
        return {"xgboost-model": bytes(booster.save_raw())}

    name = deploy(cloud, XGBOOST, {"a.tar.gz": constant(2), "b.tar.gz": constant(3)})
    rows = {"body": "1\n2", "ContentType": "text/csv"}
    assert cloud.invoke(name, **rows, TargetModel="a.tar.gz", Accept="text/csv") == "2.0,2.0"
    assert cloud.invoke(name, **rows, TargetModel="b.tar.gz") == "[3.0, 3.0]"
    with refused("ModelError", "(400)"):
        cloud.invoke(name, "1,2,3", ContentType="text/csv", TargetModel="a.tar.gz")
