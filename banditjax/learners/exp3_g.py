"""EXP3.G: exponential weights that learn from every loss that a feedback graph shows.

Without mixing it is the Exp3-SET of Alon et al. 2017, and with full information that is Hedge.
"""

import functools
import math

import numpy as np
from jax import Array

from banditjax.core import checks
from banditjax.core.choice import Choice
from banditjax.core.learner import Learner, Problem, Traits, Tuned
from banditjax.core.rounds import Round, pytree, static
from banditjax.learners.rates import check_rate
from banditjax.learners.weighted import FixedRateWeights, actions_as_advice
from banditjax.ops.choosing import sample
from banditjax.ops.numerics import Total, importance_weighted, one_hot
from banditjax.ops.products import flagged_sums, is_sparse

_EXACT = 32  # actions, up to which the independence number is found by search


@pytree
class Exp3G(FixedRateWeights):
    gamma: float
    full: bool = static()  # whether every loss is always shown
    sparse: bool = static()  # whether few are

    @property
    def traits(self) -> Traits:
        return Traits(reveals_nan=True, prefers_unbatched=self.sparse)

    def choose(self, totals: Total, round: Round) -> Choice:
        """The mixing: Pr(a) = (1 − γ) p_a + γ/K, with p ∝ exp(−η · totals)."""
        weights = self.weights(totals)[: round.num_actions]
        share = (1 - self.gamma) / weights.sum()
        return sample(share * weights + self.gamma / round.num_actions, round)

    def estimate(self, round: Round, choice: Choice, loss: Array) -> Array:
        """The estimator of each action's loss: if shown, that loss over its chance of being so."""
        if round.shown is None or round.losses is None:
            return one_hot(choice.action, round.num_actions, loss / choice.probability)
        if self.full or round.graph is None:
            return round.losses
        chances = flagged_sums(round.graph, choice.memo, round.shown)
        return importance_weighted(round.losses, chances)

    def update(self, totals: Total, round: Round, choice: Choice, loss: Array) -> Total:
        """The update: totals += estimate."""
        return totals.add(self.advice.expected(round.context, self.estimate(round, choice, loss)))


def exp3_g(eta: float | None = None, gamma: float = 0.0) -> Learner:
    """By default η = √(2 ln K / (αT)), where α bounds the graph's independence number."""
    eta, gamma = check_rate("eta", eta), checks.number("gamma", gamma, 0, 1)

    def tune(problem: Problem) -> Tuned:
        k, t, graph = problem.num_actions, problem.horizon, problem.graph
        full = isinstance(graph, str)
        alpha = k if graph is None else 1 if full else independence_bound(np.asarray(graph))
        rate = eta or math.sqrt(2 * math.log(k) / (alpha * t))
        value = math.log(k) / max(rate, 1e-300) + rate * alpha * t / 2
        sparse = isinstance(graph, np.ndarray) and is_sparse(graph)
        return Tuned(
            Exp3G(actions_as_advice(problem), rate, gamma, full, sparse),
            {"eta": rate, "gamma": gamma, "independence": alpha},
            problem.bound(value, "action", concave=True) if gamma == 0 else None,
        )

    return Learner("exp3_g", tune)


def independence_bound(graph: np.ndarray) -> int:
    """At least the most actions of which no two show each other; exactly that, on few actions.

    On a directed graph it also bounds the largest acyclic subgraph, which the theorem needs there.
    """
    mutual = graph & graph.T
    return _largest_independent_set(mutual) if len(graph) <= _EXACT else _cliques_to_cover(mutual)


def _largest_independent_set(graph: np.ndarray) -> int:
    neighbours = [sum(1 << int(other) for other in np.flatnonzero(row)) for row in graph]

    @functools.cache
    def among(actions: int) -> int:
        if not actions:
            return 0
        last = actions.bit_length() - 1
        rest = actions ^ (1 << last)
        return max(among(rest), 1 + among(rest & ~neighbours[last]))

    return among((1 << len(graph)) - 1)


def _cliques_to_cover(graph: np.ndarray) -> int:
    """Greedily. An independent set has at most one action in each."""
    left, count = np.ones(len(graph), bool), 0
    while left.any():
        candidates, count = left.copy(), count + 1
        while candidates.any():
            action = candidates.argmax()
            left[action] = False
            candidates &= graph[action] & left
    return count
