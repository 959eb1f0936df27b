"""Each action's discounted plays and losses.

Shrinking them all changes no mean, and every 1/√plays by the same factor. So an unbatched seed puts
it off until `settle`, gives each new term a larger weight, and updates only the action played.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from banditjax.ops.branching import shortcut
from banditjax.ops.confidence import lower_bounds
from banditjax.ops.numerics import Total, materialize, one_hot, put_each
from banditjax.ops.tally import added_at
from banditjax.ops.target import unbatched

_MOST_OWED = 0.5  # past which to take it away would cancel leading digits


class Discounted(NamedTuple):
    plays: Total  # [action]
    losses: Total  # [action]
    overall: Total  # the sum of the plays
    owed: Array  # the share by which those three have yet to shrink
    summary: tuple[Array, Array] | None  # of the plays and losses, for an unbatched seed

    @classmethod
    def empty(cls, num_actions: int) -> "Discounted":
        return cls._of(Total.zeros(num_actions), Total.zeros(num_actions), Total.zeros())

    @classmethod
    def _of(cls, plays: Total, losses: Total, overall: Total) -> "Discounted":
        summary = _summary(plays.value, losses.value) if unbatched.value else None
        return cls(plays, losses, overall, jnp.float32(0), summary)

    @property
    def all_plays(self) -> Array:
        return (1 - self.owed) * self.overall.value

    def lower_bounds(self, level: Array) -> Array:
        """mean − level/√plays, or −∞ where there are no plays."""
        means, spreads = self.summary or _summary(self.plays.value, self.losses.value)
        return lower_bounds(means, level / jnp.sqrt(1 - self.owed), spreads)

    def add(self, action: Array, loss: Array, forgetting: float) -> "Discounted":
        """Shrinks the sums by the share `forgetting`, and then enters a play."""
        due = self._replace(owed=self.owed + forgetting * (1 - self.owed))
        if self.summary is None:
            size = len(self.plays.high)
            return due._shrunk(one_hot(action, size), one_hot(action, size, loss), 1.0)
        # Unless the branch waits for the action, XLA copies the sums from which that is chosen.
        can_wait = (due.owed < _MOST_OWED) & (action >= 0)
        return shortcut(can_wait, lambda: due, due.settle)._entered(action, loss)

    def settle(self) -> "Discounted":
        return self if self.summary is None else self._shrunk(0.0, 0.0, 0.0)

    def _shrunk(self, *terms: ArrayLike) -> "Discounted":
        """With nothing owed, and a term added to each of the three sums."""
        pairs = zip((self.plays, self.losses, self.overall), terms, strict=True)
        return self._of(*(total.add(x - self.owed * total.value).settle() for total, x in pairs))

    def _entered(self, action: Array, loss: Array) -> "Discounted":
        weight = materialize(1 / (1 - self.owed))
        plays, own_plays = added_at(self.plays, action, weight)
        losses, own_losses = added_at(self.losses, action, weight * loss)
        own = jax.tree.map(materialize, _summary(own_plays, own_losses))
        summary = put_each(self.summary, action, own)
        return Discounted(plays, losses, self.overall.add(weight), self.owed, summary)


def _summary(plays: Array, losses: Array) -> tuple[Array, Array]:
    """The mean, or −∞ without plays, and 1/√plays. They need not be whole."""
    n = jnp.maximum(plays, 1e-30)
    return jnp.where(plays == 0, -jnp.inf, losses / n), 1 / jnp.sqrt(n)
