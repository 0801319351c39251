"""Takes over an earlier run's job that had the same request, the same images and the same input objects.

A completed job leaves a record in S3, named by the fingerprint of its request and inputs. It holds the job's
name, the digests of its images and a hash of its outputs. An object counts by its key, size and ETag, so
nothing is downloaded. Whatever cannot be compared counts as changed.
"""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kfp_sagemaker.aws.client import s3
from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.session import Aws, AwsError, or_warn, unless_missing
from kfp_sagemaker.aws.image_digests import UnknownDigestError, image_digest, images_in
from kfp_sagemaker.aws.resources.kinds import MODEL, MODEL_VERSION, TRAINING, TUNING, ResourceKind
from kfp_sagemaker.aws.resources.names import OUR_TAGS, canonical, digest, with_tag
from kfp_sagemaker.aws.resources.output_folders import OtherFiles, output_folders
from kfp_sagemaker.aws.resources.resource import Description, find, tags_of
from kfp_sagemaker.aws.resources.results import model_artifact_url
from kfp_sagemaker.core.errors import InputError, ServiceError
from kfp_sagemaker.core.problems import Problem, is_skipped

log = logging.getLogger(__name__)

_FORMAT = 2  # The first had no digests of images, and took another job's files for the job's own.
_TAG = f"{OUR_TAGS}inputs"
_MANIFEST_BYTES = 256 * 2**20
# A job reads through these what no listing shows, or writes to them.
_UNSEEN = (
    "FileSystemDataSource",
    "DatasetSource",
    "DatasetDefinition",
    "FeatureStoreOutput",
    "AugmentedManifestFile",
)
_SOURCES = ("S3DataSource", "S3Input")


@dataclass(frozen=True)
class ReusePlace:
    """The S3 folder of the records, and the KMS key that they are written with."""

    folder: str
    kms_key: str


def unseen_part(request: dict[str, Any]) -> str:
    """Names a source or an output of the job that no listing of S3 shows, or returns "" if it has none."""
    used = set(_api_words(request))
    return next((name for name in _UNSEEN if name in used), "")


def _api_words(part: Any) -> Iterator[str]:
    """Yields the names of a request's fields that hold a structure, and the types of its S3 sources."""
    if isinstance(part, list):
        for item in part:
            yield from _api_words(item)
    elif isinstance(part, dict):
        for key, item in part.items():
            if key == "S3DataType" and isinstance(item, str):
                yield item
            elif isinstance(item, dict | list):
                yield key
                yield from _api_words(item)


class _NoProofError(ServiceError):
    """Something that decides a job's result cannot be compared."""


@dataclass(frozen=True)
class _Origin:
    """All that a job's result comes from: the fingerprint of its request and inputs, and its images."""

    fingerprint: str
    images: str

    @property
    def tag(self) -> str:
        return f"{self.fingerprint}-{self.images}"


