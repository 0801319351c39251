import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from botocore.exceptions import ClientError

from support.local import archive, refused, unique, until
from support.service import BUCKET, ROLE


def update(cloud, name, config, **fields):
    cloud.sagemaker.update_endpoint(EndpointName=name, EndpointConfigName=config, **fields)
    return cloud.settled(name, "Endpoint")


def test_an_endpoint_serves_its_model_until_it_is_deleted(cloud):
    data = cloud.upload({"model.tar.gz": archive({"w": "7"})})
    answer = "files('model')['w'] + str(int(body)) + self.headers['X-Amzn-SageMaker-Custom-Attributes']"
    name = cloud.deploy(cloud.model({"ModelDataUrl": f"{data}/model.tar.gz"}, ANSWER=answer))
    assert cloud.invoke(name, "1", CustomAttributes="c") == "71c"
    with refused("ModelError", "Received client error (400)") as caught:
        cloud.invoke(name, "one")
    assert caught.value.response["ResponseMetadata"]["HTTPStatusCode"] == 424
    assert caught.value.response["OriginalStatusCode"] == 400
    with refused("ValidationError", "oversized"):
        cloud.invoke(name, "1" * (6 * 2**20 + 1))
    cloud.sagemaker.delete_endpoint(EndpointName=name)
    with refused("ValidationError", "not found"):
        cloud.invoke(name)
    until(lambda: not cloud.sagemaker.list_endpoints(NameContains=name)["Endpoints"])


def test_variants_get_traffic_by_weight_or_by_name(cloud):
    a, b = (cloud.model(ANSWER=repr(letter)) for letter in "ab")
    name = cloud.deploy({"ModelName": a, "InitialVariantWeight": 0}, b)
    assert {cloud.invoke(name) for _ in range(10)} == {"b"}
    assert cloud.invoke(name, TargetVariant="v0") == "a"
    weights = [{"VariantName": "v0", "DesiredWeight": 4}]
    cloud.sagemaker.update_endpoint_weights_and_capacities(
        EndpointName=name, DesiredWeightsAndCapacities=weights
    )
    counts = Counter(cloud.invoke(name) for _ in range(100))
    assert counts["a"] > counts["b"] > 0
    with refused("ValidationError", "Variant v9 not found"):
        cloud.invoke(name, TargetVariant="v9")


@pytest.mark.parametrize("kind", ["ALL_AT_ONCE", "CANARY"])
def test_an_update_drops_no_request_and_can_keep_the_fleets_size(cloud, kind):
    name = cloud.deploy(
        {"ModelName": cloud.model(ANSWER="time.sleep(0.03) or 'old'"), "InitialInstanceCount": 4}
    )
    routing = {"Type": kind, "WaitIntervalInSeconds": 0}
    if kind == "CANARY":
        routing |= {"CanarySize": {"Type": "CAPACITY_PERCENT", "Value": 25}, "WaitIntervalInSeconds": 60}
    policy = {"BlueGreenUpdatePolicy": {"TrafficRoutingConfiguration": routing}}
    config = cloud.config(cloud.model(ANSWER="'new'"))
    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(until, lambda: cloud.invoke(name) == "new") for _ in range(3)]
        endpoint = update(cloud, name, config, DeploymentConfig=policy, RetainAllVariantProperties=True)
        assert all(caller.result() for caller in callers)
    assert (endpoint["EndpointConfigName"], endpoint["LastDeploymentConfig"]) == (config, policy)
    assert endpoint["ProductionVariants"][0]["CurrentInstanceCount"] == 4


def test_a_failed_update_keeps_the_old_configuration(cloud):
    name = cloud.deploy(cloud.model(ANSWER="'old'"))
    before = cloud.describe("Endpoint", name)["EndpointConfigName"]
    endpoint = update(cloud, name, cloud.config(cloud.model(CODE="sys.exit('no weights')")))
    assert (endpoint["EndpointStatus"], endpoint["EndpointConfigName"]) == ("InService", before)
    assert "variant v0 did not pass the ping health check. It exited: no weights" in endpoint["FailureReason"]
    assert cloud.invoke(name) == "old"
    with refused("ValidationException", "currently in use"):
        update(cloud, name, before)
    assert "FailureReason" not in update(cloud, name, cloud.config(cloud.model()))


