"""The plain loop, which says what a simulation means. The back ends are tested against it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from numpy.typing import ArrayLike

from banditjax.core.environment import Environment
from banditjax.core.learner import Learner
from banditjax.core.rounds import State
from banditjax.engine.comparator import Sums
from banditjax.engine.game import BLOCK, Game, GameState, Record, Trace
from banditjax.engine.records import IN_LOSS_UNITS
from banditjax.engine.setting import Setting
from banditjax.engine.streams import seed_key
from banditjax.ops.numerics import Total, put, take


class Rollout(NamedTuple):
    """One seed's game, in float32 and in the environment's own units."""

    regret: Array  # [checkpoint]; NaN after a fault
    loss: Array  # [checkpoint], cumulative; NaN after a fault
    records: dict[str, Array]  # by name, each [checkpoint, ...]
    state: State  # the rule's, at the horizon
    log_probability: Array  # of all the actions played; NaN if the rule has no closed form
    fault: Array  # 0, or 1 + the index in `FAULTS` of the first
    trace: Trace | None  # each [round], if the game was made with trace=True


def game(
    learner: Learner,
    env: Environment,
    policies: ArrayLike | None = None,
    *,
    horizon: int | None = None,
    checkpoints: int | str | Sequence[int] = 100,
    comparator: str | None = None,
    delay: int | Sequence[float] = 0,
    batch: int | Sequence[int] = 1,
    graph: ArrayLike | str | None = None,
    record: Sequence[str] = (),
    trace: bool = False,
) -> Game:
    """Checks and tunes as `simulate` does, and gives a pytree whose `rollout` is a pure function.

    >>> import banditjax as bj
    >>> pure = game(bj.exp3(), bj.envs.stochastic([0.4, 0.6]), horizon=1000)
    >>> jax.jit(jax.vmap(pure.rollout))(jnp.arange(8)).regret.shape
    (8, 100)
    """
    options: dict[str, Any] = {"checkpoints": checkpoints, "comparator": comparator}
    options |= {"delay": delay, "batch": batch, "graph": graph, "record": record}
    return Setting(env, policies, horizon=horizon, **options).game(learner, trace=trace)


def rollout(game: Game, seed: Any) -> Rollout:
    """Plays one seed to the horizon."""
    if (readout := game.readout) is None:
        raise ValueError("only a game from banditjax.game has a horizon to roll out to")
    game.nature.check_sizes(game.num_contexts, game.num_actions, readout.horizon)
    game, key = jax.tree.map(jnp.asarray, game), seed_key(seed)
    at_start, in_round, *_ = game.outline()
    vary = _varying_like(game, key)

    def step(carry: _Carry, _: None) -> tuple[_Carry, Trace | None]:
        number = carry.played + 1
        state, record = game.play(carry.state, number, in_round.draw(key, number))
        state = lax.cond(number % BLOCK == 0, lambda: vary(game.settle(state)), lambda: vary(state))
        score = vary(carry.score.after(game, record))
        # A checkpoint's slot is overwritten in each round, for the last time in its own.
        due = number == take(readout.rounds, carry.slot)
        point = lax.cond(due, lambda: vary(score.point(game, record)), lambda: vary(_blank(game)))
        curves = jax.tree.map(lambda curve, x: put(curve, carry.slot, x), carry.curves, point)
        return _Carry(number, state, score, curves, carry.slot + jnp.int32(due)), record.trace

    # Accelerators multiply float32 matrices in TF32 or bfloat16 unless told otherwise.
    with jax.default_matmul_precision("highest"):
        start = (
            game.start(at_start.draw(key, 0)),
            _Score.zeros(game),
            _blank(game, len(readout.rounds)),
        )
        carry = vary(_Carry(jnp.int32(0), *start, jnp.int32(0)))
        end, trace = lax.scan(step, carry, length=readout.horizon)
    return _in_users_units(game, end, trace)


class _Score(NamedTuple):
    gap: Total
    loss: Total
    log_probability: Total
    comparator: Any  # its totals
    recorder: Any  # its totals
    fault: Array

    @classmethod
    def zeros(cls, game: Game) -> "_Score":
        best, recorded = (part and part.init() for part in (game.comparator, game.recorder))
        return cls(Total.zeros(), Total.zeros(), Total.zeros(), best, recorded, jnp.int32(0))

    def after(self, game: Game, record: Record) -> "_Score":
        rounds = record.context, record.gaps, record.terms, jnp.bool_(True)
        contexts, gaps, terms, counted = jax.tree.map(lambda value: value[None], rounds)
        best = game.comparator and game.comparator.add(self.comparator, contexts, gaps, Sums())
        return _Score(
            self.gap.add(record.gap).settle(),
            self.loss.add(record.loss).settle(),
            self.log_probability.add(jnp.log(record.probability)).settle(),
            game.comparator and game.comparator.settle(best),
            game.recorder and game.recorder.add(self.recorder, terms, counted, Sums()),
            jnp.where(self.fault > 0, self.fault, record.fault),
        )

    def point(self, game: Game, record: Record) -> dict[str, Array]:
        totals = self.gap, self.loss, self.comparator, self.recorder
        return game.point(*totals, record.reports, Sums())


class _Carry(NamedTuple):
    played: Array  # rounds
    state: GameState
    score: _Score
    curves: dict[str, Array]  # by name, each [checkpoint, ...]
    slot: Array  # the next checkpoint


def _blank(game: Game, *shape: int) -> dict[str, Array]:
    return {form.name: jnp.zeros((*shape, *form.shape), form.dtype) for form in game.curves}


def _in_users_units(game: Game, end: _Carry, trace: Trace | None) -> Rollout:
    assert game.readout is not None
    rounds, offset, scale = game.readout.rounds, game.readout.offset, game.readout.scale
    records, score = dict(end.curves), end.score
    for name in sorted(records.keys() & IN_LOSS_UNITS):
        records[name] = jnp.where(score.fault > 0, jnp.nan, scale * records[name])
    regret, loss = records.pop("regret"), records.pop("loss") + offset * rounds.astype(jnp.float32)
    trace = trace and trace._replace(loss=offset + scale * trace.loss)
    log_probability = score.log_probability.high
    return Rollout(regret, loss, records, end.state.rule, log_probability, score.fault, trace)


def _varying_like(*inputs: Any) -> Callable[[Any], Any]:
    """Under `shard_map`, a loop's carry must be marked as varying from device to device."""

    def axes(leaf: Any) -> frozenset:
        return jax.typeof(leaf).manual_axis_type.varying

    every = frozenset().union(*map(axes, jax.tree.leaves(inputs)))

    def mark(leaf: Any) -> Any:
        missing = tuple(every - axes(leaf))
        return lax.pcast(leaf, missing, to="varying") if missing else leaf

    return lambda tree: jax.tree.map(mark, tree)
