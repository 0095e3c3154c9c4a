"""The rules of where and when a task may be placed."""

import math
from collections.abc import Iterator

from chaos.history import TaskStarted, TeardownSeen, TeardownSent
from chaos.judge.evidence import Evidence, Finding, Task
from chaos.judge.grounds import drains, in_window
from chaos.judge.services import ROLLING


def constraints_hold(evidence: Evidence) -> Iterator[Finding]:
    for job, goal in evidence.jobs_with("constraints"):
        started = [task for task in evidence.tasks_of[job] if task.starts]
        for constraint in goal.spec["constraints"]:
            for task in started:
                holds = _meets(constraint, task, started)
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
        if other.in_doubt_since > start.at and not in_window(other)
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
                elif begin < task.decided_at < end:
                    yield Finding(f"{task.id} was placed on {host}, which was closed")
                elif end == math.inf and task.id in survivors:
                    yield Finding(f"{task.id} never left {host}, which is closed")


def a_pause_holds(evidence: Evidence) -> Iterator[Finding]:
    for pause in evidence.asked("pause"):
        resumes = (each.since for each in evidence.asked("resume") if each.since > pause.since)
        end = min(resumes, default=math.inf)
        for task in evidence.tasks.values():
            stop = next((record for record in task.stored if record.stop_reason), None)
            if pause.by < task.decided_at < end:
                yield Finding(f"{task.id} was placed during a pause")
            elif stop and pause.by < stop.at < end and stop.stop_reason in _AUTOMATIC:
                yield Finding(f"{task.id} was stopped during a pause, as {stop.stop_reason}")
            else:
                yield Finding()


_AUTOMATIC = (*ROLLING, "replaced", "gang_broken", "gang_ended", "superseded")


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
