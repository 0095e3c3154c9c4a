"""Tasks that end at once: what each costs the leader, and how many are completed a second."""

from functools import cache
from statistics import median

from bench.contenders import Contender, Hasched, Pymesos, Textbook
from bench.effort import Effort, measure
from bench.figures import Figure, Findings, Rival, Target, times_quicker
from bench.lab import Lab
from bench.scale import ZOOKEEPER_DELAY_S

_NO_PYMESOS = "pymesos is not installed; `make bench` tries to install it."


def cpu(lab: Lab) -> Findings:
    ours, pymesos = _in_turn(lab)
    notes = [
        f"{name}, by round: {', '.join(f'{e.leader_ms_per_task:.3f}' for e in efforts)} ms."
        for name, efforts in (("hasched", ours), ("pymesos", pymesos))
        if efforts
    ]
    return _cpu(lab, "Leader CPU a task", _median(ours), _textbook(lab, 0), notes)


def cpu_delayed(lab: Lab) -> Findings:
    label = f"Leader CPU a task, ZooKeeper +{ZOOKEEPER_DELAY_S * 1000:g} ms"
    ours, textbook = _hasched(lab, ZOOKEEPER_DELAY_S), _textbook(lab, ZOOKEEPER_DELAY_S)
    return _cpu(lab, label, ours, textbook, [f"hasched: {ours}", f"textbook: {textbook}"])


def throughput(lab: Lab) -> Findings:
    (ours, pymesos), textbook = _in_turn(lab), _textbook(lab, 0)
    rate = median(effort.tasks_per_second for effort in ours)
    peer_rate = median(effort.tasks_per_second for effort in pymesos) if pymesos else None
    comparisons = [
        (Target(">=", 3, "3x more"), Rival("textbook", textbook.tasks_per_second)),
        (Target(">=", 1, "no fewer"), Rival("pymesos", peer_rate)),
    ]
    figures = [Figure("Tasks completed", rate, "/s", *c) for c in comparisons]
    notes = [f"hasched: {_median(ours)}", f"textbook: {textbook}"]
    return Findings(figures, [*notes, f"pymesos: {_median(pymesos)}" if pymesos else _NO_PYMESOS])


def _cpu(lab: Lab, label: str, ours: Effort, textbook: Effort, notes: list[str]) -> Findings:
    _, pymesos = _in_turn(lab)
    peer_ms = _median(pymesos).leader_ms_per_task if pymesos else None
    comparisons = [
        (times_quicker(3), Rival("textbook", textbook.leader_ms_per_task)),
        (Target("<", 1, "less"), Rival("pymesos", peer_ms)),
    ]
    figures = [Figure(label, ours.leader_ms_per_task, "ms", *c) for c in comparisons]
    return Findings(figures, notes if pymesos else [*notes, _NO_PYMESOS])


@cache
def _in_turn(lab: Lab) -> tuple[list[Effort], list[Effort]]:
    """hasched and pymesos are close, and a shared machine's speed drifts by more than the gap."""
    ours, pymesos = [], []
    for _ in range(lab.scale.rounds):
        ours.append(_hasched(lab, 0))
        if Pymesos.version():
            pymesos.append(_run(lab.fresh(Pymesos, lab.scale.small), lab.scale.short_tasks))
    return ours, pymesos


def _median(efforts: list[Effort]) -> Effort:
    return sorted(efforts, key=lambda effort: effort.leader_ms_per_task)[len(efforts) // 2]


def _hasched(lab: Lab, delay_s: float) -> Effort:
    hasched = lab.fresh(Hasched, lab.scale.small, delay_s)
    with hasched.profiling(lab.profile_record("cpu-delayed" if delay_s else "cpu")):
        return _run(hasched, lab.scale.short_tasks)


@cache
def _textbook(lab: Lab, delay_s: float) -> Effort:
    tasks = lab.scale.delayed_textbook_tasks if delay_s else lab.scale.textbook_tasks
    return _run(lab.fresh(Textbook, lab.scale.small, delay_s), tasks)


def _run(contender: Contender, tasks: int) -> Effort:
    # ZooKeeper is slow until Java has compiled it.
    measure(contender, lambda: contender.submit_short(tasks // 5))
    return measure(contender, lambda: contender.submit_short(tasks))
