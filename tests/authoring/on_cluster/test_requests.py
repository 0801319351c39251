"""What is sent to a cluster, with which login, and what is refused before that."""

import json
import math
from pathlib import Path

import pytest
import yaml
from kfp import compiler, dsl

from kfp_sagemaker.authoring import run_pipeline
from kfp_sagemaker.authoring.cluster.login import TOKEN_SETTING, checked_url
from kfp_sagemaker.core.errors import InputError, ServiceError
from support.kfp_api import Fault
from support.plain_pipelines import two_steps, work
from support.service import printed

CREATE = "POST .*/runs"
TOKEN = "s3cr3t-0f-the-user"
SETTINGS = {"nodeSelector": {"labels": {"pool": "cpu"}}}
PLATFORM = {"platforms": {"kubernetes": {"deploymentSpec": {"executors": {"exec-work": SETTINGS}}}}}


def submit(api, pipeline=two_steps, arguments=None, **options):
    return run_pipeline(pipeline, arguments, **{"cluster": api.url, "aws": True, "detach": True} | options)


def test_a_run_has_the_arguments_and_each_steps_own_caching(api):
    result = submit(api, arguments={"text": "hi"})
    [run], [experiment] = api.all("runs"), api.all("experiments")
    assert (result.id, result.state) == (run["run_id"], "submitted")
    assert run["runtime_config"] == {"parameters": {"text": "hi"}}
    assert run["display_name"].startswith("two-steps 20") and experiment["display_name"] == "two-steps"
    caching = {
        name: task["cachingOptions"] for name, task in run["pipeline_spec"]["root"]["dag"]["tasks"].items()
    }
    assert caching == {"work": {}, "work-2": {"enableCache": True}}
    assert not any("/namespaces/" in line for line in api.requests), "on AWS it needs no Kubernetes"


def test_the_command_prints_only_json_and_keeps_the_platform_settings_of_a_compiled_file(api):
    @dsl.pipeline
    def placed():
        work(text="x").platform_config["kubernetes"] = SETTINGS

    compiler.Compiler().compile(placed, "placed.yaml")
    shown = json.loads(printed("run", "placed.yaml", "--cluster", f"{api.url}/#/runs", "--aws"))
    assert shown == {"id": "runs-2", "url": f"{api.url}/#/runs/details/runs-2", "state": "succeeded"}
    submit(api, placed)
    spec = next(yaml.safe_load_all(Path("placed.yaml").read_text()))
    for run in api.all("runs"):
        assert run["pipeline_spec"] == {"pipeline_spec": spec, "platform_spec": PLATFORM}


def test_damaged_platform_settings_are_refused(api):
    compiler.Compiler().compile(two_steps, "damaged.yaml")
    Path("damaged.yaml").write_text(Path("damaged.yaml").read_text() + "---\nplatforms: 3\n")
    with pytest.raises(InputError, match=r"damaged\.yaml"):
        submit(api, "damaged.yaml")


@pytest.mark.parametrize("is_ui", [False, True])
def test_it_lints_for_the_backends_own_version(api, is_ui):
    @dsl.pipeline
    def stamped():
        work(text=dsl.PIPELINE_JOB_CREATE_TIME_UTC_PLACEHOLDER)

    api.is_ui, api.version = is_ui, "2.15.0-rc.1"
    with pytest.raises(InputError, match=r"needs KFP 2\.16"):
        submit(api, stamped)
    assert not api.changes
    api.version = "2.17.0"
    assert submit(api, stamped).state == "submitted"


def test_a_version_that_is_too_old_is_refused_and_an_unknown_one_is_not(api, caplog):
    api.version = "2.2.0"
    with pytest.raises(InputError, match=r"is KFP 2\.2"):
        submit(api)
    api.version = "dev"
    submit(api)
    assert "gives its version as 'dev'" in caplog.text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"resume": True}, "resume: .* press Retry"),
        ({"cache": True}, "cache: .* set_caching_options"),
        ({"cluster": "", "detach": False, "schedule": "@daily"}, "schedule: .* Add --cluster"),
        ({"cluster": "", "detach": False, "host": "127.0.0.2"}, "host: .* Add --cluster"),
        ({"schedule": "@daily"}, "detach: with --schedule"),
        ({"schedule": "0 25 * * *", "detach": False}, "is no hour"),
        ({"schedule": 5, "detach": False}, "schedule: give text"),
        ({"host": "127.0.0.2"}, "--aws does not use"),
        ({"namespace": "../x"}, "is no name in Kubernetes"),
        ({"name": "a\nb"}, "printable"),
    ],
)
def test_bad_options_are_refused_before_any_request(api, options, cause):
    with pytest.raises(InputError, match=cause):
        submit(api, **options)
    assert not api.requests


@pytest.mark.parametrize(
    "url", ["127.0.0.1:80", "ftp://127.0.0.1", "http://", "http://127.0.0.1:x", "http://["]
)
def test_what_is_no_address_is_refused(url):
    with pytest.raises(InputError, match="whole address"):
        checked_url(url)


def test_a_login_in_the_address_is_refused_and_not_shown():
    with pytest.raises(InputError, match="leave the login out") as raised:
        checked_url("http://me:pw@127.0.0.1")
    assert "pw" not in str(raised.value)


