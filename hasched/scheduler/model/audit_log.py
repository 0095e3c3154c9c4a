"""The record of who changed what: a copy of each event that a token's request has caused."""

from bisect import bisect_left, insort
from typing import NamedTuple

from hasched.ha.log.table import Journal, Table
from hasched.proto.records_pb2 import Event, Events
from hasched.spec.names import namespace_of


def namespace_of_event(event: Event) -> str | None:
    """None for an event about the cluster as a whole."""
    name = event.job or event.task or event.secret or event.volume
    return namespace_of(name) if name else event.namespace or None


class Author(NamedTuple):
    token: str
    namespace: str | None


class AuditLog(Table[Events]):
    """A row has one event, and its ID as the key."""

    def __init__(self, number: int, journal: Journal) -> None:
        super().__init__(number, Events, journal, self._changed)
        self.ids: dict[Author, list[int]] = {}  # ascending

    def add(self, row: Events, most: int) -> None:
        """Makes room at the cost of the author with the most entries, so a flood erases itself."""
        self.put(str(row.first_id), row)
        while len(self) > most:
            largest = max(self.ids.values(), key=lambda ids: (len(ids), -ids[0]))
            self.delete(str(largest[0]))

    def _changed(self, old: Events | None, new: Events | None) -> None:
        if old is not None:
            ids = self.ids[author := _author_of(old)]
            del ids[bisect_left(ids, old.first_id)]
            if not ids:
                del self.ids[author]
        if new is not None:
            insort(self.ids.setdefault(_author_of(new), []), new.first_id)


def _author_of(row: Events) -> Author:
    event = row.events[0] if row.events else Event()
    return Author(event.by, namespace_of_event(event))
