"""The promise that no action leaves a service with fewer ready tasks than it must have.

Each commit that sets out to stop a ready task is judged by what is ready after it, and by the
mildest goal that the client's requests allow for that moment. A failure is no action.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise

from chaos.history import AttemptStored, HostListed, StoreRestored
from chaos.judge.evidence import Evidence, Goal, Task, seconds
from chaos.judge.justifications import drains, is_forced_off, most_elapsed_s
from chaos.judge.room import fits_nowhere, suitable_hosts
from chaos.judge.services import ready_tasks
from chaos.judge.verdict import Finding

# Once a rank has waited this long for room, a surplus task may make way within `max_unavailable`,
# and ranks that never had room no longer hold up a rollout.
WAIT_FOR_ROOM_S = 10.0
_LIVE = ("launching", "running", "unreachable")


@dataclass(frozen=True)
class Stop:
    task: Task
    record: AttemptStored  # the first with the reason
    stopped_with: list[Task]  # the service's other ready tasks that the same commit stops
    left: list[Task]  # those that are ready after it


def services_stay_up(evidence: Evidence) -> Iterator[Finding]:
    for stop in _stops_of_ready_tasks(evidence):
        at = stop.record.at
        goals = evidence.goals_between(stop.task.place[0], at, at)
        if not all(goal.wanted for goal in goals) or _was_ordered(evidence, stop.task, at):
            continue
        problems = [_problem(evidence, stop, goal) for goal in goals]
        what = f"{stop.task.id} was stopped as {stop.record.stop_reason}"
        yield Finding(f"{what}, {problems[-1]}" if problems and all(problems) else "")


def _stops_of_ready_tasks(evidence: Evidence) -> Iterator[Stop]:
    commits: dict[tuple[str, int], list[tuple[Task, AttemptStored]]] = {}
    for task in evidence.tasks.values():
        for before, record in pairwise(task.stored) if task.starts and not task.place[1] else ():
            is_ready = record.state == "running" and not record.unwell
            if is_ready and record.stop_reason and not before.stop_reason:
                commits.setdefault((task.place[0], record.commit), []).append((task, record))
    for (job, commit), stops in commits.items():
        left = ready_tasks(evidence, job, commit)
        for task, record in stops:
            yield Stop(task, record, [other for other, _ in stops if other is not task], left)


def _was_ordered(evidence: Evidence, task: Task, at: float) -> bool:
    job, _, rank = task.place
    return (
        any(rank in goal.stopped_ranks for goal in evidence.goals_between(job, at, at))
        or is_forced_off(evidence, task.starts[0].host, at)
        or any(request.since <= at for request in evidence.asked("teardown"))
        or evidence.was_asked(task, "kill", at)
        or task.eviction is not None  # a service that borrows its room has agreed to that
    )


def _problem(evidence: Evidence, stop: Stop, goal: Goal) -> str:
    rank, at = stop.task.place[2], stop.record.at
    is_surplus = rank >= goal.wanted
    # Within one commit, the stops that have the laxer rule may have come after this one.
    later = [
        other
        for other in stop.stopped_with
        if _was_ordered(evidence, other, at) or (is_surplus and other.place[2] < goal.wanted)
    ]
    served = {t.place[2] for t in (*stop.left, *later) if _counts(evidence, t, stop, goal)}
    if rank in served:
        return ""
    if not is_surplus and (problem := _lack_of_room(evidence, stop, goal)):
        return problem
    floor = _floor(evidence, stop, goal)
    if len(served) < floor:
        return f"which left only the ranks {sorted(served)} ready, where {floor} must be"
    return ""


def _floor(evidence: Evidence, stop: Stop, goal: Goal) -> int:
    floor: int = goal.wanted - goal.limits["max_unavailable"]
    (job, _, rank), at = stop.task.place, stop.record.at
    vacant = _vacant_ranks(evidence, job, goal, stop.record.commit - 1)  # a step launches last
    if not any(_has_waited_s(evidence, job, each, at) >= WAIT_FOR_ROOM_S for each in vacant):
        return goal.wanted if rank >= goal.wanted else floor
    return max(floor - _ranks_without_room(evidence, job, goal, at), min(floor, 1))


def _counts(evidence: Evidence, task: Task, stop: Stop, goal: Goal) -> bool:
    """Tasks of a revision that has never lasted `min_ready` are no stand-in for one that has."""
    job, at = task.place[0], stop.record.at
    min_ready_s = seconds(goal.limits["min_ready"])

    def has_lasted(revision: int, *, surely: bool) -> bool:
        for each in evidence.tasks_of[job]:
            if each.starts and each.starts[0].revision == revision and each.starts[0].at <= at:
                # The scheduler counts a task as running until it hears otherwise.
                ends = (record.at for record in each.stored if record.state not in _LIVE)
                since, until = each.starts[0].at, min([at, *ends])
                if surely:
                    lasted_s = min(until, each.ended_at) - since
                else:
                    # `min_ready` counts from TASK_RUNNING, which on a busy host comes well before
                    # the task's own first line.
                    running = (u.at for u in each.updates if u.state == "TASK_RUNNING")
                    lasted_s = most_elapsed_s(evidence, min([since, *running]), until)
                if lasted_s >= min_ready_s:
                    return True
        return False

    if not task.starts or task.starts[0].revision == stop.task.starts[0].revision:
        return True
    return has_lasted(task.starts[0].revision, surely=False) or not has_lasted(
        stop.task.starts[0].revision, surely=True
    )


def _lack_of_room(evidence: Evidence, stop: Stop, goal: Goal) -> str:
    """A task that is to be replaced must stay while its replacement has nowhere to go."""
    if fits_nowhere(evidence, goal) and not goal.may_roll_back:
        return "though its replacement fits no host"
    if stop.record.stop_reason != "drained" or not evidence.history.of(HostListed):
        return ""
    is_unique = "hostname unique" in goal.spec.get("constraints", ())
    taken = {task.starts[0].host for task in stop.left if task.starts and is_unique}
    for host in suitable_hosts(evidence, goal):
        maintenance = drains(evidence, host.host, surely=True)
        is_closed = any(begin < stop.record.at < end for begin, end in maintenance)
        if not is_closed and host.host not in (stop.record.host, *taken):
            return ""
    return "though no other host could take it"


def _ranks_without_room(evidence: Evidence, job: str, goal: Goal, at: float) -> int:
    """How far the service has always been from having a task for each rank at once."""
    filled: dict[str, int] = {}
    most = 0
    fresh_starts = [goal.since for goal in evidence.goals[job] if goal.deleted]
    fresh_starts += [restore.at for restore in evidence.history.of(StoreRestored)]
    since = max((each for each in fresh_starts if each <= at), default=0)
    records = [(r, task) for task in evidence.tasks_of[job] for r in task.stored if since <= r.at]
    for _, changes in groupby(sorted(records, key=lambda x: x[0].commit), lambda x: x[0].commit):
        for record, task in changes:
            if record.at < at and record.state in _LIVE and not record.stop_reason:
                filled[task.id] = task.place[2]
            elif filled.pop(task.id, None) is not None and record.at < at and record.preempted_by:
                most -= 1  # that room was only lent
        most = max(most, len(set(filled.values())))
    return max(0, goal.wanted - most)


def _vacant_ranks(evidence: Evidence, job: str, goal: Goal, commit: int) -> set[int]:
    records = ((task.place[2], task.record(commit)) for task in evidence.tasks_of[job])
    filled = {rank for rank, record in records if record and record.state in _LIVE[:2]}
    return set(range(goal.wanted)) - filled


def _has_waited_s(evidence: Evidence, job: str, rank: int, at: float) -> float:
    """The longest that it can have been since the rank was last placed."""
    placed = (task.decided_at for task in evidence.ranks[job, 0, rank] if task.decided_at < at)
    return most_elapsed_s(evidence, max(placed, default=evidence.goals[job][0].since), at)
