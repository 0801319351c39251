"""Creating, updating and deleting endpoints."""

from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG, MODEL
from kfp_sagemaker.core import clock
from kfp_sagemaker.local.errors import Failure, invalid
from kfp_sagemaker.local.sagemaker.hosting import autoscaling, instances, reservations
from kfp_sagemaker.local.sagemaker.hosting.components import changes as component_changes
from kfp_sagemaker.local.sagemaker.hosting.components import placement
from kfp_sagemaker.local.sagemaker.hosting.fleets import Fleet, LiveEndpoint, TrafficSplit, live, served_model
from kfp_sagemaker.local.sagemaker.hosting.models import containers_of, model_names
from kfp_sagemaker.local.sagemaker.hosting.rollback_alarms import require_no_metric_math
from kfp_sagemaker.local.sagemaker.hosting.traffic_shifts import (
    deployment_config,
    pending_summary,
    shift_traffic,
)
from kfp_sagemaker.local.sagemaker.resources import named_by, new_record, require, require_in_service
from kfp_sagemaker.local.service import ApiCall, ApiHandler, Service
from kfp_sagemaker.local.storage.records import Document, Record

_BUSY = ("Creating", "Updating", "RollingBack")


def _create(call: ApiCall) -> Document:
    service = call.service
    endpoint = new_record(service, call.caller, ENDPOINT, call.request)
    _adopt(endpoint, _deployment(call))
    instances.check_fleet_quota(service, endpoint, endpoint.body["Deployment"])
    if "DeploymentConfig" in call.request:
        endpoint.body["LastDeploymentConfig"] = call.request["DeploymentConfig"]
    service.records.save(endpoint, "Creating")
    service.spawn(_bring_up(service, endpoint))
    return endpoint.body


async def _bring_up(service: Service, endpoint: Record) -> None:
    fleet = live(service, endpoint).fleet
    endpoint.body["ProductionVariants"] = fleet.deployment["variants"]  # They part when they are stored.
    try:
        _provision(service, endpoint, fleet.deployment)
        await fleet.start()
    except Exception as error:
        await fleet.close()
        service.records.save(endpoint, "Failed", FailureReason=service.failure_reason(error))
    else:
        service.records.save(endpoint, "InService")


def _provision(service: Service, endpoint: Record, deployment: Document) -> None:
    """Finds a new fleet's instances. Their type decides which model a variant with pools serves."""
    instances.provision(service, endpoint, deployment)
    for state in deployment["variants"]:
        _show_images(deployment, state)


def _deployment(call: ApiCall) -> Document:
    """A copy of all that the endpoint needs, since its configuration and models may be deleted under it."""
    config = named_by(call, ENDPOINT_CONFIG).body
    deployment: Document = {
        "config": config,
        "models": {},
        "pool_models": {},
        "image_maps": [call.caller.image_map],
        "variants": [_variant_state(variant) for variant in config["ProductionVariants"]],
    }
    for state in deployment["variants"]:
        for pool, name in model_names(state).items():
            model = require(call.service, MODEL, name)
            deployment["image_maps"].append(model.image_map)
            if pool:
                deployment["pool_models"].setdefault(state["VariantName"], {})[pool] = model.body
            else:
                deployment["models"][state["VariantName"]] = model.body
        _show_images(deployment, state)
    reservations.require_fitting_plans(call.service, deployment)
    return deployment


def _show_images(deployment: Document, state: Document) -> None:
    if model := served_model(deployment, state):
        images = [container["Image"] for container in containers_of(model) if "Image" in container]
        state["DeployedImages"] = [{"SpecifiedImage": image} for image in images]


def _variant_state(variant: Document) -> Document:
    state = dict(variant)
    if "InstancePools" in variant:
        state["InstancePools"] = [pool | {"CurrentInstanceCount": 0} for pool in variant["InstancePools"]]
    _set(state, "Weight", float(variant.get("InitialVariantWeight", 1)))
    if "ServerlessConfig" in variant:
        _set(state, "ServerlessConfig", variant["ServerlessConfig"])
    else:
        _set(state, "InstanceCount", variant.get("InitialInstanceCount", 1))
    return state


def _set(state: Document, name: str, value: object) -> None:
    state[f"Current{name}"] = state[f"Desired{name}"] = value


def _adopt(endpoint: Record, deployment: Document) -> None:
    """Make the endpoint's description that of a deployment."""
    config, body = deployment["config"], endpoint.body
    for field in ("DataCaptureConfig", "AsyncInferenceConfig"):
        body.pop(field, None)
    body.update(
        Deployment=deployment,
        EndpointConfigName=config["EndpointConfigName"],
        ProductionVariants=deployment["variants"],
    )
    if "AsyncInferenceConfig" in config:
        body["AsyncInferenceConfig"] = config["AsyncInferenceConfig"]
    if capture := config.get("DataCaptureConfig"):
        enabled = capture.get("EnableCapture", True)
        body["DataCaptureConfig"] = {
            "KmsKeyId": "",
            **capture,
            "EnableCapture": enabled,
            "CaptureStatus": "Started" if enabled else "Stopped",
            "CurrentSamplingPercentage": capture["InitialSamplingPercentage"],
        }


