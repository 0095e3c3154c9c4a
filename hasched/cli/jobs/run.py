"""`hasched run`: runs a command as a batch job, and shows its output until it ends."""

from __future__ import annotations

import os
import signal
import sys
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from hasched.cli.causes import show_cause
from hasched.cli.jobs.run_options import job_keys, job_options
from hasched.cli.options.client import Deadline, with_client_and_deadline
from hasched.cli.options.namespace import go_to_job, in_namespace
from hasched.cli.output import terminal, wording
from hasched.cli.tasks.output_copier import Layout, OutputCopier
from hasched.cli.waiting import (
    ProgressLines,
    first_wait_reason,
    show_cluster_alerts,
    wait_through_outages,
)
from hasched.errors import Conflict, HaschedError, NotFound, Unavailable
from hasched.spec.names import short_name

if TYPE_CHECKING:
    from hasched.client.client import Client, Progress
    from hasched.documents import TaskStatus
    from hasched.spec.job import Job

# No progress is shown before this, so a quick command prints only its own output.
QUIET_SECONDS = 3.0


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1)
@job_options
@click.option("--name", metavar="NAME", help="A name that no job has.  [default: run-RANDOM]")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each piece.")
@in_namespace
@with_client_and_deadline
def run(
    client: Client,
    command: tuple[str, ...],
    name: str | None,
    as_json: bool,
    deadline: Deadline,
    **options: object,
) -> None:
    """Run a command as a batch job, show its output, and exit 0 if every rank succeeded.

    Output that cannot be shown is an error too. One argument runs in a shell, and several do not.
    Ctrl-C and --timeout stop the job. It is kept afterwards, for `status` and `logs`.

    \b
    Examples:
      hasched run --cpus 2 -- python3 -c 'print(6 * 7)'
      hasched run -n 4 -- 'echo rank $HASCHED_RANK on $HASCHED_HOST'
      hasched run --image shop/web:1.10 --secret DB_PASSWORD=db-main --set timeout=1h -- ./migrate
    """
    from hasched.spec.job import parse_job

    keys = job_keys(command, options)
    name = go_to_job(client, f"run-{os.urandom(4).hex()}" if name is None else name)
    job = parse_job(
        {"name": short_name(name), "namespace": client.namespace, "kind": "batch", **keys}
    )
    with suppress(NotFound):
        client.job(name)
        raise Conflict(f"there is already a job named {name}; delete it or choose another name")
    show_cluster_alerts(client)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    layout: Layout = "json" if as_json else "ranks" if job.instances > 1 else "plain"
    errors = sys.stdout if as_json else sys.stderr
    copier = OutputCopier(client, {"stdout": sys.stdout, "stderr": errors}, layout)
    seen: dict[str, TaskStatus] = {}
    try:
        outcome = _watch(client, job, copier, seen, deadline)
    except (KeyboardInterrupt, BrokenPipeError):
        _stop(client, name, copier)
        raise
    except _TimedOut as late:
        # Asked first, since a stopped job waits for nothing.
        wait = first_wait_reason(client, late.last_seen)
        _stop(client, name, copier)
        raise deadline.missed(wait.detail if wait else f"see `hasched status {name}`") from None
    if outcome.state != "succeeded":
        copier.end_line()
        terminal.remark(wording.summary(outcome))
        show_cause(client, name, 1, with_output=False)
        raise click.exceptions.Exit(1)
    if lost := _count_forgotten_ranks(job, seen.values(), copier):
        copier.end_line()
        raise HaschedError(
            f"{name} succeeded, but the output of {wording.count(lost, 'rank')} is missing or "
            "cut short: the tasks' records left the history before it was read"
        )
    if copier.has_given_up:
        copier.end_line()
        raise HaschedError(
            f"{name} succeeded, but some of its output could not be read; try `hasched logs {name}`"
        )


def _count_forgotten_ranks(job: Job, seen: Iterable[TaskStatus], copier: OutputCopier) -> int:
    """How many ranks of a run that succeeded had a task that was not copied to its end."""
    by_rank = defaultdict(list)
    for task in seen:
        by_rank[task.rank].append(task)
    # A gang's ranks are on the same attempt, but may be stopped when one of them ends.
    last_try = max((task.attempt for tasks in by_rank.values() for task in tasks), default=0)

    def is_whole(tasks: list[TaskStatus]) -> bool:
        attempts = {task.attempt for task in tasks if copier.has_finished(task)}
        has_last = last_try in attempts if job.gang else any(t.state == "succeeded" for t in tasks)
        return has_last and len(attempts) == max(task.attempt for task in tasks)

    return job.instances - sum(map(is_whole, by_rank.values()))


class _TimedOut(Exception):
    def __init__(self, last_seen: Progress | None) -> None:
        self.last_seen = last_seen


def _watch(
    client: Client, job: Job, copier: OutputCopier, seen: dict[str, TaskStatus], deadline: Deadline
) -> Progress:
    """Runs the job to its end, and puts each of its tasks in `seen`."""
    last_seen: Progress | None = None
    lines = ProgressLines(QUIET_SECONDS)

    def copy_output(*, last_time: bool) -> None:
        tasks = client.tasks(job.full_name, run=1)
        seen.update((task.id, task) for task in tasks)
        copier.copy(tasks, last_time=last_time)

    def show_output(status: Progress) -> None:
        nonlocal last_seen
        last_seen = status
        # After an outage, a later poll copies the output that was missed.
        with suppress(Unavailable):
            copy_output(last_time=False)
        if status.state not in ("pending", "running") or not lines.is_due() or copier.is_mid_line:
            return
        summary = wording.summary(status)
        if wait := first_wait_reason(client, status):
            lines.show(f"{summary}; {wait.detail}", (summary, wait.reason))
        elif job.instances > 1:  # one rank's output is progress enough
            lines.show(summary)

    client.apply(job, rerun=True)  # else the name of an expired job would start no run
    try:
        outcome = wait_through_outages(client, job.full_name, 1, deadline, show_output)
    except TimeoutError:
        raise _TimedOut(last_seen) from None
    copy_output(last_time=True)
    return outcome


def _stop(client: Client, job: str, copier: OutputCopier) -> None:
    try:
        client.stop(job)
    except NotFound:
        return  # Interrupted before it was created.
    except Unavailable as error:
        raise HaschedError(f"{job} may still run; try `hasched stop {job}`: {error}") from None
    copier.end_line()
    terminal.remark(f"Stopped {job}.")
