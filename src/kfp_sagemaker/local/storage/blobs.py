"""The files that hold the contents of objects and of parts. A file's name ends in its content's MD5."""

import hashlib
import os
from pathlib import Path
from typing import BinaryIO

from kfp_sagemaker.local.errors import ApiError

CHUNK = 1 << 18

# When each large file had last been changed as this process knew it to be whole. It is not hashed again.
_whole_at: dict[Path, int] = {}


class PendingBlob:
    """Contents being written. No reader sees them until an object or a part points at them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = 0
        self.md5 = hashlib.md5(usedforsecurity=False)
        self.kept = False
        self.file = path.open("wb")

    def write(self, data: bytes) -> int:
        self.md5.update(data)
        self.size += len(data)
        return self.file.write(data)

    def flush(self) -> None:
        self.file.flush()

    def copy(self, source: BinaryIO, length: int | None = None) -> None:
        end = None if length is None else self.size + length
        while data := source.read(CHUNK if end is None else min(CHUNK, end - self.size)):
            self.write(data)

    def seal(self) -> None:
        self.file.flush()
        os.fsync(self.file.fileno())
        self.file.close()
        self.path = self.path.rename(self.path.with_suffix(f".{self.md5.hexdigest()}"))
        _note_whole(self.path, self.path.stat())


def open_blob(path: Path, name: str) -> BinaryIO:
    """Opens a file, which `verified` has yet to check."""
    try:
        return path.open("rb")
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise _damaged(name, path, f"cannot be read ({error.strerror})") from None


def verified(file: BinaryIO, size: int, etag: str, name: str) -> BinaryIO:
    """Returns the file if it is as it was stored. Otherwise closes it, and raises ApiError."""
    path, state = Path(file.name), os.fstat(file.fileno())
    # An earlier release's file has no MD5 in its name. The ETag is one, unless the object came in parts.
    stored = path.suffix.removeprefix(".") or ("" if "-" in etag else etag)
    if state.st_size != size:
        cause = f"has {state.st_size:,} bytes and not {size:,}"
    elif stored and _whole_at.get(path) != state.st_ctime_ns and _md5_of(file) != stored:
        cause = "has another content than was stored"
    else:
        _note_whole(path, state)
        return file
    file.close()
    raise _damaged(name, path, cause)


def link_blob(file: BinaryIO, path: Path) -> bool:
    """Makes `path` a read-only second name of a file that `verified` has passed. False if that fails."""
    try:
        os.fchmod(file.fileno(), 0o444)
        path.hardlink_to(file.name)
    except OSError:
        return False
    _note_whole(Path(file.name), os.fstat(file.fileno()))
    return True


def remove_blob(path: Path) -> None:
    _whole_at.pop(path, None)
    path.unlink(missing_ok=True)


def _note_whole(path: Path, state: os.stat_result) -> None:
    if state.st_size > 4 * CHUNK:
        _whole_at[path] = state.st_ctime_ns


def _md5_of(file: BinaryIO) -> str:
    md5 = hashlib.md5(usedforsecurity=False)
    while data := file.read(CHUNK):
        md5.update(data)
    file.seek(0)
    return md5.hexdigest()


def _damaged(name: str, path: Path, cause: str) -> ApiError:
    """An error that no client retries."""
    return ApiError("InvalidObjectState", f"{name} is damaged: {path} {cause}. Upload it again.", 409)
