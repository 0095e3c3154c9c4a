"""What sets a reserved resource apart. Amounts merge only where all of this is equal."""

from typing import NamedTuple

from hasched.proto import mesos_pb2 as mesos
from hasched.proto.mesos_pb2 import Resource

ReservationInfo = Resource.ReservationInfo


class Reservation(NamedTuple):
    role: str
    principal: str | None
    # Sorted, since their order does not count. No labels differs from an empty list of them.
    labels: tuple[tuple[str, str], ...] | None


class Volume(NamedTuple):
    id: str
    # Here as well as in the amount, so that a part of a volume is not contained in the whole.
    size: int
    container_path: str
    principal: str | None


class Reserved(NamedTuple):
    name: str
    # Each refines the one before it.
    reservations: tuple[Reservation, ...]
    volume: Volume | None = None

    @property
    def role(self) -> str:
        return self.reservations[-1].role

    def is_open_to(self, role: str) -> bool:
        return f"{role}/".startswith(f"{self.role}/")

    def released(self) -> "Kind":
        """Without its last reservation."""
        rest = self.reservations[:-1]
        return self._replace(reservations=rest) if rest else self.name

    def write(self, resource: Resource) -> None:
        resource.name = self.name
        for role, principal, labels in self.reservations:
            info = resource.reservations.add(type=ReservationInfo.DYNAMIC, role=role)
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

    def __str__(self) -> str:
        labels = "".join(f", {key}={value}" for key, value in self.reservations[-1].labels or ())
        volume = f"[{self.volume.id}]" if self.volume else ""
        return f"{self.name}({self.role}{labels}){volume}"


# An unreserved resource is known by its name alone.
Kind = str | Reserved


def reserved_kind(resource: Resource) -> Reserved:
    """Of a resource with `reservations`, or with the older `role` and `reservation`."""
    reservations = tuple(_reservation(info.role, info) for info in resource.reservations)
    volume = None
    if resource.disk.HasField("persistence"):
        persistence, size = resource.disk.persistence, round(resource.scalar.value * 1000)
        principal = persistence.principal if persistence.HasField("principal") else None
        volume = Volume(persistence.id, size, resource.disk.volume.container_path, principal)
    reservations = reservations or (_reservation(resource.role, resource.reservation),)
    return Reserved(resource.name, reservations, volume)


def to_older_form(resource: Resource) -> None:
    """For a framework without RESERVATION_REFINEMENT."""
    if not resource.reservations:
        resource.role = "*"
    elif len(resource.reservations) == 1:
        resource.reservation.CopyFrom(resource.reservations.pop())
        resource.role = resource.reservation.role
        resource.reservation.ClearField("role")
        resource.reservation.ClearField("type")


def _reservation(role: str, info: ReservationInfo) -> Reservation:
    labels = tuple(sorted((label.key, label.value) for label in info.labels.labels))
    principal = info.principal if info.HasField("principal") else None
    return Reservation(role, principal, labels if info.HasField("labels") else None)
