"""Learners that use every loss that a graph shows."""

import itertools
from math import log, sqrt

import numpy as np
import pytest
import reference as ref
from marking import few_quick
from plain_loop import FUSED, ONE, check
from replays import RTOL
from scipy import stats

import banditjax as bj
from banditjax.engine.setting import Setting
from banditjax.learners.exp3_g import independence_bound

K, T = 5, 200
LOSSES = np.random.default_rng(0).random((T, K)).astype(np.float32)
DIRECTED = np.eye(K, dtype=bool) | (np.random.default_rng(1).random((K, K)) < 0.35)
GRAPHS = {"directed": (DIRECTED, DIRECTED), "full": ("full", np.ones((K, K), bool))}


def played(learner, graph):
    result = bj.simulate(
        learner, bj.envs.sequence(LOSSES), horizon=T, seeds=1, graph=graph, trace=True
    )
    return zip(result.trace.action[0], result.trace.probability[0], LOSSES, strict=True)


def ring(size):
    return np.isin(np.subtract.outer(np.arange(size), np.arange(size)) % size, (0, 1, size - 1))


@pytest.mark.parametrize("name", GRAPHS)
def test_exp3_g_agrees_with_the_reference(name):
    graph, table = GRAPHS[name]
    plain = ref.Exp3G(table, 0.05, 0.1)
    for action, probability, losses in played(bj.exp3_g(0.05, 0.1), graph):
        assert probability == pytest.approx(plain.law(0)[action], rel=RTOL)
        plain.update(0, action, losses)


def test_an_unbatched_seed_works_out_only_the_chances_of_what_is_shown():
    graph = np.random.default_rng(2).random((150, 150)) < 0.015  # some rows are past the shortcut
    graph[:, -1] = True
    learner, env = bj.exp3_g(0.05, 0.1), bj.envs.random(1, 150)
    assert Setting(env, horizon=T, graph=graph).job(learner).game.traits.prefers_unbatched
    check(learner, env, None, ONE, graph=graph)


def test_ucb_counts_every_loss_shown():
    plain = ref.UCB(K)
    for action, _, losses in played(bj.ucb(), DIRECTED):
        assert plain.scores(0)[action] <= plain.scores(0).min() + 1e-5
        plain.plays += DIRECTED[action]
        plain.sums += DIRECTED[action] * losses
        plain.t += 1


def test_thompson_flips_a_coin_for_every_loss_shown():
    env = bj.envs.stochastic([0.0, 1.0, 0.25, 0.25, 0.5], noise="none")
    lost, won = np.split(
        bj.game(bj.thompson(), env, horizon=2000, graph="full").rollout(0).state - 1, 2
    )
    assert (lost + won == 2000).all()
    assert lost[2] != lost[3]
    for count, mean in zip(lost.tolist(), env.mean_loss[0].tolist(), strict=True):
        assert stats.binomtest(count, 2000, mean).pvalue > 1e-4


def test_corral_keeps_the_graph_from_its_bases():
    env, learner = bj.envs.sequence(LOSSES), bj.corral([bj.exp3_g(), bj.ucb()])
    shown, plain = (bj.simulate(learner, env, horizon=T, seeds=1, graph=g) for g in ("full", None))
    np.testing.assert_array_equal(shown.regret, plain.regret)


@pytest.mark.parametrize(
    "learner", few_quick([bj.exp3_g(), bj.ucb(), bj.thompson()]), ids=lambda x: x.name
)
def test_the_gpu_kernel_takes_a_graph(learner, fused_or_failing):
    check(learner, bj.envs.random(1, K), None, FUSED, graph=DIRECTED)


def test_the_independence_number_is_exact_on_few_actions_and_never_too_small():
    for seed in range(5):
        graph = np.eye(9, dtype=bool) | (np.random.default_rng(seed).random((9, 9)) < 0.6)
        apart = ~(graph & graph.T) | np.eye(9, dtype=bool)
        subsets = map(np.flatnonzero, itertools.product((0, 1), repeat=9))
        assert independence_bound(graph) == max(
            len(s) for s in subsets if apart[np.ix_(s, s)].all()
        )
    assert [independence_bound(ring(size)) for size in (5, 31, 100, 101)] == [2, 15, 50, 51]
    assert independence_bound(np.triu(np.ones((40, 40), bool))) == 40  # it is acyclic


@pytest.mark.parametrize(("graph", "alpha"), [(None, K), (ring(K), 2), ("full", 1)])
def test_exp3_g_is_tuned_to_the_graph(graph, alpha):
    setting = Setting(bj.envs.random(1, K), horizon=T, graph=graph)
    job = setting.job(bj.exp3_g())
    assert job.params["eta"] == pytest.approx(sqrt(2 * log(K) / (alpha * T)))
    assert job.bound == pytest.approx(sqrt(2 * alpha * T * log(K)))
    assert setting.job(bj.exp3_g(gamma=0.1)).bound is None


def test_the_regret_of_hedge_grows_as_the_root_of_log_k():
    """With a wide gap it loses ln K / η, which at the default rate is √(T ln K / 2)."""
    for k in 4, 64:
        env, options = bj.envs.needle(k, 0.5), {"horizon": 4000, "seeds": 16, "checkpoints": 1}
        result = bj.simulate(bj.exp3_g(), env, graph="full", **options)
        ratios = result.regret[:, -1] / sqrt(4000 * log(k) / 2)
        # To first order, the noise raises the regret by η σ² / gap, which is under 2%.
        assert abs(ratios.mean() - 1) < 0.02 + 4 * stats.sem(ratios) < 0.12
        assert result.regret.max() < result.bound
