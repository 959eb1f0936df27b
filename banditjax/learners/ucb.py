"""UCB and KL-UCB. On losses, optimism means the lowest lower confidence bound."""

import jax.numpy as jnp
from jax import Array

from banditjax.core import checks, limits
from banditjax.core.choice import Choice
from banditjax.core.learner import Learner, Problem, Traits, Tuned
from banditjax.core.rounds import Round, pytree
from banditjax.learners.averages import (
    Averaging,
    AveragingShown,
    centres_and_spreads,
    noise_scale,
    unplayed_first,
)
from banditjax.ops.choosing import (
    likely_lowest,
    lowest,
)
from banditjax.ops.confidence import kl_lower_bounds, lower_bounds
from banditjax.ops.tally import Tally, at_least_one


@pytree
class UCB(AveragingShown):
    traits = Traits(reveals_nan=True, skip_checks=True, prefers_unbatched=True)
    alpha: float

    def summarise(self, plays: Array, means: Array) -> tuple[Array, Array]:
        return centres_and_spreads(plays, means)

    def choose(self, tally: Tally, round: Round) -> Choice:
        means, spreads = tally.summary
        level = jnp.sqrt(self.alpha * jnp.log(round.t))
        return likely_lowest(lower_bounds(means, level, spreads), tally.last, round)


@pytree
class KLUCB(Averaging):
    traits = Traits(reveals_nan=True)
    alpha: float

    def choose(self, tally: Tally, round: Round) -> Choice:
        level = self.alpha * jnp.log(round.t)
        bounds = kl_lower_bounds(tally.summary, level, at_least_one(tally.plays))
        return lowest(unplayed_first(tally.plays, bounds), round)


def ucb(alpha: float = 2.0) -> Learner:
    """Plays the lowest mean − √(α ln t / n). The default is UCB1 (Auer et al. 2002).

    Gaussian noise multiplies the width by 2σ. Under a graph, n counts every loss shown.
    """
    alpha = checks.number("alpha", alpha, 0, limits.MAX_RATE)

    def tune(problem: Problem) -> Tuned:
        return Tuned(UCB(alpha * noise_scale(problem) ** 2), {"alpha": alpha})

    return Learner("ucb", tune, takes_unbounded=True)


def kl_ucb(alpha: float = 1.0) -> Learner:
    """Plays the lowest q with n · kl(mean, q) ≤ α ln t (Garivier & Cappé 2011)."""
    alpha = checks.number("alpha", alpha, 1e-3, 1e3)
    return Learner("kl_ucb", lambda problem: Tuned(KLUCB(alpha), {"alpha": alpha}))
