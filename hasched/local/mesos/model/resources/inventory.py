"""Lists an agent's reservations in a flat form, for tests that look for leaks."""

from dataclasses import dataclass

from hasched.local.mesos.model.resources.amounts import Resources
from hasched.local.mesos.model.resources.kinds import Reserved


@dataclass(frozen=True)
class ReservedAmount:
    agent_id: str
    role: str
    labels: dict[str, str]
    name: str
    # For ranges, how many numbers they hold.
    amount: float
    volume_id: str | None


def inventory(agent_id: str, resources: Resources) -> list[ReservedAmount]:
    """A static reservation cannot leak, so only a volume on it is listed."""
    resources = resources.reserved()
    amounts = {kind: amount / 1000 for kind, amount in resources.scalars.items()}
    for kind, spans in resources.ranges.items():
        amounts[kind] = sum(end - begin + 1 for begin, end in spans)
    return [
        ReservedAmount(
            agent_id,
            kind.role,
            dict(kind.reservations[-1].labels or ()),
            kind.name,
            amount,
            kind.volume.id if kind.volume else None,
        )
        for kind, amount in amounts.items()
        if isinstance(kind, Reserved)
    ]
