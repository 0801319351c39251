"""Finds the process that is to answer an invocation, or refuses the invocation as AWS does."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from aiohttp import web

from kfp_sagemaker.aws.resources.components import copy_counts
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, INFERENCE_COMPONENT
from kfp_sagemaker.local.cloudwatch import metrics
from kfp_sagemaker.local.errors import ApiError
from kfp_sagemaker.local.sagemaker.hosting import reservations, sleeping
from kfp_sagemaker.local.sagemaker.hosting.components import records
from kfp_sagemaker.local.sagemaker.hosting.components.adapters import adapter_headers
from kfp_sagemaker.local.sagemaker.hosting.components.copies import live_base
from kfp_sagemaker.local.sagemaker.hosting.containers import HEADER_PREFIX, Reply
from kfp_sagemaker.local.sagemaker.hosting.fleets import Variant, holds_components, live
from kfp_sagemaker.local.sagemaker.hosting.multi_model import TARGET_MODEL
from kfp_sagemaker.local.sagemaker.hosting.replicas import Replica
from kfp_sagemaker.local.sagemaker.hosting.servers import HostedModel
from kfp_sagemaker.local.service import Service
from kfp_sagemaker.local.storage.logs import LogStream
from kfp_sagemaker.local.storage.records import Record

CUSTOM_ATTRIBUTES = f"{HEADER_PREFIX}Custom-Attributes"
INVOKED_VARIANT = "x-Amzn-Invoked-Production-Variant"
_MAX_BODY_BYTES = 6 << 20
_MAX_SERVERLESS_BYTES = 4 << 20
_COMPONENT_REQUIRED = (
    "Inference Component Name header is required for endpoints to which you plan to deploy inference "
    "components. Please include Inference Component Name header or consider using SageMaker models."
)
_COMPONENT_NOT_ALLOWED = (
    "Inference Component Name header is not allowed for endpoints to which you dont plan to deploy inference "
    "components. Please remove the Inference Component Name header and try again."
)
_NO_CAPACITY = (
    "Inference Component has no capacity to process this request. ApplicationAutoScaling may be in-progress "
    "(if configured) or try to increase the capacity by invoking UpdateInferenceComponentRuntimeConfig API."
)


@dataclass(frozen=True)
class Destination:
    """Where one invocation goes.

    Attributes:
        count: Puts the invocation into the metrics, given the model's status and the seconds that it took.
        headers: What the service adds for the container: an adapter's name, or a target model's.
        hostname: The container that the request names, if any.
    """

    replica: Replica
    endpoint: str
    variant: str
    count: Callable[[int, float], None]
    component: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    hostname: str = ""
    most_bytes: int = _MAX_BODY_BYTES

    async def model(self) -> HostedModel:
        """The running model. Raises Failure if it does not start, and ApiError for a misfit request."""
        model = await self.replica.model()
        if self.hostname not in (model.hostnames or [""]):
            raise _refusal(f"TargetContainerHostname must be one of {model.hostnames}.")
        if TARGET_MODEL in self.headers and not model.folder:
            raise _refusal(
                f"Endpoint {self.endpoint} is not a multi-model endpoint "
                "and does not support target model header."
            )
        return model


def serving_endpoint(service: Service, name: str, asynchronous: bool) -> Record:
    endpoint = service.records.get(ENDPOINT.api, name)
    if endpoint is None or endpoint.status not in ("InService", "Updating", "RollingBack"):
        raise _refusal(f"Endpoint {name} of account {service.scope.account} not found.")
    if asynchronous != ("AsyncInferenceConfig" in endpoint.body):
        other = "InvokeEndpoint" if asynchronous else "InvokeEndpointAsync"
        raise _refusal(f"Endpoint {name} does not support this inference type. Use {other}.")
    for state in endpoint.body["ProductionVariants"]:
        if reservations.has_expired(service, state):
            raise _refusal(
                f"Endpoint {name} has lost its instances: the training plan {reservations.plan_arn(state)} "
                "has expired. Update it to a config with another plan, or with none."
            )
    return endpoint


def model_headers(request: web.BaseRequest, names: Mapping[str, str]) -> dict[str, str]:
    """The request's headers that a container gets. `names` says how this operation's client spells two."""
    names = {**names, CUSTOM_ATTRIBUTES: CUSTOM_ATTRIBUTES}
    return {ours: request.headers[theirs] for ours, theirs in names.items() if theirs in request.headers}


@contextmanager
def routed(
    service: Service, endpoint: Record, request: web.BaseRequest, body: bytes
) -> Iterator[Destination]:
    """The destination of a real-time invocation. Its process is not retired before the context ends."""
    component = request.headers.get(f"{HEADER_PREFIX}Inference-Component", "")
    if holds_components(endpoint.body["Deployment"]) != bool(component):
        raise _refusal(_COMPONENT_NOT_ALLOWED if component else _COMPONENT_REQUIRED)
    variant = request.headers.get(f"{HEADER_PREFIX}Target-Variant", "")
    with (
        _component(service, endpoint, component, variant)
        if component
        else _variant(service, endpoint, variant)
    ) as destination:
        if len(body) > destination.most_bytes:
            raise _refusal(f"Request has oversized body: the limit is {destination.most_bytes} bytes.")
        target = {TARGET_MODEL: request.headers[TARGET_MODEL]} if TARGET_MODEL in request.headers else {}
        hostname = request.headers.get(f"{HEADER_PREFIX}Target-Container-Hostname", "")
        yield replace(destination, headers=destination.headers | target, hostname=hostname)


def to_variant(service: Service, endpoint: Record, variant: Variant) -> Destination:
    def count(status: int, seconds: float) -> None:
        fleet = (endpoint.name, variant.name, variant.config_name)
        is_asynchronous = "AsyncInferenceConfig" in endpoint.body
        metrics.count(service, metrics.Invocation(*fleet, status, seconds * 1e6, is_asynchronous))

    return Destination(variant, endpoint.name, variant.name, count)


@contextmanager
def _variant(service: Service, endpoint: Record, target: str) -> Iterator[Destination]:
    with live(service, endpoint).variant(target) as variant:
        serverless = variant.state.get("CurrentServerlessConfig")
        if serverless and variant.requests > serverless["MaxConcurrency"]:
            raise ApiError("ThrottlingException", "The serverless endpoint is at its MaxConcurrency.")
        most_bytes = _MAX_SERVERLESS_BYTES if serverless else _MAX_BODY_BYTES
        yield replace(to_variant(service, endpoint, variant), most_bytes=most_bytes)


@contextmanager
def _component(service: Service, endpoint: Record, name: str, variant: str) -> Iterator[Destination]:
    component = _invocable(service, endpoint, name)
    if variant not in ("", component.body["VariantName"]):
        raise _refusal(f"Variant {variant} not found for Request")
    base = records.base_record(service, component)
    running, copies = live_base(service, endpoint, base), copy_counts(base.body)[0]
    if not copies or component.status == "Creating":
        metrics.count(service, metrics.ComponentInvocation(name))
        if not copies:
            sleeping.wake(service, base)
        raise _refusal(_NO_CAPACITY)
    with running.copy() as copy:
        concurrent = running.requests

        def count(status: int, seconds: float) -> None:
            for each in {name, base.name}:  # A call to an adapter is load on its base too.
                metrics.count(
                    service, metrics.ComponentInvocation(each, status, seconds * 1e6, copies, concurrent)
                )

        headers = {} if component is base else adapter_headers(name)
        yield Destination(copy, endpoint.name, base.body["VariantName"], count, name, headers)


def _invocable(service: Service, endpoint: Record, name: str) -> Record:
    component = service.records.get(INFERENCE_COMPONENT.api, name) if name.isascii() else None
    missing = f"Inference Component {name[:100]!a} of endpoint {endpoint.name} not found."
    if not component or component.parent != endpoint.name or component.status == "Deleting":
        raise _refusal(missing)
    if not records.endpoint_of(service, component):
        raise _refusal(
            f"{missing} An earlier endpoint of this name left it behind. Delete it, and create it again."
        )
    if component.status == "Failed":
        raise _refusal(f"Inference Component {name} has failed: {component.body['FailureReason']}")
    return component


def model_error(service: Service, log: LogStream, reply: Reply) -> ApiError:
    """What a client gets for a model's failure."""
    side = "client" if 400 <= reply.status < 500 else "server"
    return ApiError(
        "ModelError",
        f'Received {side} error ({reply.status}) from primary with message "{reply.text[:1500]}". '
        f"See the log group {log.group} for more information.",
        424,
        OriginalStatusCode=reply.status,
        OriginalMessage=reply.text,
        LogStreamArn=service.scope.arn("logs", f"log-group:{log.group}"),
    )


def _refusal(message: str) -> ApiError:
    return ApiError("ValidationError", message)
