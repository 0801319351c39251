"""`release` on the simulated account: what it tests, whom it blames, and what it leaves."""

import base64
import contextlib
import json
import logging

import pytest
from botocore.exceptions import ClientError

from kfp_sagemaker.aws.captured_traffic import captured_calls
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG, MODEL
from kfp_sagemaker.core.errors import Cancelled, Error, InputError, ServiceError
from kfp_sagemaker.drift.files import sample_of
from kfp_sagemaker.operations import load_operation
from kfp_sagemaker.step.execute import execute
from support.releases import CHECKS, RARE, ReleaseWorld, image_of, live_world
from support.service import ROLE
from support.simulated import Killed, at_call, on_first
from support.steps import KEYS, run

PENDING = "PendingManualApproval"
VPC = {"vpc_subnets": "subnet-0123abcd", "vpc_security_group_ids": "sg-0123abcd"}
SCALING = {"min": 2, "max": 8, "invocations_per_instance": 500}


def live_name(world):
    return world.hosted(ENDPOINT)["live"]["EndpointConfigName"]


def updates(world):
    return [each["EndpointConfigName"] for each in world.sent("UpdateEndpoint")]


def images(world):
    return sorted(map(image_of, world.hosted(MODEL).values()))


def when_called(world, operation, action, endpoint=None):
    """Runs `action` once, just before a call. `endpoint` says whether that is to the live one."""
    attempt, pending = world.handle, [action]

    def handle(connection, service, method, **request):
        is_wanted = endpoint is None or (request.get("EndpointName") == "live") == (endpoint == "live")
        if pending and method.title().replace("_", "") == operation and is_wanted:
            pending.pop()()
        return attempt(connection, service, method, **request)

    world.handle = handle


def test_a_first_release_is_tested_then_served_then_approved():
    world = ReleaseWorld()
    arn = world.register("good", ModelDataUrl="s3://data/model.tar.gz", Environment={"A": "b"})
    outputs = world.release(arn, canary_percent=10, min_agreement=0.9)
    steps = ("CreateEndpoint", "InvokeEndpoint", "DeleteEndpoint", "UpdateModelPackage")
    course = [(call, each.get("EndpointName") == "live") for call, each in world.requests if call in steps]
    assert course == [
        *(("CreateEndpoint", False), ("InvokeEndpoint", False), ("DeleteEndpoint", False)),
        *(("CreateEndpoint", True), ("InvokeEndpoint", True), ("UpdateModelPackage", False)),
    ]
    assert world.live_model()["PrimaryContainer"] == {
        "Image": "good",
        "ModelDataUrl": "s3://data/model.tar.gz",
        "Environment": {"A": "b"},
    }
    assert outputs == {
        "endpoint_name": "live",
        "endpoint_config_name": live_name(world),
        "previous_endpoint_config_name": "",
    }
    assert (world.status(arn), world.temporary()) == ("Approved", [])


def test_the_image_is_the_one_that_was_registered():
    world, digest = ReleaseWorld(), f"sha256:{'a' * 64}"
    world.release(world.register("host:5000/team/server:latest", ImageDigest=digest))
    assert world.serving() == f"host:5000/team/server@{digest}"


def test_the_trial_has_the_live_network_key_and_type_and_nothing_that_users_see():
    settings = {"instance_type": "ml.c5.4xlarge", "initial_instance_count": 6, "tags": {"team": "a"}}
    world = live_world(**VPC, **settings, resource_encryption_key="key", autoscaling=SCALING)
    before, team = live_name(world), {"CustomParameters": {"role": f"{ROLE}-team"}}
    outputs = world.release(world.register("other"), role="", defaults=json.dumps(team))
    trial, real = world.sent("CreateEndpointConfig")
    variant = {"VariantName": "variant-name-1", "ModelName": world.live_model()["ModelName"]}
    assert {key: trial[key] for key in trial.keys() - {"EndpointConfigName", "Tags"}} == {
        "KmsKeyId": "key",
        "ProductionVariants": [variant | {"InstanceType": "ml.c5.4xlarge", "InitialInstanceCount": 1}],
    }
    assert {"Key": "team", "Value": "a"} in world.sent("CreateEndpoint")[0]["Tags"]
    assert real["ProductionVariants"][0]["InitialInstanceCount"] == 6 and real["DataCaptureConfig"]
    assert world.live_model()["VpcConfig"]["Subnets"] == ["subnet-0123abcd"]
    assert world.live_model()["ExecutionRoleArn"] == ROLE
    assert list(world.targets) == ["endpoint/live/variant/variant-name-1"]
    assert outputs["previous_endpoint_config_name"] == before


