"""Sends one request to an endpoint of any kind, and outputs the reply."""

import logging
from dataclasses import dataclass
from typing import Any

from kfp_sagemaker.aws.client import s3
from kfp_sagemaker.aws.client.event_streams import BrokenStreamError, payload_parts
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources.kinds import INFERENCE_COMPONENT
from kfp_sagemaker.core.errors import ServiceError
from kfp_sagemaker.core.input_traits import Group, Role
from kfp_sagemaker.core.inputs import REQUIRED, option
from kfp_sagemaker.operations.serving.calling import PLAIN_CALL, STREAM_CALL, Invocation, ask
from kfp_sagemaker.operations.serving.endpoint_rights import (
    component_reading_rights,
    deployments_of,
    endpoint_arns,
)
from kfp_sagemaker.operations.serving.language_formats import (
    Prompt,
    asking_for_stream,
    error_in,
    generated_texts,
    missed_expectation,
    parsed,
)
from kfp_sagemaker.operations.serving.stream_reader import StreamReader
from kfp_sagemaker.step.definition import Operation, Outputs, Usage, output
from kfp_sagemaker.step.draft import RequestDraft
from kfp_sagemaker.step.inputs import CheckedInputs, Map, StagingInputs
from kfp_sagemaker.step.plan import Plan, Planner
from kfp_sagemaker.step.rights.grants import Grant, Grants
from kfp_sagemaker.step.rights.view import StepView

log = logging.getLogger(__name__)


class _InvokeInputs(CheckedInputs, StagingInputs):
    endpoint_name: str = option(REQUIRED, "The endpoint to call.", to="EndpointName")
    body: str = option(
        "",
        "The request's body. Or give `body_uri`.",
        document=True,
        takes_uri=True,
        role=Role.CONTENT,
        one_of="body",
    )
    body_uri: str = option(
        "",
        "The S3 URI of an object to send as the body: 6 MiB at most, unless the endpoint is asynchronous.",
        one_of="body",
    )
    content_type: str = option("application/json", "The body's media type.", to="ContentType")
    accept: str = option("", "The media type wanted in reply.", to="Accept")
    target_variant: str = option(
        "", "The variant to call. Blank lets the variants' weights choose.", to="TargetVariant"
    )
    custom_attributes: str = option(
        "", "Passed to the container in a header.", role=Role.FOR_PROGRAM, to="CustomAttributes"
    )
    request_overrides: Map = option(
        {}, "Merged into the request last.", role=Role.REQUEST, group=Group.SPECIAL
    )
    max_wait_time: int = option(
        3600,
        "Seconds to wait for a component to wake, for a model to load, or for an asynchronous reply. "
        "An asynchronous model itself gets that long, up to AWS's limit of an hour.",
        ge=1,
    )
    inference_component: str = option(
        "", "The component or adapter to call. One that is asleep is woken.", to="InferenceComponentName"
    )
    target_model: str = option(
        "", "For a `multi_model`: the archive to call, as a path below the model's folder."
    )
    stream: bool = option(
        False, 'Show the reply in the log as it comes. A request for text gets `"stream": true`.'
    )
    expect: str = option(
        "", "Text that the reply must contain. Of a language model's, only the generated text counts."
    )


class _InvokeOutputs(Outputs):
    response: str = output(
        "The whole reply, which must be text. A language model's stream is joined into one."
    )


@dataclass(frozen=True)
class _PlannedInvocation:
    invocation: Invocation
    expect: str


def plan_invocation(inputs: _InvokeInputs, planner: Planner) -> Plan[_PlannedInvocation]:
    draft = RequestDraft(planner, STREAM_CALL if inputs.stream else PLAIN_CALL, "sagemaker-runtime")
    draft.take(inputs)
    body = inputs.body.encode()
    draft.request["Body"] = asking_for_stream(body) if inputs.stream else body
    _put_target_model(inputs, draft)
    draft.merge(inputs.request_overrides, "request_overrides")
    if bool(inputs.body) == bool(inputs.body_uri):
        planner.refuse("give either body or body_uri.", "body", "body_uri")
    if inputs.body_uri:
        with planner.reading("body_uri"):
            s3.split_uri(inputs.body_uri)
    folder = inputs.staging_path or planner.defaults.folder
    invocation = Invocation(draft.checked(), inputs.body_uri, inputs.max_wait_time, folder)
    return Plan(_PlannedInvocation(invocation, inputs.expect))


