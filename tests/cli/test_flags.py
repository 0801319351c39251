import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kfp_sagemaker.cli import flags
from kfp_sagemaker.cli.dispatch import dispatch
from kfp_sagemaker.core.errors import InputError, ServiceError
from kfp_sagemaker.operations import NAMES, load_operation
from support.service import as_flags, command
from support.steps import TRAIN

GATE = ["gate", "--metrics", '{"a": 1}', "--metric_name", "a"]


def parse(*arguments):
    return flags.parse(list(arguments), ["body", "dry_run", "job_name"], ["dry_run"])


@pytest.mark.parametrize(
    "value", ["1.10", "run#1", "-inf", "---\na: 1", "-", "-h", "", "None", "[1,2]", "--epochs 3", "a=b"]
)
def test_a_value_stays_the_text_that_was_typed(value):
    assert parse("--body", value, "--job-name", "x").flags == {"body": value, "job_name": "x"}


@given(st.text())
def test_any_joined_value_stays_as_it_is(value):
    assert parse(f"--body={value}").flags == {"body": value}


def test_switches_and_trailing_words():
    assert parse("--dry_run", "--body", "x").flags == {"dry_run": "true", "body": "x"}
    assert parse("--dry_run", "False").flags == {"dry_run": "False"}
    assert parse("--dry_run", "--", "ls", "--help").trailing == ["ls", "--help"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trian"], "Did you mean 'train'"),
        (["local", "start"], "Choose local serve"),
        ([*GATE, "--at_least"], "--at_least needs a value"),
        ([*GATE, "--at_least", "0", "--at_least", "1"], "given twice"),
        ([*GATE, "--at_least", "0", "stray"], "'stray' follows no flag"),
        ([*GATE, "--at_least", "0", "--pased_output_path", "x"], "Did you mean 'passed_output_path'"),
        (
            [*GATE, "--at_least", "0", "--value_output_path", "/dev/null/x"],
            "value_output_path .* cannot be written",
        ),
        (
            [*GATE, "--at_least", "0", "--value_output_path", "x", "--passed_output_path", "x"],
            "another output's",
        ),
        (["init", "a", "b"], "does not expect 'b'"),
    ],
)
def test_a_wrong_command_line(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        dispatch(arguments)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", NAMES)
def test_help_describes_every_input_and_output(name, capsys):
    assert dispatch([name, "--help"]) == 0
    text, operation = " ".join(capsys.readouterr().out.split()), load_operation(name)
    for key, field in (operation.inputs.model_fields | operation.outputs.model_fields).items():
        assert key in text
        assert field.description[:12] in text


def test_outputs_go_to_files_and_only_on_success(tmp_path, capsys):
    paths = as_flags(passed_output_path=tmp_path / "a" / "passed", value_output_path=tmp_path / "value")
    with pytest.raises(ServiceError):
        dispatch([*GATE[:-1], "absent", "--at_least", "2", *paths])
    assert list(tmp_path.iterdir()) == []
    dispatch([*GATE, "--at_least", "2", *paths])
    assert json.loads(capsys.readouterr().out) == {"passed": False, "value": 1}
    assert ((tmp_path / "a" / "passed").read_text(), (tmp_path / "value").read_text()) == ("false", "1.0")


def test_bad_input_exits_with_2_and_no_traceback():
    result = command("train", **TRAIN, job_name="a_b")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("error: job_name 'a_b'")
    assert result.stderr.count("\n") == 1


@pytest.mark.slow
def test_a_dry_run_needs_no_credentials_or_region(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name)
    result = command("train", "--dry_run", **TRAIN)
    assert json.loads(result.stdout)["calls"][0]["operation"] == "CreateTrainingJob"
    assert "region: none is given" in command("train", **TRAIN).stderr
    assert "no AWS credentials" in command("train", **TRAIN, region="us-east-1").stderr