@pytest.mark.parametrize("status", [PENDING, "Approved"])
@pytest.mark.parametrize(
    ("image", "inputs", "cause", "switches"),
    [
        ("crash", {}, "did not start.*the model cannot be loaded", 0),
        ("broken", {}, "failed 1 of 1 checks.*status 500", 0),
        ("broken", {"checks": []}, "failed 2 of 2 replayed requests", 0),
        ("other", {"checks": [{"body": "1", "expect": "0.5"}]}, "'0.7' does not contain '0.5'", 0),
        ("picky", {}, "1 of 2 replayed requests that the live one answered: 1 with status 500", 0),
        ("other", {"min_agreement": 0.5}, "agreed with the live one on 0 of 2", 0),
        ("picky", {"replay_limit": 0, "canary_percent": 50}, "canary set off its alarm", 1),
        ("late", {}, "failed after the switch", 2),
        ("late", {"checks": []}, "failed after the switch. It failed 2 of 2 captured", 2),
    ],
)
def test_a_faulty_model_is_rejected_and_shows_no_users_request(
    image, inputs, cause, switches, status, caplog
):
    caplog.set_level(logging.DEBUG, "kfp_sagemaker")
    world = live_world(b"2", RARE, initial_instance_count=2)
    world.canary_traffic, before, arn = [RARE], live_name(world), world.register(image, status)
    with pytest.raises(
        ServiceError, match=f"(?s){cause}.*as it did before. The version is Rejected"
    ) as failure:
        world.release(arn, autoscaling=SCALING, **inputs)
    assert (live_name(world), len(updates(world)), world.targets) == (before, switches, {})
    assert [each["ModelApprovalStatus"] for each in world.groups["g"]] == ["Approved", "Rejected"]
    assert (world.temporary(), images(world)) == ([], ["good"])
    assert RARE.decode() not in f"{failure.value} {caplog.text} {world.tags} {world.groups}"


@pytest.mark.parametrize("image", ["crash", "broken", "late"])
def test_a_failed_first_release_leaves_nothing(image):
    world = ReleaseWorld()
    with pytest.raises(ServiceError, match=r"There is no endpoint live\. The version is Rejected"):
        world.release(world.register(image), autoscaling=SCALING)
    assert [world.hosted(kind) for kind in (ENDPOINT, ENDPOINT_CONFIG, MODEL)] == [{}, {}, {}]


def always(operation, fault):
    return lambda world: setattr(world, "fault", lambda call: fault if call == operation else None)


MISHAPS = {
    "no capacity to test": lambda world: setattr(world, "has_capacity", lambda name: name == "live"),
    "no capacity to switch": lambda world: setattr(world, "has_capacity", lambda name: name != "live"),
    "a low quota": lambda world: setattr(world, "endpoint_quota", 1),
    "throttling": always("InvokeEndpoint", "throttle"),
    "a failing runtime": always("InvokeEndpoint", "server_error"),
    "no right to invoke": always("InvokeEndpoint", "denied"),
    "no right to update": always("UpdateEndpoint", "denied"),
    "no right to make the alarm": always("PutMetricAlarm", "denied"),
}


