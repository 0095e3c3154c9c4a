"""The resources allocated to each role and framework, for fair shares and for quotas."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from hasched.local.mesos.model.master.records import Agent, Offer, RolePolicy, Task
from hasched.local.mesos.model.resources.amounts import Resources
from hasched.local.mesos.model.resources.kinds import name_of, role_of
from hasched.proto.mesos_pb2 import TaskInfo


class Shares:
    """The shares in one allocation round. As in Mesos, offered resources count as used."""

    def __init__(self, agents: Iterable[Agent], policy: RolePolicy) -> None:
        self._policy = policy
        self._total: Counter[str] = Counter()
        # By role, and by role and framework ID.
        self._allocated: defaultdict[object, Counter[str]] = defaultdict(Counter)
        # By role: its reservations, used or not, and the unreserved resources that it has.
        self._consumed: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for agent in agents:
            for kind, amount in agent.total.scalars.items():
                self._total[name_of(kind)] += amount
                if role := role_of(kind):
                    self._consumed[role][name_of(kind)] += amount
            for task in agent.tasks.values():
                self._add(_role_of_task(task), task.framework.id, task.resources)
            for (framework_id, _), executor in agent.executors.items():
                for resource in executor.info.resources[:1]:
                    self._add(resource.allocation_info.role, framework_id, executor.resources)
            for offer in agent.offers.values():
                self.add_offer(offer)

    def add_offer(self, offer: Offer) -> None:
        self._add(offer.role, offer.framework.id, offer.resources)

    def precedence(self, role: str, framework_id: str) -> tuple[bool, float, float]:
        """The lowest goes first. Frameworks of one role are ordered by their own shares."""
        share = self._dominant(role) / self._policy.weights.get(role, 1)
        return not self._unmet(role), share, self._dominant((role, framework_id))

    def within_quotas(self, role: str, resources: Resources) -> Resources:
        """Trims unreserved scalars to the role's limits, and keeps back other roles' guarantees."""
        limits, unmet = self._policy.limits.get(role, {}), self._unmet(role)
        left = {name: limit - self._consumed[role][name] for name, limit in limits.items()}
        owed = sum(map(self._unmet, self._policy.guarantees), Counter[str]())
        for name, amount in owed.items():
            free = self._total[name] - sum(each[name] for each in self._consumed.values())
            most = unmet[name] + max(0, free - amount)
            left[name] = min(most, left.get(name, most))
        scalars = {}
        for kind, amount in resources.scalars.items():
            share = amount
            if not role_of(kind) and (name := name_of(kind)) in left:
                share = min(amount, left[name])
                if share < amount and not isinstance(kind, str) and kind.is_mount:
                    share = 0
                left[name] -= max(share, 0)
            if share > 0:
                scalars[kind] = share
        return Resources(scalars, resources.ranges)

    def _unmet(self, role: str) -> Counter[str]:
        return Counter(self._policy.guarantees.get(role)) - self._consumed[role]

    def _dominant(self, holder: object) -> float:
        held = self._allocated[holder]
        return max((held[name] / total for name, total in self._total.items()), default=0)

    def _add(self, role: str, framework_id: str, resources: Resources) -> None:
        for kind, amount in resources.scalars.items():
            self._allocated[role][name_of(kind)] += amount
            self._allocated[role, framework_id][name_of(kind)] += amount
            if not role_of(kind):
                self._consumed[role][name_of(kind)] += amount


def _role_of_task(task: Task) -> str:
    roles = task.framework.profile.roles
    if len(roles) == 1:
        return roles[0]
    return next((r.allocation_info.role for r in TaskInfo.FromString(task.info).resources), "")
