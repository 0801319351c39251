import pytest

from support.local import refused
from support.local_hosting import Host, set_fault, specification

STATUS = "InferenceComponentStatus"


@pytest.fixture
def host(cloud):
    return Host(cloud)


@pytest.mark.slow
def test_an_adapter_is_loaded_replaced_and_removed_on_every_copy(cloud, host):
    base = host.base(copies=2)
    archived = host.adapter(base, host.artifact("sql"))
    from_folder = host.adapter(base, f"{cloud.upload({'w': 'poems'})}/")
    replies = [host.ask(archived) for _ in range(2)]
    assert len({each["pid"] for each in replies}) == 2
    assert [each["word"] for each in replies] == ["sql", "sql"]
    assert replies[0]["headers"]["X-Amzn-SageMaker-Adapter-Alias"] == archived
    assert [host.ask(each)["word"] for each in (from_folder, base)] == ["poems", None]
    url = host.artifact("sql-2")
    found = host.update(archived, {"Container": {"ArtifactUrl": url}})
    assert found["Specification"] == {"BaseInferenceComponentName": base, "Container": {"ArtifactUrl": url}}
    host.delete(from_folder)
    assert [host.ask(archived)["held"] for _ in range(2)] == [["sql-2"], ["sql-2"]]
    assert len(list(cloud.folder.glob(f"service/work/{base}-*/*/models/*"))) == 2


@pytest.mark.slow
def test_a_refused_adapter_fails_with_the_containers_reason_and_a_refused_update_rolls_back(host):
    base = host.base()
    failed = host.describe(host.adapter(base, host.artifact("bad")))
    assert failed[STATUS] == "Failed"
    assert "rank of bad is greater than max_lora_rank" in failed["FailureReason"]
    with refused("ValidationError", "has failed"):
        host.ask(failed["InferenceComponentName"])
    name = host.adapter(base, url := host.artifact("sql"))
    nested = host.cloud.upload({"w": "bad", "last/adapter_config.json": "{}"})
    causes = {
        f"{nested}/": "top of the artifact, which has last/adapter_config.json",
        nested: "End its URI with a slash",
        f"{url}.gone": "Could not find",
    }
    for wrong, cause in causes.items():
        found = host.update(name, {"Container": {"ArtifactUrl": wrong}})
        assert (found[STATUS], found["Specification"]["Container"]["ArtifactUrl"]) == ("InService", url)
        assert cause in found["FailureReason"]
        assert host.ask(name)["held"] == ["sql"]


@pytest.mark.slow
def test_adapters_are_loaded_again_by_every_new_process(cloud, host):
    base = host.base(copies=0)
    name = host.adapter(base, host.artifact("sql"))
    assert host.describe(host.adapter(base, "s3://sagemaker-local/none.tar.gz"))[STATUS] == "Failed"
    host.scale(base, 1)
    first = host.ask(name)
    with refused("ModelError"):
        cloud.invoke(host.name, "do os._exit(1)", InferenceComponentName=name)
    host.update(base, specification(VERSION="2"))
    second = host.ask(name)
    assert (first["word"], second["word"], second["version"]) == ("sql", "sql", "2")


@pytest.mark.slow
def test_a_new_base_that_refuses_an_adapter_fails_it_only_if_it_stays(cloud, host):
    base = host.base()
    name = host.adapter(base, host.artifact("sql"))
    set_fault(cloud, "rollback", base)
    assert "rolled back" in host.update(base, specification(REFUSES="sql"))["FailureReason"]
    assert host.ask(name)["word"] == "sql"
    host.update(base, specification(REFUSES="sql"))
    assert host.listed(StatusEquals="Failed") == [name]


def test_an_adapter_needs_its_base_and_has_no_copies(cloud, host):
    base = host.base(copies=0)
    name = host.adapter(base, url := host.artifact("sql"))
    with refused("ValidationException", f"Delete these first: {name}"):
        host.delete(base)
    with refused("ValidationException", "no copies of its own"):
        host.scale(name, 1)
    with refused("ValidationException", "cannot be a base"):
        host.adapter(name, url)
    with refused("ValidationException", "is not on the endpoint"):
        Host(cloud).adapter(base, url)
    with refused("ValidationException", "Could not find inference component"):
        host.adapter("none", url)
    with refused("ValidationException", "another base"):
        host.update(name, {"BaseInferenceComponentName": "other", "Container": {"ArtifactUrl": url}})
