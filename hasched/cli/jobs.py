"""The commands that act on one job: scale, trigger, stop, start and delete."""

import time

import click

from hasched.cli import terminal
from hasched.cli.options import Deadline, json_option, with_client, with_client_and_deadline
from hasched.cli.waiting import show_cluster_alerts, wait_until_settled
from hasched.client import Client
from hasched.errors import NotFound
from hasched.spec.job import MAX_INSTANCES

POLL_SECONDS = 0.1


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
@click.option("--wait", is_flag=True, help="Wait until that many tasks run.")
@json_option
@with_client_and_deadline
def scale(
    client: Client, job: str, instances: int, wait: bool, as_json: bool, deadline: Deadline
) -> None:
    """Change a service's number of instances, until the next `apply`.

    \b
    Example:
      hasched scale web 5 --wait
    """
    status = client.scale(job, instances)
    if not as_json:
        terminal.say(f"{job}: scaled to {instances}")
    went_well = not wait or _wait(client, job, None, deadline)
    if as_json:
        terminal.print_json(client.job(job) if wait else status)
    if not went_well:
        raise click.exceptions.Exit(1)


@click.command()
@click.argument("job")
@click.option("--wait", is_flag=True, help="Exit 0 only once the run has succeeded.")
@json_option
@with_client_and_deadline
def trigger(client: Client, job: str, wait: bool, as_json: bool, deadline: Deadline) -> None:
    """Start one more run of a batch job, at its present version.

    \b
    Example:
      hasched trigger ranks --wait
    """
    run = client.trigger(job)
    if not as_json:
        terminal.say(f"{job}: run {run.number} started")
    went_well = not wait or _wait(client, job, run.number, deadline)
    if as_json:
        terminal.print_json(client.run(job, run.number) if wait else run)
    if not went_well:
        raise click.exceptions.Exit(1)


@click.command()
@click.argument("job")
@click.option("--run", type=click.IntRange(min=1), help="Stop only this run of a batch job.")
@json_option
@with_client
def stop(client: Client, job: str, run: int | None, as_json: bool) -> None:
    """Stop a job's tasks, and keep it stopped until `start`.

    A batch job's open runs end for good.

    \b
    Example:
      hasched stop ranks --run 2
    """
    status = client.stop(job, run=run)
    if as_json:
        terminal.print_json(status)
    elif run:
        terminal.say(f"{job}: run {run} stopped")
    else:
        terminal.say(f"{job}: stopped, until `hasched start {job}`")


@click.command()
@click.argument("job")
@json_option
@with_client
def start(client: Client, job: str, as_json: bool) -> None:
    """Let a stopped service run again, or a stopped batch job have new runs.

    \b
    Example:
      hasched start web
    """
    status = client.start(job)
    if as_json:
        terminal.print_json(status)
    elif status.kind == "batch":
        terminal.say(f"{job}: may run again; `hasched trigger {job}` starts a run")
    else:
        terminal.say(f"{job}: started")


@click.command()
@click.argument("job")
@click.option("--wait", is_flag=True, help="Wait until the job is gone.")
@json_option
@with_client_and_deadline
def delete(client: Client, job: str, wait: bool, as_json: bool, deadline: Deadline) -> None:
    """Stop a job's tasks, and then forget it and its history.

    \b
    Example:
      hasched delete web --wait
    """
    status = client.delete(job)
    while wait and _exists(client, job):
        if deadline.has_passed():
            raise deadline.missed(f"{job} still has tasks; see `hasched status {job}`")
        time.sleep(POLL_SECONDS)
    if as_json:
        terminal.print_json(status)
    else:
        terminal.say(
            f"{job}: deleted" if wait else f"{job}: will be gone once its tasks have ended"
        )


def _wait(client: Client, job: str, run: int | None, deadline: Deadline) -> bool:
    show_cluster_alerts(client)
    return wait_until_settled(client, job, run, deadline)


def _exists(client: Client, job: str) -> bool:
    try:
        # A job of this name that is not being deleted is someone's new one.
        return client.job(job).deleting
    except NotFound:
        return False
