import contextlib
import json
import os
from unittest import mock

import pytest

from kfp_sagemaker.aws.resources.kinds import ENDPOINT
from kfp_sagemaker.aws.resources.scaling_rules import INSTANCES, SERVICE, TRACKING
from kfp_sagemaker.core.errors import Cancelled, InputError, ServiceError
from kfp_sagemaker.operations.serving.asynchronous import ask_asynchronously
from support.endpoints import deploy, hosting_world, roll_back, scale, served
from support.local import refused, serving
from support.service import BUCKET
from support.simulated import Killed, at_call
from support.simulated.replies import error
from support.steps import KEYS, requests, run

SCALING = {"min": 2, "max": 8, "invocations_per_instance": 500}
ID = "endpoint/live/variant/variant-name-1"
TARGET = {"ServiceNamespace": "sagemaker", "ResourceId": ID, "ScalableDimension": INSTANCES}
LARGER = {"instance_type": "ml.m5.2xlarge"} | KEYS


def scaled_world():
    """Besides ours, it has a step policy with its alarm, and a schedule, made by hand."""
    world = hosting_world()
    deploy(world, "one", autoscaling=SCALING)
    call = world.connect().call
    arn = call(SERVICE, "PutScalingPolicy", **TARGET, PolicyName="burst", PolicyType="StepScaling")[
        "PolicyARN"
    ]
    call("cloudwatch", "PutMetricAlarm", AlarmName="slow", AlarmActions=["arn:topic", arn])
    call(
        SERVICE, "PutScheduledAction", **TARGET, ScheduledActionName="mornings", Schedule="cron(0 6 * * ? *)"
    )
    world.calls.clear()
    return world


def scaling_of(world):
    """With each policy's ARN replaced by its name, so that an alarm left on an old ARN shows."""
    text = json.dumps([world.targets, world.alarms])
    for policy in world.targets[ID]["policies"].values():
        text = text.replace(policy["PolicyARN"], policy["PolicyName"])
    return json.loads(text)


def has_saved(world):
    return "scaling-" in str(world.tags)


def test_it_is_set_up_and_the_fleet_starts_within_its_range():
    calls = requests("deploy", model_name="m", endpoint_name="live", autoscaling=SCALING)
    assert calls["CreateEndpointConfig"]["ProductionVariants"][0]["InitialInstanceCount"] == 2
    assert calls["RegisterScalableTarget"] == TARGET | {"MinCapacity": 2, "MaxCapacity": 8}
    world = scaled_world()
    assert world.targets[ID]["target"] == calls["RegisterScalableTarget"]
    assert (
        world.targets[ID]["policies"]["kfp-sagemaker-invocations"][TRACKING]
        == calls["PutScalingPolicy"][TRACKING]
    )
    deploy(world, "one", autoscaling={"min": 2, "max": 3, "concurrency_per_instance": 4})
    assert world.targets[ID]["policies"].keys() == {"burst", "kfp-sagemaker-concurrency"}


def test_a_new_model_on_the_same_type_leaves_it_alone():
    before = scaling_of(world := scaled_world())
    deploy(world, "two")
    assert scaling_of(world) == before
    assert not world.calls["DeregisterScalableTarget"]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["two", "crash"])
@pytest.mark.parametrize("fault", ["kill_before", "kill_after", "cancel_after", "lost_reply"])
def test_it_outlasts_a_change_of_type_that_is_cut_at_any_call(fault, model):
    def update(world):
        with (
            pytest.raises(ServiceError, match="rolled back") if model == "crash" else contextlib.nullcontext()
        ):
            deploy(world, model, **LARGER)

    before = scaling_of(clean := scaled_world())
    update(clean)
    assert clean.calls["DeregisterScalableTarget"] == 1
    for number in range(1, clean.calls.total() + 1):
        world = scaled_world()
        world.fault = at_call(number, fault)
        with contextlib.suppress(Killed, Cancelled):
            update(world)
        update(world)
        assert scaling_of(world) == before, number
        assert (served(world), has_saved(world)) == ("one" if model == "crash" else "two", False)


