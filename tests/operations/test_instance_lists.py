"""Jobs that take several instance types: their requests, and the attempts where AWS takes no list."""

import json
import logging
from itertools import pairwise

import pytest

from kfp_sagemaker.aws.instance_choices import chosen_type
from kfp_sagemaker.core.errors import Cancelled, InputError, ServiceError
from kfp_sagemaker.report.training import instances
from support.mlperf_logs import whole_run
from support.searching import RANDOM, Account, states
from support.simulated import Behaviour, Killed, World, at_call
from support.steps import JOBS, KEYS, PROCESS, TRAIN, TRANSFORM, TUNE, needs_image_tables, request, run

A, B, C = "ml.m5.large", "ml.c5.xlarge", "ml.m4.xlarge"
GPU, OTHER_GPU = "ml.g6e.12xlarge", "ml.g5.12xlarge"
PREFERENCES = [{"InstanceType": A}, {"InstanceType": B}]
SPOT = {"spot_instance": True, "max_run_time": 600, "max_wait_time": 3000, "instance_type": f"{A},{B},{C}"}
TEAM_KEY = json.dumps({"CustomParameters": {"resource_encryption_key": "team"}})


def short_of(*types, behave=lambda _: Behaviour(5)):
    world = World(behave)
    world.scarce = set(types)
    return world


def types_tried(world):
    """Also checks that no two of the jobs ever ran at once."""
    jobs = list(world.jobs.values())
    assert all(job.end <= later.created for job, later in pairwise(jobs))
    return [chosen_type(job.request) for job in jobs]


def test_training_and_processing_get_preferences():
    resources = {"InstanceCount": 2, "VolumeSizeInGB": 30, "InstancePreferences": PREFERENCES}
    given = {"instance_type": f" {A}, {B},,{A}", "instance_count": 2}
    assert request("train", **TRAIN, **given)["ResourceConfig"] == resources
    assert request("process", **PROCESS, **given)["ProcessingResources"] == {"ClusterConfig": resources}


def test_overrides_reach_a_preference_by_its_position():
    counts = {
        "InstanceCount": None,
        "InstancePreferences": {"0": {"InstanceCount": 1}, "1": {"InstanceCount": 4}},
    }
    sent = request("train", **TRAIN, instance_type=[A, B], request_overrides={"ResourceConfig": counts})
    assert sent["ResourceConfig"] == {
        "VolumeSizeInGB": 30,
        "InstancePreferences": [
            {"InstanceType": A, "InstanceCount": 1},
            {"InstanceType": B, "InstanceCount": 4},
        ],
    }
    with pytest.raises(InputError, match="96 instance-hours"):
        request(
            "train",
            **TRAIN,
            instance_type=[A, B],
            request_overrides={"ResourceConfig": counts},
            max_instance_hours=50,
        )


def test_tuning_gets_instance_configs_and_keeps_its_key():
    sent = request("hyperparameter_tuning", **TUNE, instance_type=[A, B], resource_encryption_key="k")
    assert "ResourceConfig" not in sent["TrainingJobDefinition"]
    assert sent["TrainingJobDefinition"]["HyperParameterTuningResourceConfig"] == {
        "AllocationStrategy": "Prioritized",
        "VolumeKmsKeyId": "k",
        "InstanceConfigs": [each | {"InstanceCount": 1, "VolumeSizeInGB": 30} for each in PREFERENCES],
    }


def test_a_list_may_come_from_the_defaults_or_a_submitted_request():
    team = json.dumps({"CustomParameters": {"instance_type": [A, B]}})
    assert request("train", **TRAIN, defaults=team)["ResourceConfig"]["InstancePreferences"] == PREFERENCES
    whole = request("train", **TRAIN)
    whole["ResourceConfig"]["InstanceType"] = f"{A}, {B}"
    assert request("submit", request=whole)["ResourceConfig"]["InstancePreferences"] == PREFERENCES


@pytest.mark.parametrize("operation", JOBS)
def test_one_type_with_a_stray_comma_is_that_type_and_a_bad_list_is_refused(operation):
    inputs = JOBS[operation] | KEYS
    assert request(operation, **inputs, instance_type=f"{A}, {A},") == request(
        operation, **inputs, instance_type=A
    )
    seven = ",".join(f"ml.m5.{size}xlarge" for size in ("", 2, 4, 8, 12, 16, 24))
    for bad, words in ((" , ", "names no type"), (seven, "names 7 types"), (f"{A},m5.large", "m5.large")):
        with pytest.raises(InputError, match=f"instance_type.*{words}"):
            request(operation, **inputs, instance_type=bad)


def test_the_order_changes_the_generated_name():
    names = {
        request("train", **TRAIN, **KEYS, instance_type=each)["TrainingJobName"] for each in ([A, B], [B, A])
    }
    assert len(names) == 2


