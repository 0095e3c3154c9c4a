"""What the protocols rely on, asked of a real ZooKeeper and of the simulated one alike."""

import asyncio
import random
import uuid
from contextlib import AsyncExitStack

import pytest
from kazoo.client import KazooClient

from chaos.sim.cluster.ensemble import Ensemble
from chaos.sim.cluster.kernel import Kernel, Process
from chaos.sim.cluster.network import Network
from chaos.sim.cluster.zookeeper import SimulatedZooKeeper
from hasched.ha.zookeeper.interface import (
    Cause,
    Check,
    Create,
    Delete,
    NoAnswer,
    Node,
    Put,
    Refused,
)
from hasched.ha.zookeeper.kazoo_client import KazooZooKeeper


class Real:
    def __init__(self, hosts):
        self.hosts = hosts

    def run(self, script):
        async def main():
            async with AsyncExitStack() as self.stack:
                await script

        asyncio.run(main())

    async def connect(self):
        zk = await self.stack.enter_async_context(KazooZooKeeper(self.hosts))
        await zk.connect(30)
        return zk

    def cut(self, zk):
        zk._cut_connection()

    def expire(self, zk):
        """Closing the session from a second connection is how a test can expire it."""
        twin = KazooClient(self.hosts, client_id=zk._client.client_id)
        twin.start()
        twin.stop()
        twin.close()


class Simulated:
    def __init__(self):
        self.kernel = Kernel()
        self.network = Network(self.kernel, random.Random(0), 0.001)
        self.ensemble = Ensemble(self.kernel)
        self.process = Process(self.kernel, "test", pytest.fail)

    def run(self, script):
        task = self.process.create_task(script)
        self.kernel.run(task.done)
        task.result()

    async def connect(self):
        return SimulatedZooKeeper(self.ensemble, self.network, self.process)

    def cut(self, zk):
        zk._connection.reset(keep_requests=False)

    def expire(self, zk):
        self.ensemble.expire(zk.session)


@pytest.fixture(params=["real", "simulated"])
def world(request):
    return Real(request.getfixturevalue("server").hosts) if request.param == "real" else Simulated()


def contract(script):
    def test(world):
        async def with_a_root():
            zk, root = await world.connect(), f"/{uuid.uuid4().hex}"
            await zk.transact([Create(root)])
            await script(world, zk, root)

        world.run(with_a_root())

    return test


async def refusal(zk, *operations):
    with pytest.raises(Refused) as caught:
        await zk.transact(operations)
    return caught.value.operation, caught.value.cause


async def eventually(condition):
    async with asyncio.timeout(30):
        while True:
            try:
                if await condition():
                    return
            except NoAnswer:
                pass
            await asyncio.sleep(0.01)


class Watch:
    fired = 0

    def __call__(self):
        self.fired += 1

    async def has_fired(self):
        return self.fired


@contract
async def test_a_missing_node_is_an_answer(world, zk, root):
    assert await zk.get(f"{root}/x") is None
    assert await zk.children(f"{root}/x") is None
    assert not await zk.exists(f"{root}/x")


@contract
async def test_versions_count_writes_and_restart_with_the_node(world, zk, root):
    await zk.transact([Create(f"{root}/x", b"a"), Put(f"{root}/x", b"b", 0), Check(f"{root}/x", 1)])
    assert await zk.get(f"{root}/x") == Node(b"b", 1)
    await zk.transact([Delete(f"{root}/x"), Create(f"{root}/x", b"c")])
    assert await zk.get(f"{root}/x") == Node(b"c", 0)


@contract
async def test_a_refusal_names_the_first_failure_and_changes_nothing(world, zk, root):
    await zk.transact([Create(f"{root}/x")])
    for culprit, cause in [
        (Check(root, 5), Cause.BAD_VERSION),
        (Put(root, b"", 5), Cause.BAD_VERSION),
        (Check(f"{root}/absent"), Cause.NO_NODE),
        (Put(f"{root}/absent", b""), Cause.NO_NODE),
        (Delete(f"{root}/absent"), Cause.NO_NODE),
        (Create(f"{root}/absent/child"), Cause.NO_NODE),
        (Create(f"{root}/x"), Cause.NODE_EXISTS),
        (Delete(root), Cause.NOT_EMPTY),
    ]:
        assert await refusal(zk, Create(f"{root}/y"), culprit, Check(root, 9)) == (culprit, cause)
    assert await zk.children(root) == ["x"]


@contract
async def test_requests_are_answered_in_order(world, zk, root):
    path = f"{root}/x"
    replies = [zk.exists(path), zk.transact([Create(path)]), zk.exists(path)]
    assert [await reply for reply in replies] == [False, None, True]


@contract
async def test_sequence_numbers_are_never_reused(world, zk, root):
    join = Create(f"{root}/c-", ephemeral_sequential=True)
    await zk.transact([join, join])
    await zk.transact([Delete(f"{root}/c-0000000001")])
    await zk.transact([join])
    assert sorted(await zk.children(root)) == ["c-0000000000", "c-0000000002"]


@contract
async def test_anyone_can_delete_an_ephemeral_node(world, zk, root):
    await zk.transact([Create(f"{root}/c-", ephemeral_sequential=True)])
    await (await world.connect()).transact([Delete(f"{root}/c-0000000000")])
    assert await zk.children(root) == []


@contract
async def test_a_watch_fires_once_and_only_where_it_was_set(world, zk, root):
    on_get, on_exists, on_children, last = Watch(), Watch(), Watch(), Watch()
    await zk.get(f"{root}/x", on_get)
    await zk.exists(f"{root}/x", on_exists)
    await zk.children(root, on_children)
    await zk.get(root, last)
    for operation in (Create(f"{root}/x"), Put(f"{root}/x", b""), Delete(f"{root}/x")):
        await zk.transact([operation])
    assert last.fired == 0
    await zk.transact([Put(root, b"")])
    await eventually(last.has_fired)
    assert (on_get.fired, on_exists.fired, on_children.fired) == (0, 1, 1)


@contract
async def test_a_cut_connection_fires_watches_and_keeps_the_session(world, zk, root):
    await zk.transact([Create(f"{root}/c-", ephemeral_sequential=True)])
    await zk.get(root, watch := Watch())
    world.cut(zk)
    await eventually(watch.has_fired)
    await eventually(lambda: zk.exists(f"{root}/c-0000000000"))


@contract
async def test_expiry_takes_ephemeral_nodes_and_the_client_goes_on(world, zk, root):
    await zk.transact([Create(f"{root}/c-", ephemeral_sequential=True)])

    async def gone():
        # The two connections can take the session from each other, so one try may not do.
        if await zk.children(root):
            world.expire(zk)
            return False
        return True

    await eventually(gone)
    assert await zk.exists(root)


@contract
async def test_an_oversized_request_breaks_the_connection(world, zk, root):
    with pytest.raises(NoAnswer):
        await zk.transact([Create(f"{root}/x", b"x" * 1_100_000)])
    await eventually(lambda: zk.exists(root))
    assert await zk.children(root) == []
