"""Runs one task of a local pipeline that is no graph: its folder, its imported files and its retries."""

import contextlib
import functools
import itertools
import json
import logging
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path

from kfp import dsl

from kfp_sagemaker.authoring.compiled.kubernetes import CREATE_VOLUME, WORKSPACE_PLACEHOLDER
from kfp_sagemaker.authoring.compiled.tasks import Task, step_labels
from kfp_sagemaker.authoring.run.container_io import ContainerCall, RunArtifact
from kfp_sagemaker.authoring.run.earlier_steps import EarlierSteps
from kfp_sagemaker.authoring.run.finished_steps import FinishedSteps, Verdict, fingerprint_of
from kfp_sagemaker.authoring.run.footprint import Sources
from kfp_sagemaker.authoring.run.graph import Execution
from kfp_sagemaker.authoring.run.history import RunRecord, StepRecord
from kfp_sagemaker.authoring.run.imports import imported, with_copies
from kfp_sagemaker.authoring.run.our_step import with_key
from kfp_sagemaker.authoring.run.pod_variables import NameOf
from kfp_sagemaker.authoring.run.pods import Pods
from kfp_sagemaker.authoring.run.steps import TIMED_OUT, Steps
from kfp_sagemaker.authoring.run.task_states import State, TaskStates
from kfp_sagemaker.authoring.run.visit import Visit
from kfp_sagemaker.aws.client import s3_files
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources.names import digest
from kfp_sagemaker.core.errors import Error, ServiceError
from kfp_sagemaker.step.inputs import Map

log = logging.getLogger(__name__)

_TAKEN_OVER = {"kept": "finished earlier in this run", "cached": "taken from the cache"}


