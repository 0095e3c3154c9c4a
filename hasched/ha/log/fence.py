"""The fence: every write of a leader is a transaction that first checks its epoch and its store.

A takeover raises the epoch, so from then on ZooKeeper refuses all writes of the old leader.
"""

import asyncio
from collections.abc import Sequence

from tenacity import AsyncRetrying, retry_if_exception_type, wait_exponential

from hasched.ha.log.layout import Identity, Store
from hasched.ha.zookeeper.interface import Cause, Check, NoAnswer, Operation, Refused

WRITE_DEADLINE_S = 10.0


class Deposed(Exception):
    """This replica must stop leading, and drop whatever it does not know to be committed."""


class Fence:
    def __init__(self, store: Store, epoch: int, identity: Identity) -> None:
        self.store = store
        self.epoch = epoch
        self._check = Check(store.epoch, epoch)
        self._same_store = store.same_store(identity)

    async def write(self, operations: Sequence[Operation]) -> None:
        """Applies the operations atomically, resending them until ZooKeeper answers.

        Raises Deposed if the epoch is over, or if no answer comes in time. An unanswered try may
        have been applied, so the caller must expect Refused as a result of its own write.
        """
        transaction = [self._check, self._same_store, *operations]
        try:
            try:
                await self.store.zk.transact(transaction)
            except NoAnswer:
                await self._resend(transaction)
        except NoAnswer as error:
            raise Deposed(f"a write went unanswered for {WRITE_DEADLINE_S:g} s: {error}") from None
        except Refused as refusal:
            if refusal.operation is self._check:
                problem = "is gone" if refusal.cause is Cause.NO_NODE else "has been superseded"
                raise Deposed(f"epoch {self.epoch} {problem}") from None
            if refusal.operation is self._same_store:
                raise Deposed("the store has been replaced") from None
            raise

    async def _resend(self, transaction: Sequence[Operation]) -> None:
        clock = asyncio.get_running_loop().time
        deadline = clock() + WRITE_DEADLINE_S
        async for attempt in AsyncRetrying(
            retry=retry_if_exception_type(NoAnswer),
            wait=wait_exponential(multiplier=0.01, max=0.1),
            stop=lambda _: clock() > deadline,
            sleep=asyncio.sleep,
            reraise=True,
        ):
            with attempt:
                await self.store.zk.transact(transaction)
