"""Reserves a gang's room piece by piece, when Mesos never offers all of it at once.

Mesos counts an offer that is held as if it were in use. So under a quota, two large offers leave
nothing for a third; and a rival that declines without a filter is always first in line for the
rest. What is reserved for our role is offered to us whatever the quota and the shares.

Each reservation is stored as a purged volume with no disks, and only this leader's memory keeps it
from being released. So none outlives the wait, or a failover. The gang's ACCEPT releases them, and
launches on what that frees.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hasched.proto.records_pb2 import Volume
from hasched.scheduler.memory.launch_queue import RankQueue
from hasched.scheduler.model.effects import ReleaseVolume, ReserveRoom
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.placement.fitting import Fit
from hasched.scheduler.placement.other_roles import as_offered_to
from hasched.scheduler.tasks.volumes import Volumes, is_whole
from hasched.scheduler.transaction import Transaction

GIVE_UP_AFTER_S = 20.0


class _Piece(NamedTuple):
    offer: Offer  # as it was before
    members: int
    volume_id: str  # empty if all of it was reserved for the role already


class GangReservations:
    """For one gang at a time, so that two never wait for each other."""

    def __init__(self, txn: Transaction, volumes: Volumes) -> None:
        self._txn = txn
        self._volumes = volumes
        self.gang: RankQueue | None = None
        self._pieces: dict[str, _Piece] = {}  # by agent ID
        self._members_left = 0
        self.gives_up_at = 0.0

    @property
    def is_collecting(self) -> bool:
        """Meanwhile no offer may be held, since that would keep others from coming."""
        return self.gang is not None and self._members_left > 0

    @property
    def has_failed(self) -> bool:
        volumes = self._txn.state.volumes
        ids = (piece.volume_id for piece in self._pieces.values() if piece.volume_id)
        is_refused = any(each not in volumes or volumes[each].denied for each in ids)
        return self.gang is not None and (is_refused or self._txn.now >= self.gives_up_at)

    def begin(self, gang: RankQueue, size: int) -> None:
        """Does nothing unless recent offers add up to enough room."""
        txn, fit = self._txn, Fit(self._txn.view, gang.job, gang.spec)
        recent = (as_offered_to(gang.role, o) for o in txn.view.offers.fresh_at_largest(txn.now))
        if gang.role != "*" and len(fit.room_for(recent, size)) == size:
            self.gang, self._members_left = gang, size
            self.gives_up_at = txn.now + GIVE_UP_AFTER_S
            self._txn.launch_queue.capacity_freed()
            txn.note("reserving room for gang", job=gang.job, reason="offers_come_apart")

    def end(self) -> None:
        self._volumes.drop_gang_room()
        self.gang = None
        self._pieces.clear()

    def has_room_in(self, offer: Offer) -> bool:
        piece = self._pieces.get(offer.agent_id)
        return piece is not None and piece.volume_id in offer.volume_resources

    def with_room(self, offer: Offer) -> Offer:
        """A copy of the offer as it would be if its reservation were released."""
        copy = offer.copy()
        if volume := self._whole_in(offer):
            reserved = offer.volume_resources[volume.id]
            copy.resources.add(reserved.scalars, reserved.ports)
        return copy

    def release(self, offers: Sequence[Offer]) -> Iterator[tuple[Offer, ReleaseVolume]]:
        for offer in offers:
            if volume := self._whole_in(offer):
                offer.resources = self.with_room(offer).resources
                yield offer, self._volumes.release(volume, offer.volume_resources.pop(volume.id))

    def reserve(self, fit: Fit, offers: Sequence[Offer]) -> Iterator[tuple[Offer, ReserveRoom]]:
        for piece in self._pieces.values():
            fit.room_for([piece.offer], piece.members)  # so that its limits count them
        for offer in offers:
            if not self._members_left or offer.agent_id in self._pieces or fit.rejection(offer):
                continue
            before, members = offer.copy(), 0
            ports: list[int] = []
            while members < self._members_left and (chosen := fit.take(offer)):
                members, ports = members + 1, ports + chosen.ports
            volume = self._new_volume(fit, before, offer)
            self._pieces[offer.agent_id] = _Piece(before, members, volume.id if volume else "")
            self._members_left -= members
            self.gives_up_at = self._txn.now + GIVE_UP_AFTER_S
            if volume:
                yield offer, self._volumes.reserve_for_gang(volume, ports)
            if not self._members_left:
                self._txn.launch_queue.capacity_freed()

    def _new_volume(self, fit: Fit, before: Offer, after: Offer) -> Volume | None:
        volume = Volume(job=fit.job, agent_id=after.agent_id, host=after.host, role=after.role)
        for name in after.resources.scalars:
            if taken := before.resources.unreserved(name) - after.resources.unreserved(name):
                volume.reserved.add(name=name, thousandths=taken)
        volume.id = f"{fit.job}.gang.{self._txn.new_serial()}"
        return volume if volume.reserved else None

    def _whole_in(self, offer: Offer) -> Volume | None:
        if not self.has_room_in(offer):
            return None
        volume = self._txn.state.volumes.get(self._pieces[offer.agent_id].volume_id)
        return volume if volume and is_whole(volume, offer.volume_resources[volume.id]) else None
