"""Each action's plays and average loss, at a cost a round that is free of the number of actions."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from banditjax.ops.numerics import Total, materialize, put, put_each, take, take_each

Summarise = Callable[[Array, Array], Any]  # of plays and means, entry by entry


class Tally(NamedTuple):
    plays: Array  # [action], int32
    losses: Total  # [action]
    summary: Any  # arrays [action]: what `choose` needs, which changes for one action a round
    last: Array  # the action entered last

    @classmethod
    def empty(cls, num_actions: int, summarise: Summarise) -> Self:
        plays, losses = jnp.zeros(num_actions, jnp.int32), Total.zeros(num_actions)
        return cls(plays, losses, summarise(plays, losses.high), jnp.int32(0))

    def add(self, action: Array, plays: ArrayLike, loss: Array, summarise: Summarise) -> "Tally":
        return self._entered(action, plays, *added_at(self.losses, action, loss), summarise)

    def add_exactly(
        self, action: Array, plays: ArrayLike, loss: Array, summarise: Summarise
    ) -> "Tally":
        """`add`, for a loss that is later taken back."""
        total = jax.tree.map(materialize, take_each(self.losses, action).add_exactly(loss))
        losses = put_each(self.losses, action, total)
        return self._entered(action, plays, losses, total.value, summarise)

    def _entered(
        self, action: Array, plays: ArrayLike, losses: Total, total: Array, summarise: Summarise
    ) -> "Tally":
        count = materialize(take(self.plays, action) + plays)
        summary = jax.tree.map(materialize, summarise(count, total / at_least_one(count)))
        return Tally(
            put(self.plays, action, count), losses, put_each(self.summary, action, summary), action
        )

    def add_shown(
        self, action: Array, shown: Array, losses: Array, summarise: Summarise
    ) -> "Tally":
        """One play for each action `shown`, with `losses` that are 0 for the others."""
        plays, sums = self.plays + shown.astype(jnp.int32), self.losses.add(losses)
        return Tally(plays, sums, summarise(plays, sums.value / at_least_one(plays)), action)

    def settle(self) -> Self:
        return self._replace(losses=self.losses.settle())


def added_at(totals: Total, action: Array, term: Array) -> tuple[Total, Array]:
    """The new totals, and the value of the action's."""
    low = materialize(take(totals.low, action) + term)
    return totals._replace(low=put(totals.low, action, low)), take(totals.high, action) + low


def means_and_spreads(plays: Array, means: Array) -> tuple[Array, Array]:
    """The means, and 1/√plays, which is vast where there are none."""
    return means, jnp.where(plays == 0, 1e9, 1 / jnp.sqrt(at_least_one(plays)))


def at_least_one(plays: Array) -> Array:
    return jnp.maximum(plays, 1).astype(jnp.float32)
