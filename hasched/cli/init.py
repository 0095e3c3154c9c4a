"""The `init` command."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import click

from hasched.cli.store_options import with_store
from hasched.errors import InvalidInput

if TYPE_CHECKING:
    from hasched.store.access import ZooKeeperAccess
    from hasched.store.address import ZooKeeperAddress


@click.command()
@click.option(
    "--framework-id",
    metavar="ID",
    envvar="HASCHED_FRAMEWORK_ID",
    help="The ID to have in Mesos.  [default: a new one]",
)
@with_store()
def init(address: ZooKeeperAddress, access: ZooKeeperAccess, framework_id: str | None) -> None:
    """Create the store in ZooKeeper. Repeating it changes no data.

    With --zk-auth-file, it also closes every node of the store to all but the passwords in that
    file. Replicas can run meanwhile, once they have been restarted with the same file.

    \b
    Example:
      hasched init --zk zk://zk1:2181,zk2:2181,zk3:2181/hasched
    """
    import asyncio

    from hasched.store.creation import create_store, protect_store

    if framework_id is not None and not re.fullmatch(r"\w[\w.-]{0,254}", framework_id, re.ASCII):
        raise InvalidInput("--framework-id takes up to 255 letters, digits, '.', '_' and '-'")
    identity, created = asyncio.run(create_store(address, framework_id, access))
    click.echo(f"{'Created a store' if created else 'There is already a store'} at {address}.")
    click.echo(f"Its framework ID is {identity.framework_id}.")
    changed = asyncio.run(protect_store(address, access))
    if access.protects:
        news = f"Changed the ACL of {changed} of its nodes. " if changed else ""
        click.echo(f"{news}Only the passwords in --zk-auth-file give access to it.")
