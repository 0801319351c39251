"""Invocations, their capture, and their metrics."""

import base64
import io
import json
from dataclasses import dataclass
from datetime import UTC, datetime

from kfp_sagemaker.aws.resources.components import NAME, STATUS, base_of, copy_counts
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG, MODEL
from support.simulated.replies import error

_ANSWERING = ("InService", "Updating", "RollingBack")


@dataclass(frozen=True)
class Invocation:
    """A request that reached a model. `dimensions` are those of its metrics."""

    time: float
    dimensions: dict
    model: dict
    request: dict
    failed: bool


class Runtime:
    """A part of `World`. `answer(model, request)` gives a reply's bytes, or the status of an error.

    An error quotes the request, as a real model's often does.
    """

    def _invoke_endpoint(self, **request):
        endpoint = self.hosted(ENDPOINT).get(request["EndpointName"])
        if not endpoint or endpoint["EndpointStatus"] not in _ANSWERING:
            raise error("ValidationError", f"Endpoint {request['EndpointName']} of account not found.")
        return self.invoke_fleet(endpoint["EndpointConfigName"], request)

    def _invoke_endpoint_with_response_stream(self, **request):
        """`answer` may give the parts, as a list or a generator."""
        reply = self._invoke_endpoint(**request)
        return reply | {"Body": ({"PayloadPart": {"Bytes": part}} for part in reply["Body"])}

    def _model_of_component(self, request):
        """A call that finds no copy starts one, if an alarm watches the component that it names."""
        if not (name := request.get("InferenceComponentName")):
            raise error("ValidationError", "Inference Component Name header is required for this endpoint.")
        if not (found := self.component(name)) or found["EndpointName"] != request["EndpointName"]:
            raise error("ValidationError", f"Inference Component {name} of account not found.")
        base = self.component(base_of(found) or name)
        if copy_counts(base)[0]:
            return base["Specification"]["ModelName"]
        watched = [{"Name": "InferenceComponentName", "Value": name}]
        if base[STATUS] == "InService" and any(
            each["Dimensions"] == watched for each in self.alarms.values()
        ):
            self.set_copies(base[NAME], 1)
        raise error("ValidationError", "Inference Component has no capacity to process this request.")

    def invoke_fleet(self, config_name, request):
        """Sends a request to the instances of one config, which may be a canary's."""
        config = self.hosted(ENDPOINT_CONFIG)[config_name]
        variants = {each["VariantName"]: each for each in config["ProductionVariants"]}
        variant = variants[request.get("TargetVariant", next(iter(variants)))]
        model = self.hosted(MODEL)[variant.get("ModelName") or self._model_of_component(request)]
        reply = self.answer(model, request)
        dimensions = {"EndpointName": request["EndpointName"], "VariantName": variant["VariantName"]}
        dimensions["EndpointConfigName"] = config_name
        failed = isinstance(reply, int)
        self.invocations.append(Invocation(self.clock.now(), dimensions, model, request, failed))
        if failed:
            text = f'Received server error ({reply}) from primary with message "{request["Body"]!r}".'
            raise error("ModelError", text, 424)
        if capture := config.get("DataCaptureConfig"):
            self._capture(capture["DestinationS3Uri"], variant["VariantName"], request, reply)
        return {"Body": io.BytesIO(reply) if isinstance(reply, bytes) else reply, "ContentType": "text/csv"}

    def _capture(self, destination, variant, request, reply):
        def side(content_type, body):
            data = base64.b64encode(body).decode()
            return {"observedContentType": content_type, "data": data, "encoding": "BASE64"}

        sides = {"endpointInput": side(request.get("ContentType", ""), request["Body"])}
        sides["endpointOutput"] = side("text/csv", reply)
        metadata = {"inferenceTime": datetime.fromtimestamp(self.clock.now(), UTC).isoformat()}
        if "InferenceId" in request:
            metadata["inferenceId"] = request["InferenceId"]
        name = f"{destination}/{request['EndpointName']}/{variant}/{len(self.invocations):08}.jsonl"
        bucket, _, key = name.removeprefix("s3://").partition("/")
        self.objects[bucket, key] = json.dumps({"captureData": sides, "eventMetadata": metadata}).encode()

    def _get_metric_statistics(self, Dimensions, StartTime, EndTime, **_):
        """Every metric is taken to count errors, and all of the time to be one period."""
        wanted = {each["Name"]: each["Value"] for each in Dimensions}.items()
        failures = [
            each.failed
            for each in self.invocations
            if wanted <= each.dimensions.items() and StartTime.timestamp() <= each.time < EndTime.timestamp()
        ]
        return {"Datapoints": [{"Sum": sum(failures), "SampleCount": len(failures)}] if failures else []}
