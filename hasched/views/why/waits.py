"""Why a job is not at its goal. It is worked out when asked for, so it costs the loop nothing."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from hasched.documents import Wait
from hasched.proto.records_pb2 import Job, Rank, Run
from hasched.scheduler.batch.runs import is_queued
from hasched.scheduler.context import Context
from hasched.scheduler.model.job_index import JobIndex, RunIndex
from hasched.scheduler.model.state import rank_key
from hasched.scheduler.services.budget import Budget
from hasched.scheduler.services.goal import Goal
from hasched.scheduler.services.rolling import to_replace
from hasched.scheduler.services.rollouts import way_back
from hasched.scheduler.tasks.eligibility import version_for, why_not_start
from hasched.spec.job import Job as Spec
from hasched.views import words
from hasched.views.why.launch_blockers import halt, obstacle, step_for_other_job
from hasched.views.why.live_tasks import Holdups
from hasched.views.why.no_room import no_room, shortfall
from hasched.views.words import AGENTS, APPLY, command

MAX_RUNS_EXPLAINED = 3
MAX_VOLUMES_EXPLAINED = 5


def waits(context: Context, job: Job) -> list[Wait]:
    index = context.state.index.jobs[job.name]
    spec = index.specs[job.version]
    if (fault := context.faults.get(job.name)) or not isinstance(spec, Spec):
        step = (
            f"Its tasks are left alone. {APPLY} replaces it, and after {command('handover')} "
            "the next leader tries it again. Please report this, with the leader's log."
        )
        detail = f"the scheduler has set it aside: {fault or spec}"
        return [Wait(reason="set_aside", detail=detail, next_step=step)]
    has_work = index.open_runs if job.batch else job.instances and not job.stopped
    if has_work and (halted := halt(context)):
        return [halted]
    if not job.batch:
        return list(_of_service(context, Goal(context, job)))
    found = list(_of_pipeline(context, job, spec))
    for number in sorted(index.open_runs)[:MAX_RUNS_EXPLAINED]:
        for wait in _of_run(context, index, index.runs[number]):
            wait.run = number
            found.append(wait)
    return found


def _of_service(context: Context, goal: Goal) -> Iterator[Wait]:
    name, service = goal.job.name, goal.index.of_run(0)
    holdups = Holdups(context, name, 0, goal.spec)
    yield from holdups.waits()
    if releasing := context.state.index.volumes.releasing.of(name):
        yield Wait(
            reason="volume",
            detail=f"Mesos has yet to release {words.count(len(releasing), 'volume')}",
            next_step=f"Their agents must be up; {command('volumes', name)} names them.",
        )
    if not goal.wanted:
        return
    ranks = _vacant(context, name, 0, service)
    if not ranks and len(service.ranks) < goal.wanted and (stop := obstacle(context, goal.spec)):
        yield stop
        return
    yield from _of_ranks(context, goal.job, None, ranks + holdups.unreachable_ranks)
    for wait in holdups.unready():
        yield _with_way_back(context, goal, wait)
    if goal.awaits_promotion:
        yield Wait(
            reason="promotion",
            detail=f"the canaries ({words.ranks(range(goal.canaries))}) are ready on version "
            f"{goal.job.version}, and the other ranks wait for your word",
            next_step=f"Go on with {command('promote', name)}, "
            f"or go back with {command('rollback', name)}.",
        )
    if goal.surplus:
        yield _with_way_back(context, goal, _surplus(goal))
    if any(to_replace(context, goal)):
        stop = None if ranks else obstacle(context, goal.spec)
        yield stop or why_tasks_stay(context, goal)


def why_tasks_stay(context: Context, goal: Goal) -> Wait:
    """For a service with tasks that are outdated, or on a drained host."""
    name = goal.job.name
    if search := context.moves.searches.get(name):
        first = context.state.attempts.get(search.task_ids[0])
        wait = no_room(context, name, goal.spec, replacing=first)
        wait.detail = f"its tasks stay until their replacements have somewhere to go: {wait.detail}"
        wait.tasks = search.task_ids[: words.MAX_LISTED]
        if first and first.host in context.state.drains:
            force = command("drain", "--force", first.host)
            wait.next_step = (
                f"{wait.next_step} To stop every service's tasks there, even a last one: {force}."
            )
        return _with_way_back(context, goal, wait)
    update, budget = goal.spec.update, Budget(context, goal)
    detail = (
        f"tasks are replaced as limits allow: {budget.floor} must stay ready and {budget.served} "
        f"count as ready, {len(goal.index.surging)} surging of {update.max_surge} allowed"
    )
    if (left_s := goal.proven_at - context.now) > 1:
        detail += f"; the newest task must run for {words.span(left_s)} more (`min_ready`)"
    step = (
        "It goes on only as new tasks stay ready for `min_ready`. "
        f"Watch with {command('status', name)}."
    )
    if budget.without_room:
        step += " A rank that has lost its room counts as unavailable: add room, or scale down."
    if _held_back_ranks_fail(context, goal):
        step += (
            " The ranks behind the canaries keep failing on the stable version; "
            f"{command('promote', name)} gives them the new one."
        )
    return Wait(reason="update_limits", detail=detail, next_step=step)


def _held_back_ranks_fail(context: Context, goal: Goal) -> bool:
    rollout = goal.job.rollout
    numbers = range(goal.canaries, goal.wanted) if rollout.canary else ()
    ranks = filter(None, (context.state.rank(goal.job.name, 0, number) for number in numbers))
    return any(
        rank.failures > 1 and goal.index.runs_alike(rank.failed_version, rollout.stable_version)
        for rank in ranks
    )


def _with_way_back(context: Context, goal: Goal, wait: Wait) -> Wait:
    if goal.job.rollout.progress_at and way_back(context.state, goal.job):
        wait.next_step = f"{wait.next_step} To go back now: {command('rollback', goal.job.name)}."
    return wait


def _surplus(goal: Goal) -> Wait:
    ranks = words.ranks(goal.index.live[task_id] for task_id in goal.surplus)
    return Wait(
        reason="update_limits",
        detail=f"{words.are(len(goal.surplus), 'surplus task')} kept ({ranks}) "
        "until the lower ranks are ready, and have stayed so",
        next_step=f"Mend the lower ranks; see {command('status', goal.job.name)}.",
        tasks=goal.surplus[: words.MAX_LISTED],
    )


def _of_pipeline(context: Context, job: Job, spec: Spec) -> Iterator[Wait]:
    # A predecessor that is run again for work which this job has done leaves nothing to wait for.
    runs = context.state.index.jobs[job.name].runs.values() if job.outcomes else ()
    done = {(run.origin, run.scheduled_at) for run in runs if run.origin and not run.skipped}
    pending = [each for each in job.outcomes if (each.origin, each.scheduled_at) not in done]
    for name in spec.after:
        earlier, step = context.state.jobs.get(name), step_for_other_job(context, name, batch=True)
        if earlier is None or not earlier.batch:
            fault = "is a service; use `needs` for those" if earlier else "does not exist"
            detail = f"it runs after {name!r}, which {fault}"
        elif pending and all(outcome.job != name for outcome in pending):
            detail = f"it waits for a run of {name!r} to end"
            if pending[0].scheduled_at and not context.state.index.jobs[name].open_runs:
                same_time = Run(job=name, scheduled_at=pending[0].scheduled_at)
                step = f"To run it for the same time: {words.run_again(same_time)}."
        else:
            continue
        yield Wait(reason="after", detail=detail, next_step=step, job=name)


def _of_run(context: Context, index: JobIndex, run: Run) -> Iterator[Wait]:
    ranks, spec = index.of_run(run.number), index.specs[run.version]
    if not isinstance(spec, Spec):
        return
    holdups = Holdups(context, run.job, run.number, spec)
    yield from holdups.waits()
    if run.stop_reason:
        return
    if run.held:
        if ranks.vacant or run.opened < run.size or ranks.live_states["unreachable"]:
            yield _held(run)
        return
    if not run.opened and is_queued(index, run):
        ahead = min(index.open_runs)
        step = f"Wait, or end that run: {command('stop', run.job, '--run', ahead)}."
        yield Wait(reason="queued", detail=f"it waits for run {ahead} to end", next_step=step)
        return
    yield from _of_open_run(context, run, ranks, spec, holdups)


def _held(run: Run) -> Wait:
    start, stop = command("start", run.job), command("stop", run.job, "--run", run.number)
    return Wait(
        reason="held",
        detail="records were lost, so the ranks that wait may have run already",
        next_step=f"If running them again is safe: {start}. "
        f"If not, once its tasks have ended: {stop}.",
    )


def _of_open_run(
    context: Context, run: Run, ranks: RunIndex, spec: Spec, holdups: Holdups
) -> Iterator[Wait]:
    job = context.state.jobs[run.job]
    if not run.gang:
        vacant = _vacant(context, run.job, run.number, ranks)
        yield from _of_ranks(context, job, run, vacant + holdups.unreachable_ranks)
    elif ranks.held:
        if run.disbanding:
            yield Wait(
                reason="gang",
                detail=f"the gang ends as a whole, and {words.are(ranks.held, 'member')} left",
                next_step=f"Wait for them to stop; see {command('status', run.job)}.",
            )
    elif stop := obstacle(context, spec):
        yield stop
    elif (blocker := why_not_start(context, job, run, None)) is None:
        yield no_room(context, run.job, spec, run.size)
        yield from _of_claim(context, run.job, spec)
    elif blocker.reason == "backoff":
        yield _backoff(context, run.job, "the gang", run)


def _of_ranks(context: Context, job: Job, run: Run | None, ranks: list[Rank]) -> Iterator[Wait]:
    """For ranks that are vacant or unreachable. `Holdups` tells of the tasks in their way."""
    by_reason: dict[str | None, list[Rank]] = defaultdict(list)
    for rank in ranks:
        blocker = why_not_start(context, job, run, rank)
        by_reason[blocker.reason if blocker else None].append(rank)
    queued, resting = by_reason[None], by_reason["backoff"]
    waiting = queued or by_reason["prerequisite"] or [rank for rank in ranks if not rank.holder]
    if not waiting:
        return
    spec = context.state.index.jobs[job.name].spec(version_for(context, job, run, waiting[0]))
    if stop := obstacle(context, spec):
        yield stop
        return
    if resting:
        first = min(resting, key=lambda rank: rank.not_before)
        wait = _backoff(context, job.name, f"rank {first.index}", first)
        if len(resting) > 1:
            wait.detail += f", as will be {words.count(len(resting) - 1, 'other')}"
        yield wait
    if spec.volumes:
        homed = [*by_reason["volume"], *queued, *resting]
        yield from islice(_of_volumes(context, spec, homed), MAX_VOLUMES_EXPLAINED)
    of_rank = context.state.index.volumes.of_rank
    if any(not (spec.volumes and of_rank(job.name, rank.index)) for rank in queued):
        yield no_room(context, job.name, spec)
        yield from _of_claim(context, job.name, spec)


def _of_claim(context: Context, name: str, spec: Spec) -> Iterator[Wait]:
    if not ((claim := context.offer_cache.claim) and claim.binds(spec)):
        return
    whom, step = "it", f"Wait, or stop the batch jobs there; {command('jobs')} lists them."
    if claim.job != name:
        whom = f"the gang {claim.job!r}"
        step = f"See {command('why', claim.job)}. A `priority` above {claim.priority} goes first."
    kept = words.are(len(claim.agents), "agent")
    detail = f"{kept} kept for {whom}, while their batch tasks finish"
    yield Wait(reason="claimed", detail=detail, next_step=step)


def _of_volumes(context: Context, spec: Spec, ranks: list[Rank]) -> Iterator[Wait]:
    for rank in ranks:
        if volume_id := context.state.index.volumes.of_rank(rank.job, rank.index):
            volume = context.state.volumes[volume_id]
            detail = f"rank {rank.index} waits for its volumes to be made on {volume.host}"
            step = (
                f"Check that the agent is up and has room: {AGENTS}. Only to give up the data "
                f"and start elsewhere: {command('volumes', 'purge', volume.id)}."
            )
            if volume.ready:
                detail = f"rank {rank.index} waits for an offer of its volumes on {volume.host}"
                if more := shortfall(context, spec, volume):
                    detail += f", and needs {more}"
                    step = f"Lower `resources` and {APPLY}, or free that much there: {AGENTS}."
            yield Wait(reason="volume", detail=detail, next_step=step)
        elif problem := rank.volume_problem:
            role = context.prerequisites.role_of(spec)
            yield Wait(
                reason="volume",
                detail=f"rank {rank.index} got no volumes: {problem}",
                next_step=f"Check that Mesos lets the role {role!r} reserve and make volumes. "
                f"It is tried again; see {command('volumes', rank.job)}.",
            )


def _vacant(context: Context, name: str, run: int, index: RunIndex) -> list[Rank]:
    numbers = islice(index.vacant, context.limits.vacant_ranks_per_run)
    return [context.state.ranks[rank_key(name, run, number)] for number in numbers]


def _backoff(context: Context, name: str, who: str, tries: Rank | Run) -> Wait:
    times = f" {tries.failures} times in a row" if tries.failures > 1 else ""
    left = words.span(tries.not_before - context.now)
    return Wait(
        reason="backoff",
        detail=f"{who} failed{times}, and is tried again in {left}",
        next_step=f"Mend the cause of the failures; see {command('logs', name, '--stderr')}.",
    )
