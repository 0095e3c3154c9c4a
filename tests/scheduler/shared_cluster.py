"""Plays a Mesos that keeps to offers, filters and SUPPRESS, for tests of several namespaces."""

from collections import Counter

from hasched.ha.tasks.calls import Kill
from hasched.ha.tasks.status import Report
from hasched.scheduler.model.effects import Accept, Decline, Revive, Suppress
from hasched.scheduler.model.usage import cost_of
from hasched.spec.names import namespace_of
from tests.scheduler.driver import Cluster, batch, service

TICK_S = 0.05
GRACE_S = 2


def borrower(name, namespace, instances, cpus=1, **keys):
    return work(name, namespace, instances, cpus, preemptible=True, **keys)


def work(name, namespace, instances, cpus=1, **keys):
    keys = {"resources": {"cpus": cpus}, "stop_grace": GRACE_S, **keys}
    return batch(name, namespace=namespace, instances=instances, **keys)


def server(name, namespace, instances, cpus=1, **keys):
    keys = {"resources": {"cpus": cpus}, "stop_grace": GRACE_S, **keys}
    return service(name, namespace=namespace, instances=instances, **keys)


class SharedCluster(Cluster):
    """Tasks run until they are killed, and then use all of their grace."""

    def __init__(self, roles=("hasched",), **cpus):
        """`cpus` are by agent. Mesos offers room to the first of `roles` that takes offers."""
        super().__init__(roles=roles, compare_each_step=False)
        self.cpus = cpus
        self.rival = Counter()  # the cpus that another framework uses, by agent
        self.rival_is_greedy = False
        self.round_s = self._next_round_at = 0  # the least time between rounds of offers
        self.without_quota = set()  # the roles that Mesos offers no cpus
        self.evicted, self.most_used = [], Counter()
        self._tasks, self._ends, self._offers = {}, {}, {}
        self._filters, self._suppressed = {}, set()

    def fail_over(self):
        self._offers, self._filters, self._suppressed = {}, {}, set()
        super().fail_over()

    def play(self, seconds):
        for _ in range(round(seconds / TICK_S)):
            self._obey()
            for task in [task for task, at in self._ends.items() if at <= self.now]:
                self.end(task, Report.KILLED)
            self._offer_free_room()
            self.wait(TICK_S)
        self._obey()
        self.compare_replicas()

    def end(self, task, report=Report.FINISHED):
        self._ends.pop(task, None)
        del self._tasks[task]
        self.report(report, task)

    def cpus_of(self, name):
        """What Mesos runs for a job, or for a namespace."""
        tasks = self._tasks.values()
        return sum(cpus for _, cpus, job in tasks if name in (job, namespace_of(job)))

    def evictions(self):
        return Counter(task.split(".")[0] for task in self.evicted)

    def _obey(self):
        while self.calls:
            calls, self.calls, started = self.calls, [], []
            for call in calls:
                match call:
                    case Accept(offer, launches):
                        offered = sum(self._offers.pop(each)[2] for each in offer.ids)
                        for each in launches:
                            cpus = cost_of(each.spec)["cpus"] / 1000
                            self._tasks[each.attempt.id] = offer.agent_id, cpus, each.attempt.job
                            started.append(each.attempt.id)
                            offered -= cpus
                        assert offered >= 0
                    case Decline(offer_ids, refuse_s):
                        for agent, role, cpus in map(self._offers.pop, offer_ids):
                            self._filters[agent, role] = cpus if refuse_s else 0
                    case Revive(roles):
                        self._suppressed -= set(roles)
                        self._filters = {
                            k: v for k, v in self._filters.items() if k[1] not in roles
                        }
                    case Suppress(roles):
                        self._suppressed |= set(roles)
                    case Kill(task) if task in self._tasks and task not in self._ends:
                        attempt = self.state.attempts[task]
                        self._ends[task] = (
                            self.now + self.state.current_spec(attempt.job).stop_grace
                        )
                        self.evicted += [task] if attempt.preempted_by else []
            for name in (
                {namespace_of(job) for _, _, job in self._tasks.values()} if started else ()
            ):
                self.most_used[name] = max(self.most_used[name], self.cpus_of(name))
            if started:
                self.report(Report.RUNNING, *started)

    def _offer_free_room(self):
        self._obey()
        if self.now < self._next_round_at:
            return
        self._next_round_at = self.now + self.round_s
        offers, taken = [], Counter(self.rival)
        for agent, cpus, _ in self._tasks.values():
            taken[agent] += cpus
        for agent, _, cpus in self._offers.values():
            taken[agent] += cpus
        for agent, total in self.cpus.items():
            if (free := total - taken[agent]) <= 0:
                continue
            if self.rival_is_greedy:
                self.rival[agent] += free
                continue
            roles = (role for role in self.policy.roles if role not in self._suppressed)
            if role := next((r for r in roles if free > self._filters.get((agent, r), 0)), None):
                cpus = 0 if role in self.without_quota else free
                offers.append(self.make_offer(agent, role=role, cpus=cpus, mem=free * 1024))
                self._offers[offers[-1].id] = agent, role, free
        if offers:
            self.feed(*offers)
