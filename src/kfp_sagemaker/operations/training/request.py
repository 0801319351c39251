"""Drafts a training job, or a tuning job's definition of its trials."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from kfp_sagemaker.aws import framework_images
from kfp_sagemaker.aws.client.session import Aws, AwsError
from kfp_sagemaker.aws.resources.kinds import TRAINING, TUNING, ResourceKind
from kfp_sagemaker.aws.resources.resource import Description
from kfp_sagemaker.aws.script_arguments import PROGRAM
from kfp_sagemaker.core.secrets import remember
from kfp_sagemaker.metrics.scan.definitions import expand
from kfp_sagemaker.operations.training import script_mode_checks
from kfp_sagemaker.operations.training.inputs import TrainingSettings, TrainInputs
from kfp_sagemaker.operations.training.script_mode import (
    CODE_FOLDER,
    CODE_LOCATION,
    INSTANCE_TYPE,
    JobView,
    ScriptMode,
    script_request,
)
from kfp_sagemaker.step.creation import framework_image, put_vpc, refuse_unused
from kfp_sagemaker.step.draft import RequestDraft
from kfp_sagemaker.step.inputs import Map
from kfp_sagemaker.step.plan import Planner
from kfp_sagemaker.step.script import read_script
from kfp_sagemaker.step.short_forms import has_blank_uri, hyperparameter_texts

# `check_sample_log` refuses the other findings that show a wrong value, or none.
_WRONG_ON_THE_SAMPLE = {"missed_value", "grouped_digits", "mixed_phases"}
_InputsT = TypeVar("_InputsT", bound=TrainInputs)


@dataclass(frozen=True)
class Layout:
    """Where a kind of request describes the training job, and which input gives its hyperparameters."""

    kind: ResourceKind
    prefix: str
    parameters_field: str
    parameters_input: str


ONE_JOB = Layout(TRAINING, "", "HyperParameters", "hyperparameters")
TRIALS = Layout(
    TUNING, "TrainingJobDefinition.", "TrainingJobDefinition.StaticHyperParameters", "static_parameters"
)


def with_one_checkpoint_folder(inputs: _InputsT, planner: Planner) -> _InputsT:
    """Drops the team's checkpoint folder where the other input gives one. A `LocalPath` suits either."""
    if not inputs.checkpoint_prefix or "S3Uri" not in inputs.checkpoint_config:
        return inputs
    prefix, config = inputs.source_of("checkpoint_prefix"), inputs.source_of("checkpoint_config")
    if prefix < config:
        planner.defaults.taken.pop("checkpoint_prefix", None)
        return inputs.model_copy(update={"checkpoint_prefix": ""})
    if config < prefix:
        planner.defaults.taken.pop("checkpoint_config", None)
        rest = {key: value for key, value in inputs.checkpoint_config.items() if key != "S3Uri"}
        return inputs.model_copy(update={"checkpoint_config": rest})
    return inputs


def draft_training(inputs: TrainInputs, planner: Planner) -> tuple[RequestDraft, ScriptMode]:
    """Drafts a training job. Once it is named, `fit_to_image` completes it."""
    return draft_job(inputs, planner, ONE_JOB, inputs.hyperparameters, inputs.model_artifact_path)


