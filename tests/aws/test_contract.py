"""What the steps rely on, asked of both the simulated account and the local service, so that they agree."""

import os
from functools import partial
from unittest import mock

import pytest

from kfp_sagemaker.aws.client.session import Aws, AwsError
from kfp_sagemaker.aws.resources import logs
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG, JOB_KINDS, MODEL, TRAINING
from kfp_sagemaker.aws.resources.resource import Resource, find, tags_of
from kfp_sagemaker.aws.resources.scaling_rules import INSTANCES
from kfp_sagemaker.local.faults import Fault, Faults
from kfp_sagemaker.local.folder import ServiceFolder
from kfp_sagemaker.local.storage.database import Database
from support.comparing import lost
from support.local import serving, training_request, unique
from support.service import BUCKET, ROLE
from support.simulated import Behaviour, World

FINE, COUNTS, HANGS = "pass", "print(1); print(2); print(3)", "time.sleep(600)"
INSTANCE = {"InstanceType": "ml.m5.large", "InitialInstanceCount": 1}
SERVERLESS = {"ServerlessConfig": {"MemorySizeInMB": 1024, "MaxConcurrency": 1}}
CRASHES = "sys.exit('out of luck')"
# What the local service runs, and how the simulated account plays it.
PROGRAMS = {
    FINE: Behaviour(),
    COUNTS: Behaviour(lines=["1", "2", "3"]),
    HANGS: Behaviour(seconds=1e9),
    CRASHES: Behaviour(failure="AlgorithmError", lines=["out of luck"]),
}


@pytest.fixture(scope="module", params=["simulated", "local"])
def aws(request, tmp_path_factory):
    """It also has `limit_endpoints(n)`, which sets the quota of their instances, and `is_local`."""
    if request.param == "simulated":
        world = World(lambda job: PROGRAMS[job["HyperParameters"]["code"]])
        world.serve = lambda model: PROGRAMS[model["PrimaryContainer"]["Environment"]["CODE"]]
        aws = world.connect()
        aws.is_local, aws.limit_endpoints = False, partial(setattr, world, "endpoint_quota")
        yield aws
        return
    with serving(tmp_path_factory.mktemp("contract")) as cloud, mock.patch.dict(os.environ, cloud.env):
        aws, faults = Aws(), Faults(Database(ServiceFolder(cloud.folder).database))
        aws.is_local = True
        aws.limit_endpoints = lambda limit: faults.add(Fault("quota", times=0, limit=limit))
        yield aws


def call(aws, operation, **request):
    return aws.attempt("sagemaker", operation, **request)


def refusal(aws, operation, service="sagemaker", **request):
    with pytest.raises(AwsError) as caught:
        aws.attempt(service, operation, **request)
    assert not caught.value.passing
    return caught.value


def created(aws, kind, request):
    arn = call(aws, kind.create, **request)[kind.arn_field]
    assert arn == f"arn:aws:sagemaker:us-east-1:123456789012:{kind.arn_type}/{request[kind.name_field]}"
    return Resource(aws, kind, request)


def job(aws, code, **fields):
    return created(aws, TRAINING, training_request(code) | fields)


def model(aws, code=FINE):
    container = {"Image": "probe", "Environment": {"CODE": code}}
    request = {"ModelName": unique("model"), "ExecutionRoleArn": ROLE, "PrimaryContainer": container}
    return created(aws, MODEL, request)


def config_request(model_name, variants="a", size=INSTANCE):
    listed = [{"VariantName": variant, "ModelName": model_name, **size} for variant in variants]
    return {"EndpointConfigName": unique("config"), "ProductionVariants": listed}


def config(aws, code=FINE, **variant):
    return created(aws, ENDPOINT_CONFIG, config_request(model(aws, code).name, **variant))


def endpoint(aws, code=FINE):
    request = {"EndpointName": unique("endpoint"), "EndpointConfigName": config(aws, code).name}
    return created(aws, ENDPOINT, request)


def update_of(live, new_config, **fields):
    return {"EndpointName": live.name, "EndpointConfigName": new_config.name, **fields}


@pytest.mark.parametrize("kind", [*JOB_KINDS, MODEL, ENDPOINT_CONFIG, ENDPOINT], ids=lambda kind: kind.api)
def test_a_missing_name_has_its_kinds_code_and_message(aws, kind):
    for operation in (kind.describe, kind.stop or f"Delete{kind.api}"):
        error = refusal(aws, operation, **{kind.name_field: "absent"})
        assert (error.code, error.detail) == (kind.missing[0], kind.missing[1].format(name="absent"))
        assert error.not_found


def test_a_missing_training_plan_is_not_found(aws):
    assert refusal(aws, "DescribeTrainingPlan", TrainingPlanName="absent").not_found


