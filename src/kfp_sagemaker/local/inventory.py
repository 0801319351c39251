"""Looking into a folder and clearing it out, whether or not its service runs."""

import fcntl
import signal
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from kfp_sagemaker.core.errors import InputError
from kfp_sagemaker.core.signals import cancelling_signals
from kfp_sagemaker.local.faults import Faults
from kfp_sagemaker.local.folder import ServiceFolder, is_disk_full, locked, remove_tree
from kfp_sagemaker.local.scope import Scope
from kfp_sagemaker.local.storage.database import Database
from kfp_sagemaker.local.storage.objects import Objects

_HISTORY = (
    "records",
    "events",
    "streams",
    "invocations",
    "component_invocations",
    "faults",
    "parts",
    "uploads",
)


@contextmanager
def opened(folder: ServiceFolder) -> Iterator[Database]:
    with (
        folder.refusing(),
        locked(folder.start_lock, fcntl.LOCK_EX),
        closing(Database(folder.database, alone=not folder.is_served())) as database,
    ):
        yield database


def status(folder: ServiceFolder) -> dict[str, Any]:
    if not folder.exists():
        return {"folder": str(folder.path), "serving": False}
    with opened(folder) as database:
        serving, address = folder.is_served(), folder.last_address()
        resources = _counts(database, serving)
        scopes = database.run("SELECT DISTINCT scope FROM records ORDER BY 1") if database.has_scopes else []
        by_scope = {scope: _counts(database, serving, scope) for (scope,) in scopes}
        running = database.run(
            "SELECT name FROM records WHERE status IN ('InProgress', 'Stopping') ORDER BY created"
        )
        [(objects, size)] = database.run("SELECT count(*), coalesce(sum(size), 0) FROM objects")
        faults = Faults(database).pending()
    return {
        "folder": str(folder.path),
        "serving": serving,
        **(
            {"url": f"http://127.0.0.1:{address.get('port')}", "pid": address.get("pid")}
            if serving and address
            else {}
        ),
        **{name: address[name] for name in ("host", "allowed_hosts") if serving and name in address},
        "resources": resources,
        **({"by_account_and_region": by_scope} if by_scope.keys() - {Scope().key} else {}),
        "running": [name for (name,) in running if serving],
        "objects": objects,
        "object_bytes": size,
        "faults": [asdict(fault) for fault in faults],
    }


def _counts(database: Database, serving: bool, scope: str = "") -> dict[str, dict[str, int]]:
    """How many resources there are of each kind and status, in one scope or in all."""
    where, values = ("WHERE scope = ?", [scope]) if scope else ("", [])
    resources: dict[str, dict[str, int]] = {}
    for kind, state, count in database.run(
        f"SELECT kind, status, count(*) FROM records {where} GROUP BY 1, 2", *values
    ):
        # What a killed service left running is marked as interrupted only when the next one starts.
        stale = state in ("InProgress", "Stopping") and not serving
        counts = resources.setdefault(kind, {})
        label = "Interrupted" if stale else state or "Created"
        counts[label] = counts.get(label, 0) + count
    return resources


def clean(folder: ServiceFolder, everything: bool) -> dict[str, Any]:
    """Remove resources, logs, faults and job folders; with `everything`, objects and credentials too."""
    if not folder.exists():
        return {"folder": str(folder.path), "freed_bytes": 0}
    before = _size(folder.root)
    with folder.refusing(), locked(folder.start_lock, fcntl.LOCK_EX):
        if folder.is_served():
            raise InputError(
                f"A command is still using {folder.path}. End it first; `local status` shows the service."
            )
        if everything:
            # First, so that a file that stays does not leave the folder without its format.
            remove_tree(folder.work)
            if folder.work.exists():
                raise InputError(f"Cannot remove {folder.work}: a container may own files in it. Use sudo.")
            remove_tree(folder.root)
        else:
            remove_tree(folder.work)
            folder.reserve.unlink(missing_ok=True)
            _forget_history(folder)
    return {"folder": str(folder.path), "freed_bytes": max(0, before - _size(folder.root))}


def _forget_history(folder: ServiceFolder) -> None:
    with closing(Database(folder.database, alone=True)) as database:
        Objects(database, folder.objects).sweep(keep_parts=False)
        try:
            with database.transaction():
                for table in database.tables().intersection(_HISTORY):
                    database.run(f"DELETE FROM {table}")
            database.run("VACUUM")
            database.run("PRAGMA wal_checkpoint(TRUNCATE)")
            return
        except sqlite3.OperationalError as error:
            if not is_disk_full(error):
                raise
        image = database.image(emptied=_HISTORY)
    _overwrite(folder.database, image)


def _overwrite(database: Path, image: bytes) -> None:
    """SQLite needs room even to delete. So what stays is written over its files, in the blocks they have."""
    files = [path for path in (database, Path(f"{database}-wal")) if path.exists()]
    *smaller, largest = sorted(files, key=lambda path: path.stat().st_size)
    allowed = signal.pthread_sigmask(signal.SIG_BLOCK, cancelling_signals())
    try:
        for path in (*smaller, Path(f"{database}-shm")):
            path.unlink(missing_ok=True)
        with largest.open("r+b") as file:
            file.write(image)
            file.truncate()
        largest.replace(database)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, allowed)


def _size(directory: Path) -> int:
    total = 0
    for path in directory.rglob("*"):
        with suppress(OSError):
            total += 0 if path.is_dir() else path.lstat().st_size
    return total
