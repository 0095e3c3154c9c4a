"""Carves up one offer among the operations and tasks of one ACCEPT."""

from collections.abc import Iterable
from dataclasses import dataclass

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer

from hasched.proto import mesos_pb2 as mesos
from hasched.scheduler.mesos.offers import extra_disk, is_anothers, is_plain, volume_of
from hasched.scheduler.model.resources import Disk, thousandths

_List = RepeatedCompositeFieldContainer[mesos.Resource]


@dataclass(slots=True)
class _Piece:
    resource: mesos.Resource
    left: int  # thousandths


class OfferResources:
    """What is left of an offer.

    One name can stand for several resources, with different reservations. A task must name each
    just as it was offered. Reserved ones go first, since no other role can use them.
    """

    def __init__(self, offer: mesos.Offer) -> None:
        self._offer = offer
        self._plain: dict[str, list[_Piece]] = {}  # by name, the reserved ones first
        self._held: dict[tuple[str, str], list[_Piece]] = {}  # by volume ID and name
        self._extra_disks: list[tuple[Disk, _Piece]] = []
        for resource in offer.resources:
            self.add(resource)

    def add(self, resource: mesos.Resource) -> None:
        """For what was offered, or what an earlier operation of the ACCEPT has unreserved."""
        piece = _Piece(resource, thousandths(resource.scalar.value))
        if not is_plain(resource):
            if not is_anothers(resource) and (disk := extra_disk(resource)):
                self._extra_disks.append((disk, piece))
        elif not resource.reservations:
            self._plain.setdefault(resource.name, []).append(piece)
        elif volume_id := volume_of(resource):
            self._held.setdefault((volume_id, resource.name), []).append(piece)
        elif not is_anothers(resource):
            self._plain.setdefault(resource.name, []).insert(0, piece)

    def held_for(self, volume_id: str) -> list[mesos.Resource]:
        """All that was offered of a volume's reservation, its disks included."""
        return [resource for resource in self._offer.resources if volume_of(resource) == volume_id]

    def take(self, into: _List, name: str, amount: float, volume_id: str = "") -> None:
        pieces = self._plain.get(name, [])
        if volume_id:
            pieces = self._held.get((volume_id, name), []) + pieces
        _take(into, pieces, thousandths(amount))

    def take_unreserved(self, into: _List, name: str, wanted: int) -> None:
        _take(into, (p for p in self._plain.get(name, ()) if not p.resource.reservations), wanted)

    def take_disk(self, place: Disk) -> mesos.Resource:
        """One resource, since a volume cannot span two."""
        pieces = self._plain.get("disk", [])
        if place.root:
            kind = place._replace(size=0)
            pieces = [piece for disk, piece in self._extra_disks if disk._replace(size=0) == kind]
        alike = [p for p in pieces if bool(p.resource.reservations) == place.is_reserved]
        piece = max(alike, key=lambda piece: piece.left)
        piece.left = max(0, piece.left - place.size)
        taken = mesos.Resource()
        taken.CopyFrom(piece.resource)
        taken.scalar.value = place.size / 1000
        return taken

    def take_ports(self, into: _List, ports: list[int], *, only_unreserved: bool = False) -> None:
        for piece in self._plain.get("ports", ()):
            if only_unreserved and piece.resource.reservations:
                continue
            spans = piece.resource.ranges.range
            if here := [port for port in ports if any(s.begin <= port <= s.end for s in spans)]:
                taken = into.add()
                taken.CopyFrom(piece.resource)
                del taken.ranges.range[:]
                taken.ranges.range.extend(mesos.Value.Range(begin=p, end=p) for p in sorted(here))

    def take_for_shared_executor(self, into: _List, name: str, amount: float) -> None:
        """In the way that `recall_for_shared_executor` is likeliest to repeat."""
        wanted = thousandths(amount)
        _take(into, self._steadiest_first(name, wanted), wanted)

    def recall_for_shared_executor(self, into: _List, name: str, amount: float) -> None:
        """What a running executor probably has: no offer says. It takes nothing."""
        recalled = into.add()
        if pieces := self._steadiest_first(name, thousandths(amount)):
            recalled.CopyFrom(pieces[0].resource)
        else:
            recalled.name, recalled.type = name, mesos.Value.SCALAR
            recalled.allocation_info.CopyFrom(self._offer.allocation_info)
        recalled.scalar.value = amount

    def _steadiest_first(self, name: str, wanted: int) -> list[_Piece]:
        """Tasks use up unreserved resources last, so later offers are likeliest to show those."""
        pieces = reversed(self._plain.get(name, ()))
        return sorted(pieces, key=lambda piece: piece.left < wanted)


def _take(into: _List, pieces: Iterable[_Piece], wanted: int) -> None:
    for piece in pieces:
        if share := min(wanted, piece.left):
            taken = into.add()
            taken.CopyFrom(piece.resource)
            taken.scalar.value = share / 1000
            piece.left -= share
            wanted -= share
