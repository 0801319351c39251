"""Compares methods seed by seed, so that what a seed does to all of them cancels out."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from measure import Figure
from scipy import stats


def interval(values: Sequence[float] | np.ndarray) -> tuple[float, float, float]:
    """The mean and its 95% confidence interval, by Student's t."""
    mean = float(np.mean(values))
    half = float(stats.sem(values) * stats.t.ppf(0.975, len(values) - 1))
    return mean, mean - half, mean + half


def accuracy_figures(accuracies: Mapping[str, Sequence[float]]) -> Iterator[Figure]:
    """The first method is ours, and the others are its controls. Each has an accuracy for each seed."""
    ours, *controls = accuracies
    for name, shares in accuracies.items():
        yield Figure(name, f"{100 * np.mean(shares):.1f} ± {100 * np.std(shares, ddof=1):.1f}% right")
    for name in controls:
        leads = 100 * (np.array(accuracies[ours]) - accuracies[name])
        mean, low, high = interval(leads)
        ahead = f"ahead in {(leads > 0).sum()} of {len(leads)} seeds"
        yield Figure(f"lead over {name}", f"{mean:+.1f} points ({low:+.1f} to {high:+.1f}), {ahead}")
