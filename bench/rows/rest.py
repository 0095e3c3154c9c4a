"""A cluster at rest: what it costs, and how soon it answers new work."""

import time
from functools import partial
from statistics import median

from bench.contenders import Contender, Textbook
from bench.figures import Figure, Findings, Rival, Target, times_quicker
from bench.lab import Lab
from bench.testbed import cpu_seconds, happened
from hasched.local.mesos.model import Timings


def idle(lab: Lab) -> Findings:
    hasched = lab.hasched(lab.scale.small)
    hasched.settle()
    leader = hasched.leader()
    before = {process: cpu_seconds([process]) for process in hasched.processes}
    began = time.monotonic()
    time.sleep(lab.scale.idle_s)
    seconds = time.monotonic() - began
    percent = {p: (cpu_seconds([p]) - used) / seconds * 100 for p, used in before.items()}
    hasched.bed.finish_work()
    target = Target("<", 2, "under 2 %")
    return Findings(
        [
            Figure("Idle leader, share of a core", percent.pop(leader), "%", target),
            Figure("Idle standby, share of a core", max(percent.values()), "%", target),
        ]
    )


def submit(lab: Lab) -> Findings:
    live, times = lab.scale.small, lab.scale.submissions
    ours = _waits_ms(lab.hasched(live), times)
    theirs = _waits_ms(lab.filled(partial(Textbook, patient=True), live), times)
    rival = Rival("next round", median(theirs))
    figures = [
        Figure("Submit to launch, idle cluster", median(ours), "ms", times_quicker(10), rival),
        Figure(f"  worst of {times}", max(ours), "ms"),
    ]
    note = "`next round` is textbook with its REVIVE turned off, so it waits for Mesos's allocator."
    return Findings(figures, [note])


def _waits_ms(contender: Contender, times: int) -> list[float]:
    """Submissions are spread evenly over the time between two allocation rounds."""
    interval_s = Timings().allocation_interval
    waits: list[float] = []
    contender.submit_short(1)
    launched_at = happened(contender.bed.finish_work().last_launch_at)
    for n in range(times):
        time.sleep((launched_at + interval_s * (n + 0.5) / times - time.monotonic()) % interval_s)
        began = time.monotonic()
        contender.submit_short(1)
        time.sleep(interval_s / 10)  # Asking Mesos at once would take CPU from the launch.
        launched_at = happened(contender.bed.finish_work().last_launch_at)
        waits.append((launched_at - began) * 1000)
    return waits
