"""Why a service's ranks wait for their volumes, their ports or each other, or are stopped."""

from collections.abc import Iterator

from hasched.documents import Wait
from hasched.proto.records_pb2 import Attempt, Rank, Volume
from hasched.scheduler.model.inputs import VolumeResources
from hasched.scheduler.model.resources import Requirements
from hasched.scheduler.model.task_ids import claim_key
from hasched.scheduler.placement import at_volumes
from hasched.scheduler.services.goal import Goal
from hasched.scheduler.tasks import kept_ports, members, volume_growth
from hasched.scheduler.view import View
from hasched.spec.job import Job as Spec
from hasched.views import words
from hasched.views.why import quotas
from hasched.views.words import AGENTS, APPLY, command

AWAIT_CLAIM = f"Wait for the room that is claimed; {AGENTS} shows what is in use."


def stopped_ranks_words(goal: Goal) -> str:
    ranks, are = words.ranks(goal.job.stopped_ranks), "is" if len(goal.stopped) == 1 else "are"
    said = f"{ranks} {are} stopped, which counts against `max_unavailable`"
    is_held = goal.awaits_stopped_ranks and goal.outdated_revisions()
    return f"{said}, so the update waits" if is_held else said


def of_stopped_ranks(goal: Goal) -> Wait:
    start = command("start", goal.job.name, "--rank", goal.stopped[0])
    step = f"When the maintenance is over: {start}."
    return Wait(reason="stopped_rank", detail=stopped_ranks_words(goal), next_step=step)


def of_peers(view: View, goal: Goal, spec: Spec, ranks: list[Rank]) -> Wait:
    """For ranks that wait for the addresses of others."""
    job, state = goal.job, view.state
    volumes = members.volumes_by_rank(state, job)
    awaited = [number for number, each in enumerate(volumes) if not (each and each.ready)]
    is_new = not set(members.awaited(state, job)).isdisjoint(rank.index for rank in ranks)
    who = words.ranks(rank.index for rank in ranks)
    if awaited and is_new:
        fewer = command("scale", job.name, max(1, len(volumes) - len(awaited)))
        return Wait(
            reason="peers",
            detail=f"{who} will start once there are volumes for {words.ranks(awaited)}, "
            "since each task is told where all its peers are",
            next_step=f"Make room for all ranks, or have fewer: {fewer}.",
        )
    others = members.without_ports(state, job, spec) or members.without_ports(state, job, goal.spec)
    wait = _for_ports(others, goal.spec)
    wait.detail = f"{who} will start once {wait.detail}"
    return wait


def of_update_without_ports(view: View, goal: Goal) -> Wait | None:
    if not (volumes := members.holding_up_update(view.state, goal.job, goal.spec)):
        return None
    wait = _for_ports(volumes, goal.spec)
    wait.detail = f"its tasks stay until {wait.detail}"
    return wait


def of_replacement(view: View, spec: Spec, old: Attempt, volume: Volume) -> Wait:
    """For a task that stays until the agent of its volumes has room for the next."""
    more = _shortfall(view, spec, volume, old) or "an offer from that agent"
    return Wait(
        reason="no_room",
        detail=f"rank {old.rank} is tied to its volumes on {volume.host}, and needs {more}",
        next_step=f"Free that much there ({AGENTS}), or ask for less and {APPLY}.",
    )


def of_volumes(view: View, spec: Spec, version: int, ranks: list[Rank]) -> Iterator[Wait]:
    state, role = view.state, view.prerequisites.role_of(spec)
    for rank in ranks:
        volume = state.volumes.get(state.index.volumes.of_rank(rank.job, rank.index) or "")
        is_growing = volume and volume.ready and volume_growth.lacking(volume, spec)
        if rank.volume_problem and (is_growing or not volume):
            what = "could not grow its volumes" if volume else "got no volumes"
            yield Wait(
                reason="volume",
                detail=f"rank {rank.index} {what}: {rank.volume_problem}",
                next_step=f"Check that Mesos lets the role {role!r} reserve and "
                f"{'resize' if volume else 'make'} volumes. "
                f"It is tried again; see {command('volumes', rank.job)}.",
            )
        elif volume:
            queue = view.waiting.find(rank.job, 0, version)
            if volume.ready and queue and (lacking := quotas.shortfall_of(state, queue, rank)):
                yield quotas.quota_wait(state, spec, lacking, f"rank {rank.index}")
                return
            yield _for_volume(view, spec, version, volume)


