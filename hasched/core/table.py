"""A table of records that tells its indexes of each change, and a journal that can undo changes."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from google.protobuf.message import Message

R = TypeVar("R", bound=Message)

# Each change since the last commit: the table, the key, and the record that was there before.
Journal = list[tuple["Table[Any]", str, Message | None]]


def edit(record: R) -> R:
    """A copy to change and put back. It keeps the fields that only a newer release knows."""
    copy = type(record)()
    copy.CopyFrom(record)
    return copy


class Table(Generic[R]):
    """Records in a table are shared and must never be changed in place: use `edit` and `put`."""

    def __init__(
        self,
        number: int,
        kind: type[R],
        journal: Journal,
        reindex: Callable[[R | None, R | None], None] = lambda old, new: None,
    ) -> None:
        self.number = number
        self.kind = kind
        self.rows: dict[str, R] = {}
        self.get = self.rows.get
        self._journal = journal
        self._reindex = reindex

    def put(self, key: str, record: R) -> None:
        self._journal.append((self, key, self.replace(key, record)))

    def delete(self, key: str) -> None:
        self._journal.append((self, key, self.replace(key, None)))

    def replace(self, key: str, record: R | None) -> R | None:
        """Changes a row without journalling it, and returns what was there."""
        old = self.rows.get(key)
        if record is not None:
            self.rows[key] = record
        elif old is not None:
            del self.rows[key]
        self._reindex(old, record)
        return old
