"""Why a job is not at its goal. It is worked out when asked for, so it costs the loop nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice

from hasched.documents import Wait
from hasched.proto.records_pb2 import Attempt, Job, Rank, Run
from hasched.scheduler.batch.runs import in_line, is_queued
from hasched.scheduler.model.job_index import JobIndex, RunIndex
from hasched.scheduler.namespaces.quota import shortfall_to_replace
from hasched.scheduler.services.goal import Goal
from hasched.scheduler.services.rolling import to_replace
from hasched.scheduler.services.rollouts import default_rollback
from hasched.scheduler.tasks.eligibility import why_not_start
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec
from hasched.spec.names import namespace_of, short_name
from hasched.views import words
from hasched.views.visibility import MayRead, if_visible, no_other
from hasched.views.why import members, preemption, quotas
from hasched.views.why.capacity import is_about_offers
from hasched.views.why.launch_blockers import halt, launch_blocker, step_for_other_job
from hasched.views.why.live_tasks import LiveTasks
from hasched.views.why.no_room import no_room
from hasched.views.words import APPLY, command

MAX_RUNS_EXPLAINED = 3
MAX_VOLUMES_EXPLAINED = 5


def waits(view: View, job: Job, may_read: MayRead = no_other) -> list[Wait]:
    found = _of_job(view, job, may_read)
    # A claim is the answer. Why placement failed is still told, but there is nothing to mend.
    found.sort(key=lambda wait: wait.reason != "preempting")
    claimed_runs = {wait.run for wait in found if wait.reason == "preempting"}
    for wait in found:
        if wait.run in claimed_runs and is_about_offers(wait):
            wait.next_step = members.AWAIT_CLAIM
        wait.next_step = wait.next_step and words.in_namespace(
            wait.next_step, namespace_of(job.name)
        )
    return found


def _of_job(view: View, job: Job, may_read: MayRead) -> list[Wait]:
    index = view.state.index.jobs[job.name]
    spec = index.specs[job.version]
    if (fault := view.faults.get(job.name)) or not isinstance(spec, Spec):
        step = (
            f"Its tasks are left alone. {APPLY} replaces it, and after {command('handover')} "
            "the next leader tries it again. Please report this, with the leader's log."
        )
        detail = f"the scheduler has set it aside: {fault or spec}"
        return [Wait(reason="set_aside", detail=detail, next_step=step)]
    has_work = index.open_runs if job.batch else job.instances and not job.stopped
    if has_work and (halted := halt(view)):
        return [halted]
    if not job.batch:
        found = list(_of_service(view, Goal(view, job), may_read))
        # A rollout holds its claim while the old task stops, when no rank waits yet.
        claim = preemption.of_claimant(view, spec, 0, job.version, may_read)
        is_untold = claim and claim.reason == "preempting" and claim not in found
        return [*found, claim] if claim and is_untold else found
    found = list(_of_pipeline(view, job, spec))
    for run in in_line(index)[:MAX_RUNS_EXPLAINED]:
        for wait in _of_run(view, index, run, may_read):
            wait.run = run.number
            found.append(wait)
    return found


def _of_service(view: View, goal: Goal, may_read: MayRead) -> Iterator[Wait]:
    name, service = goal.job.name, goal.index.of_run(0)
    live_tasks = LiveTasks(view, name, 0, goal.spec)
    yield from live_tasks.waits(may_read)
    if releasing := view.state.index.volumes.releasing.of(name):
        yield Wait(
            reason="volume",
            detail=f"Mesos has yet to release {words.count(len(releasing), 'volume')}",
            next_step=f"Their agents must be up; {command('volumes', name)} names them.",
        )
    if not goal.wanted:
        return
    if goal.stopped:
        yield members.of_stopped_ranks(goal)
    ranks = _vacant(view, name, 0, service)
    if not ranks and len(service.ranks) < goal.to_run and (stop := launch_blocker(view, goal.spec)):
        yield stop
        return
    waiting = ranks + live_tasks.unreachable_ranks
    yield from _of_ranks(
        view, goal.job, None, waiting, lambda rank: goal.to_launch(rank)[0], may_read
    )
    for wait in live_tasks.unready():
        yield _with_rollback_step(view, goal, wait)
    if goal.awaits_promotion:
        yield Wait(
            reason="promotion",
            detail=f"the canaries ({words.ranks(range(goal.canaries))}) are ready on version "
            f"{goal.job.version}, and the other ranks wait for your word",
            next_step=f"Go on with {command('promote', name)}, "
            f"or go back with {command('rollback', name)}.",
        )
    if goal.surplus:
        yield _with_rollback_step(view, goal, _surplus(goal))
    if any(to_replace(view, goal)):
        stop = None if ranks else launch_blocker(view, goal.spec)
        yield from [stop] if stop else _why_tasks_stay(view, goal, may_read)


def _why_tasks_stay(view: View, goal: Goal, may_read: MayRead) -> Iterator[Wait]:
    """Why the service's latest review left tasks that are outdated, or on a drained host."""
    name = goal.job.name
    if lacks_ports := members.of_update_without_ports(view, goal):
        yield _with_rollback_step(view, goal, lacks_ports)
        return
    if search := view.waiting.searches.get(name):
        task_id, version = next(iter(search.versions.items()))
        first = view.state.attempts.get(task_id)
        if first and (lacking := shortfall_to_replace(view.state, first, version)):
            wait = quotas.quota_wait(view.state, goal.spec, lacking, "a replacement")
            wait.detail = f"its tasks stay as they are while {wait.detail}"
        else:
            if first and goal.spec.volumes and (volume := view.state.volumes.get(first.volume_id)):
                wait = members.of_replacement(view, goal.spec, first, volume)
            else:
                wait = no_room(view, name, goal.spec, replacing=first)
            stay = "its tasks stay until their replacements have somewhere to go"
            wait.detail = f"{stay}: {wait.detail}"
        wait.tasks = list(islice(search.versions, words.MAX_LISTED))
        if first and first.host in view.state.drains:
            force = command("drain", "--force", first.host)
            wait.next_step = (
                f"{wait.next_step} To stop every service's tasks there, even a last one: {force}."
            )
        yield _with_rollback_step(view, goal, wait)
        yield from filter(None, [preemption.of_claimant(view, goal.spec, 0, version, may_read)])
        return
    if (budget := view.waiting.rollout_limits.get(name)) is None:
        return
    surging = f"{len(goal.index.surging)} surging of {goal.spec.update.max_surge} allowed"
    detail = (
        f"tasks are replaced as limits allow: {budget.floor} must stay ready and {budget.served} "
        f"count as ready, {surging}"
    )
    if (left_s := max(goal.young.values(), default=0) - view.now) > 1:
        detail += f"; the newest task must run for {words.span(left_s)} more (`min_ready`)"
    step = (
        "It goes on only as new tasks stay ready for `min_ready`. "
        f"Watch with {command('status', name)}."
    )
    if budget.without_room:
        step += " A rank that has lost its room counts as unavailable: add room, or scale down."
    if _held_back_ranks_fail(view, goal):
        step += (
            " The ranks behind the canaries keep failing on the stable version; "
            f"{command('promote', name)} gives them the new one."
        )
    yield Wait(reason="update_limits", detail=detail, next_step=step)


