"""Jobs of every kind, and the logs."""

import copy
import io
import tarfile
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property

from kfp_sagemaker.aws.instance_choices import job_resources, job_types
from kfp_sagemaker.aws.resources.kinds import TRAINING, TUNING
from support.simulated.replies import arn_of, error, invalid, missing, over_quota

STOPPING_SECONDS = 5
POOL_DELAY_SECONDS = 3
NO_CAPACITY = "CapacityError: Unable to provision requested ML compute capacity."
FINAL = "FinalHyperParameterTuningJobObjectiveMetric"


def archive_of(*names):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name in names:
            archive.addfile(tarfile.TarInfo(name))
    return packed.getvalue()


@dataclass
class Behaviour:
    """What a program does. Its `lines` are spread over its `seconds`, and can be read `log_delay` late.

    A tuning job has `trials`: a Behaviour for each, by the end of its name. One of those that is `cut_short`
    was stopped at its max_run_time.
    """

    seconds: float = 60
    failure: str = ""
    metrics: dict = field(default_factory=dict)
    lines: list = field(default_factory=list)
    log_delay: float = 0
    extra: dict = field(default_factory=dict)
    saves_model: bool = True
    cut_short: bool = False
    trials: dict = field(default_factory=dict)


@dataclass
class Job:
    kind: object
    request: dict
    behaviour: Behaviour
    created: float
    stopped: float | None = None
    reuses_pool: bool = False
    pool_ended_as: str = ""
    instance_type: str | None = ""  # The one that it got. None if all that it asked for were scarce.

    @property
    def name(self):
        return self.request[self.kind.name_field]

    @property
    def end(self):
        return (
            self.created + self.behaviour.seconds if self.stopped is None else self.stopped + STOPPING_SECONDS
        )

    def status(self, now):
        if self.stopped is not None:
            return "Stopping" if now < self.end else "Stopped"
        if now < self.end:
            return "InProgress"
        if self.behaviour.cut_short:
            return "Stopped"
        return "Failed" if self.behaviour.failure else "Completed"

    @property
    def keep_alive(self):
        return self.request.get("ResourceConfig", {}).get("KeepAlivePeriodInSeconds", 0)

    def pool(self, now):
        """The status of its warm pool, which outlasts a stop and a failure too. A new pool shows late."""
        if not self.keep_alive or now < self.end + POOL_DELAY_SECONDS:
            return "InUse" if self.reuses_pool else None
        return self.pool_ended_as or ("Available" if now < self.end + self.keep_alive else "Terminated")


