"""What the samplers are compared on. Change a sampler by the problems in DEVELOPMENT, and report HELD_OUT."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from random import Random
from typing import Any

import cocoex
import tuning_tasks

Point = dict[str, Any]


@dataclass(frozen=True)
class Problem:
    """`loss` takes a point and a seed, and returns NaN for a failed trial.

    Attributes:
        minimum: None where it is unknown. The best loss of any run then stands in.
        noise: The standard deviation of what is added to each result. The regret is still the true one.
    """

    space: dict[str, dict[str, Any]]
    loss: Callable[[Point, int], float]
    minimum: float | None = 0
    noise: float = 0

    def noise_of(self, seed: int, number: int) -> float:
        return Random(f"noise {seed} {number}").gauss(0, self.noise)


def box(*bounds: tuple[float, float], kind: str = "float") -> dict[str, dict[str, Any]]:
    return {f"x{i}": {"type": kind, "low": low, "high": high} for i, (low, high) in enumerate(bounds)}


@cache
def _bbob_function(number: int, instance: int) -> Any:
    return cocoex.BareProblem("bbob", number, 5, instance)


def bbob(number: int, point: Point, seed: int) -> float:
    """The test functions of Hansen et al. (2009). Each seed has another instance, so the minimum moves."""
    function = _bbob_function(number, seed + 1)
    return float(function(list(point.values())) - function.best_value())


HARTMANN_WELLS = [  # depth, steepness, centre
    (1.0, (10, 3, 17, 3.5, 1.7, 8), (0.1312, 0.1696, 0.5569, 0.0124, 0.8283, 0.5886)),
    (1.2, (0.05, 10, 17, 0.1, 8, 14), (0.2329, 0.4135, 0.8307, 0.3736, 0.1004, 0.9991)),
    (3.0, (3, 3.5, 1.7, 10, 17, 8), (0.2348, 0.1451, 0.3522, 0.2883, 0.3047, 0.6650)),
    (3.2, (17, 8, 0.05, 10, 0.1, 14), (0.4047, 0.8828, 0.8732, 0.5743, 0.1091, 0.0381)),
]


def hartmann(point: Point, _: int) -> float:
    x = point.values()
    return 3.32237 - sum(
        depth * math.exp(-sum(a * (at - p) ** 2 for a, at, p in zip(steepness, x, centre, strict=True)))
        for depth, steepness, centre in HARTMANN_WELLS
    )


def threads(point: Point, _: int) -> float:
    """Shaped like thread tuning: each count has a best value, and two pairs must stay in balance."""
    off = [math.log(count / best) for count, best in zip(point.values(), (20, 2, 5, 11, 24, 40), strict=True)]
    return sum(ratio**2 for ratio in off) + (off[0] + off[1]) ** 2 + (off[2] - off[3]) ** 2


def _bbob_problems(numbers: range) -> dict[str, Problem]:
    return {f"BBOB f{n}": Problem(box(*[(-5, 5)] * 5), partial(bbob, n)) for n in numbers}


def _real_problems(tasks: dict[str, tuning_tasks.Task]) -> dict[str, Problem]:
    return {name: Problem(task.space, task.loss, minimum=None) for name, task in tasks.items()}


DEVELOPMENT = {
    **_bbob_problems(range(1, 25, 2)),
    "Hartmann-6": Problem(box(*[(0, 1)] * 6), hartmann),
    "Hartmann-6 with noise": Problem(box(*[(0, 1)] * 6), hartmann, noise=0.1),
    "6 integers": Problem(box((8, 48), (1, 4), (1, 16), (1, 16), (16, 48), (16, 48), kind="int"), threads),
    **_real_problems(tuning_tasks.DEVELOPMENT),
}
HELD_OUT = _real_problems(tuning_tasks.HELD_OUT) | _bbob_problems(range(2, 25, 2))
