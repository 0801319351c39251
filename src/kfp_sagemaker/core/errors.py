"""The failures that users see as one message and an exit code."""

import difflib
from collections.abc import Iterable
from typing import Any

from kfp_sagemaker.core.secrets import masked

NOT_UTF8 = "has a byte that is not UTF-8. Retype it, or convert it to UTF-8."


class Error(Exception):
    """A failure whose message says all that the user needs."""

    exit_code = 1
    report_uri = ""  # Where a failed job's report was saved, if it has one.
    run: Any = None  # Where `run_pipeline` raised it, the `Run` so far.

    def __str__(self) -> str:
        return masked(super().__str__())


class InputError(Error):
    """Bad input, found before anything was created."""

    exit_code = 2

    def __init__(self, *faults: str) -> None:
        self.faults = faults
        listed = "".join(f"\n  - {fault}" for fault in faults)
        super().__init__(faults[0] if len(faults) == 1 else f"{len(faults)} problems:{listed}")


class ServiceError(Error):
    """A job or the service failed."""


class KubernetesError(ServiceError):
    """Kubernetes cannot be reached, or refuses. `status` is its HTTP status, or 0 if there was none."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Cancelled(BaseException):
    """A signal asked the process to end. Not an Exception, so that no retry loop swallows it."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number
        self.exit_code = 128 + signal_number


def near_miss(word: str, known: Iterable[str]) -> str:
    """Returns " Did you mean 'x'?" for the known word closest to `word`, or nothing."""
    by_folded = {candidate.lower(): candidate for candidate in known}
    closest = difflib.get_close_matches(word.lower()[:100], by_folded, n=1, cutoff=0.7)
    return f" Did you mean '{by_folded[closest[0]]}'?" if closest else ""


def quoted(value: object, limit: int = 80) -> str:
    """Shows a user's value in a message, cut to a readable length."""
    text = masked(repr(value))
    return text if len(text) <= limit else f"{text[:limit]}..."
