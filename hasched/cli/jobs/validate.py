"""`hasched validate`, the one command for job files that needs no cluster."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from hasched.cli.options.client import job_files
from hasched.cli.options.namespace import chosen_namespace, in_namespace
from hasched.cli.options.variables import load_job_files, with_variables
from hasched.cli.output import terminal, wording

if TYPE_CHECKING:
    from hasched.spec.files import JobFile


@click.command()
@job_files
@with_variables
@click.option("--json", "as_json", is_flag=True, help="Print the jobs in normal form.")
@in_namespace
def validate(
    files: list[JobFile],
    assignments: tuple[str, ...],
    variable_files: tuple[str, ...],
    as_json: bool,
) -> None:
    """Check job files, and report every mistake with its line. `-` reads standard input.

    \b
    Example:
      hasched validate examples/*.yaml
    """
    from hasched.spec.privileges import exposed_secrets

    jobs = load_job_files(files, chosen_namespace(), assignments, variable_files)
    if as_json:
        terminal.print_json([job.normal_form() for job in jobs])
        return
    for job in jobs:
        if cause := exposed_secrets(job):
            terminal.warn(f"`apply` would refuse {job.full_name}: {cause}.")
        terminal.say(
            f"{job.full_name}: valid ({job.kind}, {wording.count(job.instances, 'instance')})"
        )
