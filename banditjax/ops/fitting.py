"""The regression of `ops.ridge`, for rules that want its means and not its variances.

A round then reads every θ but only one S, so each model lies in one piece, as the rows of [S θ]ᵀ.
Since little is read, the low part is read too, and an unbatched seed need seldom settle it.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from banditjax.ops.branching import shortcut
from banditjax.ops.numerics import Total, materialize, put, take
from banditjax.ops.packing import Packing, aligned_packing
from banditjax.ops.ridge import add_in_place, potter_step, settle_at
from banditjax.ops.target import unbatched

_MOST_UNSETTLED = 32  # steps in a low part


class Fits(NamedTuple):
    models: Total  # [model, group, width]; see `packing`
    # [model]: a model is settled when this reaches 1. It includes the steps' variances, so that S
    # cannot shrink far below its high part. It is None where every step is settled.
    unsettled: Array | None

    def read(self, select: Callable[[Array], Array]) -> Array:
        high, low = map(select, self.models)
        return high if self.unsettled is None else high + low


def init(count: int, dim: int, ridge: float) -> Fits:
    rows = _packing(dim).pack(jnp.eye(dim, dtype=jnp.float32))
    start = jnp.tile(rows[None] / ridge**0.5, (count, 1, 1))
    unsettled = jnp.zeros(count, jnp.float32) if unbatched.value else None
    return Fits(Total(start, jnp.zeros_like(start)), unsettled)


def means(fits: Fits, x: Array) -> Array:
    """[action]: x·θ"""
    packing = _packing(dim := x.shape[-1])
    group, row = divmod(dim, packing.per_group)
    values = fits.read(lambda part: part[:, group])
    if x.ndim == 2:
        return materialize((x * materialize(values[:, row * packing.size :][:, :dim])).sum(1))
    products = values * packing.tile(x)[None]
    return materialize(jnp.where(packing.owned[None, row], products, 0).sum(1))


def update(fits: Fits, x: Array, action: Array, error: Array) -> Fits:
    """Fits one more point to the action's model. Its target is `error` above the model's mean."""
    if x.ndim == 2:
        x, action = materialize(take(x, action)), jnp.int32(0)
    packing = _packing(dim := len(x))
    model = materialize(fits.read(lambda part: take(part, action)))
    products = packing.sums(model * packing.tile(x)[None], slice(None))
    variance = materialize((products[:dim] ** 2).sum())
    gain = packing.tile(packing.weighted_sum(model, products[:dim]))
    at_theta = jnp.arange(packing.count, dtype=jnp.int32) == dim
    step = packing.repeat(potter_step(products, variance, error, at_theta)) * gain[None]
    if fits.unsettled is None:
        return Fits(settle_at(fits.models, action, 0, step), None)
    added = fits.models._replace(low=add_in_place(fits.models.low, action, 0, step))
    unsettled = materialize(take(fits.unsettled, action) + variance + 1 / _MOST_UNSETTLED)
    models = shortcut(unsettled < 1, lambda: added, lambda: settle_at(added, action, 0))
    return Fits(models, put(fits.unsettled, action, jnp.where(unsettled < 1, unsettled, 0)))


def _packing(dim: int) -> Packing:
    return aligned_packing(dim + 1, dim)
