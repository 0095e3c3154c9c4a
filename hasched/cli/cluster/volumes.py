"""`hasched volumes`: lists persistent volumes, and destroys one."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from hasched.cli.job_or_task import is_task_id
from hasched.cli.options.client import Deadline, json_option, with_client_and_deadline
from hasched.cli.options.namespace import (
    check_namespace_exists,
    count_elsewhere,
    in_namespace_or_all,
    remark_on_others,
)
from hasched.cli.output import terminal, wording
from hasched.cli.waiting import wait_while
from hasched.errors import NotFound

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.documents import VolumeStatus


# Not a group, since that would take a job's name for a subcommand.
@click.command()
@click.argument("words", metavar="[JOB | TASK | purge ID]", nargs=-1)
@click.option("--wait", is_flag=True, help="With purge, wait until Mesos has released it.")
@terminal.yes_option
@json_option
@in_namespace_or_all
@with_client_and_deadline
def volumes(
    client: Client, words: tuple[str, ...], wait: bool, yes: bool, as_json: bool, deadline: Deadline
) -> None:
    """List persistent volumes, also those of deleted jobs.

    `purge` DESTROYS the data of one rank's volumes, if no task uses them. On a terminal, it asks
    first.

    \b
    Examples:
      hasched volumes db
      hasched volumes purge VOLUME_ID --wait
    """
    if len(words) == 2 and words[0] == "purge":
        terminal.confirm_on_terminal(f"Destroy the volume {words[1]!r} and its data?", yes)
        _purge(client, words[1], wait, as_json, deadline)
        return
    if len(words) > 1 or wait or yes:
        raise click.UsageError(
            "Give one job's name, or `purge ID`, which alone takes --wait and --yes."
        )
    name = words[0] if words else None
    found = [] if name and is_task_id(name) else client.volumes(name)
    if words == ("purge",) and not found:  # else it is a job's name
        raise click.UsageError("`purge` takes a volume's ID; `hasched volumes` lists them.")
    if name and not found:
        with suppress(NotFound):
            task = client.task(name)
            client.namespace = task.namespace
            found = [each for each in client.volumes(task.full_job) if each.id == task.volume_id]
    if not name and not found:
        check_namespace_exists(client)
    if as_json:
        terminal.print_json(found)
        return
    unlisted = 0 if name else count_elsewhere(client, found, client.volumes)
    if found:
        show_volumes(found)
    else:
        where = " in default" if unlisted else ""
        terminal.remark(f"{name} has no volumes." if name else f"There are no volumes{where}.")
    remark_on_others(unlisted, "volume")


def show_volumes(found: Iterable[VolumeStatus]) -> None:
    rows = [
        (
            volume.id,
            volume.full_job,
            volume.rank,
            terminal.state(volume.state),
            volume.host,
            volume.role,
            wording.span(volume.created_at),
            wording.pairs({path: wording.size(size) for path, size in volume.sizes.items()}),
            wording.pairs(volume.ports) or None,
        )
        for volume in found
    ]
    terminal.table(
        ("ID", "JOB", "RANK", "STATE", "HOST", "ROLE", "AGE", "SIZES", "PORTS"),
        rows,
        optional=["PORTS"],
        spare=["ROLE", "AGE", "PORTS", "RANK", "JOB"],
    )


def _purge(client: Client, volume_id: str, wait: bool, as_json: bool, deadline: Deadline) -> None:
    volume = client.purge_volume(volume_id)
    client.namespace = volume.namespace

    def obstacle() -> str | None:
        is_there = any(each.id == volume.id for each in client.volumes(volume.full_job))
        return f"Mesos has yet to release it on {volume.host}" if is_there else None

    if wait:
        wait_while(obstacle, deadline)
    if as_json:
        terminal.print_json(volume)
    else:
        terminal.say(f"{volume.id}: {'destroyed' if wait else 'being destroyed'}, with its data")
