"""Moving files between the object store and a program's folders. All of it blocks, so call it in a thread."""

import json
import os
import re
import shutil
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path

from kfp_sagemaker.aws.client import s3
from kfp_sagemaker.core.errors import InputError
from kfp_sagemaker.local.errors import Failure, invalid
from kfp_sagemaker.local.storage.blobs import CHUNK, link_blob
from kfp_sagemaker.local.storage.objects import Objects, StoredObject

Selection = list[tuple[str, StoredObject]]  # each object with its path below the destination

_HTTPS = re.compile(r"https://((?P<bucket>[^/]+)\.)?s3[.-][^/]+/?(?P<path>.*)", re.DOTALL)
_version = attrgetter("st_ino", "st_mtime_ns", "st_size")  # of a file, from its stat


def split_uri(uri: str) -> tuple[str, str]:
    """Bucket and key of `s3://bucket/key`, or of the https forms that SageMaker also takes."""
    if address := _HTTPS.match(uri):
        uri = f"s3://{address['bucket']}/" if address["bucket"] else "s3://"
        uri += address["path"]
    try:
        return s3.split_uri(uri)
    except InputError as error:
        raise invalid(str(error)) from None


def has_objects(objects: Objects, uri: str) -> bool:
    return any(objects.scan(*split_uri(uri)))


def read(objects: Objects, uri: str) -> bytes:
    with objects.open(*split_uri(uri))[1] as file:
        return file.read()


def select(objects: Objects, uri: str, data_type: str = "S3Prefix") -> Selection:
    if data_type == "ManifestFile":
        return _select_by_manifest(objects, uri)
    bucket, prefix = split_uri(uri)
    folder = prefix.rstrip("/") + "/"
    parent = prefix[: prefix.rfind("/") + 1]
    selected: dict[str, StoredObject] = {}
    for found in objects.scan(bucket, prefix):
        name = found.key.removeprefix(folder if found.key.startswith(folder) else parent)
        if not found.key.endswith("/") and selected.setdefault(name, found) is not found:
            raise Failure(
                f"ClientError: {selected[name].uri} and {found.uri} would both be the file {name!r}. "
                f"To take the folder alone, end {uri} with a slash."
            )
    return list(selected.items())


def _select_by_manifest(objects: Objects, uri: str) -> Selection:
    try:
        head, *suffixes = json.loads(read(objects, uri))
        uris = [head["prefix"] + suffix for suffix in suffixes]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise Failure(
            f'ClientError: The manifest {uri} must be JSON like [{{"prefix": "s3://b/p/"}}, "a.csv"].'
        ) from None
    selection = []
    for suffix, listed in zip(suffixes, uris, strict=True):
        found = objects.find(*split_uri(listed))
        if found is None:
            raise Failure(f"ClientError: Data download failed: {listed}, named in {uri}, does not exist.")
        selection.append((suffix, found))
    return selection


def download(
    objects: Objects, selection: Selection, destination: Path, shared_from: int | None = None
) -> list[Path]:
    """Saves the objects as files.

    One of at least `shared_from` bytes becomes a read-only hard link to the store's own file, where the file
    system allows that. Returns those files, to which the caller must let nothing write.
    """
    shared = []
    destination.mkdir(parents=True, exist_ok=True)
    for name, found in selection:
        steps = name.split("/")
        if ".." in steps or "\0" in name:
            raise Failure(
                f"ClientError: Data download failed: the key of {found.uri} leads out of its folder."
            )
        path = destination.joinpath(*steps)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with objects.open(found.bucket, found.key)[1] as source:
                if shared_from is not None and found.size >= shared_from and link_blob(source, path):
                    shared.append(path)
                    continue
                if shared_from is not None:
                    path.unlink(missing_ok=True)  # It may be a link that was made a moment ago.
                with path.open("wb") as target:
                    shutil.copyfileobj(source, target, CHUNK)
        except OSError as error:
            raise Failure(
                f"ClientError: Data download failed: cannot save {found.uri} as {name!r}: {error.strerror}."
            ) from None
    return shared


def files_in(directory: Path) -> Iterator[tuple[str, Path]]:
    """Every regular file with its relative name. Links are not followed."""
    if directory.is_symlink():
        return
    for parent, _, names in os.walk(directory):
        for path in (Path(parent, name) for name in sorted(names)):
            if path.is_file() and not path.is_symlink():
                yield os.fsencode(path.relative_to(directory)).decode(errors="replace"), path


class Mirror:
    """Keeps an S3 prefix in step with a directory."""

    def __init__(self, objects: Objects, directory: Path, uri: str, *, deletes: bool = False) -> None:
        self._objects = objects
        self._directory = directory
        self._deletes = deletes
        self._uploaded: dict[str, tuple[int, int, int]] = {}
        self.uri = s3.join_uri(uri, "")

    def restore(self) -> None:
        download(self._objects, select(self._objects, self.uri), self._directory)
        self._uploaded = {name: _version(path.stat()) for name, path in files_in(self._directory)}

    def sync(self) -> None:
        bucket, prefix = split_uri(self.uri)
        present = dict(files_in(self._directory))
        for name, path in present.items():
            try:
                with path.open("rb") as file:
                    version = _version(os.fstat(file.fileno()))
                    if self._uploaded.get(name) != version:
                        self._objects.put(bucket, prefix + name, file)
                        self._uploaded[name] = version
            except FileNotFoundError:
                continue  # the program is still at work, and has just moved it
        for name in self._uploaded.keys() - present.keys() if self._deletes else ():
            self._objects.delete(bucket, prefix + name)
            del self._uploaded[name]
