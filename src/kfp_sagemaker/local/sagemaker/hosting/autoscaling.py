"""Application Auto Scaling. Its calls record and check targets, policies and schedules."""

import uuid
from contextlib import suppress
from functools import partial

from kfp_sagemaker.aws.instance_choices import variant_types
from kfp_sagemaker.aws.resources import scaling_rules as rules
from kfp_sagemaker.aws.resources.components import base_of, copy_counts
from kfp_sagemaker.aws.resources.kinds import ENDPOINT, INFERENCE_COMPONENT
from kfp_sagemaker.core import clock
from kfp_sagemaker.local.cloudwatch.alarms import all_alarms
from kfp_sagemaker.local.errors import ApiError, Failure, invalid, unsupported
from kfp_sagemaker.local.sagemaker.hosting import instances
from kfp_sagemaker.local.sagemaker.hosting.components import changes
from kfp_sagemaker.local.service import ApiCall, ApiHandler, Service
from kfp_sagemaker.local.storage.records import Document, Record

_TARGET = "ScalableTarget"
_SERVERLESS = "sagemaker:variant:DesiredProvisionedConcurrency"
_ROLE = "aws-service-role/sagemaker.application-autoscaling.amazonaws.com/local"
_CONFIGURATIONS = {"StepScaling": "StepScalingPolicyConfiguration", "TargetTrackingScaling": rules.TRACKING}
# A target's record holds these two, each by its name.
_PARTS = {"ScalingPolicies": "PolicyName", "ScheduledActions": "ScheduledActionName"}


def refuse_changing_scaled(service: Service, endpoint: Record, live: Document, new: Document) -> None:
    scaled = {rules.variant_of(target.body) for target in _targets_of(service, endpoint)}
    if names := sorted(scaled & rules.changed_variants(live, new)):
        raise invalid(
            f'The variant(s) "{names}" must be deregistered as scalable targets with Application '
            "Auto Scaling before they can be removed or have their instance type updated."
        )


def deregister_all(service: Service, endpoint: Record) -> None:
    for target in _targets_of(service, endpoint):
        service.records.delete(target)


def copies_target(service: Service, component: str) -> Record | None:
    """The target of an inference component. It outlives the component, unless it is deregistered."""
    resource = {"ResourceId": rules.component_id(component), "ScalableDimension": rules.COPIES}
    return service.records.get(_TARGET, _key(resource))


def _targets_of(service: Service, endpoint: Record) -> list[Record]:
    return service.records.select(_TARGET, "parent = ?", endpoint.name)


def _key(request: Document) -> str:
    return f"{request['ResourceId']} {request['ScalableDimension']}"


def _target(call: ApiCall) -> Record:
    if target := call.service.records.get(_TARGET, _key(call.request)):
        return target
    raise ApiError("ObjectNotFoundException", f"No scalable target registered for {_key(call.request)}")


def _register(call: ApiCall) -> Document:
    dimension = call.request["ScalableDimension"]
    is_known = dimension in (rules.INSTANCES, rules.COPIES, _SERVERLESS)
    if call.request["ServiceNamespace"] != "sagemaker" or not is_known:
        raise unsupported(f"scaling {dimension}")
    register = _register_component if dimension == rules.COPIES else _register_variant
    return register(call).body


def _register_variant(call: ApiCall) -> Record:
    endpoint, variant = _variant(call)
    least, most = _range(call)
    if least < (0 if "AsyncInferenceConfig" in endpoint.body else 1):
        raise invalid("Minimum capacity cannot be less than 1, unless the endpoint is asynchronous.")
    if burstable := next(filter(rules.is_burstable, variant_types(variant)), ""):
        raise invalid(f"A variant on the burstable {burstable} cannot be a scalable target.")
    target = _save_target(call, endpoint.name)
    if (count := variant.get("DesiredInstanceCount")) is not None and not least <= count <= most:
        with suppress(Failure):  # With no capacity, it stays as it is.
            instances.resize(call.service, endpoint, variant, min(max(count, least), most))
        call.service.records.save(endpoint)
    return target


def _register_component(call: ApiCall) -> Record:
    resource = call.request["ResourceId"]
    name = rules.variant_of(call.request)
    if resource != rules.component_id(name):
        raise invalid(f"Unsupported resource ID. It looks like {rules.component_id('NAME')}.")
    if not (component := call.service.records.get(INFERENCE_COMPONENT.api, name)):
        raise invalid(INFERENCE_COMPONENT.missing[1].format(name=name))
    if base_of(component.body):
        raise invalid(f"The adapter {name} has no copies of its own. Register its base.")
    if component.status != "InService":
        raise invalid(
            f"The inference component {name} is {component.status}. The status should be InService."
        )
    least, most = _range(call)
    if least < 0:
        raise invalid("Minimum capacity cannot be less than 0.")
    target = _save_target(call, resource)
    if not least <= (count := copy_counts(component.body)[1]) <= most:
        changes.rescale(call.service, component, min(max(count, least), most))
    return target


def _range(call: ApiCall) -> tuple[int, int]:
    """The capacities that the target is to have. A request may leave out those that it has already."""
    target = call.service.records.get(_TARGET, _key(call.request))
    fields = (target.body if target else {}) | call.request
    least, most = fields.get("MinCapacity"), fields.get("MaxCapacity")
    if least is None or most is None or least > most:
        raise invalid("A scalable target needs a MinCapacity, and a MaxCapacity that is not below it.")
    return least, most


