"""`hasched strays`: lists the live tasks that have no record, and adopts or kills them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from hasched.cli.options.client import json_option, with_client
from hasched.cli.options.namespace import in_namespace_or_all
from hasched.cli.output import terminal, wording
from hasched.errors import HaschedError

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.documents import Stray, StrayResult


@click.command()
@click.argument(
    "action", metavar="[adopt|kill]", required=False, type=click.Choice(["adopt", "kill"])
)
@click.argument("tasks", metavar="[TASK]...", nargs=-1)
@click.option("--yes", is_flag=True, help="Kill them all without asking.")
@json_option
@in_namespace_or_all
@with_client
def strays(
    client: Client, action: str | None, tasks: tuple[str, ...], yes: bool, as_json: bool
) -> None:
    """List live tasks of this framework that hasched has no record of.

    hasched never stops a stray by itself, and launches nothing in its rank.

    `adopt` makes a stray the task of its rank, if its job is there with the version that it runs.
    A batch run that gains one starts no other rank until `hasched start JOB`. `kill` stops a stray.
    With no TASK, both take every stray, or every one in the chosen namespace. They
    exit with 1 if any is refused.

    \b
    Examples:
      hasched strays
      hasched strays adopt
      hasched strays kill TASK_ID
    """
    if action is None:
        _list(client.strays(), as_json)
        return
    named = tasks or [stray.id for stray in client.strays()]
    if action == "kill" and named and not tasks:
        terminal.confirm(f"Kill {wording.count(len(named), 'stray task')}?", yes)
    result = (client.adopt_strays if action == "adopt" else client.kill_strays)(named)
    if as_json:
        terminal.print_json(result)
    else:
        _report(result, "adopted" if action == "adopt" else "being stopped")
    if result.refused:
        raise HaschedError(
            f"{len(result.refused):,} of {wording.count(len(named), 'task')} refused"
        )


def _list(found: list[Stray], as_json: bool) -> None:
    if as_json:
        terminal.print_json(found)
    elif found:
        rows = [
            (each.id, each.job, each.run, each.rank, each.state, each.agent_id) for each in found
        ]
        terminal.table(
            ("ID", "JOB", "RUN", "RANK", "STATE", "AGENT"), rows, spare=["RUN", "RANK", "JOB"]
        )
    else:
        terminal.remark("There are no strays.")


def _report(result: StrayResult, outcome: str) -> None:
    for task_id in result.done:
        terminal.say(f"{task_id}: {outcome}")
    for task_id, cause in result.refused.items():
        terminal.say(f"{task_id}: ", terminal.Styled("refused", "red"), f": {cause}")
    for job in result.held:
        terminal.remark(
            f"{job} starts no other rank until `hasched start {job}`: some may have run."
        )
    if not result.done and not result.refused:
        terminal.remark("There are no strays.")
