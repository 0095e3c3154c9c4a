"""Reads an offer into the core's terms."""

import math
from collections.abc import Iterable
from typing import cast

from hasched.core import events
from hasched.core.resources import Resources, thousandths
from hasched.mesos.text import text
from hasched.proto import mesos_pb2 as mesos

# Agents store this with each reservation, so it can never change.
VOLUME_LABEL = "hasched.volume"


class UnreadOffer(events.Offer):
    """One event can hold an offer from every agent, and most are declined with no look inside."""

    __slots__ = ()

    def __init__(self, offer: mesos.Offer) -> None:
        self.id, self.original = text(offer.id.value), offer

    def __getattr__(self, name: str) -> object:
        offer = read_offer(cast(mesos.Offer, self.original))
        for slot in offer.__slots__:
            setattr(self, slot, getattr(offer, slot))
        return getattr(offer, name)


def read_offer(offer: mesos.Offer) -> events.Offer:
    resources = Resources({}, [])
    holdings: dict[str, events.Holding] = {}
    for resource in offer.resources:
        is_reserved = bool(resource.reservations)
        if is_reserved and (volume_id := volume_of(resource)):
            _add_to_holding(holdings.setdefault(volume_id, events.Holding()), resource)
        elif not is_plain(resource):
            continue
        elif resource.type == mesos.Value.SCALAR:
            name, amount = text(resource.name), thousandths(resource.scalar.value)
            resources.scalars[name] = resources.scalars.get(name, 0) + amount
            if is_reserved:
                resources.reserved[name] = resources.reserved.get(name, 0) + amount
        elif resource.name == "ports":
            resources.ports += [(span.begin, span.end) for span in resource.ranges.range]
    resources.ports.sort()
    url = offer.url
    read = events.Offer(
        text(offer.id.value),
        text(offer.agent_id.value),
        text(offer.hostname),
        base_url(text(url.scheme), url.address) if offer.HasField("url") else "",
        resources,
        offer,
        text(offer.allocation_info.role),
        holdings=holdings,
    )
    if offer.attributes:
        read.attributes = attributes_of(offer.attributes)
    if offer.executor_ids:
        read.executor_ids = frozenset(text(executor.value) for executor in offer.executor_ids)
    if offer.HasField("unavailability"):
        read.window = read_window(offer.unavailability)
    return read


def attributes_of(attributes: Iterable[mesos.Attribute]) -> dict[str, str]:
    """Of two with one name, the first counts."""
    read: dict[str, str] = {}
    for attribute in attributes:
        read.setdefault(text(attribute.name), _as_text(attribute))
    return read


def read_window(unavailability: mesos.Unavailability) -> events.Window:
    start = unavailability.start.nanoseconds / 1e9
    has_end = unavailability.HasField("duration")
    return events.Window(
        start, start + unavailability.duration.nanoseconds / 1e9 if has_end else math.inf
    )


def volume_of(resource: mesos.Resource) -> str:
    """The ID of the volume that it is reserved for, if any. That may be another cluster's."""
    for reservation in resource.reservations:
        for label in reservation.labels.labels:
            if label.key == VOLUME_LABEL:
                return text(label.value)
    return ""


def is_plain(resource: mesos.Resource) -> bool:
    """Not a made disk, a disk that goes only whole, or something that may be taken back."""
    has = resource.HasField
    return not (has("disk") or has("revocable") or has("shared") or has("provider_id"))


def base_url(scheme: str, address: mesos.Address) -> str:
    # A certificate names the host; without TLS, the address saves a look-up that may fail.
    names = (address.hostname, address.ip) if scheme == "https" else (address.ip, address.hostname)
    host = text(names[0] or names[1])
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{address.port}"


def _add_to_holding(holding: events.Holding, resource: mesos.Resource) -> None:
    name, amount = text(resource.name), thousandths(resource.scalar.value)
    if resource.disk.HasField("persistence"):
        holding.made_disk += amount
    elif is_plain(resource):
        holding.scalars[name] = holding.scalars.get(name, 0) + amount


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
