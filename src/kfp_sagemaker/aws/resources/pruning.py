"""Finds and deletes the configs and models that an endpoint has left behind."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime

from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.session import Aws, unless_missing
from kfp_sagemaker.aws.resources import endpoint_configs, served_models
from kfp_sagemaker.aws.resources import endpoint_history as history
from kfp_sagemaker.aws.resources.component_summaries import models_of
from kfp_sagemaker.aws.resources.components import NAME, STATUS, base_of
from kfp_sagemaker.aws.resources.endpoint_history import ConfigRecord, Mark
from kfp_sagemaker.aws.resources.endpoints import all_described, configs_in_use
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG, INFERENCE_COMPONENT, MODEL
from kfp_sagemaker.aws.resources.resource import Description, find, tags_of
from kfp_sagemaker.aws.resources.rollbacks import earlier_releases

log = logging.getLogger(__name__)

# A deployment that began longer ago than this, and has not ended, is taken to be abandoned.
_DEPLOYED_WITHIN_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Pruning:
    """A planned pruning. `keep` is the number of earlier configs that stay."""

    endpoint_name: str
    keep: int
    tag: Call
    delete_model: Call
    delete_config: Call


def prune(aws: Aws, pruning: Pruning) -> list[str]:
    """Deletes what nothing needs, and returns the names."""
    name = pruning.endpoint_name
    own = sorted(history.made_for(aws, name), key=_last_used)
    needed = _needed_for_rollback(aws, pruning, own)
    unneeded = [record.name for record in own if record.name not in needed]
    replaced = {earlier for record in own for earlier in record.names(Mark.REPLACES)}
    users = _Users(aws)
    deleted: list[str] = []
    gone: list[str] = []  # A listing may show a config for a while after its deletion.
    for config_name in unneeded:
        # All is read again just before a deletion, since a deployment may have begun meanwhile.
        users.refresh()
        record = history.read_record(aws, name, config_name)
        if (
            not record.config
            or config_name in users.configs
            or _is_claimed(aws, record, users.endpoints, replaced)
        ):
            continue
        models = [each for each in _own_models(aws, record) if not users.may_need(each, [config_name, *gone])]
        if models and (changing := users.changing_component()):
            log.info("%s stays for now. The inference component %s is being updated.", config_name, changing)
            continue
        # The models go first, since only the config leads a retry to them.
        for model in models:
            with unless_missing():
                pruning.delete_model.send(aws, ModelName=model[MODEL.name_field])
            deleted.append(model[MODEL.name_field])
            log.info("Deleted the model %s.", model[MODEL.name_field])
        endpoint_configs.delete(aws, pruning.delete_config, config_name)
        gone.append(config_name)
        deleted.append(config_name)
        log.info("Deleted the config %s.", config_name)
    if not deleted:
        log.info("There is nothing to delete. Our steps have made %d configs for %s.", len(own), name)
    return deleted


def _needed_for_rollback(aws: Aws, pruning: Pruning, own: list[ConfigRecord]) -> set[str]:
    """The live config, the earlier ones that stay, and those through which the history leads to them."""
    endpoint = find(aws, ENDPOINT, pruning.endpoint_name)
    needed, unfit, room = configs_in_use(endpoint), set[str](), pruning.keep
    if endpoint:
        live = history.read_record(aws, pruning.endpoint_name, endpoint[ENDPOINT_CONFIG.name_field])
        needed.update(live.names(Mark.RESTORING)[:1])
        skipped: list[ConfigRecord] = []
        for record, is_fit in earlier_releases(aws, live) if room else ():
            if not is_fit:
                skipped.append(record)
                unfit.add(record.name)
                # What says that its model was rolled back may be deleted now, so it has to say so itself.
                if not record.text(Mark.ROLLED_BACK):
                    history.write_marks(aws, pruning.tag, record, {Mark.ROLLED_BACK: history.now(aws)})
            elif record.config:
                needed.update(each.name for each in (*skipped, record))
                if not (room := room - 1):
                    break
    # The history ends early if the endpoint is gone, or another tool has updated it.
    served = [record.name for record in reversed(own) if _has_served_well(record)]
    return needed.union([name for name in served if name not in needed | unfit][:room])


def _has_served_well(record: ConfigRecord) -> bool:
    has_served = bool(record.text(Mark.SERVED)) or record.is_from_an_earlier_release
    return has_served and not record.text(Mark.ROLLED_BACK)


def _last_used(record: ConfigRecord) -> datetime:
    return record.time(Mark.SERVED) or record.config["CreationTime"]


def _is_claimed(
    aws: Aws, record: ConfigRecord, endpoints: Collection[str], replaced: Collection[str]
) -> bool:
    """Whether a running deployment may be about to use the config, or another endpoint's history has it."""
    for other in map(record.on, record.other_endpoints):
        if other.endpoint in endpoints or _is_recent(aws, other.time(Mark.DEPLOYING)):
            return True
    if record.is_from_an_earlier_release and record.name not in replaced:  # It marked no deployment.
        return _is_recent(aws, record.config["CreationTime"])
    return _is_recent(aws, record.time(Mark.DEPLOYING))