class Reuse:
    """Finds an earlier job that this step can reuse, and records this step's job for later runs."""

    def __init__(
        self, aws: Aws, kind: ResourceKind, create: Call, place: ReusePlace, types: Sequence[str] = ()
    ) -> None:
        """`types` are those that the step tries in turn. The request shows only the first."""
        self._types = types
        self._aws, self._kind, self._create, self._place = aws, kind, create, place
        self._uncompared: set[str] = set()
        self._origin = self._current_origin("No job is reused.")

    @property
    def tags(self) -> Any:
        """The job's tags, with a hash of its inputs and images.

        A retry that adopts the job has no other way to know which of those it started from.
        """
        return with_tag(self._create.request, _TAG, self._origin.tag if self._origin else "").get("Tags")

    def earlier_job(self, refuses_other_files: bool) -> Description | None:
        """Returns the description of a job with the same origin whose outputs still stand, or None."""
        aws, kind, origin = self._aws, self._kind, self._origin
        # An earlier attempt's own job may still be running, and must not be left to itself.
        if not origin or find(aws, kind, self._create.request[kind.name_field]):
            return None
        with or_warn("No earlier job can be looked at, so none is reused."):
            if not (record := self._read_record(origin)):
                log.info("No earlier job had this request and these input objects.")
                return None
            name = record["job"]
            if record.get("format") != _FORMAT:
                obstacle = "another release recorded it, and that record does not prove its image's digest"
            elif record.get("images") != origin.images:
                obstacle = "its image had another digest"
            elif record.get("has_other_files") and refuses_other_files:
                obstacle = "its output folder holds other files too"
            elif not (job := find(aws, kind, name)) or self._outputs_of(job) != record.get("outputs"):
                obstacle = "it or its outputs have changed"
            else:
                log.info(
                    "Reused the %s %s of %s: its request, code and input objects are the same, and %s.",
                    *(kind.noun, name, f"{job['CreationTime']:%Y-%m-%d %H:%M}"),
                    "its image's name" if self._uncompared else "its image's digest",
                )
                return job
            log.info("The %s %s had the same inputs, but is not reused: %s.", kind.noun, name, obstacle)
        return None

    def record(self, job: Description, other_files: OtherFiles) -> None:
        """Saves the record of a completed job, unless its origin has changed or its outputs are in doubt."""
        origin, consequence = self._origin, "No later run will reuse this job."
        if not origin:
            return
        if other_files.may_replace_own or not other_files.is_complete:
            log.warning("%s Its output folder may hold another job's files in place of its own.", consequence)
            return
        with or_warn(consequence):
            outputs = self._outputs_of(job)
            started_from = tags_of(self._aws, job[self._kind.arn_field]).get(_TAG)
            if started_from != origin.tag or self._current_origin(consequence) != origin:
                log.warning("%s Its inputs or its image may have changed since it was created.", consequence)
                return
            record = {"format": _FORMAT, "job": job[self._kind.name_field], "images": origin.images}
            record |= {"outputs": outputs, "has_other_files": bool(other_files.older)}
            options = s3.encryption(self._place.kms_key)
            s3.write_object(self._aws, self._record_uri(origin), json.dumps(record).encode(), **options)

    def _record_uri(self, origin: _Origin) -> str:
        return s3.join_uri(self._place.folder, f"{origin.fingerprint}.json")

    def _read_record(self, origin: _Origin) -> dict[str, Any] | None:
        """Reads the record of these inputs, in any format. One that is damaged counts as none."""
        with suppress(ValueError, RecursionError):
            content = s3.read_stream(
                self._aws, self._record_uri(origin), lambda reply: reply["Body"].read(4096)
            )
            record = json.loads(content or "null")
            if isinstance(record, dict) and isinstance(record.get("job"), str):
                return record
        return None

    def _current_origin(self, consequence: str) -> _Origin | None:
        """Returns None, after a warning that starts with `consequence`, if a part of it is not known."""
        request = self._create.request
        name = request.pop(self._kind.name_field)
        request.pop("Tags", None)
        if self._types:
            request["InstanceTypes"] = sorted(self._types)
        try:
            if MODEL.name_field in request:  # A transform's model has a new name in every run.
                request[MODEL.name_field] = self._content_of_model(request[MODEL.name_field])
            # Code that this step uploads is named by its content, and gets a new ETag each time under KMS.
            sources = sorted(set(self._inputs_in(request)) - self._create.uploads.keys())
            text = json.dumps(canonical(_without_own_folders(request, name)), sort_keys=True, default=str)
            return _Origin(self._hash(sources, f"{self._kind.api} {text}"), self._images_hash(request))
        except (AwsError, _NoProofError) as error:
            log.warning("%s %s", consequence, error)
            return None

    def _content_of_model(self, name: str) -> list[Any]:
        """A model's containers, and those of the model versions that they name."""
        model = find(self._aws, MODEL, name) or {}
        content = [model.get(key) for key in ("PrimaryContainer", "Containers", "InferenceExecutionConfig")]
        for container in (model.get("PrimaryContainer", {}), *model.get("Containers", [])):
            if version := container.get(MODEL_VERSION.name_field):
                content.append((find(self._aws, MODEL_VERSION, version) or {}).get("InferenceSpecification"))
        return content

    def _images_hash(self, request: dict[str, Any]) -> str:
        digests = {}
        for image in sorted(set(images_in(request))) or [""]:
            try:
                if not image:
                    raise UnknownDigestError("The job names no image whose digest could be compared.")
                digests[image] = image_digest(self._aws, image)
            except UnknownDigestError as error:
                remedy = "Allow the step ecr:BatchGetImage, name the image by its digest, or go by its name."
                problem = Problem(f"{error} {remedy}", (), rule="image-digest")
                if not is_skipped(problem.rule, self._aws.skipped_checks):
                    raise _NoProofError(str(problem)) from None
                self._uncompared.add(image)
        return digest(digests)

    def _inputs_in(self, part: Any, field: str = "") -> Iterator[str]:
        if isinstance(part, dict):
            if field in _SOURCES and "S3Uri" in part:
                yield part["S3Uri"]
                if part.get("S3DataType") == "ManifestFile":
                    yield from self._manifest_prefix(part["S3Uri"])
            for key, item in part.items():
                yield from self._inputs_in(item, key)
        elif isinstance(part, list):
            for item in part:
                yield from self._inputs_in(item)
        elif field.lower() in ("sagemaker_submit_directory", "modeldataurl"):
            uri = str(part).strip('"')
            if uri.startswith("s3://"):
                yield uri

    def _manifest_prefix(self, uri: str) -> Iterator[str]:
        """Yields the prefix of a manifest file. Every object under it counts as an input, listed or not."""
        with suppress(InputError, ValueError, LookupError, TypeError):  # SageMaker will say what is wrong.
            prefix = json.loads(s3.read_object(self._aws, uri, _MANIFEST_BYTES))[0]["prefix"]
            s3.split_uri(str(prefix))
            yield prefix

    def _outputs_of(self, job: Description) -> str:
        """Hashes the objects that are now in the job's output locations."""
        if self._kind is TUNING:
            job = (
                find(self._aws, TRAINING, job.get("BestTrainingJob", {}).get(TRAINING.name_field, "gone"))
                or {}
            )
        uris = [model_artifact_url(job), *output_folders(job)]
        # A job starts from the checkpoints that it finds, so other ones there would give another result.
        if checkpoints := job.get("CheckpointConfig", {}).get("S3Uri"):
            uris.append(s3.join_uri(checkpoints, ""))
        return self._hash(
            sorted(filter(None, uris)), str(job.get("CreationTime") and job["CreationTime"].timestamp())
        )

    def _hash(self, uris: list[str], start: str) -> str:
        return objects_hash(self._aws, uris, start, but=f"{self._place.folder}/")


