"""`driver.state`: a mapping of JSON values, as a transaction sees it and as other threads do."""

import json
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

from hasched.errors import InvalidInput
from hasched.ha.driver.replicated.tables import FrameworkTables
from hasched.proto.driver_pb2 import Item

MAX_KEY_BYTES = 1024
MAX_VALUE_BYTES = 1024 * 1024
MAX_STATE_BYTES = 64 * 1024 * 1024


class StateChanges(MutableMapping[str, Any]):
    """One transaction's view. It changes no table, and keeps its writes for `encoded`.

    A list or dict that was read is written back, so changing it in place works.
    """

    def __init__(self, tables: FrameworkTables) -> None:
        self._tables = tables
        self._values: dict[str, Any] = {}
        self._deleted: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        if key not in self._values:
            if key in self._deleted:
                raise KeyError(key)
            self._values[key] = json.loads(self._tables.items[key].json)
        return self._values[key]

    def __contains__(self, key: object) -> bool:
        return key in self._values or (key in self._tables.items.rows and key not in self._deleted)

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str) or len(key.encode()) > MAX_KEY_BYTES:
            raise TypeError(f"a key of driver.state is text of at most {MAX_KEY_BYTES:,} bytes")
        _encode(key, value)
        self._values[key] = value
        self._deleted.discard(key)

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self._values.pop(key, None)
        self._deleted.add(key)

    def __iter__(self) -> Iterator[str]:
        # Sorted, since replicas hold the rows in different orders.
        return iter(sorted({*self._tables.items, *self._values} - self._deleted))

    def __len__(self) -> int:
        return len({*self._tables.items, *self._values} - self._deleted)

    def encoded(self) -> dict[str, Item | None]:
        """The items that differ from the stored ones. Raises if one cannot be stored."""
        if not self._values and not self._deleted:
            return {}
        changes: dict[str, Item | None] = dict.fromkeys(sorted(self._deleted))
        changes |= {k: Item(key=k, json=_encode(k, value)) for k, value in self._values.items()}
        stored = self._tables.items
        changes = {key: item for key, item in changes.items() if item != stored.get(key)}
        growth = sum(
            (item.ByteSize() if item else 0) - len(stored.rows.get(key, b""))
            for key, item in changes.items()
        )
        if growth > 0 and self._tables.item_bytes + growth > MAX_STATE_BYTES:
            raise InvalidInput(f"driver.state may hold at most {MAX_STATE_BYTES:,} bytes of JSON")
        return changes

    def reset(self, changes: Mapping[str, Item | None]) -> None:
        """Goes back to what `encoded` returned earlier."""
        self._values = {key: json.loads(item.json) for key, item in changes.items() if item}
        self._deleted = {key for key, item in changes.items() if item is None}


class FrameworkState(MutableMapping[str, Any]):
    """What `driver.state` is. A framework may keep it, and use it from any thread."""

    def __init__(
        self,
        changes: Callable[[], StateChanges | None],
        committed: Callable[[], dict[str, str]],
    ) -> None:
        """`changes` gives those of the calling thread's transaction, if it is in one."""
        self._changes = changes
        self._committed = committed

    def __getitem__(self, key: str) -> Any:
        changes = self._changes()
        return json.loads(self._committed()[key]) if changes is None else changes[key]

    def __contains__(self, key: object) -> bool:
        changes = self._changes()
        return key in (self._committed() if changes is None else changes)

    def __setitem__(self, key: str, value: Any) -> None:
        self._writable()[key] = value

    def __delitem__(self, key: str) -> None:
        del self._writable()[key]

    def __iter__(self) -> Iterator[str]:
        changes = self._changes()
        return iter(sorted(self._committed().copy()) if changes is None else changes)

    def __len__(self) -> int:
        changes = self._changes()
        return len(self._committed() if changes is None else changes)

    def __repr__(self) -> str:
        return repr(dict(self))

    def _writable(self) -> StateChanges:
        if (changes := self._changes()) is None:
            raise RuntimeError(
                "driver.state can be changed only in a callback, or in `with driver.transaction():`"
            )
        return changes


def _encode(key: str, value: object) -> str:
    text = json.dumps(value, separators=(",", ":"), allow_nan=False)
    if len(text) > MAX_VALUE_BYTES:
        raise InvalidInput(
            f"driver.state[{key!r}] has {len(text):,} bytes of JSON, and the limit is "
            f"{MAX_VALUE_BYTES:,}; spread it over several keys"
        )
    if isinstance(value, dict | list | tuple):
        _require_text_keys(key, value)
    return text


def _require_text_keys(key: str, value: object) -> None:
    """JSON would turn `{1: x}` into `{"1": x}`, and the next callback would not find it."""
    if isinstance(value, dict):
        if not all(isinstance(inner, str) for inner in value):
            raise TypeError(f"driver.state[{key!r}] holds a dict with a key that is not text")
        value = list(value.values())
    for inner in value if isinstance(value, list | tuple) else ():
        if isinstance(inner, dict | list | tuple):
            _require_text_keys(key, inner)