def _held_back_ranks_fail(view: View, goal: Goal) -> bool:
    rollout = goal.job.rollout
    numbers = range(goal.canaries, goal.wanted) if rollout.canary else ()
    ranks = view.state.ranks_in(goal.job.name, 0, numbers)
    return any(
        rank.failures > 1 and goal.index.runs_alike(rank.failed_version, rollout.stable_version)
        for rank in ranks
    )


def _with_rollback_step(view: View, goal: Goal, wait: Wait) -> Wait:
    if goal.job.rollout.progress_at and default_rollback(view.state, goal.job):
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


def _of_pipeline(view: View, job: Job, spec: Spec) -> Iterator[Wait]:
    # A predecessor that is run again for work which this job has done leaves nothing to wait for.
    runs = view.state.index.jobs[job.name].runs.values() if job.outcomes else ()
    done = {(run.origin, run.scheduled_at) for run in runs if run.origin and not run.skipped}
    pending = [each for each in job.outcomes if (each.origin, each.scheduled_at) not in done]
    for name in spec.predecessors:
        earlier, step = view.state.jobs.get(name), step_for_other_job(view, name, batch=True)
        if earlier is None or not earlier.batch:
            fault = "is a service; use `needs` for those" if earlier else "does not exist"
            detail = f"it runs after {name!r}, which {fault}"
        elif pending and all(outcome.job != name for outcome in pending):
            detail = f"it waits for a run of {name!r} to end"
            if pending[0].scheduled_at and not view.state.index.jobs[name].open_runs:
                same_time = Run(job=name, scheduled_at=pending[0].scheduled_at)
                step = f"To run it for the same time: {words.run_again(same_time)}."
        else:
            continue
        yield Wait(reason="after", detail=detail, next_step=step, job=short_name(name))


