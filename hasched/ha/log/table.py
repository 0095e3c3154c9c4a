"""A table of records that tells its indexes of each change, and a journal that can undo changes.

Rows are kept serialised. A decoded task takes six times the memory, and decoding one takes
under a microsecond.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeVar

from google.protobuf.message import Message

R = TypeVar("R", bound=Message)

# How many decoded rows a table caches. A change reads its row twice, and related rows often.
RECENTLY_DECODED = 64

# Each change since the last commit: the table, the key, and the row that was there before.
Journal = list[tuple["Table[Any]", str, bytes | None]]


def edit(record: R) -> R:
    """Returns a copy to change and `put` back. It keeps fields that only a newer release knows."""
    copy = type(record)()
    copy.CopyFrom(record)
    return copy


class Table(Mapping[str, R]):
    """Protobuf records by key. They are shared, so never change one in place: `edit` and `put`."""

    def __init__(
        self,
        number: int,
        kind: type[R],
        journal: Journal,
        reindex: Callable[[R | None, R | None], None] = lambda old, new: None,
    ) -> None:
        self.number = number
        self.kind = kind
        self.rows: dict[str, bytes] = {}
        self._decode: Callable[[bytes], R] = lru_cache(RECENTLY_DECODED)(kind.FromString)
        # A step reads what it has just written several times over.
        self._written: dict[str, R] = {}
        self._journal = journal
        self._reindex = reindex

    def __getitem__(self, key: str) -> R:
        return self._written.get(key) or self._decode(self.rows[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows)

    def __contains__(self, key: object) -> bool:
        return key in self.rows

    def __len__(self) -> int:
        return len(self.rows)

    def get(self, key: str) -> R | None:  # type: ignore[override]  # no default is ever needed
        if (written := self._written.get(key)) is not None:
            return written
        row = self.rows.get(key)
        return None if row is None else self._decode(row)

    def put(self, key: str, record: R) -> None:
        old = self.get(key)
        self.amend(key, record)
        self._reindex(old, record)

    def amend(self, key: str, record: R) -> None:
        """Like `put`, without updating indexes. For fields that no index or event depends on."""
        self._journal.append((self, key, self.rows.get(key)))
        self.rows[key] = record.SerializeToString()
        self._written[key] = record

    def delete(self, key: str) -> None:
        self._journal.append((self, key, self.rows.get(key)))
        self.replace(key, None)

    def replace(self, key: str, row: bytes | None) -> None:
        """Sets or deletes a row without journalling it, for replay and rollback."""
        old, new = self.get(key), None if row is None else self._decode(row)
        self._written.pop(key, None)
        if row is None:
            self.rows.pop(key, None)
        else:
            self.rows[key] = row
        self._reindex(old, new)

    def forget_decoded(self) -> None:
        self._written.clear()
