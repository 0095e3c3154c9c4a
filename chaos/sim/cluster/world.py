"""One simulated cluster: three machines that run replicas, and the script that drives the run."""

import asyncio
import hashlib
from abc import ABC
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from chaos.history import ReplicaBroke, StateSeen
from chaos.recorder import Recorder
from chaos.sim.cluster.infrastructure import ROOT, Infrastructure, Trace
from chaos.sim.cluster.kernel import Process, Spinning
from chaos.sim.cluster.machine import Machine, Program
from chaos.sim.cluster.zookeeper import SimulatedZooKeeper
from hasched.ha.log.checksum import decode_znode
from hasched.ha.log.layout import Identity, Store
from hasched.ha.log.log import Log
from hasched.proto.store_pb2 import Term

T = TypeVar("T")


class ExpectationFailed(Exception):
    pass


def expect(holds: object, what: str) -> None:
    if not holds:
        raise ExpectationFailed(f"expected {what}")


class World(Infrastructure, Program, ABC):
    """A subclass says which application the replicas run."""

    def __init__(
        self, seed: int, recorder: Recorder, trace: Trace | None = None, attributes: str = ""
    ) -> None:
        super().__init__(seed, recorder, trace, attributes)
        self.identity = Identity("5107e000", "framework")
        # The harness's own process, which holds the script and the clients.
        self.process = Process(self.kernel, "clients", _reraise)
        self.store = Store(SimulatedZooKeeper(self.ensemble, self.network, self.process), ROOT)
        rng, is_listed = self.rng, self.rng.random() < 0.5
        self.machines = [
            Machine(self, self, name, rng.uniform(-1, 1), rng.randrange(3) if is_listed else None)
            for name in "abc"
        ]

    @property
    def leading(self) -> Machine | None:
        """The machine whose replica leads in the latest epoch, frozen or not."""
        node = self.ensemble.tree.get(self.store.epoch)
        term = node and (decode_znode(Term, self.store.epoch, node.data).store_id, node.version)
        leaders = ((each, each.leader) for each in self.machines if each.leader)
        return next(
            (each for each, it in leaders if (it.identity.store_id, it.epoch) == term), None
        )

    @property
    def frameworks(self) -> list[str]:
        """Those that the leading master lists."""
        host = self.mesos.datacenter.leader
        return list(host.master.cluster.frameworks) if host and host.master else []

    def record_states(self) -> None:
        """Notes what each replica holds, unless it is in the middle of a commit."""
        for machine in self.machines:
            log = machine.replica.log if machine.replica else None
            if log and not log.state.savepoint() and log.identity == self.identity:
                self.record_state(self.kernel.now, machine.name, log)

    def record_state(self, at: float, holder: str, log: Log[Any]) -> None:
        rows = sorted((change.table, change.key, change.record) for change in log.state.export())
        digest = hashlib.blake2b(repr(rows).encode(), digest_size=8).hexdigest()
        self.history.add(StateSeen(at, holder, log.position, digest))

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

    async def until(self, what: str, condition: Callable[[], T | None], timeout_s: float = 60) -> T:
        deadline = self.kernel.now + timeout_s
        while not (found := condition()):
            expect(self.kernel.now < deadline, f"{what} within {timeout_s:g} s")
            await asyncio.sleep(0.02)
        return found


def _reraise(error: BaseException) -> None:
    raise error
