"""One long run at full load, which shows needless takeovers and anything that keeps growing."""

import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from bench.contenders import Hasched
from bench.figures import NONE_AT_ALL, Figure, Findings, Rival, within
from bench.lab import Lab
from bench.sampling import sampling
from bench.testbed import Broken, megabytes
from hasched.local.processes import Daemon

# Peaks are compared, since snapshots make both figures rise and fall. Steady growth gives 1.5.
_LEVEL = 1.1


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


def takeovers(lab: Lab) -> Findings:
    run = _run(lab)
    label = f"Takeovers in {lab.scale.full_load_s:g} s at full load"
    rate = run.finished_while_busy / run.busy_s
    note = f"{rate:,.0f} tasks a second were completed beside a busy process for each core."
    return Findings([Figure(label, run.takeovers, "", NONE_AT_ALL)], [note])


def million(lab: Lab) -> Findings:
    samples = _run(lab).samples
    tasks = samples[-1].finished
    middle = [sample for sample in samples if tasks / 3 <= sample.finished < tasks * 2 / 3]
    last = [sample for sample in samples if sample.finished >= tasks * 2 / 3]
    if not middle:
        raise Broken("the run was too short to be sampled")

    def levelling(what: str, of: Callable[[_Sample], float]) -> Figure:
        label = f"{what}, last third of {tasks:,} tasks"
        rival = Rival("middle third", max(map(of, middle)))
        return Figure(label, max(map(of, last)), "MB", within(_LEVEL), rival)

    return Findings(
        [levelling("Peak memory", lambda s: s.memory), levelling("Peak store", lambda s: s.store)]
    )


@cache
def _run(lab: Lab) -> _Run:
    scale = lab.scale
    hasched = lab.fresh(Hasched, scale.small)
    bed = hasched.bed

    def sample() -> _Sample:
        memory = max(map(megabytes, hasched.processes))
        return _Sample(bed.mesos.tally().finished, memory, bed.stored_megabytes())

    def keep_loaded() -> int:
        """A run always waits behind the one in progress. Returns how many tasks have finished."""
        hasched.rerun_short(scale.endurance_run)
        due = bed.short_tasks - scale.endurance_run
        return bed.wait_until(lambda tally: tally.finished >= due, "a run to end").finished

    command = [sys.executable, "-c", "while True: pass"]
    log = bed.directory / "busy.log"
    hogs = [bed.adopt(Daemon("A busy process", command, log)) for _ in range(os.cpu_count() or 1)]
    with sampling(sample, 0.5) as samples:
        epoch = hasched.client.cluster().epoch
        for hog in hogs:
            hog.start()
        began, finished = time.monotonic(), 0
        while (busy_s := time.monotonic() - began) < scale.full_load_s:
            finished = keep_loaded()
        for hog in hogs:
            hog.require_alive()
            hog.kill()
        changes = hasched.client.cluster().epoch - epoch
        while bed.short_tasks < scale.endurance_tasks:
            keep_loaded()
        bed.finish_work()
    return _Run(busy_s, finished, changes, samples)
