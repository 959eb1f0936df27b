"""Online ridge regression, in Potter's square-root form.

With features [dim] each action has a model, and with features [action, dim] all share one. A model
is a matrix [S θ], with S Sᵀ = (ridge·I + Σ x xᵀ)⁻¹, so rounding cannot make a variance negative.
The models hold their rows as [dim, group, width]; see `packing`.

Where x is always a row of a table X, the models may hold X [S θ] instead, which takes the same
update. Then x is given as the row's index, and a prediction is a lookup.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from banditjax.core.rounds import Round
from banditjax.ops.branching import shortcut
from banditjax.ops.numerics import Total, materialize, put, stored, take
from banditjax.ops.packing import Packing, packing_for
from banditjax.ops.products import Matrix, row_products, weighted_sum
from banditjax.ops.target import unbatched

# Above this variance a step dwarfs float32's rounding. A model takes at most about 1,000 ln T such
# steps for each feature, so they need no compensation.
_LARGE_STEP = 1e-3


class Prediction(NamedTuple):
    mean: Array  # [action]: x·θ
    variance: Array  # [action]: xᵀ S Sᵀ x
    products: Array  # [group, width]: xᵀ [S θ]
    shared: bool  # whether one model serves all actions

    def width(self, scale: float) -> Array:
        """[action]: `scale` standard deviations."""
        return materialize(scale * jnp.sqrt(self.variance))

    def deviation(self, scale: float, round: Round) -> Array:
        """[action]: x·δ, for δ drawn from N(0, scale² S Sᵀ) for each model."""
        if not self.shared:  # only x·δ matters, so one normal has the law of a whole δ
            return self.width(scale) * round.normal(len(self.mean))
        whitened = self.products[:, :-1]
        return row_products(
            Matrix.of(whitened), materialize(scale * round.normal(whitened.shape[1]))
        )


def packing(shape: tuple[int, ...], num_actions: int) -> Packing:
    """Of the models for features of this shape."""
    size = shape[-1] + 1
    return packing_for(num_actions, size) if len(shape) == 1 else Packing(1, size, 1, size)


def init(packing: Packing, ridge: float, table: Array | None = None) -> Total:
    rows = jnp.eye(packing.size - 1, dtype=jnp.float32) if table is None else jnp.asarray(table)
    group = jnp.tile(jnp.pad(rows, ((0, 0), (0, 1))), (1, -(-packing.width // packing.size)))
    start = jnp.tile(group[:, None, : packing.width], (1, packing.groups, 1))
    return Total(start / ridge**0.5, jnp.zeros_like(start))


def predict(models: Total, packing: Packing, x: Array) -> Prediction:
    rows, shared = Matrix.of(models.high), x.ndim == 2
    if shared:
        products = materialize(jax.vmap(functools.partial(weighted_sum, rows))(x)[:, 0])
        packing = dataclasses.replace(packing, count=len(x))
    else:
        products = stored(materialize(weighted_sum(rows, x) if x.ndim else rows.row(x)))
    mean, variance = packing.sums(products, slice(-1, None)), packing.sums(products**2, slice(-1))
    return Prediction(mean, variance, products, shared)


def update(
    models: Total, packing: Packing, action: Array, error: Array, known: Prediction
) -> Total:
    """Fits one more point to the action's model. Its target is `error` above the model's mean.

    `known` is what these models predict there.
    """
    dim = packing.size - 1
    group, place = packing.locate(jnp.int32(0) if known.shared else action)
    products = take(known.products, action if known.shared else group)
    whitened = materialize(jnp.where((place >= 0) & (place < dim), products, 0))
    gain = materialize((take(models.high, group, 1) * whitened[None, :]).sum(1))
    variance = take(known.variance, action)
    step = materialize(potter_step(whitened, variance, error, place == dim))

    def plain(models: Total) -> Total:
        return models._replace(high=add_in_place(models.high, group, 1, jnp.outer(gain, step)))

    def compensated(models: Total) -> Total:
        return settle_at(models, group, 1, jnp.outer(gain, step))

    large = variance > _LARGE_STEP
    if unbatched.value and packing.groups > 1:
        # Each sum has a branch to itself, since XLA copies every model if two may write to them.
        added = shortcut(~large, lambda: models, lambda: plain(models))
        return shortcut(large, lambda: added, lambda: compensated(added))
    return shortcut(large, lambda: plain(models), lambda: compensated(models))


def potter_step(whitened: Array, variance: Array, error: Array, at_theta: Array) -> Array:
    """For each column of [S θ], the multiple of the gain S Sᵀx to add. `whitened` is Sᵀx."""
    spread = 1 + variance
    shrink, learn = materialize(-1 / (spread + jnp.sqrt(spread))), materialize(error / spread)
    return jnp.where(at_theta, learn, shrink * whitened)


def add_in_place(table: Array, index: Array, axis: int, term: Array) -> Array:
    """With `take` and `put`, which drop the axis, XLA would first copy the slice in scalar code."""
    index = index.astype(jnp.uint32)
    added = lax.dynamic_slice_in_dim(table, index, 1, axis) + jnp.expand_dims(term, axis)
    return lax.dynamic_update_slice_in_dim(table, added, index, axis)


def settle_at(models: Total, index: Array, axis: int, term: ArrayLike = 0) -> Total:
    """Adds `term` to one slice of the models, and settles it."""
    played = Total(*(take(part, index, axis) for part in models)).add(term)
    played = jax.tree.map(materialize, played).settle()
    return jax.tree.map(lambda table, rows: put(table, index, rows, axis), models, played)
