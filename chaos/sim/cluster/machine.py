"""A simulated machine, on which production replicas start and die, one at a time."""

import asyncio
import re
import traceback
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from typing import Any, cast

from structlog.typing import FilteringBoundLogger

from chaos.history import ReplicaBroke, StoreRestored
from chaos.sim.cluster.infrastructure import ROOT, Infrastructure
from chaos.sim.cluster.kernel import Process
from chaos.sim.cluster.masters import SimulatedMasters
from chaos.sim.cluster.zookeeper import SimulatedZooKeeper
from hasched.ha.application import Application
from hasched.ha.election.peer_monitor import PRESENCE_INTERVAL_S
from hasched.ha.election.peers import PeerStatus
from hasched.ha.log.layout import Store
from hasched.ha.replica.dependencies import Dependencies
from hasched.ha.replica.leader import Leader
from hasched.ha.replica.replica import Replica
from hasched.ha.zookeeper.interface import NoAnswer, StoreError
from hasched.proto.store_pb2 import Candidate

RETIRE_TIMEOUT_S = 2.0
# A replica logs these only if it has a bug, whatever the faults.
_ERROR_LINES = ("job set aside", "request failed", "webhook delivery broke")


AnyReplica = Replica[Any, Any]


class Program(ABC):
    """What the machines run, and how they find one another."""

    @abstractmethod
    def new_application(
        self, machine: "Machine", dependencies: Dependencies
    ) -> Application[Any, Any]: ...

    @abstractmethod
    def replica_loaded(self, machine: "Machine", replica: AnyReplica) -> None:
        """Called just before the replica runs."""

    @abstractmethod
    def machine(self, name: str) -> "Machine": ...


class Machine:
    def __init__(
        self,
        world: Infrastructure,
        program: Program,
        name: str,
        clock_skew_s: float,
        listed_first: int | None,
    ) -> None:
        self.name = name
        self.replica: AnyReplica | None = None
        self._world = world
        self._program = program
        self._clock_skew_s = clock_skew_s
        self._listed_first = listed_first
        self._starts = 0
        self.process = Process(world.kernel, name, self._broke)
        self.process.kill()

    @property
    def leader(self) -> Leader[Any, Any] | None:
        return self.replica.leader if self.replica else None

    def wall_clock(self) -> float:
        return self._world.wall_clock + self._clock_skew_s

    def start(self) -> None:
        if self.process.alive:
            return
        world = self._world
        self._starts += 1
        self.process = process = Process(world.kernel, self.name, self._broke)
        self.zookeeper = SimulatedZooKeeper(world.ensemble, world.network, process)
        self.masters = SimulatedMasters(
            world.mesos,
            world.network,
            world.recorder,
            world.interference,
            process,
            listed_first=self._listed_first,
        )
        dependencies = Dependencies(
            me=Candidate(start_id=f"{self.name}#{self._starts}", name=self.name, url=self.name),
            store=Store(self.zookeeper, ROOT),
            masters=self.masters,
            peers=_Peers(world, self._program, process),
            tuning=world.tuning,
            wall_clock=self.wall_clock,
            logger=cast(FilteringBoundLogger, _Logger(world, process)),
        )
        application = self._program.new_application(self, dependencies)
        process.create_task(self._live(process, dependencies, application))

    def kill(self) -> None:
        if self.process.alive:
            self.process.kill()
            self.replica = None
            self._world.network.hang_up(self.name)

    def terminate(self) -> None:
        async def retire(replica: AnyReplica) -> None:
            try:
                async with asyncio.timeout(RETIRE_TIMEOUT_S):
                    await replica.retire()
            except TimeoutError:
                pass
            self.kill()

        if self.replica:
            self.process.create_task(retire(self.replica))
        else:
            self.kill()

    async def _live(
        self, process: Process, dependencies: Dependencies, application: Application[Any, Any]
    ) -> None:
        try:
            while self.replica is None:
                try:
                    self.replica = await Replica.load(dependencies, application)
                except NoAnswer:
                    await asyncio.sleep(0.1)
                except StoreError:
                    if not self._world.history.of(StoreRestored):
                        raise
                    await asyncio.sleep(1)  # it exits, and its service manager starts it again
            self._program.replica_loaded(self, self.replica)
            await self.replica.run()
        except Exception as error:
            if process.alive:
                self._broke(error)
                self.kill()

    def _broke(self, error: BaseException) -> None:
        cause = "".join(traceback.format_exception(error))
        self._world.history.add(ReplicaBroke(self._world.kernel.now, self.name, cause))


class _Peers:
    def __init__(self, world: Infrastructure, program: Program, process: Process) -> None:
        self._program = program
        self._world = world
        self._process = process

    async def listen_to(self, peer: Candidate) -> AsyncGenerator[PeerStatus]:
        network, machine = self._world.network, self._program.machine(peer.url)
        inbox: asyncio.Queue[PeerStatus | None] = asyncio.Queue()
        connection = network.connect(self._process, machine.name, lambda: inbox.put_nowait(None))

        def send_status(server: Process, replica: AnyReplica) -> None:
            if connection.is_open and server.alive:
                connection.reply(inbox.put_nowait, replica.presence)
                server.call_later(PRESENCE_INTERVAL_S, send_status, server, replica)

        def accept() -> None:
            if machine.replica:
                machine.process.call_soon(send_status, machine.process, machine.replica)
            else:
                connection.hang_up()

        connection.request(accept)
        try:
            while presence := await inbox.get():
                yield presence
        finally:
            connection.close()


class _Logger:
    """Sends a replica's log to the trace, and counts each kind of line as a branch taken."""

    def __init__(self, world: Infrastructure, process: Process) -> None:
        self._world = world
        self._process = process

    def bind(self, **_: Any) -> "_Logger":
        return self

    def info(self, event: str, **details: Any) -> None:
        world, name = self._world, self._process.name
        if self._process.alive:
            world.note(name, event, details)
            if event in _ERROR_LINES or self._is_damage(str(details.get("cause"))):
                world.history.add(ReplicaBroke(world.kernel.now, name, f"{event}: {details}"))

    warning = info

    def _is_damage(self, cause: str) -> bool:
        """A read can find a node missing just before a restore creates the whole store."""
        is_top_node = re.search(rf"{ROOT}/[\w-]+ is missing", cause)
        return "damaged" in cause and not (is_top_node and self._world.history.of(StoreRestored))
