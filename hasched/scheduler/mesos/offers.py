"""Reads one of Mesos's offers into the scheduler's `Offer`."""

import math
from collections.abc import Iterable
from typing import cast

from hasched.ha.mesos.text import base_url, text
from hasched.proto import mesos_pb2 as mesos
from hasched.scheduler.model import inputs
from hasched.scheduler.model.marathon_ids import INSTANCE_LABEL
from hasched.scheduler.model.resources import Disk, Resources, thousandths

# Agents store this with each reservation, so it can never change.
VOLUME_LABEL = "hasched.volume"
# Begins the persistence ID of a disk on space that cannot be labelled. It can never change either.
UNLABELLED_PREFIX = "hasched~"

_Source = mesos.Resource.DiskInfo.Source


class UnreadOffer(inputs.Offer):
    """One event can hold an offer from every agent, and most are declined with no look inside."""

    __slots__ = ()

    def __init__(self, offer: mesos.Offer) -> None:
        self.id, self.original, self.merged = text(offer.id.value), offer, ()

    def __getattr__(self, name: str) -> object:
        offer = read_offer(cast(mesos.Offer, self.original))
        for slot in offer.__slots__:
            setattr(self, slot, getattr(offer, slot))
        return getattr(offer, name)


def read_offer(offer: mesos.Offer) -> inputs.Offer:
    resources = Resources({}, [])
    volume_resources: dict[str, inputs.VolumeResources] = {}
    for resource in offer.resources:
        is_reserved = bool(resource.reservations)
        if is_reserved and (volume_id := volume_of(resource)):
            _add_to_volume(
                volume_resources.setdefault(volume_id, inputs.VolumeResources()), resource
            )
        elif is_reserved and is_of_another_framework(resource):
            continue
        elif not is_plain(resource):
            if disk := extra_disk(resource):
                resources.disks += (disk,)
        elif resource.type == mesos.Value.SCALAR:
            name, amount = text(resource.name), thousandths(resource.scalar.value)
            resources.scalars[name] = resources.scalars.get(name, 0) + amount
            if is_reserved:
                resources.reserved[name] = resources.reserved.get(name, 0) + amount
        elif resource.name == "ports":
            spans = [(span.begin, span.end) for span in resource.ranges.range]
            resources.ports += spans
            resources.reserved_ports += tuple(spans) if is_reserved else ()
    resources.ports.sort()
    url = offer.url
    read = inputs.Offer(
        text(offer.id.value),
        text(offer.agent_id.value),
        text(offer.hostname),
        base_url(text(url.scheme), url.address) if offer.HasField("url") else "",
        resources,
        offer,
        text(offer.allocation_info.role),
        volume_resources=volume_resources,
    )
    if offer.attributes:
        read.attributes = attributes_of(offer.attributes)
    if offer.HasField("domain"):
        read.region = text(offer.domain.fault_domain.region.name)
        read.attributes = attributes_of(offer.attributes, offer.domain)
    if offer.executor_ids:
        read.executor_ids = frozenset(text(executor.value) for executor in offer.executor_ids)
    if offer.HasField("unavailability"):
        read.window = read_window(offer.unavailability)
    return read


def original_of(offer: inputs.Offer) -> mesos.Offer:
    """Mesos's form of an offer and those merged into it, with like scalars added up."""
    original = cast(mesos.Offer, offer.original)
    if not offer.merged:
        return original
    whole = mesos.Offer(allocation_info=original.allocation_info)
    scalars: dict[bytes, mesos.Resource] = {}
    for part in (offer, *offer.merged):
        for resource in cast(mesos.Offer, part.original).resources:
            whole.resources.append(resource)
            if resource.type == mesos.Value.SCALAR and is_plain(resource):
                added = whole.resources[-1]
                added.scalar.value = 0
                first = scalars.setdefault(added.SerializeToString(), added)
                first.scalar.value += resource.scalar.value
                if first is not added:
                    del whole.resources[-1]
    return whole


