"""The calls for inference components. Each checks its request, and leaves the work to `changes`."""

from collections.abc import Iterable

from kfp_sagemaker.aws.resources.components import base_of, copy_counts, log_group, specifications
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, INFERENCE_COMPONENT
from kfp_sagemaker.aws.validation.component_rules import batch_violations, placement_violations
from kfp_sagemaker.aws.validation.constraints import Violation
from kfp_sagemaker.aws.validation.wording import as_problem, in_force
from kfp_sagemaker.local.errors import ApiError, invalid
from kfp_sagemaker.local.sagemaker.hosting import instances
from kfp_sagemaker.local.sagemaker.hosting.components import changes, placement, records
from kfp_sagemaker.local.sagemaker.hosting.components.copies import LiveBase
from kfp_sagemaker.local.sagemaker.hosting.fleets import holds_components
from kfp_sagemaker.local.sagemaker.hosting.rollback_alarms import alarm_violations, require_no_metric_math
from kfp_sagemaker.local.sagemaker.resources import named_by, new_record, require, require_in_service
from kfp_sagemaker.local.service import ApiCall, ApiHandler
from kfp_sagemaker.local.storage.records import Document, Record


def _create(call: ApiCall) -> Document:
    service, request = call.service, call.request
    component = new_record(service, call.caller, INFERENCE_COMPONENT, request)
    endpoint = named_by(call, ENDPOINT)
    _enforce(call, placement_violations(request, endpoint.body["Deployment"]["config"]))
    if not holds_components(endpoint.body["Deployment"]):
        raise invalid("Inference Components are not supported in this Endpoint.")
    require_in_service(endpoint)
    component.parent = endpoint.name
    component.body.update(EndpointArn=endpoint.arn, EndpointCreationTime=endpoint.body["CreationTime"])
    if base_of(request):
        component.body["VariantName"] = _require_base(call, endpoint).body["VariantName"]
        component.body.pop("RuntimeConfig", None)
    elif request.get("VariantName") not in instances.variant_states(endpoint):
        raise invalid(f'Could not find variant "{request.get("VariantName", "")}" in "{endpoint.arn}".')
    elif "RuntimeConfig" not in request:
        raise invalid("An inference component needs a RuntimeConfig, unless it is an adapter.")
    else:
        copies = request["RuntimeConfig"]["CopyCount"]
        component.body["RuntimeConfig"] = {"DesiredCopyCount": copies, "CurrentCopyCount": 0}
    records.adopt(component, records.new_deployment(call, endpoint, request))
    changes.begin(service, component, records.CREATE)
    return component.body


def _require_base(call: ApiCall, endpoint: Record) -> Record:
    base = require(call.service, INFERENCE_COMPONENT, base_of(call.request))
    if base_of(base.body):
        raise invalid(f'The inference component "{base.arn}" is an adapter, and so cannot be a base.')
    if records.endpoint_of(call.service, base) is not endpoint:
        raise invalid(f'The base inference component "{base.arn}" is not on the endpoint "{endpoint.arn}".')
    records.require_at_rest(base, "add an adapter to")
    return base


def _enforce(call: ApiCall, violations: Iterable[Violation]) -> None:
    """Applies rules that need the account's state. A warning goes to the component's log."""
    found = in_force(violations, call.caller.skipped_checks)
    if refusals := [str(as_problem(each, {})) for each in found if not each.is_warning]:
        raise invalid(" ".join(refusals))
    log = call.service.log(log_group(call.request[INFERENCE_COMPONENT.name_field]), "local-service/warnings")
    for warning in found:
        log.note(f"warning: {as_problem(warning, {}).message}")


def _changeable(call: ApiCall) -> tuple[Record, Record]:
    """The component that the call names, and its endpoint."""
    component = named_by(call, INFERENCE_COMPONENT)
    records.require_at_rest(component, "update")
    if not (endpoint := records.endpoint_of(call.service, component)):
        raise ApiError(ENDPOINT.missing[0], ENDPOINT.missing[1].format(name=component.parent))
    return component, require_in_service(endpoint)


