"""The cut-offs, intervals and fit that the experiments share."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import OptimizeWarning, curve_fit
from scipy.stats import binomtest

from fstlm.errors import whole_number

Array: TypeAlias = NDArray[Any]

MISS = 0.01  # a repeat that gets less attention is missed
CUTOFF = 0.1  # a head that gives more attention marks the token as seen

_FLOOR = 1e-4  # the least baseline
_RESAMPLES = 2000
_BOUNDS = ((1, 0.1), (1000, 10))  # the least and the most m and k


def generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(whole_number("seed", seed, least=0))


def ratio(above: Array, below: Array) -> Array:
    """Divides, and gives NaN where there is nothing to divide by."""
    return np.asarray(above / np.where(below > 0, below, np.nan))


class Selectivity(NamedTuple):
    hit: Array
    baseline: Array
    value: Array
    low: Array
    high: Array


def selectivity(
    hits: Array, pairs: Array, baselines: Array, queries: Array, random: np.random.Generator
) -> Selectivity:
    """Estimates it from sums (texts, heads) and counts (texts). The bootstrap draws whole texts."""

    def means(times: Array) -> tuple[Array, Array, Array]:
        hit, baseline = (
            ratio(times @ hits, times @ pairs),
            ratio(times @ baselines, times @ queries),
        )
        return hit, baseline, hit / np.maximum(baseline, _FLOOR)

    count = len(hits)
    draws = (
        np.bincount(random.integers(count, size=count), minlength=count) for _ in range(_RESAMPLES)
    )
    low, high = np.full((2, hits.shape[1]), np.nan)
    if count > 1:
        low, high = np.nanpercentile([means(times)[2] for times in draws], [2.5, 97.5], axis=0)
    return Selectivity(*means(np.ones(count)), low, high)


def rates(fired: Array) -> dict[str, Array]:
    """Returns each head's false-positive rate and Wilson's 95% interval, from (probes, heads)."""
    counts = fired.sum(0).tolist()
    bounds = {k: binomtest(k, len(fired)).proportion_ci(method="wilson") for k in set(counts)}
    low, high = np.array([bounds[k] for k in counts]).T
    return {"fp_rate": fired.mean(0), "fp_low": low, "fp_high": high}


def bloom_rate(load: Any, bits: Any, hashes: Any) -> Any:
    """The false-positive rate of a Bloom filter that holds `load` items."""
    return (1 - np.exp(-hashes * load / bits)) ** hashes


def fit(loads: Sequence[int], found: Array) -> tuple[float, float, float]:
    """Fits m and k by least squares, and adds R². All are NaN for flat or too few rates."""
    if len(loads) < 3 or found.std() <= 0.005:
        return math.nan, math.nan, math.nan
    x = np.array(loads, float)
    # From one fixed start, the search stops far from the best fit to a curve that soon saturates.
    grid = np.stack(np.meshgrid(*np.geomspace(*_BOUNDS, 50).T), -1).reshape(-1, 2)
    start = grid[((bloom_rate(x, grid[:, :1], grid[:, 1:]) - found) ** 2).sum(1).argmin()]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", OptimizeWarning)  # about the covariance, which is unused
        (m, k), _ = curve_fit(bloom_rate, x, found, start, bounds=_BOUNDS, max_nfev=100_000)
    return m, k, 1 - np.mean((found - bloom_rate(x, m, k)) ** 2) / found.var()
