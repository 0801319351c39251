"""The local service as the target of a run on a cluster."""

import json
import os
import socket
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from kfp import dsl

from kfp_sagemaker import components
from kfp_sagemaker.authoring import run_pipeline
from kfp_sagemaker.authoring.cluster.kubernetes_api import Kubernetes
from kfp_sagemaker.authoring.cluster.package import load_package
from kfp_sagemaker.authoring.cluster.service_address import address_for_pods
from kfp_sagemaker.authoring.compiled.tasks import task_tree
from kfp_sagemaker.core.errors import InputError, ServiceError
from kfp_sagemaker.local.address import ServiceAddress
from kfp_sagemaker.local.environment import without_aws
from kfp_sagemaker.local.folder import DEFAULT_FOLDER, ServiceFolder
from support.kfp_api import Fault
from support.local import PROBE
from support.plain_pipelines import two_steps, work
from support.processes import local_serve
from support.service import command

HOST = "127.0.0.2"


def found_address(monkeypatch, **interfaces):
    def entry(text):
        return [SimpleNamespace(family=socket.AF_INET, address=text, netmask="255.255.0.0")]

    named = {name.replace("_", "-"): entry(text) for name, text in interfaces.items()}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: named)
    return address_for_pods(ServiceAddress(), ServiceFolder(Path("unused")), Kubernetes("kubeflow"))


def test_the_private_bridge_of_the_nodes_is_found(api, monkeypatch):
    api.node_addresses = ["172.18.0.2", "172.18.0.3", "fc00:f853::2"]
    found = found_address(monkeypatch, docker0="172.17.0.1", br_0123456789ab="172.18.0.1")
    assert found == ServiceAddress(host="172.18.0.1")


@pytest.mark.parametrize(
    ("nodes", "interfaces"),
    [
        (["192.168.1.9"], {"eth0": "192.168.1.5"}),  # The office's network.
        (["192.168.1.9"], {"br0": "192.168.1.5"}),
        (["172.18.0.2", "10.0.0.4"], {"br_0123456789ab": "172.18.0.1"}),
        ([], {"docker0": "172.17.0.1"}),
    ],
)
def test_no_other_address_is_guessed(api, monkeypatch, nodes, interfaces):
    api.node_addresses = nodes
    with pytest.raises(InputError, match="Give --host"):
        found_address(monkeypatch, **interfaces)


