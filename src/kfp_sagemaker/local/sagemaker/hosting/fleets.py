"""The processes behind an endpoint, and the share of traffic that each gets."""

import asyncio
import random
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from kfp_sagemaker.core import clock
from kfp_sagemaker.local.errors import ApiError, Failure, cannot_run
from kfp_sagemaker.local.sagemaker.hosting.gpus import require_driver, require_gpus
from kfp_sagemaker.local.sagemaker.hosting.hardware import Hardware
from kfp_sagemaker.local.sagemaker.hosting.instances import leading_type
from kfp_sagemaker.local.sagemaker.hosting.replicas import Replica
from kfp_sagemaker.local.sagemaker.hosting.servers import HostedModel
from kfp_sagemaker.local.sagemaker.output_buckets import ensure_bucket
from kfp_sagemaker.local.service import Service
from kfp_sagemaker.local.storage.logs import LogStream
from kfp_sagemaker.local.storage.records import Document, Record

_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Variant(Replica):
    """One process stands for all of a variant's instances."""

    def __init__(self, service: Service, endpoint: Record, deployment: Document, state: Document) -> None:
        self.name: str = state["VariantName"]
        log = endpoint_log(service, endpoint, f"{self.name}/i-{secrets.token_hex(8)}")
        super().__init__(service, endpoint.name, log)
        self.config_name: str = deployment["config"]["EndpointConfigName"]
        self.state = state
        self._endpoint = endpoint  # Held, so that `state` stays a part of the endpoint's record.
        self._deployment = deployment

    async def _start(self) -> HostedModel:
        if not (model := served_model(self._deployment, self.state)):
            raise Failure(f"The variant {self.name} has no model.")
        instance_type = leading_type(self.state)
        require_driver(self.state, instance_type, model)
        require_gpus(model, Hardware.of_type(instance_type).accelerators)
        try:
            return await self._host(model, self._deployment["image_maps"], self.state)
        except Failure as failure:
            named = f"container for production variant {self.name}"
            raise Failure(str(failure).replace("container", named, 1)) from None


def served_model(deployment: Document, state: Document) -> Document | None:
    """A variant's model, or the one that its pool has in its place. None if it holds inference components."""
    name = state["VariantName"]
    overrides = deployment.get("pool_models", {}).get(name, {})
    model: Document | None = overrides.get(leading_type(state)) or deployment["models"].get(name)
    return model


def holds_components(deployment: Document) -> bool:
    return not any(served_model(deployment, state) for state in deployment["variants"])


class Fleet:
    """The variants of one deployment: a configuration with its models, as they were when it was deployed."""

    def __init__(self, service: Service, endpoint: Record, deployment: Document) -> None:
        self.deployment = deployment
        self._service = service
        self.variants = [Variant(service, endpoint, deployment, state) for state in deployment["variants"]]

    async def start(self) -> None:
        if self.deployment["config"].get("ShadowProductionVariants"):
            raise cannot_run("shadow variants")
        for uri in _output_folders(self.deployment["config"]):
            ensure_bucket(self._service, uri, self.variants[0].log)
        if not holds_components(self.deployment):
            for variant in self.variants:
                await variant.model()

    def choose(self, target: str) -> Variant:
        if not target:
            weights = [variant.state["CurrentWeight"] for variant in self.variants]
            return random.choices(self.variants, weights)[0]
        for variant in self.variants:
            if variant.name == target:
                return variant
        raise ApiError("ValidationError", f"Variant {target} not found for Request")

    async def retire(self) -> None:
        await asyncio.gather(*(variant.retire() for variant in self.variants))

    async def close(self) -> None:
        for variant in self.variants:
            await variant.close()


def _output_folders(config: Document) -> list[str]:
    """Where an endpoint writes its asynchronous replies and its captured data."""
    replies = config.get("AsyncInferenceConfig", {}).get("OutputConfig", {})
    folders = [replies[name] for name in ("S3OutputPath", "S3FailurePath") if name in replies]
    if (capture := config.get("DataCaptureConfig")) and capture.get("EnableCapture", True):
        folders.append(capture["DestinationS3Uri"])
    return folders


class TrafficSplit:
    """Deals requests to the old and the new fleet during one step of an update, and keeps count."""

    def __init__(self, share: float = 0) -> None:
        self._share = share
        self.dealt = 0
        self.under_way: set[int] = set()
        self.answered = 0  # by the new fleet
        # Times, or 0 for never: of the new fleet's first answer, either's last, and the first Describe call.
        self.first_answer = self.last_answer = self.first_look = 0.0

    def note_look(self) -> None:
        """A client has described what is being updated."""
        self.first_look = self.first_look or clock.now()

    @contextmanager
    def request(self) -> Iterator[bool]:
        """Yields whether the new fleet gets this request. It always gets the first.

        Multiples of the golden ratio spread evenly, and fall in step with no cycle of a client's requests.
        """
        number = self.dealt
        is_new = number * _GOLDEN_RATIO % 1 < self._share
        self.dealt += 1
        self.under_way.add(number)
        try:
            yield is_new
        finally:
            self.under_way.remove(number)
            self.last_answer = clock.now()
            if is_new:
                self.answered += 1
                self.first_answer = self.first_answer or self.last_answer


class LiveEndpoint:
    """An endpoint's fleet. During an update, `split` sends some of the traffic to the `incoming` one."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.incoming: Fleet | None = None
        self.split = TrafficSplit()
        self.async_turn = asyncio.Lock()

    @contextmanager
    def variant(self, target: str = "") -> Iterator[Variant]:
        with self.split.request() as is_new:
            variant = (self.incoming if self.incoming and is_new else self.fleet).choose(target)
            with variant.in_use():
                yield variant


def endpoint_log(service: Service, endpoint: Record, stream: str) -> LogStream:
    return service.log(f"/aws/sagemaker/Endpoints/{endpoint.name}", stream)


def live(service: Service, endpoint: Record) -> LiveEndpoint:
    running = service.running(LiveEndpoint)
    if endpoint.arn not in running:
        running[endpoint.arn] = LiveEndpoint(Fleet(service, endpoint, endpoint.body["Deployment"]))
    return running[endpoint.arn]
