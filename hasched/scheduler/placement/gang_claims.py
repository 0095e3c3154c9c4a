"""Keeps a stream of small tasks from starving a gang.

A gang that has waited a while claims enough agents to take it once our batch tasks there have
ended, and other batch jobs start nothing on them, except its namespace's higher priorities and
other namespaces' guaranteed work. A claim holds no offer, so other frameworks lose nothing. There
is one claim at a time, so two gangs never wait for each other. A gang that could not fit gets none.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping

from hasched.scheduler.memory.launch_queue import Delay, GangClaim, RankQueue
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.resources import Requirements
from hasched.scheduler.model.task_ids import claim_key
from hasched.scheduler.namespaces.quota import may_start_any
from hasched.scheduler.placement.fitting import Fit
from hasched.scheduler.placement.gang_reservations import GangReservations
from hasched.scheduler.placement.other_roles import as_offered_to
from hasched.scheduler.transaction import Transaction
from hasched.scheduler.view import View
from hasched.spec.names import namespace_of

CLAIM_AFTER_S = 5.0
REVIEW_EVERY_S = 2.0
RETRY_TOO_LARGE_S = 15.0
# After reserving room has failed, as it does under too small a quota. It grows with the wait.
RETRY_RESERVING_S = 60.0
MAX_RETRY_RESERVING_S = 960.0
_ALL_PORTS = (1, 65535)


class GangClaims:
    def __init__(self, txn: Transaction, reservations: GangReservations) -> None:
        self._txn = txn
        self._queue = txn.launch_queue
        self._reservations = reservations
        self.claimant: RankQueue | None = None
        self._retry_at: dict[RankQueue, float] = {}
        self._review_at = -math.inf

    @property
    def next_deadline(self) -> float:
        return self._review_at if self._queue.wants_launches else math.inf

    def open_to(self, queue: RankQueue, offers: list[Offer], *, is_guaranteed: bool) -> list[Offer]:
        claim = self._queue.claim
        if claim and is_guaranteed and queue.spec.namespace != namespace_of(claim.job):
            return offers
        if claim is None or queue is self.claimant or not claim.excludes(queue.spec):
            return offers
        return [offer for offer in offers if offer.agent_id not in claim.agents]

    def review(self) -> None:
        reservations = self._reservations
        if self.claimant and not (
            self.claimant in self._queue.gangs and self._may_claim(self.claimant)
        ):
            self._release()
        if self._queue.gangs and self._txn.now >= self._review_at:
            if reservations.gang and reservations.has_failed:
                self._give_up(reservations.gang)
            self._choose_claimant()
        is_wanted = reservations.gang is self.claimant and self._queue.wants_launches
        if reservations.gang and not is_wanted:
            reservations.end()

    def _give_up(self, gang: RankQueue) -> None:
        now = self._txn.now
        until = now + min(max(RETRY_RESERVING_S, now - gang.since), MAX_RETRY_RESERVING_S)
        self._retry_at[gang], self._queue.delays[gang.job] = until, Delay("withheld", until)
        self._txn.note("gang cannot collect its room", alarming=True, job=gang.job)
        self._release()

    def _choose_claimant(self) -> None:
        now, gangs = self._txn.now, self._queue.gangs
        self._review_at = now + REVIEW_EVERY_S
        self._retry_at = {g: at for g, at in self._retry_at.items() if g in gangs and now < at}
        due = [g for g in gangs if g.since + CLAIM_AFTER_S <= now and g not in self._retry_at]
        due.sort(key=lambda gang: (-gang.spec.priority, gang.since))
        first_of_namespace: dict[str, RankQueue] = {}
        for gang in filter(self._may_claim, due):
            first_of_namespace.setdefault(gang.spec.namespace, gang)
        if first_of_namespace:
            gang = min(first_of_namespace.values(), key=lambda gang: gang.since)
            if not self._txn.guard(gang.job, self._claim, gang):
                self._queue.withdraw_job(gang.job)

    def _may_claim(self, gang: RankQueue) -> bool:
        """Not while its quota has no room for it, or preemption is making room."""
        claim = self._txn.state.claims.get(claim_key(gang.job, gang.run, gang.version))
        return not (claim and claim.slots) and may_start_any(self._txn.state, gang)

    def _claim(self, gang: RankQueue) -> None:
        if gang is self._reservations.gang:
            return  # its room is no longer on offer, so it would seem not to fit
        txn, claim = self._txn, GangClaim(gang.job, gang.spec.priority)
        size = txn.state.index.jobs[gang.job].runs[gang.run].size
        offers = (as_offered_to(gang.role, each) for each in offers_if_claimed(txn.view, claim))
        room = Fit(txn.view, gang.job, gang.spec).room_for(offers, size)
        if len(room) < size:
            self._retry_at[gang] = txn.now + RETRY_TOO_LARGE_S
            if gang is self.claimant:
                self._release()
            return
        claim = claim._replace(agents=frozenset(offer.agent_id for offer in room))
        if gang is not self.claimant:
            txn.note("gang claims agents", job=gang.job, agents=len(claim.agents), reason="no_room")
        if claim != self._queue.claim:
            self._queue.capacity_freed()
        self.claimant, self._queue.claim = gang, claim
        if self._reservations.gang is None and self._queue.wants_launches:
            self._reservations.begin(gang, size)

    def _release(self) -> None:
        self.claimant = self._queue.claim = None
        self._queue.capacity_freed()


def offers_if_claimed(view: View, claim: GangClaim) -> list[Offer]:
    """What agents would offer once the tasks that the claim excludes had ended, emptiest first.

    A claimed agent only gets emptier, so the choice is steady.
    """
    offers = {offer.agent_id: offer for offer in view.offers.fresh_at_largest(view.now)}
    freed: defaultdict[str, Counter[str]] = defaultdict(Counter)
    ending: dict[str, Mapping[str, int]] = {}  # by job, what each of its tasks frees
    for job in view.state.index.jobs.values():
        spec = job.readable(job.runs[min(job.open_runs)].version) if job.open_runs else None
        if spec is None or not claim.excludes(spec):
            continue
        scalars = Requirements.of(spec).scalars
        ending[spec.full_name] = dict(scalars)
        for agent_id, tasks in job.placements.per_agent.items():
            if offer := view.offers.last_offer(agent_id):
                offers.setdefault(agent_id, offer)
                freed[agent_id].update({name: amount * tasks for name, amount in scalars})
    claimed = view.waiting.claim.agents if view.waiting.claim else ()
    gang = view.state.current_spec(claim.job)

    def emptiness(offer: Offer) -> tuple[bool, int, bool]:
        is_good = offer.avoided_until <= view.now
        return is_good, offer.resources.free("cpus"), offer.agent_id in claimed

    def emptied(offer: Offer) -> Offer:
        if offer.agent_id in freed and gang and gang.resources_from != "any":
            offer = offer.copy()  # only each task's record says what it has of the reserved room
            for task in view.state.attempts_on(offer.agent_id):
                if task.job in ending:
                    offer.resources.add_freed(task, ending[task.job])
        elif offer.agent_id in freed:
            offer = offer.copy()
            offer.resources.add(freed[offer.agent_id], ())
            # Which ports the tasks use is not worth finding out.
            offer.resources.ports = [_ALL_PORTS]
        return offer

    return list(map(emptied, sorted(offers.values(), key=emptiness, reverse=True)))
