"""Applies a function to rows, in a form that every target takes."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from banditjax.ops.numerics import put_each, take_each
from banditjax.ops.target import for_cpu, in_gpu_kernel

T = TypeVar("T")


def map_rows(function: Callable[..., Any], *arrays: Array) -> Any:
    """`vmap`. The GPU kernel takes a loop, but not the gather that `vmap` makes of a lookup."""
    if in_gpu_kernel.value:
        return lax.map(lambda rows: function(*rows), arrays)
    return jax.vmap(function)(*arrays)


def change_row(change: Callable[[T], T], tables: T, index: Array) -> T:
    """The tables with row `index` changed. On an accelerator a mask takes fewer kernels."""
    if for_cpu.value:
        return put_each(tables, index, change(take_each(tables, index)))

    def if_chosen(rows: T, own: Array) -> T:
        return jax.tree.map(functools.partial(jnp.where, own == index), change(rows), rows)

    count = len(jax.tree.leaves(tables)[0])
    return jax.vmap(if_chosen)(tables, jnp.arange(count, dtype=jnp.int32))
