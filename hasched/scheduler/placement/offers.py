"""Answers every offer: it serves the launch queues in turn, and declines what is left."""

import math
from collections.abc import Callable
from functools import partial
from itertools import islice

from hasched.proto import records_pb2 as records
from hasched.proto.records_pb2 import Attempt, Volume
from hasched.scheduler.memory.offer_cache import OfferCache
from hasched.scheduler.model.effects import Accept, Decline, Launch, Operation
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.usage import Amounts
from hasched.scheduler.namespaces.fair_share import capacity_of
from hasched.scheduler.namespaces.quota import may_start_any
from hasched.scheduler.placement import replacements
from hasched.scheduler.placement.agent_records import AgentRecords
from hasched.scheduler.placement.claims import ClaimedOffers
from hasched.scheduler.placement.failing_agents import FailingAgents
from hasched.scheduler.placement.fitting import Fit
from hasched.scheduler.placement.gang_claims import GangClaims
from hasched.scheduler.placement.gang_reservations import GangReservations
from hasched.scheduler.placement.launching import Launcher, Placed
from hasched.scheduler.placement.rounds import Round
from hasched.scheduler.placement.sidecars import SidecarRestarts, remember_executor
from hasched.scheduler.tasks import members, volume_growth
from hasched.scheduler.tasks.executors import Executors
from hasched.scheduler.tasks.volumes import Volumes
from hasched.scheduler.transaction import Transaction
from hasched.spec.names import namespace_of

# An offer is kept this long at most while reviews that may need it are outstanding.
MAX_HOLD_S = 0.25
# A gang may need more offers than come in one step, so those that could take a member are gathered
# for this long. Then all go back, and for as long again none is gathered.
GATHER_S = 0.5
MAX_GATHERED = 2_000
MAX_GATHERING_GANGS = 10
# Long, since any change that could make an offer useful is followed by a REVIVE.
REFUSE_S = 120.0
ESTIMATE_S_PER_AGENT = 0.002

# Puts a launch or an operation into Mesos's form, ready for its ACCEPT. It may raise.
Prepare = Callable[[Offer, Launch | Operation], None]


