"""The comparator's running total.

All totals are of gaps: a mean loss less the least mean loss in that round. The shift cancels in
the regret and keeps the totals small. It also makes the "round" comparator's total zero.
"""

import functools
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from banditjax.core.rounds import Table, pytree, static
from banditjax.ops.numerics import RADIX, Total, in_chunks, materialize, padded, take
from banditjax.policies.advice import Advice, Constant, Deterministic
from banditjax.policies.policy_class import PolicyClass, as_columns

_DENSE_CELLS = 256  # up to this many, masking all cells is cheaper than a scatter
_FEW_CONTEXTS = 48  # up to this many, masking each one's row is cheaper than a scatter
_LARGEST_TABLE = 2**25  # float entries; past this, deterministic policies are looked up as needed
_LONGEST_PRODUCT = 256  # contexts in one float32 sum, before it joins a total in two parts


class Candidates:
    """The candidates of which the comparator is the best. An amount stands for some rounds."""

    @property
    def count(self) -> int:
        raise NotImplementedError

    def rates(self, context: Array) -> Array:
        """[..., candidate]: what each entry of an amount costs them."""
        raise NotImplementedError

    def cost(self, context: Array, amount: Array) -> Array:
        """[candidate]"""
        raise NotImplementedError

    def costs(self, contexts: Array, amounts: Array) -> Array:
        """[candidate]: the sum of each context's cost."""
        terms = amounts[..., None] * jax.vmap(self.rates)(contexts)
        return terms.sum(tuple(range(amounts.ndim)))


@pytree
class Tabled(Candidates):
    """For means that never change: an amount counts the rounds."""

    table: Table  # [context, candidate]

    @property
    def count(self) -> int:
        return np.shape(self.table)[1]

    def rates(self, context: Array) -> Array:
        return take(self.table, context).astype(jnp.float32)

    def cost(self, context: Array, amount: Array) -> Array:
        return amount * self.rates(context)


@pytree
class Advised(Candidates):
    """An amount is the rounds' summed gaps [action]."""

    advice: Advice

    @property
    def count(self) -> int:
        return padded(self.advice.num_policies)

    def rates(self, context: Array) -> Array:
        actions = jnp.arange(self.advice.num_actions, dtype=jnp.int32)
        return jax.vmap(self.advice.column, (None, 0))(context, actions)

    def cost(self, context: Array, amount: Array) -> Array:
        return self.advice.expected(context, amount)

    def costs(self, contexts: Array, amounts: Array) -> Array:
        if isinstance(self.advice, Constant):
            return self.cost(contexts[0], amounts.sum(0))
        if isinstance(self.advice, Deterministic):
            played = jnp.take(self.advice.actions, contexts, 0, mode="clip").astype(jnp.int32)
            return jnp.take_along_axis(amounts, played, 1, mode="clip").sum(0)
        return super().costs(contexts, amounts)


