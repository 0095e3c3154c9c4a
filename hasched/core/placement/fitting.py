"""Whether a task of one job fits an offer, and which offers suit it best. It stores nothing."""

import heapq
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from hasched.core.context import Context
from hasched.core.events import Offer
from hasched.core.index.groups import Crowd
from hasched.core.index.jobs import Edition
from hasched.core.lifecycle import is_past_saving
from hasched.core.resources import Needs
from hasched.proto.records_pb2 import Attempt, Attribute, Volume
from hasched.spec.job import Job as Spec

# A port that Mesos takes for free may be in use, so each retry moves on to others.
PORT_ROTATION = 16


class Objection(NamedTuple):
    test: Literal["role", "drained", "maintenance", "constraint", "resource", "ports"]
    subject: str = ""


class Spot(NamedTuple):
    offer: Offer
    ports: list[int]
    pays_for_executor: bool


def sharing_key(job: str, spec: Spec, edition: Edition) -> str:
    """Tasks on one agent share an executor if this is the same, and not empty."""
    return "/".join([job, *map(str, edition)]) if spec.executor and spec.executor.shared else ""


def value_of(offer: Offer, attribute: str) -> str | None:
    return offer.host if attribute == "hostname" else offer.attributes.get(attribute)


class Fit:
    """For one round of choices, which it counts on top of the job's stored tasks.

    For a job with volumes, it is the volumes that are placed and counted, and tasks follow them.
    """

    def __init__(self, context: Context, job: str, spec: Spec, shared_by: str = "") -> None:
        self._context = context
        self._spec = spec
        self._shared_by = shared_by
        self._role = context.prerequisites.role_of(spec)
        self._reserves = bool(spec.volumes)
        self._alone = Needs.of(spec)
        for volume in spec.volumes:
            self._alone = self._alone.plus({"disk": volume.size})
        self.needs = self._alone.plus(spec.executor.resources) if spec.executor else self._alone
        index = context.state.index
        crowd = index.volumes.crowds.get(job) if self._reserves else index.jobs[job].crowd
        self._stored, self._chosen = crowd or Crowd(), Crowd()
        limited = [constraint.attribute for constraint in spec.constraints if constraint.limit]
        self.counted = list(dict.fromkeys(filter(None, [*limited, spec.placement.by])))
        self._paid_for: set[str] = set()  # offers, by ID

    @property
    def is_plain(self) -> bool:
        """Whether it fits wherever any other job with the same role and needs does."""
        spec = self._spec
        return not (spec.constraints or spec.volumes or spec.executor or spec.timeout)

    @property
    def counts_values(self) -> bool:
        return bool(self.counted)

    def disregard(self, attempt: Attempt) -> None:
        """For one that is given up if a place is found."""
        if not is_past_saving(attempt):
            self._chosen.count_values(attempt.attributes, -1)

    def attributes(self, offer: Offer) -> list[Attribute]:
        return [Attribute(name=name, value=value_of(offer, name) or "") for name in self.counted]

    def describe_volume(self, volume: Volume) -> None:
        for disk in self._spec.volumes:
            volume.disks.add(path=disk.path, size=disk.size)
        for name, amount in self.needs.scalars:
            volume.reserved.add(name=name, thousandths=amount)

    def objection(self, offer: Offer) -> Objection | None:
        """The first test that the offer fails."""
        if objection := self._bar(offer):
            return objection
        needs = self._needs_on(offer)
        for name, amount in needs.scalars:
            if offer.resources.free(name, to_reserve=self._reserves) < amount:
                return Objection("resource", name)
        return Objection("ports") if offer.resources.choose(needs) is None else None

    def choose(self, offers: Sequence[Offer], failures: Iterable[int]) -> list[Spot]:
        """Takes room from the offers, for one rank for each item of `failures`, while it lasts."""
        heap = [(self._score(offer), position) for position, offer in enumerate(offers)]
        heapq.heapify(heap)
        spots: list[Spot] = []
        for failed in failures:
            spot = None
            while heap and spot is None:
                score, position = heap[0]
                if (present := self._score(offers[position])) > score:
                    heapq.heapreplace(heap, (present, position))
                elif (spot := self.take(offers[position], failed)) is None:
                    heapq.heappop(heap)
            if spot is None:
                break
            spots.append(spot)
        return spots

    def room_for(self, offers: Iterable[Offer], most: int) -> list[Offer]:
        """The offer that each task would get, filling them in order. It leaves them whole."""
        taken: list[Offer] = []
        for offer in offers:
            if self.objection(offer):
                continue
            copy = offer.copy()
            while len(taken) < most and self.take(copy):
                taken.append(offer)
            if len(taken) == most:
                break
        return taken

    def take(self, offer: Offer, failures: int = 0) -> Spot | None:
        needs = self._needs_on(offer)
        ports = offer.resources.choose(needs, failures % PORT_ROTATION * len(needs.ports))
        if ports is None or (self.objection(offer) if self._reserves else self._bar(offer)):
            return None
        offer.resources.take(needs, ports, to_reserve=self._reserves)
        self._paid_for.add(offer.id)
        per_agent = self._chosen.per_agent
        per_agent[offer.agent_id] = per_agent.get(offer.agent_id, 0) + 1
        if self.counted:
            self._chosen.count_values(self.attributes(offer), 1)
        return Spot(offer, ports, needs is not self._alone)

    def _bar(self, offer: Offer) -> Objection | None:
        spec, context = self._spec, self._context
        if offer.role != self._role:
            return Objection("role", self._role)
        if closure := context.closures.bars(offer, context.now, spec.timeout):
            return Objection(closure)
        for constraint in spec.constraints:
            if not constraint.admits(value_of(offer, constraint.attribute)) or (
                constraint.limit and self._sharing(offer, constraint.attribute) >= constraint.limit
            ):
                return Objection("constraint", str(constraint))
        # Two volumes here would tie two ranks to one fixed port.
        if self._reserves and any(self._alone.ports) and self._on_agent(offer):
            return Objection("ports")
        return None

    def _needs_on(self, offer: Offer) -> Needs:
        if not self._shared_by:
            return self.needs
        running = self._context.state.index.open_executors.of((offer.agent_id, self._shared_by))
        is_paid = offer.id in self._paid_for or any(each in offer.executor_ids for each in running)
        return self._alone if is_paid else self.needs

    def _score(self, offer: Offer) -> tuple[int, int]:
        """The lowest goes first. Choosing an offer never puts another ahead of where it was."""
        placement = self._spec.placement
        if placement.strategy == "pack":
            return offer.resources.free("cpus"), offer.resources.free("mem")
        if placement.by is None:
            return 0, self._on_agent(offer)
        # Agents that lack the attribute are a last resort.
        lacks = value_of(offer, placement.by) is None
        return (1 << 30) * lacks + self._sharing(offer, placement.by), self._on_agent(offer)

    def _on_agent(self, offer: Offer) -> int:
        key = offer.agent_id
        return self._stored.per_agent.get(key, 0) + self._chosen.per_agent.get(key, 0)

    def _sharing(self, offer: Offer, attribute: str) -> int:
        key = (attribute, value_of(offer, attribute) or "")
        return self._stored.per_value.get(key, 0) + self._chosen.per_value.get(key, 0)
