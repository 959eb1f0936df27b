"""Exact draws of an index: an entry of weight zero is never picked, on any device."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from banditjax.core.rounds import Round
from banditjax.ops.numerics import RADIX, lanes, materialize, padded, stored, take


class Rows(NamedTuple):
    """A long vector as the rows into which `draw` folds it, each an array of its own.

    A GPU can then write the rows and sum them in one kernel.
    """

    rows: list[Array]

    @classmethod
    def of(cls, vector: Array) -> "Rows":
        return cls(jnp.split(vector, len(vector) // lanes(len(vector))))

    @property
    def shape(self) -> tuple[int]:
        return (sum(map(len, self.rows)),)

    def times(self, vector: Array) -> "Rows":
        return Rows(list(map(jnp.multiply, self.rows, Rows.of(vector).rows)))


class Summed(NamedTuple):
    """A long vector with the sums that `draw` starts from, which last as long as it does."""

    values: Array
    sums: Array  # [lane]

    @classmethod
    def of(cls, vector: Array) -> "Summed":
        return cls(vector, _as_rows(vector).sum(0))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape


Weights = Array | Rows | Summed


def dot(weights: Weights, vector: Array) -> Array:
    if isinstance(weights, Rows):
        return functools.reduce(jnp.add, weights.times(vector).rows).sum()
    return (values_of(weights) * vector).sum()


def values_of(weights: Array | Summed) -> Array:
    return weights.values if isinstance(weights, Summed) else weights


def draw(weights: Weights, round: Round) -> tuple[Array, Array]:
    """An index drawn in proportion to `weights`, and their sum, in one pass over them."""
    (size,) = weights.shape
    if isinstance(weights, Rows | Summed) or size > RADIX:
        sums, weights_in = _folded(weights)
        lane, total = draw(stored(sums), round)
        row, _ = draw(weights_in(lane), round)
        return row * lanes(size) + lane, total
    # Summed in order, the CDF never falls and is flat at a zero weight. The target rounds to
    # less than the total, so it cannot pass the last positive weight either.
    cdf: list[Array] = []
    for start in range(0, size, 4):  # groups are summed side by side, which shortens the wait
        group = itertools.accumulate(weights[index] for index in range(start, min(start + 4, size)))
        cdf += [cdf[-1] + part for part in group] if cdf else group
    total = cdf.pop()
    target = round.uniform() * total
    passed = sum(((below <= target).astype(jnp.int32) for below in cdf), jnp.int32(0))
    return materialize(passed), materialize(total)


def _folded(weights: Weights) -> tuple[Array, Callable[[Array], Array]]:
    """The sum of each lane, and a function that gives one lane's weights."""
    if isinstance(weights, Rows):
        sums = functools.reduce(jnp.add, weights.rows)
        return sums, lambda lane: jnp.stack([take(row, lane) for row in weights.rows])
    values, sums = weights if isinstance(weights, Summed) else Summed.of(weights)
    return sums, lambda lane: take(_as_rows(values), lane, axis=1)


def _as_rows(vector: Array) -> Array:
    size = len(vector)
    return jnp.pad(vector, (0, padded(size) - size)).reshape(-1, lanes(size))


class AliasTable(NamedTuple):
    """Draws from a fixed distribution in O(1), by Walker's method."""

    keep: np.ndarray  # [index]: the chance of keeping the index, in units of 2^-32
    alias: np.ndarray  # [index]: what is drawn otherwise

    @classmethod
    def build(cls, probabilities: np.ndarray) -> "AliasTable":
        mass = (probabilities * len(probabilities)).tolist()
        alias = list(range(len(mass)))
        small = [index for index in alias if mass[index] < 1]
        large = [index for index in alias if mass[index] >= 1]
        while small and large:
            light, heavy = small.pop(), large[-1]
            alias[light] = heavy
            mass[heavy] -= 1 - mass[light]
            if mass[heavy] < 1:
                small.append(large.pop())
        keep = np.clip(np.round(np.array(mass) * 2**32), 0, 2**32 - 1)
        return cls(keep.astype(np.uint32), np.array(alias, np.int32))

    def draw(self, round: Round) -> Array:
        index = round.integer(len(self.keep))
        kept = round.stream.next() < take(self.keep, index)
        return jnp.where(kept, index, take(self.alias, index))