class Sums:
    """A comparator's sums, as plain reductions and products. A back end may bring its own."""

    def least(self, values: Array) -> Array:
        return values.min()

    def by_context(self, wanted: Array, contexts: Array, amounts: Array) -> Array:
        """For each context that is `wanted`, the sum of its amounts."""
        same = wanted[:, None] == contexts[None, :]
        return jnp.where(
            same.reshape(same.shape + (1,) * (amounts.ndim - 1)), amounts[None], 0
        ).sum(1)

    def add_by_context(self, totals: Array, contexts: Array, amounts: Array) -> Array:
        """Adds amounts [round, action] to totals [action, context]."""
        every = jnp.arange(totals.shape[1], dtype=jnp.int32)
        return totals + jax.vmap(functools.partial(self.by_context, every, contexts), 1)(amounts)

    def charge(
        self, candidates: Candidates, totals: Array, contexts: Array, amounts: Array
    ) -> Array:
        """Adds the costs of a few rounds to the candidates' totals."""
        return totals + candidates.costs(contexts, amounts)

    def charge_shared(
        self, candidates: Candidates, totals: Array, contexts: Array, amounts: Array
    ) -> Array:
        """`charge`, where all seeds have the same contexts, so that one product serves them."""
        return totals + jnp.tensordot(amounts, jax.vmap(candidates.rates)(contexts), amounts.ndim)

    def contexts_at_once(self, entries: int) -> int:
        """For `charge_shared`, given the entries of one context's rates."""
        return max(1, min(_LONGEST_PRODUCT, _LARGEST_TABLE // entries))


class Comparator:
    """Rounds are entered a few at a time, with `amounts` of zero for those that do not count."""

    needs_gaps: bool  # whether a round's amount is its gaps [action], rather than 1

    def init(self) -> Any:
        raise NotImplementedError

    def add(self, totals: Any, contexts: Array, amounts: Array, sums: Sums) -> Any:
        raise NotImplementedError

    def settle(self, totals: Any) -> Any:
        """Must follow every block of rounds, or sooner."""
        return totals

    def best(self, totals: Any, sums: Sums) -> Array:
        raise NotImplementedError


@pytree
class Running(Comparator):
    """A total per candidate: a pass over them each round."""

    candidates: Candidates
    needs_gaps: bool = static()

    def init(self) -> Total:
        return Total.zeros(self.candidates.count)

    def add(self, totals: Total, contexts: Array, amounts: Array, sums: Sums) -> Total:
        charged = sums.charge(self.candidates, totals.low, contexts, amounts)
        chex.assert_equal_shape([charged, totals.low])
        return totals._replace(low=charged)

    def settle(self, totals: Total) -> Total:
        return totals.settle()

    def best(self, totals: Total, sums: Sums) -> Array:
        return sums.least(totals.value)


@pytree
class Deferred(Comparator):
    """A total per context: a pass over the candidates for each context at each checkpoint."""

    candidates: Candidates
    needs_gaps: bool = static()
    shape: tuple[int, ...] = static()  # [context] or [context, action]

    def init(self) -> Total:
        return Total.zeros(self.shape)

    def add(self, totals: Total, contexts: Array, amounts: Array, sums: Sums) -> Total:
        if totals.high.size <= _DENSE_CELLS:
            every = jnp.arange(self.shape[0], dtype=jnp.int32)
            return totals.add(sums.by_context(every, contexts, amounts)).settle()
        return _add_to_rows(totals, contexts, amounts, sums)[0]

    def best(self, totals: Total, sums: Sums) -> Array:
        chunk = sums.contexts_at_once(totals.high[0].size * self.candidates.count)

        def add(costs: Total, contexts: Array, amounts: Array) -> Total:
            charged = sums.charge_shared(self.candidates, costs.low, contexts, amounts)
            chex.assert_equal_shape([charged, costs.low])
            return Total(costs.high, materialize(charged)).settle()

        # Under `shard_map`, zeros like the totals vary from device to device as they do.
        zeros = jnp.zeros_like(totals.high, shape=self.candidates.count)
        return sums.least(in_chunks(add, Total(zeros, zeros), totals.high, chunk).high)


@pytree
class EachContext(Comparator):
    """Totals [context, action], and the sum over contexts of their least, kept up to date."""

    needs_gaps = True
    shape: tuple[int, int] = static()

    def init(self) -> tuple[Total, Total]:
        return Total.zeros(self.shape), Total.zeros()

    def add(self, totals: Any, contexts: Array, amounts: Array, sums: Sums) -> tuple[Total, Total]:
        cells, before, after = _add_to_rows(totals[0], contexts, amounts, sums)
        rises = jax.vmap(sums.least)(after) - jax.vmap(sums.least)(before)
        repeated = jnp.tril(contexts[:, None] == contexts[None, :], -1).any(1)
        return cells, totals[1].add(jnp.where(repeated, 0, rises).sum()).settle()

    def best(self, totals: Any, sums: Sums) -> Array:
        return totals[1].high


@pytree
class FewContexts(Comparator):
    """`EachContext`, where masking all totals [action, context] is cheaper than a scatter.

    They are split by action into parts that are small enough to keep seeds side by side.
    """

    needs_gaps = True
    shape: tuple[int, int] = static()  # [context, action]

    @property
    def _parts(self) -> list[range]:
        contexts, actions = self.shape
        size = _DENSE_CELLS // contexts
        return [range(actions)[first : first + size] for first in range(0, actions, size)]

    def init(self) -> list[Total]:
        return [Total.zeros((len(part), self.shape[0])) for part in self._parts]

    def add(self, totals: Any, contexts: Array, amounts: Array, sums: Sums) -> list[Total]:
        parts = (amounts[:, part.start : part.stop] for part in self._parts)
        return [
            Total(total.high, sums.add_by_context(total.low, contexts, part))
            for total, part in zip(totals, parts, strict=True)
        ]

    def settle(self, totals: Any) -> list[Total]:
        return [total.settle() for total in totals]

    def best(self, totals: Any, sums: Sums) -> Array:
        each = (total.value.min(0) for total in totals)
        return functools.reduce(jnp.minimum, each).sum()


def _add_to_rows(
    totals: Total, contexts: Array, amounts: Array, sums: Sums
) -> tuple[Total, Array, Array]:
    """The new totals, and the high parts of the contexts' rows before and after."""
    chex.assert_shape(amounts, (len(contexts), *totals.high.shape[1:]))
    before = jax.tree.map(lambda table: materialize(table.at[contexts].get(mode="clip")), totals)
    after = before.add(sums.by_context(contexts, contexts, amounts)).settle()
    # Rounds that share a context write the same row, so their order does not matter.
    totals = jax.tree.map(
        lambda table, rows: table.at[contexts].set(rows, mode="clip"), totals, after
    )
    return totals, before.high, after.high


def comparator_for(
    comparator: str,
    shape: tuple[int, int],
    gaps: np.ndarray | None,
    policies: PolicyClass | None,
    rounds: np.ndarray,
) -> Comparator | None:
    """None where the comparator's total gap is always zero.

    `shape` is [context, action]. Given `gaps` of that shape, it is right for those gaps alone.
    """
    contexts, actions = shape
    if comparator == "context" and contexts == 1:
        comparator = "action"
    if comparator == "round":
        return None
    if gaps is not None and (comparator == "context" or (comparator, contexts) == ("action", 1)):
        return None
    if comparator == "context":
        few = contexts <= _FEW_CONTEXTS and actions <= RADIX
        return FewContexts(shape) if few else EachContext(shape)
    given = policies if comparator == "policy" else None
    candidates: Candidates
    cells: tuple[int, ...]
    if gaps is not None and (table := _gap_table(gaps, given)) is not None:
        candidates, cells = Tabled(table), (contexts,)
    elif given is not None:
        candidates, cells = Advised(given.advice), (contexts, actions)
    else:
        return best_constant(actions)
    if contexts * len(rounds) <= rounds[-1]:
        return Deferred(candidates, len(cells) == 2, cells)
    return Running(candidates, len(cells) == 2)


def best_constant(count: int) -> Comparator:
    """The least total of any one of `count` gaps."""
    return Running(Advised(Constant(count, count)), needs_gaps=True)


def _gap_table(gaps: np.ndarray, policies: PolicyClass | None) -> np.ndarray | None:
    """[context, candidate], unless that would expand a large deterministic class to floats."""
    if policies is None:
        return as_columns(gaps.T)
    if policies.deterministic and len(gaps) * padded(policies.size) > _LARGEST_TABLE:
        return policies.expected(gaps, np.uint8) if (gaps % 1 == 0).all() else None
    table = policies.expected(gaps)
    return table.min(1, keepdims=True) if len(table) == 1 else table
