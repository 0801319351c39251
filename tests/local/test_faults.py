import pytest
from botocore.exceptions import ConnectionClosedError

from support.local import refused, serving, unique, until

COUNT_RUNS = "p = base/'checkpoints/runs'; p.open('a').write('.'); len(p.read_text()) < 2 and time.sleep(600)"


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("faults")) as cloud:
        yield cloud


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        ("throttle", "ThrottlingException"),
        ("server_error", "InternalFailure"),
        ("denied", "AccessDeniedException"),
    ],
)
def test_a_call_fails_as_often_as_asked(cloud, kind, code):
    cloud.command("fault", kind, match="ListMod*", times=2)
    assert cloud.sagemaker.list_endpoints()
    for _ in range(2):
        with refused(code):
            cloud.sagemaker.list_models()
    assert cloud.sagemaker.list_models()


@pytest.mark.parametrize(("kind", "created"), [("lost_reply", 1), ("disconnect", 0)])
def test_a_connection_is_lost_after_or_before_the_call(cloud, kind, created):
    name = unique("job")
    cloud.command("fault", kind, match="CreateTrainingJob")
    with pytest.raises(ConnectionClosedError):
        cloud.start(TrainingJobName=name)
    assert len(cloud.sagemaker.list_training_jobs(NameContains=name)["TrainingJobSummaries"]) == created


def test_a_quota_counts_the_instances_in_use_until_it_is_cleared(cloud):
    until(lambda: not cloud.sagemaker.list_training_jobs(StatusEquals="InProgress")["TrainingJobSummaries"])
    cloud.command("fault", "quota", limit=1)
    holder = cloud.start("wait_for_stop()")
    with refused(
        "ResourceLimitExceeded", "training job usage' is 1 Instances, with current utilization of 1"
    ):
        cloud.start()
    assert cloud.command("fault", "clear") == {"faults": []}
    cloud.start()
    cloud.sagemaker.stop_training_job(TrainingJobName=holder)


def test_no_capacity(cloud):
    cloud.command("fault", "capacity")
    assert cloud.train()["FailureReason"].startswith("CapacityError: Unable to provision")


def test_an_internal_error_is_retried_only_by_a_retry_strategy(cloud):
    cloud.command("fault", "internal_error", times=2)
    assert cloud.train("time.sleep(600)")["FailureReason"].startswith("InternalServerError")
    job = cloud.train(RetryStrategy={"MaximumRetryAttempts": 1})
    assert job["TrainingJobStatus"] == "Completed"
    assert [step["Status"] for step in job["SecondaryStatusTransitions"]].count("Starting") == 2


@pytest.mark.slow
def test_an_interrupted_spot_job_resumes_from_its_checkpoint(cloud):
    cloud.command("fault", "spot_interruption", seconds=0.3, times=0)
    uri = cloud.upload({})
    job = cloud.train(
        COUNT_RUNS,
        EnableManagedSpotTraining=True,
        StoppingCondition={"MaxRuntimeInSeconds": 100, "MaxWaitTimeInSeconds": 100},
        CheckpointConfig={"S3Uri": uri},
    )
    cloud.command("fault", "clear")
    assert job["TrainingJobStatus"] == "Completed"
    assert "Interrupted" in [step["Status"] for step in job["SecondaryStatusTransitions"]]
    assert cloud.files(uri)["runs"].startswith("..")


def test_late_logs(cloud):
    cloud.command("fault", "late_logs", seconds=3600)
    assert cloud.lines(cloud.train("print('late')")["TrainingJobName"]) == []
    cloud.command("fault", "late_logs", seconds=0.2)
    name = cloud.train("print('late')")["TrainingJobName"]
    assert until(lambda: cloud.lines(name)) == ["late"]


def test_a_rollback_keeps_the_old_model(cloud):
    name = cloud.deploy(cloud.model(ANSWER="'old'"))
    cloud.command("fault", "rollback", match=name)
    cloud.sagemaker.update_endpoint(EndpointName=name, EndpointConfigName=cloud.config(cloud.model()))
    assert "rolled back" in cloud.settled(name, "Endpoint")["FailureReason"]
    assert cloud.invoke(name) == "old"


def test_no_capacity_fails_a_new_endpoint_and_leaves_an_old_one_serving(cloud):
    name = cloud.deploy(cloud.model(ANSWER="'old'"))
    cloud.command("fault", "capacity", times=2)
    cloud.sagemaker.update_endpoint(EndpointName=name, EndpointConfigName=cloud.config(cloud.model()))
    old, new = cloud.settled(name, "Endpoint"), cloud.describe("Endpoint", cloud.deploy(cloud.model()))
    assert (old["EndpointStatus"], new["EndpointStatus"]) == ("InService", "Failed")
    assert all("InsufficientInstanceCapacity" in each["FailureReason"] for each in (old, new))
    assert cloud.invoke(name) == "old"


def test_an_update_needs_quota_for_both_fleets(cloud):
    variant = {"ModelName": cloud.model(), "InstanceType": "ml.c5.large", "InitialInstanceCount": 2}
    cloud.command("fault", "quota", limit=3)
    name = cloud.deploy(variant)
    with refused("ResourceLimitExceeded", "utilization of 2 Instances and a request delta of 2"):
        cloud.sagemaker.update_endpoint(EndpointName=name, EndpointConfigName=cloud.config(variant))
    cloud.command("fault", "clear")
