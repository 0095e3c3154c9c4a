"""Where others reach a task: at its agent's ports, or at its own address on a named network."""

from hasched.proto.records_pb2 import Attempt
from hasched.spec.job import Job as Spec
from hasched.spec.sections.container import ContainerPort


def endpoint(attempt: Attempt, port: Attempt.Port) -> tuple[str, int]:
    return (attempt.address, port.inside) if attempt.address else (attempt.host, port.number)


def port_inside(spec: Spec, port: Attempt.Port) -> ContainerPort:
    """Where the task listens. A port that its container does not name keeps its number."""
    named = spec.container.ports.get(port.name) if spec.container else None
    return named or ContainerPort(port.number, spec.protocol_of(port.name))


def set_address(attempt: Attempt, spec: Spec, address: str) -> None:
    """Only a named network gives one. A custom executor can report any, on any network."""
    if spec.container and spec.container.gives_address:
        attempt.address = address
        for port in attempt.ports:
            port.inside = port_inside(spec, port).number
