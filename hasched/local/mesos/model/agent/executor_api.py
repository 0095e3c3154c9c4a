"""How an agent answers the calls of custom executors."""

from hasched.local.mesos.model.agent.agent import Agent
from hasched.local.mesos.model.agent.custom_executor import Phase
from hasched.local.mesos.model.messages import UUID_BYTES
from hasched.local.mesos.model.outputs import Answer
from hasched.proto import mesos_pb2 as mesos
from hasched.proto.executor_pb2 import Call
from hasched.proto.mesos_pb2 import TaskStatus

_ACCEPTED = Answer(202)
_BODIES = {Call.SUBSCRIBE: "subscribe", Call.UPDATE: "update", Call.MESSAGE: "message"}


def answer(agent: Agent, call: Call) -> Answer:
    if problem := _problem(call):
        return Answer(400, f"Invalid call: {problem}")
    if call.type == Call.HEARTBEAT:
        return _ACCEPTED
    if agent.state.recovering and call.type != Call.SUBSCRIBE:
        return Answer(503, "Agent has not finished recovery")
    executor = agent.executors.get((call.framework_id.value, call.executor_id.value))
    if executor is None:
        return Answer(400, "Executor cannot be found")
    if call.type == Call.SUBSCRIBE:
        return Answer(200, stream_id=executor.subscribe(call.subscribe))
    if executor.phase is Phase.SUBSCRIBING:
        return Answer(403, "Executor is not subscribed")
    if call.type == Call.UPDATE:
        executor.update(call.update.status)
    else:
        executor.message(call.message.data)
    return _ACCEPTED


def _problem(call: Call) -> str | None:
    if not call.IsInitialized():
        missing = call.FindInitializationErrors()  # type: ignore[attr-defined]
        return f"required fields are missing: {', '.join(missing)}"
    if call.type == Call.UNKNOWN:
        return "'type' is missing"
    body = _BODIES.get(call.type)
    if body and not call.HasField(body):  # type: ignore[arg-type]
        return f"'{body}' is missing"
    updates = [call.update] if call.type == Call.UPDATE else call.subscribe.unacknowledged_updates
    for status in (update.status for update in updates):
        if len(status.uuid) != UUID_BYTES:
            return "the status has no valid 'uuid'"
        if status.HasField("executor_id") and status.executor_id != call.executor_id:
            return "the status names another executor"
        if status.source != TaskStatus.SOURCE_EXECUTOR:
            return "the status must have the source SOURCE_EXECUTOR"
        if status.state == mesos.TASK_STAGING:
            return "an executor may not report TASK_STAGING"
    return None