@pytest.mark.parametrize("status", [PENDING, "Approved"])
@pytest.mark.parametrize("mishap", MISHAPS)
def test_what_is_not_the_models_fault_rejects_nothing_and_a_retry_succeeds(mishap, status):
    world = live_world(b"2")
    before, arn = live_name(world), world.register("other", status)
    MISHAPS[mishap](world)
    with pytest.raises(ServiceError, match="as it did before"):
        world.release(arn, canary_percent=10, **KEYS)
    assert (live_name(world), world.status(arn), world.temporary()) == (before, PENDING, [])
    world.fault, world.has_capacity, world.endpoint_quota = lambda _: None, lambda _: True, None
    world.release(arn, canary_percent=10, **KEYS)
    assert (world.serving(), world.status(arn)) == ("other", "Approved")


def test_a_quota_that_the_live_fleet_fills_is_not_waited_for():
    world = live_world()
    world.endpoint_quota = 1
    with pytest.raises(ServiceError, match="waiting cannot help"):
        world.release(world.register("other"))


def test_a_release_that_may_not_approve_goes_back():
    world = live_world()
    always("UpdateModelPackage", "denied")(world)
    with pytest.raises(ServiceError, match=r"(?s)AccessDenied.*as it did before"):
        world.release(world.register("other"))


def test_an_unreadable_capture_fails_before_anything_is_made():
    world = live_world(b"2")
    always("ListObjectsV2", "denied")(world)
    with pytest.raises(ServiceError, match="set replay_limit to 0"):
        world.release(world.register("other"))
    assert not [call for call in world.calls if call.startswith("Create")]


def test_an_earlier_version_stays_approved_and_fit_for_a_rollback_if_its_return_finds_no_capacity():
    world = ReleaseWorld()
    world.release(first := world.register("good"))
    world.release(world.register("other"))
    world.has_capacity = lambda _: False
    with pytest.raises(ServiceError, match="The version stays Approved"):
        world.release(first)
    world.has_capacity = lambda _: True
    run("rollback", world.connect(), endpoint_name="live")
    assert [world.serving(), world.status(first), world.groups["g"][1]["ModelApprovalStatus"]] == [
        *("good", "Approved", "Rejected")
    ]


def test_a_version_that_is_released_again_gets_todays_network():
    world = ReleaseWorld()
    world.release(first := world.register("good"))
    world.release(world.register("other"), **VPC)
    world.release(first)
    assert (world.serving(), world.live_model()["VpcConfig"]["Subnets"]) == ("good", ["subnet-0123abcd"])


def test_the_successor_of_a_failed_endpoint_keeps_its_models_network():
    world = live_world(**VPC)
    world.hosted(ENDPOINT)["live"]["EndpointStatus"] = "Failed"
    world.release(world.register("other"))
    assert (world.serving(), world.live_model()["VpcConfig"]["Subnets"]) == ("other", ["subnet-0123abcd"])


def test_a_rejected_version_is_refused():
    world = live_world()
    with pytest.raises(InputError, match=r"is Rejected.*set_approval"):
        world.release(world.register("other", "Rejected"))
    assert not [call for call in world.calls if not call.startswith(("Describe", "List"))]


@pytest.mark.parametrize(("endpoint", "switches"), [("trial", 0), ("live", 2)])
def test_a_version_that_someone_rejects_meanwhile_does_not_stay_live(endpoint, switches):
    world = live_world()
    arn = world.register("other")
    call = "UpdateEndpoint" if endpoint == "live" else "InvokeEndpoint"
    when_called(
        world, call, lambda: world._update_model_package(arn, ModelApprovalStatus="Rejected"), endpoint
    )
    with pytest.raises(ServiceError, match="is Rejected"):
        world.release(arn)
    assert (world.serving(), world.status(arn), len(updates(world))) == ("good", "Rejected", switches)


def test_the_version_that_is_live_is_only_checked():
    world = live_world()
    arn, before = world.groups["g"][0]["ModelPackageArn"], live_name(world)
    assert world.release(arn, run_key="another")["endpoint_config_name"] == before
    assert {call for call in world.calls if not call.startswith(("Describe", "List"))} == {"InvokeEndpoint"}
    with pytest.raises(ServiceError, match="live already, and fails"):
        world.release(arn, checks=[{"body": "1", "expect": "never"}])
    assert (live_name(world), world.status(arn)) == (before, "Rejected")