def _update(call: ApiCall) -> Document:
    component, endpoint = _changeable(call)
    update = _update_adapter if base_of(component.body) else _update_base
    update(call, component, endpoint)
    return component.body


def _update_base(call: ApiCall, base: Record, endpoint: Record) -> None:
    request, policy = call.request, call.request.get("DeploymentConfig", {})
    if base_of(request):
        raise invalid(f'The inference component "{base.arn}" cannot become an adapter.')
    has_specification = "Specification" in request or "Specifications" in request
    deployment = records.new_deployment(call, endpoint, request) if has_specification else None
    copies = copy_counts(base.body)[0]
    _enforce(call, [*batch_violations(request, copies), *alarm_violations(call.service, policy)])
    require_no_metric_math(call.service, policy)
    base.body.pop("LastDeploymentConfig", None)
    if policy:
        base.body["LastDeploymentConfig"] = policy
    base.body["RuntimeConfig"]["DesiredCopyCount"] = request.get("RuntimeConfig", {}).get("CopyCount", copies)
    changes.begin(call.service, base, records.UPDATE, IncomingDeployment=deployment)


def _update_adapter(call: ApiCall, adapter: Record, endpoint: Record) -> None:
    """An adapter's update needs to name only the new artifact."""
    base = records.base_record(call.service, adapter)
    if "RuntimeConfig" in call.request:
        raise _has_no_copies(adapter)
    if base_of(call.request) not in ("", base.name):
        raise invalid(f'The adapter "{adapter.arn}" cannot move to another base.')
    records.require_at_rest(base, "update an adapter of")
    specification = specifications(adapter.body)[0] | specifications(call.request)[0]
    deployment = records.new_deployment(call, endpoint, {"Specification": specification})
    changes.begin(call.service, adapter, records.UPDATE, IncomingDeployment=deployment)


def _update_runtime_config(call: ApiCall) -> Document:
    component, _ = _changeable(call)
    if base_of(component.body):
        raise _has_no_copies(component)
    changes.rescale(call.service, component, call.request["DesiredRuntimeConfig"]["CopyCount"])
    return component.body


def _has_no_copies(adapter: Record) -> ApiError:
    return invalid(f'The adapter "{adapter.arn}" has no copies of its own. Change those of its base.')


def _describe(call: ApiCall) -> Document:
    component = named_by(call, INFERENCE_COMPONENT)
    body, endpoint = component.body, records.endpoint_of(call.service, component)
    if running := call.service.running(LiveBase).get(component.arn):
        running.split.note_look()
    if not endpoint or component.status != "InService" or base_of(body):
        return body
    if "InstancePools" not in instances.variant_states(endpoint)[body["VariantName"]]:
        return body
    by_type = placement.copies_by_type(call.service, endpoint, component)
    placed = [{"InstanceType": each, "CurrentCopyCount": count} for each, count in by_type.items()]
    return body | {"RuntimeConfig": body["RuntimeConfig"] | {"PlacementStatus": placed or None}}


def _delete(call: ApiCall) -> None:
    component = named_by(call, INFERENCE_COMPONENT)
    if component.status != "Failed":
        records.require_at_rest(component, "delete")
    if adapters := [each.name for each in records.adapter_records(call.service, component)]:
        raise invalid(
            f'Cannot delete inference component "{component.arn}" while it has adapters. '
            f"Delete these first: {', '.join(adapters)}."
        )
    changes.begin(call.service, component, records.DELETE)


OPERATIONS: dict[str, ApiHandler] = {
    "CreateInferenceComponent": _create,
    "DescribeInferenceComponent": _describe,
    "UpdateInferenceComponent": _update,
    "UpdateInferenceComponentRuntimeConfig": _update_runtime_config,
    "DeleteInferenceComponent": _delete,
}
