"""Sees to it that a base which never got into service leaves no instance billed in silence."""

import contextlib
import logging
from collections.abc import Iterator

from kfp_sagemaker.aws.client.polling import ticks
from kfp_sagemaker.aws.client.session import OUTAGE_SECONDS, AwsError, unless_missing
from kfp_sagemaker.aws.resources import endpoint_configs
from kfp_sagemaker.aws.resources import endpoint_history as history
from kfp_sagemaker.aws.resources.component_changes import ComponentChanger
from kfp_sagemaker.aws.resources.components import NAME, STATUS, components_of
from kfp_sagemaker.aws.resources.endpoints import Endpoint
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG
from kfp_sagemaker.aws.resources.names import RUN_TAG, tag_value
from kfp_sagemaker.aws.resources.resource import Description
from kfp_sagemaker.aws.resources.stopping import should_stop
from kfp_sagemaker.aws.resources.wanted_deployment import Deployment
from kfp_sagemaker.core.errors import Cancelled, Error, ServiceError

log = logging.getLogger(__name__)


class FirstCreation:
    """Takes back the endpoint that was made for a base, if the base fails or the step is cancelled.

    AWS deletes no component while it starts, which a crashing one does until its time-out. Only deleting
    the endpoint ends the bill before that.

    Attributes:
        is_over: The base has been seen in service, so nothing is taken back.
    """

    def __init__(
        self, component: ComponentChanger, endpoint: Endpoint, deployment: Deployment, run_key: str
    ) -> None:
        self._aws, self._component, self._endpoint = endpoint.aws, component, endpoint
        self._deployment, self._run = deployment, tag_value(run_key)
        self._first_configs: set[str] = set()
        self.is_over = False

    def note_switch(self, config_name: str, replaced: str) -> None:
        """Hears from the `Deployer` which config it is about to deploy."""
        if not replaced:
            self._first_configs.add(config_name)

    @contextlib.contextmanager
    def guarding(self) -> Iterator[None]:
        try:
            yield
        except Cancelled:
            outcome = f"SageMaker may go on creating the {self._component}. {self._how_to_remove}"
            if not self.is_over and should_stop(self._deployment.on_cancel):
                with contextlib.suppress(Error):
                    outcome = self._delete_endpoint(patience=0) or outcome
            if not self.is_over:
                log.warning("%s", outcome)
            raise
        except Error as error:
            has_begun = self._first_configs or self._component.sent or self._component.created_at
            if self.is_over or not has_begun or not (outcome := self._after_failure(error)):
                raise
            raise ServiceError(f"{error}\n{outcome}") from None

    @property
    def _how_to_remove(self) -> str:
        return f"Remove it with delete_inference_component, or the {self._endpoint} with delete_endpoint."

    def _after_failure(self, error: Error) -> str:
        """Removes what it can. Returns what the user has to know of that, or "" if nothing is billed."""
        unknown = f"The {self._endpoint} may be running, and billed. {self._how_to_remove}"
        if isinstance(error, AwsError) and error.passing:
            return unknown
        try:
            found = self._component.find()
            if found and self._is_ours(found) and found[STATUS] == "Failed":
                self._component.delete(found)
            if outcome := self._delete_endpoint(OUTAGE_SECONDS):
                return outcome
            endpoint = self._endpoint.find()
            if not endpoint or endpoint[ENDPOINT.status_field] in ("Failed", "Deleting"):
                return ""
            if (found := self._component.find()) and found[STATUS] == "Creating":
                return f"While it is Creating, its instance is billed. {self._how_to_remove}"
        except Error as further:
            return f"{unknown} {further}"
        return f"The {self._endpoint} stays, and its instances are billed. delete_endpoint removes it."

    def _is_ours(self, component: Description) -> bool:
        """Whether it is the very component whose creation this step followed, and that is not in service."""
        identity = (component[NAME].lower(), component["CreationTime"])
        is_followed = identity == (self._component.name.lower(), self._component.created_at)
        return bool(is_followed and component[STATUS] != "InService")

    def _delete_endpoint(self, patience: float) -> str:
        """Deletes the endpoint if this run made it and nothing else is on it. Says so, or returns ""."""
        aws, undo = self._aws, self._deployment.undo
        assert undo
        config_name = ""
        # Each try looks again, since another step may put its component there at any time.
        for elapsed in ticks(aws.clock):
            seen = self._endpoint.watch() if patience else self._endpoint.find()
            if not seen and config_name:  # The reply to the last try was lost.
                break
            if not seen or seen[ENDPOINT.status_field] == "Failed" or not self._was_made_for_it(seen):
                return ""
            if not all(map(self._is_ours, components_of(aws, self._endpoint.name))):
                return ""
            config_name = seen[ENDPOINT_CONFIG.name_field]
            try:
                with unless_missing():
                    aws.attempt(undo.endpoint.service, undo.endpoint.operation, **undo.endpoint.request)
                break
            except AwsError as error:
                if elapsed >= patience or not (error.passing or "in-progress" in error.detail):
                    raise
        endpoint_configs.delete(aws, undo.config, config_name)
        return f"Deleted the {self._endpoint}, which was created for it, so that no instance is billed."

    def _was_made_for_it(self, endpoint: Description) -> bool:
        if (name := endpoint[ENDPOINT_CONFIG.name_field]) in self._first_configs:
            return True
        record = history.read_record(self._aws, self._endpoint.name, name)
        is_this_runs = bool(self._run) and record.tags.get(RUN_TAG) == self._run
        return record.is_ours and is_this_runs and not record.previous
