"""Says what an endpoint serves and has served, as plain values."""

from collections.abc import Iterator, Sequence
from typing import Any

from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.instance_choices import variant_types
from kfp_sagemaker.aws.resources import endpoint_history as history
from kfp_sagemaker.aws.resources.component_summaries import summarise_components
from kfp_sagemaker.aws.resources.components import hosts_components
from kfp_sagemaker.aws.resources.endpoint_history import ConfigRecord, Mark, shown_time
from kfp_sagemaker.aws.resources.endpoints import configs_in_use
from kfp_sagemaker.aws.resources.names import RUN_TAG
from kfp_sagemaker.aws.resources.resource import Description
from kfp_sagemaker.aws.resources.rollbacks import earlier_releases, versions_in
from kfp_sagemaker.aws.resources.served_models import variants_of

Summary = dict[str, Any]


def summarise(
    aws: Aws, endpoint: Description, components: Sequence[Description], earlier: int | None = None
) -> Summary:
    """What is live. With a number of `earlier` configs, it also has a `history` of at most so many."""
    name, config_name = endpoint["EndpointName"], endpoint["EndpointConfigName"]
    live = history.read_record(aws, name, config_name)
    summary = {
        "endpoint_name": name,
        "status": endpoint["EndpointStatus"],
        **_config_summary(aws, live, endpoint),
        "components": summarise_components(aws, components),
        "updating_to": next(iter(configs_in_use(endpoint) - {config_name}), ""),
        "failure_reason": endpoint.get("FailureReason", ""),
    }
    if earlier is not None:
        entries = zip(range(earlier), _history(aws, live), strict=False)
        summary["history"] = [
            _config_summary(aws, record, {})
            | {"state": state, "rolled_back": shown_time(record.time(Mark.ROLLED_BACK))}
            for _, (record, state) in entries
        ]
    return summary


def _history(aws: Aws, live: ConfigRecord) -> Iterator[tuple[ConfigRecord, str]]:
    """The other configs that have served, the latest first, each with what a rollback makes of it."""
    # No rollback takes an endpoint of inference components back, so none of its configs is the previous one.
    shown, has_previous = {live.name}, hosts_components(live.config)

    def rolled_back_for(restored: ConfigRecord) -> Iterator[tuple[ConfigRecord, str]]:
        for record in history.removed_for(aws, restored):
            if record.name not in shown and record.text(Mark.ROLLED_BACK):
                shown.add(record.name)
                yield record, "rolled back"

    yield from rolled_back_for(live)
    for record, is_fit in earlier_releases(aws, live):
        if record.name in shown:
            continue
        shown.add(record.name)
        state = "earlier" if has_previous else "previous"
        yield record, "deleted" if not record.config else state if is_fit else "rolled back"
        has_previous |= is_fit
        yield from rolled_back_for(record)


def _config_summary(aws: Aws, record: ConfigRecord, endpoint: Description) -> Summary:
    """One config. Where `endpoint` serves it, the counts and weights are those that are running."""
    states = {each["VariantName"]: each for each in variants_of(endpoint)}
    variants = [
        _variant_summary(each, states.get(each["VariantName"], {}))
        for each in variants_of(record.config) or variants_of(endpoint)
    ]
    return {
        "endpoint_config_name": record.name,
        "variants": variants,
        "versions": versions_in(aws, record),
        "run_key": record.tags.get(RUN_TAG, ""),
        "since": shown_time(record.time(Mark.SERVED) or record.config.get("CreationTime")),
    }


def _variant_summary(variant: Description, state: Description) -> Summary:
    """One variant of a config. `state` is how the endpoint describes it, or {} if it does not serve."""
    types = variant_types(variant)
    summary = {
        "name": variant["VariantName"],
        "model_name": variant.get("ModelName", ""),
        "instance_type": "serverless" if "ServerlessConfig" in variant else ",".join(types),
        "instance_count": state.get("DesiredInstanceCount", 0)
        if state
        else variant.get("InitialInstanceCount", 0),
        "weight": state.get("CurrentWeight", variant.get("InitialVariantWeight", 1.0)),
    }
    if running := {
        each["InstanceType"]: each["CurrentInstanceCount"] for each in state.get("InstancePools", [])
    }:
        summary["instance_pools"] = dict.fromkeys(types, 0) | running
    return summary
