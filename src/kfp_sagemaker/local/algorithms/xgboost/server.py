"""The image's model server, for endpoints and transform jobs."""

import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xgboost
from aiohttp import web

from kfp_sagemaker.aws.xgboost_image import formats
from kfp_sagemaker.aws.xgboost_image.versions import ImageVersion
from kfp_sagemaker.local.algorithms.xgboost import model_files
from kfp_sagemaker.local.algorithms.xgboost.messages import without_origin
from kfp_sagemaker.local.algorithms.xgboost.payloads import to_dmatrix
from kfp_sagemaker.local.algorithms.xgboost.replies import CSV_TYPE, ReplyWriter

log = logging.getLogger(__name__)

_EXECUTION_PARAMETERS = {"MaxConcurrentTransforms": 1, "BatchStrategy": "MULTI_RECORD", "MaxPayloadInMB": 6}


class Predictor:
    """The models of one archive. Several are an ensemble, which votes on classes and averages the rest."""

    def __init__(self, folder: Path, version: ImageVersion, variables: Mapping[str, str]) -> None:
        files = [path for path in sorted(folder.iterdir()) if path.is_file() and path.name[0] != "."]
        if not files:
            raise ValueError("The model's archive has no file at its top level. Put xgboost-model there.")
        together = variables.get("SAGEMAKER_INFERENCE_ENSEMBLE", "true") == "true"
        self._boosters = [model_files.load(path) for path in (files if together else files[:1])]
        learner = json.loads(self._boosters[0].save_config())["learner"]
        selected = variables.get("SAGEMAKER_INFERENCE_OUTPUT", "").replace(" ", "").lower()
        self._default_accept = variables.get("SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT", CSV_TYPE)
        self._writer = ReplyWriter(
            version,
            objective=learner["objective"]["name"],
            classes=int(learner["learner_model_param"]["num_class"]),
            in_batch=bool(variables.get("SAGEMAKER_BATCH")),
            selected=selected.split(",") if selected else [],
        )

    def answer(self, body: bytes, content_type: str, accept: str) -> tuple[int, bytes, str]:
        """The reply's status, body and content type."""
        if not body:
            return 204, b"", CSV_TYPE
        status, accept = 415, formats.media_type(accept).replace("*/*", "") or self._default_accept
        try:
            matrix = to_dmatrix(body, content_type)
            status = 400
            predictions = self.predict(matrix, formats.format_of(content_type))
            status = 406
            return 200, *self._writer.write(predictions, accept)
        except ValueError as error:
            log.error("%s", cause := without_origin(error))
            return status, cause.encode(), "text/plain"

    def predict(self, matrix: xgboost.DMatrix, kind: str) -> Any:
        given, wanted = matrix.num_col(), self._boosters[0].num_features()
        mismatch = f"The request has {given} features, and the model has {wanted}."
        # The images that pickle their models check more, but allow for libsvm's unused column 0.
        is_short = given < wanted and kind != formats.LIBSVM
        if given > wanted or (is_short and given + 1 < wanted and self._writer.version < (1, 3)):
            remedy = "Leave out the label." if given == wanted + 1 else "Send the columns of its training."
            raise ValueError(f"Unable to evaluate payload provided: {mismatch} {remedy}")
        if is_short:
            log.warning("%s As on AWS, the last ones count as missing.", mismatch)
        each = np.array([booster.predict(matrix, validate_features=False) for booster in self._boosters])
        if len(each) > 1 and self._writer.objective in ("multi:softmax", "binary:hinge"):
            from scipy.stats import mode

            return mode(each).mode
        return each.mean(axis=0)


def serve(base: Path, version: ImageVersion, port: int) -> None:
    predictor = Predictor(base / "model", version, os.environ)

    async def ping(_: web.Request) -> web.Response:
        return web.Response()

    async def execution_parameters(_: web.Request) -> web.Response:
        return web.json_response(_EXECUTION_PARAMETERS)

    async def invoke(request: web.Request) -> web.Response:
        types = request.headers.get("Content-Type", ""), request.headers.get("Accept", "")
        status, body, content_type = predictor.answer(await request.read(), *types)
        return web.Response(status=status, body=body, content_type=content_type, charset="utf-8")

    app = web.Application(client_max_size=0)  # The service has limited the size already.
    app.router.add_get("/ping", ping)
    app.router.add_get("/execution-parameters", execution_parameters)
    app.router.add_post("/invocations", invoke)
    web.run_app(app, host="127.0.0.1", port=port, access_log=None, print=None)
