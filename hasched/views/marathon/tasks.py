"""An app's tasks, as Marathon's API words them.

Traefik and marathon-lb choose by a task's `state`, and by default look at nothing else. So only a
task that may get traffic is TASK_RUNNING. One that is not ready is TASK_STARTING, and one in its
`stop_delay` is TASK_KILLING already.
"""

import ipaddress
import statistics
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from hasched.ha.tasks.lifecycle import OVER, RUNNING
from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.model import marathon_ids
from hasched.scheduler.model.apps import App, timestamp
from hasched.scheduler.model.lifecycle import is_failure, is_out_of_reach, is_ready
from hasched.scheduler.model.state import Records, key_of
from hasched.scheduler.view import View

Document = dict[str, Any]

TASK_STATES = {
    Attempt.LAUNCHING: "TASK_STAGING",
    Attempt.RUNNING: "TASK_RUNNING",
    Attempt.UNREACHABLE: "TASK_UNREACHABLE",
    Attempt.SUCCEEDED: "TASK_FINISHED",
    Attempt.FAILED: "TASK_FAILED",
    Attempt.KILLED: "TASK_KILLED",
    Attempt.LOST: "TASK_LOST",
}


def task_state(task: Attempt) -> str:
    if task.state not in OVER and (task.stop_reason or task.killing_at):
        return "TASK_KILLING"
    is_unready = task.state == RUNNING and not is_ready(task)
    return "TASK_STARTING" if is_unready else TASK_STATES[task.state]


def tasks_of(state: Records, app: App) -> list[Attempt]:
    """By rank. An unreachable task that was replaced is left out, as Marathon expunges it."""
    live = state.index.jobs[app.job.name].live
    tasks = (state.attempts[task_id] for task_id in sorted(live, key=live.__getitem__))
    return [task for task in tasks if not is_out_of_reach(task) or state.rank_held_by(task)]


def task_fields(view: View, app: App, embeds: set[str]) -> Document:
    """What these embeds add to an app."""
    state, fields = view.state, dict[str, Any]()
    tasks = tasks_of(state, app)
    if "counts" in embeds:
        fields |= {f"tasks{name.capitalize()}": count for name, count in _counts(tasks).items()}
    if "tasks" in embeds:
        fields["tasks"] = [task_document(state, app, task) for task in tasks]
    if "readiness" in embeds:
        fields["readinessCheckResults"] = list(_readiness(app, tasks))
    if "lastTaskFailure" in embeds and (failure := _last_failure(state, app)):
        fields["lastTaskFailure"] = failure
    if "taskStats" in embeds:
        fields["taskStats"] = _statistics(view, app, tasks)
    return fields


def task_document(state: Records, app: App, task: Attempt) -> Document:
    document: Document = {
        "id": task.id,
        "appId": app.id,
        "state": task_state(task),
        **location(task),
        "servicePorts": list(app.job.app.service_ports),
        "version": version_of(state, task),
        "stagedAt": moment(task.launched_at),
        "healthCheckResults": [],
        "localVolumes": [],
    }
    if task.started_at:
        document["startedAt"] = moment(task.started_at)
    if task.state == RUNNING and task.health in (Attempt.PASSING, Attempt.FAILING):
        is_alive = task.health == Attempt.PASSING and document["state"] != "TASK_KILLING"
        result = {"alive": is_alive, "consecutiveFailures": task.failed_checks}
        # The job's one check stands for all of the app's, and clients expect a result of each.
        checks = len(app.definition.get("healthChecks", ())) or 1
        document["healthCheckResults"] = [result | {"instanceId": instance_id(task.id)}] * checks
    if volume := state.volumes.get(task.volume_id):
        paths = (disk.path for disk in volume.disks)
        document["localVolumes"] = [{"runSpecId": app.id, "containerPath": path} for path in paths]
    return document


def location(task: Attempt) -> Document:
    return {
        "slaveId": task.agent_id,
        "host": task.host,
        "ports": [port.number for port in task.ports if port.number],
        "ipAddresses": _addresses(task),
    }


def instance_id(task_id: str) -> str:
    """That of a task of ours is the task's own."""
    parsed = marathon_ids.parse(task_id)
    return "".join(task_id.partition(parsed.instance)[:2]) if parsed else task_id


