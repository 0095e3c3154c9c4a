"""Finds what would kill or double a task, or strand data, and says how to remove each cause.

`scheduler.migration` adds those that show only as a task or a volume is given to its job.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hasched.ha.mesos.text import text
from hasched.migrate.marathon import Reading
from hasched.migrate.mesos import Listing
from hasched.proto import mesos_pb2 as mesos
from hasched.proto import operator_pb2 as operator
from hasched.scheduler.migration import Problem
from hasched.scheduler.model import marathon_ids
from hasched.spec.units import format_duration

# Time to notice a mistake, and to start either scheduler.
MIN_FAILOVER_TIMEOUT_S = 300
MAX_NAMED = 5

_OUT_OF_REACH = ("TASK_UNREACHABLE", "TASK_LOST")


def of_marathon(reading: Reading) -> Iterator[Problem]:
    for deployment in reading.deployments:
        changed = some([*deployment.affected_apps, *deployment.affected_pods])
        yield Problem(
            "",
            f"the deployment {deployment.id} of {changed or 'a group'} is under way; wait until it "
            "ends, or roll it back, and stop whatever deploys",
        )
    if (executor := reading.info.marathon_config.executor) not in (None, "", "//cmd"):
        yield Problem("", f"Marathon's apps run under {executor}, which hasched cannot launch")


def of_framework(info: mesos.FrameworkInfo, principal: str | None) -> Iterator[Problem]:
    """`principal` is that of our credential. With none, hasched simply claims Marathon's."""
    if not info.checkpoint:
        yield Problem(
            "",
            "Marathon's framework has no checkpointing, and Mesos never changes that: an agent's "
            "restart would kill its tasks. Move each app, with `hasched import marathon`",
        )
    if info.failover_timeout < MIN_FAILOVER_TIMEOUT_S:
        yield Problem(
            "",
            f"Mesos kills every task {format_duration(max(info.failover_timeout, 0))} after "
            "Marathon stops; first restart Marathon with --failover_timeout 604800",
        )
    if principal is not None and principal != info.principal:
        theirs = f"the principal {text(info.principal)!r}" if info.principal else "no principal"
        yield Problem(
            "",
            f"Marathon has {theirs}, and Mesos would refuse its framework to {principal!r}; give "
            "Marathon's own credential, if it has one, in --mesos-credentials-file",
        )


def of_tasks(
    reading: Reading, listing: Listing, apps: Mapping[str, Mapping[str, Any]]
) -> Iterator[Problem]:
    """Where Marathon and the master disagree, other than by a task that has started or ended."""
    if listing.awaited_hosts:
        yield Problem(
            "",
            f"the master has failed over, and does not yet know what runs on "
            f"{some(listing.awaited_hosts)}; wait until those agents are back, or mark them gone",
        )
        return
    on_mesos = {text(task.task_id.value): task for task in listing.tasks}
    listed = {task.id: task for task in reading.all_tasks()}
    volumes = {r.disk.persistence.id for agent in listing.agents for r in agent.resources}
    for task in listed.values():
        if task.id not in on_mesos and task.state in _OUT_OF_REACH:
            yield _unreachable(task.app_id, task.id)
        elif task.id not in on_mesos and task.state == "TASK_RUNNING":
            yield Problem(
                task.app_id,
                f"the master does not list {task.id}, which Marathon says runs; let this "
                "principal view all tasks, or wait until Marathon has reconciled",
            )
        for lost in (v for v in task.local_volumes if v.persistence_id not in volumes):
            yield Problem(
                task.app_id,
                f"no agent shows the volume {lost.persistence_id}; wait until its agent is back, "
                f"or give its data up by killing {task.id} with wipe=true",
            )
    for task_id, found in on_mesos.items():
        app_id = parsed.app_id if (parsed := marathon_ids.parse(task_id)) else ""
        is_new = task_id not in listed and found.state == mesos.TASK_RUNNING
        if found.state == mesos.TASK_UNREACHABLE:
            yield _unreachable(app_id, task_id)
        elif is_new and app_id in apps and _differs(found, apps[app_id]):
            yield Problem(
                app_id, f"{task_id} is of another version than Marathon had when it was last read"
            )


def _unreachable(app_id: str, task_id: str) -> Problem:
    return Problem(
        app_id,
        f"{task_id} is unreachable, and may still run; wait until its agent is back, or mark that "
        "gone in Mesos",
    )


def _differs(task: operator.Task, app: Mapping[str, Any]) -> bool:
    """Mesos does not list a task's command, so this is all that can be compared."""
    labels = {text(label.key): text(label.value) for label in task.labels.labels}
    return not (app.get("labels") or {}).items() <= labels.items() or any(
        abs(sum(r.scalar.value for r in task.resources if r.name == name) - app[name]) > 0.002
        for name in ("cpus", "mem")
    )


def some(names: Sequence[str]) -> str:
    more = f" and {len(names) - MAX_NAMED:,} more" if len(names) > MAX_NAMED else ""
    return ", ".join(names[:MAX_NAMED]) + more
