"""Lower confidence bounds on each action's mean loss."""

import jax.numpy as jnp
from jax import Array

from banditjax.ops.branching import shortcut
from banditjax.ops.numerics import exp, least, materialize


def lower_bounds(means: Array, level: Array, spreads: Array) -> Array:
    """means − level · spreads, which are equal wherever the arguments are."""
    # LLVM fuses only some actions' multiply-adds, which splits ties. `abs` bars them all.
    return means - jnp.abs(materialize(level) * spreads)


def vanishing_widths(plays: Array, share: float, scale: float) -> Array:
    """scale · √(max(0, ln(share / plays)) / plays)"""

    def in_full() -> Array:
        return jnp.sqrt(jnp.maximum(jnp.log(share / plays), 0) * scale**2 / plays)

    return shortcut((plays >= share).all(), lambda: jnp.zeros_like(plays), in_full)


def gap_lower_bounds(means: Array, level: Array, spreads: Array) -> Array:
    """By how much each lower bound exceeds the least upper bound, for losses in [0, 1]."""
    widths = materialize(level) * spreads
    best = least(materialize(jnp.minimum(means + widths, 1)))
    return materialize(jnp.maximum(means - widths - best, 0))


def kl_lower_bounds(means: Array, level: Array, plays: Array) -> Array:
    """The least q with plays · kl(mean, q) ≤ level.

    It solves for z in q = mean · e^−z. The divergence is convex in z, so Newton's method is safe.
    """
    budget = materialize(jnp.maximum(materialize(level) / plays, 1e-20))
    m = materialize(means.clip(1e-12, 1))
    rest = jnp.maximum(1 - m, 1e-12)
    z = jnp.sqrt(2 * budget * rest / m) + budget / m
    for _ in range(3):
        drop = materialize(-m * jnp.expm1(-z))
        excess = m * z - rest * jnp.log1p(drop / rest) - budget
        z = materialize(z - excess * (rest + drop) / drop)
    return means.clip(0, 1) * exp(-z)
