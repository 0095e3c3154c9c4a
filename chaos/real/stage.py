"""What a scenario of the job scheduler can do: give the cluster work, and inject `Faults`."""

import itertools
import time
from collections.abc import Callable
from threading import Thread
from typing import Any

from chaos import workload
from chaos.history import DemandHeld, FaultLanded, HostListed, Step
from chaos.judge.sharing.evictions import QUIET_S
from chaos.real.clients import Clients
from chaos.real.cluster import TIMEOUT_S, Cluster
from chaos.real.faults import Faults
from chaos.real.task_log import TaskLog
from hasched.local.loopback import ask, document_at
from hasched.local.mesos import DEFAULT_RESOURCES, parse_agent_resources

AGENT_CPUS = parse_agent_resources(DEFAULT_RESOURCES).total("cpus") / 1000


class Stage(Faults):
    def __init__(
        self,
        cluster: Cluster,
        clients: Clients,
        task_log: TaskLog,
        seed: int,
        announce: Callable[[FaultLanded], None],
    ) -> None:
        super().__init__(cluster, task_log, seed, announce)
        self._clients = clients
        self._keys = (f"scenario-{number}" for number in itertools.count())
        self._unconfirmed: list[tuple[Step, Thread]] = []

    def submit(self, name: str, *, wait: bool = True, **keys: Any) -> None:
        """`keys` are those of `chaos.workload.job`: with `seconds`, it is a batch job."""
        short, _, namespace = name.partition("@")
        keys |= {"namespace": namespace} if namespace else {}
        self.ask("apply", name, spec=workload.job(short, self.task_log.command, **keys), wait=wait)

    def define(self, namespace: str, **keys: Any) -> None:
        self.ask("define", "", spec={"name": namespace, **keys})

    def hold_demand(self) -> None:
        """Asks for nothing for a while. The judge then looks at guarantees and late evictions."""
        mesos, history, since = self.cluster.mesos, self.cluster.history, time.time()
        for agent in mesos.agent_ids():
            rack = mesos.attributes(agent).removeprefix("rack:")
            history.add(HostListed(since, mesos.hostname(agent), rack, AGENT_CPUS))
        self.work(QUIET_S + 1)
        history.add(DemandHeld(time.time(), since))

    def ask(self, action: Any, job: str, *, wait: bool = True, **details: Any) -> None:
        """Any `chaos.history.Step`, such as `ask("scale", "web", instances=3)`."""
        step = Step(next(self._keys), action, job, **details)
        self._unconfirmed.append((step, self._clients.send(step)))
        if wait:
            self._confirm(*self._unconfirmed.pop())

    def confirm_requests(self) -> None:
        """Checks the requests sent with `wait=False`, since a refused one has tested nothing."""
        while self._unconfirmed:
            self._confirm(*self._unconfirmed.pop())

    def _confirm(self, step: Step, sending: Thread) -> None:
        sending.join(TIMEOUT_S)
        status = self._clients.status_of(step)
        answer = f"was answered {status}" if status else "got no answer"
        self.expect(status and status < 300, f"The request to {step.action} {step.job} {answer}.")

    def succeeds(self, job: str, timeout_s: float = 0) -> None:
        def outcome() -> str | None:
            self.work(0.2)
            state = document_at(f"{self.leader().url}/v1/jobs/{job}").get("state")
            return state if state in ("succeeded", "failed", "stopped") else None

        state = self.until(outcome, f"{job} to end", timeout_s)
        self.expect(state == "succeeded", f"{job} should have succeeded, and has {state}.")

    def hand_over(self) -> None:
        since, leader = time.time(), self.cluster.leader(subscribed=False)
        if ask("POST", f"{leader.url}/v1/cluster/handover", timeout=10):
            self.landed("handover", leader.name, since)
