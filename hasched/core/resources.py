"""Arithmetic on what an offer holds and what a task needs.

Scalars are whole thousandths, as they are inside Mesos, so no rounding error can build up.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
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
        return cls((), tuple(spec.ports.values())).plus(spec.resources)

    def plus(self, amounts: Mapping[str, float]) -> "Needs":
        scalars = dict(self.scalars)
        for name, amount in amounts.items():
            scalars[name] = scalars.get(name, 0) + thousandths(amount)
        return Needs(tuple(scalars.items()), self.ports)

    def beyond(self, held: Mapping[str, int]) -> "Needs":
        """What is still needed once `held` is used up."""
        left = ((name, amount - held.get(name, 0)) for name, amount in self.scalars)
        return Needs(tuple((name, amount) for name, amount in left if amount > 0), self.ports)


@dataclass(slots=True)
class Resources:
    scalars: dict[str, int]
    ports: list[PortRange]
    # The part of `scalars` that is reserved for the role already. Tasks use it first, and it
    # cannot be reserved again.
    reserved: dict[str, int] = field(default_factory=dict)

    def copy(self) -> "Resources":
        return Resources(dict(self.scalars), list(self.ports), dict(self.reserved))

    def free(self, name: str, *, to_reserve: bool = False) -> int:
        return self.scalars.get(name, 0) - (self.reserved.get(name, 0) if to_reserve else 0)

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

    def take(self, needs: Needs, ports: list[int], *, to_reserve: bool = False) -> None:
        for name, amount in needs.scalars:
            self.scalars[name] -= amount
            if name in self.reserved and not to_reserve:
                self.reserved[name] = max(0, self.reserved[name] - amount)
        for port in ports:
            self.ports = [part for span in self.ports for part in _without(span, port)]


def _without(span: PortRange, port: int) -> list[PortRange]:
    low, high = span
    if not low <= port <= high:
        return [span]
    return [(begin, end) for begin, end in ((low, port - 1), (port + 1, high)) if begin <= end]
