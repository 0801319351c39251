"""The population benchmark under Ray Tune's own scheduler. Ray listens on every interface, so isolate it."""

import json
import random
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import population_task as task
import ray
import torch
from ray import tune
from ray.tune.schedulers import PopulationBasedTraining
from ray.tune.search.basic_variant import BasicVariantGenerator

DIVERGED = 1e9  # Ray would never replace a member at NaN.


class Member(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        torch.set_num_threads(1)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.trainer = task.new_trainer({name: new_config[name] for name in task.SPACE}, new_config["seed"])
        return True

    def step(self) -> dict[str, Any]:
        loss = task.train_to(self.trainer, self.trainer.epoch + task.INTERVAL)
        done = self.trainer.epoch == task.GENERATIONS * task.INTERVAL
        accuracy = task.test_accuracy(self.trainer) if done else 0
        return {"loss": DIVERGED if loss is None else loss, "done": done, "test_accuracy": accuracy}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        self.trainer.save(Path(checkpoint_dir, "state.pt"))

    def load_checkpoint(self, checkpoint: Any) -> None:
        self.trainer.restore(Path(checkpoint, "state.pt"))


def domain_of(domain: dict[str, Any]) -> Any:
    if domain["type"] == "choice":
        return domain["values"]
    return (tune.loguniform if domain.get("log") else tune.uniform)(domain["low"], domain["high"])


def within_ranges(config: dict[str, Any]) -> dict[str, Any]:
    """Left alone, Ray would take the momentum past 1."""
    return config | {n: min(max(config[n], d["low"]), d["high"]) for n, d in task.SPACE.items() if "low" in d}


def winner_accuracy(seed: int, folder: str) -> float:
    random.seed(seed)
    np.random.seed(seed)
    mutations = {name: domain_of(domain) for name, domain in task.SPACE.items()}
    scheduler = PopulationBasedTraining(
        "training_iteration",
        perturbation_interval=1,
        hyperparam_mutations=mutations,
        custom_explore_fn=within_ranges,
        synch=True,
    )
    results = tune.Tuner(
        Member,
        param_space=mutations | {"batch_size": tune.choice(mutations["batch_size"]), "seed": seed},
        tune_config=tune.TuneConfig(
            metric="loss",
            mode="min",
            scheduler=scheduler,
            search_alg=BasicVariantGenerator(task.starting_points(seed)),
            num_samples=task.POPULATION,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(name=str(seed), storage_path=folder, verbose=0),
    ).fit()
    if not all(result.metrics["test_accuracy"] for result in results) or results.errors:
        raise RuntimeError(f"Not every member was trained to the end. {results.errors}")
    return float(results.get_best_result().metrics["test_accuracy"])


def write_accuracies(path: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        ray.init(num_cpus=1, include_dashboard=False, log_to_driver=False, _node_ip_address="127.0.0.1")
        Path(path).write_text(json.dumps([winner_accuracy(seed, folder) for seed in task.SEEDS]))
        ray.shutdown()
