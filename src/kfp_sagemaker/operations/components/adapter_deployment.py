"""Brings an adapter onto its base, from whatever state the two are in."""

import logging
from dataclasses import dataclass, replace

from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.resources.component_changes import (
    ComponentCalls,
    ComponentChanger,
    StartFailedError,
    StartOver,
    is_stranded,
)
from kfp_sagemaker.aws.resources.components import NAME, STATUS, base_of, copy_counts, specifications
from kfp_sagemaker.aws.resources.copy_scaling import CopyScaler
from kfp_sagemaker.aws.resources.kinds import ENDPOINT
from kfp_sagemaker.aws.resources.loaded_files import Contents, list_files
from kfp_sagemaker.aws.resources.names import OUR_TAGS
from kfp_sagemaker.aws.resources.resource import Description, NameTakenError, tags_of
from kfp_sagemaker.core.errors import InputError, ServiceError
from kfp_sagemaker.operations.components import adapter_files
from kfp_sagemaker.operations.components.model_changes import adapter_faults
from kfp_sagemaker.operations.components.served_model import ServedModel
from kfp_sagemaker.step.creation import tag_list
from kfp_sagemaker.step.defaults_format import value_at

log = logging.getLogger(__name__)

# Autoscaling may take the base's one copy away again before the adapter has been loaded.
_MOST_WAKES = 3


@dataclass(frozen=True, kw_only=True)
class WantedAdapter:
    """What a step wants of an adapter.

    Attributes:
        tags: Those that the step names, and so sets on an adapter that exists too.
        alarm: For a dry run.
    """

    name: str
    base: str
    url: str
    tags: tuple[tuple[str, str], ...]
    calls: ComponentCalls
    alarm: Call


