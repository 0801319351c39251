"""AWS's PyTorch images, after aws/sagemaker-pytorch-training-toolkit and -inference-toolkit, and TorchServe.

Formats are read and written by AWS's own `sagemaker_inference`. PyTorch is imported only where it is needed.
"""

import io
import json
import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from kfp_sagemaker.local.frameworks.images.csv_faults import csv_fault
from kfp_sagemaker.local.frameworks.images.framework import (
    CSV,
    JSON,
    Answer,
    Framework,
    HandlerInput,
    ServingRules,
    TrainingRules,
    UnsupportedFormatError,
    warn_once,
)
from kfp_sagemaker.local.frameworks.images.negotiation import accepted, as_text_if_known, default_accept

TRAINING = TrainingRules(
    "sagemaker_pytorch_container.training:main",
    joins_hosts=True,
    uses_shell=True,
    has_inference_toolkit=False,
)


def worker_input(body: bytes, headers: Mapping[str, str], accept: str) -> HandlerInput:
    content_type = headers.get("content-type")
    return HandlerInput(
        as_text_if_known(bytearray(body), content_type), content_type, accepted(headers, accept)
    )


def worker_body(value: Any) -> bytes:
    """What a worker of TorchServe, or of the server that it grew from, sends for a handler's result."""
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    return (value if isinstance(value, str) else json.dumps(value, indent=2)).encode()


def _is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _device() -> str:
    return "cuda" if import_module("torch").cuda.is_available() else "cpu"


def _load(model_dir: str) -> Any:
    files = [path for path in Path(model_dir).iterdir() if path.suffix in (".pt", ".pth") and path.is_file()]
    files = [path for path in files if path.name == "model.pt"] or files
    remedy = "Define model_fn in code/inference.py, or in the script that SAGEMAKER_PROGRAM names."
    if len(files) != 1:
        raise ValueError(f"The model has {len(files)} .pt or .pth files, and needs exactly one. {remedy}")
    try:
        return import_module("torch").jit.load(files[0], map_location=_device())
    except RuntimeError as error:
        raise ValueError(f"{files[0].name} is not TorchScript. {remedy}") from error


def _input(body: Any, content_type: str) -> Any:
    """AWS's reader fails on some faults of a CSV request, and passes over others. Both kinds are named."""
    fault = csv_fault(body) if content_type == CSV else ""
    try:
        tensor = _tensor(body, content_type)
    except (ValueError, TypeError) as error:
        if fault:
            raise ValueError(fault) from error
        raise
    if fault:
        warn_once(f"{fault} As on AWS, it is answered all the same.")
    return tensor


def _tensor(body: Any, content_type: str) -> Any:
    from sagemaker_inference import decoder, errors

    try:
        rows = decoder.decode(body, content_type)
    except errors.UnsupportedFormatError:
        raise UnsupportedFormatError(content_type) from None
    if not find_spec("torch"):
        warn_once("PyTorch is not installed, so predict_fn gets a NumPy array, where AWS gives it a tensor.")
        return rows.astype("float32") if content_type in (JSON, CSV) else rows
    torch = import_module("torch")
    return (torch.FloatTensor(rows) if content_type in (JSON, CSV) else torch.from_numpy(rows)).to(_device())


def _predict(data: Any, model: Any) -> Any:
    if not find_spec("torch"):
        return model(data)
    with import_module("torch").no_grad():
        model = model.to(_device())
        model.eval()
        return model(data.to(_device()))


def _output(prediction: Any, accept: str) -> Any:
    from sagemaker_inference import encoder, utils

    for content_type in utils.parse_accept(accept):
        if content_type in encoder.SUPPORTED_CONTENT_TYPES:
            return encoder.encode(prediction.tolist() if _is_tensor(prediction) else prediction, content_type)
    raise UnsupportedFormatError(accept)


def worker_answer(result: Any, accept: str) -> Answer:
    value, content_type = result[:2] if isinstance(result, tuple) else (result, accept)
    if _is_tensor(value):
        sys.modules["torch"].save(value, saved := io.BytesIO())
        value = saved.getvalue()
    return Answer(worker_body(value), content_type)


def worker_error_status(error: Exception) -> int:
    errors = sys.modules.get("sagemaker_inference.errors")
    return (
        int(vars(error)["status_code"])
        if errors and isinstance(error, errors.BaseInferenceToolkitError)
        else 500
    )


FRAMEWORK = Framework(
    name="PyTorch",
    repositories=r"pytorch-(training|inference)(-[\w-]+)?|sagemaker-pytorch",
    library="torch",
    toolkits=("sagemaker_training",),
    training=TRAINING,
    serving=ServingRules(
        defaults={
            "pre_model_fn": lambda model_dir: None,
            "model_fn": _load,
            "model_warmup_fn": lambda model_dir, model: None,
            "input_fn": _input,
            "predict_fn": _predict,
            "output_fn": _output,
        },
        read=lambda body, headers: worker_input(body, headers, default_accept()),
        answer=worker_answer,
        error_status=worker_error_status,
        passes_context=True,
        default_program="inference.py",
    ),
)
