"""The operations that make and release a rank's volumes."""

from hasched.core.effects import MakeVolume, ReleaseVolume
from hasched.mesos.offers import VOLUME_LABEL
from hasched.mesos.remainder import Remainder
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.scheduler_pb2 import Call

_Operation = mesos.Offer.Operation


def make_volume(
    accept: Call.Accept, order: MakeVolume, remainder: Remainder, principal: str | None
) -> None:
    """Mesos demands that the reservation and each disk name the framework's principal."""
    volume = order.volume
    reserve = accept.operations.add(type=_Operation.RESERVE)
    reserve.id.value = order.reserve_id
    reserved = reserve.reserve.resources
    for amount in volume.reserved:
        remainder.take_unreserved(reserved, amount.name, amount.thousandths)
    for resource in reserved:
        reservation = resource.reservations.add(role=volume.role, principal=principal)
        reservation.type = reservation.DYNAMIC
        reservation.labels.labels.add(key=VOLUME_LABEL, value=volume.id)

    create = accept.operations.add(type=_Operation.CREATE)
    create.id.value = order.create_id
    space = next(resource for resource in reserved if resource.name == "disk")
    for disk in volume.disks:
        made = create.create.volumes.add()
        made.CopyFrom(space)
        made.scalar.value = disk.size
        # It names the folder on the agent.
        made.disk.persistence.id = f"{volume.id}.{disk.path}"
        if principal:
            made.disk.persistence.principal = principal
        made.disk.volume.container_path, made.disk.volume.mode = disk.path, mesos.Volume.RW


def release_volume(accept: Call.Accept, order: ReleaseVolume, remainder: Remainder) -> None:
    held = remainder.held_for(order.volume.id)
    if disks := [resource for resource in held if resource.HasField("disk")]:
        destroy = accept.operations.add(type=_Operation.DESTROY)
        destroy.id.value = order.destroy_id
        destroy.destroy.volumes.extend(disks)
    unreserve = accept.operations.add(type=_Operation.UNRESERVE)
    unreserve.id.value = order.unreserve_id
    unreserve.unreserve.resources.extend(held)
    for resource in unreserve.unreserve.resources:
        resource.ClearField("disk")
