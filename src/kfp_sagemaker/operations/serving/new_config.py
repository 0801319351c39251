"""Drafts the config of a new endpoint, in which the team's defaults and ours fill the gaps."""

import copy
from collections.abc import Sequence
from typing import Any

from kfp_sagemaker.aws.instance_choices import (
    MIXED_FLEET_ROUTING,
    MOST_TYPES,
    read_types,
    variant_fields,
    variant_types,
)
from kfp_sagemaker.aws.resources.scaling_rules import Scaling
from kfp_sagemaker.aws.resources.served_models import VARIANT_LISTS
from kfp_sagemaker.operations.serving.endpoint_inputs import EndpointInputs, Setting, VariantInputs
from kfp_sagemaker.operations.serving.variant_choice import by_position
from kfp_sagemaker.step.creation import tag_list
from kfp_sagemaker.step.defaults_format import value_at
from kfp_sagemaker.step.draft import RequestDraft
from kfp_sagemaker.step.inputs import Map

CAPTURE, ASYNC_OUTPUT = "DataCaptureConfig", "AsyncInferenceConfig.OutputConfig"
INSTANCE_FIELDS = ("InitialInstanceCount", "InstanceType", "AcceleratorType")
POOL_FIELDS = ("InstancePools", "VariantInstanceProvisionTimeoutInSeconds")
CAPTURE_EVERYTHING = {
    "EnableCapture": True,
    "InitialSamplingPercentage": 100,
    "CaptureOptions": [{"CaptureMode": "Input"}, {"CaptureMode": "Output"}],
}
_AS_TEXT = {"CsvContentTypes": ["text/csv"], "JsonContentTypes": ["application/json"]}


def draft_new_config(
    draft: RequestDraft,
    inputs: EndpointInputs,
    variants: Sequence[VariantInputs],
    overrides: Map,
    scaling: Scaling | None,
) -> list[str]:
    """Fills the draft, except for what `fill_in` adds. Returns the overrides' keys that match no variant."""
    draft.take(inputs)
    if inputs.data_capture_config:
        draft.put(CAPTURE, CAPTURE_EVERYTHING | inputs.data_capture_config, "data_capture_config")
    draft.put("Tags", tag_list(inputs.endpoint_config_tags), "endpoint_config_tags")
    for index, variant in enumerate(each for each in variants if each.model):
        put_new_variant(draft, index, variant, inputs.serverless_config, scaling)
    overrides, unmatched = with_variants_by_position(overrides, draft.request)
    draft.complete(overrides)
    return unmatched


def put_new_variant(
    draft: RequestDraft, index: int, variant: VariantInputs, serverless: Map, scaling: Scaling | None
) -> None:
    """Puts a variant with all its settings, given or not. It starts within the range of autoscaling."""
    draft.put(f"ProductionVariants.{index}.ServerlessConfig", serverless, "serverless_config")
    for field, setting in variant.settings.items():
        if serverless and field in INSTANCE_FIELDS:
            continue
        if field == "InstanceType":
            put_types(draft, f"ProductionVariants.{index}", setting)
            continue
        value = (
            scaling.within(setting.value) if scaling and field == "InitialInstanceCount" else setting.value
        )
        if value != setting.value and setting.is_given:
            note = f"{setting.input_name} is outside the range of autoscaling, so {value} takes its place."
            draft.planner.notes.append(note)
        draft.put(f"ProductionVariants.{index}.{field}", value, setting.input_name)


def put_types(draft: RequestDraft, path: str, setting: Setting) -> None:
    """Gives the variant at `path` its one type or its pools, in place of those that it may have.

    Pools that are as asked stay untouched, and a pool that stays keeps a model of its own.
    """
    variant = draft.part(path) or {}
    types, old = read_types(setting.value)[:MOST_TYPES], variant.get("InstancePools", [])
    if not (pools := variant_fields(types).get("InstancePools")):
        for field in POOL_FIELDS:
            variant.pop(field, None)
        draft.put(f"{path}.InstanceType", setting.value, setting.input_name)
    elif types != variant_types(variant):
        variant.pop("InstanceType", None)
        by_type = {pool["InstanceType"]: pool for pool in old}
        pools = [by_type.get(pool["InstanceType"], {}) | pool for pool in pools]
        draft.put(f"{path}.InstancePools", pools, setting.input_name)
        # An asynchronous endpoint has a queue, and no calls to route.
        if not old and "RoutingConfig" not in variant and "AsyncInferenceConfig" not in draft.request:
            draft.put(f"{path}.RoutingConfig", MIXED_FLEET_ROUTING, setting.input_name)


def overridden_fields(overrides: Map, request: Map) -> dict[str, set[str]]:
    """The fields that the overrides set or remove in each variant of a finished request, by its name."""
    overrides, _ = with_variants_by_position(overrides, request)
    named = {}
    for field in VARIANT_LISTS:
        changes = overrides.get(field) or {}
        by_index = {str(i): each for i, each in enumerate(changes)} if isinstance(changes, list) else changes
        for index, variant in enumerate(request.get(field, [])):
            named[variant["VariantName"]] = set(by_index.get(str(index)) or ())
    return named


def with_variants_by_position(overrides: Map, request: Map) -> tuple[Map, list[str]]:
    """Overrides in which a variant's position stands for its name, and the keys that match no variant."""
    overrides, unmatched = dict(overrides), []
    for field in VARIANT_LISTS:
        if isinstance(changes := overrides.get(field), dict):
            names = [variant.get("VariantName", "") for variant in request.get(field, [])]
            overrides[field], unknown = by_position(changes, names)
            unmatched += unknown
            if not overrides[field]:
                del overrides[field]
    return overrides, unmatched


def failure_folder(output_folder: str) -> str:
    return f"{output_folder.rstrip('/')}/failures"


def fill_in(request: Map, inputs: EndpointInputs, overrides: Map, parts: Sequence[str]) -> None:
    """Adds a setting of ours to each of these parts, unless the user has set it or set it to null.

    Without a content type header, AWS captures in base64. Without a failure folder, a failed asynchronous
    call looks as if it were still waiting.
    """
    named = (
        {CAPTURE: inputs.data_capture_config, "AsyncInferenceConfig": inputs.async_inference_config},
        overrides,
    )

    def add(part: str, field: str, value: Any) -> None:
        holders = [value_at(each, part) for each in named]
        if part in parts and not any(isinstance(each, dict) and field in each for each in holders):
            value_at(request, part).setdefault(field, copy.deepcopy(value))

    if isinstance(request.get(CAPTURE), dict):
        add(CAPTURE, "CaptureContentTypeHeader", _AS_TEXT)
    if isinstance(folder := value_at(request, f"{ASYNC_OUTPUT}.S3OutputPath"), str):
        add(ASYNC_OUTPUT, "S3FailurePath", failure_folder(folder))
