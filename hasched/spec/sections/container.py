"""A job's container, and what each of Mesos's two runtimes can do."""

import posixpath
import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, cast, get_args

from pydantic import Field, ValidationInfo, field_validator

from hasched.spec import values
from hasched.spec.field_types import (
    Flag,
    MaxItems,
    MaxKeys,
    Parse,
    PortName,
    SecretName,
    Text,
    any_case,
    from_text,
    integer,
    line_like,
    matching,
    one_of,
)
from hasched.spec.sections.base import Section
from hasched.spec.sections.docker_options import DockerOptions
from hasched.spec.units import NUMBER, quote

MAX_MOUNTS = 100

_IMAGE = r"[A-Za-z0-9\[][A-Za-z0-9._:/@+\[\]-]*"
_NETWORK = "[A-Za-z0-9][A-Za-z0-9._-]*"
_BUILT_IN_NETWORKS = ("host", "bridge", "none")

Protocol = Literal["tcp", "udp", "tcp+udp"]
PROTOCOL = any_case("tcp", "udp", r"tcp\+udp")


def is_shell(program: str) -> bool:
    """An image has a shell for certain only if the job's command names one."""
    return posixpath.basename(program) in ("sh", "ash", "bash", "dash")


def parse_protocol(value: object) -> Protocol:
    return cast(Protocol, values.choice(value, get_args(Protocol)))


@dataclass(frozen=True)
class ContainerPort:
    number: int
    protocol: Protocol = "tcp"

    @classmethod
    def parse(cls, value: object) -> Self:
        shown = str(value) if isinstance(value, cls) else value
        if isinstance(shown, str):
            shown, slash, protocol = shown.partition("/")
        else:
            slash = protocol = ""
        try:
            number = values.whole_number(shown, 1, 65_535)
            return cls(number, parse_protocol(protocol) if slash else "tcp")
        except ValueError:
            expected = "expected a port from 1 to 65535, as in 80, 53/udp or 53/tcp+udp"
            raise ValueError(expected) from None

    def __str__(self) -> str:
        return f"{self.number}/{self.protocol}"


@dataclass(frozen=True)
class Mount:
    host_path: str
    """A relative path is in the sandbox, where the job's volumes are."""
    container_path: str
    read_only: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch("([^:]+):([^:]+)(?::(ro|rw))?", values.line(text))
        if not match:
            raise ValueError(f"{quote(text)} is not a mount; write it as in /etc/ssl:/etc/ssl:ro")
        host_path, container_path, mode = match.groups()
        if not host_path.startswith("/"):
            values.sandbox_path(host_path)
        if not container_path.startswith("/") or not posixpath.normpath(container_path).strip("/"):
            raise ValueError("the path in the container must be absolute, and not '/' itself")
        return cls(host_path, container_path, mode == "ro")

    def __str__(self) -> str:
        return f"{self.host_path}:{self.container_path}:{'ro' if self.read_only else 'rw'}"


def _parse_image(value: object) -> str:
    image = values.line(value)
    if not re.fullmatch(_IMAGE, image) or "//" in image:
        raise ValueError(f"{quote(image)} is not an image's name; write it as in nginx:1.27")
    return image


def _parse_network(value: object) -> str:
    name = values.text(value).strip()
    if name.lower() in _BUILT_IN_NETWORKS:
        return name.lower()
    if not re.fullmatch(_NETWORK, name) or len(name) > values.MAX_NAME_LENGTH:
        raise ValueError(f"expected host, bridge, none or a network's name, not {quote(name)}")
    return name


_Network = Annotated[str, Parse(_parse_network, matching(_NETWORK), examples=["host", "bridge"])]
_WITH_PROTOCOL = rf"{NUMBER}\s*/\s*(?:{PROTOCOL})"
_Port = Annotated[ContainerPort, Parse(ContainerPort.parse, integer(1, 65_535, _WITH_PROTOCOL))]
_Mount = Annotated[Mount, from_text(Mount, Mount.parse, line_like("^[^:]+:/[^:]+(?::r[ow])?$"))]


