"""What makes a search the same search. A retry finds it by a hash of this, under any release."""

from typing import Any, Literal

from pydantic import BaseModel

from kfp_sagemaker.search.study import Study

# A study that names no strategy is still hashed with this one, or the searches that it began would be lost.
FORMER_DEFAULT = "tpe"
# These count even at their defaults, as they always have. Never add to them: any other key counts only where
# it differs from its default, so that a new one leaves running searches as they are.
_ALWAYS_COUNTED = {
    *("type", "low", "high", "log", "step", "reverse_log", "mean", "sd", "values", "value", "metric"),
    *("direction", "take", "goal", "rule", "min_steps", "max_steps", "min_trials", "reduction_factor"),
    *("layers_per_stage", "max_layers_per_stage", "outputs", "construction", "parameter_limits"),
    *("envelopecell", "max_filter_prune", "skip", "iterations", "steps", "first_steps", "final_steps"),
    *("batch_size", "dataset", "data_dir", "input_size", "output_size", "gpus", "gpu_usage", "log_stats"),
}
_STUDY_KEYS = {"strategy", "max_trials", "seed", "settings"}
_HANDLED_KEYS = {"objective", "early_stopping", "space", "job", "parallel"}
_HANDLED_KEYS |= {"max_failures", "max_seconds", "max_billable_seconds"}


def identity_of(part: BaseModel, mode: Literal["python", "json"] = "python") -> dict[str, Any]:
    changed = part.model_dump(mode=mode, exclude_defaults=True)
    return part.model_dump(mode=mode, include=_ALWAYS_COUNTED) | changed


def study_identity(study: Study) -> dict[str, Any]:
    """The limits are left out, so that a search can be resumed with more room."""
    return study.model_dump(include=_STUDY_KEYS) | {
        **study.model_dump(exclude_defaults=True, exclude=_HANDLED_KEYS),
        "strategy": study.strategy if study.names_its_strategy else FORMER_DEFAULT,
        "objective": identity_of(study.objective),
        "early_stopping": study.early_stopping and identity_of(study.early_stopping),
        **{f"space.{name}": identity_of(domain) for name, domain in study.space.items()},
    }
