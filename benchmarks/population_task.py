"""What each method of the population benchmark trains: the Inception-style sample, on MNIST-1D."""

import math
from typing import Any

import mnist_1d  # It puts the sample programs on the path.

# isort: split
from common.classifier import evaluate
from common.hyperparameters import Hyperparameters
from image_classifier.configuration import read_design, read_recipe
from image_classifier.training import Trainer

from kfp_sagemaker.search.strategies.sampling import starting_point
from kfp_sagemaker.search.study import Study, parse_study

SEEDS = range(10)
POPULATION, GENERATIONS, INTERVAL = 8, 5, 2
SPACE: dict[str, dict[str, Any]] = {
    "batch_size": {"type": "choice", "values": [50, 100, 200]},
    "lr": {"type": "float", "low": 1e-4, "high": 1.0, "log": True},
    "mm": {"type": "float", "low": 0.5, "high": 0.99},
    "wD": {"type": "float", "low": 1e-6, "high": 1e-2, "log": True},
}


def study_of(seed: int, **more: Any) -> Study:
    objective = {"metric": "loss", "direction": "minimize"}
    return parse_study({"seed": seed, "objective": objective, "space": SPACE, **more})


def starting_points(seed: int) -> list[dict[str, Any]]:
    study = study_of(seed)
    return [starting_point(study, study.space, member) for member in range(POPULATION)]


def new_trainer(point: dict[str, Any], seed: int) -> Trainer:
    given = Hyperparameters({"network": "inception", "seed": seed} | point)
    return Trainer(read_design(given), read_recipe(given), mnist_1d.data_and_test()[0])


def train_to(trainer: Trainer, epochs: int) -> float | None:
    """The validation loss, or None if training diverged."""
    while trainer.epoch < epochs:
        trainer.train_epoch()
    loss, _ = evaluate(trainer.model, trainer.data.validation)
    return loss if math.isfinite(loss) else None


def test_accuracy(trainer: Trainer) -> float:
    return evaluate(trainer.model, mnist_1d.data_and_test()[1])[1]
