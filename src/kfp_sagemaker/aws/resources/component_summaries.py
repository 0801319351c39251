"""Says what an endpoint's inference components serve, as plain values."""

from collections.abc import Sequence
from typing import Any

from kfp_sagemaker.aws.client.session import Aws, unless_missing
from kfp_sagemaker.aws.resources import served_models
from kfp_sagemaker.aws.resources.components import (
    NAME,
    STATUS,
    UPDATED_TAG,
    base_of,
    copy_counts,
    specifications,
)
from kfp_sagemaker.aws.resources.endpoint_history import read_time, shown_time
from kfp_sagemaker.aws.resources.kinds import INFERENCE_COMPONENT
from kfp_sagemaker.aws.resources.names import RUN_TAG
from kfp_sagemaker.aws.resources.resource import Description, tags_of


def summarise_components(aws: Aws, components: Sequence[Description]) -> list[dict[str, Any]]:
    """One endpoint's components, each base followed by its adapters. An adapter has its base's copies."""
    by_name = {each[NAME].lower(): each for each in components}
    models = served_models.described(aws, {name for each in components for name in models_of(each)})
    versions = {name: served_models.versions_of(aws, [model]) for name, model in models.items()}
    summaries = []
    for component in sorted(components, key=_place):
        running, desired = copy_counts(by_name.get(base_of(component).lower(), component))
        names, container = models_of(component), specifications(component)[0].get("Container", {})
        tags = _tags(aws, component)
        summaries.append(
            {
                "name": component[NAME],
                "base": base_of(component),
                "status": component[STATUS],
                "model_name": ",".join(names),
                "image": container.get("DeployedImage", {}).get("SpecifiedImage", ""),
                "artifact_url": container.get("ArtifactUrl", ""),
                "versions": list(dict.fromkeys(arn for name in names for arn in versions.get(name, []))),
                "copies": running,
                "desired_copies": desired,
                "asleep": component[STATUS] == "InService" and not running and not desired,
                "run_key": tags.get(RUN_TAG, ""),
                "since": shown_time(read_time(tags.get(UPDATED_TAG, "")) or component["CreationTime"]),
                "failure_reason": component.get("FailureReason", ""),
            }
        )
    return summaries


def models_of(component: Description) -> list[str]:
    """The models that a component names, which may be one for each instance type."""
    return list(dict.fromkeys(filter(None, (each.get("ModelName") for each in specifications(component)))))


def _place(component: Description) -> tuple[str, bool, str]:
    name, base = component[NAME].lower(), base_of(component).lower()
    return base or name, bool(base), name


def _tags(aws: Aws, component: Description) -> dict[str, str]:
    with unless_missing():
        return tags_of(aws, component[INFERENCE_COMPONENT.arn_field])
    return {}
