"""Names the leading master in ZooKeeper, the way schedulers expect to find it."""

import asyncio
from contextlib import suppress

from hasched.ha.zookeeper.interface import Create, Delete, NoAnswer, Operation, Refused
from hasched.ha.zookeeper.kazoo_client import KazooZooKeeper
from hasched.local.mesos import ZOOKEEPER_ROOT
from hasched.local.mesos.server.wire import formats
from hasched.proto.mesos_pb2 import MasterInfo

_PREFIX = "json.info_"
_CONNECT_SECONDS = 10
# The node ends with our session, so it is checked even when the leader stays the same.
_CHECK_SECONDS = 0.5


class Publisher:
    def __init__(self, zookeeper: KazooZooKeeper) -> None:
        self._zookeeper = zookeeper
        self._wanted: bytes | None = None
        self._changed = asyncio.Event()

    def announce(self, leader: MasterInfo | None) -> None:
        self._wanted = leader and formats.encode(leader, formats.JSON)
        self._changed.set()

    async def connect(self) -> None:
        await self._zookeeper.connect(_CONNECT_SECONDS)
        await self._synchronise()

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_CHECK_SECONDS):
                    await self._changed.wait()
            self._changed.clear()
            await self._synchronise()

    async def _synchronise(self) -> None:
        with suppress(NoAnswer, Refused):
            if operations := await self._corrections(self._wanted):
                await self._zookeeper.transact(operations)

    async def _corrections(self, wanted: bytes | None) -> list[Operation]:
        operations: list[Operation] = []
        names = await self._zookeeper.children(ZOOKEEPER_ROOT)
        if names is None:
            # Mesos keeps this beside the masters' nodes, and readers must skip it.
            operations += [Create(ZOOKEEPER_ROOT), Create(f"{ZOOKEEPER_ROOT}/log_replicas")]
        published = False
        for name in filter(lambda name: name.startswith(_PREFIX), names or ()):
            path = f"{ZOOKEEPER_ROOT}/{name}"
            node = await self._zookeeper.get(path)
            if node and node.data == wanted:
                published = True
            elif node:
                operations.append(Delete(path))
        if wanted and not published:
            operations.append(
                Create(f"{ZOOKEEPER_ROOT}/{_PREFIX}", wanted, ephemeral_sequential=True)
            )
        return operations
