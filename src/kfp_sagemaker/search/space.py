"""The values that a hyperparameter may take.

Every domain maps the unit interval onto its values (`at`), which is all that drawing one needs.
"""

import json
import math
from decimal import Decimal
from functools import lru_cache
from random import Random
from statistics import NormalDist
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, model_validator

LARGEST_NUMBER = 1e300
LARGEST_INTEGER = 2**53
MOST_CHOICES = 10_000

Parameters = dict[str, Any]


class StudyPart(BaseModel):
    """A part of a study: immutable, and strict about keys so that a misspelt one is never ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


def _finite(value: JsonValue) -> JsonValue:
    try:
        json.dumps(value, allow_nan=False)
    except ValueError:
        raise ValueError("infinity and NaN are not JSON; write the value as text, such as 'inf'") from None
    return value


FiniteJson = Annotated[JsonValue, AfterValidator(_finite)]
_Real = Annotated[float, Field(ge=-LARGEST_NUMBER, le=LARGEST_NUMBER)]
_Whole = Annotated[int, Field(ge=-LARGEST_INTEGER, le=LARGEST_INTEGER)]


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _exact(number: float) -> Decimal:
    """Steps are counted in decimal, so that 0.1 + 2 * 0.1 reaches a program as 0.3."""
    return Decimal(repr(number))


def _after_steps(low: float, count: int, step: float) -> Decimal:
    return _exact(low) + count * _exact(step)


@lru_cache(maxsize=1024)  # Every proposal asks again for each trial that its model sees.
def _steps(low: float, high: float, step: float) -> tuple[int, float]:
    """How many whole steps fit into a range, and where the last one ends."""
    count = int((_exact(high) - _exact(low)) / _exact(step))
    return count, float(_after_steps(low, count, step))


def _as_list(values: Any) -> Any:
    return values if isinstance(values, list) else [values]


def _as_conditions(when: Any) -> Any:
    if not isinstance(when, dict):
        raise ValueError("write a map from a parameter to its values, such as {optimizer: [sgd]}")
    return when


_Values = Annotated[list[FiniteJson], Field(min_length=1, max_length=MOST_CHOICES)]


class _Parameter(StudyPart):
    """It is sent only if each parameter named in `when` has one of the values listed there."""

    when: Annotated[
        dict[str, Annotated[_Values, BeforeValidator(_as_list)]], BeforeValidator(_as_conditions)
    ] = {}


class Range(_Parameter):
    """Numbers from `low` to `high`, both included. Steps count up from `low`."""

    type: str
    low: float
    high: float
    log: bool = False
    step: float | None = None

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low ({self.low:g}) is above high ({self.high:g}); swap them")
        if self.log and self.low <= 0:
            raise ValueError(f"a log scale needs low above 0, not {self.low:g}")
        if self.step is not None and (self.high - self.low) / self.step > 2 * LARGEST_INTEGER:
            raise ValueError(f"the step {self.step:g} is too fine for this range; leave it out")
        return self

    @property
    def size(self) -> int | None:
        """How many values there are, or None for a continuum."""
        if self.step is None:
            return 1 if self.low == self.high else None
        return _steps(self.low, self.high, self.step)[0] + 1

    def nth(self, index: int) -> float:
        value = _after_steps(self.low, index, self.step or 0)
        return int(value) if self.type == "int" else float(value)

    def nearest(self, value: float) -> float:
        """The value of this range that lies closest to `value`."""
        value = min(max(value, self.low), self.high)
        if self.step is None or self.size is None:
            return float(value)
        return self.nth(min(round((value - self.low) / self.step), self.size - 1))

    def at(self, position: float) -> float:
        low, high = self._span()
        value = low + position * (high - low)
        return self.nearest(math.exp(value) if self.log else value)

    def position(self, value: float) -> float:
        low, high = self._span()
        return ((math.log(value) if self.log else value) - low) / (high - low) if high > low else 0.5

    def holds(self, value: Any) -> bool:
        return is_number(value) and math.isclose(self.nearest(value), value, rel_tol=1e-9)

    def _span(self) -> tuple[float, float]:
        """The bounds on the range's own scale, widened so that each end gets a whole step's share."""
        margin = (self.step or 0) / 2
        last = self.high if self.step is None else _steps(self.low, self.high, self.step)[1]
        low, high = self.low - margin, last + margin
        return (math.log(max(low, self.low / 2)), math.log(high)) if self.log else (low, high)


class Float(Range):
    """Real numbers."""

    type: Literal["float"] = "float"
    low: _Real
    high: _Real
    step: Annotated[_Real, Field(gt=0)] | None = None
    # A log scale on the distance to 1, as suits a momentum.
    reverse_log: bool = False

    @model_validator(mode="after")
    def _check_reverse_log(self) -> Self:
        if self.reverse_log and (self.log or self.high >= 1):
            raise ValueError("a reverse log scale needs high below 1, and cannot be a log scale too")
        return self

    def at(self, position: float) -> float:
        return self.nearest(1 - self._mirror().at(1 - position)) if self.reverse_log else super().at(position)

    def position(self, value: float) -> float:
        return 1 - self._mirror().position(1 - value) if self.reverse_log else super().position(value)

    def _mirror(self) -> "Float":
        return Float(low=1 - self.high, high=1 - self.low, log=True)


class Int(Range):
    """Whole numbers."""

    type: Literal["int"] = "int"
    low: _Whole
    high: _Whole
    step: Annotated[_Whole, Field(gt=0)] = 1


class Normal(_Parameter):
    """A bell curve, optionally rounded to multiples of `step`."""

    type: Literal["normal"] = "normal"
    mean: _Real
    sd: Annotated[_Real, Field(gt=0)]
    step: Annotated[_Real, Field(gt=0)] | None = None
    size: ClassVar[None] = None

    def nearest(self, value: float) -> float:
        if self.step is None:
            return float(value)
        return float(round(_exact(value) / _exact(self.step)) * _exact(self.step))

    def at(self, position: float) -> float:
        return self.nearest(NormalDist(self.mean, self.sd).inv_cdf(min(max(position, 1e-6), 1 - 1e-6)))

    def position(self, value: float) -> float:
        return NormalDist(self.mean, self.sd).cdf(value)

    def holds(self, value: Any) -> bool:
        return is_number(value)


class Choice(_Parameter):
    """Listed values, in no order."""

    type: Literal["choice"] = "choice"
    values: _Values

    @property
    def size(self) -> int:
        return len(self.values)

    def nth(self, index: int) -> Any:
        return self.values[index]

    def at(self, position: float) -> Any:
        return self.values[min(int(position * self.size), self.size - 1)]

    def index(self, value: Any) -> int | None:
        """Where `value` stands in the list. Unlike `list.index`, this tells true from 1."""
        for index, candidate in enumerate(self.values):
            if candidate == value and isinstance(candidate, bool) == isinstance(value, bool):
                return index
        return None

    def holds(self, value: Any) -> bool:
        return self.index(value) is not None


class Constant(_Parameter):
    """One value."""

    type: Literal["constant"] = "constant"
    value: FiniteJson
    size: ClassVar[int] = 1

    def nth(self, index: int) -> Any:
        return self.value

    def at(self, position: float) -> Any:
        return self.value

    def holds(self, value: Any) -> bool:
        return bool(value == self.value)


Domain = Float | Int | Normal | Choice | Constant


def _with_plain_type(domain: Any) -> Any:
    if isinstance(domain, dict) and isinstance(domain.get("type"), str):
        return domain | {"type": domain["type"].strip().lower()}
    return domain


Space = dict[
    Annotated[str, Field(min_length=1)],
    Annotated[Domain, Field(discriminator="type"), BeforeValidator(_with_plain_type)],
]


def draw(space: Space, random: Random) -> Parameters:
    return {name: domain.at(random.random()) for name, domain in space.items()}


def numeric_domains(space: Space) -> dict[str, Range | Normal]:
    """Those whose values have an order to learn."""
    return {name: each for name, each in space.items() if isinstance(each, Range | Normal) and each.size != 1}


def grid_point(space: Space, index: int) -> Parameters:
    """The combination at `index`. The last parameter changes fastest, and the grid repeats past its end."""
    point = {}
    for name, domain in reversed(space.items()):
        if isinstance(domain, Normal) or domain.size is None:
            raise ValueError(f"{name} is continuous, so it has no grid")
        index, offset = divmod(index, domain.size)
        point[name] = domain.nth(offset)
    return {name: point[name] for name in space}


def space_document(space: Space) -> dict[str, Any]:
    return {
        name: {"type": domain.type, **domain.model_dump(exclude_defaults=True, exclude={"when"})}
        | ({"when": domain.when} if domain.when else {})
        for name, domain in space.items()
    }
