"""What all kinds of resource have in common: names, ARNs, Describe, List and tags."""

import base64
import json
from functools import partial

from kfp_sagemaker.aws.resources.kinds import (
    ENDPOINT,
    ENDPOINT_CONFIG,
    INFERENCE_COMPONENT,
    JOB_KINDS,
    MODEL,
    MODEL_GROUP,
    PROCESSING,
    TRAINING,
    TUNING,
    ResourceKind,
)
from kfp_sagemaker.local.credentials import Caller
from kfp_sagemaker.local.errors import ApiError, invalid
from kfp_sagemaker.local.scope import Scope
from kfp_sagemaker.local.service import ApiCall, ApiHandler, Service
from kfp_sagemaker.local.storage.records import Document, Record, Records

_MAX_TAGS = 50
_HOSTING_KINDS = (MODEL, ENDPOINT_CONFIG, ENDPOINT, INFERENCE_COMPONENT)
KINDS = (*JOB_KINDS, *_HOSTING_KINDS)
# AWS documents that a name of these is taken in every spelling of upper and lower case.
_NAMED_IN_ANY_CASE = (ENDPOINT, TUNING)


def words(kind: ResourceKind) -> str:
    """What AWS's messages call it."""
    return kind.arn_type.replace("-", " ").replace("config", "configuration")


def require(service: Service, kind: ResourceKind, name: str) -> Record:
    record = service.records.get(kind.api, name)
    if record is None:
        raise ApiError(kind.missing[0], kind.missing[1].format(name=name))
    return record


def named_by(call: ApiCall, kind: ResourceKind) -> Record:
    return require(call.service, kind, call.request[kind.name_field])


def require_in_service(endpoint: Record) -> Record:
    """AWS changes an endpoint, or what it holds, only while it is InService."""
    if endpoint.status != "InService":
        state = "failed" if endpoint.status == "Failed" else "in-progress"
        raise invalid(f'Cannot update {state} endpoint "{endpoint.arn}".')
    return endpoint


def new_record(service: Service, caller: Caller, kind: ResourceKind, request: Document) -> Record:
    """The record that a Create request asks for, not yet saved. It echoes the request."""
    name = request[kind.name_field]
    existing = service.records.get(kind.api, name)
    if not existing and kind in _NAMED_IN_ANY_CASE:
        existing = next(iter(service.records.select(kind.api, "name = ? COLLATE NOCASE", name)), None)
    if existing:
        if kind not in JOB_KINDS:
            raise invalid(f'Cannot create already existing {words(kind)} "{existing.arn}".')
        raise ApiError(
            "ResourceInUse",
            f"{words(kind).capitalize()} names must be unique within an AWS account and region, "
            f"and a {words(kind)} with this name already exists ({existing.arn})",
        )
    body = {**request, kind.arn_field: service.scope.arn("sagemaker", f"{kind.arn_type}/{name}")}
    tags = _tag_map(body.pop("Tags", []))
    return Record(kind.api, name, body, caller.image_map, tags, skipped_checks=list(caller.skipped_checks))


def describe(kind: ResourceKind, call: ApiCall) -> Document:
    return named_by(call, kind).body


def delete(kind: ResourceKind, call: ApiCall) -> None:
    call.service.records.delete(named_by(call, kind))


_FILTERS = {
    "NameContains": "instr(lower(name), lower(?))",
    "StatusEquals": "status = ?",
    "CreationTimeAfter": "created > ?",
    "CreationTimeBefore": "created < ?",
    "LastModifiedTimeAfter": "modified > ?",
    "LastModifiedTimeBefore": "modified < ?",
    "HyperParameterTuningJobName": "parent = ?",
    "ModelPackageGroupName": "parent = ?",
    "EndpointNameEquals": "parent = ?",
    "VariantNameEquals": "json_extract(document, '$.body.VariantName') = ?",
    "ModelPackageType": "? IN ('Both', CASE parent WHEN '' THEN 'Unversioned' ELSE 'Versioned' END)",
    "ModelApprovalStatus": "json_extract(document, '$.body.ModelApprovalStatus') = ?",
    "WarmPoolStatusEquals": "json_extract(document, '$.body.WarmPoolStatus.Status') = ?",
    "TrainingPlanArnEquals": "json_extract(document, '$.body.ResourceConfig.TrainingPlanArn') = ?",
}
_HOSTING_FILTERS = {"CreationTimeAfter": "created >= ?"}
_SORT_COLUMNS = {
    "Name": "name",
    "CreationTime": "created",
    "Status": "status",
    "FinalObjectiveMetricValue": "score",
}