class Container(Section):
    """The image that a task, or its executor, runs in."""

    image: Annotated[str, Parse(_parse_image, line_like(f"^{_IMAGE}$"))]
    """As in nginx:1.27."""
    runtime: Annotated[Literal["docker", "mesos"], one_of("docker", "mesos")] = "docker"
    """Which of the agent's containerizers runs it."""
    args: Annotated[tuple[Text, ...], MaxItems(values.MAX_WORDS)] = ()
    """For the image's entrypoint, with $(NAME) expanded. Not with command or executor."""
    network: _Network = "host"
    """host, bridge, none, or the name of a network that gives each task an address. With ports,
    the default is bridge."""
    ports: Annotated[dict[PortName, _Port], MaxKeys(values.MAX_PORTS)] = Field(default_factory=dict)
    """Where the job's ports lead inside, as in {http: 80, dns: 53/tcp+udp}."""
    mounts: Annotated[tuple[_Mount, ...], MaxItems(MAX_MOUNTS)] = ()
    """As in /etc/ssl:/etc/ssl:ro. A relative host path is in the sandbox."""
    privileged: Flag = False
    """Docker's privileged mode."""
    pull: Annotated[Literal["always", "if-missing"], one_of("always", "if-missing")] = "if-missing"
    """When the agent pulls the image."""
    pull_secret: SecretName | None = None
    """The secret with the registry's credentials: USER:PASSWORD, or Docker's config.json."""
    options: DockerOptions = Field(default_factory=dict)
    """More options of `docker run`, as in {ulimit: nofile=4096, dns: [10.0.0.2, 10.0.0.3]}."""
    publish: Flag = False
    """On a named network: also maps the ports to the agent's, as a bridge always does."""

    def normal_form(self) -> object:
        """Without `publish: false`, which would change the digest of a job stored before it."""
        form = cast(dict[str, object], super().normal_form())
        return {key: value for key, value in form.items() if key != "publish" or value}

    @property
    def maps_ports(self) -> bool:
        return self.network == "bridge" or self.publish

    @property
    def gives_address(self) -> bool:
        """On a named network, others reach a task at an address of its own."""
        return self.network not in _BUILT_IN_NETWORKS

    @classmethod
    def _with_implied_keys(cls, keys: dict[str, Any]) -> dict[str, Any]:
        return {"network": "bridge"} | keys if keys.get("ports") else keys

    @field_validator("network")
    @classmethod
    def _none_needs_docker(cls, network: str, info: ValidationInfo) -> str:
        if network == "none" and info.data.get("runtime") == "mesos":
            raise ValueError("the mesos runtime always has a network; use 'runtime: docker'")
        return network

    @field_validator("ports")
    @classmethod
    def _ports_need_a_bridge(cls, ports: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        if ports and info.data.get("network") == "host":
            raise ValueError("the host's network maps no ports; use 'network: bridge'")
        return ports

    @field_validator("publish")
    @classmethod
    def _publish_needs_a_name(cls, publish: bool, info: ValidationInfo) -> bool:
        if publish and info.data.get("network") in _BUILT_IN_NETWORKS:
            raise ValueError("this is for a named 'network'; leave it out")
        return publish

    @field_validator("mounts")
    @classmethod
    def _keep_mounts_apart(cls, mounts: tuple[Mount, ...]) -> tuple[Mount, ...]:
        values.refuse_repeats(posixpath.normpath(mount.container_path) for mount in mounts)
        return mounts

    @field_validator("privileged")
    @classmethod
    def _privilege_needs_docker(cls, privileged: bool, info: ValidationInfo) -> bool:
        if privileged and info.data.get("runtime") == "mesos":
            raise ValueError("the mesos runtime has no privileged mode; use 'runtime: docker'")
        return privileged

    @field_validator("pull_secret")
    @classmethod
    def _pull_secret_needs_docker(cls, secret: str, info: ValidationInfo) -> str:
        if info.data.get("runtime") == "mesos":
            raise ValueError(
                "under the mesos runtime, the master would show the registry's password with each "
                "task; use 'runtime: docker', or give the agents --docker_config"
            )
        return secret

    @field_validator("options")
    @classmethod
    def _options_need_docker(cls, options: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        if options and info.data.get("runtime") == "mesos":
            raise ValueError("these are options of `docker run`; use 'runtime: docker'")
        return options
