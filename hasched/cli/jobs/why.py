"""`hasched why`: lays out the server's explanation of a job."""

from __future__ import annotations

import re
import shutil
import sys
from typing import TYPE_CHECKING

import click

from hasched.cli.job_or_task import find_job_or_task
from hasched.cli.options.client import json_option, with_client
from hasched.cli.options.namespace import in_namespace
from hasched.cli.output import terminal, wording
from hasched.cli.output.escaping import as_one_line
from hasched.cli.output.suggested_commands import for_this_shell
from hasched.cli.output.terminal import Styled

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.documents import Explanation, Failure, TaskStatus, Wait

MAX_WIDTH = 100

_COMMAND = re.compile(r"(?<=`)(hasched [^`]*)(?=`)")
_WORD = re.compile(r"(?:`[^`]*`|[^ ])+")
_VERDICTS = {"fine": "green", "waiting": "yellow", "failing": "red"}
_NEXT = Styled("Next: ", bold=True)


@click.command()
@click.argument("job_or_task", metavar="JOB|TASK")
@json_option
@in_namespace
@with_client
def why(client: Client, job_or_task: str, as_json: bool) -> None:
    """Say where a job stands, what it waits for, how its tasks failed, and what to do next.

    With a task's ID, it first says what has become of that task.

    \b
    Example:
      hasched why web
    """
    explanation, task = find_job_or_task(client, job_or_task, client.why)
    if as_json:
        terminal.print_json(explanation.model_dump(mode="json") | ({"task": task} if task else {}))
        return
    if task:
        _show_task(task)
    _show(explanation)


def _show_task(task: TaskStatus) -> None:
    run = f", run {task.run}," if task.run else ","
    fate = wording.fate(task) or ("failing its health check" if task.healthy is False else "")
    terminal.say(f"{task.id}: ", terminal.state(task.state), f" ({fate})" if fate else "")
    _paragraph(
        f"It is attempt {task.attempt} of rank {task.rank} of {task.full_job}{run} on {task.host}. "
        f"`hasched logs {task.id} --stderr` shows its errors.",
        indent=2,
    )
    terminal.say()


def _show(explanation: Explanation) -> None:
    terminal.say(Styled(explanation.summary, _VERDICTS[explanation.verdict], bold=True))
    if explanation.verdict == "fine" and explanation.state in ("running", "succeeded"):
        terminal.say("Nothing holds it up.")
    for note in explanation.notes:
        _paragraph(note)
    for failure in explanation.failures:
        _show_failure(failure)
    if explanation.more_failures:
        terminal.say()
        terminal.say(f"Ranks that failed in other ways: {explanation.more_failures:,}.")
    for wait in explanation.waiting:
        _show_wait(wait)
    if explanation.next_step:
        terminal.say()
        _paragraph(explanation.next_step, _NEXT, hanging=6)


def _show_wait(wait: Wait) -> None:
    terminal.say()
    title = f"Run {wait.run} is waiting: " if wait.run else "Waiting: "
    _paragraph(f"{wait.detail}.", Styled(title, "yellow", bold=True))
    if wait.refusals and wait.agents is not None:
        left = wait.agents
        rows: list[tuple[terminal.Cell, ...]] = [("    made an offer", "", f"{left:,}", "")]
        for refusal in wait.refusals:
            left -= refusal.agents
            remain = Styled(f"{left:,}", None if left else "red")
            rows.append(
                (f"    {refusal.label}", f"{refusal.agents:,}", remain, refusal.found or "")
            )
        terminal.table(("    TEST", "RULED OUT", "AGENTS LEFT", ""), rows)
    for finding in wait.findings:
        _paragraph(finding, indent=2)
    _show_step(wait.next_step)


def _show_failure(failure: Failure) -> None:
    terminal.say()
    title, colour = ("Before the rollback: ", None) if failure.rolled_back else ("Failure: ", "red")
    _paragraph(f"{failure.detail}.", Styled(title, colour, bold=True))
    if output := failure.stderr or failure.stdout:
        whose = "its executor's " if failure.task.executor_id else ""
        whose = f"{failure.member}'s " if failure.member else whose
        terminal.say(f"  The end of {whose}{'stderr' if failure.stderr else 'stdout'}:")
        for line in output.split("\n"):
            terminal.say("    | ", line.expandtabs())
    elif failure.output_error:
        _paragraph(f"No output to show: {failure.output_error}.", indent=2)
    else:
        terminal.say("  It printed nothing.")
    _show_step(failure.next_step)


def _show_step(step: str | None) -> None:
    if step:
        _paragraph(step, _NEXT, indent=2, hanging=8)


def _paragraph(text: str, lead: Styled | None = None, indent: int = 0, hanging: int = 2) -> None:
    """Wrapped only for a terminal, and never within backticks, so that a command can be copied."""
    width = min(MAX_WIDTH, shutil.get_terminal_size().columns) if sys.stdout.isatty() else None
    line: list[terminal.Cell] = [" " * indent, lead or ""]
    used, gap = indent + (len(lead.text) if lead else 0), ""
    for word in _WORD.findall(as_one_line(for_this_shell(text))):
        if width and gap and used + 1 + len(word) > width:
            terminal.say(*line)
            line, used, gap = [" " * hanging], hanging, ""
        parts = _COMMAND.split(gap + word)
        line += (Styled(part, "cyan") if n % 2 else part for n, part in enumerate(parts))
        used, gap = used + len(gap + word), " "
    terminal.say(*line)
