"""Keeps the room that preemption frees for the job that has claimed it.

The offers of an agent with claimed slots come piece by piece, as the victims end, so they are held
and merged until they fit. Handing a piece back would let another framework take it. Other jobs get
only what is beyond the slots. `preemption/` makes the claims, and ends those that come to nothing.

Mesos offers free room to the role with the lowest share, within the role's quota, and counts held
offers as used. So an offer with no cpus is not held for its own sake. And while room that has been
freed has yet to be offered, the role's borrowers start nowhere: they would use up the share and the
quota that the victims have given back.

A claim ends with its launch, which is lost if its leader dies before sending it. So while borrowers
wait, an agent gets no task until Mesos has said what became of earlier streams' launches there.
"""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from hasched.ha.log.table import edit
from hasched.ha.tasks.lifecycle import is_unconfirmed_launch
from hasched.proto.records_pb2 import Attempt, Claim
from hasched.scheduler.memory.launch_queue import RankQueue, why_nothing_launches
from hasched.scheduler.model.effects import Decline
from hasched.scheduler.model.inputs import Offer
from hasched.scheduler.model.resources import Requirements, Resources, Source
from hasched.scheduler.model.state import Records
from hasched.scheduler.model.task_ids import claim_key
from hasched.scheduler.model.usage import Amounts, add_to, cost_of
from hasched.scheduler.namespaces.quota import Headroom
from hasched.scheduler.transaction import Transaction
from hasched.scheduler.view import View

# How long borrowers wait after a victim's end, at most. A little longer than a first claim lasts.
AWAIT_ROOM_S = 12.0
# Each REVIVE brings on a round of offers, in which Mesos takes the agents in a new order.
ASK_AGAIN_S = 0.2
# Long enough for a rank that has just been queued to make its claim.
CLAIM_COMES_WITHIN_S = 2.0


class Slots(NamedTuple):
    offers: list[Offer]
    tasks: int  # how many the claimant may start on them


def slots_of(claim: Claim) -> int:
    return sum(slot.tasks for slot in claim.slots)


def required_by(state: Records, claim: Claim) -> Requirements | None:
    """What each of its tasks requires. None if its version is gone, or cannot be read."""
    spec = state.index.of_job(claim.job).readable(claim.version)
    return Requirements.with_volumes(spec) if spec else None


def most_needed(view: View, claim: Claim) -> int:
    """How many more tasks of the claimed version its run or service could start, at most."""
    job, index = view.state.jobs.get(claim.job), view.state.index.of_job(claim.job)
    if job is None or job.deleting or not index.readable(claim.version):
        return 0
    ranks = index.of_run(claim.run)
    unreachable = ranks.live_states["unreachable"]
    if job.batch:
        run = index.runs.get(claim.run)
        if not run or run.ended_at or run.stop_reason or run.version != claim.version:
            return 0
        return ranks.unopened(run) + len(ranks.vacant) + unreachable
    if job.stopped or claim.version not in (job.version, job.rollout.stable_version):
        return 0
    is_rolling = claim.job in view.waiting.searches or claim.job in view.waiting.found_room
    replacing = len(view.state.index.usage.replacing.of(claim.job)) + ranks.live_states["stopping"]
    vacant = max(job.instances - ranks.filled, len(ranks.vacant))
    return job.instances if is_rolling else vacant + unreachable + replacing


def store(txn: Transaction, claim: Claim) -> None:
    key = claim_key(claim.job, claim.run, claim.version)
    for position in reversed(range(len(claim.slots))):
        if not claim.slots[position].tasks:
            del claim.slots[position]
    if claim.slots or claim.failures:
        txn.state.claims.put(key, claim)
    elif key in txn.state.claims:
        txn.state.claims.delete(key)


def shrink(claim: Claim, most: int) -> None:
    """Gives up its latest slots. The caller stores the claim."""
    excess = slots_of(claim) - most
    for slot in reversed(claim.slots):
        excess -= _take(slot, max(0, excess))


def use_slots(txn: Transaction, queue: RankQueue, agent_ids: Sequence[str]) -> None:
    """Takes the agents on which the queue's tasks have just been placed, claimed or not."""
    if (old := txn.state.claims.get(claim_key(queue.job, queue.run, queue.version))) is None:
        return
    claim, started = edit(old), Counter(agent_ids)
    if sum(_take(slot, started[slot.agent_id]) for slot in claim.slots):
        claim.failures, claim.not_before = 0, 0
        job = edit(txn.state.jobs[queue.job])
        if job.rollout.progress_at and not job.rollout.has_failed and queue.version == job.version:
            job.rollout.progress_at = txn.now  # its deadline has waited for the victims
            txn.state.put_job(job)
    most = min(slots_of(claim), most_needed(txn.view, claim))
    if slots_of(old) - slots_of(claim) < len(agent_ids):  # so it has used more of the quota
        headroom = Headroom.of(txn.state, queue, once_left=True)
        most = min(most, headroom.new_tasks(most) + sum(s.replacements for s in claim.slots))
    shrink(claim, most)
    store(txn, claim)


