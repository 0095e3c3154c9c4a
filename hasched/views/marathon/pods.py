"""Marathon's document for a pod's status. An instance has its task's ID."""

from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.model.apps import App, timestamp
from hasched.scheduler.model.lifecycle import is_ready
from hasched.scheduler.model.state import key_of
from hasched.scheduler.services.goal import wanted_instances
from hasched.scheduler.view import View
from hasched.views.marathon.apps import Document
from hasched.views.marathon.tasks import TASK_STATES


def pod_status(view: View, pod: App, definition: Document) -> Document:
    """`definition` is the pod as this caller may see it."""
    live = view.state.index.jobs[pod.job.name].live
    tasks = [view.state.attempts[task_id] for task_id in sorted(live, key=live.__getitem__)]
    instances = [instance_status(view, pod, task) for task in tasks]
    stable = sum(instance["status"] == "STABLE" for instance in instances)
    since = max([definition["version"], *(each["statusSince"] for each in instances)])
    return {
        "id": pod.id,
        "spec": definition,
        "status": "STABLE" if stable >= wanted_instances(pod.job) else "DEGRADED",
        "instances": instances,
        **_times(since, view),
    }


def instance_status(view: View, pod: App, task: Attempt) -> Document:
    version = view.state.versions.get(key_of(task.job, task.version)) or pod.version
    then, spec = App(pod.job, version), view.state.index.jobs[task.job].readable(version.number)
    parts = then.definition.get("containers", [])
    containers = [_container_status(view, task, part) for part in parts]
    status = "STAGING" if task.state == Attempt.LAUNCHING else "DEGRADED"
    if is_ready(task) and all(each["status"] == "TASK_RUNNING" for each in containers):
        status = "STABLE"
    resources = (spec.task_resources if spec else {}).get
    return {
        "id": task.id,
        "status": "TERMINAL" if task.ended_at else status,
        "agentHostname": task.host,
        "agentId": task.agent_id,
        "resources": {name: resources(name, 0) for name in ("cpus", "mem", "disk", "gpus")},
        "networks": [{"addresses": [task.address]}] if task.address else [],
        "containers": containers,
        "specReference": f"/v2/pods{pod.id}::versions/{timestamp(then.at_ms)}",
        **_times(_changed_at(task), view),
    }


def _container_status(view: View, task: Attempt, part: Document) -> Document:
    """The container that is no sidecar is the task itself."""
    own = next((each for each in reversed(task.members) if each.member == part["name"]), task)
    ports = {port.name: port.number for port in task.ports}
    endpoints = []
    for name in (endpoint.get("name", "") for endpoint in part.get("endpoints", ())):
        endpoints.append(
            {"name": name} | ({"allocatedHostPort": ports[name]} if ports.get(name) else {})
        )
        if own.health in (Attempt.PASSING, Attempt.FAILING):
            endpoints[-1]["healthy"] = own.health == Attempt.PASSING
    return {
        "name": part["name"],
        "status": TASK_STATES[own.state],
        "containerId": own.id,
        "endpoints": endpoints,
        "resources": part["resources"],
        **_times(_changed_at(own), view),
    }


def _changed_at(task: Attempt) -> str:
    times = (task.launched_at, task.started_at, task.unreachable_at, task.ended_at)
    return timestamp(int(max(times) * 1000))


def _times(since: str, view: View) -> Document:
    return {
        "statusSince": since,
        "lastChanged": since,
        "lastUpdated": timestamp(int(view.now * 1000)),
    }
