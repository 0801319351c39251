"""Checks a request against botocore's service model, whose patterns, enums and maxima botocore ignores."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import regex
from botocore.model import Shape

from kfp_sagemaker.aws.client.api_models import input_shape
from kfp_sagemaker.core.errors import near_miss
from kfp_sagemaker.core.secrets import without_secrets
from kfp_sagemaker.core.values import as_text, has_type

FieldPath = tuple[str | int, ...]
Request = dict[str, Any]

# Stands for the region among the fields that a rule looked at, although no request holds it.
REGION: FieldPath = ("(region)",)

_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "structure": ((dict,), "a map"),
    "map": ((dict,), "a map"),
    "list": ((list, tuple), "a list"),
    "string": ((str,), "text"),
    "integer": ((int,), "a whole number"),
    "long": ((int,), "a whole number"),
    "float": ((int, float), "a number"),
    "double": ((int, float), "a number"),
    "boolean": ((bool,), "true or false"),
    "timestamp": ((int, float, str, datetime), "a time"),
}
_INTEGER_LIMITS = {"integer": 2**31 - 1, "long": 2**63 - 1}


@dataclass(frozen=True)
class Violation:
    """One way in which a request breaks the API's rules.

    Attributes:
        path: Where, such as ("InputDataConfig", 0, "ChannelName").
        kind: required, unknown, type, pattern, enum, min, max, rule, or warning (which refuses nothing).
        message: What is wrong and what to do, as a sentence.
        value: The offending value, where it is a plain one.
        limit: The pattern, the allowed values, the bound or the type's name.
        related: The other fields that a rule looked at.
        rule: The name by which `skip_checks` leaves it out. A fault that botocore could not even send, such
            as a wrong type, has none.
        is_key: `value` is the key of a map's entry, and so a name and no secret.
    """

    path: FieldPath
    kind: str
    message: str
    value: Any = None
    limit: Any = None
    related: tuple[FieldPath, ...] = ()
    rule: str = ""
    is_key: bool = False

    @property
    def is_warning(self) -> bool:
        return self.kind == "warning"

    @property
    def is_malformed(self) -> bool:
        """Whether the field is unfit for a rule to read. These are the faults that have no rule's name."""
        return not self.rule

    @property
    def shown_value(self) -> Any:
        """The value as a message may show it, or None. Any environment variable may hold a secret."""
        if self.is_key:
            return without_secrets(self.value)
        return None if "Environment" in self.path else without_secrets(self.value, self.path)


