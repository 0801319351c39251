"""What each release promised: its interface, its names, its stored state and its compiled pipelines.

A release's folder is written once, by record.py under that release, and never edited.
"""

import gzip
import json
import re
import secrets
import tarfile
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import pytest

from kfp_sagemaker.authoring import run_pipeline
from released import observing
from released.observing import lost
from support.local import serving
from support.service import as_flags, command

RELEASES = [path.parent for path in sorted(Path(__file__).parent.glob("*/interface.json"))]


def recorded(release, name):
    return json.loads((release / f"{name}.json").read_text())


def each(name, part=None, slow=()):
    """Runs a test for every case that any release recorded."""
    cases = [
        pytest.param(
            release, title, case, id=f"{release.name} {title}", marks=[pytest.mark.slow] * (title in slow)
        )
        for release in RELEASES
        for title, case in (recorded(release, name)[part] if part else recorded(release, name)).items()
    ]
    return pytest.mark.parametrize(("release", "title", "case"), cases)


every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


def test_the_comparison_allows_growth_and_nothing_else():
    released = {"a": {"b": 1}, "c": [1, 2]}
    assert lost(released, {"a": {"b": 1, "new": 2}, "c": [1, 2, 3]}) == []
    assert lost(released, {"a": {}, "c": [2, 1]}) == ["/a/b", "/c/0: 2, not 1", "/c/1: 1, not 2"]
    assert lost(released, {"a": {"b": True}, "c": [1]}) == ["/a/b: True, not 1", "/c: [1], not [1, 2]"]


@every_release
def test_the_interface_has_only_grown(release):
    released, now = recorded(release, "interface"), observing.interface()
    for part, table in (("components", "inputs"), ("commands", "flags"), ("python", "defaults")):
        for name in released[part].keys() & now[part].keys():
            allow_a_default(released[part][name], now[part][name], table)
    assert lost(released, now) == []


def allow_a_default(released, now, table):
    """What was required may get a default. It keeps its name and its type."""
    required = released.get("required", "").split()
    for name in set(required) - set(now.get("required", "").split()):
        before, after = released[table][name], now[table].get(name)
        if after and (table != "inputs" or before.split()[0] == after.split()[0]):
            released[table][name] = before | {"default": after["default"]} if table == "flags" else after
            required.remove(name)
            released["required"] = " ".join(required)


@each("dry_runs")
def test_a_dry_run_gives_the_released_names_and_requests(release, title, case):
    now = observing.printed(case["operation"], *as_flags(**case["inputs"], dry_run=True))
    for call in case["printed"].get("calls", []):
        # The one field withdrawn: AWS does not support it, and no name depends on it.
        with suppress(KeyError, ValueError):
            call["request"]["ExcludeRetainedVariantProperties"].remove(
                {"VariantPropertyType": "DataCaptureConfig"}
            )
    if title == "search with no strategy":
        # The default may improve, and so begin with other values. The search's name must stay.
        drawn = json.loads(now)["calls"][0]["request"]["HyperParameters"]
        released = case["printed"]["calls"][0]["request"]["HyperParameters"]
        released |= {name: drawn[name] for name in released}
    assert lost(case["printed"], json.loads(now)) == []


@pytest.fixture
def reopened(release, tmp_path):
    with tarfile.open(release / "folder.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    (tmp_path / "state/service/credentials").write_text(secrets.token_hex(32))  # The stored one is public.
    with serving(tmp_path, observing.IMAGES) as cloud:
        yield cloud


@every_release
def test_a_stored_folder_opens_whole_and_its_endpoint_answers(release, reopened):
    stored, now = recorded(release, "stored")["contents"], observing.contents(reopened)
    assert lost(stored, now) == []
    assert now.keys() == stored.keys()
    assert reopened.invoke("live", "hello") == "0.5 hello"


@every_release
def test_a_retried_step_adopts_what_the_release_made(release, reopened):
    stored = recorded(release, "stored")
    for step in stored["steps"]:
        result = command(step["operation"], env=reopened.env, **step["inputs"])
        assert lost(step["outputs"], json.loads(result.stdout or "null")) == [], result.stderr
        assert "Adopted the" in result.stderr
    assert observing.contents(reopened).keys() == stored["contents"].keys()


@each("stored", "searches")
def test_a_half_finished_search_goes_on_as_under_the_release(release, title, case, reopened):
    expected, now = case["outputs"], observing.resumed(reopened, case["operation"], case["inputs"])
    if title == "tpe" and version("optuna") != recorded(release, "stored")["optuna"]:
        # Another Optuna may propose other points from here on.
        expected = {"job_name": expected["job_name"], "trials": expected["trials"][: case["started"]]}
    assert lost(expected, now) == []
    jobs = reopened.sagemaker.list_training_jobs(NameContains=now["job_name"], MaxResults=100)
    assert len(jobs["TrainingJobSummaries"]) == len(now["trials"]) == len(case["outputs"]["trials"])


@each("pipelines", slow=["python-api", "from-yaml"])
def test_a_compiled_pipeline_runs_as_it_did(release, title, case, tmp_path):
    assert lost(case, observing.pipeline_result(release / f"{title}.yaml.gz", tmp_path)) == []


@pytest.mark.slow
@every_release
@pytest.mark.parametrize("sample", ["script-mode", "tune-train-deploy"])
def test_a_compiled_sample_still_trains_a_good_model(release, sample, tmp_path):
    (tmp_path / "pipeline.yaml").write_bytes(gzip.decompress((release / f"{sample}.yaml.gz").read_bytes()))
    outputs = run_pipeline(tmp_path / "pipeline.yaml", dir=tmp_path / "state").outputs
    assert float(re.search(r"'accuracy': ([\d.]+)", str(outputs))[1]) >= 0.95
