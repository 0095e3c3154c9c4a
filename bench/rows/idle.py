"""An idle cluster's CPU, and how soon it launches a task that is submitted."""

import time
from functools import partial
from statistics import median

from bench.figures import Baseline, Figure, Measurements
from bench.harness import Harness
from bench.schedulers.base import Scheduler
from bench.schedulers.textbook import Textbook
from bench.testbed import cpu_seconds, require_time
from hasched.local.mesos.model import Timings


def idle(harness: Harness) -> Measurements:
    hasched = harness.job_scheduler(harness.scale.small)
    hasched.wait_until_idle()
    leader = hasched.leader()
    before = {process: cpu_seconds([process]) for process in hasched.processes}
    began = time.monotonic()
    time.sleep(harness.scale.idle_s)
    seconds = time.monotonic() - began
    percent = {p: (cpu_seconds([p]) - used) / seconds * 100 for p, used in before.items()}
    hasched.testbed.finish_work()
    return Measurements(
        [
            Figure("Idle leader, share of a core", percent.pop(leader), "%"),
            Figure("Idle standby, share of a core", max(percent.values()), "%"),
        ]
    )


def submit(harness: Harness) -> Measurements:
    live, times = harness.scale.small, harness.scale.submissions
    ours = _waits_ms(harness.job_scheduler(live), times)
    theirs = _waits_ms(harness.filled(partial(Textbook, no_revive=True), live), times)
    baseline = Baseline("textbook without REVIVE", median(theirs))
    figures = [
        Figure("Submit to launch, idle cluster", median(ours), "ms", [baseline]),
        Figure(f"Worst of {times}", max(ours), "ms"),
    ]
    return Measurements(figures)


def _waits_ms(scheduler: Scheduler, times: int) -> list[float]:
    """Submissions are spread evenly over the time between two allocation rounds."""
    interval_s = Timings().allocation_interval
    waits: list[float] = []
    scheduler.submit_short(1)
    launched_at = require_time(scheduler.testbed.finish_work().last_launch_at)
    for n in range(times):
        time.sleep((launched_at + interval_s * (n + 0.5) / times - time.monotonic()) % interval_s)
        began = time.monotonic()
        scheduler.submit_short(1)
        time.sleep(interval_s / 10)  # Asking Mesos at once would take CPU from the launch.
        launched_at = require_time(scheduler.testbed.finish_work().last_launch_at)
        waits.append((launched_at - began) * 1000)
    return waits
