"""A compiled pipeline as a tree of tasks, in the JSON form of KFP's IR."""

import functools
import graphlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from google.protobuf import json_format

from kfp_sagemaker.authoring.compiled import stock_steps
from kfp_sagemaker.authoring.compiled.kubernetes import (
    CREATE_VOLUME,
    DELETE_VOLUME,
    Settings,
    settings_by_executor,
)
from kfp_sagemaker.authoring.generate.manifests import COMMAND
from kfp_sagemaker.core.errors import InputError
from kfp_sagemaker.core.input_traits import Role
from kfp_sagemaker.core.values import whole_numbers
from kfp_sagemaker.operations import find_operation
from kfp_sagemaker.step.definition import Operation
from kfp_sagemaker.step.inputs import Map

MAX_NESTING = 64
MAX_TASKS = 20_000
# The Python API sets this variable in the container of each step that it defines.
INPUT_TYPES_VARIABLE = "KFP_SAGEMAKER_INPUT_TYPES"


@dataclass(eq=False)
class Task:
    """One call of a component: a container, an importer, or a graph of `children`. The root is one too.

    Attributes:
        name: Its key in its parent's graph.
        call: What its parent says of it: its inputs, its condition, its loop.
        kubernetes: Its settings in the platform spec. The root has the pipeline's.
    """

    name: str
    call: Map
    component: Map
    executor: Map
    parent: "Task | None" = None
    children: dict[str, "Task"] = field(default_factory=dict)
    kubernetes: Settings = field(default_factory=Settings)

    @property
    def title(self) -> str:
        """Its name in messages and in a `Run`."""
        return str(self.call.get("componentRef", {}).get("name", self.name).removeprefix("comp-"))

    @property
    def display_name(self) -> str:
        """What `set_display_name` gave it, or else its title."""
        return self.title if self.shown_by_kfp == self.name else self.shown_by_kfp

    @property
    def shown_by_kfp(self) -> str:
        """Its name in KFP's graph: what `set_display_name` gave it, or else its key."""
        return str(self.call.get("taskInfo", {}).get("name", self.name))

    @property
    def container(self) -> Map:
        return dict(self.executor.get("container", {}))

    @property
    def command_line(self) -> list[str]:
        """What it runs in the end. A step on the stock image has the same as on the components image."""
        words = self.written_command_line
        return [*COMMAND, *words[stock_steps.LENGTH :]] if self.package else words

    @property
    def written_command_line(self) -> list[str]:
        return [*self.container.get("command", []), *self.container.get("args", [])]

    @functools.cached_property
    def package(self) -> stock_steps.Package | None:
        """What it fetches first, if it is a step of ours on the stock image."""
        return stock_steps.package_in(self.written_command_line)

    @property
    def operation(self) -> str:
        """The name of our operation that it runs, or ""."""
        words = self.command_line
        return "".join(words[len(COMMAND) :][:1]) if words[: len(COMMAND)] == COMMAND else ""

    @property
    def definition(self) -> Operation[Any, Any] | None:
        """Our operation that it runs, if this release has it."""
        return find_operation(self.operation)

    @property
    def is_from_python_api(self) -> bool:
        return any(each.get("name") == INPUT_TYPES_VARIABLE for each in self.container.get("env", []))

    @property
    def code_input(self) -> str:
        """The name of the input that takes the user's code, or "" if it has none."""
        return next(iter(self.definition.inputs.names_with(Role.CODE)), "") if self.definition else ""

    @property
    def code(self) -> str:
        """The constant that `code_input` is given, or ""."""
        return code if isinstance(code := self.constants.get(self.code_input), str) else ""

    @property
    def manages_a_volume(self) -> bool:
        """Whether it is CreatePVC or DeletePVC, which have no command and no pod."""
        return self.container.get("image") in (CREATE_VOLUME, DELETE_VOLUME)

    @property
    def is_graph(self) -> bool:
        return "dag" in self.component

    @property
    def condition(self) -> str:
        return str(self.call.get("triggerPolicy", {}).get("condition", ""))

    @property
    def loop(self) -> Map:
        return dict(self.call.get("parameterIterator") or self.call.get("artifactIterator") or {})

    @property
    def is_clean_up(self) -> bool:
        """An exit handler, or a step that ignores upstream failures."""
        return bool(self.call.get("triggerPolicy", {}).get("strategy") == "ALL_UPSTREAM_TASKS_COMPLETED")

    @property
    def passed(self) -> dict[str, Map]:
        """Where each parameter and artifact that it is given comes from."""
        return _both(self.call.get("inputs", {}))

    @property
    def declared(self) -> dict[str, Map]:
        return _both(self.component.get("inputDefinitions", {}))

    @property
    def constants(self) -> Map:
        sources = self.passed.items()
        return {
            name: each["runtimeValue"].get("constant") for name, each in sources if "runtimeValue" in each
        }

    @property
    def upstream(self) -> set[str]:
        """The siblings that it waits for."""
        producers = (source[0] for source in map(producer_of, self.passed.values()) if source)
        return {*self.call.get("dependentTasks", []), *producers}

    @property
    def results(self) -> dict[str, list[tuple[str, str]]]:
        """For each output of a graph, the child and the child's output. A `dsl.OneOf` has several."""
        found = {}
        for name, each in _both(self.component.get("dag", {}).get("outputs", {})).items():
            selectors = each.get("artifactSelectors") or each.get("valueFromOneof", {}).get(
                "parameterSelectors"
            )
            found[name] = [
                (one["producerSubtask"], one.get("outputParameterKey") or one["outputArtifactKey"])
                for one in selectors or [each["valueFromParameter"]]
            ]
        return found

    def descendants(self) -> Iterator["Task"]:
        for child in self.children.values():
            yield child
            yield from child.descendants()