def version_of(state: Records, task: Attempt) -> str:
    return timestamp(_version_ms(state, task))


def moment(seconds: float) -> str:
    return timestamp(int(seconds * 1000))


def endpoint_lines(state: Records, app: App, networks: set[str]) -> str:
    """The text form: a line for each service port, with the addresses that may get traffic.

    A port that is only on a named network is listed if that is among `networks`, or `*` is.
    """
    name = app.id[1:].replace("/", "_")
    tasks = [task for task in tasks_of(state, app) if task_state(task) == "TASK_RUNNING"]
    if not app.job.app.service_ports:
        return "\t".join([name, " ", *(task.host for task in tasks), "\n"])
    spec = state.current_spec(app.job.name)
    is_asked = bool(spec and spec.container and networks & {"*", spec.container.network})

    def addresses(position: int) -> Iterator[str]:
        for task in tasks:
            for port in task.ports[position : position + 1]:
                if port.number:
                    yield f"{task.host}:{port.number}"
                elif is_asked and task.address:
                    yield f"{task.address}:{port.inside}"

    ports = enumerate(app.job.app.service_ports)
    return "".join("\t".join([name, str(port), *addresses(n), "\n"]) for n, port in ports)


def _version_ms(state: Records, task: Attempt) -> int:
    """If its version is no longer kept, the time of its launch stands in."""
    version = state.versions.get(key_of(task.job, task.version))
    return (version.definition.at_ms if version else 0) or int(task.launched_at * 1000)


def _addresses(task: Attempt) -> list[Document]:
    """Its own, or else its agent's, if that is known by number."""
    try:
        address = ipaddress.ip_address(task.address or urlsplit(task.agent_url).hostname or "")
    except ValueError:
        return []
    return [{"ipAddress": str(address), "protocol": f"IPv{address.version}"}]


def _counts(tasks: list[Attempt]) -> dict[str, int]:
    """As in Marathon, a task counts as running before it is healthy."""
    wanted = [task for task in tasks if task_state(task) != "TASK_KILLING"]
    running = [task for task in wanted if task.state == RUNNING]
    return {
        "staged": sum(task.state == Attempt.LAUNCHING for task in wanted),
        "running": len(running),
        "healthy": sum(task.health == Attempt.PASSING for task in running),
        "unhealthy": sum(task.health == Attempt.FAILING for task in running),
    }


def _readiness(app: App, tasks: list[Attempt]) -> Iterator[Document]:
    """For every task, since Traefik may take a young one that has no result for unready."""
    for check in app.definition.get("readinessChecks", ())[:1]:
        for task in tasks:
            name = check.get("name", "readinessCheck")
            yield {"name": name, "taskId": task.id, "ready": is_ready(task)}


def _last_failure(state: Records, app: App) -> Document | None:
    ended = map(state.attempts.__getitem__, reversed(state.index.jobs[app.job.name].ended))
    own = (task for task in ended if task.version >= app.job.app.first_version)
    if (task := next(filter(is_failure, own), None)) is None:
        return None
    return {
        "appId": app.id,
        "taskId": task.id,
        "slaveId": task.agent_id,
        "host": task.host,
        "state": task_state(task),
        "message": task.message,
        "timestamp": moment(task.ended_at),
        "version": version_of(state, task),
    }


def _statistics(view: View, app: App, tasks: list[Attempt]) -> Document:
    kept, versions = app.version.definition, [(_version_ms(view.state, t), t) for t in tasks]
    groups = {
        "totalSummary": tasks,
        "startedAfterLastScaling": [task for at, task in versions if at >= kept.scaled_at_ms],
        "withLatestConfig": [task for at, task in versions if at >= kept.configured_at_ms],
        "withOutdatedConfig": [task for at, task in versions if at < kept.configured_at_ms],
    }
    return {name: {"stats": _summary(group, view.now)} for name, group in groups.items() if group}


def _summary(tasks: list[Attempt], now: float) -> Document:
    summary: Document = {"counts": _counts(tasks)}
    if ages := [now - task.started_at for task in tasks if task.started_at]:
        average, median = statistics.fmean(ages), statistics.median(ages)
        summary["lifeTime"] = {"averageSeconds": average, "medianSeconds": median}
    return summary
