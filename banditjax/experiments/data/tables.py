"""Tables from Parquet, libsvm and memory, and arrays from CSV, .npy and .npz."""

import io
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from banditjax.experiments.data.cells import Table, decimal_mark, parse_numbers, without_missing
from banditjax.experiments.data.files import check_shape, check_size, existing_file, open_text


def read_array(
    path: str | os.PathLike[str],
    *,
    header: bool | None = None,
    separator: str | None = None,
    encoding: str | None = None,
) -> np.ndarray:
    """A loss, reward, mean or policy table from a CSV, .npy or .npz file.

    A CSV of one row or one column gives a vector, and one written in whole numbers gives integers.
    """
    path = existing_file(path)
    if path.suffix.lower() in (".npy", ".npz"):
        return _read_numpy(path)
    from banditjax.experiments.data.delimited import read_delimited

    table = read_delimited(path, header=header, separator=separator, encoding=encoding)
    height = len(table.row_numbers)
    if not height:
        raise ValueError(f"{path}: there is a header but no row of numbers")
    first = int(table.has_row_names)
    cells = pa.chunked_array([chunk for c in table.columns[first:] for chunk in c.chunks])
    decimal = decimal_mark([cells])
    values = parse_numbers(without_missing(cells), decimal)
    if not np.isfinite(values).all():
        bad = int(np.argmin(np.isfinite(values)))
        raise ValueError(
            f"{table.where(bad % height, first + bad // height)}: {cells[bad].as_py()!r} is not "
            f"a finite number like 1234{decimal}5 (fields are split at commas, semicolons or tabs)"
        )
    if not pc.any(pc.match_substring_regex(cells, r"[.,eE]|\d{16}")).as_py():
        values = values.astype(np.int64)
    values = values.reshape(-1, height).T.copy()
    return values.ravel() if 1 in values.shape else values


def _read_numpy(path: Path) -> np.ndarray:
    try:
        # Mapped, so that a header promising more than the file holds allocates nothing.
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.lib.npyio.NpzFile):
            with loaded as archive:
                if len(archive.files) != 1:
                    raise ValueError(f"it must hold exactly one array, but has {archive.files}")
                with zipfile.ZipFile(path) as packed:
                    check_size(path, packed.infolist()[0].file_size)
                loaded = archive[archive.files[0]]
        array = np.array(loaded) if isinstance(loaded, np.memmap) else np.asarray(loaded)
    except (ValueError, OSError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        pickled = "pickle" in str(error) or "Python objects" in str(error)
        cause = "it is not a plain NumPy array, and nothing is unpickled" if pickled else error
        raise ValueError(f"cannot read {path}: {cause}") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{path}: expected real numbers, found {array.dtype}")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def read_parquet(path: Path) -> Table:
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as stream:
            file = pq.ParquetFile(stream)
            check_shape(path, file.metadata.num_rows, file.metadata.num_columns)
            return _from_arrow(file.read(), str(path))
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path}: not a readable Parquet file ({error})") from None


def read_libsvm(path: Path, encoding: str | None = None) -> Table:
    """The column "label", then a column for each index that occurs, named by it."""
    from sklearn.datasets import load_svmlight_file

    with open_text(path, encoding) as stream:
        content = io.BytesIO(stream.read().encode())
    try:
        sparse, labels = load_svmlight_file(content, zero_based=True)
    except (ValueError, OverflowError) as error:
        raise ValueError(
            f"{path}: set `label` to the label column's name or position. Only libsvm files "
            f"need none, and this does not read as one ({str(error)[:200]})"
        ) from None
    used, packed = np.unique(sparse.indices, return_inverse=True)
    check_shape(path, len(labels), len(used))
    dense = np.zeros((len(used), len(labels)))
    dense[packed, np.repeat(np.arange(len(labels)), np.diff(sparse.indptr))] = sparse.data
    names = ["label", *map(str, used)]
    return _from_arrow(pa.table([labels, *dense], names=names), str(path))


def from_memory(data: Any) -> Table:
    """A data frame, a mapping of columns or an array [row, column], as a table."""
    try:
        if isinstance(data, list | tuple) or hasattr(data, "__dlpack__"):  # any library's array
            array = np.array(data, object) if isinstance(data, list | tuple) else np.asarray(data)
            if array.ndim != 2:
                raise ValueError(f"its shape is {array.shape}")
            columns = [pa.array(column, from_pandas=True) for column in array.T]
            return _from_arrow(pa.table(columns, names=[""] * len(columns)), "array")
        return _from_arrow(pa.table(data), "data frame")
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise ValueError(
            f"file must be a path, a data frame or an array [row, column]: {error}"
        ) from None


def _from_arrow(table: pa.Table, source: str) -> Table:
    # An unnamed index that pandas saved only numbers the rows. A named one is a column.
    stored = (table.schema.pandas_metadata or {}).get("index_columns", [])
    index = [name for name in stored if str(name).startswith("__index_level_")]
    table = table.drop_columns(index)
    return Table(source, table.column_names, table.columns, np.arange(1, len(table) + 1))
