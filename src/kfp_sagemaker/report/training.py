"""The report of one training job."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kfp_sagemaker.aws.instance_choices import job_resources, job_types
from kfp_sagemaker.aws.resources.results import billable_seconds
from kfp_sagemaker.aws.script_arguments import as_given_text
from kfp_sagemaker.core.secrets import masked
from kfp_sagemaker.metrics.diagnose.diagnosis import MetricWarning
from kfp_sagemaker.metrics.scan.text import escape
from kfp_sagemaker.report import charts
from kfp_sagemaker.report.figures import Chart
from kfp_sagemaker.report.page import Facts, Page, Report, Section, Text, Value
from kfp_sagemaker.report.units import duration, epoch_seconds, moment, shown, time_unit

Curves = Mapping[str, Sequence[tuple[float, float]]]

_HEADLINE_METRICS = 4


@dataclass(frozen=True)
class TrainingReport(Report):
    """A job, finished or not.

    Attributes:
        job: Its DescribeTrainingJob reply.
        series: Each metric's (epoch seconds, value) points.
        warnings: What was wrong with its metric definitions.
        last_lines: The end of its log, shown unless it completed.
        faults: Why a metric's final value is wrong. Such a value is not shown.
    """

    job: Mapping[str, Any]
    series: Curves
    warnings: Sequence[MetricWarning] = ()
    last_lines: Sequence[str] = ()
    faults: Sequence[MetricWarning] = ()

    def page(self) -> Page:
        job, series, warnings, last_lines = self.job, self.series, self.warnings, self.last_lines
        finals = {name: points[-1][1] for name, points in series.items() if points}
        finals |= {metric["MetricName"]: metric["Value"] for metric in job.get("FinalMetricDataList", [])}
        for name in ("ObjectiveMetric", *(fault.metric for fault in self.faults)):
            finals.pop(name, None)
        headline: dict[str, Value] = dict(list(finals.items())[:_HEADLINE_METRICS])
        headline |= {
            "Training time": duration(job.get("TrainingTimeInSeconds")),
            "Billable time": duration(billable_seconds(dict(job)) or None),
        }
        unseen = {
            name: v for name, v in finals.items() if name not in headline and len(series.get(name, ())) < 2
        }
        sections = [
            Section("What went wrong", [_failure(job, last_lines)]),
            Section("Metrics left out of the outputs", [_warning(fault) for fault in self.faults]),
            Section("Metric warnings", [_warning(warning) for warning in warnings]),
            Section("Metrics", [*curve_charts(series), Facts(unseen)]),
            Section("Time", [charts.time_bars("Time per phase", phase_seconds(job))]),
            Section(
                "Hyperparameters", [hyperparameter_facts(as_given_text(job.get("HyperParameters", {}), job))]
            ),
            Section("Job", [Facts(_job_facts(job))]),
        ]
        return Page("Training job", job["TrainingJobName"], job["TrainingJobStatus"], headline, sections)


def curve_charts(series: Curves) -> Iterator[Chart | None]:
    """A chart for each metric with several values, against the time since the first value of any."""
    times = [time for points in series.values() for time, _ in points]
    start = min(times, default=0)
    unit, size = time_unit(max(times, default=0) - start)
    for name, points in series.items():
        if len(points) < 2:
            continue
        values = [value for _, value in points]
        # A log that was flushed in one go has a single timestamp, and only its order tells anything.
        is_timed = len({time for time, _ in points}) * 2 > len(points)
        xs = [(time - start) / size for time, _ in points] if is_timed else range(1, len(points) + 1)
        yield charts.plot(
            name,
            [charts.Trace(list(zip(xs, values, strict=True)))],
            x_label=unit if is_timed else "in the order logged",
            note=f"last {shown(values[-1])}",
            log_y=max(values) > 1000 * min(values) > 0,
        )


def hyperparameter_facts(hyperparameters: Mapping[str, str]) -> Facts:
    return Facts(dict(sorted(hyperparameters.items())))


def instances(job: Mapping[str, Any]) -> str | None:
    """The machines of a job, or of a tuning job's definition, with their counts."""
    resources = job_resources(job)
    choices = resources.get("InstancePreferences") or resources.get("InstanceConfigs")
    count = resources.get("SelectedInstanceCount") or resources.get("InstanceCount", 1)
    if chosen := resources.get("SelectedInstanceType"):
        words = f"{count} × {chosen}, out of {', '.join(job_types(job))}"
    else:
        entries = choices or resources.get("InstanceGroups") or [resources]
        named = [
            f"{e.get('InstanceCount', count)} × {e['InstanceType']}" for e in entries if "InstanceType" in e
        ]
        words = (" or " if choices else ", ").join(named)
    return words + (", spot" if job.get("EnableManagedSpotTraining") else "") or None


def _failure(job: Mapping[str, Any], last_lines: Sequence[str]) -> Text | None:
    if job["TrainingJobStatus"] == "Completed":
        return None
    reason = job.get("FailureReason") or f"The job's last state is {job.get('SecondaryStatus', 'unknown')}."
    return Text(reason, "failure", "\n".join(escape(masked(line).expandtabs()[-500:]) for line in last_lines))


def _warning(warning: MetricWarning) -> Text:
    problem, _, detail = str(warning).partition("\n")
    return Text(problem, "warning", detail)


def phase_seconds(job: Mapping[str, Any]) -> dict[str, float]:
    """The time in each secondary status, summed over a spot job's attempts."""
    seconds: dict[str, float] = defaultdict(float)
    for phase in job.get("SecondaryStatusTransitions", []):
        start, end = epoch_seconds(phase.get("StartTime")), epoch_seconds(phase.get("EndTime"))
        is_ending = phase["Status"] in ("Completed", "Failed", "Stopped")
        if start is not None and end is not None and not is_ending:
            seconds[phase["Status"]] += max(end - start, 0)
    return seconds


def _job_facts(job: Mapping[str, Any]) -> dict[str, Value]:
    algorithm = job.get("AlgorithmSpecification", {})
    facts: dict[str, Value] = {
        "Created": moment(job.get("CreationTime")),
        "Ended": moment(job.get("TrainingEndTime")),
        "Instances": instances(job),
        "Image": algorithm.get("TrainingImage") or algorithm.get("AlgorithmName"),
    }
    for channel in job.get("InputDataConfig", []):
        source = channel.get("DataSource", {})
        location = source.get("S3DataSource", {}).get("S3Uri")
        directory = source.get("FileSystemDataSource", {}).get("DirectoryPath")
        facts[f"Channel {channel['ChannelName']}"] = location or directory
    if job["TrainingJobStatus"] != "Failed":
        facts["Model"] = job.get("ModelArtifacts", {}).get("S3ModelArtifacts")
    return facts | {"ARN": job.get("TrainingJobArn")}
