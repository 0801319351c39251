"""Steps of ours that KFP's cache could answer with an earlier run's outputs."""

from kfp import dsl

from kfp_sagemaker.authoring.compiled.value_flow import value_from
from kfp_sagemaker.authoring.lint.findings import Finding, Findings, Severity, Subject
from kfp_sagemaker.core.inputs import is_blank
from kfp_sagemaker.step.caching import CONSEQUENCE, RUN_KEY_LINE, is_dry_run

_OF_THE_RUN = (dsl.PIPELINE_JOB_ID_PLACEHOLDER, dsl.PIPELINE_JOB_RESOURCE_NAME_PLACEHOLDER)


def _run_keys(subject: Subject) -> Findings:
    """A local run takes none of our steps from its cache, and so goes on."""
    for task in subject.steps:
        if not task.definition or is_dry_run(task.constants):
            continue
        values = {name: value_from(source, task, subject.parameters) for name, source in task.passed.items()}
        if is_blank(values.get("run_key")):
            cause = f"it has no run_key, so {CONSEQUENCE}. Its pod refuses that."
            yield Finding(task.title, f"{cause} Add {RUN_KEY_LINE} to its call.", Severity.ERROR_IN_SOME_RUNS)
        elif task.call.get("cachingOptions", {}).get("enableCache") and not any(
            value in _OF_THE_RUN for value in values.values()
        ):
            yield Finding(
                task.title,
                f"its run_key may be the same in two runs, so {CONSEQUENCE}. Write {RUN_KEY_LINE} or, if you "
                "mean that key, add .set_caching_options(False).",
                Severity.ERROR_IN_SOME_RUNS,
            )


RULES = (_run_keys,)