class Offers:
    def __init__(
        self,
        txn: Transaction,
        cache: OfferCache,
        volumes: Volumes,
        executors: Executors,
        prepare: Prepare,
    ) -> None:
        self._txn = txn
        self._queue = txn.launch_queue
        self._cache = cache
        self._volumes = volumes
        self._executors = executors
        self._prepare = prepare
        self._reservations = GangReservations(txn, volumes)
        self._claims = GangClaims(txn, self._reservations)
        self._launcher = Launcher(txn, cache, volumes, executors, self._reservations)
        self._claimed = ClaimedOffers(txn)
        self._sidecars = SidecarRestarts(txn, self._place_under_guard)
        self._agents = AgentRecords(txn, cache)
        self._failing_agents = FailingAgents(txn, cache)
        # All by offer ID.
        self._arrivals: dict[str, tuple[Offer, float]] = {}  # with the time each came
        self._uncached: dict[str, Offer] = {}
        self._gathered: dict[str, Offer] = {}
        self._accepts: dict[str, Accept] = {}  # those of the round under way
        self._gather_until = -math.inf
        self._additions_seen = 0
        self._launches_left = 0
        self._next_round_at = math.inf
        self._capacity: Amounts = {}
        self._estimated_at = -math.inf
        self._has_task_ended = False
        txn.on_task_end += [self._failing_agents.task_ended, self._task_ended]
        txn.on_task_end.append(self._claimed.task_ended)

    @property
    def next_deadline(self) -> float:
        return min(
            self._next_round_at if self._arrivals or self._claimed.held else math.inf,
            self._gather_until if self._gathered else math.inf,
            self._claims.next_deadline if self._queue.gangs else math.inf,
            self._failing_agents.next_deadline,
        )

    def offered(self, offer: Offer) -> None:
        self._arrivals[offer.id] = (offer, self._txn.now)
        self._uncached[offer.id] = offer
        if self._queue.role_requests.agents:
            self._queue.role_requests.offered(offer, self._txn.now)

    def rescinded(self, offer_id: str) -> None:
        self._forget(offer_id)
        self._claimed.rescinded(offer_id)

    def _forget(self, offer_id: str) -> None:
        for offers in (self._arrivals, self._gathered, self._uncached):
            offers.pop(offer_id, None)

    def stream_changed(self) -> None:
        self._arrivals, self._gathered, self._uncached = {}, {}, {}
        self._claimed.stream_changed()

    def answer(self) -> None:
        self._failing_agents.review()
        if self._queue.gangs or self._queue.claim:
            self._claims.review()
        if not self._queue.gangs:
            self._cache.forget_sizes()
        if self._claimed.held:
            self._claimed.release_unclaimed()
        batch = list(islice(self._arrivals.values(), self._txn.view.limits.offers_per_step))
        unused: list[Offer] = []
        has_new_work = self._queue.additions != self._additions_seen
        # A claimant may be waiting for a victim's share of the quota, and not for its room.
        may_use_held = has_new_work or self._has_task_ended or self._next_round_at < math.inf
        if batch or (self._gathered and has_new_work) or (self._claimed.held and may_use_held):
            self._additions_seen, self._has_task_ended = self._queue.additions, False
            has_more = len(self._arrivals) > len(batch)
            self._round([*self._gathered.values(), *(offer for offer, _ in batch)])
            hold_after = self._keep_offers_after(has_more)
            unused = [o for o, came in batch if o.id in self._arrivals and came <= hold_after]
            for offer in unused:
                self._forget(offer.id)
            # Offers that are kept for outstanding reviews are looked at again in their step.
            self._next_round_at = -math.inf if has_more or not self._launches_left else math.inf
        self._claimed.ask_for_freed_room()
        if declined := [offer.id for offer in self._gather(unused)]:
            self._txn.effects.calls.append(Decline(declined, REFUSE_S))
            self._queue.declined(len(declined))

    def _round(self, offers: list[Offer]) -> None:
        """Accepts those of the offers that have room for something."""
        txn, accepts = self._txn, self._accepts
        if txn.state.executors:
            self._executors.inspect(offers)
        if txn.state.volumes:
            if self._queue.wants_offers:
                volume_growth.observe(txn, offers)
                members.keep_ports(txn, offers)
            self._volumes.protect_idle(offers)
            for offer, volume in self._volumes.due_for_release(offers):
                self._place_under_guard(volume.job, partial(self._release, offer, volume))
        if txn.state.index.sidecars_down_on:
            self._sidecars.serve(offers)
        unclaimed, claimed = self._claimed.split(offers)
        if claimed:
            merged = {each.id for offer in claimed for each in offer.merged}
            offers = [offer for offer in offers if offer.id not in merged]
        if wants_offers := self._queue.wants_offers:
            self._show_to_cache(offers)
        if self._queue.found_room:
            replacements.keep_found_room(txn, unclaimed)
        self._serve_queues(unclaimed, claimed)
        if wants_offers:
            for accept in accepts.values():
                if started := {each.attempt.executor_id for each in accept.launches} - {""}:
                    accept.offer.executor_ids |= started
            used = [offer for offer in claimed if offer.id in accepts]
            self._cache.record([*offers, *used], txn.now, txn.state.index.on_agent)
            self._agents.store(offers)
        for offer in offers if self._queue.gangs else ():
            self._cache.note_size(offer, txn.now, was_used=offer.id in accepts)
        if self._queue.searches:
            replacements.search(txn, unclaimed)
        if claimed:
            self._settle_claimed(claimed)
        for offer_id, accept in accepts.items():
            if accept.launches or accept.operations:
                txn.effects.calls.append(accept)
                self._queue.role_requests.used(accept.offer.role)
            else:
                txn.effects.calls.append(Decline(accept.offer.ids, refuse_s=0))
            self._forget(offer_id)
        accepts.clear()

    def _settle_claimed(self, claimed: list[Offer]) -> None:
        """Each is held, accepted or declined, so none is kept for reviews or for a gang."""
        for offer in self._claimed.settle(claimed, self._accepts):
            self._txn.effects.calls.append(Decline(offer.ids, REFUSE_S))
            if offer.agent_id not in self._txn.state.index.usage.claims_on:
                self._queue.capacity_freed()
        for offer in claimed:
            for offer_id in offer.ids:
                self._forget(offer_id)

    def _serve_queues(self, offers: list[Offer], claimed: list[Offer]) -> None:
        this = Round(self._launcher, self._claims, self._place_under_guard, offers, claimed)
        if claimed:
            this.serve_claims(self._claimed.turns(claimed))
        awaiting_room = self._claimed.ask_for_freed_room()
        withheld = self._claimed.agents_in_doubt() | self._claimed.agents_about_to_be_claimed(
            offers
        )
        with self._claimed.spare_room(self._accepts) as spare:
            if spare:
                replacements.keep_found_room(self._txn, spare)
                this.add_offers(spare)
            this.serve_queues(self._estimated_capacity, awaiting_room, withheld)
        self._launches_left = max(0, this.launches_left)
        if not self._launches_left:
            self._queue.capacity_freed()  # what is left of the accepted offers may be of use
        # These go back to Mesos with no filter, so that it offers them afresh at once.
        for offer in [*offers, *claimed] if this.has_failed else this.handed_back:
            self._accepts.setdefault(offer.id, Accept(offer, []))

    def _estimated_capacity(self) -> Amounts:
        """It reads every agent's last offer, so it is renewed seldom, once they have all come."""
        agents, now = len(self._txn.state.index.on_agent), self._txn.now
        if now >= self._estimated_at + max(0.2, agents * ESTIMATE_S_PER_AGENT):
            self._capacity = capacity_of(self._txn.state, self._cache.fresh(now))
            self._estimated_at = now
        return self._capacity

    def _place_under_guard(self, job: str, decide: Callable[[Placed], None]) -> bool:
        """Adds a job's launches and operations to the round.

        They are translated under the job's guard. If one cannot be, the job is set aside, none of
        them is stored or sent, and the result is False.
        """
        placed: Placed = []

        def decide_and_translate() -> None:
            decide(placed)
            for offer, action in placed:
                self._prepare(offer, action)
                if isinstance(action, Launch) and action.executor_info:
                    remember_executor(self._txn, action)

        if not self._txn.guard(job, decide_and_translate):
            for _, action in placed:
                if not isinstance(action, Launch):
                    self._volumes.call_not_sent(action.volume)
            return False
        for offer, action in placed:
            accept = self._accepts.setdefault(offer.id, Accept(offer, []))
            if isinstance(action, Launch):
                accept.launches.append(action)
            else:
                accept.operations.append(action)
        return True

    def _release(self, offer: Offer, volume: Volume, placed: Placed) -> None:
        placed.append((offer, self._volumes.release(volume, offer.volume_resources[volume.id])))

    def _task_ended(self, attempt: Attempt) -> None:
        self._queue.capacity_freed()
        self._has_task_ended = True
        if self._txn.state.namespaces:  # an update may have been waiting for the quota
            for job in self._queue.searches:
                if namespace_of(job) == namespace_of(attempt.job):
                    self._txn.review_job(job)
        spec = self._txn.state.index.of_job(attempt.job).readable(attempt.version)
        is_away = attempt.reason == records.AGENT_LOST or attempt.lingering
        if spec and not attempt.volume_id and not is_away:
            self._cache.give_back(attempt, spec.task_resources, self._txn.now)

    def _keep_offers_after(self, has_more: bool) -> float:
        """Unused offers that came after this time are kept for the next step."""
        work_queue = self._txn.work_queue
        if self._launches_left <= 0:
            return -math.inf
        if work_queue.has_due or (work_queue.is_sweeping and not has_more):
            return self._txn.now - MAX_HOLD_S
        return math.inf

    def _show_to_cache(self, offers: list[Offer]) -> None:
        for offer in offers:
            self._uncached.pop(offer.id, None)
        self._agents.recall()
        # A job that spreads must know every zone, also those with offers in later slices.
        if self._queue.queues_that_count_attributes:
            offers = [*(offer.copy() for offer in self._uncached.values()), *offers]
            self._uncached = {}
        for offer in offers:
            self._agents.complete(offer)
            self._cache.see(offer, self._txn.now)

    def _gather(self, unused: list[Offer]) -> list[Offer]:
        """Keeps the offers that a gang could use. Returns those to decline."""
        now, gangs = self._txn.now, self._queue.gangs if self._queue.wants_launches else {}
        may_gather = gangs and not self._reservations.is_collecting
        if may_gather and unused and not self._gathered and now >= self._gather_until + GATHER_S:
            self._gather_until = now + GATHER_S
        if not may_gather or now >= self._gather_until:
            released, self._gathered = list(self._gathered.values()), {}
            return released + unused
        first = [*filter(None, [self._claims.claimant]), *islice(gangs, MAX_GATHERING_GANGS)]
        first = [gang for gang in first if unused and may_start_any(self._txn.state, gang)]
        fits = [Fit(self._txn.view, gang.job, gang.spec) for gang in first]
        for offer in unused:
            fits_a_member = not all(fit.rejection(offer) for fit in fits)
            is_useful = fits_a_member or self._reservations.has_room_in(offer)
            if is_useful and len(self._gathered) < MAX_GATHERED:
                self._gathered[offer.id] = offer
        return [offer for offer in unused if offer.id not in self._gathered]