def _update(call: ApiCall) -> Document:
    request, endpoint = call.request, require_in_service(named_by(call, ENDPOINT))
    body, deployment = endpoint.body, _deployment(call)
    if request["EndpointConfigName"] == body["EndpointConfigName"]:
        in_use = deployment["config"]["EndpointConfigArn"]
        raise invalid(
            f'Cannot update endpoint "{endpoint.arn}" '
            f'with the currently in use endpoint configuration "{in_use}".'
        )
    autoscaling.refuse_changing_scaled(
        call.service, endpoint, body["Deployment"]["config"], deployment["config"]
    )
    placement.refuse_stranding(call.service, endpoint, deployment)
    if request.get("RetainAllVariantProperties"):
        _retain(request, body["Deployment"]["variants"], deployment["variants"])
    policy = deployment_config(request, body)
    require_no_metric_math(call.service, policy)
    instances.check_fleet_quota(call.service, endpoint, deployment)
    body.pop("LastDeploymentConfig", None)
    body.pop("FailureReason", None)
    if policy:
        body["LastDeploymentConfig"] = policy
    body["PendingDeploymentSummary"] = pending_summary(deployment, "Creating", 0, clock.now())
    call.service.records.save(endpoint, "Updating", IncomingDeployment=deployment)
    call.service.spawn(_roll_out(call.service, endpoint, deployment))
    return body


def _retain(request: Document, old: list[Document], new: list[Document]) -> None:
    excluded = {item["VariantPropertyType"] for item in request.get("ExcludeRetainedVariantProperties", [])}
    previous = {state["VariantName"]: state for state in old}
    for state in new:
        for name in ("Weight", "InstanceCount"):
            field, before = f"Desired{name}", previous.get(state["VariantName"], {})
            if field not in excluded and field in before and field in state:
                _set(state, name, before[field])


async def _roll_out(service: Service, endpoint: Record, deployment: Document) -> None:
    """Start the new fleet, move the traffic over, and only then retire the fleet that lost."""
    running, fleet = live(service, endpoint), Fleet(service, endpoint, deployment)
    running.incoming = fleet
    over = {"IncomingDeployment": None, "PendingDeploymentSummary": None}
    try:
        _provision(service, endpoint, deployment)
        placement.carry_over(service, endpoint, deployment)
        await fleet.start()
        await shift_traffic(service, endpoint, running, deployment)
    except Exception as error:
        running.split = TrafficSplit()
        reason = service.failure_reason(error)
        service.records.save(endpoint, "RollingBack", FailureReason=reason, **over)
    else:
        running.fleet, running.incoming, running.split = fleet, running.fleet, TrafficSplit()
        _adopt(endpoint, deployment)
        service.records.save(endpoint, "Updating", **over)
    await running.incoming.retire()
    running.incoming = None
    service.records.save(endpoint, "InService")


def _describe(call: ApiCall) -> Document:
    endpoint = named_by(call, ENDPOINT)
    if endpoint.status == "Updating":
        live(call.service, endpoint).split.note_look()
    variants = [reservations.described(call.service, state) for state in endpoint.body["ProductionVariants"]]
    return endpoint.body | {"ProductionVariants": variants}


def _update_weights(call: ApiCall) -> Document:
    endpoint = require_in_service(named_by(call, ENDPOINT))
    states = instances.variant_states(endpoint)
    changes = {change["VariantName"]: change for change in call.request["DesiredWeightsAndCapacities"]}
    if unknown := sorted(changes.keys() - states.keys()):
        raise invalid(f"The variant name(s) {unknown} is/are not present within endpoint {endpoint.name}.")
    if not any({**state, **changes.get(name, {})}["DesiredWeight"] for name, state in states.items()):
        raise invalid("At least one variant must have a weight above 0.")
    for name, change in changes.items():
        if "DesiredWeight" in change:
            _set(states[name], "Weight", change["DesiredWeight"])
        if "DesiredInstanceCount" in change and "ServerlessConfig" not in states[name]:
            try:
                instances.resize(call.service, endpoint, states[name], change["DesiredInstanceCount"])
            except Failure as failure:
                endpoint.body["FailureReason"] = str(failure)
        if "ServerlessUpdateConfig" in change and (current := states[name].get("CurrentServerlessConfig")):
            _set(states[name], "ServerlessConfig", current | change["ServerlessUpdateConfig"])
    instances.show_rescaling(call.service, endpoint)
    return endpoint.body


def _delete(call: ApiCall) -> None:
    endpoint = named_by(call, ENDPOINT)
    if endpoint.status in _BUSY:
        raise invalid(f'Cannot update in-progress endpoint "{endpoint.arn}".')
    if endpoint.status != "Deleting":
        autoscaling.deregister_all(call.service, endpoint)
        call.service.records.save(endpoint, "Deleting")
        call.service.spawn(_take_down(call.service, endpoint))


async def _take_down(service: Service, endpoint: Record) -> None:
    await component_changes.leave_behind(service, endpoint)
    await live(service, endpoint).fleet.retire()
    del service.running(LiveEndpoint)[endpoint.arn]
    service.records.delete(endpoint)


def resume(service: Service) -> None:
    """Take up the changes that the last service's end caught under way."""
    for endpoint in service.records.select(ENDPOINT.api, "status NOT IN ('InService', 'Failed')"):
        if endpoint.status == "Deleting":
            service.records.delete(endpoint)
        elif endpoint.status == "Creating":
            service.spawn(_bring_up(service, endpoint))
        elif deployment := endpoint.body.get("IncomingDeployment"):
            service.spawn(_roll_out(service, endpoint, deployment))
        else:
            service.records.save(endpoint, "InService")
    component_changes.resume(service)


OPERATIONS: dict[str, ApiHandler] = {
    "CreateEndpoint": _create,
    "DescribeEndpoint": _describe,
    "UpdateEndpoint": _update,
    "UpdateEndpointWeightsAndCapacities": _update_weights,
    "DeleteEndpoint": _delete,
}
