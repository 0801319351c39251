"""Checks a whole request: against botocore's model, and against the rules that the model cannot express.

Those rules come from the model's prose, AWS's guide, the source of AWS's images, and refusals by AWS that
users have published. Each `*_rules` module holds those of one subject.
"""

import re
from dataclasses import replace
from functools import partial

from kfp_sagemaker.aws.validation import (
    account_rules,
    component_rules,
    endpoint_rules,
    model_rules,
    processing_rules,
    training_rules,
    transform_rules,
    tuning_rules,
)
from kfp_sagemaker.aws.validation.constraints import Request, Violation, violations
from kfp_sagemaker.aws.validation.parts import Rule, applied, checked_part

_RULES: dict[str, tuple[Rule, ...]] = {
    "CreateTrainingJob": (*training_rules.RULES, *training_rules.SINGLE_JOB_RULES),
    "CreateHyperParameterTuningJob": tuning_rules.RULES,
    "CreateTransformJob": transform_rules.RULES,
    "CreateProcessingJob": processing_rules.RULES,
    "CreateModel": model_rules.RULES,
    "CreateEndpointConfig": endpoint_rules.CONFIG_RULES,
    "CreateEndpoint": endpoint_rules.ROLLOUT_RULES,
    "UpdateEndpoint": endpoint_rules.ROLLOUT_RULES,
    "CreateInferenceComponent": component_rules.CREATE_RULES,
    "UpdateInferenceComponent": component_rules.UPDATE_RULES,
}
_INSTANCE_TYPE = re.compile(r"ml\.[a-z]+\d[a-z0-9-]*\.(medium|large|\d*xlarge|metal[\w-]*)")


def request_violations(
    operation: str, request: Request, region: str = "", service: str = "sagemaker"
) -> list[Violation]:
    """Every refusal and warning that the request gives by itself. A blank `region` is not known."""
    found = [_allowing_new_instance_types(each) for each in violations(operation, request, service)]
    if service != "sagemaker":
        return found
    root = checked_part(request, found)
    found += applied(account_rules.RULES, root)
    if operation in _RULES:
        found += applied((*_RULES[operation], partial(account_rules.regions, region=region)), root)
    if operation == "CreateHyperParameterTuningJob":
        for definition in tuning_rules.definitions_of(root):
            found += applied(training_rules.RULES, definition)
    return found


def _allowing_new_instance_types(violation: Violation) -> Violation:
    """Makes a warning of a well-formed instance type that botocore lacks, since AWS keeps adding types."""
    is_instance_type = violation.kind == "enum" and any(map(_INSTANCE_TYPE.fullmatch, violation.limit))
    if is_instance_type and _INSTANCE_TYPE.fullmatch(violation.value):
        return replace(violation, kind="warning", rule="new-instance-type")
    return violation
