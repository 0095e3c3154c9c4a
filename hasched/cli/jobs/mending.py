"""The commands that mend a run: retry and mark-succeeded."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import click

from hasched.cli.options.client import Deadline, json_option, with_client, with_client_and_deadline
from hasched.cli.options.namespace import in_namespace
from hasched.cli.output import terminal, wording
from hasched.cli.waiting import chain_wait_option, finish_with_run
from hasched.spec.units import quote

if TYPE_CHECKING:
    from hasched.client import Client

MAX_RANKS = 100_000


@click.command()
@click.argument("job")
@click.option("--run", type=click.IntRange(min=1), help="This run, and not the latest.")
@chain_wait_option
@json_option
@in_namespace
@with_client_and_deadline
def retry(
    client: Client, job: str, run: int | None, wait: bool, as_json: bool, deadline: Deadline
) -> None:
    """Run only the ranks that have not succeeded, of a run that failed or was stopped.

    The run keeps its number, its time and its parameters, and gets the job's present version. A
    gang runs again as a whole. Once the run has succeeded, the jobs after it go on.

    \b
    Examples:
      hasched retry transform --wait
      hasched retry transform --run 41
    """
    status = client.retry(job, run=run)
    if not as_json:
        ranks = wording.count(status.counts.wanted - status.counts.succeeded, "rank")
        time = f", for {wording.local_time(status.scheduled_at)}" if status.scheduled_at else ""
        terminal.say(
            f"{job}: run {status.number} goes on with {ranks} of {status.counts.wanted:,}, "
            f"at version {status.version}{time}"
        )
    finish_with_run(client, status, deadline, wait=wait, as_json=as_json)


def _read_ranks(_: click.Context, __: click.Parameter, words: tuple[str, ...]) -> list[int]:
    ranks: set[int] = set()
    for part in " ".join(words).replace(",", " ").split() or [""]:
        found = re.fullmatch("([0-9]{1,9})(?:-([0-9]{1,9}))?", part)
        if not found or not (span := range(int(found[1]), int(found[2] or found[1]) + 1)):
            raise click.BadParameter(f"{quote(part)} is no rank, and no range such as 0-17")
        ranks.update(span[: MAX_RANKS + 1])
        if len(ranks) > MAX_RANKS:
            raise click.BadParameter(f"one command marks at most {MAX_RANKS:,} ranks")
    return sorted(ranks)


@click.command("mark-succeeded")
@click.argument("job")
@click.argument("ranks", nargs=-1, required=True, callback=_read_ranks)
@click.option("--run", type=click.IntRange(min=1), help="This run, and not the held or latest one.")
@json_option
@in_namespace
@with_client
def mark_succeeded(
    client: Client, job: str, ranks: list[int], run: int | None, as_json: bool
) -> None:
    """Take ranks as succeeded, so that they do not run. It cannot be undone.

    It is for ranks that you know have done their work, as after a restore. A rank whose task is
    still there is refused. Once every rank has succeeded, the jobs after the run go on.

    \b
    Example:
      hasched mark-succeeded transform 0-11,14
    """
    status = client.mark_succeeded(job, ranks, run=run)
    if as_json:
        terminal.print_json(status)
        return
    terminal.say(f"{job} run {status.number}: {wording.progress(status.counts, 'batch')}")
    if status.held and status.counts.succeeded + status.counts.failed < status.counts.wanted:
        terminal.remark(f"The other ranks stay held until `hasched start {job}`.")
