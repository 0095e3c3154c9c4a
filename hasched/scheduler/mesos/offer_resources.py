"""Carves up one offer among the operations and tasks of one ACCEPT."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer

from hasched.proto import mesos_pb2 as mesos
from hasched.proto.records_pb2 import Volume
from hasched.scheduler.mesos.offers import extra_disk, is_of_another_framework, is_plain, volume_of
from hasched.scheduler.model.effects import Launch
from hasched.scheduler.model.resources import Disk, Source, thousandths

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
        self._of_volumes: dict[tuple[str, str], list[_Piece]] = {}  # by volume ID and name
        self._extra_disks: list[tuple[Disk, _Piece]] = []
        self._of_executors: dict[str, _List] = {}
        for resource in offer.resources:
            self.add(resource)

    def add(self, resource: mesos.Resource) -> None:
        """For what was offered, or what an earlier operation of the ACCEPT has unreserved."""
        piece = _Piece(resource, thousandths(resource.scalar.value))
        if not is_plain(resource):
            if not is_of_another_framework(resource) and (disk := extra_disk(resource)):
                self._extra_disks.append((disk, piece))
        elif not resource.reservations:
            self._plain.setdefault(resource.name, []).append(piece)
        elif volume_id := volume_of(resource):
            self._of_volumes.setdefault((volume_id, resource.name), []).append(piece)
        elif not is_of_another_framework(resource):
            self._plain.setdefault(resource.name, []).insert(0, piece)

    def reserved_for(self, volume_id: str) -> list[mesos.Resource]:
        """All that was offered of a volume's reservation, its disks included."""
        return [resource for resource in self._offer.resources if volume_of(resource) == volume_id]

    def disks_of(self, volume_id: str) -> list[mesos.Resource]:
        return [each for each in self.reserved_for(volume_id) if each.disk.HasField("persistence")]

    def give_to(self, task: mesos.TaskInfo, launch: Launch) -> None:
        """Adds the resources of a launch, and of its executor, to its TaskInfo."""
        volume_id, source = launch.volume.id if launch.volume else "", launch.spec.resources_from
        if executor := launch.spec.executor:
            into, executor_id = task.executor.resources, launch.attempt.executor_id
            if (earlier := self._of_executors.setdefault(executor_id, into)) is not into:
                into.extend(earlier)
            for name, amount in executor.resources.items() if earlier is into else ():
                if not executor.shared:
                    self._take_scalar(into, name, amount, volume_id, source)
                elif launch.pays_for_executor:
                    _take(into, self._steadiest_first(name, amount, source), thousandths(amount))
                else:
                    self._guess_for_running_executor(into, name, amount, source)
        if launch.volume:
            self._mount(task.resources, launch.volume)
        for name, amount in launch.spec.resources.items():
            self._take_scalar(task.resources, name, amount, volume_id, source)
        if ports := launch.attempt.ports:
            self.take_ports(task.resources, [port.number for port in ports], volume_id)

    def give_to_executor(
        self, info: mesos.ExecutorInfo, launch: Launch, amounts: Mapping[str, float]
    ) -> None:
        """For a task group's. It holds the volumes, so that they outlast the main task."""
        volume_id, source = launch.volume.id if launch.volume else "", launch.spec.resources_from
        for name, amount in amounts.items():
            if launch.restarted:  # in an adopted task, whose launch is not on record
                self._guess_for_running_executor(info.resources, name, amount, source)
            else:
                self._take_scalar(info.resources, name, amount, volume_id, source)
        if launch.volume:
            self._mount(info.resources, launch.volume)

    def give_to_member(
        self, task: mesos.TaskInfo, launch: Launch, amounts: Mapping[str, float] | None
    ) -> None:
        """With no amounts it is the main task, which holds the ports."""
        volume_id, source = launch.volume.id if launch.volume else "", launch.spec.resources_from
        for name, amount in (amounts or launch.spec.resources).items():
            self._take_scalar(task.resources, name, amount, volume_id, source)
        if amounts is None and (ports := launch.attempt.ports):
            self.take_ports(task.resources, [port.number for port in ports], volume_id)

    def _mount(self, into: _List, volume: Volume) -> None:
        """Mesos lets each task choose a disk's path anew."""
        paths = {disk.made_as: disk.path for disk in volume.disks if disk.made_as}
        for disk in self.disks_of(volume.id):
            into.append(disk)
            if path := paths.get(disk.disk.volume.container_path):
                into[-1].disk.volume.container_path = path

    def _take_scalar(
        self, into: _List, name: str, amount: float, volume_id: str, source: Source
    ) -> None:
        pieces = self._pieces(name, source)
        if volume_id:
            pieces = self._of_volumes.get((volume_id, name), []) + pieces
        _take(into, pieces, thousandths(amount))

    def _pieces(self, name: str, source: Source) -> list[_Piece]:
        pieces = self._plain.get(name, [])
        if source == "any":
            return pieces
        return [p for p in pieces if bool(p.resource.reservations) == (source == "reserved")]

    def take_unreserved(self, into: _List, name: str, wanted: int) -> None:
        _take(into, self._pieces(name, "unreserved"), wanted)

    def take_disk(self, space: Disk) -> mesos.Resource:
        """One resource, since a volume cannot span two."""
        pieces = self._plain.get("disk", [])
        if space.root:
            kind = space._replace(size=0)
            pieces = [piece for disk, piece in self._extra_disks if disk._replace(size=0) == kind]
        alike = [p for p in pieces if bool(p.resource.reservations) == space.is_reserved]
        piece = max(alike, key=lambda piece: piece.left)
        piece.left = max(0, piece.left - space.size)
        taken = mesos.Resource()
        taken.CopyFrom(piece.resource)
        taken.scalar.value = space.size / 1000
        return taken

    def take_ports(
        self, into: _List, ports: list[int], volume_id: str = "", *, only_unreserved: bool = False
    ) -> None:
        for piece in self._of_volumes.get((volume_id, "ports"), []) + self._plain.get("ports", []):
            if only_unreserved and piece.resource.reservations:
                continue
            spans = piece.resource.ranges.range
            if here := [port for port in ports if any(s.begin <= port <= s.end for s in spans)]:
                taken = into.add()
                taken.CopyFrom(piece.resource)
                del taken.ranges.range[:]
                taken.ranges.range.extend(mesos.Value.Range(begin=p, end=p) for p in sorted(here))

    def _guess_for_running_executor(
        self, into: _List, name: str, amount: float, source: Source
    ) -> None:
        """Names what a shared executor probably has, as no offer says. It takes nothing."""
        recalled = into.add()
        if pieces := self._steadiest_first(name, amount, source):
            recalled.CopyFrom(pieces[0].resource)
        else:
            recalled.name, recalled.type = name, mesos.Value.SCALAR
            recalled.allocation_info.CopyFrom(self._offer.allocation_info)
        recalled.scalar.value = amount

    def _steadiest_first(self, name: str, amount: float, source: Source) -> list[_Piece]:
        """Tasks use up unreserved resources last, so later offers are likeliest to show those."""
        pieces = reversed(self._pieces(name, source))
        return sorted(pieces, key=lambda piece: piece.left < thousandths(amount))


def _take(into: _List, pieces: Iterable[_Piece], wanted: int) -> None:
    for piece in pieces:
        if share := min(wanted, piece.left):
            taken = into.add()
            taken.CopyFrom(piece.resource)
            taken.scalar.value = share / 1000
            piece.left -= share
            wanted -= share