def dotted(path: FieldPath) -> str:
    """A path as people write it, such as InputDataConfig[0].ChannelName."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")


def violations(operation: str, request: Any, service: str = "sagemaker") -> list[Violation]:
    """Every way in which `request` departs from the input of `operation`."""
    return list(shape_violations(input_shape(operation, service), request))


def shape_violations(shape: Shape, value: Any, path: FieldPath = ()) -> Iterator[Violation]:
    """Checks any value, a reply too, against a shape."""
    if shape.type_name not in _TYPES or getattr(shape, "is_document_type", False):
        return
    types, wanted = _TYPES[shape.type_name]
    if not has_type(value, types):
        plain = None if isinstance(value, dict | list) else value
        yield Violation(path, "type", f"expected {wanted}.", plain, shape.type_name)
    elif shape.type_name == "structure":
        yield from _member_violations(shape, value, path)
    elif shape.type_name == "map":
        yield from _range_violations(shape, len(value), None, path, " entries")
        for key, item in value.items():
            yield from (replace(each, is_key=True) for each in shape_violations(shape.key, key, (*path, key)))
            yield from shape_violations(shape.value, item, (*path, key))
    elif shape.type_name == "list":
        yield from _range_violations(shape, len(value), None, path, " items")
        for index, item in enumerate(value):
            yield from shape_violations(shape.member, item, (*path, index))
    elif shape.type_name == "string":
        yield from _text_violations(shape, value, path)
    elif isinstance(value, float) and not math.isfinite(value):
        yield Violation(path, "type", "expected a finite number.", value, shape.type_name)
    elif shape.type_name not in ("boolean", "timestamp"):
        yield from _range_violations(shape, value, value, path, "")


def _member_violations(shape: Shape, value: dict[str, Any], path: FieldPath) -> Iterator[Violation]:
    for name in shape.required_members:
        if value.get(name) is None:
            yield Violation((*path, name), "required", "a value is required.")
    for name, item in value.items():
        if name not in shape.members:
            message = f"the API has no such field.{near_miss(name, shape.members)}"
            yield Violation((*path, name), "unknown", message)
        elif item is not None:
            for violation in shape_violations(shape.members[name], item, (*path, name)):
                if name == "Value" and isinstance(value.get("Key"), str):
                    # Only a tag's key tells whether its value is a secret, and the path does not hold it.
                    violation = replace(violation, value=without_secrets(violation.value, [value["Key"]]))
                yield violation


def _range_violations(shape: Shape, size: float, value: Any, path: FieldPath, unit: str) -> list[Violation]:
    low, high = shape.metadata.get("min"), shape.metadata.get("max")
    actual = f", not {size}" if unit else ""
    if low is not None and size < low:
        message = f"SageMaker needs at least {low}{unit}{actual}."
        return [Violation(path, "min", message, value, low, rule="api-limit")]
    largest = _INTEGER_LIMITS.get(shape.type_name, math.inf)
    if size > largest:  # No newer botocore could allow it, so this has no rule to leave out.
        most = min(largest, math.inf if high is None else high)
        return [Violation(path, "max", f"SageMaker allows at most {most}.", value, most)]
    if high is not None and size > high:
        message = f"SageMaker allows at most {high}{unit}{actual}."
        return [Violation(path, "max", message, value, high, rule="api-limit")]
    return []


def _text_violations(shape: Shape, text: str, path: FieldPath) -> list[Violation]:
    if shape.enum and text not in shape.enum:
        message = f"not a value that the API lists.{_enum_remedy(shape.enum, text)}"
        return [Violation(path, "enum", message, text, shape.enum, rule="api-enum")]
    wrong_length = _range_violations(shape, len(text), text, path, " characters")
    too_long = any(violation.kind == "max" for violation in wrong_length)
    pattern = shape.metadata.get("pattern")
    if pattern and not too_long and not _compiled(pattern).fullmatch(text):
        return [Violation(path, "pattern", _pattern_remedy(shape, text), text, pattern, rule="api-pattern")]
    return wrong_length


def _enum_remedy(listed: list[str], text: str) -> str:
    if f"ml.{text}" in listed:  # EC2's name for an instance type
        return f" Did you mean 'ml.{text}'?"
    return near_miss(text, listed) if len(listed) > 8 else f" Choose {' or '.join(listed)}."


@functools.cache
def _compiled(pattern: str) -> Any:
    # The patterns are Java's: they use \p{L}, which the standard library lacks, and an ASCII \d.
    pattern = pattern.replace(r"\uD800\uDC00-\uDBFF\uDFFF", r"\U00010000-\U0010FFFF")
    pattern = pattern.replace(r"\z", r"\Z")  # The end of the text, which older versions spell only so.
    return regex.compile(pattern.replace("\\d", "[0-9]") if "[\\d" not in pattern else pattern)


def _pattern_remedy(shape: Shape, text: str) -> str:
    pattern = shape.metadata["pattern"]
    if shape.name == "RoleArn":
        return "not a role's ARN. It looks like arn:aws:iam::123456789012:role/NAME, with 12 digits."
    if pattern.startswith("(https|s3)"):
        return "not an S3 URI. It looks like s3://BUCKET/PATH."
    if pattern in (".*", ".+"):
        return "SageMaker allows no line break here."
    hyphenated = regex.sub(r"[^a-zA-Z0-9]+", "-", text).strip("-")
    is_name = shape.name.endswith("Name") and pattern.startswith("[a-zA-Z0-9]") and "/" not in pattern
    if is_name or (shape.name == "ArnOrName" and not text.startswith("arn:")):
        example = f" Try '{hyphenated}'." if _compiled(pattern).fullmatch(hyphenated) else ""
        return f"SageMaker names allow letters, digits and inner hyphens.{example}"
    return f"SageMaker requires it to match {pattern}"


def conformed(shape: Shape, value: Any) -> Any:
    """Gives each value the type that the API wants, where that loses nothing, and drops nulls.

    KFP turns every integer into a float, and people write range bounds as numbers where the API wants text.
    """
    kind = shape.type_name
    if kind == "structure" and isinstance(value, dict):
        return {
            name: conformed(shape.members[name], item) if name in shape.members else item
            for name, item in value.items()
            if item is not None
        }
    if kind == "map" and isinstance(value, dict):
        return {key: conformed(shape.value, item) for key, item in value.items() if item is not None}
    if kind == "list" and isinstance(value, list):
        return [conformed(shape.member, item) for item in value]
    if kind == "string" and isinstance(value, int | float):
        return as_text(value)
    if kind == "boolean" and isinstance(value, str):
        return {"true": True, "false": False}.get(value.lower(), value)
    if kind in ("integer", "long", "float", "double") and type(value) not in (bool, int):
        try:
            number = float(value)
        except (TypeError, ValueError):
            return value
        return int(number) if kind in _INTEGER_LIMITS and number.is_integer() else number
    return value
