"""What the replies about every kind of resource share."""

from datetime import UTC, datetime

from botocore.exceptions import ClientError


def error(code, message="", status=400):
    return ClientError(
        {"Error": {"Code": code, "Message": message}, "ResponseMetadata": {"HTTPStatusCode": status}}, "Call"
    )


def invalid(message):
    return error("ValidationException", message)


def missing(kind, name):
    return error(kind.missing[0], kind.missing[1].format(name=name))


def over_quota(usage, limit, in_use, asked):
    return error(
        "ResourceLimitExceeded",
        f"The account-level service limit '{usage}' is {limit} Instances, with current utilization of "
        f"{in_use} Instances and a request delta of {asked} Instances.",
    )


def arn_of(kind, name):
    return f"arn:aws:sagemaker:us-east-1:123456789012:{kind.arn_type}/{name}"


def at(time):
    return datetime.fromtimestamp(time, UTC)
