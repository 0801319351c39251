"""A local step that the strategy `tpe` takes on every third trial.

TPE finds a good region quickly and then homes in slowly, because its kernels have a minimum width.
This fits a bowl to the trials nearest the best one, and tries where the bowl is lowest.
"""

from collections.abc import Iterator, Sequence
from random import Random

import numpy as np

from kfp_sagemaker.search.conditions import switches
from kfp_sagemaker.search.space import Parameters, numeric_domains
from kfp_sagemaker.search.study import Study
from kfp_sagemaker.search.trial import Trial, best_trial

_CANDIDATES = 256
_OFFERED = 16
# Twice as many trials as the bowl has coefficients, so that noise is smoothed instead of followed.
_TRIALS_PER_COEFFICIENT = 2


def points_near_the_best(study: Study, history: Sequence[Trial], random: Random) -> Iterator[Parameters]:
    """Keeps the best trial's choices and moves its numbers. With too few results it yields nothing."""
    if (best := best_trial(history, study.objective)) is None:
        return
    space = {name: domain for name, domain in study.space.items() if name in best.parameters}
    numeric = {
        name: each for name, each in numeric_domains(space).items() if name not in switches(study.space)
    }
    if not numeric or not all(domain.holds(best.parameters[name]) for name, domain in space.items()):
        return
    choices = [name for name, domain in space.items() if name not in numeric and domain.size != 1]
    alike = [
        trial
        for trial in history
        if trial.value is not None
        and all(trial.parameters.get(name) == best.parameters[name] for name in choices)
    ]
    count = _TRIALS_PER_COEFFICIENT * (2 * len(numeric) + 1)
    alike = sorted(alike, key=lambda trial: study.objective.loss(trial.value))[: 5 * count]
    alike = [t for t in alike if all(domain.holds(t.parameters[name]) for name, domain in numeric.items())]
    if len(alike) < count:
        return
    places = np.array(
        [[domain.position(t.parameters[name]) for name, domain in numeric.items()] for t in alike]
    )
    nearest = np.argsort(np.linalg.norm(places - places[0], axis=1), kind="stable")[:count]
    offsets = places[nearest] - places[0]
    losses = np.array([study.objective.loss(alike[index].value) for index in nearest])
    bowl = np.linalg.lstsq(_terms(offsets), losses / (np.abs(losses).max() or 1), rcond=None)[0]
    reach = np.sqrt((offsets**2).mean(axis=0)) / 2
    steps = np.random.default_rng(random.getrandbits(32)).normal(size=(_CANDIDATES, len(numeric))) * reach
    candidates = np.clip(places[0] + steps, 0, 1)
    for place in candidates[np.argsort(_terms(candidates - places[0]) @ bowl)[:_OFFERED]].tolist():
        moved = {name: domain.at(at) for (name, domain), at in zip(numeric.items(), place, strict=True)}
        yield {
            name: domain.at(0) if domain.size == 1 else best.parameters[name]
            for name, domain in space.items()
        } | moved


def _terms(offsets: np.ndarray) -> np.ndarray:
    return np.hstack([np.ones((len(offsets), 1)), offsets, offsets**2])
