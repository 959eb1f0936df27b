"""Products of a matrix and a vector. In one CPU kernel, the product of XLA copies or runs scalar.

So a matrix is given in two ways: `whole()`, and `row(i)`, which a CPU reads where it lies.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from banditjax.ops.branching import shortcut
from banditjax.ops.numerics import RADIX, count_true, in_chunks, materialize, put, take
from banditjax.ops.target import for_cpu

_COLUMN = 32  # rows that can be read in the time of one column
_FEW_COLUMNS = 128  # up to this many, it never pays to pick some out


class Matrix(NamedTuple):
    num_rows: int
    whole: Callable[[], Array]
    row: Callable[[Array], Array]
    stored: bool = True  # whether `whole` is a lookup, rather than work for each entry

    @classmethod
    def of(cls, rows: Array) -> Self:
        return cls(len(rows), lambda: rows, lambda index: take(rows, index))

    @classmethod
    def of_flags(cls, rows: Array) -> Self:
        """Booleans, as 0 and 1."""
        return cls(
            len(rows),
            lambda: jnp.asarray(rows).astype(jnp.float32),
            lambda index: take(rows, index).astype(jnp.float32),
        )


def weighted_sum(matrix: Matrix, weights: Array) -> Array:
    """Σ_i weights[i] · matrix[i]"""
    if not for_cpu.value:
        rows = matrix.whole()
        return (jnp.expand_dims(weights, range(1, rows.ndim)) * rows).sum(0)

    def add(total: Array, indices: Array, amounts: Array) -> Array:
        return sum((amounts[i] * matrix.row(indices[i]) for i in range(len(indices))), total)

    return in_chunks(add, jnp.zeros_like(matrix.row(jnp.int32(0))), weights, RADIX)


def is_sparse(flags: np.ndarray) -> bool:
    """Whether `flagged_sums` saves work where a typical row is what is wanted."""
    size = flags.shape[1]
    return size > _FEW_COLUMNS and bool(_COLUMN * np.median(flags.sum(1)) < size)


def flagged_sums(flags: Array, weights: Array, wanted: Array) -> Array:
    """Σ_i weights[i] · flags[i, j] for each column j that is `wanted`, and 1 for the others."""
    size, count = len(wanted), count_true(wanted)

    def by_rows() -> Array:
        return jnp.where(wanted, weighted_sum(Matrix.of_flags(flags), weights), 1)

    def next_column(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (done, sums), columns = carry, jnp.arange(size, dtype=jnp.int32)
        column = materialize(jnp.where(wanted & (columns > done), columns, size).min())
        total = (weights * take(flags, column, axis=1).astype(jnp.float32)).sum()
        return column, put(sums, column, materialize(total))

    def by_columns() -> Array:
        return lax.fori_loop(0, count, next_column, (jnp.int32(-1), jnp.ones(size, jnp.float32)))[1]

    if size <= _FEW_COLUMNS:
        return by_rows()
    return shortcut(_COLUMN * count < size, by_columns, by_rows)


def row_products(matrix: Matrix, vector: Array) -> Array:
    """matrix @ vector"""

    def product(index: Array) -> Array:
        return (vector * matrix.row(index)).sum()

    if for_cpu.value and matrix.num_rows <= RADIX:
        return jnp.stack([product(jnp.int32(index)) for index in range(matrix.num_rows)])
    if for_cpu.value and not matrix.stored:
        return lax.map(product, jnp.arange(matrix.num_rows, dtype=jnp.int32))
    return materialize((matrix.whole() * vector[None, :]).sum(1))
