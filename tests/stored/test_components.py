"""A release's service folder takes what that release did not have."""

import pytest

from stored.releases import releases_with
from support.local import refused
from support.local_hosting import Host


@pytest.mark.slow
@releases_with("Endpoint live")
def test_a_stored_folder_counts_the_calls_to_a_new_inference_component(release, reopened):
    host = Host(reopened)
    name = host.base(copies=0)
    with refused("ValidationError", "has no capacity"):
        host.ask(name)
    dimensions = [{"Name": "InferenceComponentName", "Value": name}]
    created = host.describe(name)["CreationTime"].timestamp()
    found = reopened.client("cloudwatch").get_metric_statistics(
        Namespace="AWS/SageMaker",
        MetricName="NoCapacityInvocationFailures",
        Dimensions=dimensions,
        StartTime=created,
        EndTime=created + 3600,
        Period=3600,
        Statistics=["Sum"],
    )
    assert [point["Sum"] for point in found["Datapoints"]] == [1]
