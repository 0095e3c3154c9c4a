"""The rules of chains that run on request: their parameters, retries, marks and backfills."""

from collections.abc import Iterator

from chaos.history import ClusterSeen, RunStored
from chaos.judge.evidence import Evidence
from chaos.judge.verdict import Finding

Records = list[RunStored]  # of one run


def chains_follow_once(evidence: Evidence) -> Iterator[Finding]:
    """Each time and parameter that was asked for is one piece of work, with one run of each job."""
    asked = {
        (time, request.step.params.get("CHAOS_PARAM", ""))
        for request in (*evidence.requests["trigger"], *evidence.requests["backfill"])
        if evidence.is_on_request(request.step.job)
        for time in request.step.times or [request.step.backfill or 0]
    }
    for job in filter(evidence.is_on_request, list(evidence.goals)):
        for start in (start for task in evidence.tasks_of[job] for start in task.starts):
            run = evidence.runs[job][start.run][0]
            work = start.scheduled_at, start.param
            is_right = work in asked and work == (run.scheduled_at, run.param)
            yield Finding("" if is_right else f"{start.task_id} ran for {work}")
        for work in sorted(asked):
            if _runs_for(evidence, _head_of(evidence, job), work):
                problem = _problem_with(evidence, job, work)
                yield Finding(problem and f"{job} {problem} for {work}")


def _head_of(evidence: Evidence, job: str) -> str:
    after = evidence.goals[job][0].spec.get("after")
    return _head_of(evidence, after[0]) if after else job


def _runs_for(evidence: Evidence, job: str, work: tuple[float, str]) -> list[Records]:
    """Those that were not skipped."""
    runs = (run for run in evidence.runs[job].values() if not run[0].skipped)
    return [run for run in runs if (run[0].scheduled_at, run[0].param) == work]


def _problem_with(evidence: Evidence, job: str, work: tuple[float, str]) -> str:
    runs, after = _runs_for(evidence, job, work), evidence.goals[job][0].spec.get("after", ())
    if len(runs) > 1:
        return f"has {len(runs)} runs"
    successes = [
        [r.at for run in _runs_for(evidence, name, work) for r in run if r.ended and r.succeeded]
        for name in after
    ]
    if runs:
        is_due = all(times and times[0] <= runs[0][0].at for times in successes)
        return "" if is_due else "started before the jobs that it follows had succeeded"
    was_stopped = any(
        (run[0].scheduled_at, run[0].param, run[0].skipped) == (*work, "job_stopped")
        for run in evidence.runs[job].values()
    )
    is_missing = all(successes) and not was_stopped and evidence.history.of(ClusterSeen)
    return "did not follow" if is_missing else ""


def marked_ranks_do_not_run(evidence: Evidence) -> Iterator[Finding]:
    for mark in evidence.requests["mark"]:
        for rank in mark.step.ranks:
            tasks = evidence.ranks.get((mark.step.job, mark.step.run, rank), ())
            late = [task.id for task in tasks if task.decided_at > mark.by]
            yield Finding(f"{late[0]} was placed after its rank was marked" if late else "")


def backfills_keep_their_pace(evidence: Evidence) -> Iterator[Finding]:
    """The workload ends with a request that is not cancelled, so every time has its run."""
    for request in evidence.requests["backfill"][:1]:
        job, step = request.step.job, request.step
        chain = [n for n in list(evidence.goals) if evidence.is_on_request(n)]
        chain = [name for name in chain if _head_of(evidence, name) == job]
        times = [run[0].scheduled_at for _, run in sorted(evidence.runs[job].items())]
        expected = step.times if evidence.history.of(ClusterSeen) else step.times[: len(times)]
        yield Finding("" if times == expected else f"{job} ran for {times}, and not {expected}")
        runs = [run for name in chain for run in evidence.runs[name].values()]
        for at in sorted({record.at for run in runs for record in run}):
            latest = (next((r for r in reversed(run) if r.at <= at), None) for run in runs)
            busy = {record.scheduled_at for record in latest if record and not record.ended}
            is_within = len(busy) <= step.instances
            yield Finding("" if is_within else f"{job} had {len(busy)} times under way at {at}")
