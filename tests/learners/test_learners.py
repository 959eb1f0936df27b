"""Every learner against its float64 reference, round by round."""

import copy
import dataclasses
from math import sqrt

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import reference as ref
from catalogue import LEARNERS
from marking import few_quick
from replays import (
    ARENAS,
    DEFAULTS,
    SIGNED,
    SMALL,
    TAKE_SIGNED,
    Arena,
    T,
    anytime,
    arena,
    assert_agrees,
    assert_default_agrees,
    commitment,
    exp3_p,
    exp3_s,
    history,
    linear,
    mixed_exp4,
)
from scipy import special, stats

import banditjax as bj
from banditjax.learners.ucb import KLUCB
from banditjax.ops.normalising import normalise
from banditjax.ops.numerics import Total
from banditjax.ops.randomness import Stream
from banditjax.ops.tally import Tally
from banditjax.ops.target import for_cpu


def test_every_learner_has_a_reference():
    assert {*DEFAULTS, "corral", "thompson", "lin_ts"} == set(LEARNERS)


# At larger sizes, the code of each of these is run by a relative.
SMALL_ONLY = "exp3_ix", "tsallis_inf", "explore_then_commit", "explore_then_commit_over_policies"


@pytest.mark.parametrize(
    ("name", "where"),
    [
        pytest.param(name, where, marks=() if a.k == 3 else pytest.mark.exhaustive)
        for name in DEFAULTS
        for where, a in ARENAS.items()
        if a.k == 3 or name not in SMALL_ONLY
    ],
)
def test_default_tunings_agree_with_the_reference(name, where):
    assert_default_agrees(name, where)


DECAY = optax.exponential_decay(0.2, transition_steps=100, decay_rate=0.5)
GIVEN = np.random.default_rng(1).dirichlet(np.ones(5), 4)
EVEN = np.full((4, 5), 1 / 5)


def decay(t):
    return 0.2 * 0.5 ** ((t - 1) / 100)


def scheduled_exp4(a):
    v = a.value(a.design)
    return ref.Exp4(a.dense, decay, lambda t: min(1, v * decay(t)), a.design)


