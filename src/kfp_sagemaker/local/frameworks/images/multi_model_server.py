"""How the scikit-learn and XGBoost images serve many models: with `sagemaker_inference`, not Flask."""

from typing import Any

from kfp_sagemaker.local.frameworks.images import pytorch
from kfp_sagemaker.local.frameworks.images.framework import ScriptHandler, ServingRules
from kfp_sagemaker.local.frameworks.images.negotiation import default_accept


def _output(prediction: Any, accept: str) -> Any:
    from sagemaker_inference import encoder

    return encoder.encode(prediction, accept)


def rules(input_fn: ScriptHandler, predict_fn: ScriptHandler, library: str) -> ServingRules:
    """Their toolkit is of the kind that PyTorch's image has, but too old to pass a context."""
    return ServingRules(
        defaults={"input_fn": input_fn, "predict_fn": predict_fn, "output_fn": _output},
        read=lambda body, headers: pytorch.worker_input(body, headers, default_accept()),
        answer=pytorch.worker_answer,
        error_status=pytorch.worker_error_status,
        shared_modules=(library,),
    )
