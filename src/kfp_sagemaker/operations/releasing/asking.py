"""Puts a question to an endpoint, and tells the model's errors from everyone else's."""

import re
import uuid
from dataclasses import dataclass, field

from kfp_sagemaker.aws.captured_traffic import OUR_INFERENCE_IDS
from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.event_streams import BrokenStreamError
from kfp_sagemaker.aws.client.session import Aws, AwsError
from kfp_sagemaker.core.errors import ServiceError
from kfp_sagemaker.operations.releasing.questions import Question
from kfp_sagemaker.operations.serving.asynchronous import FailedInferenceError, ask_asynchronously
from kfp_sagemaker.operations.serving.language_formats import Prompt, error_in, parsed
from kfp_sagemaker.operations.serving.stream_reader import StreamReader

INVOKE = Call("InvokeEndpoint", {}, "sagemaker-runtime").when(
    "there is a check, or a captured request",
    EndpointName="the temporary endpoint, or the live one",
    Body="the request's",
    ContentType="the request's",
    Accept="the request's",
    TargetModel="the check's, for a folder of models",
    TargetVariant="the released variant, if there are several",
    InferenceId=f"starts with {OUR_INFERENCE_IDS}, so that drift checks and replays leave it out",
)
_PATIENCE_SECONDS = 900
# An asynchronous endpoint may have to wake first.
_ASYNC_SECONDS = 3600
_STATUS = re.compile(r"Received \w+ error \((\d{1,3})\)")


@dataclass(frozen=True)
class Answer:
    """A model's reply, or its error.

    Attributes:
        error: The kind of error, such as "status 500", which is safe to show. Blank for a reply.
        detail: The error in the model's words. It is blank for a captured request, which it may quote.
    """

    body: bytes = field(repr=False)
    seconds: float
    error: str = ""
    detail: str = ""


@dataclass(frozen=True)
class Respondent:
    """One variant of an endpoint.

    Attributes:
        variant: Blank where the endpoint has only one.
        folder: The S3 folder through which a large body goes to an asynchronous endpoint.
        may_be_down: SageMaker's refusal of a request counts as the model's error, and ends nothing.
    """

    aws: Aws
    endpoint_name: str
    variant: str = ""
    is_asynchronous: bool = False
    folder: str = ""
    may_be_down: bool = False

    def ask(self, question: Question) -> Answer:
        """Raises ServiceError if the request did not reach the model, as under throttling or a denial."""
        request = INVOKE.filled(
            EndpointName=self.endpoint_name,
            Body=question.body,
            ContentType=question.content_type or None,
            Accept=question.accept or None,
            TargetModel=question.target_model or None,
            TargetVariant=self.variant or None,
            InferenceId=OUR_INFERENCE_IDS + uuid.uuid4().hex,
        )
        began = self.aws.clock.now()
        try:
            if self.is_asynchronous:
                reply = ask_asynchronously(self.aws, request, "", self.folder, _ASYNC_SECONDS)
            else:
                reply = self.aws.call(INVOKE.service, INVOKE.operation, patience=_PATIENCE_SECONDS, **request)
            body, detail = _read(reply["Body"], Prompt.of(question.body))
            if not detail:
                return Answer(body, self.aws.clock.now() - began)
            kind = "a failed generation"
        except FailedInferenceError as failure:
            kind, detail = "a failed inference", failure.reason
        except AwsError as error:
            kind, detail = self._kind_of(error), error.detail
        return Answer(b"", self.aws.clock.now() - began, kind, "" if question.is_captured else detail)

    def _kind_of(self, error: AwsError) -> str:
        if error.code == "ModelError":
            status = int(found[1]) if (found := _STATUS.match(error.detail)) else 0
            return f"status {status}" if status else "no answer"
        if self.may_be_down and error.code == "ValidationError":
            return "refused by SageMaker"
        raise ServiceError(f"The endpoint {self.endpoint_name} could not be asked. {error}") from None


def _read(body: bytes, prompt: Prompt) -> tuple[bytes, str]:
    """A reply with its stream joined, and the failure that a language model reports under status 200."""
    if not prompt.is_for_generation:
        return body, ""
    if prompt.asks_for_stream:
        reader = StreamReader(prompt)
        try:
            reader.feed(body)
            body = reader.finish()
        except BrokenStreamError as error:
            return b"", str(error)
    return body, error_in(parsed(body), is_from_engine=True)
