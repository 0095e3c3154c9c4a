"""The rules of a service with volumes and ports. Its workload purges no single rank."""

from collections.abc import Iterator
from itertools import pairwise

from chaos.judge.evidence import Evidence, Task
from chaos.judge.services import ready_tasks
from chaos.judge.verdict import Finding


def _services(evidence: Evidence) -> Iterator[tuple[str, list[Task]]]:
    """Each with the tasks that started."""
    for job, goal in evidence.jobs_with("volumes"):
        if goal.spec.get("ports"):
            yield job, [task for task in evidence.tasks_of[job] if task.starts]


def members_find_each_other(evidence: Evidence) -> Iterator[Finding]:
    """Each rank has one address for good, and a task knows those that its rank joined with."""
    for job, tasks in _services(evidence):
        addresses = {task.place[2]: task.starts[0].address for task in tasks}
        for task in tasks:
            start, at = task.starts[0], task.decided_at
            sizes = [goal.instances for goal in evidence.goals[job] if goal.since <= at]
            least = min(size for size in sizes if size > start.rank)
            is_right = all(
                address and address == addresses.get(rank, address)
                for rank, address in enumerate(start.peers)
            )
            if start.address != addresses[start.rank]:
                yield Finding(f"{task.id} had {start.address}, and not {addresses[start.rank]}")
            elif len(start.peers) < least or not is_right:
                yield Finding(f"{task.id} was told {start.peers}, but they are {addresses}")
            else:
                yield Finding()


def members_update_in_rank_order(evidence: Evidence) -> Iterator[Finding]:
    for job, tasks in _services(evidence):
        for task in tasks:
            for before, record in pairwise(task.stored):
                was_ready = record.state == "running" and not (record.unwell or before.stop_reason)
                if was_ready and record.stop_reason in ("updated", "restarted"):
                    passed_over = [
                        other.id
                        for other in ready_tasks(evidence, job, record.commit)
                        if other.place[2] < task.place[2]
                        if _is_outdated(evidence, other, record.at)
                    ]
                    yield Finding(f"{task.id} went before {passed_over}" if passed_over else "")


def _is_outdated(evidence: Evidence, task: Task, at: float) -> bool:
    job = task.place[0]
    restarts = evidence.asked("restart", job)
    goals = evidence.goals_between(job, at, at)
    return any(task.decided_at < each.since and each.by < at for each in restarts) or (
        bool(task.starts) and all(goal.revision > task.starts[0].revision for goal in goals)
    )


def stopped_ranks_stay_stopped(evidence: Evidence) -> Iterator[Finding]:
    for job, tasks in _services(evidence):
        for task in tasks if evidence.asked("stop rank", job) else ():
            goals = evidence.goals_between(job, task.decided_at, task.decided_at)
            is_stopped = all(task.place[2] in goal.stopped_ranks for goal in goals)
            yield Finding(f"{task.id} was launched for a stopped rank" if is_stopped else "")


def volumes_grow_once(evidence: Evidence) -> Iterator[Finding]:
    """A task's volume has at least its version's size, and that of a version that was applied."""
    for job, tasks in _services(evidence):
        for start in (task.starts[0] for task in tasks):
            wanted = evidence.goal_of(start).spec["volumes"][0]["size"]
            applied = (goal for goal in evidence.goals[job] if goal.since <= start.at)
            sizes = {goal.spec["volumes"][0]["size"] for goal in applied}
            is_right = start.volume_size >= wanted and start.volume_size in sizes
            yield Finding(
                "" if is_right else f"{start.task_id} had {start.volume_size} MiB for {wanted}"
            )
