"""Optuna's model-based samplers, TPE and the Gaussian process, asked afresh for every trial."""

import importlib
import warnings
from collections.abc import Container, Iterator, Sequence
from functools import partial
from random import Random
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, GPSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from kfp_sagemaker.search.conditions import switches
from kfp_sagemaker.search.space import Choice, Constant, Domain, Int, Normal, Parameters, Range
from kfp_sagemaker.search.study import Study
from kfp_sagemaker.search.traits import TpeSettings
from kfp_sagemaker.search.trial import Trial

# The sampler sees the best trials and the latest ones, so a proposal costs no more in a long search.
_BEST_SHOWN = 25
_LATEST_SHOWN = 225
_ASKS = 3

optuna.logging.set_verbosity(optuna.logging.ERROR)


class _History(optuna.storages.InMemoryStorage):
    """Shows a sampler our trials without the deep copy of each that `add_trials` would make."""

    def __init__(self, trials: list[FrozenTrial]) -> None:
        super().__init__()
        self._shown = trials

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        return [trial for trial in self._shown if states is None or trial.state in states]


def promising_points(
    study: Study, history: Sequence[Trial], random: Random, gaussian: bool
) -> Iterator[Parameters]:
    """Points that the sampler expects to do well. Running trials count, so parallel proposals differ."""
    if gaussian:
        # The matrices are tiny, and threads that compete for a pod's share of a node are many times slower.
        importlib.import_module("torch").set_num_threads(1)
    tpe = partial(TPESampler, multivariate=True, constant_liar=True, group=bool(switches(study.space)))
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        sampler = (GPSampler if gaussian else tpe)(seed=random.getrandbits(32), n_startup_trials=1)
    losses = [study.objective.loss(trial.value) for trial in history]
    # A failure counts as the worst result so far, which steers the search away from where programs diverge.
    worst = max(loss for loss, trial in zip(losses, history, strict=True) if trial.value is not None)
    indices = range(len(history))
    shown = {*sorted(indices, key=losses.__getitem__)[:_BEST_SHOWN], *indices[-_LATEST_SHOWN:]}
    # The Gaussian process models only what every trial has, so it is told of a value for what was not sent.
    unsent = {name: domain.at(0.5) for name, domain in study.space.items() if gaussian and domain.when}
    return _asked(study, sampler, history, {index: min(losses[index], worst) for index in shown}, unsent)


def plain_tpe_points(study: Study, history: Sequence[Trial], random: Random) -> Iterator[Parameters]:
    """TPE as Optuna ships it: a random start, every trial that has a value, and nothing of the failures."""
    startup = TpeSettings(**study.settings).startup_trials
    losses = {
        index: study.objective.loss(trial.value)
        for index, trial in enumerate(history)
        if trial.value is not None or trial.state == "running"
    }
    return _asked(
        study, TPESampler(seed=random.getrandbits(32), n_startup_trials=startup), history, losses, {}
    )


def _asked(
    study: Study, sampler: BaseSampler, history: Sequence[Trial], losses: dict[int, float], unsent: Parameters
) -> Iterator[Parameters]:
    """`losses` holds the trials to show, by their index."""
    searched = {name: _distribution(domain) for name, domain in study.space.items() if domain.size != 1}
    shown = []
    for index, loss in sorted(losses.items()):
        given, running = unsent | history[index].parameters, history[index].state == "running"
        point = {name: _encode(study.space[name], given[name]) for name in searched if name in given}
        if None not in point.values():
            frozen = optuna.trial.create_trial(
                state=TrialState.RUNNING if running else TrialState.COMPLETE,
                value=None if running else loss,
                params=point,
                distributions={name: searched[name] for name in point},
            )
            frozen.number = _ASKS + index  # The lower numbers go to the trials that are asked for.
            shown.append(frozen)
    asked = optuna.create_study(storage=_History(shown), sampler=sampler)
    for _ in range(_ASKS):
        picked = asked.ask(searched).params
        yield {name: _decode(domain, picked.get(name)) for name, domain in study.space.items()}


def _distribution(domain: Domain) -> BaseDistribution:
    if isinstance(domain, Choice):
        return CategoricalDistribution(range(domain.size))
    if _is_native(domain) and isinstance(domain, Int):
        return IntDistribution(domain.low, domain.high, log=domain.log)
    return FloatDistribution(0, 1)


def _is_native(domain: Domain) -> bool:
    """Optuna models plain integers as such. Other numbers reach it as a position between 0 and 1."""
    return isinstance(domain, Int) and domain.step == 1


def _encode(domain: Domain, value: Any) -> float | None:
    """None for a value outside the domain, which a point of the setting `initial` may have."""
    if isinstance(domain, Choice):
        return domain.index(value)
    if isinstance(domain, Constant) or not isinstance(value, int | float):
        return None
    if isinstance(domain, Range) and not domain.low <= value <= domain.high:
        return None
    return round(value) if _is_native(domain) else min(max(domain.position(value), 0.0), 1.0)


def _decode(domain: Domain, picked: Any) -> Any:
    if picked is None:
        return domain.at(0)
    if isinstance(domain, Normal | Range) and not _is_native(domain):
        return domain.at(picked)
    return domain.nth(picked) if isinstance(domain, Choice) else picked
