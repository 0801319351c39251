"""`dsl.Collected` over nested loops. kfp promises a list of lists, and the backend gives one flat list."""

import ast
import contextlib
import re

from kfp_sagemaker.authoring.compiled.tasks import Task, producer_of
from kfp_sagemaker.authoring.compiled.value_flow import takers_of
from kfp_sagemaker.authoring.lint.findings import Finding, Findings, Severity, Subject

_LIST = re.compile(r"(?:typing\.)?(?:[Ll]ist|Sequence)\b")
_PLAIN_ITEM = re.compile(r"\[(?:typing\.)?(?:int|float|str|bool|[Dd]ict)\b")


def _nested_loops(subject: Subject) -> Findings:
    for task in subject.tasks:
        for name, source in task.passed.items():
            if not task.parent or "taskOutputParameter" not in source or not (made := producer_of(source)):
                continue
            loops, item_type = _origin(task.parent.children[made[0]], made[1])
            if loops > 1:
                for taker, its_name in takers_of(task, name):
                    yield from _flattened(taker, its_name, loops, item_type)


def _origin(task: Task, output: str) -> tuple[int, str]:
    """How many loops an output is collected over, and the type that its step gives each item."""
    loops = 0
    while sources := task.results.get(output):
        loops += bool(task.loop)
        task, output = task.children[sources[0][0]], sources[0][1]
    outputs = task.component.get("outputDefinitions", {}).get("parameters", {})
    return loops, outputs.get(output, {}).get("parameterType", "")


def _flattened(task: Task, name: str, loops: int, item_type: str) -> Findings:
    annotation = _annotation(task, name)
    plain = _PLAIN_ITEM.search(annotation)
    depth = len(_LIST.findall(annotation[: plain.start()] if plain else annotation))
    cause = f"the backend joins dsl.Collected over {loops} nested loops into one flat list"
    remedy = "Take a flat list, or reduce the inner loop's results in a step inside the outer loop."
    # A step that returns a list of lists itself may well make any depth right.
    if depth > 1 and item_type != "LIST":
        yield Finding(task.title, f"{cause}, but {name} is declared as {annotation}. {remedy}")
    elif not (plain and depth == 1):
        yield Finding(task.title, f"{cause}, though kfp promises a list of lists. {remedy}", Severity.WARNING)


def _annotation(task: Task, name: str) -> str:
    """How a Python component declares an input. Its command line has its source."""
    words = task.command_line
    if "--function_to_execute" not in words[:-1]:
        return ""
    function = words[words.index("--function_to_execute") + 1]
    for word in (word for word in words if f"def {function}(" in word):
        with contextlib.suppress(SyntaxError, ValueError):
            for node in ast.parse(word).body:
                if isinstance(node, ast.FunctionDef) and node.name == function:
                    declared = {each.arg: each.annotation for each in node.args.args + node.args.kwonlyargs}
                    return ast.unparse(annotation) if (annotation := declared.get(name)) else ""
    return ""


RULES = (_nested_loops,)