def note_on_peers(view: View, goal: Goal) -> tuple[str, str | None] | None:
    """A note, and a next step, if the tasks do not have the present list of members."""
    job, spec = goal.job, goal.spec
    if not members.has_peers(job, spec):
        if not (spec.volumes and spec.ports and goal.wanted):
            return None
        limit = f"{members.MAX_ADDRESSES} ports in all"
        return f"Its tasks get no HASCHED_PEERS, since its ranks have over {limit}.", None
    digest = members.peers(view.state, job, spec).digest
    live = (view.state.attempts[task_id] for task_id in goal.index.live)
    kept = (a for a in live if not a.stop_reason and a.rank < goal.wanted and goal.is_up_to_date(a))
    if not (ranks := [task.rank for task in kept if task.peers_digest not in (0, digest)]):
        return None
    note = f"The members have changed since {words.ranks(ranks)} got HASCHED_PEERS."
    return note, f"If the program reads that only as it starts: {command('restart', job.name)}."


def _for_volume(view: View, spec: Spec, version: int, volume: Volume) -> Wait:
    detail = f"rank {volume.rank} waits for its volumes to be made on {volume.host}"
    step = (
        f"Check that the agent is up and has room: {AGENTS}. Only to give up the data "
        f"and start elsewhere: {command('volumes', 'purge', volume.id)}."
    )
    if volume.ready:
        detail = f"rank {volume.rank} waits for an offer of its volumes on {volume.host}"
        if more := _shortfall(view, spec, volume, None):
            detail += f", and needs {more}"
            step = f"Ask for less and {APPLY}, or free that much there: {AGENTS}."
        if claim_key(volume.job, 0, version) in view.state.index.usage.claims_on.of(
            volume.agent_id
        ):
            step = AWAIT_CLAIM
    return Wait(reason="volume", detail=detail, next_step=step)


def _for_ports(volumes: list[Volume], spec: Spec) -> Wait:
    names = {
        name: None
        for volume in volumes
        for name, port in zip(spec.ports, kept_ports.of(volume, spec), strict=True)
        if port is None
    }
    hosts = words.listed(list(dict.fromkeys(volume.host for volume in volumes)), 3)
    detail = f"Mesos offers a port for {words.listed(list(names))} on {hosts}"
    return Wait(
        reason="peers",
        detail=detail if names else "every member has its ports",
        next_step=f"Those agents must be up, with the ports and some mem free: {AGENTS}.",
    )


def _shortfall(view: View, spec: Spec, volume: Volume, old: Attempt | None) -> str:
    """What the rank's next task lacks, going by the agent's last offer."""
    offer = view.offers.last_offer(volume.agent_id)
    if offer is None or not (old or volume.id in offer.volume_resources):
        return ""
    offered = offer.volume_resources.get(volume.id) or VolumeResources()
    own = offered.scalars
    if old and (old_spec := view.state.index.jobs[old.job].readable(old.version)):
        own = dict(Requirements.with_executor(old_spec).scalars)
    lacks = [
        f"{words.amount(name, amount / 1000)} more {name} "
        f"({words.amount(name, offer.resources.free(name) / 1000)} on offer)"
        for name, amount in Requirements.with_executor(spec).beyond(own).scalars
        if amount > offer.resources.free(name)
    ]
    for disk, amount in volume_growth.lacking(volume, spec):
        where = f" on {disk.root}" if disk.root else ""
        lacks.append(f"{words.amount('disk', amount / 1000)} more disk{where} for {disk.path}")
    lacks += [f"its port {name}" for name in at_volumes.lacking_ports(volume, old, spec, offer)]
    return ", ".join(lacks)
