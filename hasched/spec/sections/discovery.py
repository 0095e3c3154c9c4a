"""What service discovery says about a port, besides its name and number."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import Field

from hasched.spec import values
from hasched.spec.field_errors import FieldError
from hasched.spec.field_types import LabelName, MaxKeys, Parse, PortName, Text, matching
from hasched.spec.sections.base import Section
from hasched.spec.sections.container import PROTOCOL, Protocol, parse_protocol

MAX_PORT_LABELS = 100


class PortDiscovery(Section):
    """What Mesos's and hasched's discovery say about one port."""

    labels: Annotated[dict[LabelName, Text], MaxKeys(MAX_PORT_LABELS)] = Field(default_factory=dict)
    """Names and values of your own, for load balancers and the like."""
    protocol: Annotated[Protocol, Parse(parse_protocol, matching(PROTOCOL))] = "tcp"
    """tcp, udp or tcp+udp. A port in container.ports says it there."""


Discovery = Annotated[dict[PortName, PortDiscovery], MaxKeys(values.MAX_PORTS)]


def conflicts(ports: Mapping[str, PortDiscovery], job: Mapping[str, Any]) -> Iterator[FieldError]:
    if "ports" not in job or "container" not in job:
        return
    for name, port in ports.items():
        if name not in job["ports"]:
            yield FieldError((name,), f"{name!r} is not one of the job's 'ports'")
        elif port.protocol != "tcp" and job["container"] and name in job["container"].ports:
            yield FieldError((name, "protocol"), "say it in 'container.ports', as in 53/udp")
        elif port.protocol == "udp" and job.get("health") and job["health"].port == name:
            yield FieldError((name, "protocol"), "the health check needs TCP on this port")
