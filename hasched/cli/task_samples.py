"""Fetches a few of a job's tasks, at a cost that does not grow with the job."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hasched.errors import NotFound

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.documents import TaskPage, TaskStatus

MAX_TASKS_SHOWN = 25
# Up to this many, all of a job's tasks are looked at.
MAX_TASKS_READ = 500
MAX_OF_A_TROUBLED_STATE = 5
MAX_PAST_TASKS_SHOWN = 5

_TROUBLED_STATES = ("unreachable", "failed", "lost")


def first_tasks(client: Client, job: str, limit: int, **filters: str | int | None) -> TaskPage:
    """One page of a job's tasks. `Client.tasks` would fetch every page."""
    from hasched.client.connection import path_of
    from hasched.documents import TaskPage

    return client._get(path_of("jobs", job, "tasks"), TaskPage, limit=limit, **filters)


def present_tasks(oldest_first: list[TaskStatus]) -> dict[int, TaskStatus]:
    """Each rank's latest live task, or else its latest. A task can outlive its replacement."""
    latest = {task.rank: task for task in oldest_first}
    return latest | {task.rank: task for task in oldest_first if task.ended_at is None}


def as_members(
    tasks: list[TaskStatus], name: str, *, is_step: bool, failed: bool
) -> list[TaskStatus]:
    """Each task that has this init step or sidecar, with that one's ID and state for its own."""
    of_kind = [(task, each) for task in tasks for each in (task.init if is_step else task.sidecars)]
    named = [(task, member) for task, member in of_kind if member.name == name]
    what = "init step" if is_step else "sidecar"
    if not named:
        others = ", ".join(dict.fromkeys(member.name for _, member in of_kind)) or "none"
        raise NotFound(f"{tasks[0].full_job} has no {what} {name!r}; it has: {others}")
    runs = [(task, member.last_failure if failed else member) for task, member in named]
    keys = ("id", "state", "exit_code", "started_at", "ended_at")
    found = [t.model_copy(update={k: getattr(run, k) for k in keys}) for t, run in runs if run]
    if not found:
        raise NotFound(f"the sidecar {name!r} has no failure on record")
    return found


def tasks_to_show(
    client: Client, job: str, **filters: str | int | None
) -> tuple[list[TaskStatus], int]:
    """Picks the tasks for `hasched status` to show, sorted by rank, and counts all tasks.

    Each rank's current task is preferred to its earlier ones, and then failing tasks to healthy
    ones.
    """
    page = first_tasks(client, job, MAX_TASKS_READ, **filters)
    tasks = {task.id: task for task in page.tasks}
    if page.next and not filters.get("state"):
        for state in _TROUBLED_STATES:
            more = first_tasks(client, job, MAX_OF_A_TROUBLED_STATE, **filters | {"state": state})
            tasks |= {task.id: task for task in more.tasks}
    in_order = sorted(tasks.values(), key=lambda task: (task.rank, task.launched_at))
    present = present_tasks(in_order)

    def is_past(task: TaskStatus) -> bool:
        return task.ended_at is not None and present[task.rank] is not task

    def display_priority(task: TaskStatus) -> tuple[bool, bool, bool, float]:
        is_trouble = task.state in _TROUBLED_STATES or task.healthy is False or task.ready_problem
        age = -task.launched_at.timestamp() if task.ended_at else 0
        return is_past(task), not is_trouble, task.ended_at is not None, age

    most = MAX_TASKS_SHOWN
    if not filters.get("state"):
        most = min(most, sum(not is_past(task) for task in in_order) + MAX_PAST_TASKS_SHOWN)
    chosen = {task.id for task in sorted(in_order, key=display_priority)[:most]}
    return [task for task in in_order if task.id in chosen], page.total or len(tasks)
