"""Every way in which a back end plays seeds gives what the plain loop gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from catalogue import LEARNERS
from marking import few_quick
from plain_loop import FEW, FUSED, LANES, ONE, SCAN, SCAN_IN_LANES, check

import banditjax as bj
from banditjax.backends import accelerator
from banditjax.backends.tiles import Tile
from banditjax.engine.setting import Setting

SHORT, LONG = bj.envs.random(3, 4, dim=2), bj.envs.random(3, 70, dim=2)
TIED = bj.envs.stochastic(np.tile([0.0, 1.0, 0.0], 7))


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.exhaustive
def test_every_learner_on_short_vectors(name, fused_or_failing):
    entry = LEARNERS[name]
    tiles = ONE, LANES, FUSED
    check(entry.learner(SHORT), SHORT, entry.policies(SHORT), *tiles, comparator="round")


@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.exhaustive
def test_every_learner_on_long_vectors(name):
    entry = LEARNERS[name]
    env = SHORT if entry.needs == "policies" else LONG
    tiles = (FEW, ONE) if entry.needs == "policies" else (FEW,)
    check(entry.learner(env), env, entry.policies(env, count=1300), *tiles, comparator="round")


@pytest.mark.parametrize(
    ("name", "env", "count"),
    few_quick(
        [
            ("exp4", bj.envs.random(3, 10), 256),
            ("exp4", bj.envs.random(3, 20), 4100),
            ("exp4_p", SHORT, 300),
            ("ucb", LONG, None),
            ("thompson", LONG, None),
            ("lin_ts", bj.envs.random(9, 10, dim=8), None),
            ("per_context", bj.envs.random(30, 4), None),
        ]
    ),
)
def test_a_seed_spread_over_many_gpu_threads(name, env, count, fused_or_failing):
    entry = LEARNERS[name]
    check(entry.learner(env), env, entry.policies(env, count), FUSED)


@pytest.mark.parametrize("name", few_quick(LEARNERS, "exp3", "ucb"))
def test_the_accelerators_scan(name):
    entry = LEARNERS[name]
    check(entry.learner(SHORT), SHORT, entry.policies(SHORT), SCAN_IN_LANES, comparator="round")


MANY = bj.policies.random(300, 3, 4)
# The learner, its policies, options, and whether the scan may carry its weights alone.
SCALING = {
    "stochastic": (bj.exp4(), MANY, {}, True),
    "deterministic": (bj.exp4(0.02), bj.policies.random(600, 3, 4, deterministic=True), {}, True),
    "thousands": (bj.exp4(), bj.policies.random(4100, 3, 4), {}, True),
    "implicit exploration": (bj.exp4_ix(), MANY, {"record": ["pulls"]}, True),
    "steep steps": (bj.exp4(0.5, 0.01), MANY, {"horizon": 120}, True),  # they amplify rounding
    "unbounded steps": (bj.exp4(0.5, 0.9), MANY, {}, False),
    "a falling rate": (bj.exp4("anytime"), MANY, {}, False),
    "late losses": (bj.exp4(), MANY, {"delay": 3}, False),
    "recorded weights": (bj.exp4(), MANY, {"record": ["weights"]}, False),
}


@pytest.mark.parametrize("name", few_quick(SCALING))
def test_the_accelerators_scan_scales_weights_in_place(name):
    learner, policies, options, scales = SCALING[name]
    game = Setting(SHORT, policies, **{"horizon": 230} | options).job(learner).game
    assert accelerator.suited(SCAN, game).scales_weights == scales
    check(learner, SHORT, policies, SCAN, SCAN_IN_LANES, **options)


def test_tiles_played_in_turn():
    check(bj.exp4(), SHORT, bj.policies.random(9, 3, 4), Tile(2, False, repeats=2))


SHORTCUTS = {
    "a leader that seldom changes": (bj.ucb(0.1), bj.envs.random(1, 5), None),
    "discounting that cannot wait a block": (bj.discounted_ucb(0.9, 0.01), SHORT, None),
    "tied leaders": (bj.epsilon_greedy(0.3), TIED, None),
    "learning in a block's first round only": (
        bj.explore_then_commit(1),
        bj.envs.stochastic([0.3, 0.5, 0.7], noise="none"),
        None,
    ),
    "committing to a tie": (bj.explore_then_commit(50), TIED, None),
    "committing to a policy": (
        bj.explore_then_commit(40),
        bj.envs.stochastic(np.random.default_rng(0).random((3, 4)), [0.2, 0.3, 0.5]),
        bj.policies.random(300, 3, 4),
    ),
    "a table too large for the cache": (bj.exp3(), bj.envs.random(50_000, 3), None),
    "packed rows, with one over": (bj.lin_ucb(), bj.envs.random(21, 7, dim=20), None),
    "weights scaled in place": (
        bj.exp4_ix(0.05),
        SHORT,
        bj.policies.random(600, 3, 4, deterministic=True),
    ),
}


@pytest.mark.parametrize("name", few_quick(SHORTCUTS, "tied leaders", "weights scaled in place"))
def test_an_unbatched_seeds_shortcuts(name):
    check(*SHORTCUTS[name], ONE)


@bj.pytree
class Forgetful(bj.Rule):
    """A user's rule, in ordinary JAX."""

    decay: float

    def init(self, round):
        return 0.1 * round.normal(round.num_actions)

    def choose(self, averages, round):
        noise = jax.random.gumbel(round.key(), averages.shape, jnp.float32)
        return bj.sampling.lowest(averages - noise * jax.lax.rsqrt(round.t), round)

    def update(self, averages, round, choice, loss):
        faded = averages.at[choice.action].apply(lambda average: 0.95 * average)
        return faded.at[choice.action].add(self.decay * loss)


@bj.pytree
class Window(bj.Nature):
    """Slides off the end of its table, at a pace set by a generator that `vmap` would change."""

    def init(self, round):
        return jnp.int32(0)

    def means(self, start, round):
        return jax.lax.dynamic_slice(jnp.linspace(0, 1, 8, dtype=jnp.float32), (start,), (3,))

    def update(self, start, round, action):
        key = jax.random.fold_in(jax.random.key(0, impl="rbg"), round.number)
        return start + jax.random.bernoulli(key, 0.1).astype(jnp.int32)


@pytest.mark.exhaustive
def test_a_users_rule_in_a_users_environment(card_or_emulator):
    """The kernel cannot take these, so FUSED falls back to the scan."""
    learner = bj.Learner("forgetful", lambda problem: bj.Tuned(Forgetful(0.05)))
    env = bj.Environment(Window(), 3)
    check(learner, env, None, FUSED, SCAN_IN_LANES, ONE, FEW, LANES, comparator="round")


@pytest.mark.parametrize(
    ("changing", "comparator", "contexts", "deterministic", "checkpoints"),
    few_quick(
        [
            (False, "policy", 300, False, 4),
            (True, "policy", 90, True, 4),
            (True, "policy", 90, False, 2),
            (True, "context", 90, False, 4),
            (True, "context", 30, False, 4),
        ]
    ),
)
def test_the_accelerators_program(changing, comparator, contexts, deterministic, checkpoints):
    means = np.random.default_rng(0).random((2, contexts, 4))
    env = bj.envs.piecewise(means, 30) if changing else bj.envs.stochastic(means[0])
    policies = bj.policies.random(19, contexts, 4, deterministic=deterministic)
    check(bj.exp4(), env, policies, SCAN, checkpoints=checkpoints, comparator=comparator)
