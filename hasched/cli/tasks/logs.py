"""`hasched logs`: chooses the tasks whose output to show, and decides when to stop following."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

import click

from hasched.cli.job_or_task import find_job_or_task, refuse_filters
from hasched.cli.options.client import Deadline, with_client_and_deadline
from hasched.cli.options.namespace import in_namespace
from hasched.cli.output import terminal, wording
from hasched.cli.task_samples import as_members, present_tasks
from hasched.cli.tasks.output_copier import Layout, OutputCopier, Stream
from hasched.errors import NotFound, Unavailable

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.documents import JobStatus, RunStatus, TaskStatus

POLL_SECONDS = 0.3


@click.command()
@click.argument("job_or_task", metavar="JOB|TASK")
@click.option("--rank", type=click.IntRange(min=0), help="Only this rank.")
@click.option("--run", type=click.IntRange(min=1), help="This run, not the latest.")
@click.option("--attempt", type=click.IntRange(min=1), help="This attempt of each rank.")
@click.option("--sidecar", metavar="NAME", help="Show this sidecar's output, not the command's.")
@click.option("--init", "step", metavar="NAME", help="Show this init step's output.")
@click.option("--failed", is_flag=True, help="With --sidecar: its last run that failed.")
@click.option("--stderr", is_flag=True, help="Show stderr, not stdout.")
@click.option(
    "-n", "--tail", metavar="N", type=click.IntRange(min=0), help="Start with the last N lines."
)
@click.option("-f", "--follow", is_flag=True, help="Go on until the run ends or the service stops.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each piece.")
@in_namespace
@with_client_and_deadline
def logs(
    client: Client,
    job_or_task: str,
    rank: int | None,
    run: int | None,
    attempt: int | None,
    sidecar: str | None,
    step: str | None,
    failed: bool,
    stderr: bool,
    tail: int | None,
    follow: bool,
    as_json: bool,
    deadline: Deadline,
) -> None:
    """Show what each rank's live task has printed, or else its last; or what one task has.

    With several ranks, each line starts with its own. A rank that a service has been scaled
    down from is shown only with --rank. Output that cannot be shown is an error.

    \b
    Examples:
      hasched logs web --rank 0 --stderr --tail 20 -f
      hasched logs web --sidecar shipper
    """
    if (sidecar and step) or (failed and not sidecar):
        raise click.UsageError("give either --init or --sidecar, and --failed only with --sidecar")
    job, only = find_job_or_task(client, job_or_task, client.job)
    name = job.full_name
    if only:
        refuse_filters(only, rank=rank, run=run, attempt=attempt)
    # Asked before the tasks are listed, so that the list holds each one that it counts.
    status = job if run is None else client.run(name, run)
    number = run or job.run
    seen: dict[str, TaskStatus] = {}

    def list_tasks() -> list[TaskStatus]:
        tasks = list_whole_tasks()
        if not (tasks and (sidecar or step)):
            return tasks
        return as_members(tasks, sidecar or step or "", is_step=bool(step), failed=failed)

    def list_whole_tasks() -> list[TaskStatus]:
        if only:
            return [client.task(only.id)]
        tasks = client.tasks(name, run=number, rank=rank)
        if job.kind == "service" and rank is None:
            # Asked each time, as the service may be scaled while it is followed.
            size = _size(client.job(name))
            tasks = [task for task in tasks if task.rank < size or task.id in seen]
        seen.update((task.id, task) for task in tasks)
        return [task for task in tasks if attempt in (None, task.attempt)]

    kept = list_tasks()
    latest = present_tasks(kept)
    several = not only and rank is None and max(len(latest), _size(job)) > 1
    layout: Layout = "json" if as_json else "ranks" if several else "plain"
    stream: Stream = "stderr" if stderr else "stdout"
    copier = OutputCopier(client, {stream: sys.stdout}, layout)
    if tail is not None:
        copier.skip_to_tail(latest.values(), tail)
    earlier = {task.id for task in kept if task is not latest[task.rank]}
    if follow:

        def is_over() -> bool:
            nonlocal status
            if only:
                return True
            status = client.job(name) if number is None else client.run(name, number)
            return status.state in ("succeeded", "failed", "stopped", "skipped")

        _follow(copier, lambda: [t for t in list_tasks() if t.id not in earlier], is_over, deadline)
    else:
        copier.copy(latest.values(), last_time=True)
        task = next((task for task in latest.values() if task.state == "failed"), None)
        if task and not (stderr or as_json or sidecar or step):
            terminal.remark(f"Rank {task.rank} failed; see `{wording.logs_command(task)}`.")
    if not only:
        chosen = [t for t in seen.values() if attempt in (None, t.attempt) and t.id not in earlier]
        whole = [] if sidecar or step else chosen
        lost = {task.rank for task in whole if not copier.has_finished(task)}
        missing = len(lost) + _count_forgotten_ranks(job, status, seen.values(), rank, attempt)
        if missing:
            copier.end_line()
            raise NotFound(
                f"the output of {wording.count(missing, 'rank')} of {name} cannot be shown: "
                "the tasks' records have left the history"
            )
        if not chosen:
            raise NotFound(
                f"{name} has no such task: none yet, or none that is still kept; "
                f"see `hasched status {name}`"
            )
    if copier.has_given_up:
        raise click.exceptions.Exit(1)


def _count_forgotten_ranks(
    job: JobStatus,
    status: JobStatus | RunStatus,
    kept: Collection[TaskStatus],
    rank: int | None,
    attempt: int | None,
) -> int:
    """How many ranks are known to have had a task that was asked for, and is not among `kept`."""
    ranks = {task.rank for task in kept}
    went_on = {task.rank for task in kept if attempt and task.attempt > attempt}
    skipped = went_on - {task.rank for task in kept if task.attempt == attempt}
    if rank is not None:
        return len(skipped)
    if job.kind == "service":
        # Ranks get their first task in order, and a stopped service places none again.
        gaps = max(ranks, default=-1) + 1 - len(ranks) if status.state == "stopped" else 0
        return len(skipped) + gaps
    counts = status.counts
    launched = counts.wanted - counts.waiting if status.state == "running" else 0
    return len(skipped) + max(0, max(launched, counts.succeeded + counts.failed) - len(ranks))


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
            # Tasks keep running without a leader, so keep following.
            if not is_cut_off:
                copier.end_line()
                terminal.remark("No leader answers; still trying.")
            is_cut_off = True
        else:
            is_cut_off = False
            if over and all(task.ended_at for task in tasks):
                copier.copy(tasks, last_time=True)
                return
        time.sleep(POLL_SECONDS)
    raise deadline.missed("the job goes on")
