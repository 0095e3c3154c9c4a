"""The rules of init steps and sidecars."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from chaos.history import (
    ClusterSeen,
    HostClosed,
    MemberCalled,
    MemberEnded,
    MemberStarted,
    MemberStored,
    MemberUpdated,
)
from chaos.judge.evidence import Evidence, Task
from chaos.judge.verdict import Finding


@dataclass(frozen=True)
class _Run:
    """One run of a step or a sidecar."""

    id: str
    name: str
    began: float
    ended: float
    how: str


def _runs(evidence: Evidence) -> defaultdict[str, list[_Run]]:
    """By task ID."""
    ends = {end.id: end for end in evidence.history.of(MemberEnded)}
    runs: defaultdict[str, list[_Run]] = defaultdict(list)
    for start in evidence.history.of(MemberStarted):
        ended, how = (end.at, end.how) if (end := ends.get(start.id)) else (math.inf, "")
        runs[start.task_id].append(_Run(start.id, start.name, start.at, ended, how))
    return runs


def _names(evidence: Evidence, task: Task, key: str) -> list[str]:
    """No workload changes a job's steps or sidecars."""
    goals = evidence.goals[task.place[0]]
    return [member["name"] for member in goals[0].spec.get(key, ())] if goals else []


def steps_run_first(evidence: Evidence) -> Iterator[Finding]:
    """Each runs once, after the success of the one before, and nothing else starts until then."""
    runs = _runs(evidence)
    for task in evidence.tasks.values():
        if not (steps := _names(evidence, task, "init")):
            continue
        began = [(run.name, run.began) for run in runs[task.id]]
        began += [("the command", start.at) for start in task.starts]
        done = {run.name: run.ended for run in runs[task.id] if run.how == "succeeded"}
        for name, at in began:
            earlier = steps[: steps.index(name)] if name in steps else steps
            if any(done.get(step, math.inf) > at for step in earlier):
                yield Finding(f"in {task.id}, {name} started before {earlier} had succeeded")
            elif name in steps and [each for each, _ in began].count(name) > 1:
                yield Finding(f"in {task.id}, the step {name} ran twice")
            else:
                yield Finding()
        started_at = task.starts[0].at if task.starts else math.inf
        # After a restore, or of a task that Mesos has lost track of, it cannot be known.
        if task.restored_at == math.inf and task.in_doubt_since == math.inf and not task.denials:
            for record in task.stored:
                if record.state == "running" and not record.stop_reason and record.at < started_at:
                    is_done = all(step in done for step in steps)
                    yield Finding(
                        "" if is_done else f"{task.id} counted as running before its steps"
                    )


def sidecars_last_as_long_as_their_task(evidence: Evidence) -> Iterator[Finding]:
    """One of each runs beside a task. It outlives the task's command, and then it goes too."""
    history, runs = evidence.history, _runs(evidence)
    end_at = max((seen.at for seen in history.of(ClusterSeen)), default=math.inf)
    wanted = {task.id for task in evidence.survivors}
    excused = {task.id for task in evidence.disowned_strays}
    denied = {u.id for u in history.of(MemberUpdated) if u.state in ("TASK_GONE", "TASK_UNKNOWN")}
    for task in evidence.tasks.values():
        for name in _names(evidence, task, "sidecars"):
            own = [run for run in runs[task.id] if run.name == name]
            for first, second in combinations(own, 2):
                if first.ended <= second.began:
                    yield Finding()
                elif first.id in denied or task.restored_at < math.inf:
                    yield Finding(excused=f"{first.id} ran on, though Mesos denied knowing it")
                else:
                    yield Finding(f"{second.id} started beside {first.id}")
            left = [run.id for run in own if run.began <= end_at < run.ended]
            if len(left) == (task.id in wanted) or task.id in excused:
                yield Finding()
            elif denied.intersection(left) and task.id in wanted:
                yield Finding(excused=f"{left} run on in {task.id}, as Mesos disowns one")
            else:
                yield Finding(f"{task.id} ended up with these runs of its sidecar {name}: {left}")
            for run in own:
                if run.how == "signalled" and task.starts and run.ended < task.ended_at:
                    yield _early_stop(evidence, task, run)


def _early_stop(evidence: Evidence, task: Task, run: _Run) -> Finding:
    history = evidence.history
    updates = [u for u in history.of(MemberUpdated) if u.id == run.id]
    is_unwell = any(update.healthy is False for update in updates)
    is_surplus = any(update.state in ("TASK_GONE", "TASK_UNKNOWN") for update in updates)
    # Mesos stops all members at once for these.
    is_shut_down = any(call.kind == "shutdown" for call in task.calls)
    is_drained = any(
        (closed.host, closed.how) == (task.starts[0].host, "agent drain")
        for closed in history.of(HostClosed)
    )
    is_beyond_hasched = is_shut_down or is_drained or task.denials or task.lost_its_records
    if is_unwell or is_surplus or is_beyond_hasched or task.restored_at < math.inf:
        return Finding()
    is_removed = any(request.since <= run.ended for request in evidence.asked("teardown"))
    return Finding("" if is_removed else f"{run.id} was stopped before its task had ended")


def members_are_on_record(evidence: Evidence) -> Iterator[Finding]:
    """As for any task: it is stored before its one launch, and has a reason before any kill."""
    stored: defaultdict[str, list[MemberStored]] = defaultdict(list)
    for record in evidence.history.of(MemberStored):
        stored[record.id].append(record)
    launched: set[str] = set()
    for call in evidence.history.of(MemberCalled):
        records = [record for record in stored[call.id] if record.at <= call.at]
        if call.kind == "kill":
            has_reason = any(record.is_stopped for record in records)
            yield Finding("" if has_reason else f"{call.id} was sent a kill with no stored reason")
        else:
            is_sound = records and call.id not in launched
            yield Finding("" if is_sound else f"{call.id} was launched twice, or unstored")
            launched.add(call.id)
