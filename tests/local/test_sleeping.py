import pytest

from kfp_sagemaker.aws.resources.scaling_rules import Scaling, copy_scaling_calls
from support.local import refused, serving, until
from support.local_hosting import Host, has_ended, managed

ZERO_TO_FOUR = Scaling(0, 4, 0, 5, 300, 300)


def set_up_scaling(cloud, name, scaling=ZERO_TO_FOUR, parts=4, **alarm):
    """Makes the first so many of: the target, the tracking policy, the step policy and its alarm."""
    scaler, actions = cloud.client("application-autoscaling"), []
    for call in copy_scaling_calls(name, scaling)[:parts]:
        if call.operation == "RegisterScalableTarget":
            scaler.register_scalable_target(**call.request)
        elif call.operation == "PutScalingPolicy":
            actions = [scaler.put_scaling_policy(**call.request)["PolicyARN"]]
        else:
            cloud.client("cloudwatch").put_metric_alarm(**{**call.request, "AlarmActions": actions, **alarm})


def wanted_copies(host, name):
    return host.describe(name)["RuntimeConfig"]["DesiredCopyCount"]


def call_at_zero(host, name):
    with refused("ValidationError", "has no capacity") as caught:
        host.ask(name)
    assert caught.value.response["ResponseMetadata"]["HTTPStatusCode"] == 400


def test_the_call_that_fails_at_zero_wakes_the_component(cloud):
    host = Host(cloud)
    name = host.base(copies=0)
    set_up_scaling(cloud, name)
    assert wanted_copies(host, name) == 0
    call_at_zero(host, name)
    assert host.settled(name)["RuntimeConfig"] == {"DesiredCopyCount": 1, "CurrentCopyCount": 1}
    assert host.ask(name)["pid"]


@pytest.mark.parametrize(
    "flaw",
    [
        {"parts": 0},
        {"parts": 3},
        {"AlarmActions": []},
        {"ActionsEnabled": False},
        {"Threshold": 2},
        {"MetricName": "Invocations"},
        {"Dimensions": [{"Name": "InferenceComponentName", "Value": "other"}]},
    ],
    ids=str,
)
def test_it_stays_asleep_without_a_working_alarm(cloud, flaw):
    host = Host(cloud)
    name = host.base(copies=0)
    set_up_scaling(cloud, name, **flaw)
    call_at_zero(host, name)
    assert wanted_copies(host, name) == 0


def test_a_call_to_an_adapter_wakes_the_base_only_through_an_alarm_on_the_adapter(cloud):
    host = Host(cloud)
    base = host.base(copies=0)
    adapter = host.adapter(base, host.artifact("sql"))
    set_up_scaling(cloud, base)
    call_at_zero(host, adapter)
    assert wanted_copies(host, base) == 0
    set_up_scaling(cloud, base, Dimensions=[{"Name": "InferenceComponentName", "Value": adapter}])
    call_at_zero(host, adapter)
    host.settled(base)
    assert host.ask(adapter)["word"] == "sql"


def test_registering_pulls_the_copies_into_the_range_and_needs_a_base(cloud):
    host = Host(cloud)
    base = host.base(copies=0)
    with refused("ValidationException", "Register its base"):
        set_up_scaling(cloud, host.adapter(base, host.artifact("sql")))
    with refused("ValidationException", "Could not find inference component"):
        set_up_scaling(cloud, "none")
    set_up_scaling(cloud, base, Scaling(1, 4, 0, 5, 300, 300))
    assert host.settled(base)["RuntimeConfig"]["CurrentCopyCount"] == 1


@pytest.mark.slow
def test_an_idle_component_sleeps_its_instance_goes_and_a_call_brings_both_back(tmp_path):
    with serving(tmp_path, KFP_SAGEMAKER_IDLE_SECONDS="2") as cloud:
        host, other = Host(cloud, **managed(0, 2)), Host(cloud, **managed(0, 2))
        untracked, name = other.base(), host.base()
        pid = host.ask(name)["pid"]
        set_up_scaling(cloud, untracked, parts=1)
        set_up_scaling(cloud, name)
        until(lambda: host.variant()["CurrentInstanceCount"] == 0)
        assert has_ended(pid)
        assert (wanted_copies(other, untracked), other.variant()["CurrentInstanceCount"]) == (1, 1)
        call_at_zero(host, name)
        host.cloud.settled(name, "InferenceComponent")
        # While a second component goes all the way to sleep, the first waits for the call that woke it.
        set_up_scaling(cloud, untracked)
        until(lambda: wanted_copies(other, untracked) == 0)
        assert host.variant()["CurrentInstanceCount"] == 1
        assert host.ask(name)["pid"] != pid
