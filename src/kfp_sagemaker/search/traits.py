"""What the rest of the package may know of each strategy: its settings and its traits."""

import math
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from kfp_sagemaker.search.space import FiniteJson, Space, StudyPart

MOST_TRIALS = 100_000
TrialCount = Annotated[int, Field(ge=1, le=MOST_TRIALS)]
Positive = Annotated[int, Field(ge=1)]
_Share = Annotated[float, Field(ge=0, le=1)]


class SamplerSettings(StudyPart):
    """`initial` lists points to try first."""

    initial: list[dict[str, FiniteJson]] = []


class RandomSettings(SamplerSettings):
    """`grid` names parameters to go through instead of drawing."""

    grid: list[str] = []


class SurrogateSettings(SamplerSettings):
    """The model takes over after `startup_trials`."""

    startup_trials: TrialCount = 10


class BayesSettings(SurrogateSettings):
    """Its model has priors, so it needs few trials to start from."""

    startup_trials: TrialCount = 4


class TpeSettings(SurrogateSettings):
    """`plain` leaves everything to Optuna's TPESampler, at its own defaults."""

    plain: bool = False


class EvolutionSettings(SamplerSettings):
    """Of CMA-ES."""

    population: Annotated[int, Field(ge=4, le=MOST_TRIALS)] | None = None
    sigma: Annotated[float, Field(gt=0, le=1)] = 1 / 6


class PopulationSettings(RandomSettings):
    """Of population based training."""

    population: TrialCount = 4
    generations: TrialCount = 4
    interval: Positive = 1
    burn_in: Annotated[int, Field(ge=0)] = 0
    max_budget: Positive | None = None
    budget_parameter: Annotated[str, Field(min_length=1)] = "epochs"
    mutations: Space = {}
    quantile_fraction: Annotated[float, Field(ge=0, le=0.5)] = 0.25
    resample_probability: _Share = 0.25
    perturbation_factors: Annotated[list[Annotated[float, Field(gt=0)]], Field(min_length=1)] = [1.2, 0.8]

    def budget(self, generation: int) -> int:
        """The total count that a member has reached at the end of `generation`, counted from 0."""
        total = max(self.interval, self.burn_in) + generation * self.interval
        return min(total, self.max_budget or total)

    def generations_to_reach(self, budget: int) -> int:
        return 1 + max(0, math.ceil((budget - max(self.interval, self.burn_in)) / self.interval))


class ReplaySettings(StudyPart):
    """The hyperparameters of each trial, in order."""

    schedule: Annotated[list[dict[str, FiniteJson]], Field(min_length=1)]


@dataclass(frozen=True)
class Traits:
    """How a strategy differs from one whose `max_trials` trials are independent points of the space.

    Attributes:
        inherits: Trials start from each other's checkpoints.
        has_population: Members go through generations, which decide the number of trials.
        follows_schedule: Its settings list every trial, so it needs no space.
        covers_grid: It tries each point of the space once.
    """

    settings: type[StudyPart]
    inherits: bool = False
    has_population: bool = False
    follows_schedule: bool = False
    covers_grid: bool = False

    @property
    def learns_from_earlier_searches(self) -> bool:
        return not (self.inherits or self.covers_grid)

    def has_setting(self, name: str) -> bool:
        return name in self.settings.model_fields


TRAITS = {
    "bayes": Traits(BayesSettings),
    "tpe": Traits(TpeSettings),
    "random": Traits(RandomSettings),
    "grid": Traits(StudyPart, covers_grid=True),
    "sobol": Traits(SamplerSettings),
    "cmaes": Traits(EvolutionSettings),
    "gp": Traits(SurrogateSettings),
    "pbt": Traits(PopulationSettings, inherits=True, has_population=True),
    "replay": Traits(ReplaySettings, inherits=True, follows_schedule=True),
}


def traits_of(strategy: str) -> Traits:
    """Also of "bayesian", by which an imported file asks for the default."""
    return TRAITS["bayes" if strategy == "bayesian" else strategy]