# Each is a learner, whether it acts over policies, and its reference.
SIGNED_VARIANTS = {
    "exp3 eta": (bj.exp3(0.1), False, lambda a: ref.Exp4(a.constant, 0.1, 0.3)),
    "exp3 large eta": (bj.exp3(0.5), False, lambda a: ref.Exp4(a.constant, 0.5, 1)),
    "exp3 gamma": (bj.exp3(gamma=0.03), False, lambda a: ref.Exp4(a.constant, 0.01, 0.03)),
    "exp3 both": (bj.exp3(0.2, 0.1), False, lambda a: ref.Exp4(a.constant, 0.2, 0.1)),
    "exp3 schedule": (bj.exp3(DECAY, 0.1), False, lambda a: ref.Exp4(a.constant, decay, 0.1)),
    "exp4 schedule": (bj.exp4(DECAY), True, scheduled_exp4),
    "exp4 uniform design": (
        bj.exp4(design="uniform"),
        True,
        lambda a: mixed_exp4(a.dense, a.value(EVEN)),
    ),
    "exp4 given design": (
        bj.exp4(design=GIVEN),
        True,
        lambda a: mixed_exp4(a.dense, a.value(GIVEN), GIVEN),
    ),
    "exp4 one design for all contexts": (
        bj.exp4(0.1, 0.4, design=GIVEN[0]),
        True,
        lambda a: ref.Exp4(a.dense, 0.1, 0.4, GIVEN[[0] * 4]),
    ),
    "lin_ucb": (bj.lin_ucb(0.3, 0.01), False, lambda a: ref.Ridge(a.env.features(), 3, 0.3, 0.01)),
}
RESCALED_VARIANTS = {
    "exp3 anytime": (
        bj.exp3("anytime", 0),
        False,
        lambda a: ref.Exp4(a.constant, anytime(3, 3)),
    ),
    "exp4 anytime": (bj.exp4("anytime", 0), True, lambda a: ref.Exp4(a.dense, anytime(5, 3))),
    "exp4 anytime mixed": (
        bj.exp4("anytime", 0.2),
        True,
        lambda a: ref.Exp4(a.dense, anytime(5, 3), 0.2, a.design),
    ),
    "exp3_ix schedule": (
        bj.exp3_ix(DECAY),
        False,
        lambda a: ref.Exp4(a.constant, decay, bias=lambda t: decay(t) / 2),
    ),
    "exp4_ix gamma": (bj.exp4_ix(gamma=0.1), True, lambda a: ref.Exp4(a.dense, 0.2, bias=0.1)),
    "exp4_ix both": (bj.exp4_ix(0.1, 0.3), True, lambda a: ref.Exp4(a.dense, 0.1, bias=0.3)),
    "exp3_p": (bj.exp3_p(0.05, 0.2, 0.1), False, lambda a: ref.Exp3P(3, 0.05, 0.2, 0.1)),
    "exp4_p": (bj.exp4_p(0.1, delta=0.5), True, lambda a: ref.Exp4P(a.dense, 0.1, T, 0.5)),
    "exp3_s": (bj.exp3_s(0.3, 0.02), False, lambda a: ref.Exp3S(3, 0.3, 0.02)),
    "epsilon_greedy": (bj.epsilon_greedy(0.1), False, lambda a: ref.ActionLeader(3, 0.1)),
    "greedy over policies": (bj.epsilon_greedy(0), True, lambda a: ref.PolicyLeader(a.dense, 0)),
    "explore_then_commit": (bj.explore_then_commit(7), False, lambda a: ref.ActionLeader(3, 1, 7)),
    "tsallis_inf": (bj.tsallis_inf("rv", 0.25), False, lambda a: ref.TsallisInf(3, "rv", 0.25)),
    "exp3_g": (bj.exp3_g(0.2, 0.1), False, lambda a: ref.Exp3G(np.eye(3), 0.2, 0.1)),
    "short window": (bj.sliding_ucb(7, 0.1), False, lambda a: ref.SlidingUCB(3, 7, 0.1)),
    "steep discount": (
        bj.discounted_ucb(0.5, 0.01),
        False,
        lambda a: ref.DiscountedUCB(3, 0.5, 0.01),
    ),
    "ucb": (bj.ucb(0.5), False, lambda a: ref.UCB(3, 0.5)),
    "kl_ucb": (bj.kl_ucb(3), False, lambda a: ref.KLUCB(3, 3)),
}
COPIED = {
    "exp3_ix": lambda a: DEFAULTS["exp3_ix"](a),
    "exp3_p": lambda a: exp3_p(a.k, T / a.c),
    "exp3_s": lambda a: exp3_s(a.k, T / a.c),
    "tsallis_inf_rv": lambda a: ref.TsallisInf(a.k, "rv"),
    "explore_then_commit": lambda a: ref.ActionLeader(a.k, 1, commitment(a.k, a.k, T / a.c)),
    "ucb": lambda a: ref.UCB(a.k),
}


@pytest.mark.parametrize("name", SIGNED_VARIANTS)
def test_tunings_that_take_signed_losses_agree_with_the_reference(name):
    learner, over_policies, reference = SIGNED_VARIANTS[name]
    assert_agrees(SIGNED.run(learner, over_policies), reference(SIGNED))


@pytest.mark.parametrize("name", RESCALED_VARIANTS)
def test_tunings_that_rescale_signed_losses_agree_with_the_reference(name):
    learner, over_policies, reference = RESCALED_VARIANTS[name]
    trace = SIGNED.run(learner, over_policies)
    assert_agrees(trace._replace(loss=SIGNED.rescaled(trace.loss)), reference(SIGNED))


@pytest.mark.parametrize("name", few_quick(COPIED))
def test_per_context_gives_each_copy_its_own_clock_and_horizon(name):
    trace = SIGNED.run(bj.per_context(LEARNERS[name].factory()))
    reference = ref.PerContext(COPIED[name](SIGNED), SIGNED.c)
    assert_agrees(trace._replace(loss=SIGNED.rescaled(trace.loss)), reference)


