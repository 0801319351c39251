"""Reads a CreateHyperParameterTuningJob request, or its manifest for AWS's Kubernetes controller."""

from typing import Any

from kfp_sagemaker.aws.controller_manifests import read_manifest
from kfp_sagemaker.aws.resources.kinds import TUNING
from kfp_sagemaker.aws.validation.tuning_rules import EPOCH_NAMES
from kfp_sagemaker.core.errors import InputError, quoted
from kfp_sagemaker.importers.study_file import FilePart, Unsupported, checked

_STRATEGIES = {"bayesian": "bayesian", "random": "random", "grid": "grid", "hyperband": "random"}
_RANGES = {"ContinuousParameterRanges": "float", "IntegerParameterRanges": "int"}
# AWS does not publish its rule for the scaling type Auto. Ours takes a log scale from this ratio up.
_AUTO_LOG_RATIO = 100

# Where a training job definition keeps what `search` takes as an input.
_INPUTS = {
    "image": ("AlgorithmSpecification", "TrainingImage"),
    "algorithm_name": ("AlgorithmSpecification", "AlgorithmName"),
    "training_input_mode": ("AlgorithmSpecification", "TrainingInputMode"),
    "metric_definitions": ("AlgorithmSpecification", "MetricDefinitions"),
    "hyperparameters": ("StaticHyperParameters",),
    "role": ("RoleArn",),
    "channels": ("InputDataConfig",),
    "model_artifact_path": ("OutputDataConfig", "S3OutputPath"),
    "output_encryption_key": ("OutputDataConfig", "KmsKeyId"),
    "instance_type": ("ResourceConfig", "InstanceType"),
    "instance_count": ("ResourceConfig", "InstanceCount"),
    "volume_size": ("ResourceConfig", "VolumeSizeInGB"),
    "resource_encryption_key": ("ResourceConfig", "VolumeKmsKeyId"),
    "max_run_time": ("StoppingCondition", "MaxRuntimeInSeconds"),
    "max_wait_time": ("StoppingCondition", "MaxWaitTimeInSeconds"),
    "spot_instance": ("EnableManagedSpotTraining",),
    "network_isolation": ("EnableNetworkIsolation",),
    "traffic_encryption": ("EnableInterContainerTrafficEncryption",),
    "checkpoint_config": ("CheckpointConfig",),
    "environment": ("Environment",),
}
_FLEXIBLE = "HyperParameterTuningResourceConfig"
_TUNING_ONLY = ("DefinitionName", "TuningObjective", "HyperParameterRanges", _FLEXIBLE)


def read_tuning_manifest(root: FilePart) -> dict[str, Any]:
    try:
        kind, request, region = read_manifest(root.fields)
    except InputError as error:
        raise root.fatal("kind", str(error)) from None
    if kind is not TUNING:
        raise root.fatal("kind", f"a {kind.noun} is no study. Run it with submit.")
    if region:
        message = f"the manifest puts the job in {quoted(region)}. Give the input region to place a search."
        root.require("metadata", message, "region")
    return read_tuning_request(FilePart(root.file, request, ("spec",)))


def read_tuning_request(root: FilePart) -> dict[str, Any]:
    """Also reads a bare HyperParameterTuningJobConfig, and what Describe returns."""
    config = root.part("HyperParameterTuningJobConfig") if "ParameterRanges" not in root else root
    definition = _only_definition(root)
    objective = _either(definition, "TuningObjective", config, "HyperParameterTuningJobObjective")
    limits, completion = config.part("ResourceLimits"), config.part("TuningJobCompletionCriteria")
    strategy = config.text("Strategy", "Bayesian")
    if strategy.lower() not in _STRATEGIES:
        raise config.fatal(
            "Strategy", f"the strategy {strategy!r} is not Bayesian, Random, Grid or Hyperband."
        )
    if "WarmStartConfig" in root:
        root.refuse(
            "WarmStartConfig",
            "a search starts from earlier searches, not from tuning jobs. Remove it and give the input "
            "warm_start, or run the request with submit.",
        )
    _check_completion(completion)
    if "HyperParameterTuningJobName" in root:
        root.note("HyperParameterTuningJobName", "the name is left out; the input job_name names a search.")
    return {
        "strategy": _STRATEGIES[strategy.lower()],
        "max_trials": limits.number("MaxNumberOfTrainingJobs"),
        "parallel": limits.number("MaxParallelTrainingJobs"),
        "max_seconds": limits.number("MaxRuntimeInSeconds"),
        "seed": config.number("RandomSeed"),
        "objective": {
            "metric": objective.text("MetricName"),
            "direction": objective.text("Type"),
            "goal": completion.number("TargetObjectiveMetricValue"),
        },
        "space": _space(_either(definition, "HyperParameterRanges", config, "ParameterRanges")),
        "early_stopping": _early_stopping(config, definition),
        "job": _job(root, definition),
    }


def _check_completion(completion: FilePart) -> None:
    """Refuses the criteria that a search lacks, since it would run and bill trials that they spare."""
    convergence = completion.part("ConvergenceDetected").text("CompleteOnConvergence", "Disabled")
    is_set = {
        "BestObjectiveNotImproving": bool(completion.part("BestObjectiveNotImproving").fields),
        "ConvergenceDetected": convergence.lower() != "disabled",
    }
    for key in filter(is_set.get, is_set):
        completion.require(
            key,
            f"a search cannot end by {key}, and would run all its trials. "
            "Give the input max_trials, or run the request with submit.",
            "max_trials",
        )
    completion.note_others("TargetObjectiveMetricValue", *is_set)


