"""Tells whether what a component has loaded was changed in place, which its specification cannot show.

A tag records the files behind each model's name or adapter's URL. It is written before the component is
created or updated, so it is there however the step ends, and whichever specification stays live.
"""

from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass
from datetime import datetime
from typing import Any, Self

from kfp_sagemaker.aws.client import s3_files
from kfp_sagemaker.aws.client.session import Aws, AwsError
from kfp_sagemaker.aws.resources.names import OUR_TAGS, digest
from kfp_sagemaker.core.errors import InputError

LOADED_TAGS = f"{OUR_TAGS}loaded-"
_UNKNOWN = "-"


@dataclass(frozen=True)
class Contents:
    """What a model or an adapter consists of. Each of the first three is a hash, or "-" if it is not known.

    Attributes:
        rank: An adapter's, or "-".
    """

    files: str = _UNKNOWN
    settings: str = _UNKNOWN
    images: str = _UNKNOWN
    rank: str = _UNKNOWN

    @classmethod
    def recorded(cls, tags: Mapping[str, str], source: str) -> Self | None:
        """What a component's tags say of a model's name or an adapter's URL."""
        words = tags.get(tag_key(source), "").split()
        return cls(*words[:4]) if words else None

    def tag(self, source: str) -> dict[str, str]:
        return {tag_key(source): " ".join(astuple(self))}

    def differences(self, other: Self) -> list[str]:
        """The parts that are known to differ."""
        pairs = {
            name: {getattr(self, name), getattr(other, name)} for name in ("files", "settings", "images")
        }
        return [name for name, pair in pairs.items() if len(pair - {_UNKNOWN}) > 1]


@dataclass(frozen=True)
class Listing:
    """The objects at some URIs: a hash of their keys, sizes and ETags, and when the last was written."""

    hashed: str = _UNKNOWN
    written: datetime | None = None

    def is_newer_than(self, time: datetime) -> bool:
        return self.written is not None and self.written > time


def tag_key(source: str) -> str:
    return LOADED_TAGS + digest(source)


def list_files(aws: Aws, uris: Iterable[str]) -> Listing:
    """Lists archives, and folders, whose URIs end in a slash. Raises InputError if the step may not."""
    objects: dict[str, dict[str, Any]] = {}
    for uri in (each for each in uris if each.startswith("s3://")):
        try:
            found = s3_files.objects_under(aws, uri)
        except AwsError as error:
            if not error.denied:
                raise
            raise InputError(
                f"The step may not list {uri}, so it could take overwritten files for those that are "
                f"loaded, and leave old weights live. {error} Allow it s3:ListBucket there."
            ) from None
        objects |= {uri + name: item for name, item in found.items() if uri.endswith("/") or not name}
    hashed = digest({uri: [item["Size"], item["ETag"]] for uri, item in sorted(objects.items())})
    return Listing(hashed, max((item["LastModified"] for item in objects.values()), default=None))