class TaskLauncher:
    """Launches the tasks of one run.

    Args:
        run: Gets a record of each step.
        states: Gets what the backend would record of each step.
        on_outputs: Takes each step that has outputs, and those.
    """

    def __init__(
        self,
        root: Task,
        run: RunRecord,
        finished: FinishedSteps,
        steps: Steps,
        states: TaskStates,
        pods: Pods,
        on_outputs: Callable[[StepRecord, Map], None],
    ) -> None:
        now, runs = datetime.fromtimestamp(run.started, UTC), run.folder.parent
        self._run, self._folder, self._finished = run, run.folder, finished
        self._steps, self._states, self._on_outputs = steps, states, on_outputs
        self._pods, self._volumes = pods, pods.volumes
        self._names: Counter[str] = Counter()
        self._labels = step_labels(root)
        self._lock = threading.Lock()
        self._earlier_steps = EarlierSteps()
        self._connect = functools.cache(Aws)
        self._context = {
            dsl.PIPELINE_JOB_ID_PLACEHOLDER: run.id,
            dsl.PIPELINE_JOB_NAME_PLACEHOLDER: self._folder.name,
            dsl.PIPELINE_JOB_RESOURCE_NAME_PLACEHOLDER: self._folder.name,
            dsl.PIPELINE_JOB_CREATE_TIME_UTC_PLACEHOLDER: f"{now:%Y-%m-%dT%H:%M:%SZ}",
            dsl.PIPELINE_JOB_SCHEDULE_TIME_UTC_PLACEHOLDER: f"{now:%Y-%m-%dT%H:%M:%SZ}",
            dsl.PIPELINE_ROOT_PLACEHOLDER: str(runs),
            WORKSPACE_PLACEHOLDER: str(self._volumes.workspace),
        }
        if root.kubernetes.workspace:
            self._volumes.workspace.mkdir(parents=True, exist_ok=True)

    def launch(self, task: Task, inputs: Map, execution: Execution, name_of: NameOf) -> Map | None:
        name = self._name(task, execution)
        folder = self._folder / name.replace("[", ".").replace("]", "")
        # Later steps know an artifact by its path, so a step that runs again on resuming writes to a new one.
        others = (folder.with_name(f"{folder.name}~{number}") for number in itertools.count(2))
        folder = next(each for each in itertools.chain([folder], others) if not each.exists())
        own = {
            dsl.PIPELINE_TASK_NAME_PLACEHOLDER: task.name,
            # On a cluster it is the enclosing graph's: a retry keeps it, and each iteration has one.
            dsl.PIPELINE_TASK_ID_PLACEHOLDER: digest([self._folder.name, execution.path]),
        }
        place = json.dumps(path := (*execution.path, task.name))
        pod = self._pods.of(task, inputs, name_of, place)
        call = ContainerCall(task, inputs, folder, self._context | own, pod)
        shown = self._labels[task] + name.removeprefix(task.title)
        visit = Visit(call, self._earlier_steps.before(execution), self._connect)
        step = StepRecord(name, shown, task.operation, fingerprint_of(call), sources=visit.sources)
        verdict = self._judge(step, visit, place, execution)
        is_edited = any(each.fingerprint != step.fingerprint for each in self._run.former.get(place, [])[-1:])
        outputs = None
        if verdict.taken:
            step = self._run.steps[place] = replace(verdict.taken, name=name, shown=shown)
            self._steps.say(f"==> {shown}: {_TAKEN_OVER[step.state]}", "bold")
            outputs = _outputs_of(step)
            if step.state == "cached":
                self._states.record(path, State.CACHED)
            else:
                self._record_end(call, step.shown, execution, succeeded=True)
        elif verdict.refusal:
            # Under a key of its own and with no hashes that match, it hides no former execution.
            step.state, step.key, step.sources = "failed", "refused", Sources(unseen=verdict.reason)
            self._run.steps[place] = step
            self._steps.refuse(shown, verdict.refusal)
            self._record_end(call, shown, execution, succeeded=False)
        else:
            if verdict.reason:
                self._steps.say(f"{shown} runs again: {verdict.reason}.")
            step.key, self._run.steps[place] = verdict.key, step
            outputs = self._execute(step, with_key(call, verdict.key), execution)
            visit.record_end(step)
        self._earlier_steps.add(path, visit.effects(step, is_edited))
        if outputs is not None:
            self._states.record_outputs(path, outputs)
            self._on_outputs(step, outputs)
        self._run.save()
        return outputs

    def _judge(self, step: StepRecord, visit: Visit, place: str, execution: Execution) -> Verdict:
        if refusal := visit.call.pod.refusal:
            return Verdict(reason="it could not start", refusal=refusal)
        verdict = self._finished.judge(step, visit, place, execution)
        creates = visit.call.task.container.get("image") == CREATE_VOLUME
        if creates and verdict.taken and not self._volumes.has(verdict.taken.outputs.get("name")):
            return Verdict(reason="the run does not have its volume")
        return verdict

    def _execute(self, step: StepRecord, call: ContainerCall, execution: Execution) -> Map | None:
        started, outputs = time.monotonic(), None
        self._run.save()
        try:
            if "importer" in call.task.executor:
                outputs = imported(call, step.name, self._volumes.workspace)
            elif call.task.manages_a_volume:
                outputs = self._manage_volume(step.shown, call, execution)
            else:
                # Ours read from S3 themselves.
                call = (
                    call if call.task.operation else with_copies(call, step.name, self._folder / "imported")
                )
                outputs = self._attempts(step.shown, call, execution)
            _record_outputs(step, outputs or {})
        finally:
            step.state, step.seconds = (
                "failed" if outputs is None else "succeeded",
                time.monotonic() - started,
            )
            self._record_end(call, step.shown, execution, succeeded=outputs is not None)
            if outputs is None:
                self._fetch_report(step, call.folder / "report.html")
        return outputs

    def _record_end(self, call: ContainerCall, name: str, execution: Execution, succeeded: bool) -> None:
        """Records the end of an attempt. Terminate or a timeout kills KFP's launcher before it can."""
        path, failure = (*execution.path, call.task.name), self._steps.failures.get(name)
        # A terminal's Ctrl-C can end the step before the run has heard of it.
        is_interrupted = failure and failure.exit_code == -signal.SIGINT
        if not succeeded and failure and failure.exit_code == TIMED_OUT:
            return
        if not execution.cleans_up and (self._steps.cancelled.is_set() or is_interrupted):
            return
        if "importer" in call.task.executor or call.task.manages_a_volume:
            self._states.record(path, State.COMPLETE if succeeded else State.FAILED)
        else:
            self._states.end_pod(path, succeeded)

    def _fetch_report(self, step: StepRecord, path: Path) -> None:
        """A failed job leaves its report in S3, where a browser cannot open it."""
        failure = self._steps.failures.get(step.shown)
        if failure and failure.report_uri:
            with contextlib.suppress(Error, OSError):
                s3_files.download(Aws(), failure.report_uri, path)
                step.report = str(path)
                self._steps.say(f"    report: {path}")

    def _name(self, task: Task, execution: Execution) -> str:
        name = task.title + "".join(f"[{index}]" for index in execution.iterations)
        with self._lock:
            self._names[name] += 1
            # A nested pipeline that is called twice has the same steps twice.
            return name if self._names[name] == 1 else f"{name}+{self._names[name] - 1}"

    def _attempts(self, name: str, call: ContainerCall, execution: Execution) -> Map | None:
        policy = call.task.call.get("retryPolicy", {})
        pause, longest = (
            float(policy.get(key, default).removesuffix("s"))
            for key, default in (("backoffDuration", "0"), ("backoffMaxDuration", "3600"))
        )
        call.folder.mkdir(parents=True, exist_ok=True)
        self._steps.limit_time(name, call.task.kubernetes.active_deadline_seconds)
        if not (command := call.command_line()):
            raise ServiceError(f"The step {name} failed. Its command line is empty. Give it a command.")
        for attempt in range(policy.get("maxRetryCount", 0) + 1):
            if attempt:
                wait = time.sleep if execution.cleans_up else self._steps.cancelled.wait
                wait(min(pause, longest))
                pause *= policy.get("backoffFactor", 2)
            ours = call.parameters if call.task.operation else None
            call.pod.mounts.prepare()
            if self._steps.run(name, command, call.pod.variables, ours, execution.cleans_up):
                try:
                    return call.outputs()
                except ServiceError as error:
                    raise ServiceError(f"The step {name} failed. {error}") from None
            self._record_end(call, name, execution, succeeded=False)
        return None

    def _manage_volume(self, name: str, call: ContainerCall, execution: Execution) -> Map:
        self._steps.say(f"==> {name}", "bold")
        try:
            if call.task.container["image"] == CREATE_VOLUME:
                return {
                    "name": self._volumes.create(call.parameters, repr((*execution.path, call.task.name)))
                }
            if not self._volumes.delete(claim := str(call.parameters.get("pvc_name", ""))):
                log.warning("%s: nothing is deleted, since only a Kubernetes cluster has %s.", name, claim)
        except ServiceError as error:
            raise ServiceError(f"The step {name} failed. {error}") from None
        return {}


def _record_outputs(step: StepRecord, outputs: Map) -> None:
    for name, value in outputs.items():
        if isinstance(value, RunArtifact):
            step.artifacts[name] = asdict(value) | {"is_file": Path(value.uri).exists()}
        else:
            step.outputs[name] = value


def _outputs_of(step: StepRecord) -> Map:
    fields = {
        name: {key: each[key] for key in each if key != "is_file"} for name, each in step.artifacts.items()
    }
    return step.outputs | {name: RunArtifact(**each) for name, each in fields.items()}
