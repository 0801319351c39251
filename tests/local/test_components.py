from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from support.local import refused, serving, unique, until
from support.local_hosting import (
    MEMORY,
    ONE_GPU,
    RUNS_PROGRAM,
    Host,
    config_of,
    has_ended,
    managed,
    pools,
    set_fault,
    specification,
    waiting_for,
)
from support.service import ROLE, command

STATUS = "InferenceComponentStatus"
NO_ROOM = "not enough hardware resources"


@pytest.fixture
def host(cloud):
    return Host(cloud)


def test_a_component_serves_and_is_described_in_describes_own_shape(cloud, host):
    name = host.base(specification(FIRST="print('loaded')"), Tags=[{"Key": "team", "Value": "a"}])
    found = host.describe(name)
    assert (found[STATUS], found["EndpointName"], found["VariantName"]) == ("InService", host.name, "v0")
    assert found["RuntimeConfig"] == {"DesiredCopyCount": 1, "CurrentCopyCount": 1}
    assert found["Specification"]["Container"]["DeployedImage"] == {"SpecifiedImage": "probe"}
    tags = cloud.sagemaker.list_tags(ResourceArn=found["InferenceComponentArn"])["Tags"]
    assert tags == [{"Key": "team", "Value": "a"}]
    assert host.log(name) == ["loaded"]
    pid = host.ask(name)["pid"]
    host.delete(name)
    assert has_ended(pid)
    with refused("ValidationException", "Could not find inference component"):
        host.describe(name)


def test_a_component_keeps_the_model_that_it_was_given(cloud, host):
    model = cloud.model(**RUNS_PROGRAM, VERSION="7")
    name = host.base({"ModelName": model, "ComputeResourceRequirements": MEMORY})
    cloud.sagemaker.delete_model(ModelName=model)
    host.scale(name, 2)
    assert [host.ask(name)["version"] for _ in range(2)] == ["7", "7"]
    with refused("ValidationException", "Could not find model"):
        host.begin({"ModelName": model, "ComputeResourceRequirements": MEMORY})


def test_a_call_must_name_a_component_exactly_where_there_are_any(cloud, host):
    with refused("ValidationError", "Inference Component Name header is required"):
        cloud.invoke(host.name)
    with refused("ValidationError", "not found"):
        host.ask(Host(cloud).base(copies=0))
    host.name = cloud.deploy(cloud.model())
    with refused("ValidationError", "Inference Component Name header is not allowed"):
        host.ask("any")
    with refused("ValidationException", "Inference Components are not supported in this Endpoint"):
        host.begin()


def test_the_listing_has_filters_and_pages(cloud, host):
    names = [host.begin(copies=0) for _ in range(3)]
    Host(cloud).begin(copies=0)
    failed = host.base(specification(ONE_GPU))
    pages = cloud.sagemaker.get_paginator("list_inference_components").paginate(
        EndpointNameEquals=host.name, PaginationConfig={"PageSize": 3}
    )
    paged = [[each["InferenceComponentName"] for each in page["InferenceComponents"]] for page in pages]
    assert paged == [[failed, names[2], names[1]], [names[0]]]
    assert host.listed(StatusEquals="Failed") == [failed]
    assert host.listed(NameContains=names[1], VariantNameEquals="v0") == [names[1]]
    assert host.listed(VariantNameEquals="other") == []


def test_copies_are_processes_up_to_a_limit(host):
    name = host.base(copies=5)
    pids = {host.ask(name)["pid"] for _ in range(6)}
    assert len(pids) == 2
    assert host.scale(name, 0)["RuntimeConfig"] == {"DesiredCopyCount": 0, "CurrentCopyCount": 0}
    assert all(map(has_ended, pids))


