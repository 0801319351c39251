"""The default strategy against Optuna's stock samplers, on problems that it was not developed on.

Every method gets the same number of trials, 3 running at once, and the oldest running trial ends first.
"""

import argparse
import json
import math
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import product, starmap
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import optuna
import torch
from measure import Figure, report
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from paired import interval
from search_problems import DEVELOPMENT, HELD_OUT, Problem, box
from threadpoolctl import threadpool_limits
from tuning_tasks import NETWORK

from kfp_sagemaker.search.space import draw
from kfp_sagemaker.search.strategies import make_strategy
from kfp_sagemaker.search.study import Study, parse_study
from kfp_sagemaker.search.trial import Proposal, Trial

PARALLEL = 3
TRIALS = 60
STAGES = (TRIALS // 4, TRIALS // 2, TRIALS)


def study_of(space: dict[str, Any], **more: Any) -> Study:
    return parse_study({"objective": {"metric": "loss", "direction": "minimize"}, "space": space, **more})


def ours(problem: Problem, seed: int) -> list[float]:
    """The true loss of each trial."""
    strategy, trials, losses = make_strategy(study_of(problem.space, max_trials=TRIALS, seed=seed)), [], []
    for ending in range(TRIALS):
        while len(trials) < ending + PARALLEL and (proposal := strategy.propose(trials)):
            trials.append(Trial(len(trials), proposal))
        losses.append(problem.loss(trials[ending].parameters, seed))
        value = losses[-1] + problem.noise_of(seed, ending)
        outcome = {"state": "completed", "value": value} if math.isfinite(value) else {"state": "failed"}
        trials[ending] = replace(trials[ending], **outcome)
    return losses


def distribution(domain: dict[str, Any]) -> BaseDistribution:
    if domain["type"] == "choice":
        return CategoricalDistribution(domain["values"])
    kind = IntDistribution if domain["type"] == "int" else FloatDistribution
    return kind(domain["low"], domain["high"], log=domain.get("log", False))


def stock(sampler: type[optuna.samplers.BaseSampler], problem: Problem, seed: int) -> list[float]:
    space = {name: distribution(domain) for name, domain in problem.space.items()}
    study, running, losses = optuna.create_study(sampler=sampler(seed=seed)), deque(), []
    for ending in range(TRIALS):
        while len(running) < min(PARALLEL, TRIALS - ending):
            running.append(study.ask(space))
        trial = running.popleft()
        losses.append(problem.loss({name: trial.params[name] for name in space}, seed))
        value = losses[-1] + problem.noise_of(seed, ending)
        study.tell(trial, *([value] if math.isfinite(value) else [None, optuna.trial.TrialState.FAIL]))
    return losses


METHODS = {
    "default": ours,
    "TPESampler": partial(stock, optuna.samplers.TPESampler),
    "GPSampler": partial(stock, optuna.samplers.GPSampler),
}


def kept_run(folder: Path, name: str, method: str, seed: int) -> list[float]:
    path = folder / method / f"{name} {seed}.json"
    if not path.exists():
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        torch.set_num_threads(1)
        with threadpool_limits(1):
            losses = METHODS[method]((DEVELOPMENT | HELD_OUT)[name], seed)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps([loss if math.isfinite(loss) else math.inf for loss in losses]))
    return json.loads(path.read_text())


def regrets(folder: Path, name: str, seeds: range) -> dict[str, np.ndarray]:
    """For each method, a row per seed: how far the best loss so far is above the minimum, at each stage."""
    runs = {method: np.array([kept_run(folder, name, method, seed) for seed in seeds]) for method in METHODS}
    minimum = (DEVELOPMENT | HELD_OUT)[name].minimum
    minimum = min(map(np.min, runs.values())) if minimum is None else minimum
    stages = [stage - 1 for stage in STAGES]
    return {m: np.minimum.accumulate(losses, axis=1)[:, stages] - minimum for m, losses in runs.items()}


def regret_figure(name: str, regret: dict[str, np.ndarray]) -> Figure:
    medians = (", ".join(f"{value:.3g}" for value in np.median(rows, axis=0)) for rows in regret.values())
    return Figure(name, "; ".join(medians))


def comparisons(problems: list[dict[str, np.ndarray]]) -> Iterator[Figure]:
    def as_good(stage: int, method: str, its_stage: int) -> int:
        return sum(np.median(r["default"][:, stage]) <= np.median(r[method][:, its_stage]) for r in problems)

    for method, (stage, trials) in product(("TPESampler", "GPSampler"), enumerate(STAGES)):
        # Per seed, the share of the problems on which the default's regret is the lower. A tie counts half.
        shares = np.mean([np.sign(r[method] - r["default"])[:, stage] / 2 + 0.5 for r in problems], axis=0)
        mean, low, high = interval(100 * shares)
        yield Figure(
            f"against {method} at {trials} trials",
            f"median as good on {as_good(stage, method, stage)} of {len(problems)} problems; "
            f"wins {mean:.0f}% of the runs ({low:.0f} to {high:.0f})",
            *(("half of the runs", mean >= 50) if trials == TRIALS else ()),
        )
    matched = as_good(1, "TPESampler", 2)
    yield Figure(
        f"{STAGES[1]} trials against {TRIALS} of TPESampler",
        f"median as good on {matched} of {len(problems)} problems",
        "half",
        2 * matched >= len(problems),
    )


def proposal_time(space: dict[str, Any]) -> Figure:
    study, random = study_of(space, max_trials=2000), Random(0)
    points = [draw(study.space, random) for _ in range(1010)]
    values = [sum((study.space[n].position(p[n]) - 0.3) ** 2 for n in p if "low" in space[n]) for p in points]
    trials = [Trial(n, Proposal(point), "completed", values[n]) for n, point in enumerate(points)]
    strategy, seconds = make_strategy(study), []
    for count in range(999, 1010):
        started = time.perf_counter()
        strategy.propose(trials[:count])
        seconds.append(time.perf_counter() - started)
    slowest = max(seconds[1:])  # The first loads the libraries.
    name = f"slowest of 10 proposals at 1,000 trials, {len(space)} parameters"
    return Figure(name, f"{slowest:.2f} s", "under 1 s", slowest < 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--development", action="store_true", help="the problems to change a sampler by")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument(
        "--keep", type=Path, help="a folder for the runs. Those found there are not run again."
    )
    options = parser.parse_args()
    names, seeds = list(DEVELOPMENT if options.development else HELD_OUT), range(options.seeds)
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor() as pool:
        folder = options.keep or Path(scratch)
        list(pool.map(partial(kept_run, folder), *zip(*product(names, METHODS, seeds), strict=True)))
        problems = {name: regrets(folder, name, seeds) for name in names}
    report(
        f"Median regret after {STAGES} trials over {len(seeds)} seeds: {', '.join(METHODS)}",
        [
            *starmap(regret_figure, problems.items()),
            *comparisons(list(problems.values())),
            *map(proposal_time, (NETWORK, box(*[(0, 1)] * 100))),
        ],
    )


if __name__ == "__main__":
    main()
