"""A study: what to search, how, and for how long."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import BeforeValidator, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from kfp_sagemaker.core.errors import InputError, near_miss, quoted
from kfp_sagemaker.search.conditions import MOST_BRANCHES, Grid, condition_faults
from kfp_sagemaker.search.space import Domain, FiniteJson, Space, StudyPart, space_document
from kfp_sagemaker.search.traits import MOST_TRIALS, TRAITS, PopulationSettings, Positive, Traits, TrialCount

MOST_PARAMETERS = 100
DEFAULT_TRIALS = 10
DEFAULT_PARALLEL = 3
CHECKPOINT_FOLDER = "/opt/ml/checkpoints"
JOB_NAME_PLACEHOLDER = "${trial.name}"

PartT = TypeVar("PartT", bound=StudyPart)
_SPELLINGS = {"min": "minimize", "minimise": "minimize", "max": "maximize", "maximise": "maximize"}
_SPELLINGS |= {"cma-es": "cmaes", "cma_es": "cmaes"}


def placeholder(name: str) -> str:
    """What stands for a trial's value of `name` in a command line or an environment variable."""
    return f"${{hyperparameters.{name}}}"


def _as_spelt_here(word: Any) -> Any:
    return _SPELLINGS.get(word.strip().lower(), word.strip().lower()) if isinstance(word, str) else word


_AnyCase = BeforeValidator(_as_spelt_here)


class Objective(StudyPart):
    """What a trial is judged by. An imported file may leave the metric and the direction to the inputs."""

    metric: str | None = None
    direction: Annotated[Literal["minimize", "maximize"] | None, _AnyCase] = None
    take: Annotated[Literal["last", "best"], _AnyCase] = "last"
    goal: float | None = None

    def loss(self, value: float | None) -> float:
        """`value` on a scale where lower is better. A missing or non-finite value is the worst of all."""
        if value is None or not math.isfinite(value):
            return math.inf
        return -value if self.direction == "maximize" else value

    def value_of(self, curve: Sequence[float]) -> float | None:
        """The value that a trial's reports earn it, or None if there are none or it ended in NaN."""
        if not curve or not math.isfinite(curve[-1]):
            return None
        return curve[-1] if self.take == "last" else min(curve, key=self.loss)

    def meets_goal(self, value: float | None) -> bool:
        return self.goal is not None and self.loss(value) <= self.loss(self.goal)


class EarlyStopping(StudyPart):
    """When to give up on a running trial. A step is one report of the objective."""

    rule: Annotated[Literal["median", "asha", "hyperband", "limit"], _AnyCase]
    min_steps: Positive = 1
    max_steps: Positive | None = None
    min_trials: Positive = 3
    reduction_factor: Annotated[float, Field(ge=1.1, le=1000)] = 3

    @model_validator(mode="after")
    def _check_steps(self) -> Self:
        if self.rule in ("hyperband", "limit") and self.max_steps is None:
            raise ValueError(f"{self.rule} needs max_steps, the number of reports in a full trial")
        if self.max_steps is not None and self.max_steps < self.min_steps:
            raise ValueError(f"min_steps ({self.min_steps}) is above max_steps ({self.max_steps})")
        return self


