"""What the default strategy learns, on functions whose best point is known."""

import math
from random import Random

import pytest

from kfp_sagemaker.search.strategies import make_strategy
from support.studies import play, study_of

X = {"type": "float", "low": -10, "high": 10}


def points_of(space, score, trials=20, **more):
    strategy = make_strategy(study_of(max_trials=trials, space=space, **more))
    played = play(strategy, lambda trial: score(**trial.parameters), parallel=2)
    return strategy.result(played).parameters, [trial.parameters for trial in played]


def test_it_is_the_default():
    assert study_of(space={"x": X}).strategy == "bayes"


@pytest.mark.parametrize(("direction", "scale"), [("minimize", 1e-200), ("maximize", -1e200)])
def test_it_closes_in_whatever_the_direction_and_the_unit(direction, scale):
    def score(x, y):
        return scale * ((x - 6) ** 2 + (y + 3) ** 2)

    best, _ = points_of({"x": X, "y": X}, score, objective={"direction": direction})
    assert math.dist(best.values(), (6, -3)) < 0.5  # 20 random points come this near once in 25 searches.


def test_log_scales_integers_and_choices():
    space = {
        "rate": {"type": "float", "low": 1e-6, "high": 1, "log": True},
        "depth": {"type": "int", "low": 1, "high": 12},
        "kind": {"type": "choice", "values": ["a", "b", "c"]},
    }
    best, _ = points_of(
        space,
        lambda rate, depth, kind: (math.log10(rate) + 4) ** 2 + (depth - 9) ** 2 / 4 + (kind != "c"),
        30,
    )
    assert (best["kind"], best["depth"], round(math.log10(best["rate"]))) == ("c", 9, -4)


def test_it_sees_through_noise():
    random = Random(0)
    _, points = points_of({"x": X}, lambda x: (x - 6) ** 2 + random.gauss(0, 3))
    assert sorted(abs(point["x"] - 6) for point in points[10:])[5] < 2  # Random points: 6.


def test_it_leaves_the_region_where_trials_fail():
    _, points = points_of({"x": X}, lambda x: None if x > -4 else (x + 7) ** 2)
    assert sum(point["x"] > -4 for point in points[10:]) <= 3  # Random points: 7.


def test_equal_results_do_not_stop_it_from_covering_the_space():
    _, points = points_of({"x": X}, lambda x: 1.0)
    assert {point["x"] // 4 for point in points} >= {-3, -2, -1, 0, 1}
