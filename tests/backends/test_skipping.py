"""Seeds that take turns get what `vmap` gives them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from marking import few_quick
from plain_loop import FEW, ONE, check

import banditjax as bj
from banditjax.backends.cpu.skipping import skipping


def nested(x, y, scale):
    """The inner branches read both the old and the new value of what they replace."""
    raised = x + scale
    moved = lax.cond(x[0] > 0.5, lambda: y * raised[:2, None], lambda: y - x.sum())
    shift = lax.switch((3 * x[1]).astype(int), [moved.min, y.max, lambda: scale])
    return raised, moved + shift


WORK = {
    "nested branches": nested,
    "a branch that keeps its array": lambda x, y, scale: (
        lax.cond(y[0, 0] > 0.5, lambda: x, lambda: x[::-1]),
        y,
    ),
    "swapped parts": lambda x, y, scale: (y.ravel(), x.reshape(2, 3)),
    "the same for every seed": lambda x, y, scale: (jnp.full_like(x, scale), y),
    "a loop": lambda x, y, scale: (lax.while_loop(lambda x: x[0] < 2, lambda x: x + 0.25, x), y),
}


@pytest.mark.parametrize("name", WORK)
def test_any_work_in_a_branch(name):
    def step(needed, x, y, scale):
        def work():
            first, second = WORK[name](x, y, scale)
            return first, second, first, x, jnp.zeros(0), x[0] > 0.5, jax.random.key(1)

        return lax.cond(needed, work, lambda: (x, y, x, x, empty, False, key))

    empty, key, rng = jnp.zeros(0), jax.random.key(0), np.random.default_rng(0)
    arrays = rng.random((8, 6), np.float32), rng.random((8, 2, 3), np.float32), np.float32(2)
    for needed in np.arange(8) % 3 > 0, np.zeros(8, bool), np.True_:
        axes = 0 if needed.ndim else None, 0, 0, None
        plain, fast = (jax.vmap(f, axes)(needed, *arrays) for f in (step, skipping(step)))
        assert (fast[-1] == plain[-1]).all()
        for found, expected in zip(fast[:-1], plain[:-1], strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-6, strict=True)


@bj.pytree
class CountsLosses(bj.Rule):
    """A user's rule, whose update draws and branches."""

    traits = bj.Traits(rests_without_loss=True)

    def init(self, round):
        zeros = jnp.zeros(round.num_actions, jnp.float32)
        return {"losses": zeros, "before": zeros, "count": jnp.int32(0)}

    def choose(self, state, round):
        return bj.sampling.sample(jnp.exp(-state["losses"] - state["before"]), round)

    def update(self, state, round, choice, loss):
        losses = state["losses"].at[choice.action].add(loss * round.uniform())
        count = state["count"] + (loss > 0).astype(jnp.int32)
        losses = lax.cond((count % 7 == 0) & (loss > 0), lambda: losses / 2, lambda: losses)
        before = jnp.where(loss > 0, state["losses"], state["before"])
        return {"losses": losses, "before": before, "count": count}


SHORT, LONG = bj.envs.random(3, 4), bj.envs.random(1, 400)
MANY = bj.policies.random(400, 3, 4)
RESTING = {
    "steps on both sides of the series' reach": (bj.exp4(0.06), SHORT, MANY),
    "a user's rule": (bj.Learner("counts", lambda _: bj.Tuned(CountsLosses())), LONG, None),
    "unbounded steps": (bj.exp4(0.2, 0.9), SHORT, MANY),
    "deterministic": (bj.exp4_ix(0.05), SHORT, bj.policies.random(400, 3, 4, deterministic=True)),
    "many actions": (bj.exp3(), LONG, None),
}


@pytest.mark.parametrize("name", few_quick(RESTING, *list(RESTING)[:2]))
def test_rounds_without_loss_are_skipped(name):
    check(*RESTING[name], FEW)


LATE = {
    "a delay": {"delay": 7},
    "batches": {"batch": 60},
    "random delays": {"delay": [0.5, 0, 0.2, 0.3]},
}


@pytest.mark.parametrize("name", few_quick(LATE, "batches"))
def test_late_losses_are_skipped_or_scale_the_weights(name):
    check(bj.exp4(0.06), SHORT, MANY, FEW, ONE, **LATE[name])