def test_committing_to_a_deterministic_policy_agrees_with_the_reference():
    a = ARENAS["K=21 deterministic fractional"]
    trace = a.run(bj.explore_then_commit(100), over_policies=True)
    assert_agrees(trace._replace(loss=a.rescaled(trace.loss)), ref.PolicyLeader(a.dense, 1, 100))


def test_exp3_pp_explores_less_once_a_gap_shows():
    """At the paper's β = 256, that takes some 10⁸ rounds."""
    trace = arena(5, 4, 3, means=[0.02, 0.98, 0.7]).run(bj.exp3_pp(0.05), horizon=1500)
    assert_agrees(trace, ref.Exp3PP(3, 0.05))
    with pytest.raises(AssertionError):
        assert_agrees(trace, ref.Exp3PP(3, 0.055))


def test_a_loss_that_leaves_the_window_leaves_no_trace():
    env = bj.envs.stochastic([0.3, 0.7], noise="none")
    out = jax.jit(bj.game(bj.sliding_ucb(9), env, horizon=200_000).rollout)(0)
    wanted = np.asarray(out.state.tally.plays) * env.mean_loss[0].astype(float)
    np.testing.assert_allclose(out.state.tally.losses.value, wanted, rtol=2e-7)


def test_lin_ucb_regresses_on_rewards_scaled_but_not_shifted():
    features = SMALL.env.features()
    ratings = 1 + 4 * SMALL.env.mean_loss
    env = bj.envs.stochastic(mean_reward=ratings, value_range=(1, 5), features=features)
    trace = Arena(env, SMALL.policies).run(bj.lin_ucb(1.0))
    assert_agrees(trace._replace(loss=trace.loss / 4), ref.Ridge(features, 3, 1.0))


def test_a_replay_notices_a_rate_that_is_one_percent_off():
    with pytest.raises(AssertionError):
        assert_agrees(SMALL.run(bj.exp3(0.05, 0.1)), ref.Exp4(SMALL.constant, 0.0505, 0.1))


def test_ties_are_broken_evenly():
    a = arena(5, 4, 70, seeds=16)
    first = a.run(bj.ucb(), horizon=T).action[:, : a.k]
    assert (np.sort(first) == np.arange(a.k)).all()
    # In a random order, an action's place tells nothing about its index.
    correlation = np.corrcoef(first.ravel(), np.tile(np.arange(a.k), a.seeds))[0, 1]
    assert abs(correlation) < 4.5 / sqrt(a.seeds * (a.k - 1))


@pytest.mark.parametrize(("eta", "where"), [(None, "K=3 tied"), (1.0, "K=3"), (1.0, "K=3 signed")])
def test_corral_agrees_with_the_reference_along_some_path_of_its_hidden_draws(eta, where):
    a, horizon = ARENAS[where], 120
    tolerance = 5e-4  # a trace lacks the master's probabilities, so here rounding errors compound
    bases = [bj.exp3(0.02, 0.1), bj.tsallis_inf(), bj.exp4(0.01, 0.05, design="uniform")]
    trace = a.run(bj.corral(bases, eta), over_policies=True, horizon=horizon)
    plain = [
        ref.Exp4(a.constant, 0.02, 0.1),
        ref.TsallisInf(3, "iw"),
        ref.Exp4(a.dense, 0.01, 0.05),
    ]
    start = ref.Corral(plain, eta or sqrt(3 / horizon), horizon)
    paths = [start]
    for t, (context, action, loss) in enumerate(history(trace, 0)):
        errors = [abs(path.law(context)[action] / trace.probability[0, t] - 1) for path in paths]
        assert min(errors) < tolerance, f"round {t + 1}"
        kept = [paths[i] for i in np.argsort(errors)[:3] if errors[i] < tolerance]
        loss = a.rescaled(loss)
        followed = range(3 if loss else 1)  # a loss of 0 leads to one state, whoever was followed
        paths = [path.after(i, context, action, loss) for path in kept for i in followed]
    if eta:
        assert (paths[0].rates > eta).any(), "this run should make a rate rise"


