"""Answers every offer: it serves the queues in turn, and declines what is left."""

import math
from itertools import islice

from hasched.scheduler.context import Context
from hasched.scheduler.model.effects import Accept, Decline, Launch
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.placement import replacements as room
from hasched.scheduler.placement.agent_records import AgentRecords
from hasched.scheduler.placement.fitting import Fit
from hasched.scheduler.placement.gang_claims import Claims
from hasched.scheduler.placement.launching import Launcher, Placed

# An offer is kept this long at most while reviews that may need it are outstanding.
MAX_HOLD_S = 0.25
# A gang may need more offers than come in one step, so those that could hold a member are gathered
# for this long. Then all go back, and for as long again none is gathered.
GATHER_S = 0.5
MAX_GATHERED = 2_000
MAX_GATHERING_GANGS = 10
# Long, since any change that could make an offer useful is followed by a REVIVE.
REFUSE_S = 120.0


class Offers:
    def __init__(self, context: Context, launcher: Launcher, claims: Claims) -> None:
        self._context = context
        self._launcher = launcher
        self._launch_queue = launcher.launch_queue
        self._claims = claims
        self._reservations = launcher.gang_reservations
        self._agents = AgentRecords(context)
        self._unseen: dict[str, Offer] = {}  # the arrivals that the market has yet to be shown
        self._arrivals: dict[str, tuple[Offer, float]] = {}  # with the time each came
        self._gathered: dict[str, Offer] = {}
        self._gather_until = -math.inf
        self._additions_seen = 0
        self._launches_left = 0
        self._next_deadline = math.inf

    @property
    def next_deadline(self) -> float:
        return min(
            self._next_deadline if self._arrivals else math.inf,
            self._gather_until if self._gathered else math.inf,
            self._claims.next_deadline,
            self._launch_queue.failing_agents.next_deadline,
        )

    def offered(self, offer: Offer) -> None:
        self._arrivals[offer.id] = (offer, self._context.now)
        self._unseen[offer.id] = offer

    def rescinded(self, offer_id: str) -> None:
        self._arrivals.pop(offer_id, None)
        self._gathered.pop(offer_id, None)
        self._unseen.pop(offer_id, None)

    def stream_changed(self) -> None:
        self._arrivals.clear()
        self._gathered.clear()
        self._unseen.clear()

    def answer(self) -> None:
        context = self._context
        self._launch_queue.failing_agents.review()
        self._claims.review(self._reservations)
        batch = list(islice(self._arrivals.values(), context.limits.offers_per_step))
        unused: list[Offer] = []
        if batch or (self._gathered and self._launch_queue.additions != self._additions_seen):
            self._additions_seen = self._launch_queue.additions
            has_more = len(self._arrivals) > len(batch)
            self._accept([*self._gathered.values(), *(offer for offer, _ in batch)])
            held_since = self._held_since(has_more)
            unused = [o for o, came in batch if o.id in self._arrivals and came <= held_since]
            for offer in unused:
                del self._arrivals[offer.id]
                self._unseen.pop(offer.id, None)
            # Offers that are held for the agenda's sake are looked at again when it next moves.
            self._next_deadline = -math.inf if has_more or not self._launches_left else math.inf
        if declined := [offer.id for offer in self._gather(unused)]:
            context.effects.calls.append(Decline(declined, REFUSE_S))
            self._launch_queue.declined(len(declined))

    def _held_since(self, has_more: bool) -> float:
        work_queue = self._context.work_queue
        if self._launches_left <= 0:
            return -math.inf
        if work_queue.has_due or (work_queue.is_sweeping and not has_more):
            return self._context.now - MAX_HOLD_S
        return math.inf

    def _accept(self, offers: list[Offer]) -> None:
        context, launcher = self._context, self._launcher
        launcher.executors.inspect(offers)
        accepts: dict[str, Accept] = {}
        for offer, release in launcher.volumes.inspect(offers):
            accepts.setdefault(offer.id, Accept(offer, [])).operations.append(release)
        if was_wanted := self._launch_queue.wants_offers:
            self._show_to_offer_cache(offers)
        room.keep_found(context, offers)
        for offer, action in self._place(offers):
            accept = accepts.setdefault(offer.id, Accept(offer, []))
            if isinstance(action, Launch):
                accept.launches.append(action)
            else:
                accept.operations.append(action)
        if was_wanted:
            for accept in accepts.values():
                if started := {each.attempt.executor_id for each in accept.launches} - {""}:
                    accept.offer.executor_ids |= started
            context.offer_cache.record(offers, context.now, context.state.index.on_agent)
            self._agents.store(offers)
        for offer in offers if self._launch_queue.gangs else ():
            context.offer_cache.note_size(offer, context.now, was_used=offer.id in accepts)
        room.search(context, self._launch_queue, offers)
        context.effects.calls.extend(accepts.values())
        for offer_id in accepts:
            self.rescinded(offer_id)

    def _show_to_offer_cache(self, offers: list[Offer]) -> None:
        """A job that spreads must know every zone, also those with offers in later slices."""
        context, later = self._context, []
        for offer in offers:
            self._unseen.pop(offer.id, None)
        self._agents.recall()
        if self._launch_queue.counts_attributes:
            later, self._unseen = [offer.copy() for offer in self._unseen.values()], {}
        self._agents.complete([*later, *offers])
        for offer in (*later, *offers):
            context.offer_cache.see(offer, context.now)

    def _place(self, offers: list[Offer]) -> Placed:
        context, launch_queue = self._context, self._launch_queue
        self._launches_left = context.limits.launches_per_step
        misfits: set[object] = set()
        all_placed: Placed = []
        # A service that stopped a task because there was room for the next gets that room.
        for queue in sorted(launch_queue.in_turn(), key=lambda q: q.job not in context.moves.found):
            placed: Placed = []
            weight = context.prerequisites.weight_of(queue.spec)
            most = max(1, self._launches_left // weight)
            arguments = (self._claims.open_to(queue, offers), most, misfits, placed)
            if queue.job in context.faults or not context.guard(
                queue.job, self._launcher.serve, queue, *arguments
            ):
                launch_queue.withdraw_job(queue.job)
            elif placed:
                all_placed += placed
                has_more = len(placed) < most
                self._launches_left = self._launches_left - len(placed) * weight if has_more else 0
            if self._launches_left == 0:
                # What is left of the accepted offers may well be of use.
                launch_queue.capacity_freed()
                break
        return all_placed

    def _gather(self, unused: list[Offer]) -> list[Offer]:
        """Keeps those that a gang could use. Returns the offers to decline."""
        now, gangs = (
            self._context.now,
            self._launch_queue.gangs if self._launch_queue.wants_launches else {},
        )
        is_pause = self._gather_until <= now < self._gather_until + GATHER_S
        if not gangs or is_pause or self._reservations.is_collecting:
            released, self._gathered = list(self._gathered.values()), {}
            return released + unused
        if now >= self._gather_until:
            if self._gathered or not unused:  # the loop slept through the pause
                released, self._gathered = list(self._gathered.values()), {}
                return released + unused
            self._gather_until = now + GATHER_S
        first = [*filter(None, [self._claims.claimant]), *islice(gangs, MAX_GATHERING_GANGS)]
        fits = [Fit(self._context, gang.job, gang.spec) for gang in first] if unused else []
        declined = []
        for offer in unused:
            is_of_use = self._reservations.holds_room_in(offer) or not all(
                fit.objection(offer) for fit in fits
            )
            if len(self._gathered) < MAX_GATHERED and is_of_use:
                self._gathered[offer.id] = offer
            else:
                declined.append(offer)
        return declined
