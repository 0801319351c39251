import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.local import archive, refused, serving
from support.local_hosting import RUNS_PROGRAM
from support.service import BUCKET

WORDS = {"a": "a", "b": "b", "deep/c": "c", "bad": "bad", "huge": "huge"}


def deploy(cloud, words=WORDS, end="/", environment=RUNS_PROGRAM, **container):
    files = {f"{name}.tar.gz": archive({"w": word}) for name, word in words.items()}
    folder = cloud.upload(files | {"junk.tar.gz": b"junk"})
    container |= {"Mode": "MultiModel", "ModelDataUrl": folder + end}
    return cloud.deploy(cloud.model(container, **environment)), folder


def ask(cloud, endpoint, name):
    return json.loads(cloud.invoke(endpoint, TargetModel=f"{name}.tar.gz"))


@pytest.fixture(scope="module")
def endpoint(cloud):
    return deploy(cloud)[0]


def test_models_load_once_on_demand_and_the_least_recently_used_makes_room(cloud):
    endpoint, folder = deploy(cloud)
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda _: ask(cloud, endpoint, "a"), range(4)))
    assert [(each["word"], each["loads"]) for each in replies] == [("a", ["a"])] * 4
    assert replies[0]["headers"]["X-Amzn-SageMaker-Target-Model"] == "a.tar.gz"
    held = [ask(cloud, endpoint, name)["held"] for name in ("b", "a", "deep/c")]
    assert held == [["a", "b"], ["a", "b"], ["a", "c"]]
    key = f"{folder.removeprefix(f's3://{BUCKET}/')}/new.tar.gz"
    cloud.s3.put_object(Bucket=BUCKET, Key=key, Body=archive({"w": "new"}))
    assert ask(cloud, endpoint, "new")["word"] == "new"
    assert len(list(cloud.folder.glob(f"service/work/{endpoint}-*/*/models/*"))) == 2


def test_a_model_that_the_container_dropped_is_loaded_again_and_its_own_404_stands(cloud, endpoint):
    cloud.invoke(endpoint, "do models.clear(); self.reply(200)", TargetModel="a.tar.gz")
    loads = ask(cloud, endpoint, "a")["loads"]
    with refused("ModelError", "no such customer"):
        cloud.invoke(endpoint, "do self.reply(404, 'no such customer')", TargetModel="a.tar.gz")
    assert ask(cloud, endpoint, "a")["loads"] == loads


@pytest.mark.parametrize(
    ("name", "code", "cause"),
    [
        ("missing", "ValidationError", "Failed to download model data"),
        ("junk", "ValidationError", "Failed to extract"),
        ("bad", "ModelError", "cannot unpickle"),
        ("huge", "ModelError", "(507)"),
        ("../a", "ValidationError", "not the path of an archive below"),
        ("deep/../../a", "ValidationError", "not the path of an archive below"),
        ("/a", "ValidationError", "Failed to download model data"),
        ("s3://sagemaker-local/a", "ValidationError", "Failed to download model data"),
    ],
)
def test_a_target_that_cannot_be_served_fails_its_call_alone(cloud, endpoint, name, code, cause):
    with refused(code, cause):
        ask(cloud, endpoint, name)
    assert ask(cloud, endpoint, "a")["word"] == "a"


def test_a_prefix_without_a_slash_does_not_reach_its_neighbours(cloud):
    endpoint, folder = deploy(cloud, end="")
    key = f"{folder.removeprefix(f's3://{BUCKET}/')}-private/x.tar.gz"
    cloud.s3.put_object(Bucket=BUCKET, Key=key, Body=archive({"w": "secret"}))
    with refused("ValidationError", "not the path of an archive below"):
        ask(cloud, endpoint, "-private/x")
    assert ask(cloud, endpoint, "/a")["word"] == "a"


def test_a_target_is_needed_here_and_refused_elsewhere(cloud, endpoint):
    with refused("ValidationError", "is missing a target model header"):
        cloud.invoke(endpoint)
    with refused("ValidationError", "is missing a target model header"):
        cloud.runtime.invoke_endpoint_with_response_stream(EndpointName=endpoint, Body="x")
    with refused("ValidationError", "is not a multi-model endpoint"):
        ask(cloud, cloud.deploy(cloud.model()), "a")


def test_without_the_cache_each_call_loads_its_model(cloud):
    endpoint, _ = deploy(cloud, MultiModelConfig={"ModelCacheSetting": "Disabled"})
    assert [ask(cloud, endpoint, "a")["loads"] for _ in range(2)] == [["a"], ["a", "a"]]


def test_a_server_without_the_models_api_fails_the_endpoint(cloud):
    endpoint, _ = deploy(cloud, environment={})
    assert "GET /models gives: status 404" in cloud.describe("Endpoint", endpoint)["FailureReason"]


@pytest.mark.slow
def test_a_slow_load_goes_on_after_its_call_is_told_to_come_back(tmp_path):
    with serving(tmp_path, KFP_SAGEMAKER_TIMEOUT_SECONDS="5") as cloud:
        endpoint, _ = deploy(cloud, {"slow": str(tmp_path / "go")})
        with refused("ModelNotReadyException"):
            ask(cloud, endpoint, "slow")
        (tmp_path / "go").touch()
        assert ask(cloud, endpoint, "slow")["loads"] == [str(tmp_path / "go")]
