"""Arithmetic on what an offer holds and what a task needs.

Scalars are whole thousandths, as they are inside Mesos, so no rounding error can build up.
"""

from dataclasses import dataclass
from itertools import islice

from hasched.spec.job import Job as Spec

PortRange = tuple[int, int]  # both ends included


def thousandths(amount: float) -> int:
    return round(amount * 1000)


@dataclass(frozen=True, slots=True)
class Needs:
    scalars: tuple[tuple[str, int], ...]
    ports: tuple[int | None, ...]  # in the job's order; None is any

    @classmethod
    def of(cls, spec: Spec) -> "Needs":
        scalars = tuple((name, thousandths(amount)) for name, amount in spec.resources.items())
        return cls(scalars, tuple(spec.ports.values()))


@dataclass(slots=True)
class Resources:
    scalars: dict[str, int]
    ports: list[PortRange]

    def choose(self, needs: Needs, skip: int = 0) -> list[int] | None:
        """The ports that a task would get, or None if it does not fit.

        Free ports are taken in order, starting after `skip` of them and wrapping round.
        """
        for name, amount in needs.scalars:
            if self.scalars.get(name, 0) < amount:
                return None
        if not needs.ports:
            return []
        fixed = [port for port in needs.ports if port is not None]
        if not all(any(low <= port <= high for low, high in self.ports) for port in fixed):
            return None
        free = (p for low, high in self.ports for p in range(low, high + 1) if p not in fixed)
        wanted = len(needs.ports) - len(fixed)
        spare = list(islice(free, skip + wanted))
        if len(spare) < wanted:
            return None
        start = skip % len(spare) if spare else 0
        spare = spare[start:] + spare[:start]
        return [spare.pop(0) if port is None else port for port in needs.ports]

    def take(self, needs: Needs, ports: list[int]) -> None:
        for name, amount in needs.scalars:
            self.scalars[name] -= amount
        for port in ports:
            self.ports = [part for span in self.ports for part in _without(span, port)]


def _without(span: PortRange, port: int) -> list[PortRange]:
    low, high = span
    if not low <= port <= high:
        return [span]
    return [(begin, end) for begin, end in ((low, port - 1), (port + 1, high)) if begin <= end]
