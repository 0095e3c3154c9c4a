"""The run that one seed stands for: a workload and faults that it picks, then the healing."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from chaos.history import FaultLanded
from chaos.judge import judge
from chaos.sim.cluster.faults import FAULTS
from chaos.sim.cluster.nemesis import Nemesis
from chaos.sim.jobs.ending import heal_and_read
from chaos.sim.jobs.features import start_features
from chaos.sim.jobs.world import JobWorld
from chaos.sim.runs import Outcome, play
from chaos.workload import Client, Mix

FAULTS_LAST_S = 12.0

Script = Callable[[JobWorld, Nemesis], Coroutine[Any, Any, None]]

# For the scripts whose agents must have more attributes than a rack.
EXTRA_ATTRIBUTES: dict[Script, str] = {}


async def random_script(world: JobWorld, nemesis: Nemesis, feature: str | None = None) -> None:
    rng, until = world.rng, world.kernel.now + FAULTS_LAST_S

    async def work(client: Client, pause_s: float) -> None:
        while world.kernel.now < until:
            await world.clients.ask(client.next_step())
            await asyncio.sleep(rng.expovariate(1 / pause_s))

    features = start_features(world, nemesis, until, feature)
    # After a restore, no client but its operator could know what has become of its jobs.
    # With quotas there may be no room for them. Borrowers need them only if alone.
    has_no_client = {"restores", "quotas"} & set(features) or "borrowers" in features[:-1]
    for name in "" if has_no_client else "x" if features else "xy":
        client = Client(name, rng, Mix(command="task"), world.mesos.live_tasks)
        pause_s = rng.choice([1.5, 4] if features else [0.5, 1.5])
        asyncio.get_running_loop().create_task(work(client, pause_s))
    # A few kinds at a time reach deeper than all kinds at once, which mostly stop all progress.
    kinds = rng.sample(FAULTS, rng.choice([2, 4, 8]))
    gap_s = rng.choice([0.3, 1, 2])
    while world.kernel.now < until + (FAULTS_LAST_S if world.users_injecting_faults else 0):
        await asyncio.sleep(min(rng.expovariate(1 / gap_s), FAULTS_LAST_S / 3))
        rng.choice(kinds)(nemesis)
    await world.until("the users' faults to end", lambda: not world.users_injecting_faults, 120)
    if not world.history.of(FaultLanded):
        nemesis.kill(nemesis.victim())


def simulate(
    seed: int, script: Script = random_script, trace: Callable[[str], None] | None = None
) -> Outcome:
    world = JobWorld(seed, trace=trace, attributes=EXTRA_ATTRIBUTES.get(script, ""))
    return play(world, [script, heal_and_read], judge)
