"""What an endpoint has served, as the tags of its configs record it.

Each config names the one that it replaced, so the history is a chain that starts at the live config. A
config can serve several endpoints. Its tags for any but the one that it was made for end in `@ENDPOINT`.
"""

import enum
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Self

from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.session import Aws, unless_missing
from kfp_sagemaker.aws.resources.kinds import ENDPOINT_CONFIG
from kfp_sagemaker.aws.resources.names import OUR_TAGS
from kfp_sagemaker.aws.resources.resource import Description, find, tags_of

MADE_FOR_TAG = f"{OUR_TAGS}endpoint"
_TAG_LENGTH = 256


class Mark(enum.StrEnum):
    """What a tag says of a config on one endpoint. A blank value is the same as no tag."""

    REPLACES = "replaces"  # The configs that it was deployed over, the latest first.
    DEPLOYING = "deploying"  # When a step began to deploy it. Blank once that has ended.
    SERVED = "served"  # When it last went into service.
    FAILED = "failed"  # When its last deployment failed.
    ROLLED_BACK = "rolled-back"  # When a rollback removed it.
    ROLLED_BACK_BY = "rolled-back-by"  # The digests of the keys of the steps that did so.
    RESTORED_FROM = "restored-from"  # The configs that rollbacks removed in its favour, the latest first.
    RESTORED_BY = "restored-by"  # The digests of the keys of those rollbacks' steps.
    DELETING = "deleting"  # When a step began to delete the endpoint, after which the config is to go too.
    RESTORING = "restoring"  # While a rollback to it is unfinished: the config to remove, then the steps.


@dataclass(frozen=True)
class ConfigRecord:
    """A config with its tags, as a part of one endpoint's history.

    Attributes:
        config: Its description, which is empty if it has been deleted.
    """

    endpoint: str
    name: str
    config: Description
    tags: Mapping[str, str]

    @property
    def is_ours(self) -> bool:
        """Whether `deploy` made it for this endpoint."""
        return self.tags.get(MADE_FOR_TAG, "").lower() == self.endpoint.lower()

    @property
    def is_from_an_earlier_release(self) -> bool:
        """Whether `deploy` made it at a time when it recorded only what a config replaces."""
        return self.is_ours and self.key(Mark.DEPLOYING) not in self.tags

    @property
    def other_endpoints(self) -> set[str]:
        """The endpoints that it has been deployed to besides its own, in lower case."""
        return {key.partition("@")[2] for key in self.tags if key.startswith(OUR_TAGS) and "@" in key}

    def on(self, endpoint: str) -> Self:
        """The same config as a part of another endpoint's history."""
        return replace(self, endpoint=endpoint)

    def key(self, mark: Mark) -> str:
        return OUR_TAGS + mark if self.is_ours else f"{OUR_TAGS}{mark}@{self.endpoint.lower()}"

    def text(self, mark: Mark) -> str:
        if self.key(mark) not in self.tags and mark is Mark.REPLACES and MADE_FOR_TAG not in self.tags:
            return self.tags.get(OUR_TAGS + mark, "")  # Earlier releases wrote this key on anyone's config.
        return self.tags.get(self.key(mark), "")

    def names(self, mark: Mark) -> list[str]:
        return self.text(mark).split()

    def time(self, mark: Mark) -> datetime | None:
        return read_time(self.text(mark))

    @property
    def previous(self) -> str:
        """The name of the config that it last replaced, or ""."""
        return next(iter(self.names(Mark.REPLACES)), "")

    def with_name(self, mark: Mark, name: str) -> str:
        """The value of a mark that lists configs, with this one put first."""
        return listed([name, *self.names(mark)])


def listed(words: list[str]) -> str:
    """As many of the words as one tag's value has room for, each once."""
    words = list(dict.fromkeys(words))
    while len(" ".join(words)) > _TAG_LENGTH:
        words.pop()
    return " ".join(words)


def now(aws: Aws) -> str:
    """The time as a mark holds it."""
    return datetime.fromtimestamp(aws.clock.now(), UTC).isoformat(timespec="milliseconds")


def read_time(text: str) -> datetime | None:
    """The time in a tag, or None if it has none or someone has edited it."""
    try:
        return datetime.fromisoformat(text).astimezone(UTC)
    except ValueError:
        return None


def shown_time(time: datetime | None) -> str:
    """A time as a summary holds it, or "" for none."""
    return time.astimezone(UTC).isoformat(timespec="seconds") if time else ""


def in_service(aws: Aws) -> dict[Mark, str]:
    """The marks of a config that has just gone into service, whatever happened to it before."""
    over = (Mark.DEPLOYING, Mark.FAILED, Mark.DELETING, Mark.ROLLED_BACK, Mark.ROLLED_BACK_BY)
    return {Mark.SERVED: now(aws), **dict.fromkeys(over, "")}


def read_record(aws: Aws, endpoint: str, config_name: str) -> ConfigRecord:
    if config := find(aws, ENDPOINT_CONFIG, config_name):
        with unless_missing():
            return ConfigRecord(endpoint, config_name, config, tags_of(aws, config["EndpointConfigArn"]))
    return ConfigRecord(endpoint, config_name, {}, {})


def made_for(aws: Aws, endpoint: str) -> Iterator[ConfigRecord]:
    """Every config that our steps made for an endpoint, the newest first. It reads all configs' tags."""
    kind = ENDPOINT_CONFIG
    order = {"SortBy": "CreationTime", "SortOrder": "Descending", "MaxResults": 100}
    for summary in aws.pages(kind.service, kind.list, kind.list_key, **order):
        with unless_missing():
            record = ConfigRecord(
                endpoint, summary[kind.name_field], {}, tags_of(aws, summary[kind.arn_field])
            )
            if record.is_ours and (config := find(aws, kind, record.name)):
                yield replace(record, config=config)


def write_marks(aws: Aws, add_tags: Call, record: ConfigRecord, marks: Mapping[Mark, str]) -> None:
    """Writes the marks that differ from the record's, in one call. A deleted config gets none."""
    changed = {record.key(mark): value for mark, value in marks.items() if value != record.text(mark)}
    if changed and record.config:
        tags = [{"Key": key, "Value": value} for key, value in changed.items()]
        with unless_missing():
            add_tags.send(aws, ResourceArn=record.config["EndpointConfigArn"], Tags=tags)


def served_before(aws: Aws, live: ConfigRecord) -> Iterator[ConfigRecord]:
    """The configs that served before the live one, the latest first. A deleted one ends its branch."""
    return _followed(aws, live, Mark.REPLACES)


def removed_for(aws: Aws, record: ConfigRecord) -> Iterator[ConfigRecord]:
    """The configs that one rollback, or several in a row, removed on the way back to this one."""
    return _followed(aws, record, Mark.RESTORED_FROM)


def _followed(aws: Aws, start: ConfigRecord, mark: Mark) -> Iterator[ConfigRecord]:
    """Follows a mark depth first. A config that was deployed twice closes a circle, and is yielded once."""
    seen, waiting = {start.name}, start.names(mark)
    while waiting:
        if (name := waiting.pop(0)) not in seen:
            seen.add(name)
            yield (record := read_record(aws, start.endpoint, name))
            waiting[:0] = record.names(mark)
