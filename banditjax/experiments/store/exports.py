"""A run's tables, as CSV files."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from banditjax.experiments.statistics import SUMMARY_COLUMNS, paired
from banditjax.experiments.store.reading import Point, StoredRun
from banditjax.experiments.store.writing import DIFFERENCES, POINTS, SUMMARY, Store

_FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r"


def write_points(store: Store, points: list[Point], keys: list[str]) -> None:
    """What each `point` of the curves is."""
    facts = [fact for fact in ("horizon", "comparator", "bound", "bound_delta") if fact not in keys]
    rows = (
        [point.id, *_labels(point, keys), *(getattr(point, fact) for fact in facts)]
        for point in points
    )
    _write(store, POINTS, ["point", "learner", *keys, *facts], rows)


def write_tables(store: Store, run: StoredRun) -> None:
    keys = run.swept_keys
    header = ["learner_a", *(f"{key}_a" for key in keys), "learner_b", *(f"{k}_b" for k in keys)]
    header += ["round", "seeds", "difference_mean", "difference_se", "ci95_low", "ci95_high"]
    _write(store, DIFFERENCES, header, _differences(run))
    bounds = ["bound", "bound_delta"][: 1 + any(point.bound_delta for point in run.points)]
    header = ["learner", *keys, "round", "seeds", *SUMMARY_COLUMNS, *bounds]
    _write(store, SUMMARY, header, _summaries(run, bounds))


def _summaries(run: StoredRun, bounds: list[str]) -> Iterator[Sequence[Any]]:
    for point in run.points:
        labels = map(itertools.repeat, _labels(point, run.swept_keys))
        columns = [_blank_if_nan(values) for values in run.summary_columns(point).values()]
        # The theorems bound the regret at the horizon, and say nothing of earlier rounds.
        stated = ([None] * (len(columns[0]) - 1) + [getattr(point, name)] for name in bounds)
        yield from zip(*labels, *columns, *stated, strict=False)


def _differences(run: StoredRun) -> Iterator[Sequence[Any]]:
    for a, b in run.comparable_pairs():
        interval, count = paired(*run.final(a), *run.final(b))
        labels = _labels(a, run.swept_keys) + _labels(b, run.swept_keys)
        yield [*labels, a.horizon, count, *_blank_if_nan(np.array(interval))]


def _labels(point: Point, keys: list[str]) -> list[Any]:
    return [_as_text(value) for value in (point.learner, *map(point.swept.get, keys))]


def _as_text(value: Any) -> Any:
    """An apostrophe stops a spreadsheet from running a name as a formula."""
    risky = isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{value}" if risky else value


def _blank_if_nan(values: np.ndarray) -> list[float | None]:
    return np.where(np.isnan(values), None, values).tolist()  # type: ignore[call-overload]


def _write(store: Store, name: str, header: list[str], rows: Iterable[Sequence[Any]]) -> None:
    with store.writing(name) as stream:
        text = io.TextIOWrapper(stream, "utf-8", newline="")
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(map(_as_text, header))
        writer.writerows(rows)
        text.detach()
