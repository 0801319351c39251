"""The inputs that describe a training job."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from kfp_sagemaker.aws.client.s3 import join_uri
from kfp_sagemaker.core.documents import parse_document
from kfp_sagemaker.core.errors import InputError, quoted
from kfp_sagemaker.core.input_traits import Group, Role
from kfp_sagemaker.core.inputs import option
from kfp_sagemaker.core.values import as_text
from kfp_sagemaker.step import short_forms
from kfp_sagemaker.step.inputs import (
    DEFAULT_INSTANCE_TYPE,
    INSTANCE_TYPES_HELP,
    AtLeastOne,
    InstanceTypes,
    JobInputs,
    Map,
    MetricDefinitions,
    RunTime,
    SpotWaitInputs,
    TextMap,
    TypedMap,
    VpcInputs,
    Words,
)
from kfp_sagemaker.step.reading import is_written_out

_TORCHRUN_NAMES = {"torchrun", "torch_distributed"}
_SDK_FORM = '{"torch_distributed": {"enabled": true}}'


def _distribution(value: Any) -> Any:
    """Also takes the SageMaker SDK's form, such as {"torch_distributed": {"enabled": true}}."""
    if isinstance(value, str) and (is_written_out(value) or ":" in value):
        try:
            value = parse_document(value, "it")
        except InputError as error:
            raise ValueError(error) from None
    if isinstance(value, str):
        return "torchrun" if value.strip().lower() in _TORCHRUN_NAMES else value
    if not isinstance(value, dict):
        return value
    enabled = {name.lower() for name, settings in value.items() if _is_enabled(name, settings)}
    if others := sorted(enabled - _TORCHRUN_NAMES):
        raise ValueError(
            f"it turns on {', '.join(others)}, and only torch_distributed is supported. Turn the rest off, "
            "or pass the image's own sagemaker_* hyperparameters for it."
        )
    return "torchrun" if enabled else ""


def _is_enabled(name: str, settings: Any) -> bool:
    """Whether one entry of the SDK's form turns something on. `smdistributed` has entries of its own."""
    if isinstance(settings, dict) and "enabled" not in settings and name.lower() not in _TORCHRUN_NAMES:
        return any(_is_enabled(f"{name}.{inner}", each) for inner, each in settings.items())
    switch = settings.get("enabled") if isinstance(settings, dict) else settings
    if (word := as_text(switch).lower()) not in ("true", "false"):
        raise ValueError(f'{quoted(name)} needs "enabled": true or false, as in {_SDK_FORM}.')
    if (
        word == "true"
        and name.lower() in _TORCHRUN_NAMES
        and isinstance(settings, dict)
        and len(settings) > 1
    ):
        raise ValueError(f"{quoted(name)} takes only `enabled`. Write {_SDK_FORM}.")
    return word == "true"


def _location(number: int) -> Any:
    return option(
        "",
        f"Replaces the S3 URI of channel number {number} in `channels`.",
        role=Role.DATA,
        group=Group.LEGACY,
    )


