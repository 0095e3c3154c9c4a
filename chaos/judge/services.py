"""The rules of rollouts and of `needs`.

A scheduler can act only on what it has been told. So a decision is judged as of the commit that
stored it, and by the mildest goal that its client's requests allow for that moment.
"""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from chaos.history import EntryStored, JobSeen
from chaos.judge.evidence import Evidence, Goal, Task
from chaos.judge.justifications import started_after_two_denials, was_given_up
from chaos.judge.verdict import Finding

_LOSSES = ("", "kill_requested", "replaced")
ROLLING = ("updated", "restarted", "drained", "dependency_moved")


def rollouts_keep_their_limits(evidence: Evidence) -> Iterator[Finding]:
    for job, goal in evidence.jobs_with("update"):
        for task in evidence.tasks_of[job]:
            if task.starts:
                yield _start_within_limit(evidence, task, goal)
        restarts = evidence.asked("restart", job)
        for task in evidence.survivors if restarts else ():
            if task.place[0] == job and task.decided_at < restarts[-1].since:
                yield Finding(f"{task.id} outlasted a restart of its job")


def _start_within_limit(evidence: Evidence, task: Task, goal: Goal) -> Finding:
    at = task.starts[0].at
    running = [
        other
        for other in evidence.tasks_of[task.place[0]]
        if other.starts and other.starts[0].at <= at < other.ended_at
        if not was_given_up(evidence, other, at) and not started_after_two_denials(other)
        if not (other.is_missing_from_backup and other.restored_at < task.decided_at)
    ]
    per_rank = Counter(other.place[2] for other in running).values()
    if sum(per_rank) - len(per_rank) > goal.limits["max_surge"] or max(per_rank, default=0) > 2:
        if task.is_missing_from_backup and task.denials:
            return Finding(excused=f"{task.id} started late, unknown to the backup and the master")
        return Finding(f"{task.id} surged too far, with {[other.id for other in running]} running")
    return Finding()


def canaries_go_first(evidence: Evidence) -> Iterator[Finding]:
    for job, goal in evidence.jobs_with("update"):
        canaries = goal.limits.get("canary", 0)
        for applied in evidence.asked("apply", job) if canaries else ():
            # A job that has had no stable version has nothing else to give its other ranks.
            if not any(answer.stable_version for answer in evidence.answers[applied.step.key]):
                continue
            revision = int(applied.step.spec["env"]["CHAOS_REVISION"])
            releases = [p.since for p in evidence.asked("promote", job) if p.since >= applied.by]
            releases += [v.at for v in evidence.versions[job] if v.revision == revision][1:]
            for task in evidence.tasks_of[job]:
                if task.starts and task.starts[0].revision == revision:
                    early = not any(at <= task.decided_at for at in releases)
                    wrong = early and task.place[2] >= canaries
                    yield Finding(f"{task.id} got revision {revision} unpromoted" if wrong else "")


def lost_tasks_come_back_working(evidence: Evidence) -> Iterator[Finding]:
    """A rank that loses its stable task is not handed to a version that has only ever failed."""
    for job, _ in evidence.jobs_with("update"):
        for applied in evidence.asked("apply", job):
            stable = {answer.stable_version for answer in evidence.answers[applied.step.key]}
            good = {v.revision for v in evidence.versions[job] if v.number in stable}
            env = applied.step.spec["env"]
            if env.get("CHAOS_FLAW") == "crash" and good:
                yield from _relaunches(evidence, job, good.pop(), int(env["CHAOS_REVISION"]))


