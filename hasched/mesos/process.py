"""Describes the process that an agent starts, a task's or an executor's, and its container.

The two runtimes read a CommandInfo differently. Docker's ignores its user and its SECRET variables,
and would hand a list to the image's entrypoint, so those go by other ways.
"""

import posixpath
import shlex
from collections.abc import Mapping, Sequence

from hasched.proto import mesos_pb2 as mesos
from hasched.proto.records_pb2 import Attempt
from hasched.spec.conflicts import REFERENCE
from hasched.spec.container import Container, ContainerPort
from hasched.spec.job import Job as Spec

# Where a docker container sees its sandbox, unless the agent's --sandbox_directory is changed.
DOCKER_SANDBOX = "/mnt/mesos/sandbox"


def describe_process(
    owner: mesos.TaskInfo | mesos.ExecutorInfo,
    spec: Spec,
    variables: Mapping[str, str],
    secrets: Mapping[str, str],
    default_user: str,
) -> None:
    command = owner.command
    command.user = spec.user or default_user
    environment = command.environment.variables
    for name, value in variables.items():
        environment.add(name=name, value=value)
    if spec.secrets:
        _add_secrets(command.environment, spec, secrets)
    for file in spec.fetch:
        command.uris.add(
            value=file.uri,
            extract=file.extract,
            executable=file.executable,
            cache=file.cache,
            output_file=file.output_file,
        )
    if spec.container:
        _describe_container(owner.container, spec.container, spec)

    written = spec.executor.command if spec.executor else spec.command
    if isinstance(written, str):
        command.value = in_workdir(written, spec)
        return
    # A name that is not set stays as written, so `sh -c 'echo $(date)'` still works. So does a
    # secret's, since anyone on the agent can read a command line.
    words = [
        REFERENCE.sub(lambda found: variables.get(found[1], found[0]), word)
        for word in written or (spec.container.args if spec.container else ())
    ]
    command.shell = False
    if written and _uses_docker(spec):
        owner.container.docker.parameters.add(key="entrypoint", value=words.pop(0))
    elif written:
        if spec.workdir:
            words = ["/bin/sh", "-c", in_workdir('exec "$@"', spec), "sh", *words]
        command.value = words[0]
    command.arguments.extend(words)


def in_workdir(script: str, spec: Spec) -> str:
    if not spec.workdir or _uses_docker(spec):
        return script
    start = "" if spec.workdir.startswith("/") else '"$MESOS_SANDBOX"/'
    # On a line of its own, so that it binds to no part of the script.
    return f"cd {start}{shlex.quote(spec.workdir)} || exit\n{script}"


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


def _uses_docker(spec: Spec) -> bool:
    return spec.container is not None and spec.container.runtime == "docker"


def _add_secrets(environment: mesos.Environment, spec: Spec, secrets: Mapping[str, str]) -> None:
    # For a command, Mesos puts a SECRET's value on its own executor's command line, where every
    # user of the host can read it. A plain variable is spared that.
    as_secret = spec.executor and not _uses_docker(spec)
    for name, file in sorted(spec.secrets.items()):
        variable = environment.variables.add(name=name)
        if as_secret:
            variable.type, variable.secret.type = variable.SECRET, mesos.Secret.VALUE
            variable.secret.value.data = secrets[file].encode()
        else:
            variable.value = secrets[file]


def _describe_container(info: mesos.ContainerInfo, container: Container, spec: Spec) -> None:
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
    # Not the default user: an image has its own, and may know no other.
    if spec.user:
        docker.parameters.add(key="user", value=spec.user)
    if spec.workdir:
        docker.parameters.add(key="workdir", value=posixpath.join(DOCKER_SANDBOX, spec.workdir))
