"""Reads and writes the znodes of the election. `failover_policy` decides when to take over.

The leader is the replica that last raised the epoch. A candidate node only allows a replica to try.
"""

import asyncio
import contextlib
from dataclasses import dataclass, replace

from hasched.ha.log.checksum import FIRST_FORMAT, decode_znode, encode_znode
from hasched.ha.log.fence import Fence
from hasched.ha.log.layout import Identity, Store
from hasched.ha.log.log import Overtaken
from hasched.ha.zookeeper.interface import Check, Create, Delete, Operation, Put, Refused, Watch
from hasched.proto.store_pb2 import Candidate, Heartbeat, Signal, Term


@dataclass(frozen=True)
class ElectionState:
    """The election's znodes as last read. The epoch is read first, so the rest may be newer."""

    epoch: int
    term: Term
    candidates: dict[str, Candidate]  # by node name, in queue order
    heartbeat: Heartbeat
    heartbeat_version: int

    @property
    def leader(self) -> Candidate | None:
        return self.candidates.get(self.term.leader_node)

    def nodes_of(self, start_id: str) -> list[str]:
        return [node for node, who in self.candidates.items() if who.start_id == start_id]

    def below_format(self, format: int) -> dict[str, Candidate]:
        """The candidates that cannot read a store in this format, by node name."""
        candidates = self.candidates.items()
        return {node: who for node, who in candidates if (who.format or FIRST_FORMAT) < format}


class Election:
    def __init__(self, store: Store, me: Candidate) -> None:
        self._store = store
        self._me = me
        self._known: dict[str, Candidate] = {}
        self._store_id = ""

    async def election_state(
        self, watch: Watch, heartbeat_watch: Watch | None = None
    ) -> ElectionState:
        """Reads the epoch, the candidates and the heartbeat. `watch` is set on the first two."""
        store = self._store
        # Sent together and in this order, they cost one round trip.
        (term, epoch), candidates, (heartbeat, heartbeat_version) = await asyncio.gather(
            store.read(Term, store.epoch, watch),
            self._read_candidates(watch),
            store.read(Heartbeat, store.heartbeat, heartbeat_watch),
        )
        if term.store_id != self._store_id:
            # Another store numbers its candidates afresh.
            self._known, self._store_id = {}, term.store_id
            candidates = await self._read_candidates(watch)
        return ElectionState(epoch, term, candidates, heartbeat, heartbeat_version)

    async def _read_candidates(self, watch: Watch) -> dict[str, Candidate]:
        store = self._store
        if (nodes := await store.zk.children(store.candidates, watch)) is None:
            raise await store.missing(store.candidates)
        candidates = {}
        for node in sorted(nodes):
            if node in self._known:  # a candidate node never changes
                candidates[node] = self._known[node]
            elif found := await store.zk.get(self._path(node)):
                candidates[node] = decode_znode(Candidate, self._path(node), found.data)
        self._known = candidates
        return candidates

    async def with_latest_heartbeat(
        self, election_state: ElectionState, watch: Watch
    ) -> ElectionState:
        heartbeat, version = await self._store.read(Heartbeat, self._store.heartbeat, watch)
        return replace(election_state, heartbeat=heartbeat, heartbeat_version=version)

    async def join(self) -> None:
        """Joins the back of the queue. After a lost reply the caller may have two nodes."""
        await self._try(
            [Create(self._path("c-"), encode_znode(self._me), ephemeral_sequential=True)]
        )

    async def leave(self, node: str) -> None:
        await self._try([Delete(self._path(node))])

    async def take_over(
        self, election_state: ElectionState, term: Term, identity: Identity, *, if_silent: bool
    ) -> bool:
        """Tries to become leader by raising the epoch. Returns whether that succeeded.

        It fails if the epoch has changed since `election_state` was read, or, with `if_silent`, if
        the heartbeat has. Raises Overtaken if the store is no longer the one with `identity`.
        """
        same_store = self._store.same_store(identity)
        # Without its own node, a replica whose session had expired could depose its successor.
        operations: list[Operation] = [same_store, Check(self._path(term.leader_node))]
        if if_silent:
            operations.append(Check(self._store.heartbeat, election_state.heartbeat_version))
        if term.signal != Signal.VACANCY:
            operations.append(Delete(self._path(election_state.term.leader_node)))
        operations.append(Put(self._store.epoch, encode_znode(term), election_state.epoch))
        try:
            await self._store.zk.transact(operations)
        except Refused as refusal:
            if refusal.operation is same_store:
                raise Overtaken(same_store.path) from None
            return False
        return True

    async def heartbeat(self, fence: Fence, heartbeat: Heartbeat, format: int) -> None:
        try:
            await fence.write([Put(self._store.heartbeat, encode_znode(heartbeat, format))])
        except Refused:
            raise await self._store.missing(self._store.heartbeat) from None

    async def remove_below_format(self, format: int) -> list[Candidate]:
        """Removes the candidates that cannot read this format, and returns them.

        A heartbeat in that format must have been written. A replica that joins after it reads it,
        and gives up. One that joined before it is listed here, and cannot lead without its node.
        """
        await self._store.zk.sync(self._store.root)
        older = (await self.election_state(lambda: None)).below_format(format)
        for node in older:
            await self.leave(node)
        return list(older.values())

    async def resign(self, fence: Fence, node: str, last_heartbeat: Heartbeat, format: int) -> None:
        """Writes a last heartbeat and removes the leader's node, so that a standby takes over."""
        with contextlib.suppress(Refused):  # the node is gone already
            await fence.write(
                [
                    Put(self._store.heartbeat, encode_znode(last_heartbeat, format)),
                    Delete(self._path(node)),
                ]
            )

    async def _try(self, operations: list[Operation]) -> None:
        with contextlib.suppress(Refused):
            await self._store.zk.transact(operations)

    def _path(self, node: str) -> str:
        return f"{self._store.candidates}/{node}"