def _relaunches(evidence: Evidence, job: str, good: int, bad: int) -> Iterator[Finding]:
    def failures(revision: int) -> list[float]:
        tasks = (t for t in evidence.tasks_of[job] if t.starts and t.starts[0].revision == revision)
        return [r.at for task in tasks for r in task.stored if r.state == "failed"]

    versions = evidence.versions[job]
    since = min(failures(bad), default=math.inf)
    # Until the next version or restart, or until the stable version is itself in doubt.
    ends = [v.at for v in versions if v.at > min(x.at for x in versions if x.revision == bad)]
    ends += [each.since for each in evidence.asked("restart", job)]
    until = min([*ends, *failures(good)], default=math.inf)
    for rank in sorted({task.place for task in evidence.tasks_of[job]}):
        placed = sorted((t for t in evidence.ranks[rank] if t.stored), key=lambda t: t.decided_at)
        for lost, task in pairwise(placed):
            was_good = lost.starts and lost.starts[0].revision == good
            last = lost.record(task.stored[0].commit) or lost.stored[-1]
            is_lost = last.state not in ("launching", "running") and last.stop_reason in _LOSSES
            earlier = [(r.state, r.stop_reason) for r in lost.stored if r.at <= since]
            was_serving = earlier[-1:] == [("running", "")]
            after_failure = since <= task.decided_at < until
            if was_good and is_lost and was_serving and task.starts and after_failure:
                is_bad = task.starts[0].revision == bad
                yield Finding(f"{task.id} got the failed revision {bad}" if is_bad else "")


def versions_have_a_cause(evidence: Evidence) -> Iterator[Finding]:
    """Each is the next that was applied, or goes back to an earlier one, when that was allowed."""
    for job, goal in evidence.jobs_with("update"):
        if not goal.may_roll_back:
            continue
        versions, asked = evidence.versions[job], evidence.asked("rollback", job)
        for position, version in enumerate(versions):
            earlier = [each.revision for each in versions[:position]]
            if version.revision not in earlier:
                is_next = version.revision == max(earlier, default=0) + 1
                yield Finding("" if is_next else f"{job} skipped to revision {version.revision}")
            elif any(request.since <= version.at <= request.by for request in asked):
                yield Finding()
            elif not goal.limits["rollback"] or earlier[-1] in earlier[:-1]:
                yield Finding(f"{job} was rolled back unasked, to make version {version.number}")
            else:
                tasks = (task for task in evidence.tasks_of[job] if task.starts)
                ran = any(task.starts[0].revision == version.revision for task in tasks)
                yield Finding("" if ran else f"{job} went back to a revision that never ran")
        for seen in evidence.history.of(JobSeen):
            if seen.job == job and seen.revision != versions[-1].revision:
                yield Finding(f"{job} shows revision {seen.revision}, which is not its latest")


def dependents_wait(evidence: Evidence) -> Iterator[Finding]:
    for job, goal in evidence.jobs_with("needs"):
        (need,) = goal.spec["needs"]
        service, follows = (
            (need, False) if isinstance(need, str) else (need["job"], need["restart"])
        )
        for task in evidence.tasks_of[job]:
            if task.starts and task.stored:
                yield _launch_had_its_service(evidence, task, service)
        survivors = sorted(evidence.survivors, key=lambda task: task.place)
        addresses = [task.starts[0].address for task in survivors if task.place[0] == service]
        for task in survivors if follows else ():
            if task.place[0] == job and task.starts[0].needed != addresses:
                yield Finding(f"{task.id} ends with {task.starts[0].needed}, not {addresses}")


def _launch_had_its_service(evidence: Evidence, task: Task, service: str) -> Finding:
    placed, given = task.stored[0], task.starts[0].needed
    ready = {
        (t.place[2], t.starts[0].address) for t in ready_tasks(evidence, service, placed.commit)
    }
    sizes = [goal.wanted for goal in evidence.goals_between(service, placed.at, placed.at)]
    if given and len(given) in sizes and ready.issuperset(enumerate(given)):
        return Finding()
    are_all_ready = {address for _, address in ready}.issuperset(given)
    if given and are_all_ready and _has_been_whole(evidence, service, placed.commit):
        return Finding()
    return Finding(f"{task.id} was launched with {given}, when {service} had {sorted(ready)} ready")


def _has_been_whole(evidence: Evidence, service: str, commit: int) -> bool:
    """A dependent waits for all of a service's ranks only at first."""
    for entry in evidence.history.of(EntryStored):
        if entry.number > commit:
            break
        served = {task.place[2] for task in ready_tasks(evidence, service, entry.number)}
        goals = evidence.goals_between(service, entry.at, entry.at)
        if served and any(served.issuperset(range(goal.wanted)) for goal in goals):
            return True
    return False


def ready_tasks(evidence: Evidence, job: str, commit: int) -> list[Task]:
    checked = any("health" in goal.spec for goal in evidence.goals[job])
    return [
        task for task in evidence.tasks_of[job] if task.was_heard_ready(commit, checked=checked)
    ]
