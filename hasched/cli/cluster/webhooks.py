"""`hasched webhook` and `hasched webhooks`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from hasched.cli.options.client import json_option, with_client
from hasched.cli.options.namespace import in_namespace
from hasched.cli.output import terminal, wording
from hasched.errors import HaschedError, InvalidInput
from hasched.spec.units import format_duration

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.documents import WebhookStatus
    from hasched.spec.files import JobFile


@click.command()
@json_option
@with_client
def webhooks(client: Client, as_json: bool) -> None:
    """List the webhooks, with the state, lag and last error of each.

    \b
    Example:
      hasched webhooks
    """
    found = client.webhooks()
    if as_json:
        terminal.print_json(found)
    elif not found:
        terminal.remark("There are no webhooks. `hasched webhook add NAME URL` makes one.")
    else:
        terminal.table(
            ("NAME", "STATE", "LAG", "DELIVERED", "HOST", "EVENTS", "LAST ERROR"),
            [_row(each) for each in found],
            optional=["HOST", "LAST ERROR"],
            spare=["HOST", "DELIVERED"],
        )
        for each in found:
            if each.lost_at:
                ago = wording.span(each.lost_at)
                terminal.warn(f"{each.name} fell behind {ago} ago, and may have lost events.")


@click.group()
def webhook() -> None:
    """Add, test or remove a webhook, which gets events by HTTP. These need an admin token.

    \b
    Example:
      hasched webhook add pager https://pager.example.org/hasched --kind run.failed
    """


@webhook.command()
@click.argument("name")
@click.argument("address", metavar="[URL]", required=False)
@click.option(
    "--kind",
    "kinds",
    metavar="KIND",
    multiple=True,
    help="As in run.failed, 'task.*' or '*'. May be repeated.  [default: the milestones]",
)
@click.option("--job", "jobs", metavar="JOB", multiple=True, help="Only this. May be repeated.")
@click.option("--secret-file", metavar="FILE", help="Sign each message with the secret in there.")
@json_option
@in_namespace
@with_client
def add(
    client: Client,
    name: str,
    address: str | None,
    kinds: tuple[str, ...],
    jobs: tuple[str, ...],
    secret_file: str | None,
    as_json: bool,
) -> None:
    """Post events to a URL from now on: every namespace's, unless --namespace names one.

    If the URL is a secret, leave it out. It is then read from standard input, or asked for.
    A webhook of that name gets the whole new definition, and goes on from where it was.

    \b
    Examples:
      hasched webhook add pager https://pager.example.org/hasched --secret-file pager.secret
      hasched webhook add chat --namespace shop --kind run.failed --kind 'rollout.*'
    """
    from hasched.spec.webhook import checked_name, checked_url

    checked_name(name)
    secret = None if secret_file is None else _read(secret_file, "--secret-file")
    if address is None and sys.stdin.isatty():
        address = click.prompt(f"URL of {name}", hide_input=True, err=True)
    url = checked_url(_read(sys.stdin.buffer, "the URL") if address is None else address.strip())
    added = client.add_webhook(name, url, secret=secret, kinds=kinds, jobs=jobs)
    if as_json:
        terminal.print_json(added)
    else:
        signed = "signed" if added.signed else "not signed"
        terminal.say(f"{name}: {added.change}; it gets {_events(added)}, {signed}")


@webhook.command("test")
@click.argument("name")
@json_option
@with_client
def send_test(client: Client, name: str, as_json: bool) -> None:
    """Have the leader send one message now. Exits 1 unless the receiver accepts it.

    \b
    Example:
      hasched webhook test pager
    """
    result = client.test_webhook(name)
    if as_json:
        terminal.print_json(result)
    if result.error:
        raise HaschedError(f"{name} did not accept the message: {result.error}")
    if not as_json:
        terminal.say(f"{name}: accepted")


@webhook.command()
@click.argument("name")
@terminal.yes_option
@json_option
@with_client
def remove(client: Client, name: str, yes: bool, as_json: bool) -> None:
    """Remove a webhook. Events that it has yet to get are not sent. On a terminal, it asks first.

    \b
    Example:
      hasched webhook remove pager
    """
    terminal.confirm_on_terminal(f"Remove the webhook {name!r}?", yes)
    removed = client.remove_webhook(name)
    if as_json:
        terminal.print_json(removed)
    else:
        terminal.say(f"{name}: removed")


def _read(file: JobFile, what: str) -> str:
    from hasched.spec.files import MAX_FILE_BYTES, read_text

    try:
        return read_text(file, MAX_FILE_BYTES).strip()
    except InvalidInput as error:
        raise InvalidInput(f"{what}: {error}") from None


def _events(status: WebhookStatus) -> str:
    jobs = f"{', '.join(status.jobs)} in " if status.jobs else ""
    return (
        f"{', '.join(status.kinds) or 'milestones'} of {jobs}{status.namespace or 'all namespaces'}"
    )


def _row(status: WebhookStatus) -> list[terminal.Cell]:
    error_at = status.last_error_at
    return [
        status.name,
        terminal.Styled("failing", "red", bold=True) if status.state == "failing" else status.state,
        format_duration(int(status.lag_seconds)),
        status.delivered,
        status.host,
        _events(status),
        f"{status.last_error}, {wording.span(error_at)} ago" if error_at else None,
    ]
