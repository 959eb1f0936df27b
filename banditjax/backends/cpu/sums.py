"""The comparator's sums, unrolled a few terms at a time so that each pass is vector code."""

import jax.numpy as jnp
from jax import Array, lax

from banditjax.engine.comparator import Advised, Candidates, Sums
from banditjax.engine.game import Game
from banditjax.ops.numerics import keep_rows, least, materialize, running_sums, take
from banditjax.policies.advice import Constant

_CHUNK = 10  # contexts whose costs are added in one pass


class Unrolled(Sums):
    def least(self, values: Array) -> Array:
        return least(values)

    def by_context(self, wanted: Array, contexts: Array, amounts: Array) -> Array:
        each = (keep_rows(amounts[i][None], wanted == contexts[i]) for i in range(len(contexts)))
        return materialize(sum(each, jnp.float32(0)))

    def add_by_context(self, totals: Array, contexts: Array, amounts: Array) -> Array:
        # Compared at full size, the masks stay in registers.
        every = lax.broadcasted_iota(jnp.int32, totals.shape, 1)
        for i in range(len(contexts)):
            totals = jnp.where(every == contexts[i], totals + amounts[i][:, None], totals)
        return materialize(totals)

    def charge(
        self, candidates: Candidates, totals: Array, contexts: Array, amounts: Array
    ) -> Array:
        if isinstance(candidates, Advised):
            return self._unrolled(candidates, totals, contexts, amounts)
        return super().charge(candidates, totals, contexts, amounts)

    def _unrolled(
        self, candidates: Candidates, totals: Array, contexts: Array, amounts: Array
    ) -> Array:
        cost = candidates.cost
        if isinstance(candidates, Advised) and not isinstance(candidates.advice, Constant):
            # Each context takes a pass anyway, and a loop compiles faster.
            return lax.scan(lambda x, row: (x + cost(*row), None), totals, (contexts, amounts))[0]
        return sum((cost(contexts[i], amounts[i]) for i in range(len(contexts))), totals)

    charge_shared = _unrolled

    def contexts_at_once(self, entries: int) -> int:
        return _CHUNK


SUMS = Unrolled()
summable = running_sums


def sum_of_first(sums: Array, count: Array) -> Array:
    return take(sums, count - 1)


def rounds_at_once(game: Game) -> int:
    """Each checkpoint costs a whole chunk, so close checkpoints get short ones."""
    return game.spacing
