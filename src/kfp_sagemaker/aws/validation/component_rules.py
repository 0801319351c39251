"""The rules of an inference component. One that names a base is an adapter, and any other is a base."""

from collections.abc import Iterator

from kfp_sagemaker.aws.validation import account_rules
from kfp_sagemaker.aws.validation.constraints import Request, Violation
from kfp_sagemaker.aws.validation.endpoint_rules import LARGEST_STEP_PERCENT, type_fields
from kfp_sagemaker.aws.validation.parts import RequestPart, repeated
from kfp_sagemaker.core.errors import near_miss

_SMALLEST_BATCH_PERCENT = 5
_BATCH_SHARE = f"{_SMALLEST_BATCH_PERCENT}% to {LARGEST_STEP_PERCENT}% of the copies"


def placement_violations(request: Request, config: Request) -> Iterator[Violation]:
    """Checks a valid CreateInferenceComponent request against the config that its endpoint serves."""
    component = RequestPart(request)
    variants = {each["VariantName"].value: each for each in RequestPart(config)["ProductionVariants"]}
    name = component["VariantName"]
    if name and name.value not in variants:
        remedy = near_miss(name.value, variants) or f" It has {', '.join(variants)}."
        yield name.refusal(f"the endpoint has no such variant.{remedy}", rule="component-endpoint")
        return
    hosts = [variants[name.value]] if name else list(variants.values())
    if all(variant["ModelName"] for variant in hosts):
        message = (
            "Inference Components are not supported in this Endpoint, since its variant has a model of its "
            "own. Choose another endpoint_name, or remove this endpoint with delete_endpoint."
        )
        yield component["EndpointName"].refusal(message, rule="component-endpoint")
    elif name:
        yield from _against_the_variant(component, hosts[0])


def batch_violations(request: Request, live_copies: int) -> Iterator[Violation]:
    """Checks the rolling batch of a valid UpdateInferenceComponent request against the copies that run."""
    update = RequestPart(request)
    size = update["DeploymentConfig"]["RollingUpdatePolicy"]["MaximumBatchSize"]
    # AWS does not say whether it measures a batch against the old count or the new, so either will do.
    counts = {live_copies, update["RuntimeConfig"]["CopyCount"].otherwise(live_copies)}
    if size["Type"].value != "COPY_COUNT":
        return
    percents = [100 * size["Value"].value / count for count in counts if count]
    if any(_SMALLEST_BATCH_PERCENT <= percent <= LARGEST_STEP_PERCENT for percent in percents):
        return
    message = f"AWS takes {_BATCH_SHARE}, and the component has {live_copies}. Change one of the numbers."
    if min(counts) > 1:
        yield size["Value"].refusal(message, rule="rollout-step")
    else:  # No batch suits a single copy, and what AWS does then is not documented.
        yield size["Value"].warning(message, rule="rollout-fleet")


def _against_the_variant(component: RequestPart, variant: RequestPart) -> Iterator[Violation]:
    types = [each.value for each in type_fields(variant)]
    for specification in _specifications(component):
        if (instance_type := specification["InstanceType"]) and instance_type.value not in types:
            message = f"the variant runs on {', '.join(types)}, so no copy may ever use this specification."
            yield instance_type.warning(message, rule="component-instance-type")
        if not (resources := specification["ComputeResourceRequirements"]):
            continue
        partition, layouts = resources["AcceleratorPartitionType"], variant["AcceleratorPartitionLayouts"]
        if layouts and not partition:
            message = "the variant partitions its accelerators, so AWS needs it. Name one of its profiles."
            yield partition.refusal(message, rule="component-resources")
        elif partition and not layouts:
            message = "the variant has no AcceleratorPartitionLayouts. Remove it."
            yield partition.refusal(message, rule="component-resources")


def _specifications(component: RequestPart) -> list[RequestPart]:
    return [each for each in (component["Specification"], *component["Specifications"]) if each.is_given]


def _layout(component: RequestPart) -> Iterator[Violation]:
    single, listed = component["Specification"], component["Specifications"]
    if single.is_given and listed:
        message = "AWS takes one Specification or a list of them, not both. Remove one."
        yield listed.refusal(message, single, rule="component-specification")
    types = [each["InstanceType"] for each in listed]
    for instance_type in types:
        if len(types) > 1 and not instance_type.is_given:
            message = "AWS needs an InstanceType in each of several specifications. Give it."
            yield instance_type.refusal(message, rule="component-specification")
    for instance_type in repeated(types):
        message = "AWS takes one specification for each type. Remove one."
        yield instance_type.refusal(message, rule="component-specification")


