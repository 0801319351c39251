"""Undoes what Kubernetes does to a step's inputs, which KFP passes in the arguments of its pod.

There `$(NAME)` becomes the pod's variable, which may be a secret, and `$$` becomes `$`. The pod's spec still
has the text as it was, in the `--executor_input` of KFP's launcher.
"""

import json
import logging
import os
import re
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kfp_sagemaker.core.errors import InputError, KubernetesError
from kfp_sagemaker.core.secret_in_clear import secrets_in_clear
from kfp_sagemaker.core.values import as_text
from kfp_sagemaker.step import executor_input
from kfp_sagemaker.step.executor_input import ExecutorInput, InputArtifact
from kfp_sagemaker.step.references import REWRITTEN_DOLLAR, map_text
from kfp_sagemaker.step.variables import listed_names

log = logging.getLogger(__name__)

_POD_VARIABLE = re.compile(r"\$\(([^)]+)\)")
_DOLLARS = re.compile(r"\$+")
_OTHER_PARAMETER = re.compile(r"\{\{\$\.inputs\.parameters\['([^']+)'\]\}\}")
# Any `$` but those that start one of our references or of KFP's placeholders.
_OWN_DOLLAR = re.compile(r"(?<!\{\{)\$(?!\{(?:value_|artifact_|env:|dollar\}))")
# A shorter value is too likely to stand in an input by chance.
_SHORTEST_VALUE = 6
# How long to wait for the pod's spec, where no input shows a sign of having been changed.
_SHORT_WAIT_SECONDS = 1


def for_the_next_pod(text: str) -> str:
    """An output, written so that it arrives whole. It doubles each run of `$` that would be rewritten."""
    return _DOLLARS.sub(lambda run: run[0] * (2 if REWRITTEN_DOLLAR.match(text, run.start()) else 1), text)


def _from_the_last_pod(text: str) -> str:
    """Halves each run of `$` that `for_the_next_pod` could have written, and leaves the others as typed."""

    def undone(run: re.Match[str]) -> str:
        half = run[0][: len(run[0]) // 2]
        is_doubled = half * 2 == run[0] and REWRITTEN_DOLLAR.match(half + text[run.end() :][:1])
        return half if is_doubled else run[0]

    return _DOLLARS.sub(undone, text)


def as_typed(flags: Mapping[str, str], passed: ExecutorInput) -> tuple[dict[str, str], ExecutorInput]:
    """A step's flags and `{{$}}` as they were before Kubernetes changed them.

    Raises:
        InputError: That cannot be found out, and an input holds the value of a secret variable.
    """
    if not executor_input.is_in_pod():
        return dict(flags), passed
    texts = _texts(passed) | {name: text for name, text in flags.items() if not name.endswith("_output_path")}
    with_dollars = [name for name, text in texts.items() if _OWN_DOLLAR.search(text)]
    may_have_changed = with_dollars or any(_holders(texts, name) for name in os.environ)
    typed = _from_the_spec(None if may_have_changed else _SHORT_WAIT_SECONDS)
    if typed is None:
        _refuse_values(texts, filter(_is_secret, os.environ))
        if with_dollars:
            log.warning(
                "%s: Kubernetes turns $$ into $, and this step cannot read its pod to see whether it did. "
                "Write each $ of a $$ as ${dollar}, or let the pod's service account get pods.",
                ", ".join(with_dollars),
            )
        return dict(flags), passed
    # A container of the user's own may pass a parameter under another name, where it cannot be put back.
    renamed = {name: texts[name] for name in flags.keys() & texts.keys() - typed.parameters.keys()}
    _refuse_values(renamed, _POD_VARIABLE.findall(" ".join(_texts(typed).values())))
    changed = _changed_parameters(typed.parameters)
    if passed.is_present:
        parameters, artifacts = (
            {**passed.parameters, **changed},
            {**passed.artifacts, **_changed_artifacts(typed)},
        )
        passed = replace(passed, parameters=parameters, artifacts=artifacts)
    return {name: as_text(changed.get(name, text)) for name, text in flags.items()}, passed


def _texts(inputs: ExecutorInput) -> dict[str, str]:
    artifacts = {
        name: [[each.uri, each.metadata] for each in listed] for name, listed in inputs.artifacts.items()
    }
    return {name: as_text(value) for name, value in {**inputs.parameters, **artifacts}.items()}


def _changed_artifacts(typed: ExecutorInput) -> dict[str, list[InputArtifact]]:
    """Those that Kubernetes may have changed. An importer's URI can come from a parameter."""
    texts = _texts(typed)
    return {
        name: [InputArtifact(*map_text([each.uri, each.metadata], _from_the_last_pod)) for each in listed]
        for name, listed in typed.artifacts.items()
        if REWRITTEN_DOLLAR.search(texts[name])
    }


def _changed_parameters(typed: Mapping[str, Any]) -> dict[str, Any]:
    """Those that Kubernetes may have changed, with other parameters filled in as KFP's launcher does it."""

    def whole(text: str) -> str:
        return _OTHER_PARAMETER.sub(lambda match: as_text(typed.get(match[1], match[0])), text)

    filled = {name: map_text(value, whole) for name, value in typed.items()}
    return {
        name: map_text(value, _from_the_last_pod)
        for name, value in filled.items()
        if REWRITTEN_DOLLAR.search(as_text(value))
    }


def _from_the_spec(seconds: float | None) -> ExecutorInput | None:
    """The launcher's `--executor_input` as the pod's spec has it, or None if that cannot be read in time."""
    from kfp_sagemaker.core.own_pod import own_pod

    found: list[ExecutorInput] = []

    def read() -> None:
        with suppress(KubernetesError, InputError, LookupError, ValueError):
            for container in pod.read()["spec"]["containers"] if (pod := own_pod()) else ():
                if container["name"] == "main":
                    command = container["command"]
                    found.append(executor_input.parse(command[command.index("--executor_input") + 1]))

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    reader.join(seconds)
    return found[0] if found else None


def _is_secret(variable: str) -> bool:
    return variable in listed_names(os.environ) or bool(secrets_in_clear(variable, os.environ[variable]))


def _holders(texts: Mapping[str, str], variable: str) -> list[str]:
    """The inputs that hold this variable's value."""
    value = os.environ.get(variable, "").strip()
    spellings = {value, json.dumps(value)[1:-1]} if len(value) >= _SHORTEST_VALUE else set()
    return [name for name, text in texts.items() if any(each in text for each in spellings)]


def _refuse_values(texts: Mapping[str, str], variables: Iterable[str]) -> None:
    faults = [
        f"{name}: it holds the value of the pod's variable {variable}. Kubernetes puts that in place of "
        f"$({variable}), and the step cannot see what was typed. For that text, write "
        f"${{dollar}}({variable}), or let the pod's service account get pods. For the value, "
        f"write ${{env:{variable}}} in a constant."
        for variable in sorted(set(variables))
        for name in _holders(texts, variable)
    ]
    if faults:
        raise InputError(*faults)
