"""What a replica says of itself once ZooKeeper falls silent, on the simulator's clock."""

import asyncio

import pytest

from chaos.sim.incidents.script import next_leader, settled_leader
from chaos.sim.world import World
from chaos.sim.zookeeper import ZOOKEEPER
from hasched.server.status import cluster_status


def play(seed, script):
    world = World(seed)

    async def whole():
        await world.start()
        leader = await settled_leader(world)
        await asyncio.sleep(world.rng.uniform(1, 2))
        await script(world, leader)

    world.play(whole())


async def cut_off(world, *seats):
    for seat in seats:
        world.network.block(seat.name, ZOOKEEPER)
        world.network.block(ZOOKEEPER, seat.name)
    await asyncio.sleep(world.tuning.takeover_after_s + 0.001)


def claims(seat):
    status = cluster_status(seat.replica)
    return status.role, status.leader, status.zookeeper, status.subscribed, not seat.replica.trouble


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
        standby = next(seat for seat in world.seats if seat is not leader)
        await cut_off(world, standby)
        assert claims(standby) == NOTHING
        assert standby.replica.is_cut_off_alone
        await asyncio.sleep(1.5)
        [seen] = [r for r in cluster_status(leader.replica).replicas if r.name == standby.name]
        assert (seen.reachable, seen.lag) == (True, None)

    play(seed, script)


def test_when_all_are_cut_off_none_claims_to_lead_or_defers_to_another():
    async def script(world, leader):
        await cut_off(world, *world.seats)
        assert [claims(seat) for seat in world.seats] == [NOTHING] * 3
        await asyncio.sleep(1.5)
        assert not any(seat.replica.is_cut_off_alone for seat in world.seats)

    play(0, script)


def test_a_handover_after_a_long_epoch_makes_no_replica_look_cut_off():
    async def script(world, leader):
        await asyncio.sleep(3 * world.tuning.takeover_after_s)
        leader.leader.resign()
        for _ in range(2000):
            assert not any(seat.replica.trouble for seat in world.seats)
            await asyncio.sleep(0.0005)
        assert world.leading is not leader

    play(0, script)
