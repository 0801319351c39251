"""Lists of instance types and training plans on the local service."""

import os
import time
from unittest import mock

import pytest

from kfp_sagemaker.core.errors import InputError, ServiceError
from kfp_sagemaker.local.faults import Fault, Faults
from kfp_sagemaker.local.folder import ServiceFolder
from kfp_sagemaker.local.storage.database import Database
from support.local import refused, unique, until
from support.service import ROLE
from support.steps import TUNE, run

A, B, P5 = "ml.m5.large", "ml.c5.xlarge", "ml.p5.48xlarge"
JOB = {"role": ROLE, "image": "probe", "model_artifact_path": "s3://sagemaker-local/out"}
SHOW_TYPE = "show(json.load(open(base/'input/config/resourceconfig.json'))['current_instance_type'])"


@pytest.fixture
def lack(cloud):
    """Sets a `capacity` fault for the test, whose steps go to the service."""
    faults = Faults(Database(ServiceFolder(cloud.folder).database))
    with mock.patch.dict(os.environ, cloud.env):
        yield lambda match, times=0, seconds=0: faults.add(Fault("capacity", match, times, seconds))
    faults.clear()


def buy_plan(cloud, **terms):
    terms = {
        "InstanceType": P5,
        "InstanceCount": 1,
        "DurationHours": 48,
        "TargetResources": ["training-job"],
    } | terms
    (offering,) = cloud.sagemaker.search_training_plan_offerings(**terms)["TrainingPlanOfferings"]
    bought = {
        "TrainingPlanName": unique("plan"),
        "TrainingPlanOfferingId": offering["TrainingPlanOfferingId"],
    }
    return cloud.sagemaker.create_training_plan(**bought)["TrainingPlanArn"]


def test_a_job_runs_on_the_first_preference_that_has_capacity(cloud, lack):
    lack("ml.m5.*")
    preferences = [{"InstanceType": A, "InstanceCount": 1}, {"InstanceType": B, "InstanceCount": 2}]
    job = cloud.train(SHOW_TYPE, ResourceConfig={"InstancePreferences": preferences, "VolumeSizeInGB": 1})
    chosen = {"SelectedInstanceType": B, "SelectedInstanceCount": 2}
    assert job["ResourceConfig"] == {"InstancePreferences": preferences, "VolumeSizeInGB": 1, **chosen}
    assert cloud.lines(job["TrainingJobName"]) == [f'"{B}"'] * 2


@pytest.mark.slow
def test_a_fault_strikes_once_for_each_type_that_it_denies(lack):
    lack("*", times=2)
    with pytest.raises(ServiceError, match=f"no capacity for {A} or {B}"):
        run("process", role=ROLE, image="probe", instance_type=[A, B])


@pytest.mark.slow
def test_a_spot_job_that_only_waits_gives_way_to_the_next_type(cloud, lack):
    lack(A, seconds=3600)
    name = run("train", **JOB, spot_instance=True, instance_type=[A, B], capacity_wait=1)["job_name"]
    assert cloud.describe("TrainingJob", name)["ResourceConfig"]["InstanceType"] == B
    assert cloud.describe("TrainingJob", name.removesuffix("-2"))["TrainingJobStatus"] == "Stopped"


@pytest.mark.slow
def test_a_job_that_waited_in_vain_ends_stopped_and_fails_the_step(lack):
    lack(P5, seconds=0.01)
    with pytest.raises(ServiceError, match=f"(?s)still waiting for {P5}.*was stopped"):
        run("train", **JOB, instance_type=P5)


@pytest.mark.slow
def test_a_tuning_jobs_trials_take_the_first_config_that_has_capacity(cloud, lack):
    lack(A)
    tuning = {"image": "probe", "static_parameters": {"code": "print('loss=1')"}, "max_num_jobs": 2}
    name = run("hyperparameter_tuning", **TUNE | tuning, instance_type=[A, B])["best_job_name"]
    assert cloud.describe("TrainingJob", name)["ResourceConfig"]["InstanceType"] == B


@pytest.mark.slow
def test_a_plans_instances_are_never_short_and_a_full_plan_is_skipped(cloud, lack):
    lack(P5)
    arn = buy_plan(cloud)
    resources = {"InstanceType": P5, "InstanceCount": 1, "TrainingPlanArn": arn}
    holder = cloud.start("time.sleep(600)", ResourceConfig=resources)
    until(lambda: "TrainingStartTime" in cloud.describe("TrainingJob", holder))
    name = run("train", **JOB, instance_type=[P5, A], training_plan=arn)["job_name"]
    cloud.sagemaker.stop_training_job(TrainingJobName=holder)
    assert cloud.describe("TrainingJob", name)["ResourceConfig"]["SelectedInstanceType"] == A


def test_a_plan_is_scheduled_until_it_starts_and_refuses_another_type(cloud, lack):
    arn = buy_plan(cloud, StartTimeAfter=time.time() + 3600)
    assert (
        cloud.sagemaker.describe_training_plan(TrainingPlanName=arn.rpartition("/")[2])["Status"]
        == "Scheduled"
    )
    with refused("ValidationException", f"reserves {P5}"):
        cloud.start(
            ResourceConfig={"InstanceType": "ml.p4d.24xlarge", "InstanceCount": 1, "TrainingPlanArn": arn}
        )
    with pytest.raises(InputError, match="no training plan nobodys"):
        run("train", **JOB, instance_type=P5, training_plan="nobodys")
