"""CMA-ES, by the `cmaes` library behind Optuna's sampler.

Optuna's wrapper keeps the optimiser as a pickle. Here it is rebuilt from notes on the trials instead:
the first trial of each generation lists the trials that the optimiser learnt from.
"""

from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

import numpy as np
from cmaes import CMA  # type: ignore[import-untyped]

from kfp_sagemaker.search.space import draw, numeric_domains
from kfp_sagemaker.search.study import Study
from kfp_sagemaker.search.traits import EvolutionSettings
from kfp_sagemaker.search.trial import Proposal, Trial, best_trial

_ASKS = 16


def offspring(
    study: Study, prior: Sequence[Trial], trials: Sequence[Trial], random: Random
) -> Iterator[Proposal]:
    """Points of the current generation. Choices have no order to learn, so they are drawn at random."""
    numeric = numeric_domains(study.space)
    if not numeric:
        return
    settings = EvolutionSettings(**study.settings)
    size = max(2, len(numeric))  # The library needs two dimensions; a spare one does no harm.
    start = np.full(size, 0.5)
    if best := best_trial(prior, study.objective):
        for index, (name, domain) in enumerate(numeric.items()):
            start[index] = domain.position(best.parameters[name]) if name in best.parameters else 0.5
    optimiser = CMA(
        mean=start.clip(0, 1),
        sigma=settings.sigma,
        bounds=np.tile([0.0, 1.0], (size, 1)),
        population_size=settings.population,
    )

    def learn(lesson: Sequence[int]) -> None:
        taught = [trials[number] for number in lesson]
        optimiser.tell([(np.array(t.proposal.notes["at"]), study.objective.loss(t.value)) for t in taught])

    for trial in trials:
        if "learnt_from" in trial.proposal.notes:
            learn(trial.proposal.notes["learnt_from"])
    notes: dict[str, Any] = {}
    finished = [
        trial.number
        for trial in trials
        if trial.state != "running" and trial.proposal.notes.get("generation") == optimiser.generation
    ]
    if len(finished) >= optimiser.population_size:
        notes["learnt_from"] = finished[: optimiser.population_size]
        learn(notes["learnt_from"])
    optimiser.reseed_rng(random.getrandbits(32))
    for _ in range(_ASKS):
        at = optimiser.ask().tolist()
        numbers = {name: domain.at(at[index]) for index, (name, domain) in enumerate(numeric.items())}
        point = draw(study.space, random) | numbers
        yield Proposal(point, notes=notes | {"generation": optimiser.generation, "at": at})
