"""A variant whose instances come from a training plan."""

from kfp_sagemaker.aws.instance_choices import variant_types
from kfp_sagemaker.aws.resources.kinds import ENDPOINT
from kfp_sagemaker.aws.resources.training_plans import RESERVATION
from kfp_sagemaker.local.sagemaker import training_plans
from kfp_sagemaker.local.service import Service
from kfp_sagemaker.local.storage.records import Document


def plan_arn(state: Document) -> str:
    """The plan that a variant names, or ""."""
    return str(state.get(RESERVATION, {}).get("MlReservationArn", ""))


def require_fitting_plans(service: Service, deployment: Document) -> None:
    """Refuses a deployment that names a plan which it cannot use."""
    for state in filter(plan_arn, deployment["variants"]):
        for instance_type in variant_types(state):
            training_plans.require_fit(service, plan_arn(state), "endpoint", instance_type)


def free_instances(service: Service, arn: str) -> int:
    """What the plan has left, beside the new fleets of updates too, which its description does not count."""
    incoming = sum(
        state.get("CurrentInstanceCount", 0)
        for endpoint in service.records.select(ENDPOINT.api, "status = 'Updating'")
        for state in (endpoint.body.get("IncomingDeployment") or {}).get("variants", [])
        if plan_arn(state) == arn
    )
    return max(0, int(_plan(service, arn).get("AvailableInstanceCount", 0)) - incoming)


def has_expired(service: Service, state: Document) -> bool:
    return bool(plan_arn(state)) and _plan(service, plan_arn(state)).get("Status") != "Active"


def described(service: Service, state: Document) -> Document:
    """A variant's state, with its plan's counts as DescribeEndpoint gives them."""
    if not (arn := plan_arn(state)):
        return state
    counts = {
        "TotalInstanceCount": _plan(service, arn).get("TotalInstanceCount", 0),
        "AvailableInstanceCount": free_instances(service, arn),
        "UsedByCurrentEndpoint": state.get("CurrentInstanceCount", 0),
    }
    return state | {RESERVATION: state[RESERVATION] | counts}


def _plan(service: Service, arn: str) -> Document:
    return training_plans.by_arn(service, arn) or {}
