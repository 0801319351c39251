"""The inputs of every operation that runs a script as a processing job."""

from kfp_sagemaker.core.input_traits import Group, Role
from kfp_sagemaker.core.inputs import option
from kfp_sagemaker.step.inputs import (
    DEFAULT_INSTANCE_TYPE,
    INSTANCE_TYPES_HELP,
    AtLeastOne,
    InstanceTypes,
    JobInputs,
    RunTime,
    TextMap,
    VpcInputs,
)

CLUSTER = "ProcessingResources.ClusterConfig"


class ProcessingJobInputs(VpcInputs, JobInputs):
    """The program, its instances, its network and its keys."""

    defaults_sections = ("ProcessingJob",)

    role: str = option(
        "",
        "The ARN of the IAM role that the job acts as.",
        to="RoleArn",
        needed=True,
        role=Role.EXECUTION_ROLE,
        group=Group.ACCOUNT,
    )
    image: str = option("", "The image to run. Or give `framework`.", group=Group.PROGRAM, one_of="image")
    framework: str = option(
        "",
        "One of AWS's framework images, such as `sklearn` or `pytorch`.",
        group=Group.PROGRAM,
        one_of="image",
    )
    framework_version: str = option("", "The version of `framework`.", group=Group.PROGRAM, detail_of="image")
    py_version: str = option(
        "",
        "The framework image's Python, such as `py311`, where it has several.",
        group=Group.PROGRAM,
        detail_of="image",
    )
    entry_point: str = option(
        "",
        "The script to run, as a path within `source_dir`.",
        role=Role.SCRIPT | Role.STAGED,
        group=Group.PROGRAM,
    )
    source_dir: str = option(
        "",
        "The S3 URI of a .tar.gz of the code or, outside a pod, a folder.",
        role=Role.CODE,
        group=Group.PROGRAM,
        per_step=True,
    )
    environment: TextMap = option(
        {},
        "Environment variables. Anyone who may describe the job sees them.",
        role=Role.FOR_PROGRAM,
        to="Environment",
        group=Group.PROGRAM,
    )
    instance_type: InstanceTypes = option(
        DEFAULT_INSTANCE_TYPE, INSTANCE_TYPES_HELP, to=f"{CLUSTER}.InstanceType", group=Group.INSTANCES
    )
    volume_size: AtLeastOne = option(
        30, "Each instance's disk, in GB.", to=f"{CLUSTER}.VolumeSizeInGB", group=Group.INSTANCES
    )
    max_run_time: RunTime = option(
        86400,
        "Seconds after which the job is stopped, which fails it.",
        to="StoppingCondition.MaxRuntimeInSeconds",
        role=Role.COST,
        group=Group.LIMITS,
    )
    network_isolation: bool = option(
        True,
        "Cut the program off from the network, S3 included.",
        to="NetworkConfig.EnableNetworkIsolation",
        group=Group.NETWORK,
    )
    resource_encryption_key: str = option(
        "",
        "The KMS key for the disks.",
        to=f"{CLUSTER}.VolumeKmsKeyId",
        role=Role.VOLUME_KEY,
        group=Group.NETWORK,
    )
    output_encryption_key: str = option(
        "",
        "The KMS key for the output in S3.",
        to="ProcessingOutputConfig.KmsKeyId",
        role=Role.OUTPUT_KEY,
        group=Group.NETWORK,
    )
