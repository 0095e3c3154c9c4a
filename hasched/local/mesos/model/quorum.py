"""The masters as a group: their processes, their election and their faults."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from hasched.local.mesos.model.master.master import Master
from hasched.local.mesos.model.master.records import Registry
from hasched.local.mesos.model.messages import VERSION
from hasched.local.mesos.model.outputs import Answer, Answered, LeaderChanged, MasterChanged
from hasched.local.mesos.model.resources.attributes import MASTERS_DOMAIN
from hasched.local.mesos.model.runtime import Process, ProcessState, Runtime
from hasched.proto.mesos_pb2 import Address, MasterInfo
from hasched.proto.scheduler_pb2 import Call

_LOOPBACK = "127.0.0.1"
_PACKED_LOOPBACK = 0x0100007F


class _Session(NamedTuple):
    master_host: "MasterHost"
    process: Process
    info: MasterInfo


class Quorum:
    """The election in ZooKeeper: the oldest session leads, even if its master is dead."""

    def __init__(
        self,
        runtime: Runtime,
        ports: Sequence[int],
        registry: Registry,
        on_new_master: Callable[[], None],
    ) -> None:
        self._runtime = runtime
        self._registry = registry
        self._on_new_master = on_new_master
        self._sessions: list[_Session] = []
        # The elected master, once it has recovered.
        self.serving: Master | None = None
        self.master_hosts = [
            MasterHost(runtime, self, index, port) for index, port in enumerate(ports)
        ]

    @property
    def elected(self) -> "MasterHost | None":
        return self._sessions[0].master_host if self._sessions else None

    def leads(self, process: Process) -> bool:
        return bool(self._sessions) and self._sessions[0].process is process

    def has_session(self, process: Process) -> bool:
        return any(session.process is process for session in self._sessions)

    def join(self, master_host: "MasterHost", info: MasterInfo) -> None:
        self._sessions.append(_Session(master_host, master_host.process, info))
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
            self._runtime.outputs.append(LeaderChanged(None, None))
            return
        master_host, process, info = self._sessions[0]
        self._runtime.outputs.append(LeaderChanged(master_host.index, info))
        process.after(
            self._runtime.timings.master_recovery, self._recovered, master_host, process, info
        )

    def _recovered(self, master_host: "MasterHost", process: Process, info: MasterInfo) -> None:
        if self.leads(process):
            self.serving = master_host.master = Master(self._runtime, process, info, self._registry)
            self._on_new_master()


class MasterHost:
    """One master's address, and the processes that run there one after another."""

    def __init__(self, runtime: Runtime, quorum: Quorum, index: int, port: int) -> None:
        self._runtime = runtime
        self._quorum = quorum
        self.index = index
        self.port = port
        self.process = Process(runtime)
        self.process.kill()
        # Present while this process believes that it leads, and has recovered.
        self.master: Master | None = None
        self._session_timers = 0
        self._unanswered: list[object] = []

    @property
    def state(self) -> ProcessState:
        return self.process.state

    # Requests

    def refusal(self) -> Answer:
        """The answer to any request while there is no `master` here."""
        if self._quorum.elected is None:
            return Answer(503, "No leader elected")
        if self._quorum.leads(self.process):
            return Answer(503, "Master has not finished recovery")
        return Answer(307, leader=self._quorum.elected.index)

    def submit(self, request: object, call: Call, stream_id: str | None) -> None:
        if self.state is ProcessState.DEAD:
            self._runtime.outputs.append(Answered(request, None))
        else:
            self._unanswered.append(request)
            self.process.run(self._answer, call, stream_id)

    def _answer(self, call: Call, stream_id: str | None) -> None:
        before_its_events = len(self._runtime.outputs)
        answer = self.master.call(call, stream_id) if self.master else self.refusal()
        self._runtime.outputs.insert(before_its_events, Answered(self._unanswered.pop(0), answer))

    # Faults. Each does nothing where it does not apply.

    def start(self) -> None:
        """Start a new process, which has a new ID and knows no framework and no task."""
        if self.state is not ProcessState.DEAD:
            return
        self.process = Process(self._runtime)
        info = MasterInfo(
            id=str(self._runtime.uuid()),
            ip=_PACKED_LOOPBACK,
            port=self.port,
            pid=f"master@{_LOOPBACK}:{self.port}",
            hostname=_LOOPBACK,
            version=VERSION,
            address=Address(hostname=_LOOPBACK, ip=_LOOPBACK, port=self.port),
            domain=MASTERS_DOMAIN,
        )
        self._runtime.outputs.append(MasterChanged(self.index))
        self._quorum.join(self, info)

    def kill(self) -> None:
        if self.state is ProcessState.DEAD:
            return
        self.process.kill()
        if self.master:
            self.master.end_streams()
        self.master = None
        self._runtime.outputs += [Answered(request, None) for request in self._unanswered]
        self._unanswered.clear()
        self._start_session_timer()

    def freeze(self) -> None:
        if self.state is ProcessState.RUNNING:
            self.process.freeze()
            self._start_session_timer()

    def thaw(self) -> None:
        """A master whose session has expired acts as the leader for a while, and then restarts."""
        if self.state is not ProcessState.FROZEN:
            return
        self._session_timers += 1
        self._runtime.outputs.append(MasterChanged(self.index))
        self.process.thaw()
        if not self._quorum.has_session(self.process):
            self.process.after(self._runtime.timings.deposed_master_lingers, self._restart)

    def _restart(self) -> None:
        self.kill()
        self.start()

    def _start_session_timer(self) -> None:
        self._runtime.outputs.append(MasterChanged(self.index))
        self._session_timers += 1
        expiry = self._runtime.now + self._runtime.timings.master_session
        self._runtime.at(expiry, self._end_session, self.process, self._session_timers)

    def _end_session(self, process: Process, session_timers: int) -> None:
        if process.state is ProcessState.DEAD or session_timers == self._session_timers:
            self._quorum.expire(process)
