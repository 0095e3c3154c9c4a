"""The end of every simulated run: all heals, the cluster comes to rest, and its state is read."""

import asyncio
import contextlib
import hashlib

from chaos.history import ClusterSeen, Healed, JobSeen, ReplicaBroke, StateSeen, Step
from chaos.sim.nemesis import Nemesis
from chaos.sim.world import World
from hasched.core import views
from hasched.core.context import Context
from hasched.core.lifecycle import UNREACHABLE
from hasched.errors import HaschedError
from hasched.store.log import Log, Overtaken
from hasched.store.zookeeper import NoAnswer

MAX_HEALING_S = 150.0
# An operator gives Mesos this long after the healing, before abandoning what it cannot account for.
OPERATOR_WAITS_S = 40.0
# The rest must last, since a delayed message may yet disturb it.
STAYS_AT_REST_S = 3.0
LOOK_EVERY_S = 0.5


async def heal_and_read(world: World, nemesis: Nemesis) -> None:
    nemesis.heal()
    world.history.add(Healed(healed_at := world.kernel.now))
    restless_at = healed_at
    while (now := world.kernel.now) < min(healed_at + MAX_HEALING_S, restless_at + STAYS_AT_REST_S):
        await asyncio.sleep(LOOK_EVERY_S)
        for seat in world.seats:
            seat.start()  # one that was still retiring when its restart came
        context = _committed(world)
        if context is None or not _at_rest(world, context):
            restless_at = now + LOOK_EVERY_S
        if context and now > healed_at + OPERATOR_WAITS_S:
            await _abandon_unreachable(world, context)
    await _record(world)


def _committed(world: World) -> Context | None:
    """The leader's state, unless it is in the middle of a commit."""
    leader = world.leading.leader if world.leading else None
    return leader._context if leader and not leader._context.state.savepoint() else None


def _at_rest(world: World, context: Context) -> bool:
    state = context.state
    statuses = [views.job_status(context, job) for job in state.jobs.values()]
    live = sum(len(job.live) for job in state.index.jobs.values())
    return (
        not world.clients.open_requests
        and not state.index.unsettled
        and not any(job.open_runs for job in state.index.jobs.values())
        and not any(s.deleting or s.state in ("pending", "updating") for s in statuses)
        and live == len(world.mesos.running)
        and all(seat.replica and seat.replica.is_candidate for seat in world.seats)
        and bool((leading := world.leading) and leading.leader and leading.leader.beat.subscribed)
    )


async def _abandon_unreachable(world: World, context: Context) -> None:
    for attempt in [a for a in context.state.attempts.values() if a.state == UNREACHABLE]:
        step = Step(f"abandon-{attempt.id}", "abandon", attempt.job, task_id=attempt.id)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(world.clients.ask(step), OPERATOR_WAITS_S)


async def _record(world: World) -> None:
    history, now = world.history, world.kernel.now
    leaders = [seat for seat in world.seats if seat.leader]
    logs = {seat.name: seat.replica.log for seat in world.seats if seat.replica}
    for name, log in logs.items():
        if not log.state.savepoint():
            history.add(StateSeen(now, name, log.position, _digest(log)))
    strays = sum(len(seat.leader.strays) for seat in leaders if seat.leader)
    master = world.mesos.datacenter.leader
    frameworks = list(master.master.roster.frameworks) if master and master.master else []
    history.add(ClusterSeen(now, [seat.name for seat in leaders], frameworks, strays))
    # The jobs are read from the store alone, as a replica that started now would find them.
    try:
        log = await _load(world)
    except HaschedError as error:
        history.add(ReplicaBroke(now, "a new replica", str(error)))
        return
    history.add(StateSeen(now, "a new replica", log.position, _digest(log)))
    context = Context(log.state, "", "", 0, world.tuning.limits)
    for job in log.state.jobs.values():
        status = views.job_status(context, job)
        runs = sorted(log.state.index.jobs[job.name].runs.items())
        shown = [[views.run_status(log.state, r).state, r.succeeded, r.failed] for _, r in runs]
        history.add(JobSeen(now, job.name, job.version, status.state, status.counts.wanted, shown))


async def _load(world: World) -> Log:
    while True:
        try:
            return await Log.load(world.store)
        except (NoAnswer, Overtaken):
            await asyncio.sleep(LOOK_EVERY_S)


def _digest(log: Log) -> str:
    rows = sorted((change.table, change.key, change.record) for change in log.state.export())
    return hashlib.blake2b(repr(rows).encode(), digest_size=8).hexdigest()
