"""An alarm's state, worked out from its metric whenever someone asks."""

import operator
from collections import defaultdict

from kfp_sagemaker.core import clock
from kfp_sagemaker.local.cloudwatch import metrics
from kfp_sagemaker.local.service import Service
from kfp_sagemaker.local.storage.records import Document, Record

ALARM, OK, NO_DATA = "ALARM", "OK", "INSUFFICIENT_DATA"

_COMPARISONS = {
    "GreaterThanThreshold": operator.gt,
    "GreaterThanOrEqualToThreshold": operator.ge,
    "LessThanThreshold": operator.lt,
    "LessThanOrEqualToThreshold": operator.le,
}
_SET_AT = "StateSetAt"
_USUAL_PERIOD = 60


def is_evaluated(alarm: Document) -> bool:
    """Whether the service can work out the state. Any other alarm changes only by SetAlarmState."""
    return (
        metrics.is_published(alarm)
        and metrics.is_statistic(statistic_of(alarm))
        and alarm.get("ComparisonOperator") in _COMPARISONS
        and alarm.keys() >= {"Period", "EvaluationPeriods", "Threshold"}
    )


def statistic_of(alarm: Document) -> str:
    return str(alarm.get("Statistic") or alarm.get("ExtendedStatistic", ""))


def periods_needed(alarm: Document) -> int:
    return int(alarm.get("DatapointsToAlarm") or alarm["EvaluationPeriods"])


def breaches(alarm: Document, values: list[float]) -> bool:
    """Whether one period with these values counts towards the alarm."""
    if not values:
        return alarm.get("TreatMissingData") == "breaching"
    value = metrics.statistic(statistic_of(alarm), values)
    return bool(_COMPARISONS[alarm["ComparisonOperator"]](value, alarm["Threshold"]))


def set_state(service: Service, alarm: Record, state: str, reason: str) -> None:
    """Overrides the metric for one period. A state other than ALARM also ends with the next data point."""
    _change(service, alarm, state, reason)
    alarm.body[_SET_AT] = clock.now()
    service.records.save(alarm)


def is_set_off(alarm: Document) -> bool:
    """Whether `set_state` has put it in ALARM, and that still holds."""
    return alarm["StateValue"] == ALARM and _is_recently_set(alarm)


def current_state(service: Service, alarm: Record) -> str:
    """Brings the alarm's record up to date, and returns its state."""
    body = alarm.body
    if not is_evaluated(body):
        if not _is_recently_set(body):
            _change(service, alarm, NO_DATA, "The local service has no data for this alarm.")
    elif not is_set_off(body) and (
        not _is_recently_set(body) or metrics.points(service, body, body[_SET_AT])
    ):
        body.pop(_SET_AT, None)
        _change(service, alarm, *_evaluate(service, body))
    return str(body["StateValue"])


def _is_recently_set(alarm: Document) -> bool:
    return bool(clock.now() < alarm.get(_SET_AT, 0) + alarm.get("Period", _USUAL_PERIOD))


def _evaluate(service: Service, alarm: Document) -> tuple[str, str]:
    """The state and its reason. The periods are counted back from now."""
    now, length, total = clock.now(), alarm["Period"], alarm["EvaluationPeriods"]
    periods: dict[int, list[float]] = defaultdict(list)
    for time, value in metrics.points(service, alarm, now - length * total):
        periods[min(int(max(now - time, 0) // length), total - 1)].append(value)
    missing = alarm.get("TreatMissingData", "missing")
    if not periods and missing == "ignore":
        return alarm["StateValue"], alarm.get("StateReason", "")
    if not periods and missing == "missing":
        return NO_DATA, f"Insufficient Data: {total} datapoints were unknown."
    breaching = sum(breaches(alarm, values) for values in periods.values())
    breaching += (total - len(periods)) * breaches(alarm, [])
    reason = f"{breaching} of the last {total} datapoints crossed the threshold ({alarm['Threshold']})."
    return ALARM if breaching >= periods_needed(alarm) else OK, reason


def _change(service: Service, alarm: Record, state: str, reason: str) -> None:
    alarm.body["StateReason"] = reason
    if state != alarm.body["StateValue"]:
        now = clock.now()
        service.records.save(
            alarm, StateValue=state, StateUpdatedTimestamp=now, StateTransitionedTimestamp=now
        )
