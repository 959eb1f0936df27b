"""The ways in which learners pick an action. Each gives a `Choice` with its probabilities."""

import dataclasses
from collections.abc import Callable, Sequence

import chex
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from banditjax.core.choice import Choice
from banditjax.core.rounds import Round
from banditjax.ops.branching import shortcut
from banditjax.ops.draws import Summed, draw, values_of
from banditjax.ops.numerics import count_true, least, materialize, nan_if_negative, take
from banditjax.ops.randomness import Stream


def in_proportion(weights: Array | Summed, round: Round) -> Choice:
    """`sample`, for weights that cannot be negative. The memo holds all the probabilities."""
    (action, total), values = draw(weights, round), values_of(weights)
    return Choice(
        action, lambda action: take(values, action) / total, values * materialize(1 / total)
    )


def sample(weights: Array, round: Round) -> Choice:
    """Plays an action in proportion to `weights[action]`, which need not sum to 1."""
    weights = _for_each_action("weights", weights, round).astype(jnp.float32)
    return in_proportion(nan_if_negative(weights), round)


def lowest(scores: Array, round: Round) -> Choice:
    """Plays the action with the lowest score, breaking ties at random."""
    scores = materialize(_for_each_action("scores", scores, round))
    best = least(scores)
    leaders = jnp.where(scores > best, 0, jnp.where(scores == best, jnp.float32(1), jnp.nan))
    return in_proportion(materialize(leaders), round)


def nearly_lowest(scores: Array, margins: Array, round: Round) -> Choice:
    """`lowest`, where a score that is within its margin of the least ties with it."""
    scores = materialize(scores)
    best = least(scores)
    return lowest(jnp.where(scores - best < margins, best, scores), round)


def likely_lowest(scores: Array, guess: Array, round: Round) -> Choice:
    """`lowest`, in one pass where `guess` is right. Scores must not end in a multiply-add."""
    chex.assert_shape(scores, (round.num_actions,))
    unrivalled = count_true(scores > materialize(take(scores, guess))) == len(scores) - 1
    action = shortcut(unrivalled, lambda: guess, lambda: lowest(scores, round).action)
    return lowest(scores, _without_words(round))._replace(action=action)


def or_uniform(choice: Choice, share: ArrayLike, round: Round) -> Choice:
    """`choice` or, with probability `share`, an action drawn uniformly."""
    law, count = choice.probability_of, round.num_actions
    action = materialize(jnp.where(round.uniform() < share, round.integer(count), choice.action))
    mixed = law and (lambda action: materialize((1 - share) * law(action) + share / count))
    return Choice(action, mixed, choice.memo)


def uniform_or(choose: Callable[[Round], Choice], share: ArrayLike, round: Round) -> Choice:
    """`or_uniform`, which skips `choose` when it explores."""
    explores, explored = round.uniform() < share, round.integer(round.num_actions)
    action = shortcut(
        explores, lambda: explored, lambda: jnp.where(explores, explored, choose(round).action)
    )
    spare = _without_words(round)
    return or_uniform(choose(spare), share, spare)._replace(action=action)


def one_of(offers: Sequence[Choice], weights: Array, round: Round) -> Choice:
    """One of the `offers`, drawn by weight. The memo holds its index."""
    followed, total = draw(weights, round)
    action = sum(jnp.where(followed == i, offer.action, 0) for i, offer in enumerate(offers))
    laws = [offer.probability_of for offer in offers if offer.probability_of]

    def probability_of(action: Array) -> Array:
        return sum(weights[i] * law(action) for i, law in enumerate(laws)) / total

    known = len(laws) == len(offers)
    return Choice(materialize(jnp.asarray(action)), probability_of if known else None, followed)


def _for_each_action(name: str, values: ArrayLike, round: Round) -> Array:
    array = jnp.asarray(values)
    if array.shape != (round.num_actions,):
        raise ValueError(f"{name} must have shape ({round.num_actions},), not {array.shape}")
    return array


def _without_words(round: Round) -> Round:
    """For a choice that is made only for its probabilities, and compiled only if they are read."""
    return dataclasses.replace(round, stream=Stream())