def posterior_errors(trace, fresh):
    """In standard errors: how the actions played differ from the reference's own draws.

    Both are described by the posterior mean and spread of the action, its rank and its index.
    """
    rng, differences = np.random.default_rng(0), []
    for seed in range(len(trace.action)):
        learner = copy.deepcopy(fresh)
        for context, action, loss in history(trace, seed):
            mean, spread = learner.posterior(context)
            traits = np.array([mean, spread, mean == mean.min(), np.arange(len(mean))])
            differences.append(traits[:, action] - traits[:, learner.draw(context, rng)])
            learner.update(context, action, loss)
    return np.abs(np.sum(differences, 0)) / np.linalg.norm(differences, axis=0)


def thompson_cases(a):
    return bj.thompson(), ref.Thompson(a.k), ref.Thompson(a.k, prior=4)


def per_context_thompson_cases(a):
    right, wrong = (ref.PerContext(ref.Thompson(a.k, prior), a.c) for prior in (1, 4))
    return bj.per_context(bj.thompson()), right, wrong


def lin_ts_cases(a):
    right, wrong = (ref.Ridge(a.env.features(), a.k, scale, 2.0) for scale in (0.5, 1.0))
    return bj.lin_ts(0.5, 2.0), right, wrong


@pytest.mark.parametrize(
    ("cases", "k"),
    few_quick(
        [
            (thompson_cases, 3),
            (thompson_cases, 21),
            (per_context_thompson_cases, 3),
            (lin_ts_cases, 3),
            (lin_ts_cases, 21),
        ],
        (thompson_cases, 3),
        (lin_ts_cases, 3),
    ),
)
def test_posterior_samplers_follow_the_reference_posterior(cases, k):
    seeds, horizon = (600, 12) if k == 3 else (120, 60)
    a = arena(5, 2, k, noise="sign", seeds=seeds)
    learner, right, wrong = cases(a)
    trace = a.run(learner, horizon=horizon)
    assert np.isnan(trace.probability).all()
    if cases is not lin_ts_cases:
        trace = trace._replace(loss=a.rescaled(trace.loss))
    assert posterior_errors(trace, right).max() < 4
    assert posterior_errors(trace, wrong).max() > 4


def test_thompson_treats_a_fractional_loss_as_a_coin_flip():
    env = bj.envs.stochastic([0.25, 0.5], noise="none")
    actions = bj.simulate(bj.thompson(), env, horizon=2, seeds=20_000, trace=True).trace.action
    for action, loss in enumerate([0.25, 0.5]):
        # Beta(1, 2) is under a uniform variate two times in three, and Beta(2, 1) one time.
        again = actions[actions[:, 0] == action, 1] == action
        assert stats.binomtest(again.sum(), len(again), (2 - loss) / 3).pvalue > 1e-4


@bj.pytree
class ReportsItsMass(bj.Rule):
    """Plays as `rule` does, and reports the total of its probabilities, or NaN if one is < 0."""

    rule: bj.Rule

    def init(self, round):
        return self.rule.init(round)

    def choose(self, state, round):
        choice = self.rule.choose(state, round)
        law = jnp.stack([choice.probability_of(jnp.int32(a)) for a in range(round.num_actions)])
        mass = jnp.where((law.min() >= 0) & (choice.probability > 0), law.sum(), jnp.nan)
        return bj.Choice(choice.action, lambda action: mass, choice)

    def update(self, state, round, choice, loss):
        return self.rule.update(state, round, choice.memo, loss)

    def settle(self, state):
        return self.rule.settle(state)


LONG = 10**6
NEGATIVE_TIE = arena(5, 4, 3, means=[-0.6, -0.6, 0.2], noise="sign")
SAMPLERS = "thompson", "lin_ts"  # they have no probabilities


