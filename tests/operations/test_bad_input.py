import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kfp_sagemaker.core.errors import InputError
from kfp_sagemaker.operations import load_operation
from support.service import ROLE
from support.simulated import World
from support.steps import JOBS, TRAIN, request, requests, run

LEAST = JOBS | {
    "model": {"role": ROLE, "image": "image"},
    "deploy": {"model_name_1": "model"},
    "invoke": {"endpoint_name": "live", "body": "{}"},
    "deploy_inference_component": {"endpoint_name": "chat", "name": "base", "model_name": "model"},
    "deploy_adapter": {"name": "task", "base": "base", "adapter_url": "s3://bucket/adapter/"},
    "gate": {"metrics": {"a": 1}, "metric_name": "a", "at_least": 0},
    "submit": {"request": request("train", **TRAIN)},
}
TUNING = "hyperparameter_tuning"


def faults(operation, **inputs):
    world = World()
    with pytest.raises(InputError) as refusal:
        run(operation, world.connect(), **LEAST[operation] | inputs)
    assert world.calls.total() == 0
    return refusal.value.faults


@pytest.mark.parametrize(
    ("operation", "inputs", "message"),
    [
        (
            "train",
            {"job_name": "my_job"},
            "job_name 'my_job': SageMaker names allow letters, digits and inner hyphens. Try 'my-job'.",
        ),
        ("train", {"role": ""}, "role is required."),
        ("train", {"role": "admin"}, "role 'admin': not a role's ARN."),
        ("train", {"image": " "}, "image: give an image, a framework or an algorithm_name."),
        ("train", {"image": "", "framework": "pytorch"}, "framework_version: framework needs it"),
        (
            "train",
            {"image": "", "framework": "../x", "framework_version": "1"},
            "framework: the SageMaker SDK knows no such",
        ),
        (
            "train",
            {"instance_cont": "2"},
            "instance_cont: there is no such input. Did you mean 'instance_count'?",
        ),
        ("train", {"instance_count": "two"}, "instance_count 'two': expected a whole number."),
        ("train", {"volume_size": "-1"}, "volume_size -1: SageMaker needs at least"),
        ("train", {"spot_instance": "maybe"}, "spot_instance 'maybe': expected true or false."),
        (
            "train",
            {"training_input_mode": "Tape"},
            "training_input_mode 'Tape': choose one of File, FastFile, Pipe.",
        ),
        ("train", {"region": "Virginia"}, "region: 'Virginia' is not a region"),
        ("train", {"endpoint_url": "localhost:80"}, "endpoint_url: expected a URL"),
        ("train", {"model_artifact_path": "/tmp/out"}, "model_artifact_path '/tmp/out': not an S3 URI."),
        ("train", {"vpc_subnets": "subnet-1"}, "vpc_security_group_ids: vpc_subnets needs it"),
        (
            "train",
            {"spot_instance": True, "max_wait_time": 60},
            "max_wait_time 60: spot training needs a wait",
        ),
        ("train", {"metric_definitions": {"loss": "loss=.*"}}, "metric_definitions 'loss': the regex"),
        (
            "train",
            {"metric_definitions": {"lr": r"lr=([\d.]+)"}, "sample_log": "lr=9.37e-05"},
            "sample_log: ",
        ),
        ("train", {"hyperparameters": "[1]"}, "hyperparameters: expected a map"),
        ("train", {"hyperparameters": "{a: 1"}, "hyperparameters is not valid JSON or YAML"),
        ("train", {"hyperparameters": "file:///absent.json"}, "hyperparameters: Cannot read /absent.json"),
        (
            "train",
            {"hyperparameters": {"a": "{{$.inputs.parameters['x']}}"}},
            "hyperparameters: KFP did not resolve",
        ),
        ("train", {"run_key": "{{$.pipeline_job_uuid}}"}, "run_key: KFP did not resolve"),
        (
            "train",
            {"channels": {"a": "${value_2}"}},
            "channels: it refers to ${value_2}, but value_2 is not given.",
        ),
        (
            "train",
            {"channels": {"a": "bucket/a"}},
            "channels 'bucket/a': not an S3 URI",
        ),
        (
            "train",
            {"channels": {"a": "s3://b/a"}, "data_location_1": "b"},
            "data_location_1 'b': not an S3 URI",
        ),
        ("train", {"data_location_1": "s3://b/a"}, "data_location_1: channels has no S3 channel number 1."),
        (
            "train",
            {"environment": {"KEY": "s" * 600}},
            "environment (KEY): SageMaker allows at most 512 characters",
        ),
        ("train", {"entry_point": "absent.py"}, "source_dir: 'absent.py' is no file here"),
        ("train", {"entry_point": "a.py", "source_dir": "/absent"}, "source_dir: cannot read /absent"),
        ("train", {"source_dir": "s3://b/code.tar.gz"}, "entry_point: source_dir needs it."),
        (
            "train",
            {"request_overrides": {"RetryStratgy": {}}},
            "request_overrides (RetryStratgy): the API has no such field. Did you mean 'RetryStrategy'?",
        ),
        (TUNING, {"job_name": "x" * 33}, f"job_name '{'x' * 33}': SageMaker allows at most 32 characters"),
        (TUNING, {"metric_name": "los"}, "metric_name 'los': A metric is required"),
        (
            TUNING,
            {"continuous_parameters": {"x": [1, 0]}},
            "continuous_parameters: 'x' has MinValue 1.0 above MaxValue 0.0.",
        ),
        (
            TUNING,
            {"continuous_parameters": {"x": [0, 1, "Logarithmic"]}},
            "continuous_parameters: 'x' needs a MinValue above 0",
        ),
        (TUNING, {"integer_parameters": {"n": [0.5, 2]}}, "integer_parameters: 'n' needs whole numbers"),
        (TUNING, {"static_parameters": {"x": 1}}, "continuous_parameters: 'x' is both tuned and static."),
        (TUNING, {"continuous_parameters": ""}, "continuous_parameters: tuning needs 1 to 30"),
        (TUNING, {"strategy": "Grid"}, "continuous_parameters: Grid takes categorical ranges only."),
        (TUNING, {"strategy": "Hyperband"}, "max_resource: Hyperband needs it"),
        (TUNING, {"max_num_jobs": ""}, "max_num_jobs: only Grid may leave it out."),
        (TUNING, {"max_parallel_jobs": 5}, "max_parallel_jobs 5: "),
        (TUNING, {"parent_hpo_jobs": "a"}, "warm_start_type: parent_hpo_jobs needs it."),
        ("model", {"image": ""}, "image: give an image"),
        ("deploy", {"model_name_1": ""}, "model_name_1: name the model"),
        (
            "deploy",
            {"model_name_1": "", "endpoint_config_name": "old", "instance_type_1": "ml.g5.xlarge"},
            "model_name_1: it is blank, which deploys an existing config as it is.",
        ),
        (
            "deploy",
            {"model_name_2": "b", "serverless_config": {"MemorySizeInMB": 1024, "MaxConcurrency": 1}},
            "serverless_config: a serverless endpoint has one",
        ),
        ("deploy", {"initial_variant_weight_1": 0}, "initial_variant_weight_1: every weight is 0"),
        ("deploy", {"endpoint_name": "a_b", "update_endpoint": True}, "endpoint_name 'a_b': SageMaker names"),
        ("deploy", {"request_overrides": {"Tags": []}}, "request_overrides: deploy takes a map for each of"),
        ("invoke", {"body_uri": "s3://b/body"}, "body: give either body or body_uri."),
        ("batch_transform", {"max_concurrent": 20}, "max_payload 6: the payload times"),
        (
            "batch_transform",
            {"join_source": "Input", "split_type": "Line", "content_type": "text/csv", "accept": "text/csv"},
            "assemble_with: to join the input",
        ),
        ("process", {"image": ""}, "image: give an image or a framework."),
        (
            "process",
            {"input_config": {"a": {"S3Uri": "s3://b/a", "LocalPath": "/data"}}},
            "input_config ([0].S3Input.LocalPath)",
        ),
        ("gate", {"at_least": ""}, "at_least: give at_least or at_most"),
        ("gate", {"at_most": -1}, "at_least: no value can lie"),
        ("submit", {"request": {"RoleArn": ROLE}}, "request: this is not the Create request of a job."),
    ],
)
def test_one_mistake_gets_one_message_and_no_call(operation, inputs, message):
    (fault,) = faults(operation, **inputs)
    assert fault.startswith(message)


