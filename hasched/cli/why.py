"""`hasched why`: what keeps a job from its goal."""

import click

from hasched.cli import terminal, wording
from hasched.cli.options import json_option, with_client
from hasched.cli.waiting import MAX_FAILURES_SHOWN, failures
from hasched.client import Client
from hasched.documents import JobStatus, TaskStatus, Wait


@click.command()
@click.argument("name", metavar="JOB")
@json_option
@with_client
def why(client: Client, name: str, as_json: bool) -> None:
    """Say what a job waits for, which test ruled out how many agents, and how tasks failed.

    \b
    Example:
      hasched why web
    """
    job = client.job(name)
    waits, failed = job.waiting or [], _last_failures(client, job)
    if as_json:
        terminal.print_json({"name": name, "state": job.state, "waiting": waits, "failed": failed})
        return
    alerts = list(wording.cluster_alerts(client.cluster()))
    terminal.alert(alerts)
    progress = wording.progress(job.counts, job.kind)
    terminal.say(f"{name}: ", terminal.state(wording.job_state(job)), f" ({progress})")
    notes = list(wording.standing(job))
    if job.kind == "batch":  # whose own state passes skipped runs over
        notes += [wording.summary(run) for run in client.runs(name)[-1:] if run.state == "skipped"]
    if job.next_run_at:
        notes.append(f"The next run is at {wording.moment(job.next_run_at)}")
    if (after := job.spec.get("after")) and job.last_run not in ("pending", "running"):
        notes.append(f"The next run comes after a run of {' and of '.join(after)}")
    for note in notes:
        terminal.say(f"{note}.")
    for wait in waits:
        terminal.say(wording.wait(wait))
        _show_funnel(wait)
    for task in failed[:MAX_FAILURES_SHOWN]:
        _show_failure(task)
    if len(failed) > MAX_FAILURES_SHOWN:
        terminal.say(f"So did {len(failed) - MAX_FAILURES_SHOWN:,} more.")
    if failed:
        terminal.say(f"See `{wording.logs_command(failed[0])}`.")
    elif not (alerts or notes or waits):
        terminal.say("Nothing holds it up.")


def _last_failures(client: Client, job: JobStatus) -> list[TaskStatus]:
    if job.last_run == "succeeded":  # though a gang may have had members killed
        return []
    tasks = client.tasks(job.name, run=job.run)
    if job.kind == "service":
        tasks = [task for task in tasks if task.rank < job.counts.wanted]
    return failures(tasks)


def _show_funnel(wait: Wait) -> None:
    if not wait.refusals or wait.agents is None:
        return
    left = wait.agents
    rows: list[tuple[terminal.Cell, ...]] = [("  made an offer", None, left, None, None)]
    for refusal in wait.refusals:
        left -= refusal.agents
        needed, best = (None if n is None else f"{n:g}" for n in (refusal.needed, refusal.best))
        rows.append((f"  {refusal.test} {refusal.subject}", refusal.agents, left, needed, best))
    terminal.table(("  TEST", "RULED OUT", "AGENTS LEFT", "NEEDED", "BEST"), rows)


def _show_failure(task: TaskStatus) -> None:
    cause = wording.fate(task)
    message = task.message if task.message and task.message not in cause else None
    facts = "; ".join(filter(None, (cause, message))) or "no cause given"
    when = f" {wording.span(task.ended_at)} ago" if task.ended_at else ""
    terminal.say(
        f"Rank {task.rank} ",
        terminal.state(task.state),
        f" on {task.host}{when}, in attempt {task.attempt}: {facts}",
    )