def test_a_secret_among_the_arguments_is_neither_sent_nor_shown(api):
    secret = "hf_Zx81qPw7LmQr55tYu2Nn"
    with pytest.raises(InputError, match="the argument text holds a secret in clear") as refusal:
        submit(api, arguments={"text": secret})
    assert secret not in repr(refusal.value.faults)
    assert not api.changes


def test_wrong_arguments_create_nothing(api):
    with pytest.raises(InputError, match="no parameter 'txt'"):
        submit(api, arguments={"txt": "x"})
    assert not api.changes


@pytest.mark.parametrize(
    ("status", "cause"),
    [(0, "did not answer"), (404, "no API of KFP 2"), (200, "with a page"), (302, "wants another login")],
)
def test_an_address_with_no_kfp_gets_one_request_and_one_message(api, status, cause):
    api.faults.append(Fault(".*", status, math.inf))
    with pytest.raises((InputError, ServiceError), match=cause):
        submit(api)
    assert len(api.requests) == 1


def test_the_token_is_sent_and_never_shown(api, monkeypatch, capsys, caplog):
    api.token = TOKEN
    with pytest.raises(ServiceError, match=TOKEN_SETTING):
        submit(api)
    monkeypatch.setenv(TOKEN_SETTING, f"{TOKEN}\n")
    caplog.set_level("DEBUG")
    submit(api)
    assert TOKEN not in f"{capsys.readouterr()}{caplog.text}{api.all('runs')}{ServiceError(f'no {TOKEN}')}"


def test_a_notebooks_token_file_is_used(api, monkeypatch):
    api.token = TOKEN
    Path("token").write_text(TOKEN)
    monkeypatch.setenv("KF_PIPELINES_SA_TOKEN_PATH", "token")
    assert submit(api).state == "submitted"


def test_a_token_is_not_sent_unencrypted_to_another_machine(api, monkeypatch):
    from kfp_sagemaker.authoring.cluster.login import logged_in

    monkeypatch.setenv(TOKEN_SETTING, TOKEN)
    with pytest.raises(InputError, match="unencrypted"):
        logged_in("http://kfp.invalid")  # Making a client calls nothing.


def test_with_several_users_the_namespace_is_the_flags_or_kfps_saved_one(api, tmp_path):
    api.is_multi_user = True
    with pytest.raises(InputError, match="Give your --namespace"):
        submit(api)
    assert not (tmp_path / "context.json").exists()
    (tmp_path / "context.json").write_text('{"namespace": "saved"}')
    submit(api)
    submit(api, namespace="mine")
    assert [run["namespace"] for run in api.all("runs")] == ["saved", "mine"]


def test_a_standalone_kfp_is_not_left_to_ignore_a_namespace(api):
    with pytest.raises(InputError, match="that namespace's AWS identity"):
        submit(api, namespace="staging")
    assert not api.all("runs")


def test_an_experiment_is_made_once_whatever_its_name_and_not_used_once_archived(api):
    api.faults.append(Fault("POST .*/experiments", arrives=True))
    for _ in range(2):
        submit(api, experiment='50% + "more"')
    [experiment] = api.all("experiments")
    experiment["storage_state"] = "ARCHIVED"
    with pytest.raises(InputError, match="is archived"):
        submit(api, experiment='50% + "more"')


@pytest.mark.parametrize(("status", "is_kfps"), [(0, False), (504, False), (500, True)])
def test_a_lost_reply_starts_no_second_run(api, status, is_kfps):
    submit(api)
    api.faults.append(Fault(CREATE, status, arrives=True, is_kfps=is_kfps))
    assert submit(api).id == api.all("runs")[1]["run_id"]
    assert len(api.all("runs")) == 2


def test_a_request_that_may_still_arrive_is_not_repeated(api):
    api.faults.append(Fault(CREATE, 504))
    with pytest.raises(ServiceError, match=r"not sent again.*/#/experiments/details/"):
        submit(api)
    assert not api.all("runs")


@pytest.mark.parametrize("status", [400, 500])
def test_kfps_refusal_is_passed_on(api, status):
    api.faults.append(Fault(CREATE, status, is_kfps=True))
    with pytest.raises(ServiceError, match=rf"answered {status}: It went wrong\.$"):
        submit(api)


LOOPED = """
from kfp import dsl
from kfp_sagemaker import components

@dsl.pipeline
def looped():
    with dsl.ParallelFor([1, 2]) as rate:
        components.train(
            role="arn:aws:iam::123456789012:role/r",
            image="probe",
            model_artifact_path="s3://bucket/models",
            hyperparameters={"rate": rate},
        )
"""


def test_what_is_submitted_is_what_compile_writes(api, monkeypatch, capsys):
    monkeypatch.setenv("KFP_SAGEMAKER_IMAGE", "components:dev")
    Path("looped.py").write_text(LOOPED)
    printed("compile", "looped.py")
    assert submit(api, "looped.py", detach=False).states.keys() == {
        f"sagemaker-training-job[{index}]" for index in range(2)
    }
    assert api.all("runs")[0]["pipeline_spec"] == yaml.safe_load(Path("looped.yaml").read_text())
    assert "==> train[1]\n" in capsys.readouterr().err
