"""Arithmetic on what an offer has and what a task requires.

Scalars are whole thousandths, as they are inside Mesos, so no rounding error can build up.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, NamedTuple

from hasched.proto.records_pb2 import Attempt
from hasched.spec.job import Job as Spec

PortRange = tuple[int, int]  # both ends included
# A job's `resources_from`: whether it takes what is reserved for its role.
Source = Literal["any", "reserved", "unreserved"]

# A port that Mesos takes for free may be in use, so each retry moves on to others.
PORT_ROTATION = 16


def thousandths(amount: float) -> int:
    return round(amount * 1000)


@dataclass(frozen=True, slots=True)
class Requirements:
    scalars: tuple[tuple[str, int], ...]
    ports: tuple[int | None, ...]  # in the job's order; None is any
    source: Source = "any"

    @classmethod
    def of(cls, spec: Spec) -> "Requirements":
        return cls((), tuple(spec.ports.values()), spec.resources_from).plus(spec.task_resources)

    @classmethod
    def with_executor(cls, spec: Spec) -> "Requirements":
        """All that a launch takes: also for its custom executor, or for its init steps."""
        return cls.of(spec).plus(spec.executor.resources if spec.executor else spec.init_resources)

    @classmethod
    def with_volumes(cls, spec: Spec) -> "Requirements":
        """Those of a task, its executor and its volumes."""
        size = sum(volume.size for volume in spec.volumes)
        return cls.with_executor(spec).plus({"disk": size} if size else {})

    def plus(self, amounts: Mapping[str, float]) -> "Requirements":
        scalars = dict(self.scalars)
        for name, amount in amounts.items():
            scalars[name] = scalars.get(name, 0) + thousandths(amount)
        return Requirements(tuple(scalars.items()), self.ports, self.source)

    def beyond(self, available: Mapping[str, int]) -> "Requirements":
        """What is still required once `available` is used up."""
        left = ((name, amount - available.get(name, 0)) for name, amount in self.scalars)
        return Requirements(
            tuple((name, amount) for name, amount in left if amount > 0), self.ports, self.source
        )


class Disk(NamedTuple):
    """Space for volumes."""

    root: str  # empty for the disk that holds the sandboxes
    size: int
    is_mount: bool = False  # it goes whole, to one volume
    is_reserved: bool = False  # for the role, by an operator


class Reservation(NamedTuple):
    """What one rank's volumes and its task take of an offer."""

    labelled: dict[str, int]  # to be reserved under the volume's label, with any unreserved disks
    unlabelled: dict[str, int]  # what its task requires of what is reserved for the role already
    disks: list[Disk]  # in the job's order, each with the size that is taken


