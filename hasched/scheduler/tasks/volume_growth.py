"""Works out how a rank's volumes grow, and reads their sizes off the offers.

Mesos grows a volume only while it is on offer, so that is done between two of the rank's tasks.
GROW_VOLUME names the volume's present size, so a repeat is refused. No outcome is assumed: the
next offer of the volumes shows their sizes, to whichever leader gets it.
"""

from collections.abc import Sequence

from hasched.ha.log.table import edit
from hasched.proto.records_pb2 import Volume
from hasched.scheduler.model.effects import Growth
from hasched.scheduler.model.inputs import Offer, VolumeResources
from hasched.scheduler.model.resources import Disk, Requirements, Resources, thousandths
from hasched.scheduler.transaction import Transaction
from hasched.spec.job import Job as Spec


def lacking(volume: Volume, spec: Spec) -> list[tuple[Volume.Disk, int]]:
    """The disks that are smaller than the spec says, with the thousandths that each lacks."""
    wanted = {disk.path: thousandths(disk.size) for disk in spec.volumes}
    sizes = ((disk, thousandths(disk.mount_size or disk.size)) for disk in volume.disks)
    return [(d, wanted[d.path] - size) for d, size in sizes if wanted.get(d.path, 0) > size]


def take_space(
    volume: Volume, spec: Spec, offered: VolumeResources, free: Resources
) -> list[Growth] | None:
    """Takes what the disks lack out of `free`. None if one of them cannot grow."""
    # A RESERVE can succeed while its GROW_VOLUME fails. The next try uses that space.
    spare, growths = dict(offered.spare_disk), []
    own_disk = dict(Requirements.with_executor(spec).scalars).get("disk", 0)
    spare[""] = max(0, spare.get("", 0) - own_disk)
    for disk, amount in lacking(volume, spec):
        reused = min(amount, spare.get(disk.root, 0))
        spare[disk.root] = spare.get(disk.root, 0) - reused
        space = Disk(disk.root, amount - reused, is_reserved=volume.unlabelled_disks)
        roomy = [
            each
            for each in free.space_for_volumes(Requirements((), ()))
            if each.size >= space.size and each.is_reserved == space.is_reserved
            # Where release 0.1 put a disk is known only once it has been on offer.
            if not each.is_mount and (each.root == disk.root or not disk.HasField("root"))
        ]
        if disk.mount_size or (space.size and not roomy):
            return None
        if space.size:
            free.take_disk(space._replace(root=roomy[0].root))
        growths.append(Growth(disk.path, amount, space))
    return growths


def observe(txn: Transaction, offers: Sequence[Offer]) -> None:
    """Records what the offers show of idle volumes. A size falls if an agent lost the growth."""
    for offer in offers:
        for volume_id, offered in offer.volume_resources.items():
            old = txn.state.volumes.get(volume_id)
            if not (old and old.disks):
                continue
            if any((disk.made_as or disk.path) not in offered.disks for disk in old.disks):
                continue
            if (volume := _as_offered(old, offered)) != old:
                txn.state.volumes.put(volume_id, volume)


def _as_offered(old: Volume, offered: VolumeResources) -> Volume:
    volume = edit(old)
    volume.growing_by = 0
    for disk in volume.disks:
        shown = offered.disks[disk.made_as or disk.path]
        disk.root = shown.root
        if shown.is_mount:
            disk.mount_size = shown.size / 1000
        elif shown.size != thousandths(disk.size):
            disk.size = shown.size / 1000
    # While a part of the reservation is in use or in another offer, so may some of its disk be.
    others = (amount for amount in volume.reserved if amount.name != "disk")
    is_whole = all(offered.scalars.get(a.name, 0) >= a.thousandths for a in others)
    for amount in volume.reserved if is_whole and not offered.has_unlabelled_disks else ():
        if amount.name == "disk":
            amount.thousandths = offered.made_disk + sum(offered.spare_disk.values())
    return volume
