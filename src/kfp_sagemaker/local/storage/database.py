"""One SQLite file, shared by the event loop and its worker threads."""

import sqlite3
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

_SCHEMA = """
CREATE TABLE IF NOT EXISTS records (
    scope TEXT, kind TEXT, name TEXT, status TEXT, created REAL, modified REAL, parent TEXT, score REAL,
    document TEXT, PRIMARY KEY (scope, kind, name));
CREATE INDEX IF NOT EXISTS records_by_parent ON records (scope, kind, parent);
CREATE INDEX IF NOT EXISTS records_by_status ON records (scope, kind, status);
CREATE TABLE IF NOT EXISTS buckets (name TEXT PRIMARY KEY, created REAL, region TEXT);
CREATE TABLE IF NOT EXISTS objects (
    bucket TEXT, key BLOB, blob TEXT, size INTEGER, etag TEXT, modified REAL, headers TEXT,
    PRIMARY KEY (bucket, key));
CREATE TABLE IF NOT EXISTS uploads (id TEXT PRIMARY KEY, bucket TEXT, key TEXT, created REAL, headers TEXT);
CREATE TABLE IF NOT EXISTS parts (
    upload TEXT, number INTEGER, blob TEXT, size INTEGER, etag TEXT, modified REAL,
    PRIMARY KEY (upload, number));
CREATE TABLE IF NOT EXISTS streams (
    id INTEGER PRIMARY KEY, scope TEXT, log_group TEXT, name TEXT, created INTEGER,
    UNIQUE (scope, log_group, name));
CREATE TABLE IF NOT EXISTS events (
    id INTEGER PRIMARY KEY, stream INTEGER, timestamp INTEGER, ingested INTEGER, message TEXT);
CREATE INDEX IF NOT EXISTS events_by_stream ON events (stream);
CREATE TABLE IF NOT EXISTS invocations (
    scope TEXT, time REAL, endpoint TEXT, variant TEXT, config TEXT, status INTEGER, microseconds REAL,
    is_asynchronous INTEGER);
CREATE INDEX IF NOT EXISTS invocations_by_endpoint ON invocations (scope, endpoint, time);
CREATE TABLE IF NOT EXISTS component_invocations (
    scope TEXT, time REAL, component TEXT, status INTEGER, microseconds REAL, copies INTEGER,
    concurrent INTEGER);
CREATE INDEX IF NOT EXISTS invocations_by_component ON component_invocations (scope, component, time);
CREATE TABLE IF NOT EXISTS faults (kind TEXT, pattern TEXT, times INTEGER, seconds REAL, quota INTEGER);
"""


class Database:
    """A connection that any thread may use."""

    def __init__(self, path: Path, *, alone: bool = False) -> None:
        """With `alone` it shuts other processes out, and needs no room on the disk to be read."""
        self._connection = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
        self._lock = threading.RLock()
        self._backlog: dict[Hashable, tuple[bool, Callable[[], None]]] = {}
        self._connection.executescript(
            f"PRAGMA locking_mode = {'EXCLUSIVE' if alone else 'NORMAL'}; "
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
        )
        with self.transaction():
            if not self.tables():
                self.create_tables()

    def tables(self) -> set[str]:
        return {name for (name,) in self.run("SELECT name FROM sqlite_master WHERE type = 'table'")}

    def create_tables(self) -> None:
        """Creates those that are missing. `executescript` would end the caller's transaction."""
        for statement in _SCHEMA.split(";"):
            self.run(statement)

    @property
    def has_scopes(self) -> bool:
        """False for a database of format 1, which stays as it is until a service starts on it."""
        return bool(self.run("SELECT 1 FROM pragma_table_info('records') WHERE name = 'scope'"))

    def run(self, statement: str, *values: object) -> list[Any]:
        with self._lock:
            return self._connection.execute(statement, values).fetchall()

    @contextmanager
    def rows(self, statement: str, *values: object) -> Iterator[sqlite3.Cursor]:
        """For a reader that may not want them all."""
        with self._lock, closing(self._connection.execute(statement, values)) as cursor:
            yield cursor

    def run_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        with self.transaction():
            self._connection.executemany(statement, rows)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock, self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield

    def write_when_possible(self, key: Hashable, write: Callable[[], None], *, first: bool = False) -> None:
        """Stores what has happened already, so that a full disk cannot refuse it but only delay it.

        Args:
            key: What is written. A write that waits is replaced by a later one of the same key.
            write: Runs the statements.
            first: It goes before the others when there is room again.
        """
        with self._lock:
            if key not in self._backlog:
                with suppress(sqlite3.OperationalError):
                    write()
                    return
            self._backlog[key] = first, write

    def catch_up(self) -> None:
        with self._lock, suppress(sqlite3.OperationalError):
            for key, (_, write) in sorted(self._backlog.items(), key=lambda item: not item[1][0]):
                write()
                del self._backlog[key]

    def image(self, emptied: Iterable[str]) -> bytes:
        """The bytes of a compact file that has everything but the rows of these tables."""
        with self._lock, closing(Database(Path(":memory:"))) as copy:
            for table in self.tables().difference(emptied):
                for row in self._connection.execute(f"SELECT * FROM {table}"):
                    copy.run(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", *row)
            return copy._connection.serialize()

    def close(self) -> None:
        with self._lock:
            self._connection.close()
