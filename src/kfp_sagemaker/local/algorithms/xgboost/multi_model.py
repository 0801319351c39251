"""The image's handlers for a multi-model endpoint. They reply in other formats than its usual server."""

import json
import os
from pathlib import Path

from sagemaker_inference.errors import GenericInferenceToolkitError

from kfp_sagemaker.aws.xgboost_image import formats
from kfp_sagemaker.aws.xgboost_image.versions import version_of
from kfp_sagemaker.local.algorithms.xgboost.messages import without_origin
from kfp_sagemaker.local.algorithms.xgboost.payloads import to_dmatrix
from kfp_sagemaker.local.algorithms.xgboost.server import Predictor


def model_fn(folder: str) -> Predictor:
    return Predictor(Path(folder), version_of(os.environ["KFP_SAGEMAKER_IMAGE"]), os.environ)


def transform_fn(predictor: Predictor, body: str | bytearray, content_type: str | None, accept: str) -> str:
    if not body:
        raise GenericInferenceToolkitError(204, "The request has no content.")
    status, content_type = 415, content_type or ""
    try:
        matrix = to_dmatrix(body.encode() if isinstance(body, str) else bytes(body), content_type)
        status = 400
        predictions = predictor.predict(matrix, formats.format_of(content_type)).tolist()
    except ValueError as error:
        raise GenericInferenceToolkitError(status, without_origin(error)) from None
    if accept.lower() in ("text/csv", "csv"):
        return ",".join(map(str, predictions))
    if accept.lower() == "application/json":
        return json.dumps(predictions)
    raise GenericInferenceToolkitError(415, f"{accept} is not an accepted Accept type. Ask for CSV or JSON.")
