"""The rules that botocore's model cannot express: each on a request that breaks it, and on valid ones."""

import copy
import json

import pytest
from kfp import dsl

from kfp_sagemaker import components
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.validation.parts import RequestPart, applied
from kfp_sagemaker.aws.validation.rules import request_violations
from kfp_sagemaker.core.errors import InputError
from support.service import ROLE
from support.steps import JOBS, checked, request
from support.wrong_values import WRONG_VALUES, places

TUNE, TRANSFORM = "hyperparameter_tuning", "batch_transform"
LEAST = JOBS | {"model": {"role": ROLE, "image": "image"}, "deploy": {"model_name_1": "model"}}
ECR, ALGORITHMS, VISION, LDA = (
    f"{account}.dkr.ecr.us-east-1.amazonaws.com"
    for account in ("683313688378", "382416733822", "811284229777", "766337827248")
)
XGBOOST, KMEANS = f"{ECR}/sagemaker-xgboost:1.7-1", f"{ALGORITHMS}/kmeans:1"
ELSEWHERE = "123456789012.dkr.ecr.eu-west-1.amazonaws.com/mine:1"
TUNE_XGBOOST = {"image": XGBOOST, "metric_definitions": {}, "metric_name": "validation:rmse"}
DATA = {"channels": {"train": "s3://b/a.libsvm"}}
ROUNDS = {"hyperparameters": {"num_round": 5}}
TUNE_XGBOOST |= {"continuous_parameters": {"eta": [0.1, 0.5]}, "static_parameters": {"num_round": 5}}
TUNE_XGBOOST |= {"channels": dict.fromkeys(("train", "validation"), "s3://b/a.libsvm")}
SHADOW = {"VariantName": "shadow", "ModelName": "c", "InstanceType": "ml.m5.large", "InitialInstanceCount": 1}
SPOT = DATA | {"spot_instance": True, "checkpoint_config": "s3://b/c"}
CSV = {"content_type": "text/csv", "accept": "text/csv", "split_type": "Line", "assemble_with": "Line"}
LINES = CSV | {"content_type": "application/jsonlines", "accept": "application/jsonlines"}
G5, KEY = {"instance_type": "ml.g5.xlarge"}, {"resource_encryption_key": "alias/mine"}
SERVERLESS = {"MemorySizeInMB": 2048, "MaxConcurrency": 5}
GROUP = {"InstanceGroupName": "readers", "InstanceType": "ml.c5.xlarge", "InstanceCount": 1}
EFS = {"FileSystemId": "fs-0123456789", "FileSystemType": "EFS", "FileSystemAccessMode": "ro"}
FEATURES = {"OutputName": "a", "FeatureStoreOutput": {"FeatureGroupName": "a"}}
RULE = {"RuleConfigurationName": "a", "RuleEvaluatorImage": "rules"}


def overrides(**fields):
    return {"request_overrides": fields}


def resources(**fields):
    return overrides(ResourceConfig={"InstanceType": None, "InstanceCount": None} | fields)


def channel(**fields):
    return {"channels": {"train": {"S3Uri": "s3://b/a"} | fields}}


def folders(*paths, **fields):
    inputs = {f"n{n}": {"S3Uri": "s3://b/a", "LocalPath": path} | fields for n, path in enumerate(paths)}
    return {"input_config": inputs}


def variant(**fields):
    return overrides(CreateEndpointConfig={"ProductionVariants": {"0": fields}})


def shifting(kind, key="", value=0, **more):
    size = {key: {"Type": "CAPACITY_PERCENT", "Value": value}} if key else {}
    routing = {"Type": kind, "WaitIntervalInSeconds": 600} | size
    return {"deployment_config": {"BlueGreenUpdatePolicy": {"TrafficRoutingConfiguration": routing} | more}}


def only(**ranges):
    return {"continuous_parameters": {}} | ranges


def found(operation, inputs, least=LEAST):
    """The faults and the warnings of a step."""
    flags = least.get(operation, {}) | inputs
    *_, problems = checked(operation, flags, Aws(flags.get("region") or "us-east-1"))
    sides = (problems.faults, problems.warnings)
    return [list({each.message: each for each in side}.values()) for side in sides]


