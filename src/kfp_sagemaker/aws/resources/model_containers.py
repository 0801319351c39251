"""The containers that a model really runs, which may be those of a version in the registry."""

from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources.kinds import MODEL_VERSION
from kfp_sagemaker.aws.resources.resource import Description, find


def resolved_containers(aws: Aws, model: Description) -> list[Description]:
    """A model's containers. Those of a version stand in for one that names it, and get its variables."""
    containers = []
    for own in filter(None, [model.get("PrimaryContainer"), *model.get("Containers", [])]):
        package = own.get(MODEL_VERSION.name_field)
        version = (find(aws, MODEL_VERSION, package) if package else None) or {}
        for each in version.get("InferenceSpecification", {}).get("Containers") or [own]:
            containers.append(
                each | {"Environment": each.get("Environment", {}) | own.get("Environment", {})}
            )
    return containers