def test_a_busy_component_cannot_be_changed_and_a_failed_one_only_deleted(host, tmp_path):
    name = host.begin(specification(FIRST=waiting_for(tmp_path / "go")))
    for change in (
        lambda: host.delete(name),
        lambda: host.scale(name, 2),
        lambda: host.adapter(name, "s3://a/b"),
    ):
        with refused("ValidationException", "while it is in state CREATE_IN_PROGRESS"):
            change()
    with refused("ValidationError", "has no capacity"):
        host.ask(name)
    (tmp_path / "go").touch()
    host.settled(name)
    (tmp_path / "go").unlink()
    host.cloud.sagemaker.update_inference_component_runtime_config(
        InferenceComponentName=name, DesiredRuntimeConfig={"CopyCount": 2}
    )
    with refused("ValidationException", "Cannot delete inference component") as caught:
        host.delete(name)
    assert "UPDATE_RC_IN_PROGRESS" in str(caught.value)
    (tmp_path / "go").touch()
    failed = host.base(specification(image="unknown"))
    assert "cannot run the image" in host.describe(failed)["FailureReason"]
    with refused("ValidationException", "FAILED"):
        host.update(failed, specification())
    host.delete(failed)


@pytest.mark.slow
def test_a_server_that_crashes_stays_creating_and_is_started_again(host, tmp_path):
    name = host.begin(specification(FIRST=f"assert Path({str(tmp_path / 'go')!r}).exists(), 'no weights'"))
    until(lambda: any("started again" in line for line in host.log(name)))
    found = host.describe(name)
    assert (found[STATUS], found.get("FailureReason")) == ("Creating", None)
    assert "AssertionError: no weights" in host.log(name)
    (tmp_path / "go").touch()
    assert host.settled(name)[STATUS] == "InService"


@pytest.mark.slow
def test_a_server_that_never_gets_healthy_fails_at_its_time_out(tmp_path):
    with serving(tmp_path, KFP_SAGEMAKER_TIMEOUT_SECONDS="5") as cloud:
        host = Host(cloud)
        crashing, silent = (host.begin(specification(FIRST=code)) for code in ("1 / 0", "time.sleep(600)"))
        assert "ZeroDivisionError" in host.settled(crashing)["FailureReason"]
        assert "After 5 s, /ping" in host.settled(silent)["FailureReason"]
        assert host.listed(StatusEquals="Failed") == [silent, crashing]


def test_an_update_replaces_the_processes_and_a_failed_one_rolls_back(host):
    name = host.base(specification(VERSION="1"))
    first = host.ask(name)["pid"]
    found = host.update(name, specification(image="unknown"), RuntimeConfig={"CopyCount": 2})
    assert (found[STATUS], found["RuntimeConfig"]["DesiredCopyCount"]) == ("InService", 1)
    assert "cannot run the image" in found["FailureReason"]
    assert found["Specification"]["Container"]["Environment"]["VERSION"] == "1"
    assert host.ask(name)["pid"] == first
    assert "FailureReason" not in host.update(name, specification(VERSION="2"))
    assert host.ask(name)["version"] == "2"
    assert has_ended(first)


@pytest.mark.slow
def test_an_alarm_on_the_component_rolls_an_update_back(cloud, host):
    name, alarm = host.base(specification(VERSION="1"), copies=2), unique("alarm")
    cloud.client("cloudwatch").put_metric_alarm(
        AlarmName=alarm,
        Namespace="AWS/SageMaker",
        MetricName="Invocation5XXErrors",
        Dimensions=[{"Name": "InferenceComponentName", "Value": name}],
        Statistic="Sum",
        Period=60,
        EvaluationPeriods=1,
        Threshold=0,
        ComparisonOperator="GreaterThanThreshold",
    )
    rolling = {"MaximumBatchSize": {"Type": "COPY_COUNT", "Value": 1}, "WaitIntervalInSeconds": 120}
    policy = {"RollingUpdatePolicy": rolling, "AutoRollbackConfiguration": {"Alarms": [{"AlarmName": alarm}]}}
    cloud.sagemaker.update_inference_component(
        InferenceComponentName=name, Specification=specification(VERSION="2"), DeploymentConfig=policy
    )
    until(lambda: host.ask(name)["version"] == "2")
    with refused("ModelError", "(500)"):
        cloud.invoke(host.name, "do self.reply(500)", InferenceComponentName=name)
    found = host.settled(name)
    assert alarm in found["FailureReason"]
    assert found["LastDeploymentConfig"] == policy
    assert {host.ask(name)["version"] for _ in range(4)} == {"1"}