WARNED = [
    ("train", {"resource_encryption_key": "arn:aws:kms:eu-west-1:1:key/a"}, "resource_enc", "in eu-west-1"),
    ("train", {"debug_hook_config": {"S3OutputPath": "s3://b/d"}}, "debug_hook_config", "closed Debugger"),
    ("train", {"debug_rule_config": [RULE]}, "debug_rule_config", "closed Debugger to new customers"),
    (TUNE, {"max_num_jobs": 751, "strategy": "Random"}, "max_num_jobs 751", "raise the quota"),
    (TUNE, {"max_num_jobs": 20, "max_parallel_jobs": 11}, "max_parallel_jobs 11", "raise the quota"),
    (
        TUNE,
        {"metric_definitions": dict.fromkeys(["loss", *"abcdefghijklmnopqrst"], "a=(1)")},
        "metric_def",
        "20",
    ),
    ("model", {"model_artifact_url": "s3://b/model.zip"}, "model_artifact_url", "model.tar.gz"),
    (
        "deploy",
        {"serverless_config": SERVERLESS} | variant(VolumeSizeInGB=9),
        "request_overrides",
        "serverless",
    ),
    ("deploy", {"instance_type_1": "ml.g5.xlarge"} | KEY, "resource_encryption_key", "local disks"),
    ("deploy", shifting("CANARY"), "deployment_config", "type CANARY"),
    ("train", {"instance_type": "ml.z9.xlarge"}, "instance_type", "not a value that the API lists"),
    (
        "deploy",
        {"async_inference_config": "s3://b/a", "data_capture_config": "s3://b/c"},
        "data_capture_config",
        "asynchronous",
    ),
    (
        "deploy",
        {"serverless_config": SERVERLESS} | shifting("ALL_AT_ONCE"),
        "deployment_config",
        "may ignore it",
    ),
]
REFUSED = [
    *((name, {"image": ELSEWHERE}, "image", "in eu-west-1") for name in ("train", TUNE, "process", "model")),
    *((name, {"image": "ghcr.io/a/b"}, "image", "private ECR") for name in ("train", "process", "model")),
    *((name, G5 | KEY, "resource_encryption_key", "local disks") for name in JOBS),
    *((name, G5 | {"volume_size": 500}, "volume_size 500", "250 GB") for name in ("train", "process")),
    ("train", {"tags": {"aws:team": "a"}}, "tags", "aws:"),
    ("train", {"vpc_subnets": "sg-1", "vpc_security_group_ids": "sg-1"}, "vpc_subnets", "subnet-"),
    ("train", {"image": f"{ECR}/sagemaker-rl-ray-container:1"}, "network_isolation", "need S3"),
    (
        "train",
        DATA | ROUNDS | {"image": XGBOOST, "metric_definitions": {"a": "a=(1)"}},
        "metric_definitions",
        "refuses yours",
    ),
    ("train", SPOT | {"image": KMEANS}, "max_wait_time 86400", "3600 or less"),
    ("train", SPOT | {"image": f"{VISION}/xgboost:1"}, "max_wait_time 86400", "3600 or less"),
    ("train", {"image": KMEANS, "channels": {"training": "s3://b/a"}}, "channels", "called train"),
    ("train", DATA | {"image": f"{VISION}/object-detection:1"}, "instance_type", "on a GPU only"),
    ("train", DATA | {"image": f"{LDA}/lda:1", "instance_count": 2}, "instance_count 2", "one instance"),
    (
        "train",
        DATA | {"image": f"{ALGORITHMS}/ipinsights:1", "training_input_mode": "Pipe"},
        "training_input",
        "File",
    ),
    ("train", channel(CompressionType="Gzip"), "channels", "Pipe mode only"),
    ("train", channel(RecordWrapperType="RecordIO"), "channels", "Pipe mode only"),
    (
        "train",
        channel(InstanceGroupNames=["reader"]) | resources(InstanceGroups=[GROUP]),
        "channels",
        "'readers'?",
    ),
    (
        "train",
        {"channels": {"a": {"S3Uri": "s3://b/a", "InstanceGroupNames": ["readers"]}, "b": "s3://b/b"}}
        | resources(InstanceGroups=[GROUP]),
        "channels",
        "on every channel or on none",
    ),
    (
        "train",
        resources(InstanceGroups=[GROUP], InstanceCount=1),
        "request_overrides",
        "beside InstanceGroups",
    ),
    ("train", resources(InstanceGroups=[GROUP]) | {"keep_alive_period": 60}, "keep_alive_period", "beside"),
    ("train", resources(InstanceGroups=[GROUP, GROUP]), "request_overrides", "Rename one"),
    (
        "train",
        resources(InstancePreferences=[{"InstanceType": "ml.c5.xlarge"}]),
        "request_overrides",
        "one way",
    ),
    ("train", overrides(ResourceConfig={"VolumeSizeInGB": 0}), "request_overrides", "no disk of its own"),
    ("train", overrides(ProfilerConfig={"ProfilingIntervalInMilliseconds": 300}), "request_overrides", "500"),
    (TUNE, only(integer_parameters={"n": [1, 3]}), "max_num_jobs 4", "hold 3 combinations"),
    (TUNE, only(categorical_parameters={"n": [1, 2]}, strategy="Random"), "max_num_jobs 4", "2 combinations"),
    (TUNE, {"integer_parameters": {"n": [2, 2]}}, "integer_parameters", "Make it static"),
    (TUNE, {"categorical_parameters": {"n": ["a", "a"]}}, "categorical_parameters", "twice"),
    (TUNE, {"max_num_jobs": 751}, "max_num_jobs 751", "Bayesian 750 trials"),
    (TUNE, {"max_tuning_time": 31 * 86400}, "max_tuning_time", "30 days"),
    (TUNE, {"strategy": "Hyperband", "max_resource": 20_001}, "max_resource", "20000"),
    (
        TUNE,
        only(strategy="Grid", max_num_jobs=0, categorical_parameters={name: [*range(10)] for name in "abc"}),
        "categorical_parameters",
        "1000 combinations",
    ),
    (TUNE, TUNE_XGBOOST | {"metric_type": "Maximize"}, "metric_type", "Set it to Minimize"),
    (TUNE, TUNE_XGBOOST | {"metric_name": "rmse"}, "metric_name", "no such metric"),
    (TRANSFORM, CSV | {"output_filter": "$[0:3,7:]"}, "output_filter", "one range"),
    (TRANSFORM, LINES | {"output_filter": "$['account_id']"}, "output_filter", "refuses '_'"),
    (TRANSFORM, LINES | {"input_filter": '$["a"]'}, "input_filter", "single quotes"),
    (TRANSFORM, LINES | {"input_filter": "$['a','b.c']"}, "input_filter", "no nesting"),
    (TRANSFORM, {"input_filter": "$[1:]"}, "content_type", "text/csv"),
    (TRANSFORM, {"input_filter": "$[1:]", "content_type": "text/csv"}, "split_type", "Set it to Line"),
    (TRANSFORM, {"instance_count": 101}, "instance_count 101", "100 instances"),
    ("process", folders("/opt/ml/processing/a", "/opt/ml/processing/a/"), "input_config", "of its own"),
    ("process", folders("/opt/ml/processing/a", S3CompressionType="Gzip"), "input_config", "Pipe mode only"),
    ("process", {"output_config": [FEATURES]}, "output_config", "Set AppManaged"),
    ("model", {"image": KMEANS}, "model_artifact_url", "needs a trained model"),
    ("model", {"environment": {f"V{n}": "x" * 1000 for n in range(33)}}, "environment", "32 KB"),
    (
        "model",
        {"image": "", "secondary_containers": [{"Image": "a", "ContainerHostname": "a"}, {"Image": "b"}]},
        "secondary_containers",
        "on every container or on none",
    ),
    ("deploy", {"serverless_config": SERVERLESS | {"MemorySizeInMB": 1500}}, "serverless_config", "to 2048"),
    (
        "deploy",
        {"serverless_config": SERVERLESS | {"ProvisionedConcurrency": 6}},
        "serverless_config",
        "of 5",
    ),
    ("deploy", {"instance_type_1": "ml.m5d.large"} | variant(VolumeSizeInGB=9), "request_overrides", "local"),
    ("deploy", {"accelerator_type_1": "ml.eia1.medium"}, "accelerator_type_1", "retired"),
    (
        "deploy",
        overrides(CreateEndpointConfig={"EnableNetworkIsolation": True}),
        "request_over",
        "on the model",
    ),
    (
        "deploy",
        shifting("CANARY", "CanarySize", 51) | {"update_endpoint": True},
        "deployment_config",
        "most 50%",
    ),
    ("deploy", shifting("LINEAR", "LinearStepSize", 5), "deployment_config", "10% to 50%"),
    (
        "deploy",
        shifting("ALL_AT_ONCE", MaximumExecutionTimeoutInSeconds=600),
        "deployment_config",
        "time out",
    ),
    ("train", {"instance_type": "m5.large"}, "instance_type", "Did you mean 'ml.m5.large'"),
    ("train", {"job_name": "a_b"}, "job_name", "Try 'a-b'"),
    ("train", {"environment": {f"V{n}": "1" for n in range(101)}}, "environment", "at most"),
    (
        "train",
        overrides(AlgorithmSpecification={"TrainingImageConfig": {"TrainingRepositoryAccessMode": "Vpc"}}),
        "request_overrides",
        "only from a VPC",
    ),
    (
        "train",
        overrides(ResourceConfig={"SelectedInstanceCount": 1}),
        "request_overrides",
        "AWS reports this field",
    ),
    (
        "model",
        overrides(PrimaryContainer={"ModelDataUrl": "s3://b/m/"}),
        "request_overrides",
        "needs one archive",
    ),
    ("deploy", variant(ModelName=None), "request_overrides", "ExecutionRoleArn"),
    (
        "deploy",
        variant(ManagedInstanceScaling={"MinInstanceCount": 3, "MaxInstanceCount": 2}),
        "request_overrides",
        "of 2",
    ),
    (
        "deploy",
        overrides(CreateEndpointConfig={"ShadowProductionVariants": [SHADOW]}) | {"model_name_2": "b"},
        "request_overrides",
        "one shadow variant",
    ),
    ("train", resources(InstanceCount=1), "request_overrides", "needs an InstanceType"),
    ("train", channel(S3DataType="AugmentedManifestFile", InputMode="FastFile"), "channels", "S3Prefix only"),
    (
        "train",
        {
            "channels": [
                {"ChannelName": "a", "DataSource": {"FileSystemDataSource": EFS | {"DirectoryPath": "/"}}}
            ]
        },
        "channels",
        "only from a VPC",
    ),
    ("train", overrides(Tags=[{"Key": "a", "Value": "1"}] * 2), "request_overrides", "Duplicate tag keys"),
    (TUNE, {"max_num_jobs": 200, "max_parallel_jobs": 101}, "max_parallel_jobs 101", "100 trials at once"),
    (
        TUNE,
        {"static_parameters": {f"p{n}": n for n in range(99)}},
        "static_parameters",
        "101 hyperparameters",
    ),
    (TRANSFORM, CSV | {"input_filter": "$[?(@.a)]"}, "input_filter", "subset of JSONPath"),
    (TRANSFORM, LINES | {"output_filter": "$..a"}, "output_filter", "subset of JSONPath"),
    (TRANSFORM, CSV | {"input_filter": "$.features"}, "input_filter", "by number"),
    (TRANSFORM, {"data_type": "AugmentedManifestFile"}, "data_type", "no augmented manifest"),
    (
        "process",
        {"input_config": [{"InputName": "a", "S3Input": {"S3Uri": "s3://b/a", "S3DataType": "S3Prefix"}}]},
        "input_config",
        "needs a folder",
    ),
    ("process", {"input_config": [{"InputName": "a"}]}, "input_config", "no source"),
    ("process", {"output_config": [{"OutputName": "a"}]}, "output_config", "no destination"),
    ("model", {"image": "", "secondary_containers": [{"Mode": "SingleModel"}]}, "secondary_con", "an Image"),
    ("deploy", variant(InstanceType=None), "request_overrides", "or a ServerlessConfig"),
    ("deploy", variant(InitialInstanceCount=None), "request_overrides", "needs an InitialInstanceCount"),
]
VALID = [
    *((name, {}) for name in LEAST),
    *((name, {"image": ELSEWHERE, "region": "eu-west-1"}) for name in ("train", "process", "model")),
    *(("train", KEY | {"instance_type": f"ml.{name}"}) for name in ("m5.large", "p3.2xlarge", "c5n.xlarge")),
    ("train", G5 | {"volume_size": 250, "output_encryption_key": "alias/mine"}),
    ("train", SPOT | ROUNDS | {"image": XGBOOST}),
    ("train", {"image": XGBOOST, "entry_point": "t.py", "source_dir": "s3://b/code.tar.gz"}),
    ("train", SPOT | {"image": KMEANS, "max_wait_time": 3600, "max_run_time": 3600}),
    ("train", SPOT | {"image": "123456789012.dkr.ecr.us-east-1.amazonaws.com/kmeans:mine"}),
    ("train", SPOT | {"image": "210987654321.dkr.ecr.us-east-1.amazonaws.com/kmeans:1"}),
    ("train", {"hyperparameters": {"Image": ELSEWHERE}}),
    ("train", channel(CompressionType="Gzip", InputMode="Pipe")),
    ("train", channel(InstanceGroupNames=["readers"]) | resources(InstanceGroups=[GROUP])),
    (TUNE, only(integer_parameters={"n": [1, 2]}, categorical_parameters={"a": [1, 2], "b": [1]})),
    (TUNE, TUNE_XGBOOST | {"max_num_jobs": 750, "max_parallel_jobs": 10}),
    (TRANSFORM, CSV | {"input_filter": "$[1:]", "output_filter": "$[0,5:]", "join_source": "Input"}),
    (TRANSFORM, LINES | {"input_filter": "$.a.*", "output_filter": "$.a.['id', 'SageMakerOutput']"}),
    (TRANSFORM, {"input_filter": "$", "output_filter": "$"}),
    ("process", folders("/opt/ml/processing/a", "/opt/ml/processing/a/b")),
    *(("model", {"model_artifact_url": f"s3://b/v1.2/{name}"}) for name in ("m.tar.gz", "m.tgz", "m", "m/")),
    ("deploy", {"serverless_config": SERVERLESS | {"ProvisionedConcurrency": 5}} | KEY),
    ("deploy", shifting("CANARY", "CanarySize", 50) | {"update_endpoint": True}),
]