def _save_target(call: ApiCall, parent: str) -> Record:
    service, key = call.service, _key(call.request)
    target = service.records.get(_TARGET, key) or Record(_TARGET, key, {}, "", parent=parent)
    arn = service.scope.arn("application-autoscaling", f"scalable-target/{uuid.uuid4().hex}")
    target.body.setdefault("ScalableTargetARN", arn)
    service.records.save(target, **call.request | {"RoleARN": service.scope.role(_ROLE)})
    return target


def _variant(call: ApiCall) -> tuple[Record, Document]:
    request, parts = call.request, call.request["ResourceId"].split("/")
    if len(parts) != 4 or parts[::2] != ["endpoint", "variant"]:
        raise invalid(f"Unsupported resource ID. It looks like {rules.resource_id('NAME', 'NAME')}.")
    endpoint = call.service.records.get(ENDPOINT.api, parts[1])
    if not endpoint or not (variant := instances.variant_states(endpoint).get(parts[3])):
        raise invalid(f"Could not find the variant {parts[3]} of the endpoint {parts[1]}.")
    if endpoint.status != "InService":
        raise invalid(f"The endpoint {endpoint.name} is {endpoint.status}. The status should be InService.")
    if ("ServerlessConfig" in variant) != (request["ScalableDimension"] == _SERVERLESS):
        raise invalid(f"The variant {parts[3]} has no dimension {request['ScalableDimension']}.")
    return endpoint, variant


def _put(part: str, call: ApiCall) -> Document:
    target, request = _target(call), call.request
    name, is_policy = request[_PARTS[part]], part == "ScalingPolicies"
    listed = target.body.get(part, {})
    if is_policy:
        request = {"PolicyType": "StepScaling"} | request
        if _CONFIGURATIONS.get(request["PolicyType"]) not in request:
            raise invalid(f"A policy of the type {request['PolicyType']} needs its configuration.")
        metric = rules.metric_of(request)
        is_for_copies = request["ScalableDimension"] == rules.COPIES
        if str(metric).startswith("SageMakerVariant" if is_for_copies else "SageMakerInferenceComponent"):
            raise invalid(f"The metric {metric} is not for the dimension {request['ScalableDimension']}.")
        if metric and any(other != name and rules.metric_of(listed[other]) == metric for other in listed):
            raise invalid(
                "Only one TargetTrackingScaling policy for a given metric specification is allowed."
            )
    elif "Schedule" not in listed.get(name, {}) | request:
        raise invalid("A new scheduled action needs a Schedule.")
    noun, field = ("scalingPolicy", "PolicyARN") if is_policy else ("scheduledAction", "ScheduledActionARN")
    end = f"{'policyName' if is_policy else 'scheduledActionName'}/{name}"
    arn = call.service.scope.arn(
        "autoscaling", f"{noun}:{uuid.uuid4()}:resource/sagemaker/{request['ResourceId']}:{end}"
    )
    earlier = listed.get(name, {field: arn, "CreationTime": clock.now()})
    made = ({key: earlier[key] for key in (field, "CreationTime")} if is_policy else earlier) | request
    call.service.records.save(target, **{part: listed | {name: made}})
    return made


def _delete(part: str, call: ApiCall) -> None:
    target, name = _target(call), call.request[_PARTS[part]]
    if target.body.get(part, {}).pop(name, None) is None:
        raise ApiError("ObjectNotFoundException", f"There is no {name} for {target.name}")
    call.service.records.save(target)


def _selected(call: ApiCall) -> list[Document]:
    request = call.request
    ids = request.get("ResourceIds") or [request.get("ResourceId")]
    return [
        target.body
        for target in call.service.records.select(_TARGET, "1 ORDER BY name")
        if (ids == [None] or target.body["ResourceId"] in ids)
        and all(
            request.get(key, target.body[key]) == target.body[key]
            for key in ("ServiceNamespace", "ScalableDimension")
        )
    ]


def _describe(part: str, call: ApiCall) -> Document:
    names = call.request.get(f"{_PARTS[part]}s")
    alarms = [alarm.body for alarm in all_alarms(call.service)]
    return {
        part: [
            each
            | {
                "Alarms": [
                    _summary(one) for one in alarms if each.get("PolicyARN") in one.get("AlarmActions", [])
                ]
            }
            for target in _selected(call)
            for name, each in target.get(part, {}).items()
            if not names or name in names
        ]
    }


def _summary(alarm: Document) -> Document:
    return {"AlarmName": alarm["AlarmName"], "AlarmARN": alarm["AlarmArn"]}


OPERATIONS: dict[str, ApiHandler] = {
    "RegisterScalableTarget": _register,
    "DeregisterScalableTarget": lambda call: call.service.records.delete(_target(call)),
    "DescribeScalableTargets": lambda call: {"ScalableTargets": _selected(call)},
    "PutScalingPolicy": partial(_put, "ScalingPolicies"),
    "PutScheduledAction": partial(_put, "ScheduledActions"),
    "DeleteScalingPolicy": partial(_delete, "ScalingPolicies"),
    "DeleteScheduledAction": partial(_delete, "ScheduledActions"),
    **{f"Describe{part}": partial(_describe, part) for part in _PARTS},
    "DescribeScalingActivities": lambda _: {"ScalingActivities": []},
}