def _of_run(view: View, index: JobIndex, run: Run, may_read: MayRead) -> Iterator[Wait]:
    ranks, spec = index.of_run(run.number), index.readable(run.version)
    if spec is None:
        return
    live_tasks = LiveTasks(view, run.job, run.number, spec)
    yield from live_tasks.waits(may_read)
    if run.stop_reason:
        return
    if run.held:
        if ranks.vacant or run.opened < run.size or ranks.live_states["unreachable"]:
            yield _held(run)
        return
    if not ranks.ranks and is_queued(index, run):
        ahead = in_line(index)[0].number
        step = f"Wait, or end that run: {command('stop', run.job, '--run', ahead)}."
        yield Wait(reason="queued", detail=f"it waits for run {ahead} to end", next_step=step)
        return
    yield from _of_open_run(view, run, ranks, spec, live_tasks, may_read)


def _held(run: Run) -> Wait:
    start, stop = command("start", run.job), command("stop", run.job, "--run", run.number)
    return Wait(
        reason="held",
        detail="records were lost, so the ranks that wait may have run already",
        next_step="Take those that have finished out, with the command `mark-succeeded`. "
        f"Then run the others: {start}. To run none, once its tasks have ended: {stop}.",
    )


def _of_open_run(
    view: View, run: Run, ranks: RunIndex, spec: Spec, live_tasks: LiveTasks, may_read: MayRead
) -> Iterator[Wait]:
    job = view.state.jobs[run.job]
    if not run.gang:
        waiting = _vacant(view, run.job, run.number, ranks) + live_tasks.unreachable_ranks
        yield from _of_ranks(view, job, run, waiting, lambda _: run.version, may_read)
    elif ranks.filled:
        if run.disbanding:
            yield Wait(
                reason="gang",
                detail=f"the gang ends as a whole, and {words.are(ranks.filled, 'member')} left",
                next_step=f"Wait for them to stop; see {command('status', run.job)}.",
            )
    elif stop := launch_blocker(view, spec):
        yield stop
    elif (blocker := why_not_start(view, job, run, None, run.version)) is None:
        members = view.state.ranks_in(run.job, run.number, ranks.ranks)
        yield from filter(None, [preemption.after_eviction(run.job, members, may_read)])
        yield from _of_queue(view, spec, run.number, run.version, run.size, may_read)
    elif blocker.reason == "backoff":
        yield _backoff(view, run.job, "the gang", run)


def _of_ranks(
    view: View,
    job: Job,
    run: Run | None,
    ranks: list[Rank],
    version_of: Callable[[Rank], int],
    may_read: MayRead,
) -> Iterator[Wait]:
    """For ranks that are vacant or unreachable. `LiveTasks` tells of the tasks in their way."""
    by_reason: dict[str | None, list[Rank]] = defaultdict(list)
    versions = {rank.index: version_of(rank) for rank in ranks}
    for rank in ranks:
        blocker = why_not_start(view, job, run, rank, versions[rank.index])
        by_reason[blocker.reason if blocker else None].append(rank)
    queued, backing_off = by_reason[None], by_reason["backoff"]
    waiting = queued or by_reason["prerequisite"] or [rank for rank in ranks if not rank.holder]
    if not waiting:
        return
    spec = view.state.spec(job.name, version := versions[waiting[0].index])
    yield from filter(None, [preemption.after_eviction(job.name, waiting, may_read)])
    if stop := launch_blocker(view, spec):
        yield stop
        return
    if backing_off:
        first = min(backing_off, key=lambda rank: rank.not_before)
        wait = _backoff(view, job.name, f"rank {first.index}", first)
        if len(backing_off) > 1:
            wait.detail += f", as will be {words.count(len(backing_off) - 1, 'other')}"
        yield wait
    if spec.volumes:
        with_volumes = [*by_reason["making_volumes"], *queued, *backing_off]
        yield from islice(
            members.of_volumes(view, spec, version, with_volumes), MAX_VOLUMES_EXPLAINED
        )
        if awaiting := by_reason["peers"]:
            yield members.of_peers(view, Goal(view, job), spec, awaiting)
    of_rank = view.state.index.volumes.of_rank
    if any(not (spec.volumes and of_rank(job.name, rank.index)) for rank in queued):
        yield from _of_queue(view, spec, run.number if run else 0, version, 0, may_read)


