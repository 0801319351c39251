"""Follows a run on a cluster to its end, with a line as each step starts and ends."""

import logging
from dataclasses import replace

from kfp_sagemaker.authoring.cluster.argo_nodes import ENDED, Nodes
from kfp_sagemaker.authoring.cluster.backend import Backend, KfpError
from kfp_sagemaker.authoring.cluster.step_logs import failure_lines
from kfp_sagemaker.authoring.cluster.step_states import Step, StepNames, reached_steps
from kfp_sagemaker.authoring.compiled.tasks import Task
from kfp_sagemaker.core.errors import ServiceError
from kfp_sagemaker.core.secrets import masked
from kfp_sagemaker.core.streams import tell
from kfp_sagemaker.step.exit_hooks import COMPLETE
from kfp_sagemaker.step.inputs import Map

log = logging.getLogger(__name__)

# Each reply carries the whole pipeline, so asking is dear for the backend.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 5.0
_OUTAGE_SECONDS = 3600
_LOOKS_AT_LAGGING_STEPS = 3


def say(text: str) -> None:
    tell(f"{masked(text)}\n")


class Follower:
    """Watches one run.

    Attributes:
        steps: The latest state of each step that was reached, by its name.
        state: The run's, in KFP's words.
    """

    def __init__(self, backend: Backend, run_id: str, root: Task, namespace: str) -> None:
        self.run_id, self.link = run_id, backend.link(f"runs/details/{run_id}")
        self.steps: dict[str, Step] = {}
        self.state, self.was_terminated = "PENDING", False
        self._backend, self._root, self._namespace = backend, root, namespace
        self._names, self._reasons = StepNames(), dict[str, str]()
        self._started: dict[str, float] = {}
        self._reported: dict[str, Step] = {}  # As KFP has them.
        self._has_a_failed_pod = False

    def follow(self, terminating: bool = False) -> None:
        """Returns when the run has ended, and its clean-ups with it."""
        pause, last_looks = _FIRST_PAUSE_SECONDS, _LOOKS_AT_LAGGING_STEPS
        while True:
            nodes = self._take(self._fetch())
            if self.state in ENDED:
                if nodes.have_ended or not last_looks:
                    return
                last_looks -= 1
            elif terminating and self.state != "CANCELING":
                self._terminate()
            self._backend.clock.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def failure(self) -> str:
        """Why the run, which has ended, counts as failed, or "" if it does not."""
        failed = next((self.steps[name] for name in self._reasons), None)
        cause = f"The step {failed.shown} failed. {self._reasons[failed.name]}".strip() if failed else ""
        if self.state == "SUCCEEDED":
            # Argo ignores how a clean-up ends. A local run does not, since something may still be billed.
            return cause and f"{cause} KFP shows the run as succeeded all the same."
        if self.was_terminated:
            return "The run was terminated."
        if cause or self._has_a_failed_pod:
            return cause or "A step failed."
        return (
            "The run failed although none of its steps did, and KFP reports no reason. Its clean-ups may not "
            "have run. One known cause is a run that outgrows Argo's 1 MiB: pass large inputs as S3 URIs, "
            f"and loop over fewer items. `kubectl describe workflows -l pipeline/runid={self.run_id}` has "
            "Argo's own message, in the run's namespace."
        )

    def warn_of_leftovers(self) -> None:
        """Terminate gives a step no time to be sure of its job, and a busy cluster drops clean-ups."""
        clean_ups = [step for step in self.steps.values() if step.cleans_up]
        if failed := [step.shown for step in clean_ups if step.state not in ("succeeded", "cached")]:
            log.warning("The clean-up %s did not finish, so what it removes may be left.", ", ".join(failed))
        if (failed or not clean_ups) and any(task.operation for task in self._root.descendants()):
            say(
                f"If a job of the run is left, this stops it: kfp-sagemaker stop_jobs --run_key {self.run_id}"
            )

    def _fetch(self) -> Map:
        clock, since = self._backend.clock, None
        while True:
            try:
                run = self._backend.call("GET", f"runs/{self.run_id}")
            except KfpError as error:
                if error.is_missing:
                    raise ServiceError(f"The run {self.run_id} was deleted before it had ended.") from None
                if not error.may_pass or (since is not None and clock.now() > since + _OUTAGE_SECONDS):
                    raise ServiceError(f"{error} The run may still be going: {self.link}") from None
                if since is None:
                    since = clock.now()
                    log.warning("%s The run goes on. Trying again for up to an hour.", error)
                clock.sleep(_LONGEST_PAUSE_SECONDS)
            else:
                if since is not None:
                    say("KFP answers again.")
                return run

    def _terminate(self) -> None:
        # It is refused if the run has just ended. Whatever went wrong, the next look at the run decides.
        try:
            self._backend.call("POST", f"runs/{self.run_id}:terminate")
        except KfpError as error:
            if error.status in (401, 403):
                raise ServiceError(f"{error} The run is still going: {self.link}") from None
        else:
            self.was_terminated = True

    def _take(self, run: Map) -> Nodes:
        self.state = run.get("state", "PENDING")
        # A terminated run is CANCELING until its clean-ups have ended, and then FAILED like any other.
        states = {self.state, *(each.get("state") for each in run.get("state_history", []))}
        self.was_terminated |= bool(states & {"CANCELING", "CANCELED"})
        nodes = Nodes(run)
        self._has_a_failed_pod = "FAILED" in nodes.states_called("executor")
        for step in map(self._names.unique, reached_steps(nodes, self._root)):
            if step != (before := self._reported.get(step.name)):
                self.steps[step.name] = self._reported[step.name] = step
                self._report(step, before)
        return nodes

    def _report(self, step: Step, before: Step | None) -> None:
        now = self._backend.clock.now()
        self._reasons.pop(step.name, None)
        if step.state == "cached":
            say(f"==> {step.shown}: taken from KFP's cache")
            return
        if not before or (
            step.state == "running" and (before.state, before.attempt) != ("running", step.attempt)
        ):
            say(f"==> {step.shown}" + (f": attempt {step.attempt}" if step.attempt > 1 else ""))
        if step.state == "running":
            self._started.setdefault(step.name, now)
            return
        took = f" after {now - self._started[step.name]:.0f} s" if step.name in self._started else ""
        if step.state == "succeeded":
            say(f"    {step.shown} done{took}")
        elif self.was_terminated and not step.cleans_up:
            say(f"    {step.shown} terminated{took}")
        else:
            self._report_failure(step, took)

    def _report_failure(self, step: Step, took: str) -> None:
        lines = failure_lines(self._backend, self.run_id, step.pods, self._namespace)
        if step.cleans_up and lines and lines[0].startswith(f"error: {COMPLETE}"):
            self.steps[step.name] = replace(step, state="succeeded")
            say(f"    {step.shown} done{took}. KFP shows it as failed, so that Retry runs it again.")
            return
        for line in lines or ["Its log cannot be had. Its pod may never have started, or may be gone."]:
            say(f"    {line}")
        say(f"    {step.shown} failed{took}")
        if lines and lines[0].startswith("error: "):
            self._reasons[step.name] = lines[0].removeprefix("error: ")
        else:
            self._reasons[step.name] = "".join(lines[-1:]).strip()
