"""`--var` and `--vars`, and loading job files with them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import click

from hasched.cli.output import terminal

if TYPE_CHECKING:
    from hasched.spec.files import JobFile
    from hasched.spec.job import Job


def with_variables(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the parameters `assignments` and `variable_files`, which are for `load_job_files`."""
    one = click.option(
        "--var",
        "assignments",
        metavar="NAME=VALUE",
        multiple=True,
        help="Fill ${{ NAME }} in the files. Wins over --vars. May be repeated.",
    )
    many = click.option(
        "--vars",
        "variable_files",
        metavar="FILE",
        multiple=True,
        type=click.Path(readable=False, allow_dash=True),
        help="Take variables from a YAML or JSON mapping. May be repeated; the last wins.",
    )
    return one(many(command))


def load_job_files(
    files: Sequence[JobFile],
    namespace: str | None,
    assignments: Sequence[str],
    variable_files: Sequence[str],
) -> list[Job]:
    """Warns of a variable that seems forgotten or misspelt."""
    from hasched.spec.files import load_variables, read_jobs
    from hasched.spec.variables import Variables

    if not assignments and not variable_files:
        return read_jobs(files, namespace, None, terminal.warn)
    if "-" in variable_files and not all(isinstance(file, str) for file in files):
        raise click.UsageError("Standard input can give the jobs or the variables, not both.")
    typed = dict(map(_parse_assignment, assignments))
    from_files = load_variables(*(sys.stdin.buffer if f == "-" else f for f in variable_files))
    variables = Variables(from_files | typed)
    jobs = read_jobs(files, namespace, variables, terminal.warn)
    # A file of variables may serve many job files, so only those of --var must be used.
    for name, value in typed.items():
        if name not in variables.used:
            terminal.warn(f"--var {name} has no effect: no file has ${{{{ {name} }}}}.")
        elif not value:  # as `--var tag=$TAG` gives if TAG is not set
            terminal.warn(f"--var {name} is empty.")
    return jobs


def _parse_assignment(assignment: str) -> tuple[str, str]:
    from hasched.spec.variables import checked_variable

    name, has_value, value = assignment.partition("=")
    if not has_value:
        raise click.BadParameter("write NAME=VALUE, as in tag=1.10", param_hint="--var")
    try:
        return name, checked_variable(name, value)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--var") from None
