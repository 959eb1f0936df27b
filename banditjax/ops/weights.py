"""Exponential weights, kept as each policy's total loss so that it can come back from any distance.

`bounded_step` promises that the weights' sum changes by at most a factor e in a round whose loss
is on time. The shift in `settled` is then enough, since e^±50 fits in float32, and a CPU saves a
pass over the totals.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from banditjax.ops.branching import shortcut
from banditjax.ops.draws import Rows, Summed
from banditjax.ops.numerics import LONG, Total, exp, exp2m1, least, materialize, padded
from banditjax.ops.target import for_cpu

_HOPELESS = 1e30  # the total of a padding entry: its weight is zero at any rate from _SLOWEST up
_SLOWEST = 1e-20
_SERIES_RADIUS = math.log(2) / 2  # see `exp2m1`


class CachedWeights(NamedTuple):
    """Totals with their weights beside them. At a fixed rate, a round without loss is then free.

    Other rounds can scale the weights in place, and `settled` works them out afresh.
    """

    totals: Total
    weights: Summed


class Charge(NamedTuple):
    """Each policy is charged `amount` times its chance of playing `action` in `context`."""

    context: Array
    action: Array
    amount: Array


class Postponed(NamedTuple):
    """Weights alone, from a back end that applies each round's charge itself."""

    weights: Rows
    charge: Charge


Totals = Total | CachedWeights


class Column(NamedTuple):
    """[policy]: how likely each was to play the action that was played."""

    values: Array
    read: Callable[[], Array]  # the same, for a branch, which would have to copy `values`
    binary: bool  # whether each is 0 or 1


def zero_totals(count: int) -> Total:
    start = jnp.where(jnp.arange(padded(count)) < count, jnp.float32(0), _HOPELESS)
    return Total(start, jnp.zeros_like(start))


def exponential_weights(totals: Totals, eta: ArrayLike, bounded_step: ArrayLike = False) -> Array:
    """exp(−η · total), scaled to stay in range."""
    if isinstance(totals, CachedWeights):
        return totals.weights.values
    if _skips_shift(totals):
        shift = lax.cond(bounded_step, lambda: jnp.float32(0), lambda: least(totals.value))
    else:
        shift = least(totals.value)
    return materialize(exp(totals.value - shift, -jnp.maximum(eta, _SLOWEST)))


def normalised(totals: Totals, eta: ArrayLike, count: int) -> Array:
    """The weights of `count` policies, which sum to 1."""
    weights = exponential_weights(totals, eta)[:count]
    return weights / weights.sum()


def _skips_shift(totals: Total) -> bool:
    """On an accelerator or a short vector, a branch costs more than the pass."""
    return for_cpu.value and len(totals.high) > LONG


def with_cache(totals: Total, eta: ArrayLike, bounded_step: ArrayLike) -> Totals:
    """Only on a CPU. Elsewhere, reading and writing the weights costs more than `exp` does."""
    if not for_cpu.value:
        return totals
    return CachedWeights(totals, Summed.of(exponential_weights(totals, eta, bounded_step)))


def settled(state: Totals, eta: ArrayLike, bounded_step: ArrayLike) -> Totals:
    if not isinstance(state, CachedWeights):
        return state.rebase()
    totals = state.totals.rebase()
    return CachedWeights(totals, Summed.of(exponential_weights(totals, eta, bounded_step)))


def add_column(
    state: Totals,
    column: Column,
    amount: Array,
    eta: float,
    bounded_step: bool,
    on_time: bool,
) -> Totals:
    """totals + amount · column"""
    chex.assert_shape(amount, ())
    amount = materialize(amount)
    before = state.totals if isinstance(state, CachedWeights) else state
    totals = before.add(column.values * amount)
    if not isinstance(state, CachedWeights):
        return totals.rebase() if _skips_shift(totals) and not on_time else totals
    step, weights = materialize(-eta * amount), state.weights.values

    def scaled() -> Array:
        if column.binary:
            return weights * jnp.where(column.read() > 0, materialize(exp(step)), 1)
        return weights * (exp2m1(column.read() * materialize(step / math.log(2))) + 1)

    def afresh() -> Array:
        return exponential_weights(totals, eta, bounded_step)

    def scaled_late() -> Totals:
        return CachedWeights(before.add(column.read() * amount), Summed.of(scaled()))

    def settled_late() -> Totals:
        late = state._replace(totals=before.add(column.read() * amount))
        return settled(late, eta, bounded_step)

    small = jnp.abs(step) < _SERIES_RADIUS  # a block of such steps stays within e^±18
    if not on_time:
        return shortcut(small, scaled_late, settled_late)
    accurate = small | (bounded_step & column.binary)
    return CachedWeights(totals, Summed.of(shortcut(accurate, scaled, afresh)))
