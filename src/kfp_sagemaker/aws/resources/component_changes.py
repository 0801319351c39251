"""Creates, updates and resizes an inference component. Each succeeds only once the change is in service."""

import contextlib
import itertools
import logging
from collections.abc import Callable
from dataclasses import dataclass

from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.polling import ticks
from kfp_sagemaker.aws.client.session import Aws, AwsError
from kfp_sagemaker.aws.language_images import crash_remedy
from kfp_sagemaker.aws.resources import endpoint_history as history
from kfp_sagemaker.aws.resources.components import (
    DELETE,
    NAME,
    STATUS,
    UPDATED_TAG,
    Component,
    base_of,
    copy_counts,
    log_group,
)
from kfp_sagemaker.aws.resources.crashes import CrashWatch
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, link_line
from kfp_sagemaker.aws.resources.live_endpoint import differences_between
from kfp_sagemaker.aws.resources.loaded_files import LOADED_TAGS
from kfp_sagemaker.aws.resources.names import RUN_TAG, run_of
from kfp_sagemaker.aws.resources.resource import VISIBLE_WITHIN_SECONDS, Description, find, tags_of
from kfp_sagemaker.core.errors import ServiceError

log = logging.getLogger(__name__)

_MOST_ROUNDS = 50
_NO_ROOM = "not enough hardware resources"
_HINTS = {
    _NO_ROOM: "Lower memory_mb, since components share only a small part of an instance's memory. "
    "Check the quota too: an update runs new copies beside the old ones.",
    "InsufficientInstanceCapacity": "Add types to instance_type, with commas between.",
}


class StartOver(Exception):
    """The component may no longer be as it was seen, so what to do must be decided again."""


class StartFailedError(ServiceError):
    """A component's servers, or an adapter's weights, did not get into service."""

    def __init__(self, message: str, lacks_room: bool = False) -> None:
        super().__init__(message)
        self.lacks_room = lacks_room


@dataclass(frozen=True)
class ComponentCalls:
    """The calls for one component, of which its state decides which are sent."""

    create: Call
    update: Call
    resize: Call
    tag: Call
    untag: Call
    delete: Call

    @classmethod
    def around(cls, create: Call, update: Call, resize_if: str, delete_if: str) -> "ComponentCalls":
        """Adds the calls that are alike for a base and an adapter."""
        resize = Call("UpdateInferenceComponentRuntimeConfig", {})
        tags = {"ResourceArn": "the component's"}
        return cls(
            create,
            update,
            resize.when(resize_if, InferenceComponentName="the base", DesiredRuntimeConfig="its copies"),
            Call("AddTags", {}).when("it exists", **tags, Tags="the given ones, and those of an update"),
            Call("DeleteTags", {}).when("it was updated", **tags, TagKeys="the hashes of earlier files"),
            Call(DELETE, {}, listed_under="recovery_calls").when(
                delete_if, InferenceComponentName="its name"
            ),
        )


def is_stranded(aws: Aws, component: Description) -> bool:
    """Whether its endpoint was deleted, or has failed. It then serves nothing, whatever its status says."""
    endpoint = find(aws, ENDPOINT, component[ENDPOINT.name_field])
    if not endpoint or endpoint[ENDPOINT.status_field] in ("Failed", "Deleting"):
        return True
    return bool(endpoint["CreationTime"] > component["CreationTime"])


def live_specification(component: Description) -> Description:
    """Its specification as a request. Describe spells the image otherwise, and may add a model's."""
    specification = {key: value for key, value in component.get("Specification", {}).items() if value}
    container = dict(specification.pop("Container", {}))
    image = container.pop("DeployedImage", {}).get("SpecifiedImage")
    if image and not ("ModelName" in specification or base_of(component)):
        container["Image"] = image
    return specification | ({"Container": container} if container else {})


