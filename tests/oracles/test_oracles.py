"""The oracles and the rules that consult them, against float64 references."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from marking import few_quick
from oracles import references as ref
from plain_loop import FUSED, LANES, ONE, check

import banditjax as bj
from banditjax.engine.setting import Setting
from banditjax.ops import fitting
from banditjax.ops import ridge as least_squares
from banditjax.ops.randomness import Stream
from banditjax.ops.target import for_cpu, unbatched
from banditjax.oracles import gradient, ridge

C, K, T = 40, 4, 150
RNG = np.random.default_rng(0)
MEANS, OWN, SHARED = RNG.random((C, K)), RNG.normal(size=(C, 3)), RNG.normal(size=(C, K, 3))
ONE_MODEL = least_squares.packing((K, 3), K)


def played(learner, env, **options):
    trace = bj.simulate(learner, env, horizon=T, seeds=1, trace=True, **options).trace
    return jax.tree.map(lambda field: field[0], trace)


def assert_agrees(trace, plain, delay=0):
    rounds = list(zip(trace.context, trace.action, trace.loss.astype(float), strict=True))
    wanted = []
    for t, (context, action, _) in enumerate(rounds):
        plain.t = t + 1
        wanted.append(plain.law(context)[action])
        if t >= delay:
            plain.update(*rounds[t - delay])
    np.testing.assert_allclose(trace.probability, wanted, rtol=plain.rtol)


# The rules explore enough here for every action's probability to be tried.
CASES = {
    "square_cb(ridge)": (
        bj.square_cb(ridge(2.0), gamma0=1),
        lambda x: ref.SquareCB(ref.Ridge(x, K, 2.0), ref.growing(1)),
    ),
    "square_cb(random features)": (
        bj.square_cb(ridge(random_features=5), gamma0=1),
        lambda x: ref.SquareCB(ref.Ridge(ref.with_random_features(x, 5), K), ref.growing(1)),
    ),
    "fast_cb(gradient)": (
        bj.fast_cb(gradient(), 3),
        lambda x: ref.FastCB(ref.Adagrad(x, K), 3),
    ),
    "epsilon_greedy(ridge)": (
        bj.epsilon_greedy(oracle=ridge()),
        lambda x: ref.EpsilonGreedy(ref.Ridge(x, K), ref.decaying(K)),
    ),
    "lin_ucb": (bj.lin_ucb(0.7), lambda x: ref.LinUCB(ref.Ridge(x, K, guess=None), 0.7)),
}


@pytest.mark.parametrize(
    ("name", "shared", "delay"),
    [
        ("square_cb(ridge)", False, 0),
        ("square_cb(ridge)", True, 7),
        ("square_cb(random features)", False, 7),
        ("square_cb(random features)", True, 0),
        ("fast_cb(gradient)", False, 7),
        ("fast_cb(gradient)", True, 0),
        ("epsilon_greedy(ridge)", False, 0),
        ("lin_ucb", True, 0),
    ],
)
def test_each_rule_and_oracle_agrees_with_its_reference(name, shared, delay):
    (learner, plain), x = CASES[name], SHARED if shared else OWN
    trace = played(learner, bj.envs.stochastic(MEANS, features=x), delay=delay)
    assert len(set(trace.action)) == K
    assert_agrees(trace, plain(x), delay)


def test_an_oracle_fits_rewards_as_losses_from_0_to_1():
    with_one = np.c_[OWN, np.ones(C)]  # which is then the intercept
    env = bj.envs.stochastic(mean_reward=1 + 4 * MEANS, value_range=(1, 5), features=with_one)
    trace = played(bj.fast_cb(gamma=3), env)
    fed = trace._replace(loss=(5 + trace.loss) / 4)
    assert_agrees(fed, ref.FastCB(ref.Ridge(ref.with_random_features(OWN), K), 3))


def test_the_default_oracle_of_a_shared_model_is_linear():
    for features, count in (OWN, 16), (SHARED, 0):
        setting = Setting(bj.envs.stochastic(MEANS, features=features), horizon=T)
        assert setting.job(bj.square_cb()).params["random_features"] == count


@pytest.mark.parametrize(("dim", "delay"), few_quick([(C, 7), (C - 1, 0), (65, 0)]))
def test_a_row_for_each_context_predicts_as_a_row_for_each_feature_does(dim, delay):
    x = np.random.default_rng(1).normal(size=(C, dim)) / dim**0.5
    env = bj.envs.stochastic(MEANS, features=x)
    posterior = Setting(env, horizon=T).job(bj.lin_ucb()).game.rule.regression
    assert (posterior.table is not None) == (dim >= C)
    trace = played(bj.lin_ucb(0.7), env, delay=delay)
    assert_agrees(trace, ref.LinUCB(ref.Ridge(x, K, guess=None), 0.7), delay)


def test_gaussian_losses_are_fitted_as_they_are():
    env = bj.envs.stochastic(6 * MEANS - 3, noise="gaussian", sd=2.0, features=OWN)
    plain = ref.SquareCB(ref.Adagrad(OWN, K, bias=0), ref.growing(50 / 16))
    assert_agrees(played(bj.square_cb(gradient()), env), plain)
    for learner in bj.lin_ucb(), bj.lin_ts(), bj.epsilon_greedy(oracle=ridge()), bj.uniform():
        assert Setting(env, horizon=T).job(learner).bound is None
    for learner in bj.fast_cb(), bj.square_cb(MEANS[None]):
        with pytest.raises(ValueError, match="needs bounded losses"):
            Setting(env, horizon=T).job(learner)


class Momentum:
    """A sigmoid of a linear map, under SGD with momentum."""

    def __init__(self):
        self.weights, self.velocity = np.zeros((3, K)), 0

    def predict(self, context):
        return 1 / (1 + np.exp(-OWN[context] @ self.weights))

    def update(self, context, action, loss):
        y = self.predict(context)
        slope = np.outer(OWN[context], np.eye(K)[action] * (y - loss) * y * (1 - y))
        self.velocity = 0.8 * self.velocity + slope
        self.weights = self.weights - 0.3 * self.velocity


def test_a_users_model_is_trained_by_the_users_optimiser():
    oracle = gradient(
        lambda key, dim, actions: np.zeros((dim, actions)),
        lambda weights, x: jax.nn.sigmoid(x @ weights),
        optax.sgd(0.3, 0.8),
    )
    trace = played(bj.square_cb(oracle, 5), bj.envs.stochastic(MEANS, features=OWN))
    assert_agrees(trace, ref.SquareCB(Momentum(), 5))


def test_a_draw_from_a_shared_model_moves_all_actions_together():
    plain, models = ref.Ridge(SHARED, K, guess=None), least_squares.init(ONE_MODEL, 1.0)
    x, update = jnp.float32(SHARED[0]), jax.jit(shared_update)
    for context in range(1, 6):
        models = update(models, jnp.float32(SHARED[context]))
        plain.update(context, 2, 1.0)

    def draw(words):
        round = bj.Round(1, 0, C, K, Stream(words))
        return least_squares.predict(models, ONE_MODEL, x).deviation(2.0, round)

    words = np.random.default_rng(1).integers(2**32, size=(count := 40_000, K), dtype=np.uint32)
    wanted = 4 * plain.covariance(0)
    errors = np.sqrt((wanted**2 + np.outer(np.diag(wanted), np.diag(wanted))) / count)
    assert (np.abs(np.cov(jax.jit(jax.vmap(draw))(words).T) - wanted) < 4 * errors).all()


def shared_update(models, x):
    known = least_squares.predict(models, ONE_MODEL, x)
    return least_squares.update(models, ONE_MODEL, jnp.int32(2), jnp.float32(1), known)


def fit_posterior(x, targets, rows):
    """[S θ], after a point for each of the `rows`."""
    packing = least_squares.packing((3,), 1)

    def fit(models, row):
        known = least_squares.predict(models, packing, x[row])
        error = targets[row] - known.mean[0]
        return least_squares.update(models, packing, jnp.int32(0), error, known), None

    return jax.lax.scan(fit, least_squares.init(packing, 1.0), rows)[0].high[:, 0, :4]


def fitted(x, targets, rows):
    def fit(fits, row):
        error = targets[row] - fitting.means(fits, x[row])[0]
        return fitting.update(fits, x[row], jnp.int32(0), error), None

    return jax.lax.scan(fit, fitting.init(1, x.shape[1], 1.0), rows)[0]


def fit_means(x, targets, rows):
    return fitted(x, targets, rows).models.value.reshape(4, -1)[:, :3].T


@pytest.mark.parametrize(("dim", "length"), few_quick([(33, 1e3), (16, 1), (32, 1), (70, 1)]))
def test_an_unbatched_seed_fits_rows_of_any_length(dim, length):
    x = np.float32(np.random.default_rng(1).normal(size=(C, dim)) * length)
    with for_cpu(True), unbatched(True):
        fits = fitted(jnp.asarray(x), jnp.float32(MEANS[:, 0]), np.arange(5 * C) % C)
        means = jax.lax.map(lambda row: fitting.means(fits, row)[0], x)
    x = np.float64(x)
    theta = np.linalg.solve(np.eye(dim) + 5 * x.T @ x, 5 * x.T @ MEANS[:, 0])
    np.testing.assert_allclose(means, x @ theta, atol=1e-5 * length**0.5)


@pytest.mark.parametrize("fit", [fit_posterior, fit_means])
@pytest.mark.parametrize("alone", [True, False], ids=["unbatched", "batched"])
def test_a_long_fit_keeps_its_precision(alone, fit):
    """An unbatched seed does not settle every step."""
    x, targets, passes = jnp.float32(OWN), jnp.float32(MEANS[:, 0]), 10_000
    with for_cpu(True), unbatched(alone):
        model = fit(x, targets, np.arange(passes * C, dtype=np.int32) % C)
    root, theta = np.split(np.float64(model), [3], axis=1)
    x, targets = np.float64(x), np.float64(targets)
    gram = np.eye(3) + passes * x.T @ x
    np.testing.assert_allclose(root.T @ gram @ root, np.eye(3), atol=1e-5)
    np.testing.assert_allclose(
        theta[:, 0], np.linalg.solve(gram, passes * x.T @ targets), atol=1e-6
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("learner", "features"),
    [
        (bj.lin_ts(), SHARED),
        (bj.square_cb(ridge(random_features=2), gamma0=1), SHARED),
        (bj.square_cb(ridge(random_features=2), gamma0=1), OWN),
        (bj.lin_ts(), OWN),
        (bj.lin_ts(), OWN[:3]),
    ],
    ids=["shared posterior", "shared oracle", "oracle", "posterior", "a row for each context"],
)
def test_every_back_end_plays_each_form_of_model(learner, features, fused_or_failing):
    env = bj.envs.stochastic(MEANS[: len(features)], features=features)
    check(learner, env, None, ONE, LANES, FUSED, horizon=100, checkpoints=10)


def test_features_too_long_for_float32_are_refused_or_stop_the_run():
    with pytest.raises(ValueError, match="the ridge oracle would lose its precision"):
        played(bj.square_cb(), bj.envs.stochastic(MEANS, features=1e5 * SHARED))

    @bj.pytree
    class Sudden(bj.Nature):
        def features(self, state, round):
            return jnp.where(round.number < 20, jnp.float32(1), 1e6) * jnp.ones(2, jnp.float32)

        def means(self, state, round):
            return jnp.array([0.4, 0.6], jnp.float32)

    for learner in bj.epsilon_greedy(oracle=ridge()), bj.lin_ucb():
        with pytest.raises(bj.FaultError, match="round 20"):
            played(learner, bj.Environment(Sudden(), 2))


def zeros(key, dim, actions):
    return jnp.zeros(dim)


MISTAKES = {
    "the ridge oracle needs an environment with features": lambda: played(
        bj.fast_cb(), bj.envs.stochastic(MEANS)
    ),
    r"oracle must be one such as oracles.ridge\(\)": lambda: bj.square_cb(ridge),
    "either oracle or models": lambda: bj.square_cb(ridge(), models=MEANS[None]),
    "either gamma, which is fixed, or gamma0": lambda: bj.fast_cb(gamma=1, gamma0=1),
    "give both init": lambda: gradient(zeros),
    "optimizer must be one such as": lambda: gradient(optimizer=optax.adam),
    "ridge must lie in": lambda: ridge(0),
    "random_features must": lambda: ridge(random_features=-1),
    r"predict must give a loss for each action, of shape \(4,\), not \(\)": lambda: played(
        bj.square_cb(gradient(zeros, jnp.dot)), bj.envs.stochastic(MEANS, features=OWN)
    ),
    "wraps a context-free learner": lambda: bj.per_context(bj.epsilon_greedy(oracle=ridge())),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(ValueError, match=message):
        MISTAKES[message]()
