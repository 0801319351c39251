"""The strategies that a study can name. Their settings and traits are in `search.traits`."""

from collections.abc import Callable, Sequence
from functools import partial

from kfp_sagemaker.search.strategies import sampling
from kfp_sagemaker.search.strategies.population import PopulationBasedTraining, Replay
from kfp_sagemaker.search.strategies.sampling import Sampling
from kfp_sagemaker.search.study import Study
from kfp_sagemaker.search.trial import Strategy, Trial

_STRATEGIES: dict[str, Callable[[Study, Sequence[Trial]], Strategy]] = {
    "bayes": partial(Sampling, picks=sampling.by_bayes),
    "tpe": partial(Sampling, picks=sampling.by_tpe),
    "random": Sampling,
    "grid": Sampling,
    "sobol": partial(Sampling, picks=sampling.by_sobol),
    "cmaes": partial(Sampling, picks=sampling.by_cmaes),
    "gp": sampling.gaussian_process,
    "pbt": lambda study, _: PopulationBasedTraining(study),
    "replay": lambda study, _: Replay(study),
}


def make_strategy(study: Study, prior: Sequence[Trial] = (), *, hurried: bool = False) -> Strategy:
    """The study's strategy.

    Args:
        prior: Finished trials of earlier searches, for a warm start.
        hurried: For trials that cost nothing: `bayes` proposes sooner, and perhaps a little less well.
    """
    if hurried and study.strategy == "bayes":
        return Sampling(study, prior, partial(sampling.by_bayes, hurried=True))
    return _STRATEGIES[study.strategy](study, prior)
