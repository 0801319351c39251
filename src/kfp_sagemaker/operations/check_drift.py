"""Compares an endpoint's captured traffic, or a table, with the training data, column by column."""

import logging
import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import BeforeValidator

from kfp_sagemaker.aws.captured_traffic import capture_folder
from kfp_sagemaker.aws.client import s3
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources.kinds import ENDPOINT
from kfp_sagemaker.aws.resources.live_model import serves_many_models
from kfp_sagemaker.aws.resources.resource import find
from kfp_sagemaker.bootstrap import needs
from kfp_sagemaker.core.documents import parse_document
from kfp_sagemaker.core.errors import InputError, near_miss, quoted
from kfp_sagemaker.core.inputs import REQUIRED, option
from kfp_sagemaker.core.moments import as_time, read_moment
from kfp_sagemaker.core.values import as_text
from kfp_sagemaker.drift.results import Comparison, NothingToCompare
from kfp_sagemaker.operations.serving.endpoint_rights import (
    deployments_of,
    endpoint_arns,
)
from kfp_sagemaker.report.drift import DriftReport
from kfp_sagemaker.report.page import Value
from kfp_sagemaker.step import examples
from kfp_sagemaker.step.artifacts import Html
from kfp_sagemaker.step.definition import Operation, Outputs, Usage, output
from kfp_sagemaker.step.draft import RequestDraft
from kfp_sagemaker.step.inputs import CheckedInputs, CommaList, StagingInputs
from kfp_sagemaker.step.plan import Plan, Planner
from kfp_sagemaker.step.reading import is_written_out
from kfp_sagemaker.step.rights.grants import Grant, Grants
from kfp_sagemaker.step.rights.view import StepView
from kfp_sagemaker.step.short_forms import split_commas

log = logging.getLogger(__name__)

_NameOrNumber = Annotated[str, BeforeValidator(as_text)]


class _DriftInputs(CheckedInputs, StagingInputs):
    baseline: str = option(
        REQUIRED,
        "The training data: the S3 URI of a file or a folder (CSV, JSON, Parquet), or a map of channels.",
        document=True,
        takes_uri=True,
    )
    channel: str = option(
        "", "Which channel to take if `baseline` is a map. Blank is `train`, or the only one."
    )
    current: str = option(
        "", "The S3 URI of a table or of captured traffic. Or give `endpoint_name`.", one_of="current data"
    )
    endpoint_name: str = option(
        "", "Takes the traffic that this endpoint has captured.", one_of="current data"
    )
    since: str = option(
        "", "Takes only newer traffic or files: a span such as `24h` or `7d`, or a time in ISO 8601."
    )
    label_column: _NameOrNumber = option(
        "",
        "The baseline's label: a name, a number from 0, or `none`. "
        "Blank is the first column, if the current data lacks it.",
    )
    ignore: CommaList = option("", "Columns to leave out, separated by commas.")
    include: CommaList = option(
        "", "Columns to compare although they look like ids or times, separated by commas."
    )
    significance: float = option(
        0.01, "The highest chance that a check of unchanged data finds drift.", gt=0, lt=1
    )
    min_distance: float = option(0.0, "A smaller distance is no drift, however certain.", ge=0, le=1)
    min_rows: int = option(100, "With fewer rows on either side, nothing is checked.", ge=10)


class _DriftOutputs(Outputs):
    checked: bool = output("False if there is no endpoint, no captured traffic or too few rows.")
    drifted: bool = output(
        "Whether any column has drifted, or is on one side only. True does not fail the step."
    )
    features: list[str] = output(
        "Those columns' names or, with no header, their numbers from 0, the label not counted."
    )
    distances: dict[str, float] = output(
        "Each compared column's distance, from 0 for alike to 1 for no overlap."
    )
    report: Html = output("Both distributions of each column.")


@dataclass(frozen=True)
class _PlannedCheck:
    inputs: _DriftInputs
    baseline: str
    since: datetime | timedelta | None


def plan_check(inputs: _DriftInputs, planner: Planner) -> Plan[_PlannedCheck]:
    baseline, since = "", None
    with planner.reading("baseline", "channel"):
        s3.split_uri(baseline := _chosen(inputs.baseline.strip(), inputs.channel))
    with planner.reading("since"):
        since = read_moment(inputs.since)
    if bool(inputs.current) == bool(inputs.endpoint_name):
        planner.refuse("give either current or endpoint_name.", "current", "endpoint_name")
    elif inputs.current:
        with planner.reading("current"):
            s3.split_uri(inputs.current)
    else:
        (draft := RequestDraft(planner, ENDPOINT.describe)).put(
            ENDPOINT.name_field, inputs.endpoint_name, "endpoint_name"
        )
        draft.checked()
    return Plan(_PlannedCheck(inputs, baseline, since))


