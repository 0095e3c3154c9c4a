"""What each operation on reservations and volumes does to an offer, or why it is refused."""

from collections.abc import Sequence
from dataclasses import replace

from hasched.local.mesos.model.master.records import Offer
from hasched.local.mesos.model.master.validation import resources_problem
from hasched.local.mesos.model.resources.amounts import Conversion, Resources
from hasched.local.mesos.model.resources.kinds import Reserved, reserved_kind
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.mesos_pb2 import Resource

Operation = mesos.Offer.Operation


class InvalidOperation(Exception):
    """The scheduler gets this error's message with OPERATION_ERROR."""


def conversion_of(operation: Operation, offer: Offer, available: Resources) -> Conversion:
    match operation.type:
        case Operation.RESERVE:
            conversion = _reserve(operation.reserve.resources, offer)
        case Operation.UNRESERVE:
            conversion = _unreserve(operation.unreserve.resources, offer)
        case Operation.CREATE:
            conversion = _create(operation.create.volumes, offer)
        case Operation.GROW_VOLUME:
            conversion = _grow(operation.grow_volume, offer)
        case _:
            conversion = _destroy(operation.destroy.volumes, offer)
    if conversion.consumed not in available:
        raise InvalidOperation(f"{available} does not contain {conversion.consumed}")
    return conversion


def _reserve(resources: Sequence[Resource], offer: Offer) -> Conversion:
    for kind in _kinds(resources, offer):
        _check_dynamic(kind)
        _check_principal(kind, kind.reservations[-1].principal, offer)
        if kind.role != offer.role:
            raise InvalidOperation(f"{kind} is not for the offer's role, {offer.role!r}")
    reserved = Resources.from_proto(resources)
    return Conversion(reserved.map_kinds(Reserved.released), reserved)


def _unreserve(resources: Sequence[Resource], offer: Offer) -> Conversion:
    for kind in _kinds(resources, offer):
        _check_dynamic(kind)
        if kind.volume:
            raise InvalidOperation(f"The volume {kind} must be destroyed before it is unreserved")
    reserved = Resources.from_proto(resources)
    return Conversion(reserved, reserved.map_kinds(Reserved.released))


def _create(resources: Sequence[Resource], offer: Offer) -> Conversion:
    taken = {(kind.role, kind.volume.id) for kind in offer.agent.reserved.volumes() if kind.volume}
    for kind, resource in zip(_kinds(resources, offer), resources, strict=True):
        if kind.volume is None:
            raise InvalidOperation(f"Not a persistent volume: {kind}")
        if resource.disk.volume.mode == mesos.Volume.RO:
            raise InvalidOperation(f"The volume {kind} cannot be created read-only")
        if (kind.role, kind.volume.id) in taken:
            raise InvalidOperation(f"Persistence ID '{kind.volume.id}' is not unique")
        taken.add((kind.role, kind.volume.id))
        _check_principal(kind, kind.volume.principal, offer)
    volumes = Resources.from_proto(resources)
    return Conversion(volumes.map_kinds(_as_plain_disk), volumes)


def _destroy(resources: Sequence[Resource], offer: Offer) -> Conversion:
    for kind in _kinds(resources, offer):
        if kind.volume is None:
            raise InvalidOperation(f"Not a persistent volume: {kind}")
    volumes = Resources.from_proto(resources).as_known_in(offer.agent.reserved)
    if volumes not in offer.agent.reserved:
        raise InvalidOperation("Persistent volumes not found")
    in_use = {kind for task in offer.agent.tasks.values() for kind in task.resources.volumes()}
    if not in_use.isdisjoint(volumes.volumes()):
        raise InvalidOperation("Persistent volumes in use")
    return Conversion(volumes, volumes.map_kinds(_as_plain_disk))


def _grow(growth: Operation.GrowVolume, offer: Offer) -> Conversion:
    kind, added = _kinds([growth.volume, growth.addition], offer)
    if not (addition := Resources.from_proto([growth.addition])):
        raise InvalidOperation("The size of 'GrowVolume.addition' field must be greater than zero")
    if kind.volume is None:
        raise InvalidOperation(f"Not a persistent volume: {kind}")
    if kind.is_mount or added != _as_plain_disk(kind):
        raise InvalidOperation(
            "Incompatible resources in the 'GrowVolume.volume' and 'GrowVolume.addition' fields"
        )
    size = kind.volume.size + addition.total("disk")
    grown = kind._replace(volume=replace(kind.volume, size=size))
    volume = Resources.from_proto([growth.volume]).as_known_in(offer.agent.reserved)
    return Conversion(volume + addition, Resources({grown: size}))


def _kinds(resources: Sequence[Resource], offer: Offer) -> list[Reserved]:
    if problem := resources_problem(resources, offer.role):
        raise InvalidOperation(f"Operation attempted with invalid resources: {problem}")
    return [reserved_kind(resource) for resource in resources]


def _check_dynamic(kind: Reserved) -> None:
    if not kind.is_dynamic:
        raise InvalidOperation(f"The resource {kind.name!r} is not dynamically reserved")


def _check_principal(kind: Reserved, principal: str | None, offer: Offer) -> None:
    """Mesos checks the principal even if the master does not authenticate frameworks."""
    info = offer.framework.profile.info
    if info.HasField("principal") and principal != info.principal:
        raise InvalidOperation(f"{kind} must name the framework's principal, {info.principal!r}")


def _as_plain_disk(kind: Reserved) -> Reserved:
    return kind._replace(volume=None)
