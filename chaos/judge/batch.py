"""The rules of gangs, schedules and pipelines."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import combinations, product

from chaos.history import ClockSet, ClusterSeen, EpochRaised, JobSeen, RunStored
from chaos.judge.evidence import Evidence, Finding, Goal, Task
from chaos.judge.grounds import second_start, tries_of

MINUTE_S = 60  # every schedule here is "* * * * *"
CLOCK_SKEW_S = 1.0


def gangs_go_together(evidence: Evidence) -> Iterator[Finding]:
    shown = {seen.job: seen.runs for seen in evidence.history.of(JobSeen)}
    for job, goal in evidence.jobs_with("gang"):
        for run in evidence.runs[job]:
            tries = tries_of(evidence, job, run)
            yield from (_whole_or_stopped(members, goal) for members in tries)
            for earlier, later in combinations(tries, 2):
                yield from _in_turn(evidence, earlier, later)
            retries = goal.spec.get("retries", 0)
            if sum(map(_surely_failed, tries)) > 1 + retries:
                yield Finding(f"{job} run {run} had more failed tries than retries allow")
            state = shown[job][run - 1][0] if len(shown.get(job, ())) >= run else ""
            if state == "succeeded" and not (tries and _succeeded(tries[-1], goal)):
                yield Finding(f"{job} run {run} counts as a success, which its last try was not")
            if state == "failed" and sum(any(t.went_wrong for t in m) for m in tries) <= retries:
                yield Finding(f"{job} run {run} failed with retries left")


def _whole_or_stopped(members: list[Task], goal: Goal) -> Finding:
    members = sorted(members, key=lambda task: task.place)
    if [task.place[2] for task in members] != list(range(goal.instances)):
        return Finding(f"only a part of a gang was placed: {[task.id for task in members]}")
    hosts = [task.stored[0].host for task in members]
    for task in (task for task in members if task.starts):
        if task.starts[0].gang_hosts != hosts or task.starts[0].host != task.stored[0].host:
            return Finding(f"{task.id} was told of the hosts {task.starts[0].gang_hosts}")
        if not task.end and not all(member.starts for member in members):
            return Finding(f"{task.id} was left running, though its gang never became whole")
    return Finding()


def _in_turn(evidence: Evidence, earlier: list[Task], later: list[Task]) -> Iterator[Finding]:
    for first, second in product(earlier, later):
        if first.starts and second.starts:
            overlap = first.ended_at > second.starts[0].at
            yield second_start(evidence, first, second) if overlap else Finding()


def _surely_failed(members: list[Task]) -> bool:
    """A member failed, and nothing else can have broken the try up before that was heard."""
    broken = [
        record
        for task in members
        for record in task.stored
        if record.stop_reason or record.state not in ("launching", "running", "succeeded")
    ]
    first = min((record.commit for record in broken), default=0)
    causes = [r for r in broken if r.commit == first and r.stop_reason != "gang_broken"]
    return bool(causes) and all(r.state == "failed" and not r.stop_reason for r in causes)


def _succeeded(members: list[Task], goal: Goal) -> bool:
    leader = goal.spec["gang"].get("ends_with") if isinstance(goal.spec["gang"], dict) else None
    return all(task.succeeded for task in members if leader in (None, task.place[2]))


def one_run_for_each_instant(evidence: Evidence) -> Iterator[Finding]:
    for job, goal in evidence.jobs_with("schedule"):
        triggers = evidence.asked("trigger", job)
        backfills = {answer.run for each in triggers for answer in evidence.answers[each.step.key]}
        runs = [records[0] for n, records in evidence.runs[job].items() if n not in backfills]
        counts = Counter(run.scheduled_at for run in runs)
        for instant in _instants_due(evidence, goal):
            yield Finding("" if counts[instant] else f"{job} has no run or skip for {instant}")
        for run in runs:
            problem = (
                _problem_with(evidence, run, goal) if counts[run.scheduled_at] == 1 else "twice"
            )
            yield Finding(problem and f"{job} run {run.number}: {run.scheduled_at} came {problem}")
        by_run: dict[int, list[Task]] = {number: [] for number in sorted(evidence.runs[job])}
        for task in evidence.tasks_of[job]:
            by_run.setdefault(task.place[1], []).append(task)
        yield from _told_their_time(evidence, job)
        if goal.spec["schedule"]["overlap"] != "allow":
            for earlier, later in combinations(by_run.values(), 2):
                yield from _in_turn(evidence, earlier, later)


def _instants_due(evidence: Evidence, goal: Goal) -> range:
    ends = evidence.history.of(ClusterSeen)
    if not ends or goal.by == math.inf:
        return range(0)
    first, last = _clock(evidence, goal.by)[1], _clock(evidence, ends[-1].at)[0] - CLOCK_SKEW_S
    return range(math.ceil(first / MINUTE_S) * MINUTE_S, int(last), MINUTE_S)


def _problem_with(evidence: Evidence, run: RunStored, goal: Goal) -> str:
    schedule, instant = goal.spec["schedule"], run.scheduled_at
    soonest, latest = _clock(evidence, run.at)
    if instant % MINUTE_S or not _clock(evidence, goal.since)[0] < instant <= latest:
        return "out of nowhere"
    stopped = [each.stopped for each in evidence.goals_between(run.job, run.at, run.at)]
    others = (records for n, records in evidence.runs[run.job].items() if n < run.number)
    is_busy = any(not any(r.ended and r.at < run.at for r in records) for records in others)
    grounds = {
        "": not all(stopped),
        "job_stopped": any(stopped),
        "overlap": schedule["overlap"] == "skip" and is_busy,
        "missed": schedule["missed"] != "run-all" and latest >= instant + MINUTE_S,
    }
    if not grounds.get(run.skipped):
        return f"to a skip for no good reason: {run.skipped}" if run.skipped else "to a stopped job"
    # A commit can take a while, but never makes an instant look older than it is by a minute.
    is_stale = soonest > instant + 1.5 * MINUTE_S
    return (
        "too late to run"
        if is_stale and not run.skipped and schedule["missed"] != "run-all"
        else ""
    )


def _clock(evidence: Evidence, at: float) -> tuple[float, float]:
    """The least and the most that the leader's clock can have read."""
    settings = evidence.history.of(ClockSet)
    began = max((e.at for e in evidence.history.of(EpochRaised) if e.at <= at), default=0)
    least, most = (max(s.offset for s in settings if s.at <= when) for when in (began, at))
    return at + least - CLOCK_SKEW_S, at + most + CLOCK_SKEW_S


