"""Metrics, alarms, and the updates that they roll back."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from botocore.exceptions import ClientError

from kfp_sagemaker.local.sagemaker.hosting.traffic_shifts import traffic_steps
from support.local import refused, serving, unique, until

FAILS = "int('never')"  # The probe answers 400.


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    """A service whose steps wait for their requests, so that no test depends on a time."""
    with serving(tmp_path_factory.mktemp("canaries"), KFP_SAGEMAKER_BAKE_SECONDS="3600") as cloud:
        cloud.cloudwatch = cloud.client("cloudwatch")
        yield cloud
        assert cloud.folder.joinpath("service/service.log").read_text() == ""


@pytest.fixture
def endpoint(cloud):
    name = cloud.deploy({"ModelName": cloud.model(ANSWER="int(body) and 'old'"), "InitialInstanceCount": 4})
    yield name
    cloud.sagemaker.delete_endpoint(EndpointName=name)


def metric(endpoint, name="InvocationModelErrors", **more):
    dimensions = {"EndpointName": endpoint, "VariantName": "v0", **more}
    listed = [{"Name": key, "Value": value} for key, value in dimensions.items()]
    return {"Namespace": "AWS/SageMaker", "MetricName": name, "Dimensions": listed}


def put_alarm(cloud, watched, **changes):
    alarm = {
        "AlarmName": unique("alarm"),
        "Statistic": "Sum",
        "Period": 600,
        "EvaluationPeriods": 1,
        "Threshold": 1,
        "ComparisonOperator": "GreaterThanOrEqualToThreshold",
        "TreatMissingData": "notBreaching",
    } | changes
    cloud.client("cloudwatch").put_metric_alarm(**watched, **alarm)
    return alarm["AlarmName"]


def state(cloud, alarm):
    return cloud.cloudwatch.describe_alarms(AlarmNames=[alarm])["MetricAlarms"][0]["StateValue"]


def policy(*alarms, kind="CANARY", percent=25, wait=3600):
    routing = {"Type": kind, "WaitIntervalInSeconds": wait}
    if field := {"CANARY": "CanarySize", "LINEAR": "LinearStepSize"}.get(kind):
        routing[field] = {"Type": "CAPACITY_PERCENT", "Value": percent}
    return {
        "BlueGreenUpdatePolicy": {"TrafficRoutingConfiguration": routing},
        "AutoRollbackConfiguration": {"Alarms": [{"AlarmName": name} for name in alarms]},
    }


def new_config(cloud, answer):
    return cloud.config({"ModelName": cloud.model(ANSWER=answer), "InitialInstanceCount": 4})


def begin(cloud, endpoint, config, rollout):
    """Starts an update, and returns the new fleet's variant once it bakes."""
    cloud.sagemaker.update_endpoint(
        EndpointName=endpoint, EndpointConfigName=config, DeploymentConfig=rollout
    )

    def baking():
        [variant] = cloud.describe("Endpoint", endpoint)["PendingDeploymentSummary"]["ProductionVariants"]
        return variant["VariantStatus"][0]["Status"] == "Baking" and variant

    return until(baking)


def ask(cloud, endpoint, body="1"):
    try:
        return cloud.invoke(endpoint, body)
    except ClientError as error:
        return error.response["Error"]["Code"]


def traffic(cloud, endpoint):
    """The replies to requests that are sent for as long as the update lasts."""
    replies = []
    while cloud.describe("Endpoint", endpoint)["EndpointStatus"] != "InService":
        replies.append(ask(cloud, endpoint))
    return replies


def test_invocations_are_counted_by_variant_and_by_config(cloud):
    name = cloud.deploy(cloud.model(ANSWER="os._exit(1) if body == 'die' else int(body)"))
    config = cloud.describe("Endpoint", name)["EndpointConfigName"]
    assert [ask(cloud, name, body) for body in ("1", "2", "x", "die")] == ["1", "2", *["ModelError"] * 2]
    now = datetime.now(UTC)
    window = {"StartTime": now - timedelta(hours=1), "EndTime": now + timedelta(hours=1), "Period": 7200}

    def read(watched, **asked):
        asked = asked or {"Statistics": ["Sum", "SampleCount"]}
        return cloud.cloudwatch.get_metric_statistics(**watched, **window, **asked)["Datapoints"]

    sums = {"Invocations": 4, "Invocation4XXErrors": 1, "Invocation5XXErrors": 0, "InvocationModelErrors": 2}
    for key, expected in sums.items():
        for more in ({}, {"EndpointConfigName": config}):
            [point] = read(metric(name, key, **more))
            assert (point["Sum"], point["SampleCount"]) == (expected, 4)
    [latency] = read(metric(name, "ModelLatency"), ExtendedStatistics=["p0", "p100"])
    assert latency["Unit"] == "Microseconds"
    assert 0 < latency["ExtendedStatistics"]["p0"] < latency["ExtendedStatistics"]["p100"]
    assert read(metric(name, EndpointConfigName="other")) == []
    assert read(metric(name) | {"Dimensions": [{"Name": "EndpointName", "Value": name}]}) == []


