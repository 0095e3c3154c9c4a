"""One long run at full load, to find needless takeovers and anything that keeps growing."""

import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from bench.figures import Baseline, Figure, Measurements
from bench.harness import Harness
from bench.sampling import sampling
from bench.schedulers.jobs import JobScheduler
from bench.testbed import InvalidRun, megabytes
from hasched.local.processes import Daemon


class _Sample(NamedTuple):
    finished: int
    memory: float
    store: float


@dataclass(frozen=True)
class _Run:
    busy_s: float
    finished_while_busy: int
    takeovers: int
    samples: list[_Sample]


def takeovers(harness: Harness) -> Measurements:
    run = _run(harness)
    label = f"Takeovers in {harness.scale.full_load_s:g} s at full load"
    rate = run.finished_while_busy / run.busy_s
    note = f"{rate:,.0f} tasks a second were completed beside a busy process for each core."
    return Measurements([Figure(label, run.takeovers, "")], [note])


def million(harness: Harness) -> Measurements:
    """Compares peaks, since snapshots make both figures rise and fall. A leak would give 1.5x."""
    samples = _run(harness).samples
    tasks = samples[-1].finished
    middle = [sample for sample in samples if tasks / 3 <= sample.finished < tasks * 2 / 3]
    last = [sample for sample in samples if sample.finished >= tasks * 2 / 3]
    if not middle:
        raise InvalidRun("the run was too short to be sampled")

    def compare_thirds(what: str, of: Callable[[_Sample], float]) -> Figure:
        label = f"{what}, last third of {tasks:,} tasks"
        baseline = Baseline("middle third", max(map(of, middle)))
        return Figure(label, max(map(of, last)), "MB", [baseline])

    return Measurements(
        [
            compare_thirds("Peak memory", lambda s: s.memory),
            compare_thirds("Peak size of the store", lambda s: s.store),
        ]
    )


@cache
def _run(harness: Harness) -> _Run:
    scale = harness.scale
    hasched = harness.fresh(JobScheduler, scale.small)
    testbed = hasched.testbed

    def sample() -> _Sample:
        memory = max(map(megabytes, hasched.processes))
        return _Sample(testbed.mesos.tally().finished, memory, testbed.stored_megabytes())

    def keep_loaded() -> int:
        """A run always waits behind the one in progress. Returns how many tasks have finished."""
        hasched.rerun_short(scale.endurance_run)
        due = testbed.short_tasks - scale.endurance_run
        return testbed.wait_until(lambda tally: tally.finished >= due, "a run to end").finished

    command = [sys.executable, "-c", "while True: pass"]
    log = testbed.directory / "busy.log"
    busy_processes = [
        testbed.kill_on_close(Daemon("A busy process", command, log))
        for _ in range(os.cpu_count() or 1)
    ]
    with sampling(sample, 0.5) as samples:
        epoch = hasched.client.cluster().epoch
        for process in busy_processes:
            process.start()
        began, finished = time.monotonic(), 0
        while (busy_s := time.monotonic() - began) < scale.full_load_s:
            finished = keep_loaded()
        for process in busy_processes:
            process.require_alive()
            process.kill()
        changes = hasched.client.cluster().epoch - epoch
        while testbed.short_tasks < scale.endurance_tasks:
            keep_loaded()
        testbed.finish_work()
    return _Run(busy_s, finished, changes, samples)
