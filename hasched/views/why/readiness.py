"""The words for a `ready` check that does not pass."""

from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.memory.prerequisites import address
from hasched.scheduler.model.endpoints import endpoint
from hasched.spec.sections.rollout import Ready
from hasched.views.words import APPLY


def is_held_by_ready_check(attempt: Attempt) -> bool:
    """Whether that check, and not its health, is what keeps it from being ready."""
    unwell = (Attempt.AWAITED, Attempt.FAILING)
    return attempt.readiness in unwell and attempt.health not in unwell


def ready_check(check: Ready, attempt: Attempt) -> str:
    """The check as it is made on this task, and its last result."""
    result = attempt.readiness_problem or "no result"
    if check.command:
        return f"the command {check.command!r}: {result}"
    ports = (address(*endpoint(attempt, port)) for port in attempt.ports if port.name == check.port)
    port = f"port {check.port} ({next(ports, '?')})"
    asked = f"GET {check.path}{' over TLS' if check.https else ''} on" if check.path else None
    return f"{asked or 'connecting to'} {port}: {result}"


def ready_advice(check: Ready) -> str:
    if check.command:
        return f"Check that the command exits with 0, or mend `ready` and {APPLY}."
    statuses = ", ".join(map(str, check.statuses)) or "200 to 399"
    answers = f", and answers that path with {statuses}" if check.path else ""
    return (
        f"Check that it listens at that address, which every replica must reach{answers}; "
        f"or mend `ready` and {APPLY}."
    )