def test_new_settings_that_break_the_live_version_do_not_reject_it():
    world = live_world()
    world.answer = lambda _, request: b"0.5" if request["EndpointName"] == "live" else 500
    with pytest.raises(ServiceError, match=r"(?s)settings that change.*stays Approved"):
        world.release(world.groups["g"][0]["ModelPackageArn"], instance_type="ml.t2.medium")


def test_new_settings_that_fail_after_the_switch_neither_reject_the_version_nor_come_back():
    world = live_world()
    arn, before = world.groups["g"][0]["ModelPackageArn"], live_name(world)
    world.answer = lambda _, request: b"0.5" if "release" in request["EndpointName"] else 500
    for cause in ("failed after the switch", "went live in an earlier attempt"):
        with pytest.raises(ServiceError, match=f"(?s){cause}.*stays Approved"):
            world.release(arn, instance_type="ml.c5.large", **KEYS)
    assert (live_name(world), len(updates(world))) == (before, 2)


@pytest.mark.parametrize("is_cleared_up", [True, False])
@pytest.mark.parametrize("is_first", [True, False])
def test_a_retry_of_a_release_that_succeeded_never_takes_it_back(is_first, is_cleared_up):
    world = ReleaseWorld() if is_first else live_world()
    arn = world.register("other")
    world.fault = on_first("DeleteEndpointConfig", "kill_after" if is_cleared_up else "kill_before")
    with pytest.raises(Killed):
        world.release(arn, **KEYS)
    always("InvokeEndpoint", "denied")(world)
    with pytest.raises(ServiceError, match="could not be asked"):
        world.release(arn, **KEYS)
    assert (world.serving(), world.status(arn), world.temporary()) == ("other", "Approved", [])


@pytest.mark.parametrize("since", ["a release", "a rollback"])
def test_a_late_retry_of_a_release_that_succeeded_undoes_nothing(since):
    world = live_world()
    world.release(arn := world.register("other"), **KEYS)
    if since == "a release":
        world.release(world.register("good"), run_key="later")
    else:
        run("rollback", world.connect(), endpoint_name="live", reject=False)
    with pytest.raises(ServiceError, match="in its place since"):
        world.release(arn, **KEYS)
    assert (world.serving(), world.status(arn)) == ("good", "Approved")
    world.release(arn, run_key="another")
    assert world.serving() == "other"


@pytest.mark.parametrize("naming", [{}, {"endpoint_config_name": "always-the-same"}])
def test_a_model_that_failed_users_is_not_given_to_them_again_by_a_retry(naming):
    world = live_world(**naming)
    run("model", world.connect(), model_name="mine", image="late", role=ROLE)
    for cause in ("failed after the switch", "went live in an earlier attempt"):
        with pytest.raises(ServiceError, match=cause):
            world.release(model_name="mine", **KEYS, **naming)
    assert (len(updates(world)), world.serving()) == (2, "good")
    assert "mine" in world.hosted(MODEL)


def test_an_error_that_the_live_model_makes_too_is_excused():
    world = live_world(b"2", RARE)
    world.answer = lambda _, request: 400 if request["Body"] == RARE else b"0.5"
    world.release(world.register("picky"), checks=[], min_agreement=1)
    assert world.serving() == "picky"


@pytest.mark.parametrize(("is_first", "status"), [(True, 415), (False, 415), (False, 500)])
def test_a_check_that_lacks_its_content_type_rejects_nothing(is_first, status):
    world = ReleaseWorld() if is_first else live_world()
    world.answer = lambda _, request: b"0.5" if request["ContentType"] == "text/csv" else status
    arn = world.register("other")
    with pytest.raises(ServiceError, match=rf"(?s)content_type \(application/json\).*stays {PENDING}"):
        world.release(arn, checks=[{"body": "1,2"}])
    world.release(arn, checks=[{"body": "1,2", "content_type": "text/csv"}])
    assert (world.serving(), world.status(arn)) == ("other", "Approved")


