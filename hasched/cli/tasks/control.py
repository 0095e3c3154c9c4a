"""The commands about single tasks: kill and abandon."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from hasched.cli.options.client import json_option, with_client
from hasched.cli.options.namespace import in_namespace
from hasched.cli.output import terminal
from hasched.errors import InvalidInput, NotFound

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.documents import TaskStatus


@click.command()
@click.argument("task")
@json_option
@in_namespace
@with_client
def kill(client: Client, task: str, as_json: bool) -> None:
    """Stop a task. Its rank is placed again, with no retry used.

    `hasched status JOB` lists the IDs of a job's tasks.

    \b
    Example:
      hasched kill TASK_ID
    """
    try:
        _show(client.kill(task), as_json)
    except NotFound:
        if not _is_job(client, task):
            raise
        job = client.full_name(task)
        raise NotFound(
            f"{job} is a job, not a task; stop it with `hasched stop {job}`, "
            f"or find a task's ID with `hasched status {job}`"
        ) from None


@click.command()
@click.argument("task")
@json_option
@in_namespace
@with_client
def abandon(client: Client, task: str, as_json: bool) -> None:
    """Declare a task of unknown fate lost, so that its rank can go on.

    If its agent is cut off rather than dead, the task may still be running: make sure first.

    \b
    Example:
      hasched abandon TASK_ID
    """
    _show(client.abandon(task), as_json)


def _is_job(client: Client, name: str) -> bool:
    try:
        client.job(name)
    except (InvalidInput, NotFound):
        return False
    return True


def _show(task: TaskStatus, as_json: bool) -> None:
    if as_json:
        terminal.print_json(task)
    else:
        terminal.say(f"{task.id}: ", terminal.state(task.state))
