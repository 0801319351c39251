"""The name of every rule, as a refusal shows it and `skip_checks` takes it.

Users write these names in their pipelines, so a name never changes. docs/reference/checks.md says what each
rule asks, and a test holds that page and the source to this list.
"""

import re

from kfp_sagemaker.core.errors import InputError, near_miss, quoted
from kfp_sagemaker.core.problems import ALL_RULES

# What AWS is certain to refuse or fail.
REFUSALS = (
    # Any request
    "api-enum",
    "api-limit",
    "api-pattern",
    "duplicate-name",
    "image-digest",  # It refuses only to reuse a job.
    "image-isolation",
    "image-region",
    "image-registry",
    "registry-needs-vpc",
    "reserved-tag",
    "secret-in-clear",  # Ours, and only for a pipeline that goes to a cluster.
    "vpc-ids",
    # A job's instances
    "instance-fields",
    "instance-preferences",
    "instances-required",
    "training-plan",
    "volume-key",
    "volume-required",
    "volume-size",
    # Training
    "channel-groups",
    "channel-source",
    "fast-file-manifest",
    "file-system-vpc",
    "image-or-algorithm",
    "max-run-time",
    "metric-regex",
    "pipe-only",
    "profiling-interval",
    "spot-wait",
    "spot-warm-pool",
    # Your own code
    "code-isolation",
    "entry-point",
    "one-letter-name",
    "requirements-file",
    "requirements-isolation",
    "script-argument",
    "tensorflow-model-dir",
    "torchrun",
    # Built-in algorithms
    "built-in-channel",
    "built-in-input-mode",
    "built-in-instances",
    "built-in-metrics",
    "built-in-model-data",
    "built-in-objective",
    "built-in-payload",
    "built-in-spot-wait",
    "legacy-xgboost",
    "xgboost-channel",
    "xgboost-hyperparameter",
    "xgboost-tunable",
    # Tuning
    "best-trial-model",
    "grid-ranges",
    "hyperband",
    "hyperparameter-count",
    "parallel-trials",
    "range-bounds",
    "range-count",
    "trial-combinations",
    "trial-count",
    "tuned-and-static",
    "tuning-definitions",
    "tuning-environment",
    "tuning-objective",
    "tuning-time",
    "warm-start-objective",
    "warm-start-parameters",
    "warm-start-parent",
    "warm-start-trials",
    # Processing
    "feature-store-output",
    "processing-folder",
    "processing-location",
    "shared-folder",
    # Batch transform
    "filter-format",
    "filter-ranges",
    "filter-syntax",
    "join-format",
    "transform-instances",
    "transform-manifest",
    "transform-model",
    "transform-payload",
    # Models
    "container-hostnames",
    "model-archive",
    "model-containers",
    "model-data",
    "model-environment",
    "similar-name",
    # Endpoints
    "canary-serverless",
    "config-isolation",
    "elastic-inference",
    "instance-scaling",
    "rollback-alarm",
    "rollout-policy",
    "rollout-step",
    "rollout-timeout",
    "serverless-concurrency",
    "serverless-features",
    "serverless-memory",
    "serverless-model",
    "shadow-variants",
    "update-deleted-config",
    "update-to-serverless",
    "update-unknown-fields",
    "update-variant-names",
    "update-volume-key",
    "variant-instances",
    "variant-model",
    "variant-routing",
    "variant-volume",
    "variant-weights",
    # Inference components
    "adapter-fields",
    "component-endpoint",
    "component-resources",
    "component-specification",
)

# What may go wrong, where neither the request nor a source settles it.
WARNINGS = (
    "adapter-extras",
    "archive-name",
    "async-capture",
    "channel-sources",
    "component-instance-type",
    "component-no-copies",
    "debugger",
    "empty-archive",
    "endpoint-key",
    "metric-count",
    "mixed-processors",
    "new-instance-type",
    "repeated-pool",
    "resource-configs",
    "resource-region",
    "rollout-fleet",
    "rollout-size-missing",
    "serverless-instance-fields",
    "serverless-rollout",
    "trial-quota",
    "warm-start-identical",
    "warm-start-settings",
    "xgboost-content-type",
    "xgboost-script-tunable",
)

RULE_NAMES = frozenset((*REFUSALS, *WARNINGS))

# For these refusals AWS accepts a training or transform job, starts its instances, and then fails it.
FAILS_THE_JOB = frozenset(
    ("code-isolation", "entry-point", "filter-ranges", "xgboost-channel", "xgboost-hyperparameter")
)


def read_skipped(text: str) -> frozenset[str]:
    """The rules that the text of `skip_checks` names, in any letter case, between commas or spaces.

    Raises:
        InputError: A name is no rule's, so a slip of the pen would have left the rule in force.
    """
    known = RULE_NAMES | {ALL_RULES}
    names = {word: word.lower().replace("_", "-") for word in re.findall(r"[^\s,]+", text)}
    faults = []
    for word, name in names.items():
        if name not in known:
            remedy = near_miss(name, sorted(known)) or " Use the name that the refusal shows, or all."
            faults.append(f"there is no rule {quoted(word)}.{remedy}")
    if faults:
        raise InputError(*faults)
    return frozenset(names.values())
