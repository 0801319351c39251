"""Reads a job's CloudWatch logs: every host, every page, each line once."""

import heapq
import logging
import re
from collections.abc import Callable, Iterator
from itertools import islice
from operator import itemgetter
from typing import Any

from kfp_sagemaker.aws.client.session import OUTAGE_SECONDS, Aws, AwsError, or_warn, unless_missing
from kfp_sagemaker.aws.resources.kinds import TRAINING, ResourceKind
from kfp_sagemaker.core.log_excerpts import LogExcerpt
from kfp_sagemaker.core.terminal_text import as_in_terminal

log = logging.getLogger(__name__)

# Takes a stream's name and one page of its events, each with a `message` and a `timestamp` in milliseconds.
Listener = Callable[[str, list[dict[str, Any]]], None]

_LINES_READ_BACK = 5000
_PAGES_PER_POLL = 20  # A job that logs faster than we read must not keep us from seeing it end.
_DRAIN_PATIENCE = 60
_MOST_BACKWARD_PAGES = 100


class LogTail:
    """Reads what is new in the log streams under a prefix, and hands it to listeners.

    Lines from before `since`, in epoch seconds, are left out. With `new_streams_only`, so are all lines of
    the streams that were created before it.
    """

    def __init__(
        self,
        aws: Aws,
        group: str,
        prefix: str,
        *listeners: Listener,
        since: float = 0,
        new_streams_only: bool = False,
    ) -> None:
        self._streams_since = since if new_streams_only else 0
        self._window: dict[str, Any] = {"startTime": int(1000 * since)} if since else {}
        self.has_streams = False
        self._aws, self._group, self._prefix, self._listeners = aws, group, prefix, listeners
        self._tokens: dict[str, str] = {}
        self._events_read = 0
        self.readable = bool(group)
        self._excerpt = LogExcerpt()

    @property
    def last_lines(self) -> list[str]:
        return self._excerpt.lines()

    def poll(self, *, to_the_end: bool = False) -> int:
        """Hands new events to the listeners, and returns how many there were. A failure only warns."""
        before = self._events_read
        try:
            if self.readable:
                self._read_streams(_DRAIN_PATIENCE if to_the_end else 0, to_the_end)
        except AwsError as error:
            if not error.not_found and (to_the_end or not error.passing):
                self.readable = False
                whose = "job's" if self._prefix else "server's"
                log.warning("The %s logs cannot be shown. %s", whose, error)
        return self._events_read - before

    def poll_or_raise(self, *, to_the_end: bool = False) -> None:
        """Polls for a caller whose result depends on the log, so a lasting failure raises AwsError.

        While the job runs, an outage only postpones the lines to a later poll. Otherwise it is waited out.
        """
        with unless_missing():
            if not to_the_end:
                try:
                    self._read_streams(patience=0, to_the_end=False)
                    return
                except AwsError as error:
                    if error.passing or error.not_found:
                        return
            self._read_streams(OUTAGE_SECONDS, to_the_end)

    def drain(self, quiet_seconds: float) -> None:
        """Reads until nothing has come for `quiet_seconds`, since lines can arrive after the final status."""
        self.poll(to_the_end=True)
        for _ in range(60 if self.readable else 0):
            self._aws.clock.sleep(quiet_seconds)
            if not self.poll(to_the_end=True):
                return

    def _read_streams(self, patience: float, to_the_end: bool) -> None:
        for stream in _streams(self._aws, self._group, self._prefix, patience, self._streams_since):
            self.has_streams = True
            self._read(stream, patience, to_the_end)

    def _read(self, stream: str, patience: float, to_the_end: bool) -> None:
        pages = _pages(self._aws, self._group, stream, patience, self._tokens.get(stream), **self._window)
        for page in islice(pages, None if to_the_end else _PAGES_PER_POLL):
            self._tokens[stream] = page["nextForwardToken"]
            if events := page["events"]:
                self._excerpt.add([event["message"] for event in events])
                for listener in self._listeners:
                    listener(stream, events)
            self._events_read += len(events)


def job_log(
    aws: Aws, job_name: str, patience: float = OUTAGE_SECONDS, kind: ResourceKind = TRAINING
) -> Iterator[str]:
    """Yields the messages of `job_events`."""
    return (event["message"] for event in job_events(aws, job_name, patience, kind))


def job_events(
    aws: Aws, job_name: str, patience: float = OUTAGE_SECONDS, kind: ResourceKind = TRAINING
) -> Iterator[dict[str, Any]]:
    """Yields a job's log events so far, in time order. Only one page of each host is in memory."""
    streams = []
    with unless_missing():
        streams = _streams(aws, kind.log_group, f"{job_name}/", patience)

    def events(stream: str) -> Iterator[dict[str, Any]]:
        for page in _pages(aws, kind.log_group, stream, patience):
            yield from page["events"]

    yield from heapq.merge(*map(events, streams), key=itemgetter("timestamp"))


def print_events(stream: str, events: list[dict[str, Any]]) -> None:
    """A listener that shows each line behind its host: JOB/algo-1-1700000000 is algo-1."""
    log.info("%s", "\n".join(shown_lines(stream, events)))


def shown_lines(stream: str, events: list[dict[str, Any]]) -> list[str]:
    """Formats events as "[host] message"."""
    instance, _, rest = stream.partition("/")[2].partition("/")
    host = "/".join(filter(None, (re.sub(r"(?<!^i)-\d+$", "", instance), rest)))
    return [f"[{host}] {as_in_terminal(event['message']).rstrip()}" for event in events]


def last_lines(aws: Aws, group: str, prefix: str = "", since: float = 0) -> list[str]:
    """The end of the newest stream under a prefix, or nothing where it cannot be read.

    Args:
        since: A stream that was created before this time does not count.
    """
    lines: list[str] = []
    with or_warn("The logs cannot be shown."), unless_missing():
        for stream in _streams(aws, group, prefix, _DRAIN_PATIENCE, since)[-1:]:
            pages = _pages(aws, group, stream, _DRAIN_PATIENCE, startFromHead=False, limit=_LINES_READ_BACK)
            for page in islice(pages, _MOST_BACKWARD_PAGES):
                lines[:0] = [event["message"] for event in page["events"]]
                if len(lines) >= _LINES_READ_BACK:
                    break
    excerpt = LogExcerpt()
    excerpt.add(lines)
    return excerpt.lines()


def _streams(aws: Aws, group: str, prefix: str, patience: float, since: float = 0) -> list[str]:
    request = {"logGroupName": group} | ({"logStreamNamePrefix": prefix} if prefix else {})
    streams = aws.pages("logs", "DescribeLogStreams", "logStreams", patience=patience, **request)
    created = {stream["logStreamName"]: stream.get("creationTime", 0) for stream in streams}
    return [name for name in sorted(created, key=created.__getitem__) if created[name] >= int(since * 1000)]


def _pages(
    aws: Aws, group: str, stream: str, patience: float, token: str | None = None, **options: Any
) -> Iterator[dict[str, Any]]:
    request: dict[str, Any] = {
        "logGroupName": group,
        "logStreamName": stream,
        "startFromHead": True,
    } | options
    onward = "nextForwardToken" if request["startFromHead"] else "nextBackwardToken"
    while True:
        position = {"nextToken": token} if token else {}
        page = aws.call("logs", "GetLogEvents", patience=patience, **request, **position)
        yield page
        # Any page may be empty. Only a token that stands still marks the end.
        if page[onward] == token:
            return
        token = page[onward]
