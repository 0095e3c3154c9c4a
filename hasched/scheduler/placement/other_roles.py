"""Hands back offers that came for one role, when it is the turn of a namespace with another.

Otherwise Mesos's choice of role would decide between namespaces, and not their quotas.

Each role takes a round of offers, and the room is idle meanwhile. With many roles, tasks can end
faster than that. So once much has been idle for a while, the role that has the offers takes half.
"""

from collections import Counter, deque
from collections.abc import Sequence

from hasched.scheduler.memory.launch_queue import RankQueue
from hasched.scheduler.memory.role_requests import WAIT_S
from hasched.scheduler.model.groups import Groups
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.resources import Requirements
from hasched.scheduler.model.usage import Amounts
from hasched.scheduler.namespaces.quota import Headroom, replacements_in
from hasched.scheduler.placement.fitting import Fit
from hasched.scheduler.transaction import Transaction
from hasched.scheduler.view import View

# Of the cluster's cpus. This much may always be handed back, and more for this long.
MAX_IDLE = 0.02
MAX_IDLE_S = 3.0


def as_offered_to(role: str, offer: Offer) -> Offer:
    """A copy, without what is reserved for another role."""
    copy = offer.copy()
    if role != offer.role:
        resources = copy.resources
        resources.scalars = {name: resources.unreserved(name) for name in resources.scalars}
        resources.disks = tuple(disk for disk in resources.disks if not disk.is_reserved)
        resources.ports = resources.free_ports("unreserved")
        copy.role, resources.reserved, resources.reserved_ports = role, {}, ()
    return copy


def free_room(view: View, role: str, since: float) -> dict[str, Offer]:
    """By agent, what the offers since then show to be free. Each role is offered only its part."""
    free = {}
    for last in view.offers.fresh(view.now):
        if (seen_at := view.offers.seen_at(last.agent_id)) < since:
            continue
        room = last
        for other, at in view.offers.of_other_roles(last.agent_id):
            room, more = as_offered_to(role, room), as_offered_to(role, other).resources
            # What is unreserved in an earlier round's offer has been offered again since.
            if at == seen_at:
                room.resources.include(more)
            elif at >= since:
                room.resources.add_reserved(more.reserved, more.free_ports("reserved"))
        free[last.agent_id] = room
    return free


class OtherRoles:
    """For one round."""

    def __init__(
        self, txn: Transaction, queues: Sequence[RankQueue], offers: list[Offer], capacity: Amounts
    ) -> None:
        self._txn = txn
        self._offers = offers.copy()
        self._namespaces: Groups[str, str] = Groups()  # by the role that they wait for
        for queue in queues:
            self._namespaces.include(queue.role, queue.spec.namespace, True)
        self._tasks: Counter[RankQueue] = Counter()
        self._room_left: dict[str, Offer] = {}  # by offer ID
        # By queue: the offers that may still have room for it.
        self._candidates: dict[RankQueue, tuple[Fit, deque[Offer]]] = {}
        self.handed_back: dict[str, Offer] = {}
        self._cpus_set_aside = 0
        self._usual_cpus = MAX_IDLE * capacity.get("cpus", 0)
        self._half_of_cpus = sum(offer.resources.free("cpus") for offer in offers) / 2

    def finish(self) -> list[Offer]:
        """Returns the offers to hand back."""
        requests, now = self._txn.launch_queue.role_requests, self._txn.now
        if self._cpus_set_aside > self._usual_cpus:
            if now > requests.much_idle_at + WAIT_S:
                requests.much_idle_since = now
            requests.much_idle_at = now
        return list(self.handed_back.values())

    def _has_set_aside_enough(self) -> bool:
        requests, now = self._txn.launch_queue.role_requests, self._txn.now
        is_lasting = requests.much_idle_since + MAX_IDLE_S < now <= requests.much_idle_at + WAIT_S
        return is_lasting and self._cpus_set_aside > max(self._usual_cpus, self._half_of_cpus)

    def set_aside(self, queue: RankQueue, most: int, *, is_guaranteed: bool) -> int:
        """For how many of the queue's tasks it has found room in the offers of other roles."""
        txn, requests, spec = self._txn, self._txn.launch_queue.role_requests, queue.spec
        if spec.volumes or not requests.is_worth_asking(queue.role, txn.now):
            return 0
        if not is_guaranteed and self._has_set_aside_enough():
            return 0
        if queue not in self._candidates:
            self._candidates[queue] = Fit(txn.view, queue.job, spec), self._offers_for(queue)
        fit, offers = self._candidates[queue]
        if not offers:
            return 0
        waiting = spec.instances if spec.gang else len(queue.ranks)
        allowed = Headroom.of(txn.state, queue).new_tasks(waiting) - self._tasks[queue]
        if not queue.run:
            allowed = min(waiting, allowed + len(replacements_in(txn.state, queue)))
        most = spec.instances if spec.gang else min(most, allowed)
        if not 0 < most <= allowed or txn.view.prerequisites.first_missing(spec):
            return 0
        taken, least = [], Requirements.of(spec)
        while offers and most:
            left = self._room_left.get(offers[0].id, offer := offers[0])
            if left.resources.short_of(least):
                offers.popleft()
                continue
            room, before = as_offered_to(queue.role, left), most
            while most and room.avoided_until <= txn.now and fit.take(room):
                most -= 1
            if most < before:
                taken.append((offer, room, before - most))
            if most:
                offers.popleft()
        if spec.gang and (most or all(offer.role == queue.role for offer, _, _ in taken)):
            return 0
        for offer, room, tasks in taken:
            self.handed_back[offer.id], self._room_left[offer.id] = offer, room
            self._tasks[queue] += tasks
            self._cpus_set_aside += tasks * queue.cost["cpus"]
            requests.ask(queue.role, offer.agent_id)
        return sum(tasks for _, _, tasks in taken)

    def _offers_for(self, queue: RankQueue) -> deque[Offer]:
        """Those of the other roles that another namespace waits for."""
        own = {queue.spec.namespace}
        wanted = {role for role, each in self._namespaces.items() if each.keys() != own}
        others = deque(o for o in self._offers if o.role != queue.role and o.role in wanted)
        if others and queue.spec.gang:  # its room may be split between the roles
            others.extendleft(offer for offer in self._offers if offer.role == queue.role)
        return others
