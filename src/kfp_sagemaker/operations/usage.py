"""How each operation is introduced, in its `--help`, its reference page and its docstring.

The examples run on the local service, with the sample programs. Later ones use what earlier ones made.
"""

import json
import re
import shlex
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic.fields import FieldInfo

from kfp_sagemaker.step.definition import Operation


@dataclass(frozen=True)
class Usage:
    """An operation's example, and the order of its inputs.

    Attributes:
        example: Its inputs, which count as often needed.
        often: The other inputs that most people need.
        after: The operations whose examples have to run first, in order.
        own_title: The heading of the inputs that are in no shared group.
    """

    example: Mapping[str, Any]
    often: str = ""
    after: tuple[str, ...] = ()
    own_title: str = "Further settings"


_BUCKET = "s3://sagemaker-local"
_PROGRAM = {"image": "kfp-sagemaker-digits", "role": "arn:aws:iam::123456789012:role/local"}
_JOB = _PROGRAM | {"instance_type": "ml.m5.large"}
_OUT = {"model_artifact_path": f"{_BUCKET}/models"}
_ACCURACY = {"metric_definitions": {"accuracy": "name=value"}}
_MODEL = f"{_BUCKET}/models/digits/output/model.tar.gz"
_SCRIPT = "framework framework_version source_dir entry_point"
_ONE = ",".join(["0,0,0,9,9,0,0,0"] * 8)

USAGES = {
    "train": Usage(
        _JOB | {"job_name": "digits", "hyperparameters": {"epochs": 10}} | _ACCURACY | _OUT,
        f"{_SCRIPT} channels",
    ),
    "hyperparameter_tuning": Usage(
        _JOB
        | _ACCURACY
        | {"metric_name": "accuracy", "metric_type": "Maximize", "integer_parameters": {"epochs": [2, 10]}}
        | {"max_num_jobs": 2, "max_parallel_jobs": 2, "output_location": f"{_BUCKET}/models"},
        f"continuous_parameters categorical_parameters static_parameters {_SCRIPT} channels",
        own_title="The tuner",
    ),
    "model": Usage(_PROGRAM | {"model_artifact_url": _MODEL, "model_name": "digits"}, _SCRIPT, ("train",)),
    "deploy": Usage(
        {"endpoint_name": "digits", "model_name": "digits", "instance_type": "ml.m5.large"},
        "update_endpoint",
        ("train", "model"),
        "Scaling and traffic",
    ),
    "invoke": Usage(
        {"endpoint_name": "digits", "content_type": "text/csv", "body": _ONE},
        after=("train", "model", "deploy"),
    ),
    "gate": Usage(
        {"metrics": {"accuracy": 0.97}, "metric_name": "accuracy", "at_least": 0.95},
        "at_most",
        own_title="Against a baseline",
    ),
    "delete_endpoint": Usage({"endpoint_name": "digits"}),
    "process": Usage(
        _JOB
        | {"container_arguments": ["prepare"]}
        | {"output_config": {name: f"{_BUCKET}/digits/{name}" for name in ("train", "validation")}},
        f"input_config {_SCRIPT}",
    ),
    "batch_transform": Usage(
        {"model_name": "digits", "instance_type": "ml.m5.large"}
        | {"input_location": f"{_BUCKET}/digits/validation/", "content_type": "text/csv"}
        | {"split_type": "Line", "input_filter": "$[1:]", "output_location": f"{_BUCKET}/predictions"},
        after=("train", "model", "process"),
        own_title="Records and replies",
    ),
    "submit": Usage(
        {
            "request": {
                "AlgorithmSpecification": {"TrainingImage": _PROGRAM["image"], "TrainingInputMode": "File"},
                "RoleArn": _PROGRAM["role"],
                "OutputDataConfig": {"S3OutputPath": f"{_BUCKET}/models"},
                "ResourceConfig": {"InstanceType": "ml.m5.large", "InstanceCount": 1, "VolumeSizeInGB": 10},
                "StoppingCondition": {"MaxRuntimeInSeconds": 600},
            }
        }
    ),
    "stop_jobs": Usage({"run_key": "my-run"}),
    "search": Usage(
        _JOB
        | {"study": {"space": {"epochs": {"type": "int", "low": 2, "high": 10}}}}
        | {"metric_name": "accuracy", "metric_type": "Maximize", "max_trials": 2}
        | _OUT,
        f"parallel {_SCRIPT} channels",
        own_title="The search",
    ),
    "architecture_search": Usage(
        _JOB
        | {"image": "kfp-sagemaker-envelopenet"}
        | {"study": {"strategy": "envelopenet", "settings": {"layers_per_stage": [1], "outputs": [12]}}}
        | {"settings": {"iterations": 0, "steps": 5}}
        | _OUT,
        "channels",
    ),
    "benchmark": Usage(
        _JOB | {"image": "kfp-sagemaker-time-to-train", "runs": 3} | _OUT,
        f"hourly_price hyperparameters {_SCRIPT} channels",
        own_title="The runs",
    ),
    "download": Usage({"uri": _MODEL}, after=("train",)),
    "register_model": Usage(
        {"group": "digits", "image": _PROGRAM["image"], "model_artifact_url": _MODEL}
        | {"metrics": {"accuracy": 0.97}},
        f"approval_status {_SCRIPT}",
        ("train",),
        "The version",
    ),
    "set_approval": Usage(
        {"model_package_arn": "arn:aws:sagemaker:us-east-1:123456789012:model-package/digits/1"}
        | {"approval_status": "Approved"},
        after=("train", "register_model"),
    ),
    "get_model": Usage({"group": "digits"}, "version endpoint_name approval_status"),
    "check_drift": Usage(
        {"baseline": f"{_BUCKET}/digits/train/", "current": f"{_BUCKET}/digits/validation/"},
        "endpoint_name since",
        ("process",),
        "Columns and tests",
    ),
}

