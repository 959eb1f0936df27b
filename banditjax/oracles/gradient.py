"""Any JAX model as an oracle, trained by one optax step on each loss."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from banditjax.core.learner import Problem, Traits
from banditjax.core.rounds import Round, pytree, static
from banditjax.ops.mapping import change_row
from banditjax.ops.numerics import materialize, one_hot, take
from banditjax.oracles.features import features_of
from banditjax.oracles.oracle import Oracle, Predicted, Regression, TunedOracle, first_guess

Params = Any  # any pytree of float arrays
_FIRST_STEP = 0.3  # the default learning rate, times the features' length


class Training(NamedTuple):
    params: Params
    optimizer: optax.OptState


@pytree
class Gradient(Regression):
    learning_rate: float  # of the default optimiser
    optimizer: optax.GradientTransformation | None = static()
    shape: tuple[int, ...] = static()  # of a round's features

    def first_params(self, round: Round) -> Params:
        raise NotImplementedError

    def apply(self, params: Params, features: Array) -> Array:
        """[action]: the predicted losses."""
        raise NotImplementedError

    @property
    def _optimizer(self) -> optax.GradientTransformation:
        return self.optimizer or optax.adagrad(self.learning_rate)

    def init(self, round: Round) -> Training:
        params = self.first_params(round)
        return Training(params, self._optimizer.init(params))

    def predict(self, state: Training, round: Round) -> Predicted:
        losses, pull_back = jax.vjp(lambda params: self.apply(params, round.features), state.params)
        if losses.shape != (round.num_actions,):
            raise ValueError(
                f"predict must give a loss for each action, of shape ({round.num_actions},), "
                f"not {losses.shape}"
            )
        return Predicted(materialize(losses), memo=pull_back)

    def update(
        self, state: Training, round: Round, predicted: Predicted, action: Array, loss: Array
    ) -> Training:
        """A step down ½ (the prediction for the action − its loss)²."""
        error = materialize(take(predicted.values, action) - loss)
        (slopes,) = predicted.memo(materialize(one_hot(action, round.num_actions, error)))
        return self._step(state, slopes)

    def _step(self, state: Training, slopes: Params) -> Training:
        steps, optimizer = self._optimizer.update(slopes, state.optimizer, state.params)
        return Training(optax.apply_updates(state.params, steps), optimizer)


@pytree
class LinearModel(Gradient):
    """x·w + b, with a w and a b for each action, or one for all where each has its features."""

    first_bias: float

    @property
    def traits(self) -> Traits:
        return Traits(reveals_nan=self.optimizer is None)

    def first_params(self, round: Round) -> Params:
        models = round.num_actions if len(self.shape) == 1 else 1
        return {
            "weights": jnp.zeros((models, self.shape[-1]), jnp.float32),
            "bias": jnp.full(models, self.first_bias, jnp.float32),
        }

    def apply(self, params: Params, features: Array) -> Array:
        return (params["weights"] * jnp.atleast_2d(features)).sum(1) + params["bias"]

    def update(
        self, state: Training, round: Round, predicted: Predicted, action: Array, loss: Array
    ) -> Training:
        if self.optimizer:
            return super().update(state, round, predicted, action, loss)
        # Adagrad moves nothing whose slope is 0, so only the action's own model takes a step.
        error, x = materialize(take(predicted.values, action) - loss), round.features
        if x.ndim == 2:
            x, action = take(x, action), jnp.int32(0)

        def trained(own: Training) -> Training:
            params, optimizer = self._step(own, {"weights": error * x, "bias": error})
            # Adagrad passes over a NaN in its sums. Handing it on costs less than a search for one.
            sums = optax.tree.get(optimizer, "sum_of_squares")
            return Training(jax.tree.map(lambda x, y: x + 0 * y, params, sums), optimizer)

        return change_row(trained, state, action)


@pytree
class UsersModel(Gradient):
    make: Callable[[Array, int, int], Params] = static()
    call: Callable[[Params, Array], Array] = static()

    def first_params(self, round: Round) -> Params:
        params = self.make(round.key(), self.shape[-1], round.num_actions)
        if not jax.tree.leaves(params):
            raise ValueError(f"init must return the model's arrays, not {params!r:.60}")
        return jax.tree.map(lambda values: jnp.asarray(values, jnp.float32), params)

    def apply(self, params: Params, features: Array) -> Array:
        return jnp.asarray(self.call(params, features), jnp.float32)


def gradient(
    init: Callable[[Array, int, int], Params] | None = None,
    predict: Callable[[Params, Array], Array] | None = None,
    optimizer: optax.GradientTransformation | None = None,
) -> Oracle:
    """Any model, by default a linear one, trained on the squared error of the action played.

    Args:
        init: init(key, dim, num_actions) gives a seed's first parameters.
        predict: predict(params, features) gives each action's loss.
        optimizer: by default Adagrad, at a rate of 0.3 over the features' typical length.
    """
    if not ((init is None and predict is None) or (callable(init) and callable(predict))):
        raise ValueError(
            "give both init(key, dim, num_actions) and predict(params, features), as functions, "
            "or neither for a linear model"
        )
    if not isinstance(optimizer, optax.GradientTransformation | None):
        raise ValueError(f"optimizer must be one such as optax.adam(0.01), not {optimizer!r:.60}")

    def tune(problem: Problem) -> TunedOracle:
        features = features_of(problem, "the gradient oracle")
        rate = _FIRST_STEP / math.hypot(features.typical_length, 1)  # the 1 is a bias's feature
        params = {"oracle": "gradient"} | ({} if optimizer else {"learning_rate": rate})
        if init and predict:
            return TunedOracle(UsersModel(rate, optimizer, features.shape, init, predict), params)
        model = LinearModel(rate, optimizer, features.shape, first_guess(problem))
        return TunedOracle(model, params)

    return Oracle("gradient", tune)
