"""What a run keeps at its checkpoints, beside regret and loss."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from banditjax.core import checks
from banditjax.core.rounds import pytree, static
from banditjax.engine.comparator import Comparator, Sums
from banditjax.ops.numerics import Total, keep_rows, materialize

PULLS, SWITCHES, OPTIMAL, REALISED = BUILT_IN = "pulls", "switches", "optimal", "realised_regret"
IN_LOSS_UNITS = "regret", "loss", REALISED
_DENSE_ACTIONS = 256  # up to this many, masking all counts is cheaper than a scatter


class Form(NamedTuple):
    """Of one seed's record at one checkpoint."""

    name: str
    shape: tuple[int, ...]
    dtype: str


class Realised(NamedTuple):
    """A round's drawn losses, less the least of them."""

    gap: Array
    context: Array | None
    gaps: Array | None  # as the comparator takes them


@pytree
class Recorder:
    """Built-in records add up each round's terms. A report is read from its checkpoint's round."""

    comparator: Comparator | None  # of the losses drawn
    names: tuple[str, ...] = static()
    num_actions: int = static()
    reported: tuple[Form, ...] = static()

    @property
    def reports(self) -> tuple[str, ...]:
        return tuple(name for name in self.names if name not in BUILT_IN)

    @property
    def forms(self) -> list[Form]:
        built_in = (
            Form(
                name,
                (self.num_actions,) * (name == PULLS),
                "float32" if name == REALISED else "int32",
            )
            for name in self.names
            if name in BUILT_IN
        )
        return [*built_in, *self.reported]

    def terms(self, action: Array, previous: Any, gap: Array, realised: Any) -> dict[str, Any]:
        """One round's. `previous` is the action before, or -1."""
        terms = {PULLS: action, OPTIMAL: (gap == 0).astype(jnp.int32), REALISED: realised}
        if previous is not None:
            terms[SWITCHES] = ((previous >= 0) & (previous != action)).astype(jnp.int32)
        return {name: terms[name] for name in self.names if name in BUILT_IN}

    def chosen(self, of_rule: Any, of_nature: Any) -> dict[str, Array]:
        """The reports that were asked for, in 32 bits."""
        for reports in of_rule, of_nature:
            if not isinstance(reports, Mapping):
                raise ValueError(f"report must return a dict of arrays, not {reports!r:.60}")
        offered = [*BUILT_IN, *of_rule, *of_nature]
        chosen = {}
        for name in self.reports:
            checks.option("record", name, offered)
            if name in IN_LOSS_UNITS or offered.count(name) > 1:
                raise ValueError(f"two records are named {name!r}; rename one in its `report`")
            value = jnp.asarray((of_rule if name in of_rule else of_nature)[name])
            if not value.size:
                raise ValueError(f"the record {name!r} is empty")
            whole = not jnp.issubdtype(value.dtype, jnp.floating)
            chosen[name] = value.astype(jnp.int32 if whole else jnp.float32)
        return chosen

    def init(self) -> dict[str, Any]:
        counts = (form for form in self.forms if form.name in (PULLS, SWITCHES, OPTIMAL))
        totals: dict[str, Any] = {form.name: jnp.zeros(form.shape, jnp.int32) for form in counts}
        if REALISED in self.names:
            totals[REALISED] = Total.zeros(), self.comparator and self.comparator.init()
        return totals

    def add(self, totals: Any, terms: Any, counted: Array, sums: Sums) -> dict[str, Any]:
        """Enters those of a few rounds' terms that are `counted`."""

        def added(name: str, total: Any, term: Any) -> Any:
            if name == PULLS and self.num_actions > _DENSE_ACTIONS:
                return total.at[term].add(counted.astype(jnp.int32), mode="clip")
            if name == PULLS:
                actions = jnp.arange(self.num_actions, dtype=jnp.int32)
                pulls = sums.by_context(actions, term, counted.astype(jnp.float32))
                return total + pulls.astype(jnp.int32)
            if name != REALISED:
                return total + keep_rows(term, counted).sum(dtype=jnp.int32)
            gap, best = total[0].add(keep_rows(term.gap, counted).sum()).settle(), None
            if self.comparator:
                amounts = materialize(keep_rows(term.gaps, counted))
                entered = self.comparator.add(total[1], term.context, amounts, sums)
                best = self.comparator.settle(entered)
            return gap, best

        return {name: added(name, total, terms[name]) for name, total in totals.items()}

    def point(self, totals: Any, reports: dict[str, Array], sums: Sums) -> dict[str, Array]:
        point = {**totals, **reports}
        if REALISED in totals:
            gap, best = totals[REALISED]
            point[REALISED] = gap.high - (
                self.comparator.best(best, sums) if self.comparator else 0
            )
        return point


def check_names(record: Any) -> tuple[str, ...]:
    names = [record] if isinstance(record, str) else record
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ValueError(f'record must be a list of names, such as ["pulls"], not {record!r:.60}')
    return tuple(sorted(set(names)))
