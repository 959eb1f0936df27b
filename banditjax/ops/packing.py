"""Lays short rows side by side in groups that are long enough for vector code."""

import functools
from dataclasses import dataclass

import chex
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from banditjax.ops.numerics import RADIX, VECTORISED, materialize
from banditjax.ops.products import Matrix, weighted_sum
from banditjax.ops.target import unbatched

_PASSES = 8  # about how many an update makes over one group, for each pass over them all


@dataclass(frozen=True)
class Packing:
    count: int  # of rows
    size: int  # of a row
    per_group: int  # rows
    width: int  # of a group

    @property
    def groups(self) -> int:
        return -(-self.count // self.per_group)

    @property
    def owned(self) -> np.ndarray:
        """[row of a group, width]: whether the place is that row's."""
        return np.arange(self.width) // self.size == np.arange(self.per_group)[:, None]

    def pack(self, rows: Array) -> Array:
        """[group, width], from [row, entry]. Zeros fill what is left."""
        spare = (0, self.groups * self.per_group - len(rows)), (0, self.size - rows.shape[1])
        return jnp.pad(rows, spare).reshape(self.groups, self.width)

    def tile(self, entries: Array) -> Array:
        """[width]: the same entries in each row of a group. A reshape would be scalar code."""
        starts = range(0, self.per_group * self.size, self.size)
        copies = (jnp.pad(entries, (at, self.width - at - len(entries))) for at in starts)
        return materialize(functools.reduce(jnp.add, copies))

    def repeat(self, values: Array) -> Array:
        """[group, width or 1]: values[row] in each of that row's places."""
        chex.assert_shape(values, (self.groups * self.per_group,))
        first, *others = (values[row :: self.per_group, None] for row in range(self.per_group))
        for owned, other in zip(self.owned[1:], others, strict=True):
            first = jnp.where(owned[None], other, first)
        return first

    def weighted_sum(self, values: Array, weights: Array) -> Array:
        """[entry]: Σ weights[row] · the row, from values [group, width]."""
        if self.width == self.size:
            matrix = Matrix.of(values)._replace(whole=lambda: values[: len(weights)])
            return materialize(weighted_sum(matrix, weights))
        places = (divmod(row, self.per_group) for row in range(len(weights)))
        rows = (values[group, row * self.size :][: self.size] for group, row in places)
        return materialize(sum((weights[i] * row for i, row in enumerate(rows)), jnp.float32(0)))

    def sums(self, values: Array, entries: slice) -> Array:
        """[row]: the sum of some of its entries, from values [group, width]."""
        chex.assert_shape(values, (self.groups, self.width))
        if self.width == self.size:
            return materialize(values[:, entries].sum(1))
        wanted = self.owned & np.isin(np.arange(self.width) % self.size, range(self.size)[entries])
        return materialize(jnp.where(wanted[None], values[:, None], 0).sum(2)).ravel()[: self.count]

    def locate(self, action: Array) -> tuple[Array, Array]:
        """The action's group, and each place in it, counted from the action's first entry."""
        group = lax.div(action, jnp.int32(self.per_group))
        first = materialize((action - group * self.per_group) * self.size)
        return materialize(group), jnp.arange(self.width, dtype=jnp.int32) - first


def packing_for(num_actions: int, size: int) -> Packing:
    """Where other seeds fill the vector lanes, each row is its own group."""
    holding = functools.partial(Packing, num_actions, size)
    if not unbatched.value:
        return holding(1, size)
    options = (
        holding(count, max(VECTORISED, -(-count * size // RADIX) * RADIX))
        for count in range(1, min(num_actions, VECTORISED) + 1)
    )
    return min(options, key=lambda packing: (packing.groups + _PASSES) * packing.width)


def aligned_packing(count: int, size: int) -> Packing:
    """As `packing_for`, with each row padded to whole vectors so that it can be read alone."""
    if not unbatched.value:
        return Packing(count, size, 1, size)
    size += -size % RADIX
    per_group = -(-VECTORISED // size)
    return Packing(count + -count % per_group, size, per_group, per_group * size)
