"""A seed that is alone takes shortcuts. They must not change what it plays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import banditjax as bj
from banditjax.compiling import for_cpu
from banditjax.devices import find_devices
from banditjax.engine.ahead import with_work_done_ahead
from banditjax.engine.setting import Setting
from banditjax.engine.simulation import run_job
from banditjax.engine.tiles import Tile
from banditjax.numerics import running_sums
from banditjax.randomness import Stream

TIED = bj.envs.stochastic(np.tile([0.0, 1.0, 0.0], 7))
CASES = {
    "ucb": (bj.ucb(0.1), bj.envs.random(1, 5), None),
    "epsilon_greedy with ties": (bj.epsilon_greedy(0.3), TIED, None),
    "explore_then_commit": (bj.explore_then_commit(40), bj.envs.random(1, 5), None),
    "per_context": (bj.per_context(bj.tsallis_inf()), bj.envs.random(3, 4), None),
    "a table too large for the cache": (bj.exp3(), bj.envs.random(50_000, 3), None),
    "three actions to a shelf, and one over": (bj.lin_ucb(), bj.envs.random(9, 7, dim=20), None),
    "weights scaled in place": (
        bj.exp4_ix(0.05),
        bj.envs.random(3, 4),
        bj.policies.random(600, 3, 4, deterministic=True),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_seed_alone_plays_as_it_does_among_others(name):
    learner, env, policies = CASES[name]
    job = Setting(env, policies, horizon=230, checkpoints=230).job(learner)
    alone, among = (run_job(job, range(4), find_devices(), Tile(w, False)) for w in (1, 4))
    np.testing.assert_array_equal(alone.loss, among.loss)
    np.testing.assert_allclose(alone.regret, among.regret, atol=1e-4)


def test_work_is_done_ahead_only_where_it_needs_no_state():
    def step(total, number, words):
        early = jnp.log(number), words[:2] > 3, words[2].astype(jnp.float16), words * 2
        late = jnp.sin(total + early[0]) + early[2] + (total * early[1]).sum()
        return late + (jnp.ones(99) * early[3][0]).mean() * total / 99, early[0]

    inputs = jnp.arange(1.0, 9.0), jnp.arange(24, dtype=jnp.uint32).reshape(3, 8)
    with jax.numpy_dtype_promotion("standard"):
        start = jnp.ones((), inputs[0].dtype)
        play = with_work_done_ahead(step, start, *inputs)
        ahead = jax.lax.scan(play, start, jnp.arange(8))
        plain = jax.lax.scan(lambda total, own: step(total, *own), start, (inputs[0], inputs[1].T))
    np.testing.assert_allclose(np.hstack(ahead), np.hstack(plain), rtol=1e-6)


def test_gamma_variates_are_the_same_retried_singly_or_together():
    def draw(words):
        round = bj.Round(jnp.int32(1), jnp.int32(0), 1, 2, Stream(words))
        return bj.sampling.gamma(jnp.ones(40, jnp.float32), round)

    words = np.random.default_rng(0).integers(2**32, size=(500, 2), dtype=np.uint32)
    together = jax.jit(jax.vmap(draw))(words)
    with for_cpu(True):
        np.testing.assert_allclose(jax.jit(jax.vmap(draw))(words), together, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("length", [1, 50, 64])
def test_running_sums_are_cumulative_sums(length):
    terms = np.random.default_rng(length).random(length, np.float32)
    np.testing.assert_allclose(running_sums(terms), terms.cumsum(dtype=np.float64), rtol=2e-7)
