"""Serves as the image that KFP_SAGEMAKER_IMAGE names. If it cannot start, it logs what that image would."""

import os
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from kfp_sagemaker.aws import language_images
from kfp_sagemaker.local.frameworks.images import IMAGE_VARIABLE
from kfp_sagemaker.local.frameworks.language import lmi_routes, lmi_settings, vllm_routes, vllm_settings
from kfp_sagemaker.local.frameworks.language.engine import Engine
from kfp_sagemaker.local.frameworks.language.engine_settings import EngineSettings
from kfp_sagemaker.local.frameworks.language.errors import FlagError, RequestError
from kfp_sagemaker.local.frameworks.language.lmi_adapters import ServerError


def _engine(settings: EngineSettings) -> Engine:
    # Late, so that a wrong setting fails at once: PyTorch takes seconds to import.
    from kfp_sagemaker.local.frameworks.language.transformers_model import TransformersModel

    engine = Engine(TransformersModel(settings), settings)
    print(f"[local service] Transformers serves {settings.model} on the CPU, in place of the image.")
    return engine


async def _application(image: str, is_vllm: bool) -> web.Application:
    if is_vllm:
        engine = _engine(vllm_settings.read_settings(image, os.environ))
        return await vllm_routes.application(engine, image, os.environ)
    settings = lmi_settings.read_settings(image, os.environ)
    return await lmi_routes.application(_engine(settings.engine), settings)


def _report_crash(error: Exception, is_vllm: bool) -> int:
    """Returns the exit code. Steps know a crash by these lines, so they are the images' own."""
    if isinstance(error, FlagError):
        cause, code = f"{'api_server.py' if is_vllm else 'djl_python_engine.py'}: error: {error}", 2
    else:
        cause, code = f"{type(error).__name__}: {error}", 1
        if not isinstance(error, ValueError | OSError | RequestError | ServerError):
            traceback.print_exception(error)
    print(cause)
    if is_vllm:
        print(f"{time.strftime('%Y-%m-%d %H:%M:%S')},000 WARN exited: app (exit status {code}; not expected)")
    else:
        print("ERROR ModelServer Failed register workflow")
    with suppress(OSError):  # The service takes the FailureReason from here, or else from the last line.
        (folder := Path(os.environ["SAGEMAKER_BASE_DIR"], "output")).mkdir(exist_ok=True)
        (folder / "failure").write_text(cause)
    return code if is_vllm else 1


def _main() -> None:
    image = os.environ[IMAGE_VARIABLE]
    is_vllm = language_images.engine_of(image) is language_images.Engine.VLLM
    try:
        web.run_app(
            _application(image, is_vllm),
            host="127.0.0.1",
            port=int(os.environ["SAGEMAKER_BIND_TO_PORT"]),
            handler_cancellation=True,  # A client that leaves ends its generation.
            access_log=None,
            print=None,
        )
    except Exception as error:
        sys.exit(_report_crash(error, is_vllm))


if __name__ == "__main__":
    _main()