def draft_job(
    inputs: TrainingSettings,
    planner: Planner,
    layout: Layout,
    hyperparameters: Map,
    output_path: str,
    objective: str = "",
) -> tuple[RequestDraft, ScriptMode]:
    """Drafts what a training job and a tuning job's trials have in common."""
    draft, prefix, field = RequestDraft(planner, layout.kind.create), layout.prefix, layout.parameters_field
    draft.take(inputs, prefix)
    put_vpc(draft, f"{prefix}VpcConfig", inputs.vpc_security_group_ids, inputs.vpc_subnets)
    _put_algorithm(inputs, planner, draft, f"{prefix}AlgorithmSpecification")
    _put_metrics(inputs, draft, f"{prefix}AlgorithmSpecification.MetricDefinitions", objective)
    parameters, code_channel = hyperparameter_texts(hyperparameters), list[Map]()
    if script := read_script(inputs.entry_point, inputs.source_dir, planner, modules=True):
        ours, code_channel = script_request(script, inputs, draft, output_path)
        # The hyperparameters of an earlier job name its code too, and this job's replaces that.
        named = parameters.get(PROGRAM, ours[PROGRAM]).strip('"')
        if named != ours[PROGRAM] and CODE_LOCATION not in parameters:
            message = f"its {PROGRAM} names another script than entry_point does. Keep one."
            planner.refuse(message, layout.parameters_input, "entry_point", "source_dir")
        parameters |= ours
    elif inputs.distribution:
        planner.refuse("distribution needs it. Name the script to run.", "entry_point", "distribution")
    channels = _located_channels(inputs, planner, draft, f"{prefix}InputDataConfig") + code_channel
    draft.put(field, parameters, layout.parameters_input)
    # The rules of built-in algorithms look at this field to tell script mode.
    draft.put(f"{field}.{PROGRAM}", None, "entry_point", "source_dir")
    # With several types none would be true. The toolkit counts the GPUs of the instance that it finds.
    if script and inputs.distribution and "," not in inputs.instance_type:
        draft.put(f"{field}.{INSTANCE_TYPE}", inputs.instance_type, "instance_type")
    draft.put(f"{prefix}InputDataConfig", channels, "channels", *_fillers_of_blank_channels(inputs))
    has_code = any(channel.get("ChannelName") == "code" for channel in channels)
    if CODE_FOLDER in parameters.get(CODE_LOCATION, "") and not has_code:
        message = (
            "the hyperparameters come from a job in script mode. Give its source_dir and entry_point too."
        )
        planner.refuse(message, "source_dir", "entry_point", layout.parameters_input, "channels")
    if inputs.spot_instance:
        draft.put(f"{prefix}StoppingCondition.MaxWaitTimeInSeconds", inputs.max_wait_time, "max_wait_time")
    return draft, ScriptMode(script, hyperparameters, secrets=planner.secrets)


def check_script(
    inputs: TrainingSettings, draft: RequestDraft, mode: ScriptMode, tuned_by: Mapping[str, str] = {}
) -> None:
    """Checks the script of a named request. `tuned_by` has the input that gave each range."""
    view, planner = JobView.of(draft.request), draft.planner
    parameters_input = (TRIALS if view.is_tuning else ONE_JOB).parameters_input
    given_by = dict.fromkeys(mode.given, parameters_input) | dict(tuned_by)
    given_by = {name: given_by.get(name, "request_overrides") for name in view.names}
    script_mode_checks.check_code(mode, view, bool(inputs.distribution), planner)
    script_mode_checks.check_names(mode, view, given_by, planner)
    script_mode_checks.check_values(mode, view, {}, given_by, planner)


def fit_to_image(draft: RequestDraft, mode: ScriptMode) -> None:
    """The stage after naming: writes the request in the way that the image's toolkit needs."""
    remember(draft.request)  # A secret is hidden as the user wrote it, as well as in its quotes.
    draft.request = mode.fitted(draft.request)
    if mode.script and mode.script.uri:
        is_tuning = JobView.of(draft.request).is_tuning
        for field in ["TrainingJobDefinition"] if is_tuning else ["HyperParameters", "Environment"]:
            draft.live_fields[field] = "is fitted to the script, once the step has looked into the code in S3"


def warn_of_spot_without_checkpoints(draft: RequestDraft) -> None:
    job = JobView.of(draft.request).job
    if job.get("EnableManagedSpotTraining") and not job.get("CheckpointConfig"):
        message = "without it, an interrupted spot job starts from the beginning."
        draft.planner.warn(message, "checkpoint_config", "checkpoint_prefix")


