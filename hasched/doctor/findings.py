"""Builds check results, limits how long checks take, and merges the results of several replicas."""

import asyncio
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass

from hasched.documents import Check

# Well below the time for which `hasched doctor` waits for one replica.
TIMEOUT_S = 4.0

_WORST_FIRST = ("failed", "warning", "skipped", "ok")
# The report's order, in which causes come before their effects.
_AREAS = ("host", "zookeeper", "store", "mesos", "replicas", "api", "scheduling", "namespaces")


@dataclass(frozen=True)
class Subject:
    """One thing that is checked, and the runbook that tells how to fix it."""

    name: str
    runbook: str | None = None

    def ok(self, detail: str) -> Check:
        return Check(name=self.name, result="ok", detail=detail)

    def skipped(self, why: str) -> Check:
        return Check(name=self.name, result="skipped", detail=why)

    def warning(self, detail: str, advice: str, runbook: str | None = None) -> Check:
        if page := runbook or self.runbook:
            advice = f"{advice} See docs/runbooks/{page}.md."
        return Check(name=self.name, result="warning", detail=detail, advice=advice)

    def failed(self, detail: str, advice: str, runbook: str | None = None) -> Check:
        return self.warning(detail, advice, runbook).model_copy(update={"result": "failed"})


def skip(subjects: Iterable[Subject], why: str) -> list[Check]:
    return [subject.skipped(why) for subject in subjects]


def has_failed(checks: Iterable[Check], subject: Subject) -> bool:
    return any(check.name == subject.name and check.result == "failed" for check in checks)


async def with_timeout(
    checking: Awaitable[list[Check]], on_timeout: list[Check], timeout_s: float | None = TIMEOUT_S
) -> list[Check]:
    """The results of `checking`, or `on_timeout` if it times out."""
    try:
        return await asyncio.wait_for(checking, timeout_s)
    except TimeoutError:
        return on_timeout


class Finding(Check):
    """A check's result, with the replicas that reported it."""

    seen_by: list[str]


def merge(found: Iterable[tuple[str | None, Check]]) -> list[Finding]:
    """Merges equal results from pairs of (replica, check), and sorts the worst first."""
    merged: dict[tuple[str, str, str], Finding] = {}
    for replica, check in found:
        key = check.name, check.result, check.detail
        finding = merged.setdefault(key, Finding(**check.model_dump(), seen_by=[]))
        if replica is not None:
            finding.seen_by = sorted({*finding.seen_by, replica})
    return sorted(merged.values(), key=_sort_key)


def _sort_key(finding: Finding) -> tuple[int, int, str]:
    area = finding.name.partition(".")[0]
    position = _AREAS.index(area) if area in _AREAS else len(_AREAS)
    return _WORST_FIRST.index(finding.result), position, finding.name


def listed(names: Iterable[str], most: int = 4) -> str:
    """Joins names with commas, and shortens a long list."""
    given = list(names)
    rest = f" and {len(given) - most:,} more" if len(given) > most else ""
    return ", ".join(given[:most]) + rest
