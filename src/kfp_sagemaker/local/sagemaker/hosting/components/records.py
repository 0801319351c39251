"""What the service keeps of an inference component beside its description, and how it finds its relatives.

A record's `Deployment` holds the specifications with their models, as they were when they were deployed.
During an update, `IncomingDeployment` holds the new ones. `Change` names the change that is under way.
"""

from kfp_sagemaker.aws.resources.components import base_of
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, INFERENCE_COMPONENT, MODEL
from kfp_sagemaker.local.errors import invalid
from kfp_sagemaker.local.sagemaker.resources import require
from kfp_sagemaker.local.service import ApiCall, Service
from kfp_sagemaker.local.storage.records import Document, Record

CREATE, UPDATE, RESCALE, DELETE = "CREATE", "UPDATE", "UPDATE_RC", "DELETE"
_SPECIFICATION_FIELDS = ("Specification", "Specifications")


def new_deployment(call: ApiCall, endpoint: Record, request: Document) -> Document:
    """A copy of all that a component needs, since its models may be deleted under it."""
    given = {field: request[field] for field in _SPECIFICATION_FIELDS if field in request}
    config = endpoint.body["Deployment"]["config"]
    deployment: Document = {"given": given, "image_maps": [call.caller.image_map], "by_type": {}}
    for specification in given.get("Specifications") or [given.get("Specification", {})]:
        # A lone specification holds on every type.
        instance_type = specification.get("InstanceType", "") if "Specifications" in given else ""
        deployment["by_type"][instance_type] = entry = dict(specification)
        if base_of(request):
            if "ArtifactUrl" not in specification.get("Container", {}):
                raise invalid("An adapter's specification needs a Container with an ArtifactUrl.")
            continue
        if "ComputeResourceRequirements" not in specification:
            raise invalid("The specification of an inference component needs ComputeResourceRequirements.")
        if "ModelName" in specification:
            stored = require(call.service, MODEL, specification["ModelName"])
            deployment["image_maps"].append(stored.image_map)
            model = stored.body
        else:
            model = _model_of(specification.get("Container", {}), config)
        is_isolated = model.get("EnableNetworkIsolation") or config.get("EnableNetworkIsolation", False)
        entry["model"] = model | {"EnableNetworkIsolation": is_isolated}
    return deployment


def _model_of(container: Document, config: Document) -> Document:
    if "Image" not in container:
        raise invalid(
            "The specification of an inference component needs a ModelName, or a Container's Image."
        )
    definition = {"Image": container["Image"], "Environment": container.get("Environment", {})}
    if "ArtifactUrl" in container:
        definition["ModelDataUrl"] = container["ArtifactUrl"]
    return {"PrimaryContainer": definition, "ExecutionRoleArn": config.get("ExecutionRoleArn", "local")}


def adopt(component: Record, deployment: Document) -> None:
    """Makes the component's description that of a deployment."""
    for field in _SPECIFICATION_FIELDS:
        component.body.pop(field, None)
    for field, given in deployment["given"].items():
        is_list = isinstance(given, list)
        component.body[field] = [_described(each) for each in given] if is_list else _described(given)
    component.body["Deployment"] = deployment


def _described(specification: Document) -> Document:
    if "Image" not in (container := specification.get("Container", {})):
        return specification
    return specification | {
        "Container": container | {"DeployedImage": {"SpecifiedImage": container["Image"]}}
    }


def specification_on(deployment: Document, instance_type: str) -> Document:
    """What a deployment says for one instance type, or else its first specification."""
    by_type: dict[str, Document] = deployment["by_type"]
    return by_type.get(instance_type) or next(iter(by_type.values()))


def artifact_url(deployment: Document) -> str:
    """Where an adapter's files are."""
    return str(specification_on(deployment, "")["Container"]["ArtifactUrl"])


def endpoint_of(service: Service, component: Record) -> Record | None:
    """None for a component that DeleteEndpoint has left behind, even if the name is in use again."""
    endpoint = service.records.get(ENDPOINT.api, component.parent)
    is_its_own = endpoint and endpoint.body["CreationTime"] == component.body["EndpointCreationTime"]
    return endpoint if is_its_own else None


def components_on(service: Service, endpoint: Record) -> list[Record]:
    """An endpoint's bases and adapters, the oldest first."""
    listed = service.records.select(INFERENCE_COMPONENT.api, "parent = ? ORDER BY created", endpoint.name)
    return [each for each in listed if each.body["EndpointCreationTime"] == endpoint.body["CreationTime"]]


def base_record(service: Service, component: Record) -> Record:
    """An adapter's base, or the base itself. A base cannot be deleted before its adapters."""
    name = base_of(component.body)
    return require(service, INFERENCE_COMPONENT, name) if name else component


def adapter_records(service: Service, base: Record) -> list[Record]:
    neighbours = service.records.select(INFERENCE_COMPONENT.api, "parent = ? ORDER BY created", base.parent)
    return [each for each in neighbours if base_of(each.body) == base.name]


def require_at_rest(component: Record, verb: str) -> None:
    """Refuses a call for a component that is changing or has failed."""
    if component.status != "InService":
        state = "FAILED" if component.status == "Failed" else f"{component.body['Change']}_IN_PROGRESS"
        raise invalid(f'Cannot {verb} inference component "{component.arn}" while it is in state {state}.')
