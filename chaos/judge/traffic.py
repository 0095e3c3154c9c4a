"""The rules of `stop_delay` and of the leader's `ready` checks."""

from collections.abc import Iterator
from itertools import pairwise

from chaos.history import AttemptStored, TaskProbed
from chaos.judge.evidence import Evidence, Task, seconds
from chaos.judge.verdict import Finding

DEFAULT_STOP_DELAY = "5s"
ROUNDING_S = 1e-3


def tasks_leave_discovery_first(evidence: Evidence) -> Iterator[Finding]:
    """It goes by true time, so no leader's clock and no failover can excuse an early kill."""
    for job, _ in evidence.jobs_with("ports"):
        specs = [goal.spec for goal in evidence.goals[job] if goal.spec]
        delay_s = min(seconds(spec.get("stop_delay", DEFAULT_STOP_DELAY)) for spec in specs)
        for task in evidence.tasks_of[job] if delay_s else ():
            kills = [call.at for call in task.calls if call.kind == "kill"]
            stop = _stop_while_ready(task) if kills and not task.place[1] else None
            if stop and not _had_no_use_for_a_delay(task, stop, min(kills)):
                had_s = min(kills) - stop.at
                is_early = had_s < delay_s - ROUNDING_S
                yield Finding(f"{task.id} was killed {had_s:.2f} s after its stop" * is_early)


def _stop_while_ready(task: Task) -> AttemptStored | None:
    stops = (now for before, now in pairwise(task.stored) if _is_ready(before) and now.stop_reason)
    return next(stops, None)


def _had_no_use_for_a_delay(task: Task, stop: AttemptStored, killed_at: float) -> bool:
    """It was unhealthy, lost or signalled already, or the store that had its stop was lost."""
    meanwhile = (record for record in task.stored if stop.at <= record.at <= killed_at)
    return (
        stop.stop_reason == "unhealthy"
        or any(record.state != "running" for record in meanwhile)
        or any(each.state == "TASK_KILLING" and each.at <= killed_at for each in task.updates)
        or task.restored_at < float("inf")
    )


def readiness_follows_the_checks(evidence: Evidence) -> Iterator[Finding]:
    """A task becomes ready only after a pass, and unready only after enough failures in a row."""
    probes = evidence.history.of(TaskProbed)
    for job, goal in evidence.jobs_with("ready"):
        check = goal.spec["ready"]
        if "command" in check or "health" in goal.spec:
            continue
        for task in (task for task in evidence.tasks_of[job] if task.starts):
            own = [probe for probe in probes if probe.address == task.starts[0].address]
            own = [probe for probe in own if probe.at >= task.decided_at]
            for before, record in pairwise(task.stored):
                if before.unwell != record.unwell:
                    said = "".join(
                        "+" if each.passed else "-" for each in own if each.at <= record.at
                    )
                    needed = "+" + "-" * check["failures"] if record.unwell else "+"
                    what = (
                        f"{task.id} became {'unready' if record.unwell else 'ready'} for no cause"
                    )
                    yield Finding("" if needed in said else what)


def _is_ready(record: AttemptStored) -> bool:
    return record.state == "running" and not record.unwell and not record.stop_reason
