"""Finds room for a task's replacement before the task is stopped, and keeps it from other jobs.

Without `max_surge`, the old task must end before the new one starts. If the new one then fitted
nowhere, stopping the old would have taken the rank down for good.
"""

from collections.abc import Sequence

from hasched.proto.records_pb2 import Attempt, Volume
from hasched.scheduler.memory.launch_queue import FoundRoom, RoomSearch
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.lifecycle import stop_time_s
from hasched.scheduler.model.resources import Requirements, Resources
from hasched.scheduler.namespaces.quota import shortfall_to_replace
from hasched.scheduler.placement import at_volumes
from hasched.scheduler.placement.fitting import Fit, Ranking
from hasched.scheduler.transaction import Transaction
from hasched.scheduler.view import View

# Room is kept for this long beyond the old task's `stop_delay` and `stop_grace`.
KEEP_ROOM_S = 30.0


class RoomCheck:
    """Answers for the tasks of one service, during one review or one search."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._fits: dict[int, Fit] = {}  # by version

    def has_room(self, old: Attempt, version: int) -> bool:
        """Whether a search has found room for the replacement, or the old task frees enough."""
        if shortfall_to_replace(self._view.state, old, version):
            return False
        found = self._view.waiting.found_room.get(old.job, {}).get(old.id)
        if found and _is_usable(self._view, old, found):
            return True
        extra = self.extra_in_place(old, version)
        if extra is not None and (volume := _volume_for(self._view, old, version)):
            spec = self._view.state.spec(old.job, version)
            return at_volumes.take_for_replacement(volume, old, spec, extra, None) is not None
        return extra is not None and not (extra.scalars or extra.ports)

    def extra_in_place(self, old: Attempt, version: int) -> Requirements | None:
        """What the replacement requires beyond what the old task frees. None if it must move."""
        view, index = self._view, self._view.state.index.jobs[old.job]
        spec, old_spec = index.spec(version), index.readable(old.version)
        if not old.volume_id:
            if view.closed_agents.must_be_left(old.agent_id, old.host, view.now):
                return None
            role_of = view.prerequisites.role_of
            if old_spec and role_of(old_spec) != role_of(spec):
                return None  # what it frees may not be offered to the new role
            if version not in self._fits:
                self._fits[version] = Fit(view, old.job, spec)
            if not self._fits[version].may_replace_in_place(old):
                return None
        if old_spec is None:
            return Requirements((), ())
        if _volume_for(view, old, version):  # `at_volumes.py` sees to its ports and its disks
            freed_scalars = dict(Requirements.with_executor(old_spec).scalars)
            return Requirements(Requirements.with_executor(spec).beyond(freed_scalars).scalars, ())
        room, source = Resources({}, []), spec.resources_from
        # Init steps gave their resources back long ago.
        held = Requirements.of(old_spec) if old_spec.init else Requirements.with_volumes(old_spec)
        room.add_freed(old, dict(held.scalars))
        usable = {name: room.free(name, source) for name in room.scalars}
        extra = Requirements.with_volumes(spec).beyond(usable)
        freed = [port for port, _ in room.free_ports(source)]
        fixed = [port for port in extra.ports if port and port not in freed]
        more = [None] * (len(extra.ports) - len(fixed) - len(freed))
        return Requirements(extra.scalars, (*fixed, *more), source)


def keep_found_room(txn: Transaction, offers: Sequence[Offer]) -> None:
    """Takes the room out of the offers, until the old task has ended and its rank is queued."""
    for job in list(txn.launch_queue.found_room):
        for task_id, room in room_still_kept(txn, job).items():
            if task_id in txn.state.index.of_job(job).live:
                for offer in offers:
                    if offer.agent_id == room.agent_id and _take(offer, room.required):
                        break


def room_still_kept(txn: Transaction, job: str) -> dict[str, FoundRoom]:
    """Drops the job's room that has been used or has lapsed, and returns the rest."""
    kept = {}
    for task_id, room in txn.launch_queue.found_room.pop(job, {}).items():
        old = txn.state.attempts.get(task_id)
        rank = txn.state.rank(job, 0, old.rank) if old else None
        if old and rank and rank.holder in ("", task_id) and _is_usable(txn.view, old, room):
            kept[task_id] = room
    if kept:
        txn.launch_queue.found_room[job] = kept
    return kept


def search(txn: Transaction, offers: Sequence[Offer]) -> None:
    """Looks through what is left of the offers, and leaves them as they are."""
    copies = [offer.copy() for offer in offers]
    for job, wanted in list(txn.launch_queue.searches.items()):
        if not txn.guard(job, _search, txn, job, wanted, copies):
            txn.launch_queue.end_search(job)


def _search(txn: Transaction, job: str, wanted: RoomSearch, offers: list[Offer]) -> None:
    view, state, check = txn.view, txn.state, RoomCheck(txn.view)
    until = txn.now + stop_time_s(state.spec(job, state.jobs[job].version)) + KEEP_ROOM_S
    found: dict[str, FoundRoom] = {}
    fits: dict[int, Fit] = {}  # by version; each counts the room that it has found
    for old in filter(None, map(state.attempts.get, wanted.versions)):
        if shortfall_to_replace(state, old, version := wanted.versions[old.id]):
            continue
        own = next((offer for offer in offers if offer.agent_id == old.agent_id), None)
        extra = check.extra_in_place(old, version)
        if own and extra is not None and (volume := _volume_for(view, old, version)):
            spec = state.spec(job, version)
            if taken := at_volumes.take_for_replacement(volume, old, spec, extra, own):
                found[old.id] = FoundRoom(own.agent_id, own.host, taken, until)
        elif own and extra is not None and _take(own, extra):
            found[old.id] = FoundRoom(own.agent_id, own.host, extra, until)
        elif not old.volume_id:
            fit = fits.pop(version, None) or Fit(view, job, state.spec(job, version))
            fit.disregard(old)
            usable = [offer for offer in offers if offer.avoided_until <= txn.now]
            if chosen := Ranking(fit, usable).take(failures=0):
                fits[version], offer = fit, chosen.offer
                found[old.id] = FoundRoom(offer.agent_id, offer.host, fit.required, until)
            elif found:
                break
        if len(found) == wanted.most:
            break
    if found:
        txn.launch_queue.found_room[job] = found
        txn.launch_queue.end_search(job)
        txn.review_job(job)


def _volume_for(view: View, old: Attempt, version: int) -> Volume | None:
    """The old task's volumes, if its replacement uses them too."""
    is_used = old.volume_id and view.state.spec(old.job, version).volumes
    return view.state.volumes.get(old.volume_id) if is_used else None


def _is_usable(view: View, old: Attempt, room: FoundRoom) -> bool:
    is_closed = view.closed_agents.must_be_left(room.agent_id, room.host, view.now)
    return view.now < room.until and (bool(old.volume_id) or not is_closed)


def _take(offer: Offer, required: Requirements) -> bool:
    return offer.resources.take_if_free(required) is not None
