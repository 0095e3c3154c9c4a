"""`hasched dev`: the one-machine cluster, in the foreground."""

import shlex
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from hasched.errors import InvalidInput

if TYPE_CHECKING:
    from hasched.local.cluster import LocalCluster

_WATCH_SECONDS = 0.1


class _Interrupted(BaseException):
    pass


class _StopRequest:
    """The first signal asks for a stop. Later ones are ignored, so that the clean-up finishes."""

    def __init__(self) -> None:
        self.received = False
        # Start-up waits in many places, so it is broken off with an exception.
        self.interrupts = True

    def listen(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, self._receive)

    def _receive(self, *_: object) -> None:
        self.received = True
        if self.interrupts:
            self.interrupts = False
            raise _Interrupted


@click.command(context_settings={"show_default": True})
@click.option(
    "--dir",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    default=".hasched",
    help="Where state, logs and sandboxes are kept. Jobs there survive a restart.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8470,
    help="The first replica's port; the others follow it. 0 picks free ones.",
)
@click.option(
    "--replicas",
    type=click.IntRange(0, 15),
    default=3,
    help="0 starts ZooKeeper and Mesos alone.",
)
@click.option("--agents", type=click.IntRange(0, 100), default=3, help="Agents of the stand-in.")
@click.option(
    "--agent-resources",
    metavar="RESOURCES",
    default="cpus:4;mem:4096;watts:200;ports:[31000-31099]",
    help="What each agent has. They split the ports between them.",
)
@click.option(
    "--agent-attributes",
    metavar="ATTRIBUTES",
    multiple=True,
    default=("rack:a", "rack:b", "rack:c"),
    help="Such as 'rack:a;ssd:yes'. Repeat it, and the agents take them in turn.",
)
@click.option("--master", metavar="URL", help="Use this Mesos in place of the stand-in.")
@click.option(
    "--allow-root",
    is_flag=True,
    envvar="HASCHED_ALLOW_ROOT",
    show_envvar=True,
    help="Tasks may run as root.",
)
@click.option(
    "--insecure-no-auth",
    is_flag=True,
    envvar="HASCHED_INSECURE_NO_AUTH",
    show_envvar=True,
    help="Take any request from any local user or task, with no token.",
)
@click.option(
    "--insecure-open-store",
    is_flag=True,
    envvar="HASCHED_INSECURE_OPEN_STORE",
    show_envvar=True,
    help="Give a new store no password, so that any local user or task can use it.",
)
@click.pass_context
def dev(
    ctx: click.Context,
    /,
    directory: Path,
    port: int,
    replicas: int,
    agents: int,
    agent_resources: str,
    agent_attributes: tuple[str, ...],
    master: str | None,
    **switches: bool,
) -> None:
    """Run ZooKeeper, a stand-in for Mesos and the replicas on this machine, until Ctrl-C.

    \b
    Example:
      hasched dev --agents 5 --agent-resources 'cpus:2;mem:2048;gpus:1'
    """
    agent_flags = ("agents", "agent_resources", "agent_attributes")
    sources = {ctx.get_parameter_source(name) for name in agent_flags}
    if master is not None and ParameterSource.COMMANDLINE in sources:
        raise InvalidInput("With --master, that Mesos has its own agents. Drop the --agent flags.")
    from hasched.local.cluster import LocalCluster
    from hasched.local.processes import kill_own_children

    cluster = LocalCluster(
        directory,
        port=port,
        replicas=replicas,
        agents=agents,
        agent_resources=agent_resources,
        agent_attributes=agent_attributes,
        master=master,
        serve_args=["--" + name.replace("_", "-") for name, is_on in switches.items() if is_on],
        open_store=switches["insecure_open_store"],
    )
    stop = _StopRequest()
    try:
        with suppress(_Interrupted):
            stop.listen()
            click.echo(f"Starting a cluster in {directory}")
            with cluster:
                stop.interrupts = False
                _print_addresses(cluster)
                _watch(cluster, stop)
    finally:
        stop.interrupts = False
        # A signal can arrive after a child has started, but before the cluster has recorded it.
        kill_own_children()
    click.echo("Stopped.")


def _print_addresses(cluster: "LocalCluster") -> None:
    rows = [("ZooKeeper", cluster.zk_url), ("Mesos", cluster.master_url)]
    rows += [(replica.name, f"{replica.url}  (pid {replica.pid})") for replica in cluster.replicas]
    if cluster.replicas:
        rows.append(("Dashboard", _dashboard_link(cluster)))
    lines = ["", *(f"  {name:<11}{where}" for name, where in rows), ""]
    if cluster.replicas:
        commands = [f"export HASCHED_URL={','.join(cluster.urls)}"]
        commands += ["hasched run -- echo hello", "hasched cluster"]
        lines += ["Ready. In another terminal, try:", "", *(f"  {line}" for line in commands)]
    else:
        flags = shlex.join(["--zk", cluster.zk_url, "--master", cluster.master_url])
        flags += " " + shlex.join(["--secrets-key-file", str(cluster.secrets_key_file)])
        lines += ["Ready. Start a replica with:", "", f"  hasched serve {flags}"]
    click.echo("\n".join([*lines, "", "Ctrl-C stops everything."]))


def _dashboard_link(cluster: "LocalCluster") -> str:
    from hasched.local_access import read_only_token

    if cluster.token_file is None:
        return cluster.urls[0]
    # Other users may be able to read a file that the output goes to.
    if not sys.stdout.isatty():
        return f"{cluster.urls[0]}  (sign in with the token in {cluster.token_file})"
    return f"{cluster.urls[0]}/#token={read_only_token(cluster.token_file.read_text().strip())}"


def _watch(cluster: "LocalCluster", stop: _StopRequest) -> None:
    """Reports processes that exit. It restarts none, so that users can try out failures."""
    running = cluster.daemons()
    while not stop.received:
        for daemon in [daemon for daemon in running if not daemon.alive()]:
            running.remove(daemon)
            click.echo(
                f"\n{daemon.name} {daemon.fate()}. Its log is {daemon.log_path}\n"
                f"To start it again, in another terminal:\n  {shlex.join(daemon.command)}"
            )
        time.sleep(_WATCH_SECONDS)
