"""Per-seed curves as Parquet files.

A file holds a section for each of some grid points, sorted by round. A row group
holds a few whole checkpoints of one section, so a summary reads every seed of those checkpoints
and nothing else. The footer lists the sections.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

CELL_BYTES = 16  # a regret and a loss
_GROUP_ROWS = 2**17
_FOOTER_KEY = "banditjax.sections"
_SCHEMA = pa.schema(
    pa.field(name, dtype, nullable=False)
    for name, dtype in [
        ("point", pa.int32()),
        ("seed", pa.int64()),
        ("round", pa.int64()),
        ("regret", pa.float64()),
        ("loss", pa.float64()),
    ]
)


class Curves(NamedTuple):
    point: int
    seeds: np.ndarray  # [seed]
    rounds: np.ndarray  # [checkpoint]
    regret: np.ndarray  # [seed, checkpoint]
    loss: np.ndarray  # [seed, checkpoint]


@dataclass(frozen=True)
class Section:
    """Some seeds of one point, in one file."""

    path: Path
    modified: int  # so that a replaced file gives unequal sections
    metadata: pq.FileMetaData = field(compare=False)
    point: int
    spans: tuple[range, ...]  # the seeds
    checkpoints: int
    first_group: int
    group_checkpoints: int

    @property
    def count(self) -> int:
        return sum(map(len, self.spans))

    @property
    def seeds(self) -> np.ndarray:
        return np.concatenate([span.start + np.arange(len(span)) for span in self.spans])

    def read(self, column: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        """[checkpoint, seed], for checkpoints `start` to `stop` − 1."""
        step, stop = self.group_checkpoints, self.checkpoints if stop is None else stop
        groups = [self.first_group + group for group in range(start // step, -(-stop // step))]
        try:
            with pq.ParquetFile(
                self.path, metadata=self.metadata, page_checksum_verification=True
            ) as file:
                values = file.read_row_groups(groups, [column], use_threads=False)[0].to_numpy()
        except (pa.ArrowException, OSError) as error:
            raise _damaged(self.path, error) from None
        return values.reshape(-1, self.count)[start % step :][: stop - start]


def write_curves(stream: BinaryIO, points: Iterable[Curves]) -> None:
    footer, groups = [], 0
    counters = ["point", "seed", "round"]
    with pq.ParquetWriter(
        stream,
        _SCHEMA,
        compression="none",
        use_dictionary=False,
        column_encoding=dict.fromkeys(counters, "DELTA_BINARY_PACKED"),
        write_statistics=["point", "round"],
        write_page_checksum=True,
    ) as writer:
        for point, seeds, rounds, regret, loss in points:
            step = max(1, _GROUP_ROWS // len(seeds))
            footer.append([point, _spans(seeds), len(rounds), groups, step])
            for start in range(0, len(rounds), step):
                part = slice(start, start + step)
                size = len(seeds) * len(rounds[part])
                columns = [
                    np.full(size, point, np.int32),
                    np.tile(seeds, len(rounds[part])),
                    np.repeat(rounds[part], len(seeds)),
                    regret[:, part].T.ravel(),
                    loss[:, part].T.ravel(),
                ]
                writer.write_table(pa.table(columns, schema=_SCHEMA), row_group_size=size)
                groups += 1
        writer.add_key_value_metadata({_FOOTER_KEY: json.dumps(footer)})


def read_sections(path: Path) -> list[Section]:
    try:
        metadata = pq.read_metadata(path)
        footer = json.loads((metadata.metadata or {})[_FOOTER_KEY.encode()])
    except (pa.ArrowException, OSError, KeyError) as error:
        raise _damaged(path, error) from None
    modified = path.stat().st_mtime_ns
    return [
        Section(path, modified, metadata, point, tuple(range(a, b + 1) for a, b in spans), *layout)
        for point, spans, *layout in footer
    ]


def _spans(seeds: np.ndarray) -> list[list[int]]:
    """The first and last of each run of consecutive seeds."""
    breaks = np.flatnonzero(np.diff(seeds) != 1)
    return np.stack([seeds[np.r_[0, breaks + 1]], seeds[np.r_[breaks, -1]]], 1).tolist()


def _damaged(path: Path, error: Exception) -> ValueError:
    return ValueError(
        f"{path} is damaged ({error}); delete it, and run the config again to replace its seeds"
    )
