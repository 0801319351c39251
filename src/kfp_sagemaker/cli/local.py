"""The commands of the local service."""

import fcntl
import logging
import os
import shlex
import signal
import subprocess
import sys
import threading
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from types import FrameType
from typing import Any, Literal

from kfp_sagemaker.aws.instance_choices import read_types
from kfp_sagemaker.aws.resources.kinds import LOG_COMMAND_SETTING
from kfp_sagemaker.cli.command import Command
from kfp_sagemaker.cli.local_copy import copy_files
from kfp_sagemaker.core.errors import InputError, ServiceError
from kfp_sagemaker.core.files import user_path
from kfp_sagemaker.core.inputs import REQUIRED, Inputs, option
from kfp_sagemaker.core.signals import cancelling_signals
from kfp_sagemaker.local import attach, inventory
from kfp_sagemaker.local.address import ServiceAddress
from kfp_sagemaker.local.environment import AWS_PREFIXES, FOLDER_SETTING, PATIENCE, RIVAL_VARIABLES
from kfp_sagemaker.local.faults import CALL_FAULTS, RESOURCE_FAULTS, Fault, Faults
from kfp_sagemaker.local.folder import DEFAULT_FOLDER, ServiceFolder, locked
from kfp_sagemaker.local.starting import keep_alive, kept_alive

logger = logging.getLogger(__name__)

_DEFAULT_SECONDS = {"late_logs": 2.0, "spot_interruption": 1.0}


class _InFolder(Inputs):
    dir: str = option(DEFAULT_FOLDER, "The folder that holds the local service's jobs, objects and logs.")

    @property
    def folder(self) -> ServiceFolder:
        return ServiceFolder(user_path(self.dir))


class _Attached(_InFolder):
    images: str = option(
        "", 'A YAML file that maps image patterns to commands: `"my-repo:*": [python, train.py]`.'
    )

    def attach(self, **where: Any) -> AbstractContextManager[dict[str, str]]:
        return attach(user_path(self.dir), user_path(self.images) if self.images else None, **where)


class _Serve(_Attached):
    port: int = option(0, "The port. 0 takes the folder's last port, or any free one.", ge=0, le=65535)
    host: str = option(
        "",
        "An IP address of this machine to listen on besides 127.0.0.1, such as the one that a cluster's "
        "pods reach. Whoever gets there with the keys can run programs as you.",
    )
    allowed_hosts: str = option(
        "", "Names by which clients may call the service, with commas between: `host.docker.internal`."
    )
    env_file: str = option(
        "",
        "A file to write the variables that pods need to, for `kubectl create secret generic "
        "--from-env-file`. They name the service by the first of allowed_hosts, or else by host.",
    )


class _Exec(_Attached):
    command: list[str] = option([], "The command and its arguments.")


class _Clean(_InFolder):
    all: bool = option(False, "Remove the S3 objects and the credentials too.")


class _FaultOptions(_InFolder):
    kind: Literal[*CALL_FAULTS, *RESOURCE_FAULTS, "clear"] = option(  # type: ignore[valid-type]
        REQUIRED, "The fault to set, or `clear` to remove them all."
    )
    match: str = option(
        "*",
        "A pattern for the operation's name (the first five kinds) or else the resource's. "
        "For capacity it may name instance types instead, with commas between: `ml.g6e.*,ml.p5.48xlarge`.",
    )
    times: int = option(
        1, "How often it strikes. 0 means until cleared, which a quota always is.", ge=0, le=10**9
    )
    seconds: float = option(
        0,
        "The delay of late_logs (2), when spot_interruption (1) or internal_error strikes, "
        "or how long a job waits in vain for capacity.",
        ge=0,
        le=86400,
    )
    limit: int = option(
        0, "The quota, in instances. For the faults of a stream, a number of bytes.", ge=0, le=10**9
    )


