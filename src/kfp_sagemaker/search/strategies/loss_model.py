"""A Gaussian process of the loss: scikit-learn's, with priors that make it usable from a few trials on."""

import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import optimize, special
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, DotProduct, Kernel, Matern, WhiteKernel

# Where the logarithm sets in, as a multiple of the median's distance from the best. The first is no warp.
_WARPS = np.array([1e3, 3, 0.5, 0.1])
# Far from any trial the model expects this share of the way from the mean loss to the worst.
_PESSIMISM = 0.5
_FITTING_STEPS = 12
# Fitting holds trials x trials x features numbers at once. Past this many, it sees only some of the trials.
_MOST_FITTED_NUMBERS = 250_000
_JITTER = 1e-8


class Results(NamedTuple):
    """A row of features and a loss for each finished trial. The losses are finite."""

    features: np.ndarray
    losses: np.ndarray

    @property
    def differ(self) -> bool:
        return len(set(self.losses)) > 1


class LossModel:
    """Learns from finished trials. Running ones are taken to end as it predicts, so it looks elsewhere."""

    def __init__(self, results: Results, running: np.ndarray, earlier: Results | None = None) -> None:
        """The kernel and the warp come from `earlier`, or else from `results`. The losses of each differ."""
        with warnings.catch_warnings(action="ignore"):
            if earlier is None:
                kernel, warp = _fitted(results)
            else:
                kernel, warp = _kept_fit(tuple(map(tuple, earlier.features.tolist())), tuple(earlier.losses))
        features, targets = results.features, _warped(results.losses)[0][:, warp]
        noise = kernel.k2.noise_level + _JITTER
        self._process = GaussianProcessRegressor(kernel.k1, alpha=noise, optimizer=None)
        self._process.fit(features, targets)
        believed = self._process.predict(np.vstack([features, running]))
        self.smoothed: np.ndarray = believed[: len(features)]
        self._best = believed.min()
        if len(running):
            self._process.fit(np.vstack([features, running]), np.r_[targets, believed[len(features) :]])

    def promise(self, features: np.ndarray) -> np.ndarray:
        """The logarithm of the expected improvement (Ament et al. 2023), which never flattens to 0."""
        with warnings.catch_warnings(action="ignore"):
            mean, spread = self._process.predict(features, return_std=True)
        spread = spread.clip(min=1e-6)
        lead = ((self._best - mean) / spread).clip(-1e4, 25)
        ratio = np.sqrt(np.pi / 2) * special.erfcx(-lead / np.sqrt(2))  # The normal's CDF over its density.
        return np.asarray(np.log(spread) - lead**2 / 2 + np.log((1 + lead * ratio).clip(min=1e-12)))


def _warped(losses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A column of standardised losses for each warp, and the logarithms of the warps' slopes.

    Without a warp, one diverged trial makes all the good ones look alike.
    """
    gaps = losses / np.abs(losses).max()
    gaps -= gaps.min()
    gaps = (gaps / max(float(np.median(gaps[gaps > 0])), 1e-100))[:, None]
    warped = np.log1p(gaps / _WARPS)
    spread = warped.std(axis=0)
    warped = (warped - warped.mean(axis=0)) / spread
    return warped - _PESSIMISM * warped.max(axis=0), -np.log((_WARPS + gaps) * spread)


def _prior(width: int) -> tuple[Kernel, np.ndarray]:
    """The kernel before any trial, and the standard deviation of the logarithm of each of its parameters.

    Length scales grow with the root of the dimension (Hvarfner et al. 2024). The quadratic term carries
    what most tuning problems share: every value can be too small or too large.
    """
    root = np.sqrt(width)
    detail = ConstantKernel(1, (1e-3, 1e3)) * Matern(np.full(width, 0.2 * root), (0.02, 100), nu=2.5)
    bowl = ConstantKernel(3.5 / width, (1e-6, 1e3)) * DotProduct(np.sqrt(root) / 2, "fixed") ** 2
    noise = WhiteKernel(np.exp(-5), (1e-6, 10))
    return detail + bowl + noise, np.array([1.5, *[0.6] * width, 2, 2.5])


@lru_cache(maxsize=16)  # The local service runs several searches at once.
def _kept_fit(rows: tuple[tuple[float, ...], ...], losses: tuple[float, ...]) -> tuple[Kernel, int]:
    """Takes tuples, because arrays cannot be cache keys."""
    return _fitted(Results(np.array(rows), np.array(losses)))


def _fitted(results: Results) -> tuple[Kernel, int]:
    """The most probable kernel and warp, each chosen in turn for the other."""
    features, (warped, slopes) = results.features, _warped(results.losses)
    count = int(np.sqrt(_MOST_FITTED_NUMBERS / features.shape[1]))
    some = np.unique(np.linspace(0, len(features) - 1, count).astype(int))
    features, warped, slopes = features[some], warped[some], slopes[some]
    kernel, spreads = _prior(features.shape[1])
    centre = kernel.theta

    def with_prior(
        likelihood: Callable[..., tuple[float, np.ndarray]], start: np.ndarray, bounds: np.ndarray
    ) -> tuple[np.ndarray, float]:
        def cost(theta: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = likelihood(theta)
            off = (theta - centre) / spreads
            return value + off @ off / 2, gradient + off / spreads

        steps = {"maxfun": _FITTING_STEPS, "ftol": 1e-3}
        found = optimize.minimize(cost, start, jac=True, method="L-BFGS-B", bounds=bounds, options=steps)
        return found.x, found.fun

    warp = -1
    for _ in range(2):
        weights = GaussianProcessRegressor(kernel, optimizer=None).fit(features, warped).alpha_
        evidence = slopes.sum(axis=0) - len(features) / 2 * np.log((warped * weights).sum(axis=0))
        if evidence.argmax() == warp:
            break
        warp = int(evidence.argmax())
        kernel = GaussianProcessRegressor(kernel, optimizer=with_prior).fit(features, warped[:, warp]).kernel_
    return kernel, warp
