"""The rules of an endpoint's config, and of its rollout: the steps in which an update shifts traffic."""

from collections.abc import Iterator

from kfp_sagemaker.aws.validation.constraints import Request, Violation, violations
from kfp_sagemaker.aws.validation.instance_rules import has_local_disks, mixed_processors
from kfp_sagemaker.aws.validation.parts import RequestPart, applied, checked_part, repeated

LARGEST_STEP_PERCENT = 50


def rollout_warnings(request: Request, config: Request) -> list[Violation]:
    """Checks a CreateEndpoint or UpdateEndpoint request against the config that it deploys.

    These are only warnings, since the fleet that the update meets may have another size than the config's.
    """
    variants = checked_part(config, violations("CreateEndpointConfig", config))["ProductionVariants"]

    def rule(endpoint: RequestPart) -> Iterator[Violation]:
        rollout = endpoint["DeploymentConfig"]
        for variant in variants:
            if variant["ServerlessConfig"] and rollout:
                message = "AWS shifts traffic in steps only between instances, and may ignore it. Remove it."
                yield rollout.warning(message, rule="serverless-rollout")
            if count := variant["InitialInstanceCount"].value:
                for size, message in unfit_steps(rollout, variant["VariantName"].value, count):
                    yield size.warning(message, rule="rollout-fleet")

    return applied([rule], checked_part(request, violations("UpdateEndpoint", request)))


def unfit_steps(rollout: RequestPart, variant_name: str, *counts: int) -> Iterator[tuple[RequestPart, str]]:
    """Each step given in instances that suits none of the variant's possible `counts`, and why."""
    for size, least in _step_sizes(rollout):
        if size["Type"].value != "INSTANCE_COUNT":
            continue
        percents = (100 * size["Value"].value / count for count in counts)
        if not any(least <= percent <= LARGEST_STEP_PERCENT for percent in percents):
            message = (
                f"AWS takes {_share(least)} of a variant's instances, and {variant_name} has {counts[0]}. "
                "Change one of the numbers."
            )
            yield size["Value"], message


def type_fields(variant: RequestPart) -> list[RequestPart]:
    """Each field of a variant that names an instance type: its own, or those of its pools."""
    return [each["InstanceType"] for each in (variant, *variant["InstancePools"]) if each["InstanceType"]]


def _variants(config: RequestPart) -> Iterator[Violation]:
    variants, shadows = config["ProductionVariants"], config["ShadowProductionVariants"]
    related = [each[key] for each in variants for key in ("VariantName", "InitialVariantWeight", "ModelName")]
    for name in repeated(variant["VariantName"] for variant in variants):
        yield name.refusal("another variant has this name. Rename one.", *related, rule="duplicate-name")
    weights = [variant["InitialVariantWeight"] for variant in variants]
    if weights and not any(weight.otherwise(1) for weight in weights):
        message = "every weight is 0, so no variant would be called. Raise one."
        yield weights[0].refusal(message, *related, rule="variant-weights")
    if shadows and len([*variants, *shadows]) > 2:
        message = "AWS allows one shadow variant, beside one that serves. Remove the others."
        yield shadows.refusal(message, *related, rule="shadow-variants")
    if (isolated := config["EnableNetworkIsolation"]) and any(each["ModelName"] for each in variants):
        message = "AWS takes it here only for inference components. Set it on the model."
        yield isolated.refusal(message, *related, rule="config-isolation")
    for variant in variants:
        if not variant["ModelName"] and not (role := config["ExecutionRoleArn"]):
            message = "AWS needs it, or the config's ExecutionRoleArn. Give one."
            yield variant["ModelName"].refusal(message, role, rule="variant-model")


def _instances(config: RequestPart) -> Iterator[Violation]:
    for variant in config["ProductionVariants"]:
        instance_type, serverless = variant["InstanceType"], variant["ServerlessConfig"]
        pools = variant["InstancePools"]
        if (instance_type.is_given or pools.is_given) == serverless.is_given:
            message = "a variant needs an InstanceType or a ServerlessConfig. Give one."
            yield instance_type.refusal(message, serverless, pools, rule="variant-instances")
        elif instance_type.is_given and pools.is_given:
            message = "AWS refuses it beside InstancePools. Remove one, as null does in request_overrides."
            yield instance_type.refusal(message, pools, rule="variant-instances")
        elif (instance_type or pools) and not (count := variant["InitialInstanceCount"]).is_given:
            message = "a variant with instances needs an InitialInstanceCount. Give it."
            yield count.refusal(message, rule="variant-instances")
        if accelerator := variant["AcceleratorType"]:
            message = "AWS has retired Elastic Inference. Remove it, and choose a GPU instance."
            yield accelerator.refusal(message, rule="elastic-inference")