@pytest.mark.parametrize(("operation", "inputs", "label", "words"), WARNED)
def test_what_we_cannot_know_is_a_warning_that_names_the_input(operation, inputs, label, words):
    faults, warnings = found(operation, inputs)
    assert faults == []
    [warning] = [each for each in warnings if each.message.startswith(label) and words in each.message]
    assert warning not in found(operation, inputs | {"skip_checks": warning.rule})[1]


@pytest.mark.parametrize(("operation", "inputs", "label", "words"), REFUSED)
def test_what_is_certain_is_refused_under_the_inputs_name_unless_left_out(operation, inputs, label, words):
    [fault], _ = found(operation, inputs)
    assert fault.message.startswith(label)
    assert words in fault.message
    assert str(fault).endswith(f"[skip_checks: {fault.rule}]")
    assert found(operation, inputs | {"skip_checks": "debugger"})[0] == [fault]
    for skipped in (fault.rule, "all"):
        assert found(operation, inputs | {"skip_checks": skipped})[0] == []


@pytest.mark.parametrize(("operation", "inputs"), VALID)
def test_a_valid_request_next_to_a_rule_raises_no_alarm(operation, inputs):
    assert found(operation, inputs) == [[], []]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"ResourceConfig": {"InstanceCount": "many"}}, "expected a whole number"),
        ({"ResourceConfig": {"InstanceCount": 2**31}}, "at most 2147483647"),
        ({"Nonsense": 1}, "no such field"),
        ({"OutputDataConfig": None}, "a value is required"),
    ],
)
def test_what_could_not_be_sent_cannot_be_left_out(change, words):
    [fault], _ = found("train", overrides(**change) | {"skip_checks": "all"})
    assert words in fault.message
    assert not fault.rule


