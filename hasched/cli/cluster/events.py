"""`hasched events`: what has happened, and with -f what happens next."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from hasched.cli.options.client import Deadline, json_option, with_client_and_deadline
from hasched.cli.options.namespace import in_namespace_or_all
from hasched.cli.output import terminal
from hasched.errors import NotFound

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.documents import Event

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
@in_namespace_or_all
@with_client_and_deadline
def events(
    client: Client, job: str | None, follow: bool, limit: int, as_json: bool, deadline: Deadline
) -> None:
    """Show what has happened to a namespace's jobs, or to one job, oldest first.

    With no namespace chosen, it shows the events of `default` and of the cluster itself.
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
    if not follow:
        return
    try:
        for event in client.follow_events(page.cursor, job, timeout=deadline.remaining()):
            _show(event, as_json)
    except TimeoutError:
        raise deadline.missed("events go on") from None


def _show(event: Event, as_json: bool) -> None:
    if as_json:
        terminal.print_json(event, indent=None)
        return
    colour = "red" if event.alarming else None
    kind = terminal.Styled(event.kind.ljust(KIND_WIDTH), colour, bold=event.alarming)
    terminal.say(f"{event.at.astimezone():%Y-%m-%d %H:%M:%S}  ", kind, f"  {event.summary}")
