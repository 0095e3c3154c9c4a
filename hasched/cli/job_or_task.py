"""Looks up an argument that is a job's name or a task's ID."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from hasched.errors import NotFound

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.documents import JobStatus, TaskStatus


def find_job_or_task(client: Client, name: str) -> tuple[JobStatus, TaskStatus | None]:
    """The job of that name, or else the task with that ID and its job."""
    try:
        return client.job(name), None
    except NotFound as error:
        task = find_task(client, name, error)
    return client.job(task.job), task


def find_task(client: Client, name: str, no_job: NotFound) -> TaskStatus:
    """Looks `name` up as a task's ID, after `no_job` has shown that it names no job."""
    try:
        return client.task(name)
    except NotFound:
        if any(stray.id == name for stray in client.strays()):
            raise NotFound(f"{name} is a stray, with no record; see `hasched strays`") from None
        raise NotFound(f"{no_job}; no task has that ID either") from None


def refuse_filters(task: TaskStatus, **filters: object) -> None:
    """Refuses flags that filter a job's tasks, when the argument is a single task."""
    if given := [f"--{name}" for name, value in filters.items() if value is not None]:
        raise click.UsageError(
            f"{task.id} is one task; leave out {' and '.join(given)}, or name its job, {task.job}."
        )
