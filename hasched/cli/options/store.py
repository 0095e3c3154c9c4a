"""The flags of the commands that talk to ZooKeeper itself."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from hasched.cli.options.config import config_option
from hasched.errors import InvalidInput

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
    show_envvar=True,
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
            from hasched.api.settings import parse_setting, read_config
            from hasched.ha.zookeeper.access import ZooKeeperAccess
            from hasched.local_access import dev_zk_auth_file

            settings = read_config(config)

            def setting(key: str, given: object) -> Any:
                return parse_setting(key, settings.get(key) if given in (None, "") else given)

            if (address := setting("zk", zk)) is None and required:
                raise InvalidInput("--zk is required (or HASCHED_ZK, or `zk` in the --config file)")
            auth_file, *others = [setting(key, parameters.pop(key)) for key in _ACCESS_FLAGS]
            access = ZooKeeperAccess.load(auth_file or dev_zk_auth_file(str(address)), *others)
            if creates:
                allows_open = setting("insecure_open_store", parameters.pop("insecure_open_store"))
                parameters["may_create"] = access.protects or bool(allows_open)
            callback(address=address, access=access, **parameters)

        return _open_store_option(located) if creates else located

    return decorate
