"""Keeps a stream of small tasks from starving a gang.

A gang that has waited a while claims enough agents to hold it once our batch tasks there have
ended, and other batch jobs of its priority or lower start nothing on them. A claim holds no offer,
so other frameworks lose nothing. There is one at a time, so two gangs never wait for each other,
and a gang that could not fit gets none.
"""

import math

from hasched.scheduler.context import Context
from hasched.scheduler.memory.launch_queue import LaunchQueue, Queue
from hasched.scheduler.memory.offer_cache import Claim, Delay
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.resources import Needs
from hasched.scheduler.placement.fitting import Fit
from hasched.scheduler.placement.gang_reservations import GangReservations
from hasched.spec.job import Job as Spec

CLAIM_AFTER_S = 5.0
REVIEW_EVERY_S = 2.0
RETRY_HOPELESS_S = 15.0
# After reserving room has failed, as it does under too small a quota. It grows with the wait.
RETRY_RESERVING_S = 60.0
MAX_RETRY_RESERVING_S = 960.0
_ALL_PORTS = (1, 65535)


class Claims:
    def __init__(self, context: Context, launch_queue: LaunchQueue) -> None:
        self._context = context
        self._launch_queue = launch_queue
        self.claimant: Queue | None = None
        self._hopeless_until: dict[Queue, float] = {}
        self._review_at = -math.inf

    def open_to(self, queue: Queue, offers: list[Offer]) -> list[Offer]:
        claim = self._context.offer_cache.claim
        if claim is None or queue is self.claimant or not claim.binds(queue.spec):
            return offers
        return [offer for offer in offers if offer.agent_id not in claim.agents]

    @property
    def next_deadline(self) -> float:
        return (
            self._review_at
            if self._launch_queue.gangs and self._launch_queue.wants_launches
            else math.inf
        )

    def review(self, reservations: GangReservations) -> None:
        now, gangs = self._context.now, self._launch_queue.gangs
        if self.claimant and self.claimant not in gangs:
            self._release()
        if not gangs:
            self._context.offer_cache.forget_sizes()
        elif now >= self._review_at:
            if reservations.gang and reservations.has_failed:
                self._give_up(reservations.gang)
            self._choose_claimant(reservations)
        is_wanted = reservations.gang is self.claimant and self._launch_queue.wants_launches
        if reservations.gang and not is_wanted:
            reservations.end()

    def _give_up(self, gang: Queue) -> None:
        now = self._context.now
        pause_s = min(max(RETRY_RESERVING_S, now - gang.since), MAX_RETRY_RESERVING_S)
        self._hopeless_until[gang] = now + pause_s
        self._context.offer_cache.delays[gang.job] = Delay("withheld", now + pause_s)
        self._context.note("gang cannot collect its room", alarming=True, job=gang.job)
        self._release()

    def _choose_claimant(self, reservations: GangReservations) -> None:
        now, gangs = self._context.now, self._launch_queue.gangs
        self._review_at = now + REVIEW_EVERY_S
        self._hopeless_until = {
            gang: until
            for gang, until in self._hopeless_until.items()
            if gang in gangs and now < until
        }
        due = [g for g in gangs if g.since + CLAIM_AFTER_S <= now and g not in self._hopeless_until]
        if due:
            gang = min(due, key=lambda gang: (-gang.spec.priority, gang.since))
            if not self._context.guard(gang.job, self._claim, gang, reservations):
                self._launch_queue.withdraw_job(gang.job)

    def _claim(self, gang: Queue, reservations: GangReservations) -> None:
        if gang is reservations.gang:
            return  # its room is no longer on offer, so it would seem not to fit
        size = self._context.state.index.jobs[gang.job].runs[gang.run].size
        wish = Claim(gang.job, gang.spec.priority, frozenset())
        fit = Fit(self._context, gang.job, gang.spec)
        room = fit.room_for(prospects(self._context, wish), size)
        if len(room) < size:
            self._hopeless_until[gang] = self._context.now + RETRY_HOPELESS_S
            if gang is self.claimant:
                self._release()
            return
        claim = wish._replace(agents=frozenset(offer.agent_id for offer in room))
        if gang is not self.claimant:
            self._context.note(
                "gang claims agents", job=gang.job, agents=len(claim.agents), reason="no_room"
            )
        if claim != self._context.offer_cache.claim:
            self._launch_queue.capacity_freed()
        self.claimant, self._context.offer_cache.claim = gang, claim
        if reservations.gang is None and self._launch_queue.wants_launches:
            reservations.begin(gang, size)

    def _release(self) -> None:
        self.claimant = self._context.offer_cache.claim = None
        self._launch_queue.capacity_freed()


def prospects(context: Context, wish: Claim) -> list[Offer]:
    """What agents would offer without the tasks that must yield, the emptiest first.

    A claimed agent only gets emptier, so the choice is steady.
    """
    offer_cache, now = context.offer_cache, context.now
    offers = {
        offer.agent_id: offer_cache.at_largest(offer, now) for offer in offer_cache.fresh(now)
    }
    freed: dict[str, dict[str, int]] = {}
    for job in context.state.index.jobs.values():
        spec = job.specs[job.runs[min(job.open_runs)].version] if job.open_runs else None
        if not isinstance(spec, Spec) or not wish.binds(spec):
            continue
        scalars = Needs.of(spec).scalars
        for agent_id, tasks in job.crowd.per_agent.items():
            if offer := context.offer_cache.last_offer(agent_id):
                offers.setdefault(agent_id, offer)
                amounts = freed.setdefault(agent_id, {})
                for name, amount in scalars:
                    amounts[name] = amounts.get(name, 0) + amount * tasks

    claimed = context.offer_cache.claim.agents if context.offer_cache.claim else ()

    def emptiness(offer: Offer) -> tuple[bool, int, bool]:
        is_good = offer.avoided_until <= context.now
        return is_good, offer.resources.free("cpus"), offer.agent_id in claimed

    ordered = sorted(offers.values(), key=emptiness, reverse=True)
    return [_with(offer, freed.get(offer.agent_id)) for offer in ordered]


def _with(offer: Offer, freed: dict[str, int] | None) -> Offer:
    if freed is None:
        return offer
    offer = offer.copy()
    resources = offer.resources
    resources.ports = [_ALL_PORTS]  # Which ones the tasks hold is not worth finding out.
    for name, amount in freed.items():
        resources.scalars[name] = resources.free(name) + amount
    return offer
