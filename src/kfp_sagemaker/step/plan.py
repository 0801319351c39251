"""What a step will do, settled before it does any of it."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, is_dataclass
from typing import Any, Generic, TypeVar

from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.s3 import head, read_stream
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources.kinds import ResourceKind
from kfp_sagemaker.aws.resources.resource import Description, find
from kfp_sagemaker.core.errors import Error, ServiceError
from kfp_sagemaker.core.input_traits import Role
from kfp_sagemaker.core.inputs import Inputs
from kfp_sagemaker.core.problems import Problem, Problems
from kfp_sagemaker.step.defaults import Defaults
from kfp_sagemaker.step.staging_folder import default_bucket, staging_folder

WorkT = TypeVar("WorkT")
T = TypeVar("T")


@dataclass(frozen=True)
class Plan(Generic[WorkT]):
    """What an operation's `plan` returns.

    Attributes:
        work: All that its `run` gets: a frozen value of the operation's own type.
        preview: The outputs that are known without running.
    """

    work: WorkT
    preview: Mapping[str, Any] = field(default_factory=dict)

    @property
    def calls(self) -> list[Call]:
        """Every `Call` inside the work, in order. A dry run prints them, so it cannot miss one."""
        return list(_calls_in(self.work))


def _calls_in(value: object) -> Iterator[Call]:
    if isinstance(value, Call):
        yield value
    elif isinstance(value, tuple) or is_dataclass(value):
        for part in value if isinstance(value, tuple) else vars(value).values():
            yield from _calls_in(part)


class Planner(Problems):
    """The context of an operation's `plan`: what it may know beside its inputs, and the faults it finds.

    Attributes:
        wanted: The outputs whose paths were given.
        online: The step is going to run, so it may look into S3. A dry run and a compiler may not.
        knows_region: `region` is the one that the step will use, and no stand-in for one left to the pod.
        secrets: What `${env:NAME}` stands for, where a check needs the value.
        violations: Those of the faults that the API's rules found.
        notes: What the step says before it starts.
        worst_case: What its jobs can cost, in words. A compiler does not know enough to say it.
        shown: What a dry run prints besides the outputs and the calls.
        bucket_owner: The account, once the plan needs its default bucket.
    """

    def __init__(
        self,
        aws: Aws,
        wanted: Collection[str] = (),
        online: bool = False,
        defaults: Defaults | None = None,
        knows_region: bool = True,
    ) -> None:
        super().__init__(aws.skipped_checks)
        self._aws, self.wanted, self.online = aws, wanted, online
        self.knows_region, self.secrets = knows_region, aws.secrets
        self.violations: set[Problem] = set()
        self.notes: list[str] = []
        self.bucket_owner = ""
        self.defaults = defaults or Defaults()
        self.worst_case = ""
        self.shown: dict[str, Any] = {}

    @property
    def region(self) -> str:
        return self._aws.region

    def peek(self, uri: str, read: Callable[[dict[str, Any]], T]) -> T | None:
        """Reads an S3 object with `read`. Returns None if it is missing, or the step is not online."""
        return read_stream(self._aws, uri, read) if self.online else None

    def is_object(self, uri: str) -> bool | None:
        """Whether S3 has an object at this URI. None if the step is not online, or may not look."""
        with suppress(Error):
            return head(self._aws, uri) is not None if self.online else None
        return None

    def existing(self, kind: ResourceKind, name: str) -> Description | None:
        """The resource of this name, if the step is online and can describe one."""
        with suppress(ServiceError):
            return find(self._aws, kind, name) if self.online else None
        return None

    def staging_folder(self, inputs: Inputs) -> str:
        """Returns the S3 folder for what the step uploads.

        The inputs decide first, then the team's defaults. Otherwise it is the default bucket of the role's
        account, which a dry run can work out without a call.
        """
        if folder := staging_folder(type(inputs), vars(inputs)) or self.defaults.folder:
            return folder
        account = re.search(r":(\d{12}):", inputs.text_with(Role.EXECUTION_ROLE))
        self.bucket_owner = account[1] if account else "0" * 12
        with self.reading("region"):
            return f"s3://{default_bucket(self.region, self.bucket_owner)}"
        return "s3://unknown"
