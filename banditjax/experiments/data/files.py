"""Opening users' data files: the size limits, and bytes to text."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

MAX_FILE_BYTES = 4 * 2**30
MAX_CELLS = 400_000_000
MAX_COLUMNS = 100_000


def existing_file(file: str | os.PathLike[str]) -> Path:
    path = Path(file).expanduser()
    if not path.is_file():
        raise ValueError(f"{path}: no such file")
    if not path.stat().st_size:
        raise ValueError(f"{path}: the file is empty")
    check_size(path, path.stat().st_size)
    return path


def check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ValueError(
            f"{path}: {size / 2**30:.1f} GiB is over the limit of {MAX_FILE_BYTES / 2**30:g} GiB"
        )


def check_shape(path: Path, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise ValueError(f"{path}: {columns:,} columns are over the limit of {MAX_COLUMNS:,}")
    if rows * columns > MAX_CELLS:
        raise ValueError(
            f"{path}: {rows:,} rows of {columns:,} columns are over the limit of "
            f"{MAX_CELLS:,} cells"
        )


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    """The file without its byte-order mark, every line ending in a plain newline."""
    try:
        with path.open(encoding=encoding or "utf-8-sig") as stream:
            yield stream
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path}: not {encoding or 'UTF-8'} text ({error}); save it as CSV in UTF-8, "
            'or set `encoding`, such as "cp1252" or "utf-16"'
        ) from None
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
