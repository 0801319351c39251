"""Creates a resource exactly once, or adopts the one that an earlier attempt created, and watches it."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from kfp_sagemaker.aws.client.polling import ticks
from kfp_sagemaker.aws.client.session import OUTAGE_SECONDS, Aws, AwsError, unless_missing
from kfp_sagemaker.aws.resources.differences import differences
from kfp_sagemaker.aws.resources.kinds import JOB_KINDS, ResourceKind
from kfp_sagemaker.aws.resources.names import RUN_TAG, digest, run_of
from kfp_sagemaker.aws.resources.quotas import LIMIT_EXCEEDED, QuotaWait
from kfp_sagemaker.core.errors import Error, InputError, ServiceError
from kfp_sagemaker.core.progress import progress
from kfp_sagemaker.core.secret_references import OUTDATED

log = logging.getLogger(__name__)

Description = dict[str, Any]

# For this long after a call, Describe may still show what was before it.
VISIBLE_WITHIN_SECONDS = 60


class NameTakenError(InputError):
    """The name belongs to a resource that this step did not create, and may not adopt."""


@dataclass
class Resource:
    """A resource that should exist as `request` describes it.

    Attributes:
        request: Its Create request. To find or watch it, its name or its kind's identity is enough.
        ours: A resource with this name is known to be this step's. For a generated name that holds from the
            start. For a name that the user chose, it holds once we have created or adopted the resource.
        sent: A Create call has gone out, so it may exist.
        listing: Narrows and orders the list in which a kind with no name is looked for.
        shortlist: Picks the items of that list that are worth a Describe call.
        arn: Of a kind with no name, once it is known. From then on no list is read.
    """

    aws: Aws
    kind: ResourceKind
    request: dict[str, Any]
    ours: bool = False
    sent: bool = False
    listing: dict[str, Any] = field(default_factory=dict)
    shortlist: Callable[[Iterable[Description]], Iterable[Description]] = iter
    arn: str = ""

    @property
    def name(self) -> str:
        paths = self.kind.identity or [self.kind.name_field]
        return "/".join(str(_field(self.request, path)) for path in paths) if self.request else self.arn

    def __str__(self) -> str:
        return f"{self.kind.noun} {self.name}"

    def find(self) -> Description | None:
        """Returns its description, or None if it does not exist."""
        aws, kind = self.aws, self.kind
        if not kind.identity:
            return find(aws, kind, self.name)
        if self.arn:
            return find(aws, kind, self.arn)
        scope = {key: self.request[key] for key in kind.scope} | self.listing
        # The list settles the scope, which a request may spell as an ARN and a reply as a name.
        paths = [path for path in kind.identity if path not in kind.scope]
        for item in self.shortlist(aws.pages(kind.service, kind.list, kind.list_key, **scope)):
            found = find(aws, kind, item[kind.arn_field]) if kind.describe else item
            if found and all(_field(found, path) == _field(self.request, path) for path in paths):
                self.arn = item[kind.arn_field] if kind.describe else ""
                return found
        return None

    def watch(
        self,
        since: Description | None = None,
        activity: Callable[[Description], str] | None = None,
        meanwhile: Callable[[Description], None] = lambda _: None,
    ) -> Description | None:
        """Waits until it is at rest or gone.

        Args:
            since: Its description before our last call ({} for none), which Describe may repeat for a while.
            activity: Says what it is doing, or nothing once it is at rest. By default, a busy status.
            meanwhile: Gets each description until then.
        """
        with progress() as show:
            for elapsed in ticks(self.aws.clock):
                found = self.find()
                if found and (doing := (activity or self._busy_status)(found)):
                    show(f"{self.name}: {doing}")
                    meanwhile(found)
                elif since is None or self.differs(found, since) or elapsed > VISIBLE_WITHIN_SECONDS:
                    break
        return found

    def ensure(self, quota_wait: float = 0) -> bool:
        """Creates it, or adopts what has its name. Returns whether it was created by this very call.

        Args:
            quota_wait: How many seconds to wait for a quota that other jobs are using.
        """
        # With no name to be taken, a Create call would succeed again, so the look comes first.
        if self.kind.identity and (found := self.find()):
            self.adopt(found)
            return False
        return self.create(quota_wait)

    def create(self, quota_wait: float = 0) -> bool:
        """As `ensure`, for a caller that has just looked for it in vain."""
        quota = QuotaWait(self.aws, str(self), quota_wait)
        while True:
            try:
                self._send_create()
            except AwsError as error:
                # Whatever the error says, the name decides. After a lost reply, or on a retry, our own
                # job may be what fills the quota.
                if not error.passing and (found := self._find_after(error)):
                    self.adopt(found)
                    return False
                self.sent = error.passing
                if error.code != LIMIT_EXCEEDED:
                    raise self.refusal(error) from None
                quota.pause(error)
            else:
                self.ours = True
                return True

    def adopt(self, found: Description) -> None:
        """Accepts the existing resource as this step's own, or raises NameTakenError with the reason."""
        if self.ours:
            return
        remedy = "Choose another name, or leave it blank to get a generated one."
        if lines := differences(self.kind, self.request, found):
            listed = "".join(f"\n  {line}" for line in lines[:20])
            raise NameTakenError(f"The {self} exists, with a different request:{listed}\n{remedy}")
        # A model or a config is only its request, whoever made it. A job is a result, of one run's data.
        # So is a model that holds an earlier value of a secret, which only a retry may go on with.
        if self.kind in JOB_KINDS or (found.get(OUTDATED) and not self.kind.identity):
            here = run_of(self.request)
            there = tags_of(self.aws, found[self.kind.arn_field]).get(RUN_TAG)
            if here != there and self.kind not in JOB_KINDS:
                raise NameTakenError(f"The {self} exists, with an earlier value of a secret. {remedy}")
            if here != there:
                owner = f"run {there}" if there else "it has no run key"
                raise NameTakenError(f"The {self} belongs to another run ({owner}). {remedy}")
        if found.get(OUTDATED):
            log.warning("The %s keeps the earlier value of a secret, with which it was created.", self)
        self.ours = True

    def change(self, seen: Description | None, operation: str, request: dict[str, Any]) -> bool:
        """Sends a call that changes it, and retries that while it is still as in `seen`.

        Returns True once the call is accepted. Returns False if it has changed meanwhile, perhaps by an
        earlier try whose reply was lost. The caller must then look again.
        """
        refused_at: float | None = None
        warned = False
        for elapsed in ticks(self.aws.clock):
            if self.differs(self.find(), seen):
                break
            try:
                self.aws.attempt(self.kind.service, operation, **request)
                return True
            except AwsError as error:
                if error.passing:
                    is_final = elapsed > OUTAGE_SECONDS
                else:
                    refused_at = elapsed if refused_at is None else refused_at
                    is_final = elapsed - refused_at >= self.patience_with(error, request)
                if is_final and not self.differs(self.find(), seen):
                    raise
                if elapsed >= 5 and not warned:
                    warned = True
                    log.warning("%s Trying again.", f"{error}".rstrip(".") + ".")
        return False

    def patience_with(self, refusal: AwsError, request: dict[str, Any]) -> float:
        """For how many seconds `change` repeats a call that AWS has refused in this way."""
        return 0

    def differs(self, one: Description | None, other: Description | None) -> bool:
        """Whether something happened to it between two descriptions."""
        keys = (self.kind.status_field, "EndpointConfigName", "LastModifiedTime")
        return any((one or {}).get(key) != (other or {}).get(key) for key in keys)

    def refusal(self, error: AwsError) -> Error:
        """Turns AWS's refusal of the Create call into the error that the user sees."""
        if error.code == "ValidationException":
            return InputError(f"SageMaker refused the {self}: {error.detail}")
        if error.denies("AddTags"):
            return ServiceError(
                f"The {self} was not created, because this identity may not tag it. Allow sagemaker:AddTags: "
                f"retries and stop_jobs find a run's resources by their tags. {error}"
            )
        return error

    def _busy_status(self, found: Description) -> str:
        status = found.get(self.kind.status_field)
        return str(status) if status in self.kind.busy else ""

    def _send_create(self) -> None:
        self.sent = True
        request = dict(self.request)
        if self.kind.token_field:
            request[self.kind.token_field] = digest(self.name)
        reply = self.aws.call(self.kind.service, self.kind.create, **request)
        if self.kind.identity and self.kind.describe:
            self.arn = reply.get(self.kind.arn_field, "")

    def _find_after(self, error: AwsError) -> Description | None:
        """Looks for the resource after a refused Create call. If the name is taken, waits for it to show."""
        taken = error.already_exists
        if not taken and error.code not in (LIMIT_EXCEEDED, "ValidationException"):
            return None
        for elapsed in ticks(self.aws.clock):
            if (found := self.find()) or not taken or elapsed > VISIBLE_WITHIN_SECONDS:
                break
        return found


def _field(holder: dict[str, Any], path: str) -> Any:
    """The value at one of a kind's `identity` paths."""
    key, _, inner = path.partition(".")
    return holder.get(key, {}).get(inner) if inner else holder.get(key)


def find(aws: Aws, kind: ResourceKind, name: str) -> Description | None:
    """Describes a resource, or returns None where there is none."""
    request: dict[str, Any] = {kind.name_field: name}
    with unless_missing():
        return aws.call(kind.service, kind.describe, **request)
    return None


def tags_of(aws: Aws, arn: str) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in aws.pages("sagemaker", "ListTags", "Tags", ResourceArn=arn)}
