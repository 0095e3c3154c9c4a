"""A job's container, and what each of Mesos's two runtimes can do."""

import posixpath
import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator

from hasched.spec import values
from hasched.spec.field_types import (
    Flag,
    MaxItems,
    MaxKeys,
    Parse,
    PortName,
    Text,
    any_case,
    from_text,
    integer,
    line_like,
    one_of,
)
from hasched.spec.sections.base import Section
from hasched.spec.units import NUMBER, quote

MAX_MOUNTS = 100

_IMAGE = r"[A-Za-z0-9\[][A-Za-z0-9._:/@+\[\]-]*"
_NO_BRIDGE = "the mesos runtime has only the host's network; use 'runtime: docker'"


@dataclass(frozen=True)
class ContainerPort:
    number: int
    protocol: Literal["tcp", "udp"] = "tcp"

    @classmethod
    def parse(cls, value: object) -> Self:
        shown = str(value) if isinstance(value, cls) else value
        if isinstance(shown, str):
            shown, slash, protocol = shown.strip().lower().partition("/")
        else:
            slash = protocol = ""
        try:
            if slash:
                values.choice(protocol, ("tcp", "udp"))
            return cls(values.whole_number(shown, 1, 65_535), "udp" if "udp" in protocol else "tcp")
        except ValueError:
            raise ValueError("expected a port from 1 to 65535, as in 80 or 53/udp") from None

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


_WITH_PROTOCOL = rf"{NUMBER}\s*/\s*(?:{any_case('tcp', 'udp')})"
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
    network: Annotated[Literal["host", "bridge"], one_of("host", "bridge")] = "host"
    """With ports, the default is bridge. Only docker has it."""
    ports: Annotated[dict[PortName, _Port], MaxKeys(values.MAX_PORTS)] = Field(default_factory=dict)
    """Where the job's ports lead inside, as in {http: 80, dns: 53/udp}."""
    mounts: Annotated[tuple[_Mount, ...], MaxItems(MAX_MOUNTS)] = ()
    """As in /etc/ssl:/etc/ssl:ro. A relative host path is in the sandbox."""
    privileged: Flag = False
    """Docker's privileged mode."""
    pull: Annotated[Literal["always", "if-missing"], one_of("always", "if-missing")] = "if-missing"
    """When the agent pulls the image."""

    @classmethod
    def _with_implied_keys(cls, keys: dict[str, Any]) -> dict[str, Any]:
        # Under the mesos runtime, the error must name `ports`, not a `network` that nobody wrote.
        runtime = keys.get("runtime")
        on_mesos = isinstance(runtime, str) and runtime.strip().lower() == "mesos"
        return {"network": "bridge"} | keys if keys.get("ports") and not on_mesos else keys

    @field_validator("network")
    @classmethod
    def _bridge_needs_docker(cls, network: str, info: ValidationInfo) -> str:
        if network == "bridge" and info.data.get("runtime") == "mesos":
            raise ValueError(_NO_BRIDGE)
        return network

    @field_validator("ports")
    @classmethod
    def _ports_need_a_bridge(cls, ports: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        if ports and info.data.get("runtime") == "mesos":
            raise ValueError(_NO_BRIDGE)
        if ports and info.data.get("network") == "host":
            raise ValueError("the host's network maps no ports; use 'network: bridge'")
        return ports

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
