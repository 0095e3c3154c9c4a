"""Builds the ContainerInfo of a task or an executor, for either runtime."""

import posixpath
from collections.abc import Sequence

from hasched.proto import mesos_pb2 as mesos
from hasched.proto.records_pb2 import Attempt
from hasched.spec.job import Job as Spec
from hasched.spec.privileges import UNPRIVILEGED_ID
from hasched.spec.sections.container import Container, ContainerPort

# Where a docker container sees its sandbox, unless the agent's --sandbox_directory is changed.
DOCKER_SANDBOX = "/mnt/mesos/sandbox"


def describe_container(
    info: mesos.ContainerInfo, container: Container, spec: Spec, allow_root: bool
) -> None:
    for mount in container.mounts:
        mode = mesos.Volume.RO if mount.read_only else mesos.Volume.RW
        info.volumes.add(host_path=mount.host_path, container_path=mount.container_path, mode=mode)
    if container.runtime == "mesos":
        info.type, image = info.MESOS, info.mesos.image
        image.type, image.docker.name = image.DOCKER, container.image
        image.cached = container.pull != "always"
        return
    info.type, docker = info.DOCKER, info.docker
    docker.image, docker.privileged = container.image, container.privileged
    docker.network = docker.BRIDGE if container.network == "bridge" else docker.HOST
    docker.force_pull_image = container.pull == "always"
    if spec.user:
        docker.parameters.add(key="user", value=spec.user)
        # The group of the sandbox, which others cannot enter.
        docker.parameters.add(key="group-add", value=UNPRIVILEGED_ID)
    elif not allow_root:
        # An image's own user is root unless it says otherwise, and the scheduler cannot look.
        docker.parameters.add(key="user", value=f"{UNPRIVILEGED_ID}:{UNPRIVILEGED_ID}")
    if not allow_root:
        docker.parameters.add(key="security-opt", value="no-new-privileges")
    if spec.workdir:
        docker.parameters.add(key="workdir", value=posixpath.join(DOCKER_SANDBOX, spec.workdir))


def port_inside(spec: Spec, port: Attempt.Port) -> ContainerPort:
    """Where the task listens. A port that its container does not name keeps its number."""
    named = spec.container.ports.get(port.name) if spec.container else None
    return named or ContainerPort(port.number)


def map_ports(container: mesos.ContainerInfo, spec: Spec, ports: Sequence[Attempt.Port]) -> None:
    for port in ports:
        inside = port_inside(spec, port)
        container.docker.port_mappings.add(
            host_port=port.number, container_port=inside.number, protocol=inside.protocol
        )
