"""What the default strategy learns, on functions whose best point is known."""

import math
from random import Random

import pytest

from kfp_sagemaker.search.strategies import loss_model, make_strategy
from kfp_sagemaker.search.strategies.bayes import promising_points
from kfp_sagemaker.search.trial import Proposal, Trial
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


def random_trials(count, score):
    random = Random(0)
    points = [{"x": random.uniform(-10, 10), "y": random.uniform(-10, 10)} for _ in range(count)]
    return [Trial(n, Proposal(point), *score(n, **point)) for n, point in enumerate(points)]


def test_a_hurried_proposal_does_not_depend_on_the_ones_before():
    study = study_of(max_trials=300, space={"x": X, "y": X})
    trials = random_trials(215, lambda _, x, y: ("completed", (x - 6) ** 2 + abs(y)))
    strategy = make_strategy(study, hurried=True)
    *_, last = (strategy.propose(trials[:count]) for count in range(207, 216))
    loss_model._kept_fit.cache_clear()
    assert make_strategy(study, hurried=True).propose(trials) == last


def test_hurry_changes_only_a_long_search():
    study = study_of(max_trials=300, space={"x": X, "y": X})
    trials = random_trials(79, lambda _, x, y: ("completed", (x - 6) ** 2 + abs(y)))

    def offered(count, hurried):
        return list(promising_points(study, trials[:count], Random(0), hurried))

    assert offered(63, hurried=True) == offered(63, hurried=False)
    assert offered(79, hurried=True) != offered(79, hurried=False)


@pytest.mark.parametrize("early", [("failed", None), ("running", None), ("completed", 500.0)])
def test_the_model_offers_points_from_late_results_when_the_early_ones_tell_nothing(early):
    trials = random_trials(79, lambda n, x, y: early if n < 64 else ("completed", (x - 6) ** 2 + y**2))
    study = study_of(max_trials=99, space={"x": X, "y": X})
    offered = list(promising_points(study, trials, Random(0), hurried=True))
    assert offered
    assert all(abs(value) <= 10 for point in offered for value in point.values())
