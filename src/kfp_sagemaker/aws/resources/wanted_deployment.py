"""What a step wants live on an endpoint, and the calls that may bring it about."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.resources.endpoints import Removal
from kfp_sagemaker.aws.resources.kinds import ENDPOINT
from kfp_sagemaker.aws.resources.live_endpoint import ConfigChange
from kfp_sagemaker.aws.resources.scaling_rules import Scaling


@dataclass(frozen=True, kw_only=True)
class Deployment:
    """What a step wants live. The endpoint's state decides which of the calls are sent.

    Attributes:
        config_name: The config to deploy, or the first name to try for a new one.
        change: Makes the new config. None deploys a config that exists.
        config: What a dry run shows of the new config, which is how a new endpoint gets it.
        successor_name: The name of a config that replaces a failed endpoint's, and keeps settings of it.
        may_rename: The new config may get a suffix if another config has its name.
        create: Creates the endpoint. None where it must exist, and be in service.
        update: Updates the endpoint. None where an existing endpoint must not change.
        only_from: The config that an update may replace. Blank is any.
        tag_endpoint: Tags an endpoint that exists.
        default_tag_keys: Those of its tags that are the team's, and so yield to the endpoint's own values.
        config_tags: The tags that the step names for the config.
        tag_config: Writes the endpoint's history. None leaves that to the caller.
        undo: Removes an endpoint that failed, or a config that was never served.
        beside: The instances, by type, that stay while a new endpoint is created, so no wait frees them.
        shows_log: A failure's message ends with the model's log.
        scaling: The autoscaling of every variant. None leaves the endpoint's as it is.
        scaling_calls: For a dry run, the calls that set autoscaling, and those that keep it across an update.
        for_components: The step needs an endpoint that hosts inference components, in any config that fits.
    """

    endpoint_name: str
    config_name: str
    change: ConfigChange | None = None
    config: Call | None = None
    successor_name: str = ""
    may_rename: bool = False
    create: Call | None = None
    update: Call | None = None
    only_from: str = ""
    tag_endpoint: Call | None = None
    default_tag_keys: frozenset[str] = frozenset()
    config_tags: tuple[tuple[str, str], ...] = ()
    tag_config: Call | None = None
    undo: Removal | None = None
    quota_wait: float = 0
    beside: Mapping[str, int] = field(default_factory=dict)
    on_cancel: str = "detach"
    shows_log: bool = True
    scaling: Scaling | None = None
    scaling_calls: tuple[Call, ...] = ()
    for_components: bool = False

    def with_rollout(self, deployment_config: dict[str, Any]) -> Self:
        """A copy whose update shifts traffic by this DeploymentConfig."""
        assert self.update, "only an update shifts traffic"
        request = self.update.request | {"DeploymentConfig": deployment_config}
        return replace(self, update=replace(self.update, _request=request))


MARK_CONFIG = Call("AddTags", {}).when(
    "a config is deployed", ResourceArn="the config's", Tags="record what it replaces, and how that ends"
)


def recovery_calls(endpoint_name: str) -> Removal:
    """The `undo` of a deployment."""
    delete = Call("DeleteEndpoint", {ENDPOINT.name_field: endpoint_name}, listed_under="recovery_calls")
    delete_config = Call("DeleteEndpointConfig", {}, listed_under="recovery_calls")
    return Removal(
        delete.when("the endpoint failed earlier, or the step is cancelled while it creates it"),
        delete_config.when("the new config is refused", EndpointConfigName="the new config"),
    )
