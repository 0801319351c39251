"""Runs on a real KFP backend, whose pods call a local service on this machine."""

import itertools
import json
import os
import shutil
import subprocess
import threading
import time
import uuid
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.request import urlopen

import pytest
import yaml
from google.protobuf.json_format import MessageToDict
from kfp import compiler

from kfp_sagemaker.authoring.cluster.preparation import prepare_for_cluster
from kfp_sagemaker.authoring.compiled import loading
from kfp_sagemaker.authoring.lint.findings import parse_version
from kfp_sagemaker.aws.resources.names import RUN_TAG
from support.local import Cloud

NOTES = []
ENDED = ("SUCCEEDED", "FAILED", "CANCELED", "SKIPPED")
# Every step takes two pods, and a small cluster runs a whole module's at once.
PATIENCE_SECONDS = 1800
# Asking for a run is dear, and a small cluster needs its processors for the pods.
STATE_POLL_SECONDS = 10

_one_trace_at_a_time = threading.Lock()


def eventually(condition, seconds=PATIENCE_SECONDS, every=1.0):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(every)
    return value


@dataclass
class Run:
    """One submitted run."""

    cluster: "Cluster"
    id: str

    @property
    def details(self):
        return self.cluster.client.get_run(self.id)

    @property
    def state(self):
        return self.details.state

    def wait(self, seconds=PATIENCE_SECONDS):
        """The state in which the run ends."""
        state = eventually(
            lambda: (state := self.state) in ENDED and state, seconds, every=STATE_POLL_SECONDS
        )
        if state != "SUCCEEDED" and self.cluster.has_kubectl:
            print(f"The run {self.id} ended as {state}.\n{self.logs()[-20_000:]}")  # Shown if a test fails.
        return state

    def reach(self, condition):
        """The condition's first true value, which must come while the run is going."""
        polls = itertools.count(1)

        def reached():
            ended, value = next(polls) % 10 == 0 and self.state in ENDED, condition()
            assert value or not ended, f"the run ended too soon, as {self.wait()}"
            return value

        return eventually(reached, every=3)

    def jobs(self, status=None):
        """The descriptions of the training jobs that the run's own steps made, oldest first."""
        sagemaker = self.cluster.cloud.sagemaker
        pages = sagemaker.get_paginator("list_training_jobs").paginate(SortOrder="Ascending")
        return [
            sagemaker.describe_training_job(TrainingJobName=job["TrainingJobName"])
            for job in pages.search("TrainingJobSummaries")
            if status in (None, job["TrainingJobStatus"]) and self.made(job["TrainingJobArn"])
        ]

    def made(self, arn):
        """Whether a resource carries this run's tag."""
        known = self.cluster.tags
        if arn not in known:
            known[arn] = self.cluster.cloud.sagemaker.list_tags(ResourceArn=arn)["Tags"]
        return {"Key": RUN_TAG, "Value": self.id} in known[arn]

    def retry(self):
        """Presses Retry, for which `kfp.Client` has no method."""
        # Argo marks an ended run's pods by their names. Any sooner, it would ignore those of the retry.
        time.sleep(15)
        self.cluster.client._run_api.run_service_retry_run(self.id)
        eventually(lambda: self.state not in ENDED, 120)

    def evict(self):
        """Evicts the step that is running, as `kubectl drain` would. Needs kubectl."""
        [name] = self.running_steps()
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        path = f"/api/v1/namespaces/{self.cluster.namespace}/pods/{name}/eviction"
        self.cluster.kubectl("create", "--raw", path, "-f", "-", stdin=json.dumps(eviction))

    def running_steps(self):
        """The names of their pods. Needs kubectl."""
        names = (pod["metadata"]["name"] for pod in self.pods() if pod["status"]["phase"] == "Running")
        return [name for name in names if "-impl-" in name]

    def terminate(self):
        self.cluster.client.terminate_run(self.id)

    def pods(self):
        """The run's pods, oldest first. Needs kubectl."""
        listing = self.cluster.kubectl("get", "pods", "-l", f"pipeline/runid={self.id}", "-o", "json")
        return sorted(json.loads(listing)["items"], key=lambda pod: pod["metadata"]["creationTimestamp"])

    def clean_up_pods(self):
        """Argo's records of the pods of the run's exit hooks, oldest first. Needs kubectl."""
        listing = self.cluster.kubectl("get", "workflows", "-l", f"pipeline/runid={self.id}", "-o", "json")
        nodes = json.loads(listing)["items"][0]["status"]["nodes"].values()
        pods = [node for node in nodes if ".onExit" in node["name"] and node["type"] == "Pod"]
        return sorted(pods, key=lambda node: node["startedAt"])

    def logs(self):
        """What the steps printed, and the drivers that failed. Needs kubectl."""
        return "\n".join(
            self.cluster.kubectl("logs", pod["metadata"]["name"], "-c", "main", check=False)
            for pod in self.pods()
            if "-impl-" in pod["metadata"]["name"] or pod["status"]["phase"] == "Failed"
        )


