"""Secrets that a pipeline holds in clear, and references to variables that a step would not read."""

import re
from collections.abc import Iterator
from typing import Any

from kfp_sagemaker.authoring.compiled.step_inputs import resolve_task
from kfp_sagemaker.authoring.compiled.tasks import Task
from kfp_sagemaker.authoring.compiled.value_flow import receivers_of
from kfp_sagemaker.authoring.lint.findings import Finding, Findings, Severity, Subject
from kfp_sagemaker.authoring.lint.texts import written_values
from kfp_sagemaker.authoring.secret_variables import own_variables
from kfp_sagemaker.core.problems import Problem
from kfp_sagemaker.core.secret_in_clear import secrets_in_clear
from kfp_sagemaker.core.secret_references import reference_to, variables_in
from kfp_sagemaker.core.values import as_text
from kfp_sagemaker.step.source_code import INLINE_PREFIX
from kfp_sagemaker.step.variables import line_that_lists, listed_names

_CAUSE = "KFP would store it, and show it to everyone who can see the run"
_GIVE_THE_VARIABLE = "give the step that variable with kfp.kubernetes.use_secret_as_env"


def secrets_written_out(subject: Subject, only_ours: bool = False) -> Findings:
    """No finding shows a secret. With `only_ours`, one that reaches none of our steps is left out."""
    told: set[str] = set()
    for task, words, name, value, receivers in _places(subject):
        ours = [each for each in receivers if each.operation]
        if (only_ours and not ours) or as_text(value).startswith(INLINE_PREFIX):
            continue
        for secret, label in secrets_in_clear(name, value).items():
            problem = _problem(words, label if label != name else "", name, bool(ours))
            if secret not in told and not any(_skips(each, problem.rule) for each in ours):
                told.add(secret)
                # A local run keeps its inputs on this machine, and so goes on.
                yield Finding(task.title, str(problem), Severity.ERROR_IN_SOME_RUNS)


def _places(subject: Subject) -> Iterator[tuple[Task, str, str, Any, list[Task]]]:
    """Each value with its task, the words for it, its name, and the steps that get it."""
    root = subject.root
    for name, declared in root.declared.items():
        yield root, f"the default of {name}", name, declared.get("defaultValue"), [*receivers_of(root, name)]
    for task, name, value in written_values(subject):
        words = f"the argument {name}" if task is root else name
        yield task, words, name.removeprefix("pipelinechannel--"), value, [*receivers_of(task, name)]
    for task in subject.steps:
        for name, value in own_variables(task).items():
            yield task, f"the variable {name}", name, value, [task]
        # Only here is a document read, and a parameter with a harmless name put under `hf_token`.
        for name, value in _inputs(task, subject).items():
            yield task, name, name, value, [task]


def _inputs(task: Task, subject: Subject) -> dict[str, Any]:
    return resolve_task(task, subject.parameters).as_read if task.definition else {}


def _problem(words: str, label: str, name: str, is_ours: bool) -> Problem:
    # A label is a key of the user's, but the text around a secret may look like one.
    where = f", under {label}" if re.fullmatch(r"[\w.-]{1,60}", label) else ""
    cause = f"{words} holds a secret in clear{where}. {_CAUSE}."
    if not is_ours:
        return Problem(f"{cause} Have the step read it from a variable, and {_GIVE_THE_VARIABLE}.", (name,))
    remedy = f"Write ${{env:NAME}} in a constant of the step, and {_GIVE_THE_VARIABLE}."
    if name == "defaults":
        remedy = f"Write ${{env:NAME}} in the defaults, and {_GIVE_THE_VARIABLE}."
    elif words.startswith("the variable"):
        remedy = f"In place of set_env_variable, {_GIVE_THE_VARIABLE}."
    return Problem(f"{cause} {remedy}", (name,), rule="secret-in-clear")


def _skips(task: Task, rule: str) -> bool:
    """Only its own name leaves this rule out. Whoever writes `all` means the rules of AWS."""
    return rule in re.findall(r"[\w-]+", as_text(task.constants.get("skip_checks")).lower().replace("_", "-"))


def _variables_are_listed(subject: Subject) -> Findings:
    for task in (task for task in subject.steps if task.definition):
        listed, constant = listed_names(own_variables(task)), variables_in(task.constants)
        if not (unlisted := (constant | variables_in(_inputs(task, subject))) - listed):
            continue
        name = min(unlisted)
        cause = (
            "in its pod it cannot tell that this is a constant"
            if name in constant
            else "none of its constants names that variable, and a parameter may not pick one"
        )
        yield Finding(
            task.title,
            f"it gets {reference_to(name)}, but {cause}. If it is to send the value, add "
            f"{line_that_lists(listed | unlisted)} to the step.",
        )


RULES = (secrets_written_out, _variables_are_listed)
