"""Online least squares: a model for each action, or one for all where each has its features."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from banditjax.core import checks, limits
from banditjax.core.learner import Problem, Traits
from banditjax.core.rounds import Round, Table, pytree, static
from banditjax.ops import fitting
from banditjax.ops import ridge as least_squares
from banditjax.ops.numerics import Total, materialize, take
from banditjax.ops.packing import Packing
from banditjax.ops.products import Matrix, weighted_sum
from banditjax.oracles.features import Features, features_of
from banditjax.oracles.oracle import Oracle, Predicted, Regression, TunedOracle, first_guess

_STEEPEST = 2e4  # ‖x‖/√ridge: one update shrinks S by this factor, and magnifies its rounding
_RANDOM_FEATURES = 16  # twice as many lose 5% less on datasets, at about twice the work
_RANDOM_LENGTH = 1.5  # of all the random features together, in units of one given feature


@pytree
class Ridge(Regression):
    ridge: float
    shape: tuple[int, ...] = static()  # of a round's inputs
    checked: bool = static()  # whether their lengths were checked in advance

    @property
    def traits(self) -> Traits:
        return Traits(reveals_nan=True, prefers_unbatched=True)

    def guarded(self, means: Array, variance: Array) -> Array:
        """NaN, which stops the run, where an update would lose its precision."""
        return means if self.checked else jnp.where(variance > _STEEPEST**2, jnp.nan, means)


@pytree
class RidgeOracle(Ridge):
    """Its inputs are the features, a 1, and the random features. A prediction's memo holds them."""

    guess: float  # the intercept before any loss is seen
    directions: Table | None  # [dim, random feature]
    adds_one: bool = static()  # whether the intercept needs a feature of its own

    def init(self, round: Round) -> fitting.Fits:
        count = round.num_actions if len(self.shape) == 1 else 1
        return fitting.init(count, self.shape[-1], self.ridge)

    def inputs(self, x: Array) -> Array:
        if x.ndim == 2:
            return jax.vmap(self.inputs)(x)
        if self.adds_one:
            x = jnp.concatenate([x, jnp.ones(1, x.dtype)])
        x = materialize(x)
        if self.directions is None:
            return x
        projections = materialize(weighted_sum(Matrix.of(self.directions), x))
        return materialize(jnp.concatenate([x, jnp.abs(projections)]))

    def predict(self, fits: fitting.Fits, round: Round) -> Predicted:
        x = self.inputs(round.features)
        means = fitting.means(fits, x)
        prior_variance = (x**2).sum(-1) / self.ridge
        return Predicted(self.guess + self.guarded(means, prior_variance), memo=x)

    def update(
        self, fits: fitting.Fits, round: Round, predicted: Predicted, action: Array, loss: Array
    ) -> fitting.Fits:
        error = loss - take(predicted.values, action)
        return fitting.update(fits, predicted.memo, action, error)


@pytree
class RidgePosterior(Ridge):
    """Has no intercept, and a prediction's memo is its posterior."""

    table: Table | None  # [context, dim], if the models keep a row for each context

    def packing(self, round: Round) -> Packing:
        return least_squares.packing(self.shape, round.num_actions)

    def init(self, round: Round) -> Total:
        return least_squares.init(self.packing(round), self.ridge, self.table)

    def inputs(self, round: Round) -> Array:
        return materialize(round.features) if self.table is None else jnp.asarray(round.context)

    def predict(self, models: Total, round: Round) -> Predicted:
        x = self.inputs(round)
        posterior = least_squares.predict(models, self.packing(round), x)
        return Predicted(self.guarded(posterior.mean, posterior.variance), memo=posterior)

    def update(
        self, models: Total, round: Round, predicted: Predicted, action: Array, loss: Array
    ) -> Total:
        error = loss - take(predicted.values, action)
        return least_squares.update(models, self.packing(round), action, error, predicted.memo)


def ridge(ridge: float = 1.0, random_features: int = 0) -> Oracle:
    """Predicts ½ + x·θ + b, minimising the squared error so far plus ridge · (‖θ‖² + b²).

    Args:
        ridge: the penalty's weight.
        random_features: how many features |w·x| to append to x, each with a fixed random w. With
            them it can fit losses that are not linear.
    """
    ridge, count = check_ridge(ridge), checks.integer("random_features", random_features, 0)

    def tune(problem: Problem) -> TunedOracle:
        name = "the ridge oracle"
        features = features_of(problem, name)
        adds_one = not features.end_in_one
        dim = features.shape[-1] + adds_one
        shape = *features.shape[:-1], dim + count
        limits.require_table(shape[-1] ** 2, 8, f"a model with {shape[-1]:,} features")
        directions = _directions(dim, count) if count else None
        stretch = 1 if directions is None else math.hypot(1, np.linalg.norm(directions, 2))
        checked = _check_lengths(features, ridge, name, stretch)
        regression = RidgeOracle(ridge, shape, checked, first_guess(problem), directions, adds_one)
        params = {"oracle": "ridge", "ridge": ridge, "random_features": count}
        return TunedOracle(regression, params)

    return Oracle("ridge", tune)


def default_oracle() -> Oracle:
    """Random features help on datasets. A model that actions share is usually meant as linear."""

    def tune(problem: Problem) -> TunedOracle:
        shared = len(problem.feature_shape or ()) == 2
        return ridge(random_features=0 if shared else _RANDOM_FEATURES).tune(problem)

    return Oracle("ridge", tune)


def ridge_posterior(features: Features, ridge: float, name: str) -> RidgePosterior:
    checked, table = _check_lengths(features, ridge, name), features.table
    # With no more contexts than features, a row for each context is also the smaller model.
    few_contexts = table is not None and table.ndim == 2 and len(table) <= table.shape[1]
    return RidgePosterior(ridge, features.shape, checked, table if few_contexts else None)


def check_ridge(ridge: float) -> float:
    return checks.number("ridge", ridge, 1e-6, limits.MAX_RATE)


def _check_lengths(features: Features, ridge: float, name: str, stretch: float = 1) -> bool:
    """Whether they are known. The inputs are at most `stretch` times as long as the features."""
    longest = features.greatest_length
    if longest is not None and (least := (stretch * longest / _STEEPEST) ** 2) > ridge:
        raise ValueError(
            f"{name} would lose its precision on features as long as {longest:.3g} at ridge "
            f"{ridge:g}; scale them down, or raise ridge above {least:.3g}"
        )
    return longest is not None


def _directions(dim: int, count: int) -> np.ndarray:
    """The same for every seed, as part of the model. RandomState's stream never changes."""
    normals = np.random.RandomState(0).standard_normal((dim, count))
    return (normals * _RANDOM_LENGTH / math.sqrt(dim * count)).astype(np.float32)
