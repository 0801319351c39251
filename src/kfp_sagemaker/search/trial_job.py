"""One attempt at a trial: its training job from creation to the result."""

import logging
import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from kfp_sagemaker.aws.client.s3 import join_uri
from kfp_sagemaker.aws.client.session import AwsError, unless_missing
from kfp_sagemaker.aws.instance_choices import chosen_type
from kfp_sagemaker.aws.resources.capacity import CapacityTurns
from kfp_sagemaker.aws.resources.failures import job_failure, regex_advice
from kfp_sagemaker.aws.resources.interruptions import SpotInterruptions
from kfp_sagemaker.aws.resources.job_metrics import UNCHECKED, CheckedMetrics, MetricLog
from kfp_sagemaker.aws.resources.jobs import JobPolicy, failed_by_service, succeeded
from kfp_sagemaker.aws.resources.kinds import TRAINING
from kfp_sagemaker.aws.resources.resource import Description, Resource
from kfp_sagemaker.aws.resources.results import billable_seconds, final_metrics, model_artifact_url
from kfp_sagemaker.aws.resources.stopping import stop_job
from kfp_sagemaker.core.errors import ServiceError
from kfp_sagemaker.metrics.diagnose.readings import is_same_value
from kfp_sagemaker.search import format_1
from kfp_sagemaker.search.curve import Curve
from kfp_sagemaker.search.folder import SearchFolder, archived_files
from kfp_sagemaker.search.inheritance import hand_down, saved_checkpoint
from kfp_sagemaker.search.requests import TrialRequests
from kfp_sagemaker.search.study import Objective
from kfp_sagemaker.search.trial import State, Trial

log = logging.getLogger(__name__)


@dataclass
class TrialContext:
    """What all the trials of a search share."""

    folder: SearchFolder
    requests: TrialRequests
    policy: JobPolicy
    objective: Objective | None
    longest_curve: int
    stops_early: bool
    logs_readable: bool = True
    told: set[str] = field(default_factory=set)

    @property
    def needs_logs(self) -> bool:
        """Whether the study asks for more than each job's final value, which is all that Describe gives."""
        return self.stops_early or bool(self.objective and self.objective.take == "best")


