"""When a task may be stopped, and when another may start beside it."""

import math
from itertools import groupby, pairwise

from chaos.history import ClockSet, EpochRaised, HostClosed, HostOpened, StraysSeen, WindowShown
from chaos.judge.evidence import ALIVE, Evidence, Goal, Task, seconds
from chaos.judge.verdict import Finding

# The least time between the two answers on which hasched may conclude that a task never started.
ASK_AGAIN_AFTER_S = 2.0
# Mesos does not say that a maintenance window is withdrawn; it only stops asking.
WINDOW_LAPSES_S = 40.0
CLOCK_SKEW_S = 1.0


def second_start(evidence: Evidence, first: Task, second: Task) -> Finding:
    """Judges a task that started while the first of its rank ran, or after that succeeded."""
    decided_at, overlap = second.decided_at, first.ended_at > second.starts[0].at
    if _may_be_replaced(evidence, first, decided_at) or _stays_abandoned(evidence, first, second):
        return Finding()
    if first.restored_at < decided_at and (excuse := _excuse_of_restore(evidence, first, second)):
        return Finding(excused=excuse)
    if started_after_two_denials(first):
        return Finding(excused=f"{first.id} started after Mesos had twice said that it was gone")
    if not overlap and first.lost_its_records and first.denials:
        return Finding(excused=f"{first.id} ran unheard, and then its agent lost its records")
    was_stopped = evidence.was_asked(first, "kill") or first.eviction
    if not overlap and (first.may_have_failed or was_stopped):
        return Finding()  # it succeeded, but Mesos reported otherwise
    return Finding(
        f"{second.id} started {'beside' if overlap else 'after the success of'} {first.id}"
    )


def was_given_up(evidence: Evidence, task: Task, at: float) -> bool:
    """Whether its job or an operator allowed others to go on as if it were over."""
    is_marked = any(mark.since <= at for mark in evidence.marks_of(*task.place))
    return (
        _may_be_replaced(evidence, task, at)
        or evidence.was_asked(task, "abandon", at)
        or (is_marked and task.in_doubt_since <= at)
    )


def _may_be_replaced(evidence: Evidence, task: Task, at: float) -> bool:
    replaceable = evidence.goals[task.place[0]][0].spec["replace_after"] != "never"
    return replaceable and task.in_doubt_since <= at


def _stays_abandoned(evidence: Evidence, first: Task, second: Task) -> bool:
    """An abandoned task counts as dead until the scheduler hears that it is alive."""
    asked = [
        each.at
        for each in evidence.asked_of_task[first.id]
        if each.step.action == "abandon" and each.at <= second.decided_at
    ]
    if not asked:
        return False
    signs = [update.at for update in first.updates if update.state in ALIVE]
    return not any(
        record.lingering and not before.lingering and before.state == record.state
        for before, record in pairwise(first.stored)
        if asked[-1] < before.at and record.at < second.decided_at
        if any(at <= record.at for at in signs)
    )


def _excuse_of_restore(evidence: Evidence, first: Task, second: Task) -> str:
    """Why a task may repeat one that was placed before the store was lost. Empty if it may not."""
    records = [record for record in first.stored if record.at >= first.restored_at]
    if first.ended_at > second.starts[0].at:
        was_listed = any(first.id in seen.task_ids for seen in evidence.history.of(StraysSeen))
        is_known = was_listed or any(record.at < second.decided_at for record in records)
        return "" if is_known else f"{first.id} was a stray that the master did not list"
    job = first.place[0]
    releases = [*evidence.asked("start", job), *evidence.asked("apply", job)]
    is_released = any(first.restored_at < each.since <= second.decided_at for each in releases)
    if is_released and not any(record.state == "succeeded" for record in records):
        return f"{first.id} was repeated on the operator's word, after a restore"
    return ""


def clock(evidence: Evidence, at: float) -> tuple[float, float]:
    """The least and the most that the leader's clock can have read."""
    settings = evidence.history.of(ClockSet)
    began = max((e.at for e in evidence.history.of(EpochRaised) if e.at <= at), default=0)
    least, most = (
        max((s.offset for s in settings if s.at <= when), default=0) for when in (began, at)
    )
    return at + least - CLOCK_SKEW_S, at + most + CLOCK_SKEW_S


def most_elapsed_s(evidence: Evidence, since: float, until: float) -> float:
    """The most time that can have passed by the leaders' clocks, which differ."""
    if any(since < raised.at <= until for raised in evidence.history.of(EpochRaised)):
        return clock(evidence, until)[1] - clock(evidence, since)[0]
    return until - since


def started_after_two_denials(task: Task) -> bool:
    """This happens if a launch is held up on its way to an agent that reconnects."""
    early = [update.at for update in task.denials if update.at <= task.starts[0].at]
    return len(early) >= 2 and early[-1] - early[0] >= ASK_AGAIN_AFTER_S / 2


def was_denied(task: Task) -> bool:
    return started_after_two_denials(task) or (task.lost_its_records and bool(task.denials))


def mesos_stopped(evidence: Evidence, task: Task, at: float) -> bool:
    timeout = evidence.goal_of(task.starts[0]).spec.get("timeout")
    if timeout and at - task.starts[0].at >= seconds(timeout):
        return True
    return any(
        (closed.host, closed.how) == (task.starts[0].host, "agent drain") and closed.at <= at
        for closed in evidence.history.of(HostClosed)
    )


