"""Tasks that end at once: what each costs the leader, and how many are completed a second."""

from functools import cache

from bench.contenders import Contender, Hasched, Pymesos, Textbook
from bench.effort import Effort, measure
from bench.figures import Figure, Findings, Rival, Target, times_quicker
from bench.lab import Lab
from bench.scale import ZOOKEEPER_DELAY_S

_NO_PYMESOS = "pymesos is not installed; `make bench` tries to install it."


def cpu(lab: Lab) -> Findings:
    return _cpu(lab, "Leader CPU a task", 0)


def cpu_delayed(lab: Lab) -> Findings:
    label = f"Leader CPU a task, ZooKeeper +{ZOOKEEPER_DELAY_S * 1000:g} ms"
    findings = _cpu(lab, label, ZOOKEEPER_DELAY_S)
    findings.notes.append(f"hasched: {_hasched(lab, ZOOKEEPER_DELAY_S)}")
    findings.notes.append(f"textbook: {_textbook(lab, ZOOKEEPER_DELAY_S)}")
    return findings


def throughput(lab: Lab) -> Findings:
    ours, textbook, pymesos = _hasched(lab, 0), _textbook(lab, 0), _pymesos(lab)
    peer_rate = pymesos.tasks_per_second if pymesos else None
    comparisons = [
        (Target(">=", 3, "3x more"), Rival("textbook", textbook.tasks_per_second)),
        (Target(">=", 1, "no fewer"), Rival("pymesos", peer_rate)),
    ]
    figures = [Figure("Tasks completed", ours.tasks_per_second, "/s", *c) for c in comparisons]
    notes = [f"hasched: {ours}", f"textbook: {textbook}"]
    return Findings(figures, [*notes, f"pymesos: {pymesos}" if pymesos else _NO_PYMESOS])


def _cpu(lab: Lab, label: str, delay_s: float) -> Findings:
    ours, textbook, pymesos = _hasched(lab, delay_s), _textbook(lab, delay_s), _pymesos(lab)
    peer_ms = pymesos.leader_ms_per_task if pymesos else None
    comparisons = [
        (times_quicker(3), Rival("textbook", textbook.leader_ms_per_task)),
        (Target("<", 1, "less"), Rival("pymesos", peer_ms)),
    ]
    figures = [Figure(label, ours.leader_ms_per_task, "ms", *c) for c in comparisons]
    return Findings(figures, [] if pymesos else [_NO_PYMESOS])


@cache
def _hasched(lab: Lab, delay_s: float) -> Effort:
    hasched = lab.fresh(Hasched, lab.scale.small, delay_s)
    with hasched.profiling(lab.profile_record("cpu-delayed" if delay_s else "cpu")):
        return _run(hasched, lab.scale.short_tasks)


@cache
def _textbook(lab: Lab, delay_s: float) -> Effort:
    tasks = lab.scale.delayed_textbook_tasks if delay_s else lab.scale.peer_short_tasks
    return _run(lab.fresh(Textbook, lab.scale.small, delay_s), tasks)


@cache
def _pymesos(lab: Lab) -> Effort | None:
    if Pymesos.version() is None:
        return None
    return _run(lab.fresh(Pymesos, lab.scale.small), lab.scale.peer_short_tasks)


def _run(contender: Contender, tasks: int) -> Effort:
    # ZooKeeper is slow until Java has compiled it.
    measure(contender, lambda: contender.submit_short(tasks // 5))
    return measure(contender, lambda: contender.submit_short(tasks))