def test_a_model_that_refuses_a_type_that_the_live_one_takes_is_rejected():
    world = live_world()
    world.answer = lambda model, _: 415 if image_of(model) == "other" else b"0.5"
    with pytest.raises(ServiceError, match="The version is Rejected"):
        world.release(world.register("other"))


def test_a_live_model_that_cannot_answer_is_replaced_but_only_by_one_that_can():
    world = live_world(b"2")
    world.answer = lambda model, _: b"0.501" if image_of(model) == "other" else 500
    with pytest.raises(ServiceError, match=f"(?s)Both models failed all 1.*stays {PENDING}"):
        world.release(world.register("broken"), checks=[])
    world.release(world.register("other"), min_agreement=1)  # With what it answered when it was captured.
    assert world.serving() == "other"


def test_agreement_that_cannot_be_measured_does_not_pass():
    world = live_world()
    with pytest.raises(ServiceError, match=f"(?s)min_agreement cannot be measured.*stays {PENDING}"):
        world.release(world.register("good"), checks=[], min_agreement=0.5)


def test_a_guessed_accept_header_that_the_live_model_refuses_is_left_out():
    world = live_world(RARE)
    answer = world.answer
    world.answer = lambda model, request: 406 if "Accept" in request else answer(model, request)
    with pytest.raises(ServiceError, match="1 with status 500"):
        world.release(world.register("picky"))


@pytest.mark.parametrize(
    ("inputs", "bodies"),
    [({}, [b"5", b"4", b"3", b"2"]), ({"replay_limit": 1}, [b"5"]), ({"replay_since": "5m"}, [b"5", b"4"])],
)
def test_the_newest_requests_are_replayed_within_the_limits(inputs, bodies):
    world = live_world(b"2", b"3")
    world.send(b"4", b"5")
    world.objects["data", "captured/live/variant-name-1/damaged.jsonl"] = b'{"captureData": {"endpointIn'
    world.release(world.register("other"), checks=[], **inputs)
    assert [each["Body"] for each in world.sent("InvokeEndpoint") if each["EndpointName"] != "live"] == bodies


def test_its_own_requests_reach_neither_a_drift_check_nor_the_next_replay():
    world = live_world(b"2,3", b"4,5")
    world.release(world.register("other"))
    aws, folder = world.connect(), "s3://data/captured/live/"
    assert len(world.objects) > 2
    assert [call.request.body for call in captured_calls(aws, folder)] == [b"4,5", b"2,3"]
    assert sorted(row.text for row in sample_of(aws, folder, seed=0).take_rows()) == ["2,3", "4,5"]


def test_with_nothing_to_ask_it_says_so(caplog):
    world = ReleaseWorld()
    world.release(world.register("good"), checks=[])
    assert "Nothing was tested but that the model starts" in caplog.text


def test_only_the_named_variant_changes_and_is_asked():
    world = ReleaseWorld()
    for name in ("good", "broken"):
        run("model", world.connect(), model_name=name, image=name, role=ROLE)
    variants = {"model_name_1": "broken", "model_name_2": "good", "variant_name_2": "b"}
    run(
        "deploy",
        world.connect(),
        endpoint_name="live",
        variant_name_1="a",
        initial_variant_weight_2=0,
        **variants,
    )
    arn = world.register("other")
    with pytest.raises(InputError, match="unclear which"):
        world.release(arn)
    world.release(arn, variant_name="b")
    assert (world.serving(0), world.serving(1)) == ("broken", "other")
    assert {each.get("TargetVariant") for each in world.sent("InvokeEndpoint")} == {None, "b"}