def test_an_alarm_follows_its_metric(cloud, endpoint):
    watched = metric(endpoint)
    alarms = [
        put_alarm(cloud, watched, TreatMissingData="missing"),
        put_alarm(cloud, watched, TreatMissingData="breaching"),
        put_alarm(cloud, watched, Statistic="Average", Threshold=0.6),
        put_alarm(cloud, watched, EvaluationPeriods=3),
        put_alarm(cloud, watched, EvaluationPeriods=3, DatapointsToAlarm=1),
    ]
    assert [state(cloud, each) for each in alarms] == ["INSUFFICIENT_DATA", "ALARM", "OK", "OK", "OK"]
    ask(cloud, endpoint)
    assert {state(cloud, each) for each in alarms} == {"OK"}
    ask(cloud, endpoint, "x")
    assert [state(cloud, each) for each in alarms] == ["ALARM", "ALARM", "OK", "OK", "ALARM"]
    firing = cloud.cloudwatch.describe_alarms(AlarmNames=alarms[1:4], StateValue="ALARM")["MetricAlarms"]
    assert [each["AlarmName"] for each in firing] == [alarms[1]]
    cloud.cloudwatch.set_alarm_state(AlarmName=alarms[0], StateValue="OK", StateReason="by hand")
    assert state(cloud, alarms[0]) == "OK"
    ask(cloud, endpoint)
    assert state(cloud, alarms[0]) == "ALARM"


def test_alarms_have_tags_and_pages(cloud):
    prefix, client = unique("paged"), cloud.cloudwatch
    names = [f"{prefix}-{number}" for number in range(3)]
    for value in ("first", "ignored"):
        for name in names:
            put_alarm(cloud, metric("e"), AlarmName=name, Tags=[{"Key": "a", "Value": value}])
    pages = client.get_paginator("describe_alarms").paginate(AlarmNamePrefix=prefix, MaxRecords=2)
    listed = list(pages.search("MetricAlarms"))
    assert [each["AlarmName"] for each in listed] == names
    arn = {"ResourceARN": listed[0]["AlarmArn"]}
    assert client.list_tags_for_resource(**arn)["Tags"] == [{"Key": "a", "Value": "first"}]
    client.tag_resource(**arn, Tags=[{"Key": "b", "Value": "2"}])
    client.untag_resource(**arn, TagKeys=["a"])
    assert client.list_tags_for_resource(**arn)["Tags"] == [{"Key": "b", "Value": "2"}]
    client.delete_alarms(AlarmNames=[*names, "absent"])
    with refused("ResourceNotFoundException"):
        client.list_tags_for_resource(**arn)
    with refused("ResourceNotFound"):
        client.set_alarm_state(AlarmName=names[0], StateValue="OK", StateReason="")
    with refused("ValidationError", "multiple of 60"):
        put_alarm(cloud, metric("e"), Period=45)


@pytest.mark.parametrize(("kind", "instances"), [("CANARY", 1), ("LINEAR", 1), ("ALL_AT_ONCE", 4)])
def test_one_failing_request_rolls_an_update_back(cloud, endpoint, kind, instances):
    config = new_config(cloud, FAILS)
    alarm = put_alarm(cloud, metric(endpoint, EndpointConfigName=config))
    assert begin(cloud, endpoint, config, policy(alarm, kind=kind))["CurrentInstanceCount"] == instances
    assert ask(cloud, endpoint) == "ModelError"
    found = cloud.settled(endpoint, "Endpoint")
    assert f"ALARM state: [{alarm}]" in found["FailureReason"]
    assert found["EndpointConfigName"] != config
    assert "PendingDeploymentSummary" not in found
    assert (ask(cloud, endpoint), state(cloud, alarm)) == ("old", "ALARM")


