"""What a run would take, found without writing anything."""

import time
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from banditjax.devices import Devices, describe
from banditjax.engine.batch import Batch
from banditjax.engine.runner import Runner, choose_tile, threads_for
from banditjax.engine.tiles import Tile
from banditjax.experiments.grid.plan import Plan
from banditjax.experiments.grid.record import match_points
from banditjax.experiments.running.backlog import Goal
from banditjax.experiments.running.scheduling import FILE_BYTES
from banditjax.experiments.store.writing import earlier_run

_TRIAL_SECONDS = 0.3  # for each program
_ALL_TRIALS_SECONDS = 20  # after which the other programs are taken to be like those tried
_STORED_BYTES_A_SECOND = 1.5e8  # roughly, for writing and summarising


@dataclass(frozen=True)
class Forecast:
    device: str
    programs: int
    rounds: int  # in all; with `target_se`, at most
    rounds_left: int
    memory_bytes: int
    disk_bytes: int
    seconds: float


def forecast(plan: Plan, folder: Path) -> Forecast:
    earlier = earlier_run(folder)
    points, most = match_points(plan, earlier), len(plan.config.seeds)
    goals = (Goal(point, plan.config, earlier) for point in points)
    left = [most - goal.stored if goal.shortfall() else 0 for goal in goals]
    resident = psutil.Process().memory_info().rss
    trials: dict[Hashable, tuple[float, float]] = {}
    began, seconds, devices = time.monotonic(), 0.0, plan.devices
    for part in plan.parts:
        for own, batch in zip(part.members, plan.build(part), strict=True):
            if not (rows := sum(left[point] for point in own)):
                continue
            tile = choose_tile(batch, plan.rows(batch), devices)
            if (program := (batch.signature, tile)) not in trials:
                if trials and time.monotonic() > began + _ALL_TRIALS_SECONDS:
                    trials[program] = tuple(np.median(list(trials.values()), axis=0))
                else:
                    trials[program] = _try(batch, tile, devices, plan.config.first_seeds(1))
                seconds += trials[program][0]
            flights = -(-rows // (tile.rows * len(devices)))
            waves = -(-flights // threads_for(devices))
            seconds += waves * int(batch.rounds[-1]) * trials[program][1]
    disk = plan.disk_bytes(left)
    return Forecast(
        describe(devices),
        len(trials),
        most * sum(point.horizon for point in points),
        sum(count * point.horizon for count, point in zip(left, points, strict=True)),
        resident + plan.memory + 4 * min(disk, FILE_BYTES),
        disk,
        seconds + disk / _STORED_BYTES_A_SECOND,
    )


def _try(batch: Batch, tile: Tile, devices: Devices, seeds: np.ndarray) -> tuple[float, float]:
    """Seconds to compile, and for a flight to play a round."""
    began = time.perf_counter()
    runner = Runner(batch, tile, devices)
    next(runner.fly(runner.flight([0], seeds.tolist())))  # the first call pays for warming up
    compiled, rounds = time.perf_counter(), 0
    while time.perf_counter() < compiled + _TRIAL_SECONDS:
        for played in runner.fly(runner.flight([0], seeds.tolist())):
            rounds += played
            if time.perf_counter() > compiled + _TRIAL_SECONDS:
                break
    return compiled - began, (time.perf_counter() - compiled) / rounds
