"""The locked libraries that a pod installs on the stock image. The lock alone holds their versions."""

import functools
import importlib
import importlib.metadata
import os
import re
from collections.abc import Iterable

from kfp_sagemaker.bootstrap import program
from kfp_sagemaker.core.bundle import bundled
from kfp_sagemaker.core.errors import ServiceError

LOCK = "containers/components/requirements.lock"

# What a pod needs to fetch this package.
BOTOCORE = ("botocore", "jmespath", "python-dateutil", "tzdata", "urllib3")
_EVERY_STEP = (
    *("annotated-types", "pydantic", "pydantic-core", "typing-extensions", "typing-inspection"),
    *("pathspec", "pyyaml", "regex"),
)
# What importing the SDK takes. Only an image that the tables cannot settle needs that.
SDK = (
    *("attrs", "boto3", "s3transfer", "cloudpickle", "importlib-metadata", "zipp", "packaging"),
    *("jsonschema", "jsonschema-specifications", "referencing", "rpds-py", "platformdirs", "pytz", "six"),
    *("numpy", "pandas", "scipy", "requests", "certifi", "charset-normalizer", "idna"),
    *("rich", "markdown-it-py", "mdurl", "pygments"),
)


def for_step(declared: Iterable[str]) -> list[str]:
    """What a pod installs besides BOTOCORE, for an operation that declares these libraries."""
    return sorted({*_EVERY_STEP, *declared})


def pins(names: Iterable[str]) -> list[str]:
    """Each library as NAME==VERSION."""
    return [f"{name}=={_locked_versions()[name]}" for name in names]


def install_on_stock_image(names: Iterable[str]) -> None:
    """Adds libraries that the step turns out to need. Anywhere but on the stock image it does nothing."""
    if not (folder := os.environ.get(program.FOLDER_SETTING)):
        return
    present = {normalized(each.name) for each in importlib.metadata.distributions(path=[folder])}
    if missing := [name for name in names if name not in present]:
        try:
            program.install(pins(missing), folder)
        except program.SetupError as error:
            raise ServiceError(str(error)) from None
        importlib.invalidate_caches()


def normalized(name: str) -> str:
    """A library's name as an index spells it."""
    return re.sub(r"[-_.]+", "-", name).lower()


@functools.cache
def _locked_versions() -> dict[str, str]:
    lines = (line.partition("==") for line in bundled(LOCK).read_text().split())
    return {normalized(name): version for name, _, version in lines}
