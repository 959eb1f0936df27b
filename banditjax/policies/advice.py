"""A policy class as one round sees it.

The policy axis is `padded` with copies of the last policy, which learners give no weight.
"""

import functools
from typing import Any

import chex
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from banditjax.core.choice import Choice
from banditjax.core.rounds import Round, Table, pytree, static
from banditjax.ops.choosing import in_proportion, or_uniform
from banditjax.ops.draws import Weights, dot, draw
from banditjax.ops.numerics import LONG, RADIX, either, materialize, one_hot, padded, take
from banditjax.ops.products import Matrix, row_products, weighted_sum


@pytree
class Advice:
    """Below, P is the [policy, action] matrix of probabilities in one context."""

    num_policies: int = static()
    num_actions: int = static()

    def at(self, round: Round) -> "Advice":
        return self

    def row(self, context: Array, policy: Array) -> Array:
        """P[policy, :], padded with zeros."""
        raise NotImplementedError

    def column(self, context: Array, action: Array) -> Array:
        """P[:, action]"""
        raise NotImplementedError

    def played_column(self, context: Array, action: Array) -> Array:
        """`column`, for `update`. XLA would copy a long one if it saw that `play` read it too."""
        return self.column(context, materialize(action) if self.num_policies > LONG else action)

    def transposed(self, context: Array) -> Matrix:
        """Pᵀ"""
        raise NotImplementedError

    def expected(self, context: Array, values: Array) -> Array:
        """P @ values"""
        chex.assert_shape(values, (self.num_actions,))
        return weighted_sum(self.transposed(materialize(context)), values)

    def mixture(self, context: Array, weights: Array) -> Array:
        """weights @ P"""
        return row_products(self.transposed(context), weights)

    def play(self, weights: Weights, gamma: ArrayLike, explore: Array, round: Round) -> Choice:
        """Follows a policy drawn by weight or, with probability gamma, `explore`.

        That is a distribution [action], or one for each context.
        This costs O(N + K): the mixture is worked out only for actions that are asked about.
        """
        chex.assert_equal(weights.shape, (padded(self.num_policies),))
        chex.assert_shape(explore, (round.num_contexts, padded(self.num_actions))[-explore.ndim :])
        policy, total = draw(weights, round)
        explored = take(explore, round.context) if explore.ndim == 2 else explore
        law = either(round.uniform() < gamma, explored, self.row(round.context, policy))
        action, _ = draw(law, round)

        def probability_of(action: Array) -> Array:
            followed = dot(weights, self.column(round.context, action)) / total
            start = round.context * len(explored) if explore.ndim == 2 else 0
            return materialize(
                (1 - gamma) * followed + gamma * take(explore.ravel(), start + action)
            )

        return Choice(action, probability_of)


@pytree
class FromRound(Advice):
    """In a rule, it stands for advice that the environment makes afresh."""

    def at(self, round: Round) -> Advice:
        return round.policies


@pytree
class Columns(Advice):
    columns: Table  # [context, action, policy], so that the column a round needs is contiguous

    def column(self, context: Array, action: Array) -> Array:
        _, actions, policies = self.columns.shape
        return take(self.columns.reshape(-1, policies), context * actions + action)

    def transposed(self, context: Array) -> Matrix:
        column = functools.partial(self.column, context)
        return Matrix(self.num_actions, lambda: take(self.columns, context), column)


@pytree
class Stochastic(Columns):
    rows: Table  # [policy, context, action]

    def row(self, context: Array, policy: Array) -> Array:
        _, contexts, actions = self.rows.shape
        # With the index ready, seeds side by side wait for memory together.
        return take(self.rows.reshape(-1, actions), materialize(policy * contexts + context))


@pytree
class Deterministic(Advice):
    actions: Table  # [context, policy], in the smallest unsigned type that holds them

    def row(self, context: Array, policy: Array) -> Array:
        action = take(self.actions.ravel(), context * self.actions.shape[1] + policy)
        return one_hot(materialize(action.astype(jnp.int32)), padded(self.num_actions))

    def column(self, context: Array, action: Array) -> Array:
        return (take(self.actions, context).astype(jnp.int32) == action).astype(jnp.float32)

    def transposed(self, context: Array) -> Matrix:
        def whole() -> Array:
            chosen = take(self.actions, context).astype(jnp.int32)
            every = jnp.arange(self.num_actions, dtype=jnp.int32)
            return (chosen[None, :] == every[:, None]).astype(jnp.float32)

        column = functools.partial(self.column, context)
        return Matrix(self.num_actions, whole, column, stored=False)

    def expected(self, context: Array, values: Array) -> Array:
        if self.num_actions <= RADIX:
            return super().expected(context, values)
        return values.at[take(self.actions, context)].get(mode="promise_in_bounds")


@pytree
class Constant(Advice):
    """Policy i always plays action i, so P is the identity and no table is needed."""

    def column(self, context: Array, action: Array) -> Array:
        return one_hot(action, padded(self.num_actions))

    def expected(self, context: Array, values: Array) -> Array:
        return jnp.pad(values, (0, padded(self.num_actions) - self.num_actions), mode="edge")

    def mixture(self, context: Array, weights: Array) -> Array:
        return weights[: self.num_actions]

    def play(self, weights: Any, gamma: ArrayLike, explore: Array, round: Round) -> Choice:
        """The policy is the action, and exploration is uniform."""
        return or_uniform(in_proportion(weights, round), gamma, round)
