"""Reads a JSON object field by field, and keeps the remarks on it.

A field that nothing asked for is reported as lost, so none can be dropped by oversight.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypeVar

from hasched.spec import values
from hasched.spec.units import parse_number, quote

_Default = TypeVar("_Default")


@dataclass(frozen=True)
class Remark:
    field: str
    advice: str
    is_loss: bool
    """Otherwise it is a note: the job does the same, but something around it must change."""

    def __str__(self) -> str:
        verdict = "not carried over" if self.is_loss else "note"
        return printable(f"{verdict}: {self.field}: {self.advice}")


def printable(text: str) -> str:
    """One line that is safe in a terminal and in a YAML comment."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def as_text(value: object) -> str | None:
    """Text, or a number or a boolean as it was typed."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, str | int | float | Decimal) else None


class Fields:
    """A JSON object. Null counts as left out, as does a wrong value once it has been reported."""

    def __init__(
        self, data: Mapping[str, Any], path: str = "", remarks: list[Remark] | None = None
    ) -> None:
        self.path = path
        self.remarks = [] if remarks is None else remarks
        self._data = {key: value for key, value in data.items() if value is not None}
        self._read: set[str] = set()
        self._children: list[Fields] = []

    def __contains__(self, key: str) -> bool:
        return key in self._data

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[str]:
        return iter(self._data)

    def lose(self, key: str, advice: str) -> None:
        """Reports a field as not carried over. An empty `key` reports this whole object."""
        if key:
            self.skip(key)
        else:
            self.skip_all()
        self.remarks.append(Remark(self._path_of(key), advice, is_loss=True))

    def lose_if_set(self, key: str, advice: str) -> None:
        if self.raw(key):
            self.lose(key, advice)

    def note(self, key: str, advice: str) -> None:
        self.remarks.append(Remark(self._path_of(key), advice, is_loss=False))

    def skip(self, *keys: str) -> None:
        """Marks fields as read, for those that have no effect on a task."""
        self._read.update(keys)

    def skip_all(self) -> None:
        self.skip(*self._data)
        self._children.clear()

    def lose_unread(self, scheduler: str) -> None:
        for key, value in self._data.items():
            if key not in self._read and value not in ("", [], {}):
                advice = "check its spelling and its place"
                self.lose(key, f"{scheduler} has no such field here; {advice}")
        for child in self._children:
            child.lose_unread(scheduler)

    def raw(self, key: str) -> Any:
        self.skip(key)
        return self._data.get(key)

    def text(self, key: str, default: str = "") -> str:
        if (text := as_text(self.raw(key))) is None:
            self._refuse(key, "text")
        return default if text is None else text

    def word(self, key: str, words: Sequence[str]) -> str:
        """One of `words`, in any case. The first is the default."""
        written = self.text(key, words[0])
        for word in words:
            if word.lower() == written.lower():
                return word
        self.lose(key, f"expected one of {', '.join(words)}, not {quote(written)}")
        return words[0]

    def flag(self, key: str, default: bool = False) -> bool:
        if values.is_flag(value := self.raw(key)):
            return values.flag(value)
        self._refuse(key, "true or false")
        return default

    def number(self, key: str, default: float, most: int = values.MAX_AMOUNT) -> float:
        with suppress(ValueError):
            if 0 <= (number := parse_number(as_text(self.raw(key)) or "")) <= most:
                return float(number)
        self._refuse(key, f"a number from 0 to {most:,}")
        return default

    def whole(self, key: str, default: _Default, most: int = values.MAX_AMOUNT) -> int | _Default:
        with suppress(ValueError):
            return values.whole_number(as_text(self.raw(key)), 0, most)
        self._refuse(key, f"a whole number from 0 to {most:,}")
        return default

    def section(self, key: str) -> "Fields":
        if not isinstance(value := self.raw(key), dict):
            self._refuse(key, "an object")
            value = {}
        return self._child(key, value)

    def items(self, key: str) -> "Fields":
        """A list, as an object whose keys are `[0]`, `[1]` and so on."""
        if not isinstance(value := self.raw(key), list):
            self._refuse(key, "a list")
            value = []
        return self._child(key, {f"[{index}]": item for index, item in enumerate(value)})

    def sections(self, key: str) -> list["Fields"]:
        items = self.items(key)
        sections = {index: items.section(index) for index in items}
        return [each for index, each in sections.items() if isinstance(items.raw(index), dict)]

    def texts(self, key: str) -> list[str]:
        items = self.items(key)
        return [items.text(index) for index in items]

    def _child(self, key: str, data: Mapping[str, Any]) -> "Fields":
        self._children.append(Fields(data, self._path_of(key), self.remarks))
        return self._children[-1]

    def _path_of(self, key: str) -> str:
        dot = "." if self.path and key and not key.startswith("[") else ""
        return f"{self.path}{dot}{key[:200]}"

    def _refuse(self, key: str, expected: str) -> None:
        if key in self:
            value = self._data[key]
            found = str(value)[:60] if isinstance(value, Decimal) else values.describe(value)
            self.lose(key, f"expected {expected}, not {found}")