class Jobs:
    """A part of `World`.

    The instance types in `scarce` have no capacity. A job that can get none fails, unless it is a spot job or
    has a MaxPendingTimeInSeconds: then it waits for as long as it may, and ends Stopped.
    """

    scarce = frozenset()

    @cached_property
    def plans(self):
        """The descriptions of the training plans, by name."""
        return {}

    def add_plan(self, name, instance_type, hours=72, starts_in=0, count=2, target="training-job", **more):
        start = self.clock.now() + starts_in
        times = {"StartTime": start, "EndTime": start + hours * 3600}
        times = {key: datetime.fromtimestamp(value, UTC) for key, value in times.items()}
        self.plans[name] = {
            "TrainingPlanName": name,
            "TrainingPlanArn": f"arn:aws:sagemaker:us-east-1:123456789012:training-plan/{name}",
            "Status": "Scheduled" if starts_in > 0 else "Active",
            "TotalInstanceCount": count,
            "AvailableInstanceCount": count,
            "TargetResources": [target],
            "ReservedCapacitySummaries": [{"InstanceType": instance_type, **times}],
            **times,
            **more,
        }
        return self.plans[name]["TrainingPlanArn"]

    def _describe_training_plan(self, TrainingPlanName):
        if TrainingPlanName not in self.plans:
            raise error("ResourceNotFound", f"Could not find the training plan {TrainingPlanName}.")
        return copy.deepcopy(self.plans[TrainingPlanName])

    def _provision_job(self, job):
        types = job_types(job.request) or [""]
        job.instance_type = next((each for each in types if each not in self.scarce), None)
        if job.instance_type is None:
            limits = job.request.get("StoppingCondition", {})
            patience = limits.get("MaxWaitTimeInSeconds") or limits.get("MaxPendingTimeInSeconds")
            job.behaviour = Behaviour(patience, cut_short=True) if patience else Behaviour(30, NO_CAPACITY)

    def _as_provisioned(self, job, reply):
        resources = job_resources(reply)
        if job.instance_type and "InstancePreferences" in resources:
            count = resources.get("InstanceCount", 1)
            resources.update(SelectedInstanceType=job.instance_type, SelectedInstanceCount=count)
        if job.instance_type is not None or job.kind is not TRAINING:
            return reply
        waiting = {
            "Status": "Starting",
            "StartTime": reply["CreationTime"],
            "StatusMessage": "Insufficient capacity",
        }
        status = {"InProgress": "Starting"}.get(reply["TrainingJobStatus"], reply["TrainingJobStatus"])
        if status == "Stopped" and job.stopped is None and job.request.get("EnableManagedSpotTraining"):
            status = "MaxWaitTimeExceeded"
        billing = ("TrainingStartTime", "TrainingTimeInSeconds", "BillableTimeInSeconds")
        reply = {key: value for key, value in reply.items() if key not in billing}
        return reply | {"SecondaryStatus": status, "SecondaryStatusTransitions": [waiting]}

    def running(self):
        return [job for job in self.jobs.values() if job.status(self.clock.now()) == "InProgress"]

    def warm_pools(self):
        """The jobs whose pools are billed, or will be."""
        now, ended = self.clock.now(), ("Reused", "Terminated")
        return [job.name for job in self.jobs.values() if job.keep_alive and job.pool(now) not in ended]

    def _job(self, kind, name):
        if name not in self.jobs or self.jobs[name].kind is not kind:
            raise missing(kind, name)
        return self.jobs[name]

    def _create(self, kind, request):
        # The quota comes first, so that a step's own job can be what refuses its repeated call.
        if self.quota is not None and len(self.running()) >= self.quota:
            raise over_quota(f"x for {kind.noun} usage", self.quota, len(self.running()), 1)
        if request[kind.name_field] in self.jobs:
            raise error("ResourceInUse", "Job names must be unique, and one with this name already exists")
        job = Job(kind, request, self.behave(request), self.clock.now())
        self._provision_job(job)
        if job.keep_alive:
            for idle in [each for each in self.jobs.values() if each.pool(job.created) == "Available"][:1]:
                idle.pool_ended_as, job.reuses_pool = "Reused", True
        self.jobs[job.name] = job
        for ending, behaviour in job.behaviour.trials.items():
            name = f"{job.name}-{ending}"
            trial = request["TrainingJobDefinition"] | {
                "TrainingJobName": name,
                "HyperParameters": {"x": ending},
            }
            self.jobs[name] = Job(TRAINING, trial, behaviour, job.created)
        return self._register(kind, request)

    def _saved_model(self, key):
        """The archive that a training job left under this key, or None."""
        name = key.removesuffix("/output/model.tar.gz").rpartition("/")[2]
        if name.endswith("-best"):
            return archive_of("weights")
        if (job := self.jobs.get(name)) and key.endswith("model.tar.gz") and self.clock.now() >= job.end:
            return archive_of("weights") if job.behaviour.saves_model else archive_of()
        return None

    def _trial_summaries(self, tuning):
        for ending, behaviour in tuning.behaviour.trials.items():
            summary = self._describe(TRAINING, {"TrainingJobName": f"{tuning.name}-{ending}"})
            if "loss" in behaviour.metrics:
                summary[FINAL] = {"MetricName": "loss", "Value": behaviour.metrics["loss"]}
            yield summary | {"TunedHyperParameters": {"x": ending}}

    def _stop(self, kind, request):
        job = self._job(kind, request[kind.name_field])
        if (status := job.status(self.clock.now())) not in kind.busy:
            raise invalid(f"The request was rejected because the {kind.noun} is in status {status}.")
        job.stopped = job.stopped or self.clock.now()
        return {}

    def _update_training_job(self, TrainingJobName, ResourceConfig):
        assert ResourceConfig == {"KeepAlivePeriodInSeconds": 0}
        job = self._job(TRAINING, TrainingJobName)
        if job.pool(self.clock.now()) != "Available":
            raise invalid("The warm pool is not available.")
        job.pool_ended_as = "Terminated"
        return {}

    def _describe(self, kind, request):
        name, now = request[kind.name_field], self.clock.now()
        if kind is TRAINING and name.endswith("-best"):
            output = {"S3ModelArtifacts": f"s3://bucket/{name}/output/model.tar.gz"}
            best = {"TrainingJobName": name, "TrainingJobStatus": "Completed"}
            return best | {"HyperParameters": {"x": "1"}, "ModelArtifacts": output}
        job = self._job(kind, name)
        status, started = job.status(now), datetime.fromtimestamp(job.created, UTC)
        reply = {key: copy.deepcopy(value) for key, value in job.request.items() if key != "Tags"}
        reply |= {kind.status_field: status, kind.arn_field: arn_of(kind, name), "CreationTime": started}
        if status == "Failed":
            reply["FailureReason"] = job.behaviour.failure
        if kind is TUNING and status == "Completed":
            objective = {"MetricName": "loss", "Value": 0.5}
            best = {"TrainingJobName": f"{name}-best", "TunedHyperParameters": {"x": "1"}}
            best |= {"TrainingJobStatus": "Completed", FINAL: objective}
            scored = (summary for summary in self._trial_summaries(job) if FINAL in summary)
            reply["BestTrainingJob"] = min(scored, key=lambda summary: summary[FINAL]["Value"], default=best)
        if kind is TRAINING:
            reply |= {
                "TrainingStartTime": started,
                "SecondaryStatus": status.replace("InProgress", "Training"),
            }
        if pool := job.pool(now):
            reply["WarmPoolStatus"] = {"Status": pool}
        if kind is TRAINING and now >= job.end:
            folder = job.request["OutputDataConfig"]["S3OutputPath"].rstrip("/")
            seconds = int(job.end - job.created)
            reply |= {
                "ModelArtifacts": {"S3ModelArtifacts": f"{folder}/{name}/output/model.tar.gz"},
                "FinalMetricDataList": [
                    {"MetricName": key, "Value": value} for key, value in job.behaviour.metrics.items()
                ],
                "TrainingEndTime": datetime.fromtimestamp(job.end, UTC),
                "TrainingTimeInSeconds": seconds,
                "BillableTimeInSeconds": seconds,
            }
        return self._as_provisioned(job, reply) | job.behaviour.extra

    def _list(self, kind, request):
        """Newest first. The token is a job's place among all, so that new ones shift nothing."""
        jobs, now = list(enumerate(self.jobs.values())), self.clock.now()
        matching = [
            (place, job)
            for place, job in reversed(jobs[: int(request.get("NextToken", len(jobs)))])
            if job.kind is kind
            and request.get("StatusEquals") in (None, job.status(now))
            and request.get("WarmPoolStatusEquals") in (None, job.pool(now))
            and request.get("NameContains", "") in job.name
        ]
        shown = matching[: request.get("MaxResults", 10)]
        page = {kind.list_key: [self._describe(kind, job.request) for _, job in shown]}
        return page | ({"NextToken": str(shown[-1][0])} if len(shown) < len(matching) else {})

    def _list_training_jobs_for_hyper_parameter_tuning_job(self, HyperParameterTuningJobName, **_):
        tuning = self._job(TUNING, HyperParameterTuningJobName)
        return {"TrainingJobSummaries": list(self._trial_summaries(tuning))}

    def _describe_log_streams(self, logGroupName, logStreamNamePrefix=""):
        if logGroupName in self.endpoint_logs:
            created = int(self.endpoint_logs[logGroupName][0] * 1000) + 1
            return {"logStreams": [{"logStreamName": "variant/i-0", "creationTime": created}]}
        if logStreamNamePrefix.endswith("-best/"):
            return {"logStreams": [{"logStreamName": f"{logStreamNamePrefix}algo-1-1800000000"}]}
        if not any(job.behaviour.lines and job.kind.log_group == logGroupName for job in self.jobs.values()):
            raise error("ResourceNotFoundException", "The specified log group does not exist.")
        job = self.jobs.get(logStreamNamePrefix.rstrip("/"))
        hosts = (
            job.request.get("ResourceConfig", {}).get("InstanceCount", 1)
            if job and job.behaviour.lines
            else 0
        )
        return {
            "logStreams": [
                {"logStreamName": f"{job.name}/algo-{host + 1}-1800000000"} for host in range(hosts)
            ]
        }

    def _get_log_events(
        self, logGroupName, logStreamName, startFromHead=False, nextToken=None, limit=None, startTime=0
    ):
        """A token is a place between two lines. Backward pages start `empty_pages` beyond the end."""
        if logGroupName in self.endpoint_logs or "-best/" in logStreamName:
            _, lines = self.endpoint_logs.get(logGroupName, (0, ["loss=0.5"]))
            count, start, seconds, delay = len(lines), 0, 0, 0
        else:
            job = self.jobs[logStreamName.partition("/")[0]]
            lines, start, seconds = job.behaviour.lines, job.created, job.behaviour.seconds
            delay = job.behaviour.log_delay
            written = min(self.clock.now() - job.behaviour.log_delay, job.stopped or job.end) - start
            count = len(lines) if written >= seconds - 1e-6 else max(int(len(lines) * written / seconds), 0)
        size = min(limit or self.page_size, self.page_size)
        if startFromHead:
            first = int(nextToken or 0)
            last = min(count, first + size)
        else:
            last = int(nextToken or count + self.empty_pages * size)
            first, last = max(last - size, 0), min(last, count)
        events = [
            {"message": lines[index], "timestamp": int(1000 * (start + seconds * (index + 1) / len(lines)))}
            for index in range(first, last)
        ]
        events = [
            event | {"ingestionTime": event["timestamp"] + int(1000 * delay)}
            for event in events
            if event["timestamp"] >= startTime
        ]
        return {"events": events, "nextForwardToken": str(last), "nextBackwardToken": str(first)}