class AdapterDeployer:
    """One step's deployment of an adapter. Each round looks at what is live, and does what is missing."""

    def __init__(self, aws: Aws, wanted: WantedAdapter) -> None:
        self._aws, self._wanted = aws, wanted
        self._adapter = ComponentChanger(aws, wanted.name, wanted.calls)
        self._base = ComponentChanger(aws, wanted.base, wanted.calls)
        self._scaler = CopyScaler(self._base)
        self._wakes = 0
        self._kept_tags: dict[str, str] = {}

    def run(self) -> str:
        """Returns the name of the endpoint."""
        self._require_ours(self._adapter.find())
        base = self._usable(self._base.find())
        self._url = adapter_files.located(self._aws, self._wanted.url)
        self._listing = list_files(self._aws, [self._url])
        self._contents = self._checked_contents(base)
        live = self._adapter.in_rounds(self._round)
        self._adapter.add_tags(live, dict(self._wanted.tags))
        self._scaler.wake_for([self._adapter.name])
        log.info("The adapter %s is in service on %s.", self._adapter.name, self._base.name)
        return str(live[ENDPOINT.name_field])

    def _round(self) -> Description:
        self._require_ours(seen := self._adapter.at_rest())
        is_live = seen is not None and seen[STATUS] == "InService" and not is_stranded(self._aws, seen)
        has_our_url = value_at(seen, "Specification.Container.ArtifactUrl") == self._url
        if seen and is_live and has_our_url and self._has_our_files(seen):
            log.info("Adopted the %s, which has these weights already.", self._adapter)
            return seen
        base = self._awake_base()
        if seen and (has_our_url or not is_live):
            self._clear_away(seen, is_live)
        try:
            return self._update(seen) if seen else self._create(base)
        except (InputError, StartFailedError) as error:
            self._after_failure(error)
            raise

    def _require_ours(self, found: Description | None) -> None:
        if found and base_of(found).lower() != self._base.name.lower():
            what = f"an adapter of {base_of(found)}" if base_of(found) else "a base"
            raise NameTakenError(
                f"name: {found[NAME]} is {what} on the endpoint {found[ENDPOINT.name_field]}, and names are "
                "unique in a region. Choose another name, or remove that one with delete_inference_component."
            )

    def _usable(self, base: Description | None) -> Description:
        remedy = "Deploy it with deploy_inference_component."
        if not base:
            raise InputError(f"base: there is no {self._base}. {remedy}")
        if base_of(base):
            raise InputError(f"base: {base[NAME]} is an adapter itself. Give its base, {base_of(base)}.")
        if base[STATUS] == "Failed":
            raise InputError(f"base: the {self._base} has failed: {base.get('FailureReason', '')} {remedy}")
        if is_stranded(self._aws, base):
            raise InputError(f"base: the endpoint of {base[NAME]} has failed, or was deleted. {remedy}")
        return base

    def _checked_contents(self, base: Description) -> Contents:
        """Refuses an adapter that the base's engine cannot load. Any other server has its own format."""
        contents = Contents(files=self._listing.hashed)
        specification = specifications(base)[0]
        own = {"ModelName": base[NAME], "PrimaryContainer": specification.get("Container")}
        model = ServedModel.find(self._aws, specification.get("ModelName", "")) or ServedModel(self._aws, own)
        if not model.server:
            return contents
        rank = adapter_files.checked_rank(self._aws, self._url)
        for fault in adapter_faults(model, rank):
            if model.has_only_variables:
                raise InputError(f"base: {fault} Then deploy the base again.")
            log.warning("Unless a file among its weights says otherwise, %s", fault)
        return replace(contents, rank=str(rank)) if rank else contents

    def _has_our_files(self, seen: Description) -> bool:
        if loaded := Contents.recorded(self._tags_of(seen), self._url):
            return not loaded.differences(self._contents)
        return not self._listing.is_newer_than(seen["CreationTime"])

    def _tags_of(self, seen: Description) -> dict[str, str]:
        return tags_of(self._aws, seen[self._adapter.kind.arn_field])

    def _awake_base(self) -> Description:
        """The base at rest. If it sleeps it is woken, since only a copy can show that the adapter loads."""
        base = self._usable(self._base.at_rest())
        if copy_counts(base)[0]:
            return base
        if not self._scaler.limits():
            log.warning("%s has no copy and no autoscaling, so nothing loads the adapter yet.", base[NAME])
            return base
        log.info("Waking %s to load the adapter. Its autoscaling lets it sleep again.", base[NAME])
        woken = self._base.resize(base, 1)
        self._wakes += 1
        return woken

    def _clear_away(self, seen: Description, is_live: bool) -> None:
        """Deletes it. AWS updates no failed adapter, and may take an unchanged URL for no change."""
        why = "Its files were overwritten" if is_live else "It has failed, or outlived its endpoint"
        log.info("%s, so the %s is deleted and created again.", why, self._adapter)
        tags = self._tags_of(seen).items()
        self._kept_tags = {key: text for key, text in tags if not key.startswith(("aws:", OUR_TAGS))}
        self._adapter.delete(seen)
        raise StartOver

    def _create(self, base: Description) -> Description:
        create = self._wanted.calls.create
        planned = {tag["Key"]: tag["Value"] for tag in create.request.get("Tags", [])}
        request = create.filled(
            EndpointName=base[ENDPOINT.name_field],
            Specification=create.request["Specification"] | {"Container": {"ArtifactUrl": self._url}},
            Tags=tag_list(planned | self._kept_tags | self._contents.tag(self._url)),
        )
        return self._adapter.create_from(request)

    def _update(self, seen: Description) -> Description:
        request = self._wanted.calls.update.filled(Specification={"Container": {"ArtifactUrl": self._url}})
        return self._adapter.update_to(seen, request, self._contents.tag(self._url))

    def _after_failure(self, error: InputError | StartFailedError) -> None:
        """Starts over if the base has gone back to sleep. Removes an adapter that could not be created."""
        base = self._base.at_rest()
        if base and not copy_counts(base)[0]:
            if not self._scaler.limits():
                raise ServiceError(
                    f"{error}\nIts base has no copy. Give deploy_inference_component copies or autoscaling."
                ) from None
            if self._wakes < _MOST_WAKES:
                raise StartOver
        found = self._adapter.find()
        if found and found[STATUS] == "Failed" and found["CreationTime"] == self._adapter.created_at:
            self._adapter.delete(found)
