"""The life cycle of every job kind: create or adopt, watch, and stop on cancellation."""

import contextlib
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.instance_choices import job_resources
from kfp_sagemaker.aws.resources.capacity import CapacityTurns, Fallback
from kfp_sagemaker.aws.resources.failures import JobFailedError, broken_rules, job_failure
from kfp_sagemaker.aws.resources.interruptions import SpotInterruptions
from kfp_sagemaker.aws.resources.kinds import RUNNING, TUNING, ResourceKind
from kfp_sagemaker.aws.resources.logs import Listener, LogTail, print_events
from kfp_sagemaker.aws.resources.names import attempt_name
from kfp_sagemaker.aws.resources.output_folders import FOLDER_WRITERS, OtherFiles, OutputFolders
from kfp_sagemaker.aws.resources.quotas import QuotaInUseError
from kfp_sagemaker.aws.resources.resource import Description, Resource
from kfp_sagemaker.aws.resources.results import cost_summary
from kfp_sagemaker.aws.resources.reuse import Reuse, ReusePlace
from kfp_sagemaker.aws.resources.stopping import guarding, stop_job
from kfp_sagemaker.core.errors import ServiceError

log = logging.getLogger(__name__)

REUSED = "Reused"  # Our own key in the description of a job that is an earlier run's.


@dataclass(frozen=True)
class JobPolicy:
    """How a step treats its job.

    Attributes:
        generated: We generated the job's name, so after a failed attempt we may take the next name.
        resumable: An earlier attempt may have used the generated name.
        reuse: Where completed jobs are recorded, if the step is to take over an earlier run's.
        refuses_other_files: The step fails if an output folder holds files that its job did not write.
        fallback: The instance types that the step tries itself, where AWS takes no list.
    """

    generated: bool = False
    resumable: bool = False
    on_cancel: str = "stop"
    quota_wait: float = 0
    capacity_retries: int = 0
    reuse: ReusePlace | None = None
    refuses_other_files: bool = False
    fallback: Fallback = field(default_factory=Fallback)

    def turns(self) -> CapacityTurns:
        return CapacityTurns(self.fallback, self.capacity_retries)


@dataclass(frozen=True)
class PlannedJob:
    """A job to run: its kind, its Create call, and how the step treats it."""

    kind: ResourceKind
    create: Call
    policy: JobPolicy

    def only_on(self, instance_type: str) -> "PlannedJob":
        """The same job, with all but one of its instance types left out."""
        request = self.create.request
        resources = job_resources(request)
        if preferences := resources.get("InstancePreferences"):
            resources["InstancePreferences"] = [
                each for each in preferences if each["InstanceType"] == instance_type
            ]
        create = replace(self.create, _request=self.create.filled(**request))
        return PlannedJob(
            self.kind, create, replace(self.policy, fallback=self.policy.fallback.only(instance_type))
        )


def run_job(
    aws: Aws,
    planned: PlannedJob,
    listeners: Sequence[Listener] = (),
    observe: Callable[[Description], None] = lambda _: None,
    on_attempt: Callable[[Resource], None] = lambda _: None,
    begun: Resource | None = None,
) -> Description:
    """Runs a job to its end and returns its description, or raises JobFailedError.

    `listeners` get its log as it grows, `observe` each of its descriptions, and `on_attempt` each job before
    it is created or adopted. `begun` is the attempt that `begin` has started, if any.
    """
    kind, policy = planned.kind, planned.policy
    reuse = policy.reuse and Reuse(aws, kind, planned.create, policy.reuse, policy.fallback.types)
    if reuse and (earlier := reuse.earlier_job(policy.refuses_other_files)):
        observe(reused := earlier | {"BillableTimeInSeconds": 0, REUSED: True})
        return reused
    turns = policy.turns()
    attempts = _attempts(aws, planned, turns, {"Tags": reuse.tags} if reuse else {})
    if begun:
        next(each for each in attempts if each.name == begun.name)  # Skips the attempts up to that one.
        attempts = itertools.chain([begun], attempts)
    folders = None
    if kind in FOLDER_WRITERS and (policy.refuses_other_files or reuse):
        folders = OutputFolders(aws, kind, planned.create.request, policy.generated)
    unfinished: list[Resource] = []
    with guarding(unfinished, policy.on_cancel):
        for job in attempts:
            unfinished[:] = [job]
            on_attempt(job)
            if folders and not _is_worth_starting(job, policy, folders):
                continue
            if job is not begun and not start(job, policy, turns):
                continue
            tail = LogTail(aws, kind.log_group, f"{job.name}/", print_events, *listeners)
            description = _watch(job, tail, turns, observe, unfinished.clear)
            if succeeded(kind, description):
                log.info("The %s completed.%s", job, cost_summary(description))
                other_files = folders.other_files(description) if folders else OtherFiles()
                if policy.refuses_other_files:
                    other_files.refuse(str(job))
                if reuse:
                    reuse.record(description, other_files)
                return description
            if (pause := turns.next_turn(job, description)) is None:
                break
            aws.clock.sleep(pause)
    failure = job_failure(aws, kind, description, tail.last_lines)
    if shortage := turns.shortage(description):
        raise JobFailedError(f"{shortage}\n{failure}", description, failure.last_lines)
    raise failure


