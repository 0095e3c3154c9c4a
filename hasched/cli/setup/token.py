"""The `token` commands. They use files on this host, and talk to no cluster."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from hasched.api.access import tokens, tokens_editing
from hasched.cli.options.client import given_urls, json_option, url_option
from hasched.cli.options.config import config_option
from hasched.cli.output import terminal
from hasched.errors import InvalidInput, NotFound


def _with_file(callback: Callable[..., None]) -> Callable[..., None]:
    @click.option(
        "--tokens-file", metavar="FILE", envvar="HASCHED_TOKENS_FILE", help="As given to `serve`."
    )
    @config_option
    @functools.wraps(callback)
    def located(tokens_file: str | None, config: Path | None, **parameters: Any) -> None:
        if not tokens_file and config:
            from hasched.api.settings import parse_setting, read_config

            tokens_file = parse_setting("tokens_file", read_config(config).get("tokens_file"))
        if not tokens_file:
            raise InvalidInput(
                "--tokens-file is required "
                "(or HASCHED_TOKENS_FILE, or `tokens_file` in the --config file)"
            )
        callback(Path(str(tokens_file)), **parameters)

    return located


@click.group()
def token() -> None:
    """Add, list, remove or show the API's tokens.

    Give every replica the same file. Each takes up a change within 2 s.

    \b
    Example:
      hasched token add ci --scope admin --tokens-file /etc/hasched/tokens
    """


@token.command()
@click.argument("name")
@click.option(
    "--scope", type=click.Choice(["read", "admin"]), required=True, help="Only admin may write."
)
@json_option
@_with_file
def add(path: Path, name: str, scope: tokens.Scope, as_json: bool) -> None:
    """Make a token, and print it this once. The file gets only its hash.

    NAME is recorded with each write that the token makes.

    \b
    Example:
      hasched token add ci --scope admin --tokens-file /etc/hasched/tokens > ci.token
    """
    secret = tokens_editing.add_token(path, name, scope)
    _print(secret, {"name": name, "scope": scope, "token": secret}, as_json)


@token.command("list")
@json_option
@_with_file
def list_tokens(path: Path, as_json: bool) -> None:
    """Show each token's name and scope.

    \b
    Example:
      hasched token list --tokens-file /etc/hasched/tokens
    """
    rows = [(each.name, each.scope) for each in tokens.read_tokens(path)]
    if as_json:
        terminal.print_json([{"name": name, "scope": scope} for name, scope in rows])
    elif rows:
        terminal.table(("NAME", "SCOPE"), rows)
    else:
        click.echo("There are no tokens.")


@token.command()
@click.argument("name")
@json_option
@_with_file
def remove(path: Path, name: str, as_json: bool) -> None:
    """Revoke a token. Its open event streams end too.

    \b
    Example:
      hasched token remove ci --tokens-file /etc/hasched/tokens
    """
    scope = tokens_editing.remove_token(path, name).scope
    done = f"Removed {name}. Do the same in every replica's file."
    _print(done, {"name": name, "scope": scope}, as_json)


@token.command()
@json_option
@url_option
def show(url: str | None, as_json: bool) -> None:
    """Print the token that your own replica on this machine has made, as under `hasched dev`.

    Commands find it by themselves. This is for the dashboard and other programs.

    \b
    Example:
      hasched token show > dev.token
    """
    from hasched.client.sessions import local_token

    urls = given_urls()
    for found in map(local_token, urls):
        if found and (secret := found[1]):
            _print(secret, {"token": secret}, as_json)
            return
    raise NotFound(
        f"no replica of this user runs at {', '.join(urls)} with a token of its own; "
        "for one with a --tokens-file, use `hasched token add`"
    )


def _print(line: str, document: dict[str, str], as_json: bool) -> None:
    if as_json:
        terminal.print_json(document)
    else:
        click.echo(line)
