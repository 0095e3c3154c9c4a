"""The drill's jobs, and the checks of what their tasks did.

The drill tests the scheduler, so it does not trust the scheduler's records alone. A task's output,
which its agent keeps, shows how often it started and whether the same process kept running.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from hasched.documents import TaskStatus

LONG_RANKS = 2
SHORT_RANKS = 6

_MARK = "hasched-drill"
_BEGIN = f'echo "{_MARK} began $HASCHED_TASK_ID $$"'
_END = f'echo "{_MARK} ended"'
# It ends by itself, in case the drill is killed before it can clean up.
_TICK = f'n=0; while [ $n -lt 3600 ]; do echo "{_MARK} tick"; sleep 1; n=$((n + 1)); done'


def long_job(prefix: str) -> dict[str, object]:
    """A job whose tasks must keep running through the failover."""
    return _job(f"{prefix}-long", f"{_BEGIN}; {_TICK}", instances=LONG_RANKS)


def short_job(prefix: str) -> dict[str, object]:
    """A job with some ranks that end, and some that wait, during the failover."""
    command = f"{_BEGIN}; sleep 1; {_END}"
    return _job(f"{prefix}-short", command, instances=SHORT_RANKS, parallelism=SHORT_RANKS // 2)


def late_job(prefix: str) -> dict[str, object]:
    """A job that is submitted to the new leader."""
    return _job(f"{prefix}-late", f"{_BEGIN}; {_END}", instances=1)


def _job(name: str, command: str, **keys: int) -> dict[str, object]:
    return {
        "name": name,
        "kind": "batch",
        "command": command,
        "resources": {"cpus": 0.05, "mem": 32},
        # With a retry, a task that is wrongly given up for lost shows as a second start.
        "retries": 1,
        "stop_grace": "1s",
        **keys,
    }


@dataclass(frozen=True)
class ObservedTask:
    """A task's record and its output. The output is None if the agent could not be read."""

    task: TaskStatus
    output: str | None

    def lines(self, verb: str) -> list[str]:
        printed = (self.output or "").splitlines()
        return [line for line in printed if line.startswith(f"{_MARK} {verb}")]


def not_run_once(observed_tasks: Sequence[ObservedTask], ranks: Mapping[str, int]) -> Iterator[str]:
    """A sentence for each rank of these jobs that did not run exactly once, and to its end."""
    by_rank = defaultdict(list)
    for observed in observed_tasks:
        by_rank[observed.task.full_job, observed.task.rank].append(observed)
    for job, count in ranks.items():
        for rank in range(count):
            tries, subject = by_rank[job, rank], f"rank {rank} of {job}"
            # A launch that Mesos refused is a task too, but it never ran.
            starts = sum(max(len(each.lines("began")), _has_started(each.task)) for each in tries)
            succeeded = [each for each in tries if each.task.state == "succeeded"]
            if starts != 1:
                yield f"{subject} started {starts} times"
            elif not succeeded:
                yield f"{subject} is {tries[-1].task.state}"
            elif succeeded[0].output is not None and not succeeded[0].lines("ended"):
                yield f"{subject} is recorded as succeeded, but its output stops short"


def interrupted(
    before: Sequence[ObservedTask],
    at_takeover: Sequence[ObservedTask],
    after: Sequence[ObservedTask],
) -> Iterator[str]:
    """A sentence for each long task that did not keep running as the same process."""
    midway, latest = ({each.task.id: each for each in seen} for seen in (at_takeover, after))
    for first in before:
        task_id = first.task.id
        if (last := latest.pop(task_id, None)) is None:
            yield f"{task_id} has been forgotten"
        elif last.task.state != "running":
            yield f"{task_id} is {last.task.state}"
        elif first.lines("began") and last.output and first.lines("began") != last.lines("began"):
            yield f"{task_id} has started again"
        elif not has_ticked(midway.get(task_id, first), last):
            yield f"{task_id} is recorded as running, but has printed nothing since the takeover"
    ranks = {each.task.rank: each.task.attempt for each in before}
    for extra in latest.values():
        if extra.task.attempt > ranks.get(extra.task.rank, 0):
            task = extra.task
            yield f"rank {task.rank} of {task.full_job} got another task, {task.id}"


def has_ticked(earlier: ObservedTask, later: ObservedTask) -> bool:
    """Whether the task has printed since. True if its output is missing, as the report notes."""
    if earlier.output is None or later.output is None:
        return True
    return len(later.lines("tick")) > len(earlier.lines("tick"))


def _has_started(task: TaskStatus) -> bool:
    return task.started_at is not None or task.state == "succeeded"