def test_a_busy_endpoint_cannot_be_changed_and_a_failed_one_only_deleted(cloud, tmp_path):
    name, flag = unique("endpoint"), tmp_path / "go"
    config = cloud.config(
        cloud.model(CODE=f"while not Path('{flag}').exists(): time.sleep(0.02)\nsys.exit(1)")
    )
    cloud.sagemaker.create_endpoint(EndpointName=name, EndpointConfigName=config)
    with refused("ValidationException", "Cannot update in-progress endpoint"):
        cloud.sagemaker.delete_endpoint(EndpointName=name)
    flag.touch()
    assert cloud.settled(name, "Endpoint")["EndpointStatus"] == "Failed"
    with refused("ValidationException", "Cannot update failed endpoint"):
        update(cloud, name, config)
    cloud.sagemaker.delete_endpoint(EndpointName=name)


def test_a_server_that_crashes_is_started_again(cloud):
    name = cloud.deploy(cloud.model(ANSWER="os._exit(1) if body == 'die' else os.getpid()"))
    first = cloud.invoke(name)
    with refused("ModelError", "server error (0)"):
        cloud.invoke(name, "die")

    def restarted():
        with suppress(ClientError):
            return cloud.invoke(name) != first

    assert until(restarted)


def test_an_archive_member_cannot_leave_the_model_folder(cloud):
    data = cloud.upload({"m.tar.gz": archive({"../../outside": "1"})})
    name = cloud.deploy(cloud.model({"ModelDataUrl": f"{data}/m.tar.gz"}))
    assert "unsafe member" in cloud.describe("Endpoint", name)["FailureReason"]
    assert not list(cloud.folder.rglob("outside"))


@pytest.mark.parametrize(("target", "cause"), [("w", "is a symbolic link"), ("../..", "unsafe member")])
def test_a_link_that_a_job_saves_in_its_model_fails_the_endpoint(cloud, target, cause):
    job = cloud.train(f"(base/'model/w').write_text('1'); (base/'model/link').symlink_to('{target}')")
    model = cloud.model({"ModelDataUrl": job["ModelArtifacts"]["S3ModelArtifacts"]})
    assert cause in cloud.describe("Endpoint", cloud.deploy(model))["FailureReason"]


def test_an_uncompressed_model_is_served_as_it_is(cloud):
    source = {"S3Uri": cloud.upload({"a/w": "1"}) + "/", "S3DataType": "S3Prefix", "CompressionType": "None"}
    model = cloud.model({"ModelDataSource": {"S3DataSource": source}}, ANSWER="files('model')")
    assert cloud.invoke(cloud.deploy(model)) == "{'a/w': '1'}"


def test_a_serverless_endpoint_takes_smaller_requests(cloud):
    name = cloud.deploy(
        {"ModelName": cloud.model(), "ServerlessConfig": {"MemorySizeInMB": 1024, "MaxConcurrency": 1}}
    )
    assert cloud.invoke(name, "1") == "1"
    with refused("ValidationError", "oversized"):
        cloud.invoke(name, "1" * 5 * 2**20)


def test_an_asynchronous_endpoint_answers_in_s3(cloud):
    place = f"s3://{BUCKET}/{unique('async')}"
    output = {"S3OutputPath": f"{place}/ok", "S3FailurePath": f"{place}/bad"}
    name = cloud.deploy(cloud.model(ANSWER="int(body) * 2"), AsyncInferenceConfig={"OutputConfig": output})
    data = cloud.upload({"good": "21", "bad": "x"})
    good, bad = (
        cloud.runtime.invoke_endpoint_async(EndpointName=name, InputLocation=f"{data}/{k}")
        for k in ("good", "bad")
    )
    until(lambda: len(cloud.files(place)) == 2)
    assert cloud.read(good["OutputLocation"]) == b"42"
    assert b"ValueError" in cloud.read(bad["FailureLocation"])
    with refused("ValidationError", "Use InvokeEndpointAsync"):
        cloud.invoke(name)


