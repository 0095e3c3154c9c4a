"""The rules between a job's `container` and the keys that come after it."""

from collections.abc import Iterator, Mapping
from typing import Any

from hasched.spec.field_errors import FieldError
from hasched.spec.sections.container import Container
from hasched.spec.sections.docker_options import SET_FOR_A_COMMAND


def errors(container: Container, job: Mapping[str, Any]) -> Iterator[FieldError]:
    executor, ports = job["executor"], job["ports"]
    if container.network == "none" and (ports or executor):
        what = "an executor cannot reach its agent" if executor else "nobody can reach 'ports'"
        yield FieldError(("container", "network"), f"with no network, {what}")
    if job["gang"] and container.gives_address and not (container.publish and ports):
        why = "a gang's ranks find each other at their agents' ports; give it ports, and say true"
        yield FieldError(("container", "publish"), why)
    for name in SET_FOR_A_COMMAND if job["command"] else ():
        if name in container.options:
            why = "hasched sets this option for a 'command'; leave it out, or use 'container.args'"
            yield FieldError(("container", "options", name), why)