def test_a_variant_is_not_chosen_for_having_the_default_name():
    world = ReleaseWorld()
    run("model", world.connect(), model_name="good", image="good", role=ROLE)
    run("deploy", world.connect(), endpoint_name="live", model_name_1="good", model_name_2="good")
    arn = world.register("other")
    with pytest.raises(InputError, match="unclear which"):
        world.release(arn)
    world.release(arn, variant_name="variant-name-1")
    assert (world.serving(0), world.serving(1)) == ("other", "good")


def test_overrides_cannot_bring_in_an_untested_model():
    world = live_world()
    run("model", world.connect(), model_name="stowaway", image="broken", role=ROLE)
    pools = [{"InstanceType": "ml.m5.large", "Priority": 1, "ModelNameOverride": "stowaway"}]
    change = {"ProductionVariants": {"0": {"InstanceType": None, "InstancePools": pools}}}
    with pytest.raises(InputError, match="stowaway, untested"):
        world.release(world.register("other"), request_overrides={"CreateEndpointConfig": change})


def test_a_serverless_endpoint_is_tested_as_one_and_has_no_canary():
    world, size = ReleaseWorld(), {"MemorySizeInMB": 2048, "MaxConcurrency": 5}
    world.release(world.register("good"), serverless_config=size | {"ProvisionedConcurrency": 2})
    arn = world.register("other")
    with pytest.raises(InputError, match="canary-serverless"):
        world.release(arn, canary_percent=10)
    world.release(arn)
    assert world.sent("CreateEndpointConfig")[-2]["ProductionVariants"][0]["ServerlessConfig"] == size
    assert (world.serving(), world.live_model()["EnableNetworkIsolation"]) == ("other", False)


@pytest.mark.parametrize(
    ("count", "routing"),
    [
        (4, {"Type": "CANARY", "CanarySize": {"Type": "CAPACITY_PERCENT", "Value": 25}}),
        (1, {"Type": "ALL_AT_ONCE"}),
    ],
)
def test_a_canary_watches_the_new_fleet_and_its_alarm_is_removed(count, routing):
    world = live_world(initial_instance_count=count)
    world.release(world.register("other"), canary_percent=25)
    (alarm,), (update,) = world.sent("PutMetricAlarm"), world.sent("UpdateEndpoint")
    assert update["DeploymentConfig"] == {
        "BlueGreenUpdatePolicy": {"TrafficRoutingConfiguration": routing | {"WaitIntervalInSeconds": 600}},
        "AutoRollbackConfiguration": {"Alarms": [{"AlarmName": alarm["AlarmName"]}]},
    }
    assert {"Name": "EndpointConfigName", "Value": live_name(world)} in alarm["Dimensions"]
    assert (alarm["Threshold"], world.alarms) == (0.01, {})


def test_a_canary_may_err_as_often_as_the_live_model():
    world = live_world(image="picky", initial_instance_count=2)
    world.canary_traffic = [b"2"] * 4 + [RARE]
    for body in world.canary_traffic:
        with contextlib.suppress(ClientError):
            world.send(body)
    world.release(world.register("picky"), canary_percent=50, replay_limit=0)
    assert 0.2 < world.sent("PutMetricAlarm")[0]["Threshold"] < 0.5


@pytest.mark.parametrize("moment", ["on trial", "after the switch"])
def test_a_release_that_another_overtakes_fails_and_leaves_that_one_live(moment):
    world = live_world()
    mine, theirs = world.register("late"), world.register("other")

    def overtake():
        world.release(theirs, run_key="rival")

    if moment == "on trial":
        when_called(world, "InvokeEndpoint", overtake, "trial")
    else:
        when_called(world, "UpdateEndpoint", lambda: when_called(world, "InvokeEndpoint", overtake, "live"))
    with pytest.raises(ServiceError, match="Someone else has deployed"):
        world.release(mine, **KEYS)
    assert (world.serving(), world.status(mine), world.status(theirs)) == ("other", PENDING, "Approved")
    assert not world.temporary()


