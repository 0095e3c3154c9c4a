"""The end of every simulated run: faults heal, the jobs settle, and the state is read."""

import asyncio
import contextlib
from collections.abc import Callable, Container
from functools import partial

from chaos.history import (
    Action,
    AgentsSeen,
    ClusterSeen,
    Healed,
    JobSeen,
    ReplicaBroke,
    RolloutStuck,
    Step,
    TeardownSeen,
)
from chaos.sim.cluster import faults
from chaos.sim.cluster.machine import Machine
from chaos.sim.cluster.nemesis import Nemesis
from chaos.sim.cluster.tasks import RunningTask
from chaos.sim.cluster.world import ExpectationFailed, expect
from chaos.sim.jobs.contention import SteadyDemand
from chaos.sim.jobs.recovery import load, unreachable_tasks, unsettled_strays
from chaos.sim.jobs.world import JobWorld
from hasched import views
from hasched.errors import HaschedError
from hasched.ha.tasks.lifecycle import OVER, is_live, unreachable_since
from hasched.ha.tasks.reconciliation import ROUND_INTERVAL_S
from hasched.proto.records_pb2 import ABANDONED, Attempt, Job
from hasched.proto.scheduler_pb2 import Call
from hasched.scheduler.batch.backfills import is_active
from hasched.scheduler.memory.prerequisites import Policy
from hasched.scheduler.scheduler import Scheduler
from hasched.scheduler.view import View

# Only a periodic round finds that a task which its master never recorded has died with its host.
MAX_HEALING_S = ROUND_INTERVAL_S + 240.0
# An operator gives Mesos this long after the healing, before abandoning what it cannot account for.
OPERATOR_WAITS_S = 40.0
# The jobs must stay settled for this long, since a delayed message may yet disturb them.
STAYS_SETTLED_S = 3.0
LOOK_EVERY_S = 0.5
# Several times what any sound run needs, so that a livelock fails within seconds.
MAX_HEALING_COMMITS = 1_500
STANDBYS_STOP_AFTER_S = 8.0


async def heal_and_read(world: JobWorld, nemesis: Nemesis) -> None:
    nemesis.heal()
    world.history.add(Healed(world.kernel.now))
    others_settled = True
    if contest := world.contest:
        demand, is_settled = SteadyDemand(world), partial(_is_settled, world, exempt=contest.jobs)
        await _wait_until(
            world, lambda view: demand.has_had_its_time(view, is_settled(view)), LOOK_EVERY_S
        )
        others_settled = demand.record()
        if not world.history.of(ReplicaBroke):
            await contest.end()
    await _wait_until(world, partial(_is_settled, world), STAYS_SETTLED_S)
    await _record(world)
    expect(others_settled, "the other jobs to reach their goals beside the borrowers")
    for user in world.users:
        expect(user.done(), f"the user of {user.get_name()} to finish")
        user.result()
    if world.ends_with_teardown:
        await _tear_down(world, nemesis)


async def _wait_until(world: JobWorld, is_settled: Callable[[View], bool], for_s: float) -> None:
    """If the jobs never settle, the final reading shows the judge what is missing."""
    healed_at = unsettled_at = busy_at = world.kernel.now
    last_commit = world.commits + MAX_HEALING_COMMITS
    while (now := world.kernel.now) < min(healed_at + MAX_HEALING_S, unsettled_at + for_s):
        if world.commits > last_commit:
            cause = f"it is still busy {MAX_HEALING_COMMITS:,} commits after the healing"
            world.history.add(ReplicaBroke(now, "the leader", cause))
        if world.history.of(ReplicaBroke):
            return
        await asyncio.sleep(LOOK_EVERY_S)
        view = world.committed
        if view is None or not is_settled(view):
            busy_at = unsettled_at = now + LOOK_EVERY_S
        if view and busy_at > now > healed_at + STANDBYS_STOP_AFTER_S:
            _stop_standbys(world)
        elif busy_at <= now or not world.leading:
            for machine in world.machines:
                machine.start()  # also one that was still retiring when its restart came
        if not all(machine.replica and machine.replica.is_candidate for machine in world.machines):
            unsettled_at = now + LOOK_EVERY_S
        if view and all(user.done() for user in world.users):
            await _ask_for_each(world, "kill stray", unsettled_strays(view))
        if view and now > healed_at + OPERATOR_WAITS_S:
            await _ask_for_each(world, "abandon", unreachable_tasks(view))
            await _retry_failed_rollouts(world, view)
        if busy_at > now:  # the operator's requests take time too
            unsettled_at = world.kernel.now


def _stop_standbys(world: JobWorld) -> None:
    """The standbys' polling would be most of the cost of a long wait."""
    standbys = [
        machine for machine in world.machines if machine.replica and machine is not world.leading
    ]
    if standbys:
        world.record_states()
    for machine in standbys:
        machine.kill()


