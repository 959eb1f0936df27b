"""Chooses how many seeds a core plays together."""

from banditjax.backends.sizing import Needs
from banditjax.backends.tiles import Tile
from banditjax.engine.game import Game
from banditjax.ops.numerics import VECTORISED

_TILE_BYTES = 2**26
_CALL_WORK = 2**28  # array entries: about 50 ms of rounds, against 1 ms for a call from Python


def choose_tile(needs: Needs, rows: int, horizon: int, free_bytes: int) -> Tile:
    """A tile that stays in cache. It ignores the cores and the memory, so the results do too."""
    room = _TILE_BYTES // needs.bytes
    # Lanes can take no shortcut and must fetch rows one by one, so then most need to be filled.
    enough = 48 if needs.prefers_unbatched or needs.fetched else 12
    in_lanes = needs.short and rows >= enough and room >= VECTORISED
    width = VECTORISED if in_lanes else _power_of_two(min(_widest(needs), rows // 8, room))
    brief = _CALL_WORK // (width * horizon * (needs.touched + 20))
    repeats = _power_of_two(min(brief, rows // (16 * width), room // width))
    return needs.tile(width, in_lanes, repeats)


def _widest(needs: Needs) -> int:
    """Seeds that work at once must fit the nearest cache, and those that take turns the next."""
    if needs.prefers_unbatched:
        return 1
    if needs.rests_without_loss:
        return min(8, 2**15 // needs.touched)
    return 8 if needs.touched <= 1536 else 1


def suited(tile: Tile, game: Game) -> Tile:
    """One program serves all numbers."""
    return tile


def _power_of_two(limit: int) -> int:
    return 1 << max(1, limit).bit_length() - 1