@pytest.mark.parametrize(
    ("make", "code"),
    [
        (job, "ResourceInUse"),
        (model, "ValidationException"),
        (config, "ValidationException"),
        (endpoint, "ValidationException"),
    ],
)
def test_what_is_created_echoes_its_request_and_keeps_its_name(aws, make, code):
    made = make(aws, FINE)
    found = made.find()
    assert lost(made.request, found) == []
    assert found["CreationTime"].tzinfo
    error = refusal(aws, made.kind.create, **made.request)
    assert error.code == code
    assert "already exist" in error.detail


def test_a_job_ends_completed_with_a_model_or_failed_with_a_reason(aws):
    fine, crashing = job(aws, FINE), job(aws, CRASHES)
    ended, failed = fine.watch(), crashing.watch()
    assert (ended["TrainingJobStatus"], failed["TrainingJobStatus"]) == ("Completed", "Failed")
    assert ended["ModelArtifacts"]["S3ModelArtifacts"].endswith(f"/{fine.name}/output/model.tar.gz")
    assert ended["TrainingEndTime"] >= ended["TrainingStartTime"]
    assert "FailureReason" not in ended
    assert failed["FailureReason"].startswith("AlgorithmError")
    assert refusal(aws, "DescribeProcessingJob", ProcessingJobName=fine.name).not_found


def test_only_a_running_job_can_be_stopped(aws):
    running = job(aws, HANGS)
    call(aws, TRAINING.stop, TrainingJobName=running.name)
    assert running.find()["TrainingJobStatus"] in ("Stopping", "Stopped")
    assert running.watch()["TrainingJobStatus"] == "Stopped"
    error = refusal(aws, TRAINING.stop, TrainingJobName=running.name)
    assert (error.code, error.not_found) == ("ValidationException", False)
    assert error.detail == "The request was rejected because the training job is in status Stopped."


def test_a_listing_is_filtered_and_paged_newest_first(aws):
    prefix = unique("listed")
    ended = job(aws, FINE, TrainingJobName=f"{prefix}-0")
    ended.watch()
    running = [job(aws, HANGS, TrainingJobName=f"{prefix}-{number}").name for number in (1, 2)]

    def names(**filters):
        items = aws.pages(
            "sagemaker",
            TRAINING.list,
            TRAINING.list_key,
            NameContains=prefix,
            SortOrder="Descending",
            **filters,
        )
        return [item["TrainingJobName"] for item in items]

    assert names(MaxResults=1) == [*reversed(running), ended.name]
    assert names(StatusEquals="InProgress") == running[::-1]
    assert len(call(aws, TRAINING.list, NameContains=prefix, MaxResults=2)[TRAINING.list_key]) == 2
    for name in running:
        call(aws, TRAINING.stop, TrainingJobName=name)


def test_tags_are_kept_apart_from_the_description_and_added_by_key(aws):
    found = job(aws, FINE, Tags=[{"Key": "a", "Value": "1"}, {"Key": "b", "Value": "1"}]).find()
    assert "Tags" not in found
    call(aws, "AddTags", ResourceArn=found["TrainingJobArn"], Tags=[{"Key": "b", "Value": "2"}])
    assert tags_of(aws, found["TrainingJobArn"]) == {"a": "1", "b": "2"}
    assert refusal(aws, "ListTags", ResourceArn=found["TrainingJobArn"] + "x").not_found


def test_a_deleted_model_loses_its_tags_and_cannot_be_named(aws):
    gone = model(aws)
    arn = gone.find()["ModelArn"]
    call(aws, "AddTags", ResourceArn=arn, Tags=[{"Key": "a", "Value": "1"}])
    call(aws, "DeleteModel", ModelName=gone.name)
    assert refusal(aws, ENDPOINT_CONFIG.create, **config_request(gone.name)).not_found
    assert refusal(aws, ENDPOINT.create, EndpointName="orphan", EndpointConfigName="absent").not_found
    assert find(aws, ENDPOINT, "orphan") is None
    created(aws, MODEL, gone.request)
    assert tags_of(aws, arn) == {}


def test_endpoints_and_configs_are_listed_newest_first_with_what_prune_reads(aws):
    found = endpoint(aws).watch()
    newest = call(aws, ENDPOINT.list)[ENDPOINT.list_key][0]
    keys = ("EndpointName", "EndpointStatus", "LastModifiedTime")
    assert [newest[key] for key in keys] == [found[key] for key in keys]
    listed = call(aws, ENDPOINT_CONFIG.list, SortBy="CreationTime", SortOrder="Descending")
    assert listed["EndpointConfigs"][0]["EndpointConfigArn"].endswith(found["EndpointConfigName"])
    call(aws, "DeleteEndpoint", EndpointName=found["EndpointName"])
    Resource(aws, ENDPOINT, found).watch(since=found)