def _serve(options: _Serve) -> None:
    """Runs the local service, and prints the variables that point a client at it."""
    attached = options.attach(
        port=options.port,
        host=options.host,
        allowed_hosts=options.allowed_hosts,
        env_file=user_path(options.env_file) if options.env_file else None,
    )
    with attached as environment, locked(options.folder.serve_lock, fcntl.LOCK_SH):
        stale = {*RIVAL_VARIABLES, *os.environ} - environment.keys()
        print("unset", *map(shlex.quote, sorted(stale)))
        for name, value in environment.items():
            if (
                name.startswith(AWS_PREFIXES)
                or name.lower() == "no_proxy"
                or name in (*PATIENCE, FOLDER_SETTING, LOG_COMMAND_SETTING)
            ):
                print(f"export {name}={shlex.quote(value)}")
        sys.stdout.flush()
        logger.info("Serving %s at %s. Ctrl-C ends it.", options.folder.path, environment["AWS_ENDPOINT_URL"])
        address = ServiceAddress.from_document(options.folder.last_address())
        if address.host or address.allowed_hosts:
            logger.info(
                "It answers on %s, without encryption. Its keys let a caller run programs as you.", address
            )
        keep_alive(options.folder, threading.Event())
    raise ServiceError(f"The local service has ended. If it crashed, the cause is in {options.folder.log}.")


def _exec(options: _Exec) -> int:
    """Runs a command against the local service, starting it if need be.

    The command's output and exit code are passed on. A service started this way lives until its last
    command ends.
    """
    if not options.command:
        raise InputError("local exec needs a command after --, as in: local exec -- aws s3 ls")
    with options.attach() as environment, kept_alive(options.folder):
        code = _run_passing_on_signals(options.command, environment)
    return code if code >= 0 else 128 - code


def _run_passing_on_signals(command: list[str], environment: dict[str, str]) -> int:
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def forward(number: int, _: FrameType | None) -> None:
        if child is None:
            early.append(number)
        # A terminal sends Ctrl-C to the command itself, and a second one would cut its clean-up short.
        elif number != signal.SIGINT or not _is_in_foreground():
            child.send_signal(number)

    for number in cancelling_signals():
        signal.signal(number, forward)
    try:
        child = subprocess.Popen(command, env=environment)
    except OSError as error:
        raise InputError(f"Cannot run {command[0]!r}: {error.strerror}.") from None
    if early:
        child.send_signal(early[0])
    return child.wait()


def _is_in_foreground() -> bool:
    try:
        with Path("/dev/tty").open("rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _status(options: _InFolder) -> dict[str, Any]:
    """Shows whether the local service runs, and what its folder holds."""
    return inventory.status(options.folder)


def _clean(options: _Clean) -> dict[str, Any]:
    """Removes the local service's jobs, models, endpoints and logs; with --all, its S3 objects too."""
    # Imported here, so that `local exec` does not load the authoring package at every start.
    from kfp_sagemaker.authoring.run.history import note_clean

    result = inventory.clean(options.folder, options.all)
    note_clean(options.folder.path / "runs")
    return result


def _set_fault(options: _FaultOptions) -> dict[str, Any]:
    """Makes the local service misbehave as AWS sometimes does, to rehearse a pipeline."""
    options.folder.prepare()
    with inventory.opened(options.folder) as database:
        faults = Faults(database)
        if options.kind == "clear":
            faults.clear()
        else:
            times = 0 if options.kind == "quota" else options.times
            seconds = options.seconds or _DEFAULT_SECONDS.get(options.kind, 0)
            patterns = read_types(options.match) if options.kind == "capacity" else [options.match]
            for pattern in patterns:
                faults.add(Fault(options.kind, pattern, times, seconds, options.limit))
        return {"faults": [asdict(fault) for fault in faults.pending()]}


COMMANDS = {
    "local serve": Command(_serve, example="--images images.yaml", in_project=True),
    "local exec": Command(_exec, trailing="command", example="-- kfp-sagemaker get_model --group churn"),
    "local cp": Command(
        copy_files, ("source", "target"), example="train.py s3://sagemaker-local/copies/", in_project=True
    ),
    "local status": Command(_status),
    "local clean": Command(_clean),
    "local fault": Command(_set_fault, ("kind",), example="throttle --match CreateTrainingJob --times 2"),
}
