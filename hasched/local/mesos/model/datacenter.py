"""The model's entry point, which connects masters, hosts, network links and timers."""

from collections.abc import Mapping, Sequence

from hasched.local.mesos.model.agent.containerizer import Containerizer
from hasched.local.mesos.model.host import AgentSpec, Host
from hasched.local.mesos.model.master.master import Master
from hasched.local.mesos.model.master.records import Registry
from hasched.local.mesos.model.observer import Observer
from hasched.local.mesos.model.outputs import Output
from hasched.local.mesos.model.quorum import MasterHost, Quorum
from hasched.local.mesos.model.resources.inventory import ReservedAmount
from hasched.local.mesos.model.runtime import ProcessState, Runtime, Timings
from hasched.proto import executor_pb2
from hasched.proto.mesos_pb2 import Unavailability
from hasched.proto.scheduler_pb2 import Call


class Datacenter:
    """A whole Mesos cluster. The same seed and the same inputs give the same outputs.

    A driver calls `advance(now)`, gives its inputs, which act at that time, and then carries out
    what `drain()` returns, in order. It comes back by `next_deadline()` at the latest.
    Faults are inputs too: they are methods of the members of `masters` and `hosts`.

    With `pretend`, tasks start no process: `sleep N` ends after N seconds, and all else at once.
    After `trap '' TERM;`, a `sleep` ignores SIGTERM, and so uses all of its grace.
    With `containers`, agents take images and networks, for a caller that only simulates processes.
    With `checkpoints`, the outputs say what to keep on disk for `AgentSpec.saved_tasks`.
    """

    def __init__(
        self,
        agents: Sequence[AgentSpec],
        *,
        now: float = 0,
        seed: int = 0,
        master_ports: Sequence[int] = (5050,),
        timings: Timings | None = None,
        pretend: bool = False,
        containers: bool = False,
        checkpoints: bool = False,
        observer: Observer | None = None,
    ) -> None:
        self._runtime = runtime = Runtime(now, seed, timings or Timings())
        runtime.observer = observer or runtime.observer
        self._containerizer = Containerizer(runtime, pretend=pretend, containers=containers)
        registry = Registry(admitted={spec.agent_id: None for spec in agents if spec.agent_id})
        self._quorum = Quorum(runtime, master_ports, registry, self._announce_master)
        self.masters = self._quorum.master_hosts
        self.hosts = [
            Host(runtime, self._quorum, self._containerizer, index, spec, checkpoints=checkpoints)
            for index, spec in enumerate(agents)
        ]
        for master_host in self.masters:
            master_host.start()

    @property
    def now(self) -> float:
        return self._runtime.now

    @property
    def leader(self) -> MasterHost | None:
        """The master that ZooKeeper names, which may be dead, frozen or still recovering."""
        return self._quorum.elected

    def reservations(self) -> list[ReservedAmount]:
        """All that is reserved, volumes included, by the agents' own records."""
        return [amount for host in self.hosts for amount in host.reservations()]

    def live_tasks(self) -> list[str]:
        """The IDs of the tasks that the master counts as using resources."""
        master = self._live_master()
        return [
            task.id
            for framework in (master.cluster.frameworks.values() if master else ())
            for task in framework.tasks.values()
            if task.resources
        ]

    def advance(self, now: float) -> None:
        self._runtime.advance(now)

    def next_deadline(self) -> float | None:
        return self._runtime.next_deadline()

    def drain(self) -> list[Output]:
        self._runtime.advance(self._runtime.now)
        outputs, self._runtime.outputs = self._runtime.outputs, []
        return outputs

    def submit(
        self, master: int, call: Call, stream_id: str | None = None, *, request: object = None
    ) -> None:
        """POST a call. One `Answered` follows, with `request`, ahead of any event it causes."""
        self.masters[master].submit(request, call, stream_id)

    def submit_executor_call(
        self, host: int, call: executor_pb2.Call, *, request: object = None
    ) -> None:
        """POST an executor's call to its agent. One `Answered` follows, as for `submit`."""
        self.hosts[host].submit(request, call)

    def close_stream(self, stream_id: str) -> None:
        """Tells the masters that a scheduler has closed its stream."""
        for master_host in self.masters:
            if master_host.master:
                master_host.process.run(master_host.master.stream_closed, stream_id)

    def process_exited(self, process: int, returncode: int) -> None:
        """`returncode` is the exit status, or the negated number of the fatal signal."""
        self._containerizer.exited(process, returncode)

    def fetched(self, process: int, problem: str | None = None) -> None:
        self._containerizer.fetched(process, problem)

    def probe_finished(self, probe: int, passed: bool) -> None:
        self._containerizer.probed(probe, passed)

    def teardown(self, framework_id: str) -> bool:
        """Removes a framework. False if no master serves, or the master does not know it."""
        master = self._quorum.serving
        if master is None or master.process.state is not ProcessState.RUNNING:
            return False
        return master.teardown(framework_id)

    def schedule_maintenance(self, windows: Mapping[int, Unavailability]) -> bool:
        """Replace the schedule with these windows, by host. False if no master serves."""
        if master := self._live_master():
            schedule = {self.hosts[host].machine: window for host, window in windows.items()}
            master.process.run(master.maintenance.set_schedule, schedule)
        return master is not None

    def withhold_offers(self) -> bool:
        """Rescind all offers, and make none until the next SUBSCRIBE. False if no master serves."""
        if master := self._live_master():
            master.process.run(master.allocator.withhold)
        return master is not None

    def _live_master(self) -> Master | None:
        """A dead master stays elected until its ZooKeeper session ends."""
        master = self._quorum.serving
        return master if master and master.process.state is not ProcessState.DEAD else None

    def _announce_master(self) -> None:
        for host in self.hosts:
            host.notice_new_master()