def _chosen(baseline: str, channel: str) -> str:
    if not is_written_out(baseline) and not re.match(r"[\w-]+: ", baseline):
        return baseline
    channels = parse_document(baseline, "baseline")
    if not isinstance(channels, dict) or not channels:
        raise InputError('expected an S3 URI, or a map such as {"train": "s3://BUCKET/PATH"}.')
    name = channel or (next(iter(channels)) if len(channels) == 1 else "train")
    if name not in channels:
        remedy = near_miss(name, channels) or f" Set channel to one of {', '.join(channels)}."
        raise InputError(f"it has no channel {quoted(name)}.{remedy}")
    return str(place.get("S3Uri") if isinstance(place := channels[name], dict) else place)


def check_drift(planned: _PlannedCheck, aws: Aws) -> _DriftOutputs:
    inputs, since = planned.inputs, as_time(planned.since, aws.clock)
    facts: dict[str, Value] = {
        "Baseline": planned.baseline,
        "Since": since.isoformat(" ", "seconds") if since else None,
    }
    comparison, unchecked = Comparison(), ""
    try:
        facts["Current"] = current = inputs.current or _capture_folder(aws, inputs.endpoint_name)
        comparison = _compared(aws, planned, current, since, facts)
    except NothingToCompare as reason:
        log.warning("Nothing was checked. %s", unchecked := str(reason))
    return _DriftOutputs(
        checked=not unchecked,
        drifted=any(each.drifted for each in comparison.columns),
        features=[each.name for each in comparison.columns if each.drifted],
        distances={each.name: round(each.distance, 6) for each in comparison.columns},
        report=Html(DriftReport(inputs.endpoint_name or inputs.current, comparison, facts, unchecked)),
    )


def _capture_folder(aws: Aws, name: str) -> str:
    if not (endpoint := find(aws, ENDPOINT, name)):
        raise NothingToCompare(f"There is no endpoint {name} yet.")
    if serves_many_models(aws, endpoint):
        raise InputError(
            f"endpoint_name: {name} serves inference components or a folder of models, and captured traffic "
            "does not say which of them a request was for. Give one model's requests as current."
        )
    if not (folder := capture_folder(endpoint)):
        raise NothingToCompare(f"The endpoint {name} captures no traffic. Give deploy a data_capture_config.")
    return folder


def _compared(
    aws: Aws, planned: _PlannedCheck, current_uri: str, since: datetime | None, facts: dict[str, Value]
) -> Comparison:
    """Adds the numbers of rows to `facts`. The libraries are imported here, since they are slow to load."""
    from kfp_sagemaker.drift.sides import read_sides

    inputs = planned.inputs
    baseline, current = read_sides(aws, planned.baseline, current_uri, since, inputs.min_rows)
    for name, table in (("Baseline", baseline), ("Current", current)):
        unreadable = f"; {table.unreadable.total():,} more could not be read" if table.unreadable else ""
        facts[f"{name} rows"] = f"{table.rows:,}, of which {table.sampled:,} were compared{unreadable}"

    # SciPy is loaded after the reading, so that it takes the memory which that has freed.
    from kfp_sagemaker.drift.comparison import Settings, compare

    ignore, include = split_commas(inputs.ignore), split_commas(inputs.include)
    settings = Settings(inputs.label_column, ignore, include, inputs.significance, inputs.min_distance)
    comparison = compare(baseline, current, settings)
    _log_verdict(comparison, current.rows)
    return comparison


def _log_verdict(comparison: Comparison, rows: int) -> None:
    if comparison.left_out:
        log.info("Left out: %s.", ", ".join(f"{name} ({why})" for name, why in comparison.left_out.items()))
    columns = comparison.columns
    drifted = [
        f"{each.name} ({each.change}, distance {each.distance:.2f})" for each in columns if each.drifted
    ]
    if drifted:
        log.warning("%d of %d columns have drifted: %s.", len(drifted), len(columns), ", ".join(drifted[:20]))
    else:
        log.info("None of %d columns has drifted, in %d rows.", len(columns), rows)


def _rights(step: StepView) -> Grants:
    yield from step.s3("ListBucket GetObject", step.uris("baseline", "current"))
    if step.has("endpoint_name"):
        yield Grant("DescribeEndpoint", endpoint_arns(step))
        yield Grant("DescribeEndpointConfig", [step.sagemaker("endpoint-config", "*")])
        yield Grant("DescribeModel", [step.sagemaker("model", "*")])
        if deployments := deployments_of(step):
            captured = [uri for each in deployments for uri in each.uris("data_capture_config")]
        else:
            step.warn_unknown("the folder of the captured traffic")
            captured = ["s3://*"]
        yield from step.s3("ListBucket GetObject", captured)


OPERATION = Operation(
    "SageMaker - Check Drift",
    plan_check,
    check_drift,
    Usage(
        {"baseline": f"{examples.BUCKET}/digits/train/", "current": f"{examples.BUCKET}/digits/validation/"},
        often="endpoint_name since",
        after=("process",),
        own_title="Columns and tests",
    ),
    rights=_rights,
    only_reads=True,
    libraries=(*needs.IMAGE_TABLES, *needs.REPORTS, "numpy", "pyarrow", "scipy"),
)
