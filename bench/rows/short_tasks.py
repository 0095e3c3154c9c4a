"""Tasks that end at once: what each costs the leader, and how many are completed a second."""

from functools import cache
from statistics import median

from bench.cost import Cost, measure
from bench.figures import Baseline, Figure, Measurements, Target, times_quicker
from bench.harness import Harness
from bench.scale import ZOOKEEPER_DELAY_S
from bench.schedulers.base import Scheduler
from bench.schedulers.frameworks import Pymesos
from bench.schedulers.jobs import JobScheduler
from bench.schedulers.textbook import Textbook

_NO_PYMESOS = "pymesos is not installed; `make bench` tries to install it."


def cpu(harness: Harness) -> Measurements:
    ours, pymesos = _in_turn(harness)
    notes = [
        f"{name}, by round: {', '.join(f'{e.leader_ms_per_task:.3f}' for e in costs)} ms."
        for name, costs in (("hasched", ours), ("pymesos", pymesos))
        if costs
    ]
    return _cpu(harness, "Leader CPU a task", _median(ours), _textbook(harness, 0), notes)


def cpu_delayed(harness: Harness) -> Measurements:
    label = f"Leader CPU a task, ZooKeeper +{ZOOKEEPER_DELAY_S * 1000:g} ms"
    ours, textbook = _hasched(harness, ZOOKEEPER_DELAY_S), _textbook(harness, ZOOKEEPER_DELAY_S)
    return _cpu(harness, label, ours, textbook, [f"hasched: {ours}", f"textbook: {textbook}"])


def throughput(harness: Harness) -> Measurements:
    (ours, pymesos), textbook = _in_turn(harness), _textbook(harness, 0)
    rate = median(cost.tasks_per_second for cost in ours)
    peer_rate = median(cost.tasks_per_second for cost in pymesos) if pymesos else None
    comparisons = [
        (Target(">=", 3, "3x more"), Baseline("textbook", textbook.tasks_per_second)),
        (Target(">=", 1, "no fewer"), Baseline("pymesos", peer_rate)),
    ]
    figures = [Figure("Tasks completed", rate, "/s", *c) for c in comparisons]
    notes = [f"hasched: {_median(ours)}", f"textbook: {textbook}"]
    return Measurements(
        figures, [*notes, f"pymesos: {_median(pymesos)}" if pymesos else _NO_PYMESOS]
    )


def _cpu(
    harness: Harness, label: str, ours: Cost, textbook: Cost, notes: list[str]
) -> Measurements:
    _, pymesos = _in_turn(harness)
    peer_ms = _median(pymesos).leader_ms_per_task if pymesos else None
    comparisons = [
        (times_quicker(3), Baseline("textbook", textbook.leader_ms_per_task)),
        (Target("<", 1, "less"), Baseline("pymesos", peer_ms)),
    ]
    figures = [Figure(label, ours.leader_ms_per_task, "ms", *c) for c in comparisons]
    return Measurements(figures, notes if pymesos else [*notes, _NO_PYMESOS])


@cache
def _in_turn(harness: Harness) -> tuple[list[Cost], list[Cost]]:
    """hasched and pymesos are close, and a shared machine's speed drifts by more than the gap."""
    ours, pymesos = [], []
    for _ in range(harness.scale.rounds):
        ours.append(_hasched(harness, 0))
        if Pymesos.version():
            pymesos.append(
                _run(harness.fresh(Pymesos, harness.scale.small), harness.scale.short_tasks)
            )
    return ours, pymesos


def _median(costs: list[Cost]) -> Cost:
    return sorted(costs, key=lambda cost: cost.leader_ms_per_task)[len(costs) // 2]


def _hasched(harness: Harness, delay_s: float) -> Cost:
    hasched = harness.fresh(JobScheduler, harness.scale.small, delay_s)
    with hasched.profiling(harness.profile_path("cpu-delayed" if delay_s else "cpu")):
        return _run(hasched, harness.scale.short_tasks)


@cache
def _textbook(harness: Harness, delay_s: float) -> Cost:
    tasks = harness.scale.delayed_textbook_tasks if delay_s else harness.scale.textbook_tasks
    return _run(harness.fresh(Textbook, harness.scale.small, delay_s), tasks)


def _run(scheduler: Scheduler, tasks: int) -> Cost:
    # ZooKeeper is slow until Java has compiled it.
    measure(scheduler, lambda: scheduler.submit_short(tasks // 5))
    return measure(scheduler, lambda: scheduler.submit_short(tasks))
