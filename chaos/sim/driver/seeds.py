"""The run that one seed stands for: a framework and faults that it picks, then the healing."""

import asyncio
import contextlib
from collections import Counter

from chaos.framework import facts
from chaos.framework.promises import judge
from chaos.history import CallSent, EpochRaised, Healed, History, ReplicaBroke, TeardownSeen
from chaos.sim.cluster import faults
from chaos.sim.cluster.infrastructure import Trace
from chaos.sim.cluster.machine import Machine
from chaos.sim.cluster.nemesis import Nemesis
from chaos.sim.cluster.world import ExpectationFailed
from chaos.sim.driver.world import FrameworkWorld
from chaos.sim.runs import Outcome, play
from hasched.ha.tasks.reconciliation import ROUND_INTERVAL_S
from hasched.proto.scheduler_pb2 import Call

FAULTS_LAST_S = 12.0
# Only a periodic round finds that a task which its master never recorded has died with its host.
MAX_HEALING_S = ROUND_INTERVAL_S + 240.0
KILLS_TAKE_AT_MOST_S = 90.0
# Several times what any sound run needs, so that a livelock fails within seconds.
MAX_HEALING_COMMITS = 1_000
MAX_HEALING_EPOCHS = 20
STANDBYS_STOP_AFTER_S = 8.0
LOOK_EVERY_S = 0.5

# These strike between a commit and its effect, which is where the driver has most to do.
_AT_A_COMMIT = (
    faults.stop_between_commit_and_effect,
    faults.stop_before_a_reply,
    faults.lose_or_delay_a_call,
)

_AROUND_A_LAUNCH: list[faults.Fault] = [
    faults.kill_replica,
    faults.kill_replica,
    faults.fail_master,
    faults.interrupt_agent,
    faults.interrupt_agent,
    faults.reboot_host,
]

# The rare branches that a long run must reach, and how the line begins that is logged on each.
_LOGGED = {
    "takeover after a crash": "leading: crash",
    "takeover after silence": "leading: silence",
    "write refused by the fence": "no longer leading: epoch",
    "handover after a callback raised": "handing over: callback_failed",
    "leader deposed for a stuck callback": "no longer leading: a callback",
    "compaction": "log compacted",
    "stream dropped to void a launch": "no subscription to Mesos: the master does not know",
    "lost launch sent again": "sending a lost launch again",
    "unreachable task": "task unreachable",
    "sign of life after the end": "task shows life after its end",
}
BRANCHES = (*_LOGGED, "launch repeated by a new object", "kill repeated")


def simulate(seed: int, trace: Trace | None = None) -> Outcome:
    return play(FrameworkWorld(seed, trace), [_inject_faults, _heal_and_finish], judge)


def branches_taken(history: History, logged: Counter[str]) -> list[str]:
    taken = [name for name, start in _LOGGED.items() if any(s.startswith(start) for s in logged)]
    objects = Counter(
        t for _, t in {(r.scheduler, r.task_id) for r in history.of(facts.LaunchRequested)}
    )
    kills = Counter(call.task_id for call in history.of(CallSent) if call.kind == "kill")
    counts = {"launch repeated by a new object": objects, "kill repeated": kills}
    return taken + [name for name, count in counts.items() if max(count.values(), default=0) > 1]


def _disturb_a_launch(nemesis: Nemesis) -> None:
    """Faults at random times seldom meet the same launch, and the driver is at its limits then."""
    rng, kernel = nemesis.rng, nemesis.world.kernel

    def trigger(machine: Machine) -> float | None:
        for fault in rng.sample(_AROUND_A_LAUNCH, 2):
            kernel.after(rng.choice([0, 0.003, 0.03, 0.3, 2]), strike, fault)
        if (delay_s := rng.choice([0, 0, None, 3])) != 0:
            nemesis.world.landed(f"{'delay' if delay_s else 'lose'} ACCEPT", machine.name)
        return delay_s

    def strike(fault: faults.Fault) -> None:
        if not nemesis.world.history.of(Healed):
            fault(nemesis)

    nemesis.at_call(Call.ACCEPT, trigger)


