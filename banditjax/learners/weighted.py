"""The state that learners over policies share: each policy's estimated total loss."""

import functools

import numpy as np
from jax import Array

from banditjax.core.choice import Choice, is_current
from banditjax.core.learner import Problem, Rule, Traits
from banditjax.core.rounds import Round, State, Table, pytree
from banditjax.learners.rates import Rate
from banditjax.ops.draws import Weights
from banditjax.ops.numerics import LONG, Total, pad
from banditjax.ops.weights import (
    CachedWeights,
    Charge,
    Column,
    Postponed,
    Totals,
    add_column,
    exponential_weights,
    normalised,
    settled,
    with_cache,
    zero_totals,
)
from banditjax.policies.advice import Advice, Constant, Deterministic, FromRound


@pytree
class PolicyTotals(Rule):
    advice: Advice

    def init(self, round: Round) -> Total:
        return zero_totals(self.advice.num_policies)

    def settle(self, totals: Total) -> Total:
        return totals.rebase()


@pytree
class ExponentialWeights(Rule):
    """Totals that only the played action's column is added to, so their weights can be cached."""

    advice: Advice
    eta: Rate
    bounded_step: bool  # see `ops.weights`

    @property
    def traits(self) -> Traits:
        return Traits(reveals_nan=True, rests_without_loss=self._worth_caching)

    @property
    def _worth_caching(self) -> bool:
        return self.eta.is_fixed and self.advice.num_policies > LONG

    def init(self, round: Round) -> Totals:
        totals = zero_totals(self.advice.num_policies)
        if self._worth_caching:
            return with_cache(totals, self.eta.scale, self.bounded_step)
        return totals

    def weights(self, totals: Totals | Postponed, round: Round) -> Weights:
        """[policy]: in proportion to exp(−η · total)."""
        if isinstance(totals, Postponed | CachedWeights):
            return totals.weights
        return exponential_weights(totals, self.eta.at(round), self.bounded_step)

    def charge(
        self, totals: Totals | Postponed, round: Round, choice: Choice, amount: Array
    ) -> State:
        """Adds P[i, a] · amount to each policy's total, for the action a that was played."""
        if isinstance(totals, Postponed):
            return totals._replace(charge=Charge(round.context, choice.action, amount))
        advice = self.advice.at(round)
        column = Column(
            advice.played_column(round.context, choice.action),
            functools.partial(advice.column, round.context, choice.action),
            isinstance(advice, Deterministic),
        )
        on_time = is_current(choice.memo, totals)
        return add_column(totals, column, amount, self.eta.scale, self.bounded_step, on_time)

    def settle(self, totals: Totals) -> Totals:
        return settled(totals, self.eta.scale, self.bounded_step)

    def report(self, totals: Totals, round: Round) -> dict[str, Array]:
        return {"weights": normalised(totals, self.eta.at(round), self.advice.num_policies)}


@pytree
class FixedRateWeights(PolicyTotals):
    """Exponential weights on totals that may all change in a round."""

    eta: float

    def weights(self, totals: Total) -> Array:
        return exponential_weights(totals, self.eta)

    def report(self, totals: Total, round: Round) -> dict[str, Array]:
        return {"weights": normalised(totals, self.eta, self.advice.num_policies)}


def policy_advice(problem: Problem, learner: str) -> Advice:
    """The table of policies or, without one, the environment's fresh advice."""
    if problem.policies is None and problem.num_policies is not None:
        return FromRound(problem.num_policies, problem.num_actions)
    return problem.policy_class(learner).advice


def actions_as_advice(problem: Problem) -> Constant:
    return Constant(problem.num_actions, problem.num_actions)


def exploration_table(problem: Problem, advice: Advice, play: np.ndarray | None = None) -> Table:
    """The `explore` argument of `Advice.play`: play[context, action], by default uniform."""
    if play is None:
        contexts = 1 if isinstance(advice, Constant) else problem.num_contexts
        play = np.full((contexts, problem.num_actions), 1 / problem.num_actions)
    return pad(play.astype(np.float32))
