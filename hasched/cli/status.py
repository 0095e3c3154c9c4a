"""`hasched jobs`, `status` and `runs`: jobs at a glance, and one in full."""

import shlex
from collections.abc import Iterator

import click

from hasched.cli import terminal, wording
from hasched.cli.options import json_option, with_client
from hasched.client import Client
from hasched.documents import JobStatus, RunStatus, TaskStatus

MAX_RUNS_SHOWN = 5
MAX_TASKS_SHOWN = 25


@click.command()
@json_option
@with_client
def jobs(client: Client, as_json: bool) -> None:
    """List the jobs. A batch job's state and tasks are those of its latest run.

    A `stopped` job needs `start`. An `idle` one does not: only its latest run was stopped.

    \b
    Example:
      hasched jobs --json
    """
    found = client.jobs()
    if as_json:
        terminal.print_json(found)
        return
    terminal.alert(wording.cluster_alerts(client.cluster()), stderr=True)
    if not found:
        terminal.remark("There are no jobs. Add one with `hasched apply FILE`.")
        return
    terminal.table(
        ("NAME", "KIND", "STATE", "VERSION", "RUN", "AGE", "TASKS"), map(_job_row, found)
    )


@click.command()
@click.argument("name", metavar="JOB")
@click.option("--run", type=click.IntRange(min=1), help="Show this run's tasks, not the latest's.")
@click.option("--all", "in_full", is_flag=True, help="Show every run and task that is kept.")
@json_option
@with_client
def status(client: Client, name: str, run: int | None, in_full: bool, as_json: bool) -> None:
    """Show a job, its runs and its tasks, and what it waits for.

    \b
    Example:
      hasched status web
    """
    job = client.job(name)
    number = job.run if run is None else client.run(name, run).number
    kept = client.runs(name) if job.kind == "batch" else []
    tasks = client.tasks(name, run=number)
    if as_json:
        terminal.print_json({**job.model_dump(mode="json"), "runs": kept, "tasks": tasks})
        return
    alerts = list(wording.cluster_alerts(client.cluster()))
    if job.fault:
        alerts.insert(0, f"The scheduler has set this job aside: {job.fault}")
    if alerts:
        terminal.alert(alerts)
        terminal.say()
    _show_job(job)
    notes = [*map(wording.wait, job.waiting or ()), *(f"{line}." for line in _advice(job, tasks))]
    if notes:
        terminal.say()
        for note in notes:
            terminal.say(note)
    if kept:
        shown = kept if in_full else kept[-MAX_RUNS_SHOWN:]
        terminal.heading("Runs" + _share(len(shown), len(kept)))
        _show_runs(shown)
    _show_tasks(tasks, tasks if in_full else _most_telling(tasks), number)


@click.command()
@click.argument("name", metavar="JOB")
@json_option
@with_client
def runs(client: Client, name: str, as_json: bool) -> None:
    """List a batch job's runs, oldest first, and why any was skipped.

    \b
    Example:
      hasched runs report
    """
    found = client.runs(name)
    if as_json:
        terminal.print_json(found)
    elif found:
        _show_runs(found)
    else:
        terminal.remark(f"{name} has no runs.")


def _advice(job: JobStatus, tasks: list[TaskStatus]) -> Iterator[str]:
    yield from wording.standing(job)
    if unreachable := [task.id for task in tasks if task.state == "unreachable"]:
        yield (
            "An unreachable task may still be running: wait for its agent to return, "
            f"or give it up with `hasched abandon {unreachable[0]}`"
        )


def _job_row(job: JobStatus) -> tuple[terminal.Cell, ...]:
    return (
        job.name,
        job.kind,
        terminal.state(wording.job_state(job)),
        job.version,
        job.run,
        wording.span(job.created_at),
        wording.progress(job.counts, job.kind),
    )


