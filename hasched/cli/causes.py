"""Ends a wait that went badly with its cause, in brief. `hasched why` has it in full."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from hasched.cli.output import terminal, wording
from hasched.cli.task_samples import first_tasks
from hasched.errors import HaschedError

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.documents import Failure, Wait

MAX_CAUSES_SHOWN = 3


def show_cause(client: Client, job: str, run: int | None, *, with_output: bool = True) -> None:
    """The bad outcome is the news, so a failure to explain it must not take its place."""
    with suppress(HaschedError):
        explanation = client.why(job)
        waits = [wait for wait in explanation.waiting if wait.run in (None, run)]
        failures = [failure for failure in explanation.failures if failure.task.run == run]
        for wait in waits[:MAX_CAUSES_SHOWN]:
            _show_wait(wait)
        for failure in failures[:MAX_CAUSES_SHOWN]:
            _show_failure(failure, with_output)
        # The step after an exit code is to read the output, which is on the screen already.
        unread = [failure for failure in failures if with_output or not failure.task.exit_code]
        causes: list[Failure | Wait] = [*unread, *waits]
        if step := next((cause.next_step for cause in causes if cause.next_step), None):
            terminal.remark(f"  Next: {step}")
        if run and not failures:
            _show_earlier_run(client, job, run)


def show_failures(client: Client, job: str, run: int | None) -> None:
    """For a wait that goes on."""
    with suppress(HaschedError):
        failures = [each for each in client.why(job).failures if each.task.run == run]
        for failure in failures[:MAX_CAUSES_SHOWN]:
            _show_failure(failure, with_output=True)


def _show_wait(wait: Wait) -> None:
    terminal.remark(f"  {wording.wait(wait)}")
    for finding in wait.findings:
        terminal.remark(f"    {finding}")


def _show_failure(failure: Failure, with_output: bool) -> None:
    terminal.remark(f"  Failed: {failure.detail}.")
    if with_output and (last_lines := failure.stderr or failure.stdout):
        for line in last_lines.split("\n"):
            terminal.remark(f"    | {line.expandtabs()}")


def _show_earlier_run(client: Client, job: str, run: int) -> None:
    """An explanation covers a job's latest run, and another may have started since ours."""
    for state in ("failed", "lost"):
        for task in first_tasks(client, job, 1, run=run, state=state).tasks:
            terminal.remark(f"  Rank {task.rank} on {task.host}: {state}, {wording.fate(task)}")
            terminal.remark(f"  Next: see `{wording.logs_command(task)}`")
            return
