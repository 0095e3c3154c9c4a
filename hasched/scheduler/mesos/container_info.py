"""Builds the ContainerInfo of a task or an executor, for either runtime."""

import posixpath
from collections.abc import Sequence

from hasched.proto import mesos_pb2 as mesos
from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.model.endpoints import port_inside
from hasched.spec.job import Job as Spec
from hasched.spec.privileges import UNPRIVILEGED_ID
from hasched.spec.sections.container import Container

# Where a docker container sees its sandbox, unless the agent's --sandbox_directory is changed.
DOCKER_SANDBOX = "/mnt/mesos/sandbox"
# The mesos runtime has no bridge of its own. Agents that have one as a CNI network call it this.
MESOS_BRIDGE = "mesos-bridge"

_Docker = mesos.ContainerInfo.DockerInfo
_DOCKER_NETWORKS = {"host": _Docker.HOST, "bridge": _Docker.BRIDGE, "none": _Docker.NONE}


def describe_container(
    info: mesos.ContainerInfo, container: Container, spec: Spec, allow_root: bool
) -> None:
    for mount in container.mounts:
        mode = mesos.Volume.RO if mount.read_only else mesos.Volume.RW
        info.volumes.add(host_path=mount.host_path, container_path=mount.container_path, mode=mode)
    add_network(info, container)
    if container.runtime == "mesos":
        info.type, image = info.MESOS, info.mesos.image
        image.type, image.docker.name = image.DOCKER, container.image
        image.cached = container.pull != "always"
        return
    info.type, docker = info.DOCKER, info.docker
    docker.image, docker.privileged = container.image, container.privileged
    docker.force_pull_image = container.pull == "always"
    for name, given in container.options.items():
        docker.parameters.extend(mesos.Parameter(key=name, value=value) for value in given)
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


def add_network(info: mesos.ContainerInfo, container: Container) -> None:
    if container.runtime == "docker":
        info.docker.network = _DOCKER_NETWORKS.get(container.network, _Docker.USER)
    if container.gives_address:
        info.network_infos.add(name=container.network)
    elif container.runtime == "mesos" and container.maps_ports:
        info.network_infos.add(name=MESOS_BRIDGE)


def map_ports(info: mesos.ContainerInfo, spec: Spec, ports: Sequence[Attempt.Port]) -> None:
    """For a container that has its network already."""
    network = info.docker if spec.uses_docker else info.network_infos[0]
    for port in ports:
        inside = port_inside(spec, port)
        for protocol in inside.protocol.split("+"):
            network.port_mappings.add(
                host_port=port.number, container_port=inside.number, protocol=protocol
            )
