"""Resolves the inputs of one of our steps as far as can be told before its pipeline runs."""

from collections.abc import Collection, Mapping
from typing import Any

from kfp_sagemaker.authoring.compiled.parameters import PLACEHOLDER
from kfp_sagemaker.authoring.compiled.tasks import Task
from kfp_sagemaker.authoring.compiled.value_flow import Later, value_from
from kfp_sagemaker.core.errors import InputError
from kfp_sagemaker.core.unknown import ARTIFACT, FROM_OUR_STEP, UNKNOWN
from kfp_sagemaker.step.references import SLOT, map_text
from kfp_sagemaker.step.resolve import Resolved, resolve


def resolve_task(task: Task, parameters: Mapping[str, Any], unknown: Collection[str] = ()) -> Resolved:
    """Resolves a task that has a `definition`. A parameter that `parameters` lacks is unknown.

    Args:
        unknown: Further inputs whose values are not to count.
    """
    operation = task.definition
    assert operation
    # KFP adds inputs of its own, such as a resource limit that is a pipeline's parameter.
    names = (name for name in task.passed if name in operation.inputs.model_fields or SLOT.fullmatch(name))
    given = {name: passed_value(task, name, parameters) for name in names}
    # Such a path is read in the pod, whose files may differ from ours.
    given |= {name: UNKNOWN for name, value in given.items() if name in unknown or _names_a_file(value)}
    try:
        return resolve(operation, given, in_advance=True)
    except InputError:
        if not given.get("defaults"):
            raise
        # They may be a path in the pod too. If they are faulty, the step says so.
        return resolve(operation, given | {"defaults": UNKNOWN}, in_advance=True)


def _names_a_file(value: Any) -> bool:
    return isinstance(value, str) and value.strip().startswith("file://")


def passed_value(task: Task, name: str, parameters: Mapping[str, Any]) -> Any:
    """What a task is passed as `name`, with a mark in place of whatever only the run will tell."""
    value = value_from(task.passed.get(name, {}), task, parameters)
    if not isinstance(value, Later):
        return map_text(value, lambda text: PLACEHOLDER.sub(UNKNOWN, text))
    if not (maker := value.maker):
        return UNKNOWN
    if maker.definition and maker.definition.creates:
        return FROM_OUR_STEP
    return ARTIFACT if value.is_artifact and "importer" not in maker.executor else UNKNOWN
