"""One simulated cluster, wired together from a seed."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any, TypeVar

from chaos.history import ClockSet, FaultLanded, History, ReplicaBroke
from chaos.recorder import Recorder
from chaos.sim.cluster.ensemble import Ensemble, Znode
from chaos.sim.cluster.kernel import Kernel, Process, Spinning
from chaos.sim.cluster.machine import ROOT, Machine
from chaos.sim.cluster.masters import Interference
from chaos.sim.cluster.mesos import SimulatedMesos
from chaos.sim.cluster.network import Network
from chaos.sim.cluster.zookeeper import SimulatedZooKeeper
from chaos.sim.jobs.clients import Clients
from hasched.ha.log.checksum import decode_znode
from hasched.ha.log.layout import Identity, Store
from hasched.ha.log.log import FRAGMENT_BYTES
from hasched.ha.tuning import Tuning
from hasched.ha.zookeeper.interface import Create, Operation, Put
from hasched.local.mesos.model import Timings
from hasched.proto.store_pb2 import Term
from hasched.scheduler.context import Context
from hasched.scheduler.model.limits import Limits

T = TypeVar("T")

A_WHOLE_MINUTE = 1_800_000_000


class ExpectationFailed(Exception):
    pass


def expect(holds: object, what: str) -> None:
    if not holds:
        raise ExpectationFailed(f"expected {what}")


class World:
    def __init__(
        self, seed: int, *, trace: Callable[[str], None] | None = None, attributes: str = ""
    ) -> None:
        self.rng = rng = random.Random(seed)
        self.kernel = Kernel()
        self.history = History()
        self.recorder = Recorder(self.history)
        self.logged: Counter[str] = Counter()
        self.interference = Interference()
        self.users: list[asyncio.Task[None]] = []  # there is no rest until they have finished
        self.ends_with_teardown = False
        self.users_injecting_faults = 0  # the healing waits for them
        self.commits = 0
        self.identity = Identity("5107e000", "framework")
        self.network = Network(self.kernel, rng, rng.choice([0.0005, 0.002, 0.01]))
        self.ensemble = Ensemble(self.kernel)
        self.ensemble.observers.append(self._observe)
        self.limits = _limits(rng)
        self.tuning = _tuning(rng)
        self.mesos = SimulatedMesos(
            self.kernel,
            self.history,
            self.recorder,
            seed=seed,
            agents=rng.randint(2, 4),
            timings=_timings(rng),
            attributes=attributes,
        )
        # The harness's own process, which holds the script and the clients.
        self.process = Process(self.kernel, "clients", _reraise)
        self.store = Store(SimulatedZooKeeper(self.ensemble, self.network, self.process), ROOT)
        self.clients = Clients(self)
        listed = rng.random() < 0.5
        self.machines = [
            Machine(self, name, rng.uniform(-1, 1), rng.randrange(3) if listed else None)
            for name in "abc"
        ]
        self._trace = trace
        self._clock_offset = 0.0
        self.advance_clocks(A_WHOLE_MINUTE + 50)

    @property
    def wall_clock(self) -> float:
        return self.kernel.now + self._clock_offset

    def advance_clocks(self, seconds: float) -> None:
        """To the next leader, it is as if an outage had lasted so long."""
        self._clock_offset += seconds
        self.history.add(ClockSet(self.kernel.now, self._clock_offset))

    @property
    def leading(self) -> Machine | None:
        """The replica that leads in the latest epoch, frozen or not."""
        node = self.ensemble.tree.get(self.store.epoch)
        term = node and (decode_znode(Term, self.store.epoch, node.data).store_id, node.version)
        leaders = (
            (machine, machine.leader.controller.context)
            for machine in self.machines
            if machine.leader
        )
        return next((machine for machine, c in leaders if (c.store_id, c.epoch) == term), None)

    @property
    def committed(self) -> Context | None:
        """The leader's state, unless it is in the middle of a commit."""
        leader = self.leading.leader if self.leading else None
        return (
            leader.controller.context
            if leader and not leader.controller.context.state.savepoint()
            else None
        )

    def machine(self, name: str) -> Machine:
        return next(machine for machine in self.machines if machine.name == name)

    def play(self, script: Coroutine[Any, Any, object]) -> None:
        """Runs the script to its end, and then ends every process."""
        task = self.process.create_task(script)
        try:
            self.kernel.run(task.done)
            task.result()
        except Spinning as culprit:
            self.history.add(ReplicaBroke(self.kernel.now, str(culprit), "its loop never waits"))
        finally:
            for process in (self.process, *(machine.process for machine in self.machines)):
                process.kill()
            self.kernel.run(lambda: True)

    async def start(self) -> None:
        await self.store.initialise(self.identity)
        for machine in self.machines:
            machine.start()

    def restart_with(self, **limits: Any) -> None:
        self.limits = replace(self.limits, **limits)
        for machine in self.machines:
            machine.kill()
            machine.start()

    async def until(self, what: str, condition: Callable[[], T | None], timeout_s: float = 60) -> T:
        deadline = self.kernel.now + timeout_s
        while not (found := condition()):
            expect(self.kernel.now < deadline, f"{what} within {timeout_s:g} s")
            await asyncio.sleep(0.02)
        return found

    def landed(self, fault: str, target: object = "", lasts_s: float = 0) -> None:
        self.history.add(FaultLanded(self.kernel.now, fault, str(target), lasts_s))
        self.note("fault", fault, {"target": target, "lasts_s": round(lasts_s, 2)})

    def note(self, who: str, what: str, details: dict[str, Any]) -> None:
        self.logged[what] += 1
        for key in ("reason", "cause"):
            if key in details:
                # A cause may begin with the URL of a master, which here is a digit.
                self.logged[f"{what}: {str(details[key]).lstrip('012: ')}"] += 1
        if self._trace:
            pairs = " ".join(f"{key}={value}" for key, value in details.items())
            self._trace(f"{self.kernel.now:9.4f} {who:<7} {what} {pairs}")

    def _observe(self, operation: Operation, node: Znode | None) -> None:
        now, zxid = self.kernel.now, self.ensemble.zxid
        if isinstance(operation, Create) and operation.path.startswith(f"{ROOT}/log/"):
            self.commits += 1
            self.recorder.entry(now, zxid, operation.data)
            self.logged["commit of several entries"] += len(operation.data) > FRAGMENT_BYTES
        elif isinstance(operation, Put) and operation.path == f"{ROOT}/epoch" and node:
            self.recorder.epoch(now, zxid, node.version, operation.data)


