"""What any scenario can do to a running cluster: find its parts, and inject faults.

A fault that lasts is a `with` block. Each fault is recorded only once its effect has been seen.
"""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, TypeVar

from chaos.history import AgentLost, FaultLanded
from chaos.real.cluster import TIMEOUT_S, Cluster, Replica
from chaos.real.proxies import mesos_link, zookeeper_link
from chaos.real.proxies.link import Fate, Link, Rule
from chaos.real.task_log import TaskLog
from hasched.errors import HaschedError, InvalidInput
from hasched.local.loopback import document_at
from hasched.local.processes import wait_for

T = TypeVar("T")

POINTS = (*zookeeper_link.POINTS, *mesos_link.POINTS)
_FAULT_NAMES = {"pass": "delayed", "drop": "dropped", "cut": "lost", "repeat": "repeated"}


class Held:
    """The first message to reach a point, which waits there until the `with` block ends."""

    def __init__(self, rule: Rule, then: Fate, cluster: Cluster) -> None:
        self._rule = rule
        self._then = then
        self._cluster = cluster

    def wait(self, timeout_s: float = TIMEOUT_S) -> Replica:
        """The replica whose message it is."""
        caught = wait_for(self._rule.caught.copy, f"a message at {self._rule.point!r}", timeout_s)
        return self._cluster.replica(*caught.values())

    def release(self) -> None:
        """Passes, drops or cuts the message now, as `then` says."""
        self._rule.fate = self._then


