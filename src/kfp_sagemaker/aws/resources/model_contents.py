"""Looks into a model in S3, be it a folder or an archive, without downloading its weights."""

import posixpath
import tarfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from kfp_sagemaker.aws.client import s3, s3_files
from kfp_sagemaker.aws.client.session import Aws, AwsError
from kfp_sagemaker.core import archives
from kfp_sagemaker.core.errors import Error

_SMALL_FILE_BYTES = 16 * 2**20
_KEPT_BYTES = 64 * 2**20
# An archive has no index, so all that lies before a file is downloaded to learn of it.
_SEARCHED_BYTES = 2**30
_MOST_MEMBERS = 100_000
_SETTINGS_FILES = (".json", ".txt", ".properties")
POINTER_BYTES = 1024


@dataclass(frozen=True)
class ModelContents:
    """The files of a model.

    Attributes:
        sizes: By each file's path within the model. A folder's marker in S3 ends in a slash, or is "".
        read: Gives the content of a small file, or None if it cannot be had.
        is_whole: False if these are only the first files of a large archive.
    """

    uri: str
    sizes: Mapping[str, int]
    read: Callable[[str], bytes | None]
    is_whole: bool = True

    @property
    def files(self) -> list[str]:
        return [name for name in self.sizes if name and not name.endswith("/")]


def folder_contents(aws: Aws, uri: str) -> ModelContents | None:
    """None if the step may not list the folder. Only the model's role has to be able to."""
    try:
        sizes = {name: item["Size"] for name, item in s3_files.objects_under(aws, uri).items()}
    except AwsError:
        return None

    def read(name: str) -> bytes | None:
        with suppress(Error):
            return s3.read_object(aws, uri + name, _SMALL_FILE_BYTES) if name in sizes else None
        return None

    return ModelContents(uri, sizes, read)


def archive_contents(aws: Aws, uri: str) -> ModelContents | None:
    """None if the archive is missing, damaged or closed to the step. `check_archive` judges those."""
    with suppress(Error, *archives.DAMAGED):
        return s3.read_stream(aws, uri, partial(_first_members, uri))
    return None


def _first_members(uri: str, reply: dict[str, Any]) -> ModelContents | None:
    sizes, kept, room = dict[str, int](), dict[str, bytes](), _KEPT_BYTES
    with suppress(tarfile.TarError), tarfile.open(fileobj=reply["Body"], mode="r|gz", bufsize=2**16) as tar:
        for count, member in enumerate(tar):
            name = posixpath.normpath(member.name).lstrip("/")
            if member.isfile() or member.islnk():
                sizes[name] = member.size
            if member.offset_data + member.size > _SEARCHED_BYTES or count > _MOST_MEMBERS:
                return ModelContents(uri, sizes, kept.get, is_whole=False)
            is_wanted = name.endswith(_SETTINGS_FILES) or member.size < POINTER_BYTES
            fits = member.isfile() and member.size <= min(_SMALL_FILE_BYTES, room)
            if is_wanted and fits and (file := tar.extractfile(member)):
                kept[name] = file.read()
                room -= member.size
        return ModelContents(uri, sizes, kept.get)
    return None
