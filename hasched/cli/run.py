"""`hasched run`: a command from the command line as a batch job, watched to its end."""

import secrets
import signal
import sys
from contextlib import suppress

import click

from hasched.cli import terminal, wording
from hasched.cli.options import Deadline, with_client_and_deadline
from hasched.cli.task_output import Layout, OutputCopier
from hasched.cli.waiting import first_wait, show_cluster_alerts, show_failures
from hasched.client.client import Client, Progress
from hasched.errors import Conflict, HaschedError, NotFound, Unavailable
from hasched.spec.job import Job, parse_job

# With the client's polling, about three seconds.
POLLS_BEFORE_HINT = 10


def _read_env(_: click.Context, __: click.Parameter, settings: tuple[str, ...]) -> dict[str, str]:
    for setting in settings:
        if "=" not in setting:
            raise click.BadParameter(f"{setting!r} has no value; write NAME=VALUE")
    return dict(setting.split("=", 1) for setting in settings)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
@click.option("-n", "--instances", metavar="N", default="1", help="Ranks to run.  [default: 1]")
@click.option("--cpus", metavar="CPUS", help="For each rank.  [default: 0.1]")
@click.option("--mem", metavar="SIZE", help="For each rank, as in 512 or 1GiB.  [default: 128MiB]")
@click.option("--env", metavar="NAME=VALUE", multiple=True, callback=_read_env, help="Repeatable.")
@click.option("--retries", metavar="N", help="For each rank.  [default: 0]")
@click.option("--gang", is_flag=True, help="All ranks start, fail and retry together.")
@click.option("--name", metavar="NAME", help="A name that no job has.  [default: run-RANDOM]")
@with_client_and_deadline
def run(
    client: Client,
    command: tuple[str, ...],
    cpus: str | None,
    mem: str | None,
    name: str | None,
    deadline: Deadline,
    **keys: object,
) -> None:
    """Run a command as a batch job, show its output, and exit 0 if every rank succeeded.

    One argument runs in a shell, and several do not. Ctrl-C and --timeout stop the job. It is kept
    afterwards, for `status` and `logs`, until you delete it.

    \b
    Examples:
      hasched run --cpus 2 -- python3 -c 'print(6 * 7)'
      hasched run -n 4 -- 'echo rank $HASCHED_RANK on $HASCHED_HOST'
    """
    amounts = {"cpus": cpus, "mem": mem}
    job = parse_job(
        {
            "name": f"run-{secrets.token_hex(4)}" if name is None else name,
            "kind": "batch",
            "command": command[0] if len(command) == 1 else command,
            "resources": {key: amount for key, amount in amounts.items() if amount is not None},
            **keys,
        }
    )
    with suppress(NotFound):
        client.job(job.name)
        raise Conflict(f"there is already a job named {job.name}; delete it or choose another name")
    show_cluster_alerts(client)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    layout: Layout = "ranks" if job.instances > 1 else "plain"
    copier = OutputCopier(client, {"stdout": sys.stdout, "stderr": sys.stderr}, layout)
    try:
        outcome = _watch(client, job, copier, deadline)
    except (KeyboardInterrupt, BrokenPipeError):
        _stop(client, job.name, copier)
        raise
    except _OutOfTime as late:
        # Asked first, since a stopped job waits for nothing.
        wait = first_wait(client, late.last_seen)
        _stop(client, job.name, copier)
        raise deadline.missed(wait.detail if wait else f"see `hasched status {job.name}`") from None
    if outcome.state != "succeeded":
        copier.end_line()
        terminal.remark(wording.summary(outcome))
        show_failures(client, job.name, 1)
        raise click.exceptions.Exit(1)


class _OutOfTime(Exception):
    def __init__(self, last_seen: Progress | None) -> None:
        self.last_seen = last_seen


def _watch(client: Client, job: Job, copier: OutputCopier, deadline: Deadline) -> Progress:
    last_seen: Progress | None = None
    idle_polls = 0

    def show_output(status: Progress) -> None:
        nonlocal idle_polls, last_seen
        last_seen = status
        # What an outage holds back is copied at a later poll.
        with suppress(Unavailable):
            tasks = client.tasks(job.name)
            copier.copy(tasks, last_time=False)
            idle_polls += not tasks
            if (
                idle_polls == POLLS_BEFORE_HINT
                and not tasks
                and (wait := first_wait(client, status))
            ):
                terminal.remark(f"{job.name} is waiting: {wait.detail}")

    client.apply(job)
    try:
        outcome = client.wait(
            job.name, run=1, timeout=deadline.remaining(), on_progress=show_output
        )
    except TimeoutError:
        raise _OutOfTime(last_seen) from None
    copier.copy(client.tasks(job.name), last_time=True)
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
