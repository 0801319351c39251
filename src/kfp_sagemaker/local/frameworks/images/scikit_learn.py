"""AWS's scikit-learn image, after aws/sagemaker-scikit-learn-container."""

from typing import Any

from kfp_sagemaker.local.frameworks.images import flask_toolkit, multi_model_server
from kfp_sagemaker.local.frameworks.images.framework import CSV, JSON, Framework, ServingRules, TrainingRules


def _input(body: Any, content_type: str) -> Any:
    if content_type == CSV:
        return flask_toolkit.csv_to_numpy(body, "float32")
    rows = flask_toolkit.decode(body, content_type)
    return rows.astype("float32") if content_type == JSON else rows


def _input_of_many_models(body: Any, content_type: str) -> Any:
    """Unlike the single model's reader, it makes a row of a flat list."""
    from sagemaker_inference import decoder

    rows = decoder.decode(body, content_type)
    rows = rows.reshape(1, -1) if rows.ndim == 1 else rows
    return rows.astype("float32") if content_type in (JSON, CSV) else rows


def _predict(data: Any, model: Any) -> Any:
    return model.predict(data)


FRAMEWORK = Framework(
    name="scikit-learn",
    repositories="sagemaker-scikit-learn",
    library="scikit-learn",
    moved_modules={"0.20": {"sklearn.externals.joblib": "joblib"}},
    toolkits=("sagemaker_containers", "sagemaker_training"),
    training=TrainingRules("sagemaker_sklearn_container.training:main"),
    serving=ServingRules(
        defaults={
            "input_fn": _input,
            "predict_fn": _predict,
            "output_fn": flask_toolkit.default_output,
            "execution_parameters_fn": lambda: flask_toolkit.WorkerResponse(status=404),
        },
        read=flask_toolkit.read,
        answer=flask_toolkit.answer,
        installs_package=True,
    ),
    multi_model=multi_model_server.rules(_input_of_many_models, _predict, "sklearn.base"),
)
