"""The compiled loop: a run of blocks of rounds, for one tile of seeds."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from banditjax.backends.backend import Backend
from banditjax.backends.tiles import Tile
from banditjax.engine.game import BLOCK, Game, GameState, Record, Trace
from banditjax.engine.learner_totals import LearnerTotals
from banditjax.engine.streams import WordCounts
from banditjax.ops.numerics import keep_rows, materialize, put, take

SLOTS = 100  # checkpoints that a segment can hold; at least BLOCK
TRACED_BLOCKS = 40  # blocks that a segment can hold when it keeps a trace


class Carry(NamedTuple):
    state: GameState
    learner: LearnerTotals
    totals: tuple[Any, Any]  # the comparator's and the recorder's


class Output(NamedTuple):
    curves: dict[str, Any]  # by name, each [slot, ...]
    trace: Trace | None  # each [block, round]


@dataclass(frozen=True)
class Loop:
    backend: Backend
    tile: Tile
    start_words: WordCounts
    round_words: WordCounts

    def start(self, game: Game, keys: Any) -> Carry:
        def start_one(game: Game, key: Array) -> Carry:
            state = game.start(self.start_words.draw(key, 0))
            totals = (
                game.comparator and game.comparator.init(),
                game.recorder and game.recorder.init(),
            )
            return Carry(state, LearnerTotals.zeros(), totals)

        return self.tile.map(start_one, game, keys)

    def run(
        self, game: Game, keys: Any, carry: Carry, first: Array, stop: Array, marks: Array
    ) -> tuple[Carry, Output]:
        """Plays blocks `first` to `stop` − 1 and reads the regret at the rounds in `marks`.

        A round past the horizon is played like any other, and never read.
        """

        def block(index: Array, loop: tuple[Carry, Output, Array]) -> tuple[Carry, Output, Array]:
            (state, learner, totals), output, slot = loop
            played = index * BLOCK
            state, records = self.backend.play_block(
                self.tile, self.round_words, game, keys, state, played
            )
            if game.traced:
                output = output._replace(trace=_store(output.trace, index - first, records.trace))

            sums = [
                self.tile.map(self.backend.summable, terms) for terms in (records.gap, records.loss)
            ]

            def learner_after(count: Any) -> Any:
                firsts = (self.tile.map(self.backend.sum_of_first, terms, count) for terms in sums)
                return self.tile.map(LearnerTotals.after, learner, *firsts)

            def due(reading: tuple) -> Array:
                return take(marks, reading[2]) <= played + BLOCK

            def read(reading: tuple) -> tuple:
                totals, curves, slot, entered = reading
                upto = take(marks, slot) - played
                totals = self._enter(game, totals, records, entered, upto)
                reports = jax.tree.map(lambda values: take(values, upto - 1), records.reports)
                point = self.tile.map(self._point, game, learner_after(upto), totals, reports)
                return totals, _store(curves, slot, point), slot + 1, upto

            reading = totals, output.curves, slot, jnp.int32(0)
            totals, curves, slot, entered = lax.while_loop(due, read, reading)
            totals = self._enter(game, totals, records, entered, jnp.int32(BLOCK))
            if comparator := game.comparator:
                totals = self.tile.map(type(comparator).settle, comparator, totals[0]), totals[1]
            noted = self.tile.map(LearnerTotals.note, learner_after(BLOCK), records.fault, played)
            return Carry(state, noted, totals), Output(curves, output.trace), slot

        curves = {name: self._blank(dtype, shape, SLOTS) for name, shape, dtype in game.curves}
        trace = None
        if game.traced:
            types = jnp.int32, jnp.int32, jnp.float32, jnp.float32
            trace = Trace(*(self._blank(dtype, (), TRACED_BLOCKS, BLOCK) for dtype in types))
        start = carry, Output(curves, trace), jnp.int32(0)
        return lax.fori_loop(first, stop, block, start)[:2]

    def _enter(self, game: Game, totals: Any, records: Record, start: Array, stop: Array) -> Any:
        """Enters the block's rounds `start` to `stop` − 1 in the totals."""
        if game.comparator is None and not records.terms:
            return totals
        chunk, sums = self.backend.rounds_at_once(game), self.backend.SUMS

        def add(comparator: Any, recorder: Any, totals: Any, played: Any, counted: Array) -> Any:
            (best, recorded), (contexts, gaps, terms) = totals, played
            if comparator:
                amounts = jnp.ones(chunk, jnp.float32) if gaps is None else gaps
                best = comparator.add_unsettled(
                    best, contexts, materialize(keep_rows(amounts, counted)), sums
                )
            return best, recorder and recorder.add(recorded, terms, counted, sums)

        def enter(index: Any, totals: Any) -> Any:
            rounds = index * chunk + jnp.arange(chunk, dtype=jnp.int32)
            played = jax.tree.map(
                lambda values: lax.dynamic_slice_in_dim(values, index * chunk, chunk),
                (records.context, records.gaps, records.terms),
            )
            counted = (start <= rounds) & (rounds < stop)
            return self.tile.map(add, game.comparator, game.recorder, totals, played, counted)

        if chunk == BLOCK:
            return enter(0, totals)
        return lax.fori_loop(start // chunk, -(-stop // chunk), enter, totals)

    def _point(self, game: Game, learner: LearnerTotals, totals: Any, reports: Any) -> Any:
        return game.point(
            learner.gap, learner.loss, totals[0], totals[1], reports, self.backend.SUMS
        )

    def _blank(self, dtype: Any, each: tuple[int, ...], *shape: int) -> Any:
        """Room for an array of shape `each` per seed, at each index of `shape`."""
        zero = self.tile.map(lambda: jnp.zeros(each, dtype))
        return jax.tree.map(lambda values: jnp.zeros((*shape, *values.shape), dtype), zero)


def _store(buffers: Any, index: Array, values: Any) -> Any:
    return jax.tree.map(lambda buffer, value: put(buffer, index, value), buffers, values)
