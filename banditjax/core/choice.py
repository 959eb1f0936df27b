"""A learner's move, and how it waits for its loss."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from banditjax.core.rounds import State, pytree
from banditjax.ops.mapping import map_rows
from banditjax.ops.numerics import take

T = TypeVar("T")


class Choice(NamedTuple):
    """A learner's move."""

    action: Array
    probability_of: Callable[[Array], Array] | None = None  # None where there is no closed form
    memo: Any = None  # for `update`: a record of what was played, or a `Cache`

    @property
    def probability(self) -> Array:
        """Of the action played, or NaN."""
        if self.probability_of is None:
            return jnp.float32(jnp.nan)
        return self.probability_of(self.action)

    def knowing(self, probability: Array) -> "Choice":
        """The same choice, whose `probability` need not be worked out again."""
        law, played = self.probability_of, self.action
        return self._replace(
            probability_of=law and (lambda action: probability if action is played else law(action))
        )

    def freeze(self, num_actions: int | None = None) -> "Choice":
        """The same choice as a pytree of arrays, which can wait in a queue for a late `update`.

        It keeps the probabilities of `num_actions` actions. Without that, it keeps only the one
        of the action played, and gives NaN for any other. Choices in the memo are frozen too.
        """

        def frozen(node: Any) -> Any:
            if isinstance(node, Choice):
                return node.freeze(num_actions)
            if not isinstance(node, Array | np.ndarray | np.generic | int | float):
                raise ValueError(
                    f"with a delay or batches, a choice's memo must be arrays, not {node!r:.60}"
                )
            return jnp.asarray(node)

        law, action = self.probability_of, jnp.asarray(self.action)
        if law is not None:
            every = map_rows(law, jnp.arange(num_actions, dtype=jnp.int32)) if num_actions else None
            law = _FrozenLaw(action, jnp.asarray(self.probability), every)
        return Choice(action, law, jax.tree.map(frozen, self.memo, is_leaf=_is_choice))

    def thaw(self) -> "Choice":
        """A frozen choice after its wait. Its `probability` then reads no other action's."""
        law = self.probability_of
        memo = jax.tree.map(
            lambda x: x.thaw() if _is_choice(x) else x, self.memo, is_leaf=_is_choice
        )
        return Choice(law.played if isinstance(law, _FrozenLaw) else self.action, law, memo)


def _is_choice(node: Any) -> bool:
    return isinstance(node, Choice)


@pytree
class _FrozenLaw:
    played: Array
    probability: Array
    probabilities: Array | None  # [action]

    def __call__(self, action: Array) -> Array:
        if action is self.played:
            return self.probability
        if self.probabilities is None:
            return jnp.where(action == self.played, self.probability, jnp.nan)
        return (
            jnp.asarray(self.probabilities)[action]
            if jnp.ndim(action)
            else take(self.probabilities, action)
        )


class Cache:
    """A memo of what `choose` worked out from `state`. It holds for those very arrays only.

    As a pytree it is empty, so it takes no room in a frozen choice, and is gone after a wait.
    """

    def __init__(self, state: State = None, value: Any = None) -> None:
        self.arrays, self.value = jax.tree.leaves(state), value


jax.tree_util.register_pytree_node(Cache, lambda _: ((), None), lambda *_: Cache())


def is_current(memo: Any, state: State) -> bool:
    """Whether `memo` is a cache of this state, so that no other update has come between."""
    arrays = memo.arrays if isinstance(memo, Cache) else []
    return bool(arrays) and list(map(id, arrays)) == list(map(id, jax.tree.leaves(state)))


def recall(memo: Any, state: State, work_out: Callable[[], T]) -> T:
    """work_out(), for which `memo` stands in if it is a cache of this state."""
    return memo.value if is_current(memo, state) else work_out()
