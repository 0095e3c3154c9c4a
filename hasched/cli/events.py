"""`hasched events`: what has happened, and with -f what happens next."""

import os

import click

from hasched.cli import terminal
from hasched.cli.escaping import as_one_line
from hasched.cli.options import json_option, with_client
from hasched.client import Client
from hasched.documents import Event
from hasched.errors import NotFound

KIND_WIDTH = len("cluster.tearing_down")


@click.command()
@click.argument("job", required=False)
@click.option("-f", "--follow", is_flag=True, help="Go on with new events, across any failover.")
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(0, 1000),
    default=40,
    metavar="COUNT",
    help="How many past events to show, up to 1000.  [default: 40]",
)
@json_option
@with_client
def events(client: Client, job: str | None, follow: bool, limit: int, as_json: bool) -> None:
    """Show what has happened to the cluster, or to one job, oldest first.

    With --json, each line is one event. Times are local.

    \b
    Examples:
      hasched events web
      hasched events -f -n 0 --json
    """
    page = client.events(job=job, limit=limit or 1)
    if not page.events and job is not None:
        try:
            client.job(job)
        except NotFound as error:
            if not follow:
                raise
            terminal.remark(f"Following all the same, though {error}.")
    if not page.events and not follow and not as_json:
        terminal.remark("No events are kept.")
    shown = page.events if limit else []
    if shown and shown[0].id < page.complete_from and not as_json:
        terminal.remark("Of the oldest events only the milestones are kept, and none of tasks.")
    for event in shown:
        _show(event, as_json)
    if follow:
        for event in client.follow_events(after=page.cursor, job=job):
            _show(event, as_json)


def _show(event: Event, as_json: bool) -> None:
    """Not by way of rich, which could not keep up with a busy cluster."""
    if as_json:
        terminal.print_json(event, indent=None)
        return
    kind = as_one_line(event.kind).ljust(KIND_WIDTH)
    if event.alarming and not os.environ.get("NO_COLOR"):
        kind = click.style(kind, fg="red", bold=True)
    click.echo(f"{event.at.astimezone():%Y-%m-%d %H:%M:%S}  {kind}  {as_one_line(event.summary)}")
