"""Follows one replica's events, and records each one that it is served."""

from chaos.history import EventServed, History
from chaos.sim.cluster.kernel import Kernel
from hasched.errors import EventsLost
from hasched.server.application import JobReplica
from hasched.server.feed import Feed

FOR_EVER_S = 1e9


class Reader:
    def __init__(self, replica: JobReplica, history: History, kernel: Kernel) -> None:
        self._replica = replica
        self._history = history
        self._kernel = kernel
        self._starts = 0
        self._start_afresh()

    async def follow(self) -> None:
        while True:
            await self._replica.commits.wait(FOR_EVER_S)
            self.read()

    def read(self) -> None:
        if self._store_id != self._replica.log.identity.store_id:
            self._start_afresh()
        reader = f"{self._replica.dependencies.me.start_id}/{self._starts}"
        now, store_id = self._kernel.now, self._store_id
        try:
            while self._feed.has_more:
                for e in self._feed.take():
                    text = f"{e.at} {e.epoch} {e.summary}"
                    self._history.add(
                        EventServed(now, reader, e.id, e.kind, e.task or "", text, store_id)
                    )
        except EventsLost:
            self._start_afresh()
            self.read()

    def _start_afresh(self) -> None:
        self._starts += 1
        self._store_id = self._replica.log.identity.store_id
        self._feed = Feed(self._replica)
        self._feed.position = min(self._feed.position, self._replica.log.state.events.first_id - 1)
