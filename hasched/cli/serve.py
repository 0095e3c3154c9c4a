"""The commands that run hasched itself: `init` and `serve`."""

import re
from pathlib import Path
from typing import Any

import click

from hasched.errors import InvalidInput

_config = click.option(
    "--config",
    type=click.Path(path_type=Path),
    envvar="HASCHED_CONFIG",
    metavar="FILE",
    help="A TOML file whose keys are the flags of `serve`.",
)


@click.command()
@click.option("--zk", metavar="URL", envvar="HASCHED_ZK", help="Where the store is to be.")
@click.option(
    "--framework-id",
    metavar="ID",
    envvar="HASCHED_FRAMEWORK_ID",
    help="The ID to have in Mesos.  [default: a new one]",
)
@_config
def init(zk: str | None, framework_id: str | None, config: Path | None) -> None:
    """Create the store in ZooKeeper. Repeating it changes nothing.

    \b
    Example:
      hasched init --zk zk://zk1:2181,zk2:2181,zk3:2181/hasched
    """
    import asyncio

    from hasched.api.settings import read_config
    from hasched.store.address import ZooKeeperAddress
    from hasched.store.creation import create_store

    if (url := zk or read_config(config).get("zk")) is None:
        raise InvalidInput("--zk is required (or HASCHED_ZK, or `zk` in the --config file)")
    address = ZooKeeperAddress.parse(str(url))
    if framework_id is not None and not re.fullmatch(r"\w[\w.-]{0,254}", framework_id, re.ASCII):
        raise InvalidInput("--framework-id takes up to 255 letters, digits, '.', '_' and '-'")
    identity, created = asyncio.run(create_store(address, framework_id))
    click.echo(f"{'Created a store' if created else 'There is already a store'} at {address}.")
    click.echo(f"Its framework ID is {identity.framework_id}.")


@click.command()
@click.option("--zk", metavar="URL", help="The store, as given to `hasched init`.  [required]")
@click.option("--master", metavar="URL", help="zk://..., or a list of http(s)://...  [required]")
@click.option("--listen", metavar="HOST:PORT", help="[default: 127.0.0.1:8470]")
@click.option("--advertise", metavar="URL", help="How the other replicas reach this one.")
@click.option("--name", metavar="NAME", help="[default: the host's name and the port]")
@click.option("--allowed-hosts", metavar="NAME,...", help="More names that clients may dial.")
@click.option(
    "--allow-unauthenticated",
    is_flag=True,
    default=None,
    help="Listen beyond loopback, though whoever connects can run commands.",
)
@click.option("--framework-name", metavar="NAME", help="The name in Mesos.  [default: hasched]")
@click.option("--roles", metavar="ROLE,...", help="The Mesos roles to use.  [default: hasched]")
@click.option("--default-user", metavar="USER", help="Who tasks run as.  [default: this user]")
@click.option("--secrets-dir", metavar="DIR", help="A folder with a file for each secret.")
@click.option(
    "--failover-timeout",
    metavar="DURATION",
    help="How long Mesos keeps tasks with no scheduler.  [default: 100 years]",
)
@click.option(
    "--takeover-after",
    metavar="DURATION",
    help="How long a leader may be silent.  [default: 3s]",
)
@click.option("--log-format", metavar="text|json", help="[default: text]")
@_config
def serve(config: Path | None, **flags: Any) -> None:
    """Run one replica. SIGTERM hands over, and leaves tasks running.

    Each flag is also a variable, such as HASCHED_TAKEOVER_AFTER, and a key of the --config file.

    \b
    Example:
      hasched serve --zk zk://zk1:2181/hasched --master zk://zk1:2181/mesos
    """
    import asyncio

    from hasched.api.settings import Settings

    settings = Settings.load(flags, config)

    from hasched.api import server

    asyncio.run(server.serve(settings))
