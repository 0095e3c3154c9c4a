"""The promise that no task starts beyond what its namespace allows."""

from collections.abc import Iterator

from chaos.judge.evidence import Evidence, Task
from chaos.judge.justifications import started_after_two_denials, was_given_up
from chaos.judge.services import ROLLING
from chaos.judge.sharing.accounts import (
    cost_of,
    definitions,
    is_live,
    spec_of,
    tasks_in,
    use_of,
)
from chaos.judge.verdict import Finding


def no_limit_is_passed(evidence: Evidence) -> Iterator[Finding]:
    """Each task is judged when it is placed, with those that ran then or were about to."""
    for namespace in _defined(evidence):
        started = [task for task in tasks_in(evidence, namespace) if task.starts]
        for task in started:
            at = task.decided_at
            placed = [other for other in started if other.stored[0].commit <= task.stored[0].commit]
            present = [other for other in placed if at < _holds_room_until(evidence, other)]
            if not (problem := _excess(evidence, namespace, task, present)):
                yield Finding()
                continue
            known = [other for other in present if not _was_written_off(evidence, other, task)]
            if _excess(evidence, namespace, task, known):
                yield Finding(f"{task.id} {problem}, with {[other.id for other in known]}")
            else:
                yield Finding(excused=f"{task.id} {problem}, beside a task that was written off")


def _defined(evidence: Evidence) -> list[str]:
    return sorted({each.step.spec["name"] for each in evidence.asked("define")})


def _holds_room_until(evidence: Evidence, task: Task) -> float:
    """A volume keeps its rank's room between tasks."""
    if not task.starts[0].volume:
        return task.ended_at
    purges = (p.since for p in evidence.asked("purge", task.place[0]) if p.by >= task.decided_at)
    others = (t.decided_at for t in evidence.ranks[task.place] if t.decided_at > task.decided_at)
    return max(task.ended_at, min([*purges, *others], default=float("inf")))


def _excess(evidence: Evidence, namespace: str, task: Task, present: list[Task]) -> str:
    specs = [(other, spec_of(evidence, other)) for other in present]
    uses = {"limit": use_of((other, cost_of(spec)) for other, spec in specs)}
    if not (spec := spec_of(evidence, task)).get("preemptible"):
        uses["guarantee"] = use_of((t, cost_of(s)) for t, s in specs if not s.get("preemptible"))
    allowed = definitions(evidence, namespace, _admitted_since(evidence, task), task.decided_at)
    for bound, use in uses.items():
        if all(passed := [each.passed(bound, use, cost_of(spec)) for each in allowed]):
            resource = passed[-1][0]
            return f"took {namespace} past its {bound}, to {use[resource] / 1000:g} {resource}"
    return ""


def _admitted_since(evidence: Evidence, task: Task) -> float:
    """A lowered quota stops nothing, so a replacement has the place of the task before it."""
    job, commit = task.place[0], task.stored[0].commit
    if task.starts and task.starts[0].volume:
        return evidence.goals[job][0].since
    earlier = [t for t in evidence.ranks[task.place] if t.stored and t.stored[0].commit < commit]
    earlier.sort(key=lambda each: each.stored[0].commit)
    replaced = [each for each in earlier if is_live(each, commit - 1)]
    replaced += [each for each in earlier[-1:] if each.stored[-1].stop_reason in ROLLING]
    return _admitted_since(evidence, replaced[0]) if replaced else task.decided_at


def _was_written_off(evidence: Evidence, task: Task, placed: Task) -> bool:
    """Mesos could not say whether it still ran, and it was given up, or was to be stopped."""
    at = placed.decided_at
    records = [record for record in task.stored if record.at <= at]
    is_out_of_reach = any(r.state == "unreachable" and r.stop_reason for r in records)
    return (
        (is_out_of_reach and task.in_doubt_since <= at)
        or (not is_live(task, placed.stored[0].commit) and was_given_up(evidence, task, at))
        or started_after_two_denials(task)
    )


def tasks_keep_to_their_users_and_roles(evidence: Evidence) -> Iterator[Finding]:
    for namespace in _defined(evidence):
        for task in tasks_in(evidence, namespace):
            allowed = definitions(evidence, namespace, task.decided_at, task.decided_at)
            for launch in (call for call in task.calls if call.kind == "launch"):
                for key, value in (("users", launch.user), ("roles", launch.role)):
                    is_allowed = any(value in each.spec.get(key, [value]) for each in allowed)
                    problem = f"{task.id} got {value!r}, which is not among its namespace's {key}"
                    yield Finding("" if is_allowed else problem)
