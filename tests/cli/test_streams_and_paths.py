"""What the machine can do to a command gets one message, and no traceback."""

import json
import os
import shlex
import subprocess

import pytest

from support import steps
from support.service import COMMAND, as_flags

BYTE = os.fsdecode(b"\xff")
DRY_RUN = ["train", "--dry_run", *as_flags(**steps.TRAIN)]
slow = pytest.mark.slow


def shell(words, redirection="", cwd=None, **variables):
    line = f"exec {shlex.join([*COMMAND, *words])} {redirection}"
    options = {"capture_output": True, "text": True, "errors": "surrogateescape"}
    return subprocess.run(["sh", "-c", line], cwd=cwd, env=os.environ | variables, **options)


def assert_refused(result, code, cause):
    assert "Traceback" not in result.stderr
    assert (result.returncode, result.stderr.count("error: ")) == (code, 1)
    assert cause in result.stderr


@pytest.mark.parametrize(("redirection", "cause"), [(">/dev/full", "No space"), (">&-", "Bad file")])
@pytest.mark.parametrize("words", [["--version"], pytest.param(DRY_RUN, marks=slow)], ids=["short", "step"])
def test_a_result_that_cannot_be_written_fails_the_command(words, redirection, cause):
    assert_refused(shell(words, redirection), 1, f"standard output: {cause}")


@slow
@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-", "<&-"])
def test_a_step_needs_no_other_stream(redirection):
    result = shell(DRY_RUN, redirection)
    assert (result.returncode, len(json.loads(result.stdout)["calls"])) == (0, 1)


@slow
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([*DRY_RUN, "--hyperparameters", "file://~nosuchuser/x"], "unknown user"),
        ([*DRY_RUN, "--hyperparameters", f'{{"a": "{BYTE}"}}'], "hyperparameters has a byte that is not"),
        ([*DRY_RUN, "--run_key", BYTE], "run_key has a byte that is not UTF-8"),
        ([*DRY_RUN, "--job_name_output_path", "loop"], "symbolic links"),
        (["metrics", "~nosuchuser/x"], "unknown user"),
        (["mlperf", "~nosuchuser/x"], "unknown user"),
        (["mlperf", "x" * 300], "too long"),
        (["local", "status", "--dir", "loop"], "symbolic links"),
        (["local", "fault", "throttle", "--match", BYTE], "not UTF-8"),
    ],
)
def test_a_bad_flag(tmp_path, words, cause):
    (tmp_path / "loop").symlink_to("loop")
    assert_refused(shell(words, cwd=tmp_path), 2, cause)


@slow
def test_a_closed_standard_input_is_no_log():
    assert_refused(shell(["metrics"], "<&-"), 2, "Cannot read standard input")


@slow
def test_files_may_have_any_bytes_in_their_names(tmp_path):
    (tmp_path / BYTE).write_text("a: 1")
    words = [*DRY_RUN, "--hyperparameters", f"file://{BYTE}", "--job_name_output_path", BYTE * 2]
    assert '"a": "1"' in shell(words, cwd=tmp_path).stdout
    assert (tmp_path / (BYTE * 2)).read_text().startswith("train-")
    assert f"cd '{BYTE * 3}'" in shell(["init", BYTE * 3], cwd=tmp_path, PYTHONIOENCODING="utf-8").stdout


@slow
def test_a_tilde_that_no_shell_expanded_is_the_home_folder(tmp_path):
    (home := tmp_path / "home").mkdir()
    shell([*DRY_RUN, "--job_name_output_path=~/name"], cwd=tmp_path, HOME=str(home))
    shell(["manifests", "--image=registry.example/c:1", "--out=~/manifests"], cwd=tmp_path, HOME=str(home))
    assert {"name", "manifests"} <= {path.name for path in home.iterdir()}
    assert list(tmp_path.iterdir()) == [home]