# Each is a pattern for the names of its inputs. An input goes into the first group that has it.
_GROUPS = {
    "The program": "image|algorithm_name|framework.*|py_version|entry_point|source_dir|distribution|"
    "container_.*|hyperparameters|environment|model_package|model_compression|secondary_containers",
    "Data and metrics": "channels|training_input_mode|metric_definitions|sample_log|.*_path",
    "Instances": "instance_type|instance_count|volume_size|keep_alive_period",
    "Variants": r"(model_name|variant_name|instance_type|initial_\w+)_\d",
    "Spot and checkpoints": "spot_instance|max_wait_time|checkpoint_.*",
    "Limits on time and cost": "max_(run_time|instance_hours|seconds|billable_seconds|tuning_time)",
    "Retries and reuse": "(run|step|loop)_key|on_cancel|quota_wait|capacity_retries|max_retry_attempts|reuse",
    "Names and tags": "job_name|name_prefix|endpoint_config_(name|tags)|tags",
    "Network and encryption": "vpc_.*|network_isolation|.*encryption.*",
    "The account": "role|region|assume_role|endpoint_url|defaults",
    "For special cases": r"dry_run|request_overrides|value_\d",
    "Legacy": r"data_location_\d|accelerator_type_\d|debug_.*|endpoint_tags",
}


def usage_of(operation: Operation[Any, Any]) -> Usage:
    return USAGES.get(operation.name, Usage({}))


def input_groups(operation: Operation[Any, Any]) -> dict[str, dict[str, FieldInfo]]:
    """Every input once, under its heading: the often needed ones first, and the legacy ones last."""
    usage, left = usage_of(operation), dict(operation.input_fields)
    required = [name for name, field in left.items() if field.is_required()]
    often = {
        name: left.pop(name) for name in dict.fromkeys([*usage.example, *required, *usage.often.split()])
    }
    groups = {"Most often needed": often}
    groups |= {title: {} for title in (usage.own_title, *_GROUPS)}
    for name, field in left.items():
        titles = (title for title, pattern in _GROUPS.items() if re.fullmatch(pattern, name))
        # `invoke` waits for a reply, where a job waits for spot instances.
        is_own = name == "max_wait_time" and "spot_instance" not in left
        groups[usage.own_title if is_own else next(titles, usage.own_title)][name] = field
    return {title: fields for title, fields in groups.items() if fields}


def example_command(operation: Operation[Any, Any]) -> str:
    lines = [f"kfp-sagemaker local exec -- kfp-sagemaker {operation.name}"]
    for name, value in usage_of(operation).example.items():
        text = value if isinstance(value, str) else _as_json(value)
        lines.append(f"  --{name} {shlex.quote(text)}".replace("\n", "\n  "))
    lines += ["  --data_output_path digits-model"] * ("data" in operation.outputs.model_fields)
    return " \\\n".join(lines)


def example_call(operation: Operation[Any, Any]) -> str:
    given = "".join(f"{name}={_as_json(value)},\n" for name, value in usage_of(operation).example.items())
    return f"components.{operation.name}(\n{textwrap.indent(given, ' ' * 4)})"


def _as_json(value: Any) -> str:
    line = json.dumps(value)
    return line if len(line) < 85 else json.dumps(value, indent=4)
