"""The `token` commands. They use files on this host, and talk to no cluster."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from hasched.api.access import tokens, tokens_editing
from hasched.api.access.rights import Rights, Scope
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
    "--scope",
    type=click.Choice(["read", "write", "admin"]),
    required=True,
    help="write changes the jobs of its namespaces. admin may do anything.",
)
@click.option(
    "--namespace",
    "namespaces",
    metavar="NAME",
    multiple=True,
    help="Where it reads or writes; give it once for each. Without it, read is cluster-wide.",
)
@json_option
@_with_file
def add(path: Path, name: str, scope: Scope, namespaces: tuple[str, ...], as_json: bool) -> None:
    """Make a token, and print it this once. The file gets only its hash.

    NAME is recorded with each write that the token makes.

    \b
    Example:
      hasched token add ci --scope admin --tokens-file /etc/hasched/tokens > ci.token
      hasched token add shop-ci --scope write --namespace shop --tokens-file /etc/hasched/tokens
    """
    names = frozenset(each for given in namespaces for each in given.split(","))
    secret = tokens_editing.add_token(path, name, scope, names)
    _print(secret, {**_document(name, Rights(scope, names)), "token": secret}, as_json)


@token.command("list")
@json_option
@_with_file
def list_tokens(path: Path, as_json: bool) -> None:
    """Show each token's name, scope and namespaces.

    \b
    Example:
      hasched token list --tokens-file /etc/hasched/tokens
    """
    rights = {each.name: each.rights for each in tokens.read_tokens(path)}
    if as_json:
        terminal.print_json([_document(name, each) for name, each in rights.items()])
    elif any(each.namespaces for each in rights.values()):
        rows = [
            (n, r.scope, ", ".join(sorted(r.namespaces or ["(all)"]))) for n, r in rights.items()
        ]
        terminal.table(("NAME", "SCOPE", "NAMESPACES"), rows)
    elif rights:
        terminal.table(("NAME", "SCOPE"), [(name, each.scope) for name, each in rights.items()])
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
    rights = tokens_editing.remove_token(path, name).rights
    done = f"Removed {name}. Do the same in every replica's file."
    _print(done, _document(name, rights), as_json)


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


def _document(name: str, rights: Rights) -> dict[str, object]:
    where = {"namespaces": sorted(rights.namespaces)} if rights.namespaces else {}
    return {"name": name, "scope": rights.scope, **where}


def _print(line: str, document: dict[str, object], as_json: bool) -> None:
    if as_json:
        terminal.print_json(document)
    else:
        click.echo(line)
