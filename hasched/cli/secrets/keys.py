"""The `secret key` commands. They use a file on this host, and talk to no cluster."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from hasched.cli.options.client import json_option
from hasched.cli.options.config import config_option
from hasched.cli.output import terminal
from hasched.errors import InvalidInput


def _with_file(callback: Callable[..., None]) -> Callable[..., None]:
    @click.option(
        "--secrets-key-file",
        metavar="FILE",
        envvar="HASCHED_SECRETS_KEY_FILE",
        help="As given to `serve`.",
    )
    @config_option
    @functools.wraps(callback)
    def located(secrets_key_file: str | None, config: Path | None, **parameters: Any) -> None:
        if not secrets_key_file and config:
            from hasched.api.settings import parse_setting, read_config

            configured = read_config(config).get("secrets_key_file")
            secrets_key_file = parse_setting("secrets_key_file", configured)
        if not secrets_key_file:
            raise InvalidInput(
                "--secrets-key-file is required "
                "(or HASCHED_SECRETS_KEY_FILE, or `secrets_key_file` in the --config file)"
            )
        callback(Path(secrets_key_file), **parameters)

    return located


@click.group()
def key() -> None:
    """Make or list the keys that encrypt stored secrets.

    Give every replica the same file. Each takes up a change within 2 s.

    \b
    Example:
      hasched secret key add --secrets-key-file secrets-key
    """


@key.command()
@json_option
@_with_file
def add(path: Path, as_json: bool) -> None:
    """Add a new key to the file, which is made if need be. Prints only the key's ID.

    Backups do not hold the key, so keep a copy of the file apart from them.

    \b
    Example:
      hasched secret key add --secrets-key-file secrets-key
    """
    from hasched.server.secrets.keyring import add_key

    key_id = add_key(path)
    if as_json:
        terminal.print_json({"id": key_id})
    else:
        terminal.say(f"Added the key {key_id}. Give {path} to every replica, and keep a copy.")


@key.command("list")
@json_option
@_with_file
def list_keys(path: Path, as_json: bool) -> None:
    """Print the ID of each key in the file, the newest last.

    \b
    Example:
      hasched secret key list --secrets-key-file secrets-key
    """
    from hasched.server.secrets.keyring import read_keyring

    key_ids = list(read_keyring(path))
    if as_json:
        terminal.print_json([{"id": key_id} for key_id in key_ids])
    else:
        click.echo("\n".join(key_ids))