def test_another_run_repairs_what_a_killed_one_took_down():
    before = scaling_of(world := scaled_world())
    world.fault = lambda call: "kill_after" if call == "DeregisterScalableTarget" else None
    with pytest.raises(Killed):
        deploy(world, "two", **LARGER)
    assert (world.targets, has_saved(world)) == ({}, True)
    deploy(world, "two", run_key="tomorrow")
    assert (scaling_of(world), has_saved(world)) == (before, False)


def test_without_the_input_a_denied_call_warns_and_with_it_nothing_is_created(caplog):
    world = hosting_world("one")
    world.fault = lambda call: "denied" if "Scal" in call else None
    with pytest.raises(ServiceError, match=r"^autoscaling: .*AccessDenied"):
        deploy(world, "two", autoscaling=SCALING)
    assert not world.calls["CreateEndpointConfig"]
    deploy(world, "two", **LARGER)
    assert served(world) == "two"
    run("delete_endpoint", world.connect(), endpoint_name="live")
    assert caplog.text.count("If the endpoint has autoscaling") == 2


def test_it_is_not_taken_down_by_a_step_that_could_not_put_it_back():
    before = scaling_of(world := scaled_world())
    world.fault = lambda call: "denied" if call == "RegisterScalableTarget" else None
    with pytest.raises(InputError, match="must be deregistered"):
        deploy(world, "two", **LARGER)
    world.fault = lambda _: None
    with pytest.raises(InputError, match="which the burstable"):
        deploy(world, "two", instance_type="ml.t3.large")
    assert scaling_of(world) == before


def failing(world, code, times):
    """Makes PutScalingPolicy fail with this code, so many times."""
    put, left = world._put_scaling_policy, [code] * times

    def attempt(**request):
        if left:
            raise error(left.pop())
        return put(**request)

    return mock.patch.object(world, "_put_scaling_policy", attempt)


@pytest.mark.parametrize(
    "code", ["ObjectNotFoundException", "ConcurrentUpdateException", "FailedResourceAccessException"]
)
def test_a_passing_refusal_does_not_cost_it(code):
    before = scaling_of(world := scaled_world())
    with failing(world, code, times=2):
        deploy(world, "two", **LARGER)
    assert (scaling_of(world), has_saved(world)) == (before, False)


@pytest.mark.parametrize("code", ["ObjectNotFoundException", "ValidationException"])
def test_what_cannot_be_restored_stays_saved_and_fails_the_retry_too(code):
    before = scaling_of(world := scaled_world())
    for _ in range(2):
        with failing(world, code, times=1000), pytest.raises(ServiceError, match="stays saved"):
            deploy(world, "two", **LARGER)
    deploy(world, "two", **LARGER)
    assert (scaling_of(world), has_saved(world)) == (before, False)


def test_a_rollback_to_another_type_keeps_it_and_the_size_that_it_has_reached():
    before = scaling_of(world := scaled_world())
    deploy(world, "two", **LARGER)
    scale(world, 7)
    roll_back(world)
    assert (served(world), scaling_of(world)) == ("one", before)
    assert world.hosted(ENDPOINT)["live"]["ProductionVariants"][0]["DesiredInstanceCount"] == 7


def test_a_rollbacks_retry_puts_it_back_although_the_rollback_is_done():
    before = scaling_of(world := scaled_world())
    deploy(world, "two")
    roll_back(world, **KEYS)
    world.fault = lambda call: "kill_after" if call == "DeregisterScalableTarget" else None
    with pytest.raises(Killed):
        deploy(world, "two", **LARGER)
    roll_back(world, **KEYS)
    assert (served(world), scaling_of(world)) == ("one", before)


def test_the_metric_follows_the_config_that_is_deployed_whatever_the_inputs_say():
    world, by_queue = hosting_world(), {"min": 1, "max": 4, "concurrency_per_instance": 5}
    old = deploy(world, "one", async_inference_config="s3://b/replies")["endpoint_config_name"]
    for inputs in ({"model": "two"}, {"model": "", "endpoint_config_name": old}):
        deploy(world, **inputs, autoscaling=by_queue)
        assert world.targets[ID]["policies"].keys() == {"kfp-sagemaker-backlog"}
    with pytest.raises(InputError, match="does not count invocations"):
        deploy(world, "two", autoscaling=SCALING)
    with pytest.raises(InputError, match="only an asynchronous endpoint scales to 0"):
        deploy(hosting_world("one"), "two", autoscaling=by_queue | {"min": 0})


