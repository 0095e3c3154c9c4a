"""Whether a waiting job has a right to evict anything, and which tasks it wants room for."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from hasched.proto.records_pb2 import Attempt, Claim, Volume
from hasched.scheduler.memory.launch_queue import RankQueue
from hasched.scheduler.model.resources import Requirements
from hasched.scheduler.model.state import Records
from hasched.scheduler.model.task_ids import claim_key
from hasched.scheduler.model.usage import add_to, amounts_of, cost_of
from hasched.scheduler.namespaces import quota
from hasched.scheduler.namespaces.quota import Need
from hasched.scheduler.placement import claims
from hasched.scheduler.preemption import victims
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec

TASKS_PER_PLAN = 100


class Claimant(NamedTuple):
    job: str
    run: int
    version: int


class Wanted(NamedTuple):
    """One task that the claimant wants to start."""

    need: Need
    is_replacement: bool = False
    replaces: Attempt | None = None  # a task that is stopped once there is room for this one
    gives_up: Attempt | None = None  # an unreachable task that holds its rank until then
    volume: Volume | None = None  # its rank's, so it can run on only that agent


def has_a_right(view: View, claimant: Claimant, priorities: dict[str, list[int]]) -> bool:
    """A quick test, which most waiting jobs fail."""
    state = view.state
    spec = state.index.of_job(claimant.job).readable(claimant.version)
    claim = state.claims.get(claim_key(*claimant))
    if spec is None or (claim and claim.not_before > view.now):
        return False
    priority = victims.priority_of(state, claimant.job, claimant.run)
    own = priorities.get(spec.namespace)
    if own and priority is not None and victims.outranks(state, spec, priority, own[0]):
        return True
    bounds = quota.quota_of(state, spec.namespace)
    if not bounds.guarantee:
        return False
    use = state.index.totals.of(spec.namespace).expected()
    index = state.index.jobs[claimant.job]
    has_unreachable = index.of_run(claimant.run).live_states["unreachable"]
    may_replace = (index.live or spec.volumes) if spec.kind == "service" else has_unreachable
    if not may_replace:
        add_to(use, cost_of(spec))
    return quota.is_within_guarantee(bounds, use, cost_of(spec))


def wanted_by(view: View, claimant: Claimant, spec: Spec, most: int) -> list[Wanted]:
    """The tasks that it wants to start, and has no slot for. It may claim room for `most`."""
    claim = view.state.claims.get(claim_key(*claimant)) or Claim()
    olds = [] if claim.slots else tasks_to_replace(view, claimant, spec, most)
    queue = view.waiting.find(*claimant)
    # A surge whose old task may go first needs only the room that the old task does not free.
    if queue and not (olds and queue.ranks.keys() <= {old.rank for old in olds}):
        return _wanted_by_queue(view.state, queue, claims.slots_of(claim), most)
    readable, volumes = view.state.index.jobs[claimant.job].readable, view.state.volumes
    return [
        Wanted(Need.of(spec, readable(old.version)), True, old, volume=volumes.get(old.volume_id))
        for old in olds
    ]


def tasks_to_replace(view: View, claimant: Claimant, spec: Spec, most: int) -> list[Attempt]:
    """Those that a service stops only once there is room for the next."""
    search = view.waiting.searches.get(claimant.job)
    if search is None:
        return []
    ids = (task for task, version in search.versions.items() if version == claimant.version)
    olds = [old for old in map(view.state.attempts.get, ids) if old and not old.stop_reason]
    if spec.volumes:
        olds = [old for old in olds if _may_grow_in_place(view.state, old, claimant.version)]
    return olds[: min(search.most, TASKS_PER_PLAN, most)]


def _may_grow_in_place(state: Records, old: Attempt, version: int) -> bool:
    """No quota is kept for the growth of a task with volumes, so none is freed by eviction."""
    has_candidates = old.agent_id in state.index.usage.preemptible_on
    return has_candidates and not quota.shortfall_to_replace(state, old, version)


def _wanted_at_volumes(state: Records, queue: RankQueue) -> Iterator[Wanted]:
    """The ranks that need more than their volumes have reserved, where tasks can be evicted."""
    required = Requirements.with_volumes(queue.spec)
    for rank in state.ranks_in(queue.job, queue.run, queue.ranks):
        volume = state.volumes.get(state.index.volumes.of_rank(rank.job, rank.index) or "")
        has_candidates = volume and volume.agent_id in state.index.usage.preemptible_on
        if volume and has_candidates and required.beyond(amounts_of(volume.reserved)).scalars:
            yield Wanted(quota.need_of(state, rank, queue.spec), True, volume=volume)


def _wanted_by_queue(state: Records, queue: RankQueue, slots: int, most: int) -> list[Wanted]:
    spec, run = queue.spec, state.index.jobs[queue.job].runs.get(queue.run)
    new = Wanted(Need.of(spec))
    if run and run.gang:
        return [new] * run.size if not slots and most >= run.size else []
    if spec.volumes and (
        returning := list(islice(_wanted_at_volumes(state, queue), TASKS_PER_PLAN))
    ):
        return [] if slots else returning
    wanted = [
        Wanted(quota.need_of(state, rank, spec), True, gives_up=state.attempts.get(rank.holder))
        for rank in ([] if spec.volumes else quota.replacements_in(state, queue))
    ]
    wanted += [new] * min(_ranks_to_place(state, queue) - len(wanted), slots + TASKS_PER_PLAN)
    return wanted[slots:][: min(TASKS_PER_PLAN, most)]


def _ranks_to_place(state: Records, queue: RankQueue) -> int:
    """The queued ranks, and those that get a record once these are placed."""
    if queue.spec.volumes:
        return sum(not state.index.volumes.of_rank(queue.job, number) for number in queue.ranks)
    index = state.index.jobs[queue.job]
    opened = len(index.of_run(queue.run).ranks)
    if run := index.runs.get(queue.run):
        in_parallel = (queue.spec.parallelism or run.size) - opened
        unopened = min(index.of_run(queue.run).unopened(run), in_parallel)
    else:
        unopened = state.jobs[queue.job].instances - opened
    return len(queue.ranks) + max(0, unopened)
