"""Keeps a stream of small tasks from starving a gang.

A gang that has waited a while claims enough agents to hold it once our batch tasks there have
ended, and other batch jobs of its priority or lower start nothing on them. A claim holds no offer,
so other frameworks lose nothing. There is one at a time, so two gangs never wait for each other,
and a gang that could not fit gets none.
"""

import math

from hasched.core.context import Context
from hasched.core.events import Offer
from hasched.core.market import Claim
from hasched.core.placement.demand import Demand, Queue
from hasched.core.placement.fitting import Fit
from hasched.core.resources import Needs
from hasched.spec.job import Job as Spec

CLAIM_AFTER_S = 5.0
REVIEW_EVERY_S = 2.0
RETRY_HOPELESS_S = 15.0
_ALL_PORTS = (1, 65535)


class Claims:
    def __init__(self, context: Context, demand: Demand) -> None:
        self._context = context
        self._demand = demand
        self.claimant: Queue | None = None
        self._hopeless_until: dict[Queue, float] = {}
        self._review_at = -math.inf

    def open_to(self, queue: Queue, offers: list[Offer]) -> list[Offer]:
        claim = self._context.market.claim
        if claim is None or queue is self.claimant or not claim.binds(queue.spec):
            return offers
        return [offer for offer in offers if offer.agent_id not in claim.agents]

    def review(self) -> None:
        now, gangs = self._context.now, self._demand.gangs
        if self.claimant and self.claimant not in gangs:
            self._release()
        if not gangs or now < self._review_at:
            return
        self._review_at = now + REVIEW_EVERY_S
        self._hopeless_until = {
            gang: until
            for gang, until in self._hopeless_until.items()
            if gang in gangs and now < until
        }
        due = [g for g in gangs if g.since + CLAIM_AFTER_S <= now and g not in self._hopeless_until]
        if due:
            gang = min(due, key=lambda gang: (-gang.spec.priority, gang.since))
            if not self._context.guard(gang.job, self._claim, gang):
                self._demand.withdraw_job(gang.job)

    def _claim(self, gang: Queue) -> None:
        size = self._context.state.index.jobs[gang.job].runs[gang.run].size
        wish = Claim(gang.job, gang.spec.priority, frozenset())
        room = Fit(self._context, gang.job, gang.spec).room_for(self._prospects(wish), size)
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
        if claim != self._context.market.claim:
            self._demand.capacity_freed()
        self.claimant, self._context.market.claim = gang, claim

    def _release(self) -> None:
        self.claimant = self._context.market.claim = None
        self._demand.capacity_freed()

    def _prospects(self, wish: Claim) -> list[Offer]:
        """What agents would offer without the tasks that must yield, the emptiest first.

        A claimed agent only gets emptier, so the choice is steady.
        """
        context = self._context
        offers = {offer.agent_id: offer for offer in context.market.fresh(context.now)}
        freed: dict[str, dict[str, int]] = {}
        for job in context.state.index.jobs.values():
            spec = job.specs[job.runs[min(job.open_runs)].version] if job.open_runs else None
            if not isinstance(spec, Spec) or not wish.binds(spec):
                continue
            scalars = Needs.of(spec).scalars
            for agent_id, tasks in job.crowd.per_agent.items():
                if offer := context.market.last_offer(agent_id):
                    offers[agent_id], amounts = offer, freed.setdefault(agent_id, {})
                    for name, amount in scalars:
                        amounts[name] = amounts.get(name, 0) + amount * tasks

        claimed = context.market.claim.agents if context.market.claim else ()

        def emptiness(offer: Offer) -> tuple[int, bool]:
            return offer.resources.free("cpus"), offer.agent_id in claimed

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
