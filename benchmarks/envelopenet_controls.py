"""The EnvelopeNet paper's controls: does pruning the weakest branches build the better network?

Runs the construction and the sample program's training in this process. It has no target: it reports.
"""

import random
import statistics
from collections.abc import Callable, Mapping
from dataclasses import replace

import mnist_1d  # It puts the sample programs on the path.

# isort: split
import torch
from common.classifier import Classifier, evaluate
from envelopenet.network import EnvelopeNet
from envelopenet.training import Recipe, train
from measure import Figure, report
from paired import accuracy_figures

from kfp_sagemaker.search.envelopenet.architecture import Architecture
from kfp_sagemaker.search.envelopenet.construction import restructure, starting_architecture
from kfp_sagemaker.search.envelopenet.statistics import Statistics
from kfp_sagemaker.search.envelopenet.study import ConstructionSettings

SEEDS = range(10)
ITERATIONS, STEPS, FINAL_STEPS = 2, 60, 360
SETTINGS = ConstructionSettings(layers_per_stage=(1, 1), outputs=(24, 48), max_filter_prune=3)
CLASSES = 10

# The construction removes the lowest values, so each control is another reading of the same energies.
Ranking = Callable[[Mapping[str, float], random.Random], Mapping[str, float]]
RANKINGS: dict[str, Ranking] = {
    "weakest branches pruned": lambda energy, _: energy,
    "random branches pruned": lambda energy, generator: {key: generator.random() for key in energy},
    "strongest branches pruned": lambda energy, _: {key: -value for key, value in energy.items()},
}


def trained(architecture: Architecture, steps: int, seed: int) -> tuple[Classifier, Statistics]:
    recipe = Recipe(steps=steps, batch_size=SETTINGS.batch_size, learning_rate=0.1, anneal=True, seed=seed)
    images = mnist_1d.data_and_test()[0].training
    model, measured = train(architecture.document(), images, CLASSES, recipe, log=lambda _: None)
    return model, Statistics(**measured)


def constructed(ranking: Ranking, seed: int) -> Architecture:
    generator, architecture = random.Random(seed), starting_architecture(SETTINGS)
    for _ in range(ITERATIONS):
        _, measured = trained(architecture, STEPS, seed)
        ranked = Statistics(ranking(measured.mean_sss, generator), measured.skip_weights)
        architecture = restructure(architecture, ranked, SETTINGS)
    return architecture


def size(architecture: Architecture) -> int:
    """The parameters that take part. On an image one pixel high, that is one row of each kernel."""
    network = EnvelopeNet(architecture.document(), 1, CLASSES)
    return sum(p.numel() // (p.shape[2] if p.dim() == 4 else 1) for p in network.parameters())


def resized(architecture: Architecture, wanted: int) -> Architecture:
    """With each stage up to a third wider or narrower, to come nearest to the wanted size."""

    def with_widths(*widths: int) -> Architecture:
        stages = zip(architecture.stages, widths, strict=True)
        return Architecture(tuple(tuple(replace(layer, width=w) for layer in stage) for stage, w in stages))

    choices = (with_widths(first, 2 * first + extra) for first in range(16, 33) for extra in range(-3, 4))
    return min(choices, key=lambda choice: abs(size(choice) - wanted))


def networks(seed: int) -> dict[str, tuple[Architecture, int]]:
    """Each with its training steps. One that needs no construction gets those steps too."""
    built = {name: (constructed(ranking, seed), FINAL_STEPS) for name, ranking in RANKINGS.items()}
    depths = tuple(depth + ITERATIONS for depth in SETTINGS.layers_per_stage)
    whole = starting_architecture(SETTINGS.model_copy(update={"layers_per_stage": depths}))
    built["no branch pruned"] = whole, FINAL_STEPS + ITERATIONS * STEPS
    first, *controls = built
    return built | {
        name: (resized(built[name][0], size(built[first][0])), built[name][1]) for name in controls
    }


def main() -> None:
    torch.set_num_threads(1)
    accuracies: dict[str, list[float]] = {}
    sizes = []
    for seed in SEEDS:
        built = networks(seed)
        sizes.append([size(architecture) for architecture, _ in built.values()])
        for name, (architecture, steps) in built.items():
            model, _ = trained(architecture, steps, seed)
            accuracies.setdefault(name, []).append(evaluate(model, mnist_1d.data_and_test()[1])[1])
    gap = max(abs(each / row[0] - 1) for row in sizes for each in row)
    report(
        f"EnvelopeNet's test accuracy on MNIST-1D over {len(SEEDS)} seeds",
        [
            *accuracy_figures(accuracies),
            Figure(
                "parameters", f"{statistics.mean(row[0] for row in sizes):,.0f}, controls within {gap:.1%}"
            ),
        ],
    )


if __name__ == "__main__":
    main()