class TrialJob:
    """What the driver knows of the job while it runs."""

    def __init__(
        self,
        setting: TrialContext,
        trial: Trial,
        turns: CapacityTurns | None = None,
        *,
        resumed: bool = False,
    ) -> None:
        """Prepares the attempt.

        Args:
            turns: Those of the trial's earlier attempts, which decide this one's instance type.
            resumed: An earlier driver proposed the trial, and so may have created its job.
        """
        self.turns = turns or setting.policy.turns()
        self._setting, self._aws = setting, setting.folder.aws
        request = self.turns.request(setting.requests.request(trial))
        self.resource = Resource(self._aws, TRAINING, request, ours=setting.policy.generated, sent=resumed)
        self.description: Description = {}
        self.exists = False
        # It was found stopped or stopping on resuming, so it was cancelled along with an earlier driver.
        self.interrupted = False
        self.due = self.created = self._aws.clock.now()
        self.judged = 0
        # While the ended job's log is awaited: the result with which the strategy may go on.
        self.likely: Trial | None = None
        self._spot_interruptions = SpotInterruptions()

    def adopt(self) -> None:
        """Takes over the job of a resumed trial, if it was ever created."""
        if found := self.resource.find():
            request = self._setting.policy.fallback.on_type(chosen_type(found), self.resource.request)
            self.resource.request = format_1.as_sent_for(found, request)
            self.resource.adopt(found)
            self.turns.observe(self.resource, found)
            self.exists, self.description = True, found
            timed_out = found.get("SecondaryStatus") in ("MaxRuntimeExceeded", "MaxWaitTimeExceeded")
            self.interrupted = self.status in ("Stopping", "Stopped") and not timed_out
        self.resource.sent = self.exists

    def create(self, trial: Trial, parent: Trial | None, quota_wait: float) -> None:
        folder, requests = self._setting.folder, self._setting.requests
        for channel, files in trial.proposal.channels.items():
            for name, text in files.items():
                folder.write(requests.channel_path(trial, channel) + name, text)
        if parent:
            hand_down(folder, requests, parent, trial)
        self.resource.ensure(quota_wait)
        self.exists, self.created = True, self._aws.clock.now()

    def look(self) -> bool:
        """Renews the description. Returns whether there is one."""
        self.description = self.resource.find() or {}
        self._spot_interruptions.tell(self.description)
        self.turns.observe(self.resource, self.description)
        return bool(self.description)

    def stop(self) -> None:
        with unless_missing():
            stop_job(self._aws, TRAINING, self.resource.name)

    @property
    def status(self) -> str:
        return str(self.description.get("TrainingJobStatus", "InProgress"))

    def seconds_billed(self) -> int:
        """While the job runs, an estimate that ignores any spot discount."""
        if "TrainingEndTime" in self.description or "TrainingStartTime" not in self.description:
            return billable_seconds(self.description)
        seconds = self._aws.clock.now() - self.description["TrainingStartTime"].timestamp()
        return billable_seconds(self.description | {"BillableTimeInSeconds": max(seconds, 0)})

    @cached_property
    def _log(self) -> MetricLog:
        return MetricLog(
            self._aws, TRAINING, self.resource.name, self._metric_definitions(), self._feed_curve
        )

    @cached_property
    def _curve(self) -> Curve | None:
        objective = self._setting.objective
        reader = self._log.readings.readers.get(objective.metric or "") if objective else None
        return Curve(objective, reader, self._setting.longest_curve) if objective and reader else None

    def _feed_curve(self, stream: str, events: list[dict[str, Any]]) -> None:
        if self._curve:
            self._curve(stream, events)

    def read_curve(self, *, to_the_end: bool = False) -> list[float]:
        """The objective's values so far, from the job's log."""
        if self._setting.needs_logs and self._curve:
            try:
                self._log.tail.poll_or_raise(to_the_end=to_the_end)
            except AwsError as error:
                raise ServiceError(
                    "The search cannot read its trials' logs, which early stopping and `take: best` go by. "
                    f"Allow logs:DescribeLogStreams and logs:GetLogEvents, and run it again. {error}"
                ) from None
        elif self._setting.logs_readable:
            self._log.tail.poll(to_the_end=to_the_end)
            if not self._log.tail.readable and self._log.readings.readers:
                self._setting.logs_readable = False
                log.warning("Without logs, %s", UNCHECKED)
        return list(self._curve.values) if self._curve else []

    def seconds_until_log_is_whole(self) -> float:
        """Reads the ended job's log. Returns how long to wait before reading again, or 0 once it is whole."""
        read_at, has_metrics = self._aws.clock.now(), bool(self._log.readings.readers)
        if has_metrics or not succeeded(TRAINING, self.description):
            self.read_curve(to_the_end=True)
        if not has_metrics or not self._setting.logs_readable:
            return 0
        return self._log.seconds_to_wait(self.description, final_metrics(self.description), read_at)

    def likely_outcome(self, trial: Trial) -> Trial | None:
        """The trial as it will probably end, while its log is awaited. None if that says too little."""
        objective = self._setting.objective
        if not objective or not (self.status == "Completed" or (self.status == "Stopped" and trial.reason)):
            return None
        curve = self._final_curve()
        if (value := objective.value_of(curve)) is None or objective.meets_goal(value):
            return None
        state: State = "completed" if self.status == "Completed" else "stopped"
        return replace(trial, state=state, value=value, curve=curve)

    def finish(self, trial: Trial, parent: Trial | None) -> Trial:
        """The trial as its ended job leaves it, once its log is whole."""
        trial = self._with_results(trial)
        usable = trial.state != "failed"
        folder, requests = self._setting.folder, self._setting.requests
        return replace(
            trial,
            files=self._collect(trial) if usable else {},
            saved_checkpoint=usable
            and requests.inherits
            and saved_checkpoint(folder, requests, parent, trial),
            billable_seconds=trial.billable_seconds + self.seconds_billed(),
            started=self._time("TrainingStartTime"),
            ended=self._time("TrainingEndTime"),
        )

    def check_again(self, trial: Trial) -> Trial:
        """An ended trial from the journal, checked against its log if the job and the log are still there."""
        if not self._setting.logs_readable or not self.look():
            return trial
        self.read_curve(to_the_end=True)
        if self._log.lacks(final_metrics(self.description)) or not self._setting.logs_readable:
            return trial
        return self._with_results(trial)

    def _with_results(self, trial: Trial) -> Trial:
        objective, curve = self._setting.objective, self._final_curve()
        value = objective.value_of(curve) if objective else None
        state, reason = self._verdict(trial, succeeded(TRAINING, self.description), curve, value)
        usable = state != "failed"
        metrics = CheckedMetrics(final_metrics(self.description), self._log.faults())
        if usable:
            self._tell_of(metrics)
        return replace(
            trial,
            state=state,
            reason=reason,
            value=value if usable else None,
            curve=curve,
            metrics=metrics.values,
            model_artifact_url=model_artifact_url(self.description) if usable else "",
            checked=self._setting.logs_readable and not self._log.lacks(metrics.recorded),
        )

    def _final_curve(self) -> list[float]:
        """The curve, ending in the job's last report, which another host or only SageMaker may have."""
        metric = (self._setting.objective and self._setting.objective.metric) or ""
        curve = list(self._curve.values) if self._curve else []
        misread = self._log.readings.misread().get(metric)
        last = misread.written if misread else final_metrics(self.description).get(metric)
        if last is None or (curve and (not math.isfinite(curve[-1]) or is_same_value(curve[-1], last))):
            return curve
        return [*curve, last]

    def _tell_of(self, metrics: CheckedMetrics) -> None:
        """Warns of each kind of fault once in a search."""
        objective, name = self._setting.objective, self.resource.name
        messages = {}
        for fault in metrics.faults:
            ranks = objective and objective.metric == fault.metric
            consequence = "The search goes by what the log says" if ranks else "Left out of its metrics"
            messages[f"{fault.metric} {fault.kind}"] = f"{name}: {consequence}: {fault}"
        if self._setting.logs_readable and (lacking := self._log.lacks(metrics.recorded)):
            messages["lacking"] = f"The log of {name} lacks the last value of {lacking[0]}, so {UNCHECKED}"
        for subject, message in messages.items():
            if subject not in self._setting.told:
                self._setting.told.add(subject)
                log.warning("%s", message)

    def _verdict(
        self, trial: Trial, completed: bool, curve: list[float], value: float | None
    ) -> tuple[State, str]:
        objective = self._setting.objective
        if trial.reason and (self.status == "Stopped" or failed_by_service(self.description)):
            return "stopped", trial.reason
        if not completed:
            failure = job_failure(self._aws, TRAINING, self.description, self._log.tail.last_lines)
            return "failed", f"{self.turns.shortage(self.description)}\n{failure}".lstrip()
        if objective is None or value is not None:
            return "completed", ""
        if curve:
            return "failed", f"The {self.resource} ended with {objective.metric} = {curve[-1]}."
        return "failed", self._why_no_value(objective.metric or "")

    def _why_no_value(self, metric: str) -> str:
        advice = regex_advice(metric, self._metric_definitions(), self._log.tail.last_lines)
        shown = [f"  {line}" for line in self._log.tail.last_lines[-5:]]
        ending = ["Last log lines:", *shown] if shown else []
        return "\n".join([f"The {self.resource} never printed {metric}. {advice}", *ending])

    def _metric_definitions(self) -> list[dict[str, str]]:
        """A built-in algorithm's are known only once SageMaker has filled them in."""
        parts = (each.get("AlgorithmSpecification", {}) for each in (self.resource.request, self.description))
        return [definition for part in parts for definition in part.get("MetricDefinitions", [])]

    def _collect(self, trial: Trial) -> dict[str, str]:
        if not trial.proposal.collect:
            return {}
        output = self.resource.request["OutputDataConfig"]["S3OutputPath"]
        archive = join_uri(output, trial.job_name, "output", "output.tar.gz")
        return archived_files(self._aws, archive, trial.proposal.collect)

    def _time(self, key: str) -> float | None:
        return float(self.description[key].timestamp()) if key in self.description else None
