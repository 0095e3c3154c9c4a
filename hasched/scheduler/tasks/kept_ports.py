"""The ports that a rank keeps with its volumes, for each version of its job that is in use.

The volume's record names them, and hasched keeps its other tasks off them. Those of the rank's
latest task are also reserved under the volume's label, which keeps other frameworks off.
"""

from collections.abc import Iterable

from hasched.proto.records_pb2 import Volume
from hasched.scheduler.model.inputs import Offer, VolumeResources
from hasched.scheduler.model.resources import PortRange, Requirements
from hasched.spec.job import Job as Spec

_NOTHING = Requirements((), ())


def of(volume: Volume, spec: Spec) -> list[int | None]:
    """The rank's ports in the order of the spec's. None is one that has yet to be chosen."""
    by_name: dict[str, list[int]] = {}
    for port in volume.ports:
        by_name.setdefault(port.name, []).append(port.number)
    taken, found = set(spec.ports.values()), []
    for name, fixed in spec.ports.items():
        known = by_name.get(name, ())
        number = next((n for n in known if (n == fixed if fixed else n not in taken)), None)
        taken.add(number)
        found.append(number)
    return found


def are_chosen(volume: Volume, spec: Spec) -> bool:
    return None not in of(volume, spec)


def choose(volume: Volume, spec: Spec, offer: Offer | None = None) -> bool:
    """Adds the ports that the spec lacks to `volume`, all or none. The caller stores it.

    Ports that the rank keeps for other versions go first, so a new name needs no free port.
    """
    numbers = of(volume, spec)
    lacking = [name for name, number in zip(spec.ports, numbers, strict=True) if number is None]
    own = dict.fromkeys(port.number for port in volume.ports)
    spare = [n for n in own if n not in numbers and n not in spec.ports.values()]
    chosen: dict[str, int] = {}
    for name in lacking:
        if (fixed := spec.ports[name]) and fixed in own:
            chosen[name] = fixed
        elif spare and not fixed:
            chosen[name] = spare.pop(0)
    if others := [name for name in lacking if name not in chosen]:
        required = Requirements((), tuple(spec.ports[name] for name in others))
        if offer is None or (free := offer.resources.choose(required)) is None:
            return False
        chosen |= zip(others, free, strict=True)
    volume.ports.extend(Volume.Port(name=name, number=number) for name, number in chosen.items())
    if offer:
        protect(volume, offer)
    return True


def keep_only(volume: Volume, specs: Iterable[Spec]) -> None:
    """Gives up the ports that none of these versions has. The caller stores `volume`."""
    used = {pair for spec in specs for pair in zip(spec.ports, of(volume, spec), strict=True)}
    for position in reversed(range(len(volume.ports))):
        if (volume.ports[position].name, volume.ports[position].number) not in used:
            del volume.ports[position]


def protect(volume: Volume, offer: Offer) -> None:
    """Moves the rank's ports out of the part of the offer that is open to any task."""
    for port in volume.ports:
        if includes(offer.resources.ports, port.number):
            offer.resources.take(_NOTHING, [port.number])
            offered = offer.volume_resources.setdefault(volume.id, VolumeResources())
            offered.unlabelled_ports.append(port.number)


def is_offered(offered: VolumeResources, port: int) -> bool:
    return port in offered.unlabelled_ports or includes(offered.ports, port)


def includes(spans: Iterable[PortRange], port: int) -> bool:
    return any(low <= port <= high for low, high in spans)
