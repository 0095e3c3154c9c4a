"""Holds a connection to every other replica, to learn of a crash long before ZooKeeper does.

Its conclusions are only hints: the fence makes a takeover safe whatever prompted it.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import aclosing

from hasched.ha.election.peers import Peers, PeerStatus
from hasched.proto.store_pb2 import Candidate

PRESENCE_INTERVAL_S = 1.0  # how often a replica sends its status to each peer
STALE_AFTER_S = 2.5 * PRESENCE_INTERVAL_S
# How long a peer whose connection ended has to answer again. A dead process usually refuses at
# once, but under load the kernel may still accept for it.
RECONNECT_GRACE_S = 0.1
RECONNECT_S = 0.1


class PeerMonitor:
    def __init__(self, peers: Peers, on_loss: Callable[[], None]) -> None:
        """`on_loss` is called when a peer is added to `crashed` or `never_answered`."""
        self._peers = peers
        self._on_loss = on_loss
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._latest: dict[str, tuple[PeerStatus, float]] = {}
        self.crashed: set[str] = set()
        # Peers that no connection has reached yet. They may only be behind a firewall.
        self.never_answered: set[str] = set()

    def follow(self, candidates: Iterable[Candidate]) -> None:
        """Keeps a connection to each of these replicas, and closes all others."""
        wanted = {candidate.start_id: candidate for candidate in candidates}
        for start_id in [known for known in self._tasks if known not in wanted]:
            self._tasks.pop(start_id).cancel()
            self._latest.pop(start_id, None)
            self.crashed.discard(start_id)
            self.never_answered.discard(start_id)
        for start_id, candidate in wanted.items():
            if start_id not in self._tasks:
                self._tasks[start_id] = asyncio.create_task(self._listen_to(candidate))

    def present(self) -> list[PeerStatus]:
        """The latest status of each peer that has sent one within STALE_AFTER_S."""
        recent = asyncio.get_running_loop().time() - STALE_AFTER_S
        return [status for status, received_at in self._latest.values() if received_at > recent]

    async def _listen_to(self, peer: Candidate) -> None:
        loop, start_id = asyncio.get_running_loop(), peer.start_id
        crash_timer: asyncio.TimerHandle | None = None
        try:
            while True:
                began_at = loop.time()
                async with aclosing(self._peers.listen_to(peer)) as statuses:
                    async for status in statuses:
                        if status.start_id != start_id:
                            break
                        if crash_timer:
                            crash_timer.cancel()
                        self.crashed.discard(start_id)
                        self.never_answered.discard(start_id)
                        self._latest[start_id] = (status, loop.time())
                if self._latest.pop(start_id, None):
                    crash_timer = loop.call_later(
                        RECONNECT_GRACE_S, self._declare_crashed, start_id
                    )
                    if loop.time() - began_at > RECONNECT_S / 10:
                        continue
                elif crash_timer:
                    self._declare_crashed(start_id)
                elif start_id not in self.never_answered:
                    self.never_answered.add(start_id)
                    self._on_loss()
                await asyncio.sleep(RECONNECT_S)
        finally:
            if crash_timer:
                crash_timer.cancel()

    def _declare_crashed(self, start_id: str) -> None:
        if start_id not in self.crashed:
            self.crashed.add(start_id)
            self._on_loss()