def _put_algorithm(inputs: TrainingSettings, planner: Planner, draft: RequestDraft, path: str) -> None:
    ways = {"image": inputs.image, "algorithm_name": inputs.algorithm_name, "framework": inputs.framework}
    chosen = next((name for name, value in ways.items() if value), "")
    image, built_in = inputs.image, framework_images.built_in_name(inputs.algorithm_name)
    if inputs.image and inputs.algorithm_name:
        # The retired components took both, and pipelines written for them rely on which one wins.
        planner.warn("it is ignored, because image is given.", "algorithm_name", "image")
    if inputs.image or (inputs.algorithm_name and built_in != inputs.framework.lower()):
        refuse_unused(inputs, planner, chosen, "framework")
    if not chosen:
        planner.refuse("give an image, a framework or an algorithm_name.", *ways)
    elif chosen == "algorithm_name" and not built_in:
        draft.put(f"{path}.AlgorithmName", inputs.algorithm_name, chosen)
    elif chosen != "image":
        variant = inputs.framework_version, inputs.py_version, inputs.instance_type
        image = framework_image(planner, built_in or inputs.framework, variant, "training", chosen, *ways)
    draft.put(f"{path}.TrainingImage", image, chosen or "image", *ways, "framework_version", "py_version")


def _put_metrics(inputs: TrainingSettings, draft: RequestDraft, path: str, objective: str) -> None:
    planner, definitions = draft.planner, []
    with planner.reading("metric_definitions"):
        definitions = expand(inputs.metric_definitions, objective=objective or None)
    draft.put(path, definitions, "metric_definitions")
    if inputs.sample_log and (definitions or not inputs.metric_definitions):
        from kfp_sagemaker.metrics.diagnose.analysis import check_sample_log

        with planner.reading("sample_log", "metric_definitions", "metric_name"):
            for warning in check_sample_log(definitions, inputs.sample_log):
                note = planner.refuse if warning.kind in _WRONG_ON_THE_SAMPLE else planner.warn
                note(str(warning), "sample_log", "metric_definitions", "metric_name")


def _located_channels(
    inputs: TrainingSettings, planner: Planner, draft: RequestDraft, path: str
) -> list[Map]:
    """The channels, with the URIs of data_location_1 to data_location_8. One that stays blank is left out."""
    channels = list(inputs.channels)
    names = [f"data_location_{number}" for number in range(1, 9)]
    for index, name in enumerate(names):
        if not (uri := getattr(inputs, name)):
            continue
        try:
            source = channels[index]["DataSource"]["S3DataSource"] | {"S3Uri": uri}
        except (IndexError, KeyError, TypeError):
            planner.refuse(f"channels has no S3 channel number {index + 1}. Add one there.", name, "channels")
        else:
            channels[index] = channels[index] | {"DataSource": {"S3DataSource": source}}
    kept = [index for index, channel in enumerate(channels) if not has_blank_uri(channel)]
    for place, name in enumerate(names[index] for index in kept if index < len(names)):
        sources = (name, "channels") if getattr(inputs, name) else ("channels", name)
        draft.put(f"{path}.{place}.DataSource.S3DataSource.S3Uri", None, *sources)
    return [channels[index] for index in kept]


def _fillers_of_blank_channels(inputs: TrainingSettings) -> list[str]:
    """The inputs that decide whether a channel is there. A compiler may not know their values yet."""
    numbered = enumerate(inputs.channels[:8], start=1)
    return [f"data_location_{number}" for number, channel in numbered if has_blank_uri(channel)]


def training_image(aws: Aws, job: Description) -> str:
    """The image that a training job ran, which for an algorithm resource takes a call."""
    algorithm = job.get("AlgorithmSpecification", {})
    if algorithm.get("TrainingImage") or not algorithm.get("AlgorithmName"):
        return str(algorithm.get("TrainingImage", ""))
    try:
        resource = aws.call("sagemaker", "DescribeAlgorithm", AlgorithmName=algorithm["AlgorithmName"])
    except AwsError:
        return ""  # A marketplace algorithm keeps its image to itself, and the job's result stands.
    return str(resource["TrainingSpecification"]["TrainingImage"])
