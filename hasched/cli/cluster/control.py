"""The commands that show and steer the replicas: cluster, handover, pause, resume, framework."""

from __future__ import annotations

from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING

import click

from hasched.cli.cluster.volumes import show_volumes
from hasched.cli.options.client import (
    Deadline,
    connect,
    json_option,
    with_client,
    with_client_and_deadline,
)
from hasched.cli.output import terminal, wording
from hasched.cli.waiting import wait_while
from hasched.errors import HaschedError, NotFound

if TYPE_CHECKING:
    from hasched.client import Client
    from hasched.documents import ClusterStatus, DrainStatus, ReplicaStatus, TaskStatus

# Only a leader lists drains, and `cluster` is most needed when none answers.
DRAINS_TIMEOUT_SECONDS = 2.0


@click.command()
@json_option
@with_client
def cluster(client: Client, as_json: bool) -> None:
    """Show the replicas, who leads, drained hosts, and anything that holds scheduling up.

    LAG counts the log entries that a replica has yet to read.

    \b
    Example:
      hasched cluster --url http://10.0.0.1:8470,http://10.0.0.2:8470
    """
    status = client.cluster()
    drains = _drains() if status.leader and status.zookeeper else None
    if as_json:
        terminal.print_json({**status.model_dump(mode="json"), "drains": drains})
        return
    if alerts := list(wording.cluster_alerts(status)):
        terminal.alert(alerts)
        terminal.say()
    mode = "halted" if status.halted else "paused" if status.paused else "running"
    answers = status.zookeeper or status.store_error
    mesos = "subscribed" if status.subscribed else "not subscribed" if answers else "unknown"
    terminal.fields(
        {
            "Leader": status.leader or ("none" if answers else "unknown"),
            "Epoch": status.epoch,
            "Scheduling": terminal.state(mode),
            "Mesos": terminal.state(mesos),
            "ZooKeeper": terminal.state("connected" if answers else "unreachable"),
            "Framework": status.framework_id,
            "As seen by": status.name,
        }
    )
    terminal.heading("Replicas")
    replicas = sorted(status.replicas, key=lambda replica: replica.name)
    terminal.table(
        ("NAME", "URL", "ROLE", "STATE", "LAG", "VERSION"),
        map(_replica_row, replicas),
        spare=["VERSION"],
    )
    _warn_of_missing_leader(client, status)
    if drains is None:
        terminal.remark("Drained hosts are not shown, since no leader has listed them.")
    elif drains:
        terminal.heading("Drained hosts")
        rows = [(each.host, each.moving, each.finishing, len(each.staying)) for each in drains]
        terminal.table(("HOST", "MOVING", "FINISHING", "STAYING"), rows)


def _warn_of_missing_leader(client: Client, status: ClusterStatus) -> None:
    """A takeover removes the old leader from the list, which would hide that it is down."""
    with suppress(HaschedError):
        for old, new in pairwise(client.epochs()[-2:]):
            if new.cause != "handover" and all(r.name != old.leader for r in status.replicas):
                ago = wording.span(new.began_at)
                terminal.warn(f"{old.leader} led until {ago} ago ({new.cause}), and is not back.")


def _drains() -> list[DrainStatus] | None:
    with suppress(HaschedError), connect(DRAINS_TIMEOUT_SECONDS) as client:
        return client.drains()
    return None


@click.command()
@click.option("--to", metavar="REPLICA", help="The standby to lead.  [default: the next in line]")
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
    elif to == result.previous:
        terminal.say(f"{result.leader} leads already, in epoch {result.epoch}")
    else:
        terminal.say(f"{result.leader} leads in epoch {result.epoch}, after {result.previous}")


@click.command()
@click.option("--wait", is_flag=True, help="Wait until no batch task runs.")
@json_option
@with_client_and_deadline
def pause(client: Client, wait: bool, as_json: bool, deadline: Deadline) -> None:
    """Launch and stop nothing automatically, until `resume`.

    Tasks go on running, and the pause outlasts a change of leader.

    \b
    Example:
      hasched pause --wait
    """
    mode = client.pause()
    if not as_json:
        terminal.say("Paused, until `hasched resume`.")
    if wait:
        _wait_for_batch_tasks(client, deadline)
    if as_json:
        terminal.print_json(mode)


def _wait_for_batch_tasks(client: Client, deadline: Deadline) -> None:
    # A job's counts cover only one run, so its tasks are listed. While paused, idle jobs stay idle.
    busy = [job.full_name for job in client.jobs() if job.kind == "batch"]
    live: list[TaskStatus] = []

    def obstacle() -> str | None:
        nonlocal busy
        live.clear()
        for name in busy:
            with suppress(NotFound):
                live.extend(client.tasks(name, live=True))
        busy = list(dict.fromkeys(task.full_job for task in live))
        running = sum(task.state != "unreachable" for task in live)
        return f"waiting for {wording.count(running, 'batch task')} to end" if running else None

    wait_while(obstacle, deadline)
    for task in live:
        terminal.remark(f"{task.id} on {task.host} is unreachable, and may still be running.")
    terminal.remark(f"No {'other ' if live else ''}batch task is running.")


@click.command()
@json_option
@with_client
def resume(client: Client, as_json: bool) -> None:
    """Go on scheduling after a pause, or after a Marathon came back.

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
    Examples:
      hasched framework teardown
      hasched framework reset
    """


@framework.command()
@terminal.yes_option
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
    terminal.confirm("Give up the framework ID and its tasks for good, and take a new one?", yes)
    mode = client.reset_framework()
    if as_json:
        terminal.print_json(mode)
    else:
        terminal.say(f"The framework is now {mode.framework_id}. Paused, until `hasched resume`.")


@framework.command()
@terminal.yes_option
@json_option
@with_client_and_deadline
def teardown(client: Client, yes: bool, as_json: bool, deadline: Deadline) -> None:
    """Stop every task, leave Mesos, and wait until that is done. It cannot be called off.

    The jobs are kept, and `framework reset` starts afresh. Volumes stay reserved: to free them,
    `delete --purge` their jobs first.

    \b
    Example:
      hasched pause --wait && hasched framework teardown --yes
    """
    terminal.confirm("Stop every task of every job, and remove the framework from Mesos?", yes)
    mode = client.teardown_framework()

    def obstacle() -> str | None:
        status = client.cluster()
        if status.halted:
            return None
        return "tasks are being stopped" if status.subscribed else "the leader has no subscription"

    wait_while(obstacle, deadline)
    volumes = client.volumes()
    if as_json:
        terminal.print_json({**mode.model_dump(mode="json"), "volumes": volumes})
        return
    terminal.say("Torn down. The jobs are kept, and `hasched framework reset` starts afresh.")
    if volumes:
        terminal.heading("These volumes stay reserved")
        show_volumes(volumes)


def _replica_row(replica: ReplicaStatus) -> tuple[terminal.Cell, ...]:
    state = "cut off" if replica.lag is None else "connected"
    return (
        replica.name,
        replica.url,
        terminal.state(replica.role),
        terminal.state(state if replica.reachable else "unreachable"),
        replica.lag,
        replica.version,
    )
