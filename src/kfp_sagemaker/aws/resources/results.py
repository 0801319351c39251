"""Reads what a training job yielded and cost from its description."""

import math

from kfp_sagemaker.aws.resources.resource import Description
from kfp_sagemaker.metrics.scan.text import as_float32


def model_artifact_url(description: Description) -> str:
    return str(description.get("ModelArtifacts", {}).get("S3ModelArtifacts", ""))


def cost_summary(description: Description) -> str:
    """A sentence on what a training job is billed for, with a leading space, or "" if it is not known."""
    if "BillableTimeInSeconds" not in description:
        return ""
    billable, trained = description["BillableTimeInSeconds"], description.get("TrainingTimeInSeconds")
    summary = f" Billable seconds: {billable_seconds(description)}."
    if description.get("EnableManagedSpotTraining") and trained:
        summary += f" Spot savings: {1 - billable / trained:.0%}."
    return summary


def billable_seconds(description: Description) -> int:
    """A training job's billable seconds, summed over its instances. SageMaker reports those of one."""
    return int(
        description.get("BillableTimeInSeconds", 0) * instance_count(description.get("ResourceConfig", {}))
    )


def instance_count(resources: Description) -> int:
    if count := resources.get("SelectedInstanceCount"):
        return int(count)
    return sum(group.get("InstanceCount") or 1 for group in resources.get("InstanceGroups") or [resources])


def final_metrics(description: Description) -> dict[str, float]:
    """A training job's last value of each metric. JSON has no NaN, so such a one counts as missing."""
    points = description.get("FinalMetricDataList", [])
    return {
        point["MetricName"]: short_float(point["Value"]) for point in points if math.isfinite(point["Value"])
    }


def short_float(value: float) -> float:
    """Undoes SageMaker's rounding to 32 bits, so that an accuracy of 0.95 is not 0.949999988 at a gate."""
    if as_float32(value) != value:
        return value
    spellings = (float(f"{value:.{digits}g}") for digits in range(1, 10))
    return next((short for short in spellings if as_float32(short) == value), value)
