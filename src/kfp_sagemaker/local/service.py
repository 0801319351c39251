"""What the parts of a running service share."""

import asyncio
import copy
import logging
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

import aiohttp

from kfp_sagemaker.local.credentials import Caller
from kfp_sagemaker.local.errors import ApiError, Failure
from kfp_sagemaker.local.faults import Faults
from kfp_sagemaker.local.folder import FULL_DISK_REMEDY, ServiceFolder, is_disk_full
from kfp_sagemaker.local.runtime.capacity import Capacity
from kfp_sagemaker.local.runtime.launcher import Launcher
from kfp_sagemaker.local.scope import Scope
from kfp_sagemaker.local.settings import ServiceSettings
from kfp_sagemaker.local.storage import format_1
from kfp_sagemaker.local.storage.database import Database
from kfp_sagemaker.local.storage.logs import LogStream
from kfp_sagemaker.local.storage.objects import Objects
from kfp_sagemaker.local.storage.records import Document, Records

T = TypeVar("T")
logger = logging.getLogger(__name__)


class Service:
    """The stores, the launcher and the work under way, as one account sees them in one region.

    `records` and the logs are those of `scope`. All else is shared with the views that `within` gives.
    """

    def __init__(
        self, folder: ServiceFolder, settings: ServiceSettings, port: int, first_image_map: str
    ) -> None:
        self.folder = folder
        self.settings = settings
        self.master = folder.credentials.read_text()
        self.database = Database(folder.database)
        with self.database.transaction():
            if not self.database.has_scopes:
                format_1.migrate(self.database)
            self.database.create_tables()  # An earlier release's folder lacks the newer ones.
            folder.mark_format()  # Before the commit: no earlier release may open a migrated database.
        self.scope = Scope()
        self.records = Records(self.database, self.scope)
        self._views = {self.scope: self}
        self.objects = Objects(self.database, folder.objects)
        self.faults = Faults(self.database)
        self.launcher = Launcher(folder, settings, port, first_image_map)
        self.capacity = Capacity(settings.hosts)
        self._running: dict[type, dict[str, Any]] = {}
        self.tasks: set[asyncio.Task[None]] = set()
        # A connection per request: a simple model server handles one at a time, and may close idle ones.
        self.http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(force_close=True, limit=0),
            skip_auto_headers=("Content-Type", "Accept", "Accept-Encoding"),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        )

    def within(self, scope: Scope) -> "Service":
        """This service, as another account or region sees it."""
        if scope not in self._views:
            view = self._views[scope] = copy.copy(self)
            view.scope, view.records = scope, Records(self.database, scope)
        return self._views[scope]

    def everywhere(self) -> list["Service"]:
        """A view for each account and region that has resources."""
        return [
            self.within(Scope.of_key(key))
            for (key,) in self.database.run("SELECT DISTINCT scope FROM records")
        ]

    def log(self, group: str, stream: str, delay: float = 0) -> LogStream:
        return LogStream(self.database, self.scope, group, stream, delay)

    def running(self, kind: type[T]) -> dict[str, T]:
        """What is alive in memory of one type, by ARN: the unfinished jobs or the endpoints of all scopes."""
        return self._running.setdefault(kind, {})

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run work in the background, until it ends or the service does."""
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    def failure_reason(self, error: BaseException) -> str:
        if isinstance(error, Failure):
            return str(error)[:1024]
        if isinstance(error, ApiError):
            return " ".join(["ClientError:", error.message, *map(str, error.details.values())])[:1024]
        if is_disk_full(error):
            return f"ClientError: The local service cannot write to {self.folder.path}. {FULL_DISK_REMEDY}"
        if isinstance(error, OSError) and str(error.filename).startswith(str(self.folder.work)):
            return f"ClientError: Cannot use the program's file {error.filename}: {error.strerror}."[:1024]
        logger.error("Unexpected failure", exc_info=error)
        return f"InternalServerError: {error!r:.700}. The traceback is in {self.folder.log}."[:1024]


@dataclass(frozen=True)
class ApiCall:
    """An authenticated request to a JSON API, already checked against the API's model.

    `service` is the view of the caller's account and region.
    """

    service: Service
    caller: Caller
    request: Document


ApiHandler = Callable[[ApiCall], Document | None]