def _pools(config: RequestPart) -> Iterator[Violation]:
    for variant in config["ProductionVariants"]:
        for key in ("InstanceType", "Priority"):
            for field in repeated(pool[key] for pool in variant["InstancePools"]):
                message = f"another pool has this {key}, and AWS may refuse that. Give each pool its own."
                yield field.warning(message, rule="repeated-pool")
        sharing = [pool for pool in variant["InstancePools"] if not pool["ModelNameOverride"]]
        yield from mixed_processors(sharing)


def _scaling(config: RequestPart) -> Iterator[Violation]:
    for variant in config["ProductionVariants"]:
        scaling, model = variant["ManagedInstanceScaling"], variant["ModelName"]
        if model and scaling["Status"].value == "ENABLED" and not variant["ServerlessConfig"]:
            message = (
                "ManagedInstanceScaling is only supported for inference component endpoints. "
                "Remove it, and scale this variant with autoscaling."
            )
            yield scaling.refusal(message, model, rule="instance-scaling")
        least, most = scaling["MinInstanceCount"], scaling["MaxInstanceCount"]
        if least and most and least.value > most.value:
            message = f"it is above the MaxInstanceCount of {most.value}. Lower it."
            yield least.refusal(message, most, rule="variant-instances")


def _routing(config: RequestPart) -> Iterator[Violation]:
    for variant in config["ProductionVariants"]:
        routing = variant["RoutingConfig"]
        strategy, settings = routing["RoutingStrategy"], routing["PrefixAwareRoutingConfig"]
        if (strategy.value == "PREFIX_AWARE") != settings.is_given:
            message = "AWS takes it with the strategy PREFIX_AWARE, and only then. Give both, or neither."
            yield settings.refusal(message, strategy, rule="variant-routing")


def _training_plans(config: RequestPart) -> Iterator[Violation]:
    reservations = (variant["CapacityReservationConfig"] for variant in config["ProductionVariants"])
    plans = [each["MlReservationArn"] for each in reservations if each["MlReservationArn"]]
    for plan in plans:
        if plan.value != plans[0].value:
            message = "AWS takes one training plan for an endpoint. Name the same one, or use two endpoints."
            yield plan.refusal(message, plans[0], rule="training-plan")
    for variant in config["ProductionVariants"]:
        reservation, pools = variant["CapacityReservationConfig"], variant["InstancePools"]
        remedy = "or leave the plan out. Null in request_overrides removes a live one."
        if reservation and (serverless := variant["ServerlessConfig"]):
            message = f"a plan reserves instances, and a serverless variant has none. Give a type, {remedy}"
            yield reservation.refusal(message, serverless, rule="training-plan")
        elif reservation and len(list(pools)) > 1:
            message = (
                f"a plan holds the variant to its instances, so no other type is used. Give one, {remedy}"
            )
            yield reservation.refusal(message, pools, rule="training-plan")


def _disks(config: RequestPart) -> Iterator[Violation]:
    for variant in config["ProductionVariants"]:
        # The first such type stands for the rest, since the remedy is the same.
        instance_type = next(filter(has_local_disks, type_fields(variant)), None)
        if instance_type is None:
            continue
        remedy = "Remove it, or choose a type without local disks."
        if size := variant["VolumeSizeInGB"]:
            message = f"AWS refuses it for {instance_type.value}, which has local disks. {remedy}"
            yield size.refusal(message, instance_type, rule="variant-volume")
        if key := config["KmsKeyId"]:
            message = (
                f"it does not cover {instance_type.value}'s local disks, and AWS may refuse it. {remedy}"
            )
            yield key.warning(message, instance_type, rule="endpoint-key")


