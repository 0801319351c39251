"""Takes an endpoint back to a config that served before, and rejects the versions that this removes.

A rollback first marks the config that it goes back to as `restoring`, and clears that mark last. So a
later call that finds the mark on the live config finishes that rollback, and goes back no further.
"""

import itertools
import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace

from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.session import Aws, AwsError, unless_missing
from kfp_sagemaker.aws.resources import endpoint_configs, registry, served_models
from kfp_sagemaker.aws.resources import endpoint_history as history
from kfp_sagemaker.aws.resources.autoscaling import UPDATE_UPKEEP, Autoscaler
from kfp_sagemaker.aws.resources.components import hosts_components
from kfp_sagemaker.aws.resources.deployment import Deployer, SupersededError, UpdateFailedError
from kfp_sagemaker.aws.resources.endpoint_history import ConfigRecord, Mark
from kfp_sagemaker.aws.resources.endpoint_updates import KEEPING_COUNTS, KEEPING_COUNTS_IS_LIVE
from kfp_sagemaker.aws.resources.endpoints import Endpoint, all_described, configs_in_use
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG
from kfp_sagemaker.aws.resources.names import Keys, digest
from kfp_sagemaker.aws.resources.wanted_deployment import Deployment
from kfp_sagemaker.core.errors import InputError, ServiceError

log = logging.getLogger(__name__)

_CONFIG = ENDPOINT_CONFIG.name_field
# How many configs back a retry looks for its own earlier work.
_RETRIED_WITHIN = 10


@dataclass(frozen=True)
class Rollback:
    """A planned rollback. Make one with `planned_rollback`.

    Attributes:
        to: The config to go back to. Blank is the one that served before.
        step: The digest of the step's keys, by which a retry knows its own work. Blank with no run key.
        reject: Rejects a version. None leaves the registry alone.
        only_from: The config that it may remove. Blank is whichever is live.
    """

    to: str
    step: str
    tag: Call
    deployment: Deployment
    reject: Call | None
    only_from: str = ""


def planned_rollback(
    endpoint_name: str, keys: Keys, *, to: str = "", reject: bool = True, quota_wait: float = 0
) -> Rollback:
    """The calls of a rollback. It shifts all traffic at once."""
    request = {ENDPOINT.name_field: endpoint_name, **({_CONFIG: to} if to else {}), **KEEPING_COUNTS}
    live_fields = KEEPING_COUNTS_IS_LIVE | ({} if to else {_CONFIG: "is the config that served before"})
    update = Call("UpdateEndpoint", request, sources={(ENDPOINT.name_field,): ("endpoint_name",)})
    description = f"Rolled back on the endpoint {endpoint_name}."
    rejection = Call(
        "UpdateModelPackage", {"ModelApprovalStatus": "Rejected", "ApprovalDescription": description}
    )
    return Rollback(
        to=to,
        step=digest([keys.run, keys.step, keys.loop]) if keys.run else "",
        tag=Call("AddTags", {}).when(
            "there is a config to go back to", ResourceArn="each config's", Tags="record the rollback"
        ),
        deployment=Deployment(
            endpoint_name=endpoint_name,
            config_name=to,
            update=update.when("no earlier attempt has gone back already", **live_fields),
            quota_wait=quota_wait,
            scaling_calls=UPDATE_UPKEEP,
        ),
        reject=rejection.when("a version no longer serves", ModelPackageArn="that version's")
        if reject
        else None,
    )


def roll_back(aws: Aws, rollback: Rollback) -> str:
    """Returns the name of the config that is live afterwards."""
    name = rollback.deployment.endpoint_name
    live = _live_record(aws, rollback)
    removing = live.names(Mark.RESTORING)
    if rollback.only_from not in ("", removing[0] if removing else live.name):
        raise SupersededError(f"The endpoint {name} no longer serves {rollback.only_from}.")
    _require_own_models(live)
    if removing:
        log.info("An earlier rollback went back to %s, and was cut short. Finishing that one.", live.name)
        _restore(aws, rollback, live, removing[0])
        if rollback.to in ("", live.name):
            return live.name
        live = history.read_record(aws, name, live.name)
    elif rollback.to == live.name or _was_done_by_this_step(aws, rollback, live):
        return _left_as_it_is(Endpoint(aws, name))
    target = history.read_record(aws, name, rollback.to) if rollback.to else _previous(aws, live)
    _require_whole(aws, target)
    if not rollback.to:
        _require_not_rejected(aws, target, live)
    log.info("Going back from %s to %s.", live.name, target.name)
    _restore(aws, rollback, target, live.name)
    return target.name


def _require_own_models(live: ConfigRecord) -> None:
    """Refuses an endpoint of inference components, whose earlier config would bring back no model."""
    if hosts_components(live.config):
        raise InputError(
            f"endpoint_name: {live.endpoint} serves inference components, which an earlier config would not "
            "change, and AWS keeps no history of them. Nothing has changed. Run deploy_inference_component "
            "with the earlier model_name, or deploy_adapter with the earlier adapter_url. "
            f"`kfp-sagemaker endpoints {live.endpoint}` shows what they serve."
        )


