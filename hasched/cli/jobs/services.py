"""The commands that change what a service runs: scale, restart, promote and rollback."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from hasched.cli.options.client import Deadline, json_option, with_client_and_deadline
from hasched.cli.options.namespace import in_namespace
from hasched.cli.output import terminal
from hasched.cli.waiting import show_cluster_alerts, wait_for_chain, wait_for_service
from hasched.spec.values import MAX_INSTANCES

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.documents import JobStatus

_wait_option = click.option("--wait", is_flag=True, help="Exit 0 only once it has rolled out.")


class _ScaleCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            # To click, a negative number looks like an option.
            if error.option_name[1:].isdigit():
                ctx.fail("INSTANCES is the number to have, so it cannot be negative.")
            raise


@click.command(cls=_ScaleCommand)
@click.argument("job")
@click.argument("instances", type=click.IntRange(0, MAX_INSTANCES))
@click.option("--wait", is_flag=True, help="Wait until that many tasks are ready.")
@json_option
@in_namespace
@with_client_and_deadline
def scale(
    client: Client, job: str, instances: int, wait: bool, as_json: bool, deadline: Deadline
) -> None:
    """Change a service's number of instances, until the next `apply`.

    \b
    Example:
      hasched scale web 5 --wait
    """
    _report(client, client.scale(job, instances), f"scaled to {instances}", wait, as_json, deadline)


@click.command()
@click.argument("job")
@_wait_option
@json_option
@in_namespace
@with_client_and_deadline
def restart(client: Client, job: str, wait: bool, as_json: bool, deadline: Deadline) -> None:
    """Replace a service's tasks, within its `update` limits.

    \b
    Example:
      hasched restart web --wait
    """
    status = client.restart(job)
    message = "stopped, so there is nothing to restart" if status.stopped else "restarting"
    _report(client, status, message, wait, as_json, deadline)


@click.command()
@click.argument("job")
@_wait_option
@json_option
@in_namespace
@with_client_and_deadline
def promote(client: Client, job: str, wait: bool, as_json: bool, deadline: Deadline) -> None:
    """Let the version of a service's canaries go on to its other ranks.

    \b
    Example:
      hasched promote web --wait
    """
    status = client.promote(job)
    _report(client, status, f"version {status.version} promoted", wait, as_json, deadline)


@click.command()
@click.argument("job")
@click.option(
    "--to",
    metavar="VERSION",
    type=click.IntRange(min=1),
    help="[default: during a rollout the stable version, else the previous]",
)
@_wait_option
@json_option
@in_namespace
@with_client_and_deadline
def rollback(
    client: Client, job: str, to: int | None, wait: bool, as_json: bool, deadline: Deadline
) -> None:
    """Go back to an earlier version, by making a new one like it.

    For a batch job, that changes the runs to come, and any that is stuck.

    \b
    Example:
      hasched rollback web --to 3 --wait
    """
    status = client.rollback(job, to=to)
    restored = status.rollout.restores if status.rollout else to or status.version - 2
    message = f"rolled back to version {restored}, as version {status.version}"
    _report(client, status, message, wait, as_json, deadline)


def _report(
    client: Client, job: JobStatus, message: str, wait: bool, as_json: bool, deadline: Deadline
) -> None:
    if not as_json:
        terminal.say(f"{job.full_name}: {message}")
    went_well = True
    if wait:
        show_cluster_alerts(client)
        if job.kind == "service":
            went_well = wait_for_service(client, job, deadline)
        elif job.run and client.run(job.full_name, job.run).version == job.version:
            went_well = wait_for_chain(client, job.full_name, job.run, deadline, set())
    if as_json:
        terminal.print_json(client.job(job.full_name) if wait else job)
    if not went_well:
        raise click.exceptions.Exit(1)
