"""Values that do not reach a step as they were written."""

import json
from collections.abc import Iterator
from typing import Any

from kfp_sagemaker.authoring.compiled.parameters import PARAMETER, PLACEHOLDER, leaves
from kfp_sagemaker.authoring.compiled.tasks import Task
from kfp_sagemaker.authoring.compiled.value_flow import receivers_of
from kfp_sagemaker.authoring.lint.findings import Finding, Findings, Severity, Subject
from kfp_sagemaker.step.references import DOLLAR, REWRITTEN_DOLLAR

# The backend that first resolves each, as the whole value of a task's input.
_RESOLVED_FROM = {
    **dict.fromkeys(("job_uuid", "job_name", "job_resource_name", "task_name", "task_uuid"), (2, 5)),
    **dict.fromkeys(("job_create_time_utc", "job_schedule_time_utc"), (2, 16)),
}


def written_values(subject: Subject) -> Iterator[tuple[Task, str, Any]]:
    """Every value that is known before the run, with its task and its name."""
    for name, value in subject.parameters.items():
        yield subject.root, name, value
    for task in subject.tasks:
        defaults = {
            name: each.get("defaultValue") for name, each in task.declared.items() if name not in task.passed
        }
        for name, value in (defaults | task.constants).items():
            yield task, name, value
        if raw := task.loop.get("items", {}).get("raw"):
            yield task, "the list of items", json.loads(raw)
        if task.condition:
            yield task, "the condition", task.condition


def _placeholders(subject: Subject) -> Findings:
    for task, name, value in written_values(subject):
        way_out = (
            "Pass it as value_1 and write ${value_1}" if task.operation else "Pass it as an input of its own"
        )
        for text in (leaf for leaf in leaves(value) if isinstance(leaf, str)):
            for found in PLACEHOLDER.findall(text):
                since = _RESOLVED_FROM.get(found.removeprefix("{{$.pipeline_").removesuffix("}}"))
                if PARAMETER.fullmatch(found):
                    yield from _parameter_in_text(subject, task, name, way_out)
                elif found == "{{$.pipeline_root}}":
                    yield Finding(
                        task.title, f"{name} has {found}, which the backend never resolves. Use a parameter."
                    )
                elif since and (value != found or name not in task.constants):
                    cause = (
                        f"{name} has {found}, which the backend resolves only as the whole value of a "
                        "step's input."
                    )
                    yield Finding(task.title, f"{cause} {way_out}.")
                elif since:
                    yield from subject.needs(since, task, found, "pass a value of your own")
    for task in subject.steps:
        if any("{{$.pipeline_" in word for word in task.command_line):
            cause = (
                "its command line has a placeholder of the run or the task, which the backend leaves there."
            )
            yield Finding(task.title, f"{cause} Pass it as an input.")


def _parameter_in_text(subject: Subject, task: Task, name: str, way_out: str) -> Findings:
    cause = f"{name} has a placeholder inside longer text, which"
    if subject.backend < (2, 17):
        yield Finding(task.title, f"{cause} KFP before 2.17 resolves only by chance. {way_out}.")
    elif not task.container:
        yield Finding(
            task.title, f"{cause} the backend resolves for containers only. Build the text in a step."
        )
    else:
        yield Finding(
            task.title,
            f"{cause} breaks if its value has quotes, and before KFP 2.17. {way_out}.",
            Severity.WARNING,
        )


def _dollars(subject: Subject) -> Findings:
    for task, name, value in written_values(subject):
        texts = [leaf for leaf in leaves(value) if isinstance(leaf, str) and REWRITTEN_DOLLAR.search(leaf)]
        # Our steps take `$(` from their pod's spec. A constant, and any `$$`, is rewritten before that: in
        # the arguments of KFP's driver.
        if texts and task is subject.root and all(each.operation for each in receivers_of(task, name)):
            texts = [text for text in texts if REWRITTEN_DOLLAR.search(text.replace("$(", "$ "))]
        # The text is not shown, since passwords are what most often has this.
        if texts:
            yield Finding(
                task.title,
                f"{name} has a $ before another $, a bracket or a non-ASCII character, which Kubernetes "
                "rewrites or "
                f"fails on. For a kfp-sagemaker component write that $ as {DOLLAR}; give others the text "
                "in a file.",
            )


def _numbers(subject: Subject) -> Findings:
    for task, name, value in written_values(subject):
        if any(isinstance(leaf, int | float) and 2**53 < abs(leaf) < 2**64 for leaf in leaves(value)):
            cause = f"{name} has a whole number above 2**53, and KFP keeps only a double's digits."
            yield Finding(task.title, f"{cause} Pass it as text.", Severity.WARNING)


RULES = (_placeholders, _dollars, _numbers)
