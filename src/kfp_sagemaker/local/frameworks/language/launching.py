"""Prepares the command that stands in for the vLLM or the LMI image."""

from importlib.util import find_spec

from kfp_sagemaker.aws.language_images import Engine
from kfp_sagemaker.local.errors import Failure, cannot_run
from kfp_sagemaker.local.frameworks import language, user_code
from kfp_sagemaker.local.frameworks.images import IMAGE_VARIABLE, MULTI_MODEL_VARIABLE
from kfp_sagemaker.local.frameworks.language.weights import ISOLATION_VARIABLE
from kfp_sagemaker.local.runtime.program import Host, Launch, Program

_LIBRARIES = ("torch", "transformers", "peft")
_TRUE = ("true", "1", "yes", "on")


def language_command(engine: Engine, program: Program, host: Host) -> Launch:
    if program.environment.get(MULTI_MODEL_VARIABLE) == "true":
        raise cannot_run(f"a multi-model endpoint on the {engine.title_name} image. Use adapters instead")
    if missing := [name for name in _LIBRARIES if not find_spec(name)]:
        raise Failure(
            f"ClientError: To stand in for the {engine.title_name} image, the local service needs "
            f"{', '.join(missing)} beside it. Run: pip install 'kfp-sagemaker[llm]'"
        )
    if "SAGEMAKER_PROGRAM" in program.environment:
        host.warn(f"As on AWS, the {engine.title_name} image ignores SAGEMAKER_PROGRAM.")
    installs = (
        engine is Engine.LMI or program.environment.get("STANDARD_AUTO_INSTALL_REQ", "true").lower() in _TRUE
    )
    return Launch(
        ["python", "-P", "-m", language.__name__],
        host.root,
        {IMAGE_VARIABLE: program.image, ISOLATION_VARIABLE: "1" if program.isolated else ""},
        requirements=user_code.requirements_in(host.root / "model") if installs else None,
    )
