"""Finds what KFP's open-source backend would refuse in a pipeline, or silently not do."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from kfp_sagemaker.authoring.compiled.tasks import Task
from kfp_sagemaker.authoring.lint import (
    caching,
    clean_ups,
    collected,
    data_flow,
    display_names,
    features,
    kubernetes,
    our_steps,
    secrets,
    shared_folders,
    sizes,
    texts,
)
from kfp_sagemaker.authoring.lint.findings import (
    LOWEST,
    NEWEST,
    Finding,
    Severity,
    Subject,
    Version,
    parse_version,
)
from kfp_sagemaker.core.errors import InputError

log = logging.getLogger(__name__)

__all__ = ["LOWEST", "NEWEST", "Finding", "Severity", "Version", "lint", "parse_version", "refuse_or_warn"]


def lint(root: Task, backend: Version = NEWEST, arguments: Mapping[str, Any] | None = None) -> list[Finding]:
    """The findings, the gravest first. Without `arguments`, the parameters have their defaults."""
    subject = Subject(root, backend, arguments or {})
    rules = (
        rule
        for module in (
            features,
            sizes,
            texts,
            data_flow,
            collected,
            kubernetes,
            clean_ups,
            our_steps,
            caching,
            secrets,
            shared_folders,
            display_names,
        )
        for rule in module.RULES
    )
    findings = dict.fromkeys(finding for rule in rules for finding in rule(subject))
    return sorted(findings, key=lambda finding: -finding.severity)


def refuse_or_warn(findings: Iterable[Finding], refused: Severity = Severity.ERROR_IN_SOME_RUNS) -> None:
    """Warns of the findings that are less grave than `refused`, and raises an InputError for the others."""
    errors = []
    for finding in findings:
        if finding.severity < refused:
            log.warning("%s", finding)
        else:
            errors.append(str(finding))
    if errors:
        raise InputError(*errors)
