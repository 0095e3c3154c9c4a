"""The rules of intervals, deadlines for starting, backoff and expiry.

Leaders' clocks differ, and a commit can be slow, so these go by the times in the records.
"""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise
from typing import Any

from chaos.history import ClusterSeen, JobExpired, RunStored
from chaos.judge.batch import surely_failed, told_their_time
from chaos.judge.evidence import ALIVE, Evidence, Task, seconds
from chaos.judge.justifications import CLOCK_SKEW_S, clock, tries_of
from chaos.judge.verdict import Finding

ROUNDING_S = 1e-6


def intervals_stay_put(evidence: Evidence) -> Iterator[Finding]:
    """Each instant since the job was applied has one run or skip, and there is no other."""
    for job, goal in evidence.jobs_with("schedule"):
        if "every" not in (schedule := goal.spec["schedule"]) or evidence.is_on_request(job):
            continue
        first, last = (
            int(datetime.fromisoformat(schedule[k]).timestamp()) for k in ("from", "until")
        )
        instants = range(first, last + 1, int(seconds(schedule["every"])))
        runs = [records[0] for records in evidence.runs[job].values()]
        counts = Counter(run.scheduled_at for run in runs)
        for instant in instants if evidence.history.of(ClusterSeen) else ():
            if instant > clock(evidence, goal.by)[1]:
                yield Finding("" if counts[instant] else f"{job} has no run or skip for {instant}")
        for run in runs:
            at = run.scheduled_at
            is_due = clock(evidence, goal.since)[0] < at <= clock(evidence, run.at)[1]
            is_sound = is_due and at in instants and counts[at] == 1
            yield Finding("" if is_sound else f"{job} run {run.number} is for no new instant: {at}")
        yield from told_their_time(evidence, job)


def no_run_starts_late(evidence: Evidence) -> Iterator[Finding]:
    for job, goal in evidence.jobs_with("schedule"):
        if deadline := goal.spec["schedule"].get("start_deadline"):
            for records in evidence.runs[job].values():
                start_by = records[0].scheduled_at + seconds(deadline)
                yield from _kept_deadline(evidence, records[-1], start_by)


def _kept_deadline(evidence: Evidence, run: RunStored, start_by: float) -> Iterator[Finding]:
    tasks = [task for task in evidence.tasks_of[run.job] if task.place[1] == run.number]
    if run.skipped == "start_deadline":
        is_early = run.ended_at < start_by
        yield Finding(f"{run.job} run {run.number} was skipped early" if is_early else "")
    placed = [task for task in tasks if task.stored]
    in_time = [task for task in placed if task.stored[0].launched_at < start_by]
    for task in placed:
        if task in in_time or any(_may_have_started(t, task.decided_at) for t in in_time):
            yield Finding()
        else:
            yield Finding(
                f"{task.id} was launched after the deadline of a run that had not started"
            )


def _may_have_started(task: Task, by: float) -> bool:
    states = {update.state for update in task.updates if update.at <= by}
    return task.may_have_failed or bool((states - {"TASK_STAGING"}) & {*ALIVE, "TASK_FINISHED"})


def retries_wait(evidence: Evidence) -> Iterator[Finding]:
    """Only sure failures are counted, and any other makes the wait longer."""
    for job, goal in evidence.jobs_with("backoff"):
        if goal.spec.get("gang"):
            sequences = [tries_of(evidence, job, run) for run in evidence.runs[job]]
        else:
            ranks = (tasks for place, tasks in evidence.ranks.items() if place[0] == job)
            sequences = [
                [[t] for t in sorted((t for t in tasks if t.stored), key=lambda t: t.decided_at)]
                for tasks in ranks
            ]
        for tries in sequences:
            yield from _waited(goal.spec, tries)


def _waited(spec: dict[str, Any], tries: list[list[Task]]) -> Iterator[Finding]:
    backoff, failures = spec["backoff"], 0
    for earlier, (task, *_) in pairwise(tries):
        is_same = earlier[0].stored[0].version == task.stored[0].version
        if not is_same or not surely_failed(earlier) or any(t.was_drained for t in earlier):
            continue
        delay_s = min(
            seconds(backoff["first"]) * backoff["factor"] ** failures, seconds(backoff["max"])
        )
        failures += spec["kind"] == "batch"  # a service forgets its failures after a good run
        ended_at = min(r.ended_at for t in earlier for r in t.stored if r.state == "failed")
        # A gang's delay starts with its last member's end, which the next leader may see.
        slack_s = 2 * CLOCK_SKEW_S if spec.get("gang") else ROUNDING_S
        waited_s = task.stored[0].launched_at - ended_at
        is_early = waited_s < delay_s - slack_s
        yield Finding(f"{task.id} waited {waited_s:.1f} s of {delay_s:g} s" if is_early else "")


def jobs_expire_when_due(evidence: Evidence) -> Iterator[Finding]:
    for job, goal in evidence.jobs_with("expire_after"):
        for expired in (each for each in evidence.history.of(JobExpired) if each.job == job):
            runs = [records[-1] for records in evidence.runs[job].values()]
            due_at = max(run.ended_at for run in runs) + seconds(goal.spec["expire_after"])
            is_due = all(run.ended for run in runs) and due_at <= clock(evidence, expired.at)[1]
            yield Finding("" if is_due else f"{job} expired before its time")
