"""The flags of the commands that talk to ZooKeeper itself."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from hasched.errors import InvalidInput

config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    envvar="HASCHED_CONFIG",
    metavar="FILE",
    help="A TOML file whose keys are the flags of `serve`.",
)

_ACCESS_FLAGS = {
    "zk_auth_file": "Lines of USER:PASSWORD, for ZooKeeper's digest scheme.",
    "zk_tls_ca": "Use TLS to ZooKeeper, whose certificates this signs.",
    "zk_tls_cert": "A client certificate for ZooKeeper.",
    "zk_tls_key": "Its key.",
    "zk_sasl_file": "One USER:PASSWORD, for ZooKeeper's SASL (DIGEST-MD5).",
}

_open_store_option = click.option(
    "--insecure-open-store",
    is_flag=True,
    default=None,
    envvar="HASCHED_INSECURE_OPEN_STORE",
    help="With no credential, make a store that any ZooKeeper client can use.",
)


def access_options(callback: Callable[..., None]) -> Callable[..., None]:
    for key, text in reversed(_ACCESS_FLAGS.items()):
        flag, variable = "--" + key.replace("_", "-"), f"HASCHED_{key.upper()}"
        callback = click.option(flag, metavar="FILE", envvar=variable, help=text)(callback)
    return callback


def with_store(
    *, required: bool = True, creates: bool = False
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds --zk, its credentials and --config. The command gets `address` and `access`.

    Unless it is `required`, `address` is None when nothing names a store. A command that
    `creates` a store also gets `may_create`: whether that store would be protected, or may be open.
    """

    def decorate(callback: Callable[..., None]) -> Callable[..., None]:
        @click.option("--zk", metavar="URL", envvar="HASCHED_ZK", help="The store.")
        @access_options
        @config_option
        @functools.wraps(callback)
        def located(zk: str | None, config: Path | None, **parameters: Any) -> None:
            from hasched.api.settings import read_config
            from hasched.store.access import ZooKeeperAccess
            from hasched.store.address import ZooKeeperAddress

            settings = read_config(config)
            files = [parameters.pop(key) or settings.get(key) for key in _ACCESS_FLAGS]
            if (url := zk or settings.get("zk")) is None and required:
                raise InvalidInput("--zk is required (or HASCHED_ZK, or `zk` in the --config file)")
            address = None if url is None else ZooKeeperAddress.parse(str(url))
            access = ZooKeeperAccess.load(*(Path(str(file)) if file else None for file in files))
            if creates:
                if (allows_open := parameters.pop("insecure_open_store")) is None:
                    allows_open = settings.get("insecure_open_store") is True
                parameters["may_create"] = access.protects or allows_open
            callback(address=address, access=access, **parameters)

        return _open_store_option(located) if creates else located

    return decorate