def _replaced_in_place(view: View, spec: Spec) -> Attempt | None:
    """The old task of the first rank whose extra task waits, if that may start beside it."""
    state, name = view.state, spec.full_name
    ranks = state.ranks_in(name, 0, state.index.of_job(name).surging)
    waiting = (rank for rank in ranks if not rank.holder) if spec.update.surge_in_place else ()
    return next((state.attempts[rank.predecessor] for rank in waiting), None)


def _of_queue(
    view: View, spec: Spec, run: int, version: int, gang_size: int, may_read: MayRead
) -> Iterator[Wait]:
    """For ranks that may start. Whatever preemption does, it says why they were not placed."""
    state, name = view.state, spec.full_name
    queue = view.waiting.find(name, run, version)  # None until its review
    placement = no_room(view, name, spec, gang_size, _replaced_in_place(view, spec))
    eviction = preemption.of_claimant(view, spec, run, version, may_read)
    if queue and (lacking := quotas.shortfall_of(state, queue)):
        yield quotas.quota_wait(state, spec, lacking)
        if not _lacks_room(placement):
            yield placement
        if eviction and eviction.reason != "no_victims":
            yield eviction
        return
    yield placement
    yield from _of_gang_claim(view, name, spec, may_read)
    if eviction:
        yield eviction
    if queue and not (eviction and eviction.reason == "preempting") and _lacks_room(placement):
        if not quotas.is_guaranteed(state, queue):
            yield from filter(None, [quotas.fair_share_wait(view, queue)])
        elif not (eviction or state.index.usage.preemptible_on):
            yield preemption.unmet_guarantee(view, spec)


def _lacks_room(placement: Wait) -> bool:
    """False if every agent is ruled out by something that no quota or eviction would change."""
    lasting = (r.agents for r in placement.refusals if r.test not in ("resource", "ports", "role"))
    return not 0 < sum(lasting) == placement.agents


def _of_gang_claim(view: View, name: str, spec: Spec, may_read: MayRead) -> Iterator[Wait]:
    if not ((claim := view.waiting.claim) and claim.excludes(spec)):
        return
    whom, step = "it", f"Wait, or stop the batch jobs there; {command('jobs')} lists them."
    if namespace_of(claim.job) != spec.namespace:
        gang = if_visible(claim.job, name, may_read)
        whom = f"the gang {gang!r}" if gang else "a gang of another namespace"
        step = f"Wait. Work within its namespace's guarantee goes first; see {words.NAMESPACES}."
    elif claim.job != name:
        whom = f"the gang {claim.job!r}"
        step = f"See {command('why', claim.job)}. A `priority` above {claim.priority} goes first."
    kept = words.are(len(claim.agents), "agent")
    detail = f"{kept} kept for {whom}, while their batch tasks finish"
    yield Wait(reason="claimed", detail=detail, next_step=step)


def _vacant(view: View, name: str, run: int, index: RunIndex) -> list[Rank]:
    numbers = islice(index.vacant, view.limits.vacant_ranks_per_run)
    return list(view.state.ranks_in(name, run, numbers))


def _backoff(view: View, name: str, who: str, tries: Rank | Run) -> Wait:
    times = f" {tries.failures} times in a row" if tries.failures > 1 else ""
    left = words.span(tries.not_before - view.now)
    return Wait(
        reason="backoff",
        detail=f"{who} failed{times}, and is tried again in {left}",
        next_step=f"Mend the cause of the failures; see {command('logs', name, '--stderr')}.",
    )