class Faults:
    def __init__(
        self,
        cluster: Cluster,
        task_log: TaskLog,
        seed: int,
        announce: Callable[[FaultLanded], None],
    ) -> None:
        self.cluster = cluster
        self.task_log = task_log
        self.replicas = cluster.replicas
        self.random = random.Random(seed)
        self._announce = announce

    # Finding and waiting

    def leader(self) -> Replica:
        """Waits until a replica leads and is subscribed to Mesos."""
        return self.cluster.leader()

    def standby(self) -> Replica:
        """Waits until a replica is ready to take over."""

        def ready() -> Replica | None:
            others = [r for r in self.replicas if r.name != self.cluster.latest_epoch().leader]
            return next(filter(Replica.ready, self.random.sample(others, len(others))), None)

        return self.until(ready, "a standby")

    def successor(self, old: Replica) -> Replica:
        """Waits until another replica leads and is subscribed."""
        latest = self.cluster.latest_epoch
        self.until(lambda: latest().leader != old.name, f"a replica to take over from {old.name}")
        return self.leader()

    def until(self, condition: Callable[[], T | None], what: str, timeout_s: float = 0) -> T:
        return wait_for(condition, what, timeout_s or TIMEOUT_S)

    def work(self, seconds: float) -> None:
        """Leaves things as they are for that long, while the clients go on."""
        time.sleep(seconds)

    def expect(self, condition: object, otherwise: str) -> None:
        if not condition:
            raise HaschedError(otherwise)

    def landed(self, name: str, target: str, since: float | None = None) -> None:
        """Records a fault whose effect has been seen."""
        now = time.time()
        fault = FaultLanded(since or now, name, target, now - (since or now))
        self.cluster.history.add(fault)
        self._announce(fault)

    def running(self, job: str) -> str:
        """Waits until a task of the job says that it runs, and gives its ID."""
        return self.until(lambda: self.task_log.live_tasks(job), f"a task of {job} to run")[0]

    # Faults of replicas

    def kill(self, replica: Replica) -> None:
        """SIGKILL. It stays down until `replica.start()`, or the end of the scenario."""
        if replica.alive():
            replica.kill()
            self.landed("SIGKILL", replica.name)

    def terminate(self, replica: Replica) -> None:
        if replica.alive():
            since = time.time()
            replica.terminate()
            self.landed("SIGTERM", replica.name, since)

    @contextmanager
    def frozen(self, replica: Replica) -> Iterator[None]:
        replica.freeze()
        since = time.time()
        try:
            yield
        finally:
            replica.thaw()
            self.landed("SIGSTOP", replica.name, since)

    # Faults of ZooKeeper

    def expire_session(self, replica: Replica) -> None:
        link, since = replica.zookeeper, time.time()
        session = link.session
        link.requests.blocked = True  # or it would take the session straight back
        try:
            self.cluster.observer.end_session(session)
        finally:
            link.requests.blocked = False
        self.until(lambda: link.session != session, f"{replica.name} to open another session")
        self.landed("session expired", replica.name, since)

    @contextmanager
    def zookeeper_down(self, count: Literal[1, 2, 3]) -> Iterator[None]:
        """Kills that many servers, their leader first."""
        ensemble = self.cluster.ensemble
        leader, since = ensemble.leader(), time.time()
        servers = sorted(ensemble.servers, key=lambda server: server is not leader)
        try:
            for server in servers[:count]:
                server.kill()
            if count == 1:
                ensemble.leader()
            else:
                self.until(lambda: not servers[-1].mode(), "ZooKeeper to stop serving")
            yield
        finally:
            ensemble.start()
        self.landed(f"{('leader', 'quorum', 'ensemble')[count - 1]} lost", "ZooKeeper", since)

    # Faults of Mesos

    def fail_master(self) -> None:
        def masters() -> set[str]:
            return {master for r in self.replicas for master in r.mesos.subscriptions}

        known, since = masters(), time.time()
        self.cluster.mesos.fail_master()
        self.until(lambda: masters() - known, "a subscription to the new master")
        self.landed("master failover", "Mesos", since)

    def agent(self, job: str | None = None) -> str:
        """The ID of the agent of one of the job's running tasks, or else of any agent."""
        agent_id = self.task_log.agent_of(self.running(job)) if job else None
        return agent_id or self.random.choice(self.cluster.mesos.agent_ids())

    def restart_agent(self, agent_id: str) -> None:
        since = time.time()
        self.cluster.mesos.restart_agent(agent_id)
        self.landed("agent restarted", agent_id, since)

    @contextmanager
    def agent_frozen(self, agent_id: str) -> Iterator[None]:
        """The block begins once the master has marked the agent unreachable."""
        since = time.time()
        self.cluster.mesos.freeze_agent(agent_id)
        try:
            self.until(lambda: self._is_missed(agent_id), "the master to give the agent up")
            yield
        finally:
            self.cluster.mesos.thaw_agent(agent_id)
        self.landed("agent frozen", agent_id, since)

    def lose_agent(self, agent_id: str) -> None:
        """Kills the agent and its tasks for good."""
        since = time.time()
        self.task_log.lost_agents.add(agent_id)
        self.cluster.mesos.lose_agent(agent_id)
        self.cluster.history.add(AgentLost(since, agent_id))
        self.until(lambda: self._is_missed(agent_id), "the master to give the agent up")
        self.landed("agent lost", agent_id, since)

    def _is_missed(self, agent_id: str) -> bool:
        listing = document_at(f"{self.cluster.mesos.leading_master()}/slaves")
        return bool(listing) and all(agent["id"] != agent_id for agent in listing["slaves"])

    # Faults of a replica's links: `replica.zookeeper`, `replica.mesos` and `replica.peers`

    @contextmanager
    def partitioned(
        self, link: Link, only: Literal["requests", "replies"] | None = None
    ) -> Iterator[None]:
        if only not in (None, "requests", "replies"):
            raise InvalidInput(f"A link carries 'requests' and 'replies', not {only!r}.")
        with self._disturbing(link, f"{only} blocked" if only else "partition"):
            link.requests.blocked, link.replies.blocked = only != "replies", only != "requests"
            yield

    @contextmanager
    def delayed(self, link: Link, seconds: float) -> Iterator[None]:
        with self._disturbing(link, "delay"):
            link.requests.delay_s = link.replies.delay_s = seconds
            yield

    @contextmanager
    def replies_lost(self, link: Link) -> Iterator[None]:
        """Requests arrive. Their replies never do, and at the end the connections break."""
        with self._disturbing(link, "replies lost"):
            link.replies.blocked = True
            yield
            link.cut()

    def cut(self, link: Link) -> None:
        if link.cut():
            self.landed("connections cut", link.name)

    @contextmanager
    def closing_after(self, requests: int) -> Iterator[None]:
        """Closes each connection to a master after so many requests, as a proxy may."""
        links, since = [replica.mesos for replica in self.replicas], time.time()
        for link in links:
            link.requests_per_connection, link.closed_at_limit = requests, 0
        try:
            yield
        finally:
            for link in links:
                link.requests_per_connection = None
        if closed := sum(link.closed_at_limit for link in links):
            self.landed(f"closed after {requests} requests", f"{closed} connections", since)

    @contextmanager
    def _disturbing(self, link: Link, name: str) -> Iterator[None]:
        before, since = link.disturbed, time.time()
        try:
            yield
        finally:
            for direction in (link.requests, link.replies):
                direction.blocked, direction.delay_s = False, 0
            if link.disturbed > before:
                self.landed(name, link.name, since)

    # Faults of single messages, at one of POINTS. `about` narrows them to one job's.

    @contextmanager
    def holding(self, point: str, about: str = "", *, then: Fate = "pass") -> Iterator[Held]:
        """Stops the first such message, so that a replica can be killed at that very point."""
        rule = Rule(point, "hold", about.encode(), only_first=True)
        with self._applying(rule, "held" if then == "pass" else _fault_name(then)):
            held = Held(rule, then, self.cluster)
            try:
                yield held
            finally:
                held.release()

    @contextmanager
    def tampering(
        self, point: str, fate: Fate = "pass", about: str = "", *, delay_s: float = 0
    ) -> Iterator[None]:
        """Each such message is delayed, dropped, repeated, or lost with its connection ("cut")."""
        with self._applying(Rule(point, fate, about.encode(), delay_s), _fault_name(fate)):
            yield

    @contextmanager
    def _applying(self, rule: Rule, fault_name: str) -> Iterator[None]:
        if rule.point not in POINTS:
            raise InvalidInput(
                f"There is no point {rule.point!r}. Choose from: {', '.join(POINTS)}."
            )
        self.cluster.network.rules.append(rule)
        try:
            yield
        finally:
            self.cluster.network.rules.remove(rule)
            if caught := rule.caught.copy():
                victims = ", ".join(sorted({*caught.values()}))
                self.landed(f"{rule.point} {fault_name}", victims, rule.first_caught_at)


def _fault_name(fate: str) -> str:
    if fate not in _FAULT_NAMES:
        raise InvalidInput(f"A message's fate is one of {', '.join(_FAULT_NAMES)}, not {fate!r}.")
    return _FAULT_NAMES[fate]