def objects_hash(aws: Aws, uris: list[str], start: str = "", but: str = "") -> str:
    """Hashes the keys, sizes and ETags of the objects under the URIs, except those under `but`.

    Each URI is taken as a prefix, as SageMaker takes it. `start` is text that is hashed first.
    """
    hashed = hashlib.sha256(start.encode())
    for uri in (uri for uri in uris if uri.startswith("s3://")):
        bucket, key = s3.split_uri(uri)
        with unless_missing():
            for item in aws.pages("s3", "ListObjectsV2", "Contents", Bucket=bucket, Prefix=key):
                full = f"s3://{bucket}/{item['Key']}"
                if not (but and full.startswith(but)):
                    hashed.update(f"{full}\0{item['Size']}\0{item['ETag']}\0".encode())
    return hashed.hexdigest()[:32]


def _without_own_folders(part: Any, name: str, field: str = "") -> Any:
    """Replaces the job's name in its output folders, so that the name does not change the fingerprint."""
    if isinstance(part, dict):
        own = field in ("S3Output", "TransformOutput", "CheckpointConfig")
        return {
            key: f"{item}/".replace(f"/{name}/", "/JOB/")
            if own and isinstance(item, str)
            else _without_own_folders(item, name, key)
            for key, item in part.items()
        }
    return [_without_own_folders(item, name) for item in part] if isinstance(part, list) else part
