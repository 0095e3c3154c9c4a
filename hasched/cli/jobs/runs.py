"""`hasched runs`, and the table of runs that `status` shows too."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from hasched.cli.options.client import json_option, with_client
from hasched.cli.options.namespace import in_namespace
from hasched.cli.output import terminal, wording

if TYPE_CHECKING:
    from datetime import datetime

    from hasched.client import Client
    from hasched.documents import JobStatus, RunStatus

_COLUMNS = (
    "RUN",
    "VERSION",
    "STATE",
    "SCHEDULED",
    "PARAMS",
    "STARTED",
    "QUEUED",
    "TOOK",
    "TASKS",
    "NOTE",
)


@click.command()
@click.argument("job")
@json_option
@in_namespace
@with_client
def runs(client: Client, job: str, as_json: bool) -> None:
    """List a batch job's runs, oldest first, and why any was skipped.

    QUEUED is how long a run waited for the one before it, and TOOK leaves that out.

    \b
    Example:
      hasched runs report
    """
    found = client.runs(job)
    if as_json:
        terminal.print_json(found)
    elif found:
        show_runs(client.job(job), found, last=len(found))
    else:
        terminal.remark(f"{job} has no runs.")


def show_runs(job: JobStatus, kept: list[RunStatus], *, last: int) -> None:
    rows = [_row(run, dequeued_at) for run, dequeued_at in _with_dequeue_times(job, kept)][-last:]
    optional, spare = ["SCHEDULED", "PARAMS", "QUEUED", "NOTE"], ["VERSION", "QUEUED", "STARTED"]
    terminal.table(_COLUMNS, rows, optional=optional, spare=spare)


def _with_dequeue_times(
    job: JobStatus, kept: list[RunStatus]
) -> Iterator[tuple[RunStatus, datetime | None]]:
    """Yields each run with the time at which it left the queue, or None if it never has."""
    schedule = job.spec.get("schedule")
    one_at_a_time = schedule is not None and schedule.get("overlap") != "allow"
    free_at, is_taken = None, False
    for run in kept:
        if run.retried_at:  # it has left its place in the line
            yield run, run.retried_at
            continue
        dequeued_at = max(run.started_at, free_at or run.started_at)
        is_behind = is_taken or (run.ended_at is not None and run.ended_at < dequeued_at)
        # A run that overlapped an earlier one is from a version that allowed that.
        if not one_at_a_time or (is_behind and run.state not in ("pending", "stopped")):
            yield run, run.started_at
        else:
            yield run, None if is_behind else dequeued_at
        is_taken |= run.ended_at is None
        free_at = max(dequeued_at, run.ended_at or dequeued_at)


def _row(run: RunStatus, dequeued_at: datetime | None) -> tuple[terminal.Cell, ...]:
    is_skipped = run.state == "skipped"
    has_queued = dequeued_at != run.started_at and not (is_skipped or run.retried)
    return (
        run.number,
        run.version,
        terminal.state("queued" if run.state == "pending" and not dequeued_at else run.state),
        wording.local_time(run.scheduled_at) if run.scheduled_at else None,
        wording.params(run.params) or None,
        f"{wording.span(dequeued_at)} ago" if dequeued_at else None,
        wording.span(run.started_at, dequeued_at or run.ended_at) if has_queued else None,
        wording.span(dequeued_at, run.ended_at)
        if dequeued_at and run.ended_at and not is_skipped
        else None,
        None if is_skipped else wording.progress(run.counts, "batch"),
        wording.run_notes(run),
    )
