"""Plays a block so that vector registers stay full: of seeds where it can, or else of rounds."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from banditjax.backends.blocks import draw_block, play_round
from banditjax.backends.cpu.hoisting import hoist
from banditjax.backends.cpu.skipping import skipping
from banditjax.backends.lanes import PerSeed
from banditjax.backends.tiles import Tile
from banditjax.core.rounds import Round, pytree
from banditjax.engine.game import BLOCK, Game, GameState, Record
from banditjax.engine.streams import WordCounts
from banditjax.envs.stationary import Stationary
from banditjax.ops.numerics import RADIX, VECTORISED, materialize, take
from banditjax.ops.randomness import threefry

_LARGEST_IN_LANES = 2**16  # entries of state, past which a row for each round takes too much memory
_CACHED = 2**17  # entries of a table that stays in a core's own cache


def play_block(
    tile: Tile, counts: WordCounts, game: Game, keys: Any, state: GameState, played: Array
) -> tuple[GameState, Record]:
    if tile.width > 1 or sum(counts) > RADIX:
        return _scan_block(tile, counts, game, keys, state, played)
    numbers = played + jnp.arange(1, 1 + VECTORISED, dtype=jnp.int32)
    words = materialize(threefry(keys, numbers[None, :], counts.positions[:, None]))
    play = functools.partial(play_round, counts)
    state, records = _play_unbatched(play, game, state, numbers, words)
    return tile.map(Game.settle, game, state), records


def _scan_block(
    tile: Tile, counts: WordCounts, game: Game, keys: Any, state: GameState, played: Array
) -> tuple[GameState, Record]:
    numbers = played + jnp.arange(1, 1 + BLOCK, dtype=jnp.int32)
    draw = draw_block if tile.seeds_last else _draw_flat
    drawn = numbers, draw(tile, counts, keys, numbers)
    play: Callable[..., Any] = functools.partial(play_round, counts)
    if game.traits.rests_without_loss and tile.width > 1 and not tile.seeds_last:
        play = skipping(play)
    step = functools.partial(tile.map, play, game)
    state, records = lax.scan(lambda now, own: step(now, *own), state, drawn)
    return tile.map(Game.settle, game, state), records


def _draw_flat(tile: Tile, counts: WordCounts, keys: Any, numbers: Array) -> Any:
    """`draw_block`, with a seed's words generated as one long vector."""
    positions = counts.positions
    count = BLOCK * len(positions)
    rounds, places = np.divmod(np.arange(count + -count % VECTORISED), max(1, len(positions)))
    rounds, places = rounds.astype(np.int32), np.append(positions, np.uint32(0))[places]

    def draw(key: Array) -> Array:
        return threefry(key, numbers[0] + rounds, places)

    if tile.width == 1:
        return materialize(draw(keys))[:count].reshape(BLOCK, len(positions))
    words = lax.map(draw, keys.array)  # under `vmap`, JAX 0.10 uses half of each register
    return PerSeed(words[:, :count].reshape(tile.width, BLOCK, len(positions)), -3).moved(-2)


def _play_unbatched(
    play: Callable[..., Any], game: Game, state: GameState, numbers: Array, words: Array
) -> tuple[GameState, Record]:
    """One seed's block, given the `numbers` [round] and `words` [word, round] that fill a tile."""

    def in_turn() -> tuple[GameState, Record]:
        step = functools.partial(Tile(1, False).map, play, _fetching_rows(game))
        by_index = hoist(step, state, numbers, words)
        return lax.scan(by_index, state, jnp.arange(BLOCK, dtype=jnp.uint32))

    def side_by_side() -> tuple[GameState, Record]:
        rounds, own = Tile(VECTORISED, True), (PerSeed(numbers, -1), PerSeed(words, -1))
        records = rounds.leave(rounds.map(lambda *args: play(*args)[1], game, state, *own))
        return state, jax.tree.map(lambda values: values[:BLOCK], records)

    learns_until = game.traits.learns_until
    small = all(leaf.size <= _LARGEST_IN_LANES for leaf in jax.tree.leaves(state))
    if learns_until is None or not (small and game.checked):  # a checked nature has no state
        return in_turn()
    return lax.cond(numbers[0] <= learns_until, in_turn, side_by_side)


@pytree
class _ByRows(Stationary):
    def mean_and_best(self, means: Array, round: Round, action: Array) -> tuple[Array, Array]:
        return take(means, action), take(self.best, round.context)


def _fetching_rows(game: Game) -> Game:
    """A short row of a large table can be fetched ahead, many at a time. One entry cannot."""
    nature = game.nature
    if type(nature) is Stationary and game.num_actions <= RADIX and nature.table.size > _CACHED:
        return dataclasses.replace(game, nature=_ByRows(**vars(nature)))
    return game
