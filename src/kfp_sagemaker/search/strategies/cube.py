"""A space as the unit cube, in which a model can weigh many points at once.

A place is a row with one position, from 0 to 1, for each searched parameter.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kfp_sagemaker.search.conditions import active, is_among, switches_first
from kfp_sagemaker.search.space import Choice, Constant, Domain, Parameters, Range, Space, is_number

# A range with more values than this is as good as continuous.
_MOST_STEPS = 512
_MOST_COLUMNS_OF_A_CHOICE = 8


class Cube:
    """Turns points into places, and places into points or into a model's features.

    Attributes:
        width: How many parameters are searched.
        unordered: For each of them, whether it is a choice among other things than numbers.
        strides: For each of them, the largest distance between neighbouring values. 0 for a continuum.
    """

    def __init__(self, space: Space) -> None:
        self._space = {name: _in_order(domain) for name, domain in space.items()}
        self._searched = {name: domain for name, domain in self._space.items() if domain.size != 1}
        self._steps = [_positions_of_values(domain) for domain in self._searched.values()]
        self._codes = [_codes(domain) for domain in self._searched.values()]
        self.width = len(self._searched)
        self.unordered = np.array([codes is not None for codes in self._codes])
        self.strides = np.array([0 if steps is None else np.diff(steps).max() for steps in self._steps])

    def place(self, point: Mapping[str, Any]) -> list[float] | None:
        """None if a value lies outside its domain, as one of the setting `initial` may."""
        place = [_position(d, point[name]) if name in point else 0.5 for name, d in self._searched.items()]
        return None if np.isnan(place).any() else place

    def point(self, place: np.ndarray) -> Parameters:
        positions = dict(zip(self._searched, place.tolist(), strict=True))
        point = {name: domain.at(positions.get(name, 0)) for name, domain in self._space.items()}
        return active(self._space, point)

    def snapped(self, places: np.ndarray) -> np.ndarray:
        """The nearest places at which a trial can run."""
        places = places.clip(0, 1)
        for column, steps in enumerate(self._steps):
            if steps is not None:
                places[:, column] = steps[np.searchsorted((steps[1:] + steps[:-1]) / 2, places[:, column])]
        return places

    def features(self, places: np.ndarray) -> np.ndarray:
        """Centred on 0, which is also what stands for a parameter that is not sent."""
        columns = [
            at[:, None] - 0.5 if codes is None else codes[_indices(at, len(codes))]
            for at, codes in zip(places.T, self._codes, strict=True)
        ]
        sent = self._sent(places)
        return np.hstack(
            [each * sent[name][:, None] for name, each in zip(self._searched, columns, strict=True)]
        )

    def _sent(self, places: np.ndarray) -> dict[str, np.ndarray]:
        """For each parameter, the places at which its condition is met."""
        positions, sent = dict(zip(self._searched, places.T, strict=True)), {}
        for name in switches_first(self._space):
            sent[name] = np.full(len(places), True)
            for switch, values in self._space[name].when.items():
                distinct, which = np.unique(positions.get(switch, np.zeros(len(places))), return_inverse=True)
                met = [is_among(self._space[switch].at(at), values) for at in distinct.tolist()]
                sent[name] &= sent[switch] & np.array(met, dtype=bool)[which]
        return sent


def _indices(positions: np.ndarray, size: int) -> np.ndarray:
    return np.asarray(positions * size, dtype=int).clip(max=size - 1)


def _has_order(domain: Domain) -> bool:
    return not isinstance(domain, Choice) or all(map(is_number, domain.values))


def _in_order(domain: Domain) -> Domain:
    """Listed numbers, such as batch sizes, are mostly most alike to their neighbours."""
    if isinstance(domain, Choice) and _has_order(domain):
        return domain.model_copy(update={"values": sorted(domain.values)})
    return domain


def _position(domain: Domain, value: Any) -> float:
    if isinstance(domain, Choice):
        return np.nan if (index := domain.index(value)) is None else (index + 0.5) / domain.size
    if isinstance(domain, Constant) or not is_number(value):
        return np.nan
    if isinstance(domain, Range) and not domain.low <= value <= domain.high:
        return np.nan
    return domain.position(value)


def _positions_of_values(domain: Domain) -> np.ndarray | None:
    if isinstance(domain, Choice):
        return (np.arange(domain.size) + 0.5) / domain.size
    if isinstance(domain, Range) and domain.size and domain.size <= _MOST_STEPS:
        return np.array([domain.position(domain.nth(index)) for index in range(domain.size)])
    return None


def _codes(domain: Domain) -> np.ndarray | None:
    """A row of features for each value of a choice, all about equally far apart."""
    if not isinstance(domain, Choice) or _has_order(domain):
        return None
    if domain.size <= _MOST_COLUMNS_OF_A_CHOICE:
        return (np.eye(domain.size) - 1 / domain.size) / 2
    codes = np.random.default_rng(0).normal(size=(domain.size, _MOST_COLUMNS_OF_A_CHOICE))
    return np.asarray(codes / np.linalg.norm(codes, axis=1, keepdims=True) / 2)