@pytest.mark.parametrize(
    ("image", "is_first", "keys"),
    [
        ("other", False, KEYS),
        ("other", True, {}),
        ("picky", False, KEYS),
        ("late", False, {}),
        ("late", True, KEYS),
    ],
)
def test_wherever_it_is_killed_the_retry_finishes(image, is_first, keys):
    def attempt(fault):
        world = (
            ReleaseWorld() if is_first else live_world(b"2", initial_instance_count=2, autoscaling=SCALING)
        )
        world.canary_traffic, arn = [RARE], world.register(image)
        inputs = keys | {"canary_percent": 0 if image == "late" else 50, "instance_type": "ml.c5.large"}
        world.fault = fault
        with contextlib.suppress(Killed, ServiceError):
            world.release(arn, **inputs)
        return world, arn, inputs

    # A kill before a call that only reads is the same as one after the last change.
    calls = [call for call, _ in attempt(lambda _: None)[0].requests]
    changes = [at for at, call in enumerate(calls, 1) if not call.startswith(("Describe", "List", "Get"))]
    assert len(changes) > 10
    for number in changes:
        world, arn, inputs = attempt(at_call(number, "kill_after"))
        with contextlib.nullcontext() if image == "other" else pytest.raises(Error):
            world.release(arn, **inputs)
        world.clock.sleep(60)
        expected = ("other", "Approved") if image == "other" else (None if is_first else "good", "Rejected")
        assert (world.serving(), world.status(arn), world.temporary()) == (*expected, []), calls[number - 1]
        assert len(world.targets) == (not is_first)
        assert len(updates(world)) == (0 if is_first else 2 if image == "late" else 1), calls[number - 1]


def test_a_retry_does_not_undo_a_rollback_by_hand():
    world = live_world()
    run("model", world.connect(), model_name="mine", image="other", role=ROLE)
    world.fault = on_first("UpdateEndpoint", "kill_after")
    with pytest.raises(Killed):
        world.release(model_name="mine", **KEYS)
    world.clock.sleep(60)
    run("rollback", world.connect(), endpoint_name="live")
    with pytest.raises(ServiceError, match="Someone has rolled"):
        world.release(model_name="mine", **KEYS)
    assert world.serving() == "good"


@pytest.mark.parametrize(("on_cancel", "endpoints"), [("stop", 1), ("detach", 2)])
def test_a_cancellation_rejects_nothing(on_cancel, endpoints):
    world = live_world()
    arn, world.fault = world.register("other"), on_first("InvokeEndpoint", "cancel_before")
    with pytest.raises(Cancelled):
        world.release(arn, on_cancel=on_cancel, **KEYS)
    world.clock.sleep(60)
    assert (len(world.hosted(ENDPOINT)), world.serving(), world.status(arn)) == (endpoints, "good", PENDING)


@pytest.mark.parametrize("call", ["CreateModel", "CreateEndpointConfig", "InvokeEndpoint", "UpdateEndpoint"])
def test_stop_jobs_clears_away_its_own_runs_trial_and_no_other(call):
    world = live_world(initial_instance_count=2)
    for run_key, image, last in (("rival", "picky", "InvokeEndpoint"), ("tonight", "other", call)):
        theirs, world.fault = world.temporary(), on_first(last, "kill_after")
        with pytest.raises(Killed):
            world.release(world.register(image), run_key=run_key, canary_percent=50)
    stopped = run("stop_jobs", world.connect(), run_key="tonight")["stopped"]
    assert (len(stopped), world.temporary()) == (call == "InvokeEndpoint", theirs)
    assert images(world) == ["good", *["other"] * (call == "UpdateEndpoint"), "picky"]
    run("stop_jobs", world.connect(), run_key="earlier")
    assert world.serving() == ("other" if call == "UpdateEndpoint" else "good") and "good" in images(world)


