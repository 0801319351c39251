"""One model of a multi-model endpoint. As on AWS it has a process, and so modules and faults, of its own."""

import importlib
import multiprocessing
import os
import sys
import threading
import traceback
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path

from kfp_sagemaker.local.frameworks.images import framework_of
from kfp_sagemaker.local.frameworks.images.framework import Answer, warn_once
from kfp_sagemaker.local.frameworks.model_server.served_script import ServedScript

# Forking the server itself is unsafe, since it has threads.
PROCESSES = multiprocessing.get_context("forkserver")


class WorkerError(Exception):
    """The model could not be loaded, or its process has ended."""

    def __init__(self, cause: str, status: int = 500) -> None:
        super().__init__(cause, status)
        self.cause = cause
        self.status = status


@dataclass(frozen=True)
class Script:
    """The handlers of a multi-model endpoint. A blank `code` stands for each model's own `code/`."""

    image: str
    code: str
    module: str

    def load(self, folder: Path) -> ServedScript:
        framework = framework_of(self.image)
        os.chdir(folder)
        sys.path.insert(0, self.code or str(folder / "code"))
        if not self.code and (folder / "code/requirements.txt").is_file():
            warn_once("As on AWS, a multi-model endpoint does not install an archive's requirements.txt.")
        script = importlib.import_module(self.module) if find_spec(self.module) else None
        if not script and f"{self.module}.py" != framework.serving.default_program:
            warn_once(f"An archive has no code/{self.module}.py, so as on AWS the default handlers serve it.")
        rules = framework.multi_model or framework.serving
        return ServedScript(replace(framework, serving=rules), script, str(folder))


class Worker:
    """Starts the process, and waits until it has loaded its model."""

    def __init__(self, script: Script, folder: Path) -> None:
        self.folder = folder
        self._one_at_a_time = threading.Lock()
        self._pipe, theirs = PROCESSES.Pipe()
        self._process = PROCESSES.Process(target=_work, args=(theirs, script, folder))
        with theirs:
            self._process.start()
        self._receive()

    def invoke(self, body: bytes, headers: Mapping[str, str]) -> Answer:
        with self._one_at_a_time:
            with suppress(OSError):  # The reply then tells how the process ended.
                self._pipe.send((body, headers))
            return self._receive()

    def stop(self) -> None:
        self._process.kill()
        self._process.join()

    def _receive(self) -> Answer:
        try:
            reply: Answer | WorkerError = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(timeout=1)
            reply = WorkerError(f"The model's worker died, with the exit code {self._process.exitcode}.")
        if isinstance(reply, WorkerError):
            self.stop()
            raise reply
        return reply


def _work(pipe: Connection, script: Script, folder: Path) -> None:
    try:
        served = script.load(folder)
    except (Exception, SystemExit) as error:
        traceback.print_exception(error)
        cause = str(error) if isinstance(error, SystemExit) else f"{type(error).__name__}: {error}"
        pipe.send(WorkerError(cause, 507 if isinstance(error, MemoryError) else 500))
        return
    pipe.send(Answer(b"", "text/plain"))
    with suppress(EOFError):
        while True:
            pipe.send(served.invoke(*pipe.recv()))
