"""The few calls to Kubernetes by which a cluster's pods get the local service's keys."""

import json
import os
from collections.abc import Mapping
from typing import Any

import urllib3
from kubernetes import client, config

from kfp_sagemaker.authoring.cluster.backend import network_cause
from kfp_sagemaker.core.errors import InputError, KubernetesError
from kfp_sagemaker.step.inputs import Map

_TIMEOUTS = (10, 30)  # To connect, and to read.
_WORKFLOW = ("argoproj.io/v1alpha1", "Workflow")
_SCHEDULED_WORKFLOW = ("kubeflow.org/v1beta1", "ScheduledWorkflow")


class Kubernetes:
    """One namespace of the cluster that the user's kubeconfig has as its current context."""

    def __init__(self, namespace: str) -> None:
        file = os.environ.get("KUBECONFIG") or "~/.kube/config"
        try:
            self.context = str(config.list_kube_config_contexts(file)[1]["name"])
            settings = client.Configuration()
            settings.retries = urllib3.Retry(total=2, redirect=False)
            config.load_kube_config(file, client_configuration=settings, persist_config=False)
        except Exception as error:  # It lets through whatever a damaged file raises.
            cause = str(error).partition("\n")[0].rstrip(".")  # Further lines may quote the file's keys.
            raise InputError(
                f"The pods get the local service's keys from a Secret, and the kubeconfig {file} cannot "
                f"be used to make one: {cause}. Set KUBECONFIG to the cluster's, or add --aws to use your "
                "account."
            ) from None
        self.namespace, self._api = namespace, client.ApiClient(settings)
        self._secrets = f"/api/v1/namespaces/{namespace}/secrets"

    def node_addresses(self) -> list[str]:
        nodes = self._call("GET", "/api/v1/nodes")["items"]
        addresses = (each for node in nodes for each in node["status"].get("addresses", []))
        return [each["address"] for each in addresses if each["type"] == "InternalIP"]

    def check_rights(self, secret: str, recurring: bool) -> None:
        """Tries what `create_secret` will need, and creates nothing."""
        try:
            self._call("POST", self._secrets, _secret({"name": secret}, {}), dryRun="All")
            self._call("GET", self._path(_SCHEDULED_WORKFLOW if recurring else _WORKFLOW), limit=1)
        except KubernetesError as error:
            raise InputError(
                f"{error} The pods get the local service's keys from a Secret. Check that the kubeconfig's "
                "current context is KFP's cluster, and that --namespace is where its runs go."
            ) from None

    def create_secret(self, name: str, variables: Mapping[str, str], owner_id: str, recurring: bool) -> None:
        """Makes a Secret that Kubernetes deletes with its run or recurring run.

        To find that owner also proves that this is KFP's cluster, so the keys reach no other.
        """
        if recurring:
            kind, listed = _SCHEDULED_WORKFLOW, self._call("GET", self._path(_SCHEDULED_WORKFLOW))["items"]
            owners = [each for each in listed if each["metadata"]["uid"] == owner_id]
        else:
            kind, label = _WORKFLOW, f"pipeline/runid={owner_id}"
            owners = self._call("GET", self._path(_WORKFLOW), labelSelector=label)["items"]
        if not owners:
            raise InputError(
                f"KFP's runs do not go to the namespace {self.namespace} of the context {self.context}, so "
                "their pods would find no Secret there. Switch to KFP's cluster with `kubectl config "
                "use-context`, or give --namespace."
            )
        owner = {"apiVersion": kind[0], "kind": kind[1]}
        owner |= {key: owners[0]["metadata"][key] for key in ("name", "uid")}
        self._call("POST", self._secrets, _secret({"name": name, "ownerReferences": [owner]}, variables))

    def delete_secret(self, name: str) -> None:
        try:
            self._call("DELETE", f"{self._secrets}/{name}")
        except KubernetesError as error:
            if error.status != 404:
                raise

    def _path(self, kind: tuple[str, str]) -> str:
        return f"/apis/{kind[0]}/namespaces/{self.namespace}/{kind[1].lower()}s"

    def _call(self, method: str, path: str, body: Map | None = None, **query: Any) -> Map:
        who = f"Kubernetes, in the context {self.context},"
        try:
            reply = self._api.call_api(
                path,
                method,
                query_params=list(query.items()),
                body=body,
                auth_settings=["BearerToken"],
                _return_http_data_only=True,
                _preload_content=False,
                _request_timeout=_TIMEOUTS,
            )
            return dict(json.loads(reply.data))
        except client.ApiException as error:
            raise KubernetesError(f"{who} answered {error.status}: {_said(error)}.", error.status) from None
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            raise KubernetesError(f"{who} did not answer: {network_cause(error)}.") from None


def _secret(metadata: Map, variables: Mapping[str, str]) -> Map:
    metadata = metadata | {"labels": {"app.kubernetes.io/managed-by": "kfp-sagemaker"}}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": dict(variables)}


def _said(error: Any) -> str:
    try:
        return str(json.loads(error.body)["message"]).rstrip(".")
    except (ValueError, KeyError, TypeError):
        return str(error.reason)
