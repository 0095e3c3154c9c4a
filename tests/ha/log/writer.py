"""A leader cut down to its use of the store, and a link to ZooKeeper that a test can break."""

import asyncio
from collections import deque

from hasched.ha.log.compaction import Compaction
from hasched.ha.log.fence import Fence
from hasched.ha.log.layout import Store
from hasched.ha.log.log import FRAGMENT_BYTES, Log
from hasched.ha.zookeeper.interface import NoAnswer, Put
from hasched.proto.records_pb2 import Receipt
from hasched.proto.store_pb2 import Batch
from hasched.scheduler.model.state import State

# Three such records make a commit of three entries, or a snapshot of three chunks.
LARGE = b"x" * (FRAGMENT_BYTES * 3 // 4)


class Crash(Exception):
    """The writer's process ends here."""


class Link:
    """Each transaction in turn is handed to the next of `faults`; None lets it through."""

    def __init__(self, zk):
        self._zk = zk
        self.faults = deque()
        self.sent = []

    def __getattr__(self, name):
        return getattr(self._zk, name)

    async def transact(self, operations):
        self.sent.append(operations)
        if self.faults and (fault := self.faults.popleft()):
            await fault(lambda: self._zk.transact(operations))
        else:
            await self._zk.transact(operations)


async def lose_request(send):
    raise NoAnswer("the request was lost")


async def lose_reply(send):
    await send()
    raise NoAnswer("the reply was lost")


async def crash(send):
    raise Crash


class Writer:
    def __init__(self, log, fence):
        self.log, self.fence = log, fence
        self.link = log.store.zk
        self.committed = asyncio.Lock()

    @classmethod
    async def take_over(cls, store):
        store = Store(Link(store.zk), store.root)
        fence = Fence(store, await raise_epoch(store), await store.identify())
        writer = cls(await Log.load(store, State()), fence)
        await writer.log.append(fence, Batch())
        writer.link.sent.clear()
        return writer

    async def commit(self, **rows):
        """Receipts serve as rows, since they hold any bytes. None deletes one."""
        state = self.log.state
        async with self.committed:
            for key, body in rows.items():
                if body is None:
                    state.receipts.delete(key)
                else:
                    state.receipts.put(key, Receipt(body=body))
            try:
                await self.log.append(self.fence, state.uncommitted())
            except Exception:
                state.roll_back()
                raise
            state.mark_committed()

    async def compact(self, *, after_bytes=1, spare=0):
        compaction = Compaction(
            self.log, self.fence, self.committed, after_bytes=after_bytes, spare=spare
        )
        return await compaction.run_if_due()


async def raise_epoch(store):
    node = await store.zk.get(store.epoch)
    await store.zk.transact([Put(store.epoch, node.data, node.version)])
    return node.version + 1


def rows(log):
    return {key: receipt.body for key, receipt in log.state.receipts.items()}


async def stored_rows(store):
    """What a replica that starts now would see."""
    return rows(await Log.load(store, State()))


async def entries(store):
    return sorted(map(int, await store.zk.children(store.log)))


async def tree(zk, path):
    """Every znode from `path` down, with its data and version."""
    nodes = {path: await zk.get(path)}
    for child in sorted(await zk.children(path)):
        nodes |= await tree(zk, f"{path}/{child}")
    return nodes
