"""Brings an endpoint to a wanted config, from whatever state it is in. Only that config live is success."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.session import Aws, AwsError
from kfp_sagemaker.aws.instance_choices import pools_in_use
from kfp_sagemaker.aws.resources import endpoint_configs as configs
from kfp_sagemaker.aws.resources import endpoint_history as history
from kfp_sagemaker.aws.resources.autoscaling import Autoscaler
from kfp_sagemaker.aws.resources.components import hosts_components
from kfp_sagemaker.aws.resources.endpoint_history import ConfigRecord, Mark
from kfp_sagemaker.aws.resources.endpoint_updates import deleted_config_violation, update_violations
from kfp_sagemaker.aws.resources.endpoints import Endpoint, configs_in_use
from kfp_sagemaker.aws.resources.fleet_sizes import instances_by_type, should_keep_counts
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG
from kfp_sagemaker.aws.resources.live_endpoint import (
    Difference,
    LiveEndpoint,
    Revision,
    differences_between,
)
from kfp_sagemaker.aws.resources.quotas import LIMIT_EXCEEDED, QuotaWait
from kfp_sagemaker.aws.resources.resource import Description, NameTakenError, find, tags_of
from kfp_sagemaker.aws.resources.scaling_rules import scaling_faults
from kfp_sagemaker.aws.resources.stopping import should_stop
from kfp_sagemaker.aws.resources.wanted_deployment import Deployment
from kfp_sagemaker.aws.validation.wording import enforce
from kfp_sagemaker.core.errors import Cancelled, Error, InputError, ServiceError

log = logging.getLogger(__name__)

_CONFIG = ENDPOINT_CONFIG.name_field
_LOOKS_AFTER_AN_OUTAGE = 3
_RETAINING = ("RetainAllVariantProperties", "ExcludeRetainedVariantProperties")


def require_kind(endpoint_name: str, config: Description, for_components: bool) -> None:
    """Refuses to turn an endpoint with a model into one for inference components, or the reverse."""
    if hosts_components(config) == for_components:
        return
    if for_components:
        cause = "serves a model of its own, so AWS puts no inference component on it."
    else:
        cause = "hosts inference components. Change those with deploy_inference_component."
    raise InputError(
        f"endpoint_name: the endpoint {endpoint_name} {cause} "
        "Choose another name, or remove this endpoint with delete_endpoint."
    )


class UpdateFailedError(ServiceError):
    """SageMaker took the new config, and could not put it into service."""


class SupersededError(ServiceError):
    """The config that a step was to replace is no longer the live one."""


class _Overtaken(Exception):
    """The endpoint may no longer be as it was seen, so what to do must be decided again."""


class Deployer:
    """One step's deployment.

    Args:
        before_switch: Called before each try at creating or updating the endpoint, with the names of the new
            config and of the live one, which is "" for a new endpoint. It may raise to stop the deployment.
    """

    def __init__(
        self, aws: Aws, wanted: Deployment, before_switch: Callable[[str, str], None] = lambda *_: None
    ) -> None:
        self._aws, self._wanted, self._before_switch = aws, wanted, before_switch
        self._endpoint = Endpoint(aws, wanted.endpoint_name, wanted.shows_log)
        self._quota = QuotaWait(aws, str(self._endpoint), wanted.quota_wait)
        self._unused_configs: set[str] = set()
        self._has_deleted = False
        self._looks_left = _LOOKS_AFTER_AN_OUTAGE
        self._autoscaler = Autoscaler(self._endpoint, wanted.scaling)

    def preview(self) -> tuple[LiveEndpoint | None, Revision]:
        """Waits until the endpoint is at rest, and returns it with the config that `run` would deploy.

        It changes nothing, and raises InputError for what `run` would refuse. There is no live endpoint
        if none exists, or if it has failed.
        """
        assert self._wanted.change, "a config that exists needs no preview"
        seen = self._endpoint.watch()
        live = self._live(seen) if seen else None
        revision = self._revise(live)
        assert revision
        self._check_scaling(revision.create.request, is_update=live is not None)
        if not seen or seen[ENDPOINT.status_field] == "Failed":
            return None, revision
        if self._wanted.update and (revision.changes or not live):
            self._check_update(self._wanted.update, seen, live, revision.create.request, revision)
        return live, revision

    def run(self) -> tuple[str, str]:
        """Returns the name of the live config, and that of the one it replaced or ""."""
        self._autoscaler.require_access()
        try:
            config, previous = self._serve()
        except Error as error:
            if not _is_passing(error):
                try:
                    self._autoscaler.put_back()
                except Error as further:
                    raise ServiceError(f"{error}\nBesides: {further}") from None
            raise
        self._autoscaler.put_back()
        self._autoscaler.apply(config, is_first_config=not previous)
        return config[_CONFIG], previous

    def _serve(self) -> tuple[Description, str]:
        while True:
            try:
                outcome = self._bring_about(self._endpoint.watch())
            except _Overtaken:
                continue
            except Error as error:
                if not _is_passing(error):
                    self._remove_unused_configs()
                if self._has_deleted and isinstance(error, InputError):
                    raise ServiceError(f"{error}\nThe failed {self._endpoint} has been removed.") from None
                raise
            self._remove_unused_configs()
            return outcome

    def _bring_about(self, seen: Description | None) -> tuple[Description, str]:
        """Creates, adopts, replaces or updates the endpoint, as its state `seen` calls for."""
        wanted, endpoint = self._wanted, self._endpoint
        has_failed = seen is not None and seen[ENDPOINT.status_field] == "Failed"
        if not wanted.create and (seen is None or has_failed):
            raise ServiceError(f"The {endpoint} has failed, or was deleted. Create it again with deploy.")
        if seen is None:
            return self._create(self._successor() or self._config(self._revise(None))), ""
        live = self._live(seen)
        changes, revision = self._changes(seen, live)
        if changes and not wanted.update:
            if has_failed:
                raise NameTakenError(
                    f"The {endpoint} exists, and has failed. Remove it with delete_endpoint."
                )
            lines = "".join(f"\n  {each.shown('{old} there, {new} here')}" for each in changes[:20])
            raise NameTakenError(
                f"The {endpoint} exists, with another config.{lines}\n"
                "Set update_endpoint to true, or choose another endpoint_name."
            )
        if has_failed:
            return self._replace(seen, revision, changes), ""
        if live and not changes:
            outcome = self._adopt(seen, live.record)
        else:
            outcome = self._update(seen, live, revision), seen[_CONFIG]
        self._tag_endpoint(seen)
        return outcome

    def _live(self, seen: Description) -> LiveEndpoint | None:
        """The endpoint with its config, or None if that has been deleted."""
        if not (config := find(self._aws, ENDPOINT_CONFIG, seen[_CONFIG])):
            return None
        if self._wanted.change or hosts_components(config):
            require_kind(self._endpoint.name, config, self._wants_components())
        return LiveEndpoint(seen, self._record(config), functools.cache(self._autoscaler.minimums))

    def _wants_components(self) -> bool:
        wanted = self._wanted
        if wanted.for_components or wanted.change:
            return wanted.for_components or bool(wanted.config and hosts_components(wanted.config.request))
        return hosts_components(find(self._aws, ENDPOINT_CONFIG, wanted.config_name) or {})

    def _record(self, config: Description) -> ConfigRecord:
        tags = configs.readable_tags(self._aws, config)
        return ConfigRecord(self._endpoint.name, config[_CONFIG], config, tags)

    def _changes(
        self, seen: Description, live: LiveEndpoint | None
    ) -> tuple[tuple[Difference, ...], Revision | None]:
        """What the step would change of the endpoint, and the new config if it is to make one."""
        wanted = self._wanted
        if not live and seen[ENDPOINT.status_field] != "Failed" and wanted.update:
            violation = deleted_config_violation(seen, wanted.update.request)
            enforce([violation], wanted.update.sources, self._aws.skipped_checks)
        revision = self._revise(live)
        if live and revision:
            return revision.changes, revision
        is_live = live is not None and seen[_CONFIG] == wanted.config_name
        return () if is_live else (Difference(_CONFIG, seen[_CONFIG], wanted.config_name),), revision

    def _revise(self, live: LiveEndpoint | None) -> Revision | None:
        if not (change := self._wanted.change):
            return None
        if not live:
            return Revision(change.for_new_endpoint(self._aws))
        try:
            return change.applied_to(self._aws, live)
        except InputError as error:
            if self._wanted.update:
                raise
            raise NameTakenError(
                f"The {self._endpoint} exists, with another config. Choose another endpoint_name, or set "
                f"update_endpoint to true and heed this: {error}"
            ) from None

    def _config(self, revision: Revision | None, replacing: str = "", name: str = "") -> Description:
        """The wanted config, which is created if need be. `replacing` names the one that is live."""
        wanted = self._wanted
        if revision is None:
            config = configs.existing(self._aws, wanted.config_name)
            self._check_scaling(config, is_update=bool(replacing))
            return config
        self._check_scaling(revision.create.request, is_update=bool(replacing))
        first_name = name or wanted.config_name
        config, is_new = configs.ensure(self._aws, revision.create, first_name, wanted.may_rename, replacing)
        if is_new:
            self._unused_configs.add(config[_CONFIG])
        return config

    def _check_scaling(self, config: Description, is_update: bool) -> None:
        scaling = self._wanted.scaling
        if scaling and not (is_update and scaling.is_default) and (faults := scaling_faults(scaling, config)):
            raise InputError(*(f"autoscaling: {fault}" for fault in faults))

    def _adopt(self, seen: Description, record: ConfigRecord) -> tuple[Description, str]:
        self._check_scaling(record.config, is_update=bool(record.previous))
        self._require_in_service(seen, record.config)
        # A component's step comes here in each of its rounds, also for an endpoint that it has just created.
        if not self._wanted.for_components:
            log.info("Adopted the %s, which has these settings already.", self._endpoint)
            self._log_in_service(seen)
        # An earlier attempt was cut short before it could say that the config serves.
        if record.text(Mark.DEPLOYING):
            self._mark(record, history.in_service(self._aws))
        tags = [{"Key": key, "Value": value} for key, value in self._wanted.config_tags]
        if self._wanted.tag_config and any(record.tags.get(tag["Key"]) != tag["Value"] for tag in tags):
            self._wanted.tag_config.send(self._aws, ResourceArn=record.config["EndpointConfigArn"], Tags=tags)
        return record.config, record.previous

    def _replace(
        self, failed: Description, revision: Revision | None, changes: tuple[Difference, ...]
    ) -> Description:
        """Deletes a failed endpoint, once the config for its successor is made and checked."""
        assert self._wanted.undo
        config = self._config(revision, name=self._wanted.successor_name)
        configs.require_models(self._aws, config)
        log.info("The %s failed earlier, and can only be replaced.", self._endpoint)
        _log_changes(changes)
        self._claim(config)
        if not self._endpoint.begin_deletion(failed, self._wanted.undo.endpoint):
            raise _Overtaken
        self._has_deleted = True
        self._endpoint.await_deletion(failed)
        return self._create(config)

    def _successor(self) -> Description | None:
        """The config of an earlier attempt that deleted a failed endpoint. It alone has the old settings."""
        name = self._wanted.successor_name
        if name and (config := find(self._aws, ENDPOINT_CONFIG, name)):
            record = self._record(config)
            return config if record.is_ours and record.text(Mark.DEPLOYING) else None
        return None

    def _create(self, config: Description) -> Description:
        create, endpoint = self._wanted.create, self._endpoint
        assert create
        self._before_switch(config[_CONFIG], "")
        self._claim(config)
        with self._creating(deletes=False):
            request = create.filled(EndpointConfigName=config[_CONFIG])
            is_ours = self._send(None, create.operation, request, self._wanted.beside)
        log.info("Creating the %s: %s", endpoint, endpoint.console_link)
        with self._creating(deletes=is_ours):
            result = endpoint.await_creation(config)
        return self._concluded(result, config)

    def _claim(self, config: Description) -> None:
        """Marks an old config as the first of a new endpoint, so that `prune` leaves it alone."""
        if config[_CONFIG] not in self._unused_configs:
            marks = {Mark.DEPLOYING: history.now(self._aws), Mark.REPLACES: "", Mark.DELETING: ""}
            self._mark(self._record(config), marks)

    def _update(self, seen: Description, live: LiveEndpoint | None, revision: Revision | None) -> Description:
        wanted, update, previous = self._wanted, self._wanted.update, seen[_CONFIG]
        assert update
        if wanted.only_from not in ("", previous):
            raise SupersededError(
                f"The {self._endpoint} no longer serves {wanted.only_from}: someone has deployed {previous}. "
                f"This step has changed nothing. `kfp-sagemaker endpoints {self._endpoint.name}` shows more."
            )
        new = revision.create.request if revision else self._config(None, previous)
        self._check_update(update, seen, live, new, revision)
        if revision:
            keeps_counts, changes = revision.keeps_counts, revision.changes
        else:
            keeps_counts = live is not None and should_keep_counts(live, new, wanted.scaling)
            changes = _changes_to_existing(live, new)
        config = self._config(revision, previous) if revision else new
        self._before_switch(config[_CONFIG], previous)
        _log_changes(changes)
        dropped = [] if keeps_counts else [name for name in _RETAINING if name in update.live_fields]
        request = update.filled(EndpointConfigName=config[_CONFIG], **dict.fromkeys(dropped))
        if wanted.tag_config:
            record = self._record(config)
            begun = {Mark.DEPLOYING: history.now(self._aws), Mark.RESTORING: ""}
            self._mark(record, begun | {Mark.REPLACES: record.with_name(Mark.REPLACES, previous)})
        old = live.record.config if live else {}
        self._autoscaler.take_down(seen, old, config)
        self._send(seen, update.operation, request, instances_by_type(old, seen))
        log.info("Updating the %s: %s", self._endpoint, self._endpoint.console_link)
        return self._concluded(self._endpoint.watch(since=seen), config, seen)

    def _check_update(
        self,
        update: Call,
        seen: Description,
        live: LiveEndpoint | None,
        new: Description,
        revision: Revision | None,
    ) -> None:
        """Refuses what AWS would, before the new config is made or the autoscaling is taken down."""
        sources = {**(revision.create.sources if revision else {}), **update.sources}
        found = update_violations(seen, live.record.config if live else None, new, update.request)
        enforce(found, sources, self._aws.skipped_checks)

    def _send(
        self, seen: Description | None, operation: str, request: dict[str, Any], held: Mapping[str, int] = {}
    ) -> bool:
        """Returns once the change is under way: True if SageMaker's reply says that this step began it."""
        try:
            accepted = self._endpoint.change(seen, operation, request)
        except AwsError as error:
            if error.code == LIMIT_EXCEEDED:
                self._quota.pause(error, held)
                raise _Overtaken from None
            if isinstance(refusal := self._endpoint.refusal(error), InputError):
                # The cause may be autoscaling that an outage hid. SageMaker answers, so that may be over.
                if self._autoscaler.met_outage and self._looks_left:
                    self._looks_left -= 1
                    raise _Overtaken from None
                raise refusal from None
            raise
        if not accepted and request[_CONFIG] not in configs_in_use(self._endpoint.find()):
            log.info("The %s changed just now. Going on once it is at rest.", self._endpoint)
            raise _Overtaken
        self._unused_configs.discard(request[_CONFIG])
        return accepted

    def _concluded(
        self, found: Description | None, config: Description, before: Description | None = None
    ) -> Description:
        """Records how a deployment has ended. Returns the config if it is in service, and raises if not."""
        try:
            self._require_in_service(found, config, before)
        except UpdateFailedError:
            self._mark(self._record(config), {Mark.FAILED: history.now(self._aws), Mark.DEPLOYING: ""})
            raise
        assert found
        self._log_in_service(found)
        self._mark(self._record(config), history.in_service(self._aws))
        return config

    def _require_in_service(
        self, found: Description | None, config: Description, before: Description | None = None
    ) -> None:
        """Raises unless the endpoint serves the config. `before` describes it as an update found it."""
        endpoint, config_name = self._endpoint, config[_CONFIG]
        previous = before[_CONFIG] if before else ""
        began = max(before["LastModifiedTime"], config["CreationTime"]) if before else None
        if found is None:
            raise ServiceError(f"The {endpoint} was deleted while this step waited for it.")
        if (status := found[ENDPOINT.status_field]) != "InService":
            raise UpdateFailedError(endpoint.failure(found, f"is {status}", began))
        if found[_CONFIG] == previous:
            raise UpdateFailedError(
                endpoint.failure(found, f"was rolled back, and still serves {previous}", began)
            )
        if found[_CONFIG] != config_name and self._wanted.for_components:
            raise _Overtaken  # Another component's step has made room too, and its config may do.
        if found[_CONFIG] != config_name:
            raise ServiceError(
                f"The {endpoint} serves {found[_CONFIG]}, which someone else deployed while this step waited "
                f"for {config_name}. Run the step again to replace that."
            )

    def _log_in_service(self, found: Description) -> None:
        log.info("The %s is in service.", self._endpoint)
        for state in found.get("ProductionVariants", []):
            if pools := [f"{count} x {name}" for name, count in pools_in_use(state).items()]:
                log.info("The variant %s got %s.", state["VariantName"], ", ".join(pools))

    def _mark(self, record: ConfigRecord, marks: Mapping[Mark, str]) -> None:
        if self._wanted.tag_config:
            history.write_marks(self._aws, self._wanted.tag_config, record, marks)

    def _tag_endpoint(self, seen: Description) -> None:
        if not (call := self._wanted.tag_endpoint):
            return
        yielding = self._wanted.default_tag_keys
        try:
            if yielding:
                yielding = yielding.intersection(tags_of(self._aws, seen["EndpointArn"]))
            if tags := [tag for tag in call.request["Tags"] if tag["Key"] not in yielding]:
                call.send(self._aws, ResourceArn=seen["EndpointArn"], Tags=tags)
        except AwsError as error:
            raise ServiceError(
                f"The {self._endpoint} serves the wanted config, but did not get its tags. "
                f"Allow sagemaker:AddTags on it, and run the step again. {error}"
            ) from None

    @contextlib.contextmanager
    def _creating(self, *, deletes: bool) -> Iterator[None]:
        """Deals with a cancellation that comes while the endpoint is being created."""
        try:
            yield
        except Cancelled:
            outcome = f"SageMaker may go on creating the {self._endpoint}. Remove it with delete_endpoint."
            if deletes and self._wanted.undo and should_stop(self._wanted.on_cancel):
                with contextlib.suppress(Error):
                    undo = self._wanted.undo.endpoint
                    self._aws.attempt(undo.service, undo.operation, **undo.request)
                    outcome = f"Deleted the {self._endpoint}."
            log.warning("%s", outcome)
            raise

    def _remove_unused_configs(self) -> None:
        """Deletes the configs that this step made in vain, unless another run has deployed one meanwhile.

        An endpoint that has lost its config cannot be updated. After a failed endpoint has been deleted,
        its settings are only in the new config, so that stays for the next attempt.
        """
        if not (self._unused_configs and self._wanted.undo) or self._has_deleted:
            return
        with contextlib.suppress(AwsError):
            for name in self._unused_configs - configs_in_use(self._endpoint.find()):
                configs.delete(self._aws, self._wanted.undo.config, name)


def _is_passing(error: Error) -> bool:
    return isinstance(error, AwsError) and error.passing


def _changes_to_existing(live: LiveEndpoint | None, config: Description) -> tuple[Difference, ...]:
    if not live:
        return ()
    other = replace(live, endpoint={}, record=replace(live.record, config=config))
    return tuple(differences_between(live.settings(), other.settings()))


def _log_changes(changes: tuple[Difference, ...]) -> None:
    if changes:
        log.info("This changes, and all else stays:%s", "".join(f"\n  {each.shown()}" for each in changes))
