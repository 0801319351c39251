"""Brings a base component to what the step names, from whatever state it and its endpoint are in."""

import logging
from dataclasses import dataclass, replace

from kfp_sagemaker.aws.client.calls import Call
from kfp_sagemaker.aws.client.session import Aws
from kfp_sagemaker.aws.instance_choices import variant_types
from kfp_sagemaker.aws.resources.component_changes import (
    ComponentCalls,
    ComponentChanger,
    StartFailedError,
    StartOver,
    is_stranded,
    live_specification,
)
from kfp_sagemaker.aws.resources.components import (
    NAME,
    STATUS,
    UPDATED_TAG,
    Component,
    adapters_of,
    base_of,
    copy_counts,
)
from kfp_sagemaker.aws.resources.copy_scaling import CopyScaler
from kfp_sagemaker.aws.resources.deployment import Deployer, require_kind
from kfp_sagemaker.aws.resources.endpoints import Endpoint
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, ENDPOINT_CONFIG
from kfp_sagemaker.aws.resources.live_endpoint import differences_between
from kfp_sagemaker.aws.resources.names import RUN_TAG, run_of
from kfp_sagemaker.aws.resources.resource import Description, NameTakenError, find, tags_of
from kfp_sagemaker.aws.resources.scaling_rules import Scaling
from kfp_sagemaker.aws.resources.wanted_deployment import Deployment
from kfp_sagemaker.aws.validation.component_rules import batch_violations
from kfp_sagemaker.aws.validation.rules import request_violations
from kfp_sagemaker.aws.validation.wording import enforce
from kfp_sagemaker.core.errors import InputError, ServiceError
from kfp_sagemaker.core.problems import Problems
from kfp_sagemaker.operations.components import specification as specifying
from kfp_sagemaker.operations.components.endpoint_config import HostConfig
from kfp_sagemaker.operations.components.first_creation import FirstCreation
from kfp_sagemaker.operations.components.inputs import BaseInputs
from kfp_sagemaker.operations.components.model_changes import is_an_update
from kfp_sagemaker.operations.components.served_model import ServedModel
from kfp_sagemaker.operations.components.sizes import Demand, spare_copies, usual_rollout
from kfp_sagemaker.step.creation import tag_list
from kfp_sagemaker.step.defaults import Defaults
from kfp_sagemaker.step.inputs import Map

log = logging.getLogger(__name__)

_SPECIFICATION = "Specification"


@dataclass(frozen=True, kw_only=True)
class WantedBase:
    """What a step wants of a base.

    Attributes:
        endpoint: Creates or updates its endpoint. The config's settings are worked out when the step runs.
        named: The fields of the specification that the step names, apart from the model.
        for_new: As `named`, with the team's defaults, which hold only for a new component.
        scaling_calls: For a dry run.
    """

    inputs: BaseInputs
    defaults: Defaults
    config_overrides: Map
    endpoint: Deployment
    calls: ComponentCalls
    named: Map
    for_new: Map
    scaling: Scaling | None
    scaling_calls: tuple[Call, ...]


