"""`hasched jobs` and `status`: jobs at a glance, and one in full."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Literal

import click

from hasched.cli.job_or_task import find_job_or_task, refuse_filters
from hasched.cli.jobs.runs import show_runs
from hasched.cli.options.client import json_option, with_client
from hasched.cli.options.namespace import (
    check_namespace_exists,
    in_namespace,
    in_namespace_or_all,
    remark_on_others,
)
from hasched.cli.output import terminal, wording
from hasched.cli.task_samples import tasks_to_show
from hasched.errors import NotFound
from hasched.spec.names import DEFAULT_NAMESPACE, one_namespace

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.documents import JobState, JobStatus, TaskState, TaskStatus

MAX_RUNS_SHOWN = 5

# Copies of the API's states. Importing `hasched.documents` would slow down `--help` and Tab.
JOB_STATES = ("pending", "running", "updating", "scheduled", "succeeded", "failed", "stopped")
TASK_STATES = (
    *("launching", "running", "stopping", "unreachable"),
    *("succeeded", "failed", "killed", "lost"),
)

_JOB_COLUMNS = (
    *("NAME", "NAMESPACE", "KIND", "STATE", "VERSION"),
    *("RUN", "AGE", "NEXT RUN", "TASKS", "WHY"),
)
_TASK_COLUMNS = (
    *("ID", "RANK", "ATTEMPT", "VERSION", "STATE"),
    *("HEALTH", "HOST", "PORTS", "AGE", "NOTE"),
)


def _read_labels(
    _: click.Context, __: click.Parameter, labels: tuple[str, ...]
) -> list[tuple[str, str | None]]:
    parts = (label.partition("=") for label in labels)
    return [(name, value if has_value else None) for name, has_value, value in parts]


@click.command()
@click.argument("text", default="")
@click.option(
    "--state", type=click.Choice(JOB_STATES), metavar="STATE", help=f"{', '.join(JOB_STATES)}."
)
@click.option("--kind", type=click.Choice(("service", "batch")), help="Only jobs of this kind.")
@click.option(
    "--label",
    "labels",
    metavar="NAME[=VALUE]",
    multiple=True,
    callback=_read_labels,
    help="Only jobs with this label. Repeatable.",
)
@json_option
@in_namespace_or_all
@with_client
def jobs(
    client: Client,
    text: str,
    state: JobState | None,
    kind: Literal["service", "batch"] | None,
    labels: list[tuple[str, str | None]],
    as_json: bool,
) -> None:
    """List the jobs, or those with TEXT in their names.

    With no namespace chosen, it lists `default`, or all that the token may read if that is not
    among them.

    A batch job's state and tasks are those of its latest run. A `stopped` job needs `start`. An
    `idle` one does not: only its latest run was stopped.

    \b
    Examples:
      hasched jobs -A
      hasched jobs report --state failed --label team=shop
    """
    named = client.jobs(q=text or None, state=state, kind=kind)
    found = [job for job in named if all(_has_label(job, *label) for label in labels)]
    chosen = one_namespace(client.namespace)
    if not named:
        check_namespace_exists(client)
    if as_json:
        terminal.print_json(found)
        return
    terminal.alert(wording.cluster_alerts(client.cluster()), stderr=True)
    unlisted = 0 if client.namespace else _count_unlisted(client)
    if found:
        is_shared = any(job.namespace != DEFAULT_NAMESPACE for job in found)
        rows = [(job.name, job.namespace if is_shared else None, *_job_row(job)) for job in found]
        optional = ["NAMESPACE", "RUN", "NEXT RUN", "WHY"]
        terminal.table(_JOB_COLUMNS, rows, optional=optional, spare=["VERSION", "AGE", "RUN"])
    elif text or state or kind or labels:
        terminal.remark("No job matches.")
    else:
        where = f" in {chosen or DEFAULT_NAMESPACE}" if chosen or unlisted else ""
        flag = f" --namespace {chosen}" if chosen else ""
        terminal.remark(f"There are no jobs{where}. Add one with `hasched apply{flag} FILE`.")
    remark_on_others(unlisted, "job")


def _count_unlisted(client: Client) -> int:
    """The jobs that the token may read, and that a list with no namespace chosen leaves out."""
    try:
        counts = {each.name: each.jobs or 0 for each in client.namespaces()}
    except NotFound:  # in the middle of an upgrade, the leader may know no namespaces
        return 0
    return 0 if counts.pop(DEFAULT_NAMESPACE, None) is None else sum(counts.values())


@click.command()
@click.argument("job_or_task", metavar="JOB|TASK")
@click.option("--run", type=click.IntRange(min=1), help="Show this run's tasks, not the latest's.")
@click.option(
    "--state",
    type=click.Choice(TASK_STATES),
    metavar="STATE",
    help=f"Only tasks that are {', '.join(TASK_STATES[:-1])} or {TASK_STATES[-1]}.",
)
@click.option("--host", metavar="HOST", help="Only tasks on this host.")
@click.option("--all", "in_full", is_flag=True, help="Show every run and task that is kept.")
@json_option
@in_namespace
@with_client
def status(
    client: Client,
    job_or_task: str,
    run: int | None,
    state: TaskState | None,
    host: str | None,
    in_full: bool,
    as_json: bool,
) -> None:
    """Show a job, its runs and its tasks, and what it waits for.

    Of many tasks it shows a screenful, with those in trouble first. --json has them all. With a
    task's ID, it shows the task's job and that task alone.

    \b
    Examples:
      hasched status web
      hasched status render --state failed --all
    """
    job, only = find_job_or_task(client, job_or_task, client.job)
    name = job.full_name
    if only:
        refuse_filters(only, run=run, state=state, host=host)
    number = job.run if run is None else client.run(name, run).number
    kept = client.runs(name) if job.kind == "batch" else []
    if only:
        tasks, total, number = [only], 1, only.run
    elif in_full or as_json:
        tasks = client.tasks(name, run=number, state=state, host=host)
        total = len(tasks)
    else:
        tasks, total = tasks_to_show(client, name, run=number, state=state, host=host)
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
        shown = len(kept) if in_full else min(len(kept), MAX_RUNS_SHOWN)
        terminal.heading("Runs" + _share(shown, len(kept), "--all shows the rest"))
        show_runs(job, kept, last=shown)
    if job.kind == "batch" and number is None:
        return
    share = _share(len(tasks), total, "see --all, --state and --host")
    terminal.heading(
        ("Task" if only else "Tasks") + (f" of run {number}" if number else "") + share
    )
    if tasks:
        optional = ["HEALTH", "PORTS", "NOTE"]
        spare = ["ATTEMPT", "RANK", "AGE", "VERSION"]
        terminal.table(_TASK_COLUMNS, map(_task_row, tasks), optional=optional, spare=spare)
    else:
        terminal.say("None match." if state or host else "None on record.")


def _has_label(job: JobStatus, name: str, value: str | None) -> bool:
    labels = job.spec.get("labels", {})
    return name in labels and value in (None, labels[name])


def _advice(job: JobStatus, tasks: list[TaskStatus]) -> Iterator[str]:
    yield from wording.standing(job)
    if unreachable := [task.id for task in tasks if task.state == "unreachable"]:
        yield (
            "An unreachable task may still be running: wait for its agent to return, "
            f"or give it up with `hasched abandon {unreachable[0]}`"
        )
    if job.waiting or job.state == "failed" or (job.rollout and job.rollout.automatic):
        yield f"`hasched why {job.full_name}` says more, and what to do"


def _job_row(job: JobStatus) -> tuple[terminal.Cell, ...]:
    return (
        job.kind,
        terminal.state(job.shown_state),
        job.version,
        job.run,
        wording.span(job.created_at),
        f"in {wording.span(datetime.now(UTC), job.next_run_at)}" if job.next_run_at else None,
        _tasks(job),
        job.hint,
    )


def _tasks(job: JobStatus) -> str:
    has_run = job.kind == "service" or job.run is not None
    return wording.progress(job.counts, job.kind) if has_run else "no run yet"


def _schedule(schedule: dict[str, str]) -> str:
    when = schedule.get("cron") or f"every {schedule['every']}"
    keys = (key for key in ("from", "until", "start_deadline") if key in schedule)
    return ", ".join([f"{when} in {schedule['timezone']}", *(f"{k} {schedule[k]}" for k in keys)])


def _show_job(job: JobStatus) -> None:
    spec = job.spec
    schedule = spec.get("schedule")
    terminal.fields(
        {
            "Name": job.name,
            "Namespace": None if job.namespace == DEFAULT_NAMESPACE else job.namespace,
            "Kind": job.kind,
            "State": terminal.state(job.shown_state),
            "Tasks": _tasks(job),
            "Ready": f"{job.counts.ready:,}/{job.counts.wanted:,}"
            if "health" in spec and job.rollout
            else None,
            "Version": job.version,
            "Rollout": wording.rollout(job),
            "Schedule": schedule and _schedule(schedule),
            "Needs": ", ".join(wording.needed(job)),
            "After": ", ".join(spec.get("after", ())),
            "Params": (wording.params(spec["params"]) or "none; it runs when triggered")
            if "params" in spec
            else None,
            "Backfill": wording.backfill(job.backfill) if job.backfill else None,
            "Last run": terminal.state(job.last_run) if schedule and job.last_run else None,
            "Next run": wording.moment(job.next_run_at) if job.next_run_at else None,
            "Last success": wording.moment(job.last_success_at)
            if job.last_success_at and job.last_run != "succeeded"
            else None,
            "Expires": wording.moment(job.expires_at) if job.expires_at else None,
            "Updated": wording.moment(job.updated_at),
            "Command": _abridged(spec.get("command", "")),
            "Image": spec.get("container", {}).get("image"),
            "Executor": _abridged(spec.get("executor", {}).get("command", "")),
            "Init": ", ".join(step["name"] for step in spec.get("init", ())),
            "Sidecars": ", ".join(sidecar["name"] for sidecar in spec.get("sidecars", ())),
            "Resources": wording.pairs(wording.resources(job)),
            "Preemptible": "yes" if spec.get("preemptible") else None,
            "Ports": wording.pairs(spec.get("ports", {})),
            "Volumes": wording.pairs(
                {v["path"]: wording.size(v["size"]) for v in spec.get("volumes", ())}
            ),
            "Labels": wording.pairs(spec.get("labels", {})),
        }
    )


def _abridged(command: str | list[str]) -> str:
    whole = command.strip() if isinstance(command, str) else shlex.join(command)
    start = whole.partition("\n")[0][:120]
    return whole if start == whole else f"{start} ..."


def _task_row(task: TaskStatus) -> tuple[terminal.Cell, ...]:
    return (
        task.id,
        task.rank,
        task.attempt,
        task.version,
        terminal.state(task.state),
        _health(task),
        task.host,
        None if task.ended_at else _ports(task),
        wording.span(task.launched_at),
        wording.fate(task) or wording.members(task),
    )


def _ports(task: TaskStatus) -> str | None:
    """A task on a named network is reached at its own address."""
    if not (ip := task.address):
        return wording.pairs(task.ports) or None
    host = f"[{ip}]" if ":" in ip else ip
    return wording.pairs({name: f"{host}:{n}" for name, n in task.address_ports.items()}) or ip


def _health(task: TaskStatus) -> terminal.Cell:
    if task.ended_at:
        return None
    if task.ready_problem and task.healthy is not False:
        return terminal.Styled("not ready", "yellow")
    if task.healthy is None:
        is_awaited = task.state == "running" and task.ready is False
        return terminal.Styled("not yet", "yellow") if is_awaited else None
    return terminal.state("passing" if task.healthy else "failing")


def _share(shown: int, total: int, hint: str) -> str:
    return f" ({shown:,} of {total:,}; {hint})" if shown < total else ""
