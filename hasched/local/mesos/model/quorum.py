"""The masters as a group: their processes, their election and their faults."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from hasched.local.mesos.model.master.master import Master
from hasched.local.mesos.model.master.records import Registry
from hasched.local.mesos.model.messages import VERSION
from hasched.local.mesos.model.outputs import Answer, Answered, LeaderChanged, MasterChanged
from hasched.local.mesos.model.resources.attributes import MASTERS_DOMAIN
from hasched.local.mesos.model.runtime import Life, Process, World
from hasched.proto.mesos_pb2 import Address, MasterInfo
from hasched.proto.scheduler_pb2 import Call

_LOOPBACK = "127.0.0.1"
_PACKED_LOOPBACK = 0x0100007F


class _Session(NamedTuple):
    seat: "Seat"
    process: Process
    info: MasterInfo


class Quorum:
    """The election in ZooKeeper: the oldest session leads, even if its master is dead."""

    def __init__(
        self,
        world: World,
        ports: Sequence[int],
        registry: Registry,
        on_new_master: Callable[[], None],
    ) -> None:
        self._world = world
        self._registry = registry
        self._on_new_master = on_new_master
        self._sessions: list[_Session] = []
        # The elected master, once it has recovered.
        self.serving: Master | None = None
        self.seats = [Seat(world, self, index, port) for index, port in enumerate(ports)]

    @property
    def elected(self) -> "Seat | None":
        return self._sessions[0].seat if self._sessions else None

    def leads(self, process: Process) -> bool:
        return bool(self._sessions) and self._sessions[0].process is process

    def has_session(self, process: Process) -> bool:
        return any(session.process is process for session in self._sessions)

    def join(self, seat: "Seat", info: MasterInfo) -> None:
        self._sessions.append(_Session(seat, seat.process, info))
        if len(self._sessions) == 1:
            self._elect()

    def expire(self, process: Process) -> None:
        led = self.leads(process)
        self._sessions = [session for session in self._sessions if session.process is not process]
        if led:
            self._registry = self._registry.take_over()
            self.serving = None
            self._elect()

    def _elect(self) -> None:
        if not self._sessions:
            self._world.outputs.append(LeaderChanged(None, None))
            return
        seat, process, info = self._sessions[0]
        self._world.outputs.append(LeaderChanged(seat.index, info))
        process.after(self._world.timings.master_recovery, self._recovered, seat, process, info)

    def _recovered(self, seat: "Seat", process: Process, info: MasterInfo) -> None:
        if self.leads(process):
            self.serving = seat.master = Master(self._world, process, info, self._registry)
            self._on_new_master()


class Seat:
    """One master's address, and the processes that run there one after another."""

    def __init__(self, world: World, quorum: Quorum, index: int, port: int) -> None:
        self._world = world
        self._quorum = quorum
        self.index = index
        self.port = port
        self.process = Process(world)
        self.process.kill()
        # Present while this process believes that it leads, and has recovered.
        self.master: Master | None = None
        self._session_timers = 0
        self._unanswered: list[object] = []

    @property
    def life(self) -> Life:
        return self.process.life

    # Requests

    def refusal(self) -> Answer:
        """The answer to any request while there is no `master` here."""
        if self._quorum.elected is None:
            return Answer(503, "No leader elected")
        if self._quorum.leads(self.process):
            return Answer(503, "Master has not finished recovery")
        return Answer(307, leader=self._quorum.elected.index)

    def submit(self, request: object, call: Call, stream_id: str | None) -> None:
        if self.life is Life.DEAD:
            self._world.outputs.append(Answered(request, None))
        else:
            self._unanswered.append(request)
            self.process.run(self._answer, call, stream_id)

    def _answer(self, call: Call, stream_id: str | None) -> None:
        before_its_events = len(self._world.outputs)
        answer = self.master.call(call, stream_id) if self.master else self.refusal()
        self._world.outputs.insert(before_its_events, Answered(self._unanswered.pop(0), answer))

    # Faults. Each does nothing where it does not apply.

    def start(self) -> None:
        """Start a new process, which has a new ID and knows no framework and no task."""
        if self.life is not Life.DEAD:
            return
        self.process = Process(self._world)
        info = MasterInfo(
            id=str(self._world.uuid()),
            ip=_PACKED_LOOPBACK,
            port=self.port,
            pid=f"master@{_LOOPBACK}:{self.port}",
            hostname=_LOOPBACK,
            version=VERSION,
            address=Address(hostname=_LOOPBACK, ip=_LOOPBACK, port=self.port),
            domain=MASTERS_DOMAIN,
        )
        self._world.outputs.append(MasterChanged(self.index))
        self._quorum.join(self, info)

    def kill(self) -> None:
        if self.life is Life.DEAD:
            return
        self.process.kill()
        if self.master:
            self.master.end_streams()
        self.master = None
        self._world.outputs += [Answered(request, None) for request in self._unanswered]
        self._unanswered.clear()
        self._start_session_timer()

    def freeze(self) -> None:
        if self.life is Life.RUNNING:
            self.process.freeze()
            self._start_session_timer()

    def thaw(self) -> None:
        """A master whose session has expired acts as the leader for a while, and then restarts."""
        if self.life is not Life.FROZEN:
            return
        self._session_timers += 1
        self._world.outputs.append(MasterChanged(self.index))
        self.process.thaw()
        if not self._quorum.has_session(self.process):
            self.process.after(self._world.timings.deposed_master_lingers, self._restart)

    def _restart(self) -> None:
        self.kill()
        self.start()

    def _start_session_timer(self) -> None:
        self._world.outputs.append(MasterChanged(self.index))
        self._session_timers += 1
        expiry = self._world.now + self._world.timings.master_session
        self._world.at(expiry, self._end_session, self.process, self._session_timers)

    def _end_session(self, process: Process, session_timers: int) -> None:
        if process.life is Life.DEAD or session_timers == self._session_timers:
            self._quorum.expire(process)