class Cluster:
    """`cloud` holds boto3 clients of the service that the pods call: `cloud.sagemaker`, `cloud.s3`."""

    def __init__(self, client, cloud: Cloud, pod_variables: dict, namespace: str):
        self.client, self.cloud, self.pod_variables, self.namespace = client, cloud, pod_variables, namespace
        self.runs, self.tags = [], {}
        # Made here, since kfp's client fails if two runs that start side by side both make it.
        self.experiment_id = client.create_experiment("kfp-sagemaker-tests").experiment_id
        try:
            self.has_kubectl = bool(
                shutil.which("kubectl") and self.kubectl("get", "deployments", "-o", "name")
            )
        except subprocess.SubprocessError:
            self.has_kubectl = False

    def submit(self, pipeline, arguments=None, *, caching=False, defaults="", prepared=False) -> Run:
        """Starts a run of a pipeline function, or of a .py or compiled .yaml file, and returns at once.

        A .py file is prepared as our `compile` does it. A function goes through kfp's compiler, unless
        `prepared` asks for ours. `caching=None` leaves KFP's cache to each step's own setting. The pods get
        `defaults`.
        """
        package = self.cloud.folder.parent / f"{uuid.uuid4().hex}.yaml"
        if prepared:
            documents = [self._prepared(lambda: pipeline.pipeline_spec, arguments)]
        elif not isinstance(pipeline, str | Path):
            compiler.Compiler().compile(pipeline, str(package))
            documents = list(yaml.safe_load_all(package.read_text()))
        elif (reference := loading.split_reference(str(pipeline)))[0].suffix == ".py":
            documents = [self._prepared(lambda: loading.load_spec(*reference), arguments)]
        else:
            documents = list(yaml.safe_load_all(Path(pipeline).read_text()))
        # In the spec and not in a Secret, so that the suite needs no kubectl, and two can run at once.
        variables = [{"name": name, "value": value} for name, value in self.pod_variables.items()]
        variables += [{"name": "KFP_SAGEMAKER_DEFAULTS", "value": defaults}] if defaults else []
        for executor in documents[0]["deploymentSpec"]["executors"].values():
            if "container" in executor:
                executor["container"]["env"] = [*variables, *executor["container"].get("env", [])]
        package.write_text(yaml.safe_dump_all(documents))
        created = self.client.create_run_from_pipeline_package(
            str(package),
            arguments or {},
            run_name=documents[0]["pipelineInfo"]["name"],
            experiment_id=self.experiment_id,
            enable_caching=caching,
        )
        self.runs.append(run := Run(self, created.run_id))
        return run

    def _prepared(self, load, arguments):
        with _one_trace_at_a_time:
            spec = load()
            prepare_for_cluster(spec, arguments or {}, parse_version(self.version)).send()
        return MessageToDict(spec)

    @cached_property
    def version(self):
        """The backend's, such as 2.17.0."""
        with urlopen(f"{os.environ['KFP_HOST'].rstrip('/')}/apis/v2beta1/healthz", timeout=60) as reply:
            return json.load(reply).get("tag_name", "unknown")

    def need_version(self, prefix):
        """For what only one release's own settings decide."""
        if not self.version.startswith(prefix):
            pytest.skip(f"describes KFP {prefix}, and this is {self.version}")

    def note(self, measurement):
        """Shows a line in the suite's summary."""
        NOTES.append(measurement)

    def kubectl(self, *words, check=True, stdin=None):
        line = ["kubectl", "--namespace", self.namespace, *words]
        return subprocess.run(
            line, input=stdin, capture_output=True, text=True, check=check, timeout=120
        ).stdout

    def need_kubectl(self):
        if not self.has_kubectl:
            pytest.skip(
                f"needs kubectl, with access to the namespace {self.namespace} of the cluster at KFP_HOST"
            )
