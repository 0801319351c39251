"""Decides how many instances each variant has after an update.

A config's InitialInstanceCount is only where a fleet began. UpdateEndpoint can keep the running counts
instead, but only for all the variants that keep their names, or for none.
"""

import logging
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from kfp_sagemaker.aws.instance_choices import pools_in_use, variant_types
from kfp_sagemaker.aws.resources.live_endpoint import Difference, LiveEndpoint
from kfp_sagemaker.aws.resources.resource import Description
from kfp_sagemaker.aws.resources.scaling_rules import Scaling
from kfp_sagemaker.aws.resources.served_models import variants_of
from kfp_sagemaker.core.errors import InputError

log = logging.getLogger(__name__)

_COUNT = "InitialInstanceCount"


def running_counts(endpoint: Description) -> dict[str, int]:
    """The instances that each variant has, or is on its way to. A serverless variant has 0."""
    return {each["VariantName"]: each.get("DesiredInstanceCount", 0) for each in variants_of(endpoint)}


def configured_counts(config: Description) -> dict[str, int]:
    """The instances with which each variant begins. A serverless variant has 0."""
    return {each["VariantName"]: each.get(_COUNT, 0) for each in variants_of(config)}


class FleetSizer:
    """Sizes the variants of a config that is made from the live one.

    Args:
        wanted: The autoscaling that the step is going to set.
        former_names: The live name of each variant that the update renames, by its new name.
    """

    def __init__(self, live: LiveEndpoint, wanted: Scaling | None, former_names: Mapping[str, str]) -> None:
        self._live, self._wanted, self._former_names = live, wanted, former_names
        self._running = running_counts(live.endpoint)
        self._configured = configured_counts(live.record.config)
        self._given: dict[str, int] = {}

    def apply_given(self, request: dict[str, Any], given: Collection[str]) -> list[Difference]:
        """Takes in the counts that the step gives to these variants, within the range of autoscaling.

        Returns the resizes that the config does not show, because it has the given count already.
        """
        resizes = []
        for variant in _with_instances(request):
            if (name := variant["VariantName"]) not in given:
                continue
            count = self._given[name] = variant[_COUNT] = self._within_range(variant, variant[_COUNT])
            running, configured = self._running.get(name, 0), self._configured.get(name, 0)
            if count <= running and self._scales(variant):
                variant[_COUNT] = configured  # The fleet would stay as it is, so this alone is no change.
                if count < running:
                    log.info(
                        "%s scales by its load, so it does not shrink from %d to %d.", name, running, count
                    )
            elif count == configured and 0 < running < count and not self._scales(variant):
                resizes.append(Difference(f"the instances of {name}", running, count))
            elif count == configured < running:
                log.info("%s has grown beyond its config, and keeps %d instances.", name, running)
        return resizes

    def finish(self, request: dict[str, Any]) -> bool:
        """Sets every count, and returns whether the running counts are to stay in place of those."""
        variants = {variant["VariantName"]: variant for variant in _with_instances(request)}
        starts = {name: self._start(variant) for name, variant in variants.items()}
        staying = [name for name in variants if name in self._running]
        keeps_counts = bool(staying) and all(starts[name] == self._running[name] for name in staying)
        for name, variant in variants.items():
            usual = self._within_range(variant, self._given.get(name) or variant[_COUNT])
            variant[_COUNT] = usual if keeps_counts and name in staying else starts[name]
        return keeps_counts

    def _start(self, variant: Description) -> int:
        """The number of instances with which a variant is to go into service."""
        name = self._live_name(variant)
        running, configured = self._running.get(name, 0), self._configured.get(name, 0)
        if (count := self._given.get(variant["VariantName"])) is None:
            return self._within_range(variant, running or variant[_COUNT])
        # A pipeline gives the same count every night. That is no order to shrink a fleet that has grown.
        is_a_floor = count == configured or self._scales(variant)
        return self._within_range(variant, max(count, running) if is_a_floor else count)

    def _scales(self, variant: Description) -> bool:
        name = self._live_name(variant)
        if (minimums := self._live.minimums()) is None:
            return self._running.get(name, 0) > self._configured.get(name, 0)
        return name in minimums or bool(_managed_scaling(variant))

    def _within_range(self, variant: Description, count: int) -> int:
        count = max(count, _managed_scaling(variant).get("MinInstanceCount", 0))
        if self._wanted:
            return self._wanted.within(count)
        return max(count, (self._live.minimums() or {}).get(self._live_name(variant), 0))

    def _live_name(self, variant: Description) -> str:
        return self._former_names.get(variant["VariantName"], str(variant["VariantName"]))


def should_keep_counts(live: LiveEndpoint, existing: Description, wanted: Scaling | None) -> bool:
    """Whether an update to a config that exists, and so cannot be resized, is to keep the running counts.

    Keeping them protects a fleet that has scaled out, but would also undo a deliberate resize.
    """
    running, asked = running_counts(live.endpoint), configured_counts(existing)
    if not all(asked.values()):
        return False  # A serverless variant has no instances.
    configured, minimums = configured_counts(live.record.config), live.minimums() or {}
    needed = {name: count for name, count in running.items() if name in minimums or count > configured[name]}
    kept = {name: count for name, count in running.items() if name in asked}
    is_needed = any(needed.get(name, 0) > asked[name] for name in kept)
    starts = asked | kept if is_needed else asked
    remedy = "Deploy its model with update_endpoint and initial_instance_count_N, in place of this config."
    if lost := [f"{name} has {count}" for name, count in needed.items() if count > max(starts.values())]:
        raise InputError(
            f"The endpoint has scaled out ({', '.join(lost)}), and a variant keeps its instances only under "
            f"its name, which {existing['EndpointConfigName']} lacks. {remedy}"
        )
    for name, count in starts.items():
        least = wanted.least if wanted else minimums.get(name, 0)
        is_resized = name not in minimums and asked[name] != configured.get(name)
        if count < max(least, asked[name] if is_resized else 0):
            raise InputError(
                f"With {existing['EndpointConfigName']}, {name} would start with {count} instances, and it "
                f"needs {max(least, asked[name])}. {remedy}"
            )
        if count != asked[name]:
            log.info("The endpoint has scaled, so %s keeps %d instances, not %d.", name, count, asked[name])
    return is_needed or (bool(kept) and kept.items() <= asked.items())


def instances_by_type(config: Description, endpoint: Description | None = None) -> Counter[str]:
    """What a config asks of the account's quotas, or what an endpoint that has it holds.

    Any of a variant's pools may have to supply all its instances, unless the endpoint says which did.
    """
    states, instances = {each["VariantName"]: each for each in variants_of(endpoint or {})}, Counter[str]()
    for variant in variants_of(config):
        state = states.get(variant["VariantName"], {})
        if pools := pools_in_use(state):
            instances.update(pools)
        else:
            count = state.get("DesiredInstanceCount") or variant.get(_COUNT, 1)
            instances.update(dict.fromkeys(variant_types(variant), count))
    return instances


def _managed_scaling(variant: Description) -> Description:
    """The settings with which SageMaker itself scales a variant, if that is on."""
    settings: Description = variant.get("ManagedInstanceScaling", {})
    return {} if settings.get("Status") == "DISABLED" else settings


def _with_instances(request: dict[str, Any]) -> list[Description]:
    return [each for each in variants_of(request) if _COUNT in each and "ServerlessConfig" not in each]
