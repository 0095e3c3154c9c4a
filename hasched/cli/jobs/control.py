"""The commands that act on any job, or on its runs: trigger, stop, start and delete."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import TYPE_CHECKING

import click

from hasched.cli.options.assignments import param_option
from hasched.cli.options.client import Deadline, json_option, with_client, with_client_and_deadline
from hasched.cli.options.namespace import in_namespace
from hasched.cli.output import terminal, wording
from hasched.cli.waiting import chain_wait_option, finish_with_run, wait_while
from hasched.errors import InvalidInput, NotFound
from hasched.spec.units import quote

if TYPE_CHECKING:
    from hasched.client import Client


def _read_time(_: click.Context, __: click.Parameter, text: str | None) -> datetime | None:
    try:
        return None if text is None else datetime.fromisoformat(text.upper())
    except ValueError:
        raise click.BadParameter(
            f"{quote(text or '')} is not a time; write it as in 2024-03-01, "
            "'2024-03-01 02:30' or 2024-03-01T02:30:00Z"
        ) from None


@click.command()
@click.argument("job")
@click.option(
    "--at",
    metavar="TIME",
    callback=_read_time,
    help="The past time to run for. With no zone, it is read in that of "
    "the schedule which starts the job or its chain, or in UTC.",
)
@param_option
@chain_wait_option
@json_option
@in_namespace
@with_client_and_deadline
def trigger(
    client: Client,
    job: str,
    at: datetime | None,
    params: dict[str, str],
    wait: bool,
    as_json: bool,
    deadline: Deadline,
) -> None:
    """Start one more run of a batch job, at its present version.

    Its tasks, and those of the jobs after it, get each --param as a variable, and --at as
    HASCHED_SCHEDULED_AT. Without --at, a run after one that did not succeed is for the same time,
    and the jobs after it then go on. It runs every rank; `retry` runs only those that failed.

    \b
    Examples:
      hasched trigger ranks --wait
      hasched trigger invoice --param CUSTOMER=acme
      hasched trigger report --at '2024-03-01 02:30'
    """
    if at and at.tzinfo is None:
        status = client.job(job)
        zone = status.timezone or status.spec.get("schedule", {}).get("timezone", "UTC")
        at = _in_zone(at, zone)
    run = client.trigger(job, at=at, params=params)
    if not as_json:
        repeated = None if at else run.scheduled_at
        time = f", again for {wording.local_time(repeated)}" if repeated else ""
        terminal.say(f"{job}: {wording.new_run(run.number, client.job(job))}{time}")
    finish_with_run(client, run, deadline, wait=wait, as_json=as_json)


def _in_zone(time: datetime, name: str) -> datetime:
    from zoneinfo import ZoneInfo

    zone = ZoneInfo(name)
    first, second = (time.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    clocks_go_forward = (second.utcoffset() or timedelta()) - (first.utcoffset() or timedelta())
    if clocks_go_forward > timedelta():
        raise InvalidInput(
            f"there was no {time:%Y-%m-%d %H:%M} in {name}, as the clocks went forward. Give "
            f"another time, or an offset, as in {first.isoformat()}"
        )
    terminal.remark(f"--at has no zone, so it is read in {name}: {first.isoformat()}")
    if clocks_go_forward:
        terminal.remark(f"That time came twice. The second was {second.isoformat()}.")
    return first


@click.command()
@click.argument("job")
@click.option("--run", type=click.IntRange(min=1), help="Stop only this run of a batch job.")
@click.option("--rank", type=click.IntRange(min=0), help="Stop only this rank of a service.")
@click.option("--force", is_flag=True, help="With --rank, even beyond `max_unavailable`.")
@json_option
@in_namespace
@with_client
def stop(
    client: Client, job: str, run: int | None, rank: int | None, force: bool, as_json: bool
) -> None:
    """Stop a job's tasks, and keep it stopped until `start`.

    A batch job's backfill is cancelled, and its open runs end; `retry` takes one up again. A
    service's stopped rank keeps its volumes and ports, and counts as unavailable, so an update may
    wait for it.

    \b
    Examples:
      hasched stop ranks --run 2
      hasched stop zk --rank 1
    """
    if (run and rank is not None) or (force and rank is None):
        raise click.UsageError("Give --run for a batch job, or --rank, which alone takes --force.")
    before = client.run(job, run) if run else None
    status = client.stop(job, run=run, rank=rank, force=force)
    if as_json:
        terminal.print_json(status)
    elif before and before.ended_at:
        terminal.say(f"{job}: run {run} had ended already ({before.state})")
    elif run:
        terminal.say(f"{job}: run {run} stopped")
    elif rank is not None:
        terminal.say(f"{job}: rank {rank} stopped, until `hasched start {job} --rank {rank}`")
    else:
        terminal.say(f"{job}: stopped, until `hasched start {job}`")


@click.command()
@click.argument("job")
@click.option("--rank", type=click.IntRange(min=0), help="Start only this stopped rank.")
@json_option
@in_namespace
@with_client
def start(client: Client, job: str, rank: int | None, as_json: bool) -> None:
    """Let a stopped service run again, or a stopped batch job have new runs.

    Without --rank, it starts every stopped rank. It also releases runs that are held after a
    restore or an adoption. Their waiting ranks then start, although they may have run already.

    \b
    Example:
      hasched start web
    """
    status = client.start(job, rank=rank)
    if as_json:
        terminal.print_json(status)
    elif rank is not None:
        terminal.say(f"{job}: rank {rank} started")
    elif status.next_run_at:
        terminal.say(f"{job}: started; next run at {wording.moment(status.next_run_at)}")
    elif status.kind == "batch" and not status.counts.waiting:
        terminal.say(f"{job}: may run again; `hasched trigger {job}` starts a run")
    else:
        terminal.say(f"{job}: started")


@click.command()
@click.argument("job")
@click.option("--purge", is_flag=True, help="Also DESTROY its volumes and their data.")
@terminal.yes_option
@click.option("--force", is_flag=True, help="Even if other jobs name it in `needs` or `after`.")
@click.option("--wait", is_flag=True, help="Wait until the job is gone, and what is purged.")
@json_option
@in_namespace
@with_client_and_deadline
def delete(
    client: Client,
    job: str,
    purge: bool,
    yes: bool,
    force: bool,
    wait: bool,
    as_json: bool,
    deadline: Deadline,
) -> None:
    """Stop a job's tasks, and then forget it and its history.

    Its volumes are kept, and a new job of the same name gets them back. --purge destroys them,
    even after the job is gone, and asks first on a terminal.

    \b
    Example:
      hasched delete web --wait
    """
    volumes = [volume for volume in client.volumes(job) if volume.state != "releasing"]
    amount = wording.count(len(volumes), "volume")
    if volumes and purge:
        terminal.confirm_on_terminal(f"Destroy {amount} of {job}, and the data for good?", yes)
    status = client.delete(job, purge=purge, force=force)
    tell = terminal.remark if as_json else terminal.say
    if volumes and purge:
        tell(f"{job}: destroying {amount}; the data cannot be recovered")
    elif volumes:
        tell(f"{job}: its volumes are kept; `hasched delete --purge {job}` destroys {amount}")

    def obstacle() -> str | None:
        if _exists(client, job):
            return f"{job} is still being deleted; see `hasched status {job}`"
        if purge and any(volume.state == "releasing" for volume in client.volumes(job)):
            return f"Mesos has yet to release the volumes; see `hasched volumes {job}`"
        return None

    if wait:
        wait_while(obstacle, deadline)
    if as_json:
        terminal.print_json(status)
    else:
        terminal.say(
            f"{job}: deleted" if wait else f"{job}: will be gone once its tasks have ended"
        )


def _exists(client: Client, job: str) -> bool:
    try:
        # A job of this name that is not being deleted is someone's new one.
        return client.job(job).deleting
    except NotFound:
        return False
