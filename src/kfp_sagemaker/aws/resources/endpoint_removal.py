"""Removes an endpoint with all that depends on it. A retry finishes what a killed attempt began."""

import contextlib
import logging
from collections.abc import Iterator

from kfp_sagemaker.aws.client.session import Aws, AwsError, unless_missing
from kfp_sagemaker.aws.resources import endpoint_configs as configs
from kfp_sagemaker.aws.resources import endpoint_history as history
from kfp_sagemaker.aws.resources.autoscaling import Autoscaler
from kfp_sagemaker.aws.resources.components import hosts_components, remove_components
from kfp_sagemaker.aws.resources.endpoint_history import ConfigRecord, Mark
from kfp_sagemaker.aws.resources.endpoints import Endpoint, Removal
from kfp_sagemaker.aws.resources.kinds import ENDPOINT_CONFIG, INFERENCE_COMPONENT
from kfp_sagemaker.aws.resources.resource import Description, find
from kfp_sagemaker.core.errors import ServiceError

log = logging.getLogger(__name__)


def delete_endpoint(aws: Aws, removal: Removal) -> None:
    """Removes an endpoint, its autoscaling, its components, and its config if that was made for it alone."""
    endpoint = Endpoint(aws, removal.endpoint.request["EndpointName"])
    autoscaler = Autoscaler(endpoint)
    autoscaler.remove()
    has_components = bool(removal.components) and _may_have_components(endpoint)
    try:
        if has_components:
            remove_components(aws, endpoint.name)
    except AwsError as error:
        if not error.denied:
            raise
        advice = f"{error} Grant what `kfp-sagemaker policy` prints, and run delete_endpoint again."
        log.warning("Deleting the %s before its inference components, to end its bill. %s", endpoint, advice)
        _delete_with_config(endpoint, removal)
        raise ServiceError(
            f"The {endpoint} is gone, but its inference components may remain and hold their names. {advice}"
        ) from None
    _delete_with_config(endpoint, removal)
    # Another step may have added one meanwhile. Those of a new endpoint with this name must stay.
    if has_components and not endpoint.find():
        remove_components(aws, endpoint.name)
    # SageMaker has answered since, so the outage may be over.
    if autoscaler.met_outage and not endpoint.find():
        autoscaler.remove()


def _may_have_components(endpoint: Endpoint) -> bool:
    """Whether the endpoint is one for inference components, or an earlier one of its name has left some."""
    aws, kind = endpoint.aws, INFERENCE_COMPONENT
    seen = endpoint.find()
    if seen and hosts_components(find(aws, ENDPOINT_CONFIG, seen["EndpointConfigName"]) or {}):
        return True
    try:
        with unless_missing():
            return any(aws.pages(kind.service, kind.list, kind.list_key, EndpointNameEquals=endpoint.name))
    except AwsError as error:
        if not error.denied:  # A policy for ordinary endpoints need not allow it.
            raise
        log.info("If an earlier %s has left inference components behind, they stay. %s", endpoint, error)
    return False


def _delete_with_config(endpoint: Endpoint, removal: Removal) -> None:
    aws = endpoint.aws
    while seen := endpoint.watch():
        record = _own_config(endpoint, seen)
        if record and removal.tag_config:
            with _unless_denied():
                history.write_marks(aws, removal.tag_config, record, {Mark.DELETING: history.now(aws)})
        if endpoint.begin_deletion(seen, removal.endpoint):
            if record:
                configs.delete(aws, removal.config, record.name)
            endpoint.await_deletion(seen)
            log.info("Deleted the %s.", endpoint)
            return
    log.info("There is no %s.", endpoint)
    if removal.tag_config:
        _delete_marked_config(endpoint, removal)


def _own_config(endpoint: Endpoint, seen: Description) -> ConfigRecord | None:
    """The endpoint's config, if it was made for it and no other endpoint serves it or may go back to it."""
    aws = endpoint.aws
    if not (config := find(aws, ENDPOINT_CONFIG, seen["EndpointConfigName"])):
        return None
    record = ConfigRecord(
        endpoint.name, config["EndpointConfigName"], config, configs.readable_tags(aws, config)
    )
    if record.is_ours and record.other_endpoints:
        others = ", ".join(sorted(record.other_endpoints))
        log.info("The config %s stays, since it has been deployed to %s too.", record.name, others)
    return record if record.is_ours and not record.other_endpoints else None


def _delete_marked_config(endpoint: Endpoint, removal: Removal) -> None:
    """Finishes the work of an attempt that was killed after it had deleted the endpoint."""
    with _unless_denied():
        for record in history.made_for(endpoint.aws, endpoint.name):
            if record.text(Mark.DELETING) and not record.other_endpoints and not endpoint.find():
                configs.delete(endpoint.aws, removal.config, record.name)
                log.info("Deleted the config %s, which an earlier attempt left behind.", record.name)
                return


@contextlib.contextmanager
def _unless_denied() -> Iterator[None]:
    """A right that only a retry needs must not keep an endpoint running."""
    try:
        yield
    except AwsError as error:
        if not error.denied:
            raise
        log.warning("If an attempt is killed midway, its config may stay behind. %s", error)
