"""Faults on demand. They live in the database, so a command can set them whether or not the service runs."""

from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass
from fnmatch import fnmatchcase

from kfp_sagemaker.local.storage.database import Database

# For these, `match` is tried on the operation's name. For the others, on the job's or endpoint's.
# For `capacity` it may name instance types instead.
CALL_FAULTS = ("throttle", "server_error", "denied", "disconnect", "lost_reply")
RESOURCE_FAULTS = (
    *("quota", "capacity", "internal_error", "spot_interruption", "late_logs", "rollback"),
    *("broken_stream", "cut_stream", "split_stream"),
)


@dataclass(frozen=True)
class Fault:
    """One way to misbehave, and when."""

    kind: str
    match: str = "*"
    times: int = 1  # 0 means until cleared
    seconds: float = 0
    limit: int = 0

    @property
    def names_type(self) -> bool:
        """Whether `match` is a pattern for instance types. No resource has a dot in its name."""
        return self.match.lower().startswith("ml.")

    def matches(self, name: str) -> bool:
        return fnmatchcase(name.lower(), self.match.lower())


class Faults:
    """The faults that are set."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, fault: Fault) -> None:
        if fault.kind == "quota":  # it stands until cleared, so an older one would hide it
            self._database.run("DELETE FROM faults WHERE kind = 'quota' AND pattern = ?", fault.match)
        self._database.run("INSERT INTO faults VALUES (?, ?, ?, ?, ?)", *astuple(fault))

    def pending(self) -> list[Fault]:
        return [Fault(*row) for row in self._database.run("SELECT * FROM faults ORDER BY rowid")]

    def clear(self) -> None:
        self._database.run("DELETE FROM faults")

    def take(self, name: str, *kinds: str) -> Fault | None:
        """The oldest fault of these kinds that matches the name, which is used up once."""

        def strikes(fault: Fault) -> bool:
            # Every step asks who it is and can do without the answer, which would waste the fault.
            is_spared = fault.match == "*" and name == "GetCallerIdentity"
            return fault.kind in kinds and not is_spared and fault.matches(name)

        return self._take(strikes)

    def shortage(self, name: str, instance_type: str) -> Fault | None:
        """The `capacity` fault that denies this type to the resource `name`, which is used up once."""

        def strikes(fault: Fault) -> bool:
            return fault.kind == "capacity" and fault.matches(instance_type if fault.names_type else name)

        return self._take(strikes)

    def first_with_capacity(self, name: str, types: Iterable[str]) -> str | None:
        """Asks for each type in turn, and returns the first that no `capacity` fault denies, or None."""
        return next((each for each in types if not self.shortage(name, each)), None)

    def _take(self, strikes: Callable[[Fault], bool]) -> Fault | None:
        for row_id, *fields in self._database.run("SELECT rowid, * FROM faults ORDER BY rowid"):
            if strikes(fault := Fault(*fields)):
                self._database.run("DELETE FROM faults WHERE rowid = ? AND times = 1", row_id)
                self._database.run(
                    "UPDATE faults SET times = times - 1 WHERE rowid = ? AND times > 1", row_id
                )
                return fault
        return None
