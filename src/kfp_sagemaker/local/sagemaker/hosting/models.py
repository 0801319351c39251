"""Models and endpoint configurations: plain records, checked against what they name."""

from functools import partial

from kfp_sagemaker.aws.resources.kinds import ENDPOINT_CONFIG, MODEL
from kfp_sagemaker.local.errors import invalid
from kfp_sagemaker.local.sagemaker.registry import containers_from
from kfp_sagemaker.local.sagemaker.resources import delete, new_record, require
from kfp_sagemaker.local.service import ApiCall, ApiHandler
from kfp_sagemaker.local.storage import transfer
from kfp_sagemaker.local.storage.records import Document


def containers_of(model: Document) -> list[Document]:
    """With those of a model package in place of its name."""
    if "ResolvedContainers" in model:
        return list(model["ResolvedContainers"])
    return [model["PrimaryContainer"]] if "PrimaryContainer" in model else model.get("Containers", [])


def is_multi_model(container: Document) -> bool:
    return container.get("Mode") == "MultiModel"


def model_names(variant: Document) -> dict[str, str]:
    """A variant's model under "", and each model that a pool has in its place under the pool's type."""
    pools = [pool for pool in variant.get("InstancePools", []) if "ModelNameOverride" in pool]
    own = {"": variant["ModelName"]} if "ModelName" in variant else {}
    return own | {pool["InstanceType"]: pool["ModelNameOverride"] for pool in pools}


def _create_model(call: ApiCall) -> Document:
    record = new_record(call.service, call.caller, MODEL, call.request)
    if any("ModelPackageName" in each for each in containers_of(record.body)):
        listed = [containers_from(call.service, each) for each in containers_of(record.body)]
        record.body["ResolvedContainers"] = [container for each in listed for container in each]
    for container in containers_of(record.body):
        source = container.get("ModelDataSource", {}).get("S3DataSource", {})
        is_prefix = source.get("S3DataType") == "S3Prefix" or is_multi_model(container)
        uri = container.get("ModelDataUrl") or source.get("S3Uri")
        if uri and not transfer.has_objects(call.service.objects, uri):
            raise invalid(f"Could not find model data at {uri}.")
        if uri and not is_prefix and not call.service.objects.find(*transfer.split_uri(uri)):
            raise invalid(f"Could not find model data at {uri}. It is a prefix: name the archive itself.")
    record.body.setdefault("EnableNetworkIsolation", False)
    call.service.records.save(record)
    return record.body


def _create_config(call: ApiCall) -> Document:
    record = new_record(call.service, call.caller, ENDPOINT_CONFIG, call.request)
    for variant in record.body["ProductionVariants"]:
        for name in model_names(variant).values():
            require(call.service, MODEL, name)
    call.service.records.save(record)
    return record.body


OPERATIONS: dict[str, ApiHandler] = {
    "CreateModel": _create_model,
    "DeleteModel": partial(delete, MODEL),
    "CreateEndpointConfig": _create_config,
    "DeleteEndpointConfig": partial(delete, ENDPOINT_CONFIG),
}
