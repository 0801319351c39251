"""Explains why a job did not succeed."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kfp_sagemaker.aws.client.session import Aws, AwsError
from kfp_sagemaker.aws.resources import logs
from kfp_sagemaker.aws.resources.kinds import TRAINING, TUNING, ResourceKind, link_line
from kfp_sagemaker.aws.resources.resource import Description
from kfp_sagemaker.aws.validation.parts import RequestPart
from kfp_sagemaker.aws.validation.tuning_rules import definitions_of, objective_of
from kfp_sagemaker.core.errors import ServiceError

_NO_NETWORK = re.compile(
    r"NoCredentials|Unable to locate credentials|EndpointConnectionError|Could not connect to|gaierror"
    r"|name resolution|Name or service not known|Network is unreachable|NewConnectionError|Connection refused"
)
_ISOLATION_HINT = (
    "network_isolation is on by default, so the program has no network and no credentials. "
    "Read the data from a channel, or set network_isolation to false."
)
_SILENT = "never printed the objective."
_HINTS = {
    "CapacityError": "AWS had no such instance free. "
    "Add types to instance_type, with commas between, or set capacity_retries.",
    "No space left on device": "The disk filled up. Raise volume_size.",
    "CUDA out of memory": "Lower the batch size, or choose an instance_type with more GPU memory.",
    "instance type with more memory": "The program ran out of memory. Choose a larger instance_type.",
    "AccessDenied": "The job acts as its role, not as this step. Check that role's S3, ECR and KMS rights.",
    "exec format error": "The image is for another processor. Build it with --platform linux/amd64.",
}


class JobFailedError(ServiceError):
    """A job ended without a result."""

    def __init__(self, message: str, description: Description, last_lines: Sequence[str]) -> None:
        super().__init__(message)
        self.description, self.last_lines = description, last_lines


def job_failure(
    aws: Aws, kind: ResourceKind, description: Description, last_lines: Sequence[str]
) -> JobFailedError:
    """The error for a job that has ended badly: the reason, the last lines, a hint and the link."""
    name = description[kind.name_field]
    parts = [f"The {kind.noun} {name} {_outcome(kind, description)}"]
    if kind is TUNING:
        reasons, trial, last_lines = _why_trials_failed(aws, description)
        parts += reasons
    if last_lines:
        parts.append(f"Last log lines of {trial}:" if kind is TUNING else "Last log lines:")
        parts += [f"  {line}" for line in last_lines]
    parts += [f"Hint: {hint}" for hint in _hints("\n".join(parts), description)]
    parts.append(link_line(kind.console_link(aws.region, name)))
    return JobFailedError("\n".join(parts), description, last_lines)


def broken_rules(description: Description) -> list[dict[str, Any]]:
    """The Debugger rules of a job that could not be evaluated."""
    rules = description.get("DebugRuleEvaluationStatuses", [])
    return [rule for rule in rules if rule.get("RuleEvaluationStatus") == "Error"]


def _outcome(kind: ResourceKind, description: Description) -> str:
    status, reason = description[kind.status_field], description.get("FailureReason", "")
    limits = description.get("StoppingCondition", {})
    if status == "Completed" and kind is TUNING:
        return "completed, but no trial reported the objective."
    if status == "Completed":
        errors = (
            f"{rule['RuleConfigurationName']}: {rule.get('StatusDetails')}"
            for rule in broken_rules(description)
        )
        return f"completed, but a debugger rule could not run. {'; '.join(errors)}"
    if status != "Stopped":
        return f"failed: {reason or f'its status is {status}, and SageMaker gives no reason.'}"
    if description.get("SecondaryStatus") == "MaxWaitTimeExceeded":
        return f"was stopped after its max_wait_time of {limits.get('MaxWaitTimeInSeconds')} s. Raise it."
    if _timed_out(description):
        return f"was stopped at its max_run_time of {limits.get('MaxRuntimeInSeconds')} s. Raise it."
    return f"was stopped before it finished. {reason}".strip()


def _timed_out(description: Description) -> bool:
    if "SecondaryStatus" in description:
        return bool(description["SecondaryStatus"] == "MaxRuntimeExceeded")
    # A processing job has no secondary status, so only its duration tells.
    start, end = description.get("ProcessingStartTime"), description.get("ProcessingEndTime")
    limit = description.get("StoppingCondition", {}).get("MaxRuntimeInSeconds")
    return bool(start and end and limit and (end - start).total_seconds() >= 0.95 * limit)


def list_trials(aws: Aws, tuning_job: str) -> list[dict[str, Any]]:
    operation = "ListTrainingJobsForHyperParameterTuningJob"
    request = {"HyperParameterTuningJobName": tuning_job, "MaxResults": 100, "patience": 60}
    return list(aws.pages("sagemaker", operation, "TrainingJobSummaries", **request))


def regex_advice(metric: str, definitions: Sequence[dict[str, str]], lines: Sequence[str]) -> str:
    """Advises on a metric that got no value: shows its regex, and what `lines` show to be wrong with it."""
    from kfp_sagemaker.metrics.diagnose.analysis import analyse
    from kfp_sagemaker.metrics.scan.definitions import regex_fault

    own = [definition for definition in definitions if definition["Name"] == metric][:1]
    if not own:
        return f"Check that the algorithm reports {metric}, which may need a validation channel."
    warnings = [] if regex_fault(own[0]["Regex"]) else analyse(["\n".join(lines)], own).warnings
    causes = [f"\n{replace(each, line_number=None)}" for each in warnings if each.corrected_regex]
    advice = f"Check metric_definitions against the log. The regex of {metric} is: {own[0]['Regex']}"
    return advice + causes[0] if causes else advice


def _why_trials_failed(aws: Aws, tuning: Description) -> tuple[list[str], str, list[str]]:
    """The commonest reasons, a trial that shows the first of them, and the end of its log."""
    try:
        trials = list_trials(aws, tuning[TUNING.name_field])
    except AwsError as error:
        return [f"Its trials cannot be listed. {error}"], "", []
    reasons = {
        trial["TrainingJobName"]: f"failed: {trial['FailureReason']}"
        if trial.get("FailureReason")
        else _SILENT
        for trial in trials
        if trial["TrainingJobStatus"] in ("Failed", "Completed")
        and "FinalHyperParameterTuningJobObjectiveMetric" not in trial
    }
    spelling = {_gist(reason): reason for reason in reversed(reasons.values())}
    commonest = Counter(spelling[_gist(reason)] for reason in reasons.values()).most_common(3)
    summary = [f"{count} of {len(trials)} trials {reason}" for reason, count in commonest]
    shown = next((name for name, reason in reasons.items() if reason == commonest[0][0]), "")
    lines = logs.last_lines(aws, TRAINING.log_group, f"{shown}/") if shown else []
    root = RequestPart(tuning)
    for job in definitions_of(root) if _SILENT in reasons.values() else ():
        definitions = job["AlgorithmSpecification"]["MetricDefinitions"].otherwise([])
        summary.append(regex_advice(objective_of(root, job)["MetricName"].value, definitions, lines))
    return summary, shown, lines


def _gist(reason: str) -> tuple[str, ...]:
    """Reduces a failure's reason to its words, so that trials with the same fault can be counted together.

    The reasons differ in the numbers that they quote, and in the order of a set's items.
    """
    return tuple(sorted(re.findall(r"[^\W\d]+|(?<=exit code: )\d+", reason)))


def _hints(evidence: str, description: Description) -> list[str]:
    settings = description.get("TrainingJobDefinition") or description.get("NetworkConfig") or description
    isolated = settings.get("EnableNetworkIsolation") and _NO_NETWORK.search(evidence)
    hints = [hint for sign, hint in _HINTS.items() if sign in evidence]
    return [_ISOLATION_HINT, *hints] if isolated else hints
