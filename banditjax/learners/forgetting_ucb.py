"""UCB on a sliding window, or on discounted sums (Garivier & Moulines 2011).

Losses age by the number that have come since, which is the rounds since when none is late.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from banditjax.core import checks, limits
from banditjax.core.choice import Choice
from banditjax.core.learner import Learner, Problem, Rule, Traits, Tuned
from banditjax.core.rounds import Round, State, pytree, static
from banditjax.learners.averages import centres_and_spreads, noise_scale
from banditjax.ops.choosing import likely_lowest, lowest
from banditjax.ops.confidence import lower_bounds
from banditjax.ops.discounting import Discounted
from banditjax.ops.numerics import LONG
from banditjax.ops.ring import Ring
from banditjax.ops.tally import Tally

_ALPHA = 0.6  # the paper's ξ, which its theorems need above ½


class Window(NamedTuple):
    tally: Tally
    recent: Ring  # of actions, or -1 for none yet, and their losses


@pytree
class SlidingUCB(Rule):
    traits = Traits(skip_checks=True, prefers_unbatched=True)
    alpha: float
    window: int = static()

    def init(self, round: Round) -> Window:
        recent = Ring.filled(self.window, (jnp.int32(-1), jnp.float32(0)))
        return Window(Tally.empty(round.num_actions, centres_and_spreads), recent)

    def choose(self, state: Window, round: Round) -> Choice:
        """The lowest mean − √(α ln min(t, τ) / n), over the last τ losses."""
        means, spreads = state.tally.summary
        level = jnp.sqrt(self.alpha * jnp.log(jnp.minimum(round.t, self.window)))
        return likely_lowest(lower_bounds(means, level, spreads), state.tally.last, round)

    def update(self, state: Window, round: Round, choice: Choice, loss: Array) -> Window:
        old_action, old_loss = state.recent.oldest
        left = (old_action >= 0).astype(jnp.int32)
        tally = state.tally.add_exactly(choice.action, 1, loss, centres_and_spreads)
        tally = tally.add_exactly(old_action, -left, -old_loss, centres_and_spreads)
        return Window(tally._replace(last=choice.action), state.recent.push((choice.action, loss)))

    def settle(self, state: Window) -> Window:
        return state._replace(tally=state.tally.settle())

    def touched(self, state: Window, round: Round) -> State:
        return state.tally, state.recent.oldest, state.recent.newest


@pytree
class DiscountedUCB(Rule):
    alpha: float
    forgetting: float  # 1 − γ, which float32 holds better than γ
    num_actions: int = static()

    @property
    def traits(self) -> Traits:
        return Traits(skip_checks=True, prefers_unbatched=self.num_actions > LONG)

    def init(self, round: Round) -> Discounted:
        return Discounted.empty(round.num_actions)

    def choose(self, sums: Discounted, round: Round) -> Choice:
        """The lowest mean − 2√(α ln Σn / n)."""
        level = 2 * jnp.sqrt(self.alpha * jnp.log(jnp.maximum(sums.all_plays, 1)))
        return lowest(sums.lower_bounds(level), round)

    def update(self, sums: Discounted, round: Round, choice: Choice, loss: Array) -> Discounted:
        return sums.add(choice.action, loss, self.forgetting)

    def settle(self, sums: Discounted) -> Discounted:
        return sums.settle()


def sliding_ucb(window: int | None = None, alpha: float = _ALPHA) -> Learner:
    """UCB on the last `window` rounds, by default 2√(T ln T / Υ) for Υ switches."""
    alpha = checks.number("alpha", alpha, 0, limits.MAX_RATE)
    if window is not None:
        window = checks.integer("window", window, high=limits.MAX_HORIZON)

    def tune(problem: Problem) -> Tuned:
        t = problem.horizon
        size = window or max(1, math.ceil(2 * math.sqrt(t * math.log(t) / _switches(problem))))
        # No copy under `per_context` is sure to stop at its share of the horizon.
        kept = min(size, math.ceil(t * problem.environment.num_contexts / problem.num_contexts))
        limits.require_memory(8 * kept, f"a window of {kept:,} rounds")
        rule = SlidingUCB(alpha * noise_scale(problem) ** 2, kept)
        return Tuned(rule, {"window": size, "alpha": alpha})

    return Learner("sliding_ucb", tune, takes_unbounded=True)


def discounted_ucb(discount: float | None = None, alpha: float = _ALPHA) -> Learner:
    """UCB on sums that shrink by `discount` a round, by default 1 − ¼√(Υ/T) for Υ switches."""
    alpha = checks.number("alpha", alpha, 0, limits.MAX_RATE)
    if discount is not None:
        discount = checks.number("discount", discount, 0, 1, above=True)

    def tune(problem: Problem) -> Tuned:
        gamma = discount or 1 - math.sqrt(_switches(problem) / problem.horizon) / 4
        rule = DiscountedUCB(alpha * noise_scale(problem) ** 2, 1 - gamma, problem.num_actions)
        return Tuned(rule, {"discount": gamma, "alpha": alpha})

    return Learner("discounted_ucb", tune, takes_unbounded=True)


def _switches(problem: Problem) -> int:
    """Υ: the changes of best action that the environment declares, and at least 1."""
    env = problem.environment
    if env.switches is None or env.num_contexts > 1:
        return 1
    return max(1, env.switches(int(problem.horizon)))