def producer_of(source: Map) -> tuple[str, str] | None:
    """The sibling and its output, for an input that takes one."""
    output = source.get("taskOutputParameter") or source.get("taskOutputArtifact")
    return output and (
        output["producerTask"],
        output.get("outputParameterKey") or output["outputArtifactKey"],
    )


def parent_input_of(source: Map) -> str:
    return str(source.get("componentInputParameter") or source.get("componentInputArtifact", ""))


def step_labels(root: Task) -> dict[Task, str]:
    """What people see for each task. A display name that several steps share is followed by the title."""
    tasks = list(root.descendants())
    names = {(task.title, task.display_name) for task in tasks if not task.is_graph}
    uses = Counter(shown for _, shown in names)
    labels = {root: root.display_name}
    for task in tasks:
        is_shared = uses[task.display_name] > 1
        labels[task] = f"{task.display_name} ({task.title})" if is_shared else task.display_name
    return labels


def task_tree(spec: Any, platform: Map | None = None) -> Task:
    """The root of a PipelineSpec. A nested pipeline stands once for each call of it.

    Args:
        platform: The PlatformSpec in its JSON form.
    """
    settings = settings_by_executor(platform or {})
    document = whole_numbers(json_format.MessageToDict(spec))
    root = Task(spec.pipeline_info.name, {}, document.get("root", {}), {}, kubernetes=settings[""])
    pending, count = [(root, 0)], 0
    try:
        while pending:
            graph, depth = pending.pop()
            for name, call in sorted(graph.component.get("dag", {}).get("tasks", {}).items()):
                component = document["components"][call["componentRef"]["name"]]
                label = component.get("executorLabel")
                executor = document["deploymentSpec"]["executors"][label] if label else {}
                graph.children[name] = Task(name, call, component, executor, graph)
                if label in settings:
                    graph.children[name].kubernetes = settings[label]
                pending.append((graph.children[name], depth + 1))
            if (count := count + len(graph.children)) > MAX_TASKS or depth > MAX_NESTING:
                raise InputError(
                    f"A pipeline may have {MAX_TASKS:,} tasks, {MAX_NESTING} levels deep. Split it."
                )
            order = graphlib.TopologicalSorter(
                {name: child.upstream for name, child in graph.children.items()}
            )
            graph.children = {name: graph.children[name] for name in order.static_order()}
    except (KeyError, graphlib.CycleError) as error:
        flaw = f"it lacks {error}" if isinstance(error, KeyError) else "its tasks wait for each other"
        raise InputError(f"The pipeline is damaged: {flaw}. Compile it again.") from None
    return root


def _both(holder: Map) -> dict[str, Map]:
    return {**holder.get("parameters", {}), **holder.get("artifacts", {})}