@pytest.mark.slow
@pytest.mark.parametrize(
    "alarm",
    [
        {"Statistic": "Average", "Threshold": 0.5},
        {"Period": 300, "EvaluationPeriods": 3},
        {"Threshold": 60},
    ],
)
def test_a_failing_canary_is_caught_by_an_alarm_that_needs_more_time_or_errors(cloud, endpoint, alarm):
    config = new_config(cloud, FAILS)
    name = put_alarm(cloud, metric(endpoint, EndpointConfigName=config), **alarm)
    begin(cloud, endpoint, config, policy(name))
    replies = traffic(cloud, endpoint)
    assert name in cloud.describe("Endpoint", endpoint)["FailureReason"]
    assert ("ModelError", "ModelError") not in pairwise(replies)  # It never had all of the traffic.


def test_an_alarm_that_is_slower_than_the_update_misses_it_as_on_aws(cloud, endpoint):
    config = new_config(cloud, FAILS)
    alarm = put_alarm(cloud, metric(endpoint), Period=3600, EvaluationPeriods=3)
    begin(cloud, endpoint, config, policy(alarm, wait=600))
    traffic(cloud, endpoint)
    assert cloud.describe("Endpoint", endpoint)["EndpointConfigName"] == config


def test_a_good_canary_gets_its_share_and_then_all_whatever_the_old_fleet_does(cloud, endpoint):
    config = new_config(cloud, "'new'")
    alarm = put_alarm(cloud, metric(endpoint, EndpointConfigName=config))
    begin(cloud, endpoint, config, policy(alarm))
    replies = [ask(cloud, endpoint, "x") for _ in range(40)]
    assert set(replies) == {"new", "ModelError"}
    assert replies.count("new") == pytest.approx(10, abs=2)
    traffic(cloud, endpoint)
    found = cloud.describe("Endpoint", endpoint)
    assert (found["EndpointConfigName"], found.get("FailureReason")) == (config, None)


@pytest.mark.slow
def test_a_slow_failure_is_awaited_after_the_wait_is_over(cloud, endpoint):
    config = new_config(cloud, f"time.sleep(2) or {FAILS}")
    rollout = policy(put_alarm(cloud, metric(endpoint)), kind="ALL_AT_ONCE", wait=1)
    with ThreadPoolExecutor() as pool:
        caller = pool.submit(until, lambda: ask(cloud, endpoint) == "ModelError")
        cloud.sagemaker.update_endpoint(
            EndpointName=endpoint, EndpointConfigName=config, DeploymentConfig=rollout
        )
        caller.result()
    assert "ALARM" in cloud.settled(endpoint, "Endpoint")["FailureReason"]


def test_an_alarm_can_be_set_off_by_hand_and_then_refuses_the_next_update(cloud, endpoint):
    config, alarm = new_config(cloud, "'new'"), put_alarm(cloud, metric(endpoint, "OverheadLatency"))
    begin(cloud, endpoint, config, policy(alarm))
    cloud.cloudwatch.set_alarm_state(AlarmName=alarm, StateValue="ALARM", StateReason="a drill")
    assert alarm in cloud.settled(endpoint, "Endpoint")["FailureReason"]
    update = {"EndpointName": endpoint, "EndpointConfigName": config}
    with refused("ValidationException", f"ALARM state: [{alarm}]"):
        cloud.sagemaker.update_endpoint(**update, RetainDeploymentConfig=True)
    with refused("ValidationException", "no alarm absent"):
        cloud.sagemaker.update_endpoint(**update, DeploymentConfig=policy("absent"))
    cloud.cloudwatch.put_metric_alarm(AlarmName="math", Metrics=[{"Id": "a", "Expression": "1"}])
    with refused("UnsupportedOperation", "metric math"):
        cloud.sagemaker.update_endpoint(**update, DeploymentConfig=policy("math"))


@pytest.mark.slow
def test_a_canary_without_requests_passes(tmp_path):
    with serving(tmp_path, KFP_SAGEMAKER_BAKE_SECONDS="1") as cloud:
        name, config = cloud.deploy(cloud.model()), new_config(cloud, FAILS)
        rollout = policy(put_alarm(cloud, metric(name)))
        cloud.sagemaker.update_endpoint(
            EndpointName=name, EndpointConfigName=config, DeploymentConfig=rollout
        )
        assert cloud.settled(name, "Endpoint")["EndpointConfigName"] == config


@pytest.mark.parametrize(
    ("kind", "shares"), [("ALL_AT_ONCE", [1]), ("CANARY", [0.3, 1]), ("LINEAR", [0.3, 0.6, 0.9, 1])]
)
def test_the_steps_of_each_kind_of_update(kind, shares):
    assert [step.share for step in traffic_steps(policy(kind=kind, percent=30), 10)] == shares
