"""What a decision, or an answer to a user, may read. Nothing can be changed through it."""

from collections.abc import Callable, Container, Mapping
from typing import NamedTuple

from hasched.ha.log.layout import Identity
from hasched.ha.mesos.session_events import Subscribed
from hasched.scheduler.memory.launch_queue import Waiting
from hasched.scheduler.memory.maintenance import ClosedAgents
from hasched.scheduler.memory.offer_cache import LastOffers
from hasched.scheduler.memory.prerequisites import Prerequisites
from hasched.scheduler.memory.subjects import Subject
from hasched.scheduler.model.limits import Limits
from hasched.scheduler.model.state import Records


class View(NamedTuple):
    # Stored.
    state: Records

    # Fixed for the epoch.
    identity: Identity
    epoch: int
    limits: Limits

    # Known only to this leader.
    prerequisites: Prerequisites
    closed_agents: ClosedAgents
    offers: LastOffers
    waiting: Waiting
    is_due_for_review: Callable[[Subject], bool]
    confirmed_unreachable: Container[str]  # task IDs
    faults: Mapping[str, str]  # by job, the error for which it is set aside
    replicas_below_format: Callable[[int], list[str]]  # the names of those that cannot read it

    # As of the latest step.
    now: float = 0.0
    subscription: Subscribed | None = None
    subscribed_at: float = 0.0

    @property
    def framework_id(self) -> str:
        return self.state.cluster.framework_id or self.identity.framework_id
