"""Times every environment in whole calls, at small and large sizes. Compilation is apart."""

import functools

import numpy as np

import banditjax as bj
from banditjax.bench.timing import median_seconds

BASE = {"contexts": 1, "actions": 10, "seeds": 512, "horizon": 20_000, "checkpoints": 100}
COLUMNS = {
    "base": {},
    "one seed": {"seeds": 1, "horizon": 10**6},
    "32 contexts": {"contexts": 32},
    "10^5 contexts": {"contexts": 10**5, "seeds": 16, "horizon": 10**6},
    "1,000 actions": {"actions": 1000, "seeds": 64},
    "1,000 checkpoints": {"checkpoints": 1000},
}


def environments(contexts, actions, horizon):
    """`linear`, `random`, `needle` and `lower_bound` are tables for `stochastic`."""
    rng = np.random.default_rng(0)
    tables = rng.random((2, contexts, actions))
    return {
        "stochastic": bj.envs.stochastic(tables[0]),
        "context_probs": bj.envs.stochastic(tables[0], rng.dirichlet(np.ones(contexts))),
        "classification": bj.envs.classification(tables[0].argmin(1), actions),
        "sequence": bj.envs.sequence(
            rng.random((horizon, actions), np.float32), rng.integers(contexts, size=horizon)
        ),
        "piecewise": bj.envs.piecewise(tables, horizon // 10),
        "drifting": bj.envs.drifting(tables, horizon // 10),
        "reactive": bj.envs.reactive(tables[0]),
    } | ({"alternating": bj.envs.alternating(actions, 0.1)} if contexts == 1 else {})


def main():
    for column, changes in COLUMNS.items():
        sizes = BASE | changes
        built = environments(sizes.pop("contexts"), sizes.pop("actions"), sizes["horizon"])
        print(f"{column}: million rounds/s of exp3")
        for name, env in built.items():
            call = functools.partial(bj.simulate, bj.exp3(), env, **sizes)
            call()
            (seconds,) = median_seconds([call])
            print(
                f"  {name:16}{sizes['seeds'] * sizes['horizon'] / seconds / 1e6:8.1f}", flush=True
            )


if __name__ == "__main__":
    main()
