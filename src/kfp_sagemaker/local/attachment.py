"""Joining the service that serves a folder, or starting it."""

import fcntl
import json
import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kfp_sagemaker.core.files import user_path
from kfp_sagemaker.local import credentials, environment
from kfp_sagemaker.local.address import ServiceAddress
from kfp_sagemaker.local.folder import ServiceFolder, is_free, locked
from kfp_sagemaker.local.image_maps import read_map, register
from kfp_sagemaker.local.starting import join_or_start

logger = logging.getLogger(__name__)

_SHUTDOWN_SECONDS = 20


@contextmanager
def attach(
    folder: Path,
    images: Path | None = None,
    *,
    port: int = 0,
    host: str = "",
    allowed_hosts: str | Iterable[str] = (),
    env_file: Path | None = None,
) -> Iterator[dict[str, str]]:
    """Use the local service of `folder`, starting it unless it runs already.

    Yields the complete environment for a client: this process's, with every way to real AWS replaced.
    The service ends when its last user has ended, however that happens.

    Args:
        folder: Where the service keeps its jobs, objects and logs.
        images: A YAML map from image patterns to commands, for what is created with this environment.
        port: The port to serve on. 0 takes the folder's last port, or else any free one.
        host: An IP address of this machine to listen on besides 127.0.0.1, or 0.0.0.0 for all of them.
        allowed_hosts: Names by which clients may call the service, besides its addresses.
        env_file: Where to write the variables that a pod needs, as NAME=value lines that only the owner
            can read. They name the service by the first of `allowed_hosts`, or else by `host`.
    """
    wanted = ServiceAddress.checked(port, host, allowed_hosts)
    name_for_pods = wanted.name_for_pods() if env_file else ""
    entries = read_map(user_path(images)) if images else []
    home = ServiceFolder(user_path(folder))
    home.prepare()
    with ExitStack() as stack:
        with home.refusing():
            map_id = register(home, entries)
            stack.callback(_await_shutdown, home)
            stack.enter_context(locked(home.users_lock, fcntl.LOCK_SH))
            served_port = join_or_start(home, wanted, map_id)
            keys = credentials.issue(home.credentials.read_text(), map_id)
        if env_file:
            environment.write_pod_variables(Path(env_file), name_for_pods, served_port, keys)
        yield environment.client_environment(home, served_port, keys)


@contextmanager
def attached_process(folder: Path) -> Iterator[None]:
    """Points this very process's clients at the service."""
    with attach(folder) as variables, environment.as_own(variables):
        yield


def _await_shutdown(folder: ServiceFolder) -> None:
    """If this was the last user, return only when the service and its programs are gone."""
    deadline = time.monotonic() + _SHUTDOWN_SECONDS
    # Whatever is wrong with the folder has been reported, or will be to the next command.
    with suppress(OSError, ValueError, TypeError):
        while folder.is_served() and time.monotonic() < deadline:
            held_by_others = not is_free(folder.users_lock, fcntl.LOCK_EX)
            if held_by_others and is_free(folder.users_lock, fcntl.LOCK_SH):
                return
            time.sleep(0.01)
        interrupted = json.loads(folder.interrupted.read_text())
        folder.interrupted.unlink()
        logger.warning(
            "The local service has ended with its last command, which interrupted %s. "
            "`kfp-sagemaker local serve` keeps it running.",
            ", ".join(interrupted),
        )