def _left_as_it_is(endpoint: Endpoint) -> str:
    """Ends a rollback that has been done already, and returns the name of the live config.

    An attempt that another step overtook may still have taken the autoscaling down, or seen an older config.
    """
    Autoscaler(endpoint).put_back()
    if not (seen := endpoint.watch()):
        raise ServiceError(f"The {endpoint} was deleted while this step waited for it.")
    log.info("The %s has been rolled back already, and serves %s.", endpoint, seen[_CONFIG])
    return str(seen[_CONFIG])


def _live_record(aws: Aws, rollback: Rollback) -> ConfigRecord:
    """The config that the endpoint serves, or that another attempt is taking it back to."""
    endpoint = Endpoint(aws, rollback.deployment.endpoint_name)
    if not (seen := endpoint.find()):
        raise InputError(f"endpoint_name: there is no {endpoint}. `kfp-sagemaker endpoints` lists them.")
    if (status := seen[ENDPOINT.status_field]) in ("Creating", "Failed", "Deleting"):
        raise ServiceError(f"The {endpoint} is {status}, so it serves nothing to roll back. Use deploy.")
    for name in configs_in_use(seen) - {seen[_CONFIG]}:
        incoming = history.read_record(aws, endpoint.name, name)
        if incoming.text(Mark.RESTORING):
            return incoming
        if not rollback.to:
            raise ServiceError(
                f"The {endpoint} is being updated from {seen[_CONFIG]} to {name}, which AWS cannot cancel, "
                "so it is unclear which of them to remove. Name the config to go back to with `to`, or try "
                "again once the update has ended."
            )
        seen = endpoint.watch() or seen
    return history.read_record(aws, endpoint.name, seen[_CONFIG])


def _was_done_by_this_step(aws: Aws, rollback: Rollback, live: ConfigRecord) -> bool:
    """Whether an earlier attempt went back. Raises if one began, and someone has deployed since."""
    if not rollback.step:
        return False
    for record in itertools.chain(
        [live], itertools.islice(history.served_before(aws, live), _RETRIED_WITHIN)
    ):
        restored = (record, *history.removed_for(aws, record))
        if any(rollback.step in each.names(Mark.RESTORED_BY) for each in restored):
            return True
        unfinished = record.names(Mark.RESTORING)
        if rollback.step in unfinished[1:] and unfinished[0] != live.name:
            raise ServiceError(
                f"This step began to remove {unfinished[0]}, and someone has deployed {live.name} since. "
                "To remove that too, start another rollback."
            )
    return False


def earlier_releases(aws: Aws, live: ConfigRecord) -> Iterator[tuple[ConfigRecord, bool]]:
    """Each config that served before, the latest first, and whether a rollback would go back to it.

    It skips a config that was rolled back, and one whose model or version was rolled back later.
    """
    withdrawn = list(_withdrawn(aws, live))
    for record in history.served_before(aws, live):
        served = record.text(Mark.SERVED)
        unfit = {each for content, time in withdrawn if time > served for each in content} - _content(live)
        yield record, not record.text(Mark.ROLLED_BACK) and unfit.isdisjoint(_content(record))
        withdrawn += _withdrawn(aws, record)


def _withdrawn(aws: Aws, restored: ConfigRecord) -> Iterator[tuple[set[str], str]]:
    """The models and versions that each rollback to this config removed, and when it did."""
    for record in history.removed_for(aws, restored):
        yield _content(record) - _content(restored), record.text(Mark.ROLLED_BACK)


def _content(record: ConfigRecord) -> set[str]:
    return {
        *served_models.model_names(record.config),
        *record.tags.get(served_models.VERSION_TAG, "").split(),
    }


def _previous(aws: Aws, live: ConfigRecord) -> ConfigRecord:
    if found := next((record for record, is_fit in earlier_releases(aws, live) if is_fit), None):
        return found
    if not live.config:
        cause = f"its config {live.name} was deleted, and its history with it"
    elif live.previous:
        cause = f"all that served before {live.name} has been rolled back"
    else:
        cause = f"{live.name} is its first config, or another tool deployed it"
    raise InputError(
        f"The endpoint {live.endpoint} has no earlier release to go back to: {cause}. "
        "Name a config with `to`, or deploy a model."
    )


def _require_whole(aws: Aws, target: ConfigRecord) -> None:
    """Refuses a config that can no longer serve what it served."""
    cause = "" if target.config else "that config has been deleted, or never existed"
    if hosts_components(target.config):
        cause = "that config is one for inference components, and names no model"
    for name, model in served_models.described(aws, served_models.model_names(target.config)).items():
        if not model:
            cause = f"its model {name} has been deleted"
        elif endpoint_configs.is_newer(model, target.config):
            cause = f"its model {name} was created again since, and so may be another"
    if cause:
        raise InputError(
            f"The endpoint {target.endpoint} cannot go back to {target.name}: {cause}. Nothing has changed. "
            f"Name another config with `to`, or deploy a model. `kfp-sagemaker endpoints {target.endpoint}` "
            "shows the history."
        )