class Study(StudyPart):
    """Make one from a user's document with `parse_study`, which also checks the fields against each other."""

    strategy: Annotated[Literal[*TRAITS], _AnyCase] = "bayes"  # type: ignore[valid-type]
    max_trials: TrialCount | None = None
    parallel: TrialCount | None = None
    seed: Annotated[int, Field(ge=0)] = 0
    objective: Objective = Objective()
    space: Annotated[Space, Field(max_length=MOST_PARAMETERS)] = {}
    settings: dict[str, Any] = {}
    early_stopping: EarlyStopping | None = None
    max_failures: Positive | None = None
    max_seconds: Positive | None = None
    max_billable_seconds: Positive | None = None
    # Inputs of `search` that the study brings along, such as the image of a Katib trial template.
    job: dict[str, FiniteJson] = {}

    @property
    def traits(self) -> Traits:
        return TRAITS[self.strategy]

    @property
    def names_its_strategy(self) -> bool:
        """One that does not, or only says "bayesian", takes the default of the release that begins it."""
        return "strategy" in self.model_fields_set

    @property
    def all_parameters(self) -> Space:
        """The space, and the parameters that only PBT's mutations name."""
        mutations = self.mutations
        return self.space | {name: mutations[name] for name in sorted(mutations) if name not in self.space}

    @property
    def mutations(self) -> Space:
        return self.population_settings.mutations if self.traits.has_population else {}

    @property
    def population_settings(self) -> PopulationSettings:
        """PBT's settings. Unless they say how many generations there are, the study's limits do."""
        settings = PopulationSettings(**self.settings)
        counts = [settings.generations] if "generations" in self.settings else []
        if settings.max_budget:
            counts.append(settings.generations_to_reach(settings.max_budget))
        if self.max_trials:
            counts.append(max(1, self.max_trials // settings.population))
        return settings.model_copy(update={"generations": min(counts, default=settings.generations)})

    @property
    def planned_trials(self) -> int:
        """How many trials run unless a goal, a deadline, a budget or failures end the search first."""
        if self.traits.has_population:
            settings = self.population_settings
            return min(settings.population * settings.generations, self.max_trials or MOST_TRIALS + 1)
        if self.traits.follows_schedule:
            return len(self.settings["schedule"])
        if self.traits.covers_grid:
            return min(Grid(self.space).size, self.max_trials or MOST_TRIALS + 1)
        return self.max_trials or DEFAULT_TRIALS

    @property
    def trials_at_once(self) -> int:
        if self.traits.follows_schedule:
            return 1
        default = self.population_settings.population if self.traits.has_population else DEFAULT_PARALLEL
        return self.parallel or default

    def gaps(self) -> list[str]:
        """What the study leaves open, and what happens unless an input of `search` settles it."""
        gaps = []
        if not self.objective.metric or not self.objective.direction:
            gaps.append(
                "The study lacks a metric or its direction. Give metric_name and metric_type to search."
            )
        if self.traits.has_population:
            settings = self.population_settings
            if settings.budget_parameter in self.space:
                gaps.append(f"The study's value of {settings.budget_parameter} is replaced by PBT's budget.")
            if "population" not in self.settings:
                gaps.append(f"The study sets no population, so it is {settings.population}.")
            elif settings.population == 1:
                gaps.append("The population is 1, so nothing is ever copied. Give settings.population.")
            if not self.max_trials and not self.settings.keys() & {"generations", "max_budget"}:
                gaps.append(f"The study sets no end, so it runs {settings.generations} generations.")
        elif not (self.max_trials or self.traits.covers_grid or self.traits.follows_schedule):
            gaps.append(f"The study sets no max_trials, so it runs {DEFAULT_TRIALS} trials.")
        return gaps

    def document(self) -> dict[str, Any]:
        """The study as JSON, which `parse_study` reads back."""
        return {
            **self.model_dump(include={"strategy", "max_trials", "parallel", "seed", "objective"}),
            "space": space_document(self.space),
            "settings": self.settings,
            **self.model_dump(exclude_defaults=True, include={"early_stopping", *_LIMITS, "job"}),
        }


_LIMITS = ("max_failures", "max_seconds", "max_billable_seconds")


def parse_study(document: Mapping[str, Any], source: str = "study") -> Study:
    """Check a study document, and report all of its faults at once. A null is the same as no value."""
    if str(document.get("strategy")).strip().lower() == "bayesian":
        document = {**document, "strategy": None}
    study = _validated(Study, document, source)
    where = f"{source} (strategy {study.strategy})"
    settings = _validated(study.traits.settings, study.settings, where, "settings")
    tidy = settings.model_dump(exclude_unset=True)
    if isinstance(settings, PopulationSettings) and settings.mutations:
        tidy["mutations"] = space_document(settings.mutations)
    study = study.model_copy(update={"settings": tidy})
    for check in (_faulty_conditions, _contradictions):  # The second counts on sound conditions.
        if faults := [f"{source}: {fault}" for fault in check(study)]:
            raise InputError(*faults)
    return study


def _validated(model: type[PartT], document: Mapping[str, Any], source: str, *prefix: str) -> PartT:
    try:
        return model.model_validate({key: value for key, value in document.items() if value is not None})
    except ValidationError as error:
        raise InputError(*(_explain(fault, source, prefix, model) for fault in error.errors())) from None


def _faulty_conditions(study: Study) -> Iterable[str]:
    space = study.all_parameters
    yield from condition_faults(space)
    for name, mutation in study.mutations.items():
        if mutation.when and mutation.when != space[name].when:
            yield f"settings.mutations.{name}.when differs from that in the space. Give it only in the space."
    for point in study.settings.get("initial", []):
        for name in sorted(point.keys() & space.keys()):
            for switch in space[name].when:
                if switch not in point and switch in space and space[switch].size != 1:
                    yield f"settings.initial gives {name!r}, which depends on {switch!r}. Give that too."


def _contradictions(study: Study) -> Iterable[str]:
    mutations = study.settings.get("mutations", {})
    if not study.space and not mutations and not study.traits.follows_schedule:
        yield "the space is empty. Name at least one parameter under 'space'."
    crossed = list(study.space) if study.traits.covers_grid else study.settings.get("grid", [])
    for name in crossed:
        if name not in study.space:
            yield f"settings.grid names {name!r}, which is not in the space."
        elif study.space[name].size is None:
            yield f"space.{name} is continuous, so a grid cannot cover it. Give it a step or a list."
    for point in study.settings.get("initial", []):
        for name in sorted(point.keys() - study.space.keys() - mutations.keys()):
            yield f"settings.initial names {name!r}, which is not in the space."
    if study.traits.covers_grid and Grid(study.space).too_branched:
        yield f"the grid's conditions make over {MOST_BRANCHES:,} branches. Make it smaller, or use 'random'."
    elif study.planned_trials > MOST_TRIALS:
        yield f"the search has more than {MOST_TRIALS:,} trials. Make it smaller, or set max_trials."
    if study.early_stopping and study.traits.inherits:
        yield f"early_stopping cannot be combined with {study.strategy}, whose trials build on each other."
    if study.traits.has_population:
        settings = study.population_settings
        if not mutations and settings.quantile_fraction > 0:
            yield "pbt needs settings.mutations, the space in which a copied member is perturbed."
        name = settings.budget_parameter
        if name in mutations or (name in study.space and study.space[name].size != 1):
            yield f"{name!r} is PBT's budget, so it cannot be searched. Change settings.budget_parameter."


_TYPES = {domain.model_fields["type"].default: domain for domain in get_args(Domain)}


def _explain(fault: ErrorDetails, source: str, prefix: tuple[str, ...], model: type[StudyPart]) -> str:
    path = [str(part) for part in fault["loc"]]
    in_space = len(path) > 1 and path[0] in ("space", "mutations")
    if in_space and path[2:3] and path[2] in _TYPES:
        del path[2]
    where = f"{source}: {'.'.join([*prefix, *path])}"
    if fault["type"] == "extra_forbidden":
        known = _keys_beside(fault["loc"], model)
        remedy = near_miss(path[-1], known) or f" Known keys: {', '.join(known) or 'none'}."
        return f"{where} is not a known key.{remedy}"
    if fault["type"] == "missing":
        return f"{where} is missing."
    if fault["type"].startswith("union_tag") or (in_space and fault["type"] == "model_attributes_type"):
        return (
            f"{where} needs a type, one of {', '.join(_TYPES)}. "
            'For example {"type": "float", "low": 0, "high": 1} or {"type": "choice", "values": [16, 32]}.'
        )
    if fault["type"] == "model_type":
        keys = ", ".join(_keys_beside((*fault["loc"], ""), model))
        return f"{where} should be a map with the keys {keys}; got {quoted(fault['input'])}."
    if fault["type"] == "value_error":
        return f"{where}: {fault['msg'].removeprefix('Value error, ')}."
    return f"{where}: {fault['msg']}; got {quoted(fault['input'])}."


def _keys_beside(location: tuple[int | str, ...], model: type[StudyPart]) -> list[str]:
    """The keys that are allowed where `location` has an unknown one."""
    nested: dict[str | int, Any] = {**_TYPES, "objective": Objective, "early_stopping": EarlyStopping}
    return list((nested[location[-2]] if len(location) > 1 else model).model_fields)
