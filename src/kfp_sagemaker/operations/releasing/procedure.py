"""The course of a release: test, switch, check once more, approve.

The trial's notes say how far an earlier attempt came, so each attempt goes on from there.
"""

import logging
from dataclasses import replace
from datetime import datetime

from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources import endpoint_history as history
from kfp_sagemaker.aws.resources.autoscaling import Autoscaler
from kfp_sagemaker.aws.resources.deployment import Deployer, UpdateFailedError
from kfp_sagemaker.aws.resources.endpoint_history import Mark
from kfp_sagemaker.aws.resources.endpoints import Endpoint, configs_in_use
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG, MODEL
from kfp_sagemaker.aws.resources.names import RUN_TAG, tag_value
from kfp_sagemaker.aws.resources.release_trials import Note, Trial
from kfp_sagemaker.aws.resources.resource import Description, Resource
from kfp_sagemaker.core.errors import Cancelled, Error, InputError, ServiceError
from kfp_sagemaker.core.moments import as_time
from kfp_sagemaker.operations.releasing import canary, trial_endpoint
from kfp_sagemaker.operations.releasing.asking import Respondent
from kfp_sagemaker.operations.releasing.candidate import (
    Candidate,
    candidate_of_model,
    candidate_of_version,
    require_callable,
)
from kfp_sagemaker.operations.releasing.examination import Examination, ModelFaultError
from kfp_sagemaker.operations.releasing.last_check import check_live_model
from kfp_sagemaker.operations.releasing.questions import Question, captured_questions
from kfp_sagemaker.operations.releasing.undoing import FAULTY_TAG, RELEASED_TAG, Blame, Undoing, abandon
from kfp_sagemaker.operations.releasing.versions import APPROVED
from kfp_sagemaker.operations.releasing.work import Release
from kfp_sagemaker.report.page import Value
from kfp_sagemaker.report.release import Findings, ReleaseReport

log = logging.getLogger(__name__)

_CONFIG, _ASYNC = ENDPOINT_CONFIG.name_field, "AsyncInferenceConfig"
_FINISH = "Run the step again to finish that, with the same inputs."


