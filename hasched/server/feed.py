"""Events as one replica serves them: from its own committed state, with or without a leader."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterator
from functools import lru_cache

from hasched.documents import Event, EventPage
from hasched.errors import EventsLost, Unavailable
from hasched.ha.zookeeper.interface import NoAnswer
from hasched.proto import records_pb2 as records
from hasched.server.application import JobReplica
from hasched.views import events as views

CATCH_UP_S = 5.0
ASK_STORE_EVERY_S = 0.05
# A search gives way to the leader's loop after this many rows, or events made into documents.
SLICE = 250
# Looking through this much of a row takes about as long as making one document.
BYTES_PER_EVENT_MADE = 500

# Followers all read the same few newest rows.
_events_in = lru_cache(maxsize=64)(views.events_in)


class Feed:
    """One reader's position among the events."""

    def __init__(self, replica: JobReplica, wanted: views.EventFilter = views.EVERYTHING) -> None:
        self._replica = replica
        self._wanted = wanted
        self._store_id = replica.log.identity.store_id
        self.position = self._last_id

    @property
    def cursor(self) -> str:
        return views.cursor(self._store_id, self.position)

    @property
    def has_more(self) -> bool:
        return self.position < self._last_id

    @property
    def _last_id(self) -> int:
        return self._replica.log.state.committed_event_id

    async def seek(self, after: str) -> None:
        """Goes to an ID or a cursor. If this replica has yet to read that far, it waits."""
        store_id, _, number = after.rpartition("-")
        self._store_id, self.position = store_id or self._store_id, int(number)
        self._check()
        try:
            async with asyncio.timeout(CATCH_UP_S):
                await self._catch_up()
        except TimeoutError:
            raise Unavailable(f"this replica has yet to read event {self.position}") from None

    def take(self) -> list[Event]:
        """The next few. There may be more even if none of these is wanted."""
        self._check()
        taken: list[Event] = []
        log, enough = self._replica.log.state.events, self.position + SLICE
        while self.has_more and self.position < enough:
            passed = self.position
            row, self.position = log.row_with(passed + 1)
            taken += [event for event in self._matching(row) if event.id > passed]
        return taken

    def take_stored(self) -> list[tuple[float, records.Event]]:
        """The next few as they are stored, each with its time, and unfiltered."""
        self._check()
        taken: list[tuple[float, records.Event]] = []
        while self.has_more and len(taken) < SLICE:
            passed = self.position
            data, self.position = self._replica.log.state.events.row_with(passed + 1)
            row = records.Events.FromString(data)
            taken += [(row.at, event) for event in row.events[passed + 1 - row.first_id :]]
        return taken

    async def following(self, limit: int) -> EventPage:
        events = self.take()
        end = self._last_id
        while self.position < end and len(events) < limit:
            await asyncio.sleep(0)
            events += self.take()
        if len(events) > limit:
            self.position = events[limit - 1].id
        return self._page(events[:limit])

    async def latest(self, limit: int) -> EventPage:
        """Where the full history ends, it goes on among the milestones."""
        state = self._replica.log.state
        newest_first: list[Event] = []
        complete_from = min(state.events.first_id, self.position + 1)
        sources = (
            (state.events.rows_before(self.position + 1), self.position + 1),
            (state.milestones.rows_before(complete_from), complete_from),
        )
        for rows, below in sources:
            async with contextlib.aclosing(self._search(rows)) as found:
                while len(newest_first) < limit and (event := await anext(found, None)):
                    if event.id < below:
                        newest_first.append(event)
        return self._page(newest_first[::-1])

    async def _search(self, rows: Iterator[bytes]) -> AsyncGenerator[Event]:
        work = 0
        for row in rows:
            for event in reversed(matching := self._matching(row)):
                yield event
            if (work := work + 1 + len(matching) + len(row) // BYTES_PER_EVENT_MADE) >= SLICE:
                work = 0
                await asyncio.sleep(0)

    def _matching(self, row: bytes) -> list[Event]:
        return _events_in(row, self._store_id, self._wanted)

    def _page(self, events: list[Event]) -> EventPage:
        return EventPage(
            events=events,
            last_id=self.position,
            cursor=self.cursor,
            complete_from=self._replica.log.state.events.first_id,
        )

    def _check(self) -> None:
        log = self._replica.log
        if self._store_id != log.identity.store_id:
            raise EventsLost(
                f"event {self.cursor} is from another store than this cluster's, which is "
                f"{log.identity.store_id}; start afresh"
            )
        if self.position + 1 < (first_id := log.state.events.first_id):
            raise EventsLost(
                f"the events after {self.position} are no longer all kept: the oldest is "
                f"{first_id}; start afresh"
            )

    async def _catch_up(self) -> None:
        while self.position > (last_id := self._last_id):
            with contextlib.suppress(NoAnswer):
                if await self._replica.log.is_at_end():
                    raise EventsLost(
                        f"there has been no event {self.position} in this store, whose latest is "
                        f"{last_id}; start afresh"
                    )
            await asyncio.sleep(ASK_STORE_EVERY_S)
