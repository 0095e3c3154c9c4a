"""`hasched logs`: chooses the tasks whose output to show, and decides when following is over."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from hasched.cli import terminal, wording
from hasched.cli.options import Deadline, with_client_and_deadline
from hasched.cli.samples import present_tasks
from hasched.cli.task_output import Layout, OutputCopier, Stream
from hasched.errors import NotFound, Unavailable

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.documents import JobStatus, TaskStatus

POLL_SECONDS = 0.3


@click.command()
@click.argument("name", metavar="JOB")
@click.option("--rank", type=click.IntRange(min=0), help="Only this rank.")
@click.option("--run", type=click.IntRange(min=1), help="This run, not the latest.")
@click.option("--attempt", type=click.IntRange(min=1), help="This attempt of each rank.")
@click.option("--stderr", is_flag=True, help="Show stderr, not stdout.")
@click.option(
    "-n", "--tail", metavar="N", type=click.IntRange(min=0), help="Start with the last N lines."
)
@click.option("-f", "--follow", is_flag=True, help="Go on until the run ends or the service stops.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each piece.")
@with_client_and_deadline
def logs(
    client: Client,
    name: str,
    rank: int | None,
    run: int | None,
    attempt: int | None,
    stderr: bool,
    tail: int | None,
    follow: bool,
    as_json: bool,
    deadline: Deadline,
) -> None:
    """Show what each rank's live task has printed, or else its last.

    With several ranks, each line starts with its own. A rank that a service has been scaled
    down from is shown only with --rank.

    \b
    Example:
      hasched logs web --rank 0 --stderr --tail 20 -f
    """
    job = client.job(name)
    number = job.run if run is None else client.run(name, run).number

    def list_tasks() -> list[TaskStatus]:
        tasks = client.tasks(name, run=number, rank=rank)
        if job.kind == "service" and rank is None:
            # Asked each time, as the service may be scaled while it is followed.
            size = _size(client.job(name))
            tasks = [task for task in tasks if task.rank < size]
        return [task for task in tasks if attempt in (None, task.attempt)]

    kept = list_tasks()
    latest = present_tasks(kept)
    several = rank is None and max(len(latest), _size(job)) > 1
    layout: Layout = "json" if as_json else "ranks" if several else "plain"
    stream: Stream = "stderr" if stderr else "stdout"
    copier = OutputCopier(client, {stream: sys.stdout}, layout)
    if tail is not None:
        copier.skip_to_tail(latest.values(), tail)
    if follow:
        earlier = {task.id for task in kept if task is not latest[task.rank]}
        _follow(
            copier,
            lambda: [task for task in list_tasks() if task.id not in earlier],
            lambda: _is_over(client, name, number),
            deadline,
        )
    elif latest:
        copier.copy(latest.values(), last_time=True)
        failed = [task for task in latest.values() if task.state == "failed"]
        if failed and not stderr and not as_json:
            task = failed[0]
            terminal.remark(f"Rank {task.rank} failed; see `{wording.logs_command(task)}`.")
    else:
        raise NotFound(f"{name} has no such task, or none yet; see `hasched status {name}`")
    if copier.unreadable:
        raise click.exceptions.Exit(1)


def _size(job: JobStatus) -> int:
    return int(job.spec["instances"]) if job.instances is None else job.instances


def _follow(
    copier: OutputCopier,
    list_tasks: Callable[[], list[TaskStatus]],
    is_over: Callable[[], bool],
    deadline: Deadline,
) -> None:
    is_cut_off = False
    while not deadline.has_passed():
        try:
            # Asked first, so that the list holds every task there will be.
            over = is_over()
            tasks = list_tasks()
            copier.copy(tasks, last_time=False)
        except Unavailable:
            # The tasks outlive the outage, and so does this.
            if not is_cut_off:
                copier.end_line()
                terminal.remark("No leader answers; still trying.")
            is_cut_off = True
        else:
            is_cut_off = False
            if over and all(task.ended_at for task in tasks):
                return
        time.sleep(POLL_SECONDS)
    raise deadline.missed("the job goes on")


def _is_over(client: Client, job: str, run: int | None) -> bool:
    status = client.job(job) if run is None else client.run(job, run)
    return status.state in ("succeeded", "failed", "stopped", "skipped")
