"""The rules of gangs, schedules and pipelines."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import combinations, product

from chaos.history import ClusterSeen, JobSeen, RunStored
from chaos.judge.evidence import Evidence, Goal, Request, Task
from chaos.judge.justifications import CLOCK_SKEW_S, clock, second_start, tries_of
from chaos.judge.verdict import Finding

MINUTE_S = 60  # every cron line here is "* * * * *"


def gangs_go_together(evidence: Evidence) -> Iterator[Finding]:
    shown = {seen.job: seen.runs for seen in evidence.history.of(JobSeen)}
    for job, goal in evidence.jobs_with("gang"):
        for run in evidence.runs[job]:
            tries = tries_of(evidence, job, run)
            yield from (_whole_or_stopped(members, goal) for members in tries)
            for earlier, later in combinations(tries, 2):
                yield from _in_turn(evidence, earlier, later)
            retries = goal.spec.get("retries", 0)
            if sum(map(surely_failed, tries)) > 1 + retries:
                yield Finding(f"{job} run {run} had more failed tries than retries allow")
            state = shown[job][run - 1][0] if len(shown.get(job, ())) >= run else ""
            if state == "succeeded" and not (tries and _succeeded(tries[-1], goal)):
                yield Finding(f"{job} run {run} counts as a success, which its last try was not")
            if (
                state == "failed"
                and sum(any(t.may_have_failed for t in m) for m in tries) <= retries
            ):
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


def surely_failed(members: list[Task]) -> bool:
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
        if "cron" not in goal.spec["schedule"]:
            continue
        backfills = _triggered_runs(evidence, job)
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
        yield from told_their_time(evidence, job)
        if goal.spec["schedule"]["overlap"] != "allow":
            for earlier, later in combinations(by_run.values(), 2):
                yield from _in_turn(evidence, earlier, later)


def _instants_due(evidence: Evidence, goal: Goal) -> range:
    ends = evidence.history.of(ClusterSeen)
    if not ends or goal.by == math.inf:
        return range(0)
    first, last = clock(evidence, goal.by)[1], clock(evidence, ends[-1].at)[0] - CLOCK_SKEW_S
    return range(math.ceil(first / MINUTE_S) * MINUTE_S, int(last), MINUTE_S)


def _problem_with(evidence: Evidence, run: RunStored, goal: Goal) -> str:
    schedule, instant = goal.spec["schedule"], run.scheduled_at
    soonest, latest = clock(evidence, run.at)
    if instant % MINUTE_S or not clock(evidence, goal.since)[0] < instant <= latest:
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


def told_their_time(evidence: Evidence, job: str) -> Iterator[Finding]:
    for start in (start for task in evidence.tasks_of[job] for start in task.starts):
        run = evidence.runs[job].get(start.run)
        if not run or run[0].skipped or run[0].scheduled_at != start.scheduled_at:
            yield Finding(f"{start.task_id} ran for {start.scheduled_at}, which its run is not")


def one_run_after_each_run(evidence: Evidence) -> Iterator[Finding]:
    """No two runs of a pipeline's first job have the same time, and the others inherit it."""
    for job, goal in evidence.jobs_with("after"):
        if evidence.is_on_request(job):
            continue  # `on_request.py` judges these, whose runs share times and may end twice
        ended = [_ends_by_time(evidence, name) for name in goal.spec["after"]]
        triggered = _triggered_runs(evidence, job)
        runs = [records[0] for n, records in evidence.runs[job].items() if n not in triggered]
        for mark in ended[0] if evidence.history.of(ClusterSeen) else ():
            if all(mark in each for each in ended):
                followers = [run for run in runs if run.scheduled_at == mark]
                problem = _count_problem(followers, [each[mark] for each in ended])
                yield Finding(problem and f"{job} has {problem} after the run for {mark}")
        for run in runs:
            causes = [
                [e for e in each.get(run.scheduled_at, ()) if e.at <= run.at] for each in ended
            ]
            problem = _follower_problem(evidence, run, causes)
            yield Finding(problem and f"{job} run {run.number} {problem}")
        for number, request in triggered.items():
            run, before = evidence.runs[job][number][0], evidence.runs[job].get(number - 1, [])
            has_failed = any(r.ended and not r.succeeded and r.at < request.since for r in before)
            if has_failed and request.step.backfill is None:
                is_same = run.scheduled_at == before[0].scheduled_at
                yield Finding("" if is_same else f"{job} run {number} lost its time")
        yield from told_their_time(evidence, job)


def _triggered_runs(evidence: Evidence, job: str) -> dict[int, Request]:
    triggers = evidence.asked("trigger", job)
    return {answer.run: each for each in triggers for answer in evidence.answers[each.step.key]}


def _ends_by_time(evidence: Evidence, job: str) -> dict[float, list[RunStored]]:
    ends: dict[float, list[RunStored]] = {}
    firsts = (next((r for r in rs if r.ended), None) for rs in evidence.runs[job].values())
    for run in sorted(filter(None, firsts), key=lambda run: run.at):
        ends.setdefault(run.scheduled_at, []).append(run)
    return ends


def _count_problem(followers: list[RunStored], causes: list[list[RunStored]]) -> str:
    """`causes` has the runs of each predecessor for one time. A failed one may be run again."""
    if all(len(runs) == 1 for runs in causes):
        return "" if len(followers) == 1 else f"{len(followers)} runs or skips"
    started = sum(not run.skipped for run in followers)
    successes = [sum(run.succeeded for run in runs) for runs in causes]
    is_due = all(runs[-1].succeeded for runs in causes)
    return "" if is_due <= started <= max(successes) else f"{started} runs"


def _follower_problem(evidence: Evidence, run: RunStored, causes: list[list[RunStored]]) -> str:
    if not all(causes):
        return "came before the runs that it follows had ended"
    stopped = [goal.stopped for goal in evidence.goals_between(run.job, run.at, run.at)]
    if run.skipped:
        is_due = all(runs[0].succeeded for runs in causes) and not any(stopped)
        return f"was skipped for no good reason: {run.skipped}" if is_due else ""
    if all(stopped):
        return "started while its job was stopped"
    for *_, cause in causes:
        tasks = evidence.ranks[cause.job, cause.number, 0]
        if not cause.succeeded or not any(t.succeeded and t.ended_at <= run.at for t in tasks):
            return f"started, though {cause.job} run {cause.number} had not succeeded"
    return ""
