"""One round: gives the launch queues their turns at the offers at hand.

Jobs with a claim go first, then services that have stopped a task to replace it, and then the
namespaces, in the order of `namespaces/fair_share.py`.
"""

import sys
from collections import deque
from collections.abc import Callable, Container, Iterable
from functools import partial

from hasched.scheduler.memory.launch_queue import RankQueue
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.resources import Requirements
from hasched.scheduler.model.task_ids import claim_key
from hasched.scheduler.model.usage import Amounts
from hasched.scheduler.namespaces.fair_share import FairShare, Turn
from hasched.scheduler.namespaces.quota import quota_of
from hasched.scheduler.placement.claims import Slots
from hasched.scheduler.placement.gang_claims import GangClaims
from hasched.scheduler.placement.launching import Launcher, Placed, Room
from hasched.scheduler.placement.other_roles import OtherRoles

# In a short turn, a batch job chooses among this many offers more than it has tasks to place.
SPARE_OFFERS = 8

# Runs a job's placement under its guard, and adds the result to the round's ACCEPTs.
Place = Callable[[str, Callable[[Placed], None]], bool]


class Round:
    def __init__(
        self,
        launcher: Launcher,
        gangs: GangClaims,
        place: Place,
        offers: list[Offer],
        claimed: list[Offer],
    ) -> None:
        self._launcher = launcher
        self._txn = txn = launcher.txn
        self._queue = txn.launch_queue
        self._gangs = gangs
        self._place = place
        self._offers, self._claimed = offers, claimed
        self._roles: set[str] = set()  # of the offers, while namespaces take turns
        self._without_room: set[object] = set()
        self._fitting: dict[object, deque[Offer]] = {}  # by shape
        self._lacked_room, self._served = False, 0  # of the latest turn
        self.launches_left = txn.view.limits.launches_per_step
        self.has_failed = False  # a failed turn has left the offers' resources miscounted
        self.handed_back: list[Offer] = []

    def serve_claims(self, turns: Iterable[tuple[RankQueue, list[Slots]]]) -> None:
        for queue, slots in turns:
            if self.launches_left > 0:
                others = self._offers if queue.spec.gang else []
                self._serve(queue, Room(others, own_slots=slots), sys.maxsize)

    def add_offers(self, offers: list[Offer]) -> None:
        self._offers = [*self._offers, *offers]

    def serve_queues(
        self, capacity: Callable[[], Amounts], awaiting_room: set[str], withheld: Container[str]
    ) -> None:
        """Borrowers must not get claimed room back: `claims.py` explains these roles and agents."""
        queues, claims = self._queue.in_turn(), self._txn.state.claims
        if withheld and any(queue.spec.preemptible for queue in queues):
            self._offers = [offer for offer in self._offers if offer.agent_id not in withheld]
        if awaiting_room:
            queues = [
                queue
                for queue in queues
                if not (queue.spec.preemptible and queue.role in awaiting_room)
                or claim_key(queue.job, queue.run, queue.version) in claims
            ]
        replacements = self._serve_replacements(queues)
        if self._txn.state.namespaces and len({q.spec.namespace for q in queues}) > 1:
            if self.launches_left > 0:
                waiting = [queue for queue in queues if queue.ranks or queue.spec.gang]
                self._share(waiting, replacements, capacity())
            return
        for queue in queues:
            if self.launches_left <= 0:
                return
            if (queue.ranks or queue.spec.gang) and not self._has_no_room(queue):
                self._serve(queue, self._room_for(queue), sys.maxsize)
                self._note_room(queue)

    def _serve_replacements(self, queues: list[RankQueue]) -> list[Turn]:
        """A service goes first for the tasks that it has stopped. Returns those left waiting."""
        replacing, left = self._txn.state.index.usage.replacing, []
        for queue in [q for q in queues if q.job in replacing] if replacing else ():
            tasks = sum(number in queue.ranks for number in replacing.of(queue.job))
            if tasks and self.launches_left > 0:
                self._serve(queue, self._room_for(queue), tasks)
                if self._served < tasks:
                    left.append(Turn(queue, tasks, is_guaranteed=True, served=self._served))
        return left

    def _share(self, queues: list[RankQueue], replacements: list[Turn], capacity: Amounts) -> None:
        self._roles = {offer.role for offer in self._offers}
        other_roles = None
        if len(self._roles | {queue.role for queue in queues}) > 1:
            other_roles = OtherRoles(self._txn, queues, self._unclaimed(), capacity)
            for turn in replacements:
                self._set_aside(other_roles, turn)
        fair_share = FairShare(self._txn.view, capacity, self._offers)
        for turn in fair_share.turns(queues, self._has_no_room):
            if self.launches_left <= 0:
                break
            queue, self._lacked_room, self._served = turn.queue, True, 0
            if queue.role in self._roles or self._claimed:
                self._serve(queue, self._room_in_turn(turn), turn.most)
            turn.served = self._served
            if not other_roles:
                self._note_room(queue)
            elif turn.served < turn.most and self.launches_left > 0:
                self._set_aside(other_roles, turn)
        if other_roles:
            self.handed_back = other_roles.finish()

    def _set_aside(self, other_roles: OtherRoles, turn: Turn) -> None:
        """Keeps room for the rest of a turn, in offers that came for other roles."""
        before, most = len(other_roles.handed_back), turn.most - turn.served
        turn.served += other_roles.set_aside(turn.queue, most, is_guaranteed=turn.is_guaranteed)
        if len(other_roles.handed_back) > before:
            self._offers = [o for o in self._offers if o.id not in other_roles.handed_back]
            self._roles = {offer.role for offer in self._offers}
            self._fitting.clear()

    def _unclaimed(self) -> list[Offer]:
        claims_on = self._txn.state.index.usage.claims_on
        return [offer for offer in self._offers if offer.agent_id not in claims_on]

    def _room_for(self, queue: RankQueue, *, is_guaranteed: bool = False) -> Room:
        offers = self._offers
        if self._queue.claim:
            offers = self._gangs.open_to(queue, offers, is_guaranteed=is_guaranteed)
        return Room(offers, self._claimed)

    def _room_in_turn(self, turn: Turn) -> Room:
        """Turns are many and short, so ranking every offer for each would be most of their cost."""
        queue, spec = turn.queue, turn.queue.spec
        is_choosy = spec.kind == "service" or spec.placement.by or spec.placement.strategy == "pack"
        if is_choosy or spec.ports or not queue.shape or self._queue.claim:
            return self._room_for(queue, is_guaranteed=turn.is_guaranteed)
        if (fitting := self._fitting.get(queue.shape)) is None:
            fitting = self._fitting[queue.shape] = deque(self._offers)
        view, required, chosen = self._txn.view, Requirements.of(spec), list[Offer]()
        while fitting and len(chosen) < turn.most + SPARE_OFFERS:
            offer = fitting.popleft()
            if offer.role == queue.role and not offer.resources.short_of(required):
                chosen.append(offer)
        fitting.extend(chosen)
        is_usual = not any(
            offer.avoided_until > view.now
            or offer.has_gpus
            or offer.region
            or view.closed_agents.why_no_launch(offer, view.now, None)
            for offer in chosen
        )
        return Room(chosen if is_usual else self._offers)

    def _shape_of(self, queue: RankQueue) -> object:
        """What tells that a queue has no room, once another has had none. None if nothing does."""
        claim = self._queue.claim
        if not (queue.shape and claim and claim.excludes(queue.spec)):
            return queue.shape
        has_guarantee = quota_of(self._txn.state, queue.spec.namespace).guarantee
        return None if has_guarantee else (queue.shape, claim)

    def _has_no_room(self, queue: RankQueue) -> bool:
        return self._shape_of(queue) in self._without_room

    def _note_room(self, queue: RankQueue) -> None:
        if self._lacked_room and (shape := self._shape_of(queue)):
            self._without_room.add(shape)

    def _serve(self, queue: RankQueue, room: Room, most: int) -> None:
        self._lacked_room, self._served = False, 0
        if queue.job in self._txn.faults:
            self._queue.withdraw_job(queue.job)
        elif not self._place(queue.job, partial(self._launch, queue, room, most)):
            self._queue.withdraw_job(queue.job)
            self.has_failed, self.launches_left = True, 0

    def _launch(self, queue: RankQueue, room: Room, most: int, placed: Placed) -> None:
        cost = self._txn.view.prerequisites.launch_cost(queue.spec)
        affordable = max(1, self.launches_left // cost)
        self._lacked_room = self._launcher.serve(queue, room, min(most, affordable), placed)
        self._served = served = len(placed)
        self.launches_left = self.launches_left - served * cost if served < affordable else 0
