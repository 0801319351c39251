"""What stands in for a step's pod: it honours the Kubernetes settings, or says why it cannot."""

import functools
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from kfp_sagemaker.authoring.compiled.kubernetes import PLACEMENT
from kfp_sagemaker.authoring.compiled.tasks import Task
from kfp_sagemaker.authoring.compiled.value_flow import Later, value_from
from kfp_sagemaker.authoring.run.pod_variables import (
    NameOf,
    field_variables,
    missing_variables,
    shell_variables,
)
from kfp_sagemaker.authoring.run.volumes import Mounts, Volumes
from kfp_sagemaker.core.errors import InputError, ServiceError
from kfp_sagemaker.core.secrets import remember_value
from kfp_sagemaker.step.inputs import Map

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pod:
    """The surroundings of one step.

    Attributes:
        variables: All that it gets beyond the run's own.
        configuration: Those of them that come from a ConfigMap. A resumed run compares them.
        mounts: The volumes to which its inputs and arguments may lead.
        refusal: Why it cannot run here, or blank.
    """

    variables: dict[str, str] = field(default_factory=dict)
    configuration: dict[str, str] = field(default_factory=dict)
    mounts: Mounts = field(default_factory=Mounts)
    refusal: str = ""


class Pods:
    """Makes the pods of one run. `shell` has the variables that every step inherits."""

    def __init__(self, volumes: Volumes, shell: Mapping[str, str], run_id: str, run_name: str) -> None:
        self.volumes, self._shell, self._run = volumes, shell, (run_id, run_name)
        self._warned: set[tuple[str, str]] = set()

    def of(self, task: Task, inputs: Map, name_of: NameOf, step: str) -> Pod:
        if not task.container or task.manages_a_volume:
            return Pod()
        try:
            mounts = self.volumes.of(task, name_of, step)
        except ServiceError as error:
            return Pod(refusal=str(error))
        own = {each["name"]: each.get("value", "") for each in task.container.get("env", [])}
        given: list[Any] = [value for name, value in own.items() if not name.startswith("AWS_")]
        if not task.operation:  # A path in an input of ours is one of the job's container.
            defaults = {name: each.get("defaultValue") for name, each in task.declared.items()}
            given += [task.command_line, *(defaults | inputs).values()]
        if faults := [*_lacks(task, name_of, self._shell), *mounts.unreachable(given)]:
            return Pod(refusal=" ".join(fault[0].upper() + fault[1:] for fault in faults))
        self._warn_of_the_clusters_volumes(task, mounts)
        secrets = shell_variables(task, name_of, self._shell, "Secret")
        for name, value in secrets.items():
            if not name.startswith("AWS_"):  # Such a Secret often holds the region and the endpoint too.
                remember_value(value)
        configuration = shell_variables(task, name_of, self._shell, "ConfigMap")
        fields = field_variables(task, self._shell, *self._run, step)
        variables = mounts.redirected(own) | secrets | configuration | fields
        return Pod(variables, configuration, Mounts() if task.operation else mounts)

    def _warn_of_the_clusters_volumes(self, task: Task, mounts: Mounts) -> None:
        for volume in mounts.volumes:
            if not volume.folder and (task.title, volume.path) not in self._warned:
                self._warned.add((task.title, volume.path))
                log.warning(
                    "%s: a pod has %s at %s. Here the step sees whatever this machine has there.",
                    *(task.title, volume.words, volume.path),
                )


def check_before_the_run(root: Task, parameters: Map, shell: Mapping[str, str]) -> None:
    """Refuses what a step that is sure to be reached will lack, and names the settings that do not apply."""
    faults = [
        f"{task.title}: {fault}"
        for task in _unconditional(root)
        for fault in _lacks(task, functools.partial(_known_name, task, parameters), shell)
    ]
    if faults:
        raise InputError(*dict.fromkeys(faults))
    settings = (name for task in (root, *root.descendants()) for name in task.kubernetes.others)
    if unused := sorted({PLACEMENT.get(name, name) for name in settings}):
        log.info("These Kubernetes settings have no effect on this machine: %s.", ", ".join(unused))


def _lacks(task: Task, name_of: NameOf, shell: Mapping[str, str]) -> Iterator[str]:
    yield from missing_variables(task, name_of, shell)
    if task.component.get("taskConfigPassthroughs"):
        yield (
            "it has task_config_passthroughs, which describe a workload that it starts on Kubernetes. "
            "Run the pipeline with --cluster."
        )


def _unconditional(graph: Task) -> Iterator[Task]:
    for task in (task for task in graph.children.values() if not task.condition):
        yield task
        yield from _unconditional(task)


def _known_name(task: Task, parameters: Map, source: Map) -> Any:
    """A name as far as it is known before the run. It is "" if the run will tell, and None if it is unset."""
    name = value_from(source, task, parameters)
    return "" if isinstance(name, Later) else name