class ComponentChanger(Component):
    """A component that a step changes. Its methods raise StartOver if someone else got there first.

    Attributes:
        created_at: The CreationTime of the component whose creation this step has followed, if any.
    """

    def __init__(self, aws: Aws, name: str, calls: ComponentCalls) -> None:
        super().__init__(aws, name)
        self._calls = calls
        self.created_at: object = None

    def in_rounds(self, one_round: Callable[[], Description]) -> Description:
        """Calls `one_round` until it no longer has to start over."""
        for _ in itertools.islice(ticks(self.aws.clock), _MOST_ROUNDS):
            with contextlib.suppress(StartOver):
                return one_round()
        raise ServiceError(
            f"The {self} was changed {_MOST_ROUNDS} times while this step tried to deploy it. "
            "Run the step again once other runs have ended."
        )

    def create_from(self, request: Description) -> Description:
        self.sent = True
        self._send(None, self._calls.create.operation, request)
        log.info("Creating the %s. Its log is %s.", self, log_group(base_of(request) or self.name))
        if not (found := self.watch(since={}, activity=lambda _: "")):
            raise self._deleted()
        return self.await_creation(found)

    def await_creation(self, begun: Description) -> Description:
        self.created_at = begun["CreationTime"]
        found, servers = self._await(begun, None, begun["CreationTime"].timestamp())
        if found[STATUS] != "InService":
            raise self._failure(found, f"is {found[STATUS]}", servers)
        return found

    def update_to(self, seen: Description, request: Description, loaded: dict[str, str]) -> Description:
        """Sends an update. `loaded` is the tag for the contents of a new model or URL, if it brings one."""
        arn, before = seen[self.kind.arn_field], live_specification(seen)
        earlier = tags_of(self.aws, arn)
        # If tagging counts as a change to it, the step starts over, and then finds the tag there.
        self.add_tags(seen, loaded)
        # An adapter's update names only its URL.
        wanted = (before if base_of(seen) else {}) | request["Specification"]
        began = self.aws.clock.now()
        self._send(seen, self._calls.update.operation, request)
        changes = "".join(f"\n  {each.shown()}" for each in differences_between(before, wanted))
        log.info("Updating the %s. This changes, and all else stays:%s", self, changes)
        try:
            found, servers = self._await(seen, seen, began)
            self._require_updated(found, before, wanted, servers)
        except StartFailedError:
            self._untag(arn, set(loaded))
            raise
        if loaded:
            self._untag(arn, {key for key in earlier if key.startswith(LOADED_TAGS)} - set(loaded))
        run = run_of(self._calls.create.request) or ""
        self.add_tags(found, {RUN_TAG: run, UPDATED_TAG: history.now(self.aws)})
        return found

    def resize(self, seen: Description, copies: int) -> Description:
        """Sets the number of copies, and waits until they run or autoscaling has asked for others."""
        request = self._calls.resize.filled(**{NAME: self.name}, DesiredRuntimeConfig={"CopyCount": copies})
        began = self.aws.clock.now()
        self._send(seen, self._calls.resize.operation, request)
        log.info("Scaling the %s from %d to %d copies.", self, copy_counts(seen)[0], copies)
        found, servers = self._await(seen, seen, began)
        running, desired = copy_counts(found)
        # AWS may also take back a count that it could not reach.
        is_undone = running < copies and found.get("FailureReason") != seen.get("FailureReason")
        if found[STATUS] != "InService" or running < min(copies, desired) or is_undone:
            raise self._failure(found, f"runs {running} of {copies} copies", servers)
        return found

    def add_tags(self, found: Description, tags: dict[str, str]) -> None:
        arn = found[self.kind.arn_field]
        if tags and not tags.items() <= tags_of(self.aws, arn).items():
            listed = [{"Key": key, "Value": value} for key, value in tags.items()]
            self._calls.tag.send(self.aws, ResourceArn=arn, Tags=listed)

    def _send(self, seen: Description | None, operation: str, request: Description) -> None:
        try:
            if self.change(seen, operation, request):
                return
        except AwsError as error:
            raise self.refusal(error) from None
        raise StartOver

    def patience_with(self, refusal: AwsError, request: Description) -> float:
        # A name is taken a moment before Describe shows by whom.
        return VISIBLE_WITHIN_SECONDS if refusal.already_exists else super().patience_with(refusal, request)

    def _await(
        self, component: Description, since: Description | None, began: float
    ) -> tuple[Description, CrashWatch]:
        """Waits until it is at rest. A base's servers that have started since `began` must not crash."""
        base = base_of(component)
        servers = CrashWatch(self.aws, log_group(base or self.name), began, of_old_servers=bool(base))

        def check_servers(found: Description) -> None:
            if not base and found[STATUS] != "Deleting" and servers.keeps_crashing():
                ending = "fail it" if found[STATUS] == "Creating" else "keep the copies that it had"
                cause = f"its server keeps crashing. At its health time-out SageMaker will {ending}."
                raise self._failure(found | {"FailureReason": cause}, "does not start", servers)

        found = self.at_rest(since, check_servers)
        if not found or found["CreationTime"] != component["CreationTime"]:
            raise self._deleted()
        return found, servers

    def _require_updated(
        self, found: Description, before: Description, wanted: Description, servers: CrashWatch
    ) -> None:
        """Goes by the specification. A rollback has no status, and a FailureReason may be an old one."""
        if found[STATUS] != "InService":
            raise self._failure(found, f"is {found[STATUS]}", servers)
        now = live_specification(found)
        asked = {each.what for each in differences_between(before, wanted)}
        if asked.isdisjoint(each.what for each in differences_between(now, wanted)):
            return
        if asked.isdisjoint(each.what for each in differences_between(before, now)):
            raise self._failure(found, "was rolled back, and serves what it did before", servers)
        raise ServiceError(
            f"Someone else updated the {self} while this step waited. Run the step again to replace that."
        )

    def _untag(self, arn: str, keys: set[str]) -> None:
        """Keeps the tags from piling up, since a component can have only 50."""
        try:
            if keys:
                self._calls.untag.send(self.aws, ResourceArn=arn, TagKeys=sorted(keys))
        except AwsError as error:
            log.warning("The %s keeps the outdated tags %s. %s", self, ", ".join(sorted(keys)), error)

    def _deleted(self) -> ServiceError:
        return ServiceError(f"The {self} was deleted while this step waited for it.")

    def _failure(self, found: Description, outcome: str, servers: CrashWatch) -> StartFailedError:
        reason = found.get("FailureReason", "SageMaker gives no reason.")
        parts = [f"The {self} {outcome}: {reason}"]
        if lines := servers.last_lines():
            parts += ["Last log lines:", *(f"  {line}" for line in lines)]
        hints = [crash_remedy("\n".join(parts)), *(hint for sign, hint in _HINTS.items() if sign in reason)]
        parts += [f"Hint: {hint}" for hint in hints if hint]
        link = ENDPOINT.console_link(self.aws.region, found[ENDPOINT.name_field])
        if not link.startswith("https:"):  # It is the command for a log, and the endpoint's is empty.
            link = self.kind.console_link(self.aws.region, base_of(found) or self.name)
        return StartFailedError("\n".join([*parts, link_line(link)]), _NO_ROOM in reason)
