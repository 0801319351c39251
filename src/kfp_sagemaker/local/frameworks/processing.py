"""What a processing job's entrypoint finds around it in a framework image."""

import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

from kfp_sagemaker.local.frameworks import user_code
from kfp_sagemaker.local.frameworks.images import GENERIC, framework_of
from kfp_sagemaker.local.runtime.commands import SOURCE_ARCHIVE, delivered_code, entrypoint_command
from kfp_sagemaker.local.runtime.program import OPT_ML, Host, Launch, Program
from kfp_sagemaker.local.runtime.relocation import relocate_code
from kfp_sagemaker.local.storage import archives

_NEEDS_REAL_ROOT = re.compile(rb"""["' ]\.\.["'/]|getcwd|\bcwd\(|\bpwd\b""")
_SCRIPT_BYTES = 2**20
_STEPS_INSTALL = "then python3 -m pip install -r requirements.txt;"  # in the entrypoint that steps write


def processing_command(program: Program, host: Host, base: str) -> Launch:
    command, code = entrypoint_command(program, host, base), delivered_code(program, host)
    if code and code.name == SOURCE_ARCHIVE:
        requirements = user_code.requirements_in(_unpacked(code, host, base))
        offline = {"PIP_NO_INDEX": "1"} if program.isolated else {}
        # The service installs them, through its cache. A second pip would only take seconds to see that.
        words = [word.replace(_STEPS_INSTALL, "then :;") for word in command.words]
        command = replace(command, words=words, requirements=requirements, environment=offline)
    if framework_of(program.image) is not GENERIC:
        command = replace(command, directory=user_code.root_folder(host, base))
        if base == OPT_ML and not host.mounts and _needs_real_root(command, code):
            (home := host.beside("home")).mkdir()
            environment = {**command.environment, "HOME": str(home), "TMPDIR": "/tmp"}
            command = replace(command, directory_is_root=True, environment=environment)
    return user_code.as_in_image(command, program, host)


def _needs_real_root(command: Launch, code: Path | None) -> bool:
    """Some scripts count on `..` being the working folder itself, which only / can offer."""
    if code is None:
        return bool(_NEEDS_REAL_ROOT.search(os.fsencode(" ".join(command.words))))
    with code.open("rb") as script:
        return code.name != SOURCE_ARCHIVE and bool(_NEEDS_REAL_ROOT.search(script.read(_SCRIPT_BYTES)))


def _unpacked(archive: Path, host: Host, base: str) -> Path:
    code = host.root / "code"
    with archive.open("rb") as packed:
        archives.extract(packed, str(host.seen(archive, OPT_ML)), code)
    if relocate_code(code, host, base):
        shutil.make_archive(str(archive).removesuffix(".tar.gz"), "gztar", code)
    return code
