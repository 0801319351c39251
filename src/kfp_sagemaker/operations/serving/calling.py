"""Sends a request to an endpoint, and waits while what should answer it wakes or loads."""

from dataclasses import dataclass
from typing import Any

from kfp_sagemaker.aws.client import s3
from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.polling import poll_interval
from kfp_sagemaker.aws.client.session import Aws, AwsError
from kfp_sagemaker.aws.resources.kinds import INFERENCE_COMPONENT
from kfp_sagemaker.core.errors import InputError, ServiceError, near_miss, quoted
from kfp_sagemaker.operations.serving.asynchronous import ask_asynchronously, is_asynchronous
from kfp_sagemaker.operations.serving.language_formats import Prompt, asking_for_stream

PLAIN_CALL, STREAM_CALL = "InvokeEndpoint", "InvokeEndpointWithResponseStream"
MAX_BODY_BYTES = 6 * 2**20
_PATIENCE = 600
_COMPONENT = INFERENCE_COMPONENT.name_field
_MOST_LISTED = 50


@dataclass(frozen=True)
class Invocation:
    """A request to send.

    Attributes:
        body_uri: Where its body is, if not in the call.
        folder: The S3 folder through which a large body goes to an asynchronous endpoint.
    """

    call: Call
    body_uri: str
    max_wait_time: int
    folder: str

    @property
    def is_streamed(self) -> bool:
        return self.call.operation == STREAM_CALL


def ask(planned: Invocation, aws: Aws) -> tuple[dict[str, Any], Prompt]:
    """Calls the endpoint, and calls it again asynchronously if it turns out to be of that kind.

    Most endpoints answer at once, so the kind is looked up only after a refusal or for a large body.
    A stream is returned unread, so nothing that has been shown is ever asked for again.
    """
    request = planned.call.request
    name = request["EndpointName"]
    try:
        if planned.body_uri:
            body = s3.read_object(aws, planned.body_uri, MAX_BODY_BYTES)
            request["Body"] = asking_for_stream(body) if planned.is_streamed else body
        return _call_until_ready(planned, request, aws), Prompt.of(request["Body"])
    except s3.ObjectTooLargeError:
        if not is_asynchronous(aws, name, ""):
            raise
    except AwsError as error:
        if error.code != "ValidationError" or not is_asynchronous(aws, name, error.detail):
            raise ServiceError(
                f"The endpoint {name} gave no result. {error}{_advice(aws, request, error)}"
            ) from None
    if planned.is_streamed:
        raise InputError(f"stream: the endpoint {name} is asynchronous, and cannot stream. Leave it out.")
    prompt = Prompt.of(request.get("Body", b""))
    try:
        return ask_asynchronously(
            aws, request, planned.body_uri, planned.folder, planned.max_wait_time
        ), prompt
    except AwsError as error:
        raise ServiceError(f"The endpoint {name} gave no result. {error}") from None


def _call_until_ready(planned: Invocation, request: dict[str, Any], aws: Aws) -> dict[str, Any]:
    call, endpoint_name, seconds = planned.call, request["EndpointName"], planned.max_wait_time
    waking, began = None, aws.clock.now()
    while True:
        patience = min(_PATIENCE, began + seconds - aws.clock.now())
        try:
            # `call` itself tries again while a model loads, and says so.
            return aws.call(call.service, call.operation, patience=patience, **request)
        except AwsError as error:
            if _COMPONENT in request and _is_asleep(error):
                from kfp_sagemaker.operations.serving.waking import Waking  # Late: most calls need none.

                waking = waking or Waking(aws, endpoint_name, request[_COMPONENT], seconds)
                waking.after_refusal()
            elif error.code != "ModelNotReadyException":
                raise
        if (waited := aws.clock.now() - began) >= seconds:
            name = request.get(_COMPONENT) or request.get("TargetModel") or "Its model"
            state = waking.state if waking else ""
            raise ServiceError(
                f"The endpoint {endpoint_name} gave no result. {name} was not ready in the {seconds} s of "
                f"max_wait_time.{state} Raise max_wait_time, or look for the cause in the server's log."
            )
        aws.clock.sleep(min(poll_interval(waited), seconds - waited))


def _is_asleep(error: AwsError) -> bool:
    return error.code == "ValidationError" and "no capacity" in error.detail.lower()


def _advice(aws: Aws, request: dict[str, Any], refusal: AwsError) -> str:
    """What to do about a request that does not suit the endpoint's kind, with a leading space, or ""."""
    words = refusal.detail.lower().replace(" ", "") if refusal.code == "ValidationError" else ""
    if "inferencecomponent" in words:
        return _advice_on_components(aws, request["EndpointName"], request.get(_COMPONENT, ""))
    if "TargetModel" not in request:
        return (
            " Give target_model: the path of an archive in the model's folder."
            if "targetmodel" in words
            else ""
        )
    if "modeldata" in words:
        return (
            f" Check that the model's folder has {quoted(request['TargetModel'])}. If `model` has copied the "
            "archives to add a script, run it again for one that came later."
        )
    return " Only a model made with multi_model takes target_model." if "targetmodel" in words else ""


def _advice_on_components(aws: Aws, endpoint_name: str, given: str) -> str:
    kind = INFERENCE_COMPONENT
    try:
        listed = aws.pages(
            kind.service, kind.list, kind.list_key, EndpointNameEquals=endpoint_name, patience=0
        )
        names = sorted(each[_COMPONENT] for each in listed)
    except AwsError:
        return f" Check inference_component. `kfp-sagemaker endpoints {endpoint_name}` lists them."
    if not names:
        return " It has no inference components. " + (
            "Leave that input out." if given else "Deploy one first."
        )
    if given in names:
        return ""
    more = f", and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    listing = ", ".join(names[:_MOST_LISTED]) + more
    return f" Give one of these as inference_component: {listing}.{near_miss(given, names)}"
