"""`hasched audit`: who has changed what."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from hasched.cli.options.client import json_option, with_client
from hasched.cli.options.namespace import in_namespace_or_all
from hasched.cli.output import terminal

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.documents import Event


@click.command()
@click.argument("job", required=False)
@click.option("--by", metavar="TOKEN", help="Only the changes by the token with this name.")
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(min=1),
    default=40,
    metavar="COUNT",
    help="How many of the latest changes to show.  [default: 40]",
)
@json_option
@in_namespace_or_all
@with_client
def audit(client: Client, job: str | None, by: str | None, limit: int, as_json: bool) -> None:
    """Show who has changed what, oldest first. The record outlives deleted jobs.

    Times are local.

    \b
    Examples:
      hasched audit web
      hasched audit --namespace shop --by shop-ci -n 1000
    """
    found = client.audit(job=job, by=by, limit=limit + 1)
    shown = found[-limit:]
    if len(found) > limit:
        terminal.remark(f"These are the last {limit:,}; a higher --limit shows earlier ones.")
    if as_json:
        terminal.print_json(shown)
    elif shown:
        terminal.table(("TIME", "TOKEN", "KIND", "CHANGE"), map(_row, shown), spare=["KIND"])
    else:
        terminal.remark("No such change is on record.")


def _row(event: Event) -> tuple[terminal.Cell, ...]:
    change = event.summary.removesuffix(f" (by {event.by})")
    return f"{event.at.astimezone():%Y-%m-%d %H:%M:%S}", event.by, event.kind, change