def attributes_of(
    attributes: Iterable[mesos.Attribute], domain: mesos.DomainInfo | None = None
) -> dict[str, str]:
    """Of two with one name, the first counts. A fault domain adds `region` and `zone`."""
    read: dict[str, str] = {}
    for attribute in attributes:
        read.setdefault(text(attribute.name), _as_text(attribute))
    if domain and domain.HasField("fault_domain"):
        read.setdefault("region", text(domain.fault_domain.region.name))
        read.setdefault("zone", text(domain.fault_domain.zone.name))
    return read


def read_window(unavailability: mesos.Unavailability) -> inputs.MaintenanceWindow:
    start = unavailability.start.nanoseconds / 1e9
    has_end = unavailability.HasField("duration")
    return inputs.MaintenanceWindow(
        start, start + unavailability.duration.nanoseconds / 1e9 if has_end else math.inf
    )


def volume_of(resource: mesos.Resource) -> str:
    """The ID of the volume that it is reserved for, if any. That may be another cluster's.

    A volume that was taken over from Marathon has the ID that Marathon labelled it with.
    """
    if label := _label_of(resource):
        return label
    name = text(resource.disk.persistence.id) if resource.HasField("disk") else ""
    return name.split("~")[1] if name.startswith(UNLABELLED_PREFIX) else ""


def is_labelled(resource: mesos.Resource) -> bool:
    return bool(_label_of(resource))


def _label_of(resource: mesos.Resource) -> str:
    for reservation in resource.reservations:
        for label in reservation.labels.labels:
            if label.key in (VOLUME_LABEL, INSTANCE_LABEL):
                return text(label.value)
    return ""


def is_of_another_framework(resource: mesos.Resource) -> bool:
    """Frameworks that share a role know their own reservations by their labels."""
    return any(each.type == each.DYNAMIC and each.labels.labels for each in resource.reservations)


def extra_disk(resource: mesos.Resource) -> Disk | None:
    """The resource as a `Disk`, if it is free space on a PATH or MOUNT disk of the agent itself."""
    has, source = resource.HasField, resource.disk.source
    if resource.disk.HasField("persistence") or has("revocable") or has("provider_id"):
        return None
    if source.type not in (_Source.PATH, _Source.MOUNT):
        return None
    return disk_of(resource)


def disk_of(resource: mesos.Resource) -> Disk:
    source = resource.disk.source
    is_mount = source.type == _Source.MOUNT
    root = text(source.mount.root if is_mount else source.path.root)
    return Disk(root, thousandths(resource.scalar.value), is_mount, bool(resource.reservations))


def is_plain(resource: mesos.Resource) -> bool:
    """Not a made disk, a disk that goes only whole, or something that may be taken back."""
    has = resource.HasField
    return not (has("disk") or has("revocable") or has("shared") or has("provider_id"))


def _add_to_volume(offered: inputs.VolumeResources, resource: mesos.Resource) -> None:
    name, amount = text(resource.name), thousandths(resource.scalar.value)
    if resource.disk.HasField("persistence"):
        offered.made_disk += amount
        offered.has_unlabelled_disks = not is_labelled(resource)
        offered.disks[text(resource.disk.volume.container_path)] = disk_of(resource)
    elif resource.name == "ports":
        offered.ports += [(span.begin, span.end) for span in resource.ranges.range]
    else:
        offered.scalars[name] = offered.scalars.get(name, 0) + amount
        if name == "disk":
            root = disk_of(resource).root
            offered.spare_disk[root] = offered.spare_disk.get(root, 0) + amount


def _as_text(attribute: mesos.Attribute) -> str:
    """As Mesos prints it."""
    match attribute.type:
        case mesos.Value.SCALAR:
            return f"{attribute.scalar.value:.3f}".rstrip("0").removesuffix(".")
        case mesos.Value.RANGES:
            return "[" + ", ".join(f"{s.begin}-{s.end}" for s in attribute.ranges.range) + "]"
        case mesos.Value.SET:
            return "{" + ", ".join(map(text, attribute.set.item)) + "}"
    return text(attribute.text.value)
