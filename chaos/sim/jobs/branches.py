"""The rare branches that a long run must reach, each known by the trace that it leaves.

A simulator that has stopped reaching one would go on passing, and show nothing about it.
"""

from collections import Counter

from chaos.history import CallSent, History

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
    "teardown": "The framework has been torn down",
}
BRANCHES = (*_LOGGED, "kill repeated", "executor shut down", "update acknowledged twice")


def branches_taken(history: History, logged: Counter[str]) -> list[str]:
    lines = [line for line, count in logged.items() if count]
    taken = [name for name, start in _LOGGED.items() if any(s.startswith(start) for s in lines)]
    calls = Counter((call.kind, call.task_id, call.uuid) for call in history.of(CallSent))
    seen = {
        "kill repeated": any(n > 1 for (kind, _, _), n in calls.items() if kind == "kill"),
        "executor shut down": any(kind == "shutdown" for kind, _, _ in calls),
        "update acknowledged twice": any(n > 1 for (_, _, uuid), n in calls.items() if uuid),
    }
    return taken + [name for name, found in seen.items() if found]