@pytest.mark.parametrize(
    ("instance_type", "needs", "copies"),
    [
        ("ml.g5.xlarge", {"MinMemoryRequiredInMb": 4096}, 1),
        ("ml.g5.xlarge", ONE_GPU, 2),
        ("ml.g5.12xlarge", MEMORY | {"NumberOfAcceleratorDevicesRequired": 8}, 1),
        ("ml.m5.large", ONE_GPU, 1),
        ("ml.m5.large", MEMORY | {"NumberOfCpuCoresRequired": 1.5}, 2),
        ("ml.m5.large", MEMORY, 10**9),
    ],
)
def test_copies_that_do_not_fit_fail(cloud, instance_type, needs, copies):
    host = Host(cloud, InstanceType=instance_type)
    found = host.describe(host.base(specification(needs), copies))
    assert (found[STATUS], found["RuntimeConfig"]["CurrentCopyCount"]) == ("Failed", 0)
    assert NO_ROOM in found["FailureReason"]


@pytest.mark.slow
def test_an_update_needs_room_beside_the_old_copies_and_a_deletion_frees_it(cloud):
    host = Host(cloud, InstanceType="ml.g5.xlarge")
    name = host.base(specification(ONE_GPU))
    assert NO_ROOM in host.update(name, specification(ONE_GPU, VERSION="2"))["FailureReason"]
    assert NO_ROOM in host.describe(host.base(specification(ONE_GPU)))["FailureReason"]
    host.delete(name)
    assert host.describe(host.base(specification(ONE_GPU)))[STATUS] == "InService"


@pytest.mark.slow
def test_managed_scaling_adds_instances_from_the_first_pool_with_capacity(cloud):
    host = Host(cloud, **pools("ml.g6.xlarge", "ml.g5.xlarge"), **managed(0, 2))
    set_fault(cloud, "capacity", host.name)
    name = host.base(specification(ONE_GPU), copies=2)
    placed = host.describe(name)["RuntimeConfig"]["PlacementStatus"]
    assert placed == [
        {"InstanceType": each, "CurrentCopyCount": 1} for each in ("ml.g6.xlarge", "ml.g5.xlarge")
    ]
    assert [pool["CurrentInstanceCount"] for pool in host.variant()["InstancePools"]] == [1, 1]
    found = host.scale(name, 3)
    assert NO_ROOM in found["FailureReason"]
    assert (found["RuntimeConfig"]["DesiredCopyCount"], host.variant()["CurrentInstanceCount"]) == (2, 2)


def test_managed_scaling_stays_within_the_quota(cloud):
    host = Host(cloud, InstanceType="ml.g5.8xlarge", **managed(1, 4))
    set_fault(cloud, "quota", host.name, limit=1)
    name = host.base(specification(ONE_GPU), copies=2)
    assert "ml.g5.8xlarge for endpoint usage" in host.describe(name)["FailureReason"]


def test_each_instance_type_runs_its_own_specification(cloud):
    host = Host(cloud, **pools("ml.m5.large", "ml.c5.large"))
    listed = [specification(VERSION=each) | {"InstanceType": each} for each in ("ml.c5.large", "ml.m5.large")]
    name = host.base(Specifications=listed)
    assert host.ask(name)["version"] == "ml.m5.large"
    assert {"Specifications", "Specification"} & host.describe(name).keys() == {"Specifications"}


def test_an_endpoints_update_carries_its_components_over_or_leaves_them_be(cloud):
    host = Host(cloud, InstanceType="ml.g5.xlarge")
    name = host.base(specification(ONE_GPU))

    def update(**variant):
        config = config_of(cloud, variant, ExecutionRoleArn=ROLE)
        cloud.sagemaker.update_endpoint(EndpointName=host.name, EndpointConfigName=config)
        return cloud.settled(host.name, "Endpoint")

    with refused("ValidationException", "Delete the component first"):
        update(VariantName="other")
    assert NO_ROOM in update(InstanceType="ml.m5.large")["FailureReason"]
    assert "FailureReason" not in update(InstanceType="ml.g5.12xlarge")
    assert host.scale(name, 4)["RuntimeConfig"]["CurrentCopyCount"] == 4
    assert host.ask(name)["pid"]