class BaseDeployer:
    """One step's deployment of a base. Each round looks at what is live, and does what is still missing."""

    def __init__(self, aws: Aws, wanted: WantedBase) -> None:
        self._aws, self._wanted, self._inputs = aws, wanted, wanted.inputs
        self._component = ComponentChanger(aws, wanted.inputs.name, wanted.calls)
        self._endpoint = Endpoint(aws, wanted.inputs.endpoint_name)
        self._first = FirstCreation(self._component, self._endpoint, wanted.endpoint, wanted.inputs.run_key)
        self._scaler = CopyScaler(self._component, wanted.scaling)
        self._model = ServedModel.find(aws, wanted.inputs.model_name)
        self._scaling = wanted.scaling
        self._may_retry_for_room = True

    def run(self) -> None:
        if self._inputs.model_name and not self._model:
            raise InputError(
                f"model_name '{self._inputs.model_name}': there is no such model. Check its name."
            )
        self._scaler.require_access()
        if self._model:
            _ = self._model.listing  # A denial is then refused before the endpoint is created.
        with self._first.guarding():
            self._component.in_rounds(self._round)
        log.info("The %s is in service.", self._component)

    def _round(self) -> Description:
        seen = self._settled()
        is_live = seen and seen[STATUS] == "InService" and not is_stranded(self._aws, seen)
        live = seen if is_live else None
        self._first.is_over |= bool(live)
        self._scaling = self._scaling_for(live)
        if live:
            self._require_copies_in_range()
        new_model = self._new_model(live)
        host = self._host_config(live, new_model)
        if seen and not live:
            self._deployer(host).preview()  # Nothing is removed for a successor that would be refused.
            self._clear_away(seen)
        config = self._deploy_endpoint(host)
        variant = config["ProductionVariants"][0]
        specification = self._specification(live, new_model, variant_types(variant))
        try:
            if not live:
                live = self._create(specification, variant["VariantName"])
                self._first.is_over = True
            elif differences_between(live_specification(live), specification):
                live = self._update(live, specification, new_model)
            else:
                log.info("Adopted the %s, which has these settings already.", self._component)
            live = self._scale(live)
        except StartFailedError as error:
            self._retry_if_room_was_taken(error, host, config)
            raise
        self._component.add_tags(live, self._inputs.tags if self._inputs.was_given("tags") else {})
        if is_stranded(self._aws, live):
            raise ServiceError(f"The {self._endpoint} has failed, or was deleted, while this step waited.")
        # A step for another component may have sized the endpoint at the same time, without this one.
        deployer = self._deployer(self._host_config(live, None))
        endpoint, revision = deployer.preview()
        if not endpoint:
            raise StartOver
        if revision.changes:
            deployer.run()
        return live

    def _settled(self) -> Description | None:
        """The component, once it is at rest. A name that is not this step's to use is refused first."""
        self._require_ours(found := self._component.find())
        if (endpoint := self._endpoint.find()) and (config := self._config_of(endpoint)):
            require_kind(self._endpoint.name, config, for_components=True)
            if len(config["ProductionVariants"]) > 1:
                raise InputError(
                    f"endpoint_name: the {self._endpoint} has several variants, and this step sizes only "
                    "one. Choose another name."
                )
        if not found or found[STATUS] not in self._component.kind.busy:
            return found
        if found[STATUS] == "Creating" and not is_stranded(self._aws, found) and self._has_our_model(found):
            log.info("Adopted the %s, which is being created.", self._component)
            return self._component.await_creation(found)
        log.info("The %s is %s, and AWS takes no change until that ends.", self._component, found[STATUS])
        self._require_ours(found := self._component.at_rest())
        return found

    def _require_ours(self, found: Description | None) -> None:
        if not found:
            return
        remedy = "Choose another name, or remove that one with delete_inference_component."
        if base := base_of(found):
            raise NameTakenError(f"name: {found[NAME]} is an adapter of {base}, and no base. {remedy}")
        if (other := found[ENDPOINT.name_field]).lower() != self._endpoint.name.lower():
            raise NameTakenError(
                f"name: {found[NAME]} belongs to the endpoint {other}, and names are unique in a region. "
                + remedy
            )
        if found.get("Specifications"):
            raise NameTakenError(
                f"name: {found[NAME]} has a specification for each instance type, which this step cannot "
                f"carry over. {remedy}"
            )

    def _config_of(self, endpoint: Description) -> Description | None:
        return find(self._aws, ENDPOINT_CONFIG, endpoint[ENDPOINT_CONFIG.name_field])

    def _tags_of(self, component: Description) -> dict[str, str]:
        return tags_of(self._aws, component[self._component.kind.arn_field])

    def _has_our_model(self, found: Description) -> bool:
        return not self._model or not self._model.differences_from(found, self._tags_of(found))

    def _scaling_for(self, live: Description | None) -> Scaling | None:
        """The autoscaling to set. A team's default is only for a component that this run has created."""
        scaling = self._wanted.scaling
        if not (scaling and scaling.is_default and live) or self._component.sent:
            return scaling
        run, tags = run_of(self._wanted.calls.create.request), self._tags_of(live)
        return scaling if run and tags.get(RUN_TAG) == run and UPDATED_TAG not in tags else None

    def _require_copies_in_range(self) -> None:
        """Refuses a number that the live autoscaling rules out, such as a 0 that is to end the bill."""
        copies = self._inputs.copies
        limits = self._scaler.limits() if self._inputs.was_given("copies") and not self._scaling else None
        if limits and not limits[0] <= copies <= limits[1]:
            raise InputError(
                f"copies: the autoscaling of {self._component.name} holds it between {limits[0]} and "
                f"{limits[1]} copies, so it cannot have {copies}. Give autoscaling another min and max."
            )

    def _new_model(self, live: Description | None) -> ServedModel | None:
        """The model that the component is to load, or None if it keeps the one that it has."""
        model = self._model
        if not live:
            if not model:
                raise InputError(f"model_name: the {self._component} does not run yet, so it needs a model.")
            return model
        return model if model and is_an_update(model, live) else None

    def _specification(
        self, live: Description | None, new_model: ServedModel | None, types: list[str]
    ) -> Description:
        """What the component is to have on these instance types. Raises InputError if that cannot work."""
        before = live_specification(live) if live else {}
        start = specifying.for_model(new_model, before, types) if new_model else before
        wanted = specifying.merged(self._aws, start, self._wanted.named if live else self._wanted.for_new)
        if differences_between(before, wanted):
            problems = Problems(self._aws.skipped_checks)
            model = new_model or ServedModel.find(self._aws, wanted.get("ModelName", ""))
            specifying.check_fit(wanted, model, types, problems)
            problems.raise_faults()
            if live:
                self._update_request(live, wanted)
        return wanted

    def _host_config(self, live: Description | None, new_model: ServedModel | None) -> HostConfig:
        limits = self._limits()
        counts = [copy_counts(live)[1] if live else 1, limits[1] if limits else self._copies(live, None)]
        most = max(counts)

        def demand(types: list[str]) -> Demand:
            spare = spare_copies(most, self._inputs.deployment_config)
            return Demand(self._specification(live, new_model, types), most, spare)

        before = live_specification(live) if live else {}
        is_changed = new_model or differences_between(
            before, specifying.merged(self._aws, before, self._wanted.named)
        )
        return HostConfig(
            inputs=self._inputs,
            overrides=self._wanted.config_overrides,
            defaults=self._wanted.defaults,
            config_name=self._wanted.endpoint.config_name,
            new_model=new_model,
            demand=demand,
            is_updated=bool(live and is_changed),
            may_sleep=self._scaling.least == 0 if self._scaling else not limits and self._inputs.copies == 0,
        )

    def _limits(self) -> tuple[int, int] | None:
        """The range in which autoscaling is going to hold the copies, if it owns their number."""
        return (self._scaling.least, self._scaling.most) if self._scaling else self._scaler.limits()

    def _copies(self, live: Description | None, limits: tuple[int, int] | None) -> int:
        """The number of copies to ask for."""
        count = self._inputs.copies
        if live and (limits or not self._inputs.was_given("copies")):
            count = copy_counts(live)[1]
        return min(max(count, limits[0]), limits[1]) if limits else count

    def _deployer(self, host: HostConfig) -> Deployer:
        return Deployer(self._aws, replace(self._wanted.endpoint, change=host), self._first.note_switch)

    def _deploy_endpoint(self, host: HostConfig) -> Description:
        name, _ = self._deployer(host).run()
        if not (config := find(self._aws, ENDPOINT_CONFIG, name)):
            raise StartOver
        return config

    def _clear_away(self, seen: Description) -> None:
        """Removes a component that has failed, or that its endpoint has left behind, to free its name."""
        adapters = adapters_of(self._aws, seen)
        if not is_stranded(self._aws, seen):
            if adapters:
                raise ServiceError(
                    f"The {self._component} has failed: {seen.get('FailureReason', '')} AWS can only replace "
                    f"it, and its adapters {', '.join(sorted(each[NAME] for each in adapters))} would go "
                    "too. Remove it with delete_inference_component, and then deploy it and them again."
                )
            log.info("The %s failed earlier, and can only be replaced.", self._component)
        else:
            log.info("The %s has outlived its endpoint, and is replaced.", self._component)
            self._scaler.remove()
        for each in (*adapters, seen):
            if not Component(self._aws, each[NAME]).delete(each):
                break
            log.info("Deleted the inference component %s.", each[NAME])
        raise StartOver

    def _create(self, specification: Description, variant_name: str) -> Description:
        """It starts with a copy in any case, which shows that the model works."""
        assert self._model
        create = self._wanted.calls.create
        request = create.filled(
            VariantName=variant_name,
            Specification=specification,
            RuntimeConfig={"CopyCount": max(self._copies(None, self._limits()), 1)},
            Tags=[*create.request.get("Tags", []), *tag_list(self._model.contents.tag(self._model.name))],
        )
        return self._component.create_from(request)

    def _update_request(self, live: Description, specification: Description) -> Description:
        update, copies = self._wanted.calls.update, copy_counts(live)[1]
        # With no copy, a model that cannot start would pass. Autoscaling takes this one away again.
        wakes = not copies and self._limits() is not None
        request = update.filled(
            Specification=specification,
            RuntimeConfig={"CopyCount": 1} if wakes else None,
            DeploymentConfig=self._inputs.deployment_config or usual_rollout(copies) or None,
        )
        found = [*request_violations(update.operation, request)] or batch_violations(request, copies)
        enforce(found, update.sources, self._aws.skipped_checks)
        return request

    def _update(
        self, live: Description, specification: Description, model: ServedModel | None
    ) -> Description:
        request = self._update_request(live, specification)
        if not copy_counts(live)[1] and "RuntimeConfig" not in request:
            log.warning("The %s has no copy, so nothing shows whether it can start.", self._component)
        # A model that stays keeps its record, so that a change to its files is still noticed later.
        loaded = model.contents.tag(model.name) if model else {}
        updated = self._component.update_to(live, request, loaded)
        for each in adapters_of(self._aws, updated):
            adapter = Component(self._aws, each[NAME]).at_rest()
            if (
                adapter
                and adapter[STATUS] == "Failed"
                and adapter["LastModifiedTime"] > live["LastModifiedTime"]
            ):
                raise ServiceError(
                    f"The {self._component} is updated, but could not load its adapter {adapter[NAME]}: "
                    f"{adapter.get('FailureReason', '')} Deploy a new adapter, or the earlier model."
                )
        return updated

    def _scale(self, live: Description) -> Description:
        """Sets the autoscaling, and then sees to it that the copies which the step has asked for run."""
        if self._scaling:
            self._endpoint.watch()
            adapters = [each[NAME] for each in adapters_of(self._aws, live)]
            CopyScaler(self._component, self._scaling).apply(adapters)
        if not (now := self._component.at_rest()) or now["CreationTime"] != live["CreationTime"]:
            raise ServiceError(f"The {self._component} was deleted while this step waited for it.")
        limits, (running, desired) = self._limits(), copy_counts(now)
        copies = self._copies(now, limits)
        if limits and self._inputs.was_given("copies") and self._inputs.copies != copies:
            log.info(
                "Autoscaling owns the number of copies, so it is %d. An equal min and max fix it.", copies
            )
        # Copies that autoscaling wants beyond its minimum are not the step's to wait for.
        if copies != desired or running < (limits[0] if limits else copies):
            return self._component.resize(now, copies)
        return now

    def _retry_if_room_was_taken(
        self, error: StartFailedError, host: HostConfig, config: Description
    ) -> None:
        """Another component may have arrived since the endpoint was sized, and taken the room."""
        if error.lacks_room and self._may_retry_for_room:
            self._may_retry_for_room = False
            live, revision = self._deployer(host).preview()
            if live and (revision.changes or live.record.name != config[ENDPOINT_CONFIG.name_field]):
                raise StartOver
