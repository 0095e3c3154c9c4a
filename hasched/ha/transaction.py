"""One step's work: changes to records, and the effects that may leave once those are committed."""

from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from hasched.ha.log.tables import Tables

C = TypeVar("C")
D = TypeVar("D")


@dataclass(slots=True)
class Note:
    """A decision or an observation that an operator would want in the log."""

    what: str
    details: dict[str, object]
    alarming: bool = False


@dataclass(slots=True)
class Effects(Generic[C]):
    stream: int = 0  # the calls belong to this stream, and are void on any other
    calls: list[C] = field(default_factory=list)
    confirm_master: int = 0  # a ticket for MasterConfirmed
    resubscribe: bool = False
    notes: list[Note] = field(default_factory=list)

    def with_calls(self, calls: list[D]) -> "Effects[D]":
        return Effects(self.stream, calls, self.confirm_master, self.resubscribe, self.notes)


F = TypeVar("F", bound=Effects[Any], covariant=True)


# How many changes, calls and notes there were. It is made several times for each task.
Savepoint = tuple[int, int, int]


class Transaction(Generic[F]):
    """The step under way. An epoch has one of these, and begins it anew for each step."""

    def __init__(self, tables: Tables, effects: F) -> None:
        self._tables = tables
        self.now = 0.0
        self.effects = effects

    def note(self, what: str, *, alarming: bool = False, **details: object) -> None:
        self.effects.notes.append(Note(what, details, alarming))

    def savepoint(self) -> Savepoint:
        effects = self.effects
        return len(self._tables.journal), len(effects.calls), len(effects.notes)

    def roll_back(self, to: Savepoint) -> None:
        """Undoes the records, calls and notes since the savepoint. Notes of errors are kept."""
        changes, calls, kept = to
        self._tables.roll_back(changes)
        del self.effects.calls[calls:]
        notes = self.effects.notes
        notes[kept:] = [note for note in notes[kept:] if "trace" in note.details]