def _put_target_model(inputs: _InvokeInputs, draft: RequestDraft) -> None:
    refuse = draft.planner.refuse
    if not inputs.target_model:
        return
    if inputs.stream:
        refuse("AWS does not stream from a multi-model endpoint. Leave it out.", "stream", "target_model")
    elif inputs.inference_component:
        refuse(
            "an inference component has one model. Give one of the two.",
            "target_model",
            "inference_component",
        )
    elif inputs.target_model.startswith("s3://"):
        refuse("give only its path below the model's folder, such as a.tar.gz.", "target_model")
    else:
        draft.put("TargetModel", inputs.target_model, "target_model")


def invoke(planned: _PlannedInvocation, aws: Aws) -> _InvokeOutputs:
    name = planned.invocation.call.request["EndpointName"]
    reply, prompt = ask(planned.invocation, aws)
    try:
        if planned.invocation.is_streamed:
            body = _read_stream(reply["Body"], prompt, aws)
        else:
            body = _joined(reply["Body"], prompt) if prompt.asks_for_stream else reply["Body"]
        text = body.decode()
    except BrokenStreamError as error:
        raise ServiceError(f"The endpoint {name} gave no result. {error} Its log may tell more.") from None
    except UnicodeDecodeError:
        raise ServiceError(
            f"The reply ({reply.get('ContentType')}) is not UTF-8 text, and a pipeline parameter must be. "
            "Ask for text with accept, or use batch_transform."
        ) from None
    if failure := error_in(parsed(text), is_from_engine=prompt.is_for_generation):
        raise ServiceError(f"The endpoint {name} gave no result. Its reply reports an error: {failure}.")
    if planned.expect and (miss := missed_expectation(text, planned.expect)):
        raise ServiceError(f"expect: {miss}")
    return _InvokeOutputs(response=aws.secrets.concealed(text))


def _read_stream(events: Any, prompt: Prompt, aws: Aws) -> bytes:
    """Shows the text as it comes, and returns the whole reply."""
    from kfp_sagemaker.core.live_text import LiveText  # Late: only a stream needs it.

    with LiveText(aws.clock) as display:
        reader = StreamReader(prompt, display.write)
        for part in payload_parts(events):
            reader.feed(part)
        body = reader.finish()
    if not reader.is_from_engine and generated_texts(parsed(body)) is None:
        log.info(
            "The stream is in neither vLLM's form nor LMI's, so only `expect` can tell that it is whole."
        )
    return body


def _joined(body: bytes, prompt: Prompt) -> bytes:
    """The reply to a plain call whose body asked for a stream. SageMaker hands that over in one piece."""
    reader = StreamReader(prompt)
    reader.feed(body)
    return reader.finish()


def _rights(step: StepView) -> Grants:
    yield Grant("InvokeEndpoint", endpoint_arns(step))  # It allows the call that streams too.
    deployments = deployments_of(step)
    if step.has("inference_component") or step.fields("InferenceComponentName", Role.REQUEST):
        # Only the account knows an adapter's base, which the step calls to wake it.
        yield Grant("InvokeEndpoint", [step.sagemaker("inference-component", "*")])
        yield from component_reading_rights(step)
        reading = "DescribeScalableTargets DescribeScalingPolicies DescribeScheduledActions"
        yield Grant(f"application-autoscaling:{reading}", ["*"])
    elif any(INFERENCE_COMPONENT in each.creates for each in deployments):
        yield Grant("ListInferenceComponents", ["*"])
    yield from step.s3("GetObject", step.uris("body_uri"))
    # Whether an endpoint from elsewhere is asynchronous cannot be told. The docs list what it would need.
    if replies := [uri for each in deployments for uri in each.uris("async_inference_config")]:
        yield Grant("InvokeEndpointAsync DescribeEndpoint", endpoint_arns(step))
        yield from step.s3("ListBucket GetObject", replies)
        folders = step.uris("staging_path") or list(filter(None, [step.defaults.folder]))
        yield from step.s3("PutObject", folders, "requests/")


def _execution_rights(step: StepView) -> Grants:
    """Lets an asynchronous endpoint read the request, which it fetches from S3 itself."""
    if any(other.has("async_inference_config") for other in step.others):
        folders = step.uris("staging_path") or list(filter(None, [step.defaults.folder]))
        yield from step.s3("ListBucket GetObject", step.uris("body_uri"))
        yield from step.s3("ListBucket GetObject", folders, "requests/")


OPERATION = Operation(
    "SageMaker - Invoke Endpoint",
    plan_invocation,
    invoke,
    Usage(
        {"endpoint_name": "digits", "content_type": "text/csv", "body": ",".join(["0,0,0,9,9,0,0,0"] * 8)},
        after=("train", "model", "deploy"),
    ),
    rights=_rights,
    execution_rights=_execution_rights,
    only_reads=True,
)
