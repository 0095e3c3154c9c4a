"""The rules of a batch rank that goes wrong: where it is tried again, and when its time is up."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from chaos.history import (
    AttemptStored,
    EpochRaised,
    FaultLanded,
    HostClosed,
    HostListed,
    VolumesSeen,
)
from chaos.judge.evidence import Evidence, Task, seconds
from chaos.judge.sharing.accounts import claimant_of, claims_at, cost_of, is_live, spec_of
from chaos.judge.verdict import Finding

# After a fault, a leader may need this long to be offered every agent again.
SETTLES_IN_S = 5.0
# A batch rank waits this long for another host, and then takes any.
WAITS_FOR_S = 60.0


def retries_go_elsewhere(evidence: Evidence) -> Iterator[Finding]:
    """Judged only while some host has failed no task, is open, has room, and is in sight."""
    if evidence.asked("drain") or evidence.history.of(HostClosed):
        return
    faults = [fault for fault in evidence.history.of(FaultLanded) if fault.name != "break host"]
    for (job, run, _), tasks in evidence.ranks.items():
        spec = evidence.goals[job][0].spec
        if not run or spec.get("gang") or spec.get("constraints"):
            continue
        started = sorted((task for task in tasks if task.starts), key=lambda task: task.decided_at)
        for failed, retry in pairwise(started):
            at = retry.decided_at
            is_calm = not any(f.at <= at <= f.at + f.lasts_s + SETTLES_IN_S for f in faults)
            # A rank that a user has retried begins afresh.
            asked = evidence.retries_of(job, run)
            if (
                is_calm
                and not any(each.since <= at for each in asked)
                and _has_failed(failed)
                and at < failed.ended_at + WAITS_FOR_S
                and _sound_hosts(evidence, at) - _full_hosts(evidence, retry)
            ):
                is_back = retry.starts[0].host == failed.starts[0].host
                yield Finding(f"{retry.id} went back to where it had failed" if is_back else "")


def _sound_hosts(evidence: Evidence, at: float) -> set[str]:
    since = max((e.at for e in evidence.history.of(EpochRaised) if e.at <= at), default=0)
    records = [record for record in evidence.history.of(AttemptStored) if record.at <= at]
    placed = (task.stored[0] for task in evidence.tasks.values() if task.stored)
    used = {record.host for record in placed if since <= record.at < at}
    return used - {record.host for record in records if record.state in ("failed", "lost")}


def _full_hosts(evidence: Evidence, retry: Task) -> set[str]:
    """Borrowers may never leave, and a job that has evicted some takes the room that it claimed."""
    if not evidence.asked("define"):
        return set()
    hosts, commit = evidence.history.of(HostListed), retry.stored[0].commit
    claims = [*claims_at(evidence, commit - 1).values(), *claims_at(evidence, commit).values()]
    if any(claimant_of(claim) == retry.place[0] for claim in claims):
        return {host.host for host in hosts}
    used = Counter[str]()
    for task in evidence.tasks.values():
        if task is not retry and is_live(task, commit):
            used[task.stored[0].host] += cost_of(spec_of(evidence, task))["cpus"]
    for seen in evidence.history.of(VolumesSeen)[-1:]:
        for label, name in seen.hosts.items():
            job, rank, _ = label.split(".", 2)
            if not any(
                is_live(task, commit) for task in evidence.ranks.get((job, 0, int(rank)), ())
            ):
                used[name] += cost_of(evidence.goals[job][0].spec)["cpus"]
    needed = cost_of(spec_of(evidence, retry))["cpus"]
    full = {host.host for host in hosts if used[host.host] + needed > host.cpus * 1000}
    return full | {host for claim in claims for host in claim.hosts}


def _has_failed(task: Task) -> bool:
    was_stopped = any(record.stop_reason for record in task.stored)
    return task.end is not None and task.end.how == "failed" and not was_stopped


def timeouts_end_ranks(evidence: Evidence) -> Iterator[Finding]:
    """No rank waits for the operator, even if its task's host never comes back."""
    for job, goal in evidence.jobs_with("timeout"):
        for task in evidence.tasks_of[job]:
            resumed_at = max((each.by for each in evidence.asked("resume")), default=0)
            due_at = max(task.decided_at, resumed_at) + 10 * seconds(goal.spec["timeout"])
            is_stuck = any(
                before.state == "unreachable" and not before.stop_reason
                for before, record in pairwise(task.stored)
                if record.stop_reason == "abandoned" and record.at > due_at
            )
            yield Finding(f"{task.id} held its rank until it was abandoned" if is_stuck else "")