def _is_settled(world: JobWorld, view: View, exempt: Container[str] = ()) -> bool:
    """The `exempt` jobs need not have reached their goals."""
    state = view.state
    jobs = [job for job in state.jobs.values() if job.name not in exempt]
    statuses = (views.job_status(view, job) for job in jobs)
    movable = (task for task in _movable(world) if task.started.job not in exempt)
    groups = map(state.attempts.__getitem__, state.index.task_groups)
    live = sum(len(job.live) for job in state.index.jobs.values())
    return (
        not world.clients.open_requests
        and all(user.done() for user in world.users)
        and live == len(world.mesos.running)
        and sum(map(_members_awaited, groups)) == len(world.mesos.groups.nested)
        and not state.index.sidecars_down_on
        and not state.index.unsettled
        and not view.state.strays
        and not any(state.index.jobs[job.name].open_runs for job in jobs)
        and not any(is_active(backfill) for job in jobs for backfill in job.backfills)
        and all(claim.job in exempt for claim in state.claims.values())
        and not any(e.is_idle or e.has_messages for e in world.mesos.executors.values())
        and not any(a.undelivered_bytes for a in map(state.attempts.get, world.mesos.running) if a)
        and all(v in state.volumes and not state.volumes[v].purged_at for v in _reserved(world))
        and not any(view.closed_agents.must_be_left("", t.started.host, 0) for t in movable)
        and bool(
            (leading := world.leading) and leading.leader and leading.leader.heartbeat.subscribed
        )
        and bool(world.frameworks)  # or the leader is still with a deposed master
        and all(_has_just_its_ranks(view, job) for job in jobs if not job.batch)
        and not any(s.deleting or s.state in ("pending", "updating") for s in statuses)
    )


def _members_awaited(task: Attempt) -> int:
    """A task ends without the sidecars that are unreachable, and only `abandon` forgets those."""
    is_over = task.state in OVER and task.reason != ABANDONED
    return sum(is_live(m) and not (is_over and unreachable_since(m)) for m in task.members)


def _has_just_its_ranks(view: View, job: Job) -> bool:
    """A service counts as running even while a surplus task stands in for a lower rank."""
    live = view.state.index.jobs[job.name].live
    ranks = sorted(view.state.attempts[task_id].rank for task_id in live)
    return ranks == list(range(0 if job.stopped else job.instances))


def _reserved(world: JobWorld) -> list[str]:
    amounts = world.mesos.datacenter.reservations()
    return sorted({label for amount in amounts for label in amount.labels.values()})


def _movable(world: JobWorld) -> list[RunningTask]:
    return [t for t in world.mesos.running.values() if not t.started.run and not t.started.volume]


def _processes(world: JobWorld) -> list[str]:
    nested = (each.id for each in world.mesos.groups.nested.values())
    return [*world.mesos.running, *(each.id for each in world.mesos.executors.values()), *nested]


async def _tear_down(world: JobWorld, nemesis: Nemesis) -> None:
    def is_halted() -> bool:
        return bool((view := world.committed) and view.state.cluster.halted)

    def lose(machine: Machine) -> None:
        if world.rng.random() < 0.5:
            nemesis.kill(machine, "kill before TEARDOWN", 1)

    nemesis.at_call(world.rng.choice([Call.TEARDOWN, Call.KILL]), lose)
    await world.clients.ask(Step("teardown", "teardown", ""))
    await asyncio.sleep(world.rng.uniform(0, 0.5))
    world.rng.choice([faults.kill_replica, faults.cut_connections])(nemesis)
    with contextlib.suppress(ExpectationFailed):
        await world.until("the halt", lambda: is_halted() and not _processes(world))
    processes = _processes(world)
    world.history.add(TeardownSeen(world.kernel.now, world.frameworks, processes, is_halted()))


async def _ask_for_each(world: JobWorld, action: Action, task_ids: list[str]) -> None:
    for task_id in task_ids:
        step = Step(f"{action}-{task_id}-{world.kernel.now}", action, "", task_id=task_id)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(world.clients.ask(step), OPERATOR_WAITS_S)


async def _retry_failed_rollouts(world: JobWorld, view: View) -> None:
    """A version that has failed, if only on a broken host, does not get a service's last task."""
    tried = {stuck.job for stuck in world.history.of(RolloutStuck)}
    for job in [job for job in view.state.jobs.values() if job.name not in tried]:
        is_stuck = job.rollout.has_failed and job.rollout.progress_at < view.now - OPERATOR_WAITS_S
        if is_stuck and job.instances == 1 and all(user.done() for user in world.users):
            world.history.add(RolloutStuck(world.kernel.now, job.name))
            await world.clients.ask(Step(f"retry-{job.name}", "restart", job.name))


async def _record(world: JobWorld) -> None:
    history, now = world.history, world.kernel.now
    leaders = [machine for machine in world.machines if machine.leader]
    world.record_states()
    strays = sum(machine.leader.controller.stray_count for machine in leaders if machine.leader)
    history.add(ClusterSeen(now, [machine.name for machine in leaders], world.frameworks, strays))
    idle = [executor.id for executor in world.mesos.executors.values() if executor.is_idle]
    history.add(AgentsSeen(now, _reserved(world), idle))
    # The jobs are read from the store alone, as a replica that started now would find them.
    try:
        log = await load(world)
    except HaschedError as error:
        history.add(ReplicaBroke(now, "a new replica", str(error)))
        return
    world.record_state(now, "a new replica", log)
    view = Scheduler(log.state, log.identity, 0, world.limits, Policy()).view
    for job in log.state.jobs.values():
        status = views.job_status(view, job)
        runs = map(log.state.index.jobs[job.name].runs.get, range(1, job.runs + 1))
        shown = [
            [views.run_status(log.state, r).state, r.succeeded, r.failed]
            if r
            else ["forgotten", 0, 0]
            for r in runs
        ]
        wanted, revision = status.counts.wanted, int(status.spec["env"]["CHAOS_REVISION"])
        history.add(JobSeen(now, job.name, job.version, status.state, wanted, shown, revision))
    for name in log.state.expired_jobs:
        run = log.state.expired_jobs[name].run
        history.add(JobSeen(now, name, 1, "expired", 0, [["forgotten", run.succeeded, run.failed]]))
