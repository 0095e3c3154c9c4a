"""What a replica says of itself once ZooKeeper falls silent, on the simulator's clock."""

import asyncio

import pytest

from chaos.sim.cluster.zookeeper import ZOOKEEPER
from chaos.sim.jobs.incidents.script import next_leader, settled_leader
from chaos.sim.jobs.world import JobWorld
from hasched.server.status import cluster_status


def play(seed, script):
    world = JobWorld(seed)

    async def whole():
        await world.start()
        leader = await settled_leader(world)
        await asyncio.sleep(world.rng.uniform(1, 2))
        await script(world, leader)

    world.play(whole())


async def cut_off(world, *machines):
    for machine in machines:
        world.network.block(machine.name, ZOOKEEPER)
        world.network.block(ZOOKEEPER, machine.name)
    await asyncio.sleep(world.tuning.takeover_after_s + 0.001)


def claims(machine):
    status = cluster_status(machine.replica)
    return (
        status.role,
        status.leader,
        status.zookeeper,
        status.subscribed,
        not machine.replica.trouble,
    )


NOTHING = ("standby", None, False, False, False)


@pytest.mark.parametrize("seed", range(3))
def test_a_leader_stops_claiming_to_lead_within_takeover_after(seed):
    async def script(world, leader):
        assert claims(leader) == ("leader", leader.name, True, True, True)
        await cut_off(world, leader)
        for _ in range(40):
            assert claims(leader) == NOTHING
            await asyncio.sleep(0.5)
        successor = await next_leader(world, leader)
        world.network.unblock(leader.name, ZOOKEEPER)
        world.network.unblock(ZOOKEEPER, leader.name)
        following = ("standby", successor.name, True, True, True)
        await world.until("it to follow", lambda: claims(leader) == following)

    play(seed, script)


@pytest.mark.parametrize("seed", range(3))
def test_a_standby_stops_vouching_for_the_leader_and_for_its_own_lag(seed):
    async def script(world, leader):
        standby = next(machine for machine in world.machines if machine is not leader)
        await cut_off(world, standby)
        assert claims(standby) == NOTHING
        assert standby.replica.is_cut_off_alone
        await asyncio.sleep(1.5)
        [seen] = [r for r in cluster_status(leader.replica).replicas if r.name == standby.name]
        assert (seen.reachable, seen.lag) == (True, None)

    play(seed, script)


def test_when_all_are_cut_off_none_claims_to_lead_or_defers_to_another():
    async def script(world, leader):
        await cut_off(world, *world.machines)
        assert [claims(machine) for machine in world.machines] == [NOTHING] * 3
        await asyncio.sleep(1.5)
        assert not any(machine.replica.is_cut_off_alone for machine in world.machines)

    play(0, script)


def test_a_handover_after_a_long_epoch_makes_no_replica_look_cut_off():
    async def script(world, leader):
        await asyncio.sleep(3 * world.tuning.takeover_after_s)
        leader.leader.resign()
        for _ in range(2000):
            assert not any(machine.replica.trouble for machine in world.machines)
            await asyncio.sleep(0.0005)
        assert world.leading is not leader

    play(0, script)
