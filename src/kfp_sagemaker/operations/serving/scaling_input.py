"""Reads and checks the input `autoscaling`."""

from typing import Any

from kfp_sagemaker.aws.resources.scaling_rules import Scaling, scaling_faults
from kfp_sagemaker.core.errors import InputError, near_miss
from kfp_sagemaker.core.inputs import REQUIRED, Inputs, option, read_inputs
from kfp_sagemaker.operations.serving.endpoint_inputs import EndpointInputs
from kfp_sagemaker.step.inputs import Map
from kfp_sagemaker.step.plan import Planner

_MOST = 10**6
# The inputs that decide whether the autoscaling suits the endpoint.
_DECIDING = (
    *("autoscaling", "serverless_config", "async_inference_config", "update_endpoint", "endpoint_name"),
    *("model_name_1", "instance_type", "instance_type_1", "instance_type_2", "instance_type_3"),
)


class _Range(Inputs):
    min: int = option(1, "", ge=0, le=_MOST)
    max: int = option(REQUIRED, "It is the most instances or copies that may run.", ge=1, le=_MOST)
    scale_in_cooldown: int = option(300, "", ge=0, le=_MOST)
    scale_out_cooldown: int = option(300, "", ge=0, le=_MOST)


class _ForInstances(_Range):
    invocations_per_instance: float = option(0.0, "", gt=0, le=1e12)
    concurrency_per_instance: float = option(0.0, "", gt=0, le=1e12)


class _ForCopies(_Range):
    invocations_per_copy: float = option(0.0, "", gt=0, le=1e12)
    concurrency_per_copy: float = option(0.0, "", gt=0, le=1e12)


def read_scaling(inputs: EndpointInputs, planner: Planner) -> Scaling | None:
    """The wanted autoscaling of an endpoint's instances, or None if the input is blank or faulty."""
    return _read(_ForInstances, "instance", inputs.autoscaling, inputs.was_given("autoscaling"), planner)


def read_copy_scaling(value: Map, is_given: bool, planner: Planner) -> Scaling | None:
    """As `read_scaling`, for the copies of an inference component."""
    return _read(_ForCopies, "copy", value, is_given, planner)


def _read(model: type[_Range], unit: str, value: Map, is_given: bool, planner: Planner) -> Scaling | None:
    unknown = [name for name in value if name not in model.model_fields]
    # A team's default reaches both kinds of step, and its load says for which it is meant.
    is_for_the_other = any(name in _ForInstances.model_fields | _ForCopies.model_fields for name in unknown)
    if not value or (is_for_the_other and not is_given):
        return None
    known = {name: each for name, each in value.items() if name not in unknown}
    settings, problems = read_inputs(model, known, lambda name, field, each: _not_a_switch(name, each))
    invocations, concurrency = (
        getattr(settings, f"{load}_per_{unit}") for load in ("invocations", "concurrency")
    )
    faults = [_no_such_key(name, model) for name in unknown]
    faults += [problem.message for problem in problems]
    if not faults and settings.min > settings.max:
        faults.append(f"min is {settings.min}, which is above max. Swap them.")
    if invocations and concurrency:
        faults.append(f"give either invocations_per_{unit} or concurrency_per_{unit}.")
    for fault in faults:
        planner.refuse(fault, "autoscaling")
    if faults:
        return None
    return Scaling(
        least=settings.min,
        most=settings.max,
        invocations=invocations,
        concurrency=concurrency,
        scale_in_cooldown=settings.scale_in_cooldown,
        scale_out_cooldown=settings.scale_out_cooldown,
        is_default=not is_given,
    )


def check_scaling(scaling: Scaling, config: Map | None, may_be_live: bool, planner: Planner) -> None:
    """Refuses autoscaling that cannot suit the endpoint. The step checks again once it knows the config.

    Args:
        config: The request for a new endpoint's config, which has passed its checks. None if one exists.
        may_be_live: The endpoint may exist, and be asynchronous although the request does not say so.
    """
    if (config is None or may_be_live) and scaling.suits_only_async:
        config = {"AsyncInferenceConfig": {}} | (config or {})
    for fault in scaling_faults(scaling, config or {}):
        planner.refuse(fault, *_DECIDING)


def _no_such_key(name: str, model: type[_Range]) -> str:
    remedy = near_miss(name, model.model_fields) or f" It takes {', '.join(model.model_fields)}."
    return f"{name}: there is no such input.{remedy}"


def _not_a_switch(name: str, value: Any) -> Any:
    if isinstance(value, bool):
        raise InputError(f"{name}: expected a number.")
    return value
