"""The sample programs' model server."""

import os
import subprocess
import sys
from contextlib import suppress
from http.client import HTTPConnection

from kfp_sagemaker.local.runtime.program import free_port
from support.local import until
from support.sample_programs import CONTAINERS

PROGRAM = """
import contract

def load(folder):
    text = (folder / "reply").read_bytes()
    return lambda body, kind: (text, "text/plain")

contract.serve(lambda body, kind: (b"base", "text/plain"), load)
"""


def test_an_adapter_answers_from_its_registration_to_its_removal(tmp_path):
    (tmp_path / "reply").write_text("adapted")
    port = free_port()

    def call(method, path, adapter=""):
        with suppress(ConnectionError):
            connection = HTTPConnection("127.0.0.1", port)
            connection.request(method, path, headers={"X-Amzn-SageMaker-Adapter-Identifier": adapter})
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    env = os.environ | {"SAGEMAKER_BASE_DIR": str(tmp_path), "SAGEMAKER_BIND_TO_PORT": str(port)}
    with subprocess.Popen([sys.executable, "-c", PROGRAM], cwd=CONTAINERS / "common", env=env) as server:
        try:
            until(lambda: call("GET", "/ping"))
            assert call("POST", f"/adapters?name=a&src={tmp_path}/missing")[0] == 400
            assert call("POST", f"/adapters?name=a&src={tmp_path}")[0] == 200
            assert [call("POST", "/invocations", name)[1] for name in ("a", "")] == ["adapted", "base"]
            assert [call("DELETE", "/adapters/a")[0] for _ in range(2)] == [200, 404]
            assert call("POST", "/invocations", "a")[0] == 404
        finally:
            server.kill()
