"""Marathon's documents for deployments.

A deployment has one step, since its jobs change at once and `needs` orders their launches.
"""

from collections.abc import Iterable
from typing import Any

from hasched.proto.records_pb2 import Deployment, Job
from hasched.scheduler.model.apps import timestamp
from hasched.scheduler.model.state import Records
from hasched.spec.names import namespace_of


def running_deployments(state: Records, namespace: str) -> list[dict[str, Any]]:
    """Oldest first."""
    index = state.index.apps
    own = (i for i, names in index.deploying.items() if namespace_of(min(names)) == namespace)
    found = ([state.jobs[name] for name in sorted(index.of_deployment.of(i))] for i in own)
    return sorted(map(deployment_document, found), key=lambda each: (each["version"], each["id"]))


def deployment_document(jobs: list[Job]) -> dict[str, Any]:
    deployment = jobs[0].app.deployment
    waited_for = (job for job in jobs if not job.app.deployment.ended)
    return {
        "id": deployment.id,
        "version": timestamp(deployment.at_ms),
        "affectedApps": [job.app.id for job in jobs if not job.app.pod],
        "affectedPods": [job.app.id for job in jobs if job.app.pod],
        "steps": steps(jobs),
        "currentActions": [_action(job) | {"readinessCheckResults": []} for job in waited_for],
        "currentStep": 1,
        "totalSteps": 1,
    }


def steps(jobs: Iterable[Job]) -> list[dict[str, Any]]:
    actions = list(map(_action, jobs))
    return [{"actions": actions}] if actions else []


def _action(job: Job) -> dict[str, Any]:
    verb = Deployment.Action.Name(job.app.deployment.action).capitalize()
    if job.app.pod:
        return {"action": f"{verb}Pod", "pod": job.app.id}
    return {"action": f"{verb}Application", "app": job.app.id}
