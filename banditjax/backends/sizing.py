"""Measures what one seed needs, from which a back end chooses how many run together."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import jax

from banditjax.backends.batch import Signature
from banditjax.backends.jaxprs import entries_looked_up
from banditjax.backends.segment import SLOTS, TRACED_BLOCKS
from banditjax.backends.tiles import SHORT, Tile
from banditjax.core.learner import Rule
from banditjax.core.rounds import State
from banditjax.engine.game import BLOCK, Game
from banditjax.engine.information import Information
from banditjax.engine.streams import WordCounts
from banditjax.ops.randomness import Stream

_SHORT_AXIS = 64


@dataclass(frozen=True)
class Needs:
    """What one seed needs."""

    start_words: WordCounts
    round_words: WordCounts
    touched: int  # entries of the largest array that a round works on
    short: bool  # whether those arrays are all too short to fill vector registers
    bytes: int
    prefers_unbatched: bool = False  # see `Traits`
    fetched: int = 0  # entries of its tables that a short rule looks up to choose
    rests_without_loss: bool = False  # see `Traits`

    def tile(self, width: int, in_lanes: bool, repeats: int = 1) -> Tile:
        if in_lanes and width > 1:
            return Tile(width, True, repeats, max(SHORT, self.touched))
        return Tile(width, False, repeats)


@functools.lru_cache(maxsize=256)
def measure(signature: Signature) -> Needs:
    def parts(game: Game, state: State) -> Any:
        totals = [part and part.init() for part in (game.comparator, game.recorder)]
        return totals, game.rule.touched(state, game.round(1, Stream()))

    def fresh(game: Game) -> Any:
        return game.information.blank(game.num_actions)

    game = signature.structure.unflatten(signature.leaves)
    at_start, in_round, state, record = game.outline()
    totals, touched = jax.eval_shape(parts, game, state.rule)
    shapes = [leaf.shape for leaf in jax.tree.leaves(touched)]
    looks_up = not shapes and game.checked and record.gaps is None  # one action's mean, and no more
    looks_up = looks_up and game.nature.rounded_off is None
    looks_up = looks_up and not (game.losses.shows_all or game.losses.scores_all)
    shapes.append(() if looks_up else (game.num_actions,))
    shapes += [leaf.shape for leaf in jax.tree.leaves(jax.eval_shape(fresh, game))]
    words = sum(in_round)
    swept = [leaf for leaf, flag in zip(signature.leaves, signature.swept, strict=True) if flag]
    # A round's temporaries and the segment's input take about three more copies of the state.
    held = 4 * _bytes((state, totals)) + BLOCK * (_bytes(record) + 8 * words) + _bytes(swept)
    output = SLOTS * sum(4 * math.prod(form.shape) for form in game.curves)
    output += TRACED_BLOCKS * BLOCK * _bytes(record.trace)
    largest = max(map(math.prod, shapes))
    short = largest <= 3 * SHORT and all(size <= _SHORT_AXIS for shape in shapes for size in shape)
    fetched = _fetched(game, state.rule) if short else 0
    waits_for_others = bool(game.lateness and game.lateness.delays)  # to learn what is due to them
    return Needs(
        at_start,
        in_round,
        largest,
        short and fetched <= SHORT,
        held + 2 * output,
        game.rule.traits.prefers_unbatched or waits_for_others,
        fetched,
        game.traits.rests_without_loss,
    )


def _fetched(game: Game, state: State) -> int:
    def choose(tables: tuple[Rule, Information], state: State) -> Any:
        round = replace(game, information=tables[1]).round(1, Stream())
        return tables[0].choose(state, round).action

    tables = game.rule, game.information
    jaxpr = jax.make_jaxpr(choose)(tables, state).jaxpr
    return entries_looked_up(jaxpr, jaxpr.invars[: len(jax.tree.leaves(tables))])


def _bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
