"""The report of an architecture search: each iteration's network, its energies, and what was pruned."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kfp_sagemaker.report.charts import HIGHLIGHT, MUTED, Trace, canvas, finish, plot
from kfp_sagemaker.report.page import Chart, Page, Report, Section, Table, Text, Value, failure_section
from kfp_sagemaker.report.units import duration
from kfp_sagemaker.search.envelopenet.architecture import Architecture, branch_key, skip_key
from kfp_sagemaker.search.envelopenet.strategy import Iteration
from kfp_sagemaker.search.envelopenet.study import ConstructionSettings

_PRUNED = "#c8372b"
_MOST_LABELLED_CELLS = 32
_ARC_ROWS = 2.4
_KEY = (
    "Each column is a cell and each tile a branch, with its MeanSSS. Darker tiles carry more energy than the "
    "rest of their stage; those in red are pruned before the next iteration. Arcs are skip connections, "
    "thicker where their trained weight is larger."
)


@dataclass(frozen=True)
class ArchitectureReport(Report):
    """An architecture search, finished or not."""

    name: str
    iterations: Sequence[Iteration]
    settings: ConstructionSettings
    failure: str = ""

    def page(self) -> Page:
        name, iterations, settings, failure = self.name, self.iterations, self.settings, self.failure
        accuracies = [iteration.trial.metrics.get("accuracy") for iteration in iterations]
        sizes = [_parameter_count(iteration, settings) for iteration in iterations]
        finished = len(iterations) == settings.trial_count and not failure
        headline: dict[str, Value] = {}
        if iterations:
            depths = iterations[0].architecture.depths, iterations[-1].architecture.depths
            headline = {
                "Accuracy after full training": accuracies[-1] if finished else None,
                "Layers per stage": f"{depths[0]} → {depths[1]}",
                "Parameters": f"{sizes[-1]:,}",
                "Billable time": duration(sum(iteration.trial.billable_seconds for iteration in iterations)),
            }
        table = Table(
            ["Trial", "Depths", "Branches", "Skips", "Parameters", "Steps", "Accuracy", "Job"],
            [_row(*columns) for columns in zip(iterations, sizes, accuracies, strict=True)],
            highlight=len(iterations) - 1 if finished else None,
        )
        trends = [
            _trend("Accuracy", accuracies, settings, "trials differ in their steps"),
            _trend("Parameters", sizes, settings),
            _trend("Skip connections", [len(each.architecture.skip_keys()) for each in iterations], settings),
        ]
        pruned = [[each.title, ", ".join(each.pruned)] for each in iterations if each.pruned]
        drawings = [_drawing(iteration, settings.envelopecell) for iteration in iterations]
        sections = [
            failure_section(failure),
            Section("Iterations", [*trends, table]),
            Section("What was pruned", [Table(["After", "Branches"], pruned)] if pruned else []),
            Section("Architectures", [Text(_KEY), *drawings] if drawings else []),
        ]
        return Page("Architecture search", name, "Failed" if failure else "Completed", headline, sections)


def _parameter_count(iteration: Iteration, settings: ConstructionSettings) -> int:
    """The program's own count, or else that of the sample program for the images that the study describes."""
    if iteration.statistics and iteration.statistics.parameters:
        return iteration.statistics.parameters
    image_channels = settings.input_size[2] if settings.input_size else 3
    return iteration.architecture.parameter_count(image_channels, settings.output_size or 10)


def _row(iteration: Iteration, size: int, accuracy: float | None) -> list[Value]:
    architecture, trial = iteration.architecture, iteration.trial
    counts = [len(architecture.branch_keys()), len(architecture.skip_keys()), size]
    steps = trial.parameters["steps"]
    return [iteration.title, architecture.depths, *counts, steps, accuracy, trial.job_name]


def _trend(
    title: str, values: Sequence[float | None], settings: ConstructionSettings, note: str = ""
) -> Chart | None:
    points = [(number, value) for number, value in enumerate(values) if value is not None]
    brief = [point for point in points if point[0] <= settings.iterations]
    names = [*map(str, range(settings.iterations + 1)), "full"]
    traces = [Trace(brief), Trace(points[len(brief) :], style="dots", colour=HIGHLIGHT)]
    return plot(title, traces, x_label="iteration", categories=names, note=note)


