"""The commands that show and steer the replicas: cluster, handover, pause, resume, framework."""

import click

from hasched.cli import terminal, wording
from hasched.cli.options import json_option, with_client
from hasched.client import Client
from hasched.documents import ReplicaStatus
from hasched.errors import HaschedError


@click.command()
@json_option
@with_client
def cluster(client: Client, as_json: bool) -> None:
    """Show the replicas, who leads, and anything that keeps them from scheduling.

    LAG counts the log entries that a replica has yet to read.

    \b
    Example:
      hasched cluster --url http://10.0.0.1:8470,http://10.0.0.2:8470
    """
    status = client.cluster()
    if as_json:
        terminal.print_json(status)
        return
    if alerts := list(wording.cluster_alerts(status)):
        terminal.alert(alerts)
        terminal.say()
    mode = "halted" if status.halted else "paused" if status.paused else "running"
    terminal.fields(
        {
            "Leader": status.leader or "none",
            "Epoch": status.epoch,
            "Scheduling": terminal.state(mode),
            "Mesos": terminal.state("subscribed" if status.subscribed else "not subscribed"),
            "ZooKeeper": terminal.state("connected" if status.zookeeper else "unreachable"),
            "Framework": status.framework_id,
            "As seen by": status.name,
        }
    )
    terminal.heading("Replicas")
    replicas = sorted(status.replicas, key=lambda replica: replica.name)
    terminal.table(("NAME", "URL", "ROLE", "STATE", "LAG", "VERSION"), map(_replica_row, replicas))


@click.command()
@click.option("--to", metavar="NAME", help="The standby to lead.  [default: the next in line]")
@json_option
@with_client
def handover(client: Client, to: str | None, as_json: bool) -> None:
    """Make a standby the leader, and wait until it leads. No task is touched.

    \b
    Example:
      hasched handover
    """
    result = client.handover(to=to)
    if as_json:
        terminal.print_json(result)
    else:
        terminal.say(f"{result.leader} leads in epoch {result.epoch}, after {result.previous}")


@click.command()
@json_option
@with_client
def pause(client: Client, as_json: bool) -> None:
    """Launch and stop nothing automatically, until `resume`.

    Tasks go on running, and the pause outlasts a change of leader.

    \b
    Example:
      hasched pause
    """
    mode = client.pause()
    if as_json:
        terminal.print_json(mode)
    else:
        terminal.say("Paused, until `hasched resume`.")


@click.command()
@json_option
@with_client
def resume(client: Client, as_json: bool) -> None:
    """Go on scheduling after a pause.

    \b
    Example:
      hasched resume
    """
    mode = client.resume()
    if as_json:
        terminal.print_json(mode)
    else:
        terminal.say("Resumed.")


@click.group()
def framework() -> None:
    """Manage hasched's registration with Mesos.

    \b
    Example:
      hasched framework reset
    """


@framework.command()
@click.option("--yes", is_flag=True, help="Do not ask first.")
@json_option
@with_client
def reset(client: Client, yes: bool, as_json: bool) -> None:
    """Take a new framework ID, after Mesos has removed the old one.

    This works only while scheduling is halted. It leaves the cluster paused, so that you can look
    the jobs over before `resume`.

    \b
    Example:
      hasched framework reset --yes
    """
    question = "Give up the framework ID and its tasks for good, and take a new one?"
    if not yes and not click.confirm(question, err=True):
        raise HaschedError("not confirmed, so nothing was changed")
    mode = client.reset_framework()
    if as_json:
        terminal.print_json(mode)
    else:
        terminal.say(f"The framework is now {mode.framework_id}. Paused, until `hasched resume`.")


def _replica_row(replica: ReplicaStatus) -> tuple[terminal.Cell, ...]:
    return (
        replica.name,
        replica.url,
        terminal.state(replica.role),
        terminal.state("connected" if replica.reachable else "unreachable"),
        replica.lag,
        replica.version,
    )
