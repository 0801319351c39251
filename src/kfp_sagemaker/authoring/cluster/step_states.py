"""Tells the state of each step of a run on a cluster, under the name that it has in a local run."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

from kfp_sagemaker.authoring.cluster.argo_nodes import Nodes
from kfp_sagemaker.authoring.compiled.tasks import Task, step_labels

_STATES = {"SUCCEEDED": "succeeded", "FAILED": "failed", "CANCELED": "failed"}


@dataclass(frozen=True)
class Step:
    """A step that the run has reached, or a graph that could not start.

    Attributes:
        node: Its name in Argo, which is unique.
        name: Its key in `Run.states`, and `shown` what people see.
        state: running, succeeded, cached or failed.
        pods: The names that the pod with its log may have.
    """

    node: str
    name: str
    shown: str
    state: str
    cleans_up: bool
    pods: tuple[str, ...]
    attempt: int = 1


@dataclass(frozen=True)
class _Place:
    """Where in the run a task is."""

    iterations: str = ""
    cleans_up: bool = False


def reached_steps(nodes: Nodes, root: Task) -> list[Step]:
    """In the pipeline's order. A driver, which prepares a task, shows only as the failure of that task."""
    reader = _Reader(nodes, step_labels(root))
    return [
        step
        for entry in (nodes.attempts(nodes.workflow)[-1:] if nodes.workflow else [])
        for step in reader.task(root, f"{entry}.root", _Place())
    ]


class StepNames:
    """Marks a second call of one step with `+1`, as a local run does, and keeps that for the whole run."""

    def __init__(self) -> None:
        self._suffixes: dict[str, str] = {}
        self._uses = Counter[str]()

    def unique(self, step: Step) -> Step:
        if step.node not in self._suffixes:
            self._suffixes[step.node] = f"+{self._uses[step.name]}" if self._uses[step.name] else ""
            self._uses[step.name] += 1
        suffix = self._suffixes[step.node]
        return replace(step, name=step.name + suffix, shown=step.shown + suffix)


@dataclass(frozen=True)
class _Reader:
    """Follows the names that KFP's compiler gives to Argo's nodes."""

    nodes: Nodes
    labels: dict[Task, str]

    def task(self, task: Task, node: str, place: _Place, is_iteration: bool = False) -> Iterator[Step]:
        if task.loop and not is_iteration:
            yield from self._loop(task, node, place)
        elif failed := self._failed_driver(task, f"{node}-driver", node, place):
            yield failed
        elif not self.nodes.exists(node):
            return
        elif task.is_graph:
            yield from self._graph(task, self.nodes.attempts(node)[-1], place)
        elif self.nodes.exists(f"{node}-driver"):
            yield from self._container(task, node, place)
        else:
            yield from self._single_pod(task, node, place)

    def _graph(self, graph: Task, node: str, place: _Place) -> Iterator[Step]:
        for name, task in graph.children.items():
            if not task.is_clean_up:
                yield from self.task(task, f"{node}.{name}", place)
                continue
            for before in sorted(task.upstream):
                hook = self.nodes.attempts(f"{node}.{before}.onExit")[-1]
                yield from self.task(task, f"{hook}.{name}", replace(place, cleans_up=True))

    def _loop(self, task: Task, node: str, place: _Place) -> Iterator[Step]:
        inside = f"{self.nodes.attempts(node)[-1]}.iteration"
        if failed := self._failed_driver(task, f"{inside}-driver", f"{inside}-iterations", place):
            yield failed
        for index in count():
            if not self.nodes.exists(iteration := f"{inside}-iterations({index}:{index})"):
                return
            item = f"{self.nodes.attempts(iteration)[-1]}.iteration-item"
            yield from self.task(task, item, replace(place, iterations=f"{place.iterations}[{index}]"), True)

    def _failed_driver(self, task: Task, driver: str, node: str, place: _Place) -> Step | None:
        """A driver's child is its first attempt or, if it has no attempts, the task that it prepares."""
        if not self.nodes.exists(driver):
            return None
        if (self.nodes.state_above(f"{driver}(0)") or self.nodes.state_above(node)) != "FAILED":
            return None
        template = "system-dag-driver" if task.is_graph else "system-container-driver"
        return self._step(
            task, node, place, "FAILED", self.nodes.pod(self.nodes.attempts(driver)[-1], template)
        )

    def _container(self, task: Task, node: str, place: _Place) -> Iterator[Step]:
        attempts = self.nodes.attempts(node)
        executor = f"{attempts[-1]}.executor"
        if not (state := self.nodes.state_above(executor if attempts == [node] else attempts[0])):
            return  # It was left out, since a step before it has failed or its condition is false.
        pods = self.nodes.attempts(executor)
        names = (self.nodes.pod(pods[-1], template) for template in self._templates(task))
        step = replace(self._step(task, node, place, state, *names), attempt=len(pods))
        # Where every pod may be retried, an executor with no attempt had no pod.
        had_no_pod = attempts != [node] and pods == [executor]
        yield replace(step, state="cached") if step.state == "succeeded" and had_no_pod else step

    def _single_pod(self, task: Task, node: str, place: _Place) -> Iterator[Step]:
        """An importer, or a step that its driver does alone, such as CreatePVC."""
        # Without attempts its entry has only its name, which all iterations of a loop share.
        alike = set(self.nodes.states_called(task.name)) - {""}
        state = self.nodes.state_above(f"{node}(0)") or ("RUNNING" if len(alike) > 1 else "".join(alike))
        if state not in ("", "SKIPPED"):
            template = "system-importer" if "importer" in task.executor else "system-container-driver"
            if task.executor.get("importer", {}).get("downloadToWorkspace"):
                template += "-workspace"
            yield self._step(
                task, node, place, state, self.nodes.pod(self.nodes.attempts(node)[-1], template)
            )

    def _templates(self, task: Task) -> list[str]:
        """A step may have inherited its retries from a graph around it, so both names are possible."""
        prefix = ""
        if "pod_metadata" in task.kubernetes.model_fields_set:
            metadata = task.kubernetes.pod_metadata
            prefix = f"metadata-{len(metadata.annotations)}-{len(metadata.labels)}-"
        names = [f"{prefix}system-container-impl", f"{prefix}retry-system-container-impl"]
        return names[::-1] if "retryPolicy" in task.call else names

    def _step(self, task: Task, node: str, place: _Place, state: str, *pods: str) -> Step:
        name, shown = task.title + place.iterations, self.labels[task] + place.iterations
        return Step(node, name, shown, _STATES.get(state, "running"), place.cleans_up, pods)
