"""Lets seeds that are played together skip work that most of them do not need.

`vmap` would do a branch's work for every seed. Here the seeds that need it take turns, each on its
own rows of the tile's arrays. The rest of the round stays side by side, so that one seed's wait
for memory or for a draw overlaps with the others'.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.extend import core

from banditjax.backends.jaxprs import bind, evaluate, is_pure
from banditjax.core.rounds import pytree, static
from banditjax.ops.numerics import materialize
from banditjax.ops.target import in_turns


def skipping(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, for a `vmap` over at most 32 seeds."""

    def rewritten(*args: Any) -> Any:
        with in_turns(True):
            closed, returned = jax.make_jaxpr(lambda: function(*args), return_shape=True)()
        return jax.tree.unflatten(jax.tree.structure(returned), evaluate(closed, [], _apply))

    return rewritten


def _apply(equation: Any, values: list[Any]) -> list[Any]:
    params, branches = equation.params, _branches(equation)
    if equation.primitive.name == "while" and is_pure(equation):
        tested = params["cond_nconsts"]
        fixed = tested + params["body_nconsts"]
        return lax.while_loop(
            lambda carry: evaluate(params["cond_jaxpr"], [*values[:tested], *carry], bind)[0],
            lambda carry: evaluate(params["body_jaxpr"], [*values[tested:fixed], *carry], _apply),
            values[fixed:],
        )
    if len(branches) != 2 or branches[0].eqns:  # the first must do nothing
        return bind(equation, values)
    branch = custom_vmap(lambda *values: bind(equation, values))
    branch.def_vmap(functools.partial(_by_turns, branches[0], branches[1]))
    return branch(*values)


def _branches(equation: Any) -> Sequence[core.ClosedJaxpr]:
    """Of a plain `cond`, and else none."""
    plain = equation.primitive.name == "cond" and not equation.params.get("branches_platforms")
    return equation.params["branches"] if plain and is_pure(equation) else ()


@pytree
class _Rows:
    """An array [seed, ...], of which a turn reads or writes one row where it lies.

    It is flat, since XLA does not update in place across a reshape.
    """

    flat: Array
    shape: tuple[int, ...] = static()  # of a row

    @classmethod
    def of(cls, array: Array) -> "_Rows":
        return cls(array.ravel(), array.shape[1:])

    def take(self, seed: Array) -> Array:
        size = math.prod(self.shape)
        return lax.dynamic_slice_in_dim(self.flat, seed * size, size).reshape(self.shape)

    def put(self, seed: Array, row: Any) -> "_Rows":
        row = jnp.asarray(row, self.flat.dtype).ravel()
        flat = lax.dynamic_update_slice_in_dim(self.flat, row, seed * len(row), 0)
        return _Rows(flat, self.shape)


def _by_turns(
    idle: core.ClosedJaxpr,
    work: core.ClosedJaxpr,
    width: int,
    batched: Sequence[bool],
    needed: Array,
    *values: Array,
) -> tuple[list[Array], list[bool]]:
    """The `cond`'s results [seed, ...], given which of its operands have that axis."""
    operands = [_Rows.of(x) if own else x for x, own in zip(values, batched[1:], strict=True)]
    start = [
        x if isinstance(x, _Rows) else _Rows.of(jnp.full((width, *aval.shape), x, aval.dtype))
        for x, aval in zip(evaluate(idle, operands, bind), work.out_avals, strict=True)
    ]

    def turn(loop: tuple[Array, list[_Rows]]) -> tuple[Array, list[_Rows]]:
        waiting, homes = loop
        seed = materialize(31 - lax.clz(waiting))
        return waiting ^ (1 << seed), _run(work, seed, _moved(operands, start, homes), homes)

    # A bit for each seed that waits for its turn.
    bits = jnp.where(needed > 0, 1 << jnp.arange(width, dtype=jnp.uint32), 0)
    _, ends = lax.while_loop(lambda loop: loop[0] != 0, turn, (bits.sum(dtype=jnp.uint32), start))
    return [rows.flat.reshape(width, *rows.shape) for rows in ends], [True] * len(ends)


def _run(
    closed: core.ClosedJaxpr, seed: Array, operands: Sequence[Any], homes: Sequence[_Rows | None]
) -> list[Any]:
    """One seed's results. Each that has a home is written there at once, and read from there."""
    outputs = closed.jaxpr.outvars
    # A value that is returned twice is written to its second home at the end.
    home_of = {x: home for x, home in zip(outputs, homes, strict=True) if type(x) is core.Var}
    written: list[Any] = []

    def read(value: Any) -> Any:
        return value.take(seed) if isinstance(value, _Rows) else value

    def write(value: Any, home: _Rows | None) -> Any:
        if home is None:
            return read(value)
        return home if value is home else home.put(seed, read(value))

    def apply(equation: Any, values: list[Any]) -> list[Any]:
        own = [home_of.get(var) for var in equation.outvars]
        written.extend(home for home in own if home is not None)
        if _branches(equation):
            return _branch(_branches(equation), seed, read(values[0]), values[1:], own)
        return list(map(write, bind(equation, list(map(read, values))), own))

    return [
        result if any(home is done for done in written) else write(result, home)
        for result, home in zip(evaluate(closed, operands, apply), homes, strict=True)
    ]


def _branch(
    branches: Any, seed: Array, index: Array, operands: Sequence[Any], homes: Sequence[_Rows | None]
) -> list[Any]:
    """A `cond` within a turn, as loops of one step or none. XLA would copy a `cond`'s arrays."""

    def step(branch: core.ClosedJaxpr, loop: tuple[Array, list[Any]]) -> tuple[Array, list[Any]]:
        now = [home and rows for home, rows in zip(homes, loop[1], strict=True)]
        return jnp.bool(False), _run(branch, seed, _moved(operands, homes, now), now)

    blanks = (jnp.zeros(aval.shape, aval.dtype) for aval in branches[0].out_avals)
    results = [home or blank for home, blank in zip(homes, blanks, strict=True)]
    for number, branch in enumerate(branches):
        loop = index == number, results
        _, results = lax.while_loop(lambda loop: loop[0], functools.partial(step, branch), loop)
    return results


def _moved(operands: Sequence[Any], before: Sequence[Any], after: Sequence[Any]) -> list[Any]:
    """The operands, with those that are homes taken from a loop's carry, or XLA would copy them."""
    moved = {id(old): new for old, new in zip(before, after, strict=True) if old is not None}
    return [moved.get(id(x), x) for x in operands]
