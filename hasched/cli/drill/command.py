"""The `drill` command, and its report."""

from __future__ import annotations

import contextlib
import dataclasses
import signal
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from hasched.cli.options.client import Deadline, given_urls, json_option, with_client_and_deadline
from hasched.cli.options.namespace import in_namespace
from hasched.cli.output import terminal

if TYPE_CHECKING:
    from hasched.cli.drill.runner import Report
    from hasched.client import Client

_EVIDENCE = {
    "output": "the tasks' own output, and hasched's records",
    "partial": "hasched's records, and only some of the tasks' output",
    "records": "hasched's records alone",
}


def _refuse_blank(_: click.Context, __: click.Parameter, command: str | None) -> str | None:
    if command is not None and not command.strip():
        raise click.BadParameter("it is empty; leave it out for a handover")
    return command


@click.command()
@click.option(
    "--fault-command",
    metavar="COMMAND",
    callback=_refuse_blank,
    help="A shell command that fails the leader, and exits 0.  [default: a handover]",
)
@json_option
@in_namespace
@with_client_and_deadline
def drill(client: Client, fault_command: str | None, as_json: bool, deadline: Deadline) -> None:
    """Run a few small tasks, fail the leader, and check that each task ran exactly once.

    The fault command runs here, with HASCHED_LEADER_NAME, HASCHED_LEADER_URL and
    HASCHED_LEADER_HOST set. The times count from its start. The drill deletes its jobs however it
    ends, and gives up on any one step after 2m. It does not start a stopped replica again.

    \b
    Examples:
      hasched drill
      hasched drill --fault-command 'ssh "$HASCHED_LEADER_HOST" systemctl kill -s KILL hasched'
    """
    from hasched.cli.drill.runner import Drill

    with _signals_as_ctrl_c():
        report = Drill(client, given_urls(), deadline).run(fault_command)
    if as_json:
        terminal.print_json({"passed": not report.problems, **dataclasses.asdict(report)})
    else:
        _show(report)
    if report.problems:
        raise click.exceptions.Exit(1)


@contextlib.contextmanager
def _signals_as_ctrl_c() -> Iterator[None]:
    """Treats SIGTERM and SIGHUP as Ctrl-C, so that the drill cleans up.

    SIGHUP comes if the operator is logged in through the host that the drill fails.
    """
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _show(report: Report) -> None:
    def verdict(holds: bool) -> terminal.Styled:
        return terminal.Styled("yes", "green") if holds else terminal.Styled("no", "red", bold=True)

    terminal.fields(
        {
            "Leader": f"{report.leader} in epoch {report.epoch}, after {report.previous}",
            "Took over after": f"{report.takeover_seconds:.2f} s",
            "Launched after": f"{report.launch_seconds:.2f} s",
            "Each task ran once": verdict(report.ran_once),
            "Running tasks untouched": verdict(report.untouched),
            "Evidence": _EVIDENCE[report.evidence],
            "Output missing because": report.evidence_gap,
        }
    )
    terminal.say()
    if report.problems:
        terminal.alert(report.problems)
    terminal.say("The drill failed." if report.problems else "The drill passed.")
