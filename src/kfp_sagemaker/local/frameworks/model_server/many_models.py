"""The /models API of a multi-model endpoint, after awslabs/multi-model-server."""

import importlib
import json
import signal
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import psutil

from kfp_sagemaker.local.frameworks.images import framework_of
from kfp_sagemaker.local.frameworks.images.framework import JSON, Answer
from kfp_sagemaker.local.frameworks.model_server.listening import listen
from kfp_sagemaker.local.frameworks.model_server.worker import PROCESSES, Script, Worker, WorkerError

_SPARE_BYTES = 2**29  # With less free memory than this, SageMaker is told to unload a model first.
_PAGE = 100


class ManyModels:
    """The loaded models by name."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._workers: dict[str, Worker] = {}
        self._loading = threading.Lock()

    def routes(self, method: str, path: str, body: bytes, headers: Mapping[str, str]) -> Answer:
        address = urlsplit(path)
        query = dict(parse_qsl(address.query))
        match [method, *map(unquote, address.path.split("/")[1:])]:
            case ["GET", "models"]:
                return self._list(query.get("next_page_token", ""))
            case ["POST", "models"]:
                return self._load(body, query)
            case [_, "models", name, *_] if name not in self._workers:
                return _not_loaded(name)
            case ["GET", "models", name]:
                return _json(self._described(name))
            case ["DELETE", "models", name]:
                return self._unload(name)
            case ["POST", "models", name, "invoke"]:
                return self._invoke(name, body, headers)
        return _error(404, "ResourceNotFoundException", "Requested resource is not found.")

    def stop(self) -> None:
        for name in list(self._workers):
            self._unload(name)

    def _list(self, token: str) -> Answer:
        names, start = sorted(self._workers), int(token) if token.isdecimal() else 0
        more = {"nextPageToken": str(start + _PAGE)} if start + _PAGE < len(names) else {}
        return _json({**more, "models": [self._described(name) for name in names[start : start + _PAGE]]})

    def _described(self, name: str) -> dict[str, str]:
        return {"modelName": name, "modelUrl": str(self._workers[name].folder)}

    def _load(self, body: bytes, query: dict[str, str]) -> Answer:
        try:
            fields = json.loads(body) if body else query
            name, folder = str(fields["model_name"]), Path(fields["url"])
        except (ValueError, KeyError, TypeError):
            return _error(400, "BadRequestException", "The parameters model_name and url are required.")
        if not folder.is_dir():
            return _error(404, "ModelNotFoundException", f"Model not found at: {folder}")
        with self._loading:
            if name in self._workers:
                return _error(409, "ConflictStatusException", f"Model {name} is already registered.")
            if self._workers and psutil.virtual_memory().available < _SPARE_BYTES:
                return _error(507, "InternalServerException", "System out of memory")
            try:
                self._workers[name] = Worker(self._script, folder)
            except WorkerError as error:
                return _error(
                    error.status, "InternalServerException", f"Failed to start workers: {error.cause}"
                )
        return _json({"status": "Workers scaled"})

    def _unload(self, name: str) -> Answer:
        if not (worker := self._workers.pop(name, None)):
            return _not_loaded(name)
        worker.stop()
        return _json({"status": f'Model "{name}" unregistered'})

    def _invoke(self, name: str, body: bytes, headers: Mapping[str, str]) -> Answer:
        if not (worker := self._workers.get(name)):
            return _not_loaded(name)
        try:
            return worker.invoke(body, headers)
        except WorkerError as error:
            if self._workers.get(name) is worker:
                self._unload(name)  # The next request has it loaded again.
            return _error(error.status, "InternalServerException", error.cause)


def serve_many_models(image: str, code: str, module: str) -> None:
    framework = framework_of(image)
    if code or framework.multi_model:  # A shared script that cannot be imported fails the endpoint.
        sys.path += filter(None, [code])
        importlib.import_module(module)
    rules = framework.multi_model or framework.serving
    PROCESSES.set_forkserver_preload([Worker.__module__, *rules.shared_modules])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # So that multiprocessing removes its socket.
    models = ManyModels(Script(image, code, module))
    try:
        listen(models.routes)
    finally:
        models.stop()


def _json(document: object, status: int = 200) -> Answer:
    return Answer(f"{json.dumps(document, indent=2)}\n".encode(), JSON, status)


def _error(status: int, kind: str, message: str) -> Answer:
    return _json({"code": status, "type": kind, "message": message}, status)


def _not_loaded(name: str) -> Answer:
    return _error(404, "ModelNotFoundException", f"Model not found: {name}")
