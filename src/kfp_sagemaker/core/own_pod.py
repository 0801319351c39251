"""Asks Kubernetes about the pod in which a step runs, with that pod's own service account."""

import http.client
import json
import os
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from kfp_sagemaker.core.errors import KubernetesError

ACCOUNT_FOLDER = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_ANSWER_SECONDS = 5
# A watch is renewed this often, so that a connection that died in silence is noticed.
_WATCH_SECONDS = 120


def is_lasting(error: KubernetesError) -> bool:
    """Whether asking again is useless: the pod has no token, or lacks the right."""
    return error.status in (401, 403, 404) or not (ACCOUNT_FOLDER / "token").exists()


@dataclass(frozen=True)
class OwnPod:
    """This process's pod. It makes its few calls itself, since the `kubernetes` client is slow to import."""

    name: str
    host: str
    port: str

    def read(self) -> dict[str, Any]:
        with self._get("api/v1", f"pods/{quote(self.name, safe='')}") as reply:
            return dict(json.load(reply))

    def read_workflow(self, name: str) -> dict[str, Any]:
        """An Argo Workflow of the pod's namespace."""
        with self._get("apis/argoproj.io/v1alpha1", f"workflows/{quote(name, safe='')}") as reply:
            return dict(json.load(reply))

    def watch(self) -> Iterator[dict[str, Any]]:
        """Yields the pod as it is now, and after each change. Kubernetes ends it after a few minutes."""
        query = {
            "watch": "1",
            "fieldSelector": f"metadata.name={self.name}",
            "timeoutSeconds": _WATCH_SECONDS,
        }
        with self._get("api/v1", f"pods?{urlencode(query)}", _WATCH_SECONDS + _ANSWER_SECONDS) as reply:
            for event in map(json.loads, reply):
                if event["type"] != "ERROR":
                    yield event["object"]

    @contextmanager
    def _get(self, api: str, path: str, seconds: int = _ANSWER_SECONDS) -> Iterator[http.client.HTTPResponse]:
        try:
            # The token is read anew each time, since the kubelet renews it every hour.
            token, namespace = (
                (ACCOUNT_FOLDER / name).read_text().strip() for name in ("token", "namespace")
            )
            context = ssl.create_default_context(cafile=ACCOUNT_FOLDER / "ca.crt")
            connection = http.client.HTTPSConnection(
                self.host, int(self.port), timeout=seconds, context=context
            )
            with closing(connection):
                headers = {"Authorization": f"Bearer {token}", "Accept": "application/json"}
                connection.request("GET", f"/{api}/namespaces/{namespace}/{path}", headers=headers)
                reply = connection.getresponse()
                if reply.status != http.HTTPStatus.OK:
                    raise KubernetesError(f"Kubernetes answered {reply.status} {reply.reason}.", reply.status)
                yield reply
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise KubernetesError(f"Kubernetes cannot be asked: {error}.") from None


def own_pod() -> OwnPod | None:
    """The pod of this step, or None outside the pods of KFP 2."""
    name, host = os.environ.get("KFP_POD_NAME"), os.environ.get("KUBERNETES_SERVICE_HOST")
    return OwnPod(name, host, os.environ.get("KUBERNETES_SERVICE_PORT", "443")) if name and host else None


def argo_node_name(pod: dict[str, Any]) -> str:
    """Argo's path to the pod's step, such as `run(0).root(0).train(0).executor(1)` for its second attempt."""
    return str(pod.get("metadata", {}).get("annotations", {}).get("workflows.argoproj.io/node-name", ""))