def _serverless(config: RequestPart) -> Iterator[Violation]:
    variants = config["ProductionVariants"]
    for variant in variants:
        settings = variant["ServerlessConfig"]
        if not settings.is_given:
            continue
        if len(list(variants)) > 1:
            message = "a serverless endpoint has one variant only."
            models = (each["ModelName"] for each in variants)
            yield settings.refusal(message, *models, rule="serverless-features")
        for key in (
            *("AsyncInferenceConfig", "DataCaptureConfig", "VpcConfig"),
            *("ShadowProductionVariants", "CrossRegionTrafficConfig"),
        ):
            if config[key].is_given:
                message = "a serverless endpoint does not support it. Drop one."
                yield config[key].refusal(message, settings, rule="serverless-features")
        for key in (
            *("InitialInstanceCount", "VolumeSizeInGB", "ManagedInstanceScaling"),
            "VariantInstanceProvisionTimeoutInSeconds",
        ):
            if variant[key]:
                message = "a serverless endpoint has no instances, so AWS ignores or refuses it. Remove it."
                yield variant[key].warning(message, settings, rule="serverless-instance-fields")
        if (memory := settings["MemorySizeInMB"]).value % 1024:
            message = f"AWS takes steps of 1024. Set it to {(memory.value // 1024 + 1) * 1024}."
            yield memory.refusal(message, rule="serverless-memory")
        provisioned, most = settings["ProvisionedConcurrency"], settings["MaxConcurrency"]
        if provisioned.otherwise(0) > most.value:
            message = f"AWS allows no more than the MaxConcurrency of {most.value}. Lower it."
            yield provisioned.refusal(message, most, rule="serverless-concurrency")


def _capture(config: RequestPart) -> Iterator[Violation]:
    capture, asynchronous = config["DataCaptureConfig"], config["AsyncInferenceConfig"]
    if asynchronous and capture and capture["EnableCapture"].otherwise(True):
        message = (
            "AWS's guide lists no data capture for an asynchronous endpoint, so AWS may refuse it or record "
            "nothing. Its requests and replies are in S3 in any case."
        )
        yield capture.warning(message, asynchronous, rule="async-capture")


def _rollout(endpoint: RequestPart) -> Iterator[Violation]:
    rollout = endpoint["DeploymentConfig"]
    blue_green, rolling = rollout["BlueGreenUpdatePolicy"], rollout["RollingUpdatePolicy"]
    routing = blue_green["TrafficRoutingConfiguration"]
    if blue_green and rolling:
        message = "AWS takes one policy, and there is a BlueGreenUpdatePolicy too. Keep one."
        yield rolling.refusal(message, rule="rollout-policy")
    for kind, key in (("CANARY", "CanarySize"), ("LINEAR", "LinearStepSize")):
        if routing["Type"].value == kind and not routing[key]:
            message = f"AWS documents no default for the type {kind}. Give a Type and a Value."
            yield routing[key].warning(message, rule="rollout-size-missing")
    for size, least in _step_sizes(rollout):
        is_percent = size["Type"].value == "CAPACITY_PERCENT"
        if is_percent and not least <= size["Value"].value <= LARGEST_STEP_PERCENT:
            message = f"AWS takes {_share(least)} of the fleet. Choose a value in that range."
            yield size["Value"].refusal(message, rule="rollout-step")
    waits = blue_green["TerminationWaitInSeconds"].otherwise(0)
    waits += routing["WaitIntervalInSeconds"].otherwise(0)
    if (timeout := blue_green["MaximumExecutionTimeoutInSeconds"]) and timeout.value <= waits:
        message = f"the waits alone take {waits} s, so the update would time out. Raise it."
        yield timeout.refusal(message, rule="rollout-timeout")


def _step_sizes(rollout: RequestPart) -> list[tuple[RequestPart, int]]:
    """Each field that can size a step, with the least share of the fleet that it may be, in percent."""
    routing = rollout["BlueGreenUpdatePolicy"]["TrafficRoutingConfiguration"]
    batch = rollout["RollingUpdatePolicy"]["MaximumBatchSize"]
    return [(routing["CanarySize"], 0), (routing["LinearStepSize"], 10), (batch, 5)]


def _share(least: int) -> str:
    return f"{least}% to {LARGEST_STEP_PERCENT}%" if least else f"at most {LARGEST_STEP_PERCENT}%"


CONFIG_RULES = (
    _variants,
    _instances,
    _pools,
    _scaling,
    _routing,
    _training_plans,
    _disks,
    _serverless,
    _capture,
)
ROLLOUT_RULES = (_rollout,)
