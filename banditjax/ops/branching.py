"""Control flow that saves work where it can. Seeds side by side must all take the same path."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from banditjax.ops.target import in_turns, loops_are_cheap, unbatched

T = TypeVar("T")


def shortcut(applies: Array, quick: Callable[[], T], full: Callable[[], T]) -> T:
    """full(), for which quick() can stand in where it `applies`. `quick` must draw nothing."""
    # In the other order, XLA copies the arrays that `quick` returns unchanged.
    return lax.cond(~applies, full, quick) if unbatched.value or in_turns.value else full()


def loop_while(step: Callable[[T], T], far: Callable[[T], Array], start: T, most: int | Array) -> T:
    """Steps while the value is `far` from the answer, and at most `most` times."""

    def unfinished(carry: tuple[Array, T]) -> Array:
        return (carry[0] < most) & far(carry[1])

    def counted(carry: tuple[Array, T]) -> tuple[Array, T]:
        return carry[0] + 1, step(carry[1])

    return lax.while_loop(unfinished, counted, (jnp.int32(0), start))[1]


def converge(step: Callable[[T], T], far: Callable[[T], Array], start: T, most: int) -> T:
    """`loop_while` inside a round, for a few steps that do no harm once the value is near."""
    if loops_are_cheap():
        return loop_while(step, far, start, most)
    for _ in range(most):
        start = step(start)
    return start


def repeat_while(step: Callable[[T], T], far: Callable[[T], Array], start: T, most: int) -> T:
    """`loop_while` inside a round, for many steps. It stops at the same one on every platform."""
    if loops_are_cheap():
        return loop_while(step, far, start, most)

    def if_far(value: T, _: None) -> tuple[T, None]:
        return jax.tree.map(functools.partial(jnp.where, far(value)), step(value), value), None

    return lax.scan(if_far, start, length=most)[0]