def _resources(component: RequestPart) -> Iterator[Violation]:
    for specification in _specifications(component):
        resources = specification["ComputeResourceRequirements"]
        least, most = resources["MinMemoryRequiredInMb"], resources["MaxMemoryRequiredInMb"]
        if least and most and least.value > most.value:
            message = f"it is above the MaxMemoryRequiredInMb of {most.value}. Lower it."
            yield least.refusal(message, most, rule="component-resources")
        count = resources["NumberOfAcceleratorDevicesRequired"]
        if (partition := resources["AcceleratorPartitionType"]) and count.otherwise(1) != 1:
            message = "a component on a partition takes one accelerator. Set it to 1."
            yield count.refusal(message, partition, rule="component-resources")


def _containers(component: RequestPart) -> Iterator[Violation]:
    for specification in _specifications(component):
        container, base = specification["Container"], specification["BaseInferenceComponentName"]
        image, url = container["Image"], container["ArtifactUrl"]
        yield from account_rules.ecr_only(image)
        # An update with no image may be an adapter's, to which AWS's own SDK gives a folder.
        if image and not base and url.otherwise("").endswith("/"):
            message = "AWS needs one archive here. For a folder of weights, make a model and give its name."
            yield url.refusal(message, image, base, rule="model-data")


def _new_base(component: RequestPart) -> Iterator[Violation]:
    specifications = _specifications(component)
    if not specifications:
        message = "a component needs a Specification, with its model or its base. Give one."
        yield component["Specification"].refusal(message, rule="component-specification")
    bases = [each["BaseInferenceComponentName"] for each in specifications]
    if not specifications or any(bases):
        return
    for specification in specifications:
        model, image = specification["ModelName"], specification["Container"]["Image"]
        if not model and not image:
            message = "a component needs a model, a container with an image, or a base. Give one."
            yield model.refusal(message, image, *bases, rule="component-specification")
        if not (resources := specification["ComputeResourceRequirements"]).is_given:
            message = "AWS needs it for any component but an adapter. Give at least MinMemoryRequiredInMb."
            yield resources.refusal(message, *bases, rule="component-resources")
    for field in (component["VariantName"], component["RuntimeConfig"]):
        if not field.is_given:
            message = "AWS needs it for any component but an adapter. Give it."
            yield field.refusal(message, *bases, rule="component-specification")
    if (copies := component["RuntimeConfig"]["CopyCount"]).value == 0:
        message = "AWS may refuse to create a component with no copy. Start with 1, and scale it in later."
        yield copies.warning(message, rule="component-no-copies")


def _new_adapter(component: RequestPart) -> Iterator[Violation]:
    name = component["InferenceComponentName"]
    for specification in _specifications(component):
        if not (base := specification["BaseInferenceComponentName"]):
            continue
        if base.value == name.value:
            message = "an adapter cannot be its own base. Give the adapter another name."
            yield base.refusal(message, name, rule="adapter-fields")
        if not (url := specification["Container"]["ArtifactUrl"]):
            message = "an adapter needs the S3 URI of its weights. Give it."
            yield url.refusal(message, base, rule="adapter-fields")
        message = "an adapter runs in the copies of its base, so AWS ignores or refuses it. Remove it."
        for field in (
            *(component["VariantName"], component["RuntimeConfig"]),
            *(specification["ModelName"], specification["Container"]["Image"]),
        ):
            if field.is_given:
                yield field.warning(message, base, rule="adapter-extras")


def _adapter_resources(component: RequestPart) -> Iterator[Violation]:
    for specification in _specifications(component):
        base, resources = (
            specification["BaseInferenceComponentName"],
            specification["ComputeResourceRequirements"],
        )
        if base and resources.is_given:
            message = "an adapter uses the resources of its base. Remove it."
            yield resources.refusal(message, base, rule="adapter-fields")


def _rolling(component: RequestPart) -> Iterator[Violation]:
    policy = component["DeploymentConfig"]["RollingUpdatePolicy"]
    size = policy["MaximumBatchSize"]
    is_percent = size["Type"].value == "CAPACITY_PERCENT"
    if is_percent and not _SMALLEST_BATCH_PERCENT <= size["Value"].value <= LARGEST_STEP_PERCENT:
        message = f"AWS takes {_BATCH_SHARE}. Choose a value in that range."
        yield size["Value"].refusal(message, rule="rollout-step")
    timeout, wait = policy["MaximumExecutionTimeoutInSeconds"], policy["WaitIntervalInSeconds"]
    if timeout and timeout.value <= wait.otherwise(0):
        message = f"one wait alone takes {wait.value} s, so the update would time out. Raise it."
        yield timeout.refusal(message, wait, rule="rollout-timeout")


_ANY_REQUEST = (_layout, _resources, _containers, _adapter_resources)
CREATE_RULES = (*_ANY_REQUEST, _new_base, _new_adapter)
UPDATE_RULES = (*_ANY_REQUEST, _rolling)
