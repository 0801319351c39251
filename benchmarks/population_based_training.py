"""Population based training against random search and Ray Tune's PBT. It has no target: it reports.

Each trains the same starting points for the same number of epochs, and picks its winner by validation loss.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import population_task as task
import torch
from measure import report
from paired import accuracy_figures

from kfp_sagemaker.search.strategies import make_strategy
from kfp_sagemaker.search.study import Study
from kfp_sagemaker.search.trial import Trial


def pbt(seed: int) -> Study:
    sizes = {"population": task.POPULATION, "generations": task.GENERATIONS, "interval": task.INTERVAL}
    settings = {**sizes, "mutations": task.SPACE, "initial": task.starting_points(seed)}
    return task.study_of(seed, strategy="pbt", settings=settings)


def random_search(seed: int) -> Study:
    settings = {"initial": task.starting_points(seed)}
    return task.study_of(seed, strategy="random", max_trials=task.POPULATION, settings=settings)


def winner_accuracy(study: Study, folder: Path) -> float:
    strategy, trials, trainers = make_strategy(study), [], []
    while proposal := strategy.propose(trials):
        trainers.append(trainer := task.new_trainer(proposal.parameters, study.seed))
        if proposal.parent is not None:
            trainer.restore(folder / f"{proposal.parent}.pt")
        loss = task.train_to(trainer, proposal.parameters.get("epochs", task.GENERATIONS * task.INTERVAL))
        trainer.save(folder / f"{len(trials)}.pt")
        trials.append(Trial(len(trials), proposal, "completed", loss, saved_checkpoint=True))
    winner = strategy.result(trials)
    assert winner is not None
    return task.test_accuracy(trainers[winner.number])


def by_ray(folder: Path) -> list[float]:
    program = "import sys, population_by_ray; population_by_ray.write_accuracies(sys.argv[1])"
    no_network = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    path = os.pathsep.join([str(Path(__file__).resolve().parent), *sys.path])
    subprocess.run(
        [*no_network, sys.executable, "-c", program, folder / "ray.json"],
        env=os.environ | {"RAY_USAGE_STATS_ENABLED": "0", "RAY_worker_niceness": "0", "PYTHONPATH": path},
        stdout=sys.stderr,
        check=True,
    )
    return json.loads((folder / "ray.json").read_text())


def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        rays = by_ray(Path(folder))
        ours, random = (
            [winner_accuracy(s(seed), Path(folder)) for seed in task.SEEDS] for s in (pbt, random_search)
        )
    accuracies = {"population based training": ours, "random search": random, "Ray Tune's PBT": rays}
    report(f"Test accuracy on MNIST-1D over {len(task.SEEDS)} seeds", list(accuracy_figures(accuracies)))


if __name__ == "__main__":
    main()