class Releaser:
    """One attempt at a release."""

    def __init__(self, aws: Aws, release: Release) -> None:
        self._aws, self._release = aws, release
        self._endpoint = Endpoint(aws, release.deployment.endpoint_name, shows_log=False)
        self._trial = Trial(aws, release.name, self._endpoint.name)
        self._autoscaler = Autoscaler(self._endpoint, release.deployment.scaling)
        self._models = [release.name] if release.version else []
        self._answered: list[Question] | None = None
        self._findings: Findings | None = None
        self._facts: dict[str, Value] = {"Version": release.version.arn if release.version else None}

    def report(self, failure: str = "") -> ReleaseReport:
        return ReleaseReport(self._endpoint.name, self._findings, dict(self._facts), failure)

    def run(self) -> tuple[str, str]:
        """Returns the name of the live config, and that of the one it replaced or ""."""
        try:
            self._trial.read()
            if blame := self._trial[Note.FAILED]:
                self._finish_failure(Blame.MODEL if blame == Blame.MODEL else Blame.OTHER)
            elif (switched := self._trial[Note.SWITCHING]) and self._has_tag(switched, RELEASED_TAG):
                self._trial.remove()  # An earlier attempt succeeded, and was cut short while it cleared up.
            try:
                outcome = self._go_live()
            except Error as error:
                raise self._undone(error) from None
            self._clear_up()
        except Cancelled:
            abandon(self._aws, self._release, self._trial)
            raise
        return outcome

    def _go_live(self) -> tuple[str, str]:
        aws, release, trial = self._aws, self._release, self._trial
        self._autoscaler.require_access()
        if release.version:
            candidate = candidate_of_version(aws, release.deployment, release.version)
        else:
            candidate = candidate_of_model(aws, release.deployment, release.model_name)
        require_callable(aws, candidate, release.checks)
        self._facts["Model"] = candidate.model_name
        self._refuse_second_try(candidate, release.deployment.config_name)
        if release.canary and candidate.live and not candidate.is_live_already:
            canary.require_instances(aws, candidate.variant)
        self._take_up_earlier_attempt(candidate)
        if candidate.is_live_already:
            log.info("The %s serves the model %s already.", self._endpoint, candidate.model_name)
        elif not self._findings:
            self._test(candidate)
        trial.remove_endpoint()
        config, previous = self._switch(candidate)
        self._facts |= {"Config": config, "Previous config": previous or None}
        self._check_once_more(candidate, config)
        self._conclude(candidate, config, previous)
        return config, previous

    def _finish_failure(self, blame: Blame) -> None:
        """Finishes the undoing that an earlier attempt began. Unless the model failed, all starts afresh."""
        log.info("An earlier attempt failed, and was cut short while it undid its work. Finishing that.")
        self._findings = Findings.unpacked(self._trial[Note.PASSED])
        undoing = Undoing(self._aws, self._release, self._trial, blame)
        undoing.undo(self._models)
        if blame is Blame.MODEL or undoing.unfinished:
            cause = "The new model failed" if blame is Blame.MODEL else "The release failed"
            raise ServiceError(_message(f"{cause} in an earlier attempt, whose log says how.", undoing))
        self._findings = None

    def _refuse_second_try(self, candidate: Candidate, config_name: str) -> None:
        """KFP retries any failed step. Users must not get again what has failed them, or was replaced."""
        if self._has_tag(config_name, FAULTY_TAG):
            raise ServiceError(
                f"The model {candidate.model_name} went live in an earlier attempt of this step, and "
                "failed. To try it again, start a new run."
            )
        live = candidate.live.record if candidate.live and not candidate.is_live_already else None
        if live and not self._is_this_runs(live) and self._has_tag(config_name, RELEASED_TAG):
            raise ServiceError(
                f"An earlier attempt of this step released {config_name}, and someone has put {live.name} in "
                "its place since. To release the model again, start a new run."
            )

    def _has_tag(self, config_name: str, tag: str) -> bool:
        """Whether this step has marked a config so. With no run key, a retry is like any other release."""
        if not self._release.run_key:
            return False
        record = history.read_record(self._aws, self._endpoint.name, config_name)
        return record.tags.get(tag) == self._release.name

    def _take_up_earlier_attempt(self, candidate: Candidate) -> None:
        """Keeps what an earlier attempt has done if it still holds, and raises if its switch was undone."""
        trial, release, live = self._trial, self._release, candidate.live
        if not trial.config:
            # The notes are gone, as after stop_jobs, but the switch is this step's to take back.
            if live and candidate.is_live_already and self._is_unfinished_switch(live.record):
                notes = {Note.AGAINST: live.record.previous, Note.SWITCHING: live.record.name}
                self._open_trial(candidate, notes)
            return
        serving, new = self._serving(candidate), trial[Note.SWITCHING]
        self._findings = Findings.unpacked(trial[Note.PASSED])
        if new and serving == new:
            return
        if new:
            self._require_switch_not_undone(candidate, serving)
        if serving != trial[Note.AGAINST] or trial[Note.INPUTS] != release.inputs_digest:
            log.info("The endpoint or the inputs have changed since an earlier attempt. Starting afresh.")
            trial.remove()
            self._findings = None
        elif self._findings:
            log.info("An earlier attempt has tested the model. %s", self._findings.in_words())
            self._create_model(candidate)

    def _is_unfinished_switch(self, live: history.ConfigRecord) -> bool:
        is_this_steps = self._is_this_runs(live) and live.name == self._release.deployment.config_name
        return is_this_steps and RELEASED_TAG not in live.tags

    def _is_this_runs(self, record: history.ConfigRecord) -> bool:
        run_key = self._release.run_key
        return bool(run_key) and record.tags.get(RUN_TAG) == tag_value(run_key)

    def _serving(self, candidate: Candidate) -> str:
        """The name of the config that was found in service, or ""."""
        if candidate.live:
            return candidate.live.record.name
        seen = self._endpoint.find()  # Its config may have been deleted.
        return seen[_CONFIG] if seen and seen[ENDPOINT.status_field] != "Failed" else ""

    def _require_switch_not_undone(self, candidate: Candidate, serving: str) -> None:
        trial = self._trial
        record = history.read_record(self._aws, self._endpoint.name, trial[Note.SWITCHING])
        rolled_back = record.time(Mark.ROLLED_BACK)
        live = candidate.live.record if candidate.live else None
        if (rolled_back and rolled_back >= self._began) or (
            live and live.names(Mark.RESTORING)[:1] == [record.name]
        ):
            raise ServiceError(f"Someone has rolled {record.name} back since an earlier attempt deployed it.")
        if serving != trial[Note.AGAINST]:
            raise self._overtaken(serving)
        self._blame_model_for_alarm(candidate)

    @property
    def _began(self) -> datetime:
        assert self._trial.config
        began: datetime = self._trial.config["CreationTime"]
        return began

    def _create_model(self, candidate: Candidate) -> None:
        if candidate.create_model:
            self._models.append(candidate.model_name)
            Resource(self._aws, MODEL, candidate.create_model, ours=True).ensure()

    def _open_trial(self, candidate: Candidate, notes: dict[Note, str]) -> None:
        release, config = self._release, candidate.revision.create.request
        notes = notes | {Note.INPUTS: release.inputs_digest}
        trial_endpoint.create_config(
            self._aws, release.trial_endpoint, self._trial, config, candidate.variant, notes
        )

    def _captured(self, candidate: Candidate) -> list[Question]:
        # A captured request does not say which archive of a folder it was for.
        if not (live := candidate.live) or candidate.is_multi_model:
            return []
        since, limit = as_time(self._release.replay_since, self._aws.clock), self._release.replay_limit
        variant = candidate.live_variant.get("VariantName", "")
        return captured_questions(self._aws, live.record.config | live.endpoint, variant, since, limit)

    def _test(self, candidate: Candidate) -> None:
        aws, release, trial = self._aws, self._release, self._trial
        captured = self._captured(candidate)  # First, since a denial here should cost nothing.
        self._create_model(candidate)
        if not trial.config:
            self._open_trial(candidate, {Note.AGAINST: self._serving(candidate)})
        log.info("Testing the model %s on a temporary endpoint.", candidate.model_name)
        assert candidate.deployment.create
        is_asynchronous = _ASYNC in candidate.revision.create.request
        new = Respondent(aws, trial.name, is_asynchronous=is_asynchronous, folder=release.folder)
        examination = Examination(new, self._live_model(candidate))
        try:
            trial_endpoint.start(
                aws, release.trial_endpoint, trial, candidate.live, candidate.deployment.create
            )
            self._facts["Tested on"] = trial_endpoint.pool_in_use(trial, candidate.variant)
            examination.conduct(release.checks, captured)
            self._findings = findings = examination.findings()
            log.log(logging.INFO if findings.new.requests else logging.WARNING, "%s", findings.in_words())
            examination.require_pass(release.min_agreement)
        except ModelFaultError as error:
            if candidate.is_serving:
                raise ServiceError(
                    f"{error}\nIt serves already, so look at the settings that change."
                ) from None
            raise
        self._answered = examination.answered()
        trial.write({Note.PASSED: findings.packed()})

    def _live_model(self, candidate: Candidate) -> Respondent | None:
        """An asynchronous endpoint may be asleep, and notifies its users, so it is asked only if need be."""
        if not (live := candidate.live) or not candidate.live_variant:
            return None
        if _ASYNC in live.record.config and not self._release.min_agreement:
            return None
        return replace(self._variant_of(live.record.config, candidate.live_variant), may_be_down=True)

    def _variant_of(self, config: Description, variant: Description) -> Respondent:
        target = variant["VariantName"] if len(config["ProductionVariants"]) > 1 else ""
        return Respondent(self._aws, self._endpoint.name, target, _ASYNC in config, self._release.folder)

    def _switch(self, candidate: Candidate) -> tuple[str, str]:
        """Deploys the tested model. New autoscaling waits until the release is known to stay."""
        deployment, planned = (
            replace(candidate.deployment, scaling=None, shows_log=False),
            self._release.canary,
        )
        if planned and candidate.live and not candidate.is_live_already:
            in_steps = canary.can_be_split(candidate.live, candidate.revision, candidate.variant)
            deployment = deployment.with_rollout(planned.rollout(in_steps))
            share = f"{planned.percent}% first" if in_steps else "all at once, since it has one instance"
            self._facts["Traffic"] = words = f"{share}, under an alarm for {planned.wait} s"
            log.log(
                logging.INFO if in_steps else logging.WARNING, "The new fleet gets the traffic %s.", words
            )
        elif planned and not candidate.live:
            log.info("A new endpoint has no traffic to shift, so there is no canary.")
        try:
            return Deployer(
                self._aws, deployment, lambda *names: self._before_switch(candidate, *names)
            ).run()
        except UpdateFailedError as error:
            self._blame_model_for_alarm(candidate)
            # Another variant's container may be the one that did not start.
            is_alone = len(candidate.revision.create.request["ProductionVariants"]) == 1
            if is_alone and not candidate.is_serving and trial_endpoint.did_not_start(self._endpoint.find()):
                raise ModelFaultError(f"The new model did not start. {error}") from None
            raise

    def _before_switch(self, candidate: Candidate, config_name: str, replacing: str) -> None:
        """Runs just before each try at the switch, and stops one that the tests do not cover."""
        trial, version = self._trial, self._release.version
        if not trial[Note.PASSED] or replacing != trial[Note.AGAINST]:
            raise self._overtaken(replacing)
        self._refuse_second_try(candidate, config_name)  # The name may have got a suffix.
        if version:
            version.require_releasable(self._aws)
        alarm = self._alarm(candidate)
        threshold = alarm.threshold() if alarm else None
        trial.write({Note.SWITCHING: config_name} | ({Note.ALARM: str(threshold)} if alarm else {}))
        if alarm and threshold is not None:
            alarm.put(config_name, threshold)

    def _alarm(self, candidate: Candidate) -> canary.ErrorAlarm | None:
        if not (self._release.canary and candidate.live):
            return None
        variant = candidate.variant["VariantName"]
        return canary.ErrorAlarm(self._aws, self._release.canary, candidate.live.endpoint, variant)

    def _blame_model_for_alarm(self, candidate: Candidate) -> None:
        alarm, threshold = self._alarm(candidate), self._trial[Note.ALARM]
        if (
            alarm
            and threshold
            and alarm.has_fired(self._trial[Note.SWITCHING], float(threshold), self._began)
        ):
            failure = ServiceError if candidate.is_serving else ModelFaultError
            raise failure(
                f"The canary set off its alarm, for over {float(threshold):.1%} errors, so SageMaker rolled "
                f"the update back. `kfp-sagemaker logs {self._endpoint.name}` shows the model's log."
            )

    def _overtaken(self, serving: str) -> ServiceError:
        change = f"deployed {serving} to" if serving else "deleted"
        return ServiceError(
            f"Someone else has {change} the {self._endpoint} during this release, so its tests no longer "
            "hold. Run it again if this model is still the one to serve."
        )

    def _check_once_more(self, candidate: Candidate, config_name: str) -> None:
        """Asks the live endpoint. Its answers count only if no other config can have given them."""
        respondent = self._variant_of(candidate.revision.create.request, candidate.variant)
        checks, answered = self._release.checks, self._answered
        captured = answered or []
        if answered is None and not checks:
            captured = self._captured(candidate)
        while True:
            seen = self._endpoint.watch()
            if not seen or seen[_CONFIG] != config_name:
                raise self._overtaken(seen[_CONFIG] if seen else "")
            findings, fault = check_live_model(respondent, checks, captured, are_proven=answered is not None)
            after = self._endpoint.find()
            may_be_anothers = bool(fault) and self._endpoint.differs(seen, after)
            if configs_in_use(after) == {config_name} and not may_be_anothers:
                break
        self._findings = self._findings or findings
        if fault and self._trial[Note.SWITCHING] == config_name:
            raise ModelFaultError(f"The new model failed after the switch. {fault}")
        if fault:
            raise ModelFaultError(f"The model is live already, and fails. `rollback` takes it back. {fault}")
        if findings.new.requests:
            log.info("The live endpoint has passed its last check.")
        elif candidate.is_live_already:
            log.warning("%s", findings.in_words())

    def _conclude(self, candidate: Candidate, config_name: str, previous: str) -> None:
        """Approval comes last, since it may start other teams' deployments."""
        aws, version = self._aws, self._release.version
        if version:
            version.require_releasable(aws)
        if self._release.deployment.scaling:
            config = history.read_record(aws, self._endpoint.name, config_name).config
            self._autoscaler.apply(config, is_first_config=not previous)
        if version and version.require_releasable(aws).get("ModelApprovalStatus") != APPROVED:
            version.change_status(aws, APPROVED, f"Released to the endpoint {self._endpoint.name}.")
        self._models = [candidate.model_name] if version else []

    def _clear_up(self) -> None:
        try:
            for name in self._models:
                self._trial.keep_model(name)
            self._mark_as_released()
            self._trial.remove()
        except Error as error:
            raise ServiceError(
                f"The model is released, but parts of {self._trial.name} are left behind. {error} {_FINISH}"
            ) from None

    def _mark_as_released(self) -> None:
        """The trial's notes are about to go, and a later retry must still know that this one succeeded."""
        if not (self._release.run_key and (name := self._trial[Note.SWITCHING])):
            return
        if config := history.read_record(self._aws, self._endpoint.name, name).config:
            tags = [{"Key": RELEASED_TAG, "Value": self._release.name}]
            self._release.trial_calls.tag.send(self._aws, ResourceArn=config["EndpointConfigArn"], Tags=tags)

    def _undone(self, error: Error) -> Error:
        """Undoes the release, and returns the error to raise."""
        has_begun = bool(self._trial.config)
        blame = Blame.MODEL if isinstance(error, ModelFaultError) else Blame.OTHER
        undoing = Undoing(self._aws, self._release, self._trial, blame)
        undoing.undo(self._models)
        if isinstance(error, InputError) and not has_begun:
            return error
        return ServiceError(_message(str(error), undoing))


def _message(cause: str, undoing: Undoing) -> str:
    rest = [*undoing.unfinished, _FINISH] if undoing.unfinished else []
    return "\n".join(filter(None, [cause, " ".join(undoing.outcome), *rest]))
