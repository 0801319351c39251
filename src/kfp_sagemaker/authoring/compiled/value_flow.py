"""Follows a value through a pipeline's graphs: up to its origin, or down to the steps that get it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from kfp_sagemaker.authoring.compiled.tasks import Task, parent_input_of, producer_of
from kfp_sagemaker.step.inputs import Map


@dataclass(frozen=True)
class Later:
    """A value that only the run will tell. `maker` is the task that outputs it, if one does."""

    maker: Task | None = None
    is_artifact: bool = False


def value_from(source: Map, task: Task, parameters: Mapping[str, Any]) -> Any:
    """The value of one of a task's sources, or a `Later`. It is None for a parameter that is left unset."""
    if "runtimeValue" in source:
        return source["runtimeValue"].get("constant")
    origin, graph = parent_input_of(source), task.parent
    if graph and (producer := producer_of(source)):
        return Later(graph.children[producer[0]], "taskOutputArtifact" in source)
    if not origin or not graph or "parameterExpressionSelector" in source:
        return Later()
    if not graph.parent:
        return parameters.get(origin, Later())
    if origin in graph.passed:
        return value_from(graph.passed[origin], graph, parameters)
    declared = graph.declared.get(origin, {})
    is_item = origin == graph.loop.get("itemInput")
    return declared.get("defaultValue") if declared.get("isOptional") and not is_item else Later()


def takers_of(task: Task, name: str) -> Iterator[tuple[Task, str]]:
    """The steps and importers that get this input of a task whole, and the loops that go over it.

    Each comes with its own name for the input. A name that a loop is not passed means its written items.
    """
    items = task.loop.get("items", {})
    is_looped_over = items.get("inputParameter") == name or ("raw" in items and name not in task.passed)
    if not task.is_graph or is_looped_over:
        yield task, name
    for child, own_name in _passed_on(task, name):
        yield from takers_of(child, own_name)


def receivers_of(task: Task, name: str) -> Iterator[Task]:
    """The steps and importers that get this input of a task, whole or item by item."""
    for taker, _ in takers_of(task, name):
        if not taker.is_graph:
            yield taker
            continue
        for child, own_name in _passed_on(taker, taker.loop["itemInput"]):
            yield from receivers_of(child, own_name)


def _passed_on(graph: Task, name: str) -> Iterator[tuple[Task, str]]:
    for child in graph.children.values():
        for own_name, source in child.passed.items():
            if parent_input_of(source) == name:
                yield child, own_name