def test_a_whole_request_is_refused_by_its_fields():
    written = request("train", **JOBS["train"] | G5 | KEY, skip_checks="volume-key")
    [fault], _ = found("submit", {"request": written})
    assert fault.message.startswith("request (ResourceConfig.VolumeKmsKeyId) 'alias/mine': AWS refuses")


@pytest.mark.parametrize(
    ("inputs", "shown", "secret"),
    [
        ({"tags": {"aws:Team7": "a"}}, "'aws:Team7'", "(hidden)"),
        ({"tags": {"Team#7": "a"}}, "'Team#7'", "(hidden)"),
        ({"hyperparameters": {"my_password" * 30: "1"}}, "'my_passwordmy", "(hidden)"),
        ({"tags": {"password": "a#9-Zq"}}, "(hidden)", "a#9-Zq"),
    ],
)
def test_a_faulty_key_is_shown_and_a_secrets_value_is_not(inputs, shown, secret):
    with pytest.raises(InputError) as refusal:
        request("train", **JOBS["train"] | inputs)
    assert shown in str(refusal.value)
    assert secret not in str(refusal.value)


def test_compiling_judges_an_images_region_only_if_it_knows_the_steps():
    job = JOBS["train"] | {"image": ELSEWHERE}

    @dsl.pipeline
    def in_any_region(region: str):
        components.train(**job)
        components.train(**job, region=region)

    with pytest.raises(InputError, match="image-region"):

        @dsl.pipeline
        def in_the_wrong_one():
            components.train(**job, region="us-east-1")


