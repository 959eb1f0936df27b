"""A checked policy class on the host, and the tables made from it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from banditjax.core import checks, limits
from banditjax.core.cores import in_slices
from banditjax.ops.numerics import aligned_zeros, padded
from banditjax.policies.advice import Deterministic, Stochastic

_AXES = "; the axes are [policy, context, action]"


@dataclass(frozen=True, eq=False)
class PolicyClass:
    advice: Stochastic | Deterministic  # holding NumPy arrays
    num_contexts: int

    @property
    def size(self) -> int:
        return self.advice.num_policies

    @property
    def num_actions(self) -> int:
        return self.advice.num_actions

    @cached_property
    def values(self) -> np.ndarray:
        """A view: probabilities [policy, context, action], or actions [policy, context]."""
        if isinstance(self.advice, Deterministic):
            return np.asarray(self.advice.actions).T[: self.size]
        return np.asarray(self.advice.rows)[:, :, : self.num_actions]

    @property
    def deterministic(self) -> bool:
        return isinstance(self.advice, Deterministic)

    def expected(self, values: np.ndarray, dtype: type = np.float32) -> np.ndarray:
        """[context, padded policy]: each policy's mean of `values[context, action]`."""
        advice = self.advice
        means: np.ndarray = aligned_zeros((self.num_contexts, padded(self.size)), dtype)

        def fill(part: slice) -> None:
            if isinstance(advice, Deterministic):
                rows: np.ndarray = values[part].astype(dtype)
                starts = np.arange(0, rows.size, self.num_actions)[:, None]
                means[part] = rows.take(advice.actions[part] + starts)
            else:
                means[part] = (values[part, None, :] @ advice.columns[part])[:, 0]

        in_slices(fill, self.num_contexts, self._entries_per_context)
        return means

    def mixture(self, weights: np.ndarray) -> np.ndarray:
        """[context, action]: how a policy drawn from `weights[context, policy]` plays."""
        if self.deterministic:
            pairs = zip(self.values.T, weights, strict=True)
            return np.stack([np.bincount(*pair, minlength=self.num_actions) for pair in pairs])
        return np.einsum("cn,nck->ck", weights, self.values, dtype=np.float64)

    @cached_property
    def playable(self) -> np.ndarray:
        """[context, action]: whether some policy can play it."""
        if isinstance(self.advice, Stochastic):
            return np.asarray(self.advice.columns).max(2) > 0
        actions = np.asarray(self.advice.actions)
        played = np.zeros((self.num_contexts, self.num_actions), bool)

        def mark(part: slice) -> None:
            rows = played[part]
            rows.ravel()[actions[part] + np.arange(0, rows.size, self.num_actions)[:, None]] = True

        in_slices(mark, self.num_contexts, self._entries_per_context)
        return played

    @cached_property
    def ignores_context(self) -> bool:
        return all((policy == policy[:1]).all() for policy in self.values)

    @cached_property
    def has_uniform(self) -> bool:
        if self.deterministic:
            return self.num_actions == 1
        errors = (np.abs(policy * self.num_actions - 1).max() for policy in self.values)
        return any(error < 1e-6 for error in errors)

    @cached_property
    def has_every_constant(self) -> bool:
        maps = self._maps
        return len(np.unique(maps[(maps == maps[:, :1]).all(1), 0])) == self.num_actions

    @cached_property
    def has_every_map(self) -> bool:
        count = self.num_actions ** min(self.num_contexts, 64)
        return self.size >= count and len(np.unique(self._maps, axis=0)) == count

    @property
    def _maps(self) -> np.ndarray:
        """[policy, context]: the deterministic members."""
        if self.deterministic:
            return self.values
        return self.values[(self.values.max(2) == 1).all(1)].argmax(2)

    @property
    def _entries_per_context(self) -> int:
        return self.size * (8 if self.deterministic else self.num_actions)


