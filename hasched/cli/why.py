"""`hasched why`: lays out the server's explanation of a job."""

import re
import shutil
import sys

import click
from rich.text import Text

from hasched.cli import terminal
from hasched.cli.escaping import as_one_line
from hasched.cli.options import json_option, with_client
from hasched.client import Client
from hasched.documents import Explanation, Failure, Wait

MAX_WIDTH = 100

_WORD = re.compile(r"(?:`[^`]*`|[^ ])+")
_VERDICTS = {"fine": "bold green", "waiting": "bold yellow", "failing": "bold red"}


@click.command()
@click.argument("name", metavar="JOB")
@json_option
@with_client
def why(client: Client, name: str, as_json: bool) -> None:
    """Say where a job stands, what it waits for, how its tasks failed, and what to do next.

    \b
    Example:
      hasched why web
    """
    explanation = client.why(name)
    if as_json:
        terminal.print_json(explanation)
    else:
        _show(explanation)


def _show(explanation: Explanation) -> None:
    terminal.say(Text(as_one_line(explanation.summary), _VERDICTS[explanation.verdict]))
    if explanation.verdict == "fine" and explanation.state in ("running", "succeeded"):
        terminal.say("Nothing holds it up.")
    for note in explanation.notes:
        _paragraph(Text(), note)
    for failure in explanation.failures:
        _show_failure(failure)
    if explanation.more_failures:
        terminal.say()
        terminal.say(f"Ranks that failed in other ways: {explanation.more_failures:,}.")
    for wait in explanation.waiting:
        _show_wait(wait)
    if explanation.next_step:
        terminal.say()
        _paragraph(Text("Next: ", "bold"), explanation.next_step, hanging=6)


def _show_wait(wait: Wait) -> None:
    terminal.say()
    title = Text(f"Run {wait.run} is waiting: " if wait.run else "Waiting: ", "bold yellow")
    _paragraph(title, f"{wait.detail}.")
    if wait.refusals and wait.agents is not None:
        left = wait.agents
        rows: list[tuple[terminal.Cell, ...]] = [("    made an offer", "", f"{left:,}", "")]
        for refusal in wait.refusals:
            left -= refusal.agents
            remain = Text(f"{left:,}", "" if left else "red")
            rows.append(
                (f"    {refusal.label}", f"{refusal.agents:,}", remain, refusal.found or "")
            )
        terminal.table(("    TEST", "RULED OUT", "AGENTS LEFT", ""), rows)
    for finding in wait.findings:
        _paragraph(Text("  "), finding)
    _show_step(wait.next_step)


def _show_failure(failure: Failure) -> None:
    terminal.say()
    title = ("Before the rollback: ", "bold") if failure.rolled_back else ("Failure: ", "bold red")
    _paragraph(Text(*title), f"{failure.detail}.")
    if output := failure.stderr or failure.stdout:
        whose = "its executor's " if failure.task.executor_id else ""
        terminal.say(f"  The end of {whose}{'stderr' if failure.stderr else 'stdout'}:")
        for line in output.split("\n"):
            terminal.say(Text("    | ", "dim"), line.expandtabs())
    elif failure.output_error:
        _paragraph(Text("  "), f"No output to show: {failure.output_error}.")
    else:
        terminal.say("  It printed nothing.")
    _show_step(failure.next_step)


def _show_step(step: str | None) -> None:
    if step:
        _paragraph(Text("  Next: ", "bold"), step, hanging=8)


def _paragraph(lead: Text, text: str, hanging: int = 2) -> None:
    """Wrapped only for a terminal, and never within backticks, so that a command can be copied."""
    width = min(MAX_WIDTH, shutil.get_terminal_size().columns) if sys.stdout.isatty() else None
    line, gap = Text.assemble(lead), ""
    for word in _WORD.findall(as_one_line(text)):
        if width and gap and line.cell_len + 1 + len(word) > width:
            terminal.say(line)
            line, gap = Text(" " * hanging), ""
        styled = Text(gap + word)
        styled.highlight_regex(r"(?<=`)hasched [^`]*(?=`)", "cyan")
        line.append_text(styled)
        gap = " "
    terminal.say(line)
