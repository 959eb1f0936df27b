"""Reads a folder of results."""

import functools
import itertools
import json
import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas

from banditjax import limits
from banditjax.experiments.statistics import SUMMARY_COLUMNS, summarise
from banditjax.experiments.store.curves import Section, read_sections

FORMAT_VERSION = 1
RECORD = "run.json"
CURVES = "curves"
_BLOCK_CELLS = 2**23  # of one point's regrets in memory at once, unless one checkpoint has more


@dataclass(frozen=True)
class Point:
    """One learner at one place in the grid."""

    id: int  # the `point` column of the curves
    learner: str
    swept: dict[str, Any] = field(hash=False)  # only the keys that apply to this learner
    learner_keys: tuple[str, ...]  # those of `swept` that are the learner's own
    setting: int  # shared by points that differ in the learner alone
    horizon: int
    comparator: str
    bound: float | None  # at the horizon
    bound_delta: float | None  # the chance that the bound fails; None for one in expectation
    params: dict[str, Any] = field(hash=False)  # the tuning used
    default_params: dict[str, float] = field(hash=False)  # theory's values for `learner_keys`
    spec: dict[str, Any] = field(hash=False, repr=False)  # all that defines it, by dotted key

    @property
    def label(self) -> str:
        values = (
            f"{key}={value:.6g}" if isinstance(value, float) else f"{key}={value}"
            for key, value in self.swept.items()
        )
        return f"{self.learner} ({', '.join(values)})" if self.swept else self.learner


class StoredRun:
    """The finished seeds of a folder, which may belong to a run that is still going."""

    def __init__(self, folder: Path, record: dict[str, Any], sections: list[Section]) -> None:
        self.folder, self.record = folder, record
        self.swept_keys: list[str] = record["swept_keys"]
        self._sections: dict[int, list[Section]] = defaultdict(list)
        for section in sections:
            self._sections[section.point].append(section)
        for own in self._sections.values():
            _check_distinct(own)
        listed = (
            Point(**{**entry, "learner_keys": tuple(entry["learner_keys"])})
            for entry in record["points"]
        )
        self.points = [point for point in listed if point.id in self._sections]
        if strays := self._sections.keys() - {point.id for point in self.points}:
            raise ValueError(f"{self._sections[min(strays)][0].path} belongs to another run")

    def count(self, point: Point) -> int:
        """The number of finished seeds."""
        return sum(part.count for part in self._sections.get(point.id, []))

    def seeds(self, point: Point) -> np.ndarray:
        """The finished seeds, sorted."""
        sections = self._sections.get(point.id, [])
        return np.sort(np.concatenate([np.empty(0, np.int64), *(part.seeds for part in sections)]))

    def final(self, point: Point) -> tuple[np.ndarray, np.ndarray]:
        """The seeds, sorted, and their regrets at the horizon."""
        sections = self._sections[point.id]
        seeds = np.concatenate([part.seeds for part in sections])
        regret = np.concatenate([part.read("regret", part.checkpoints - 1)[0] for part in sections])
        order = seeds.argsort(kind="stable")
        return seeds[order], regret[order]

    def summary(self, point: Point) -> pandas.DataFrame:
        """A row per checkpoint: round, seeds, and the regret's mean, error and quantiles."""
        return pandas.DataFrame(self.summary_columns(point))

    def summary_columns(self, point: Point) -> dict[str, np.ndarray]:
        return _summary(tuple(self._sections[point.id]))

    def curves(self, point: Point) -> dict[str, np.ndarray]:
        """The columns seed, round, regret and loss, sorted by seed and then by round."""
        sections = self._sections[point.id]
        order = np.concatenate([part.seeds for part in sections]).argsort(kind="stable")
        return {
            name: np.concatenate([part.read(name).T for part in sections])[order].ravel()
            for name in ("seed", "round", "regret", "loss")
        }

    def labelled(self, columns: list[dict[str, Any]]) -> pandas.DataFrame:
        """Stacks some columns for each of `points`, after its learner and swept values."""
        sizes = [len(next(iter(own.values()))) for own in columns]
        labels = {"learner": pandas.Series([point.learner for point in self.points])}
        for key in self.swept_keys:
            labels[key] = pandas.Series([point.swept.get(key) for point in self.points])
        frame = pandas.DataFrame(labels).take(np.repeat(np.arange(len(sizes)), sizes))
        stacked = {name: np.concatenate([own[name] for own in columns]) for name in columns[0]}
        return frame.reset_index(drop=True).assign(**stacked)

    @property
    def cells(self) -> int:
        """Seeds times checkpoints, over all points."""
        return sum(part.count * part.checkpoints for own in self._sections.values() for part in own)

    def __repr__(self) -> str:
        seeds = sum(map(self.count, self.points))
        return f"{self.folder}: {len(self.points):,} grid points, with {seeds:,} seeds in all"


def read_record(folder: Path) -> dict[str, Any] | None:
    """None unless banditjax wrote one here."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return None
    if not isinstance(record, dict) or record.get("written_by") != "banditjax":
        return None
    if (version := record.get("format_version")) != FORMAT_VERSION:
        raise ValueError(
            f"{folder} has format version {version}, and this banditjax reads version "
            f"{FORMAT_VERSION}; upgrade it"
        )
    return record


def part_files(folder: Path) -> list[Path]:
    return sorted((folder / CURVES).glob(f"part-{'[0-9]' * 8}.parquet"))


def open_run(folder: str | os.PathLike[str]) -> StoredRun:
    folder = Path(folder).expanduser()
    # Listed first: a running sweep records a point before it writes that point's curves.
    parts = part_files(folder)
    if (record := read_record(folder)) is None:
        raise ValueError(f"{folder} holds no banditjax results: it has no readable {RECORD}")
    return StoredRun(folder, record, [section for path in parts for section in read_sections(path)])


def load(folder: str | os.PathLike[str]) -> pandas.DataFrame:
    """Every curve, tidy: learner, one column per swept key, seed, round, regret and loss."""
    run = open_run(folder)
    if not run.points:
        raise ValueError(f"{run.folder} has no finished seed yet")
    needed = run.cells * (128 + 16 * len(run.swept_keys))
    limits.require_memory(needed, f"a data frame of the {run.cells:,} rows in {run.folder}")
    return run.labelled([run.curves(point) for point in run.points])


@functools.lru_cache(maxsize=1024)  # summary.csv and the report ask in turn
def _summary(sections: tuple[Section, ...]) -> dict[str, np.ndarray]:
    seeds, checkpoints = sum(part.count for part in sections), sections[0].checkpoints
    step, blocks = max(1, _BLOCK_CELLS // seeds), []
    for start in range(0, checkpoints, step):
        stop = min(start + step, checkpoints)
        blocks.append(summarise(np.hstack([part.read("regret", start, stop) for part in sections])))
    rounds = min(sections, key=lambda part: part.count).read("round")[:, 0].copy()
    statistics = dict(zip(SUMMARY_COLUMNS, np.hstack(blocks), strict=True))
    return {"round": rounds, "seeds": np.full(checkpoints, seeds), **statistics}


def _check_distinct(sections: list[Section]) -> None:
    spans = sorted((span.start, span.stop, part.path) for part in sections for span in part.spans)
    for (_, stop, earlier), (start, _, later) in itertools.pairwise(spans):
        if start < stop:
            raise ValueError(f"{earlier} and {later} both hold seed {start}; delete one of them")
