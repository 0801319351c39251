"""`runs`, `logs`, `compare` and `local cp`, in a project's folder after two runs."""

import json

import pytest
import yaml

from kfp_sagemaker.core.terminal_text import as_in_terminal
from support.service import BUCKET, ROLE, command

pytestmark = pytest.mark.slow  # Each command is a process.

PIPELINE = f"""
from kfp import dsl
from kfp_sagemaker import components

@dsl.pipeline(name="seen")
def seen(rate: float, api_token: str = "hidden-value"):
    components.train(
        role="{ROLE}", image="bars", hyperparameters={{"rate": rate}}, model_artifact_path="s3://{BUCKET}/out",
        metric_definitions={{"loss": r"loss=(\\S+)"}},
    ).set_display_name("Fit")
"""
PROGRAM = r"""
import json, os
base = os.environ["SAGEMAKER_BASE_DIR"]  # Only a sandbox has a real /opt/ml.
rate = float(json.load(open(f"{base}/input/config/hyperparameters.json"))["rate"])
print("\r 10%|#  |\r 50%|## |\r100%|###|")
for epoch in (1, 2, 4):
    print(f"loss={rate / epoch}")
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "pipeline.py").write_text(PIPELINE)
    (folder / "bars.py").write_text(PROGRAM)
    (folder / "images.yaml").write_text(yaml.safe_dump({"bars": ["python", str(folder / "bars.py")]}))
    for rate in (1, 3):
        result = command("run", "pipeline.py", cwd=folder, images="images.yaml", arguments={"rate": rate})
        assert result.returncode == 0, result.stderr
    (folder / "progress").write_text(result.stderr)
    return folder


def printed(project, *words, **flags):
    result = command(*words, cwd=project, **flags)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_runs_are_listed_newest_first_without_secrets(project):
    listed = printed(project, "runs")
    assert [(run["state"], run["metrics"]) for run in json.loads(listed)] == [
        ("succeeded", {"loss": 0.75}),
        ("succeeded", {"loss": 0.25}),
    ]
    assert "hidden-value" not in listed


def test_a_local_run_gives_the_command_for_the_log_and_no_console(project):
    progress = (project / "progress").read_text()
    job = json.loads(printed(project, "runs"))[0]["steps"]["sagemaker-training-job"]["job_name"]
    assert "==> Fit\n" in progress
    assert f"kfp-sagemaker logs {job}" in progress
    assert "console.aws" not in progress
    assert printed(project, "logs", job, "--follow").splitlines()[-4:] == [
        f"[algo-1] {line}" for line in ("100%|###|", "loss=3.0", "loss=1.5", "loss=0.75")
    ]


def test_two_runs_side_by_side(project):
    rows = [line.split() for line in printed(project, "compare", html="both.html").splitlines()]
    assert ["loss", "0.25", "0.75"] in rows
    page = (project / "both.html").read_text()
    assert "<svg" in page
    assert all(run in page for run in rows[0])
    assert "hidden-value" not in page


def test_a_folder_goes_up_and_comes_back(project):
    (project / "data" / "deep").mkdir(parents=True)
    (project / "data" / "deep" / "a b.csv").write_text("1,2")
    (project / "data" / "linked").symlink_to("deep")
    (project / "data" / "deep" / "around").symlink_to("..")
    printed(project, "local", "cp", "data", "s3://new-bucket/in")
    printed(project, "local", "cp", "s3://new-bucket/in", "back")
    printed(project, "local", "cp", "s3://new-bucket/in/deep/a b.csv", "back")
    assert (project / "back" / "deep" / "a b.csv").read_text() == "1,2"
    assert (project / "back" / "a b.csv").read_text() == "1,2"
    assert [path.name for path in (project / "back" / "linked").iterdir()] == ["a b.csv"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["logs", "no-such-job"], "There is no job or endpoint 'no-such-job'"),
        (["compare", "z0", "y0"], "'z0' is no run"),  # Ids are random, but hold no 0.
        (["local", "cp", "a", "b"], "Exactly one of the two must be an S3 URI"),
        (["local", "cp", "missing", f"s3://{BUCKET}/a"], "is no file"),
        (["local", "cp", f"s3://{BUCKET}/out", "bars.py"], "Name a folder as the target"),
        (
            ["local", "cp", f"s3://{BUCKET}/out", "a", "--dir", "typo"],
            "typo is no folder of the local service",
        ),
        (["run", "pipeline.py", "--resume", "--dir", "typo"], "there is no folder typo"),
        (["runs", "--dir", "typo"], "there is no folder typo"),
    ],
)
def test_a_wrong_name_gets_one_message(project, words, cause):
    result = command(*words, cwd=project)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert cause in result.stderr
    assert not (project / "typo").exists()


@pytest.mark.parametrize(
    ("logged", "shown"),
    [
        ("#015 10%#015100%#015", "100%"),
        ("#033[34mblue#033[0m#011x", "blue\tx"),
        ("1/2 [=>.]#010#010#010#0102/2 [===]", "2/2 [===]"),
        ("issue #0123", "issue #0123"),
    ],
)
def test_a_line_reads_as_in_a_terminal(logged, shown):
    assert as_in_terminal(logged) == shown
