"""Means, quantiles and paired differences over seeds."""

import itertools
import math
from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from banditjax.experiments.store.reading import Point, StoredRun

_QUANTILES = {"regret_q05": 0.05, "regret_q50": 0.5, "regret_q95": 0.95}
SUMMARY_COLUMNS = "regret_mean", "regret_se", *_QUANTILES
MAX_LEARNERS_PAIRED = 12


class Interval(NamedTuple):
    mean: float
    se: float
    low: float
    high: float


def standard_error(values: np.ndarray) -> np.ndarray:
    """Of the mean along the last axis; NaN for one value."""
    count = values.shape[-1]
    if count < 2:
        return np.full(values.shape[:-1], np.nan)
    return values.std(-1, ddof=1) / math.sqrt(count)


def summarise(regret: np.ndarray) -> np.ndarray:
    """[SUMMARY_COLUMNS, checkpoint] from regret[checkpoint, seed], which it sorts in place.

    Sorting comes first, so the order in which seeds finished cannot change a rounding.
    """
    regret = np.ascontiguousarray(regret)
    regret.sort()
    # NumPy's default quantile, without the second sort that `np.quantile` would make.
    place = np.array(list(_QUANTILES.values())) * (regret.shape[1] - 1)
    below, above = regret[:, np.floor(place).astype(int)], regret[:, np.ceil(place).astype(int)]
    quantiles = below + (above - below) * (place % 1)
    return np.vstack([regret.mean(1), standard_error(regret), quantiles.T])


def mean_interval(values: ArrayLike, level: float = 0.95) -> Interval:
    """Student's t interval for the mean. One value gives a mean alone, and none gives all NaN."""
    from scipy.special import stdtrit

    sample = np.sort(np.asarray(values, np.float64))  # sorted, to round as `summarise` does
    mean, se = float(sample.mean()) if len(sample) else math.nan, float(standard_error(sample))
    margin = se * float(stdtrit(len(sample) - 1, (1 + level) / 2))
    return Interval(mean, se, mean - margin, mean + margin)


def paired(
    seeds_a: ArrayLike, a: ArrayLike, seeds_b: ArrayLike, b: ArrayLike, level: float = 0.95
) -> tuple[Interval, int]:
    """The mean of a − b over the seeds that both have, and the number of those seeds."""
    _, in_a, in_b = np.intersect1d(seeds_a, seeds_b, assume_unique=True, return_indices=True)
    return mean_interval(np.asarray(a)[in_a] - np.asarray(b)[in_b], level), len(in_a)


def comparable_pairs(run: "StoredRun") -> list[tuple["Point", "Point"]]:
    """In each setting, every two learners, each at its grid point of least mean final regret.

    Past MAX_LEARNERS_PAIRED learners, the first is paired with each of the others.
    """
    settings: dict[int, dict[str, list[Point]]] = defaultdict(lambda: defaultdict(list))
    for point in run.points:
        settings[point.setting][point.learner].append(point)
    pairs: list[tuple[Point, Point]] = []
    for learners in settings.values():
        if len(learners) == 1:
            continue
        best = [min(own, key=lambda point: run.final(point)[1].mean()) for own in learners.values()]
        if len(best) <= MAX_LEARNERS_PAIRED:
            pairs += itertools.combinations(best, 2)
        else:
            pairs += [(best[0], other) for other in best[1:]]
    return pairs