@needs_image_tables
def test_a_list_needs_one_image_and_torchrun_is_told_no_type(tmp_path):
    (tmp_path / "train.py").write_text("")
    script = {"image": "", "framework": "pytorch", "framework_version": "2.3", "distribution": "torchrun"}
    script |= {"entry_point": "train.py", "source_dir": str(tmp_path)}
    sent = request("train", **TRAIN | script, instance_type=[GPU, OTHER_GPU])
    assert "-gpu-" in sent["AlgorithmSpecification"]["TrainingImage"]
    assert "sagemaker_instance_type" not in sent["HyperParameters"]
    with pytest.raises(InputError, match=f"{GPU} needs the image .*gpu.*, and {A} needs .*cpu"):
        request("train", **TRAIN | script, instance_type=[GPU, A])


def test_the_teams_volume_key_is_never_lost_on_a_type_that_needs_it():
    assert (
        "VolumeKmsKeyId"
        not in request("train", **TRAIN, defaults=TEAM_KEY, instance_type=[GPU, OTHER_GPU])["ResourceConfig"]
    )
    with pytest.raises(InputError, match=f"volume key for {GPU}"):
        request("train", **TRAIN, defaults=TEAM_KEY, instance_type=[GPU, A])
    with pytest.raises(InputError, match=f"volume key for {GPU}"):
        request("train", **TRAIN | SPOT | {"instance_type": [A, GPU]}, resource_encryption_key="own")
    world = short_of(GPU)
    run("train", world.connect(), **TRAIN | SPOT | {"instance_type": [GPU, A]}, defaults=TEAM_KEY)
    assert [job.request["ResourceConfig"].get("VolumeKmsKeyId") for job in world.jobs.values()] == [
        None,
        "team",
    ]


@pytest.mark.parametrize("inputs", [{"instance_type": [A, B, C]}, SPOT], ids=["preferences", "spot"])
def test_the_log_names_the_types_and_the_one_that_was_chosen(inputs, caplog):
    caplog.set_level(logging.INFO)
    run("train", short_of(A).connect(), **TRAIN | inputs)
    assert f"1 job on 1 x {A}, {B} or {C} for" in caplog.text
    assert caplog.text.count(f"got {B}, out of {A}, {B}, {C}.") == 1


def test_a_report_shows_the_choice():
    resources = {"InstanceCount": 2, "InstancePreferences": PREFERENCES}
    assert instances({"ResourceConfig": resources}) == f"2 × {A} or 2 × {B}"
    assert (
        instances({"ResourceConfig": resources | {"SelectedInstanceType": B}}) == f"2 × {B}, out of {A}, {B}"
    )


def test_a_transform_job_moves_on_for_capacity_and_for_nothing_else():
    world = short_of(A, behave=lambda _: Behaviour(5, "AlgorithmError: no"))
    world.connect().call("sagemaker", "CreateModel", ModelName="model")
    for _ in range(2):  # The retry begins with the first type again.
        with pytest.raises(ServiceError, match="AlgorithmError"):
            run("batch_transform", world.connect(), **TRANSFORM, **KEYS, instance_type=[A, B, C])
    assert types_tried(world) == [A, B, A, B]


@pytest.mark.parametrize(
    ("more", "waited"), [({}, 600), ({"capacity_wait": 60}, 60), ({"max_wait_time": 900}, 300)]
)
def test_a_spot_job_waits_only_so_long_for_one_type(more, waited):
    world = short_of(A)
    run("train", world.connect(), **TRAIN | SPOT | more)
    first = next(iter(world.jobs.values()))
    assert types_tried(world) == [A, B]
    assert waited <= first.stopped - first.created < waited + 35


def test_a_spot_job_that_runs_is_left_alone():
    world = World(lambda _: Behaviour(500))
    run("train", world.connect(), **TRAIN | SPOT, capacity_wait=10)
    assert types_tried(world) == [A]


def test_the_last_type_gets_the_whole_wait_and_each_retry_is_another_round():
    world = short_of(A, B, C)
    with pytest.raises(ServiceError, match=f"no capacity for {A}, {B} or {C}"):
        run("train", world.connect(), **TRAIN | SPOT, capacity_retries=1)
    assert types_tried(world) == [A, B, C] * 2
    assert [job.stopped is None for job in world.jobs.values()] == [False] * 5 + [True]


def test_a_list_that_waited_too_long_is_no_success():
    limit = {"StoppingCondition": {"MaxPendingTimeInSeconds": 1800}}
    with pytest.raises(ServiceError, match=f"no capacity for {GPU} or {OTHER_GPU}"):
        run(
            "train",
            short_of(GPU, OTHER_GPU).connect(),
            **TRAIN,
            instance_type=[GPU, OTHER_GPU],
            request_overrides=limit,
        )


def test_a_waiting_job_that_somebody_stops_is_not_followed_by_another():
    world = short_of(A)

    def stop_it(_):
        for job in world.jobs.values():
            job.stopped = job.stopped or world.clock.now()

    world.fault = stop_it
    with pytest.raises(ServiceError, match=f"still waiting for {A}"):
        run("train", world.connect(), **TRAIN | SPOT)
    assert types_tried(world) == [A]


