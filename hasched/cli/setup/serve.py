"""The `serve` command."""

from pathlib import Path
from typing import Any

import click

from hasched.cli.options.config import config_option
from hasched.cli.options.store import access_options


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
    help="Listen beyond loopback with no tokens: whoever connects can run commands.",
)
@click.option(
    "--insecure-no-auth",
    is_flag=True,
    default=None,
    help="On loopback with no --tokens-file, take any request from any local user or task.",
)
@click.option(
    "--insecure-open-store",
    is_flag=True,
    default=None,
    help="The store is meant to be open to every ZooKeeper client. See `hasched init`.",
)
@click.option("--allow-root", is_flag=True, default=None, help="Tasks may run as root.")
@click.option("--framework-name", metavar="NAME", help="The name in Mesos.  [default: hasched]")
@click.option("--roles", metavar="ROLE,...", help="The Mesos roles to use.  [default: hasched]")
@click.option(
    "--default-user",
    metavar="USER",
    help="Who tasks run as.  [default: this user, or nobody in place of root]",
)
@click.option(
    "--secrets-key-file", metavar="FILE", help="Encrypts stored secrets. See `hasched secret key`."
)
@click.option("--secrets-dir", metavar="DIR", help="A folder with a file for each secret.")
@click.option("--tokens-file", metavar="FILE", help="Who may read, and who may write.")
@click.option("--tls-cert", metavar="FILE", help="Serve HTTPS with this certificate chain.")
@click.option("--tls-key", metavar="FILE", help="Its key.")
@click.option("--tls-ca", metavar="FILE", help="What signs the other replicas' certificates.")
@access_options
@click.option("--mesos-credentials-file", metavar="FILE", help="A principal and its secret.")
@click.option("--mesos-agent-credentials-file", metavar="FILE", help="The same, for agents' logs.")
@click.option("--mesos-ca", metavar="FILE", help="Use TLS to Mesos, whose certificates this signs.")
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
@config_option
def serve(config: Path | None, **flags: Any) -> None:
    """Run one replica. SIGTERM hands over, and leaves tasks running.

    Each flag is also a variable, such as HASCHED_TAKEOVER_AFTER, and a key of the --config file.
    The tokens, keys and --tls-* files are read again every second, and on SIGHUP.

    \b
    Example:
      hasched serve --zk zk://zk1:2181/hasched --master zk://zk1:2181/mesos
    """
    import asyncio

    from hasched.api.settings import Settings

    settings = Settings.load(flags, config)

    from hasched.api.server.main import serve as run_replica

    asyncio.run(run_replica(settings))
