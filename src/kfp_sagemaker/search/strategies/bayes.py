"""The default strategy: Bayesian optimisation, mostly within a trust region around the best trial."""

from collections.abc import Iterator, Sequence
from random import Random

import numpy as np
from threadpoolctl import threadpool_limits

from kfp_sagemaker.search.space import Parameters
from kfp_sagemaker.search.strategies.cube import Cube
from kfp_sagemaker.search.strategies.loss_model import LossModel, Results
from kfp_sagemaker.search.study import Study
from kfp_sagemaker.search.trial import Trial

# How far a trial may lie from the best one, as a share of each range, in turn. None is anywhere.
_REACHES = (None, 0.15, 0.25, 0.1, 0.15)
_REACHES_WHEN_STUCK = (None, 0.1, None, 0.25)
_PATIENCE = 8
# The model sees this many each of the best trials, the latest and the rest, so its cost has a bound.
_SHOWN_OF_A_KIND = 64
# Fitting the kernel is most of a proposal's cost. In a hurry, a long search does it only now and then.
_ALWAYS_FITTED = 64
_FITTED_EVERY = 16
_CANDIDATES = 128
_LEADERS = 4
_ROUNDS = 6
_OFFERED = 32


def promising_points(
    study: Study, history: Sequence[Trial], random: Random, hurried: bool = False
) -> Iterator[Parameters]:
    """The best first. Until two finished trials differ in their result, it yields nothing."""
    cube = Cube(study.space)
    if not cube.width:
        return
    finished, results, running = _placed(study, cube, _shown(study, history, random))
    if not results.differ:
        return
    earlier = _earlier(study, cube, history) if hurried else None
    # The matrices are small, and threads that compete for a pod's share of a node are many times slower.
    with threadpool_limits(1):
        model = LossModel(results, cube.features(running), earlier)
        generator = np.random.default_rng(random.getrandbits(32))
        if reach := _reach(study, history):
            places = _climb(cube, model, finished[model.smoothed.argmin()], reach, generator)
        else:
            # No climbing: it would end in a corner, where the model knows least and programs learn nothing.
            places = cube.snapped(generator.random((_CANDIDATES, cube.width)))
            places = places[np.argsort(-model.promise(cube.features(places)))[:_OFFERED]]
    yield from map(cube.point, places)


def _placed(study: Study, cube: Cube, trials: Sequence[Trial]) -> tuple[np.ndarray, Results, np.ndarray]:
    """The finished trials' places, their results, and the running trials' places."""
    placed = [(trial, at) for trial in trials if (at := cube.place(trial.parameters))]
    finished = np.array([at for trial, at in placed if trial.state != "running"]).reshape(-1, cube.width)
    running = np.array([at for trial, at in placed if trial.state == "running"]).reshape(-1, cube.width)
    losses = _losses(study, [trial for trial, _ in placed if trial.state != "running"])
    return finished, Results(cube.features(finished), losses), running


def _earlier(study: Study, cube: Cube, history: Sequence[Trial]) -> Results | None:
    """The results when the kernel was last due. Taken from the history, so that a seed repeats."""
    if len(history) < _ALWAYS_FITTED:
        return None
    count = len(history) - len(history) % _FITTED_EVERY
    _, results, _ = _placed(study, cube, _shown(study, history[:count], Random(count)))
    return results if results.differ else None


def _reach(study: Study, history: Sequence[Trial]) -> float | None:
    losses = np.array([study.objective.loss(trial.value) for trial in history if trial.state != "running"])
    stuck = len(losses) - losses.argmin() > _PATIENCE or (losses == losses.min()).sum() > 2
    reaches = _REACHES_WHEN_STUCK if stuck else _REACHES
    return reaches[len(history) % len(reaches)]


def _shown(study: Study, history: Sequence[Trial], random: Random) -> list[Trial]:
    ranked = sorted(range(len(history)), key=lambda index: study.objective.loss(history[index].value))
    shown = {*ranked[:_SHOWN_OF_A_KIND], *range(len(history))[-_SHOWN_OF_A_KIND:]}
    rest = [index for index in ranked if index not in shown]
    shown.update(random.sample(rest, min(len(rest), _SHOWN_OF_A_KIND)))
    return [history[index] for index in ranked if index in shown]


def _losses(study: Study, finished: Sequence[Trial]) -> np.ndarray:
    """A failure counts as the worst result so far, which steers the search away from it."""
    losses = np.array([study.objective.loss(trial.value) for trial in finished])
    known = losses[np.isfinite(losses)]
    if len(set(known)) < 2:  # Then all that there is to learn is where trials fail.
        return np.where(np.isinf(losses), 1.0, 0.0)
    return np.asarray(losses.clip(max=known.max()))


def _climb(
    cube: Cube, model: LossModel, centre: np.ndarray, reach: float, random: np.random.Generator
) -> np.ndarray:
    """The most promising places within `reach` of `centre`, by random steps that shrink each round."""
    # Even a range of three integers has to have a neighbour within reach.
    reaches = np.where(cube.unordered, 1, np.maximum(reach, cube.strides))
    low, high = (centre - reaches).clip(min=0), (centre + reaches).clip(max=1)

    def around(leaders: np.ndarray, step: float) -> np.ndarray:
        starts = leaders[random.integers(len(leaders), size=_CANDIDATES)]
        moved = starts + random.normal(size=starts.shape) * np.maximum(step, cube.strides / 2)
        moved = np.where(cube.unordered, random.random(starts.shape), moved)
        # Some candidates change one or two parameters, others nearly all.
        changed = random.random(starts.shape) < cube.width ** -random.random((_CANDIDATES, 1))
        return np.where(changed, moved, starts).clip(low, high)

    places = np.vstack(
        [random.uniform(low, high, (2 * _CANDIDATES, cube.width)), around(centre[None], reach / 3)]
    )
    best, promises = np.empty((0, cube.width)), np.empty(0)
    for turn in range(_ROUNDS + 1):
        places = cube.snapped(places)
        best, promises = np.vstack([best, places]), np.r_[promises, model.promise(cube.features(places))]
        # Places that differ only in parameters that are not sent have the same promise.
        kept = np.unique(-promises, return_index=True)[1][:_OFFERED]
        best, promises = best[kept], promises[kept]
        places = around(best[:_LEADERS], reach / 2 * 0.6**turn)
    return best