def _drawing(iteration: Iteration, branch_names: Sequence[str]) -> Chart:
    architecture = iteration.architecture
    layers = architecture.layers()
    cells, rows = range(1, max(layers) + 1), len(branch_names)
    with canvas(wide=True, height=1.3 + 0.27 * rows) as axes:
        _draw_branches(axes, iteration, branch_names)
        _draw_skips(axes, architecture, iteration.statistics.skip_weights if iteration.statistics else {})
        wideners = [cell for cell in cells if cell not in layers]
        axes.bar(wideners, rows - 0.14, 0.4, bottom=-0.43, color="#e1e6ec")
        for cell in wideners:
            axes.text(cell, (rows - 1) / 2, "widener", rotation=90, ha="center", va="center", color="#5d6b7a")
        if len(cells) <= _MOST_LABELLED_CELLS:
            axes.set_xticks(cells, [f"{c}\n{layers[c].width} ch" if c in layers else str(c) for c in cells])
        axes.set_yticks(range(rows), branch_names)
        axes.set(xlim=(0.4, len(cells) + 0.6), ylim=(rows - 0.4, -0.6 - _ARC_ROWS))
        note = f"depths {architecture.depths}" + (
            f", {len(iteration.pruned)} pruned" if iteration.pruned else ""
        )
        return finish(axes, iteration.title, note=note, wide=True)


def _draw_branches(axes: Any, iteration: Iteration, branch_names: Sequence[str]) -> None:
    from matplotlib import colormaps
    from matplotlib.patches import Rectangle

    energies = iteration.statistics.mean_sss if iteration.statistics else {}
    labelled = max(iteration.architecture.layers()) <= _MOST_LABELLED_CELLS
    for stage in iteration.architecture.numbered_stages():
        places = {
            branch_key(cell, name): (cell, branch_names.index(name))
            for cell, layer in stage.items()
            for name in layer.branches
        }
        # Stages are never compared with each other, so each has its own scale.
        low, high = (extreme(energies.get(key, 0) for key in places) for extreme in (min, max))
        for key, (x, y) in places.items():
            share = (energies.get(key, 0) - low) / ((high - low) or 1)
            fill: Any = colormaps["Blues"](0.12 + 0.75 * share)
            edge, ink = "none", "white" if share > 0.55 else "#1d2733"
            if key in iteration.pruned:
                fill, edge, ink = "#fdf0ef", _PRUNED, _PRUNED
            axes.add_artist(Rectangle((x - 0.44, y - 0.43), 0.88, 0.86, facecolor=fill, edgecolor=edge))
            if labelled and key in energies:
                mark = "× " if key in iteration.pruned else ""
                axes.text(
                    x, y, f"{mark}{energies[key]:.3g}", ha="center", va="center", color=ink, in_layout=False
                )


def _draw_skips(axes: Any, architecture: Architecture, weights: Mapping[str, float]) -> None:
    from matplotlib.collections import PathCollection
    from matplotlib.path import Path

    layers = architecture.layers()
    skips = [(source, cell) for cell, layer in layers.items() for source in layer.skips or ()]
    if not skips:
        return
    longest = max(cell - source for source, cell in skips)
    arcs, widths = [], []
    for source, cell in skips:
        # A quadratic curve peaks at half the height of its control point.
        control = ((source + cell) / 2, -0.5 - 2 * _ARC_ROWS * ((cell - source) / longest) ** 0.7)
        arcs.append(Path([(source, -0.5), control, (cell, -0.5)], [Path.MOVETO, Path.CURVE3, Path.CURVE3]))
        widths.append(0.3 + 1.6 * min(max(weights.get(skip_key(source, cell), 0), 0), 1.5))
    axes.add_collection(
        PathCollection(arcs, facecolors="none", edgecolors=MUTED, linewidths=widths), autolim=False
    )