def _take(slot: Claim.Slot, most: int) -> int:
    taken = min(slot.tasks, most)
    slot.tasks, slot.replacements = slot.tasks - taken, max(0, slot.replacements - taken)
    return taken


class ClaimedOffers:
    """The offers of agents that have claimed slots."""

    def __init__(self, txn: Transaction) -> None:
        self._txn = txn
        self._claims_on = txn.state.index.usage.claims_on
        self.held: dict[tuple[str, str], Offer] = {}  # by agent ID and role
        self._awaited_until: dict[str, float] = {}  # by agent ID
        self._left_by_surge: dict[str, tuple[str, float]] = {}  # by agent ID: the job, until when
        self._unconfirmed: list[str] = []  # tasks that were launched on an earlier stream

    def stream_changed(self) -> None:
        self.held.clear()
        self._unconfirmed = list(self._txn.state.index.unsettled)

    def agents_in_doubt(self) -> set[str]:
        found = filter(None, map(self._txn.state.attempts.get, self._unconfirmed))
        tasks = [task for task in found if is_unconfirmed_launch(task)]
        self._unconfirmed = [task.id for task in tasks]
        return {task.agent_id for task in tasks}

    def agents_about_to_be_claimed(self, offers: Sequence[Offer]) -> set[str]:
        """Those where a surge's old task has left too little room for the next rank's new one.

        A borrower that started there would be evicted a moment later.
        """
        txn, found = self._txn, set[str]()
        self._left_by_surge = {a: v for a, v in self._left_by_surge.items() if txn.now < v[1]}
        for offer in offers if self._left_by_surge else ():
            name, until = self._left_by_surge.get(offer.agent_id, ("", 0))
            job = txn.state.jobs.get(name)
            queue = txn.launch_queue.find(name, 0, job.version) if job else None
            if queue and offer.resources.short_of(Requirements.with_executor(queue.spec)):
                found.add(offer.agent_id)
                txn.launch_queue.revive_by(until)
        return found

    def task_ended(self, attempt: Attempt) -> None:
        state, now = self._txn.state, self._txn.now
        if attempt.agent_id in self._claims_on:
            self._awaited_until[attempt.agent_id] = now + AWAIT_ROOM_S
        if attempt.stop_reason and not attempt.run and state.index.usage.preemptible_on:
            rank = state.rank_held_by(attempt)
            if rank and rank.predecessor == attempt.id:
                self._left_by_surge[attempt.agent_id] = attempt.job, now + CLAIM_COMES_WITHIN_S

    def ask_for_freed_room(self) -> set[str]:
        """Repeats the REVIVE until it has been offered. Returns the roles that wait for some."""
        now, roles = self._txn.now, set[str]()
        for agent_id, until in list(self._awaited_until.items()):
            if now < until and (lacking := self._roles_lacking_room_on(agent_id)):
                roles |= lacking
            else:
                del self._awaited_until[agent_id]
        if roles:
            self._txn.launch_queue.revive_by(now + ASK_AGAIN_S)
        return roles

    def split(self, offers: list[Offer]) -> tuple[list[Offer], list[Offer]]:
        """The offers of unclaimed agents, and those of claimed ones, with the held merged in."""
        if not self._claims_on:
            return offers, []
        claimed = [offer for offer in offers if offer.agent_id in self._claims_on]
        # One with idle volumes is not held, or a rank could not return to them meanwhile. What is
        # offered of a volume in use, such as its init steps' share, is no reason to let go.
        in_use = self._txn.state.index.on_volume.keys()
        with_volumes = [offer for offer in claimed if not offer.volume_resources.keys() <= in_use]
        passing = {offer.id for offer in with_volumes}
        for offer in [*(each for each in claimed if each.id not in passing), *with_volumes]:
            if offer.resources.free("cpus") and offer.role in self._roles_on(offer.agent_id):
                self._txn.launch_queue.role_requests.used(offer.role)
            if earlier := self.held.pop(key := (offer.agent_id, offer.role), None):
                offer.merge(earlier)
            if offer.id not in passing:
                self.held[key] = offer
        unclaimed = [offer for offer in offers if offer.agent_id not in self._claims_on]
        return unclaimed, [*self.held.values(), *with_volumes]

    def turns(self, offers: Sequence[Offer]) -> Iterator[tuple[RankQueue, list[Slots]]]:
        """Each claimant with its offers. A gang takes them all at once, and others one by one."""
        state, by_claim = self._txn.state, dict[str, list[Offer]]()
        for offer in offers if self._txn.launch_queue.wants_launches else ():
            for key in self._claims_on.of(offer.agent_id):
                by_claim.setdefault(key, []).append(offer)
        for key, own in by_claim.items():
            claim = state.claims[key]
            if not (queue := self._txn.launch_queue.find(claim.job, claim.run, claim.version)):
                continue
            if queue.spec.gang:
                yield queue, [Slots(own, slots_of(claim))]
                continue
            least = Requirements.of(queue.spec)
            usable = (o for o in own if o.role == queue.role and not o.resources.short_of(least))
            if slots := [Slots([o], self._claims_on[o.agent_id][key]) for o in usable]:
                yield queue, slots

    @contextmanager
    def spare_room(self, accepted: Container[str]) -> Iterator[list[Offer]]:
        """The held offers that have room for all of their slots, with that room taken out.

        A claim that waits for quota, or for a gang's other agents, must not idle a whole agent.
        """
        whole: list[tuple[Offer, Resources]] = []
        for offer in self.held.values():
            if (spare := self._beyond_slots(offer)) is not None:
                whole.append((offer, offer.resources))
                offer.resources = spare
        yield [offer for offer, _ in whole]
        for offer, resources in whole:
            if offer.id in accepted:  # the slots' room goes back to Mesos with the rest
                self._awaited_until[offer.agent_id] = self._txn.now + AWAIT_ROOM_S
            else:
                offer.resources = resources

    def settle(self, offers: Sequence[Offer], accepted: Container[str]) -> Iterator[Offer]:
        """After a round. Yields the offers that must go back to Mesos."""
        for offer in offers:
            key, roles = (offer.agent_id, offer.role), self._roles_on(offer.agent_id)
            is_held = self.held.get(key) is offer
            has_cpus = offer.resources.free("cpus") > 0
            if is_held and has_cpus and offer.role in roles and offer.id not in accepted:
                continue
            if is_held:
                del self.held[key]
            if offer.id not in accepted:
                yield offer
            if roles and offer.role not in roles and self._would_hold(offer, roles[0]):
                requests = self._txn.launch_queue.role_requests
                if requests.is_worth_asking(roles[0], self._txn.now):
                    requests.ask(roles[0], offer.agent_id, first=True)

    def release_unclaimed(self) -> None:
        for agent_id, role in list(self.held):
            if role not in self._roles_on(agent_id):
                self._decline(self.held.pop((agent_id, role)).ids)

    def rescinded(self, offer_id: str) -> None:
        for key, offer in list(self.held.items()):
            if offer_id in offer.ids:
                del self.held[key]
                self._decline([each for each in offer.ids if each != offer_id])

    def _beyond_slots(self, offer: Offer) -> Resources | None:
        if set(self._roles_on(offer.agent_id)) != {offer.role}:
            return None
        state, spare = self._txn.state, offer.resources.copy()
        for key, tasks in self._claims_on.of(offer.agent_id).items():
            required = required_by(state, state.claims[key])
            if required and any(spare.take_if_free(required) is None for _ in range(tasks)):
                return None
        return spare

    def _would_hold(self, offer: Offer, role: str) -> bool:
        """If what is unreserved in it came for that role."""
        names = offer.resources.scalars if (offer.agent_id, role) in self.held else ["cpus"]
        return any(map(offer.resources.unreserved, names))

    def _decline(self, offer_ids: list[str]) -> None:
        if offer_ids:
            self._txn.effects.calls.append(Decline(offer_ids, refuse_s=0))
        self._txn.launch_queue.capacity_freed()

    def _roles_lacking_room_on(self, agent_id: str) -> set[str]:
        """Those whose slots need more than is held there, and is still to be freed."""
        state = self._txn.state
        lacking: dict[tuple[str, Source], Amounts] = {}
        for key, tasks in self._claims_on.of(agent_id).items():
            claim = state.claims[key]
            if queue := self._txn.launch_queue.find(claim.job, claim.run, claim.version):
                needed = lacking.setdefault((queue.role, queue.spec.resources_from), {})
                add_to(needed, queue.cost, tasks)
        leaving: Amounts = {}
        for task in map(state.attempts.__getitem__, state.index.usage.leaving_on.of(agent_id)):
            if spec := state.index.jobs[task.job].readable(task.version):
                add_to(leaving, cost_of(spec))

        def is_covered(role: str, source: Source) -> bool:
            held = self.held.get((agent_id, role))
            return all(
                (held.resources.free(name, source) if held else 0) + leaving.get(name, 0) >= amount
                for name, amount in lacking[role, source].items()
            )

        return {role for role, source in lacking if not is_covered(role, source)}

    def _roles_on(self, agent_id: str) -> list[str]:
        """Those of the jobs that have claimed room there."""
        state, role_of = self._txn.state, self._txn.view.prerequisites.role_of
        if why_nothing_launches(state.cluster):
            return []
        claims = (state.claims[key] for key in self._claims_on.of(agent_id))
        specs = (state.index.of_job(claim.job).readable(claim.version) for claim in claims)
        return [role_of(spec) for spec in specs if spec]
