"""Runs a strategy's trials as training jobs, and picks up where an earlier driver left off."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kfp_sagemaker.aws.client.polling import poll_interval
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources.jobs import JobPolicy, failed_by_service
from kfp_sagemaker.aws.resources.kinds import RUNNING, TRAINING
from kfp_sagemaker.aws.resources.names import run_of
from kfp_sagemaker.aws.resources.quotas import QuotaInUseError
from kfp_sagemaker.aws.resources.resource import VISIBLE_WITHIN_SECONDS, Resource
from kfp_sagemaker.aws.resources.stopping import guarding
from kfp_sagemaker.aws.resources.trial_models import Candidate, NoUsableTrialError, best_usable
from kfp_sagemaker.aws.resources.warm_pools import keep_alive_seconds, releasing_warm_pools
from kfp_sagemaker.core.errors import InputError, ServiceError
from kfp_sagemaker.core.progress import progress
from kfp_sagemaker.search import messages
from kfp_sagemaker.search.curve import SHORTEST_LIMIT
from kfp_sagemaker.search.folder import SearchFolder
from kfp_sagemaker.search.journal import Journal
from kfp_sagemaker.search.limits import Ending, Limits, to_retry
from kfp_sagemaker.search.requests import TrialRequests
from kfp_sagemaker.search.stopping import reason_to_stop
from kfp_sagemaker.search.study import EarlyStopping, Objective
from kfp_sagemaker.search.trial import Strategy, Trial, best_trial
from kfp_sagemaker.search.trial_job import TrialContext, TrialJob

log = logging.getLogger(__name__)

# SageMaker allows an account about 5 Describe calls a second. A wide search takes half of that.
_DESCRIBES_PER_SECOND = 2.5
_UNPACED_TRIALS = 4
_QUOTA_RECHECK_SECONDS = 60
_RETRIES_AFTER_SERVICE_FAILURE = 2
_WAKE_SECONDS = 5  # A deadline or a budget can run out between two looks at a job.


@dataclass(frozen=True)
class Search:
    """A search as the driver sees it.

    Attributes:
        identity: What defines the search besides its request. A resume in which it differs is refused.
        objective: None for a strategy that does not compare values.
        planned_trials: How many trials a study asks for.
        circumstances: What a later driver needs to make the same requests. The journal keeps it.
        earlier_trials: Trials of other searches on the same code and data, which may be the result too.
    """

    strategy: Strategy
    requests: TrialRequests
    identity: Mapping[str, Any] = field(default_factory=dict)
    objective: Objective | None = None
    parallel: int = 1
    early_stopping: EarlyStopping | None = None
    limits: Limits = field(default_factory=Limits)
    planned_trials: int = 0
    circumstances: Mapping[str, Any] = field(default_factory=dict)
    earlier_trials: Sequence[Trial] = ()


class Driver:
    """`trials` stays readable after `run` has failed, for a report."""

    def __init__(
        self, aws: Aws, search: Search, policy: JobPolicy, on_completed: Callable[[Trial], None] | None = None
    ) -> None:
        self._on_completed = on_completed
        self._aws, self._search, self._policy = aws, search, policy
        self._folder = SearchFolder(
            aws, search.requests.folder_uri, search.requests.template["OutputDataConfig"].get("KmsKeyId", "")
        )
        self._journal = Journal(self._folder)
        longest_curve = 25_000 if search.early_stopping else SHORTEST_LIMIT
        self._setting = TrialContext(
            self._folder,
            search.requests,
            policy,
            search.objective,
            longest_curve,
            stops_early=bool(search.early_stopping),
        )
        self._jobs: dict[int, TrialJob] = {}
        self._service_failures: Counter[int] = Counter()
        self._quota_blocked_until = 0.0
        self.trials: list[Trial] = []
        self.ending: Ending | None = None

    @property
    def requests(self) -> TrialRequests:
        return self._search.requests

    def run(self) -> Trial:
        """Returns the strategy's result, or raises with the reason why there is none."""
        with (
            releasing_warm_pools(self._aws, self._pool_holders()),
            guarding(self._unfinished(), self._policy.on_cancel),
            progress() as show,
        ):
            self._resume()
            self._advance()
            while self._jobs:
                number, job = min(self._jobs.items(), key=lambda item: self._next_look(item[1]))
                wait = self._next_look(job) - self._aws.clock.now()
                self._aws.clock.sleep(min(max(wait, 0), _WAKE_SECONDS))
                if wait <= _WAKE_SECONDS and self._look_at(number, job):
                    self._advance()
                    show(messages.tally(self.trials, self._search.objective))
                elif self._search.limits.max_seconds or self._search.limits.max_billable_seconds:
                    self._check_limits()
        try:
            result = None if self.ending and self.ending.failure else self._result()
        except NoUsableTrialError as error:
            self.ending, result = Ending("no trial is usable", str(error)), None
        if result is None:
            self._journal.mark(failed=True)
            raise ServiceError(messages.failure(self._search.requests.name, self.trials, self.ending))
        return result

    def _result(self) -> Trial | None:
        if self._search.objective is None:
            return self._search.strategy.result(self.trials)
        return best_usable(self._aws, self._candidates())

    def _candidates(self) -> Iterator[Candidate[Trial]]:
        """The strategy's result, then the one that it would choose without that, and so on."""
        trials, earlier = list(self.trials), list(self._search.earlier_trials)
        rule, objective = self._search.early_stopping, self._search.objective
        assert objective
        while best := best_trial(
            [*filter(None, [self._search.strategy.result(trials)]), *earlier], objective
        ):
            used_its_steps = bool(rule and rule.max_steps and len(best.curve) >= rule.max_steps)
            yield Candidate(
                best, best.job_name, best.model_artifact_url, best.state == "completed", used_its_steps
            )
            earlier = [trial for trial in earlier if trial is not best]
            trials = [replace(trial, value=None) if trial is best else trial for trial in trials]

    def _unfinished(self) -> Iterator[Resource]:
        """Lazy, so that it lists the jobs as they stand when the step is cancelled."""
        yield from (job.resource for job in self._jobs.values() if job.status in RUNNING)

    def _pool_holders(self) -> Iterator[Resource]:
        """Lazy too. Every job that ended recently enough to have a warm pool still, the latest first."""
        requests = self._search.requests
        yield from (job.resource for job in self._jobs.values())
        expired = max((trial.ended or 0 for trial in self.trials), default=0)
        expired -= keep_alive_seconds(requests.template)
        for trial in sorted(self.trials, key=lambda trial: -(trial.ended or math.inf)):
            if (trial.ended or math.inf) >= expired:
                for attempt in range(trial.attempt - (trial.number in self._jobs), 0, -1):
                    name = {"TrainingJobName": requests.job_name(trial.number, attempt)}
                    yield Resource(self._aws, TRAINING, requests.template | name, ours=True)

    def _resume(self) -> None:
        template = self._search.requests.template
        shared = {key: value for key, value in template.items() if key not in ("Tags", "TrainingJobName")}
        identity = {**self._search.identity, **shared}
        self.trials = self._journal.open(
            identity, run_of(template) or "", self._search.planned_trials, self._search.circumstances
        )
        for trial in self.trials:
            if not trial.checked and trial.state in ("completed", "stopped"):
                checked = self.trials[trial.number] = TrialJob(self._setting, trial).check_again(trial)
                if checked is not trial:
                    self._journal.update(checked)
        running = [trial for trial in self.trials if trial.state == "running"]
        self._jobs |= {trial.number: TrialJob(self._setting, trial, resumed=True) for trial in running}
        name, objective = self._search.requests.name, self._search.objective
        if self.trials:
            log.info("Resuming the search %s. %s", name, messages.tally(self.trials, objective))
        else:
            log.info("Started the search %s. Its journal is in %s", name, self._folder.uri)
        for trial in running:
            self._jobs[trial.number].adopt()
        if self._journal.failed:
            for trial in to_retry(self.trials):
                self._try_again(trial, "the search is being retried")
            self._journal.mark(failed=False)

    def _advance(self) -> None:
        """Fills the free slots. A trial is in the journal before anything can create its job."""
        self._check_limits()
        if self._search.limits.only_failures(self.trials):
            return
        while not self.ending and sum(not job.likely for job in self._jobs.values()) < self._search.parallel:
            if any(not job.exists for job in self._jobs.values()) and self._quota_blocked_until:
                return  # A proposal made later can learn from more results.
            try:
                proposal = self._search.strategy.propose(self._with_likely_outcomes())
            except ServiceError as error:
                self._end(Ending("its strategy cannot go on", str(error)))
                return
            if proposal is None:
                return
            trial = self._journal.add(self._search.requests.new_trial(len(self.trials), proposal))
            self.trials.append(trial)
            job = self._jobs[trial.number] = TrialJob(self._setting, trial)
            self._create(trial, job)

    def _with_likely_outcomes(self) -> list[Trial]:
        """The trials for a proposal, so that no slot stands idle while an ended job's log is awaited."""
        likely = {number: job.likely for number, job in self._jobs.items() if job.likely}
        return [likely.get(trial.number, trial) for trial in self.trials]

    def _next_look(self, job: TrialJob) -> float:
        return job.due if job.exists else max(job.due, self._quota_blocked_until)

    def _create(self, trial: Trial, job: TrialJob) -> None:
        others_running = any(other.exists for other in self._jobs.values())
        try:
            # Our own trials may be what fills the quota. Waiting for it here would leave them unwatched.
            job.create(trial, self._parent_of(trial), 0 if others_running else self._policy.quota_wait)
        except InputError as error:
            raise (ServiceError(str(error)) if trial.number else error) from None
        except QuotaInUseError:
            if not others_running:
                raise
            if not self._quota_blocked_until:
                log.info("The account's quota is in use, so trial %d waits for it.", trial.number)
            self._quota_blocked_until = self._aws.clock.now() + _QUOTA_RECHECK_SECONDS
            return
        self._quota_blocked_until = 0
        self._schedule(job)
        messages.log_start(trial)

    def _schedule(self, job: TrialJob) -> None:
        now = self._aws.clock.now()
        paced = (len(self._jobs) - _UNPACED_TRIALS) / _DESCRIBES_PER_SECOND
        job.due = now + max(poll_interval(now - job.created), paced)

    def _look_at(self, number: int, job: TrialJob) -> bool:
        """Moves one trial on. Returns whether that may have made room for another."""
        trial, now = self.trials[number], self._aws.clock.now()
        if not job.exists:
            self._create(trial, job)
            return job.exists
        if job.status in RUNNING and not job.look() and now - job.created > VISIBLE_WITHIN_SECONDS:
            self._record(replace(trial, state="failed", reason=f"The {job.resource} no longer exists."))
            return True
        self._schedule(job)
        if job.status in RUNNING:
            if not trial.reason and job.turns.gives_up_on(job.resource, job.description):
                job.stop()
            elif not trial.reason:
                self._judge(trial, job)
            elif job.status == "InProgress":
                job.stop()  # The first request was lost, with a driver or before the job could be seen.
            return False
        if not trial.reason and self._runs_again(trial, job):
            return False
        if pause := job.seconds_until_log_is_whole():
            job.due = self._aws.clock.now() + pause
            # A trial that goes on from a checkpoint must not start from one that may have diverged.
            job.likely = None if self._search.requests.inherits else job.likely_outcome(trial)
            return job.likely is not None
        self._record(job.finish(trial, self._parent_of(trial)))
        return True

    def _runs_again(self, trial: Trial, job: TrialJob) -> bool:
        spent = replace(trial, billable_seconds=trial.billable_seconds + job.seconds_billed())
        if (pause := job.turns.next_turn(job.resource, job.description)) is not None:
            self._try_again(spent, "there was no capacity").due += pause
        elif job.interrupted and job.status != "Completed":
            self._try_again(spent, "it was cancelled with an earlier attempt of the step")
        elif (
            failed_by_service(job.description)
            and self._service_failures[trial.number] < _RETRIES_AFTER_SERVICE_FAILURE
        ):
            self._service_failures[trial.number] += 1
            self._try_again(spent, f"the service failed its job ({job.description['FailureReason']})")
        return self._jobs[trial.number] is not job

    def _try_again(self, trial: Trial, why: str) -> TrialJob:
        log.info("Trial %d runs again, since %s.", trial.number, why)
        fresh = self._search.requests.new_trial(trial.number, trial.proposal, trial.attempt + 1)
        fresh = self.trials[trial.number] = replace(fresh, billable_seconds=trial.billable_seconds)
        self._journal.update(fresh)
        earlier = self._jobs.get(trial.number)
        self._jobs[trial.number] = TrialJob(self._setting, fresh, earlier.turns if earlier else None)
        return self._jobs[trial.number]

    def _judge(self, trial: Trial, job: TrialJob) -> None:
        rule, objective = self._search.early_stopping, self._search.objective
        started = "TrainingStartTime" in job.description
        if not (rule and objective and started) or job.interrupted:
            return
        trial = self.trials[trial.number] = replace(trial, curve=job.read_curve())
        reason = reason_to_stop(rule, objective, trial, self.trials, job.judged)
        job.judged = len(trial.curve)
        if reason:
            self._stop(trial, reason)

    def _stop(self, trial: Trial, reason: str) -> None:
        """Journalled first, so that a later driver does not take the stop for a cancellation."""
        if not self._jobs[trial.number].exists:
            self._record(replace(trial, state="stopped", reason=f"never started: {reason}"))
            return
        trial = self.trials[trial.number] = replace(trial, reason=reason)
        self._journal.update(trial)
        self._jobs[trial.number].stop()

    def _record(self, trial: Trial) -> None:
        self._journal.update(trial)
        self.trials[trial.number] = trial
        del self._jobs[trial.number]
        self._quota_blocked_until = min(self._quota_blocked_until, self._aws.clock.now())
        messages.log_end(trial, self.trials, self._search.objective)
        if self._on_completed and trial.state == "completed":
            self._on_completed(trial)
        if self._search.requests.inherits and trial.state == "completed" and not trial.saved_checkpoint:
            log.warning("Trial %d saved no checkpoint, so no trial can build on its training.", trial.number)

    def _check_limits(self) -> None:
        if self.ending:
            return
        elapsed = self._aws.clock.now() - self._journal.started
        billed = sum(job.seconds_billed() for job in self._jobs.values())
        if ending := self._search.limits.ending(self.trials, self._search.objective, elapsed, billed):
            self._end(ending)

    def _end(self, ending: Ending) -> None:
        self.ending = ending
        log.info("No more trials start, since %s.", ending.why)
        for number in list(self._jobs):
            if not self.trials[number].reason and self._jobs[number].status in RUNNING:
                self._stop(self.trials[number], ending.why)

    def _parent_of(self, trial: Trial) -> Trial | None:
        return None if trial.proposal.parent is None else self.trials[trial.proposal.parent]