def _require_not_rejected(aws: Aws, target: ConfigRecord, live: ConfigRecord) -> None:
    """Refuses to bring back, unasked, a version that has been rejected since it served."""
    serving = versions_in(aws, live)
    for arn in (arn for arn in versions_in(aws, target) if arn not in serving):
        try:
            version = registry.describe_version(aws, arn) or {}
        except AwsError as error:
            if not error.denied:
                raise
            log.warning("If the version %s has been rejected, that goes unnoticed. %s", arn, error)
            continue
        if version.get("ModelApprovalStatus") == "Rejected":
            raise InputError(
                f"The endpoint {target.endpoint} would go back to the version {arn}, which has been rejected "
                f"since it served. Nothing has changed. To serve it all the same, set `to` to {target.name}. "
                f"`kfp-sagemaker endpoints {target.endpoint}` shows the other configs."
            )


def _restore(aws: Aws, rollback: Rollback, target: ConfigRecord, removing: str) -> None:
    """Begins a rollback, or joins one that is unfinished. Each part is safe to do again."""
    unfinished = target.names(Mark.RESTORING)
    steps = [*rollback.step.split(), *(unfinished[1:] if unfinished[:1] == [removing] else [])]
    begun = {Mark.RESTORING: history.listed([removing, *steps]), Mark.DEPLOYING: history.now(aws)}
    history.write_marks(aws, rollback.tag, target, begun)
    target = history.read_record(aws, target.endpoint, target.name)
    deployment = replace(rollback.deployment, config_name=target.name, only_from=removing)
    if update := deployment.update:
        deployment = replace(
            deployment, update=replace(update, _request=update.request | {_CONFIG: target.name})
        )
    try:
        Deployer(aws, deployment).run()
    except (InputError, UpdateFailedError):
        history.write_marks(aws, rollback.tag, target, {Mark.RESTORING: "", Mark.DEPLOYING: ""})
        raise
    removed = history.read_record(aws, target.endpoint, removing)
    marks = {Mark.ROLLED_BACK: history.now(aws), Mark.ROLLED_BACK_BY: history.listed(steps)}
    history.write_marks(aws, rollback.tag, removed, marks)
    if rollback.reject:
        staying = versions_in(aws, target)
        leaving = [arn for arn in versions_in(aws, removed) if arn not in staying]
        for arn in leaving:
            _reject(aws, rollback.reject, arn)
        if leaving:
            _name_other_endpoints(aws, target.endpoint, leaving)
    # Another step may have joined meanwhile, and its retry must know this rollback as its own too.
    target = history.read_record(aws, target.endpoint, target.name)
    steps += target.names(Mark.RESTORING)[1:]
    done = {Mark.RESTORING: "", Mark.RESTORED_FROM: target.with_name(Mark.RESTORED_FROM, removing)}
    done[Mark.RESTORED_BY] = history.listed([*steps, *target.names(Mark.RESTORED_BY)])
    history.write_marks(aws, rollback.tag, target, history.in_service(aws) | done)


def versions_in(aws: Aws, record: ConfigRecord) -> list[str]:
    """The ARNs of the versions that a config serves. Its tag knows them even if a model is gone."""
    models = served_models.described(aws, served_models.model_names(record.config)).values()
    unchanged = [model for model in models if not endpoint_configs.is_newer(model, record.config)]
    tagged = record.tags.get(served_models.VERSION_TAG, "").split()
    return list(dict.fromkeys([*tagged, *served_models.versions_of(aws, unchanged)]))


def _reject(aws: Aws, call: Call, arn: str) -> None:
    try:
        with unless_missing():
            call.send(aws, ModelPackageArn=arn)
            log.info("Rejected the version %s.", arn)
    except AwsError as error:
        raise ServiceError(
            f"The endpoint is rolled back, but the version {arn} could not be rejected. {error} Run rollback "
            "again once it can be, or with reject set to false. That only finishes this rollback."
        ) from None


def _name_other_endpoints(aws: Aws, own_name: str, rejected: list[str]) -> None:
    """Says which other endpoints serve these versions. A rejection takes none of them out of service."""
    try:
        for endpoint in all_described(aws, ENDPOINT):
            if (name := endpoint[ENDPOINT.name_field]).lower() == own_name.lower():
                continue
            served = versions_in(aws, history.read_record(aws, name, endpoint[_CONFIG]))
            for arn in (arn for arn in rejected if arn in served):
                log.warning(
                    "The endpoint %s still serves the rejected version %s. Roll that back too, or approve "
                    "the version again with set_approval.",
                    *(name, arn),
                )
    except AwsError as error:
        log.warning("If another endpoint serves the rejected version, it goes on doing so. %s", error)
