"""Agents for the test driver: they offer what is free, and their tasks end on a timetable."""

from collections import Counter

from hasched.ha.tasks.status import Report
from hasched.scheduler.model.inputs import Rescinded

TICK_S = 0.25


class Agents:
    """Every task takes 1 cpu. `lives(task)` gives its duration and its last report, or None."""

    def __init__(self, cluster, cpus, lives, attributes=None):
        self._cluster, self._cpus, self._lives = cluster, cpus, lives
        self._attributes = attributes or {}
        self._ends = {}

    def run(self, seconds, *, together=True):
        """Unless `together`, each offer comes in a step of its own, as on a busy cluster."""
        cluster = self._cluster
        for _ in range(round(seconds / TICK_S)):
            for task, (ends_at, report) in list(self._ends.items()):
                if ends_at <= cluster.now:
                    cluster.report(report, task)
                    del self._ends[task]
            for task in set(cluster.kills()):
                self._ends.pop(task, None)
                cluster.report(Report.KILLED, task)
            for agents in [self._cpus] if together else [[agent] for agent in self._cpus]:
                self._offer(agents)
            cluster.wait(TICK_S)

    def tasks_on(self, job):
        return Counter(self._cluster.task(task).agent_id for task in self._cluster.running(job))

    def _offer(self, agents):
        cluster, before = self._cluster, len(self._cluster.launched)
        free = {a: self._cpus[a] - len(cluster.state.index.on_agent.of(a)) for a in agents}
        offers = [
            cluster.make_offer(agent, cpus=cpus, attributes=self._attributes.get(agent, {}))
            for agent, cpus in free.items()
            if cpus
        ]
        cluster.feed(*offers)
        launched = cluster.launched[before:]
        cluster.feed(*(Rescinded(offer.id) for offer in offers))
        cluster.report(Report.RUNNING, *launched)
        for task in launched:
            if life := self._lives(cluster.task(task)):
                self._ends[task] = cluster.now + life[0], life[1]
