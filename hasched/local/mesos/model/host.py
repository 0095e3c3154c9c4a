"""One machine: its agent, the agent's connection to the masters, and the faults of both.

No pings are sent. The host knows when they would go unanswered, so idle agents cost nothing.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from hasched.local.mesos.model import messages
from hasched.local.mesos.model.agent import executor_api
from hasched.local.mesos.model.agent.agent import Agent
from hasched.local.mesos.model.agent.containerizer import Containerizer
from hasched.local.mesos.model.master.master import Master
from hasched.local.mesos.model.master.records import machine_of
from hasched.local.mesos.model.outputs import Answer, Answered, SavedTask
from hasched.local.mesos.model.quorum import Quorum
from hasched.local.mesos.model.resources.amounts import NOTHING, Resources
from hasched.local.mesos.model.resources.inventory import ReservedAmount, inventory
from hasched.local.mesos.model.runtime import Link, ProcessState, Runtime
from hasched.proto import executor_pb2


@dataclass(frozen=True)
class AgentSpec:
    resources: Resources
    hostname: str = "127.0.0.1"
    port: int = 5051
    # Such as "rack:a;cores:8".
    attributes: str = ""
    # These three are for a host that was part of the cluster before, and has just rebooted.
    agent_id: str | None = None
    saved_tasks: Sequence[SavedTask] = ()
    checkpointed: messages.CheckpointedResources = field(
        default_factory=messages.CheckpointedResources
    )
    has_user: Callable[[str], bool] = lambda _: True


class Host:
    """A fault that does not apply does nothing, so a simulator can pick faults at random."""

    def __init__(
        self,
        runtime: Runtime,
        quorum: Quorum,
        containerizer: Containerizer,
        index: int,
        spec: AgentSpec,
        *,
        checkpoints: bool,
    ) -> None:
        self._runtime = runtime
        self._quorum = quorum
        self.index = index
        agent_id = spec.agent_id or self._new_agent_id()
        info = messages.AgentInfo(
            agent_id, index, spec.hostname, spec.port, spec.resources, spec.attributes
        )
        self._agent = Agent(
            runtime,
            containerizer,
            info,
            spec.checkpointed,
            self._send,
            checkpoints=checkpoints,
            has_user=spec.has_user,
        )
        for saved in spec.saved_tasks:
            self._agent.recover(saved)
        self._unanswered: list[object] = []
        self._master: Master | None = None
        self._to_master = Link(runtime)
        self._to_agent = Link(runtime)
        # Set while pings would go unanswered. A new value restarts the ping timeout.
        self._ping_timer: int | None = None

    @property
    def agent_id(self) -> str:
        return self._agent.state.info.id

    @property
    def info(self) -> messages.AgentInfo:
        return self._agent.state.info

    @property
    def machine(self) -> tuple[str, str]:
        return machine_of(self._agent.state.info)

    @property
    def state(self) -> ProcessState:
        """The state of the agent's process."""
        return self._agent.state.process.state

    def reservations(self) -> list[ReservedAmount]:
        """The reservations that the agent has checkpointed. The master's view may differ."""
        return inventory(self.agent_id, self._agent.reservations.checkpointed.reserved)

    # Calls of executors

    def answer_executor(self, call: executor_pb2.Call) -> Answer:
        """Answers at once. The caller must hold calls back while the agent is not running."""
        return executor_api.answer(self._agent, call)

    def submit(self, request: object, call: executor_pb2.Call) -> None:
        if self.state is ProcessState.DEAD:
            self._runtime.outputs.append(Answered(request, None))
        else:
            self._unanswered.append(request)
            self._agent.state.process.run(self._answer, call)

    def _answer(self, call: executor_pb2.Call) -> None:
        before_its_events = len(self._runtime.outputs)
        answered = Answered(self._unanswered.pop(0), self.answer_executor(call))
        self._runtime.outputs.insert(before_its_events, answered)

    # Faults of the agent and the machine

    def freeze(self) -> None:
        """Stop the agent's process, but not its tasks."""
        self._agent.state.process.freeze()
        self._update_ping_timer()

    def thaw(self) -> None:
        self._agent.state.process.thaw()
        self._update_ping_timer()

    def stop(self) -> None:
        """Kill the agent's process, but not its tasks."""
        if self.state is not ProcessState.DEAD:
            self._die()
            self._close_connection()
            self._update_ping_timer()

    def power_off(
        self, *, lose_tasks: bool = False, lose_id: bool = False, lose_disk: bool = False
    ) -> None:
        """Ends every process on the machine, without telling the master. `start` boots it again.

        Checkpoints are not synced, so the agent may lose its record of tasks, or even its ID.
        Only `lose_disk` takes reservations and volumes too.
        """
        self._die()
        self._to_master.reset()
        if lose_disk:
            self._agent.reservations.keep(NOTHING, ())
        if lose_tasks or lose_id or lose_disk:
            self._agent.lose_tasks()
        self._agent.lose_processes()
        if lose_id or lose_disk:
            self._agent.take_id(self._new_agent_id())
        self._update_ping_timer()

    def reinstall(self, resources: Resources) -> None:
        """Boots the machine as a new agent, with other resources."""
        self.power_off(lose_disk=True)
        self._agent.state.info = replace(self.info, resources=resources)
        self.start()

    def start(self) -> None:
        if self.state is ProcessState.DEAD:
            self._close_connection()
            self._master = None
            self._agent.restart()
            self._follow_leader()
            self._update_ping_timer()

    def _die(self) -> None:
        self._agent.die()
        self._runtime.outputs += [Answered(request, None) for request in self._unanswered]
        self._unanswered.clear()

    # Faults of the network

    def partition(self, *, to_agent: bool = True, to_master: bool = True) -> None:
        """Hold up all messages in these directions until `heal`."""
        if to_agent:
            self._to_agent.cut()
        if to_master:
            self._to_master.cut()
        self._update_ping_timer()

    def heal(self) -> None:
        self._to_master.heal()
        self._to_agent.heal()
        self._update_ping_timer()

    def delay(self, seconds: float) -> None:
        """Set the latency of later messages, both ways."""
        self._to_master.latency = self._to_agent.latency = seconds

    def reset_connection(self) -> None:
        """Drops the messages in flight. Both the master and the agent notice."""
        self._close_connection()
        self._agent.state.process.run(self._agent.register)

    # The operator's actions, which need a running master

    def drain(self, max_grace_seconds: float | None = None, *, mark_gone: bool = False) -> None:
        """Drains the agent, unless its host is in the maintenance schedule."""
        if master := self._quorum.serving:
            order = messages.Drain(max_grace_seconds, mark_gone)
            master.process.run(master.cluster.drain, self.agent_id, order)

    @property
    def is_draining(self) -> bool:
        master = self._quorum.serving
        return master is not None and master.cluster.is_draining(self.agent_id)

    def reactivate(self) -> None:
        """Reactivates a drained agent, once the master has seen all its tasks end."""
        if master := self._quorum.serving:
            master.process.run(master.cluster.reactivate, self.agent_id)

    def mark_gone(self) -> None:
        if master := self._quorum.serving:
            master.process.run(master.cluster.mark_gone, self.agent_id)

    # The connection

    def notice_new_master(self) -> None:
        delay = self._runtime.random.random() * self._runtime.timings.agent_registration
        self._agent.state.process.after(delay, self._follow_leader)

    def _follow_leader(self) -> None:
        if self._quorum.serving not in (None, self._master):
            self._master = self._quorum.serving
            self._agent.register()

    def _close_connection(self) -> None:
        self._to_master.reset()
        self._to_agent.reset()
        self._send(messages.ConnectionClosed(self.index))

    def _send(self, message: messages.FromAgent) -> None:
        if master := self._master:
            self._to_master.send(partial(master.process.run, self._reach_master, master, message))

    def _reach_master(self, master: Master, message: messages.FromAgent) -> None:
        master.cluster.receive(message, partial(self._reply, master))
        if self._ping_timer and isinstance(message, messages.Register):
            self._start_ping_timer()

    def _reply(self, master: Master, message: messages.FromMaster) -> None:
        self._to_agent.send(
            partial(self._agent.state.process.run, self._reach_agent, master, message)
        )

    def _reach_agent(self, master: Master, message: messages.FromMaster) -> None:
        if master is not self._master:
            return
        if isinstance(message, messages.ShutDownAgent):
            self.power_off(lose_id=True)
        else:
            self._agent.receive(message)

    def _update_ping_timer(self) -> None:
        if self.state is ProcessState.RUNNING and not (
            self._to_master.is_cut or self._to_agent.is_cut
        ):
            self._ping_timer = None
        elif self._ping_timer is None:
            self._start_ping_timer()

    def _start_ping_timer(self) -> None:
        self._ping_timer = self._runtime.serial()
        limit = self._runtime.now + self._runtime.timings.unreachable_after
        self._runtime.at(limit, self._time_out, self._ping_timer)

    def _time_out(self, ping_timer: int) -> None:
        """The ping timeout: the master removes the agent, and the agent registers again."""
        if ping_timer == self._ping_timer:
            if master := self._quorum.serving:
                master.process.run(self._mark_unreachable, master, ping_timer)
            self._agent.state.process.run(self._agent.register)

    def _mark_unreachable(self, master: Master, ping_timer: int) -> None:
        # The master may know this host under the ID that it had before a reboot.
        if ping_timer == self._ping_timer and (agent := master.cluster.on_host.get(self.index)):
            master.cluster.mark_unreachable(agent.info.id)

    def _new_agent_id(self) -> str:
        return f"{self._runtime.random.getrandbits(48):012x}-S{self.index}"
