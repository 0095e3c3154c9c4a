"""A leading master's agents, frameworks and tasks, and how it handles agents' messages."""

from collections.abc import Callable

from hasched.local.mesos.model import messages
from hasched.local.mesos.model.master.allocator import Allocator
from hasched.local.mesos.model.master.operations import Operations
from hasched.local.mesos.model.master.records import (
    Agent,
    Framework,
    OrderedIds,
    Registry,
    Task,
    machine_of,
)
from hasched.local.mesos.model.messages import (
    TERMINAL,
    ExecutorReport,
    FrameworkProfile,
    FromAgent,
    FromMaster,
    Reason,
    State,
)
from hasched.local.mesos.model.resources.amounts import NOTHING, Resources
from hasched.local.mesos.model.runtime import Process, Runtime
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.mesos_pb2 import TaskStatus
from hasched.proto.scheduler_pb2 import Event

# What becomes of an agent's operations, by what becomes of its tasks.
_OPERATION_STATES = {
    mesos.TASK_UNREACHABLE: mesos.OPERATION_UNREACHABLE,
    mesos.TASK_GONE_BY_OPERATOR: mesos.OPERATION_GONE_BY_OPERATOR,
}


class ClusterState:
    def __init__(
        self, runtime: Runtime, process: Process, allocator: Allocator, registry: Registry
    ) -> None:
        self._runtime = runtime
        self._allocator = allocator
        self._registry = registry
        self.agents: dict[str, Agent] = {}
        self.frameworks: dict[str, Framework] = {}
        # Not in the registry, so the next master accepts these IDs again.
        self.removed_frameworks: OrderedIds = {}
        self.operations = Operations(
            runtime, process, allocator, self.frameworks, self.removed_frameworks
        )
        self.on_host: dict[int, Agent] = {}
        # By agent ID. Not in the registry, so the next master knows of none.
        self.unreachable_tasks: dict[str, list[Task]] = {}
        # Agents of the last master that have yet to register with this one.
        self._expected = dict(registry.admitted)
        if self._expected:
            process.after(runtime.timings.agent_return_timeout, self._give_up_on_expected)

    def receive(self, message: FromAgent, reply: Callable[[FromMaster], None]) -> None:
        match message:
            case messages.Update():
                self._forward(message)
            case messages.Register():
                self._register(message, reply)
            case messages.OperationEnded(agent_id) if agent_id in self.agents:
                self.operations.ended(self.agents[agent_id], message)
            case messages.FrameworkMessage(agent_id) if agent_id in self.agents:
                self._pass_on(message)
            case messages.ExecutorExited(agent_id) if agent_id in self.agents:
                self._executor_exited(message)
            case messages.ConnectionClosed(host) if host in self.on_host:
                self._disconnect(self.on_host[host])

    # Tasks

    def add_task(
        self, framework: Framework, agent: Agent, task_id: str, resources: Resources, state: State
    ) -> Task:
        task = Task(task_id, framework, agent, resources, state)
        framework.tasks[task_id] = agent.tasks[framework.id, task_id] = task
        return task

    def remove_task(self, task: Task) -> None:
        self._release(task)
        del task.agent.tasks[task.framework.id, task.id]
        if task.state in TERMINAL:
            task.framework.completed_tasks.append(task)
        # A returning agent may have brought a second task of the same ID.
        if task.framework.tasks.get(task.id) is task:
            del task.framework.tasks[task.id]

    def reconcile(self, framework: Framework, task_id: str, agent_id: str) -> None:
        """Sends the task's state as this master knows it. `agent_id` may be empty."""
        unreachable_since, checks = None, messages.NO_CHECK_RESULTS
        if task := framework.tasks.get(task_id):
            agent_id, checks = task.agent.info.id, task.checks
            state, why = task.state, "Latest task state"
        elif agent_id in self._expected if agent_id else self._expected:
            return
        elif agent_id in self.agents:
            state, why = mesos.TASK_GONE, "Task is unknown to the agent"
        elif agent_id in self._registry.unreachable_since:
            unreachable_since = self._registry.unreachable_since[agent_id]
            state, why = mesos.TASK_UNREACHABLE, "Task is unreachable"
        elif agent_id in self._registry.gone:
            state, why = mesos.TASK_GONE_BY_OPERATOR, "Task is gone"
        else:
            state, why = mesos.TASK_UNKNOWN, "Task is unknown"
        reason = TaskStatus.REASON_RECONCILIATION
        message = f"Reconciliation: {why}"
        framework.report(task_id, agent_id, state, reason, message, unreachable_since, checks)

    def reconcile_operation(self, framework: Framework, operation_id: str, agent_id: str) -> None:
        if self.operations.report(framework, operation_id):
            return
        if agent_id in self._expected:
            state, why = mesos.OPERATION_RECOVERING, "Agent has not registered again"
        elif agent_id in self._registry.unreachable_since:
            state, why = mesos.OPERATION_UNREACHABLE, "Agent is unreachable"
        elif agent_id in self._registry.gone:
            state, why = mesos.OPERATION_GONE_BY_OPERATOR, "Agent is gone"
        else:
            state, why = mesos.OPERATION_UNKNOWN, "Operation is unknown"
        framework.report_operation(operation_id, agent_id, state, f"Reconciliation: {why}")

    def _forward(self, update: messages.Update) -> None:
        agent = self.agents.get(update.agent_id)
        framework = self.frameworks.get(update.framework_id)
        if agent is None or framework is None:
            return
        status = update.status
        task_id = status.task_id.value
        framework.unacknowledged[task_id] = update.agent_id
        framework.send(Event(type=Event.UPDATE, update=Event.Update(status=status)))
        # An update is passed on even if its task is unknown, and does not make it known.
        if task := agent.tasks.get((framework.id, task_id)):
            task.state, task.update_uuid = status.state, status.uuid
            task.checks = messages.CheckResults.of(status)
            if update.latest in TERMINAL:
                self._release(task)

    def _release(self, task: Task) -> None:
        if resources := task.resources:
            task.resources = NOTHING
            self._give_back(task.agent, resources)

    def _give_back(self, agent: Agent, resources: Resources) -> None:
        if agent.needs_recount:
            self._allocator.recount(agent)
        else:
            self._allocator.give_back(agent, resources)

    # Custom executors

    def remove_executors(
        self, agent: Agent, should_remove: Callable[[ExecutorReport], bool]
    ) -> None:
        for key in [key for key, executor in agent.executors.items() if should_remove(executor)]:
            self._give_back(agent, agent.executors.pop(key).resources)

    def _executor_exited(self, exited: messages.ExecutorExited) -> None:
        agent = self.agents[exited.agent_id]
        if executor := agent.executors.pop((exited.framework_id, exited.executor_id), None):
            self._give_back(agent, executor.resources)
            failure = Event.Failure(executor_id=executor.info.executor_id, status=exited.status)
            failure.agent_id.value = exited.agent_id
            self.frameworks[exited.framework_id].send(Event(type=Event.FAILURE, failure=failure))

    def _pass_on(self, message: messages.FrameworkMessage) -> None:
        if framework := self.frameworks.get(message.framework_id):
            body = Event.Message(data=message.data)
            body.agent_id.value, body.executor_id.value = message.agent_id, message.executor_id
            framework.send(Event(type=Event.MESSAGE, message=body))

    # Agents that arrive

    def _register(self, message: messages.Register, reply: Callable[[FromMaster], None]) -> None:
        agent_id = message.agent.id
        if agent_id in self._registry.gone:
            reply(messages.ShutDownAgent())
            return
        if agent := self.agents.get(agent_id):
            self._reregister(agent, message)
        elif self._registry.superseded:
            return
        else:
            agent = self._admit(message, reply)
        present = [task.framework.id for task in message.tasks]
        present += [executor.framework.id for executor in message.executors]
        for framework_id in dict.fromkeys(present):
            if framework_id in self.removed_frameworks:
                agent.send(messages.FrameworkRemoved(framework_id))
        agent.connected = True
        if order := self._registry.draining.get(agent_id):
            agent.send(order)
            self.finish_draining(agent)
        else:
            self._allocator.activate(agent)

    def _reregister(self, agent: Agent, message: messages.Register) -> None:
        """The agent was never removed, so the master trusts its own list of tasks."""
        reported = {(report.framework.id, report.task_id) for report in message.tasks}
        missing = [task for key, task in agent.tasks.items() if key not in reported]
        running = {_executor_key(executor) for executor in message.executors}
        self.remove_executors(agent, lambda executor: _executor_key(executor) not in running)
        operations = self.operations.registered(agent, message.checkpointed)
        tasks = [(task.framework.profile, task.id) for task in missing]
        agent.send(messages.Registered(tasks, operations))
        for key, task in agent.tasks.items():
            if task.kill_requested and key in reported:
                agent.send(messages.Kill(task.framework.profile, task.id))

    def _admit(self, message: messages.Register, reply: Callable[[FromMaster], None]) -> Agent:
        info = message.agent
        if predecessor := self.on_host.get(info.host):
            why = "A new agent registered at the same address"
            self._remove(predecessor.info.id, mesos.TASK_LOST, TaskStatus.REASON_AGENT_REMOVED, why)
        agent = Agent(info, reply, unavailability=self._registry.schedule.get(machine_of(info)))
        agent.set_reserved(message.checkpointed.reserved)
        agent.free = agent.total
        self.agents[info.id] = self.on_host[info.host] = agent
        for report in message.tasks:
            if report.framework.id not in self.removed_frameworks:
                self._adopt(agent, report)
        for executor in message.executors:
            if executor.framework.id not in self.removed_frameworks:
                self._recover_framework(executor.framework)
                agent.executors[_executor_key(executor)] = executor
                agent.mark_used(executor.resources)
        self._expected.pop(info.id, None)
        self._registry.unreachable_since.pop(info.id, None)
        self.unreachable_tasks.pop(info.id, None)
        self._registry.admitted[info.id] = None
        agent.send(messages.Registered([], self.operations.registered(agent, message.checkpointed)))
        return agent

    def _recover_framework(self, profile: FrameworkProfile) -> Framework:
        if profile.id not in self.frameworks:
            self.frameworks[profile.id] = Framework(self._runtime, profile)
        return self.frameworks[profile.id]

    def _adopt(self, agent: Agent, report: messages.TaskReport) -> None:
        framework = self._recover_framework(report.framework)
        resources = NOTHING if report.latest in TERMINAL else report.resources
        agent.mark_used(resources)
        task = self.add_task(framework, agent, report.task_id, resources, report.latest)
        task.info = report.info
        task.checks = report.checks
        if update := report.oldest_unacknowledged:
            task.state, task.update_uuid = update.state, update.uuid
        if agent.info.id not in self._expected:
            reason = TaskStatus.REASON_AGENT_REREGISTERED
            why = "The agent is back"
            framework.report(task.id, agent.info.id, report.latest, reason, why, None, task.checks)

    # Agents that leave

    def mark_unreachable(self, agent_id: str) -> None:
        if agent_id in self._registry.admitted and not self._registry.superseded:
            self._registry.unreachable_since[agent_id] = self._runtime.now
            if agent := self.agents.get(agent_id):
                live = [task for task in agent.tasks.values() if task.state not in TERMINAL]
                self.unreachable_tasks[agent_id] = live
            why = "The agent does not answer"
            self._remove(agent_id, mesos.TASK_UNREACHABLE, TaskStatus.REASON_AGENT_REMOVED, why)

    def mark_gone(self, agent_id: str) -> None:
        self._registry.gone[agent_id] = None
        self._registry.draining.pop(agent_id, None)
        self._registry.unreachable_since.pop(agent_id, None)
        self.unreachable_tasks.pop(agent_id, None)
        if agent := self.agents.get(agent_id):
            agent.send(messages.ShutDownAgent())
        reason = TaskStatus.REASON_AGENT_REMOVED_BY_OPERATOR
        self._remove(agent_id, mesos.TASK_GONE_BY_OPERATOR, reason, "The agent was marked gone")

    def knows(self, agent_id: str) -> bool:
        return agent_id in self._registry.admitted or agent_id in self._registry.unreachable_since

    def is_gone(self, agent_id: str) -> bool:
        return agent_id in self._registry.gone

    def drain(self, agent_id: str, order: messages.Drain) -> str | None:
        """Returns the reason if the master refuses, and otherwise None."""
        if not self.knows(agent_id):
            return "Unknown agent"
        agent = self.agents.get(agent_id)
        if agent and agent.unavailability is not None:
            return "An agent in the maintenance schedule cannot be drained"
        self._registry.draining[agent_id] = order
        if agent:
            self._deactivate(agent)
            agent.send(order)
            self.finish_draining(agent)
        return None

    def is_draining(self, agent_id: str) -> bool:
        return agent_id in self._registry.draining

    def finish_draining(self, agent: Agent) -> None:
        order = self._registry.draining.get(agent.info.id)
        if order and order.mark_gone and not agent.tasks and not agent.operations:
            self.mark_gone(agent.info.id)

    def reactivate(self, agent_id: str) -> str | None:
        """Returns the reason if the master refuses, and otherwise None."""
        if agent_id not in self._registry.draining:
            return "Agent is not deactivated"
        agent = self.agents.get(agent_id)
        if agent is None or agent.tasks or agent.operations:
            return "Agent is still in the DRAINING state"
        del self._registry.draining[agent_id]
        if agent.connected:
            self._allocator.activate(agent)
        return None

    def _deactivate(self, agent: Agent) -> None:
        self._allocator.deactivate(agent)
        for framework in self.frameworks.values():
            framework.rescind_inverse_offer(agent.info.id)

    def _give_up_on_expected(self) -> None:
        for agent_id in list(self._expected):
            self.mark_unreachable(agent_id)

    def _disconnect(self, agent: Agent) -> None:
        agent.connected = False
        self._deactivate(agent)
        reason, why = TaskStatus.REASON_AGENT_DISCONNECTED, "The agent disconnected"
        for task in list(agent.tasks.values()):
            if not task.framework.profile.info.checkpoint:
                task.framework.report(task.id, agent.info.id, mesos.TASK_LOST, reason, why)
                self.remove_task(task)
        self.remove_executors(agent, lambda executor: not executor.framework.info.checkpoint)

    def _remove(self, agent_id: str, state: State, reason: Reason, why: str) -> None:
        """Removes the agent and its tasks. Pending kills of those tasks are lost."""
        self._registry.admitted.pop(agent_id, None)
        self._expected.pop(agent_id, None)
        if agent := self.agents.pop(agent_id, None):
            del self.on_host[agent.info.host]
            self.operations.agent_removed(agent, _OPERATION_STATES.get(state), why)
            since = self._registry.unreachable_since.get(agent_id)
            for task in list(agent.tasks.values()):
                task.framework.report(task.id, agent_id, state, reason, why, since)
                task.framework.unacknowledged.pop(task.id, None)
                self.remove_task(task)
            self._deactivate(agent)
        failure = Event.Failure(agent_id=mesos.AgentID(value=agent_id))
        for framework in self.frameworks.values():
            framework.send(Event(type=Event.FAILURE, failure=failure))


def _executor_key(executor: ExecutorReport) -> tuple[str, str]:
    return executor.framework.id, executor.info.executor_id.value
