"""The rare branches that a long run must reach, each known by the trace that it leaves.

A simulator that has stopped reaching one would go on passing, and show nothing about it.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from chaos.history import Asked, CallSent, EpochRaised, History, RolesCalled
from chaos.judge.evidence import Evidence
from chaos.judge.services import ROLLING
from chaos.judge.sharing.accounts import (
    Amounts,
    Definition,
    cost_of,
    definitions,
    is_wanted,
    namespace_of,
    spec_of,
    tasks_in,
    use_of,
)

# The branch, and how the line that a replica logs on taking it begins.
_LOGGED = {
    "takeover after a crash": "leading: crash",
    "takeover after silence": "leading: silence",
    "takeover of a vacancy": "leading: vacancy",
    "handover": "handed over",
    "handover for want of Mesos": "handing over to a standby that reaches Mesos",
    "write refused by the fence": "no longer leading: epoch",
    "write past its deadline": "no longer leading: a write went unanswered",
    "commit of several entries": "commit of several entries",
    "append found stored on its resend": "refused NODE_EXISTS",
    "compaction": "log compacted",
    "standby overtaken by compaction": "reading the store afresh",
    "stream taken by another subscriber": "no subscription to Mesos: Framework failed over",
    "master found deposed": "no subscription to Mesos: another master leads",
    "stream dropped to void a launch": "no subscription to Mesos: the master does not know",
    "attempt that never started": "task lost: never_started",
    "attempt lost with its agent": "task lost: agent_lost",
    "unreachable attempt given up": "gave up on unreachable task",
    "attempt that a master disowns": "task unreachable: unknown_to_master",
    "sign of life after the end": "task shows life after its end",
    "attempt abandoned": "task lost: abandoned",
    "update of a forgotten task": "stray task",
    "stray adopted": "stray adopted",
    "stray killed": "stopping stray: kill_requested",
    "unreachable stray replaced": "stopping stray: replaced",
    "held run released": "run released",
    "stuck run corrected": "run updated",
    "finished job expired": "job expired",
    "failing agent avoided": "avoiding agent",
    "task stopped for its timeout": "stopping task: timed_out",
    "scale-down": "stopping task: scaled_down",
    "version that keeps crashing": "version keeps crashing",
    "rolling update": "stopping task: updated",
    "surge": "starting a replacement",
    "rolling restart": "stopping task: restarted",
    "canaries promoted": "canaries promoted",
    "rollout overdue": "rollout overdue",
    "automatic rollback": "rolling back",
    "manual rollback": "job rolled back",
    "task ended by its health check": "task killed: unhealthy",
    "restart for a moved service": "stopping task: dependency_moved",
    "gang broken up": "stopping task: gang_broken",
    "gang ended by its leader": "stopping task: gang_ended",
    "gang tried again": "gang tries again",
    "agents claimed for a gang": "gang claims agents",
    "instant missed": "run skipped: missed",
    "instant skipped for an overlap": "run skipped: overlap",
    "run skipped by a stopped job": "run skipped: job_stopped",
    "run replaced by the next": "stopping task: superseded",
    "run skipped after a failure": "run skipped: upstream_failed",
    "volume not made": "volume not made",
    "volume released": "volume released",
    "release of a volume refused": "cannot release volume yet",
    "task lost with its executor": "task failed: executor_lost",
    "task moved off a closed host": "stopping task: drained",
    "task killed by an agent's drain": "task killed: agent_drained",
    "pause": "paused",
    "room claimed by eviction": "room claimed: preempted",
    "room claimed from stopping tasks": "room claimed: tasks_are_stopping",
    "claim lapsed": "claim lapsed: room_not_offered",
    "place in a quota given up": "place in the quota given up",
    "room taken by a rival framework": "rival takes room",
    "teardown": "The framework has been torn down",
}
_OF_SHARING = (
    "borrower evicted",
    "lower priority evicted",
    "service evicted",
    "gang evicted",
    "gang as claimant",
    "volume as claimant",
    "eviction across roles",
    "eviction for a replacement",
    "claim used by the next leader",
    "replacement under a full quota",
    "quota lowered below use",
)
BRANCHES = (
    *_LOGGED,
    "kill repeated",
    "executor shut down",
    "update acknowledged twice",
    "offers merged for a claim",
    "offer handed back for another role",
    *_OF_SHARING,
)


def branches_taken(history: History, logged: Counter[str]) -> list[str]:
    lines = [line for line, count in logged.items() if count]
    taken = [name for name, start in _LOGGED.items() if any(s.startswith(start) for s in lines)]
    calls = Counter((call.kind, call.task_id, call.uuid) for call in history.of(CallSent))
    seen = {
        "kill repeated": any(n > 1 for (kind, _, _), n in calls.items() if kind == "kill"),
        "executor shut down": any(kind == "shutdown" for kind, _, _ in calls),
        "update acknowledged twice": any(n > 1 for (_, _, uuid), n in calls.items() if uuid),
        "offers merged for a claim": any(call.offers > 1 for call in history.of(CallSent)),
        "offer handed back for another role": _has_switched_roles(history),
    }
    taken += [name for name, found in seen.items() if found]
    if any(asked.step.action == "define" for asked in history.of(Asked)):
        evidence = Evidence(history)
        taken += sorted({*_of_evictions(evidence), *_of_quotas(evidence)})
    return taken


def _has_switched_roles(history: History) -> bool:
    """One step suppresses a role that has only just been revived, and revives another."""
    return any(
        (one.kind, other.kind, one.at) == ("suppress", "revive", other.at)
        and any(
            c.kind == "revive" and one.at - 1 < c.at < one.at and set(c.roles) & set(one.roles)
            for c in history.of(RolesCalled)
        )
        for one, other in pairwise(history.of(RolesCalled))
    )


def _of_evictions(evidence: Evidence) -> Iterator[str]:
    for task in evidence.tasks.values():
        if not (record := task.eviction):
            continue
        victim, claimant = spec_of(evidence, task), evidence.goals[record.preempted_by][0].spec
        is_own = namespace_of(task.place[0]) == namespace_of(record.preempted_by)
        yield "lower priority evicted" if is_own else "borrower evicted"
        tasks = [each for each in evidence.tasks_of[record.preempted_by] if each.stored]
        heirs = [each for each in tasks if each.stored[0].commit > record.commit][:1]
        roles = {call.role for each in (task, *heirs) for call in each.calls} - {""}
        epochs = [raised.at for raised in evidence.history.of(EpochRaised)]
        found = {
            "service evicted": victim["kind"] == "service",
            "gang evicted": victim.get("gang"),
            "gang as claimant": claimant.get("gang"),
            "volume as claimant": claimant.get("volumes"),
            "eviction across roles": len(roles) > 1,
            "eviction for a replacement": any(
                is_wanted(old, record.commit - 1)
                for each in heirs
                for old in evidence.ranks[each.place]
            ),
            "claim used by the next leader": any(
                record.at < at < each.decided_at for at in epochs for each in heirs
            ),
        }
        yield from (name for name, is_so in found.items() if is_so)


def _of_quotas(evidence: Evidence) -> Iterator[str]:
    def use(namespace: str, at: float) -> Amounts:
        tasks = (t for t in tasks_in(evidence, namespace) if t.decided_at <= at < t.ended_at)
        return use_of((task, cost_of(spec_of(evidence, task))) for task in tasks if task.starts)

    for each in evidence.asked("define"):
        used = use(each.step.spec["name"], each.by)
        if Definition(each.step.spec).passed("limit", used, used):
            yield "quota lowered below use"
    for tasks in evidence.ranks.values():
        for old, new in pairwise(task for task in tasks if task.starts):
            if old.stored[-1].stop_reason in ROLLING:
                name, at = namespace_of(new.place[0]), new.decided_at
                cost = cost_of(spec_of(evidence, new))
                if definitions(evidence, name, at, at)[-1].passed(
                    "limit", use(name, at) + cost, cost
                ):
                    yield "replacement under a full quota"
