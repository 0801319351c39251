"""Writes the user's code to S3 for a server. An archive is copied as a stream, and a folder within S3."""

import gzip
import hashlib
import logging
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

from botocore.exceptions import BotoCoreError

from kfp_sagemaker.aws.client import s3, s3_files
from kfp_sagemaker.aws.client.session import Aws, AwsError
from kfp_sagemaker.aws.resources.model_files import ARCHIVE_ENDINGS
from kfp_sagemaker.aws.resources.names import digest
from kfp_sagemaker.aws.validation.model_archives import NO_MODEL_SAVED
from kfp_sagemaker.core.errors import InputError, ServiceError, quoted
from kfp_sagemaker.operations.serving.code_delivery import Delivery
from kfp_sagemaker.operations.serving.code_folder import CodeFolder, code_folder, program_for
from kfp_sagemaker.step.references import map_text
from kfp_sagemaker.step.script import Script
from kfp_sagemaker.step.source_code import MAX_SOURCE_BYTES

log = logging.getLogger(__name__)

_BLOCK = 2**20
_MOST_ARCHIVES = 1000


@dataclass(frozen=True)
class Repacking:
    """What to write under `folder`, so that the server finds the code.

    Attributes:
        model: A .tar.gz, a folder that ends in a slash, or "" where the code is all there is.
        kms_key: Blank keeps the model's own.
        is_forwarded: The image starts from our stand-in, even if the script is at the top of its code.
    """

    model: str
    script: Script
    folder: str
    kms_key: str
    delivery: Delivery = Delivery.IN_COPY
    is_forwarded: bool = False

    @property
    def program(self) -> str:
        return program_for(self.script.entry_point, self.is_forwarded)

    def uri(self, version: str = "VERSION") -> str:
        """Where the result goes. `version` stands for the state of what it is made from in S3."""
        code = self.script.uri or hashlib.sha256(self.script.archive).hexdigest()
        name = digest([self.model, code, self.script.entry_point, self.kms_key])
        return s3.join_uri(self.folder, "repacked", f"{name}-{version}", self._file_name)

    @property
    def copies_folder(self) -> bool:
        return self.delivery is Delivery.IN_COPY and self.model.endswith("/")

    @property
    def _file_name(self) -> str:
        """The result's name if it is one archive, or "" if it is a folder."""
        if self.delivery is Delivery.DOWNLOAD:
            return "sourcedir.tar.gz"
        return "" if self.model.endswith("/") else "model.tar.gz"

    def current_uri(self, aws: Aws) -> str:
        """The result's URI for what S3 holds now. An overwritten model gets another, so none changes."""
        code = self._described(aws, "source_dir", self.script.uri)["ETag"] if self.script.uri else ""
        # Archives may come and go under a server that downloads its script.
        objects = {} if self.delivery is Delivery.DOWNLOAD else self._objects(aws)
        state: list[Any] = [code, {name: item["ETag"] for name, item in objects.items()}]
        if self.delivery is not Delivery.IN_COPY or self.is_forwarded:
            state += [self.delivery.name, self.is_forwarded]
        return self.uri(digest(state))

    def located(self, containers: Any, uri: str) -> Any:
        """A request's containers, with the result's real URI."""
        return map_text(containers, lambda text: uri if text == self.uri() else text)

    def ensure(self, aws: Aws, uri: str) -> None:
        """Writes the result, unless an earlier attempt or run has."""
        if self.delivery is Delivery.IN_EACH_ARCHIVE:
            names = list(self._objects(aws))
        elif self.copies_folder:
            names = [f"code/{self.program}"]
        else:
            names = [self.program if self.delivery is Delivery.BESIDE_FOLDER else ""]
        if s3.is_known_to_exist(aws, uri + names[-1]):  # It is written last.
            log.info("The code for this model is already in %s", uri)
            return
        log.info("Writing the code %s, in %s", self.delivery, uri)
        archive = self.script.archive or s3.read_object(aws, self.script.uri, MAX_SOURCE_BYTES)
        code = code_folder(archive, self.script.entry_point, self.is_forwarded)
        try:
            options = s3.encryption(self.kms_key or self._own_key(aws))
            if self.delivery is Delivery.BESIDE_FOLDER:
                for name, (content, _) in code.alone().files.items():
                    s3.write_object(aws, uri + name, content, **options)
            elif self.delivery is Delivery.DOWNLOAD:
                _write_archive(aws, "", uri, code.alone(), options, None)
            elif self.copies_folder:
                self._copy_folder(aws, uri, code, options)
            else:
                for name in names:
                    _copy_archive(aws, self.model + name, uri + name, code, options)
        except AwsError as error:
            if error.denied or error.code == "NoSuchBucket":
                raise InputError(
                    f"staging_path: {error} Name a folder that this step may write to."
                ) from None
            raise

    def _copy_folder(self, aws: Aws, uri: str, code: CodeFolder, options: dict[str, Any]) -> None:
        log.info("This image needs the code within the model. Save it there as code/ to spare the copy.")
        present = s3_files.objects_under(aws, uri)
        for name, item in self._objects(aws).items():
            if name not in present and not code.replaces(name):
                s3_files.copy(aws, self.model + name, item["Size"], uri + name, options)
        for name, (content, _) in code.files.items():
            s3.write_object(aws, uri + name, content, **options)

    def _objects(self, aws: Aws) -> dict[str, dict[str, Any]]:
        """The model's objects, by their paths within it. Of several models, only the archives."""
        if not self.model.endswith("/"):
            return {"": self._described(aws, "model_artifact_url", self.model)} if self.model else {}
        objects = s3_files.objects_under(aws, self.model)
        objects = {name: item for name, item in objects.items() if name and not name.endswith("/")}
        if self.delivery is Delivery.IN_EACH_ARCHIVE:
            objects = {name: item for name, item in objects.items() if name.endswith(ARCHIVE_ENDINGS)}
            if len(objects) > _MOST_ARCHIVES:
                raise InputError(
                    f"entry_point: this image needs the code in each of the {len(objects):,} archives, and "
                    f"the step copies {_MOST_ARCHIVES:,} at most. Save it there yourself, as "
                    "code/inference.py, and leave out entry_point."
                )
        if not objects and self.delivery is not Delivery.DOWNLOAD:
            raise InputError(
                f"model_artifact_url: {self.model} holds nothing. Check the bucket and the path."
            )
        return objects

    def _described(self, aws: Aws, name: str, uri: str) -> dict[str, Any]:
        try:
            found = s3.head(aws, uri) if s3.split_uri(uri)[1] else None
        except AwsError as error:
            if error.passing:
                raise
            raise InputError(
                f"{name}: {error} To add the code, this step needs s3:GetObject on {uri}."
            ) from None
        if not found:
            raise InputError(f"{name}: {uri} does not exist. Check the bucket and the path.")
        return found

    def _own_key(self, aws: Aws) -> str:
        heads = (s3.head(aws, self.model + name) or {} for name in self._objects(aws))
        return str(next(heads, {}).get("SSEKMSKeyId", ""))


