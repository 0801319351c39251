"""The inputs that a pipeline may leave to the defaults."""

from kfp_sagemaker.authoring.compiled.known_inputs import known_inputs
from kfp_sagemaker.authoring.lint.findings import Finding, Findings, Severity, Subject
from kfp_sagemaker.core.inputs import declared, is_blank
from kfp_sagemaker.operations import NAMES, load_operation
from kfp_sagemaker.step.defaults_file import SETTING


def _has_role_and_folder(subject: Subject) -> Findings:
    """Only a warning, since the cluster may give its pods defaults."""
    lacking: dict[str, list[str]] = {}
    for task in (task for task in subject.steps if task.operation in NAMES):
        fields, (known, _) = (
            load_operation(task.operation).inputs.model_fields,
            known_inputs(task, subject.parameters),
        )
        given = {
            declared(fields[name], "same_as") or name for name in fields if not is_blank(known.get(name))
        }
        for name in (name for name in fields if declared(fields[name], "needed")):
            if not given & {name, "defaults"}:
                lacking.setdefault(name, []).append(task.title)
    for name, (first, *others) in lacking.items():
        more = {0: "", 1: ", nor has one more step"}.get(len(others), f", nor have {len(others)} more steps")
        message = f"it has no {name}{more}. Give it, or set {SETTING} when you compile, or in the pods."
        yield Finding(first, message, Severity.WARNING)


RULES = (_has_role_and_folder,)
