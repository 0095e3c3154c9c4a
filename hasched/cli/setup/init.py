"""The `init` command."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import click

from hasched.cli.options.store import with_store
from hasched.errors import InvalidInput

if TYPE_CHECKING:
    from hasched.ha.zookeeper.access import ZooKeeperAccess
    from hasched.ha.zookeeper.address import ZooKeeperAddress


@click.command()
@click.option(
    "--framework-id",
    metavar="ID",
    envvar="HASCHED_FRAMEWORK_ID",
    help="The ID to have in Mesos.  [default: a new one]",
)
@with_store(creates=True)
def init(
    address: ZooKeeperAddress, access: ZooKeeperAccess, may_create: bool, framework_id: str | None
) -> None:
    """Create the store in ZooKeeper. Repeating it changes no data.

    A new store needs --zk-auth-file or --zk-sasl-file, and admits only those credentials. Given
    them, it also closes an existing store. Replicas can run meanwhile, once they have been
    restarted with the same file.

    \b
    Example:
      hasched init --zk zk://zk1:2181,zk2:2181,zk3:2181/hasched --zk-auth-file zk-auth
    """
    import asyncio

    from hasched.ha.log.acls import OpenStoreRefused
    from hasched.ha.log.creation import create_store, protect_store
    from hasched.ha.zookeeper.interface import NoStore

    if framework_id is not None and not re.fullmatch(r"\w[\w.-]{0,254}", framework_id, re.ASCII):
        raise InvalidInput("--framework-id takes up to 255 letters, digits, '.', '_' and '-'")
    try:
        creating = create_store(address, framework_id, access, must_exist=not may_create)
        identity, created = asyncio.run(creating)
    except NoStore:
        raise OpenStoreRefused(access) from None
    click.echo(f"{'Created a store' if created else 'There is already a store'} at {address}.")
    click.echo(f"Its framework ID is {identity.framework_id}.")
    changed = asyncio.run(protect_store(address, access))
    if access.protects:
        changes = f"Changed the ACL of {changed} of its nodes. " if changed else ""
        click.echo(f"{changes}Only the passwords in {access.flags} give access to it.")
    else:
        click.echo("It is open: any ZooKeeper client can read it, and run commands through it.")