def _show_job(job: JobStatus) -> None:
    spec = job.spec
    schedule = spec.get("schedule")
    terminal.fields(
        {
            "Name": job.name,
            "Kind": job.kind,
            "State": terminal.state(wording.job_state(job)),
            "Tasks": wording.progress(job.counts, job.kind),
            "Ready": f"{job.counts.ready}/{job.counts.wanted}" if job.kind == "service" else None,
            "Version": job.version,
            "Rollout": wording.rollout(job),
            "Schedule": schedule and f"{schedule['cron']} in {schedule['timezone']}",
            "After": ", ".join(spec.get("after", ())),
            "Last run": terminal.state(job.last_run) if schedule and job.last_run else None,
            "Next run": wording.moment(job.next_run_at) if job.next_run_at else None,
            "Updated": wording.moment(job.updated_at),
            "Command": _abridged(spec.get("command", "")),
            "Image": spec.get("container", {}).get("image"),
            "Executor": _abridged(spec.get("executor", {}).get("command", "")),
            "Resources": wording.pairs(wording.resources(job)),
            "Ports": wording.pairs(spec.get("ports", {})),
            "Labels": wording.pairs(spec.get("labels", {})),
        }
    )


def _abridged(command: str | list[str]) -> str:
    whole = command.strip() if isinstance(command, str) else shlex.join(command)
    start = whole.partition("\n")[0][:120]
    return whole if start == whole else f"{start} ..."


def _show_runs(shown: list[RunStatus]) -> None:
    rows = [
        (
            run.number,
            run.version,
            terminal.state(run.state),
            wording.local_time(run.scheduled_at) if run.scheduled_at else None,
            f"{wording.span(run.started_at)} ago",
            wording.span(run.started_at, run.ended_at) if run.ended_at else None,
            None if run.state == "skipped" else wording.progress(run.counts, "batch"),
            wording.run_reason(run) or None,
        )
        for run in shown
    ]
    columns = ("RUN", "VERSION", "STATE", "SCHEDULED", "STARTED", "TOOK", "TASKS", "NOTE")
    terminal.table(columns, rows, optional=["SCHEDULED", "NOTE"])


def _show_tasks(tasks: list[TaskStatus], shown: list[TaskStatus], run: int | None) -> None:
    terminal.heading((f"Tasks of run {run}" if run else "Tasks") + _share(len(shown), len(tasks)))
    if not tasks:
        terminal.say("None.")
        return
    rows = [
        (
            task.id,
            task.rank,
            task.attempt,
            task.version,
            terminal.state(task.state),
            _health(task),
            task.host,
            wording.pairs(task.ports) or None,
            wording.span(task.launched_at),
            wording.fate(task),
        )
        for task in shown
    ]
    columns = (
        "ID",
        "RANK",
        "ATTEMPT",
        "VERSION",
        "STATE",
        "HEALTH",
        "HOST",
        "PORTS",
        "AGE",
        "NOTE",
    )
    terminal.table(columns, rows, optional=["HEALTH"])


def _health(task: TaskStatus) -> terminal.Cell:
    if task.healthy is None or task.ended_at:
        return None
    return terminal.state("passing" if task.healthy else "failing")


def _share(shown: int, total: int) -> str:
    return f" ({shown:,} of {total:,}; --all shows the rest)" if shown < total else ""


def _most_telling(tasks: list[TaskStatus]) -> list[TaskStatus]:
    """A screenful, in the API's order: each rank's latest task before its past, trouble first."""
    latest = {task.rank: task for task in tasks}

    def dullness(task: TaskStatus) -> tuple[bool, bool, bool, float]:
        is_past = task.ended_at is not None and latest[task.rank] is not task
        is_trouble = task.state in ("unreachable", "failed", "lost") or task.healthy is False
        return is_past, not is_trouble, task.ended_at is not None, -task.launched_at.timestamp()

    chosen = {task.id for task in sorted(tasks, key=dullness)[:MAX_TASKS_SHOWN]}
    return [task for task in tasks if task.id in chosen]
