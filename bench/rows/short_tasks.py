"""Tasks that end at once: the CPU that each costs, and how many are completed a second."""

from collections.abc import Callable
from functools import cache
from statistics import median

from bench.cost import Cost, measure
from bench.figures import Baseline, Figure, Measurements
from bench.harness import Harness
from bench.scale import ZOOKEEPER_DELAY_S
from bench.schedulers.base import Scheduler
from bench.schedulers.frameworks import PlainDriver, Pymesos, ReplicatedDriver
from bench.schedulers.jobs import JobScheduler
from bench.schedulers.textbook import Textbook

_Rounds = dict[type[Scheduler], list[Cost]]


def cpu(harness: Harness) -> Measurements:
    rounds, textbook = _in_turn(harness, JobScheduler), _textbook(harness, 0)
    baselines = [Baseline("textbook", _leader_ms(textbook)), _pymesos(rounds, _leader_ms)]
    figures = _cpu_figures("", rounds[JobScheduler], baselines)
    return Measurements(figures, [_describe_rounds(rounds)])


def cpu_delayed(harness: Harness) -> Measurements:
    ours = _run(harness, JobScheduler, harness.scale.short_tasks, ZOOKEEPER_DELAY_S)
    textbook = Baseline("textbook", _leader_ms(_textbook(harness, ZOOKEEPER_DELAY_S)))
    label = f"Leader's CPU a short task, ZooKeeper +{ZOOKEEPER_DELAY_S * 1000:g} ms"
    return Measurements([Figure(label, _leader_ms(ours), "ms", [textbook])])


def throughput(harness: Harness) -> Measurements:
    rounds, textbook = _in_turn(harness, JobScheduler), _textbook(harness, 0)
    baselines = [Baseline("textbook", _rate(textbook)), _pymesos(rounds, _rate)]
    rate = median(map(_rate, rounds[JobScheduler]))
    return Measurements([Figure("Short tasks a second", rate, "", baselines)])


def driver_cpu(harness: Harness) -> Measurements:
    """One framework, which keeps its progress in memory, runs on each library."""
    rounds = _in_turn(harness, ReplicatedDriver, PlainDriver)
    replicated, plain = rounds[ReplicatedDriver], rounds[PlainDriver]
    their_cpu, their_rate = [_pymesos(rounds, _leader_ms)], [_pymesos(rounds, _rate)]
    figures = [
        *_cpu_figures(", with `zk=`", replicated, their_cpu),
        Figure("Short tasks a second, with `zk=`", median(map(_rate, replicated)), "", their_rate),
        Figure("CPU a short task, without `zk=`", median(map(_leader_ms, plain)), "ms", their_cpu),
        Figure("Short tasks a second, without `zk=`", median(map(_rate, plain)), "", their_rate),
    ]
    return Measurements(figures, [_describe_rounds(rounds)])


def _cpu_figures(variant: str, costs: list[Cost], baselines: list[Baseline]) -> list[Figure]:
    def ms(group: str) -> float:
        return median(cost.ms_per_task(group) for cost in costs)

    return [
        Figure(f"Leader's CPU a short task{variant}", ms("leader"), "ms", baselines),
        Figure("The two standbys' CPU a task, together", ms("standbys"), "ms"),
        Figure("ZooKeeper's CPU a task", ms("ZooKeeper"), "ms"),
    ]


def _pymesos(rounds: _Rounds, value_of: Callable[[Cost], float]) -> Baseline:
    costs = rounds.get(Pymesos)
    return Baseline("pymesos", median(map(value_of, costs)) if costs else None)


def _describe_rounds(rounds: _Rounds) -> str:
    ranges = (
        f"{kind.name} {min(map(_leader_ms, costs)):.2f} to {max(map(_leader_ms, costs)):.2f} ms"
        for kind, costs in rounds.items()
    )
    return f"The leader's CPU a task, over the rounds: {'; '.join(ranges)}."


def _leader_ms(cost: Cost) -> float:
    return cost.ms_per_task("leader")


def _rate(cost: Cost) -> float:
    return cost.tasks / cost.seconds


@cache
def _in_turn(harness: Harness, *kinds: type[Scheduler]) -> _Rounds:
    """These and pymesos take turns, since a shared machine's speed drifts."""
    rounds: _Rounds = {kind: [] for kind in kinds}
    if Pymesos.version():
        rounds[Pymesos] = []
    for _ in range(harness.scale.rounds):
        for kind, costs in rounds.items():
            costs.append(_run(harness, kind, harness.scale.short_tasks))
    return rounds


@cache
def _textbook(harness: Harness, delay_s: float) -> Cost:
    tasks = harness.scale.delayed_textbook_tasks if delay_s else harness.scale.textbook_tasks
    return _run(harness, Textbook, tasks, delay_s)


def _run(harness: Harness, kind: type[Scheduler], tasks: int, delay_s: float = 0) -> Cost:
    scheduler = harness.fresh(kind, harness.scale.small, delay_s)
    # ZooKeeper is slow until Java has compiled it.
    measure(scheduler, lambda: scheduler.submit_short(tasks // 5))
    with scheduler.profiling(harness.profile_path("cpu-delayed" if delay_s else "cpu")):
        return measure(scheduler, lambda: scheduler.submit_short(tasks))