def test_a_retry_after_stop_jobs_still_goes_back():
    world = live_world()
    arn, world.fault = world.register("late"), on_first("UpdateEndpoint", "kill_after")
    with pytest.raises(Killed):
        world.release(arn, **KEYS)
    run("stop_jobs", world.connect(), run_key=KEYS["run_key"])
    with pytest.raises(ServiceError, match="failed after the switch"):
        world.release(arn, **KEYS)
    assert (world.serving(), world.temporary()) == ("good", [])


def test_the_report_compares_the_models_also_after_a_failure_or_a_retry():
    world = live_world(b"2", RARE)
    given = KEYS | {"endpoint_name": "live", "role": ROLE, "checks": CHECKS, "staging_path": "s3://data/out"}

    def release(arn):
        return execute(
            load_operation("release"), given | {"model_package": arn}, world.connect(), wanted=["report"]
        )

    with pytest.raises(ServiceError) as failure:
        release(world.register("picky"))
    failed = world.objects["data", failure.value.report_uri.removeprefix("s3://data/")].decode()
    assert "2 captured requests were replayed, with 1 errors that the live model did not make" in failed
    arn, world.fault = world.register("other"), on_first("UpdateEndpoint", "kill_after")
    with pytest.raises(Killed):
        release(arn)
    report = release(arn).artifacts["report"]
    assert report.report.page().headline == {
        "Checks passed": "1 of 1",
        "Requests replayed": 2,
        "Agreement": "0.0%",
    }
    assert [row[:3] for row in report.report.page().sections[2].blocks[0].rows] == [
        ("New", 3, 0),
        ("Live", 3, 0),
    ]
    for secret in (RARE, base64.b64encode(RARE)):
        assert secret.decode() not in failed + report.text()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"checks": ["1,2"]}, "check 1 is no map"),
        ({"checks": [{"body": "1"}, {"expect": "1"}]}, "check 2 has no body"),
        ({"checks": [{"body": "1", "expects": "1"}]}, "Did you mean 'expect'"),
        ({"checks": [{"body": "1", "expect": {"a": 1}}]}, "a map or a list as expect"),
        ({"checks": [{"body": "1", "content_type": "csv"}]}, "Give a media type"),
        ({"checks": [{"body": [1, 2], "content_type": "text/csv"}]}, "For text/csv, give text"),
        ({"checks": [{"body": "file://row.csv"}]}, "names a file as body"),
        ({"checks": "just words"}, "checks: expected a list"),
        ({"replay_since": "yesterday"}, "no span or time"),
        ({"min_agreement": 90}, "less than or equal to 1"),
        ({"canary_percent": 60}, "canary_percent.*at most 50%"),
        ({"canary_wait": 60}, "Give canary_percent too"),
        ({"canary_percent": 5, "deployment_config": {"AutoRollbackConfiguration": {}}}, "Give one"),
        ({"request_overrides": {"CreateEndpoint": {"EndpointName": "x"}}}, "Take EndpointName out"),
        ({"model_name": "too"}, "either model_package or model_name"),
        ({"model_package": "g"}, "no version's ARN"),
        ({"role": ""}, "role: model_package needs it"),
        ({"endpoint_name": "my_endpoint"}, "endpoint_name"),
    ],
)
def test_bad_input_gets_one_message_and_calls_nothing(inputs, message):
    world = ReleaseWorld()
    with pytest.raises(InputError, match=message) as refusal:
        world.release(world.register("good"), **inputs)
    assert (len(refusal.value.faults), world.calls) == (1, {})


def test_checks_are_read_as_people_write_them(tmp_path):
    text = "- Body: {rows: [1, 2]}\r\n  expect: 0.5\r\n\r\n"
    text += "- body: 7\r\n  Content-Type: text/csv\r\n  expect:\r\n"
    (path := tmp_path / "checks.yaml").write_text(text, encoding="utf-8-sig")
    world = ReleaseWorld()
    world.release(world.register("good"), checks=f"file://{path}")
    assert [(each["Body"], each["ContentType"]) for each in world.sent("InvokeEndpoint")[:2]] == [
        (b'{"rows":[1,2]}', "application/json"),
        (b"7", "text/csv"),
    ]
