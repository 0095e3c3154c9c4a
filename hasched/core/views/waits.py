"""Why a job is not at its goal. It is worked out when asked for, so it costs the loop nothing."""

from collections.abc import Iterator
from itertools import islice

from hasched.core.batch.runs import is_queued
from hasched.core.context import Context
from hasched.core.index.jobs import JobIndex, RunIndex
from hasched.core.services.goal import Goal
from hasched.core.services.rolling import available, to_replace
from hasched.core.state import rank_key
from hasched.core.views.funnel import no_room, shortfall
from hasched.documents import Wait
from hasched.proto.records_pb2 import Job, Rank, Run
from hasched.spec.job import Job as Spec

MAX_RUNS_EXPLAINED = 3
MAX_VOLUMES_EXPLAINED = 5


def waits(context: Context, job: Job) -> list[Wait]:
    index = context.state.index.jobs[job.name]
    spec = index.specs[job.version]
    if (fault := context.faults.get(job.name)) or not isinstance(spec, Spec):
        return [Wait(reason="set_aside", detail=f"the scheduler has set it aside: {fault}")]
    if not job.batch:
        return list(_of_service(context, Goal(context, job)))
    found = list(_of_pipeline(context, job, spec))
    for number in sorted(index.open_runs)[:MAX_RUNS_EXPLAINED]:
        for wait in _of_run(context, index, index.runs[number]):
            wait.run = number
            found.append(wait)
    return found


def _of_service(context: Context, goal: Goal) -> Iterator[Wait]:
    name, index, service = goal.job.name, goal.index, goal.index.of_run(0)
    yield from _of_tasks(service)
    if releasing := context.state.index.volumes.releasing.of(name):
        yield Wait(reason="volume", detail=f"Mesos has yet to release {len(releasing)} volumes")
    if not goal.wanted:
        return
    if ranks := _vacant(context, name, 0, service):
        spec = index.spec(goal.version_for(ranks[0].index))
        yield from _of_ranks(context, name, spec, ranks)
    elif len(service.ranks) < goal.wanted and (obstacle := _obstacle(context, goal.spec)):
        yield obstacle
        return
    if unready := service.live_states["running"] - index.ready:
        yield Wait(reason="unready", detail=f"{_tasks(unready)} not passing the health check")
    if goal.awaits_promotion:
        detail = f"the canaries are ready; `hasched promote {name}` lets the rollout go on"
        yield Wait(reason="promotion", detail=detail)
    if any(to_replace(context, goal)):
        update = goal.spec.update
        down = goal.wanted - available(context.state, goal)
        limits = (
            f"tasks are replaced as limits allow: {down} unavailable of {update.max_unavailable} "
            f"allowed, {len(index.surging)} surging of {update.max_surge} allowed"
        )
        obstacle = None if ranks else _obstacle(context, goal.spec)
        yield obstacle or Wait(reason="update_limits", detail=limits)


def _of_pipeline(context: Context, job: Job, spec: Spec) -> Iterator[Wait]:
    for name in spec.after:
        earlier = context.state.jobs.get(name)
        if earlier is None or not earlier.batch:
            fault = "is a service; use `needs` for those" if earlier else "does not exist"
            yield Wait(reason="after", detail=f"it runs after {name!r}, which {fault}")
        elif job.outcomes and all(outcome.job != name for outcome in job.outcomes):
            yield Wait(reason="after", detail=f"it waits for a run of {name!r} to end")


def _of_run(context: Context, index: JobIndex, run: Run) -> Iterator[Wait]:
    ranks, spec = index.of_run(run.number), index.specs[run.version]
    yield from _of_tasks(ranks)
    if run.stop_reason or not isinstance(spec, Spec):
        return
    if not run.opened and is_queued(index, run):
        yield Wait(reason="queued", detail=f"it waits for run {min(index.open_runs)} to end")
    elif not run.gang:
        if vacant := _vacant(context, run.job, run.number, ranks):
            yield from _of_ranks(context, run.job, spec, vacant)
    elif ranks.held:
        if run.disbanding:
            yield Wait(reason="gang", detail=f"{_tasks(ranks.held)} still to be stopped")
    elif obstacle := _obstacle(context, spec):
        yield obstacle
    elif run.not_before > context.now:
        yield _backoff("the gang", run.not_before - context.now)
    else:
        yield no_room(context, run.job, spec, run.size)
        yield from _of_claim(context, run.job, spec)


def _of_tasks(ranks: RunIndex) -> Iterator[Wait]:
    if count := ranks.live_states["unreachable"]:
        detail = (
            f"{_tasks(count)} unreachable, until `replace_after` or `hasched abandon` ends that"
        )
        yield Wait(reason="unreachable", detail=detail)
    if count := ranks.live_states["stopping"]:
        yield Wait(reason="stopping", detail=f"{_tasks(count)} stopping")


def _of_ranks(context: Context, name: str, spec: Spec, ranks: list[Rank]) -> Iterator[Wait]:
    if obstacle := _obstacle(context, spec):
        yield obstacle
        return
    if resting := [rank for rank in ranks if rank.not_before > context.now]:
        first = min(resting, key=lambda rank: rank.not_before)
        yield _backoff(f"rank {first.index}", first.not_before - context.now)
    homes = list(_of_volumes(context, spec, ranks)) if spec.volumes else []
    yield from homes[:MAX_VOLUMES_EXPLAINED]
    of_rank = context.state.index.volumes.of_rank
    if any(r.not_before <= context.now and not (homes and of_rank(name, r.index)) for r in ranks):
        yield no_room(context, name, spec)
        yield from _of_claim(context, name, spec)


def _of_claim(context: Context, name: str, spec: Spec) -> Iterator[Wait]:
    if (claim := context.market.claim) and claim.binds(spec):
        whom = "it" if claim.job == name else f"the gang {claim.job!r}"
        detail = f"{len(claim.agents)} agents are kept for {whom}, while their batch tasks finish"
        yield Wait(reason="claimed", detail=detail)


def _of_volumes(context: Context, spec: Spec, ranks: list[Rank]) -> Iterator[Wait]:
    for rank in ranks:
        if volume_id := context.state.index.volumes.of_rank(rank.job, rank.index):
            volume = context.state.volumes[volume_id]
            detail = f"rank {rank.index} waits for its volumes to be made on {volume.host}"
            if volume.ready:
                detail = f"rank {rank.index} waits for an offer of its volumes on {volume.host}"
                if more := shortfall(context, spec, volume):
                    detail += f", and needs {more}"
            yield Wait(reason="volume", detail=detail)
        elif problem := rank.volume_problem:
            yield Wait(reason="volume", detail=f"rank {rank.index} got no volumes: {problem}")


def _obstacle(context: Context, spec: Spec) -> Wait | None:
    if context.state.cluster.paused:
        return Wait(reason="paused", detail="the cluster is paused until `hasched resume`")
    if context.subscription is None:
        return Wait(reason="no_mesos", detail="the leader has no subscription to Mesos")
    lack = context.prerequisites.lack(spec)
    return Wait(reason=lack.reason, detail=lack.detail) if lack else None


def _vacant(context: Context, name: str, run: int, index: RunIndex) -> list[Rank]:
    numbers = islice(index.vacant, context.limits.vacant_ranks_per_run)
    return [context.state.ranks[rank_key(name, run, number)] for number in numbers]


def _backoff(who: str, left_s: float) -> Wait:
    return Wait(reason="backoff", detail=f"{who} failed, and is tried again in {left_s:.1f} s")


def _tasks(count: int) -> str:
    return "1 task is" if count == 1 else f"{count:,} tasks are"
