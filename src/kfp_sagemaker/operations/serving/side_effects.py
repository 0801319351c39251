"""Finds what an update would lose or swap without having named it. Each function yields the refusals."""

from collections.abc import Collection, Iterator, Mapping

from kfp_sagemaker.aws.instance_choices import variant_types
from kfp_sagemaker.aws.resources.served_models import variants_of
from kfp_sagemaker.aws.validation.instance_rules import has_local_disks
from kfp_sagemaker.aws.validation.parts import RequestPart
from kfp_sagemaker.step.inputs import Map


def unfit_key(before: Map, after: Map) -> Iterator[str]:
    """A volume key that carries over to a new instance type which it cannot protect."""
    for instance_type in sorted(_types_in(after) - _types_in(before)):
        if before.get("KmsKeyId") and after.get("KmsKeyId") and has_local_disks(RequestPart(instance_type)):
            yield (
                f"it has a volume key, which does not cover the local disks of {instance_type}. "
                "Choose a type without local disks, or remove the key with "
                "request_overrides={CreateEndpointConfig: {KmsKeyId: null}}."
            )


def outdated_pools(
    before: Map, after: Map, former_names: Mapping[str, str], with_new_pools: Collection[str]
) -> Iterator[str]:
    """An instance pool that keeps a model of its own, while its variant gets a new one.

    Args:
        former_names: The live name of each variant that the update renames, by its new name.
        with_new_pools: The variants whose pools the update names.
    """
    old_models = {each["VariantName"]: each.get("ModelName") for each in variants_of(before)}
    for variant in variants_of(after):
        name = variant["VariantName"]
        if name in with_new_pools or variant.get("ModelName") == old_models.get(former_names.get(name, name)):
            continue
        for pool in variant.get("InstancePools", []):
            if model := pool.get("ModelNameOverride"):
                yield (
                    f"an instance pool of {name} has its own model, {model}, and would go on serving it. "
                    "Give the variant's InstancePools in request_overrides, or an instance type instead."
                )


def lost_autoscaling(
    before: Map, after: Map, former_names: Mapping[str, str], scaled: Collection[str]
) -> Iterator[str]:
    """Autoscaling that would stop working. `scaled` names the live variants that have some."""
    for new_name, name in former_names.items():
        if name in scaled:
            yield (
                f"its variant {name} has autoscaling, which is lost if it becomes {new_name}. "
                "Keep the name, or give autoscaling."
            )
    changes_kind = ("AsyncInferenceConfig" in before) != ("AsyncInferenceConfig" in after)
    if changes_kind and any(variant["VariantName"] in scaled for variant in variants_of(after)):
        yield "asynchronous and real-time endpoints scale by different metrics. Give autoscaling too."


def _types_in(config: Map) -> set[str]:
    return {each for variant in variants_of(config) for each in variant_types(variant)}
