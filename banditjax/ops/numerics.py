"""Float32 building blocks that stay exact over long runs.

Each is plain JAX, unless it is traced for a CPU, where that would not compile to vector code.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from numpy.typing import DTypeLike

from banditjax.ops.target import for_cpu, in_gpu_scan

T = TypeVar("T")

RADIX = 16  # the longest loop that XLA's CPU compiler unrolls, and the widest float32 vector
LONG = 4 * RADIX  # entries, past which a pass over them is worth saving
VECTORISED = 64  # LLVM unrolls a shorter loop, and then leaves it scalar
_ALIGNMENT = 64  # bytes

# A minimax fit of (2^x - 1) / x on [-1/2, 1/2], highest power first; 2^x is off by under 1e-7.
_EXP2_SERIES = (0.00132647273, 0.00967151299, 0.0555073358, 0.240222424, 0.693147004)


class Total(NamedTuple):
    """A running sum in two parts. Alone, a float32 sum drifts and then stalls."""

    high: Array
    low: Array

    @classmethod
    def zeros(cls, shape: int | tuple[int, ...] = ()) -> Self:
        return cls(jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.float32))

    @property
    def value(self) -> Array:
        return self.high + self.low

    def add(self, term: ArrayLike) -> Self:
        """Adds to the low part only, so call `settle` every few dozen terms."""
        return self._replace(low=self.low + term)

    def add_exactly(self, term: Array) -> Self:
        """Loses nothing to rounding, so a term that is later taken back leaves no trace."""
        return self._replace(low=term).settle().add(self.low)

    def add_at(self, index: Array, term: Array) -> Self:
        return self._replace(low=add_at(self.low, index, materialize(term)))

    def settle(self) -> Self:
        """Moves what fits into the high part and keeps the exact remainder (Knuth's two-sum)."""
        high = self.high + self.low
        moved = high - self.high
        return self._replace(high=high, low=(self.high - (high - moved)) + (self.low - moved))

    def rebase(self) -> Self:
        """Settles and subtracts the least entry, so that the leaders keep their precision."""
        shifted = self._replace(low=jnp.full_like(self.low, -least(self.value))).settle()
        return shifted.add(self.low).settle()


def materialize(x: Array) -> Array:
    """Returns x, computed once: XLA's CPU compiler copies cheap work into every loop that reads it.

    On an accelerator, where each stored value costs a kernel launch, the compiler decides.
    """
    return materialized(x) if for_cpu.value else x


def stored(x: T) -> T:
    """Returns x, which ends a kernel of an accelerator's scan. XLA may otherwise work it out anew
    for each reader."""
    return lax.optimization_barrier(x) if in_gpu_scan.value else x


@jax.jit  # so that `backends.lanes` finds it by name
def materialized(x: Array) -> Array:
    if jax.__version_info__ >= (0, 12):
        return lax.optimization_barrier(x)
    # Older compilers drop the barrier too early, but never copy a reduction.
    first = np.array([True, False]).reshape((2,) + (1,) * x.ndim)
    zero = -np.zeros((), x.dtype) if x.dtype.kind == "f" else np.zeros((), x.dtype)
    # Adding −0 changes no float, so it compiles to nothing.
    add = jnp.logical_or if x.dtype == bool else jnp.add
    return lax.reduce(jnp.where(first, x[None], zero), zero, lambda a, b: add(a, b), (0,))


def take(table: ArrayLike, index: ArrayLike, axis: int = 0) -> Array:
    """table[index], clamped to the table."""
    index = jnp.asarray(index).astype(jnp.uint32)
    return lax.dynamic_index_in_dim(jnp.asarray(table), index, axis, keepdims=False)


def put(table: Array, index: Array, row: Array, axis: int = 0) -> Array:
    """The table with table[index] replaced, in place."""
    return lax.dynamic_update_index_in_dim(table, row, index.astype(jnp.uint32), axis)


def take_each(tables: T, index: Array) -> T:
    """Row `index` of each array in a pytree, as a copy, so that `put_each` can work in place."""
    return jax.tree.map(lambda table: materialize(take(table, index)), tables)


def put_each(tables: T, index: Array, rows: T) -> T:
    return jax.tree.map(lambda table, row: put(table, index, row), tables, rows)


def add_at(values: Array, index: Array, term: ArrayLike) -> Array:
    """The vector with `term` added to values[index]."""
    return put(values, index, take(values, index) + term)


def one_hot(index: ArrayLike, size: int, value: ArrayLike = 1.0) -> Array:
    """`value` at `index` and 0 elsewhere."""
    value = jnp.asarray(value, jnp.float32 if isinstance(value, float) else None)
    return jnp.where(jnp.arange(size, dtype=jnp.int32) == index, value, jnp.zeros_like(value))


def either(flag: Array, first: Array, second: Array) -> Array:
    """`where`, for finite rows of tables, which a CPU would first copy one entry at a time."""
    if not for_cpu.value:
        return jnp.where(flag, first, second)
    share = materialize(flag.astype(jnp.float32))
    return materialize(share * first + (1 - share) * second)


def nan_if_negative(values: Array) -> Array:
    return materialize(jnp.where(values >= 0, values, jnp.nan))


def importance_weighted(observed: Array, probability: Array) -> Array:
    return materialize(observed / probability)


def exp(x: Array, scale: ArrayLike = 1.0) -> Array:
    """e^(scale·x) for scale·x ≤ 88. On a CPU it takes half the instructions of `jnp.exp`."""
    if not for_cpu.value:
        return jnp.exp(x * scale)
    power = x * (scale * math.log2(math.e))
    power = jnp.where(power < -127, -127, power)  # 2^-127 has the bit pattern of zero
    whole = lax.round(power, lax.RoundingMethod.TO_NEAREST_EVEN)
    # Adding 2^23 leaves the biased exponent in the low bits of the mantissa.
    exponent = lax.bitcast_convert_type(whole + (2.0**23 + 127), jnp.int32) << 23
    return (exp2m1(power - whole) + 1) * lax.bitcast_convert_type(exponent, jnp.float32)


def exp2m1(x: Array) -> Array:
    """2^x − 1, only for |x| ≤ 1/2."""
    series = _EXP2_SERIES[0] * x
    for coefficient in _EXP2_SERIES[1:]:
        series = (series + coefficient) * x
    return series


def lanes(size: int) -> int:
    """The row length at which a long vector folds into at most RADIX rows of whole vectors."""
    return padded(max(-(-size // RADIX), RADIX if size > 4 * RADIX else RADIX // 2))


def padded(size: int) -> int:
    """The least length from `size` up that folds evenly, level by level."""
    if size <= RADIX:
        return size
    return -(-size // lanes(size)) * lanes(size)


def pad(values: np.ndarray, fill: float = 0) -> np.ndarray:
    """Extends the last axis to its `padded` length."""
    size = values.shape[-1]
    if padded(size) == size:
        return values
    longer = np.full((*values.shape[:-1], padded(size)), fill, values.dtype)
    longer[..., :size] = values
    return longer


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """JAX's CPU device reads such a table where it lies, and would copy any other."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    spare = np.zeros(size + _ALIGNMENT, np.uint8)
    return spare[-spare.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


def least(values: Array) -> Array:
    """The least entry. It may pass over a NaN."""
    if not for_cpu.value:
        return values.min(0)

    def lesser(first: Array, second: Array) -> Array:
        return lax.select(second < first, second, first)

    while (size := len(values)) > RADIX:
        width = lanes(size)
        starts = (min(start, size - width) for start in range(0, size, width))
        values = materialize(
            functools.reduce(lesser, (values[start : start + width] for start in starts))
        )
    return materialize(functools.reduce(lesser, (values[index] for index in range(size))))


def leaders(values: Array) -> Array:
    """1 where an entry is the least, and 0 elsewhere."""
    return materialize((values == least(values)).astype(jnp.float32))


def gaps(values: Array, scale: Array) -> Array:
    """scale · (values − their least)"""
    return materialize((values - least(values)) * materialize(scale))


def count_true(flags: Array) -> Array:
    """On a CPU this is vector code, which `any` and `all` are not."""
    if not for_cpu.value or len(flags) > RADIX:
        return flags.sum(dtype=jnp.int32)
    return sum((flag.astype(jnp.int32) for flag in jnp.unstack(flags)), jnp.int32(0))


def running_sums(terms: Array) -> Array:
    """The cumulative sums of at most VECTORISED terms, as a CPU's vector code."""
    sums = materialize(jnp.pad(terms, (VECTORISED, VECTORISED - len(terms))))
    for shifts in (32, 16), (8, 4), (2, 1):
        for shift in shifts:
            sums = sums[shift:] + sums[:-shift]
        sums = materialize(sums)
    return sums[1 : 1 + len(terms)]


def keep_rows(values: Array, keep: Array) -> Array:
    """Zeros the rows that are not kept."""
    return jnp.where(keep.reshape(-1, *[1] * (values.ndim - 1)), values, 0)


def in_chunks(add: Callable[[T, Array, Array], T], total: T, amounts: Array, chunk: int) -> T:
    """Folds add(total, indices, amounts[indices]) over `amounts`, `chunk` rows at a time.

    The last chunk overlaps the one before, with zeros for the rows already seen.
    """
    count = len(amounts)
    if count <= chunk:
        return add(total, jnp.arange(count, dtype=jnp.int32), amounts)

    chunk = -(-count // -(-count // chunk))  # as many chunks, with the least overlap

    def step(total: T, first: Array) -> tuple[T, None]:
        start = jnp.minimum(first, count - chunk)
        indices = start + jnp.arange(chunk, dtype=jnp.int32)
        rows = keep_rows(lax.dynamic_slice_in_dim(amounts, start, chunk), indices >= first)
        return add(total, indices, materialize(rows)), None

    return lax.scan(step, total, jnp.arange(0, count, chunk, dtype=jnp.int32))[0]
