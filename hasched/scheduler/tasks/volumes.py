"""The review of one rank's volumes, until Mesos has made them or has released them.

The record is stored before the operations are sent, and goes only when Mesos confirms the release.
Three rules keep data safe and reservations from leaking:

- No task uses a volume before its agent has confirmed it. So a volume whose making is in doubt is
  empty, and is purged and made afresh, under a new ID. No operation to make one is ever repeated.
- Only a stored purge destroys a volume. A reservation with no record is left alone.
- When Mesos denies having made a reservation, its record is kept for a while in case it turns up.

Resources that an operator has reserved for the role cannot be reserved again under a label. Disks
are made straight on such space, and are known by their persistence IDs.

A call that is lost leaves its offer with us, and Mesos would never offer those resources again. So
when Mesos knows nothing of an operation that was sent on this stream, the stream is dropped.
"""

from collections.abc import Iterator, Sequence

from hasched.ha.log.table import edit
from hasched.ha.tasks.backoff import Backoff
from hasched.ha.tasks.lifecycle import FORGET_AGENT_AFTER_S
from hasched.proto.records_pb2 import Volume
from hasched.scheduler.memory.subjects import RecordSubject
from hasched.scheduler.model.effects import (
    AcknowledgeOperation,
    ChangeVolume,
    MakeVolume,
    ReconcileOperation,
    ReleaseVolume,
    ReserveRoom,
)
from hasched.scheduler.model.inputs import Offer, OperationResult, OperationUpdate, VolumeResources
from hasched.scheduler.model.resources import Disk, Requirements, thousandths
from hasched.scheduler.model.task_ids import RankId
from hasched.scheduler.tasks import attempts, kept_ports
from hasched.scheduler.transaction import Transaction

FIRST_QUESTION_S = 3.0
GIVE_UP_MAKING_AFTER_S = 60.0
RETRY_RELEASE_AFTER_S = 1.0

_RESERVE, _CREATE, _DESTROY, _UNRESERVE = "reserve", "create", "destroy", "unreserve"
_GROW, _PORTS = "grow", "ports"  # each is followed by a number


def has_disks(volume: Volume, offered: VolumeResources) -> bool:
    return offered.made_disk >= sum(thousandths(disk.size) for disk in volume.disks)


def is_whole(volume: Volume, offered: VolumeResources) -> bool:
    """A reservation can be split over offers, and releasing a part would pass for all of it."""
    made = 0 if offered.has_unlabelled_disks else offered.made_disk
    amounts = {**offered.scalars, "disk": offered.scalars.get("disk", 0) + made}
    return all(amounts.get(amount.name, 0) >= amount.thousandths for amount in volume.reserved)


def purge(txn: Transaction, volume: Volume, reason: str) -> None:
    if not volume.purged_at:
        volume = edit(volume)
        volume.purged_at = txn.now
        _put(txn, volume)
        txn.note("purging volume", volume=volume.id, host=volume.host, reason=reason)


