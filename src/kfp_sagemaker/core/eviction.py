"""Tells whether a step is ending because its pod is evicted, and whether Argo will then start it again.

A step has less than a second after SIGTERM, which is too little to ask. So it watches its pod all along.
"""

import json
import logging
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

from kfp_sagemaker.core.errors import KubernetesError
from kfp_sagemaker.core.own_pod import OwnPod, argo_node_name, is_lasting, own_pod

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_WATCHES = 2
# On a busy node, the signal can overtake the news that the watching thread has yet to read.
_SECONDS_FOR_LATE_NEWS = 0.05
# From the signal until Argo decides: the pod's usual grace period, and Argo's next look at the run.
_TIME_TO_DECIDE = timedelta(seconds=60)
_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1, "": 1}

_latest: dict[str, Any] = {}


@contextmanager
def watching_own_pod() -> Iterator[None]:
    """Keeps this process informed of its pod during the block, if it has one."""
    ended = threading.Event()
    if pod := own_pod():
        threading.Thread(target=_follow, args=(pod, ended), daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def retry_is_coming() -> bool:
    """Whether the watched pod is being evicted, and another will take its place. False if in doubt."""
    if _latest and not _policies_that_retry(_latest["pod"]):
        time.sleep(_SECONDS_FOR_LATE_NEWS)
    return will_be_replaced(_latest.get("pod", {}), datetime.now(UTC))


def will_be_replaced(pod: dict[str, Any], now: datetime) -> bool:
    """Whether this pod is being evicted, and its Argo template has a retry left for that."""
    policies, strategy = _policies_that_retry(pod), _retry_strategy(pod)
    attempt = re.search(r"\((\d+)\)$", argo_node_name(pod))
    if not policies or strategy is None or not attempt or strategy.get("expression"):
        return False
    if (strategy.get("retryPolicy") or "OnFailure") not in policies:
        return False
    try:
        has_one_left = "limit" not in strategy or int(attempt[1]) < int(strategy["limit"])
        return has_one_left and _is_in_time(pod, strategy.get("backoff") or {}, int(attempt[1]), now)
    except (ValueError, OverflowError):
        return False  # A number or a time in a form that we do not know.


def _follow(pod: OwnPod, ended: threading.Event) -> None:
    while not ended.is_set():
        began = time.monotonic()
        try:
            for seen in pod.watch():
                if ended.is_set():
                    return
                _latest["pod"] = seen
        except KubernetesError as error:
            if is_lasting(error) and not ended.is_set():
                log.warning(
                    "This step cannot watch its pod, so an eviction will stop its work, as Terminate does. "
                    "%s Let its service account watch pods, or set on_cancel.",
                    error,
                )
                return
        # A watch that has run its time is renewed at once, since an eviction in the gap would go unseen.
        ended.wait(began + _SECONDS_BETWEEN_WATCHES - time.monotonic())


def _policies_that_retry(pod: dict[str, Any]) -> tuple[str, ...]:
    """Argo's retry policies that cover the way in which the pod is ending. There are none for Terminate.

    The condition is enough: it comes just before the deletion, of which the kubelet hears as soon as we do.
    A pod that is deleted without DisruptionTarget may be going because its whole run is.
    """
    for condition in pod.get("status", {}).get("conditions", []):
        if (condition["type"], condition["status"]) == ("DisruptionTarget", "True"):
            if condition.get("reason") == "TerminationByKubelet":
                return ("Always", "OnFailure")  # The kubelet fails the pod, and leaves it there.
            return ("Always", "OnError")  # To Argo, a pod that vanishes is an error.
    return ()


def _retry_strategy(pod: dict[str, Any]) -> dict[str, Any] | None:
    """The step's own retry settings merged with the cluster's, as Argo wrote them into the pod."""
    try:
        strategy = json.loads(_argo_variable(pod, "ARGO_TEMPLATE")).get("retryStrategy")
    except ValueError:
        return None  # Argo keeps a very large template elsewhere.
    return strategy if isinstance(strategy, dict) else None


def _is_in_time(pod: dict[str, Any], backoff: dict[str, Any], attempt: int, now: datetime) -> bool:
    """Whether the retry would start before the run's deadline, and within the window for retries."""
    pause = _duration(backoff.get("duration", "0")) * max(int(backoff.get("factor") or 1), 1) ** attempt
    if backoff.get("cap"):
        pause = min(pause, _duration(backoff["cap"]))
    deadlines = []
    # From the second attempt on, this deadline includes the window. Argo writes "none" as the year 1.
    if (written := _argo_variable(pod, "ARGO_DEADLINE")) and not written.startswith("0001-"):
        deadlines.append(datetime.fromisoformat(written))
    if backoff.get("maxDuration"):
        created = datetime.fromisoformat(pod["metadata"]["creationTimestamp"])
        deadlines.append(created + _duration(backoff["maxDuration"]))
    return all(now + _TIME_TO_DECIDE + pause < deadline for deadline in deadlines)


def _argo_variable(pod: dict[str, Any], name: str) -> str:
    spec = pod.get("spec", {})
    containers = [*spec.get("initContainers", []), *spec.get("containers", [])]
    variables = (variable for container in containers for variable in container.get("env", []))
    return next((str(each.get("value", "")) for each in variables if each["name"] == name), "")


def _duration(text: str) -> timedelta:
    """Reads seconds, or a duration such as `1h30m`."""
    if not re.fullmatch(r"\d+|(\d+(\.\d+)?[hms])+", text):
        raise ValueError(text)
    parts = re.findall(r"([\d.]+)([hms]?)", text)
    return timedelta(seconds=sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts))
