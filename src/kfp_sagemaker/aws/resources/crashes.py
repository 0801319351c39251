"""Sees in its log that a server keeps crashing. AWS shows it as starting until a time-out."""

import re
from collections import Counter, defaultdict
from typing import Any

from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.language_images import is_crash
from kfp_sagemaker.aws.resources.logs import LogTail

# A server that is started again writes to its log well within this time.
_SILENCE_SECONDS = 120
_DEATHS = 3
# Workers that start side by side repeat each other's lines too, but not for this long.
_DYING_SECONDS = 120

_TRACEBACK = "Traceback (most recent call last)"
# A traceback begins where its exception was caught, so that of a request's handler begins elsewhere.
_OUTERMOST_FRAME = re.compile(r", in (<module>|_run_module_as_main)\s*$")
# What a shell, a launcher, Python, Java, Go, Rust, C++, R or Node prints as a program ends.
_LAST_WORDS = re.compile(
    r"\bexit(ed|ing)?( with)?( exit)? (code|status):? -?[1-9]|\bKilled\s*$|Segmentation fault|core dumped"
    r"|: (command )?not found\s*$|exec format error|^exec .*: no such file|can't open file|: No module named"
    r"|^(Syntax|Indentation)Error: |Worker failed to boot|Application startup failed|Error loading ASGI app"
    r"|Exception in thread \"main\"|^panic: |thread 'main'.* panicked|terminate called|Execution halted"
    r"|^Node\.js v\d"
)
# The local service says this, whatever the server has printed.
CONTAINER_EXITED = "The container exited."


class _Restarts:
    """Counts in one stream how often a program's last words were followed by the stream's first line."""

    def __init__(self) -> None:
        self._first_line = self._previous_line = ""
        self._has_died = False
        self._times: list[float] = []
        self._exits = 0

    @property
    def are_a_loop(self) -> bool:
        has_lasted = len(self._times) >= _DEATHS and self._times[-1] - self._times[0] >= _DYING_SECONDS
        return has_lasted or self._exits >= _DEATHS

    def read(self, line: str, time: float) -> None:
        self._exits += CONTAINER_EXITED in line
        self._first_line = self._first_line or _without_numbers(line)
        if self._has_died and _without_numbers(line) == self._first_line:
            self._times.append(time)
            self._has_died = False
        is_uncaught = _TRACEBACK in self._previous_line and _OUTERMOST_FRAME.search(line)
        self._has_died |= bool(is_uncaught or _LAST_WORDS.search(line))
        self._previous_line = line


class CrashWatch:
    """Follows the servers that have started since a time, in epoch seconds.

    One crash is not enough, since the server is started again, and the cause may have passed. The words
    for a crash of vLLM and LMI are known. Any other server may log an error and live, so its log must
    also show that it began anew.

    Args:
        of_old_servers: Also read what servers that were running already have written since.
    """

    def __init__(self, aws: Aws, group: str, since: float, of_old_servers: bool = False) -> None:
        self._clock = aws.clock
        self._tail = LogTail(aws, group, "", self._read, since=since, new_streams_only=not of_old_servers)
        self._crashes = Counter[str]()
        self._restarts = defaultdict[str, _Restarts](_Restarts)
        self._ends_with_a_crash = False
        self._last_heard = self._clock.now()

    def keeps_crashing(self) -> bool:
        """Whether an engine has crashed twice, or is silent after a crash, or any server is in a loop."""
        self._tail.poll()
        is_silent = self._clock.now() - self._last_heard > _SILENCE_SECONDS
        return (
            max(self._crashes.values(), default=0) > 1
            or (self._ends_with_a_crash and is_silent)
            or any(each.are_a_loop for each in self._restarts.values())
        )

    def last_lines(self) -> list[str]:
        self._tail.poll(to_the_end=True)
        return self._tail.last_lines

    def _read(self, stream: str, events: list[dict[str, Any]]) -> None:
        lines = [event["message"] for event in events]
        self._crashes.update(_without_numbers(line) for line in lines if is_crash(line))
        self._ends_with_a_crash = is_crash(lines[-1])
        self._last_heard = self._clock.now()
        for event in events:
            for line in filter(str.strip, event["message"].splitlines()):
                self._restarts[stream].read(line, event["timestamp"] / 1000)


def _without_numbers(line: str) -> str:
    """Times, process ids and addresses differ between two starts."""
    return re.sub(r"\d[\da-fx]*", "0", line)
