"""`hasched secret` and `hasched secrets`. A value is never taken from the command line."""

from __future__ import annotations

import codecs
import functools
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hasched.cli.options.client import Callback, json_option, with_client
from hasched.cli.options.namespace import (
    check_namespace_exists,
    count_elsewhere,
    in_namespace,
    in_namespace_or_all,
    remark_on_others,
)
from hasched.cli.output import terminal, wording
from hasched.cli.secrets.keys import key
from hasched.errors import HaschedError, InvalidInput
from hasched.spec.names import DEFAULT_NAMESPACE, full_name, one_namespace

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.documents import ChangedSecret, SecretStatus

MAX_JOBS_SHOWN = 5

# So that click does not echo a value that was typed as an argument.
_TAKES_ANY_WORDS = {"allow_extra_args": True, "ignore_unknown_options": True}


@click.command()
@json_option
@in_namespace_or_all
@with_client
def secrets(client: Client, as_json: bool) -> None:
    """List the secrets, and the jobs that use each. No command shows a value.

    \b
    Example:
      hasched secrets
    """
    found = client.secrets()
    if not found:
        check_namespace_exists(client)
    if as_json:
        terminal.print_json(found)
        return
    unlisted = count_elsewhere(client, found, client.secrets)
    if found:
        terminal.table(
            ("NAME", "NAMESPACE", "SOURCE", "VERSION", "AGE", "BY", "KEY", "JOBS"),
            [_row(each, any(s.namespace != DEFAULT_NAMESPACE for s in found)) for each in found],
            optional=["NAMESPACE", "VERSION", "AGE", "BY", "KEY"],
            spare=["KEY", "BY", "AGE"],
        )
    else:
        flag = f" --namespace {client.namespace}" if one_namespace(client.namespace) else ""
        where = f" in {DEFAULT_NAMESPACE}" if unlisted else ""
        terminal.remark(f"There are no secrets{where}. `hasched secret set NAME{flag}` makes one.")
    remark_on_others(unlisted, "secret")


@click.group()
def secret() -> None:
    """Set, rotate or delete a secret, or change the key that encrypts them.

    \b
    Example:
      hasched secret set db-main < password.txt
    """


secret.add_command(key)


def _with_value(callback: Callback) -> Callback:
    """Adds NAME and --file, and passes the command the value."""

    @click.argument("name")
    @click.option("--file", metavar="FILE", help="Read the value from there.")
    @functools.wraps(callback)
    def with_value(name: str, file: str | None, **parameters: Any) -> None:
        from hasched.spec.secret import checked_name, value_to_store

        if click.get_current_context().args or "=" in name:
            raise InvalidInput(
                "give only the secret's name, and the options in --help. The value comes from "
                "standard input, --file or a prompt, since other users can see a command line"
            )
        callback(name=checked_name(name), value=value_to_store(_read(name, file)), **parameters)

    return with_value


@secret.command("set", context_settings=_TAKES_ANY_WORDS)
@_with_value
@json_option
@in_namespace
@with_client
def set_secret(client: Client, name: str, value: str, as_json: bool) -> None:
    """Store a secret, encrypted. Tasks that start afterwards get the value.

    The value is read from --file or standard input, less one line ending. On a terminal, it is
    asked for and not shown.

    \b
    Examples:
      hasched secret set db-main
      hasched secret set tls-key --file key.pem
    """
    changed = client.set_secret(name, value)
    _report(changed, as_json)
    if changed.change == "updated" and changed.jobs and not as_json:
        terminal.remark("Running tasks keep the old value. `secret rotate` also restarts services.")


@secret.command(context_settings=_TAKES_ANY_WORDS)
@_with_value
@json_option
@in_namespace
@with_client
def rotate(client: Client, name: str, value: str, as_json: bool) -> None:
    """Give a secret a new value, and restart the services that use it.

    Each service replaces its tasks within its `update` limits, so the old value must go on working
    until `hasched status` shows that it is done. Running batch tasks are left alone. The value is
    read as `secret set` reads it.

    \b
    Example:
      hasched secret rotate db-main < new-password.txt
    """
    _report(client.rotate_secret(name, value), as_json)


@secret.command()
@click.argument("name")
@click.option("--force", is_flag=True, help="Even if jobs use it. Their tasks keep running.")
@terminal.yes_option
@json_option
@in_namespace
@with_client
def delete(client: Client, name: str, force: bool, yes: bool, as_json: bool) -> None:
    """Delete a stored secret that no job uses. On a terminal, it asks first.

    \b
    Example:
      hasched secret delete db-main
    """
    terminal.confirm_on_terminal(f"Delete the secret {client.full_name(name)!r} for good?", yes)
    _report(client.delete_secret(name, force=force), as_json)


@secret.command()
@json_option
@with_client
def rekey(client: Client, as_json: bool) -> None:
    """Encrypt all stored secrets with the newest key. No value changes, and no task restarts.

    Every replica must have that key. Afterwards, only earlier backups need the older keys.

    \b
    Example:
      hasched secret rekey
    """
    result = client.rekey_secrets()
    if as_json:
        terminal.print_json(result)
    else:
        total = result.secrets + result.left
        terminal.say(f"The key {result.key} encrypts {result.secrets:,} of {total:,} secrets.")
    if result.left:
        raise HaschedError(
            "the leader cannot decrypt the others; `hasched secrets -A` shows their keys"
        )


def _read(name: str, file: str | None) -> bytes:
    from hasched.spec.values import MAX_TEXT_BYTES

    most = MAX_TEXT_BYTES + len(codecs.BOM_UTF8) + len(b"\r\n") + 1
    if file not in (None, "-"):
        try:
            with Path(str(file)).open("rb") as source:
                data = source.read(most)
        except OSError as error:
            # The path is left out, as it may be the value.
            raise InvalidInput(f"cannot read the --file: {error.strerror}") from None
    elif sys.stdin and sys.stdin.isatty():
        typed = click.prompt(
            f"Value of {name}", hide_input=True, confirmation_prompt=True, err=True
        )
        return str(typed).encode(errors="surrogateescape")
    else:
        data = sys.stdin.buffer.read(most) if sys.stdin else b""
    return re.sub(rb"\r?\n\Z", b"", data.removeprefix(codecs.BOM_UTF8))


def _report(changed: ChangedSecret, as_json: bool) -> None:
    if as_json:
        terminal.print_json(changed)
        return
    version = "" if changed.change == "deleted" else f", at version {changed.version}"
    terminal.say(f"{changed.full_name}: {changed.change}{version}")
    for service in changed.restarted:
        terminal.say(f"{full_name(changed.namespace, service)}: restarting")
    for service, cause in changed.blocked.items():
        name = full_name(changed.namespace, service)
        terminal.warn(f"{name} keeps the old value until it can start a task: {cause}.")
    if changed.hides_file:
        verb = "get" if changed.change == "deleted" else "no longer get"
        terminal.remark(f"New tasks {verb} the file of that name in --secrets-dir.")


def _row(status: SecretStatus, with_namespace: bool) -> list[terminal.Cell]:
    source: terminal.Cell = "stored, hides a file" if status.hides_file else status.source
    if not status.usable:
        source = terminal.Styled("stored, no key" if status.key else "missing", "red", bold=True)
    more = status.job_count - MAX_JOBS_SHOWN
    jobs = ", ".join(status.jobs[:MAX_JOBS_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
    return [
        status.name,
        status.namespace if with_namespace else None,
        source,
        status.version,
        wording.span(status.updated_at) if status.updated_at else None,
        status.by,
        status.key,
        jobs or None,
    ]
