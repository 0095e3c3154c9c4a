"""What a judge concludes: its findings, a verdict for each promise, and whether the run passes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self


@dataclass(frozen=True)
class Finding:
    broken: str = ""
    excused: str = ""  # it fell within one of the limits that the docs state


@dataclass(frozen=True)
class Verdict:
    promise: str
    examined: int
    violations: list[str]
    excused: list[str]

    @classmethod
    def of(cls, promise: str, findings: Iterable[Finding]) -> Self:
        found = list(findings)
        violations = [finding.broken for finding in found if finding.broken]
        return cls(promise, len(found), violations, [f.excused for f in found if f.excused])

    @property
    def outcome(self) -> Literal["held", "broken", "unknown"]:
        """With nothing examined, a promise has been neither kept nor broken."""
        return "broken" if self.violations else "held" if self.examined else "unknown"


@dataclass(frozen=True)
class Judgement:
    verdicts: list[Verdict]
    shortcomings: list[str]  # why the run shows nothing, whatever the verdicts
    unknown_outcomes: int = 0  # tries of a request that got no answer; these break no promise

    @property
    def violations(self) -> list[str]:
        return [f"{v.promise}: {text}" for v in self.verdicts for text in v.violations]

    @property
    def passed(self) -> bool:
        return not self.violations and not self.shortcomings
