"""Population based training (Jaderberg et al. 2017) by Ray Tune's synchronous rules, and its replay.

Each member runs one trial per generation, so trial `number` is member `number % population`.
"""

import math
from collections.abc import Sequence
from random import Random
from typing import Any

from kfp_sagemaker.core.errors import ServiceError
from kfp_sagemaker.search.conditions import active
from kfp_sagemaker.search.space import Choice, Constant, Domain, Float, Parameters, draw, is_number
from kfp_sagemaker.search.strategies.sampling import starting_point
from kfp_sagemaker.search.study import Study
from kfp_sagemaker.search.trial import Proposal, Trial, best_trial, seeded


class PopulationBasedTraining:
    """Replaces the weakest members of each generation with changed copies of the best."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._settings = study.population_settings
        self._planned = study.planned_trials
        self._space = study.all_parameters

    def propose(self, trials: Sequence[Trial]) -> Proposal | None:
        size = self._settings.population
        generation, member = divmod(len(trials), size)
        previous = trials[(generation - 1) * size : generation * size] if generation else []
        if any(trial.state == "running" for trial in previous):
            return None
        if previous and all(trial.value is None for trial in previous):
            raise ServiceError(f"Every member of generation {generation - 1} failed, so none can carry on.")
        if len(trials) >= self._planned:
            return None
        notes = {"generation": generation, "member": member}
        budget = {self._settings.budget_parameter: self._settings.budget(generation)}
        if generation == 0:
            return Proposal(self._first_parameters(member) | budget, notes=notes)
        own, (donors, losers) = previous[member], self._rank(previous, generation)
        if donors and own.number in losers:
            random = seeded(self._study.seed, "exploit", len(trials))
            donor = random.choice(donors)
            notes["donor"] = donor.number % size
            return Proposal(self._explore(donor.parameters, random) | budget, donor.number, notes=notes)
        # With nobody to copy, a member that failed or saved nothing tries again from where it last started.
        parent = own.number if _can_donate(own) else own.proposal.parent
        return Proposal(own.parameters | budget, parent, notes=notes)

    def result(self, trials: Sequence[Trial]) -> Trial | None:
        """The best member of the last generation, or the trial that met the goal and so ended the search."""
        objective, size = self._study.objective, self._settings.population
        best = best_trial(trials, objective)
        if best is None or objective.meets_goal(best.value):
            return best
        finished = [trial for trial in trials if trial.state == "completed" and trial.value is not None]
        last = max((trial.number // size for trial in finished), default=0)
        return best_trial([trial for trial in finished if trial.number // size == last], objective) or best

    def _first_parameters(self, member: int) -> Parameters:
        point = starting_point(self._study, self._space, member)
        for name, domain in self._settings.mutations.items():
            if isinstance(domain, Float) and is_number(point.get(name)):
                point[name] = float(point[name])
        return point

    def _rank(self, members: Sequence[Trial], generation: int) -> tuple[list[Trial], set[int]]:
        """The members to copy from, and the numbers of those to replace."""
        random = seeded(self._study.seed, "ties", generation)
        ranked = sorted(members, key=lambda trial: (self._study.objective.loss(trial.value), random.random()))
        # Rounded first: 25 * 0.28 is a hair above 7 in floating point.
        count = min(math.ceil(round(len(ranked) * self._settings.quantile_fraction, 9)), len(ranked) // 2)
        kept = ranked[: len(ranked) - count]
        losers = {trial.number for trial in ranked[len(kept) :]}
        losers |= {trial.number for trial in ranked if trial.value is None}
        return [trial for trial in kept if _can_donate(trial)][:count], losers

    def _explore(self, parameters: Parameters, random: Random) -> Parameters:
        mutations = sorted(self._settings.mutations.items())
        moved = {
            name: self._perturb(d, parameters[name], random) for name, d in mutations if name in parameters
        }
        # A switch that has moved may call for parameters that the donor did not have.
        fresh = draw({name: d for name, d in self._space.items() if name not in parameters}, random)
        return active(self._space, parameters | moved | fresh)

    def _perturb(self, domain: Domain, value: Any, random: Random) -> Any:
        if isinstance(domain, Constant) or random.random() < self._settings.resample_probability:
            return domain.at(random.random())
        if isinstance(domain, Choice) and (index := domain.index(value)) is not None:
            return domain.nth(min(max(index + random.choice((-1, 1)), 0), domain.size - 1))
        if isinstance(domain, Choice) or not is_number(value):
            return domain.at(random.random())
        factor = random.choice(self._settings.perturbation_factors)
        moved = domain.nearest(value * factor)
        if moved == value and domain.step and factor != 1:
            # Rounding would pin a small value for good, so it moves by one step instead.
            return domain.nearest(value + math.copysign(domain.step, (value or 1) * (factor - 1)))
        return moved


def _can_donate(trial: Trial) -> bool:
    return trial.value is not None and trial.saved_checkpoint


class Replay:
    """Trains one model through a schedule, each trial from the checkpoint of the one before."""

    def __init__(self, study: Study) -> None:
        self._schedule: list[Parameters] = study.settings["schedule"]

    def propose(self, trials: Sequence[Trial]) -> Proposal | None:
        last = trials[-1] if trials else None
        if last and last.state == "running":
            return None
        if last and last.value is None:
            raise ServiceError(
                f"Step {len(trials)} of the schedule gave no result, so the replay cannot go on."
            )
        if len(trials) == len(self._schedule):
            return None
        parent = last.number if last and last.saved_checkpoint else None
        return Proposal(self._schedule[len(trials)], parent, notes={"generation": len(trials), "member": 0})

    def result(self, trials: Sequence[Trial]) -> Trial | None:
        return next((trial for trial in reversed(trials) if trial.value is not None), None)


def lineage(trial: Trial, trials: Sequence[Trial]) -> list[Trial]:
    """The trials whose training went into `trial`'s model, from the first to itself."""
    line = [trial]
    while (parent := line[-1].proposal.parent) is not None:
        line.append(trials[parent])
    return line[::-1]


def replay_of(study: Study, winner: Trial, trials: Sequence[Trial]) -> dict[str, Any]:
    """The study that trains `winner`'s model again, through the hyperparameters of each of its ancestors."""
    return {
        "strategy": "replay",
        "objective": study.objective.model_dump(exclude={"goal"}),
        "settings": {"schedule": [trial.parameters for trial in lineage(winner, trials)]},
    }
