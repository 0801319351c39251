"""`training_plan` on `train` and `deploy`, on the simulated account."""

import pytest

from kfp_sagemaker.core.errors import InputError
from support.endpoints import LIVE, deploy, hosting_world, live_config
from support.simulated import Behaviour, Killed, World, on_first
from support.steps import KEYS, TRAIN, request, run

P4, P5 = "ml.p4d.24xlarge", "ml.p5.48xlarge"
ON_PLAN = {"instance_type": P5, "training_plan": "ours"}
UNFIT = [
    ({"Status": "Expired"}, "is Expired"),
    ({"Status": "Pending"}, "is Pending"),
    ({"instance_type": P4}, f"reserves {P4}, and the step asks for {P5}"),
    ({"count": 1}, "has 1 instances, and the step asks for 2"),
    ({"target": "hyperpod-cluster"}, "is for hyperpod-cluster"),
    ({"hours": 1}, "ends at"),
    ({"name": "theirs"}, "no training plan .*ours"),
]


@pytest.mark.parametrize("by_arn", [False, True])
def test_a_job_names_the_plan_beside_its_type(by_arn):
    world = World()
    arn = world.add_plan("ours", P5, starts_in=60)
    for types in (P5, [P4, P5]):
        run("train", world.connect(), **TRAIN, instance_type=types, training_plan=arn if by_arn else "ours")
    plain, listed = (job.request["ResourceConfig"] for job in world.jobs.values())
    assert plain["TrainingPlanArn"] == arn
    assert "TrainingPlanArn" not in listed
    assert listed["InstancePreferences"] == [
        {"InstanceType": P4},
        {"InstanceType": P5, "TrainingPlanArns": [arn]},
    ]


@pytest.mark.parametrize(("plan", "words"), [*UNFIT, ({"hours": 24}, "max_run_time to less than 84600")])
def test_no_job_is_created_on_an_unfit_plan(plan, words):
    world = World()
    world.add_plan(**{"name": "ours", "instance_type": P5} | plan)
    with pytest.raises(InputError, match=f"training_plan: .*{words}"):
        run("train", world.connect(), **TRAIN, **ON_PLAN, instance_count=2)
    assert not world.jobs


OTHER = "arn:aws:sagemaker:us-east-1:123456789012:training-plan/other"
OWN_PLAN = {"ResourceConfig": {"InstancePreferences": {"1": {"TrainingPlanArns": [OTHER]}}}}


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"spot_instance": True}, "spot"),
        ({"training_plan": "a b"}, "name or the ARN"),
        ({"training_plan": OTHER.replace("us-east-1", "eu-west-1"), "region": "us-east-1"}, "in eu-west-1"),
        ({"instance_type": [P5, P4], "request_overrides": OWN_PLAN}, "not both"),
    ],
)
def test_a_dry_run_refuses_what_needs_no_look_at_the_plan(more, words):
    with pytest.raises(InputError, match=words):
        request("train", **TRAIN | ON_PLAN | more)


def test_a_retry_adopts_its_job_although_the_plan_is_too_short_for_a_new_one():
    world, inputs = World(lambda _: Behaviour(3000)), TRAIN | ON_PLAN | KEYS | {"max_run_time": 3600}
    world.add_plan("ours", P5, hours=2)
    world.fault = on_first("CreateTrainingJob", "kill_after")
    with pytest.raises(Killed):
        run("train", world.connect(), **inputs)
    world.clock.sleep(2900)
    assert [run("train", world.connect(), **inputs)["job_name"]] == list(world.jobs)


def test_an_endpoint_is_held_to_the_plan_and_the_same_plan_is_no_update(caplog):
    world = hosting_world()
    arn = world.add_plan("ours", P5, target="endpoint")
    for _ in range(2):
        deploy(world, "one", **ON_PLAN)
    assert live_config(world)["ProductionVariants"][0]["CapacityReservationConfig"] == {
        "CapacityReservationPreference": "capacity-reservations-only",
        "MlReservationArn": arn,
    }
    assert not world.calls["UpdateEndpoint"]
    assert "stops serving when the training plan ours ends" in caplog.text


@pytest.mark.parametrize(("plan", "words"), [*UNFIT, ({"starts_in": 60}, "is Scheduled")])
def test_no_config_is_created_on_an_unfit_plan(plan, words):
    world = hosting_world()
    world.add_plan(**{"name": "ours", "instance_type": P5, "target": "endpoint"} | plan)
    with pytest.raises(InputError, match=f"training_plan: .*{words}"):
        deploy(world, "one", **ON_PLAN, initial_instance_count_1=2)
    assert not world.calls["CreateEndpointConfig"]


def test_a_live_endpoint_does_not_move_to_a_plan_that_is_about_to_end():
    world = hosting_world("one")
    world.add_plan("ours", P5, target="endpoint", hours=12)
    with pytest.raises(InputError, match="stop serving within 24 h"):
        run("deploy", world.connect(), **LIVE, **ON_PLAN)
    with pytest.raises(InputError, match="no other type is used"):
        run("deploy", world.connect(), **LIVE, training_plan="ours", instance_type=[P5, P4])
    assert not world.calls["CreateEndpointConfig"]


def test_a_plan_that_carries_over_is_checked_and_can_be_left():
    world = hosting_world()
    world.add_plan("ours", P5, target="endpoint")
    deploy(world, "one", **ON_PLAN)
    with pytest.raises(InputError, match="To leave the live plan"):
        deploy(world, "one", instance_type=P4)
    removal = {"ProductionVariants": {"variant-name-1": {"CapacityReservationConfig": None}}}
    deploy(world, "one", instance_type=P4, request_overrides={"CreateEndpointConfig": removal})
    assert "CapacityReservationConfig" not in live_config(world)["ProductionVariants"][0]


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"serverless_config": {"MemorySizeInMB": 2048, "MaxConcurrency": 2}}, "serverless variant has none"),
        ({"instance_type": [P5, P4]}, "no other type is used"),
    ],
)
def test_a_dry_run_refuses_a_variant_that_could_not_use_its_plan(more, words):
    with pytest.raises(InputError, match=f"training_plan.*{words}"):
        request("deploy", endpoint_name="live", model_name="one", training_plan="ours", **more)
