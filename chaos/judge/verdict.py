"""Sums up the findings: a verdict for each promise, and whether the run passes."""

from dataclasses import dataclass
from typing import Literal

from chaos.history import Answered, ClusterSeen, FaultLanded, History, TaskStarted
from chaos.judge.evidence import Evidence
from chaos.judge.promises import PROMISES


@dataclass(frozen=True)
class Verdict:
    promise: str
    examined: int
    violations: list[str]
    excused: list[str]

    @property
    def outcome(self) -> Literal["held", "broken", "unknown"]:
        """With nothing examined, a promise has been neither kept nor broken."""
        return "broken" if self.violations else "held" if self.examined else "unknown"


@dataclass(frozen=True)
class Judgement:
    verdicts: list[Verdict]
    shortcomings: list[str]  # why the run shows nothing, whatever the verdicts
    unknown_outcomes: int  # tries of a request that ended with no answer; these break no promise

    @property
    def violations(self) -> list[str]:
        return [f"{v.promise}: {text}" for v in self.verdicts for text in v.violations]

    @property
    def passed(self) -> bool:
        return not self.violations and not self.shortcomings


def judge(history: History) -> Judgement:
    evidence = Evidence(history)
    verdicts = []
    for promise, check in PROMISES.items():
        findings = list(check(evidence))
        violations = [finding.broken for finding in findings if finding.broken]
        excused = [finding.excused for finding in findings if finding.excused]
        verdicts.append(Verdict(promise, len(findings), violations, excused))
    needs = {
        "no fault landed": history.of(FaultLanded),
        "no task started": history.of(TaskStarted),
        "no request was answered": any(evidence.answers.values()),
        "the end of the run was not seen": history.of(ClusterSeen),
    }
    unknown = sum(answer.status is None for answer in history.of(Answered))
    return Judgement(verdicts, [lack for lack, found in needs.items() if not found], unknown)
