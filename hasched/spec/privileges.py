"""Which user a task runs as, and which jobs would get root on an agent or expose secrets."""

import posixpath

from hasched.spec.job import Job
from hasched.spec.sections.container import Container
from hasched.spec.sections.docker_options import Reach, reaching

UNPRIVILEGED_USER = "nobody"
UNPRIVILEGED_ID = "65534"  # the user and group ID of `nobody`

_ENGINE_SOCKETS = tuple(
    f"{run}/{socket}/"
    for run in ("/run", "/var/run")
    for socket in ("docker.sock", "containerd/containerd.sock")
)
# These make a dynamically linked program load code from a file of the job's choice.
_LOADER_VARIABLES = ("LD_PRELOAD", "LD_AUDIT", "LD_LIBRARY_PATH", "GCONV_PATH")


def is_root(user: str) -> bool:
    return user.lower() in ("root", "toor") or not user.strip("0")


def root_access(job: Job) -> str | None:
    """What would give the job's tasks root on their agent, if anything."""
    if job.user and is_root(job.user):
        return f"'user: {job.user}' is root"
    containers = filter(None, (job.container, *(member.container for member in job.members)))
    return next(filter(None, (_through_container(job, each) for each in containers)), None)


def _through_container(job: Job, container: Container) -> str | None:
    if container.privileged:
        return "'container.privileged' gives root on the agent"
    for name in reaching(container.options, Reach.ROOT):
        return f"'container.options.{name}' can give root on the agent"
    for mount in container.mounts:
        folder = "/" + f"{posixpath.normpath(mount.host_path)}/".lstrip("/")
        if mount.host_path.startswith("/") and any(s.startswith(folder) for s in _ENGINE_SOCKETS):
            return f"mounting {mount.host_path} shares Docker's socket, which gives root"
    # To enter an image, Mesos runs its command executor as root, with the task's variables.
    if container.runtime == "mesos" and not (job.executor or job.members):
        for key, check in (("health", job.health), ("ready", job.ready)):
            if check and check.command:
                return f"under the mesos runtime, Mesos runs '{key}.command' as root"
        for name in _LOADER_VARIABLES:
            if name in job.env or name in job.secrets:
                where = f"{name} in '{'env' if name in job.env else 'secrets'}'"
                return f"under the mesos runtime, {where} reaches a process that runs as root"
    return None


def exposed_secrets(job: Job) -> str | None:
    """Why the job's secrets could not be kept from its agents' other users, if they could not."""
    if not (job.secrets and job.uses_docker and job.executor):
        return None
    return (
        "Mesos would put an executor's 'secrets' on the command line of `docker run`, where every "
        "user of the agent can read them; give them as 'files', or use 'runtime: mesos'"
    )
