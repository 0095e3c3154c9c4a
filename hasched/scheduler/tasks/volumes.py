"""The review of one rank's volumes: seeing them made, or seeing them gone.

The record is stored before the operations are sent, and goes only when Mesos confirms the release.
Three rules keep data safe and reservations from leaking:

- No task uses a volume before its agent has confirmed it. So one whose making is in doubt is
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
from hasched.scheduler.context import Context
from hasched.scheduler.memory.launch_queue import LaunchQueue
from hasched.scheduler.memory.subjects import JobSubject, RankSubject, VolumeSubject
from hasched.scheduler.model.effects import (
    AcknowledgeOperation,
    MakeVolume,
    ReconcileOperation,
    ReleaseVolume,
    ReserveRoom,
)
from hasched.scheduler.model.inputs import Holding, Offer, OperationUpdate, Result
from hasched.scheduler.model.resources import Disk, Needs, thousandths
from hasched.scheduler.tasks.attempts import backoff_s

FIRST_QUESTION_S = 3.0
GIVE_UP_MAKING_AFTER_S = 60.0
RETRY_RELEASE_AFTER_S = 1.0

_RESERVE, _CREATE, _DESTROY, _UNRESERVE = "reserve", "create", "destroy", "unreserve"


def is_usable(volume: Volume, holding: Holding) -> bool:
    has_disks = holding.made_disk >= sum(thousandths(disk.size) for disk in volume.disks)
    return volume.ready and not volume.purged_at and has_disks


def is_whole(volume: Volume, holding: Holding) -> bool:
    """A reservation can be split over offers, and releasing a part would pass for all of it."""
    made = 0 if holding.has_unlabelled_disks else holding.made_disk
    held = {**holding.scalars, "disk": holding.scalars.get("disk", 0) + made}
    return all(held.get(amount.name, 0) >= amount.thousandths for amount in volume.reserved)


def _can_release(volume: Volume, holding: Holding) -> bool:
    if holding.has_unlabelled_disks:
        return holding.made_disk >= sum(thousandths(disk.size) for disk in volume.disks)
    awaits_destroy = volume.unlabelled_disks and volume.ready
    return not awaits_destroy and is_whole(volume, holding)


def _first_step(volume: Volume) -> str:
    return _RESERVE if volume.reserved else _CREATE


def _operation_id(volume_id: str, step: str, serial: str = "") -> str:
    return f"{volume_id}~{step}~{serial}"


class Volumes:
    def __init__(self, context: Context, launch_queue: LaunchQueue) -> None:
        self._context = context
        self._state = context.state
        self._index = context.state.index.volumes
        self._launch_queue = launch_queue
        self._questions: dict[str, Backoff] = {}
        self._released_at: dict[str, float] = {}
        # By volume, the last step and the serial of this stream's latest call, until Mesos has
        # said anything of it.
        self._unheard: dict[str, tuple[str, str]] = {}
        self._kept_for_gang: dict[str, None] = {}

    def renew(self) -> None:
        self._questions.clear()
        self._unheard.clear()
        volumes = filter(None, map(self._state.volumes.get, list(self._index.unsettled)))
        self._context.work_queue.sweep(VolumeSubject(volume.job, volume.id) for volume in volumes)

    def make(self, volume: Volume, places: Sequence[Disk]) -> MakeVolume:
        volume.requested_at = self._context.now
        self._put(volume)
        self._unheard[volume.id] = _CREATE, ""
        self._context.note("making volume", volume=volume.id, host=volume.host)
        reserve_id, create_id = (_operation_id(volume.id, step) for step in (_RESERVE, _CREATE))
        return MakeVolume(volume, reserve_id, create_id, places)

    def reserve_room(self, volume: Volume, ports: list[int]) -> ReserveRoom:
        """For a gang. It is purged from the start, and released as soon as it is let go."""
        volume.requested_at = volume.purged_at = self._context.now
        self._put(volume)
        self._unheard[volume.id] = _RESERVE, ""
        self._kept_for_gang[volume.id] = None
        return ReserveRoom(volume, _operation_id(volume.id, _RESERVE), ports)

    def let_go(self) -> None:
        """Gives up the room that was reserved for a gang."""
        if self._kept_for_gang:
            self._kept_for_gang.clear()
            self._launch_queue.revive_at(self._context.now)

    def purge(self, volume: Volume, reason: str) -> None:
        if not volume.purged_at:
            volume = edit(volume)
            volume.purged_at = self._context.now
            self._put(volume)
            self._context.note("purging volume", volume=volume.id, host=volume.host, reason=reason)

    def found_on(self, volume: Volume, offer: Offer) -> None:
        """An agent can come back under a new ID with its volumes intact."""
        if (volume.agent_id, volume.host) != (offer.agent_id, offer.host):
            volume = edit(volume)
            volume.agent_id, volume.host = offer.agent_id, offer.host
            self._state.volumes.put(volume.id, volume)

    def inspect(self, offers: Sequence[Offer]) -> Iterator[tuple[Offer, ReleaseVolume]]:
        """Keeps idle volumes' room from other tasks, and releases the purged ones."""
        now = self._context.now
        for offer in offers if self._index.partly_unlabelled else ():
            for volume_id in self._index.partly_unlabelled.of(offer.agent_id):
                if not self._state.index.on_volume.of(volume_id):
                    self._set_aside(self._state.volumes[volume_id], offer)
        for offer in offers if self._index.unsettled else ():
            for volume_id, holding in offer.holdings.items():
                volume = self._state.volumes.get(volume_id)
                if volume is None or not volume.purged_at:
                    continue
                self._see(volume)
                # A refused release comes straight back in the next offer.
                is_due = now >= self._released_at.get(volume_id, 0) + RETRY_RELEASE_AFTER_S
                in_use = (
                    volume_id in self._kept_for_gang or volume_id in self._state.index.on_volume
                )
                if is_due and not in_use and _can_release(volume, holding):
                    yield offer, self.release(self._state.volumes[volume_id], holding)

    def release(self, volume: Volume, holding: Holding) -> ReleaseVolume:
        """Unlabelled disks go in a call of their own, since an UNRESERVE would not miss them."""
        if holding.has_unlabelled_disks and not volume.unlabelled_disks:
            volume = edit(volume)  # it was adopted with its task, so its record was a guess
            volume.unlabelled_disks = True
            del volume.reserved[:]
            for name, amount in holding.scalars.items():
                volume.reserved.add(name=name, thousandths=amount)
            self._put(volume)
        serial = self._context.new_serial()
        last = _DESTROY if holding.has_unlabelled_disks else _UNRESERVE
        self._released_at[volume.id], self._unheard[volume.id] = self._context.now, (last, serial)
        self._questions.pop(volume.id, None)
        self._context.work_queue.add(VolumeSubject(volume.job, volume.id))
        destroy_id, unreserve_id = (
            _operation_id(volume.id, step, serial) for step in (_DESTROY, _UNRESERVE)
        )
        return ReleaseVolume(volume, destroy_id, unreserve_id if last == _UNRESERVE else "")

    def _set_aside(self, volume: Volume, offer: Offer) -> None:
        holding = offer.holdings.setdefault(volume.id, Holding())
        if not holding.is_completed:
            holding.is_completed = True
            for amount in volume.unlabelled:
                if share := min(amount.thousandths, offer.resources.free(amount.name)):
                    offer.resources.take(Needs(((amount.name, share),), ()), [])
                    holding.scalars[amount.name] = holding.scalars.get(amount.name, 0) + share

    def receive(self, update: OperationUpdate) -> None:
        volume_id, _, rest = update.operation_id.partition("~")
        volume, (step, _, serial) = self._state.volumes.get(volume_id), rest.partition("~")
        if volume_id in self._unheard and self._unheard[volume_id][1] == serial:
            del self._unheard[volume_id]
            asked = self._questions.get(volume_id)
            if asked and asked.last_at and update.result is Result.NOT_DONE and not update.uuid:
                self._context.effects.resubscribe = True
        if volume and not self._context.guard(volume.job, self._apply, volume, step, update):
            return
        if update.uuid:
            acknowledgement = AcknowledgeOperation(
                update.operation_id, update.agent_id, update.uuid
            )
            self._context.effects.calls.append(acknowledgement)

    def review(self, subject: VolumeSubject) -> None:
        context, volume = self._context, self._state.volumes.get(subject.volume_id)
        if volume is None or volume.id not in self._index.unsettled:
            self._forget(subject.volume_id)
        elif not volume.purged_at:
            if context.now >= volume.requested_at + GIVE_UP_MAKING_AFTER_S:
                self._give_up(volume, f"{volume.host} did not confirm them")
            else:
                self._ask(volume, _CREATE)
        elif context.now >= (expires_at := volume.purged_at + FORGET_AGENT_AFTER_S):
            if not volume.denied:
                context.note("volume was never released", alarming=True, volume=volume.id)
            self._delete(volume)
        else:
            context.work_queue.add_at(expires_at, subject)
            if volume.denied:
                self._forget(volume.id)
                return
            self._launch_queue.add_errand(volume.id, volume.role)
            if not volume.seen:
                self._ask(volume, _first_step(volume))
            elif (call := self._unheard.get(volume.id)) and call[1]:
                self._ask(volume, *call)

    def _apply(self, volume: Volume, step: str, update: OperationUpdate) -> None:
        result = update.result
        if result is Result.DONE:
            if step == _UNRESERVE or (step == _DESTROY and not volume.reserved):
                self._context.note("volume released", volume=volume.id)
                self._delete(volume)
            elif step != _DESTROY:
                self._see(volume, ready=step == _CREATE and not volume.purged_at)
            elif volume.unlabelled_disks:
                volume = edit(volume)
                volume.ready = False  # so its reservation is next
                self._put(volume)
                self._launch_queue.revive_at(self._context.now + RETRY_RELEASE_AFTER_S)
        elif result is Result.UNDER_WAY:
            pass
        elif step in (_DESTROY, _UNRESERVE):
            self._context.note("cannot release volume yet", volume=volume.id, cause=update.message)
        elif not volume.ready:
            if not volume.purged_at:
                self._give_up(volume, update.message or f"Mesos lost the call to {volume.host}")
            is_first = step == _first_step(volume)
            if is_first and not volume.seen and result is not Result.UNREACHABLE:
                self._deny(edit(self._state.volumes[volume.id]))

    def _see(self, old: Volume, *, ready: bool = False) -> None:
        volume = edit(old)
        volume.seen, volume.denied = True, False
        volume.ready |= ready
        if volume != old:
            self._put(volume)

    def _deny(self, volume: Volume) -> None:
        volume.denied = True
        self._put(volume)
        if len(self._index.denied) > self._context.limits.denied_volumes:
            self._delete(self._state.volumes[next(iter(self._index.denied))])

    def _give_up(self, volume: Volume, problem: str) -> None:
        self._context.note("volume not made", alarming=True, volume=volume.id, cause=problem)
        self.purge(volume, "not_made")
        if rank := self._state.rank(volume.job, 0, volume.rank):
            rank = edit(rank)
            rank.volume_problem = problem
            rank.not_before = self._context.now + backoff_s(rank.failures)
            rank.failures += 1
            rank.failed_version = self._state.jobs[volume.job].version
            self._state.put_rank(rank)

    def _ask(self, volume: Volume, step: str, serial: str = "") -> None:
        context = self._context
        if context.subscription:
            repetition = self._questions.setdefault(
                volume.id, Backoff(context.now + FIRST_QUESTION_S)
            )
            if repetition.is_due(context.now):
                operation_id = _operation_id(volume.id, step, serial)
                context.effects.calls.append(ReconcileOperation(operation_id, volume.agent_id))
            context.work_queue.add_at(repetition.next_at, VolumeSubject(volume.job, volume.id))

    def _put(self, volume: Volume) -> None:
        self._state.volumes.put(volume.id, volume)
        self._touch(volume)

    def _delete(self, volume: Volume) -> None:
        self._state.volumes.delete(volume.id)
        self._touch(volume)

    def _touch(self, volume: Volume) -> None:
        self._context.work_queue.add(VolumeSubject(volume.job, volume.id))
        self._context.work_queue.add(RankSubject(volume.job, 0, volume.rank))
        self._context.work_queue.add(JobSubject(volume.job))

    def _forget(self, volume_id: str) -> None:
        self._questions.pop(volume_id, None)
        self._released_at.pop(volume_id, None)
        self._unheard.pop(volume_id, None)
        self._launch_queue.end_errand(volume_id)
