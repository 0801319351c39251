"""Sees in its log that a server keeps crashing. AWS shows its component as starting until a time-out."""

import re
from collections import Counter
from typing import Any

from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.language_images import is_crash
from kfp_sagemaker.aws.resources.logs import LogTail

# A server that is started again writes to its log well within this time.
_SILENCE_SECONDS = 120


class CrashWatch:
    """Follows the servers that have started since a time, in epoch seconds.

    One crash is not enough, since the image starts its server again, and the cause may have passed.

    Args:
        of_old_servers: Also read what servers that were running already have written since.
    """

    def __init__(self, aws: Aws, group: str, since: float, of_old_servers: bool = False) -> None:
        self._clock = aws.clock
        self._tail = LogTail(aws, group, "", self._read, since=since, new_streams_only=not of_old_servers)
        self._crashes = Counter[str]()
        self._ends_with_a_crash = False
        self._last_heard = self._clock.now()

    def keeps_crashing(self) -> bool:
        """Whether the same sign of a crash has come twice, or nothing has followed one."""
        self._tail.poll()
        is_silent = self._clock.now() - self._last_heard > _SILENCE_SECONDS
        return max(self._crashes.values(), default=0) > 1 or (self._ends_with_a_crash and is_silent)

    def last_lines(self) -> list[str]:
        self._tail.poll(to_the_end=True)
        return self._tail.last_lines

    def _read(self, _stream: str, events: list[dict[str, Any]]) -> None:
        lines = [event["message"] for event in events]
        self._crashes.update(re.sub(r"\d+", "", line) for line in lines if is_crash(line))
        self._ends_with_a_crash = is_crash(lines[-1])
        self._last_heard = self._clock.now()