def test_all_faults_are_reported_at_once():
    found = faults(
        "train", job_name="a_b", instance_count="x", vpc_subnets="s", tags="{", colour="red", role=""
    )
    expected = ["colour", "instance_count", "job_name", "role", "tags", "vpc_security_group_ids"]
    assert sorted(fault.split()[0].rstrip(":") for fault in found) == expected


def test_an_instance_type_that_botocore_does_not_list_only_warns(caplog):
    assert (
        request("train", **TRAIN, instance_type="ml.z9.xlarge")["ResourceConfig"]["InstanceType"]
        == "ml.z9.xlarge"
    )
    assert "instance_type 'ml.z9.xlarge'" in caplog.text


WORDS = """Name Regex Values MinValue S3Uri ChannelName DataSource S3DataSource Tags CheckpointConfig Key 0
    ResourceConfig AlgorithmSpecification TrainingJobName TrainingJobDefinition CreateEndpoint Environment
    CreateEndpointConfig EndpointName ProductionVariants OutputName S3Output HyperParameters"""
API_WORDS = st.sampled_from(WORDS.split())
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | API_WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(API_WORDS, inner, max_size=2),
    max_leaves=5,
)


@pytest.mark.slow
@pytest.mark.parametrize("operation", [name for name in LEAST if name != "gate"])
@settings(max_examples=120)
@given(data=st.data())
def test_any_value_of_any_input_is_sent_or_refused_but_never_crashes(operation, data):
    fields = load_operation(operation).inputs.model_fields
    documents = [name for name, field in fields.items() if field.default in ({}, []) or name == "request"]
    name = data.draw(
        st.sampled_from(documents) | st.sampled_from([name for name in fields if "_dir" not in name])
    )
    try:
        assert requests(operation, **LEAST[operation] | {name: data.draw(ANYTHING)})
    except InputError as error:
        assert error.faults


@pytest.mark.parametrize("inputs", [{"environment": {"A": "\0"}}, {"container_arguments": ["\0"]}])
def test_a_nul_is_refused_before_a_job_starts(inputs):
    assert "NUL character" in str(faults("train", **inputs))
