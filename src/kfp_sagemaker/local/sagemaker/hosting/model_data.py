"""Puts a container's model data under its /opt/ml. All of it blocks, so call it in a thread."""

import os
from pathlib import Path

from kfp_sagemaker.aws.validation.model_archives import archive_problem
from kfp_sagemaker.local.errors import Failure, cannot_run
from kfp_sagemaker.local.runtime.program import OPT_ML, Host
from kfp_sagemaker.local.sagemaker.hosting.models import is_multi_model
from kfp_sagemaker.local.storage import archives, transfer
from kfp_sagemaker.local.storage.objects import Objects
from kfp_sagemaker.local.storage.records import Document

_JUDGED_BYTES = 2**30
_SHARED_FROM_BYTES = 16 << 20


def download_model(objects: Objects, container: Document, host: Host, has_sandbox: bool) -> None:
    """Large uncompressed files are shared with the object store, where the program cannot write to them."""
    if "Image" not in container:
        raise cannot_run("a model package that its own registry lacks")
    root = host.root
    (root / "model").mkdir(parents=True)
    if "ModelDataUrl" in container and not is_multi_model(container):
        unpack_model(objects, container["ModelDataUrl"], root / "model")
    sources = []
    if source := container.get("ModelDataSource", {}).get("S3DataSource"):
        sources.append((source, root / "model"))
    for extra in container.get("AdditionalModelDataSources", []):
        if not extra["ChannelName"].strip("."):
            raise Failure(
                f"ClientError: The channel name {extra['ChannelName']!r} cannot be a folder's name."
            )
        sources.append((extra["S3DataSource"], root / "additional-model-data-sources" / extra["ChannelName"]))
    can_protect = has_sandbox or os.geteuid() != 0  # A file's mode does not stop root, and a mount does.
    for source, folder in sources:
        shared = _download_source(objects, source, folder, _SHARED_FROM_BYTES if can_protect else None)
        host.read_only.extend(str(host.seen(path, OPT_ML)) for path in shared)


def download_adapter(objects: Objects, uri: str, folder: Path) -> None:
    """An adapter is an archive or, where its URI ends in a slash, a folder."""
    is_folder = uri.endswith("/")
    if (
        not is_folder
        and not objects.find(*transfer.split_uri(uri))
        and transfer.has_objects(objects, f"{uri}/")
    ):
        raise Failure(f"ClientError: {uri} is a folder, and no archive. End its URI with a slash.")
    compression = "None" if is_folder else "Gzip"
    _download_source(
        objects, {"S3Uri": uri, "S3DataType": "S3Prefix", "CompressionType": compression}, folder
    )


def unpack_model(objects: Objects, uri: str, folder: Path) -> None:
    archives.unpack(objects, uri, folder)
    with objects.open(*transfer.split_uri(uri))[1] as archive:
        if problem := archive_problem(archive, limit=_JUDGED_BYTES):
            raise Failure(f"ClientError: Failed to extract model data archive from {uri}. {problem}")


def _download_source(
    objects: Objects, source: Document, folder: Path, shared_from: int | None = None
) -> list[Path]:
    """Returns the files that are shared with the object store."""
    uri = source["S3Uri"]
    if source["CompressionType"] == "Gzip":
        unpack_model(objects, uri, folder)
        return []
    whole_prefix = source["S3DataType"] == "S3Prefix"
    selection = [
        (name, found) for name, found in transfer.select(objects, uri) if whole_prefix or found.uri == uri
    ]
    if not selection:
        raise Failure(f"ClientError: Could not find model data at {uri}.")
    return transfer.download(objects, selection, folder, shared_from)