class Volumes:
    def __init__(self, txn: Transaction) -> None:
        self._txn = txn
        self._state = txn.state
        self._index = txn.state.index.volumes
        # All by volume ID.
        self._questions: dict[str, Backoff] = {}
        self._released_at: dict[str, float] = {}
        # The last operation and the serial of this stream's latest call, until Mesos reports on it.
        self._unanswered: dict[str, tuple[str, str]] = {}
        self._kept_for_gang: set[str] = set()
        self._tried_ports: set[str] = set()  # since their last task

    def review_afresh(self) -> None:
        self._questions.clear()
        self._unanswered.clear()
        volumes = filter(None, map(self._state.volumes.get, list(self._index.unsettled)))
        self._txn.work_queue.sweep(map(_subject, volumes))

    def make(self, volume: Volume, disks: Sequence[Disk]) -> MakeVolume:
        volume.requested_at = self._txn.now
        _put(self._txn, volume)
        self._unanswered[volume.id] = _CREATE, ""
        self._txn.note("making volume", volume=volume.id, host=volume.host)
        return MakeVolume(volume, _id(volume, _RESERVE), _id(volume, _CREATE), disks)

    def change(self, order: ChangeVolume) -> ChangeVolume:
        txn, volume, serial = self._txn, order.volume, self._txn.new_serial()
        volume.growing_by = sum(growth.space.size for growth in order.growths)
        _put(txn, volume)
        order.growth_ids = [
            _id(volume, f"{_GROW}{n}", serial) for n in range(2 * len(order.growths))
        ]
        order.port_ids = [_id(volume, f"{_PORTS}{n}", serial) for n in range(2)]
        self._unanswered[volume.id] = f"{_GROW if order.growths else _PORTS}0", serial
        self._questions.pop(volume.id, None)
        self._tried_ports.add(volume.id)
        txn.launch_queue.revive_by(txn.now)
        txn.note("growing volume" if order.growths else "reserving ports", volume=volume.id)
        return order

    def has_tried_ports(self, volume: Volume) -> bool:
        """If Mesos refuses to reserve a rank's ports, its task starts on them all the same."""
        return volume.id in self._tried_ports

    def use(self, volume: Volume) -> None:
        """For a volume that is given to a task."""
        self._tried_ports.discard(volume.id)
        if volume.membership == Volume.AWAITED:
            volume.membership = Volume.JOINED
        if volume != self._state.volumes[volume.id]:
            self._state.volumes.put(volume.id, volume)

    def reserve_for_gang(self, volume: Volume, ports: list[int]) -> ReserveRoom:
        """The volume is purged from the start, and is released after `drop_gang_room`."""
        volume.requested_at = volume.purged_at = self._txn.now
        _put(self._txn, volume)
        self._unanswered[volume.id] = _RESERVE, ""
        self._kept_for_gang.add(volume.id)
        return ReserveRoom(volume, _id(volume, _RESERVE), ports)

    def drop_gang_room(self) -> None:
        if self._kept_for_gang:
            self._kept_for_gang.clear()
            self._txn.launch_queue.revive_by(self._txn.now)

    def call_not_sent(self, volume: Volume) -> None:
        self._unanswered.pop(volume.id, None)

    def protect_idle(self, offers: Sequence[Offer]) -> None:
        """Keeps other tasks off the part of an idle volume's room that could not be labelled."""
        for offer in offers if self._index.partly_unlabelled else ():
            for volume_id in self._index.partly_unlabelled.of(offer.agent_id):
                if volume_id not in self._state.index.on_volume:
                    _add_unlabelled_share(self._state.volumes[volume_id], offer)

    def due_for_release(self, offers: Sequence[Offer]) -> Iterator[tuple[Offer, Volume]]:
        for offer in offers if self._index.unsettled else ():
            for volume_id in offer.volume_resources:
                if (volume := self._state.volumes.get(volume_id)) is None or not volume.purged_at:
                    continue
                self._mark_seen(volume)
                if volume_id in self._kept_for_gang or volume_id in self._state.index.on_volume:
                    continue
                # A refused release comes straight back in the next offer.
                retry_at = self._released_at.get(volume_id, 0) + RETRY_RELEASE_AFTER_S
                if self._txn.now >= retry_at and _can_release(volume, offer):
                    yield offer, self._state.volumes[volume_id]

    def release(self, volume: Volume, offered: VolumeResources) -> ReleaseVolume:
        """Unlabelled disks go in a call of their own, since an UNRESERVE succeeds without them."""
        if offered.has_unlabelled_disks and not volume.unlabelled_disks:
            volume = edit(volume)  # it was adopted with its task, so its record was a guess
            volume.unlabelled_disks = True
            del volume.reserved[:]
            for name, amount in offered.scalars.items():
                volume.reserved.add(name=name, thousandths=amount)
            _put(self._txn, volume)
        serial = self._txn.new_serial()
        last = _DESTROY if offered.has_unlabelled_disks else _UNRESERVE
        self._released_at[volume.id], self._unanswered[volume.id] = self._txn.now, (last, serial)
        self._questions.pop(volume.id, None)
        self._txn.work_queue.add(_subject(volume))
        unreserve_id = _id(volume, _UNRESERVE, serial) if last == _UNRESERVE else ""
        return ReleaseVolume(volume, _id(volume, _DESTROY, serial), unreserve_id)

    def receive(self, update: OperationUpdate) -> None:
        volume_id, _, rest = update.operation_id.partition("~")
        volume, (step, _, serial) = self._state.volumes.get(volume_id), rest.partition("~")
        if volume_id in self._unanswered and self._unanswered[volume_id][1] == serial:
            del self._unanswered[volume_id]
            asked = self._questions.get(volume_id)
            is_unknown = update.result is OperationResult.NOT_DONE and not update.uuid
            if asked and asked.last_at and is_unknown:
                self._txn.effects.resubscribe = True
        is_stored = not volume or self._txn.guard(volume.job, self._apply, volume, step, update)
        if is_stored and update.uuid:
            call = AcknowledgeOperation(update.operation_id, update.agent_id, update.uuid)
            self._txn.effects.calls.append(call)

    def review(self, subject: RecordSubject) -> None:
        txn, volume = self._txn, self._state.volumes.get(subject.id)
        if volume is None or volume.id not in self._index.unsettled:
            if volume and (call := self._unanswered.get(volume.id)) and call[1]:
                self._ask(volume, *call)
            else:
                self._forget(subject.id)
        elif not volume.purged_at:
            if txn.now >= volume.requested_at + GIVE_UP_MAKING_AFTER_S:
                self._give_up(volume, f"{volume.host} did not confirm them")
            else:
                self._ask(volume, _CREATE)
        elif txn.is_due_or_wait(volume.purged_at + FORGET_AGENT_AFTER_S, subject):
            if not volume.denied:
                txn.note("volume was never released", alarming=True, volume=volume.id)
            self._delete(volume)
        elif volume.denied:
            self._forget(volume.id)
        else:
            txn.launch_queue.request_offers(volume.id, volume.role)
            if not volume.seen:
                self._ask(volume, _first_step(volume))
            elif (call := self._unanswered.get(volume.id)) and call[1]:
                self._ask(volume, *call)

    def _apply(self, volume: Volume, step: str, update: OperationUpdate) -> None:
        txn, result = self._txn, update.result
        if step.startswith((_GROW, _PORTS)):
            # The next offer shows what was done, so only a failure to grow changes anything.
            if result is OperationResult.NOT_DONE:
                txn.note(
                    "volume not changed", alarming=True, volume=volume.id, cause=update.message
                )
                if step.startswith(_GROW) and volume.id not in self._state.index.on_volume:
                    self._back_off(
                        volume, update.message or f"Mesos lost the call to {volume.host}"
                    )
        elif result is OperationResult.DONE:
            if step == _UNRESERVE or (step == _DESTROY and not volume.reserved):
                txn.note("volume released", volume=volume.id)
                self._delete(volume)
            elif step != _DESTROY:
                self._mark_seen(volume, ready=step == _CREATE and not volume.purged_at)
            elif volume.unlabelled_disks:
                volume = edit(volume)
                volume.ready = False  # so its reservation is released next
                _put(txn, volume)
                txn.launch_queue.revive_by(txn.now + RETRY_RELEASE_AFTER_S)
        elif result is OperationResult.UNDER_WAY:
            pass
        elif step in (_DESTROY, _UNRESERVE):
            txn.note("cannot release volume yet", volume=volume.id, cause=update.message)
        elif not volume.ready:
            if not volume.purged_at:
                self._give_up(volume, update.message or f"Mesos lost the call to {volume.host}")
            is_first = step == _first_step(volume)
            if is_first and not volume.seen and result is not OperationResult.UNREACHABLE:
                self._mark_denied(edit(self._state.volumes[volume.id]))

    def _mark_seen(self, old: Volume, *, ready: bool = False) -> None:
        volume = edit(old)
        volume.seen, volume.denied, volume.ready = True, False, old.ready or ready
        if volume != old:
            _put(self._txn, volume)

    def _mark_denied(self, volume: Volume) -> None:
        volume.denied = True
        _put(self._txn, volume)
        if len(self._index.denied) > self._txn.view.limits.denied_volumes:
            self._delete(self._state.volumes[next(iter(self._index.denied))])

    def _give_up(self, volume: Volume, problem: str) -> None:
        self._txn.note("volume not made", alarming=True, volume=volume.id, cause=problem)
        purge(self._txn, volume, "not_made")
        self._back_off(volume, problem)

    def _back_off(self, volume: Volume, problem: str) -> None:
        rank = self._state.rank(volume.job, 0, volume.rank)
        # Each operation of one call fails in turn, and the first has the cause.
        if rank and not (rank.volume_problem and rank.not_before > self._txn.now):
            rank = edit(rank)
            rank.volume_problem, rank.failed_version = problem, self._state.jobs[volume.job].version
            attempts.back_off(self._txn.view, rank)
            self._state.put_rank(rank)
            self._txn.review_rank(RankId(volume.job, 0, volume.rank))

    def _ask(self, volume: Volume, step: str, serial: str = "") -> None:
        txn = self._txn
        if txn.view.subscription:
            backoff = self._questions.setdefault(volume.id, Backoff(txn.now + FIRST_QUESTION_S))
            if backoff.is_due(txn.now):
                call = ReconcileOperation(_id(volume, step, serial), volume.agent_id)
                txn.effects.calls.append(call)
            txn.work_queue.add_at(backoff.next_at, _subject(volume))

    def _delete(self, volume: Volume) -> None:
        self._state.volumes.delete(volume.id)
        self._tried_ports.discard(volume.id)
        _review_soon(self._txn, volume)

    def _forget(self, volume_id: str) -> None:
        self._questions.pop(volume_id, None)
        self._released_at.pop(volume_id, None)
        self._unanswered.pop(volume_id, None)
        self._txn.launch_queue.cancel_offer_request(volume_id)