class TrainingSettings(VpcInputs, JobInputs):
    """The inputs that a training job and the trials of a tuning job share."""

    defaults_sections = ("TrainingJob",)

    role: str = option(
        "",
        "The ARN of the IAM role that the job acts as.",
        to="RoleArn",
        needed=True,
        role=Role.EXECUTION_ROLE,
        group=Group.ACCOUNT,
    )
    image: str = option(
        "",
        "The training image. Or give `framework` or `algorithm_name`.",
        group=Group.PROGRAM,
        one_of="image",
    )
    algorithm_name: str = option(
        "",
        "A built-in algorithm, such as `xgboost`, or an algorithm resource.",
        group=Group.PROGRAM,
        one_of="image",
    )
    framework: str = option(
        "",
        "One of AWS's framework images, such as `pytorch` or `sklearn`.",
        group=Group.PROGRAM,
        one_of="image",
    )
    framework_version: str = option(
        "", "The version of `framework`, or of a built-in algorithm.", group=Group.PROGRAM, detail_of="image"
    )
    py_version: str = option(
        "",
        "The framework image's Python, such as `py311`, where it has several.",
        group=Group.PROGRAM,
        detail_of="image",
    )
    entry_point: str = option(
        "",
        "Script mode: the script to run, as a path within `source_dir`.",
        role=Role.SCRIPT | Role.STAGED,
        group=Group.PROGRAM,
    )
    source_dir: str = option(
        "",
        "Script mode: the S3 URI of a .tar.gz of the code or, outside a pod, a folder.",
        role=Role.CODE,
        group=Group.PROGRAM,
        per_step=True,
    )
    distribution: Annotated[Literal["", "torchrun"], BeforeValidator(_distribution)] = option(
        "", "Script mode: `torchrun` starts the script once per GPU on every instance.", group=Group.PROGRAM
    )
    channels: Annotated[list[Map], BeforeValidator(short_forms.channels)] = option(
        [],
        "The input data: a map from channel name to S3 URI, or the API's list of channels.",
        role=Role.DATA,
        group=Group.DATA,
    )
    metric_definitions: MetricDefinitions = option(
        {},
        "A map from metric name to a regex whose first group is the value; the API's list; or a preset.",
        group=Group.DATA,
    )
    sample_log: str = option(
        "",
        "Lines of the program's log, on which `metric_definitions` must work before a job starts.",
        document=True,
        group=Group.DATA,
    )
    environment: TextMap = option(
        {},
        "Environment variables. Anyone who may describe the job sees them.",
        role=Role.FOR_PROGRAM,
        to="Environment",
        group=Group.PROGRAM,
    )
    training_input_mode: Literal["File", "FastFile", "Pipe"] = option(
        "File",
        "How channels reach the program.",
        to="AlgorithmSpecification.TrainingInputMode",
        group=Group.DATA,
    )
    instance_type: InstanceTypes = option(
        DEFAULT_INSTANCE_TYPE, INSTANCE_TYPES_HELP, to="ResourceConfig.InstanceType", group=Group.INSTANCES
    )
    instance_count: AtLeastOne = option(
        1,
        "The number of instances.",
        to="ResourceConfig.InstanceCount",
        role=Role.COST,
        group=Group.INSTANCES,
    )
    volume_size: AtLeastOne = option(
        30, "Each instance's disk, in GB.", to="ResourceConfig.VolumeSizeInGB", group=Group.INSTANCES
    )
    max_run_time: RunTime = option(
        86400,
        "Seconds after which a job is stopped, which fails it.",
        to="StoppingCondition.MaxRuntimeInSeconds",
        role=Role.COST,
        group=Group.LIMITS,
    )
    spot_instance: bool = option(
        False, "Use spot instances.", to="EnableManagedSpotTraining", group=Group.SPOT
    )
    max_wait_time: RunTime = option(
        86400, "For spot: seconds of waiting and running together.", group=Group.SPOT
    )
    checkpoint_config: Annotated[Map, BeforeValidator(short_forms.s3_location("S3Uri"))] = option(
        {},
        "Where checkpoints are kept: an S3 URI, or a map of `S3Uri` and `LocalPath`.",
        to="CheckpointConfig",
        takes_uri=True,
        role=Role.SIDE_OUTPUT,
        group=Group.SPOT,
    )
    max_retry_attempts: int = option(
        0,
        "How often SageMaker restarts a job after an internal error. 0 is never.",
        to="RetryStrategy.MaximumRetryAttempts",
        group=Group.RETRIES,
    )
    network_isolation: bool = option(
        True,
        "Cut the program off from the network, S3 included. Channels still work.",
        to="EnableNetworkIsolation",
        group=Group.NETWORK,
    )
    traffic_encryption: bool = option(
        False,
        "Encrypt the traffic between instances.",
        to="EnableInterContainerTrafficEncryption",
        group=Group.NETWORK,
    )
    resource_encryption_key: str = option(
        "",
        "The KMS key for the disks.",
        to="ResourceConfig.VolumeKmsKeyId",
        role=Role.VOLUME_KEY,
        group=Group.NETWORK,
    )
    output_encryption_key: str = option(
        "",
        "The KMS key for the output in S3.",
        to="OutputDataConfig.KmsKeyId",
        role=Role.OUTPUT_KEY,
        group=Group.NETWORK,
    )
    data_location_1: str = _location(1)
    data_location_2: str = _location(2)
    data_location_3: str = _location(3)
    data_location_4: str = _location(4)
    data_location_5: str = _location(5)
    data_location_6: str = _location(6)
    data_location_7: str = _location(7)
    data_location_8: str = _location(8)


class TrainInputs(TrainingSettings, SpotWaitInputs):
    """The inputs of `train`, and of the operations that run many such jobs."""

    model_artifact_path: str = option(
        "",
        "The S3 folder under which the job puts its model.",
        to="OutputDataConfig.S3OutputPath",
        needed=True,
        role=Role.OUTPUT_FOLDER,
        group=Group.DATA,
    )
    hyperparameters: TypedMap = option(
        {},
        "A map from name to value. A script gets text as you typed it.",
        role=Role.FOR_PROGRAM,
        group=Group.PROGRAM,
    )
    container_entrypoint: Words = option(
        [],
        "Replaces the image's entrypoint.",
        role=Role.FOR_PROGRAM,
        to="AlgorithmSpecification.ContainerEntrypoint",
        group=Group.PROGRAM,
    )
    container_arguments: Words = option(
        [],
        "Replaces the argument `train`.",
        role=Role.FOR_PROGRAM,
        to="AlgorithmSpecification.ContainerArguments",
        group=Group.PROGRAM,
    )
    checkpoint_prefix: str = option(
        "",
        "An S3 folder in which each job or trial gets a checkpoint folder of its own, shared by its "
        "attempts. `./NAME` lies in `model_artifact_path`.",
        role=Role.SIDE_OUTPUT,
        group=Group.SPOT,
    )
    keep_alive_period: int = option(
        0,
        "Seconds to keep the instances in a warm pool for the next job, which are billed. 0 is none.",
        to="ResourceConfig.KeepAlivePeriodInSeconds",
        role=Role.COST,
        group=Group.INSTANCES,
    )
    tensorboard_output_path: str = option(
        "",
        "The S3 folder for what is written to /opt/ml/output/tensorboard.",
        to="TensorBoardOutputConfig.S3OutputPath",
        role=Role.SIDE_OUTPUT,
        group=Group.DATA,
    )
    debug_hook_config: Map = option(
        {},
        "The API's DebugHookConfig. AWS has closed Debugger to new customers.",
        to="DebugHookConfig",
        role=Role.SIDE_OUTPUT,
        group=Group.LEGACY,
    )
    debug_rule_config: list[Map] = option(
        [],
        "The API's debugger rules. The step waits for them; one in error fails it. "
        "AWS has closed Debugger to new customers.",
        role=Role.FOR_PROGRAM,
        to="DebugRuleConfigurations",
        group=Group.LEGACY,
    )

    @property
    def checkpoint_root(self) -> str:
        """`checkpoint_prefix` as an S3 URI, or "" if it is blank."""
        if self.checkpoint_prefix.startswith("./"):
            return join_uri(self.model_artifact_path, self.checkpoint_prefix.removeprefix("./"))
        return self.checkpoint_prefix