def test_an_endpoint_is_created_updated_rolled_back_and_deleted(aws):
    live = endpoint(aws)
    first = live.watch()
    assert first["EndpointStatus"] == "InService"
    assert "currently in use" in refusal(aws, "UpdateEndpoint", **live.request).detail

    call(aws, "UpdateEndpoint", **update_of(live, config(aws, CRASHES)))
    undone = live.watch()
    assert (undone["EndpointStatus"], undone["EndpointConfigName"]) == (
        "InService",
        first["EndpointConfigName"],
    )
    assert undone["FailureReason"]
    assert not undone.get("PendingDeploymentSummary")
    assert undone["LastModifiedTime"] > first["LastModifiedTime"]

    call(aws, "UpdateEndpoint", **update_of(live, second := config(aws)))
    updated = live.watch()
    assert (updated["EndpointConfigName"], updated.get("FailureReason")) == (second.name, None)

    call(aws, "DeleteEndpoint", EndpointName=live.name)
    assert live.watch() is None
    assert second.find()


def grow(aws, live):
    grown = [{"VariantName": "a", "DesiredInstanceCount": 2}]
    call(aws, "UpdateEndpointWeightsAndCapacities", EndpointName=live.name, DesiredWeightsAndCapacities=grown)


def test_an_update_retains_the_fleet_only_when_asked_and_of_the_variants_that_keep_their_names(aws):
    def sizes_after(variants, **fields):
        call(aws, "UpdateEndpoint", **update_of(live, config(aws, variants=variants), **fields))
        return [variant["DesiredInstanceCount"] for variant in live.watch()["ProductionVariants"]]

    before = (live := endpoint(aws)).watch()
    grow(aws, live)
    assert live.watch()["LastModifiedTime"] > before["LastModifiedTime"]
    assert (sizes_after("ab", RetainAllVariantProperties=True), sizes_after("a")) == ([2, 1], [1])


@pytest.mark.parametrize("obstacle", ["in-progress", "deleted", "serverless", "variants"])
def test_an_update_against_what_is_live_is_refused(aws, obstacle):
    (live := endpoint(aws)).watch()
    new = {"serverless": {"size": SERVERLESS}, "variants": {"variants": "b"}}.get(obstacle, {})
    request, old = update_of(live, config(aws, **new)), live.request["EndpointConfigName"]
    if obstacle == "in-progress":
        grow(aws, live)
    elif obstacle == "deleted":
        call(aws, "DeleteEndpointConfig", EndpointConfigName=old)
    elif obstacle == "variants":
        routing = {"Type": "ALL_AT_ONCE", "WaitIntervalInSeconds": 0}
        request["DeploymentConfig"] = {"BlueGreenUpdatePolicy": {"TrafficRoutingConfiguration": routing}}
    error = refusal(aws, "UpdateEndpoint", **request)
    assert error.code == "ValidationException"
    assert {"deleted": old, "variants": "variant"}.get(obstacle, obstacle) in error.detail


@pytest.mark.parametrize("status", ["Creating", "Updating"])
def test_a_busy_endpoint_refuses_changes(aws, status):
    busy = endpoint(aws, HANGS if status == "Creating" else FINE)
    if status == "Updating":
        busy.watch()
        call(aws, "UpdateEndpoint", **update_of(busy, incoming := config(aws, HANGS)))
        assert busy.find()["PendingDeploymentSummary"]["EndpointConfigName"] == incoming.name
    found = busy.find()
    assert (found["EndpointStatus"], found["EndpointConfigName"]) == (
        status,
        busy.request["EndpointConfigName"],
    )
    for error in (
        refusal(aws, "UpdateEndpoint", **update_of(busy, config(aws))),
        refusal(aws, "DeleteEndpoint", EndpointName=busy.name),
    ):
        assert error.code == "ValidationException"
        assert error.detail == f'Cannot update in-progress endpoint "{found["EndpointArn"]}".'


def test_a_failed_endpoint_has_a_reason_and_a_log_and_can_only_be_deleted(aws):
    failed = endpoint(aws, CRASHES)
    found = failed.watch()
    assert found["EndpointStatus"] == "Failed"
    assert found["FailureReason"]
    assert "out of luck" in logs.last_lines(aws, f"/aws/sagemaker/Endpoints/{failed.name}")
    assert "Cannot update failed" in refusal(aws, "UpdateEndpoint", **update_of(failed, config(aws))).detail
    call(aws, "DeleteEndpoint", EndpointName=failed.name)
    assert failed.watch() is None