def test_deleting_the_endpoint_leaves_its_components_behind(cloud, host):
    name, stuck = host.base(), host.begin(specification(FIRST="time.sleep(600)"))
    pid = host.ask(name)["pid"]
    host.remove()
    assert has_ended(pid)
    assert [host.describe(each)[STATUS] for each in (name, stuck)] == ["InService", "Failed"]
    again = Host(cloud, host.name)
    with refused("ValidationError", "left it behind"):
        again.ask(name)
    with refused("ValidationException", "Could not find endpoint"):
        again.scale(name, 2)
    again.delete(name)
    assert again.listed() == [stuck]


@pytest.mark.slow
def test_a_name_that_is_used_again_while_its_endpoint_drains_keeps_its_new_process(cloud, host, tmp_path):
    name, other = host.base(), Host(cloud)
    began, gate = tmp_path / "began", tmp_path / "gate"
    with ThreadPoolExecutor() as pool:
        code = f"do Path({str(began)!r}).touch()\n{waiting_for(gate)}"
        pool.submit(cloud.invoke, host.name, code, InferenceComponentName=name)
        try:
            until(began.exists)
            cloud.sagemaker.delete_endpoint(EndpointName=host.name)
            host.delete(name)
            pid = other.ask(other.base(name=name))["pid"]
        finally:
            gate.touch()
    until(lambda: not cloud.sagemaker.list_endpoints(NameContains=host.name)["Endpoints"])
    assert other.ask(name)["pid"] == pid


def test_metrics_go_by_the_component_and_not_by_the_variant(cloud, host):
    name = host.base(copies=4)
    host.ask(name)
    with refused("ModelError"):
        cloud.invoke(host.name, "do self.reply(422)", InferenceComponentName=name)
    watch, now = cloud.client("cloudwatch"), datetime.now(UTC)

    def total(metric, **dimensions):
        found = watch.get_metric_statistics(
            Namespace="AWS/SageMaker",
            MetricName=metric,
            Dimensions=[{"Name": key, "Value": value} for key, value in dimensions.items()],
            StartTime=now - timedelta(hours=1),
            EndTime=now + timedelta(hours=1),
            Period=3 * 3600,
            Statistics=["Sum"],
        )
        return [point["Sum"] for point in found["Datapoints"]]

    expected = {"Invocations": [2], "InvocationsPerCopy": [0.5], "Invocation4XXErrors": [1]}
    expected |= {"ConcurrentRequestsPerCopy": [0.5], "NoCapacityInvocationFailures": []}
    assert {metric: total(metric, InferenceComponentName=name) for metric in expected} == expected
    assert total("Invocations", EndpointName=host.name, VariantName="v0") == []
    assert total("Invocations", EndpointName=host.name, InferenceComponentName=name) == []


@pytest.mark.slow
def test_components_outlive_the_service_until_the_folder_is_cleaned(tmp_path):
    with serving(tmp_path) as cloud:
        host = Host(cloud)
        base = host.base(specification(FIRST="print('loaded')"))
        adapter = host.adapter(base, host.artifact("sql"))
        pid = host.ask(adapter)["pid"]
        unfinished = host.begin(specification(FIRST=waiting_for(tmp_path / "go")))
    assert has_ended(pid)
    assert cloud.command("status")["resources"]["InferenceComponent"] == {"InService": 2, "Creating": 1}
    (tmp_path / "go").touch()
    with serving(tmp_path) as host.cloud:
        assert host.ask(adapter)["word"] == "sql"
        assert host.settled(unfinished)[STATUS] == "InService"
    assert cloud.folder.joinpath("service/service.log").read_text() == ""
    assert "loaded" in command("logs", adapter, dir=cloud.folder).stdout
    cloud.command("clean")
    assert cloud.command("status")["resources"] == {}
