"""A large cluster: its memory, its stalls, its cold start, and whether size makes a task dearer."""

from dataclasses import dataclass
from functools import cache

from bench import textbook
from bench.contenders import Hasched, Textbook
from bench.effort import Effort, measure
from bench.figures import Figure, Findings, Rival, Target, times_quicker, within
from bench.lab import Lab
from bench.sampling import sampling, stalls
from bench.takeover import Takeover, leave_a_task_waiting, time_recovery
from bench.testbed import Broken, megabytes
from hasched.proto.mesos_pb2 import TASK_RUNNING

# The same at each size, although a larger cluster has more room.
_PARALLELISM = 1_000
_MAX_RUNS_TO_A_SNAPSHOT = 20


@dataclass(frozen=True)
class _Load:
    filling: Effort
    short_tasks: Effort
    peak_megabytes: float
    longest_stall_s: float


def growth(lab: Lab) -> Findings:
    scale = lab.scale
    medium, large = _load(lab, scale.medium), _load(lab, scale.large)
    findings = Findings()
    for work, less, more in (
        ("CPU a task to start", medium.filling, large.filling),
        ("CPU a short task beside", medium.short_tasks, large.short_tasks),
    ):
        rival = Rival(f"{scale.medium:,} tasks", less.leader_ms_per_task)
        label = f"{work} {scale.large:,}"
        findings.figures.append(Figure(label, more.leader_ms_per_task, "ms", within(1.5), rival))
        findings.notes.append(f"{label}: {more}")
    return findings


def large(lab: Lab) -> Findings:
    live = lab.scale.large
    load = _load(lab, live)
    hasched = lab.hasched(live)
    # Takeovers and restarts may have raised it since.
    memory = max(load.peak_megabytes, *map(megabytes, hasched.processes))
    ours, theirs = _cold_starts(hasched)
    lab.close()  # No replica is left.
    rival = Rival("textbook", theirs.launched)
    stall_ms = load.longest_stall_s * 1000
    figures = [
        Figure(f"Memory a replica, {live:,} live", memory, "MB", Target("<=", 500, "500 MB")),
        Figure(f"Cold start to launch, {live:,} live", ours.launched, "s", times_quicker(5), rival),
        Figure("  until all are reconciled", ours.reconciled, "s"),
        Figure(f"Longest stall, {live:,} live", stall_ms, "ms", Target("<", 250, "under 250 ms")),
    ]
    return Findings(figures)


@cache
def _load(lab: Lab, live: int) -> _Load:
    """Starts the live tasks, and runs short ones beside them until a snapshot has been taken."""
    hasched = lab.fresh(Hasched, live)

    def run_short_tasks() -> Effort:
        return measure(hasched, lambda: hasched.rerun_short(lab.scale.short_tasks, _PARALLELISM))

    with (
        stalls(hasched.urls[hasched.leader().name]) as waits_s,
        sampling(lambda: max(map(megabytes, hasched.processes)), 0.1) as memory,
    ):
        with hasched.profiling(lab.profile_record(f"start-{live}")):
            filling = measure(hasched, lambda: hasched.submit_long(live))
        snapshots = hasched.snapshots()
        with hasched.profiling(lab.profile_record(f"beside-{live}")):
            short_tasks = run_short_tasks()
        for _ in range(_MAX_RUNS_TO_A_SNAPSHOT):
            if live < lab.scale.large or hasched.snapshots() > snapshots:
                break
            run_short_tasks()
        else:
            raise Broken("no snapshot was taken, so its stall is unknown")
    return _Load(filling, short_tasks, max(memory), max(waits_s))


def _cold_starts(hasched: Hasched) -> tuple[Takeover, Takeover]:
    """One process of each starts with none running, over the very same live tasks."""
    rival = Textbook(hasched.bed)
    for job in hasched.client.jobs():
        if job.kind == "service" and (live := hasched.client.tasks(job.name, live=True)):
            rival.inherit(job.name, [textbook.Task(t.id, t.agent_id, TASK_RUNNING) for t in live])
    leave_a_task_waiting(hasched)
    hasched.stop()
    ours = time_recovery(hasched, hasched.processes[0].start)
    hasched.settle()
    hasched.stop()
    leave_a_task_waiting(rival)
    theirs = time_recovery(rival, rival.processes[0].start)
    return ours, theirs
