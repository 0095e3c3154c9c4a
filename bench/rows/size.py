"""A large cluster's memory, stalls and cold start, and how a task's cost grows with its size."""

from dataclasses import dataclass
from functools import cache

from bench.cost import Cost, measure
from bench.failover_timing import Failover, leave_a_task_waiting, time_recovery
from bench.figures import Baseline, Figure, Measurements
from bench.harness import Harness
from bench.programs import textbook
from bench.sampling import sampling, stalls
from bench.schedulers.jobs import JobScheduler
from bench.schedulers.textbook import Textbook
from bench.testbed import InvalidRun, megabytes
from hasched.proto.mesos_pb2 import TASK_RUNNING

# The same at each size, although a larger cluster has more room.
_PARALLELISM = 1_000
_MAX_RUNS_TO_A_SNAPSHOT = 20


@dataclass(frozen=True)
class _Load:
    filling: Cost
    short_tasks: Cost
    peak_megabytes: float
    longest_stall_s: float


def growth(harness: Harness) -> Measurements:
    scale = harness.scale
    medium, large = _load(harness, scale.medium), _load(harness, scale.large)
    figures = []
    for label, less, more in (
        (f"Leader's CPU to start each of {scale.large:,} tasks", medium.filling, large.filling),
        ("Leader's CPU a short task, beside those", medium.short_tasks, large.short_tasks),
    ):
        baseline = Baseline(f"{scale.medium:,} tasks", less.ms_per_task("leader"))
        figures.append(Figure(label, more.ms_per_task("leader"), "ms", [baseline]))
    return Measurements(figures)


def large(harness: Harness) -> Measurements:
    live = harness.scale.large
    load = _load(harness, live)
    hasched = harness.job_scheduler(live)
    # Failovers and restarts may have raised the peak since.
    memory = max(load.peak_megabytes, *map(megabytes, hasched.processes))
    ours, theirs = _cold_starts(hasched)
    harness.close()  # No replica is left.
    baseline = Baseline("textbook", theirs.launched)
    figures = [
        Figure(f"Peak memory of a replica, {live:,} live tasks", memory, "MB"),
        Figure("Cold start to launch", ours.launched, "s", [baseline]),
        Figure("Until every task is reconciled", ours.reconciled, "s"),
        Figure("Longest wait for `/healthz` under load", load.longest_stall_s * 1000, "ms"),
    ]
    return Measurements(figures)


@cache
def _load(harness: Harness, live: int) -> _Load:
    """Starts the live tasks, and runs short ones beside them until a snapshot has been taken."""
    hasched = harness.fresh(JobScheduler, live)

    def run_short_tasks() -> Cost:
        return measure(
            hasched, lambda: hasched.rerun_short(harness.scale.short_tasks, _PARALLELISM)
        )

    with (
        stalls(hasched.urls[hasched.leader().name]) as waits_s,
        sampling(lambda: max(map(megabytes, hasched.processes)), 0.1) as memory,
    ):
        with hasched.profiling(harness.profile_path(f"start-{live}")):
            filling = measure(hasched, lambda: hasched.submit_long(live))
        snapshots = hasched.snapshots()
        with hasched.profiling(harness.profile_path(f"beside-{live}")):
            short_tasks = run_short_tasks()
        for _ in range(_MAX_RUNS_TO_A_SNAPSHOT):
            if live < harness.scale.large or hasched.snapshots() > snapshots:
                break
            run_short_tasks()
        else:
            raise InvalidRun("no snapshot was taken, so its stall is unknown")
    return _Load(filling, short_tasks, max(memory), max(waits_s))


def _cold_starts(hasched: JobScheduler) -> tuple[Failover, Failover]:
    """Times one process of each scheduler as it starts alone, over the same live tasks."""
    baseline = Textbook(hasched.testbed)
    for job in hasched.client.jobs():
        if job.kind == "service" and (live := hasched.client.tasks(job.name, live=True)):
            baseline.store_running_tasks(
                job.name, [textbook.Task(t.id, t.agent_id, TASK_RUNNING) for t in live]
            )
    leave_a_task_waiting(hasched)
    hasched.stop()
    ours = time_recovery(hasched, hasched.processes[0].start)
    hasched.wait_until_idle()
    hasched.stop()
    leave_a_task_waiting(baseline)
    theirs = time_recovery(baseline, baseline.processes[0].start)
    return ours, theirs
