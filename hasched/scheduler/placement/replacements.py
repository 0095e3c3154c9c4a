"""Finds room for a task's replacement before the task is stopped, and keeps it from other jobs.

Without `max_surge`, the old task must end before the new one starts. If the new one then fitted
nowhere, stopping the old would have taken the rank down for good.
"""

from collections.abc import Sequence

from hasched.proto.records_pb2 import Attempt
from hasched.scheduler.context import Context
from hasched.scheduler.memory.launch_queue import LaunchQueue
from hasched.scheduler.memory.subjects import JobSubject
from hasched.scheduler.memory.waiting import Room, Search, errand_for
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.resources import Needs
from hasched.scheduler.placement.fitting import Fit
from hasched.scheduler.services.goal import Goal
from hasched.spec.job import Job as Spec

# Room is kept for this long beyond the old task's `stop_grace`.
KEEP_ROOM_S = 30.0


def has_room(context: Context, goal: Goal, attempt: Attempt) -> bool:
    found = context.moves.found.get(attempt.job, {}).get(attempt.id)
    if found and _is_open(context, attempt, found):
        return True
    extra = _extra_in_place(context, goal, attempt)
    return extra is not None and not (extra.scalars or extra.ports)


def keep_found(context: Context, offers: Sequence[Offer]) -> None:
    """Takes the room out of the offers, until the old task has ended and its rank is queued."""
    moves = context.moves
    for job in list(moves.found):
        for task_id, room in list(release_used(context, job).items()):
            if task_id in context.state.index.of_job(job).live:
                for offer in offers:
                    if offer.agent_id == room.agent_id and _take(offer, room.needs):
                        break


def release_used(context: Context, job: str) -> dict[str, Room]:
    """Returns the room that is still kept for the job."""
    state, kept = context.state, {}
    for task_id, room in context.moves.found.pop(job, {}).items():
        attempt = state.attempts.get(task_id)
        rank = state.rank(job, 0, attempt.rank) if attempt else None
        if attempt and rank and rank.holder in ("", task_id) and _is_open(context, attempt, room):
            kept[task_id] = room
    if kept:
        context.moves.found[job] = kept
    return kept


def _is_open(context: Context, attempt: Attempt, room: Room) -> bool:
    is_closed = context.maintenance.covers(room.agent_id, room.host, context.now)
    return context.now < room.until and (bool(attempt.volume_id) or not is_closed)


def search(context: Context, launch_queue: LaunchQueue, offers: Sequence[Offer]) -> None:
    """Looks through what is left of the offers, and leaves them as they are."""
    if not context.moves.searches:
        return
    copies = [offer.copy() for offer in offers]
    for job, wanted in list(context.moves.searches.items()):
        if not context.guard(job, _search, context, job, wanted, copies):
            del context.moves.searches[job]
        if job not in context.moves.searches:
            launch_queue.end_errand(errand_for(job))


def _search(context: Context, job: str, wanted: Search, offers: list[Offer]) -> None:
    goal = Goal(context, context.state.jobs[job])
    found: dict[str, Room] = {}
    fits: dict[int, Fit] = {}  # by version; each counts the room that it has found
    for attempt in filter(None, map(context.state.attempts.get, wanted.task_ids)):
        version = goal.version_for(attempt.rank)
        spec = goal.index.spec(version)
        until = context.now + goal.spec.stop_grace + KEEP_ROOM_S
        own = next((offer for offer in offers if offer.agent_id == attempt.agent_id), None)
        extra = _extra_in_place(context, goal, attempt)
        if own and extra is not None and _take(own, extra):
            found[attempt.id] = Room(own.agent_id, own.host, extra, until)
        elif not attempt.volume_id:
            fit = fits.pop(version, None) or Fit(context, job, spec)
            fit.disregard(attempt)
            usable = [offer for offer in offers if offer.avoided_until <= context.now]
            if spots := fit.choose(usable, [0]):
                fits[version] = fit
                offer = spots[0].offer
                found[attempt.id] = Room(offer.agent_id, offer.host, fit.needs, until)
            elif found:
                break
        if len(found) == wanted.most:
            break
    if found:
        context.moves.found[job] = found
        del context.moves.searches[job]
        context.work_queue.add(JobSubject(job))


def _extra_in_place(context: Context, goal: Goal, attempt: Attempt) -> Needs | None:
    """What the replacement needs on the task's agent beyond what the task frees there.

    None if it may not run there.
    """
    version = goal.version_for(attempt.rank)
    new, old = goal.index.spec(version), goal.index.specs[attempt.version]
    if not attempt.volume_id:
        if context.maintenance.covers(attempt.agent_id, attempt.host, context.now):
            return None
        role_of = context.prerequisites.role_of
        if isinstance(old, Spec) and role_of(old) != role_of(new):
            return None  # what it frees may not be offered to the new role
        if version not in goal.fits:
            goal.fits[version] = Fit(context, attempt.job, new)
        if not goal.fits[version].may_replace_in_place(attempt):
            return None
    if not isinstance(old, Spec):
        return Needs((), ())
    needs, held = _needs(new), [port.number for port in attempt.ports]
    fixed = [port for port in needs.ports if port and port not in held]
    more = [None] * (len(needs.ports) - len(fixed) - len(held))
    return Needs(needs.beyond(dict(_needs(old).scalars)).scalars, (*fixed, *more))


def _needs(spec: Spec) -> Needs:
    needs = Needs.of(spec).plus({"disk": sum(volume.size for volume in spec.volumes)})
    return needs.plus(spec.executor.resources if spec.executor else {})


def _take(offer: Offer, needs: Needs) -> bool:
    if (ports := offer.resources.choose(needs)) is not None:
        offer.resources.take(needs, ports)
    return ports is not None
