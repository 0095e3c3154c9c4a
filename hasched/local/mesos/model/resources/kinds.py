"""The kind of a resource: its name, reservations, volume and disk. Only equal kinds add up."""

from dataclasses import dataclass, field
from typing import NamedTuple

from hasched.proto import mesos_pb2 as mesos
from hasched.proto.mesos_pb2 import Resource

ReservationInfo = Resource.ReservationInfo


class Reservation(NamedTuple):
    role: str
    principal: str | None
    # Sorted, since their order does not count. No labels differs from an empty list of them.
    labels: tuple[tuple[str, str], ...] | None
    is_static: bool = False


class Source(NamedTuple):
    """A PATH or MOUNT disk."""

    root: str
    # Only for a MOUNT disk, so that a part of it is not contained in the whole.
    mount_size: int | None


@dataclass(frozen=True, slots=True)
class Volume:
    id: str
    # Here as well as in the amount, so that a part of a volume is not contained in the whole.
    size: int
    container_path: str = field(compare=False)  # each task may choose another
    principal: str | None


class Reserved(NamedTuple):
    name: str
    # Each refines the one before it.
    reservations: tuple[Reservation, ...]
    volume: Volume | None = None
    source: Source | None = None  # a disk with one may have no reservation

    @property
    def role(self) -> str:
        return self.reservations[-1].role if self.reservations else ""

    @property
    def is_dynamic(self) -> bool:
        return bool(self.reservations) and not self.reservations[-1].is_static

    @property
    def is_mount(self) -> bool:
        return self.source is not None and self.source.mount_size is not None

    def is_open_to(self, role: str) -> bool:
        return not self.reservations or f"{role}/".startswith(f"{self.role}/")

    def configured(self) -> "Kind":
        """This kind as the agent was started with it, before any operation."""
        static = tuple(each for each in self.reservations if each.is_static)
        return (
            Reserved(self.name, static, None, self.source) if static or self.source else self.name
        )

    def released(self) -> "Kind":
        """This kind without its last reservation."""
        rest = self.reservations[:-1]
        return self._replace(reservations=rest) if rest or self.source else self.name

    def write(self, resource: Resource) -> None:
        resource.name = self.name
        for role, principal, labels, is_static in self.reservations:
            info = resource.reservations.add(role=role)
            info.type = ReservationInfo.STATIC if is_static else ReservationInfo.DYNAMIC
            if principal is not None:
                info.principal = principal
            if labels is not None:
                info.labels.SetInParent()
                info.labels.labels.extend(mesos.Label(key=k, value=v) for k, v in labels)
        if volume := self.volume:
            resource.disk.persistence.id = volume.id
            if volume.principal is not None:
                resource.disk.persistence.principal = volume.principal
            resource.disk.volume.container_path = volume.container_path
            resource.disk.volume.mode = mesos.Volume.RW
        if self.source:
            source = resource.disk.source
            source.type = source.MOUNT if self.is_mount else source.PATH
            (source.mount if self.is_mount else source.path).root = self.source.root

    def __str__(self) -> str:
        pairs = self.reservations[-1].labels if self.reservations else None
        labels = "".join(f", {key}={value}" for key, value in pairs or ())
        source = f"[{self.source.root}]" if self.source else ""
        volume = f"[{self.volume.id}]" if self.volume else ""
        return f"{self.name}({self.role or '*'}{labels}){source}{volume}"


# Any other resource is known by its name alone.
Kind = str | Reserved


def name_of(kind: Kind) -> str:
    return kind if isinstance(kind, str) else kind.name


def role_of(kind: Kind) -> str:
    """The role that the resource is reserved for, or an empty string."""
    return "" if isinstance(kind, str) else kind.role


def kind_of(resource: Resource) -> Kind:
    is_plain = not (resource.reservations or resource.role != "*" or resource.HasField("disk"))
    return resource.name if is_plain else reserved_kind(resource)


def reserved_kind(resource: Resource) -> Reserved:
    """Reads either format: `reservations`, or the older `role` and `reservation`."""
    reservations = tuple(_reservation(info.role, info) for info in resource.reservations)
    if not reservations and resource.role != "*":
        older = _reservation(resource.role, resource.reservation)
        reservations = (older._replace(is_static=not resource.HasField("reservation")),)
    volume, source, size = None, None, round(resource.scalar.value * 1000)
    if resource.disk.HasField("source"):
        disk = resource.disk.source
        is_mount = disk.type == disk.MOUNT
        source = Source(disk.mount.root, size) if is_mount else Source(disk.path.root, None)
    if resource.disk.HasField("persistence"):
        persistence = resource.disk.persistence
        principal = persistence.principal if persistence.HasField("principal") else None
        volume = Volume(persistence.id, size, resource.disk.volume.container_path, principal)
    return Reserved(resource.name, reservations, volume, source)


def to_older_form(resource: Resource) -> None:
    """Rewrites a resource for a framework without RESERVATION_REFINEMENT."""
    if not resource.reservations:
        resource.role = "*"
    elif len(resource.reservations) == 1:
        if resource.reservations[0].type == ReservationInfo.STATIC:
            resource.role = resource.reservations.pop().role
            return
        resource.reservation.CopyFrom(resource.reservations.pop())
        resource.role = resource.reservation.role
        resource.reservation.ClearField("role")
        resource.reservation.ClearField("type")


def _reservation(role: str, info: ReservationInfo) -> Reservation:
    labels = tuple(sorted((label.key, label.value) for label in info.labels.labels))
    principal = info.principal if info.HasField("principal") else None
    is_static = info.type == ReservationInfo.STATIC
    return Reservation(role, principal, labels if info.HasField("labels") else None, is_static)
