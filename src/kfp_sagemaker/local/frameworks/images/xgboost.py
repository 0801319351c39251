"""AWS's XGBoost image in script mode, after aws/sagemaker-xgboost-container."""

from typing import Any

from kfp_sagemaker.local.frameworks.images import flask_toolkit, multi_model_server
from kfp_sagemaker.local.frameworks.images.framework import (
    CSV,
    Framework,
    ServingRules,
    TrainingRules,
    UnsupportedFormatError,
)
from kfp_sagemaker.local.frameworks.images.negotiation import media_type

LIBSVM, X_LIBSVM, RECORDIO = "text/libsvm", "text/x-libsvm", "application/x-recordio-protobuf"


def decode(obj: str | bytes, content_type: str) -> Any:
    """A request as a DMatrix."""
    if media_type(content_type) not in (CSV, LIBSVM, X_LIBSVM, RECORDIO):
        raise UnsupportedFormatError(content_type)
    from kfp_sagemaker.local.algorithms.xgboost.payloads import to_dmatrix

    body = obj.encode() if isinstance(obj, str) else bytes(obj)
    if media_type(content_type) == CSV and b"" in map(bytes.strip, body.split(b"\n")):
        raise ValueError(
            "The CSV request has a blank line, or ends with a newline as batch transform's do. In script "
            "mode the XGBoost image reads that as one more row. Remove it, or strip it in an input_fn."
        )
    return to_dmatrix(body, content_type)


def _predict(data: Any, model: Any) -> Any:
    return model.predict(data, validate_features=False)


FRAMEWORK = Framework(
    name="XGBoost",
    repositories="sagemaker-xgboost",
    library="xgboost",
    toolkits=("sagemaker_containers", "sagemaker_xgboost_container"),
    training=TrainingRules("sagemaker_xgboost_container.training:main", always_packages=True),
    serving=ServingRules(
        defaults={"input_fn": decode, "predict_fn": _predict, "output_fn": flask_toolkit.default_output},
        read=flask_toolkit.read,
        answer=flask_toolkit.answer,
        installs_package=True,
    ),
    multi_model=multi_model_server.rules(decode, _predict, "xgboost"),
)
