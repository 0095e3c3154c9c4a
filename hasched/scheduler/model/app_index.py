"""The index of the jobs that are Marathon's apps or pods."""

from dataclasses import dataclass, field

from hasched.proto.records_pb2 import Job
from hasched.scheduler.model.groups import Groups
from hasched.spec.names import namespace_of


@dataclass
class AppIndex:
    """Each group holds the names of jobs."""

    of_namespace: Groups[str, str] = field(default_factory=Groups)
    # By namespace and group ID, the apps at any depth that are not being deleted.
    of_group: Groups[tuple[str, str], str] = field(default_factory=Groups)
    on_service_port: Groups[int, str] = field(default_factory=Groups)
    # By the ID of an app's latest deployment: all its apps, and those that it still waits for.
    of_deployment: Groups[str, str] = field(default_factory=Groups)
    deploying: Groups[str, str] = field(default_factory=Groups)

    def job_changed(self, old: Job | None, new: Job | None) -> None:
        for job, present in ((old, False), (new, True)):
            if job is not None and job.app.id:
                self._include(job, present)

    def _include(self, job: Job, present: bool) -> None:
        name, namespace, deployment = job.name, namespace_of(job.name), job.app.deployment
        self.of_namespace.include(namespace, name, present)
        for group_id in () if job.deleting else groups_around(job.app.id):
            self.of_group.include((namespace, group_id), name, present)
        for port in job.app.service_ports:
            self.on_service_port.include(port, name, present)
        if deployment.id:
            self.of_deployment.include(deployment.id, name, present)
        if deployment.id and not deployment.ended:
            self.deploying.include(deployment.id, name, present)


def groups_around(app_id: str) -> list[str]:
    """From the root inwards."""
    steps = app_id.split("/")
    return ["/".join(steps[:depth]) or "/" for depth in range(1, len(steps))]