def _put(txn: Transaction, volume: Volume) -> None:
    txn.state.volumes.put(volume.id, volume)
    _review_soon(txn, volume)


def _review_soon(txn: Transaction, volume: Volume) -> None:
    txn.work_queue.add(_subject(volume))
    txn.review_rank(RankId(volume.job, 0, volume.rank))


def _subject(volume: Volume) -> RecordSubject:
    return RecordSubject(volume.job, "volume", volume.id)


def _add_unlabelled_share(volume: Volume, offer: Offer) -> None:
    offered = offer.volume_resources.setdefault(volume.id, VolumeResources())
    if not offered.has_unlabelled_share:
        offered.has_unlabelled_share = True
        for amount in volume.unlabelled:
            if share := min(amount.thousandths, offer.resources.free(amount.name)):
                offer.resources.take(Requirements(((amount.name, share),), ()), [])
                offered.scalars[amount.name] = offered.scalars.get(amount.name, 0) + share


def _can_release(volume: Volume, offer: Offer) -> bool:
    offered = offer.volume_resources[volume.id]
    if offered.has_unlabelled_disks:
        return has_disks(volume, offered)
    awaits_destroy = volume.unlabelled_disks and volume.ready
    shown = [*offered.ports, *offer.resources.ports]
    has_ports = all(kept_ports.includes(shown, p.number) for p in volume.ports if p.labelled)
    return not awaits_destroy and has_ports and is_whole(volume, offered)


def _first_step(volume: Volume) -> str:
    return _RESERVE if volume.reserved else _CREATE


def _id(volume: Volume, step: str, serial: str = "") -> str:
    """The ID of an operation on the volume."""
    return f"{volume.id}~{step}~{serial}"
