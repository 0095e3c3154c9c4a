"""Fits a rank's next task on the agent that has its volumes, with the ports that it keeps."""

from typing import NamedTuple

from hasched.ha.log.table import edit
from hasched.proto.records_pb2 import Attempt, Volume
from hasched.scheduler.model.effects import ChangeVolume
from hasched.scheduler.model.inputs import Offer, VolumeResources
from hasched.scheduler.model.resources import Requirements
from hasched.scheduler.tasks import kept_ports, members, volume_growth
from hasched.scheduler.tasks.volumes import Volumes
from hasched.scheduler.transaction import Transaction
from hasched.spec.job import Job as Spec

# Release 0.1 reserved no ports, so another framework may have taken one for good.
GIVE_UP_PORT_AFTER_S = 30.0


class Ready(NamedTuple):
    volume: Volume
    ports: list[int]


def take_room(
    txn: Transaction, volumes: Volumes, stored: Volume, spec: Spec, offer: Offer
) -> Ready | ChangeVolume | None:
    """Takes the task's room out of an offer of its volumes. None if the offer lacks some.

    If the reservation must change first, the task is launched on the next offer. So a refusal
    never fails a launch, and Mesos lets no task use a volume in the call that grows it.
    """
    volume, offered = edit(stored), offer.volume_resources[stored.id]
    required = Requirements(Requirements.with_executor(spec).beyond(offered.scalars).scalars, ())
    left = offer.resources.copy()
    if left.take_if_free(required) is None:
        return None
    if (growths := volume_growth.take_space(volume, spec, offered, left)) is None:
        return None
    if (ports := _choose_ports(txn, volume, spec, offer)) is None:
        return None
    left.ports = offer.resources.ports
    offer.resources = left
    del offer.volume_resources[volume.id]

    labelled = [port for low, high in offered.ports for port in range(low, high + 1)]
    for port in volume.ports:
        port.labelled = port.number in labelled and port.number in ports
    # An agent can come back under a new ID with its volumes intact.
    volume.agent_id, volume.host = offer.agent_id, offer.host
    change = ChangeVolume(volume, growths)
    if not volumes.has_tried_ports(volume):
        change.surplus_ports = [port for port in labelled if port not in ports]
        change.new_ports = [
            port
            for port in (ports if volume.reserved else ())
            if port not in labelled and not offer.resources.is_reserved_port(port)
        ]
    if change.growths or change.new_ports or change.surplus_ports:
        return volumes.change(change)
    wanted = {disk.path: disk.size for disk in spec.volumes}
    for disk in volume.disks:
        disk.size = max(disk.size, wanted.get(disk.path, 0))  # within its MOUNT disk
    volumes.use(volume)
    return Ready(volume, ports)


def take_for_replacement(
    volume: Volume, old: Attempt, spec: Spec, extra: Requirements, offer: Offer | None
) -> Requirements | None:
    """Takes what a replacement needs besides what `old` frees, and returns it. None if it lacks.

    `extra` is the difference between the two tasks. With no offer, only needing nothing will do.
    """
    if offer is None:
        is_enough = not (extra.scalars or volume_growth.lacking(volume, spec))
        return extra if is_enough and not lacking_ports(volume, old, spec, None) else None
    left = offer.resources.copy()
    if left.take_if_free(extra) is None or lacking_ports(volume, old, spec, offer):
        return None
    offered = offer.volume_resources.get(volume.id) or VolumeResources()
    if (growths := volume_growth.take_space(volume, spec, offered, left)) is None:
        return None
    on_sandboxes_disk = sum(growth.space.size for growth in growths if not growth.space.root)
    offer.resources = left
    return extra.plus({"disk": on_sandboxes_disk / 1000}) if on_sandboxes_disk else extra


def lacking_ports(
    volume: Volume, old: Attempt | None, spec: Spec, offer: Offer | None
) -> list[str]:
    """The names of the ports that neither the old task nor the offer has for the next task."""
    volume, offer = edit(volume), offer.copy() if offer else None
    offered = VolumeResources()
    if offer:
        shown = offer.volume_resources.get(volume.id, offered)
        offered = VolumeResources(ports=shown.ports, unlabelled_ports=[*shown.unlabelled_ports])
        offer.volume_resources = {volume.id: offered}
    held = {port.number: port.name for port in old.ports} if old else {}
    if not volume.ports:
        volume.ports.extend(Volume.Port(name=name, number=n) for n, name in held.items())
    kept_ports.choose(volume, spec, offer)
    return [
        name
        for name, port in zip(spec.ports, kept_ports.of(volume, spec), strict=True)
        if port is None or not (port in held or kept_ports.is_offered(offered, port))
    ]


def _choose_ports(txn: Transaction, volume: Volume, spec: Spec, offer: Offer) -> list[int] | None:
    offered = offer.volume_resources[volume.id]
    since = txn.view.waiting.queued_since.get(volume.job, {}).get(volume.rank, txn.now)
    if volume.membership == Volume.ALONE and txn.now >= since + GIVE_UP_PORT_AFTER_S:
        for position in reversed(range(len(volume.ports))):
            if not kept_ports.is_offered(offered, volume.ports[position].number):
                del volume.ports[position]
    kept_ports.choose(volume, spec, offer)
    ports = [n for n in kept_ports.of(volume, spec) if n and kept_ports.is_offered(offered, n)]
    if len(ports) < len(spec.ports):
        return None
    in_use = members.specs_in_use(txn.state, txn.state.jobs[volume.job])
    kept_ports.keep_only(volume, [spec, *in_use])
    return ports
