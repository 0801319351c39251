"""CloudWatch's metrics: of endpoints and components from their calls, and of a training job from its log."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from functools import partial
from statistics import fmean

from kfp_sagemaker.aws.resources.kinds import TRAINING
from kfp_sagemaker.core import clock
from kfp_sagemaker.local.errors import ApiError, unsupported
from kfp_sagemaker.local.service import ApiCall, ApiHandler, Service
from kfp_sagemaker.local.storage.records import Document
from kfp_sagemaker.metrics.scan.scanner import Scanner

Point = tuple[float, float]  # a time and a value

_ENDPOINTS = "AWS/SageMaker"
_LATENCY = "ModelLatency"
# Each metric's value for one invocation, in SQL. A status of 0 means that the model gave no answer.
ERROR_METRICS = {
    "Invocation4XXErrors": "status BETWEEN 400 AND 499",
    "Invocation5XXErrors": "status >= 500",
    "InvocationModelErrors": "status NOT BETWEEN 200 AND 299",
}
_ENDPOINT_METRICS = {
    **ERROR_METRICS,
    "Invocations": "CASE WHEN NOT is_asynchronous THEN 1 END",  # AWS publishes none for those.
    _LATENCY: "microseconds",
}
# A call that found no copy has no status, and so no value but that one.
_COMPONENT_METRICS = {
    **ERROR_METRICS,
    "Invocations": "CASE WHEN status IS NOT NULL THEN 1 END",
    "InvocationsPerCopy": "1.0 / copies",
    "ConcurrentRequestsPerCopy": "1.0 * concurrent / copies",
    "NoCapacityInvocationFailures": "CASE WHEN status IS NULL THEN 1 END",
    _LATENCY: "microseconds",
}
_BY_COMPONENT = {"InferenceComponentName": "component"}
_BY_VARIANT = {"EndpointName": "endpoint", "VariantName": "variant"}
_BY_FLEET = {**_BY_VARIANT, "EndpointConfigName": "config"}
_STATISTICS: dict[str, Callable[[list[float]], float]] = {
    "SampleCount": len,
    "Sum": sum,
    "Average": fmean,
    "Minimum": min,
    "Maximum": max,
}
_PERCENTILE = re.compile(r"p(100|[0-9]{1,2}(\.[0-9]+)?)")
_LOG_LINES = (
    "SELECT timestamp, message FROM events JOIN streams ON stream = streams.id "
    "WHERE scope = ? AND log_group = ? AND instr(name, ?) = 1 AND timestamp >= ? AND timestamp < ?"
)


@dataclass(frozen=True)
class Invocation:
    """A request that reached a model. Its fields are columns of the table `invocations`."""

    endpoint: str
    variant: str
    config: str
    status: int
    microseconds: float
    is_asynchronous: bool


@dataclass(frozen=True)
class ComponentInvocation:
    """A request for an inference component. Its fields are columns of the table `component_invocations`.

    Attributes:
        concurrent: The requests that were under way with it, on all copies together.
    """

    component: str
    status: int | None = None
    microseconds: float | None = None
    copies: int | None = None
    concurrent: int | None = None


def last_invoked(service: Service, component: str) -> float:
    """When a copy of an inference component last answered a request, or 0 for never."""
    query = (
        "SELECT time FROM component_invocations WHERE scope = ? AND component = ? AND status IS NOT NULL "
        "ORDER BY time DESC LIMIT 1"
    )
    return next((float(time) for (time,) in service.database.run(query, service.scope.key, component)), 0)


def count(service: Service, invocation: Invocation | ComponentInvocation) -> None:
    table = "invocations" if isinstance(invocation, Invocation) else "component_invocations"
    row = (service.scope.key, clock.now(), *astuple(invocation))
    statement = f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})"
    service.database.write_when_possible(object(), partial(service.database.run_many, statement, [row]))


def is_published(metric: Document) -> bool:
    """Whether the service has data for such a metric. `metric` is a request or an alarm that names one."""
    if metric.get("Namespace") == _ENDPOINTS:
        return metric.get("MetricName") in _hosting_metrics(metric)
    return metric.get("Namespace") == TRAINING.log_group


def _hosting_metrics(metric: Document) -> dict[str, str]:
    return _COMPONENT_METRICS if _BY_COMPONENT.keys() <= _dimensions(metric).keys() else _ENDPOINT_METRICS


def has_known_dimensions(metric: Document) -> bool:
    """As on AWS, an endpoint's metric has data under exactly these sets of dimensions, and no subset."""
    names = _dimensions(metric).keys()
    known = (_BY_VARIANT.keys(), _BY_FLEET.keys(), _BY_COMPONENT.keys())
    return metric["Namespace"] != _ENDPOINTS or names in known


