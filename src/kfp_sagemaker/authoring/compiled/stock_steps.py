"""The command of a step that runs on the stock Python image: how it is written, and read again."""

import functools
import inspect
import json
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields

from kfp_sagemaker.bootstrap import libraries, program
from kfp_sagemaker.core.errors import InputError

# The first line of the program, by which any release knows such a step.
_MARK = "# kfp-sagemaker bootstrap\n"
# The words before the operation's name: python3, -c, the program and its settings.
LENGTH = 4


@dataclass(frozen=True)
class Package:
    """An upload of this package, and the connection and the key with which it was written."""

    uri: str
    sha256: str
    region: str = ""
    endpoint_url: str = ""
    assume_role: str = ""
    kms_key: str = ""


def bootstrap_command(package: Package, declared: Iterable[str]) -> list[str]:
    """What takes the place of `python3 -m kfp_sagemaker`, for an operation that declares these libraries."""
    settings = {name: value for name, value in asdict(package).items() if value}
    settings["botocore"] = " ".join(libraries.pins(libraries.BOTOCORE))
    settings["others"] = " ".join(libraries.pins(libraries.for_step(declared)))
    # A URI may hold what Kubernetes, Argo or KFP would rewrite, so that is written as an escape.
    members = re.sub(r"[${}]", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(settings)[1:-1])
    return ["python3", "-c", _program_text(), f"{{{members}}}"]


def package_in(words: list[str]) -> Package | None:
    """The package that a command line fetches, or None if it has no bootstrap."""
    if len(words) < LENGTH or words[:2] != ["python3", "-c"] or not words[2].startswith(_MARK):
        return None
    try:
        settings = json.loads(words[3])
        names = [field.name for field in fields(Package) if field.name in settings]
        return Package(**{name: str(settings[name]) for name in names})
    except (ValueError, TypeError):
        raise InputError("The pipeline is damaged: a step's command was changed. Compile it again.") from None


@functools.cache
def _program_text() -> str:
    """The program without what only people read, since a run keeps many copies of it."""
    text = re.sub(r'(?m)^ *(?:"""(?s:.*?)"""|#.*|)\n', "", inspect.getsource(program))
    return _MARK + re.sub(r"(?m)^(?:    )+", lambda found: " " * (len(found[0]) // 4), text)
