"""Serving on another address than 127.0.0.1. Further loopback addresses stand in for a cluster's network."""

import http.client
import json
import socket
import subprocess

import pytest

from kfp_sagemaker.core.errors import InputError
from kfp_sagemaker.local import attach
from support.local import Cloud, refused
from support.service import COMMAND, command

OTHER = "127.0.0.2"


def port_of(env):
    return int(env["AWS_ENDPOINT_URL"].rpartition(":")[2])


def variables(path):
    return dict(line.split("=", 1) for line in path.read_text().splitlines())


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    root = tmp_path_factory.mktemp("address")
    with attach(root, host=OTHER, allowed_hosts="Laptop.test, 127.0.0.9", env_file=root / "pods.env") as env:
        yield Cloud(root, env)


def test_both_addresses_answer_and_no_third(served):
    port = port_of(served.env)
    for host in ("127.0.0.1", OTHER):
        assert served.client("s3", endpoint_url=f"http://{host}:{port}").list_buckets()["Buckets"]
    with socket.create_server(("127.0.0.3", port)):
        pass
    status = served.command("status")
    assert (status["host"], status["allowed_hosts"]) == (OTHER, ["laptop.test", "127.0.0.9"])


def test_the_other_address_checks_signatures(served):
    url = f"http://{OTHER}:{port_of(served.env)}"
    with refused("SignatureDoesNotMatch"):
        served.client("s3", endpoint_url=url, aws_secret_access_key="wrong").list_buckets()


@pytest.mark.parametrize(
    ("headers", "screened"),
    [
        ({}, False),
        ({"Host": "LAPTOP.test:80"}, False),
        ({"Host": "127.0.0.9"}, False),
        ({"Host": "localhost:1"}, False),
        ({"Host": "127.0.0.3"}, True),
        ({"Host": "laptop.test.example"}, True),
        ({"Host": "laptop.test", "Origin": "http://laptop.test"}, True),
    ],
)
def test_only_the_address_called_and_the_allowed_names_pass(served, headers, screened):
    connection = http.client.HTTPConnection(OTHER, port_of(served.env))
    connection.request("GET", "/", headers=headers)
    reply = connection.getresponse()
    assert (reply.status, b"web page" in reply.read()) == (403, screened)
    connection.close()


def test_the_file_for_pods_is_private_and_uses_the_first_name(served):
    assert (served.folder / "pods.env").stat().st_mode & 0o777 == 0o600
    assert variables(served.folder / "pods.env") == {
        "AWS_ENDPOINT_URL": f"http://laptop.test:{port_of(served.env)}",
        "AWS_ACCESS_KEY_ID": served.env["AWS_ACCESS_KEY_ID"],
        "AWS_SECRET_ACCESS_KEY": served.env["AWS_SECRET_ACCESS_KEY"],
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def test_a_command_joins_unless_it_asks_for_more(served):
    for same in ({}, {"host": OTHER}, {"allowed_hosts": ["laptop.test"]}):
        with attach(served.folder, **same) as env:
            assert env["AWS_ENDPOINT_URL"] == served.env["AWS_ENDPOINT_URL"]
    for more in ({"host": "127.0.0.3"}, {"allowed_hosts": ["other.test"]}):
        message = f"already served on port .* and {OTHER}, also as .* Leave out --{next(iter(more))} "
        with pytest.raises(InputError, match=message), attach(served.folder, **more):
            pass


@pytest.mark.slow
def test_serve_writes_the_file_and_the_next_service_is_on_loopback_again(tmp_path):
    line = [*COMMAND, "local", "serve", "--dir", ".", "--host", OTHER, "--env_file", "pods.env"]
    with subprocess.Popen(line, cwd=tmp_path, stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            pods = variables(tmp_path / "pods.env")
            assert pods["AWS_ENDPOINT_URL"].startswith(f"http://{OTHER}:")
            assert Cloud(tmp_path, pods).s3.list_buckets()["Buckets"]
        finally:
            server.terminate()
    with attach(tmp_path) as env, socket.create_server((OTHER, port_of(env))):
        assert "host" not in json.loads(command("local", "status", dir=tmp_path).stdout)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"host": "laptop.test"}, "not an IP address"),
        ({"host": f"{OTHER}:80"}, "a port in --port"),
        ({"host": "192.0.2.77"}, "this machine has no such address"),
        ({"allowed_hosts": "*"}, "not a host name"),
        ({"allowed_hosts": "http://laptop.test"}, "no scheme"),
        ({"env_file": "pods.env"}, "Pods need an address"),
        ({"host": "0.0.0.0", "env_file": "pods.env"}, "Pods need an address"),
        ({"host": OTHER, "env_file": "service/format.json/pods.env"}, "cannot write"),
    ],
)
def test_a_bad_address_is_refused_with_a_remedy(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message), attach(tmp_path, **options):
        pass