def _limits(rng: random.Random) -> Limits:
    """Limits are often tiny, so that slicing, eviction and compaction happen all the time."""
    limits = Limits(
        reviews_per_step=rng.choice([2, 10, 1_000]),
        offers_per_step=rng.choice([1, 200]),
        launches_per_step=rng.choice([1, 3, 500]),
        evictions_per_step=rng.choice([1, 1_000]),
        tasks_per_reconcile=rng.choice([2, 1_000]),
        vacant_ranks_per_run=rng.choice([1, 1_000]),
        versions_per_job=rng.choice([1, 10]),
        instants_per_review=rng.choice([1, 20]),
    )
    if limits.versions_per_job == 1:
        limits = replace(limits, events=30, milestones=5, epochs=2)
    if rng.random() < 0.3:
        limits = replace(
            limits,
            ended_attempts_per_service=1,
            ended_attempts_per_batch_job=3,
            ended_attempts=rng.choice([2, 8]),
            receipts=2,
        )
    return limits


def _tuning(rng: random.Random) -> Tuning:
    return Tuning(
        takeover_after_s=rng.choice([1.0, 1.0, 3.0]),
        mesos_timeout_s=rng.choice([3.0, 8.0]),
        compact_after_bytes=rng.choice([10_000, 10_000, 100_000, 4_000_000]),
        spare_entries=rng.choice([0, 0, 4]),
    )


def _timings(rng: random.Random) -> Timings:
    return Timings(
        heartbeat_interval=3,
        update_resend=rng.choice([1, 10]),
        update_resend_limit=10,
        unreachable_after=rng.choice([2, 4]),
        agent_return_timeout=8,
        master_session=rng.choice([0.5, 3]),
        deposed_master_lingers=rng.choice([3, 10]),
        agent_registration=rng.choice([0.05, 2]),
        executor_start=rng.choice([0.01, 0.3]),
        link_latency=rng.choice([0.001, 0.02]),
    )


def _reraise(error: BaseException) -> None:
    raise error