def _rescind_an_offer_in_use(nemesis: Nemesis) -> None:
    """The master rescinds the offers of an agent that disconnects, and then drops the launch."""

    def trigger(machine: Machine) -> float:
        for host in nemesis.world.mesos.datacenter.hosts:
            host.reset_connection()
        nemesis.world.landed("rescind an offer in use", machine.name)
        return 0.1

    nemesis.at_call(Call.ACCEPT, trigger)


async def _inject_faults(world: FrameworkWorld, nemesis: Nemesis) -> None:
    rng, until = world.rng, world.kernel.now + FAULTS_LAST_S
    kinds = [*rng.sample(faults.FAULTS, rng.choice([2, 4, 8])), rng.choice(_AT_A_COMMIT)]
    kinds += [_rescind_an_offer_in_use] * rng.choice([0, 0, 2])
    kinds += [_disturb_a_launch] * rng.choice([0, 0, len(kinds)])
    gap_s = rng.choice([0.3, 1, 2])
    # Some faults find nothing to strike, so every run has this one.
    world.kernel.after(rng.uniform(0.5, 4), lambda: nemesis.kill(nemesis.victim()))
    while world.kernel.now < until:
        await asyncio.sleep(min(rng.expovariate(1 / gap_s), FAULTS_LAST_S / 3))
        rng.choice(kinds)(nemesis)


async def _heal_and_finish(world: FrameworkWorld, nemesis: Nemesis) -> None:
    """If the framework never finishes, the final reading shows the judge what is missing."""
    nemesis.heal()
    world.callback_faults = []
    world.history.add(Healed(healed_at := world.kernel.now))
    await _wait_for_halt(world, healed_at)

    def is_over() -> bool:
        for machine in world.machines:
            machine.start()
        return _all_halted(world) and not world.mesos.running

    with contextlib.suppress(ExpectationFailed):
        await world.until("every replica to halt", is_over, 10)
    world.record_states()
    left = list(world.mesos.running)
    world.history.add(TeardownSeen(world.kernel.now, world.frameworks, left, _all_halted(world)))


async def _wait_for_halt(world: FrameworkWorld, healed_at: float) -> None:
    busy_at, last_commit = healed_at, world.commits + MAX_HEALING_COMMITS
    while (now := world.kernel.now) < healed_at + MAX_HEALING_S:
        if any(map(_is_halted, world.machines)) or world.history.of(ReplicaBroke):
            return
        if world.commits > last_commit or _epochs_since(world, healed_at) > MAX_HEALING_EPOCHS:
            world.history.add(ReplicaBroke(now, "the leader", "it is in a loop after the healing"))
        for machine in world.machines:
            if now < healed_at + STANDBYS_STOP_AFTER_S or not world.leading:
                machine.start()  # also one that was still retiring when its restart came
            elif machine is not world.leading:
                machine.kill()  # its polling would be most of the cost of a long wait
        if not _is_work_done(world):
            busy_at = now
        elif not world.mesos.running or now > busy_at + KILLS_TAKE_AT_MOST_S:
            world.may_stop = True
        await asyncio.sleep(LOOK_EVERY_S)


def _epochs_since(world: FrameworkWorld, since: float) -> int:
    return sum(raised.at > since for raised in world.history.of(EpochRaised))


def _is_halted(machine: Machine) -> bool:
    return bool(machine.replica and machine.replica.log.state.committed_cluster.halted)


def _all_halted(world: FrameworkWorld) -> bool:
    return all(map(_is_halted, world.machines))


def _is_work_done(world: FrameworkWorld) -> bool:
    stored = [item for item in world.history.of(facts.ItemStored) if item.key == "ranks"]
    return bool(stored) and all(rank["is"] == "done" for rank in stored[-1].value)
