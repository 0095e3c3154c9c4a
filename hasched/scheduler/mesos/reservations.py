"""The operations that make, change and release a rank's volumes, and a gang's reservations."""

from collections.abc import Iterable, Iterator

from hasched.proto import mesos_pb2 as mesos
from hasched.proto.records_pb2 import Volume
from hasched.proto.scheduler_pb2 import Call
from hasched.scheduler.mesos.offer_resources import OfferResources
from hasched.scheduler.mesos.offers import UNLABELLED_PREFIX, VOLUME_LABEL, is_labelled
from hasched.scheduler.model.effects import ChangeVolume, MakeVolume, ReleaseVolume, ReserveRoom
from hasched.scheduler.model.resources import Disk, thousandths

_Operation = mesos.Offer.Operation


def make_volume(
    accept: Call.Accept, order: MakeVolume, offered: OfferResources, principal: str | None
) -> None:
    """Mesos demands that the reservation and each disk name the framework's principal."""
    volume = order.volume
    wanted = order.spaces or [Disk("", thousandths(disk.size)) for disk in volume.disks]
    spaces = [offered.take_disk(space) for space in wanted]
    if volume.reserved:
        reserve = accept.operations.add(type=_Operation.RESERVE)
        reserve.id.value = order.reserve_id
        reserved = reserve.reserve.resources
        to_label = [] if volume.unlabelled_disks else spaces
        for amount in volume.reserved:
            taken = sum(space.size for space in wanted) if to_label and amount.name == "disk" else 0
            offered.take_unreserved(reserved, amount.name, amount.thousandths - taken)
        offered.take_ports(reserved, [port.number for port in volume.ports], only_unreserved=True)
        _label([*reserved, *to_label], volume, principal)
        reserved.extend(to_label)

    create = accept.operations.add(type=_Operation.CREATE)
    create.id.value = order.create_id
    for disk, made in zip(volume.disks, spaces, strict=True):
        # It names the folder on the agent.
        made.disk.persistence.id = f"{volume.id}.{disk.path}"
        if volume.unlabelled_disks:
            made.disk.persistence.id = f"{UNLABELLED_PREFIX}{volume.id}~{disk.path}"
        if principal:
            made.disk.persistence.principal = principal
        made.disk.volume.container_path, made.disk.volume.mode = disk.path, mesos.Volume.RW
    create.create.volumes.extend(spaces)


def change_volume(
    accept: Call.Accept, order: ChangeVolume, offered: OfferResources, principal: str | None
) -> None:
    volume, growth_ids, port_ids = order.volume, iter(order.growth_ids), iter(order.port_ids)

    def add(kind: _Operation.Type.ValueType, ids: Iterator[str]) -> _Operation:
        return accept.operations.add(type=kind, id=mesos.OperationID(value=next(ids)))

    made = {disk.disk.volume.container_path: disk for disk in offered.disks_of(volume.id)}
    made_as = {disk.path: disk.made_as or disk.path for disk in volume.disks}
    for path, addition, space in order.growths:
        disk, taken = made[made_as[path]], [offered.take_disk(space)] if space.size else []
        if taken and not space.is_reserved:
            # Mesos adds only space that is reserved just as the volume is, be that by Marathon.
            taken[0].reservations.append(disk.reservations[-1])
            add(_Operation.RESERVE, growth_ids).reserve.resources.extend(taken)
        grow = add(_Operation.GROW_VOLUME, growth_ids).grow_volume
        grow.volume.CopyFrom(disk)
        grow.addition.CopyFrom(disk)
        grow.addition.scalar.value = addition / 1000
        _strip_volume(grow.addition)
    if order.new_ports:
        reserved = add(_Operation.RESERVE, port_ids).reserve.resources
        offered.take_ports(reserved, order.new_ports, only_unreserved=True)
        _label(reserved, volume, principal)
    if order.surplus_ports:
        released = add(_Operation.UNRESERVE, port_ids).unreserve.resources
        offered.take_ports(released, order.surplus_ports, volume.id)


def reserve_room(
    accept: Call.Accept, order: ReserveRoom, offered: OfferResources, principal: str | None
) -> None:
    reserve = accept.operations.add(type=_Operation.RESERVE)
    reserve.id.value = order.reserve_id
    for amount in order.volume.reserved:
        offered.take_unreserved(reserve.reserve.resources, amount.name, amount.thousandths)
    offered.take_ports(reserve.reserve.resources, order.ports, only_unreserved=True)
    _label(reserve.reserve.resources, order.volume, principal)


def release_volume(accept: Call.Accept, order: ReleaseVolume, offered: OfferResources) -> None:
    resources = offered.reserved_for(order.volume.id)
    if disks := offered.disks_of(order.volume.id):
        destroy = accept.operations.add(type=_Operation.DESTROY)
        destroy.id.value = order.destroy_id
        destroy.destroy.volumes.extend(disks)
    if not order.unreserve_id:
        return
    unreserve = accept.operations.add(type=_Operation.UNRESERVE)
    unreserve.id.value = order.unreserve_id
    unreserve.unreserve.resources.extend(filter(is_labelled, resources))
    for resource in unreserve.unreserve.resources:
        _strip_volume(resource)
        if not order.volume.disks:  # a gang's, whose members start on it in this same ACCEPT
            freed = mesos.Resource()
            freed.CopyFrom(resource)
            del freed.reservations[-1]
            offered.add(freed)


def _strip_volume(resource: mesos.Resource) -> None:
    """Leaves the space that the volume is made on."""
    if resource.disk.HasField("source"):
        resource.disk.ClearField("persistence")
        resource.disk.ClearField("volume")
    else:
        resource.ClearField("disk")


def _label(resources: Iterable[mesos.Resource], volume: Volume, principal: str | None) -> None:
    for resource in resources:
        reservation = resource.reservations.add(role=volume.role, principal=principal)
        reservation.type = reservation.DYNAMIC
        reservation.labels.labels.add(key=VOLUME_LABEL, value=volume.id)