def check_policies(
    policies: ArrayLike | PolicyClass, num_actions: int | None = None
) -> PolicyClass:
    """Integer policies get `num_actions` actions, by default as many as they use."""
    if isinstance(policies, PolicyClass):
        return policies
    values = checks.array("policies", policies, "policy, context, action", "policy, context")
    count, contexts = values.shape[:2]
    checks.integer("the number of policies", count, high=limits.MAX_POLICIES)
    if values.ndim == 2:
        if values.dtype.kind == "f":
            raise ValueError(
                "policies with two axes must be integers, the action of each [policy, context]; "
                "probabilities need three, [policy, context, action]"
            )
        values = checks.indices("policies", values, num_actions or limits.MAX_ACTIONS)
        return PolicyClass(_deterministic(values, num_actions or int(values.max()) + 1), contexts)
    actions = checks.integer("the number of actions", values.shape[2], high=limits.MAX_ACTIONS)
    limits.require_table(padded(count) * contexts * padded(actions), 16, "policies")
    chosen = _one_hot_actions(values)
    advice = _stochastic(values) if chosen is None else _deterministic(chosen, actions)
    return PolicyClass(advice, contexts)


def _one_hot_actions(values: np.ndarray) -> np.ndarray | None:
    """[policy, context], if every row is exactly one-hot."""
    count, contexts, actions = values.shape
    chosen = np.empty((count, contexts), np.uint16)

    def find(part: slice) -> bool:
        rows = values[part].reshape(-1, actions)
        if np.count_nonzero(rows != 0) != len(rows):
            return False
        with np.errstate(all="ignore"):  # the place of any other entry than a 1 fails below
            places = (rows @ np.arange(actions, dtype=np.float32)).astype(int).clip(0, actions - 1)
        chosen[part] = places.reshape(-1, contexts)
        return (rows.take(places + np.arange(0, rows.size, actions)) == 1).all()

    one_hot = find(slice(1)) and all(in_slices(find, count, contexts * actions))
    return chosen if one_hot else None


def _deterministic(chosen: np.ndarray, num_actions: int) -> Deterministic:
    count, contexts = chosen.shape
    dtype = np.min_scalar_type(num_actions - 1)
    limits.require_table(padded(count) * contexts, 2 * dtype.itemsize, "policies")
    return Deterministic(count, num_actions, as_columns(chosen, dtype))


def _stochastic(values: np.ndarray) -> Stochastic:
    count, contexts, actions = values.shape
    rows = aligned_zeros((count, contexts, padded(actions)), np.float32)
    sums = np.empty((count, contexts), np.float32)

    def normalise(part: slice) -> bool:
        with np.errstate(all="ignore"):  # bad rows are reported below
            block = values[part].astype(np.float32, copy=False)
            sums[part] = (block.reshape(-1, actions) @ np.ones(actions, np.float32)).reshape(
                -1, contexts
            )
            np.divide(block, sums[part, :, None], out=rows[part, :, :actions])
        return block.min() >= 0

    if not all(in_slices(normalise, count, contexts * actions)):
        checks.within("policies", values, 0, 1 + checks.ROUNDING)
    checks.sums_to_one("policies", sums, _AXES)
    return Stochastic(count, actions, as_columns(rows[:, :, :actions]), rows)


def as_columns(values: np.ndarray, dtype: DTypeLike = np.float32) -> Any:
    """Moves the policy axis last, and pads it with the last policy."""
    count = len(values)
    out = aligned_zeros((*values.shape[1:], padded(count)), dtype)

    def move(part: slice) -> None:
        for start in range(0, count, 1024):  # a strip that, once it is compact, fits in cache
            strip = np.moveaxis(np.ascontiguousarray(values[start : start + 1024, part]), 0, -1)
            out[part, ..., start : start + strip.shape[-1]] = strip
        out[part, ..., count:] = out[part, ..., count - 1 : count]

    in_slices(move, len(out), out[0].size)
    return out