def test_a_conditional_put_writes_only_a_new_object(aws):
    place = {"Bucket": BUCKET, "Key": unique("object")}
    assert refusal(aws, "GetObject", "s3", **place).code == "NoSuchKey"
    aws.attempt("s3", "PutObject", **place, Body=b"first", IfNoneMatch="*")
    assert refusal(aws, "PutObject", "s3", **place, Body=b"x", IfNoneMatch="*").code == "PreconditionFailed"
    assert aws.attempt("s3", "GetObject", **place)["Body"].read() == b"first"
    aws.attempt("s3", "PutObject", **place, Body=b"second")
    listed = aws.pages("s3", "ListObjectsV2", "Contents", Bucket=BUCKET, Prefix=place["Key"])
    assert [(item["Key"], item["Size"]) for item in listed] == [(place["Key"], 6)]


def test_a_log_is_paged_until_its_token_stands_still(aws):
    (counting := job(aws, COUNTS)).watch()
    group = {"logGroupName": TRAINING.log_group}
    streams = aws.attempt("logs", "DescribeLogStreams", **group, logStreamNamePrefix=f"{counting.name}/")
    (stream,) = (each["logStreamName"] for each in streams["logStreams"])
    assert stream.startswith(f"{counting.name}/algo-1-")

    def page(**position):
        reply = aws.attempt("logs", "GetLogEvents", **group, logStreamName=stream, limit=2, **position)
        return [event["message"] for event in reply["events"]], reply["nextForwardToken"]

    first, token = page(startFromHead=True)
    second, end = page(startFromHead=True, nextToken=token)
    assert (first, second) == (["1", "2"], ["3"])
    assert page(startFromHead=True, nextToken=end) == ([], end)
    assert page()[0] == ["2", "3"]
    assert logs.last_lines(aws, TRAINING.log_group, f"{counting.name}/") == ["1", "2", "3"]
    assert (
        refusal(aws, "DescribeLogStreams", "logs", logGroupName="absent").code == "ResourceNotFoundException"
    )


def test_a_token_makes_one_version_and_the_newest_is_listed_first(aws):
    group, listing = (
        {"ModelPackageGroupName": unique("group")},
        {"SortBy": "CreationTime", "SortOrder": "Descending"},
    )
    assert refusal(aws, "DescribeModelPackageGroup", **group).not_found
    assert refusal(aws, "CreateModelPackage", **group, ClientToken="none").not_found
    call(aws, "CreateModelPackageGroup", **group)
    assert "already exists" in refusal(aws, "CreateModelPackageGroup", **group).detail
    first, again, second = (
        call(aws, "CreateModelPackage", **group, ClientToken=token, ModelApprovalStatus="Approved")[
            "ModelPackageArn"
        ]
        for token in "aab"
    )
    assert first == again
    listed = call(aws, "ListModelPackages", **group, **listing)["ModelPackageSummaryList"]
    assert [(each["ModelPackageArn"], each["ModelPackageVersion"]) for each in listed] == [
        (second, 2),
        (first, 1),
    ]
    assert refusal(aws, "DescribeModelPackage", ModelPackageName=f"{second}0").not_found


def test_a_variant_that_scales_keeps_its_instance_type_until_it_is_deregistered(aws):
    name, scaling = unique("scaled"), "application-autoscaling"
    container = {"Image": "probe", "Environment": {"CODE": FINE}}
    call(aws, "CreateModel", ModelName=name, ExecutionRoleArn=ROLE, PrimaryContainer=container)
    for size in ("large", "xlarge"):
        variant = {"VariantName": "v", "ModelName": name, **INSTANCE, "InstanceType": f"ml.m5.{size}"}
        call(aws, "CreateEndpointConfig", EndpointConfigName=f"{name}-{size}", ProductionVariants=[variant])
    call(aws, "CreateEndpoint", EndpointName=name, EndpointConfigName=f"{name}-large")
    Resource(aws, ENDPOINT, {"EndpointName": name}).watch()
    target = {
        "ServiceNamespace": "sagemaker",
        "ResourceId": f"endpoint/{name}/variant/v",
        "ScalableDimension": INSTANCES,
    }
    step = {
        "PolicyName": "up",
        "PolicyType": "StepScaling",
        "StepScalingPolicyConfiguration": {"Cooldown": 1},
    }
    assert refusal(aws, "PutScalingPolicy", scaling, **target, **step).code == "ObjectNotFoundException"
    aws.attempt(scaling, "RegisterScalableTarget", **target, MinCapacity=1, MaxCapacity=2)
    assert len({aws.attempt(scaling, "PutScalingPolicy", **target, **step)["PolicyARN"] for _ in "ab"}) == 1
    update = {"EndpointName": name, "EndpointConfigName": f"{name}-xlarge"}
    assert "must be deregistered" in refusal(aws, "UpdateEndpoint", **update).detail
    aws.attempt(scaling, "DeregisterScalableTarget", **target)
    assert aws.attempt(scaling, "DescribeScalingPolicies", **target)["ScalingPolicies"] == []
    call(aws, "UpdateEndpoint", **update)
    Resource(aws, ENDPOINT, {"EndpointName": name}).watch()
    call(aws, "DeleteEndpoint", EndpointName=name)
