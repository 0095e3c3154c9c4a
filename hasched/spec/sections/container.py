"""A job's container, and what each of Mesos's two runtimes can do."""

import posixpath
import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, ValidationInfo, field_validator

from hasched.spec import values
from hasched.spec.sections.base import (
    Flag,
    PortName,
    Section,
    Text,
    from_text,
    list_of_at_most,
    mapping_of_at_most,
    one_of,
)
from hasched.spec.units import quote

MAX_MOUNTS = 100
IMAGE = r"[A-Za-z0-9\[][A-Za-z0-9._:/@+\[\]-]*"

_NO_BRIDGE = "the mesos runtime has only the host's network; use 'runtime: docker'"


@dataclass(frozen=True)
class ContainerPort:
    number: int
    protocol: Literal["tcp", "udp"] = "tcp"

    @classmethod
    def read(cls, value: object) -> Self:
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
    """A relative one is in the sandbox, where the job's volumes are."""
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


_Port = Annotated[
    ContainerPort, PlainValidator(ContainerPort.read, json_schema_input_type=int | str)
]
_Mount = Annotated[Mount, from_text(Mount, Mount.parse)]


class Container(Section):
    """The image that a task, or its executor, runs in."""

    image: str
    runtime: Annotated[Literal["docker", "mesos"], one_of("docker", "mesos")] = "docker"
    args: Annotated[tuple[Text, ...], list_of_at_most(values.MAX_WORDS)] = ()
    """For the image's entrypoint. The scheduler expands $(NAME) in them."""
    network: Annotated[Literal["host", "bridge"], one_of("host", "bridge")] = "host"
    ports: Annotated[dict[PortName, _Port], mapping_of_at_most(values.MAX_PORTS)] = Field(
        default_factory=dict
    )
    """Where each of the job's ports leads to inside the container."""
    mounts: Annotated[tuple[_Mount, ...], list_of_at_most(MAX_MOUNTS)] = ()
    privileged: Flag = False
    pull: Annotated[Literal["always", "if-missing"], one_of("always", "if-missing")] = "if-missing"

    @classmethod
    def _with_implied_keys(cls, keys: dict[str, Any]) -> dict[str, Any]:
        # With the mesos runtime the mistake is `ports`, not a `network` that nobody wrote.
        runtime = keys.get("runtime")
        on_mesos = isinstance(runtime, str) and runtime.strip().lower() == "mesos"
        return {"network": "bridge"} | keys if keys.get("ports") and not on_mesos else keys

    @field_validator("image", mode="before")
    @classmethod
    def _read_image(cls, value: object) -> str:
        image = values.line(value)
        if not re.fullmatch(IMAGE, image) or "//" in image:
            raise ValueError(f"{quote(image)} is not an image's name; write it as in nginx:1.27")
        return image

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
