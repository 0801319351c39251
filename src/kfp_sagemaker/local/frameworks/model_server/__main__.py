"""Usage: CODE_FOLDER MODULE. Without a module, the image's default handlers serve alone.

On a multi-model endpoint, a blank folder stands for each model's own `code/`.
"""

import importlib
import os
import sys
from collections.abc import Mapping

from kfp_sagemaker.local.frameworks.images import IMAGE_VARIABLE, MULTI_MODEL_VARIABLE, framework_of
from kfp_sagemaker.local.frameworks.images.framework import Answer
from kfp_sagemaker.local.frameworks.model_server.listening import listen
from kfp_sagemaker.local.frameworks.model_server.served_script import ServedScript


def _serve_one_model(image: str, code: str, module: str) -> None:
    sys.path.insert(0, code)
    script = importlib.import_module(module) if module else None
    served = ServedScript(framework_of(image), script, os.environ["SM_MODEL_DIR"])

    def routes(method: str, path: str, body: bytes, headers: Mapping[str, str]) -> Answer:
        if (method, path) == ("POST", "/invocations"):
            return served.invoke(body, headers)
        if (method, path) == ("GET", "/execution-parameters"):
            return served.execution_parameters()
        return Answer(b"", "text/plain", 404)

    listen(routes)


def _main(code: str, module: str) -> None:
    del sys.argv[1:]
    if os.environ.get(MULTI_MODEL_VARIABLE) == "true":
        from kfp_sagemaker.local.frameworks.model_server.many_models import serve_many_models

        serve_many_models(os.environ[IMAGE_VARIABLE], code, module)
    else:
        _serve_one_model(os.environ[IMAGE_VARIABLE], code, module)


if __name__ == "__main__":
    _main(*sys.argv[1:])
