"""The `logs` command."""

import logging
from pathlib import Path
from typing import Any

from kfp_sagemaker.aws.client.session import Aws, AwsError
from kfp_sagemaker.aws.resources.components import base_of, log_group
from kfp_sagemaker.aws.resources.kinds import (
    ENDPOINT,
    INFERENCE_COMPONENT,
    JOB_KINDS,
    RUNNING,
    TRAINING,
    TUNING,
    ResourceKind,
)
from kfp_sagemaker.aws.resources.logs import LogTail, shown_lines
from kfp_sagemaker.aws.resources.resource import find
from kfp_sagemaker.cli.account_choice import AccountOptions, chosen_account
from kfp_sagemaker.cli.command import Command
from kfp_sagemaker.core.errors import InputError, ServiceError, quoted
from kfp_sagemaker.core.files import user_path
from kfp_sagemaker.core.inputs import REQUIRED, option
from kfp_sagemaker.core.secrets import masked, remember

log = logging.getLogger(__name__)

_FOLLOW_SECONDS = 1


class _LogsOptions(AccountOptions):
    job: str = option(REQUIRED, "The name of a job of any kind, an endpoint or an inference component.")
    follow: bool = option(False, "Go on until the job ends; for the others, until Ctrl-C.")


def logs(options: _LogsOptions) -> None:
    """Prints the log of a job, an endpoint or an inference component, on the local service or on AWS."""
    with chosen_account(options, options.job) as (aws, is_local):
        if not _print(aws, options.job, options.follow):
            _refuse_a_run(user_path(options.dir) / "runs", options.job)
            where = (
                f"in {options.dir}. For one on AWS, add --aws"
                if is_local
                else f"in {aws.region}. Check the name"
            )
            raise InputError(f"There is no job or endpoint {quoted(options.job)} {where}.")


def _refuse_a_run(runs: Path, word: str) -> None:
    from kfp_sagemaker.authoring.run.history import past_runs

    if run := next((each for each in past_runs(runs) if word in (each.id, each.name)), None):
        jobs = ", ".join(filter(None, (step.job_name for step in run.steps.values())))
        raise InputError(f"{word} is a run. Name one of its jobs{f': {jobs}' * bool(jobs)}.")


def _print(aws: Aws, name: str, follow: bool) -> bool:
    """An endpoint's log outlives it."""
    kind = _kind_of(aws, name)

    def show(stream: str, events: list[dict[str, Any]]) -> None:
        trial = f"{stream.partition('/')[0]} " * (kind is TUNING)
        print(masked("\n".join(trial + line for line in shown_lines(stream, events))), flush=True)

    if kind in JOB_KINDS:
        tail = LogTail(
            aws, (TRAINING if kind is TUNING else kind).log_group, name + "/-"[kind is TUNING], show
        )
    elif kind is INFERENCE_COMPONENT:  # An adapter logs with its base.
        tail = LogTail(aws, log_group(base_of(find(aws, kind, name) or {}) or name), "", show)
    else:
        tail = LogTail(aws, f"/aws/sagemaker/Endpoints/{name}", "", show)
    count = tail.poll(to_the_end=True)
    while kind and follow and tail.readable and _goes_on(aws, kind, name):
        aws.clock.sleep(_FOLLOW_SECONDS)
        tail.poll()
    if kind and follow:
        tail.drain(_FOLLOW_SECONDS)
    if not tail.readable and kind:
        raise ServiceError(f"The log of {name} cannot be read.")
    if kind and not (count or follow):
        log.info("The %s %s has logged nothing so far.", kind.noun, name)
    return bool(kind or count)


def _kind_of(aws: Aws, name: str) -> ResourceKind | None:
    denied = None
    for kind in (*JOB_KINDS, ENDPOINT, INFERENCE_COMPONENT):
        try:
            if len(name) <= kind.name_limit and (found := find(aws, kind, name)):
                remember(found)
                return kind
        except AwsError as error:
            if not error.denied and error.code != "ValidationException":
                raise
            # Whoever may not see components can still read the log of an endpoint that is gone.
            denied = error if error.denied and kind is not INFERENCE_COMPONENT else denied
    if denied:
        raise denied
    return None


def _goes_on(aws: Aws, kind: ResourceKind, name: str) -> bool:
    found = find(aws, kind, name)
    return bool(found and (kind not in JOB_KINDS or found[kind.status_field] in RUNNING))


COMMANDS = {"logs": Command(logs, ("job",), example="my-job --follow")}