@pytest.mark.parametrize("name", [name for name in LEARNERS if name not in SAMPLERS])
@pytest.mark.exhaustive
def test_learners_stay_on_the_simplex_for_a_million_rounds(name):
    entry = LEARNERS[name]
    for a in NEGATIVE_TIE, ARENAS["K=3 tied"]:
        plain = entry.learner(a.env)
        watched = dataclasses.replace(
            plain, tune=lambda problem, p=plain: bj.Tuned(ReportsItsMass(p.tune(problem).rule))
        )
        trace = a.run(watched, entry.needs == "policies", LONG)
        assert np.abs(trace.probability - 1).max() < 1e-5
        if a is NEGATIVE_TIE and entry.needs != "policies" and name != "uniform":
            assert (trace.action[0, LONG // 2 :] == 2).mean() < 0.03


def after_a_long_run(name, learner, last):
    """The trace of the `last` rounds. The reference is handed float64 totals of those before."""
    a, entry = NEGATIVE_TIE, LEARNERS[name]
    trace = a.run(entry.learner(a.env), entry.needs == "policies", LONG)
    if name not in (*TAKE_SIGNED, "lin_ts"):
        trace = trace._replace(loss=a.rescaled(trace.loss))
    contexts, actions, probabilities, losses = (field[0, :-last] for field in trace)

    def totals(weights):
        cells = np.bincount(contexts * a.k + actions, weights, a.c * a.k)
        return cells.reshape(a.c, a.k)

    if name in ("exp3", "exp4"):
        learner.totals = np.einsum("nck,ck->n", learner.policies, totals(losses / probabilities))
    elif name == "tsallis_inf":
        learner.totals = totals(losses / probabilities).sum(0)
    elif entry.needs == "features":
        x = learner.features
        learner.grams += np.einsum("ck,ci,cj->kij", totals(None), x, x)
        learner.targets += (totals(losses).T @ x)[..., None]
    else:
        learner.plays, learner.sums = totals(None).sum(0), totals(losses).sum(0)
    learner.t = LONG - last + 1
    return jax.tree.map(lambda field: field[:, -last:], trace)


@pytest.mark.parametrize("name", ["exp3", "exp4", "tsallis_inf", "ucb", "kl_ucb", "lin_ucb"])
def test_the_state_has_not_drifted_after_a_million_rounds(name):
    learner = linear(NEGATIVE_TIE, LONG) if name == "lin_ucb" else DEFAULTS[name](NEGATIVE_TIE)
    if name in ("exp3", "exp4"):
        policies, design = learner.policies, learner.design
        learner = mixed_exp4(policies, ref.design_value(policies, design).max(), design, LONG)
    assert_agrees(after_a_long_run(name, learner, T), learner)


@pytest.mark.parametrize("name", SAMPLERS)
def test_samplers_follow_the_reference_posterior_after_a_million_rounds(name):
    a = NEGATIVE_TIE
    right = ref.Thompson(a.k) if name == "thompson" else linear(a, LONG, 0.025, 1 / 3)
    trace = after_a_long_run(name, right, 2000)
    assert posterior_errors(trace, right).max() < 4
    # The test can tell: here the sums of the action played most are 1% off.
    wrong = copy.deepcopy(right)
    sums = wrong.sums if name == "thompson" else wrong.targets
    sums[np.bincount(trace.action[0]).argmax()] *= 1.01
    assert posterior_errors(trace, wrong).max() > 4


def hard_offsets(size):
    """[case, size]: a leader at 0, and the rest bunched, split or spread at every scale."""
    rng, rank = np.random.default_rng(size), np.arange(size)
    scales = np.concatenate([np.geomspace(1e-3, 1e9, 25), size * np.geomspace(0.01, 10, 13)])
    scales = np.concatenate([scales, sqrt(size) * np.geomspace(0.3, 3, 9), [0]])
    shapes = [rank > 0, rank > 2, rank > size / 2, rank / size, np.sqrt(rank / size)]
    shapes += [(rank / size) ** 3, (rank > 0) * np.exp(rng.uniform(-12, 0, size))]
    return np.concatenate([np.outer(scales, shape) for shape in shapes]).astype(np.float32)


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("size", few_quick([2, 4, 16, 70, 256, 4096, 65_536], 2, 70))
@pytest.mark.parametrize("stops_early", [False, True])
def test_the_normaliser_converges_from_any_guess(size, power, stops_early):
    offsets = hard_offsets(size)
    guesses = np.resize(np.float32([0, 1, 1.5, 3, size ** (1 / power)]), len(offsets))

    def solve(problem):
        return normalise(problem[0], power, guess=problem[1]).z

    with for_cpu(stops_early):
        z = jax.jit(lambda rows: jax.lax.map(solve, rows))((offsets, guesses))
    mass = (1 / (offsets + np.asarray(z, np.float64)[:, None]) ** power).sum(1)
    assert np.abs(mass - 1).max() < 2e-5


@pytest.mark.parametrize("size", [2, 4, 16])
@pytest.mark.parametrize(("fastest", "tolerance"), [(1, 2e-5), (3, 1e-3)])
def test_the_normaliser_converges_on_a_step_of_corral(size, fastest, tolerance):
    rng = np.random.default_rng(size)
    p = rng.dirichlet(np.full(size, 0.2), 20_000) + 1e-7
    p /= p.sum(1, keepdims=True)
    # A rate rises at most once per doubling of 1/p, which is a factor of under 5 in all.
    rates = 10 ** rng.uniform(-4, fastest, (len(p), 1)) * rng.uniform(1, 5, p.shape)
    offsets = (1 + rates * (np.arange(size) == 0)) / p
    offsets, rates = offsets.astype(np.float32), rates.astype(np.float32)
    z = jax.jit(jax.vmap(lambda row, slopes: normalise(row, 1, -1.0, slopes).z))(offsets, rates)
    mass = (1 / (offsets + rates * np.asarray(z, np.float64)[:, None])).sum(1)
    assert np.abs(mass - 1).max() < tolerance


def test_corral_runs_at_its_fastest_rate_and_refuses_a_faster_one():
    bases = [bj.exp3(), bj.ucb(), bj.tsallis_inf()]
    for means in np.ones((3, 4)), np.full((3, 4), 0.5), np.eye(3, 4):
        env = bj.envs.stochastic(means)
        trace = bj.simulate(bj.corral(bases, 1000), env, horizon=5000, seeds=12, trace=True).trace
        assert ((trace.probability > 0) & (trace.probability < 1.0001)).all()
    with pytest.raises(ValueError, match=r"eta must lie in \(0, 1000\]"):
        bj.corral(bases, 1001)


def round_of(words, number=1, num_actions=2):
    return bj.Round(jnp.int32(number), jnp.int32(0), 1, num_actions, Stream(words))


@pytest.mark.parametrize("alpha", [1e-3, 1.0, 1e3])
def test_kl_ucb_resolves_its_index_at_any_mean_and_count(alpha):
    """A rival is given a mean whose exact index is just over, then just under, the first's."""
    ends = np.geomspace(1e-9, 0.5, 20)
    grid = np.meshgrid([0, *ends, *(1 - ends), 1], np.geomspace(1, 1e9, 19).round(), [2, 1e4, 2e9])
    means, plays, t = (axis.ravel() for axis in grid)
    sums = (means * plays).astype(np.float32)
    index = ref.kl_lower((sums / plays).clip(0, 1), alpha * np.log(t) / plays)

    def first_is_played(plays, sums, number):
        tally = Tally(plays, Total(sums, jnp.zeros_like(sums)), sums / plays.astype(sums.dtype), 0)
        return KLUCB(alpha).choose(tally, round_of(jnp.zeros(8, jnp.uint32), number)).memo[0]

    rival_plays = 2**30
    for side in 1, -1:
        target = index + side * 2e-6
        kept = (target > 0) & (target < 1 - 1e-4)
        q, budget = target.clip(1e-12, 1 - 1e-12), alpha * np.log(t) / rival_plays

        def excess(m, q=q, budget=budget):
            return special.rel_entr(m, q) + special.rel_entr(1 - m, 1 - q) - budget

        rival = ref.bisect(excess, q, np.ones_like(q)) * rival_plays
        tallies = np.stack([plays, np.full_like(plays, rival_plays)], 1), np.stack([sums, rival], 1)
        played = jax.jit(jax.vmap(first_is_played))(
            tallies[0].astype(np.int32), tallies[1].astype(np.float32), t.astype(np.int32)
        )
        wrong = kept & (np.asarray(played) != (side > 0))
        assert not wrong.any(), (side, means[wrong], plays[wrong], t[wrong])
