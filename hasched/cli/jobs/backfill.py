"""`hasched backfill`: runs a batch job for each time in a past range."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import click

from hasched.cli.options.assignments import param_option
from hasched.cli.options.client import Deadline, json_option, with_client_and_deadline
from hasched.cli.options.namespace import in_namespace
from hasched.cli.output import terminal, wording
from hasched.cli.waiting import show_cluster_alerts, wait_while
from hasched.errors import Conflict

if TYPE_CHECKING:
    from datetime import datetime

    from hasched.client import Client
    from hasched.documents import BackfillStatus

MAX_FAILURES_NAMED = 5


@click.command()
@click.argument("job")
@click.option("--from", "first", metavar="DATE", help="The first date or time.")
@click.option("--to", "last", metavar="DATE", help="The last, which is included.  [default: now]")
@click.option(
    "--parallelism",
    type=int,
    metavar="N",
    default=1,
    help="How many times are under way at once, up to 50.  [default: 1]",
)
@click.option(
    "--rerun",
    type=click.Choice(["none", "failed", "all"]),
    default="none",
    help="Which times that have had a run are run again.  [default: none]",
)
@param_option
@click.option("--dry-run", is_flag=True, help="List the times, and start nothing.")
@click.option("--cancel", is_flag=True, help="Start no further time of the backfill under way.")
@click.option("--wait", is_flag=True, help="Exit 0 only once every time has succeeded.")
@json_option
@in_namespace
@with_client_and_deadline
def backfill(
    client: Client,
    job: str,
    first: str | None,
    last: str | None,
    parallelism: int,
    rerun: Literal["none", "failed", "all"],
    params: dict[str, str],
    dry_run: bool,
    cancel: bool,
    wait: bool,
    as_json: bool,
    deadline: Deadline,
) -> None:
    """Run a batch job, and the jobs after it, for each time of its schedule in a past range.

    A job with no schedule runs for each midnight in UTC. Dates are read in the schedule's zone.
    The cluster does the work, oldest time first, so the command need not stay. A time that has had
    a run is left alone, so the command is safe to repeat.

    \b
    Examples:
      hasched backfill extract --from 2024-03-01 --to 2024-03-31 --dry-run
      hasched backfill extract --from 2024-03-01 --to 2024-03-31 --parallelism 4 --wait
      hasched backfill extract --cancel
    """
    if cancel and (first or last or dry_run):
        raise click.UsageError("--cancel takes no range, and has no dry run.")
    if dry_run and wait:
        raise click.UsageError("A dry run starts nothing to wait for; leave --wait out.")
    if cancel:
        status = client.cancel_backfill(job)
    elif first:
        status = client.backfill(
            job, first, last, parallelism=parallelism, rerun=rerun, params=params, dry_run=dry_run
        )
    else:
        raise click.UsageError("Say where the range begins, with --from, as in 2024-03-01.")
    if wait:
        show_cluster_alerts(client)
        status = _wait(client, status, deadline)
    if as_json:
        terminal.print_json(status)
    elif dry_run:
        _show_plan(status)
    else:
        _report(status)
    if wait and not cancel and status.state != "succeeded":
        raise click.exceptions.Exit(1)


def _wait(client: Client, status: BackfillStatus, deadline: Deadline) -> BackfillStatus:
    job, number = status.full_job, status.number

    def obstacle() -> str | None:
        nonlocal status
        found = client.job(job)
        if found.fault:
            raise Conflict(f"the scheduler has set {job} aside: {found.fault}")
        if found.backfill is None or found.backfill.number != number:
            raise Conflict(f"another backfill of {job} has taken this one's place")
        status = found.backfill
        return f"{job}: backfill {wording.backfill(status)}" if status.state == "running" else None

    wait_while(obstacle, deadline)
    return status


def _show_plan(status: BackfillStatus) -> None:
    fates = {
        "would run": status.waiting,
        "is running": status.running,
        "has succeeded": status.succeeded,
        "has failed; --rerun failed runs it": status.failed,
    }
    rows = sorted((time, fate) for fate, times in fates.items() for time in times)
    terminal.table(("TIME", "PLAN"), [(_in_its_zone(status, time), fate) for time, fate in rows])
    terminal.say(
        f"{status.full_job}: {len(status.waiting):,} of {wording.count(len(rows), 'time')} "
        f"would run, {status.parallelism} at once"
    )


def _report(status: BackfillStatus) -> None:
    job = status.full_job
    terminal.say(f"{job}: backfill {wording.backfill(status)}")
    if status.failed:
        times = ", ".join(_in_its_zone(status, t) for t in status.failed[:MAX_FAILURES_NAMED])
        more = ", ..." if len(status.failed) > MAX_FAILURES_NAMED else ""
        terminal.remark(f"Failed: {times}{more}. Add `--rerun failed` to retry those.")
    if status.state == "running":
        terminal.remark(f"`hasched status {job}` shows how far it has come.")


def _in_its_zone(status: BackfillStatus, time: datetime) -> str:
    from zoneinfo import ZoneInfo

    return f"{time.astimezone(ZoneInfo(status.timezone)):%Y-%m-%d %H:%M:%S %Z}"
