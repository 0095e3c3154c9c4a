"""`hasched versions`: a job's history, and what changed at each step."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from hasched.cli.options.client import json_option, with_client
from hasched.cli.options.namespace import in_namespace
from hasched.cli.output import terminal, wording
from hasched.cli.output.differences import show_differences
from hasched.cli.output.terminal import Styled

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.documents import VersionStatus


@click.command()
@click.argument("job")
@json_option
@in_namespace
@with_client
def versions(client: Client, job: str, as_json: bool) -> None:
    """Show the versions of a job that are kept, oldest first, and what changed in each.

    The `stable` one is a service's last that rolled out in full. `rollback --to` takes a number.

    \b
    Example:
      hasched versions web
    """
    from hasched.documents.plan import differences

    kept = client.versions(job)
    if as_json:
        terminal.print_json(kept)
        return
    for position, version in enumerate(kept):
        terminal.say(Styled(f"Version {version.number}", bold=True), _tags(version))
        earlier = kept[:position]
        if not earlier:
            terminal.say("  The first." if version.number == 1 else "  The oldest that is kept.")
            continue
        if earlier[-1].number != version.number - 1:
            terminal.say(f"  Compared with version {earlier[-1].number}:")
        if identical := [each.number for each in earlier if each.spec == version.spec]:
            terminal.say(f"  The same as version {identical[-1]}.")
        show_differences(list(differences(earlier[-1].spec, version.spec)))


def _tags(version: VersionStatus) -> str:
    facts = [
        version.current and "current",
        version.stable and "stable",
        version.live_tasks and wording.count(version.live_tasks, "live task"),
        version.by and f"by {version.by}",
    ]
    return f" ({', '.join(fact for fact in facts if fact)})" if any(facts) else ""