def test_docker_desktop_needs_only_loopback(api, monkeypatch, tmp_path):
    api.kubeconfig(tmp_path, "docker-desktop")
    assert found_address(monkeypatch) == ServiceAddress(allowed_hosts=("host.docker.internal",))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"schedule": "@daily"}, "schedule: the local service would end"),
        ({"detach": True}, "detach: the local service would end"),
        ({"namespace": "other"}, 'namespaces "other" not found'),
        ({"host": "0.0.0.0"}, "Pods need an address"),
        ({"host": "laptop"}, "is not an IP address"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_starts(api, options, cause):
    with pytest.raises(InputError, match=cause):
        run_pipeline(two_steps, cluster=api.url, **{"host": HOST} | options)
    assert not api.changes and not Path(DEFAULT_FOLDER).exists()


@pytest.mark.parametrize("text", [None, "", "users: [token: kept-to-itself", "current-context: gone"])
def test_a_kubeconfig_of_no_use_is_refused(api, tmp_path, text):
    (tmp_path / "kubeconfig").unlink() if text is None else (tmp_path / "kubeconfig").write_text(text)
    with pytest.raises(InputError, match="Set KUBECONFIG") as raised:
        run_pipeline(two_steps, cluster=api.url, host=HOST)
    assert "kept-to-itself" not in str(raised.value)


def test_a_steps_own_keys_give_way_and_its_region_and_other_settings_stay():
    def keys(*names):
        return [{"secretKey": name, "envVar": name} for name in names]

    @dsl.pipeline
    def own():
        task = work(text="x").set_env_variable("AWS_REGION", "eu-west-1").set_env_variable("AWS_PROFILE", "p")
        secret = {"secretName": "aws", "keyToEnv": keys("AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN", "HF_TOKEN")}
        task.platform_config["kubernetes"] = {"secretAsEnv": [secret]}

    package = load_package(own)
    package.take_variables_from("ours", ["AWS_ACCESS_KEY_ID", "AWS_REGION", "AWS_DEFAULT_REGION"])
    [task] = task_tree(package.spec).descendants()
    assert task.container["env"] == [{"name": "AWS_REGION", "value": "eu-west-1"}]
    [settings] = package.platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"].values()
    assert settings["secretAsEnv"] == [
        {"secretName": "aws", "keyToEnv": keys("HF_TOKEN")},
        {"secretName": "ours", "keyToEnv": keys("AWS_ACCESS_KEY_ID")},
    ]
    assert "ours" not in str(own.platform_spec), "the user's pipeline is as it was"


@pytest.mark.slow
def test_a_pod_trains_with_only_the_secret_which_is_in_no_pipeline_and_ends_with_the_run(api):
    @dsl.pipeline
    def training():
        components.train(image="probe")

    seen = {}

    def as_a_pod(line):
        if "/runs/" in line and not seen:
            [seen["secret"]] = api.secrets.values()
            variables = without_aws(os.environ) | seen["secret"]["stringData"]
            seen["step"] = command("train", env=variables, image="probe")

    Path("images.yaml").write_text(json.dumps({"probe": PROBE}))
    api.before = as_a_pod
    result = run_pipeline(training, cluster=api.url, host=HOST, images="images.yaml")
    assert seen["step"].returncode == 0, seen["step"].stderr
    assert json.loads(seen["step"].stdout)["model_artifact_url"].startswith("s3://sagemaker-local/")
    variables, metadata = seen["secret"]["stringData"], seen["secret"]["metadata"]
    assert variables["AWS_ENDPOINT_URL"].startswith(f"http://{HOST}:")
    assert [(each["kind"], each["uid"]) for each in metadata["ownerReferences"]] == [("Workflow", result.id)]
    [run] = api.all("runs")
    assert variables["AWS_SECRET_ACCESS_KEY"] not in json.dumps(run)
    [step] = run["pipeline_spec"]["platform_spec"]["platforms"]["kubernetes"]["deploymentSpec"][
        "executors"
    ].values()
    keys = [{"secretKey": name, "envVar": name} for name in variables]
    assert step == {"secretAsEnv": [{"secretName": metadata["name"], "keyToEnv": keys}]}
    assert not api.secrets and not ServiceFolder(Path(DEFAULT_FOLDER)).is_served()


@pytest.mark.slow
def test_a_running_local_serve_gives_its_address_and_allows_a_schedule(api):
    with local_serve("--host", HOST) as (_, served):
        result = run_pipeline(two_steps, cluster=api.url, schedule="@daily")
        [secret] = api.secrets.values()
        assert secret["stringData"]["AWS_ENDPOINT_URL"] == served["AWS_ENDPOINT_URL"].replace(
            "127.0.0.1", HOST
        )
        [owner] = secret["metadata"]["ownerReferences"]
        assert (owner["kind"], owner["uid"]) == ("ScheduledWorkflow", result.id)

        run_pipeline(two_steps, cluster=api.url)
        assert len(api.secrets) == 2, "Retry needs the run's Secret"

        api.secrets.clear()
        api.is_kfps_cluster = False
        for options in ({}, {"schedule": "@hourly"}):
            with pytest.raises(InputError, match="use-context"):
                run_pipeline(two_steps, cluster=api.url, **options)
        api.is_kfps_cluster = True
        api.faults.append(Fault("POST .*/secrets", 500, after=1))
        with pytest.raises(ServiceError, match="Kubernetes"):
            run_pipeline(two_steps, cluster=api.url)
        assert not api.secrets and len(api.all("runs")) == 1
        assert (
            [each["recurring_run_id"] for each in api.enabled]
            == list(api.stored["recurringruns"])
            == [result.id]
        )


@pytest.mark.slow
def test_a_service_on_loopback_alone_is_refused(api):
    with local_serve(), pytest.raises(InputError, match="which no pod reaches"):
        run_pipeline(two_steps, cluster=api.url)
