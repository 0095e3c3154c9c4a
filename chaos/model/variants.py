"""Which variants of the models are checked, and what must come of each."""

from dataclasses import dataclass
from pathlib import Path

from chaos.model.spin import Search, search


@dataclass(frozen=True)
class Variant:
    model: str
    mistakes: tuple[str, ...] = ()  # each model's header explains its own
    breaks: str | None = None
    keeps: str | None = None  # with neither of these two, every property must hold

    def __str__(self) -> str:
        return f"{self.model}: {' + '.join(self.mistakes) or 'as implemented'}"

    def search(self) -> Search:
        only = [f"ONLY={name}" for name in (self.breaks, self.keeps) if name]
        model = Path(__file__).with_name(f"{self.model}.pml")
        return search(model, [*self.mistakes, *only], optimise=not self.breaks)

    def mismatch(self, found: Search) -> str | None:
        if found.error:
            return None if found.error == self.breaks else f"breaks {found.error}"
        if not found.complete:
            return "the search was cut short"
        if self.breaks:
            return f"should break {self.breaks}, but does not"
        if found.missed and not self.mistakes:
            return f"never reaches: {'; '.join(found.missed)}"
        return None

    @property
    def expectation(self) -> str:
        if self.breaks:
            return f"breaks {self.breaks}, as it must"
        if self.mistakes:
            return f"keeps {self.keeps or 'every property'}"
        return "keeps every property, and reaches every witness"


VARIANTS = (
    Variant("election"),
    Variant("election", ("NO_EPOCH_VERSION",), breaks="RisesOnce"),
    Variant("election", ("FORGET_LED",), breaks="LedOnce"),
    Variant("log"),
    Variant("log", ("NO_FENCE",), breaks="OneWriter"),
    Variant("log", ("NO_PREDECESSOR_CHECK", "NO_READER_CHECK"), breaks="NothingLost"),
    # A late copy of an append brings back a compacted entry, which fools the reader's check.
    Variant("log", ("NO_PREDECESSOR_CHECK",), breaks="NothingLost"),
    # The overtaken reader is stuck for good, but the predecessor check refuses its appends.
    Variant("log", ("NO_READER_CHECK",), breaks="CaughtUp"),
    Variant("log", ("NO_READER_CHECK",), keeps="NothingLost"),
    Variant("log", ("DELETE_NEWEST",), breaks="Loadable"),
    Variant("log", ("READ_BEFORE_EPOCH",), breaks="WholeLog"),
    Variant("subscription"),
    Variant("subscription", ("NO_WRITE_AFTER",), breaks="NoDoubleStart"),
    Variant("subscription", ("LAUNCH_BEFORE_COMMIT",), breaks="NoDoubleStart"),
    Variant("subscription", ("ACK_BEFORE_COMMIT",), breaks="NothingLost"),
    Variant("subscription", ("TRUST_LAUNCH_STREAM",), breaks="NoDoubleStart"),
    Variant("subscription", ("NO_WRITE_BEFORE",)),
)