def had_to_stop(evidence: Evidence, task: Task, at: float) -> bool:
    start = task.starts[0]
    goals = evidence.goals_between(start.job, task.decided_at, at)
    return (
        any(goal.rejects(start) for goal in goals)
        or any(evidence.was_asked(task, action, at) for action in ("kill", "kill stray"))
        or task.eviction is not None  # `sharing/evictions.py` judges whether that was right
        or was_given_up(evidence, task, at)
        or started_after_two_denials(task)
        or _has_failed_its_checks(evidence, task, at)
        or any(request.since <= at for request in evidence.asked("teardown"))
        or (_run_had_to_stop if start.run else _had_to_move)(evidence, task, goals, at)
    )


def _has_failed_its_checks(evidence: Evidence, task: Task, at: float) -> bool:
    health = evidence.goal_of(task.starts[0]).spec.get("health")
    verdicts = [u.healthy for u in task.updates if u.at <= at and u.healthy is not None]
    in_a_row = (len(list(run)) for is_well, run in groupby(verdicts) if not is_well)
    return health is not None and max(in_a_row, default=0) >= health["failures"]


def tries_of(evidence: Evidence, job: str, run: int) -> list[list[Task]]:
    """A gang's attempts, by the commit that placed them."""
    tries: dict[int, list[Task]] = {}
    for task in evidence.tasks_of[job]:
        if task.place[1] == run and task.stored:
            tries.setdefault(task.stored[0].commit, []).append(task)
    return [tries[commit] for commit in sorted(tries)]


def operator_drains(
    evidence: Evidence, host: str, *, surely: bool = True
) -> list[tuple[float, float]]:
    spans = []
    undrains = [each for each in evidence.asked("undrain") if each.step.host == host]
    for drain in (each for each in evidence.asked("drain") if each.step.host == host):
        ends = [each.since if surely else each.by for each in undrains if each.since > drain.since]
        spans.append((drain.by if surely else drain.since, min(ends, default=math.inf)))
    return spans


def is_forced_off(evidence: Evidence, host: str, at: float) -> bool:
    """Whether a forced drain of the host may have been in effect."""
    undrains = [each for each in evidence.asked("undrain") if each.step.host == host]
    return any(
        not any(drain.since < undrain.since and undrain.by < at for undrain in undrains)
        for drain in evidence.asked("drain")
        if drain.step.force and drain.step.host == host and drain.since <= at
    )


def drains(evidence: Evidence, host: str, *, surely: bool) -> list[tuple[float, float]]:
    """The spans in which the host was closed: certainly if `surely`, and otherwise possibly."""
    spans = operator_drains(evidence, host, surely=surely)
    opened = [fact.at for fact in evidence.history.of(HostOpened) if fact.host == host]
    shown = [fact.at for fact in evidence.history.of(WindowShown) if fact.host == host]
    for closed in evidence.history.of(HostClosed):
        if (closed.host, closed.how) == (host, "maintenance"):
            end = min((at for at in opened if at >= closed.at), default=math.inf)
            # A deposed master knows of no window that was posted to its successor.
            told_at = min((at for at in shown if at >= closed.at), default=math.inf)
            spans.append((told_at, end) if surely else (closed.at, end + WINDOW_LAPSES_S))
    return spans


def _had_to_move(evidence: Evidence, task: Task, goals: list[Goal], at: float) -> bool:
    start, since = task.starts[0], task.decided_at
    if goals[0].restarts != goals[-1].restarts:
        return True
    if goals[0].may_roll_back:
        versions = [version for version in evidence.versions[start.job] if version.at <= at]
        earlier = sum(version.at <= since for version in versions)
        if any(version.revision != start.revision for version in versions[max(0, earlier - 1) :]):
            return True
    maintenance = () if start.volume else drains(evidence, start.host, surely=False)
    if any(begin <= at and since <= end for begin, end in maintenance):
        return True
    needs = [need["job"] for need in goals[0].spec.get("needs", ()) if need["restart"]]
    return any(_has_moved(evidence, service, task, at) for service in needs)


def _has_moved(evidence: Evidence, service: str, task: Task, at: float) -> bool:
    given = task.starts[0].needed
    if any(g.wanted != len(given) for g in evidence.goals_between(service, task.decided_at, at)):
        return True
    return any(
        start.at <= at and given[start.rank : start.rank + 1] != [start.address]
        for other in evidence.tasks_of[service]
        for start in other.starts
        if not other.stored[-1].stop_reason or other.stored[-1].at >= task.decided_at
    )


def _run_had_to_stop(evidence: Evidence, task: Task, goals: list[Goal], at: float) -> bool:
    (job, run, _), spec = task.place, goals[0].spec
    if "timeout" in spec:
        return most_elapsed_s(evidence, task.decided_at, at) >= seconds(spec["timeout"])
    if goals[0].recurs and any(goal.stopped for goal in goals):
        return True
    if spec.get("schedule", {}).get("overlap") == "replace":
        later = (records[0] for number, records in evidence.runs[job].items() if number > run)
        return any(each.at <= at and not each.skipped for each in later)
    if not spec.get("gang"):
        return False
    leader = spec["gang"].get("ends_with") if isinstance(spec["gang"], dict) else None
    members = next(each for each in tries_of(evidence, job, run) if task in each)
    return any(
        (member.succeeded and member.place[2] == leader and member.ended_at <= at)
        or was_given_up(evidence, member, at)
        or any(update.at <= at and update.state in _BAD_ENDS for update in member.updates)
        for member in members
        if member is not task
    )


_BAD_ENDS = ("TASK_FAILED", "TASK_KILLED", "TASK_ERROR", "TASK_DROPPED", "TASK_GONE", "TASK_LOST")
