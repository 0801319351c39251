"""Puts the endpoint back after a failed release, settles the version's status, and clears up.

Each part is safe to do again, so a retry that finds a trial marked as failed calls `undo` once more.
"""

import contextlib
import enum
import itertools
import logging
from collections.abc import Callable, Iterable
from dataclasses import replace

from kfp_sagemaker.aws.client.session import Aws, AwsError
from kfp_sagemaker.aws.resources import endpoint_history as history
from kfp_sagemaker.aws.resources.autoscaling import Autoscaler
from kfp_sagemaker.aws.resources.deployment import SupersededError
from kfp_sagemaker.aws.resources.endpoint_history import Mark
from kfp_sagemaker.aws.resources.endpoint_removal import delete_endpoint
from kfp_sagemaker.aws.resources.endpoints import Endpoint, configs_in_use
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG
from kfp_sagemaker.aws.resources.names import OUR_TAGS
from kfp_sagemaker.aws.resources.release_trials import Note, Trial
from kfp_sagemaker.aws.resources.rollbacks import roll_back, versions_in
from kfp_sagemaker.aws.resources.stopping import should_stop
from kfp_sagemaker.core.errors import Error
from kfp_sagemaker.operations.releasing.versions import APPROVED, PENDING, REJECTED
from kfp_sagemaker.operations.releasing.work import Release

log = logging.getLogger(__name__)

_CONFIG = ENDPOINT_CONFIG.name_field
# On a config that failed in front of users: the name of the trial, whose retry must not deploy it again.
FAULTY_TAG = f"{OUR_TAGS}faulty"
# On a config whose release has succeeded: the name of the trial, whose retry has nothing to take back.
RELEASED_TAG = f"{OUR_TAGS}released"
# How many configs back a version counts as one that the endpoint has served.
_EARLIER_RELEASES = 20


class Blame(enum.StrEnum):
    """Whose fault a failure is. Only the model's rejects a version."""

    MODEL = "model"
    OTHER = "other"


class Undoing:
    """The end of one failed release.

    Attributes:
        outcome: What has become of the endpoint and the version, in sentences.
        unfinished: Why a part could not be done. A failed part does not keep it from the others.
    """

    def __init__(self, aws: Aws, release: Release, trial: Trial, blame: Blame) -> None:
        self._aws, self._release, self._trial, self._blame = aws, release, trial, blame
        self._endpoint = Endpoint(aws, release.deployment.endpoint_name, shows_log=False)
        self.outcome: list[str] = []
        self.unfinished: list[str] = []

    def undo(self, models: Iterable[str] = ()) -> None:
        """`models` are those that the release may have made before the trial's config."""
        trial = self._trial
        if trial.config and not trial[Note.FAILED]:
            with contextlib.suppress(Error):  # Without the note, a retry only tests again.
                trial.write({Note.FAILED: self._blame})
        self._attempt("The endpoint could not be put back.", self._go_back)
        self._attempt("The version's status could not be set.", self._settle_version)
        self._attempt(f"The temporary endpoint {trial.name} may still be running.", trial.remove_endpoint)
        self._attempt("The endpoint could not be read.", self._describe)
        # The notes go last, and only if no part is left for a retry.
        if not self.unfinished:
            self._attempt(f"Parts of {trial.name} are left behind.", lambda: trial.remove(models))

    def _attempt(self, consequence: str, part: Callable[[], None]) -> None:
        try:
            part()
        except Error as error:
            self.unfinished.append(f"{consequence} {error}")

    def _go_back(self) -> None:
        aws, release = self._aws, self._release
        new, previous = self._trial[Note.SWITCHING], self._trial[Note.AGAINST]
        if not new or not (seen := self._endpoint.watch()):
            return
        if not previous:
            if seen[_CONFIG] == new:
                delete_endpoint(aws, release.removal)
            return
        record = history.read_record(aws, self._endpoint.name, new)
        if record.config and self._blame is Blame.MODEL:
            tags = [{"Key": FAULTY_TAG, "Value": release.name}]
            release.trial_calls.tag.send(aws, ResourceArn=record.config["EndpointConfigArn"], Tags=tags)
        live = history.read_record(aws, self._endpoint.name, seen[_CONFIG])
        if live.name == new or live.names(Mark.RESTORING)[:1] == [new]:
            with contextlib.suppress(SupersededError):
                roll_back(aws, replace(release.rollback, to=previous, only_from=new))
        else:
            Autoscaler(self._endpoint).put_back()

    def _settle_version(self) -> None:
        if not (version := self._release.version) or not (status := version.status(self._aws)):
            return
        name = self._endpoint.name
        if self._blame is Blame.MODEL and not self._was_live_before_the_switch(version.arn):
            if status != REJECTED:
                version.change_status(self._aws, REJECTED, f"It failed its release to the endpoint {name}.")
            self.outcome.append(f"The version is {REJECTED}.")
        elif status == APPROVED and self._trial.config and not self._has_served(version.arn):
            reason = f"Its release to the endpoint {name} failed, through no fault of its own."
            version.change_status(self._aws, PENDING, reason)
            self.outcome.append(f"The version is not to blame. It is {PENDING} until a release succeeds.")
        else:
            self.outcome.append(f"The version stays {status}.")

    def _was_live_before_the_switch(self, arn: str) -> bool:
        """If so, it was the new settings that failed, and the endpoint goes on serving the version."""
        if not (self._trial[Note.SWITCHING] and (previous := self._trial[Note.AGAINST])):
            return False
        return arn in versions_in(self._aws, history.read_record(self._aws, self._endpoint.name, previous))

    def _has_served(self, arn: str) -> bool:
        """Whether another release has given the version to this endpoint, now or earlier."""
        for name in configs_in_use(self._endpoint.find()):
            record = history.read_record(self._aws, self._endpoint.name, name)
            earlier = itertools.islice(history.served_before(self._aws, record), _EARLIER_RELEASES)
            for each in itertools.chain([record], earlier):
                if each.name != self._trial[Note.SWITCHING] and arn in versions_in(self._aws, each):
                    return True
        return False

    def _describe(self) -> None:
        if not (seen := self._endpoint.find()):
            state = f"There is no {self._endpoint}."
        elif (status := seen[ENDPOINT.status_field]) != "InService":
            state = f"The {self._endpoint} is {status}, with the config {seen[_CONFIG]}."
        elif seen[_CONFIG] == self._trial[Note.AGAINST]:
            state = f"The {self._endpoint} serves {seen[_CONFIG]}, as it did before."
        else:
            state = f"The {self._endpoint} serves {seen[_CONFIG]}."
        self.outcome.insert(0, state)


def abandon(aws: Aws, release: Release, trial: Trial) -> None:
    """Does what a cancelled step has time for, which is one try at deleting the temporary endpoint."""
    rest = "A retry finishes the release, and stop_jobs clears away what is left of it."
    if trial[Note.SWITCHING]:
        name = release.deployment.endpoint_name
        log.warning(
            "The model has passed its tests, and the endpoint %s may be switching to it. %s", name, rest
        )
        return
    outcome = f"The temporary {trial.endpoint} may be running, and billed. delete_endpoint removes it."
    if should_stop(release.deployment.on_cancel):
        call = release.trial_calls.delete_endpoint
        try:
            aws.attempt(call.service, call.operation, **call.request)
            outcome = f"Deleted the temporary {trial.endpoint}."
        except AwsError as error:
            outcome = "No temporary endpoint is running." if error.not_found else outcome
    log.warning("%s %s", outcome, rest)
