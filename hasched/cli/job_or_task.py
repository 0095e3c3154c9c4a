"""Looks up an argument that is a job's name or a task's ID."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import click

from hasched.cli.options.namespace import go_to_job
from hasched.errors import NotFound

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.documents import TaskStatus

_T = TypeVar("_T")


def find_job_or_task(
    client: Client, name: str, ask: Callable[[str], _T]
) -> tuple[_T, TaskStatus | None]:
    """What `ask` says of the job of that name, or else of the job of the task with that ID.

    The client is then in that job's namespace.
    """
    no_job = ""
    if not is_task_id(name):
        try:
            return ask(go_to_job(client, name)), None
        except NotFound as error:
            no_job = f"{error}; no task has that ID either"
    try:
        task = client.task(name)
    except NotFound as no_task:
        client.namespace = None
        if any(stray.id == name for stray in client.strays()):
            raise NotFound(f"{name} is a stray, with no record; see `hasched strays`") from None
        raise NotFound(no_job or str(no_task)) from None
    client.namespace = task.namespace
    return ask(task.full_job), task


def is_task_id(name: str) -> bool:
    """Whether it cannot be a job's name, since a namespace has no dot."""
    return "." in name.partition("@")[2]


def refuse_filters(task: TaskStatus, **filters: object) -> None:
    """Refuses flags that filter a job's tasks, when the argument is a single task."""
    if given := [f"--{name}" for name, value in filters.items() if value is not None]:
        raise click.UsageError(
            f"{task.id} is one task; leave out {' and '.join(given)}, "
            f"or name its job, {task.full_job}."
        )
