"""An endpoint, which autoscaling, SageMaker's maintenance or another run may change at any moment."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.session import Aws, AwsError
from kfp_sagemaker.aws.language_images import crash_remedy
from kfp_sagemaker.aws.resources import endpoint_configs as configs
from kfp_sagemaker.aws.resources import logs
from kfp_sagemaker.aws.resources.crashes import CrashWatch
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ResourceKind, link_line
from kfp_sagemaker.aws.resources.resource import VISIBLE_WITHIN_SECONDS, Description, Resource, find
from kfp_sagemaker.core.errors import ServiceError

log = logging.getLogger(__name__)

# Refusals for a change that Describe does not show yet.
_HAS_MOVED_ON = re.compile("in-progress endpoint|already existing endpoint|currently in use")
_HEALTH_TIMEOUT = "ContainerStartupHealthCheckTimeoutInSeconds"


@dataclass(frozen=True)
class Removal:
    """The calls that remove an endpoint and its config.

    Attributes:
        tag_config: Marks the config first, so that a retry finds it once the endpoint is gone. None is for a
            caller that knows the config's name, and deletes it in any case.
        components: For a dry run, the calls that remove its inference components. With none, they are not
            looked for.
    """

    endpoint: Call
    config: Call
    autoscaling: tuple[Call, ...] = ()
    tag_config: Call | None = None
    components: tuple[Call, ...] = ()


class Endpoint(Resource):
    """The endpoint of a name, whether or not there is one.

    Args:
        shows_log: A failure's message ends with the model's log, which may quote users' requests.
    """

    def __init__(self, aws: Aws, name: str, shows_log: bool = True) -> None:
        super().__init__(aws, ENDPOINT, {ENDPOINT.name_field: name})
        self._shows_log, self._log_group = shows_log, f"/aws/sagemaker/Endpoints/{name}"

    def patience_with(self, refusal: AwsError, request: dict[str, Any]) -> float:
        """AWS may refuse a call only because a recent change has not spread yet."""
        is_unseen = configs.is_said_missing(refusal, request.get("EndpointConfigName", ""))
        return VISIBLE_WITHIN_SECONDS if is_unseen or _HAS_MOVED_ON.search(refusal.detail) else 0

    def await_creation(self, config: Description) -> Description | None:
        """Waits until it is at rest. Under a health time-out of its own, a server must not keep crashing."""
        if not any(_HEALTH_TIMEOUT in variant for variant in config["ProductionVariants"]):
            return self.watch(since={})
        servers: CrashWatch | None = None

        def check_servers(found: Description) -> None:
            nonlocal servers
            servers = servers or CrashWatch(self.aws, self._log_group, found["CreationTime"].timestamp())
            if found[ENDPOINT.status_field] == "Creating" and servers.keeps_crashing():
                cause = (
                    "its server keeps crashing. At its health time-out SageMaker will fail it, and the next "
                    "deploy then replaces it. delete_endpoint removes it."
                )
                message = self.failure(found | {"FailureReason": cause}, "does not start")
                raise ServiceError(f"{message}\nHint: {hint}" if (hint := crash_remedy(message)) else message)

        return self.watch(since={}, meanwhile=check_servers)

    def begin_deletion(self, seen: Description, call: Call) -> bool:
        """Asks for the deletion. Returns False if something else changed the endpoint first."""
        if self.change(seen, call.operation, call.request):
            return True
        now = self.find()
        return now is None or now[ENDPOINT.status_field] == "Deleting"

    def await_deletion(self, seen: Description) -> None:
        """Waits until the endpoint that `seen` describes is gone, and raises if it stays."""
        survivor = self.watch(since=seen)
        if survivor and survivor["CreationTime"] == seen["CreationTime"]:
            raise ServiceError(self.failure(survivor, "could not be deleted"))

    def failure(self, found: Description, outcome: str, began: datetime | None = None) -> str:
        """The message for a failure: SageMaker's reason, and the end of the log.

        Args:
            began: When the update began that failed. An older log stream is an earlier model's.
        """
        since = (began or found["CreationTime"]).timestamp()
        parts = [f"The {self} {outcome}: {found.get('FailureReason', 'SageMaker gives no reason.')}"]
        if self._shows_log and (lines := logs.last_lines(self.aws, self._log_group, since=since)):
            parts += ["Last log lines:", *(f"  {line}" for line in lines)]
        return "\n".join([*parts, link_line(self.console_link)])

    @property
    def console_link(self) -> str:
        return ENDPOINT.console_link(self.aws.region, self.name)


def configs_in_use(endpoint: Description | None) -> set[str]:
    """The names of an endpoint's config, and of the config that it is being updated to."""
    holders = [endpoint, endpoint.get("PendingDeploymentSummary")] if endpoint else []
    return {holder["EndpointConfigName"] for holder in holders if holder}


def all_described(aws: Aws, kind: ResourceKind, known: Iterable[Description] = ()) -> Iterator[Description]:
    """Describes every endpoint or component. A `known` description is used again if it has not changed."""
    by_name = {each[kind.name_field]: each for each in known}
    for summary in aws.pages(kind.service, kind.list, kind.list_key, MaxResults=100):
        earlier = by_name.get(name := summary[kind.name_field])
        if earlier and all(
            earlier[key] == summary.get(key) for key in (kind.status_field, "LastModifiedTime")
        ):
            yield earlier
        elif found := find(aws, kind, name):
            yield found
