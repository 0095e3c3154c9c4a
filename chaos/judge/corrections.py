"""The promise that a job which could not run gets going once its file is corrected."""

import math
from collections.abc import Iterator
from itertools import pairwise

from chaos.history import ClusterSeen, Healed
from chaos.judge.evidence import Evidence, Goal
from chaos.judge.room import fits_nowhere
from chaos.judge.verdict import Finding

# From when nothing else stands in its way. Mesos and a new leader may need half of it to recover.
WITHIN_S = 45.0


def corrections_take_effect(evidence: Evidence) -> Iterator[Finding]:
    if not evidence.history.of(ClusterSeen):
        return
    for job, goals in evidence.goals.items():
        for position, (wrong, right) in enumerate(pairwise(goals), 1):
            if _cannot_run(evidence, wrong) and _is_to_run(evidence, job, goals[position:]):
                yield _gets_going(evidence, job, right)


def _cannot_run(evidence: Evidence, goal: Goal) -> bool:
    return bool(goal.spec["env"].get("CHAOS_FLAW")) or fits_nowhere(evidence, goal)


def _is_to_run(evidence: Evidence, job: str, goals: list[Goal]) -> bool:
    """Whether the first of these goals is a correction that has work to do, and is not undone."""
    right = goals[0]
    if right.by == math.inf or any(_cannot_run(evidence, goal) for goal in goals):
        return False
    if not right.is_batch:
        revisions = [version.revision for version in evidence.versions[job]]
        is_rolled_back = right.may_roll_back and revisions[-1] < right.revision
        return all(goal.wanted for goal in goals) and not is_rolled_back
    return any(
        records[0].at < right.since and not any(r.ended and r.at <= right.by for r in records)
        for records in evidence.runs[job].values()
    )


def _gets_going(evidence: Evidence, job: str, right: Goal) -> Finding:
    tasks = evidence.tasks_of[job]
    times = [s.at for task in tasks for s in task.starts if s.revision >= right.revision]
    if right.is_batch:  # a launch that is lost with its agent can use up the rank's only try
        lost = (task for task in tasks if not task.starts and task.may_have_failed)
        times += [task.decided_at for task in lost if task.decided_at > right.since]
    started_at = min(times, default=math.inf)
    # Faults, a pause, a drain and an unreachable task in its rank can each hold it up.
    clearances = [healed.at for healed in evidence.history.of(Healed)]
    for action in ("resume", "undrain", "abandon"):
        clearances += [request.by for request in evidence.requests[action]]
    waited_s = started_at - max([right.by, *clearances])
    if waited_s <= WITHIN_S:
        return Finding()
    outcome = "never ran" if started_at == math.inf else f"waited {waited_s:.0f} s"
    return Finding(f"job {job} was corrected to revision {right.revision}, which {outcome}")
