"""Parameters that exist only for some values of another, the switch, as a momentum does for SGD."""

import math
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from typing import Any

from kfp_sagemaker.core.errors import near_miss, quoted
from kfp_sagemaker.core.values import as_text
from kfp_sagemaker.search.space import Choice, Constant, Domain, Normal, Parameters, Space, grid_point

MOST_BRANCHES = 10_000


def switches(space: Space) -> set[str]:
    return {switch for domain in space.values() for switch in domain.when}


def is_among(value: Any, values: list[Any]) -> bool:
    """Compared as the program gets them, so 2 and "2" are the same, and 1 and true are not."""
    return as_text(value) in map(as_text, values)


def _is_met(domain: Domain, point: Mapping[str, Any]) -> bool:
    return all(name in point and is_among(point[name], values) for name, values in domain.when.items())


def switches_first(space: Space) -> list[str]:
    return list(TopologicalSorter({name: domain.when for name, domain in space.items()}).static_order())


def active(space: Space, point: Parameters) -> Parameters:
    """`point` without the parameters whose condition it does not meet."""
    kept = dict(point)
    for name in switches_first(space) if switches(space) else ():
        if not _is_met(space[name], kept):
            kept.pop(name, None)
    return kept


def condition_faults(space: Space, where: str = "space") -> Iterator[str]:
    for name, domain in space.items():
        for switch, values in domain.when.items():
            if fault := _fault_of(switch, values, space):
                yield f"{where}.{name}.when {fault}"
    try:
        switches_first(space)
    except CycleError as error:
        yield f"the conditions go round in a circle: {' needs '.join(error.args[1][::-1])}. Remove one."


def _fault_of(name: str, values: list[Any], space: Space) -> str:
    if (switch := space.get(name)) is None:
        remedy = near_miss(name, space) or " Add it there, as a constant if it is fixed."
        return f"names {quoted(name)}, which is not in the space.{remedy}"
    if switch.size is None:
        return f"names {quoted(name)}, which is continuous. Name a choice, an integer or a constant."
    if isinstance(switch, Constant):  # Fixing a switch is how one branch is searched alone.
        return ""
    listed = set(map(as_text, switch.values)) if isinstance(switch, Choice) else set()
    for value in values:
        if as_text(value) not in listed and not switch.holds(value):
            remedy = near_miss(as_text(value), listed) or " Add it there, or remove it here."
            return f"lists {quoted(value)}, which is not a value of {quoted(name)}.{remedy}"
    return ""


class Grid:
    """Every point of a finite space once. A branch is one combination of the switches' values."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._switches = [name for name in switches_first(space) if name in switches(space)]
        self._branches = list(islice(self._branches_from({}, 0), MOST_BRANCHES + 1))
        self._sizes = [math.prod(d.size or 0 for d in self._rest(fixed).values()) for fixed in self._branches]
        self.size = sum(self._sizes)
        self.too_branched = len(self._branches) > MOST_BRANCHES

    def point(self, index: int) -> Parameters:
        for fixed, size in zip(self._branches, self._sizes, strict=True):
            if index < size:
                point = fixed | grid_point(self._rest(fixed), index)
                return {name: point[name] for name in self._space if name in point}
            index -= size
        raise IndexError("past the end of the grid")

    def _rest(self, fixed: Parameters) -> Space:
        return {n: d for n, d in self._space.items() if n not in self._switches and _is_met(d, fixed)}

    def _branches_from(self, fixed: Parameters, depth: int) -> Iterator[Parameters]:
        if depth == len(self._switches):
            yield fixed
            return
        name = self._switches[depth]
        domain = self._space[name]
        if isinstance(domain, Normal) or not _is_met(domain, fixed):
            yield from self._branches_from(fixed, depth + 1)
            return
        for index in range(domain.size or 0):
            yield from self._branches_from(fixed | {name: domain.nth(index)}, depth + 1)
