"""The service's process, as `attach` starts it. Its first line of output is `ready`, or why it is not."""

import asyncio
import contextlib
import fcntl
import json
import logging
import os
import secrets
import signal
import socket
import sys
import threading
from functools import partial
from pathlib import Path

from aiohttp import web

from kfp_sagemaker.aws.client.api_models import service_model
from kfp_sagemaker.aws.resources.kinds import JOB_KINDS, TUNING
from kfp_sagemaker.core.errors import InputError
from kfp_sagemaker.core.files import write_whole
from kfp_sagemaker.local import gateway
from kfp_sagemaker.local.address import ServiceAddress
from kfp_sagemaker.local.environment import BUCKET
from kfp_sagemaker.local.folder import ServiceFolder, locked
from kfp_sagemaker.local.sagemaker import life_cycle
from kfp_sagemaker.local.sagemaker.hosting import endpoints, sleeping
from kfp_sagemaker.local.sagemaker.hosting.components.copies import LiveBase
from kfp_sagemaker.local.sagemaker.hosting.fleets import LiveEndpoint
from kfp_sagemaker.local.sagemaker.life_cycle import Job
from kfp_sagemaker.local.sagemaker.tuning import api as tuning
from kfp_sagemaker.local.scope import REGION
from kfp_sagemaker.local.service import Service
from kfp_sagemaker.local.settings import ServiceSettings

# What a job that is already stopping gets to save its model, when the service itself must end.
_LAST_GRACE_SECONDS = 3
_CATCH_UP_SECONDS = 0.5
_RESERVE_BYTES = 2**19


def main(folder_path: str, address: str, image_map: str, start_lock: str, *sockets: str) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    folder = ServiceFolder(Path(folder_path))
    os.set_inheritable(int(start_lock), False)
    listeners = [socket.socket(fileno=int(number)) for number in sockets]
    served = ServiceAddress.from_document(json.loads(address))
    with locked(folder.service_lock, fcntl.LOCK_EX):
        try:
            with folder.refusing():
                asyncio.run(_serve(folder, served, listeners, image_map, int(start_lock)))
        except InputError as error:
            _answer(str(error))
        # The locks go with the process, so whoever waits for them finds it gone.
        os._exit(0)


def _answer(line: str) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), os.fsencode(f"{line}\n"))


async def _serve(
    folder: ServiceFolder,
    address: ServiceAddress,
    listeners: list[socket.socket],
    image_map: str,
    start_lock: int,
) -> None:
    folder.reserve.unlink(missing_ok=True)
    service = Service(folder, ServiceSettings.from_environment(), address.port, image_map)
    if folder.address.exists() and folder.last_address().keys() != {"port"}:  # no end in good order
        service.launcher.kill_strays()
        service.objects.sweep()
    _settle_unfinished(service)
    folder.interrupted.unlink(missing_ok=True)
    service.objects.create_bucket(BUCKET, REGION)

    ending, loop = asyncio.Event(), asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(number, ending.set)
    write_whole(
        folder.address, json.dumps({**address.document(), "pid": os.getpid(), "image_map": image_map})
    )
    with contextlib.suppress(OSError):
        write_whole(folder.reserve, secrets.token_hex(_RESERVE_BYTES // 2))
    for view in service.everywhere():
        endpoints.resume(view)
    service.spawn(sleeping.watch_for_idleness(service))
    server = web.Server(partial(gateway.handle, service, address), access_log=None, auto_decompress=False)
    runner = web.ServerRunner(server, shutdown_timeout=0.1)
    await runner.setup()
    for listener in listeners:
        await web.SockSite(runner, listener, backlog=512).start()
    os.close(start_lock)
    _answer("ready")
    threading.Thread(target=_await_last_user, args=(folder, loop, ending), daemon=True).start()
    loop.call_later(0.1, service_model)  # read while the first client is still starting

    while not ending.is_set():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(ending.wait(), _CATCH_UP_SECONDS)
        service.database.catch_up()
    await _shut_down(service, runner)
    folder.reserve.unlink(missing_ok=True)
    write_whole(folder.address, json.dumps({"port": address.port}))
    service.database.catch_up()
    if interrupted := _settle_unfinished(service):
        write_whole(folder.interrupted, json.dumps(interrupted))


def _await_last_user(folder: ServiceFolder, loop: asyncio.AbstractEventLoop, ending: asyncio.Event) -> None:
    # Never released: a command that arrives from now on waits, and then starts a new service.
    fcntl.flock(os.open(folder.users_lock, os.O_RDWR), fcntl.LOCK_EX)
    loop.call_soon_threadsafe(ending.set)


async def _shut_down(service: Service, runner: web.ServerRunner) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_LAST_GRACE_SECONDS):
            while any(job.stop_requested.is_set() for job in service.running(Job).values()):
                await asyncio.sleep(0.02)
    await runner.cleanup()
    for task in service.tasks:
        task.cancel()
    await asyncio.gather(*service.tasks, return_exceptions=True)
    fleets = [
        fleet for each in service.running(LiveEndpoint).values() for fleet in (each.fleet, each.incoming)
    ]
    await asyncio.gather(*(each.close() for each in (*fleets, *service.running(LiveBase).values()) if each))
    await service.http.close()
    service.launcher.close()


def _settle_unfinished(service: Service) -> list[str]:
    """Conclude the jobs that no process works on any more, and name those that were not meant to end."""
    return [name for view in service.everywhere() for name in _settle_scope(view)]


def _settle_scope(service: Service) -> list[str]:
    interrupted = []
    for kind in reversed(JOB_KINDS):  # A tuning job counts its trials, so they are settled first.
        for record in service.records.select(kind.api, "status IN ('InProgress', 'Stopping')"):
            if record.status not in kind.busy:  # It ended while the disk was full.
                continue
            if kind is TUNING:
                tuning.recover(service, record)
            if record.status == "Stopping":
                life_cycle.conclude(service, kind, record, "Stopped", "", "Stopped")
            else:
                life_cycle.conclude(service, kind, record, "Failed", life_cycle.INTERRUPTED, "Failed")
                interrupted += [] if record.parent else [record.name]
    return interrupted


if __name__ == "__main__":
    main(*sys.argv[1:])
