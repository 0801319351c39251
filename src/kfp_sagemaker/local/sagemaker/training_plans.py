"""Training plans, as far as a rehearsal needs them. Here any offering is to be had, and costs nothing."""

import json
from typing import Any

from kfp_sagemaker.aws.resources.kinds import ENDPOINT, TRAINING
from kfp_sagemaker.aws.resources.results import instance_count
from kfp_sagemaker.aws.resources.training_plans import RESERVATION, plan_type
from kfp_sagemaker.core.clock import now
from kfp_sagemaker.local.errors import ApiError, invalid
from kfp_sagemaker.local.service import ApiCall, ApiHandler, Service
from kfp_sagemaker.local.storage.records import Document, Record

RUNS_ON_PLAN = "RunsOnPlan"  # Our own field in a job's record: the ARN of the plan whose instances it holds.
_KIND = "TrainingPlan"
_OFFERING = "tpo-"


def by_arn(service: Service, arn: str) -> Document | None:
    """The plan's description as it is now."""
    record = service.records.get(_KIND, arn.rpartition("/")[2])
    return _described(service, record) if record and record.body["TrainingPlanArn"] == arn else None


def require_fit(service: Service, arn: str, target: str, instance_type: str) -> Document:
    """Refuses a request that names a plan which it cannot use, and otherwise returns the plan."""
    if not (plan := by_arn(service, arn)):
        raise ApiError("ResourceNotFound", f"Could not find the training plan {arn}.")
    if plan["Status"] not in (("Active",) if target == "endpoint" else ("Active", "Scheduled")):
        raise invalid(f"The training plan {arn} is {plan['Status']}.")
    if target not in plan["TargetResources"]:
        raise invalid(f"The training plan {arn} does not have the target resource {target}.")
    if instance_type != plan_type(plan):
        raise invalid(f"The training plan {arn} reserves {plan_type(plan)}, not {instance_type}.")
    return plan


def _search(call: ApiCall) -> Document:
    """Offers just what is asked for. The offering's id holds its terms, so nothing is stored."""
    request = call.request
    if "InstanceType" not in request or "DurationHours" not in request:
        raise invalid("Give an InstanceType and DurationHours.")
    start = int(max(now(), request.get("StartTimeAfter", 0)))
    targets = request.get("TargetResources", ["training-job"])
    terms = [
        request["InstanceType"],
        request.get("InstanceCount", 1),
        start,
        request["DurationHours"],
        targets,
    ]
    block = _block(*terms[:4])
    if block["EndTime"] > request.get("EndTimeBefore", block["EndTime"]):
        return {"TrainingPlanOfferings": []}
    offering = {
        "TrainingPlanOfferingId": _OFFERING + json.dumps(terms, separators=(",", ":")).encode().hex(),
        "TargetResources": targets,
        "DurationHours": block["DurationHours"],
        "UpfrontFee": "0",
        "CurrencyCode": "USD",
        "ReservedCapacityOfferings": [block | {"InstanceCount": block["TotalInstanceCount"]}],
    }
    return {"TrainingPlanOfferings": [offering]}


def _block(instance_type: Any, count: Any, start: Any, hours: Any) -> Document:
    times = {"StartTime": int(start), "EndTime": int(start) + int(hours) * 3600, "DurationHours": int(hours)}
    return {"InstanceType": str(instance_type), "TotalInstanceCount": int(count), **times}


def _create(call: ApiCall) -> Document:
    service, name = call.service, call.request["TrainingPlanName"]
    if service.records.get(_KIND, name):
        raise ApiError("ResourceInUse", f"A training plan named {name} already exists.")
    try:
        *terms, targets = json.loads(
            bytes.fromhex(call.request["TrainingPlanOfferingId"].removeprefix(_OFFERING))
        )
        block, targets = _block(*terms), [str(each) for each in targets]
    except (ValueError, TypeError, OverflowError):
        raise ApiError(
            "ResourceNotFound", "There is no such offering. Take one from SearchTrainingPlanOfferings."
        ) from None
    capacity = {"ReservedCapacityArn": service.scope.arn("sagemaker", f"reserved-capacity/{name}"), **block}
    body = {
        "TrainingPlanName": name,
        "TrainingPlanArn": service.scope.arn("sagemaker", f"training-plan/{name}"),
        "TargetResources": targets,
        "ReservedCapacitySummaries": [capacity],
        **{key: value for key, value in block.items() if key != "InstanceType"},
    }
    service.records.save(Record(_KIND, name, body, call.caller.image_map))
    return body


def _describe(call: ApiCall) -> Document:
    name = call.request["TrainingPlanName"]
    if not (record := call.service.records.get(_KIND, name)):
        raise ApiError("ResourceNotFound", f"Could not find the training plan {name}.")
    return _described(call.service, record)


def _described(service: Service, record: Record) -> Document:
    plan = record.body
    status = "Scheduled" if now() < plan["StartTime"] else "Active" if now() < plan["EndTime"] else "Expired"
    in_use = _in_use(service, plan["TrainingPlanArn"])
    return plan | {
        "Status": status,
        "InUseInstanceCount": in_use,
        "AvailableInstanceCount": max(plan["TotalInstanceCount"] - in_use, 0) if status == "Active" else 0,
        "ReservedCapacitySummaries": [
            each | {"Status": status} for each in plan["ReservedCapacitySummaries"]
        ],
    }


def _in_use(service: Service, arn: str) -> int:
    jobs = service.records.select(TRAINING.api, "status IN ('InProgress', 'Stopping')")
    count = sum(
        instance_count(job.body["ResourceConfig"]) for job in jobs if job.body.get(RUNS_ON_PLAN) == arn
    )
    for endpoint in service.records.select(ENDPOINT.api, "status != 'Failed'"):
        for variant in endpoint.body.get("ProductionVariants", []):
            if variant.get(RESERVATION, {}).get("MlReservationArn") == arn:
                count += variant.get("CurrentInstanceCount", 0)
    return count


OPERATIONS: dict[str, ApiHandler] = {
    "SearchTrainingPlanOfferings": _search,
    "CreateTrainingPlan": _create,
    "DescribeTrainingPlan": _describe,
}