def test_requests_from_public_pipelines_raise_no_false_alarm(shared):
    alarms = {
        (call["operation"], violation.rule)
        for case in json.loads((shared / "cases" / "requests.json").read_text())["cases"]
        for call in case["calls"]
        for violation in request_violations(call["operation"], call["request"], case["arguments"]["region"])
        if violation.kind in ("rule", "warning")
    }
    # Two cases hold a stand-in for an image, which is of another region than theirs.
    assert alarms == {("CreateTrainingJob", "debugger"), ("CreateModel", "image-region")}


@pytest.mark.parametrize("error", [AttributeError, KeyError, TypeError])
def test_a_rules_own_bug_shows(error):
    def faulty_rule(_):
        raise error

    with pytest.raises(error):
        applied([faulty_rule], RequestPart({}))


def test_a_malformed_field_keeps_no_other_rule_from_being_applied():
    faults, _ = found("train", G5 | KEY | overrides(Tags=[{"Key": 1.5j}], StoppingCondition="soon"))
    assert "volume-key" in {fault.rule for fault in faults}


@pytest.mark.slow
def test_no_wrong_value_anywhere_breaks_a_rule():
    tried = set()
    for name, inputs, *_ in (*REFUSED, *WARNED):
        flags = LEAST[name] | inputs | {"skip_checks": "all"}
        for call in checked(name, flags, Aws("us-east-1"))[0].calls:
            broken = copy.deepcopy(call.request)
            for path, holder, key in places(broken):
                # Each field once for each image, since the image decides which rules read it.
                if (place := (call.operation, path, inputs.get("image"))) in tried:
                    continue
                tried.add(place)
                right = holder[key]
                for holder[key] in WRONG_VALUES:
                    for violation in request_violations(call.operation, broken, "us-east-1", call.service):
                        assert violation.message
                holder[key] = right
    assert len(tried) > 500