def _copy_archive(aws: Aws, model: str, uri: str, code: CodeFolder, options: dict[str, Any]) -> None:
    if not model:
        _write_archive(aws, model, uri, code, options, None)
    elif not s3.read_stream(aws, model, partial(_write_archive, aws, model, uri, code, options)):
        raise ServiceError(f"{model} was deleted meanwhile.")


def _write_archive(
    aws: Aws, model: str, uri: str, code: CodeFolder, options: dict[str, Any], reply: dict[str, Any] | None
) -> bool:
    with (
        s3_files.writing(aws, uri, options) as target,
        # Weights hardly compress, so the fastest level loses little.
        gzip.GzipFile("", "wb", 1, target, mtime=0) as zipped,
        tarfile.TarFile(fileobj=zipped, mode="w", copybufsize=_BLOCK) as tar,
    ):
        files = 0
        try:
            for member, content in _members(reply["Body"]) if reply else ():
                files += member.isfile()
                if not code.replaces(member.name):
                    tar.addfile(member, content)
                    _forget_members(tar)
        except BotoCoreError:
            raise  # A cut, after which the download starts over.
        except (tarfile.TarError, OSError, EOFError, zlib.error) as error:
            raise InputError(
                f"model_artifact_url: {model} is not a whole .tar.gz: {error}. "
                "Pack it with `tar czf`, or give a folder's URI with a slash at its end."
            ) from None
        code.add_to(tar)
    if reply and not files:
        log.warning("model_artifact_url %s: %s", quoted(model), NO_MODEL_SAVED)
    return True


def _members(stream: IO[bytes]) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    with (
        gzip.GzipFile(fileobj=stream) as unzipped,
        tarfile.open(fileobj=unzipped, mode="r|", bufsize=2**16) as tar,
    ):
        while member := tar.next():
            content = tar.extractfile(member) if member.isfile() else None
            if member.issparse():
                member.type, member.pax_headers = tarfile.REGTYPE, {}
            yield member, content
            _forget_members(tar)
        while unzipped.read(_BLOCK):  # Its checksum comes last.
            pass


def _forget_members(tar: tarfile.TarFile) -> None:
    """Frees the list of members that tarfile keeps, since a model may have a million files."""
    vars(tar)["members"].clear()