def _either(first: FilePart, first_key: str, second: FilePart, second_key: str) -> FilePart:
    return first.part(first_key) if first_key in first else second.part(second_key)


def _only_definition(root: FilePart) -> FilePart:
    definitions = root.parts("TrainingJobDefinitions")
    if len(definitions) > 1:
        raise root.fatal(
            "TrainingJobDefinitions",
            "a search runs one program. Make a study of each training job definition.",
        )
    return definitions[0] if definitions else root.part("TrainingJobDefinition")


def _space(ranges: FilePart) -> dict[str, Any]:
    space: dict[str, Any] = {}
    for key in ranges.fields:
        if key not in (*_RANGES, "CategoricalParameterRanges"):
            if ranges.fields[key]:
                ranges.refuse(key, f"{key} cannot be carried over. Give each parameter a range or a list.")
            continue
        for entry in ranges.parts(key):
            name = entry.text("Name")
            if name in space:
                entry.refuse("Name", f"{name} has two ranges. Keep one.")
            try:
                choice = {"type": "choice", "values": entry.items("Values")}
                space[name] = checked(_range(entry, _RANGES[key]) if key in _RANGES else choice)
            except Unsupported as fault:
                entry.refuse("Name", f"{name}: {fault}.")
    return space


def _range(entry: FilePart, kind: str) -> dict[str, Any]:
    low, high = entry.number("MinValue"), entry.number("MaxValue")
    if low is None or high is None:
        raise Unsupported("a range needs MinValue and MaxValue")
    scaling = entry.text("ScalingType", "Auto").lower()
    if scaling == "auto" and 0 < low * _AUTO_LOG_RATIO <= high * (1 + 1e-9):
        entry.note(
            "ScalingType", f"Auto is read as a log scale, since {entry.text('Name')} spans 100 times or more."
        )
        scaling = "logarithmic"
    scales = {
        "auto": {},
        "linear": {},
        "logarithmic": {"log": True},
        "reverselogarithmic": {"reverse_log": True},
    }
    if scaling not in scales:
        raise Unsupported("ScalingType is not Auto, Linear, Logarithmic or ReverseLogarithmic")
    return {"type": kind, "low": low, "high": high, **scales[scaling]}


def _early_stopping(config: FilePart, definition: FilePart) -> dict[str, Any] | None:
    if config.text("Strategy", "").lower() != "hyperband":
        is_automatic = config.text("TrainingJobEarlyStoppingType", "").lower() == "auto"
        return {"rule": "median"} if is_automatic else None
    resources = config.part("StrategyConfig").part("HyperbandStrategyConfig")
    static = definition.part("StaticHyperParameters")
    most = resources.number("MaxResource") or next(filter(None, map(static.number, EPOCH_NAMES)), None)
    if most is None:
        raise config.fatal(
            "Strategy", "Hyperband needs MaxResource, or a static hyperparameter named epochs."
        )
    return {"rule": "hyperband", "min_steps": resources.number("MinResource") or 1, "max_steps": most}


def _resources(flexible: FilePart) -> dict[str, Any]:
    """The tuner's own choice of instances as a ResourceConfig, with all its types in InstanceType."""
    configs = flexible.parts("InstanceConfigs")
    resources = {
        key: value
        for key, value in flexible.fields.items()
        if key not in ("InstanceConfigs", "AllocationStrategy")
    }
    if not configs:
        return resources
    if len({(each.number("InstanceCount"), each.number("VolumeSizeInGB")) for each in configs}) > 1:
        flexible.refuse(
            "InstanceConfigs",
            "a search gives every type the same count and volume. Make them alike, "
            "or run the request with submit.",
        )
    types = ",".join(each.text("InstanceType", "") for each in configs)
    return resources | configs[0].fields | {"InstanceType": types}


def _job(root: FilePart, definition: FilePart) -> dict[str, Any]:
    """The definition as inputs of `search`. What has no input of its own goes into request_overrides."""
    if not definition.fields:
        return {}
    rest = {key: value for key, value in definition.fields.items() if key not in _TUNING_ONLY}
    if _FLEXIBLE in definition:
        rest["ResourceConfig"] = _resources(definition.part(_FLEXIBLE))
    job: dict[str, Any] = {"network_isolation": False}  # The API's default, unlike the input's.
    for name, (key, *inner) in _INPUTS.items():
        if inner and key in rest:
            rest[key] = dict(FilePart(root.file, rest[key], (*definition.path, key)).fields)
        if (value := rest.get(key, {}).pop(inner[0], None) if inner else rest.pop(key, None)) is not None:
            job[name] = value
    if "hyperparameters" in job:
        static = definition.part("StaticHyperParameters").fields
        job["hyperparameters"] = {name: static[name] for name in static if name != "_tuning_objective_metric"}
    if tags := {tag.text("Key"): tag.text("Value", "") for tag in root.parts("Tags")}:
        job["tags"] = tags
    if overrides := {key: value for key, value in rest.items() if value}:
        job["request_overrides"] = overrides
    return job
