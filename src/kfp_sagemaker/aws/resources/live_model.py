"""Finds the model that an endpoint serves. Where that cannot be told, it raises instead of finding none."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from operator import itemgetter

from kfp_sagemaker.aws.client import s3_files
from kfp_sagemaker.aws.client.session import Aws, AwsError
from kfp_sagemaker.aws.resources import served_models
from kfp_sagemaker.aws.resources.components import hosts_components
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG, MODEL
from kfp_sagemaker.aws.resources.model_files import files_of
from kfp_sagemaker.aws.resources.registry import containers_of, describe_version
from kfp_sagemaker.aws.resources.resource import Description, Resource, find
from kfp_sagemaker.core.errors import InputError, ServiceError, near_miss, quoted

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LiveModel:
    """What an endpoint serves.

    Attributes:
        containers: The model's. One that names a model package is replaced by that package's containers.
        version: The description of the version that the model comes from, or {}.
    """

    endpoint: Description
    containers: list[Description]
    version: Description


def live_model(aws: Aws, name: str, variant_name: str = "") -> LiveModel | None:
    """Returns None only if there is no such endpoint. A blank variant is the one with the most traffic."""
    endpoint = find(aws, ENDPOINT, name)
    if endpoint and endpoint[ENDPOINT.status_field] == "Deleting":
        endpoint = Resource(aws, ENDPOINT, {ENDPOINT.name_field: name}).watch()
    if not endpoint:
        return None
    status, config_name = endpoint[ENDPOINT.status_field], endpoint[ENDPOINT_CONFIG.name_field]
    if status == "Failed":
        raise ServiceError(
            f"The endpoint {name} has failed, and serves no model. {endpoint.get('FailureReason', '')}"
            "\nDeploy a model that works. Or, to start again with no baseline, run delete_endpoint."
        )
    if status != "InService":
        log.info("The endpoint %s is %s. Taking the model of its config %s.", name, status, config_name)
    config = find(aws, ENDPOINT_CONFIG, config_name)
    if not config or config["CreationTime"] > endpoint["LastModifiedTime"]:
        raise _untraceable(name, f"its config {config_name}")
    model_name = _model_name(endpoint, config, variant_name)
    model = find(aws, MODEL, model_name)
    # An endpoint keeps what it has loaded, whatever has taken the model's name since.
    if not model or model["CreationTime"] > max(config["CreationTime"], endpoint["CreationTime"]):
        raise _untraceable(name, f"its model {model_name}")
    containers, packages = [], []
    for container in model.get("Containers") or [model["PrimaryContainer"]]:
        if not (package_name := container.get("ModelPackageName")):
            containers.append(container)
        elif package := describe_version(aws, package_name):
            packages.append(package)
            own = containers_of(package, container.get("InferenceSpecificationName", ""))
            containers += [container] if files_of(container) else own
        else:
            raise _untraceable(name, f"its model's version {package_name}")
    if not packages:
        packages = [describe_version(aws, arn) or {} for arn in served_models.versions_of(aws, [model])]
    # A model of several versions has the metrics of none of them.
    return LiveModel(endpoint, containers, packages[0] if len(packages) == 1 else {})


def is_multi_model(model: Description) -> bool:
    """Whether each call must name one of a model's archives. It may be a request or a description."""
    containers = model.get("Containers") or [model.get("PrimaryContainer") or {}]
    return any(each.get("Mode") == "MultiModel" for each in containers)


def serves_many_models(aws: Aws, endpoint: Description) -> bool:
    """Whether callers choose among inference components or archives. False if the step may not find out."""
    try:
        config = find(aws, ENDPOINT_CONFIG, endpoint[ENDPOINT_CONFIG.name_field]) or {}
        models = (find(aws, MODEL, name) or {} for name in served_models.model_names(config))
        return hosts_components(config) or any(map(is_multi_model, models))
    except AwsError as error:
        if not error.denied:
            raise
        log.info("The endpoint %s is taken to serve one model. %s", endpoint[ENDPOINT.name_field], error)
        return False


def is_overwritten(aws: Aws, uri: str, endpoint: Description) -> bool:
    """Whether a model's files were written after the endpoint last changed, and so are not what it loaded."""
    if endpoint[ENDPOINT.status_field] == "Creating":
        return False
    with suppress(AwsError, InputError):  # Only the model's role has to be able to list them.
        objects = s3_files.objects_under(aws, uri)
        own = [item for rest, item in objects.items() if uri.endswith("/") or not rest]
        return any(item["LastModified"] > endpoint["LastModifiedTime"] for item in own)
    return False


def _model_name(endpoint: Description, config: Description, variant_name: str) -> str:
    name = endpoint[ENDPOINT.name_field]
    variants = {each["VariantName"]: each for each in config["ProductionVariants"]}
    if variant_name and variant_name not in variants:
        remedy = near_miss(variant_name, variants) or f" It has {', '.join(variants)}."
        raise InputError(f"variant_name: the endpoint {name} has no variant {quoted(variant_name)}.{remedy}")
    weights = {key: each.get("InitialVariantWeight", 1) for key, each in variants.items()}
    for each in endpoint.get("ProductionVariants", []):
        if each["VariantName"] in weights and "CurrentWeight" in each:
            weights[each["VariantName"]] = each["CurrentWeight"]
    busiest = [key for key in weights if weights[key] == max(weights.values())]
    models = {_model_of(variants[key]) for key in ([variant_name] if variant_name else busiest)}
    if len(models) > 1:
        raise InputError(
            f"variant_name: {' and '.join(busiest)} of the endpoint {name} serve different models, and get "
            "the same share of its traffic. Name one."
        )
    if not (model := models.pop()):
        raise ServiceError(
            f"The endpoint {name} serves inference components, and no model of its own. Give group instead, "
            f"or give `evaluate` the baseline's URI. `kfp-sagemaker endpoints {name}` shows what they serve."
        )
    return str(model)


def _model_of(variant: Description) -> str:
    """A variant's own model or, if every pool has another in its place, that of the preferred pool."""
    own = variant.get("ModelName", "")
    pools = sorted(variant.get("InstancePools", []), key=itemgetter("Priority"))
    served = [pool.get("ModelNameOverride") or own for pool in pools]
    return str(served[0] if own and served and own not in served else own)


def _untraceable(endpoint_name: str, part: str) -> ServiceError:
    return ServiceError(
        f"The endpoint {endpoint_name} exists, but {part} was deleted or created again, so nothing says "
        "what it serves. Give group instead, or deploy again."
    )