@dataclass(slots=True)
class Resources:
    scalars: dict[str, int]
    ports: list[PortRange]
    # The part of `scalars` that is reserved for the role already. Tasks use it first, and it
    # cannot be reserved again.
    reserved: dict[str, int] = field(default_factory=dict)
    # PATH and MOUNT disks. They hold only volumes, so `disk` in `scalars` leaves them out.
    disks: tuple[Disk, ...] = ()
    # The ports that are reserved for the role already, be they still among `ports` or not.
    reserved_ports: tuple[PortRange, ...] = ()

    def copy(self) -> "Resources":
        scalars, ports, reserved = dict(self.scalars), list(self.ports), dict(self.reserved)
        return Resources(scalars, ports, reserved, self.disks, self.reserved_ports)

    def free(self, name: str, source: Source = "any") -> int:
        if source == "any":
            return self.scalars.get(name, 0)
        return self.reserved.get(name, 0) if source == "reserved" else self.unreserved(name)

    def free_ports(self, source: Source) -> list[PortRange]:
        if source == "any":
            return self.ports
        unreserved = _outside(self.ports, self.reserved_ports)
        return _outside(self.ports, unreserved) if source == "reserved" else unreserved

    def is_reserved_port(self, port: int) -> bool:
        return any(low <= port <= high for low, high in self.reserved_ports)

    def unreserved(self, name: str) -> int:
        return self.scalars.get(name, 0) - self.reserved.get(name, 0)

    def reserved_part(self, required: Requirements) -> dict[str, int]:
        """How much of that would be taken from what is reserved for the role."""
        if not (reserved := self.reserved) or required.source == "unreserved":
            return {}
        return {name: min(n, reserved[name]) for name, n in required.scalars if reserved.get(name)}

    def add(self, scalars: Mapping[str, int], ports: Sequence[PortRange]) -> None:
        for name, amount in scalars.items():
            self.scalars[name] = self.scalars.get(name, 0) + amount
        if ports:
            self.ports = sorted([*self.ports, *ports])

    def add_reserved(self, scalars: Mapping[str, int], ports: Sequence[PortRange]) -> None:
        self.add(scalars, ports)
        self._count_as_reserved(scalars, ports)

    def include(self, more: "Resources") -> None:
        self.add(more.scalars, more.ports)
        self._count_as_reserved(more.reserved, more.reserved_ports)
        self.disks += more.disks

    def add_freed(self, task: Attempt, scalars: Mapping[str, int], *, of_role: bool = True) -> None:
        """Adds a task's room. What was reserved stays so, and only its own role gets that."""
        reserved = {a.name: min(a.thousandths, scalars.get(a.name, 0)) for a in task.reserved}
        ports: dict[bool, list[PortRange]] = {False: [], True: []}
        for port in task.ports:
            ports[port.reserved].append((port.number, port.number))
        self.add({name: n - reserved.get(name, 0) for name, n in scalars.items()}, ports[False])
        if of_role:
            self.add_reserved(reserved, ports[True])

    def _count_as_reserved(self, scalars: Mapping[str, int], ports: Sequence[PortRange]) -> None:
        for name, amount in scalars.items():
            self.reserved[name] = self.reserved.get(name, 0) + amount
        self.reserved_ports += tuple(ports)

    def short_of(self, required: Requirements) -> str | None:
        """The first scalar of which there is too little."""
        source = required.source
        for name, amount in required.scalars:
            if self.scalars.get(name, 0) < amount:
                return name
            if source != "any" and self.free(name, source) < amount:
                return name
        return None

    def choose(self, required: Requirements, failures: int = 0) -> list[int] | None:
        """The ports that a task would get, or None if it does not fit."""
        if self.short_of(required):
            return None
        if not required.ports:
            return []
        fixed = [port for port in required.ports if port is not None]
        spans = self.free_ports(required.source)
        if not all(any(low <= port <= high for low, high in spans) for port in fixed):
            return None
        free = (p for low, high in spans for p in range(low, high + 1) if p not in fixed)
        wanted = len(required.ports) - len(fixed)
        skip = failures % PORT_ROTATION * len(required.ports)
        spare = list(islice(free, skip + wanted))
        if len(spare) < wanted:
            return None
        start = skip % len(spare) if spare else 0
        spare = spare[start:] + spare[:start]
        return [spare.pop(0) if port is None else port for port in required.ports]

    def take_if_free(self, required: Requirements, failures: int = 0) -> list[int] | None:
        if (ports := self.choose(required, failures)) is not None:
            self.take(required, ports)
        return ports

    def take(self, required: Requirements, ports: list[int]) -> None:
        for name, amount in required.scalars:
            self.scalars[name] -= amount
            if name in self.reserved and required.source != "unreserved":
                self.reserved[name] = max(0, self.reserved[name] - amount)
        for port in ports:
            self.ports = [part for span in self.ports for part in _without(span, port, port)]

    def space_for_volumes(self, required: Requirements) -> list[Disk]:
        """The sandboxes' disk has only what the task's own `disk` leaves."""
        spare = self.free("disk") - dict(required.scalars).get("disk", 0)
        unreserved, reserved = self.unreserved("disk"), self.reserved.get("disk", 0)
        sandboxes = Disk("", min(spare, unreserved)), Disk("", min(spare, reserved), False, True)
        return [disk for disk in (*sandboxes, *self.disks) if disk.size > 0]

    def choose_disks(self, sizes: Sequence[int], required: Requirements) -> list[Disk] | None:
        """Where volumes of these sizes would go, or None if they do not fit.

        They are all on unreserved space or all on the role's. Each takes the sandboxes' disk if it
        can, then a PATH disk, and only then a whole MOUNT disk: the smallest that will do.
        """
        for is_reserved in (False, True):
            space = [d for d in self.space_for_volumes(required) if d.is_reserved == is_reserved]
            chosen: dict[int, Disk] = {}
            for position, size in sorted(enumerate(sizes), key=lambda pair: -pair[1]):
                if not (roomy := [disk for disk in space if disk.size >= size]):
                    break
                disk = min(roomy, key=lambda disk: (disk.is_mount, bool(disk.root), disk.size))
                chosen[position] = disk if disk.is_mount else disk._replace(size=size)
                space = _less(space, chosen[position])
            else:
                return [chosen[position] for position in range(len(sizes))]
        return None

    def take_disk(self, disk: Disk) -> None:
        if disk.root:
            self.disks = tuple(_less(self.disks, disk))
        else:
            self.scalars["disk"] -= disk.size
            if disk.is_reserved:
                self.reserved["disk"] -= disk.size

    def reserve(
        self, required: Requirements, ports: list[int], sizes: Sequence[int]
    ) -> Reservation | None:
        """Takes room for a rank with volumes. Only unreserved resources can be given its label."""
        if (disks := self.choose_disks(sizes, required)) is None:
            return None
        labelled: dict[str, int] = {}
        for disk in disks:
            self.take_disk(disk)
        for name, amount in required.scalars:
            if share := min(amount, self.unreserved(name)):
                labelled[name] = share
                self.scalars[name] -= share
        rest = required.beyond(labelled)
        self.take(rest, ports)
        if not disks[0].is_reserved:
            labelled["disk"] = labelled.get("disk", 0) + sum(disk.size for disk in disks)
        return Reservation(labelled, dict(rest.scalars), disks)


def _less(disks: Iterable[Disk], taken: Disk) -> list[Disk]:
    left, size = [], taken.size
    for disk in disks:
        if disk._replace(size=0) == taken._replace(size=0) and disk.size >= size:
            left.append(disk._replace(size=disk.size - size))
            size = 0
        else:
            left.append(disk)
    return left


def _outside(spans: list[PortRange], others: Iterable[PortRange]) -> list[PortRange]:
    for first, last in others:
        spans = [part for span in spans for part in _without(span, first, last)]
    return spans


def _without(span: PortRange, first: int, last: int) -> list[PortRange]:
    low, high = span
    if last < low or high < first:
        return [span]
    return [(begin, end) for begin, end in ((low, first - 1), (last + 1, high)) if begin <= end]
