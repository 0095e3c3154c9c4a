"""The flags that choose a namespace, and what to tell a user who has chosen none."""

from __future__ import annotations

from collections.abc import Callable, Sized
from contextlib import suppress
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from hasched.cli.output import terminal, wording
from hasched.errors import HaschedError, InvalidInput, NotFound
from hasched.spec.names import ALL_NAMESPACES, namespace_of, one_namespace

if TYPE_CHECKING:
    from hasched.client import Client

VARIABLE = "HASCHED_NAMESPACE"
MAX_NAMES_SUGGESTED = 5

_CHOICE = "hasched.namespace"
_WANTS_ALL = "hasched.all_namespaces"


def _choose(context: click.Context, _: click.Parameter, name: str | None) -> None:
    from hasched.spec.values import namespace_name

    source = "--namespace"
    if context.get_parameter_source("namespace") is not ParameterSource.COMMANDLINE:
        if (before_command := context.find_root().params.get("namespace")) is not None:
            name = before_command
        else:
            name, source = (name or "").strip() or None, VARIABLE
    if context.meta.get(_WANTS_ALL):
        if source != VARIABLE and name != ALL_NAMESPACES:
            raise click.UsageError("Give --namespace or --all-namespaces, not both.")
        name = ALL_NAMESPACES
    try:
        context.meta[_CHOICE] = name if name in (None, ALL_NAMESPACES) else namespace_name(name)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint=source) from None


in_namespace = click.option(
    "--namespace",
    metavar="NAMESPACE",
    envvar=VARIABLE,
    expose_value=False,
    callback=_choose,
    help=f"The namespace to work in.  [env: {VARIABLE}]",
)


def in_namespace_or_all(command: Callable[..., None]) -> Callable[..., None]:
    """As `in_namespace`, for a command that lists."""
    in_all = click.option(
        "-A",
        "--all-namespaces",
        is_flag=True,
        is_eager=True,
        expose_value=False,
        callback=lambda context, _, is_given: context.meta.update({_WANTS_ALL: is_given}),
        help="Every namespace that the token may read, as with --namespace '*'.",
    )
    return in_namespace(in_all(command))


def chosen_namespace(context: click.Context | None = None) -> str | None:
    """`*` for a command without `in_namespace`: it is about the whole cluster."""
    chosen: str | None = (context or click.get_current_context()).meta.get(_CHOICE, ALL_NAMESPACES)
    return chosen


def go_to_job(client: Client, job: str) -> str:
    """Moves the client to the job's namespace, and returns the job's full name.

    The full name of a job in `default` is its bare name. A client that stayed in the chosen
    namespace would take that for a job of its own.
    """
    job = client.full_name(job)
    client.namespace = namespace_of(job)
    return job


def same_name_elsewhere(client: Client, typed: str | None) -> str:
    """What to add to "not found", if the user has chosen no namespace and another has the job."""
    if not typed or "@" in typed or one_namespace(chosen_namespace()):
        return ""
    client.namespace = ALL_NAMESPACES
    with suppress(HaschedError):
        alike = [job.full_name for job in client.jobs(q=typed) if job.name == typed]
        if alike and typed not in alike:
            return f"\nDid you mean {' or '.join(alike[:MAX_NAMES_SUGGESTED])}?"
    return ""


def check_namespace_exists(client: Client) -> None:
    """For an empty list: a misspelt namespace, chosen or in the token, is not an empty one."""
    if chosen := one_namespace(client.namespace):
        client.namespace_status(chosen)
        return
    try:
        readable = client.namespaces()
    except NotFound:  # in the middle of an upgrade, the leader may know no namespaces
        return
    if not readable:
        raise NotFound(
            "no namespace of this token exists; an admin can compare `hasched token list` with "
            "`hasched namespaces`"
        )


def count_elsewhere(client: Client, listed: Sized, list_again: Callable[[], Sized]) -> int:
    """What the token may read, and a list with no namespace chosen has left out."""
    if client.namespace:
        return 0
    client.namespace = ALL_NAMESPACES
    try:
        return max(len(list_again()) - len(listed), 0)
    except InvalidInput:  # in the middle of an upgrade, the leader may know no `*`
        return 0
    finally:
        client.namespace = None


def remark_on_others(count: int, noun: str) -> None:
    if count:
        terminal.remark(
            f"Other namespaces have {wording.count(count, noun)}; `hasched {noun}s -A` lists all."
        )
