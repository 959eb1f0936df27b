"""Times sweeps as whole `banditjax run` processes, with an empty compilation cache.

1. 100 learning rates x 40 seeds, beside one rate x 4,000 seeds.
2. 10^10 rounds in all: peak memory, and the share of time in storage and scheduling.

    python benchmarks/sweeps.py [--scale 0.01]
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

CONFIG = """
horizon = {horizon}
seeds = {seeds}

[environment]
kind = "random"
num_contexts = 32
num_actions = 10

[policies]
kind = "random"
num_policies = 64

[[learner]]
kind = "exp4"
sweep = {{ eta = {{ kind = "numpy:geomspace", start = 1e-4, stop = 0.03, num = {rates} }} }}
"""


def measure(rates: int, seeds: int, horizon: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "sweep.toml")
        config.write_text(CONFIG.format(rates=rates, seeds=seeds, horizon=horizon))
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(Path(folder, "cache"))}
        command = [sys.executable, __file__, "--child", str(config)]
        began = time.perf_counter()
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
        seconds = time.perf_counter() - began
        figures = json.loads(config.with_suffix(".json").read_text())
    print(
        f"{rates:>3} rates x {seeds:>5,} seeds x {horizon:,} rounds: {seconds:.1f} s "
        f"(report {figures['report']:.1f} s), peak {figures['peak_bytes'] / 1e9:.2f} GB, "
        f"storage and scheduling {figures['overhead'] / seconds:.1%}",
        flush=True,
    )
    return figures | {"seconds": seconds}


def child(config: Path) -> None:
    """The command line, with clocks on its parts."""
    from banditjax import cli
    from banditjax.experiments import sweeping
    from banditjax.experiments.running import scheduling

    figures = {"overhead": 0.0, "report": 0.0}

    def clocked(owner: Any, name: str, figure: str, clock: Callable[[], float]) -> None:
        function = getattr(owner, name)

        def timed(*arguments: Any) -> Any:
            began = clock()
            result = function(*arguments)
            figures[figure] += clock() - began
            return result

        setattr(owner, name, timed)

    # The scheduler's thread plays no rounds. All its work counts, though other cores play on.
    clocked(scheduling.Scheduler, "run", "overhead", time.thread_time)
    clocked(os, "fsync", "overhead", time.perf_counter)
    for name in ("make_record", "write_points", "open_run", "write_tables"):
        clocked(sweeping, name, "overhead", time.perf_counter)
    clocked(cli, "_report", "report", time.perf_counter)
    if cli.main(["run", str(config), "--out", str(config.with_name("out"))]):
        sys.exit(1)
    unit = 1 if sys.platform == "darwin" else 1024
    figures["peak_bytes"] = unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    config.with_suffix(".json").write_text(json.dumps(figures))


def main() -> None:
    parser = argparse.ArgumentParser(description="Times sweeps as whole processes.")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every horizon")
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        child(arguments.child)
        return
    horizon = max(1, round(100_000 * arguments.scale))
    grid, single = measure(100, 40, horizon), measure(1, 4000, horizon)
    print(f"the grid takes {grid['seconds'] / single['seconds']:.2f}x the time of one rate")
    measure(25, 4000, horizon)


if __name__ == "__main__":
    main()
