"""Checks a metric against a limit or a baseline, for a `dsl.If` to act on."""

import logging
import math
from decimal import Decimal
from typing import Literal

from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources.results import short_float
from kfp_sagemaker.core.errors import ServiceError, near_miss, quoted
from kfp_sagemaker.core.input_traits import Group
from kfp_sagemaker.core.inputs import REQUIRED, Inputs, option
from kfp_sagemaker.metrics.stored import UNSCORED
from kfp_sagemaker.step.definition import Operation, Outputs, Usage, no_rights, output
from kfp_sagemaker.step.inputs import Map
from kfp_sagemaker.step.plan import Plan, Planner

log = logging.getLogger(__name__)

# A manifest cannot hold infinity or null, so this stands for no limit.
NO_LIMIT = 1e308


class _GateInputs(Inputs):
    metrics: Map = option(REQUIRED, "A map from name to value, such as the output of `train`.")
    metric_name: str = option(REQUIRED, "The metric to check. If it has no value, the step fails.")
    at_least: float = option(
        -NO_LIMIT, "The lowest value that passes. -1e308 is no limit.", allow_inf_nan=True
    )
    at_most: float = option(NO_LIMIT, "The highest value that passes. 1e308 is no limit.", allow_inf_nan=True)
    baseline: Map = option(
        {},
        "The metrics to beat, from `evaluate` or `get_model`. An empty map means that there is no model to "
        "beat, so only the limits apply.",
    )
    better: Literal["", "higher", "lower"] = option(
        "", "Whether a higher or a lower value is better. A baseline needs it."
    )
    margin: float = option(
        0.0, "The least gain over the baseline that passes. A tie fails, unless this is below 0."
    )
    run_key: str = option(
        "",
        "The pipeline run, so that KFP's cache never answers this step: `dsl.PIPELINE_JOB_ID_PLACEHOLDER`.",
        group=Group.RETRIES,
        per_step=True,
    )


class _GateOutputs(Outputs):
    passed: bool = output(
        "Whether the value is within the limits, and beats the baseline. False does not fail the step."
    )
    value: float = output("The metric's value.")


def plan_gate(inputs: _GateInputs, planner: Planner) -> Plan[_GateInputs]:
    if not inputs.at_least <= inputs.at_most:
        planner.refuse(
            f"no value can lie from {inputs.at_least:g} up to {inputs.at_most:g}.", "at_least", "at_most"
        )
    # An empty baseline counts too, or the mistake would show only on the second night.
    has_baseline = inputs.was_given("baseline") or "baseline" in inputs.model_fields_set
    has_limit = inputs.at_least > -NO_LIMIT or inputs.at_most < NO_LIMIT
    if not inputs.better and (inputs.margin or has_baseline):
        planner.refuse("a baseline needs it. Choose higher or lower.", "better")
    elif not has_limit and not inputs.better:
        message = "give at_least or at_most, or a baseline and better, or everything would pass."
        planner.refuse(message, "at_least", "at_most", "better")
    elif not has_limit and not has_baseline:
        message = "better needs it, or everything would pass. Give {} if there is no model to beat yet."
        planner.refuse(message, "baseline", "better", "at_least", "at_most")
    return Plan(inputs)


def gate(inputs: _GateInputs, _: Aws) -> _GateOutputs:
    name = inputs.metric_name
    value = _value(inputs.metrics, name, "The metrics", "Check its regex in metric_definitions.")
    passed, against = inputs.at_least <= value <= inputs.at_most, ""
    if inputs.baseline == UNSCORED:
        raise ServiceError(
            f"The model to beat exists, but has no metrics, so {name} cannot be compared. Score both models "
            "with `evaluate`, or register that model again with its metrics."
        )
    if inputs.baseline:
        remedy = "Score both models with `evaluate`, or register a version that has it."
        base = _value(inputs.baseline, name, "The baseline's metrics", remedy)
        # Decimals keep the numbers as they are written, so that 0.9 beats 0.89 by exactly 0.01.
        rise = Decimal(repr(value)) - Decimal(repr(base))
        gain = rise if inputs.better == "higher" else -rise
        passed &= gain >= Decimal(repr(inputs.margin)) and (gain > 0 or inputs.margin < 0)
        against = f" against a baseline of {base:g}"
    elif inputs.better:
        against = " with no baseline"
    log.info("%s is %g%s, which %s.", name, value, against, "passes" if passed else "does not pass")
    return _GateOutputs(passed=passed, value=value)


def _value(metrics: Map, name: str, whose: str, remedy: str) -> float:
    """Returns a metric's value, or raises if it is missing or not finite. `whose` starts the message."""
    if name not in metrics:
        known = f"They have {', '.join(metrics)}." if metrics else "They are empty."
        raise ServiceError(
            f"{whose} have no value for {quoted(name)}. {known}{near_miss(name, metrics) or f' {remedy}'}"
        )
    given = metrics[name]
    try:
        value = math.nan if isinstance(given, bool) else short_float(float(given))
    except (OverflowError, TypeError, ValueError):
        value = math.nan
    if not math.isfinite(value):
        raise ServiceError(f"{whose} have {quoted(given)} for {quoted(name)}, which is not a finite number.")
    return value


OPERATION = Operation(
    "SageMaker - Metric Gate",
    plan_gate,
    gate,
    Usage(
        {"metrics": {"accuracy": 0.97}, "metric_name": "accuracy", "at_least": 0.95},
        often="at_most",
        own_title="Against a baseline",
    ),
    rights=no_rights,
    only_reads=True,
    libraries=(),
)