@pytest.mark.slow
@pytest.mark.parametrize("naming", [KEYS, {"job_name": "mine"}], ids=["generated", "given"])
@pytest.mark.parametrize("fault", ["kill_before", "kill_after", "lost_reply"])
def test_a_step_killed_at_any_call_goes_on_with_the_same_attempts(naming, fault):
    inputs = TRAIN | SPOT | naming | {"capacity_wait": 1}
    quick = {"behave": lambda _: Behaviour(0.5)}
    undisturbed = short_of(A, **quick)
    expected = run("train", undisturbed.connect(), **inputs)["job_name"]
    changes = ("CreateTrainingJob", "StopTrainingJob", "DescribeTrainingJob")
    for number in range(1, sum(undisturbed.calls[each] for each in changes) + 1):
        world, strike = short_of(A, **quick), at_call(number, fault)
        world.fault = lambda operation, strike=strike: operation in changes and strike(operation)
        try:
            outputs = run("train", world.connect(), **inputs)
        except Killed:
            outputs = run("train", world.connect(), **inputs)
        assert (outputs["job_name"], types_tried(world)) == (expected, [A, B]), f"call {number}"


@pytest.mark.parametrize("fault", ["cancel_after", "kill_after"])
def test_a_cancellation_and_stop_jobs_find_the_later_attempt(fault):
    world = short_of(A, behave=lambda _: Behaviour(500))
    world.fault = lambda operation: len(world.jobs) == 2 and operation == "DescribeTrainingJob" and fault
    with pytest.raises((Cancelled, Killed)):
        run("train", world.connect(), **TRAIN | SPOT, **KEYS)
    world.fault = lambda _: None
    if fault == "kill_after":
        assert world.running()
        run("stop_jobs", world.connect(), run_key=KEYS["run_key"])
    assert (types_tried(world), world.running()) == ([A, B], [])


def test_a_job_from_a_spot_list_is_not_reused_for_its_first_type_alone():
    world, inputs = short_of(A), TRAIN | SPOT | {"reuse": True, "skip_checks": "image-digest"}
    first = run("train", world.connect(), **inputs)["job_name"]
    world.scarce = set()
    assert run("train", world.connect(), **inputs)["job_name"] == first
    assert run("train", world.connect(), **inputs | {"instance_type": A})["job_name"] != first


def test_a_spot_search_moves_each_trial_on_and_resumes_on_the_later_type():
    account, study = Account(), RANDOM | {"max_trials": 2, "parallel": 1, "job": {"instance_type": [A, B]}}
    spot = {"spot_instance": True, "capacity_wait": 5}
    account.scarce = {A}
    account.fault = lambda operation: (
        len(account.jobs) == 2 and operation == "DescribeTrainingJob" and "kill_after"
    )
    with pytest.raises(Killed):
        account.search(study, **spot)
    account.fault = lambda _: None
    assert states(account.search(study, **spot)) == ["completed"] * 2
    assert types_tried(account) == [A, B, A, B]


def test_a_search_reads_the_instance_configs_of_a_tuning_request():
    tuning = request("hyperparameter_tuning", **TUNE, instance_type=[A, B])
    assert request("search", study=json.dumps(tuning))["ResourceConfig"]["InstancePreferences"] == PREFERENCES
    tuning["TrainingJobDefinition"]["HyperParameterTuningResourceConfig"]["InstanceConfigs"][1][
        "InstanceCount"
    ] = 2
    with pytest.raises(InputError, match="the same count and volume"):
        request("search", study=json.dumps(tuning))


@pytest.mark.parametrize("spot", [{}, SPOT], ids=["preferences", "spot"])
def test_all_of_a_benchmarks_runs_get_the_type_that_the_first_got(spot):
    def behave(_):
        if any(job.instance_type for job in world.jobs.values()):
            world.scarce = set()  # The first type is free again for the later runs.
        return Behaviour(5, lines=whole_run(1))

    world, inputs = (
        short_of(A, behave=behave),
        TRAIN | spot | {"instance_type": [A, B], "runs": 3, "parallel": 3},
    )
    run("benchmark", world.connect(), **inputs)
    assert [job.instance_type for job in world.jobs.values() if job.instance_type] == [B] * 3
    with pytest.raises(InputError, match="price of one type"):
        run("benchmark", world.connect(), **inputs, hourly_price=1)


def test_a_benchmarks_retry_repeats_a_failed_run_on_the_type_of_the_runs_that_it_adopts():
    def behave(_):
        return Behaviour(5, "" if world.jobs else "AlgorithmError: no", lines=whole_run(1))

    world, inputs = short_of(A, behave=behave), TRAIN | KEYS | {"instance_type": [A, B], "runs": 3}
    world.fault = lambda operation: (
        len(world.jobs) == 3 and operation == "DescribeTrainingJob" and "kill_after"
    )
    with pytest.raises(Killed):
        run("benchmark", world.connect(), **inputs)
    world.fault, world.scarce = lambda _: None, set()
    run("benchmark", world.connect(), **inputs)
    assert [job.instance_type for job in world.jobs.values()] == [B] * 4
