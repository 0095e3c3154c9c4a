"""Matches ready ranks with offers, and answers every offer."""

import heapq
import math
from itertools import islice

from hasched.core.attempts import Attempts
from hasched.core.context import Context
from hasched.core.demand import Demand
from hasched.core.effects import Accept, Decline, Launch
from hasched.core.events import Offer, Subscribed
from hasched.core.resources import Needs
from hasched.core.state import rank_key
from hasched.core.table import edit
from hasched.proto.records_pb2 import Attempt, Rank
from hasched.spec.job import Job as Spec

# An offer is kept this long at most, and only while reviews that may need it are outstanding.
MAX_HOLD_S = 0.25
# Long, since any change that could make an offer useful is followed by a REVIVE.
REFUSE_S = 120.0
PORT_ROTATION = 16


class Placement:
    def __init__(self, context: Context, attempts: Attempts, demand: Demand) -> None:
        self._context = context
        self._state = context.state
        self._attempts = attempts
        self._demand = demand
        self._offers: dict[str, tuple[Offer, float]] = {}  # with the time each came
        self._launches_made = 0
        self._launches_left = 0
        self._next_deadline = math.inf

    @property
    def next_deadline(self) -> float:
        return self._next_deadline if self._offers else math.inf

    def offered(self, offer: Offer) -> None:
        self._offers[offer.id] = (offer, self._context.now)

    def rescinded(self, offer_id: str) -> None:
        self._offers.pop(offer_id, None)

    def stream_changed(self) -> None:
        self._offers.clear()

    def answer_offers(self, subscription: Subscribed) -> None:
        context = self._context
        batch = list(islice(self._offers.values(), context.limits.offers_per_step))
        if not batch:
            return
        accepts = self._place([offer for offer, _ in batch], subscription)
        context.effects.calls.extend(accepts.values())
        agenda, has_more = context.agenda, len(self._offers) > len(batch)
        if self._launches_left == 0:
            held_since = -math.inf
        elif agenda.has_due or (agenda.is_sweeping and not has_more):
            held_since = context.now - MAX_HOLD_S
        else:
            held_since = math.inf
        # Offers that are held for the agenda's sake are looked at again when it next moves.
        self._next_deadline = -math.inf if has_more or not self._launches_left else math.inf
        declined = [o.id for o, came in batch if o.id not in accepts and came <= held_since]
        if declined:
            context.effects.calls.append(Decline(declined, REFUSE_S))
            self._demand.declined(len(declined))
        for offer_id in (*accepts, *declined):
            del self._offers[offer_id]

    def _place(self, offers: list[Offer], subscription: Subscribed) -> dict[str, Accept]:
        accepts: dict[str, Accept] = {}
        self._launches_left = self._context.limits.launches_per_step
        misfits: set[Needs] = set()
        for job in list(self._demand.ready) if self._demand.wants_offers else []:
            placed: list[tuple[Offer, Launch]] = []
            arguments = (job, offers, misfits, subscription, placed)
            if job in self._context.faults or not self._context.guard(
                job, self._place_job, *arguments
            ):
                self._demand.withdraw_job(job)
                continue
            for offer, launch in placed:
                accepts.setdefault(offer.id, Accept(offer, [])).launches.append(launch)
            if placed and job in self._demand.ready:
                self._demand.ready.move_to_end(job)
            if self._launches_left == 0:
                # What is left of the accepted offers may well be of use.
                self._demand.capacity_freed()
                break
        return accepts

    def _place_job(
        self,
        name: str,
        offers: list[Offer],
        misfits: set[Needs],
        subscription: Subscribed,
        placed: list[tuple[Offer, Launch]],
    ) -> None:
        """Spreads: each task goes to the agent that has the fewest of its job."""
        job, index = self._state.jobs[name], self._state.index.jobs[name]
        for run, ready in sorted(self._demand.ready[name].items()):
            version = index.runs[run].version if run else job.version
            size = index.runs[run].size if run else job.instances
            spec = index.spec(version)
            if (needs := Needs.of(spec)) in misfits:
                continue
            queue = [(index.per_agent[offer.agent_id], n) for n, offer in enumerate(offers)]
            heapq.heapify(queue)
            while ready and queue and self._launches_left:
                crowd, position = queue[0]
                offer = offers[position]
                rank = self._state.ranks[rank_key(name, run, next(iter(ready)))]
                # A port that Mesos takes for free may be in use, so a retry moves on to others.
                skip = rank.failures % PORT_ROTATION * len(needs.ports)
                if (ports := offer.resources.choose(needs, skip)) is None:
                    heapq.heappop(queue)
                    continue
                offer.resources.take(needs, ports)
                heapq.heapreplace(queue, (crowd + 1, position))
                attempt = self._start(rank, version, spec, offer, ports, subscription)
                placed.append((offer, Launch(attempt, spec, size)))
            if not queue:
                misfits.add(needs)
            if placed and run and not index.runs[run].launched and index.of_run(run).held:
                record = edit(index.runs[run])
                record.launched = True
                self._state.put_run(record)

    def _start(
        self,
        rank: Rank,
        version: int,
        spec: Spec,
        offer: Offer,
        ports: list[int],
        subscription: Subscribed,
    ) -> Attempt:
        context = self._context
        if rank.holder:
            rank = self._attempts.give_up(self._state.attempts[rank.holder], rank)
        self._launches_made += 1
        self._launches_left -= 1
        # One leader has each epoch of each store, so no ID is ever made twice.
        origin = f"{context.store_id}-{context.epoch}-{self._launches_made}"
        attempt = Attempt(
            id=f"{rank.job}.{rank.run}.{rank.index}.{origin}",
            job=rank.job,
            run=rank.run,
            rank=rank.index,
            number=rank.attempts + 1,
            version=version,
            agent_id=offer.agent_id,
            host=offer.host,
            agent_url=offer.agent_url,
            master_id=subscription.master_id,
            epoch=context.epoch,
            stream=subscription.stream,
            generation=self._state.cluster.generation,
            launched_at=context.now,
        )
        for port_name, number in zip(spec.ports, ports, strict=True):
            attempt.ports.add(name=port_name, number=number)
        rank = edit(rank)
        rank.holder = attempt.id
        rank.attempts += 1
        self._state.put_rank(rank)
        self._attempts.put(attempt)
        return attempt