def _is_worth_starting(job: Resource, policy: JobPolicy, folders: OutputFolders) -> bool:
    """Returns False for an earlier attempt whose output has been written over, so that it is done anew."""
    if not folders.shared:
        return True
    job.sent = policy.resumable  # As in `start`, for a cancellation that comes meanwhile.
    earlier = job.find() if policy.resumable else None
    if not earlier:
        folders.let_the_second_pass()
    elif (
        policy.refuses_other_files
        and succeeded(job.kind, earlier)
        and folders.other_files(earlier).may_replace_own
    ):
        job.sent = False
        log.info(
            "The output of an earlier attempt, the %s, has been written over. Moving on to the next.", job
        )
        return False
    return True


def begin(aws: Aws, planned: PlannedJob, on_attempt: Callable[[Resource], None]) -> bool:
    """Starts a job that `run_job` will watch later. Returns False at once if the quota is in use."""
    impatient = replace(planned.policy, quota_wait=0)
    turns = impatient.turns()
    with contextlib.suppress(QuotaInUseError):
        for job in _attempts(aws, planned, turns, {}):
            on_attempt(job)
            if start(job, impatient, turns):
                return True
    return False


def attempt_to_adopt(aws: Aws, planned: PlannedJob) -> Description | None:
    """The earlier attempt that `run_job` would adopt, because it is running or has a result."""
    for job in _attempts(aws, planned, planned.policy.turns(), {}) if planned.policy.resumable else ():
        earlier = job.find()
        if not earlier or earlier[job.kind.status_field] == "InProgress" or succeeded(job.kind, earlier):
            return earlier
    return None


def _attempts(
    aws: Aws, planned: PlannedJob, turns: CapacityTurns, live: dict[str, Any]
) -> Iterator[Resource]:
    kind = planned.kind
    for attempt in itertools.count(1):
        name = attempt_name(planned.create.request[kind.name_field], attempt, kind.name_limit)
        request = planned.create.filled(
            **turns.request(planned.create.request) | live | {kind.name_field: name}
        )
        yield Resource(aws, kind, request, ours=planned.policy.generated)


def start(job: Resource, policy: JobPolicy, turns: CapacityTurns) -> bool:
    """Creates or adopts a job. Returns False if its generated name belongs to an attempt that ended badly."""
    if policy.resumable:
        job.sent = True  # An earlier attempt's job may be running, and a cancellation has to reach it.
    earlier = job.find() if policy.resumable else None
    # A job that is stopping may still write checkpoints, which the next attempt must not race with.
    if earlier and earlier[job.kind.status_field] == "Stopping":
        earlier = job.watch()
    if earlier and earlier[job.kind.status_field] != "InProgress" and not succeeded(job.kind, earlier):
        job.sent = False
        turns.pass_over(earlier)
        log.info("An earlier attempt, the %s, ended without a result. Moving on to the next.", job)
        return False
    created = not earlier and job.ensure(policy.quota_wait)
    link = job.kind.console_link(job.aws.region, job.name)
    log.info("%s the %s: %s", "Created" if created else "Adopted", job, link)
    return True


def succeeded(kind: ResourceKind, description: Description) -> bool:
    """Whether a job completed with a result: a tuning job needs a best trial, and others no broken rule."""
    if description[kind.status_field] != "Completed":
        return False
    return "BestTrainingJob" in description if kind is TUNING else not broken_rules(description)


def failed_by_service(description: Description) -> bool:
    """Whether the job failed by a fault of SageMaker's own, which says nothing about the program."""
    return bool(description.get("FailureReason", "").startswith("InternalServerError"))


def _watch(
    job: Resource,
    tail: LogTail,
    turns: CapacityTurns,
    observe: Callable[[Description], None],
    on_end: Callable[[], None],
) -> Description:
    interruptions = SpotInterruptions()

    def meanwhile(description: Description) -> None:
        observe(description)
        turns.observe(job, description)
        if turns.gives_up_on(job, description):
            stop_job(job.aws, job.kind, job.name)
        interruptions.tell(description)
        tail.poll()

    started = job.aws.clock.now()
    description = job.watch({}, partial(_activity, job.kind), meanwhile)
    if description is None:
        raise ServiceError(f"The {job} no longer exists. Was it deleted?")
    elapsed = job.aws.clock.now() - started
    observe(description)
    on_end()
    turns.observe(job, description)
    interruptions.tell(description)
    # The last lines of a failed job say why, so they are worth a longer wait.
    shortest = 0.5 if succeeded(job.kind, description) else 1.5
    tail.drain(quiet_seconds=min(max(0.02 * elapsed, shortest), 10))
    return description


def _activity(kind: ResourceKind, description: Description) -> str:
    """Says what a job is doing, for the progress line, or returns "" once it has ended."""
    status, rules = description[kind.status_field], description.get("DebugRuleEvaluationStatuses", [])
    if status not in kind.busy:
        evaluating = status == "Completed" and any(
            rule.get("RuleEvaluationStatus") in RUNNING for rule in rules
        )
        return "waiting for debugger rules" if evaluating else ""
    if kind is not TUNING:
        return str(description.get("SecondaryStatus") or status)
    counts = description.get("TrainingJobStatusCounters", {})
    failed = counts.get("RetryableError", 0) + counts.get("NonRetryableError", 0)
    tally = {"completed": counts.get("Completed"), "running": counts.get("InProgress")}
    tally |= {"stopped": counts.get("Stopped"), "failed": failed}
    state = ", ".join(f"{count} {word}" for word, count in tally.items() if count) or str(status)
    best = description.get("BestTrainingJob", {}).get("FinalHyperParameterTuningJobObjectiveMetric")
    return state + (f"; best {best['MetricName']} {best['Value']:.6g}" if best else "")
