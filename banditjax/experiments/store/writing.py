"""Writes a folder of results, so that a kill at any moment leaves only whole files."""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import numpy as np

from banditjax.experiments.store.atomic import whole_file
from banditjax.experiments.store.curves import Curves, write_curves
from banditjax.experiments.store.reading import (
    CURVES,
    RECORD,
    StoredRun,
    open_run,
    part_files,
    read_record,
)

SUMMARY, DIFFERENCES, POINTS, PAUSED = "summary.csv", "differences.csv", "points.csv", "paused.npz"
_NAMES = RECORD, CURVES, SUMMARY, DIFFERENCES, POINTS, PAUSED, "report.html", "figures"
_LOCK, _UNFINISHED = ".banditjax.lock", ".banditjax.tmp"


def earlier_run(folder: Path) -> StoredRun | None:
    """What the folder holds, or None if it is free to use."""
    if read_record(folder) is not None:
        return open_run(folder)
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file, and results need a folder")
    for name in _NAMES:
        if os.path.lexists(folder / name):
            raise ValueError(
                f"{folder} has a {name} that no readable {RECORD} of banditjax accounts for, and "
                "it will not be overwritten; choose another folder"
            )
    return None


class Store:
    """A folder, held by this run alone."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.earlier = earlier_run(folder)
        self.waiting_bytes = 0
        self._waiting: dict[int, list[Curves]] = defaultdict(list)
        self._parts = max((int(path.stem[5:]) for path in part_files(folder)), default=0)

    @classmethod
    @contextlib.contextmanager
    def locked(cls, folder: Path) -> Iterator["Store"]:
        if read_record(folder) is None:
            earlier_run(folder)  # so that not even a lock is left in a folder that is refused
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(folder / _LOCK).acquire(timeout=0)
        except filelock.Timeout:
            raise ValueError(
                f"{folder} is in use by another run; wait for it, or choose another folder"
            ) from None
        with lock:
            yield cls(folder)

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        target = self.folder / name
        try:
            # One draft will do under the lock, and the next run reuses one that a kill leaves.
            with whole_file(target, self.folder / _UNFINISHED) as stream:
                yield stream
        except OSError as error:
            raise OSError(
                f"cannot write {target}: {error.strerror or error}. What was saved before is "
                "safe, and the same run goes on from there"
            ) from error

    def write_record(self, record: dict[str, Any]) -> None:
        with self.writing(RECORD) as stream:
            stream.write(json.dumps(record, indent=1).encode() + b"\n")

    def remove(self, *names: str) -> None:
        for name in names:
            (self.folder / name).unlink(missing_ok=True)

    def add(self, curves: Curves) -> None:
        """Keeps finished seeds in memory, until `flush`."""
        self._waiting[curves.point].append(curves)
        self.waiting_bytes += curves.regret.nbytes + curves.loss.nbytes

    def flush(self) -> None:
        # Taken first: after an interrupt, seeds may be played again but are never written twice.
        waiting, self._waiting, self.waiting_bytes = self._waiting, defaultdict(list), 0
        if waiting:
            self._parts += 1
            with self.writing(f"{CURVES}/part-{self._parts:08}.parquet") as stream:
                write_curves(stream, (_joined(waiting.pop(point)) for point in sorted(waiting)))


def _joined(pieces: list[Curves]) -> Curves:
    pieces.sort(key=lambda piece: piece.seeds[0])
    point, seeds, rounds, regret, loss = zip(*pieces, strict=True)
    joined = np.concatenate(seeds)
    # Laid out by round as they are joined, so that each small piece is transposed in the cache.
    shape = len(joined), len(rounds[0])
    by_round = (np.concatenate(own, out=np.empty(shape, order="F")) for own in (regret, loss))
    return Curves(point[0], joined, rounds[0], *by_round)