def _told_their_time(evidence: Evidence, job: str) -> Iterator[Finding]:
    for start in (start for task in evidence.tasks_of[job] for start in task.starts):
        run = evidence.runs[job].get(start.run)
        if not run or run[0].skipped or run[0].scheduled_at != start.scheduled_at:
            yield Finding(f"{start.task_id} ran for {start.scheduled_at}, which its run is not")


def one_run_after_each_run(evidence: Evidence) -> Iterator[Finding]:
    """No two runs of a pipeline's first job have the same time, and the others inherit it."""
    for job, goal in evidence.jobs_with("after"):
        ended = [
            {r.scheduled_at: r for rs in evidence.runs[name].values() for r in rs[::-1] if r.ended}
            for name in goal.spec["after"]
        ]
        runs = [records[0] for records in evidence.runs[job].values()]
        counts = Counter(run.scheduled_at for run in runs)
        for mark in ended[0] if evidence.history.of(ClusterSeen) else ():
            if all(mark in each for each in ended) and counts[mark] != 1:
                yield Finding(f"{job} has {counts[mark]} runs or skips after the run for {mark}")
        for run in runs:
            causes = [each.get(run.scheduled_at) for each in ended]
            problem = _follower_problem(evidence, run, causes)
            yield Finding(problem and f"{job} run {run.number} {problem}")
        yield from _told_their_time(evidence, job)


def _follower_problem(evidence: Evidence, run: RunStored, causes: list[RunStored | None]) -> str:
    ended = [cause for cause in causes if cause and cause.at <= run.at]
    if len(ended) < len(causes):
        return "came before the runs that it follows had ended"
    stopped = [goal.stopped for goal in evidence.goals_between(run.job, run.at, run.at)]
    if run.skipped:
        is_due = all(cause.succeeded for cause in ended) and not any(stopped)
        return f"was skipped for no good reason: {run.skipped}" if is_due else ""
    if all(stopped):
        return "started while its job was stopped"
    for cause in ended:
        tasks = evidence.ranks[cause.job, cause.number, 0]
        if not cause.succeeded or not any(t.succeeded and t.ended_at <= run.at for t in tasks):
            return f"started, though {cause.job} run {cause.number} had not succeeded"
    return ""
