"""Options that are written NAME=VALUE, and may be repeated."""

from collections.abc import Callable

import click

from hasched.spec.units import quote


def read_assignments(
    _: click.Context, __: click.Parameter, given: tuple[str, ...]
) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, has_value, value in (assignment.partition("=") for assignment in given):
        if not has_value:
            raise click.BadParameter(f"{quote(name)} has no value; write NAME=VALUE")
        if found.setdefault(name, value) != value:
            raise click.BadParameter(f"{quote(name)} is given two values; keep one")
    return found


param_option: Callable[[Callable[..., None]], Callable[..., None]] = click.option(
    "--param",
    "params",
    metavar="NAME=VALUE",
    multiple=True,
    callback=read_assignments,
    help="A value for one of the job's `params`. Repeatable.",
)
