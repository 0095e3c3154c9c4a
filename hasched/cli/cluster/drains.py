"""The commands that take a host out of use and back: drain and undrain."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

import click

from hasched.cli.options.client import Deadline, json_option, with_client, with_client_and_deadline
from hasched.cli.output import terminal, wording
from hasched.cli.waiting import show_cluster_alerts, wait_while
from hasched.errors import Conflict, HaschedError

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.documents import DrainStatus

# Long enough for Mesos's offers to show the leader which tasks have nowhere to go.
SEARCH_SECONDS = 1.5


@click.command()
@click.argument("host")
@click.option("--wait", is_flag=True, help="Wait until only tasks with volumes are left.")
@click.option("--force", is_flag=True, help="Stop services' tasks now, even with nowhere to go.")
@json_option
@with_client_and_deadline
def drain(
    client: Client, host: str, wait: bool, force: bool, as_json: bool, deadline: Deadline
) -> None:
    """Start nothing new on a host, until `undrain`.

    Services move within their `update` limits, each task once it has somewhere to go. Batch tasks
    finish, and tasks with volumes stay.
    HOST is the name that `hasched status` shows.

    \b
    Example:
      hasched drain agent-7.example.org --wait
    """
    status = client.drain(host, force=force)
    if status.moving and not wait and not force:
        time.sleep(SEARCH_SECONDS)
        status = next((each for each in client.drains() if each.host == host), status)
    if not as_json:
        terminal.say(f"{host}: drained, until `hasched undrain {host}`")
        _show(status)
    if not (status.moving or status.finishing or status.staying):
        _check_name(client, host, must_exist=wait)

    def obstacle() -> str | None:
        nonlocal status
        if (latest := next((each for each in client.drains() if each.host == host), None)) is None:
            raise Conflict(f"{host} has been undrained meanwhile")
        status = latest
        if not status.moving and not status.finishing:
            return None
        counts = f"{host}: {status.moving} still to move, {status.finishing} still to finish"
        return "; ".join([counts, *(f"{job}: {why}" for job, why in status.blocked.items())])

    if wait:
        show_cluster_alerts(client)
        wait_while(obstacle, deadline)
    if as_json:
        terminal.print_json(status)
    elif wait:
        left = "only tasks with volumes are" if status.staying else "no task is"
        terminal.say(f"{host}: {left} left")


@click.command()
@click.argument("host")
@json_option
@with_client
def undrain(client: Client, host: str, as_json: bool) -> None:
    """Let tasks start on a drained host again. Those that moved away stay where they are.

    \b
    Example:
      hasched undrain agent-7.example.org
    """
    was_drained = any(each.host == host for each in client.drains())
    status = client.undrain(host)
    if as_json:
        terminal.print_json(status)
    else:
        terminal.say(f"{host}: takes tasks again" if was_drained else f"{host}: was not drained")


def _check_name(client: Client, host: str, *, must_exist: bool) -> None:
    """Warns of a host with no agent, which may be a typo or a host that has yet to join.

    With `must_exist` it is an error, since a script that waits is about to shut the host down.
    """
    alike = client.agents(q=host.partition(".")[0])
    if any(agent.host == host for agent in alike.agents):
        return
    problem = f"no agent is known on {host}; check the name for a typo, with `hasched agents`"
    if must_exist:
        raise HaschedError(problem)
    terminal.warn(problem)


def _show(status: DrainStatus) -> None:
    if status.moving:
        fate = "will be stopped now" if status.forced else "will move"
        terminal.say(f"  {wording.count(status.moving, 'service task')} {fate}")
    for job, why in status.blocked.items():
        terminal.say(f"  {job} is waiting: {why}; see `hasched why {job}`")
    if status.finishing:
        terminal.say(f"  {wording.count(status.finishing, 'batch task')} will finish there")
    for task_id in status.staying:
        terminal.say(f"  {task_id} will stay, with its volumes")
