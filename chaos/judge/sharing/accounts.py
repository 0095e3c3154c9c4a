"""What tasks cost, and what their namespaces were allowed at each time."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from chaos.history import ClaimStored
from chaos.judge.evidence import Evidence, Task

Spec = dict[str, Any]
Amounts = Counter[str]  # thousandths, by resource

LIVE = ("launching", "running", "unreachable")


def namespace_of(job: str) -> str:
    return job.partition("@")[2] or "default"


def cost_of(spec: Spec, tasks: int = 1) -> Amounts:
    parts = [spec["resources"], spec.get("executor", {}).get("resources", {})]
    if members := [*spec.get("init", ()), *spec.get("sidecars", ())]:
        parts += [{"cpus": 0.1, "mem": 32, "disk": 10}, *(each["resources"] for each in members)]
    parts += [{"disk": volume["size"]} for volume in spec.get("volumes", ())]
    return total(
        Counter({name: round(n * 1000) * tasks for name, n in part.items()}) for part in parts
    )


def total(parts: Iterable[Amounts]) -> Amounts:
    return sum(parts, Counter())


def use_of(costs: Iterable[tuple[Task, Amounts]]) -> Amounts:
    """A surge may overlap, so each rank counts for the largest of its tasks."""
    by_rank: dict[tuple[str, int, int], Amounts] = {}
    for task, cost in costs:
        by_rank[task.place] = by_rank.get(task.place, Counter()) | cost
    return total(by_rank.values())


def spec_of(evidence: Evidence, task: Task) -> Spec:
    """By the task's own account, if it ever started."""
    if task.starts:
        return evidence.goal_of(task.starts[0]).spec
    placed, goals = task.stored[0], evidence.goals[task.place[0]]
    versions = evidence.versions[task.place[0]]
    revisions = [v.revision for v in versions if v.number == placed.version and v.at <= placed.at]
    return next((goal for goal in goals if goal.revision in revisions[-1:]), goals[0]).spec


def tasks_in(evidence: Evidence, namespace: str) -> list[Task]:
    jobs = (job for job in evidence.tasks_of if namespace_of(job) == namespace)
    return [task for job in jobs for task in evidence.tasks_of[job] if task.stored]


def is_live(task: Task, commit: int) -> bool:
    return (record := task.record(commit)) is not None and record.state in LIVE


def is_wanted(task: Task, commit: int) -> bool:
    """Whether its record had it live, and not to be stopped."""
    record = task.record(commit)
    return record is not None and record.state in LIVE and not record.stop_reason


def claims_at(evidence: Evidence, commit: float) -> dict[str, ClaimStored]:
    """By key, as they stood after that commit."""
    latest = {c.key: c for c in evidence.history.of(ClaimStored) if c.commit <= commit}
    return {key: claim for key, claim in latest.items() if not claim.deleted}


def claimant_of(claim: ClaimStored) -> str:
    return claim.key.partition("/")[0]


@dataclass(frozen=True)
class Definition:
    spec: Spec

    def passed(self, bound: str, use: Amounts, needed: Iterable[str]) -> list[str]:
        """The needed resources of which `use` is over the "limit" or the "guarantee"."""
        allowed = self.spec.get(bound, {})
        return [n for n in needed if use[n] > round(allowed.get(n, math.inf) * 1000, 0)]

    def guarantees_any(self, needed: Iterable[str]) -> bool:
        return not self.spec.get("guarantee", {}).keys().isdisjoint(needed)

    def guarantees(self, use: Amounts, needed: Amounts) -> bool:
        """Whether a task that `use` includes is within the guarantee. If not, it borrows."""
        return self.guarantees_any(needed) and not self.passed("guarantee", use, needed)


def definitions(evidence: Evidence, namespace: str, start: float, end: float) -> list[Definition]:
    """Those that may have held at some moment of that time."""
    asked = [each for each in evidence.asked("define") if each.step.spec["name"] == namespace]
    spans: list[tuple[float, Spec]] = [(-math.inf, {}), *((r.since, r.step.spec) for r in asked)]
    untils = [each.by for each in asked] + [math.inf]
    return [
        Definition(spec)
        for (since, spec), until in zip(spans, untils, strict=True)
        if since <= end and start <= until
    ]


def outranks(claimant: Spec, victim: Spec, definition: Definition) -> bool:
    """Within a namespace. At equal priority, work that needs the guarantee goes first."""
    lead = claimant.get("priority", 0) - victim.get("priority", 0)
    needs_guarantee = definition.guarantees_any(claimant["resources"])
    return bool(lead > 0 or (lead == 0 and needs_guarantee and not claimant.get("preemptible")))