def list_page(
    kind: ResourceKind, call: ApiCall, sort_by: str = "CreationTime", order: str = "Descending"
) -> Document:
    """One page of a List call. The token holds the last row's place, so new rows shift nothing."""
    request = call.request
    column = _SORT_COLUMNS[request.get("SortBy", sort_by)]
    direction, later = ("ASC", ">") if request.get("SortOrder", order) == "Ascending" else ("DESC", "<")
    filters = _FILTERS | (_HOSTING_FILTERS if kind in _HOSTING_KINDS else {})
    conditions = [f"{column} IS NOT NULL", *(sql for name, sql in filters.items() if name in request)]
    values = [request[name] for name in filters if name in request]
    if request.get("NextToken"):
        conditions.append(f"({column}, name) {later} (?, ?)")
        values += _place_in(request["NextToken"])
    size = request.get("MaxResults", 10)
    clause = f"{' AND '.join(conditions)} ORDER BY {column} {direction}, name {direction} LIMIT ?"
    records = call.service.records.select(kind.api, clause, *values, size + 1)
    page: Document = {kind.list_key: [r.body for r in records[:size]]}
    if len(records) > size:
        last = records[size - 1]
        place = last.body["CreationTime"] if column == "created" else getattr(last, column)
        page["NextToken"] = base64.b64encode(json.dumps([place, last.name]).encode()).decode()
    return page


def _place_in(token: str) -> list[object]:
    try:
        match json.loads(base64.b64decode(token)):
            case [str() | float() as place, str() as name]:
                return [place, name]
    except ValueError:
        pass
    raise invalid("The pagination token is invalid.")


def _tag_map(tags: list[Document]) -> dict[str, str]:
    by_key = {tag["Key"]: tag["Value"] for tag in tags}
    if len(by_key) < len(tags):
        raise invalid("Duplicate tag keys found. Each key may be given once.")
    return by_key


def _tagged(call: ApiCall) -> tuple[Records, Record]:
    """The resource that the call names, and its store. Of another account's, only a model group is shared."""
    arn = call.request["ResourceArn"]
    arn_type, _, name = arn.rpartition(":")[2].partition("/")
    own, named = call.service.scope, Scope.of_arn(arn)
    if named == own or (arn_type == MODEL_GROUP.arn_type and named.region == own.region):
        records = call.service.within(named).records
        for kind in (*KINDS, MODEL_GROUP):
            if kind.arn_type == arn_type and (record := records.get(kind.api, name)):
                return records, record
    raise invalid(f"Could not find the resource {arn}.")


def _list_tags(call: ApiCall) -> Document:
    _, record = _tagged(call)
    return {"Tags": record.tag_list}


def _add_tags(call: ApiCall) -> Document:
    records, record = _tagged(call)
    tags = record.tags | _tag_map(call.request["Tags"])
    if len(tags) > _MAX_TAGS:
        raise invalid(f"A resource can have at most {_MAX_TAGS} tags.")
    record.tags = tags
    records.save(record)
    return {"Tags": call.request["Tags"]}


def _delete_tags(call: ApiCall) -> None:
    records, record = _tagged(call)
    record.tags = {key: value for key, value in record.tags.items() if key not in call.request["TagKeys"]}
    records.save(record)


OPERATIONS: dict[str, ApiHandler] = {
    **{
        kind.describe: partial(describe, kind)
        for kind in KINDS
        if kind not in (ENDPOINT, INFERENCE_COMPONENT)
    },
    **{kind.list: partial(list_page, kind) for kind in KINDS},
    **{kind.list: partial(list_page, kind, order="Ascending") for kind in (TRAINING, PROCESSING)},
    "ListTags": _list_tags,
    "AddTags": _add_tags,
    "DeleteTags": _delete_tags,
}
