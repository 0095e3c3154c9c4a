"""ZooKeeper loses its data at a random instant of a busy run, on the simulator's clock."""

import asyncio
from collections import Counter

import pytest

from chaos.history import ReplicaBroke, Step, TaskEnded
from chaos.sim.cluster.ensemble import Znode
from chaos.sim.jobs.incidents.script import apply, runs_once, settled_leader, starts
from chaos.sim.jobs.world import JobWorld
from hasched.backup.restore import Restore
from hasched.ha.log.layout import Identity
from hasched.proto.store_pb2 import Batch
from hasched.scheduler import restoration
from hasched.scheduler.model.state import State

RANKS = 12
WORK = {"kind": "batch", "instances": RANKS, "parallelism": 3, "seconds": 0.5}


def lose_data(world, tree=None):
    ensemble = world.ensemble
    for session in list(ensemble._sessions):
        ensemble.expire(session)
    ensemble.observers.clear()
    ensemble.tree = tree or {"": Znode()}


async def all_refuse_the_store(world, cause):
    def refusing():
        return all(cause in str(s.replica.store_error) for s in world.machines)

    await world.until(f"every replica to say {cause!r}", refusing)
    assert not any(machine.leader for machine in world.machines)
    assert all("web" in machine.replica.log.state.jobs for machine in world.machines)


async def restore(world, rows, *, is_latest):
    state = State()
    state.apply(Batch(changes=rows))
    restoration.prepare(state, world.wall_clock, is_latest=is_latest)
    restoring = Restore(world.store, Identity("5107e001", "framework"), lambda step: step())
    await restoring.claim()
    await restoring.write(state)
    await settled_leader(world)
    await world.clients.ask(Step("resume", "resume", ""))


def play(seed, script):
    world = JobWorld(seed)

    async def whole():
        await world.start()
        await settled_leader(world)
        await apply(world, "web", kind="service")
        await world.until("web to run", lambda: starts(world, "web"))
        await script(world)
        assert len(starts(world, "web")) == 1
        assert {end.how for end in world.history.of(TaskEnded)} <= {"succeeded"}
        assert not world.history.of(ReplicaBroke)

    world.play(whole())
    return Counter(start.rank for start in starts(world, "work"))


@pytest.mark.parametrize("seed", range(10))
def test_the_last_leaders_memory_lets_every_rank_run_exactly_once(seed):
    async def script(world):
        await apply(world, "work", **WORK)
        await asyncio.sleep(world.rng.uniform(0, 2))
        lose_data(world)
        await all_refuse_the_store(world, "no hasched store")
        [last] = [machine.replica for machine in world.machines if machine.replica.holds_last_copy]
        await restore(world, last.log.state.committed_rows(), is_latest=True)
        await world.until(
            "the run to succeed",
            lambda: world.committed and world.committed.state.runs["work/1"].succeeded == RANKS,
        )

    assert play(seed, script) == dict.fromkeys(range(RANKS), 1)


@pytest.mark.parametrize("seed", range(10))
def test_an_older_backup_runs_no_rank_again(seed):
    async def script(world):
        await apply(world, "work", **WORK, retries=2, replace_after="1s")
        await asyncio.sleep(world.rng.uniform(0, 1))
        backup = world.leading.replica.log.state.committed_rows()
        done = len(starts(world, "work"))
        await world.until("more to start", lambda: len(starts(world, "work")) > done)
        lose_data(world)
        await all_refuse_the_store(world, "no hasched store")
        await restore(world, backup, is_latest=False)
        await apply(world, "later", seconds=0.1)
        await runs_once(world, "later")
        await asyncio.sleep(20)

    assert set(play(seed, script).values()) == {1}


def test_replicas_keep_their_copy_when_the_store_goes_back_in_time():
    async def script(world):
        older = {path: node for path, node in world.ensemble.tree.items() if not node.owner}
        older[world.store.candidates] = older[world.store.candidates]._replace(children=())
        await apply(world, "work", **WORK)
        await asyncio.sleep(1)
        lose_data(world, older)
        await all_refuse_the_store(world, "has gone back")

    assert set(play(0, script).values()) == {1}


def test_replicas_keep_their_copy_when_someone_runs_init():
    async def script(world):
        lose_data(world)
        await asyncio.sleep(1)
        await world.store.initialise(Identity("5107e001", "framework"))
        await all_refuse_the_store(world, "made afresh")

    play(0, script)
