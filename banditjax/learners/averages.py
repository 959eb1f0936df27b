"""The core of the classical learners: each action's plays and average loss."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from banditjax.core.choice import Choice
from banditjax.core.learner import Problem, Rule
from banditjax.core.rounds import Round
from banditjax.ops.tally import Tally, at_least_one


class Averaging(Rule):
    def summarise(self, plays: Array, means: Array) -> Any:
        """Entry by entry. The mean is 0 where there are no plays."""
        return means

    def init(self, round: Round) -> Tally:
        return Tally.empty(round.num_actions, self.summarise)

    def update(self, tally: Tally, round: Round, choice: Choice, loss: Array) -> Tally:
        return tally.add(choice.action, 1, loss, self.summarise)

    def settle(self, tally: Tally) -> Tally:
        return tally.settle()


class AveragingShown(Averaging):
    """Under a graph, each loss that is shown counts as a play of its action."""

    def update(self, tally: Tally, round: Round, choice: Choice, loss: Array) -> Tally:
        if round.shown is None or round.losses is None:
            return super().update(tally, round, choice, loss)
        return tally.add_shown(choice.action, round.shown, round.losses, self.summarise)


def unplayed_first(plays: Array, scores: Array) -> Array:
    return jnp.where(plays == 0, -jnp.inf, scores)


def centres_and_spreads(plays: Array, means: Array) -> tuple[Array, Array]:
    """The two parts of UCB's index that depend on one action alone."""
    return unplayed_first(plays, means), 1 / jnp.sqrt(at_least_one(plays))


def noise_scale(problem: Problem) -> float:
    """By how much to widen a bound that is made for losses in [0, 1], whose σ is at most ½."""
    return 1.0 if problem.sd is None else 2 * problem.sd
