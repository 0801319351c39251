"""The `lint` command."""

import json
import logging
from typing import Any

from kfp_sagemaker.authoring.cluster.preparation import rehearsed
from kfp_sagemaker.authoring.compiled import loading
from kfp_sagemaker.authoring.compiled.tasks import task_tree
from kfp_sagemaker.authoring.generate.manifests import UNBUILT_IMAGE_WARNING, is_stand_in
from kfp_sagemaker.authoring.lint import NEWEST, lint, parse_version, refuse_or_warn
from kfp_sagemaker.cli.command import Command
from kfp_sagemaker.core.inputs import REQUIRED, Inputs, option

log = logging.getLogger(__name__)


class LintOptions(Inputs):
    """Of `lint`, and of `compile`."""

    pipeline: str = option(
        REQUIRED, "A .py file (FILE.py:NAME if it has several pipelines), or a compiled .yaml."
    )
    backend: str = option("{}.{}".format(*NEWEST), "The version of KFP on your cluster, from 2.5.")
    arguments: dict[str, Any] = option({}, "Parameters to check in place of their defaults, as for run.")


def lint_pipeline(options: LintOptions) -> None:
    """Finds what KFP's backend would refuse in a pipeline, or silently not do.

    It exits with 2 if there is any such thing. Warnings alone leave the exit code 0.
    """
    backend = parse_version(options.backend)
    path, name = loading.split_reference(options.pipeline)
    lint_spec(*loading.load_with_platform(path, name), options, loading.is_source(path))
    log.info("Found nothing that KFP %d.%d would refuse or leave out.", *backend)


def lint_spec(spec: Any, platform: dict[str, Any], options: LintOptions, will_upload: bool) -> dict[str, Any]:
    """Returns the arguments, checked."""
    backend = parse_version(options.backend)
    arguments = loading.checked_arguments(spec, json.loads(json.dumps(options.arguments)), complete=False)
    root = task_tree(rehearsed(spec, arguments) if will_upload else spec, platform)
    findings = lint(root, backend, arguments)
    if backend > NEWEST:
        log.warning("The rules are known through KFP %d.%d. A later one may lift some.", *NEWEST)
    if any(is_stand_in(task.container.get("image", "")) for task in root.descendants()):
        log.warning("%s", UNBUILT_IMAGE_WARNING)
    refuse_or_warn(findings)
    return arguments


COMMANDS = {"lint": Command(lint_pipeline, ("pipeline",), example="pipeline.py", in_project=True)}
