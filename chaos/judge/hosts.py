"""The rules of where and when a task may be placed."""

import math
from collections.abc import Iterator

from chaos.history import AttemptStored, StoreRestored, TaskStarted, TeardownSeen, TeardownSent
from chaos.judge.evidence import Evidence, Task
from chaos.judge.justifications import (
    drains,
    is_forced_off,
    operator_drains,
    started_after_two_denials,
)
from chaos.judge.services import ROLLING
from chaos.judge.verdict import Finding


def constraints_hold(evidence: Evidence) -> Iterator[Finding]:
    for tasks in evidence.tasks_of.values():
        started = [task for task in tasks if task.starts]
        for task in started:
            spec, rank = evidence.goal_of(task.starts[0]).spec, task.starts[0].rank
            counted = started
            if spec.get("update", {}).get("surge_in_place"):
                counted = [each for each in started if each is task or each.starts[0].rank != rank]
            for constraint in spec.get("constraints", ()):
                holds = _meets(constraint, task, counted)
                yield Finding("" if holds else f"{task.id} broke the constraint {constraint!r}")


def _meets(constraint: str, task: Task, all_of_job: list[Task]) -> bool:
    attribute, *words = constraint.split()

    def value(start: TaskStarted) -> str:
        return start.host if attribute == "hostname" else start.rack

    start = task.starts[0]
    if "in" in words:
        return (value(start) in words[-1].split(",")) != (words[0] == "not")
    # A task that Mesos has lost sight of keeps no other out of its rack.
    sharing = [
        other
        for other in all_of_job
        if value(other.starts[0]) == value(start)
        and other.starts[0].at <= start.at < other.ended_at
        if other.in_doubt_since > start.at and not started_after_two_denials(other)
    ]
    return len(sharing) <= (1 if words == ["unique"] else int(words[1]))


def closed_hosts_get_no_task(evidence: Evidence) -> Iterator[Finding]:
    started = [task for task in evidence.tasks.values() if task.starts]
    survivors = {task.id for task in evidence.survivors}
    for host in sorted({task.starts[0].host for task in started}):
        for begin, end in drains(evidence, host, surely=True):
            for task in started:
                start = task.starts[0]
                if start.host != host or start.volume:
                    yield Finding()
                elif _ends_before_any_window(evidence, task):
                    continue
                elif begin < task.decided_at < end:
                    yield Finding(f"{task.id} was placed on {host}, which was closed")
                elif end == math.inf and task.id in survivors:
                    yield Finding(f"{task.id} never left {host}, which is closed")


def _ends_before_any_window(evidence: Evidence, task: Task) -> bool:
    """Every `timeout` here is shorter than the notice that maintenance gives."""
    start = task.starts[0]
    is_drained = any(
        begin < task.decided_at < end for begin, end in operator_drains(evidence, start.host)
    )
    return "timeout" in evidence.goal_of(start).spec and not is_drained


def a_pause_holds(evidence: Evidence) -> Iterator[Finding]:
    pauses = [(pause.since, pause.by) for pause in evidence.asked("pause")]
    pauses += [(restore.at, restore.at) for restore in evidence.history.of(StoreRestored)]
    for asked_at, begin in pauses:
        resumes = (each.since for each in evidence.asked("resume") if each.since > asked_at)
        end = min(resumes, default=math.inf)
        for task in evidence.tasks.values():
            stop = next((record for record in task.stored if record.stop_reason), None)
            if begin < task.decided_at < end:
                yield Finding(f"{task.id} was placed during a pause")
            elif stop and begin < stop.at < end and _is_automatic(evidence, task, stop):
                yield Finding(f"{task.id} was stopped during a pause, as {stop.stop_reason}")
            else:
                yield Finding()


def _is_automatic(evidence: Evidence, task: Task, stop: AttemptStored) -> bool:
    if stop.stop_reason == "replaced":  # as is the holder of a rank whose stray is adopted
        return not any(evidence.was_asked(t, "adopt", stop.at) for t in evidence.ranks[task.place])
    if stop.stop_reason == "drained" and is_forced_off(evidence, stop.host, stop.at):
        return False
    return stop.stop_reason in (*ROLLING, "gang_broken", "gang_ended", "superseded")


def teardown_leaves_nothing(evidence: Evidence) -> Iterator[Finding]:
    for seen in evidence.history.of(TeardownSeen):
        is_clean = seen.halted and not seen.frameworks and not seen.processes
        yield Finding("" if is_clean else f"the teardown ended as {seen}")
    for sent in evidence.history.of(TeardownSent)[:1]:
        if not any(request.since <= sent.at for request in evidence.asked("teardown")):
            yield Finding("the framework was torn down unasked")
        for task in evidence.survivors:
            if task.ended_at > sent.at and task.in_doubt_since > sent.at:
                yield Finding(f"{task.id} got no time to stop before the teardown")
