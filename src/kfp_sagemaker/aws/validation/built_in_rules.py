"""What AWS asks of a training job that runs one of its built-in algorithms."""

from collections.abc import Iterator

from kfp_sagemaker.aws.framework_images import built_in_algorithm, is_legacy_xgboost
from kfp_sagemaker.aws.image_tables import registry_accounts
from kfp_sagemaker.aws.instance_choices import has_gpu
from kfp_sagemaker.aws.validation.constraints import Violation
from kfp_sagemaker.aws.validation.instance_rules import alternatives
from kfp_sagemaker.aws.validation.parts import RequestPart

_CHECKPOINTING = ("image-classification", "object-detection", "semantic-segmentation", "xgboost")
# The guide lists image-classification too, but AWS's own sample pipeline trains it on a CPU.
_GPU_ONLY = ("object-detection", "semantic-segmentation", "seq2seq")
_ONE_INSTANCE = ("lda", "object2vec", "semantic-segmentation", "seq2seq")
_FILE_MODE_ONLY = ("forecasting-deepar", "ipinsights", "object2vec", "seq2seq")


def built_in_of(image: RequestPart) -> str:
    """The name of the built-in algorithm in an image, or "".

    Only AWS's own registries count. A user's repository called `xgboost` may hold anything.
    """
    uri = image.otherwise("")
    name = built_in_algorithm(uri)
    return name if name and uri.partition(".")[0] in registry_accounts(name) else ""


def hyperparameters_of(job: RequestPart) -> RequestPart:
    """The fixed hyperparameters of a training job, or of a tuning job's definition of its trials."""
    return job["StaticHyperParameters" if job.path else "HyperParameters"]


def own_program_fields(job: RequestPart) -> list[RequestPart]:
    """The fields that make an image run the user's program in place of its algorithm, if one is set."""
    return [
        hyperparameters_of(job)["sagemaker_program"],
        job["Environment"]["SAGEMAKER_PROGRAM"],
        job["AlgorithmSpecification"]["ContainerEntrypoint"],
    ]


def built_in(job: RequestPart) -> Iterator[Violation]:
    image = job["AlgorithmSpecification"]["TrainingImage"]
    if name := built_in_of(image):
        yield from _program(job, name, image)
        yield from _instances(job, name, image)


def _program(job: RequestPart, name: str, image: RequestPart) -> Iterator[Violation]:
    algorithm, channels = job["AlgorithmSpecification"], job["InputDataConfig"]
    if definitions := algorithm["MetricDefinitions"]:
        message = (
            f"AWS defines the metrics of its {name} image, and refuses yours, in script mode too. "
            "Remove them, or use another image."
        )
        yield definitions.refusal(message, image, rule="built-in-metrics")
    script = hyperparameters_of(job)["sagemaker_program"]
    has_script_mode = name == "xgboost" and not is_legacy_xgboost(image.value)
    if script and not has_script_mode and not algorithm["ContainerEntrypoint"]:
        message = (
            f"this {name} image runs only AWS's own algorithm, and no script. "
            "Leave the script out, or choose a framework's image, such as sklearn or xgboost 1.7-1."
        )
        yield script.refusal(message, image, algorithm["ContainerEntrypoint"], rule="entry-point")
    own_program = own_program_fields(job)
    if any(own_program):
        return
    if not any(channel["ChannelName"].value == "train" for channel in channels):
        message = f"AWS's {name} reads its data from a channel called train. Add one, or rename yours."
        yield channels.refusal(message, image, *own_program, rule="built-in-channel")
    for channel in channels:
        mode = channel["InputMode"] or algorithm["TrainingInputMode"]
        if mode.value == "Pipe" and name in _FILE_MODE_ONLY:
            message = f"AWS's {name} reads no pipe. Set it to File."
            yield mode.refusal(message, image, *own_program, rule="built-in-input-mode")


def _instances(job: RequestPart, name: str, image: RequestPart) -> Iterator[Violation]:
    for instance_type in alternatives(job, "InstanceType"):
        if name in _GPU_ONLY and not has_gpu(instance_type.value):
            message = f"AWS trains {name} on a GPU only. Choose an ml.g or ml.p type."
            yield instance_type.refusal(message, image, rule="built-in-instances")
    for count in alternatives(job, "InstanceCount"):
        if name in _ONE_INSTANCE and count.value > 1:
            message = f"AWS trains {name} on one instance only. Set it to 1."
            yield count.refusal(message, image, rule="built-in-instances")
    spot, wait = job["EnableManagedSpotTraining"], job["StoppingCondition"]["MaxWaitTimeInSeconds"]
    if spot and wait.otherwise(0) > 3600 and (name not in _CHECKPOINTING or is_legacy_xgboost(image.value)):
        message = (
            f"this {name} image saves no checkpoints, so AWS allows a spot job one hour. "
            "Set the wait and the run time to 3600 or less, or use no spot instances."
        )
        yield wait.refusal(message, spot, image, rule="built-in-spot-wait")