def _is_recent(aws: Aws, time: datetime | None) -> bool:
    return time is not None and aws.clock.now() - time.timestamp() < _DEPLOYED_WITHIN_SECONDS


def _own_models(aws: Aws, record: ConfigRecord) -> Iterator[Description]:
    """The config's models that our steps made. One that was created again is meant for a later config."""
    for name in served_models.model_names(record.config):
        with unless_missing():
            model = find(aws, MODEL, name)
            is_same = model is not None and not endpoint_configs.is_newer(model, record.config)
            if model and is_same and served_models.MADE_BY_TAG in tags_of(aws, model[MODEL.arn_field]):
                yield model


class _Users:
    """What the account's endpoints, configs and inference components use.

    Attributes:
        endpoints: The endpoints' names, in lower case.
        configs: The names of the configs that they serve, or are being updated to.
    """

    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self.endpoints: set[str] = set()
        self.configs: set[str] = set()
        self._described: dict[str, Description] = {}  # A config cannot change, so each is described once.
        self._seen: list[Description] = []
        self._components: list[Description] = []

    def refresh(self) -> None:
        """Lists them all again, and describes those that are new or have changed."""
        aws, kind = self._aws, ENDPOINT_CONFIG
        self._seen = list(all_described(aws, ENDPOINT, known=self._seen))
        self.endpoints = {each[ENDPOINT.name_field].lower() for each in self._seen}
        self.configs = {name for each in self._seen for name in configs_in_use(each)}
        listed = [
            each[kind.name_field]
            for each in aws.pages(kind.service, kind.list, kind.list_key, MaxResults=100)
        ]
        self._described = {name: self._described.get(name) or find(aws, kind, name) or {} for name in listed}
        # A component may outlive its endpoint, and that endpoint's config.
        self._components = list(all_described(aws, INFERENCE_COMPONENT, known=self._components))

    def changing_component(self) -> str:
        """The name of a base that is being updated, or "". Describe shows only one of its two models."""
        bases = (each for each in self._components if not base_of(each))
        return next((each[NAME] for each in bases if each[STATUS] == "Updating"), "")

    def may_need(self, model: Description, besides: Collection[str]) -> bool:
        """Whether an inference component, or any config besides these, names the model."""
        name = model[MODEL.name_field]
        for endpoint in self._seen:
            is_unknown = not self._described.get(endpoint[ENDPOINT_CONFIG.name_field])
            if is_unknown and endpoint["LastModifiedTime"] >= model["CreationTime"]:
                user = endpoint[ENDPOINT.name_field]
                log.info(
                    "The model %s stays. The endpoint %s has lost its config, and may serve it.", name, user
                )
                return True
        others = (config for config_name, config in self._described.items() if config_name not in besides)
        named = [*map(served_models.model_names, others), *map(models_of, self._components)]
        return any(name.lower() == each.lower() for names in named for each in names)