@pytest.mark.parametrize(("seconds", "expected"), [(30, 30), (2000, 2000), (9000, 3600)])
def test_an_asynchronous_model_gets_as_long_as_the_step_waits(seconds, expected):
    world, sent = hosting_world(), {}
    world.objects["b", "reply"] = b"late"
    world._invoke_endpoint_async = lambda **request: (
        sent.update(request) or {"OutputLocation": "s3://b/reply"}
    )
    ask_asynchronously(world.connect(), {"EndpointName": "live"}, "s3://b/request", "", seconds)
    assert sent["InvocationTimeoutSeconds"] == expected


def test_delete_endpoint_leaves_none_behind():
    world = hosting_world()
    deploy(world, "one", async_inference_config="s3://b/replies", autoscaling={"min": 0, "max": 2})
    [alarm] = world.alarms.values()
    assert alarm["AlarmActions"] == [world.targets[ID]["policies"]["kfp-sagemaker-wake"]["PolicyARN"]]
    run("delete_endpoint", world.connect(), endpoint_name="live")
    assert (world.targets, world.alarms) == ({}, {})


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ({"autoscaling": {"min": 1}}, "max is required"),
        ({"autoscaling": SCALING | {"min": 9}}, "above max"),
        ({"autoscaling": SCALING | {"min": 0}}, "only an asynchronous endpoint scales to 0"),
        ({"autoscaling": SCALING | {"concurrency_per_instance": 1}}, "give either"),
        (
            {"autoscaling": {"max": 2, "invocation_per_instance": 1}},
            "Did you mean 'invocations_per_instance'",
        ),
        ({"autoscaling": SCALING | {"max": 2.5}}, "a whole number"),
        ({"autoscaling": SCALING, "instance_type": "ml.t2.medium"}, "burstable"),
        (
            {"autoscaling": SCALING, "serverless_config": {"MemorySizeInMB": 1024, "MaxConcurrency": 1}},
            "by itself",
        ),
    ],
)
def test_bad_input(inputs, expected):
    with pytest.raises(InputError, match=f"^autoscaling: .*{expected}"):
        requests("deploy", model_name="m", **inputs)


@pytest.mark.slow
def test_an_asynchronous_endpoint_on_the_local_service(tmp_path):
    with serving(tmp_path) as cloud, mock.patch.dict(os.environ, cloud.env):
        model = cloud.model(ANSWER="str(len(body))")
        live = {"endpoint_name": "live", "model_name": model, "update_endpoint": True}
        live |= {"async_inference_config": f"s3://{BUCKET}/replies"}
        run("deploy", **live, autoscaling={"min": 0, "max": 2})
        run("deploy", **live, instance_type="ml.m5.2xlarge")
        scaling = cloud.client(SERVICE)
        policies = scaling.describe_scaling_policies(**TARGET)["ScalingPolicies"]
        assert [len(each["Alarms"]) for each in policies] == [0, 1]
        with refused("ValidationException", "Only one TargetTrackingScaling policy"):
            second = {key: policies[0][key] for key in ("PolicyType", TRACKING)}
            scaling.put_scaling_policy(**TARGET, PolicyName="second", **second)

        assert run("invoke", endpoint_name="live", body="abc") == {"response": "3"}
        large = cloud.upload({"a": bytes(7 << 20)}) + "/a"
        assert run("invoke", endpoint_name="live", body_uri=large) == {"response": str(7 << 20)}
        staged = {"body": "a" * 200_000, "staging_path": f"s3://{BUCKET}/staged"}
        assert run("invoke", endpoint_name="live", **staged) == {"response": "200000"}
        run("deploy", **live | {"model_name": cloud.model(ANSWER="1 / 0")})
        with pytest.raises(ServiceError, match="gave no result"):
            run("invoke", endpoint_name="live", body="abc")

        run("delete_endpoint", endpoint_name="live")
        assert cloud.client("cloudwatch").describe_alarms()["MetricAlarms"] == []
        with refused("ValidationException", "Could not find"):
            scaling.register_scalable_target(**TARGET, MinCapacity=1, MaxCapacity=1)