@pytest.mark.parametrize(
    ("header", "data", "encoding"),
    [({}, "MTE=", "BASE64"), ({"CaptureContentTypeHeader": {"CsvContentTypes": ["text/csv"]}}, "11", "CSV")],
)
def test_data_capture_is_base64_but_for_the_listed_types(cloud, header, data, encoding):
    place = f"s3://{BUCKET}/{unique('capture')}"
    modes = [{"CaptureMode": "Input"}, {"CaptureMode": "Output"}]
    capture = {"InitialSamplingPercentage": 100, "DestinationS3Uri": place, "CaptureOptions": modes}
    name = cloud.deploy(cloud.model(ANSWER="body * 2"), DataCaptureConfig=capture | header)
    cloud.invoke(name, "1", ContentType="image/png")
    [(key, line)] = cloud.files(place).items()
    assert key.startswith(f"{name}/v0/")
    assert json.loads(line)["captureData"] == {
        "endpointInput": {
            "observedContentType": "image/png",
            "mode": "INPUT",
            "data": "MQ==",
            "encoding": "BASE64",
        },
        "endpointOutput": {
            "observedContentType": "text/csv",
            "mode": "OUTPUT",
            "data": data,
            "encoding": encoding,
        },
    }


def test_an_inference_pipeline_passes_the_request_along(cloud):
    model = unique("model")
    containers = [{"Image": "probe", "Environment": {"ANSWER": f"body + '{letter}'"}} for letter in "ab"]
    cloud.sagemaker.create_model(ModelName=model, ExecutionRoleArn=ROLE, Containers=containers)
    assert cloud.invoke(cloud.deploy(model)) == "xab"


def test_what_is_named_must_exist(cloud):
    with refused("ValidationException", "Could not find model data"):
        cloud.model({"ModelDataUrl": f"s3://{BUCKET}/absent.tar.gz"})
    with refused("ValidationException", "name the archive itself"):
        cloud.model({"ModelDataUrl": cloud.upload({"model.tar.gz": archive({})})})
    with refused("ValidationException", "needs an InitialInstanceCount"):
        variant = {"VariantName": "v", "ModelName": cloud.model(), "InstanceType": "ml.m5.large"}
        cloud.sagemaker.create_endpoint_config(EndpointConfigName="uncounted", ProductionVariants=[variant])
    with refused("ValidationError", "not a multi-model endpoint"):
        cloud.invoke(cloud.deploy(cloud.model()), TargetModel="other.tar.gz")
    with refused("ValidationException", "Could not find model"):
        cloud.config("absent")
    with refused("ValidationException", "Cannot create already existing model"):
        cloud.sagemaker.create_model(ModelName=cloud.model(), PrimaryContainer={"Image": "probe"})


@pytest.mark.parametrize("status", ["PendingManualApproval", "Rejected"])
def test_only_an_approved_version_makes_a_model(cloud, status):
    group = {"ModelPackageGroupName": unique("group")}
    cloud.sagemaker.create_model_package_group(**group)
    arn = cloud.sagemaker.create_model_package(
        **group, ModelApprovalStatus=status, InferenceSpecification={"Containers": [{"Image": "probe"}]}
    )["ModelPackageArn"]
    model = {"ModelName": unique("m"), "ExecutionRoleArn": ROLE, "Containers": [{"ModelPackageName": arn}]}
    with refused("ValidationException", f'Invalid approval status "{status}"'):
        cloud.sagemaker.create_model(**model)
    cloud.sagemaker.update_model_package(ModelPackageArn=arn, ModelApprovalStatus="Approved")
    cloud.sagemaker.create_model(**model)
