"""The `code/` folder of a model, the one place where every framework image looks for a program."""

import io
import posixpath
import tarfile
from dataclasses import dataclass

from kfp_sagemaker.core.errors import InputError, quoted

# The images import their program by its name, so one in a subfolder needs a stand-in at the top.
_FORWARDER = "kfp_sagemaker_entry_point.py"
_FORWARDER_TEXT = """import importlib, os, sys
sys.path.insert(0, os.path.join(os.path.dirname(os.path.abspath(__file__)), {!r}))
globals().update((k, v) for k, v in vars(importlib.import_module({!r})).items() if not k.startswith("__"))
"""


@dataclass(frozen=True)
class CodeFolder:
    """Each file's content and mode, by its path within the model. The program comes last."""

    files: dict[str, tuple[bytes, int]]

    def replaces(self, name: str) -> bool:
        """A folder of code replaces the model's own. A lone script joins it, as in the SageMaker SDK."""
        name = posixpath.normpath(name)
        return name in self.files or (len(self.files) > 1 and f"{name}/".startswith("code/"))

    def alone(self) -> "CodeFolder":
        """The same files at the top, for where there is no model around them."""
        return CodeFolder({name.removeprefix("code/"): file for name, file in self.files.items()})

    def add_to(self, tar: tarfile.TarFile) -> None:
        for name, (content, mode) in self.files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), mode | 0o444
            tar.addfile(member, io.BytesIO(content))


def program_for(entry_point: str, is_forwarded: bool = False) -> str:
    """The file at the top of `code/` that the image is to import. `is_forwarded` insists on the stand-in."""
    name = posixpath.normpath(entry_point)
    return _FORWARDER if is_forwarded or "/" in name else name


def code_folder(archive: bytes, entry_point: str, is_forwarded: bool = False) -> CodeFolder:
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:gz") as tar:
        files = dict(_file(tar, member) for member in tar if not member.isdir())
    folder, name = posixpath.split(posixpath.normpath(entry_point))
    program = f"code/{program_for(entry_point, is_forwarded)}"
    if folder or is_forwarded:
        files[program] = _FORWARDER_TEXT.format(folder, name.removesuffix(".py")).encode(), 0o644
    return CodeFolder({name: files[name] for name in sorted(files, key=program.__eq__)})


def _file(tar: tarfile.TarFile, member: tarfile.TarInfo) -> tuple[str, tuple[bytes, int]]:
    name = posixpath.normpath(f"code/{member.name}")
    try:
        file = tar.extractfile(member)
    except (KeyError, RecursionError):  # A link that leads nowhere.
        file = None
    if not file or not name.startswith("code/"):
        raise InputError(f"source_dir: {quoted(member.name)} is no file within it. Leave it out.")
    return name, (file.read(), member.mode)