def is_statistic(name: str) -> bool:
    return name in _STATISTICS or bool(_PERCENTILE.fullmatch(name))


def statistic(name: str, values: list[float]) -> float:
    """A statistic such as Sum or p99, of at least one value."""
    if name in _STATISTICS:
        return float(_STATISTICS[name](values))
    rank = math.ceil(float(name.removeprefix("p")) * len(values) / 100)
    return float(sorted(values)[max(rank, 1) - 1])


def points(service: Service, metric: Document, start: float, end: float = math.inf) -> list[Point]:
    """A published metric's values from `start` until before `end`."""
    if not has_known_dimensions(metric) or metric.get("Unit", _unit(metric)) != _unit(metric):
        return []
    if metric["Namespace"] != _ENDPOINTS:
        return list(_training_points(service, metric, start, end))
    dimensions = _dimensions(metric)
    table = "component_invocations" if dimensions.keys() == _BY_COMPONENT.keys() else "invocations"
    matches = " AND ".join(f"{(_BY_FLEET | _BY_COMPONENT)[name]} = ?" for name in dimensions)
    query = (
        f"SELECT time, {_hosting_metrics(metric)[metric['MetricName']]} AS value FROM {table} "
        f"WHERE scope = ? AND {matches} AND time >= ? AND time < ? AND value IS NOT NULL"
    )
    return service.database.run(query, service.scope.key, *dimensions.values(), start, end)


def _training_points(service: Service, metric: Document, start: float, end: float) -> Iterator[Point]:
    if not (job := service.records.get(TRAINING.api, _dimensions(metric).get(TRAINING.name_field, ""))):
        return
    definitions = job.body["AlgorithmSpecification"].get("MetricDefinitions", [])
    scanner = Scanner([each for each in definitions if each["Name"] == metric["MetricName"]])
    window = (start * 1000, end * 1000)
    with service.database.rows(
        _LOG_LINES, service.scope.key, TRAINING.log_group, f"{job.name}/", *window
    ) as rows:
        for milliseconds, line in rows:
            yield from ((milliseconds / 1000, value) for _, _, value in scanner.feed([line]))


def _dimensions(metric: Document) -> dict[str, str]:
    return {each["Name"]: each["Value"] for each in metric.get("Dimensions", [])}


def _unit(metric: Document) -> str:
    return "Microseconds" if (metric["Namespace"], metric["MetricName"]) == (_ENDPOINTS, _LATENCY) else "None"


def _get_statistics(call: ApiCall) -> Document:
    request = call.request
    plain, extended = request.get("Statistics", []), request.get("ExtendedStatistics", [])
    if not is_published(request):
        raise unsupported(f"the metric {request['MetricName']} of {request['Namespace']}")
    if not plain and not extended:
        raise ApiError("InvalidParameterCombination", "Give Statistics or ExtendedStatistics.")
    if not all(map(is_statistic, extended)):
        raise unsupported("extended statistics other than percentiles")
    start = request["StartTime"] // 60 * 60  # CloudWatch drops the seconds.
    periods: dict[float, list[float]] = defaultdict(list)
    for time, value in points(call.service, request, start, request["EndTime"]):
        periods[start + (time - start) // request["Period"] * request["Period"]].append(value)
    datapoints = [
        {
            "Timestamp": begins,
            "Unit": _unit(request),
            **{name: statistic(name, values) for name in plain},
            "ExtendedStatistics": {name: statistic(name, values) for name in extended} or None,
        }
        for begins, values in sorted(periods.items())
    ]
    return {"Label": request["MetricName"], "Datapoints": datapoints}


OPERATIONS: dict[str, ApiHandler] = {"GetMetricStatistics": _get_statistics}
