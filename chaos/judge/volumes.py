"""The rules of volumes, judged by what tasks found on them and by what the agents still hold."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise, product

from chaos.history import AgentsSeen, VolumeDestroyed
from chaos.judge.evidence import Evidence, Task
from chaos.judge.verdict import Finding


def data_stays(evidence: Evidence) -> Iterator[Finding]:
    destroyed = {fact.volume: fact.at for fact in evidence.history.of(VolumeDestroyed)}
    for job, _ in evidence.jobs_with("volumes"):
        started = [task for task in evidence.tasks_of[job] if task.starts]
        started.sort(key=lambda task: (task.place, task.starts[0].at))
        for task in started:
            volume = task.starts[0].volume
            gone_at = destroyed.get(volume, math.inf)
            if not volume:
                yield Finding(f"{task.id} ran with no volume")
            elif gone_at < math.inf and not _was_purged(evidence, task, gone_at):
                yield Finding(f"{volume} was destroyed with no purge")
            else:
                yield Finding(
                    f"{volume} went from under {task.id}" if gone_at < task.ended_at else ""
                )
        for before, task in pairwise(started):
            if before.place == task.place and not _was_purged(evidence, before, task.decided_at):
                is_lost = task.starts[0].found != before.id
                yield Finding(f"{task.id} did not find what {before.id} wrote" if is_lost else "")


def _was_purged(evidence: Evidence, user: Task, by: float) -> bool:
    purges = evidence.asked("purge", user.place[0])
    return any(user.decided_at <= purge.by and purge.since <= by for purge in purges)


def nothing_stays_reserved(evidence: Evidence) -> Iterator[Finding]:
    """A rank keeps one reservation, until its job is purged."""
    owners = tuple(f"{job}." for job, _ in evidence.jobs_with("volumes"))
    for seen in evidence.history.of(AgentsSeen):
        if left := [label for label in seen.reservations if not label.startswith(owners)]:
            yield Finding(f"jobs with no volumes leave reserved {left}")
    for (job, _), seen in product(evidence.jobs_with("volumes"), evidence.history.of(AgentsSeen)):
        held = [label for label in seen.reservations if label.startswith(f"{job}.")]
        purged_at = max((purge.since for purge in evidence.asked("purge", job)), default=-math.inf)
        allowed = int(evidence.asked("apply", job)[-1].by > purged_at)
        most = max(Counter(label.rsplit(".", 1)[0] for label in held).values(), default=0)
        yield Finding(f"{job} leaves reserved {held}" if most > allowed else "")
        destroyed = {fact.volume for fact in evidence.history.of(VolumeDestroyed)}
        for start in (start for task in evidence.tasks_of[job] for start in task.starts):
            if start.at < purged_at and start.volume not in destroyed:
                yield Finding(f"{start.volume} was purged, and is still there")
